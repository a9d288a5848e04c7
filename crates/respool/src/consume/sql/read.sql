-- Reading without a group, one row per message. It sees what has been drained: a function cannot
-- drain, since it would hold the stream lock for its caller.

-- The instant for a time as the command line writes it; NULL if it is none.
CREATE OR REPLACE FUNCTION respool.parse_time(_text text)
RETURNS timestamptz LANGUAGE plpgsql STABLE SET TimeZone = 'UTC' AS $$
DECLARE
    _clock constant text := '^([0-9]{4}-[0-9][0-9]-[0-9][0-9][T ][0-9][0-9]:[0-9][0-9][:.0-9]*) ?';
    -- With a digit, PostgreSQL would take a mistyped name for a POSIX rule.
    _named text[] := regexp_match(_text, _clock || '([[:alpha:]]+/[-/_[:alpha:]]+|Etc/GMT[-+][0-9]{1,2})$');
    _time timestamptz;
BEGIN
    IF _text ~ '^([0-9]+ ?[a-z]+ ?)+ ago$' THEN
        -- Months and years have no fixed length. Days do, in UTC.
        RETURN CASE WHEN date_trunc('month', _text::interval) = '0' THEN statement_timestamp() + _text::interval END;
    ELSIF _text ~ (_clock || '(Z|UTC|[-+][0-9][:0-9]*)$') THEN
        RETURN _text::timestamptz;
    END IF;
    _time := _named[1]::timestamp AT TIME ZONE _named[2];
    IF _time IS NOT NULL AND ARRAY[0] <> ARRAY(
        SELECT shift FROM generate_series(-120, 120, 30) shift
        WHERE (_time + shift * interval '1 minute') AT TIME ZONE _named[2] = _named[1]::timestamp)
    THEN
        PERFORM respool.fail('invalid_position',
            format('%L occurs twice or never, as the clocks change', _text),
            'Give the offset in place of the zone, as in 02:30+01:00.');
    END IF;
    RETURN _time;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END
$$;

-- The id for a position as the command line writes it.
CREATE OR REPLACE FUNCTION respool.parse_position(_stream respool.streams, _text text)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    _head bigint := (respool.head_of(_stream.id)).next_id;
    _number numeric;
    _time timestamptz;
BEGIN
    _text := btrim(_text, E' \t\r\n');
    _number := substring(_text FROM '^(?:id|back):([0-9]{1,19})$');
    IF _text = 'earliest' THEN
        RETURN _stream.floor;
    ELSIF _text = 'head' THEN
        RETURN _head;
    ELSIF _number <= 9223372036854775807 THEN
        RETURN respool.locate(_stream.name,
            CASE WHEN _text LIKE 'id:%' THEN _number ELSE greatest(_head - _number, 1) END::bigint);
    END IF;
    _time := CASE WHEN length(_text) <= 80 THEN respool.parse_time(_text) END;
    IF _time IS NULL THEN
        PERFORM respool.fail('invalid_position', format('%L is not a position', left(_text, 80)),
            'Write earliest, head, id:101, back:500, 10m ago, or a time with its zone.');
    END IF;
    RETURN respool.locate(_stream.name, NULL, _time);
END
$$;

CREATE OR REPLACE FUNCTION respool.read(
    stream text, start text DEFAULT 'earliest', max_messages bigint DEFAULT NULL, subjects text[] DEFAULT NULL)
RETURNS TABLE (
    id bigint, share integer, key text, "time" timestamptz, payload json,
    payload_bytes bytea, headers jsonb, idempotency_key text, subject text, version integer, tombstone boolean)
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _stream respool.streams := respool.find_stream(stream);
    _readable bigint[];
    _finished int8multirange[];
    _head bigint;
    _from bigint;
    _cursors bigint[];
    _horizon bigint;
    _budget integer;
    _returned bigint;
    _filter text := respool.filter_of(subjects);
BEGIN
    IF NOT has_table_privilege('respool.chunks', 'SELECT') THEN
        PERFORM respool.fail_grant('consumer');
    END IF;
    _readable := respool.readable_from(_stream);
    _finished := respool.finished_ahead(_stream);
    _head := (respool.head_of(_stream.id)).next_id;
    _from := respool.parse_position(_stream, start);
    IF _stream.is_linked AND respool.may('consumer') THEN
        PERFORM respool.note_read(_stream.id);
    END IF;
    WHILE _from < _head AND coalesce(max_messages > 0, true) LOOP
        _cursors := ARRAY(SELECT greatest(_from, lowest) FROM unnest(_readable) lowest);
        _budget := least(max_messages, 4096) * 1024;
        SELECT _end::json ->> 'horizon' INTO _horizon
        FROM respool.fetch(_stream.id, _cursors, _budget, NULL, NULL, _subjects => subjects) WHERE _end IS NOT NULL;
        -- Chunks overlap in ids, so the first ones may all begin before the cursor.
        WHILE _horizon <= _from LOOP
            IF _budget = 1 << 30 THEN
                PERFORM respool.fail_damaged(_stream, _from);
            END IF;
            _budget := least(_budget::bigint * 4, 1 << 30);
            SELECT _end::json ->> 'horizon' INTO _horizon
            FROM respool.fetch(_stream.id, _cursors, _budget, NULL, NULL, _subjects => subjects) WHERE _end IS NOT NULL;
        END LOOP;

        RETURN QUERY
        SELECT m.id, m.share, m.key, m.time, respool.json_or_null(m.payload), m.payload,
               m.headers::jsonb, m.idempotency_key, respool.subject_in(m.label), respool.version_in(m.label), respool.is_tombstone(m.label)
        FROM (SELECT c.first_id + c.offsets[u.n] AS id, c.share,
                     coalesce(c.times[u.n], c.first_time) AS time, u.*
              FROM respool.fetch(_stream.id, _cursors, _budget, NULL, NULL, _subjects => subjects) c,
                   respool.unpack_chunk(stream, CASE WHEN c._end IS NULL THEN respool.new_chunk(
                       _share => c.share, _first_id => c.first_id, _offsets => c.offsets, _time => c.first_time,
                       _times => c.times, _body => c.body, _format => c.format, _checksum => c.checksum) END) u) m
        WHERE m.id >= _cursors[m.share + 1] AND m.id < _horizon AND NOT m.id <@ _finished[m.share + 1]
          AND NOT respool.is_stub(m.label) AND respool.matches(respool.subject_in(m.label), _filter)
        ORDER BY m.id LIMIT max_messages;
        GET DIAGNOSTICS _returned = ROW_COUNT;
        max_messages := max_messages - _returned;
        _from := _horizon;
    END LOOP;
END
$$;
COMMENT ON FUNCTION respool.read IS 'Public. Reads a stream without a group.';

CREATE OR REPLACE FUNCTION respool.latest(stream text, key text DEFAULT NULL)
RETURNS TABLE (
    id bigint, share integer, key text, "time" timestamptz, payload json,
    payload_bytes bytea, headers jsonb, idempotency_key text, subject text, version integer)
LANGUAGE sql STABLE AS $$
    SELECT respool.fail_grant('consumer') WHERE NOT has_table_privilege('respool.chunks', 'SELECT');
    SELECT respool.require_values(respool.find_stream(stream));
    SELECT found.id, found.share, m.key, found.time, respool.json_or_null(m.payload), m.payload, m.headers::jsonb,
           m.idempotency_key, respool.subject_in(m.label), respool.version_in(m.label)
    FROM respool.find_latest(respool.find_stream(stream), $2) found, respool.unpack(found.record) m
    WHERE $2 IS NOT NULL AND m.key IS NOT NULL AND NOT respool.is_tombstone(m.label)
    UNION ALL
    SELECT id, share, key, time, payload, payload_bytes, headers, idempotency_key, subject, version
    FROM (SELECT DISTINCT ON (r.key COLLATE "C") * FROM respool.read(stream) r
          WHERE $2 IS NULL AND r.key IS NOT NULL ORDER BY r.key COLLATE "C", id DESC) newest
    WHERE NOT tombstone ORDER BY 1
$$;
COMMENT ON FUNCTION respool.latest IS 'Public. The current value of one key, or of all.';

-- What a table in memory has to know besides the new messages.
CREATE OR REPLACE FUNCTION respool.table_facts(_stream text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT respool.require_values(respool.find_stream(_stream));
    SELECT jsonb_build_object('floor', floor, 'erasures', (SELECT coalesce(max(seq), 0) FROM respool.erasures WHERE stream_id = s.id))
    FROM respool.find_stream(_stream) s
$$;
CALL respool.allow('table_facts', '{consumer}');

CREATE OR REPLACE FUNCTION respool.reader_bounds(_stream text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT respool.stream_bounds(_stream)
        || jsonb_build_object('readable_from', respool.readable_from(s), 'finished_ahead', respool.finished_ahead(s))
    FROM respool.find_stream(_stream) s
$$;
CALL respool.allow('reader_bounds', '{consumer}');
