-- Staging: turning a queue's next messages into jobs, a page at a time, by the rules of scheduler.rs.
-- It moves no position past a message that has no delivery row, so moves, mirrors and retention need not know of it.

-- When the group's next sleeping job is due.
CREATE OR REPLACE FUNCTION respool.next_due(_staging respool.stagings)
RETURNS timestamptz LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT due_at FROM respool.jobs WHERE group_id = _staging.group_id AND due_at >= _staging.woken_at
            ORDER BY due_at LIMIT 1);
END
$$;

-- How many jobs can be taken, up to `_limit`.
CREATE OR REPLACE FUNCTION respool.count_ready(_staging respool.stagings, _limit integer)
RETURNS integer LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT count(*) FROM (
        SELECT FROM respool.jobs WHERE group_id = _staging.group_id AND ready_id >= _staging.lowest_id
        ORDER BY ready_id LIMIT _limit) ready);
END
$$;

-- Whether more should be staged for somebody who wants `_wanted` jobs. A batch can hold several of a lane.
CREATE OR REPLACE FUNCTION respool.is_short(_staging respool.stagings, _wanted integer, _is_batch boolean)
RETURNS boolean LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    _ready integer := respool.count_ready(_staging, _wanted);
BEGIN
    IF _ready = _wanted OR _ready = 0 OR NOT _is_batch THEN
        RETURN _ready < _wanted;
    END IF;
    RETURN _wanted > (SELECT count(*) FROM (
        SELECT FROM respool.jobs WHERE group_id = _staging.group_id AND id >= _staging.lowest_id AND member_id IS NULL
        LIMIT _wanted) untaken);
END
$$;

CREATE OR REPLACE FUNCTION respool.needs_staging(
    _group respool.groups, _staging respool.stagings, _head bigint, _wanted integer, _is_batch boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF _staging.generation IS DISTINCT FROM _group.generation OR respool.next_due(_staging) <= clock_timestamp() THEN
        RETURN true;
    END IF;
    RETURN (_head > _staging.head OR respool.has_lapsed(_staging.retry_at, 1000) IS TRUE)
        AND respool.is_short(_staging, _wanted, _is_batch);
END
$$;

CREATE OR REPLACE FUNCTION respool.wake_jobs(_group respool.groups, _staging respool.stagings, _now timestamptz)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _job record;
BEGIN
    FOR _job IN SELECT id, lane FROM respool.jobs WHERE group_id = _group.id AND due_at BETWEEN _staging.woken_at AND _now LOOP
        UPDATE respool.jobs SET due_at = NULL, is_front = is_front OR (respool.sleeps_aside(_group)
            AND NOT EXISTS (SELECT FROM respool.jobs_of_lane(_group.id, _job.lane, _staging.lowest_id, true, 1)))
        WHERE group_id = _group.id AND id = _job.id;
    END LOOP;
END
$$;

-- The next `_limit` messages that a free share with room may owe: first the
-- delivery rows that its position has passed, and then the log.
CREATE OR REPLACE FUNCTION respool.next_page(_group respool.groups, _staging respool.stagings, _limit integer)
RETURNS TABLE (id bigint, share integer, from_id bigint, "time" timestamptz, record bytea, is_passed boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _lease record;
    _found bigint;
    _start bigint;
    _shares integer[];
    _starts bigint[];
    _passed int8multirange[];
BEGIN
    FOR _lease IN
        SELECT l.share, _staging.cursors[l.share + 1] AS cursor, p.position, l.passed + coalesce(p.ahead, '{}') AS passed
        FROM respool.leases l, respool.latest_progress(l.group_id, l.share) p
        WHERE l.group_id = _group.id AND l.member_id IS NULL AND _staging.rooms[l.share + 1] > 0
    LOOP
        IF _lease.cursor < _lease.position THEN
            RETURN QUERY
            SELECT d.id, _lease.share, d.id, NULL::timestamptz, NULL::bytea, false
            FROM unnest('{retrying, waiting}'::text[]) state,
                 respool.rows_from(_group.id, _lease.share, state, _lease.cursor, _limit) d (id)
            WHERE d.id < _lease.position ORDER BY d.id LIMIT _limit;
            GET DIAGNOSTICS _found = ROW_COUNT;
            CONTINUE WHEN _found = _limit;
        END IF;
        _start := greatest(_lease.cursor, _lease.position);
        _start := coalesce((SELECT upper(ids) FROM unnest(_lease.passed) ids WHERE _start <@ ids), _start);
        _shares := _shares || _lease.share;
        _starts := _starts || _start;
        _passed[_lease.share + 1] := _lease.passed;
    END LOOP;
    RETURN QUERY
    SELECT r.id, r.share, coalesce(lag(r.id) OVER (PARTITION BY r.share ORDER BY r.id) + 1, _starts[array_position(_shares, r.share)]),
           r.time, r.record, r.id <@ _passed[r.share + 1]
    FROM respool.upcoming(_group.stream_id, _shares, _starts, NULL, NULL, _limit) u,
         respool.records(respool.stream_by_id(_group.stream_id), u._ids, u._id_shares, 32 << 20) r
    WHERE _shares IS NOT NULL;
END
$$;

-- Stages one page, and says in `_has_more` whether there was any. A message of more than 16 KiB is not copied.
CREATE OR REPLACE FUNCTION respool.stage_page(
    _group respool.groups, INOUT _staging respool.stagings, _limit integer, OUT _has_more boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _sleeps_aside boolean := respool.sleeps_aside(_group);
    _now timestamptz := clock_timestamp();
    _share record;
    _shares integer[] := '{}';
    _lanes bigint[] := '{}';
    _first bigint;
BEGIN
    FOR _share IN
        WITH page AS MATERIALIZED (
            SELECT p.id, p.share, p.from_id, p.time, p.record, d.state, d.attempts, length(coalesce(d.record, p.record)) AS bytes,
                   CASE WHEN d.due_at > _now THEN d.due_at END AS due_at,
                   respool.lane_of_key(p.share, respool.key_of(coalesce(d.record, p.record))) AS lane,
                   NOT p.is_passed AND coalesce(d.state IN ('waiting', 'retrying'), true)
                       AND (SELECT true FROM respool.jobs WHERE group_id = _group.id AND id = p.id) IS NULL AS is_owed
            FROM respool.next_page(_group, _staging, _limit) p
            LEFT JOIN LATERAL (SELECT * FROM respool.deliveries WHERE group_id = _group.id AND id = p.id OFFSET 0) d
                ON respool.is_open_row(d.state, d.closed_by)
        ), owed AS (
            SELECT *, _sleeps_aside AND due_at IS NOT NULL AS is_aside FROM page WHERE is_owed
        ), staged AS (
            INSERT INTO respool.jobs (group_id, id, share, from_id, lane, is_front, due_at, batch_limit, deaths, bytes, time, record)
            SELECT _group.id, id, share, from_id, lane,
                   CASE WHEN lane IS NULL THEN true
                        WHEN is_aside OR id > min(id) OVER (PARTITION BY lane, is_aside) THEN false
                        ELSE NOT EXISTS (SELECT FROM respool.jobs_of_lane(_group.id, lane, _staging.lowest_id, _sleeps_aside, 1)) END,
                   due_at, CASE WHEN attempts > 0 THEN 1 END,
                   coalesce((SELECT deaths FROM respool.suspects s WHERE s.group_id = _group.id AND s.id = owed.id), 0),
                   bytes, time, CASE WHEN state IS NULL AND bytes <= 16 << 10 THEN record END
            FROM owed)
        SELECT share, min(id) AS first_id, max(id) AS last_id, count(*) FILTER (WHERE is_owed) AS count,
               array_agg(DISTINCT lane) FILTER (WHERE is_owed AND state IS NULL AND lane IS NOT NULL) AS lanes
        FROM page GROUP BY share
    LOOP
        _staging.cursors[_share.share + 1] := _share.last_id + 1;
        _staging.rooms[_share.share + 1] := _staging.rooms[_share.share + 1] - _share.count;
        _first := least(_first, _share.first_id);
        _lanes := _lanes || _share.lanes;
        _shares := _shares || _share.share;
    END LOOP;
    _has_more := _first IS NOT NULL;
    _staging.lowest_id := least(_staging.lowest_id, _first);

    IF NOT _sleeps_aside AND respool.next_due(_staging) IS NOT NULL THEN
        PERFORM respool.wait_for_retry(_group, lane, _first)
        FROM unnest(_lanes) AS lanes (one), respool.jobs_of_lane(_group.id, one, _staging.lowest_id, false, 1)
        WHERE due_at IS NOT NULL;
    END IF;
    -- The positions pass what is not owed, or now has a row.
    PERFORM respool.advance_shares(_group, NULL, _shares);
END
$$;

-- Wakes the jobs that are due, and stages until `_wanted` can be taken or for about 4,000 messages.
-- A share stops at 10,000 jobs, which only many that wait for one key can make.
-- Needs the lock of the group's jobs.
CREATE OR REPLACE FUNCTION respool.stage(_group respool.groups, _wanted integer, _is_batch boolean)
RETURNS respool.stagings LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _staging respool.stagings := respool.latest_staging(_group.id);
    _head respool.heads := respool.head_of(_group.stream_id);
    _share_count integer := cardinality(_head.counts);
    _now timestamptz := clock_timestamp();
    -- All members wait while one stages, so with many that must be rare.
    _page_size integer := least(greatest(_wanted, 256, 64 * (SELECT count(*) FROM respool.members WHERE group_id = _group.id)), 4096);
    _page record;
    _has_read boolean := false;
BEGIN
    PERFORM respool.take_in_successes(_group, _staging);
    IF _staging.generation IS DISTINCT FROM _group.generation THEN
        PERFORM respool.unstage(_group.id);
        DELETE FROM respool.suspects s WHERE group_id = _group.id AND id < respool.position_of(group_id, share)
          AND NOT EXISTS (SELECT FROM respool.deliveries d WHERE (d.group_id, d.id) = (s.group_id, s.id)
                            AND respool.is_pending_row(state, closed_by));
        _staging.group_id := _group.id;
        _staging.generation := _group.generation;
        _staging.cursors := array_fill(0::bigint, ARRAY[_share_count]);
        _staging.rooms := array_fill(10000, ARRAY[_share_count]);
        _staging.counted_at := _now;
        _staging.woken_at := _now;
        _staging.head := 0;
        _staging.lowest_id := 0;
    END IF;
    -- A share that has come free may have brought older jobs along.
    _staging.lowest_id := coalesce((
        SELECT id FROM respool.jobs
        WHERE group_id = _group.id AND id >= CASE WHEN _staging.retry_at IS NULL THEN _staging.lowest_id ELSE 0 END
        ORDER BY id LIMIT 1), _head.next_id);
    _staging.woken_at := least(_staging.woken_at, _now);
    PERFORM respool.wake_jobs(_group, _staging, _now);
    _staging.woken_at := _now;
    IF 0 >= ANY (_staging.rooms) AND respool.has_lapsed(_staging.counted_at + interval '1 second', 1000) THEN
        SELECT array_agg(10000 - coalesce(count, 0) ORDER BY share), _now INTO _staging.rooms, _staging.counted_at
        FROM generate_series(0, _share_count - 1) share LEFT JOIN (
            SELECT share, count(*) FROM respool.jobs WHERE group_id = _group.id AND id >= _staging.lowest_id GROUP BY share
        ) staged USING (share);
    END IF;

    FOR _n IN 1..4096 / _page_size LOOP
        EXIT WHEN NOT respool.is_short(_staging, _wanted, _is_batch);
        _page := respool.stage_page(_group, _staging, _page_size);
        _staging := _page._staging;
        _has_read := true;
        _staging.head := CASE WHEN _page._has_more THEN 0 ELSE _head.next_id END;
        EXIT WHEN NOT _page._has_more;
    END LOOP;
    _staging.retry_at := CASE
        WHEN EXISTS (SELECT FROM respool.leases WHERE group_id = _group.id AND member_id IS NOT NULL) THEN _now + interval '50 ms'
        WHEN 0 >= ANY (_staging.rooms) THEN _staging.counted_at + interval '1 second'
        -- One that has come free since the last page has yet to be read.
        WHEN NOT _has_read THEN _staging.retry_at END;

    DELETE FROM respool.stagings WHERE group_id = _group.id AND seq = _staging.seq;
    -- Not from 1 with each generation: `latest_staging` would have to pass the dead rows of the last one.
    _staging.seq := greatest(_staging.seq + 1, extract(epoch FROM _now) * 1000000);
    INSERT INTO respool.stagings SELECT (_staging).*;
    RETURN _staging;
END
$$;
