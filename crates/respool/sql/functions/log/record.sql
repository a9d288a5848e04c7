-- One message in chunk format 1, as src/model/record.rs also writes it: four big-endian lengths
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

-- The same for a chunk that should hold `_count` messages, with an error that names it if not.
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
        PERFORM respool.fail('damaged',
            format('the chunk at id %s of stream "%s" %s', _first_id, _stream,
                CASE _format WHEN 1 THEN 'is damaged' ELSE 'has format ' || _format END),
            'If a newer respool wrote it, upgrade; otherwise restore it from a backup.');
    END IF;
END
$$;
