-- Schedules. Each is a delayed row that is due at its next occurrence, and moves on when it fires.

CREATE OR REPLACE FUNCTION respool.schedule_of(_row respool.delayed) RETURNS respool.schedule LANGUAGE sql STABLE AS $$
    SELECT jsonb_populate_record(NULL::respool.schedule, _row.schedule)
$$;

-- The message for the occurrence `_at`. Its idempotency key makes it the same on every copy.
CREATE OR REPLACE FUNCTION respool.occurrence_of(_row respool.delayed, _at timestamptz) RETURNS respool.delayed LANGUAGE plpgsql STABLE AS $$
DECLARE
    _time text := respool.time_as_text(_at);
BEGIN
    _row.idempotency_key := format('respool-schedule:%s:%s', _row.schedule ->> 'name', _time);
    _row.headers := coalesce(_row.headers, '{}')::jsonb
        || jsonb_build_object('respool-schedule', _row.schedule -> 'name', 'respool-occurrence', _time);
    RETURN _row;
END
$$;

-- The occurrences that a schedule which is due fires now, and its row afterwards.
CREATE OR REPLACE FUNCTION respool.turn_schedule(
    _stream respool.streams, INOUT _row respool.delayed, _now timestamptz, OUT _occurrences timestamptz[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _schedule respool.schedule := respool.schedule_of(_row);
    -- Later than this is no downtime. Upkeep alone comes by every few seconds.
    _recent timestamptz := _now - CASE _schedule.catch_up WHEN 'none' THEN interval '1 minute' ELSE interval '10 seconds' END;
    _missed respool.missed_span;
BEGIN
    WHILE _row.due_at <= _now AND respool.has_fired(_stream, (respool.occurrence_of(_row, _row.due_at)).idempotency_key, '-infinity') LOOP
        _schedule.last_at := _row.due_at;
        _row.due_at := respool.next_occurrence(_schedule, _row.due_at);
    END LOOP;

    IF _schedule.catch_up = 'all' THEN
        _occurrences := respool.occurrences(_schedule, _row.due_at, _now, 250);
    ELSE
        _occurrences := respool.occurrences(_schedule, greatest(_row.due_at, _recent), _now, 250);
        IF _row.due_at < _recent THEN
            _missed := respool.span_of_occurrences(_schedule, _row.due_at, _recent);
            IF _occurrences = '{}' AND _schedule.catch_up = 'one' AND _missed.count > 0 THEN
                _occurrences := ARRAY[_missed.last];
                _missed := respool.span_of_occurrences(_schedule, _row.due_at, _missed.last);
            END IF;
        END IF;
    END IF;
    IF _missed.count > 0 THEN
        _schedule.missed := _schedule.missed + _missed.count;
        _schedule.missed_spans := (_missed || _schedule.missed_spans)[:100];
    END IF;

    _schedule.last_at := coalesce(_occurrences[cardinality(_occurrences)], _schedule.last_at);
    _row.due_at := respool.next_occurrence(_schedule, CASE WHEN cardinality(_occurrences) = 250 THEN _schedule.last_at ELSE _now END);
    _row.schedule := to_jsonb(_schedule);
END
$$;

-- A schedule of the stream or of its twin, or raises.
CREATE OR REPLACE FUNCTION respool.find_schedule(_stream respool.streams, _name text) RETURNS respool.delayed LANGUAGE plpgsql STABLE AS $$
DECLARE
    _row respool.delayed;
BEGIN
    SELECT * INTO _row FROM respool.delayed
    WHERE schedule IS NOT NULL AND schedule ->> 'name' = _name AND stream_id + 0 = ANY (respool.written_together(_stream));
    IF NOT FOUND THEN
        PERFORM respool.fail('unknown_schedule', format('stream "%s" has no schedule "%s"', _stream.name, _name),
            'Check its name, or create it.');
    END IF;
    RETURN _row;
END
$$;

CREATE OR REPLACE FUNCTION respool.describe_schedule(_row respool.delayed) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT (_row.schedule - 'times') || jsonb_build_object(
        'stream', (respool.stream_by_id(_row.stream_id)).name, 'paused', NOT isfinite(_row.due_at),
        'next_at', CASE WHEN isfinite(_row.due_at) THEN _row.due_at END,
        'record', encode(respool.pack_texts(_row.key, NULL, _row.headers, _row.label, _row.payload), 'hex'))
$$;

-- All schedules, or the one named `_name`.
CREATE OR REPLACE FUNCTION respool.list_schedules(_name text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT respool.describe_schedule(d) FROM respool.delayed d
        WHERE schedule IS NOT NULL AND (_name IS NULL OR schedule ->> 'name' = _name) ORDER BY schedule ->> 'name'))
$$;
CALL respool.allow('list_schedules', '{producer, consumer}');

-- Creates a schedule unless it exists as it is. Only `_replace` lets it change one. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.create_schedule(_stream text, _schedule jsonb, _record text, _replace boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
    _name text := _schedule ->> 'name';
    _old respool.delayed;
    _new respool.delayed;
BEGIN
    PERFORM respool.notice_fork(_log.id);
    PERFORM respool.admit_write(_log.id) WHERE _log.is_linked;
    -- PostgreSQL would take other text for a rule or an abbreviation, whose offsets never change.
    IF _schedule ->> 'zone' <> 'UTC' AND NOT EXISTS (SELECT FROM pg_timezone_names WHERE name = _schedule ->> 'zone' AND name LIKE '%/%') THEN
        PERFORM respool.fail('invalid_setting', format('the database knows no time zone %L', _schedule ->> 'zone'),
            'Write UTC, or a name such as Europe/Berlin or America/New_York.');
    END IF;
    PERFORM pg_advisory_xact_lock('respool.delayed'::regclass::oid::bigint);
    SELECT * INTO _old FROM respool.delayed WHERE schedule IS NOT NULL AND schedule ->> 'name' = _name;
    SELECT key, nullif(headers::text, '{}'), label, payload INTO _new.key, _new.headers, _new.label, _new.payload
    FROM respool.unpack(decode(_record, 'hex'));
    PERFORM respool.check_size('payload of a schedule', length(_new.payload), least(_log.max_message_bytes, 64 << 10));

    IF _old.uid IS NULL THEN
        PERFORM respool.fail('too_large', 'the database has 1,000 schedules, which is the limit',
            'Delete one. For a time of each customer''s own, use a delayed message.')
        FROM respool.delayed WHERE schedule IS NOT NULL HAVING count(*) >= 1000;
    ELSIF _old.stream_id <> ALL (respool.written_together(_log)) THEN
        PERFORM respool.fail('schedule_exists',
            format('schedule "%s" produces to stream "%s"', _name, (respool.stream_by_id(_old.stream_id)).name),
            'Choose another name, or delete that one.');
    -- The other stream of a window may hold the same message in another form.
    ELSIF _old.schedule || _schedule = _old.schedule AND _old.key IS NOT DISTINCT FROM _new.key AND (CASE WHEN _old.stream_id = _log.id
        THEN (_old.headers, _old.label, _old.payload) IS NOT DISTINCT FROM (_new.headers, _new.label, _new.payload) ELSE NOT _replace END)
    THEN
        RETURN respool.describe_schedule(_old);
    ELSIF NOT _replace THEN
        PERFORM respool.fail('schedule_exists', format('schedule "%s" exists, with other times or another message', _name),
            'Replace it, or choose another name.');
    END IF;

    _new.stream_id := _log.id;
    _new.uid := gen_random_uuid();
    _new.time := clock_timestamp();
    _new.schedule := coalesce(_old.schedule, '{"last_at": null, "missed": 0, "missed_spans": []}') || _schedule;
    -- What was due and has not fired yet is not lost with the change.
    _new.due_at := CASE WHEN NOT isfinite(_old.due_at) THEN _old.due_at ELSE
        respool.next_occurrence(respool.schedule_of(_new), least(_new.time, _old.due_at - interval '1 microsecond')) END;
    IF _new.due_at IS NULL THEN
        PERFORM respool.fail('invalid_setting', format('%L never occurs', _schedule ->> 'cron'),
            'Choose a day that its months have. 30 9 * * MON-FRI is every working day at 9:30.');
    END IF;
    PERFORM respool.end_delays(_old.stream_id, ARRAY[_old.uid]) WHERE _old.uid IS NOT NULL;
    PERFORM respool.put_delayed(_log.id, ARRAY[_new]);
    RETURN respool.describe_schedule(_new);
END
$$;
CALL respool.allow('create_schedule', '{producer}');

-- Does one of 'pause', 'resume', 'run' and 'delete'. What a pause lets pass is not missed. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.change_schedule(_stream text, _name text, _action text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
    _now timestamptz := clock_timestamp();
    _row respool.delayed;
BEGIN
    PERFORM respool.notice_fork(_log.id), respool.admit_change(_log.id);
    _row := respool.find_schedule(_log, _name);
    CASE _action
        WHEN 'pause' THEN _row.due_at := 'infinity';
        WHEN 'resume' THEN _row.due_at := least(_row.due_at, respool.next_occurrence(respool.schedule_of(_row), _now));
        WHEN 'delete' THEN PERFORM respool.end_delays(_row.stream_id, ARRAY[_row.uid]);
        WHEN 'run' THEN PERFORM respool.add_delays(_row.stream_id, ARRAY[
            jsonb_populate_record(respool.firing_of(respool.occurrence_of(_row, _now), _now), jsonb_build_object('deliver_at', _now))]);
    END CASE;
    PERFORM respool.put_delayed(_row.stream_id, ARRAY[_row]) WHERE _action IN ('pause', 'resume');
    RETURN respool.describe_schedule(_row);
END
$$;
CALL respool.allow('change_schedule', '{producer}');

CREATE OR REPLACE VIEW respool.schedules AS
SELECT p.name, s.name AS stream, p.cron, p.zone, p.catch_up, NOT isfinite(d.due_at) AS paused,
       CASE WHEN isfinite(d.due_at) THEN d.due_at END AS next_at, p.last_at, p.missed, d.key,
       respool.subject_in(d.label) AS subject, respool.json_or_null(d.payload) AS payload
FROM respool.delayed d JOIN respool.streams s ON s.id = d.stream_id,
     jsonb_to_record(d.schedule) AS p (name text, cron text, zone text, catch_up text, last_at timestamptz, missed bigint)
WHERE d.schedule IS NOT NULL;
COMMENT ON VIEW respool.schedules IS 'Public. The schedules, and when each runs next.';
