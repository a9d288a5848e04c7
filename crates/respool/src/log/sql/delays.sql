-- Messages for a later time. They wait outside the log, and get their ids when a drain fires them.
-- All that changes them needs the stream lock, and saves the head of each stream that it touches.

-- Takes `_count` numbers for changes, and returns the one before them. `_due_at` is the earliest new time.
CREATE OR REPLACE FUNCTION respool.note_delay_changes(_stream_id integer, _count bigint, _due_at timestamptz)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _head respool.heads := respool.head_of(_stream_id);
BEGIN
    _head.delay_changes := _head.delay_changes + _count;
    _head.next_due := least(_head.next_due, _due_at);
    PERFORM respool.save_head(_head, NULL);
    RETURN _head.delay_changes - _count;
END
$$;

-- Stores rows under new numbers, in place of any with their uids. One with no `due_at` has ended.
CREATE OR REPLACE FUNCTION respool.put_delayed(_stream_id integer, _rows respool.delayed[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _before bigint;
BEGIN
    IF cardinality(_rows) > 0 THEN
        _before := respool.note_delay_changes(_stream_id, cardinality(_rows), (SELECT min(due_at) FROM unnest(_rows)));
        PERFORM respool.write_delayed(_stream_id, ARRAY(
            SELECT ROW(stream_id, uid, _before + ordinality, due_at, time, key, idempotency_key, headers, label, payload, schedule)::respool.delayed
            FROM unnest(_rows) WITH ORDINALITY));
    END IF;
END
$$;

-- The same under the numbers that they have.
CREATE OR REPLACE FUNCTION respool.write_delayed(_stream_id integer, _rows respool.delayed[]) RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.delayed
    SELECT _stream_id, uid, change, due_at, time, key, idempotency_key, headers, label, payload, schedule FROM unnest(_rows)
    ON CONFLICT (stream_id, uid) DO UPDATE SET
        change = excluded.change, due_at = excluded.due_at, time = excluded.time, key = excluded.key,
        idempotency_key = excluded.idempotency_key, headers = excluded.headers, label = excluded.label,
        payload = excluded.payload, schedule = excluded.schedule
$$;

CREATE OR REPLACE FUNCTION respool.ended_delay(_uid uuid, _change bigint DEFAULT NULL) RETURNS respool.delayed LANGUAGE sql AS $$
    SELECT ROW(NULL, _uid, _change, NULL, clock_timestamp(), NULL, NULL, NULL, NULL, NULL, NULL)::respool.delayed
$$;

CREATE OR REPLACE FUNCTION respool.end_delays(_stream_id integer, _uids uuid[]) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.put_delayed(_stream_id, ARRAY(SELECT respool.ended_delay(uid) FROM unnest(_uids) uid));
    RETURN cardinality(_uids);
END
$$;

-- The uid of the ended row that says when the messages with `_idempotency_key`, or else with `_key`, were last
-- cancelled or replaced. That also goes for those which a recovery has yet to bring.
CREATE OR REPLACE FUNCTION respool.cancellation_uid(_key text, _idempotency_key text) RETURNS uuid LANGUAGE sql STABLE AS $$
    SELECT respool.key_digest(convert_to(coalesce('idempotency key/' || _idempotency_key, 'key/' || _key), 'UTF8'))
$$;

-- The delayed messages of a stream and its twin with `_idempotency_key`, or else with `_key`.
CREATE OR REPLACE FUNCTION respool.delays_named(_stream respool.streams, _key text, _idempotency_key text)
RETURNS SETOF respool.delayed LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    _ids integer[] := respool.sharing_keys(_stream);
BEGIN
    IF _idempotency_key IS NOT NULL THEN
        RETURN QUERY SELECT * FROM (SELECT * FROM respool.delayed WHERE idempotency_key = _idempotency_key OFFSET 0) d WHERE stream_id = ANY (_ids);
    ELSE
        RETURN QUERY SELECT * FROM (SELECT * FROM respool.delayed WHERE key = _key OFFSET 0) d WHERE stream_id = ANY (_ids) AND schedule IS NULL;
    END IF;
END
$$;

-- Stores rows of one stream that replace nothing, and returns the indexes of the duplicates.
CREATE OR REPLACE FUNCTION respool.add_delays(_stream_id integer, _rows respool.inbox[]) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    _duplicates integer[] := respool.find_duplicates(respool.stream_by_id(_stream_id), ARRAY(SELECT idempotency_key FROM unnest(_rows)));
    _head respool.heads;
BEGIN
    -- With an idempotency key, a firing that both sides of a failover make counts once.
    PERFORM respool.put_delayed(_stream_id, ARRAY(
        SELECT ROW(NULL, uid, NULL, deliver_at, clock_timestamp(), key, coalesce(idempotency_key, 'respool-delay:' || uid),
                   headers, label, payload, NULL)::respool.delayed
        FROM (SELECT *, gen_random_uuid() AS uid FROM unnest(_rows) WITH ORDINALITY) given
        WHERE ordinality NOT IN (SELECT unnest(_duplicates)) ORDER BY ordinality));
    IF _duplicates <> '{}' THEN
        _head := respool.head_of(_stream_id);
        _head.duplicates := _head.duplicates + cardinality(_duplicates);
        PERFORM respool.save_head(_head, NULL);
    END IF;
    RETURN _duplicates;
END
$$;

-- Carries out inbox rows that delay, replace or cancel, in their order. Returns the indexes of the duplicates.
CREATE OR REPLACE FUNCTION respool.store_delays(_stream respool.streams, _rows respool.inbox[]) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    _run record;
    _first respool.inbox;
    _duplicates integer[] := '{}';
BEGIN
    FOR _run IN
        SELECT min(n) - 1 AS before, array_agg(r ORDER BY n) AS rows
        FROM (SELECT r, n, count(*) FILTER (WHERE begins_run) OVER (ORDER BY n) AS run
              FROM (SELECT r, row_number() OVER () AS n,
                           r.replaces OR lag(r.replaces) OVER () OR r.stream_id <> lag(r.stream_id) OVER () AS begins_run
                    FROM unnest(_rows) r) marked) numbered
        GROUP BY run ORDER BY run
    LOOP
        _first := _run.rows[1];
        IF _first.replaces THEN
            PERFORM respool.end_delays(stream_id, array_agg(uid))
            FROM respool.delays_named(respool.stream_by_id(_first.stream_id), _first.key, _first.idempotency_key) GROUP BY stream_id;
            PERFORM respool.end_delays(_first.stream_id, ARRAY[uid]) FROM respool.cancellation_uid(_first.key, _first.idempotency_key) uid
            WHERE uid IS NOT NULL AND respool.may_get_older_delays(_first.stream_id);
        END IF;
        IF _first.deliver_at IS NOT NULL THEN
            _duplicates := _duplicates || ARRAY(SELECT (_run.before + unnest(respool.add_delays(_first.stream_id, _run.rows)))::integer);
        END IF;
    END LOOP;
    RETURN _duplicates;
END
$$;

-- A stream's delayed messages that `_filter` selects, soonest first, after the one at `_after` ({due_at, change}).
CREATE OR REPLACE FUNCTION respool.select_delays(_stream respool.streams, _filter jsonb, _after jsonb, _limit integer)
RETURNS SETOF respool.delayed LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    _from respool.delayed := jsonb_populate_record(NULL::respool.delayed, coalesce(_after, '{"due_at": "-infinity", "change": 0}'));
    _until timestamptz := coalesce(_filter ->> 'produced_until', 'infinity');
BEGIN
    IF coalesce(_filter ->> 'key', _filter ->> 'idempotency_key') IS NOT NULL THEN
        RETURN QUERY
        SELECT * FROM respool.delays_named(_stream, _filter ->> 'key', _filter ->> 'idempotency_key')
        WHERE (due_at, change) > (_from.due_at, _from.change) AND time <= _until AND (_filter ->> 'key' IS NULL OR key = _filter ->> 'key')
        ORDER BY due_at, change LIMIT _limit;
    ELSE
        RETURN QUERY
        SELECT d.* FROM unnest(respool.sharing_keys(_stream)) id, LATERAL (
            SELECT * FROM respool.delayed
            WHERE stream_id = id AND due_at IS NOT NULL AND (due_at, change) > (_from.due_at, _from.change)
              AND schedule IS NULL AND time <= _until
            ORDER BY due_at, change LIMIT _limit) d
        ORDER BY due_at, change LIMIT _limit;
    END IF;
END
$$;

-- One page: at most `_limit`, and about 16 MiB.
CREATE OR REPLACE FUNCTION respool.list_delays(_stream text, _filter jsonb, _after jsonb, _limit integer)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'due_at', due_at, 'change', change, 'time', time,
        'record', encode(respool.pack_texts(key, idempotency_key, headers, label, payload), 'hex')) ORDER BY due_at, change), '[]')
    FROM (SELECT *, sum(length(payload)) OVER (ORDER BY due_at, change) - length(payload) AS bytes_before
          FROM respool.select_delays(respool.find_stream(_stream), _filter, _after, _limit)) measured
    WHERE bytes_before < 16 << 20
$$;
CALL respool.allow('list_delays', '{consumer}');

CREATE OR REPLACE FUNCTION respool.count_delays(_stream text, _filter jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('count', count(*), 'first_due', min(due_at), 'last_due', max(due_at), 'newest', max(time))
    FROM respool.select_delays(respool.find_stream(_stream), _filter, NULL, NULL)
$$;
CALL respool.allow('count_delays', '{producer, consumer}');

-- Cancels up to 10,000 of them, and says how many. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.cancel_delays(_stream text, _filter jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
BEGIN
    PERFORM respool.admit_change(_log.id);
    PERFORM respool.end_delays(_log.id, ARRAY[uid]) FROM respool.cancellation_uid(_filter ->> 'key', _filter ->> 'idempotency_key') uid
    WHERE uid IS NOT NULL AND respool.may_get_older_delays(_log.id);
    RETURN (SELECT coalesce(sum(ended), 0) FROM (
        SELECT respool.end_delays(stream_id, array_agg(uid)) FROM respool.select_delays(_log, _filter, NULL, 10000)
        GROUP BY stream_id) AS streams (ended));
END
$$;
CALL respool.allow('cancel_delays', '{producer}');

CREATE OR REPLACE VIEW respool.delayed_messages AS
SELECT s.name AS stream, d.due_at AS deliver_at, d.time AS produced_at, d.key, d.idempotency_key,
       respool.subject_in(d.label) AS subject, respool.version_in(d.label) AS version, respool.is_tombstone(d.label) AS tombstone,
       respool.json_or_null(d.payload) AS payload, d.payload AS payload_bytes, coalesce(d.headers, '{}')::jsonb AS headers
FROM respool.delayed d JOIN respool.streams s ON s.id = d.stream_id
WHERE d.due_at IS NOT NULL AND d.schedule IS NULL;
COMMENT ON VIEW respool.delayed_messages IS 'Public. The messages that wait for their time.';

-- How many messages wait for their time.
CREATE OR REPLACE FUNCTION respool.count_waiting(_stream_id integer) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT (SELECT count(*) FROM respool.delayed WHERE stream_id = _stream_id AND due_at IS NOT NULL)
         - (SELECT count(*) FROM respool.delayed WHERE schedule IS NOT NULL AND stream_id + 0 = _stream_id)
$$;
