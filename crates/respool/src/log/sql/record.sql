-- One message in chunk format 1, as log/record.rs also writes it: four big-endian lengths
-- (key, idempotency key and headers in 2 bytes each, 0xFFFF for none; payload in 4), then the
-- four parts. Text is UTF-8, and headers are a JSON object.
--
-- If the top bit of the last length is set, the last part begins with a label: a kind (0, or 1 for a
-- tombstone, or 2 for a stub), a version in 4 bytes (0 for none), and a subject after its length in 1.

CREATE OR REPLACE FUNCTION respool.pack(
    _key bytea, _idempotency_key bytea, _headers bytea, _label bytea, _payload bytea)
RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT int2send(coalesce(length(_key), -1)::smallint)
        || int2send(coalesce(length(_idempotency_key), -1)::smallint)
        || int2send(coalesce(length(_headers), -1)::smallint)
        || int4send(coalesce((length(_label) + length(_payload)) | (1 << 31), length(_payload)))
        || coalesce(_key, '') || coalesce(_idempotency_key, '') || coalesce(_headers, '')
        || coalesce(_label, '') || _payload
$$;

CREATE OR REPLACE FUNCTION respool.pack_texts(
    _key text, _idempotency_key text, _headers text, _label bytea, _payload bytea)
RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT respool.pack(
        convert_to(_key, 'UTF8'), convert_to(_idempotency_key, 'UTF8'), convert_to(_headers, 'UTF8'), _label, _payload)
$$;

-- NULL if there is nothing to say.
CREATE OR REPLACE FUNCTION respool.pack_label(_subject text, _version integer, _is_tombstone boolean)
RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN _subject IS NOT NULL OR _version IS NOT NULL OR _is_tombstone THEN
        CASE WHEN _is_tombstone THEN E'\\x01' ELSE E'\\x00' END::bytea || int4send(coalesce(_version, 0))
        || substr(int4send(coalesce(length(convert_to(_subject, 'UTF8')), 0)), 4)
        || coalesce(convert_to(_subject, 'UTF8'), '') END
$$;

-- What is left of a message that was compacted or erased. No reader is given it.
CREATE OR REPLACE FUNCTION respool.stub() RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT respool.pack(NULL, NULL, NULL, E'\\x020000000000', '')
$$;

CREATE OR REPLACE FUNCTION respool.is_tombstone(_label bytea) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (get_byte(_label, 0) = 1) IS TRUE
$$;

CREATE OR REPLACE FUNCTION respool.is_stub(_label bytea) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (get_byte(_label, 0) = 2) IS TRUE
$$;

CREATE OR REPLACE FUNCTION respool.version_in(_label bytea) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif((get_byte(_label, 1) << 24) + (get_byte(_label, 2) << 16) + (get_byte(_label, 3) << 8) + get_byte(_label, 4), 0)
$$;

CREATE OR REPLACE FUNCTION respool.subject_in(_label bytea) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT nullif(convert_from(substr(_label, 7), 'UTF8'), '')
$$;

-- The messages of a chunk's body, or the one of a delivery row, numbered from 1.
CREATE OR REPLACE FUNCTION respool.unpack(_body bytea)
RETURNS TABLE (n integer, key text, idempotency_key text, headers json, label bytea, payload bytea)
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    -- A copy, or every substr below would decompress the whole body again.
    _bytes bytea := _body || '';
    _start integer := 0;
    _at integer;
    _length integer;
    _texts text[];
BEGIN
    n := 0;
    WHILE _start < length(_bytes) LOOP
        _at := _start + 10;
        _texts := '{}';
        FOR _part IN 0..2 LOOP
            _length := get_byte(_bytes, _start + 2 * _part) << 8
                | get_byte(_bytes, _start + 2 * _part + 1);
            CONTINUE WHEN _length = 65535;
            _texts[_part] := convert_from(substr(_bytes, _at + 1, _length), 'UTF8');
            _at := _at + _length;
        END LOOP;
        _length := ('x' || encode(substr(_bytes, _start + 7, 4), 'hex'))::bit(32)::integer;
        label := NULL;
        IF _length < 0 THEN
            label := substr(_bytes, _at + 1, 6 + get_byte(_bytes, _at + 5));
            _at := _at + length(label);
            _length := (_length & 2147483647) - length(label);
        END IF;
        IF _length NOT BETWEEN 0 AND length(_bytes) - _at THEN
            RAISE data_exception USING MESSAGE = 'a stored message is cut short';
        END IF;
        n := n + 1;
        key := _texts[0];
        idempotency_key := _texts[1];
        headers := coalesce(_texts[2], '{}');
        payload := substr(_bytes, _at + 1, _length);
        RETURN NEXT;
        _start := _at + _length;
    END LOOP;
END
$$;

-- `unpack` for a chunk, with an error that names it unless it is sound and has a record for each id.
CREATE OR REPLACE FUNCTION respool.unpack_chunk(_stream text, _chunk respool.chunks)
RETURNS TABLE (n integer, key text, idempotency_key text, headers json, label bytea, payload bytea)
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    _found integer;
BEGIN
    IF respool.is_sound(_chunk) THEN
        BEGIN
            RETURN QUERY SELECT * FROM respool.unpack(_chunk.body);
            GET DIAGNOSTICS _found = ROW_COUNT;
        EXCEPTION WHEN data_exception THEN
            NULL;
        END;
    END IF;
    IF _found IS DISTINCT FROM cardinality(_chunk.offsets) THEN
        PERFORM respool.fail_chunk(_stream, _chunk.first_id, _chunk.format);
    END IF;
END
$$;

-- The length of a text part that is stored at `_at`; NULL if there is none.
CREATE OR REPLACE FUNCTION respool.part_length(_bytes bytea, _at integer)
RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT nullif(get_byte(_bytes, _at) << 8 | get_byte(_bytes, _at + 1), 65535)
$$;

CREATE OR REPLACE FUNCTION respool.key_of(_record bytea) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT substr(_record, 11, respool.part_length(_record, 0))
$$;

-- Where the last part begins, of the record that begins at `_at`.
CREATE OR REPLACE FUNCTION respool.last_part_at(_bytes bytea, _at integer) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT _at + 10 + coalesce(respool.part_length(_bytes, _at), 0) + coalesce(respool.part_length(_bytes, _at + 2), 0)
        + coalesce(respool.part_length(_bytes, _at + 4), 0)
$$;

CREATE OR REPLACE FUNCTION respool.record_length(_bytes bytea, _at integer) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT respool.last_part_at(_bytes, _at) - _at
        + ((get_byte(_bytes, _at + 6) & 127) << 24) + (get_byte(_bytes, _at + 7) << 16)
        + (get_byte(_bytes, _at + 8) << 8) + get_byte(_bytes, _at + 9)
$$;

CREATE OR REPLACE FUNCTION respool.label_of(_bytes bytea, _at integer DEFAULT 0) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN get_byte(_bytes, _at + 6) > 127 THEN
        substr(_bytes, respool.last_part_at(_bytes, _at) + 1, 6 + get_byte(_bytes, respool.last_part_at(_bytes, _at) + 5)) END
$$;

-- The key of each message in a sound chunk's body.
CREATE OR REPLACE FUNCTION respool.keys_in(_body bytea) RETURNS bytea[] LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    _bytes bytea := _body || '';
    _at integer := 0;
    _keys bytea[] := '{}';
BEGIN
    WHILE _at < length(_bytes) LOOP
        _keys := array_append(_keys, substr(_bytes, _at + 11, respool.part_length(_bytes, _at)));
        _at := _at + respool.record_length(_bytes, _at);
    END LOOP;
    RETURN _keys;
END
$$;

-- The messages at `_indexes` (from 1, rising) of a chunk, as they are stored. It steps over the others,
-- which is several times quicker than unpacking them.
CREATE OR REPLACE FUNCTION respool.pick(_stream text, _chunk respool.chunks, _indexes integer[])
RETURNS TABLE (n integer, record bytea) LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    _bytes bytea := _chunk.body || '';
    _start integer;
    _end integer := 0;
    _reached integer := 0;
BEGIN
    IF NOT respool.is_sound(_chunk) THEN
        RAISE data_exception;
    END IF;
    FOREACH n IN ARRAY _indexes LOOP
        FOR _step IN _reached + 1..n LOOP
            _start := _end;
            _end := _start + respool.record_length(_bytes, _start);
        END LOOP;
        IF _end > length(_bytes) THEN
            RAISE data_exception;
        END IF;
        _reached := n;
        record := substr(_bytes, _start + 1, _end - _start);
        RETURN NEXT;
    END LOOP;
EXCEPTION WHEN data_exception THEN
    PERFORM respool.fail_chunk(_stream, _chunk.first_id, _chunk.format);
END
$$;
