-- Giving ids to the delayed messages and the occurrences that are due.

-- When a drain of the stream next has something to fire, given its head's `_next_due`. NULL if never.
CREATE OR REPLACE FUNCTION respool.next_firing(_stream respool.streams, _next_due timestamptz)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN _stream.is_linked THEN respool.next_linked_firing(_stream.id)
                WHEN isfinite(_next_due) AND current_setting('transaction_read_only') = 'off' THEN _next_due END
$$;

-- Whether a message with this key has entered the log since `_time`, as it may have on a lost primary.
CREATE OR REPLACE FUNCTION respool.has_fired(_stream respool.streams, _key text, _time timestamptz)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM respool.idempotency_keys
                   WHERE stream_id = coalesce(_stream.key_space, _stream.id) AND key = _key AND expires_at > _time)
$$;

CREATE OR REPLACE FUNCTION respool.time_as_text(_time timestamptz) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT replace(to_char(_time AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'), '.000000', '')
$$;

-- By `respool-produced`, an erasure that arrives late knows that the message is from before.
CREATE OR REPLACE FUNCTION respool.firing_of(_row respool.delayed, _time timestamptz) RETURNS respool.inbox LANGUAGE sql STABLE AS $$
    SELECT ROW(NULL, NULL, _time, _row.stream_id, _row.key, _row.idempotency_key,
               (jsonb_build_object('respool-produced', respool.time_as_text(_row.time)) || coalesce(_row.headers, '{}')::jsonb)::text,
               _row.payload, NULL, NULL, _row.label, NULL, NULL)::respool.inbox
$$;

-- The rows of one stream that are due by `_now`, oldest first: at most 1,000 and about 16 MiB.
CREATE OR REPLACE FUNCTION respool.due_delays(_stream_id integer, _now timestamptz) RETURNS respool.delayed[]
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _from timestamptz := (respool.head_of(_stream_id)).next_due;
    _rows respool.delayed[] := '{}';
    _row respool.delayed;
    _bytes bigint := 0;
BEGIN
    FOR _row IN
        SELECT * FROM respool.delayed WHERE stream_id = _stream_id AND due_at BETWEEN _from AND _now ORDER BY due_at, change LIMIT 1000
    LOOP
        _rows := array_append(_rows, _row);
        _bytes := _bytes + length(_row.payload);
        EXIT WHEN _bytes >= 16 << 20;
    END LOOP;
    RETURN _rows;
END
$$;

-- The head once its earliest rows have ended. The search begins where the last one did, and so meets few dead rows.
CREATE OR REPLACE FUNCTION respool.with_next_due(_head respool.heads) RETURNS respool.heads
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    _head.next_due := (
        SELECT due_at FROM respool.delayed WHERE stream_id = _head.stream_id AND due_at >= _head.next_due ORDER BY due_at LIMIT 1);
    RETURN _head;
END
$$;

-- Fires a page of one stream's own rows. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.fire_page(_stream respool.streams, _now timestamptz, _at_due_time boolean)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _row respool.delayed;
    _time timestamptz;
    _firings respool.inbox[] := '{}';
    _changed respool.delayed[] := '{}';
    _turn record;
BEGIN
    FOREACH _row IN ARRAY respool.due_delays(_stream.id, _now) LOOP
        _time := CASE WHEN _at_due_time THEN _row.due_at ELSE _now END;
        IF _row.schedule IS NULL THEN
            _changed := array_append(_changed, respool.ended_delay(_row.uid));
            CONTINUE WHEN respool.has_fired(_stream, _row.idempotency_key, _row.time);
            _firings := array_append(_firings, respool.firing_of(_row, _time));
        ELSE
            _turn := respool.turn_schedule(_stream, _row, _now);
            _changed := array_append(_changed, _turn._row);
            _firings := _firings || ARRAY(SELECT respool.firing_of(respool.occurrence_of(_row, at), _time) FROM unnest(_turn._occurrences) at);
            -- What it has yet to catch up on comes before the later rows.
            EXIT WHEN (_turn._row).due_at <= _now OR cardinality(_firings) >= 1000;
        END IF;
    END LOOP;
    PERFORM respool.put_delayed(_stream.id, _changed);
    PERFORM respool.append_rows(_stream, respool.with_next_due(respool.head_of(_stream.id)), _firings);
END
$$;

-- Fires a page of what is due by `_now` on a stream and its twin, and says whether more is. With
-- `_at_due_time`, the messages have the times at which they became due. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.fire_due(_stream respool.streams, _now timestamptz, _at_due_time boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _id integer;
BEGIN
    IF (respool.next_firing(_stream, (respool.head_of(_stream.id)).next_due) <= _now) IS NOT TRUE THEN
        RETURN false;
    END IF;
    FOREACH _id IN ARRAY respool.written_together(_stream) LOOP
        CONTINUE WHEN ((respool.head_of(_id)).next_due <= _now) IS NOT TRUE;
        IF NOT (_stream.is_linked AND respool.passes_delays_on(_id, _now)) THEN
            PERFORM respool.fire_page(respool.stream_by_id(_id), _now, _at_due_time);
        END IF;
    END LOOP;
    RETURN (respool.next_firing(_stream, (respool.head_of(_stream.id)).next_due) <= _now) IS TRUE;
END
$$;
