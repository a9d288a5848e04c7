-- Reading without a group, one row a message. It sees what has been drained: a function cannot
-- drain, since it would hold the stream lock for its caller.

-- The lowest id of each share that may be read. On a queue, what is settled is gone.
CREATE OR REPLACE FUNCTION respool.readable_from(_stream respool.streams)
RETURNS bigint[] LANGUAGE sql STABLE AS $$
    SELECT array_agg(greatest(_stream.floor, _stream.settled_before[share + 1], (
        SELECT respool.position_of(g.id, share) FROM respool.groups g
        WHERE g.stream_id = _stream.id AND _stream.kind = 'queue')) ORDER BY share)
    FROM generate_series(0, _stream.shares - 1) share
$$;

-- The id for a position as the command line writes it.
CREATE OR REPLACE FUNCTION respool.parse_position(_stream respool.streams, _text text)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    _head bigint := (respool.head_of(_stream.id)).next_id;
BEGIN
    CASE
    WHEN _text = 'earliest' THEN
        RETURN _stream.floor;
    WHEN _text = 'head' THEN
        RETURN _head;
    WHEN _text ~ '^id:[0-9]{1,18}$' THEN
        RETURN respool.locate(_stream.name, substr(_text, 4)::bigint);
    WHEN _text ~ '^back:[0-9]{1,18}$' THEN
        RETURN respool.locate(_stream.name, greatest(_head - substr(_text, 6)::bigint, 1));
    WHEN _text ~ '^([0-9]+ ?[a-z]+ ?)+ ago$' THEN
        RETURN respool.locate(_stream.name, NULL, statement_timestamp() + _text::interval);
    WHEN _text ~ '^[0-9]{4}-[0-9][0-9]-[0-9][0-9][T ][0-9][0-9]:[0-9][0-9][:.0-9]* ?(Z|UTC|[-+][0-9][:0-9]*|[[:alpha:]]+/[-+/_[:alnum:]]+)$' THEN
        RETURN respool.locate(_stream.name, NULL, _text::timestamptz);
    ELSE
        RAISE data_exception;
    END CASE;
EXCEPTION WHEN data_exception THEN
    PERFORM respool.fail('invalid_position', format('%L is not a position', _text),
        'Write earliest, head, id:101, back:500, 10m ago, or a time with its zone.');
END
$$;

-- Public.
CREATE OR REPLACE FUNCTION respool.read(
    stream text, start text DEFAULT 'earliest', max_messages bigint DEFAULT NULL)
RETURNS TABLE (
    id bigint, share integer, key text, "time" timestamptz, payload json,
    payload_bytes bytea, headers json, idempotency_key text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _stream respool.streams := respool.find_stream(stream);
    _readable bigint[];
    _head bigint;
    _from bigint;
    _cursors bigint[];
    _horizon bigint;
    _budget integer;
    _returned bigint;
BEGIN
    IF NOT has_table_privilege('respool.chunks', 'SELECT') THEN
        PERFORM respool.fail_grant('consumer');
    END IF;
    _readable := respool.readable_from(_stream);
    _head := (respool.head_of(_stream.id)).next_id;
    _from := respool.parse_position(_stream, start);
    IF _stream.twin_id IS NOT NULL AND respool.may('consumer') THEN
        PERFORM respool.note_read(_stream.id);
    END IF;
    WHILE _from < _head AND coalesce(max_messages > 0, true) LOOP
        _cursors := ARRAY(SELECT greatest(_from, lowest) FROM unnest(_readable) lowest);
        _budget := least(max_messages, 4096) * 1024;
        SELECT _reach::json ->> 'horizon' INTO _horizon
        FROM respool.fetch(_stream.id, _cursors, _budget, NULL, NULL) WHERE _reach IS NOT NULL;
        -- Chunks overlap in ids, so the first ones may all begin before the cursor.
        WHILE _horizon <= _from LOOP
            _budget := least(_budget::bigint * 4, 1 << 30);
            SELECT _reach::json ->> 'horizon' INTO _horizon
            FROM respool.fetch(_stream.id, _cursors, _budget, NULL, NULL) WHERE _reach IS NOT NULL;
        END LOOP;

        RETURN QUERY
        SELECT m.id, m.share, m.key, m.time, respool.json_or_null(m.payload), m.payload,
               m.headers, m.idempotency_key
        FROM (SELECT c.first_id + c.offsets[u.n] AS id, c.share,
                     coalesce(c.times[u.n], c.first_time) AS time, u.*
              FROM respool.fetch(_stream.id, _cursors, _budget, NULL, NULL) c,
                   respool.unpack_chunk(
                       stream, c.first_id, c.format, cardinality(c.offsets), c.body) u) m
        WHERE m.id >= _cursors[m.share + 1] AND m.id < _horizon
        ORDER BY m.id LIMIT max_messages;
        GET DIAGNOSTICS _returned = ROW_COUNT;
        max_messages := max_messages - _returned;
        _from := _horizon;
    END LOOP;
END
$$;
