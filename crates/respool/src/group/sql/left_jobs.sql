-- A queue's unfinished jobs between the deletion of one group and the creation of the next.

-- Needs the locks of the stream, the group and its leases. A discarded row matters only ahead of
-- the position, where it keeps the log's copy from running.
CREATE OR REPLACE FUNCTION respool.leave_jobs(_group respool.groups) RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.left_jobs WHERE stream_id = _group.stream_id;
    INSERT INTO respool.left_jobs (
        stream_id, left_by, id, share, state, attempts, history, due_at, changed_at, changed_by, time, record,
        held_at, effect_only)
    SELECT _group.stream_id, _group.uid, id, share, CASE WHEN closed_by IS NULL THEN state ELSE 'succeeded' END,
           attempts, history, due_at, changed_at, changed_by, time, record, held_at, effect_only
    FROM respool.deliveries
    WHERE group_id = _group.id AND (held_at IS NOT NULL OR (respool.is_open_row(state, closed_by)
        AND (state <> 'discarded' OR id >= respool.position_of(group_id, share))));
    DELETE FROM respool.left_places WHERE stream_id = _group.stream_id;
    INSERT INTO respool.left_places (stream_id, share, position, passed, effects_off, done, interrupted, doubted)
    SELECT _group.stream_id, p.share, respool.position_of(p.group_id, p.share), p.passed,
           p.effects_off * ids, p.done * ids, p.interrupted * ids, p.doubted * ids
    FROM respool.leases l, respool.place_of(l) p,
         LATERAL (SELECT respool.coming(p) + respool.held_ids(p.group_id, p.share)) AS unfinished (ids)
    WHERE l.group_id = _group.id;
$$;

-- Needs the stream lock. The jobs lie before any start, and yet have not had their effects.
CREATE OR REPLACE FUNCTION respool.adopt_jobs(_log respool.streams, _group respool.groups)
RETURNS void LANGUAGE sql AS $$
    WITH adopted AS (DELETE FROM respool.left_jobs WHERE stream_id = _log.id RETURNING *)
    INSERT INTO respool.deliveries (
        group_id, id, share, state, attempts, history, due_at, changed_at, changed_by, time, record,
        held_at, effect_only)
    SELECT _group.id, id, share, state, attempts, history, due_at, changed_at, changed_by, time, record,
           held_at, effect_only
    FROM adopted;
    UPDATE respool.leases l SET
        passed = given.passed, effects_off = given.effects_off,
        interrupted = given.interrupted, doubted = given.doubted,
        done = l.done - respool.row_ids(l.group_id, l.share, 0, 'waiting', 'retrying', 'dead')
            - given.interrupted - given.doubted + given.done
    FROM respool.left_places given
    WHERE l.group_id = _group.id AND given.stream_id = _log.id AND l.share = given.share AND given.done IS NOT NULL;
    UPDATE respool.left_places SET passed = NULL, effects_off = NULL, done = NULL, interrupted = NULL, doubted = NULL
    WHERE stream_id = _log.id;
$$;

CREATE OR REPLACE FUNCTION respool.count_left_jobs(_stream_id integer) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT count(*) FROM respool.left_jobs WHERE stream_id = _stream_id AND state <> 'discarded'
$$;

-- The lowest id of each share that may be read. On a queue, what is finished is gone.
CREATE OR REPLACE FUNCTION respool.readable_from(_stream respool.streams)
RETURNS bigint[] LANGUAGE sql STABLE AS $$
    SELECT array_agg(greatest(_stream.floor, (
        SELECT position FROM respool.left_places p WHERE p.stream_id = _stream.id AND p.share = shares.share), (
        SELECT respool.position_of(g.id, shares.share) FROM respool.groups g
        WHERE g.stream_id = _stream.id AND _stream.kind = 'queue')) ORDER BY share)
    FROM generate_series(0, _stream.shares - 1) AS shares (share)
$$;

-- What is gone from each share of a queue although an earlier message is still unfinished.
CREATE OR REPLACE FUNCTION respool.finished_ahead(_stream respool.streams)
RETURNS int8multirange[] LANGUAGE sql STABLE AS $$
    SELECT array_agg(CASE _stream.kind WHEN 'log' THEN '{}' ELSE coalesce((
        SELECT respool.passed_of(l) FROM respool.groups g JOIN respool.leases l ON l.group_id = g.id
        WHERE g.stream_id = _stream.id AND l.share = shares.share), (
        SELECT passed FROM respool.left_places p WHERE p.stream_id = _stream.id AND p.share = shares.share), '{}') END ORDER BY share)
    FROM generate_series(0, _stream.shares - 1) AS shares (share)
$$;

-- How many messages can be read.
CREATE OR REPLACE FUNCTION respool.readable_count(_stream respool.streams) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE _stream.kind WHEN 'log' THEN greatest(next_id - _stream.floor, 0) - (
        SELECT coalesce(sum(respool.count_stubs(_stream.id, share, respool.span(_stream.floor, next_id))), 0)::bigint
        FROM generate_series(0, _stream.shares - 1) share WHERE respool.has_stubs(_stream.id)) ELSE (
        SELECT sum(respool.count_messages(_stream.id, n::integer - 1, respool.span(lowest, next_id) - finished, NULL))::bigint
        FROM unnest(respool.readable_from(_stream), respool.finished_ahead(_stream)) WITH ORDINALITY AS shares (lowest, finished, n)) END
    FROM respool.head_of(_stream.id)
$$;
