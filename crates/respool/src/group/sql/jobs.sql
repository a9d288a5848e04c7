-- Jobs: messages that are leased one by one. The workers of a queue take them, and a member that lets go
-- of a share in the middle of a call carries that call's messages on as jobs.

-- Members take and finish jobs side by side, each with a share of this lock. Whoever holds it alone sees
-- all of them. It comes after the locks of the group and its members, and before those of the leases.
CREATE OR REPLACE FUNCTION respool.lock_jobs(_group_id integer, _is_shared boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
    SELECT CASE WHEN _is_shared THEN pg_advisory_xact_lock_shared('respool.jobs'::regclass::oid::integer, _group_id)
                ELSE pg_advisory_xact_lock('respool.jobs'::regclass::oid::integer, _group_id) END
$$;

-- Whether a group's members take jobs, and not shares. Shares are far cheaper, so a queue keeps to them
-- while nobody can be held up by it: with one member, or with a share for each of several quick ones.
CREATE OR REPLACE FUNCTION respool.works_by_jobs(_group respool.groups) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT s.kind = 'queue' AND _group.settings ->> 'ordering' <> 'strict' AND (
        SELECT count(is_quick) < count(*) OR (count(*) > 1 AND (count(*) > s.shares OR NOT bool_and(is_quick)))
        FROM respool.members WHERE group_id = _group.id AND NOT is_leaving)
    FROM respool.streams s WHERE s.id = _group.stream_id
$$;

-- Has the members divide the shares anew, after one has come or gone. Those who take jobs just go on.
CREATE OR REPLACE FUNCTION respool.rebalance(_group_id integer, _worked_by_jobs boolean) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.groups g SET generation = generation + 1
    WHERE id = _group_id AND NOT (_worked_by_jobs AND respool.works_by_jobs(g))
$$;

-- Two keys with one hash only wait for each other.
CREATE OR REPLACE FUNCTION respool.lane_of_key(_share integer, _key bytea) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(encode(_key, 'hex') COLLATE "C", _share)
$$;

CREATE OR REPLACE FUNCTION respool.latest_staging(_group_id integer)
RETURNS respool.stagings LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT s FROM respool.stagings s WHERE group_id = _group_id ORDER BY seq DESC LIMIT 1);
END
$$;

-- Forgets the jobs that nobody has taken.
CREATE OR REPLACE FUNCTION respool.unstage(_group_id integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (respool.latest_staging(_group_id)).seq IS NOT NULL THEN
        PERFORM respool.lock_jobs(_group_id);
        DELETE FROM respool.stagings WHERE group_id = _group_id;
        DELETE FROM respool.jobs WHERE group_id = _group_id AND member_id IS NULL;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.taken_jobs(_group_id integer) RETURNS SETOF respool.jobs LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.jobs WHERE group_id = _group_id AND member_id IS NOT NULL
$$;

-- A lane's jobs from `_from` on. Sorting is off, and the condition is no plain equality, so that the
-- planner can only take the lanes' index.
CREATE OR REPLACE FUNCTION respool.jobs_of_lane(_group_id integer, _lane bigint, _from bigint, _only_awake boolean, _limit integer)
RETURNS SETOF respool.jobs LANGUAGE plpgsql STABLE STRICT SET enable_seqscan = off SET enable_sort = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM respool.jobs
    WHERE group_id = _group_id AND lane <= _lane AND (lane, id) >= (_lane, _from) AND (due_at IS NULL OR NOT _only_awake)
    ORDER BY lane, id LIMIT _limit;
END
$$;

-- Where keys keep no order, a job that sleeps gives up its lane's turn.
CREATE OR REPLACE FUNCTION respool.sleeps_aside(_group respool.groups) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT _group.settings ->> 'ordering' = 'none'
$$;

CREATE OR REPLACE FUNCTION respool.carried_job(_id bigint, _share integer, _lane bigint, _called_at timestamptz)
RETURNS respool.jobs LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    _job respool.jobs;
BEGIN
    SELECT _id, _share, _lane, _called_at INTO _job.id, _job.share, _job.lane, _job.called_at;
    RETURN _job;
END
$$;

-- Leases a member the messages that it has in hand on its shares, so that those can pass on.
-- Needs the lock of the group's jobs.
CREATE OR REPLACE FUNCTION respool.carry(_group_id integer, _member_id bigint, _token bigint, _messages respool.jobs[])
RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.jobs (group_id, id, share, from_id, lane, is_front, member_id, token, called_at)
    SELECT _group_id, id, share, id, lane, lane IS NULL OR id = min(id) OVER (PARTITION BY lane), _member_id, _token, called_at
    FROM unnest(_messages)
$$;

-- Whether a job that has no delivery row has been erased since it was taken.
CREATE OR REPLACE FUNCTION respool.is_erased_job(_group respool.groups, _id bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM respool.erasures WHERE stream_id = _group.stream_id) AND (
        SELECT respool.first_visible(_group.stream_id, share, id, NULL) IS DISTINCT FROM id
        FROM respool.jobs WHERE group_id = _group.id AND id = _id);
END
$$;

-- Gives delivery rows to those of the jobs `_ids` that have none, so that a position can pass them.
CREATE OR REPLACE FUNCTION respool.give_rows(_group respool.groups, _ids bigint[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    _ids := ARRAY(
        SELECT wanted FROM unnest(_ids) wanted WHERE CASE WHEN NOT coalesce((
            SELECT respool.is_open_row(state, closed_by) FROM respool.deliveries WHERE group_id = _group.id AND id = wanted), false)
        THEN NOT respool.is_erased_job(_group, wanted) END);
    IF _ids <> '{}' THEN
        INSERT INTO respool.deliveries AS d (group_id, id, share, state, attempts, history, changed_at, time, record)
        SELECT _group.id, id, share, 'waiting', 0, '[]', clock_timestamp(), time, record FROM respool.job_records(_group, _ids)
        ON CONFLICT (group_id, id) DO UPDATE SET
            state = 'waiting', attempts = 0, due_at = NULL, effect_only = false, closed_by = NULL,
            changed_at = excluded.changed_at, changed_by = NULL, record = excluded.record;
    END IF;
END
$$;

-- The messages of the jobs `_ids`: from a delivery row, which stands in for the log; or else from the
-- job's own copy; or else from the log.
CREATE OR REPLACE FUNCTION respool.job_records(_group respool.groups, _ids bigint[])
RETURNS TABLE (id bigint, share integer, "time" timestamptz, record bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _lacking bigint[] := '{}';
    _shares integer[] := '{}';
    _found bigint;
BEGIN
    FOR id, share, time, record IN
        SELECT j.id, j.share, coalesce(d.time, j.time), coalesce(d.record, j.record)
        FROM unnest(_ids) wanted
        JOIN LATERAL (SELECT * FROM respool.jobs j WHERE group_id = _group.id AND j.id = wanted OFFSET 0) j ON true
        LEFT JOIN LATERAL (SELECT * FROM respool.deliveries d WHERE group_id = _group.id AND d.id = wanted OFFSET 0) d
            ON respool.is_pending_row(d.state, d.closed_by)
    LOOP
        IF record IS NULL THEN
            _lacking := _lacking || id;
            _shares := _shares || share;
        ELSE
            RETURN NEXT;
        END IF;
    END LOOP;
    IF _lacking <> '{}' THEN
        RETURN QUERY SELECT * FROM respool.records(respool.stream_by_id(_group.stream_id), _lacking, _shares, NULL);
        GET DIAGNOSTICS _found = ROW_COUNT;
        PERFORM respool.fail_damaged(respool.stream_by_id(_group.stream_id), _lacking[1]) WHERE _found < cardinality(_lacking);
    END IF;
END
$$;

-- Gives rows to the jobs from `_from` on that wait for a retry of their key, as a member that holds
-- shares does. Needs a share of the lock of the group's jobs.
CREATE OR REPLACE FUNCTION respool.wait_for_retry(_group respool.groups, _lane bigint, _from bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.give_rows(_group, ARRAY(SELECT id FROM respool.jobs_of_lane(_group.id, _lane, _from, true, 2147483647)))
$$;

-- Takes the jobs `_ids` from a member, once the group's place shows what became of them. `_handled` has
-- its successes by share. Needs a share of the lock of the group's jobs.
CREATE OR REPLACE FUNCTION respool.end_jobs(_group respool.groups, _member_id bigint, _ids bigint[], _handled int8multirange[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _staging respool.stagings := respool.latest_staging(_group.id);
    _sleeps_aside boolean := respool.sleeps_aside(_group);
    _free_lanes bigint[] := '{}';
    _id bigint;
    _job record;
    _row record;
    _is_over boolean;
BEGIN
    FOREACH _id IN ARRAY _ids LOOP
        SELECT share, lane, is_front, deaths, member_id INTO _job FROM respool.jobs WHERE group_id = _group.id AND id = _id;
        CONTINUE WHEN _job.member_id IS DISTINCT FROM _member_id;
        _is_over := (_id <@ _handled[_job.share + 1]) IS TRUE;
        IF NOT _is_over THEN
            SELECT CASE WHEN closed_by IS NULL THEN state END AS state, attempts,
                   CASE WHEN respool.is_pending_row(state, closed_by) AND due_at > clock_timestamp() THEN due_at END AS due_at
            INTO _row FROM respool.deliveries WHERE group_id = _group.id AND id = _id;
            _is_over := coalesce(_row.state = 'dead', respool.is_erased_job(_group, _id));
        END IF;

        IF _is_over OR (_id < _staging.cursors[_job.share + 1]) IS NOT TRUE THEN
            DELETE FROM respool.jobs WHERE group_id = _group.id AND id = _id;
            DELETE FROM respool.suspects WHERE _is_over AND _job.deaths > 0 AND group_id = _group.id AND id = _id;
        ELSE
            UPDATE respool.jobs SET
                member_id = NULL, token = NULL, due_at = _row.due_at,
                is_front = is_front AND (lane IS NULL OR _row.due_at IS NULL OR NOT _sleeps_aside),
                batch_limit = CASE WHEN _row.state = 'retrying' AND _row.attempts > 0 THEN 1 ELSE batch_limit END
            WHERE group_id = _group.id AND id = _id;
            CONTINUE WHEN _row.due_at IS NULL OR NOT _sleeps_aside;
        END IF;
        IF _job.is_front AND _job.lane IS NOT NULL AND _staging.seq IS NOT NULL THEN
            _free_lanes := _free_lanes || _job.lane;
        END IF;
    END LOOP;

    FOR _id IN
        SELECT next.id FROM unnest(_free_lanes) free, respool.jobs_of_lane(_group.id, free, _staging.lowest_id, _sleeps_aside, 1) next
    LOOP
        UPDATE respool.jobs SET is_front = true WHERE group_id = _group.id AND id = _id;
    END LOOP;
END
$$;

-- `add_progress`, and the end of those of `_ids` that are the member's jobs.
-- Needs a share of the lock of the group's jobs.
CREATE OR REPLACE FUNCTION respool.finish_work(
    _group respool.groups, _member respool.members, _shares jsonb, _rows jsonb, _ids bigint[], _within boolean)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _handled int8multirange[];
    _commit respool.progress;
BEGIN
    IF _rows @? '$[*] ? (@.state == "retrying")' AND NOT respool.sleeps_aside(_group) THEN
        PERFORM respool.wait_for_retry(_group, j.lane, j.id + 1)
        FROM jsonb_populate_recordset(NULL::respool.sent_row, _rows) sent,
             LATERAL (SELECT * FROM respool.jobs WHERE group_id = _group.id AND id = sent.id OFFSET 0) j
        WHERE sent.state = 'retrying' AND j.lane IS NOT NULL;
    END IF;
    PERFORM respool.add_progress(_group, _member, _shares, _rows, _within);
    IF EXISTS (SELECT FROM respool.jobs WHERE group_id = _group.id AND id = ANY (_ids[1:1])) THEN
        FOR _commit IN SELECT * FROM jsonb_populate_recordset(NULL::respool.progress, _shares) LOOP
            _handled[_commit.share + 1] := _commit.handled;
        END LOOP;
        PERFORM respool.end_jobs(_group, _member.id, _ids, _handled);
    END IF;
END
$$;

-- Takes back the jobs of members that will never finish them. If they `_may_have_run`, they are uncertain
-- from here on. Needs the lock of the group's jobs.
CREATE OR REPLACE FUNCTION respool.take_jobs_back(_group respool.groups, _members bigint[], _may_have_run boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF _may_have_run THEN
        UPDATE respool.leases l SET interrupted = interrupted + (lost.ids - effects_off)
        FROM (SELECT share, range_agg(int8range(id, id + 1)) AS ids FROM respool.taken_jobs(_group.id)
              WHERE member_id = ANY (_members) GROUP BY share) lost
        WHERE l.group_id = _group.id AND l.share = lost.share;
    END IF;
    PERFORM respool.end_jobs(_group, member_id, array_agg(id ORDER BY id), '{}') FROM respool.taken_jobs(_group.id)
    WHERE member_id = ANY (_members) GROUP BY member_id;
END
$$;
