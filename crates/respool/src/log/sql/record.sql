-- One message in chunk format 1, as log/record.rs also writes it: four big-endian lengths
-- (key, idempotency key and headers in 2 bytes each, 0xFFFF for none; payload in 4), then the
-- four parts. Text is UTF-8, and headers are a JSON object.

CREATE OR REPLACE FUNCTION respool.pack(
    _key bytea, _idempotency_key bytea, _headers bytea, _payload bytea)
RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT int2send(coalesce(length(_key), -1)::smallint)
        || int2send(coalesce(length(_idempotency_key), -1)::smallint)
        || int2send(coalesce(length(_headers), -1)::smallint)
        || int4send(length(_payload))
        || coalesce(_key, '') || coalesce(_idempotency_key, '') || coalesce(_headers, '')
        || _payload
$$;

-- The messages of a chunk's body, or the one of a delivery row, numbered from 1.
CREATE OR REPLACE FUNCTION respool.unpack(_body bytea)
RETURNS TABLE (n integer, key text, idempotency_key text, headers json, payload bytea)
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

CREATE OR REPLACE FUNCTION respool.fail_chunk(_stream text, _first_id bigint, _format integer)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('damaged',
        format('the chunk at id %s of stream "%s" %s', _first_id, _stream,
            CASE _format WHEN 1 THEN 'is damaged' ELSE 'has format ' || _format END),
        'If a newer respool wrote it, upgrade; otherwise restore it from a backup.')
$$;

-- Names the first chunk, from the segment of `_from` on, that does not fit its share's counts: it
-- is damaged, or the one before it is gone.
CREATE OR REPLACE FUNCTION respool.fail_damaged(_stream respool.streams, _from bigint)
RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    _segment record;
    _odd bigint;
BEGIN
    FOR _segment IN SELECT * FROM respool.segments_of(_stream.id) WHERE end_id > _from ORDER BY first_id LOOP
        EXECUTE format(
            'SELECT first_id FROM (
                     SELECT first_id, last_id = first_id + offsets[cardinality(offsets)]
                         AND preceding = lag(preceding + cardinality(offsets), 1, $1[share + 1])
                             OVER (PARTITION BY share ORDER BY first_id) AS fits
                     FROM %s) c
                 WHERE fits IS NOT TRUE ORDER BY first_id LIMIT 1', respool.segment_table(_segment.id))
        INTO _odd USING _segment.counts;
        EXIT WHEN _odd IS NOT NULL;
    END LOOP;
    PERFORM respool.fail('damaged',
        CASE WHEN _odd IS NULL
             THEN format('a chunk at or after id %s of stream "%s" is damaged or gone', _from, _stream.name)
             ELSE format('the chunk at id %s of stream "%s" is damaged, or follows one that is damaged or gone',
                         _odd, _stream.name) END,
        'Restore it from a backup.');
END
$$;

-- A chunk's offsets, with an error that names it unless they rise from 0, end at `_last_id` (NULL
-- if that is not at hand) and have a time each.
CREATE OR REPLACE FUNCTION respool.checked_offsets(
    _stream text, _first_id bigint, _last_id bigint, _format integer, _offsets integer[],
    _time timestamptz, _times timestamptz[])
RETURNS integer[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- The last row of a fetch has no chunk.
    IF _first_id IS NOT NULL AND (_offsets[1] = 0 AND isfinite(_time)
        AND coalesce(_last_id = _first_id + _offsets[cardinality(_offsets)], true)
        AND _offsets = ARRAY(SELECT DISTINCT n FROM unnest(_offsets) n WHERE n >= 0 ORDER BY n)
        AND (_times IS NULL OR cardinality(_times) = cardinality(_offsets)
             AND '-infinity' < ALL (_times) AND 'infinity' > ALL (_times))) IS NOT TRUE
    THEN
        PERFORM respool.fail_chunk(_stream, _first_id, _format);
    END IF;
    RETURN _offsets;
END
$$;

-- `unpack` for a chunk that should hold `_count` messages, with an error that names it if not.
CREATE OR REPLACE FUNCTION respool.unpack_chunk(
    _stream text, _first_id bigint, _format integer, _count integer, _body bytea)
RETURNS TABLE (n integer, key text, idempotency_key text, headers json, payload bytea)
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    _found integer;
BEGIN
    IF _format = 1 THEN
        BEGIN
            RETURN QUERY SELECT * FROM respool.unpack(_body);
            GET DIAGNOSTICS _found = ROW_COUNT;
        EXCEPTION WHEN data_exception THEN
            NULL;
        END;
    END IF;
    IF _found IS DISTINCT FROM _count THEN
        PERFORM respool.fail_chunk(_stream, _first_id, _format);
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

-- The messages at `_indexes` (from 1, rising) of a chunk's body, as they are stored. It steps over
-- the others, which is several times quicker than unpacking them.
CREATE OR REPLACE FUNCTION respool.pick(
    _stream text, _first_id bigint, _format integer, _body bytea, _indexes integer[])
RETURNS TABLE (n integer, record bytea) LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    _bytes bytea := _body || '';
    _start integer;
    _end integer := 0;
    _reached integer := 0;
    _at integer;
    _text text;
BEGIN
    FOREACH n IN ARRAY _indexes LOOP
        FOR _step IN _reached + 1..n LOOP
            _start := _end;
            _end := _start + 10 + coalesce(respool.part_length(_bytes, _start), 0)
                + coalesce(respool.part_length(_bytes, _start + 2), 0)
                + coalesce(respool.part_length(_bytes, _start + 4), 0)
                + get_byte(_bytes, _start + 6) * 16777216 + (get_byte(_bytes, _start + 7) << 16)
                + (get_byte(_bytes, _start + 8) << 8) + get_byte(_bytes, _start + 9);
        END LOOP;
        IF _format <> 1 OR _end > length(_bytes) THEN
            RAISE data_exception;
        END IF;
        _reached := n;
        record := substr(_bytes, _start + 1, _end - _start);
        -- Whoever unpacks the record later no longer knows which chunk to name.
        _at := 11;
        FOR _part IN 0..2 LOOP
            _text := convert_from(substr(record, _at, respool.part_length(record, 2 * _part)), 'UTF8');
            _at := _at + coalesce(respool.part_length(record, 2 * _part), 0);
        END LOOP;
        _text := _text::json;
        RETURN NEXT;
    END LOOP;
EXCEPTION WHEN data_exception THEN
    PERFORM respool.fail_chunk(_stream, _first_id, _format);
END
$$;
