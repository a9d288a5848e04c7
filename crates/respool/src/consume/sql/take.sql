-- Taking jobs, and saying what became of them.

-- Leases a member up to `_wanted` jobs, oldest first and about 32 MiB, and returns their ids in order.
-- `_wait_ms` is set if the rate limit has kept it from taking more. A job that two members have died
-- with goes out alone. Needs a share of the lock of the group's jobs.
CREATE OR REPLACE FUNCTION respool.take_jobs(
    _group respool.groups, _staging respool.stagings, _member respool.members, _token bigint, _wanted integer,
    _is_batch boolean, OUT _ids bigint[], OUT _wait_ms bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    -- A member in SQL fails single messages, so its batches need no halving.
    _heeds_limits boolean := _is_batch AND _member.is_quick IS NOT NULL;
    _bytes bigint := 0;
    _fronts respool.jobs[] := '{}';
    _job respool.jobs;
    _starts record;
BEGIN
    _ids := '{}';
    FOR _job IN
        SELECT * FROM respool.jobs WHERE group_id = _group.id AND ready_id >= _staging.lowest_id
        ORDER BY ready_id LIMIT _wanted FOR UPDATE SKIP LOCKED
    LOOP
        EXIT WHEN cardinality(_ids) >= _wanted OR _bytes >= 32 << 20
            OR (_ids <> '{}' AND (_job.deaths >= 2 OR (_heeds_limits AND _job.batch_limit <= cardinality(_ids))));
        _wanted := least(_wanted, CASE WHEN _job.deaths >= 2 THEN 1 WHEN _heeds_limits THEN _job.batch_limit END);
        _ids := _ids || _job.id;
        _bytes := _bytes + _job.bytes;
        _job.record := NULL;
        _fronts := _fronts || _job;
    END LOOP;

    IF _is_batch AND cardinality(_ids) < _wanted THEN
        _ids := _ids || ARRAY(
            SELECT id FROM (
                SELECT id, _bytes + sum(bytes) OVER (ORDER BY id) - bytes AS bytes_before FROM (
                    SELECT next.id, next.bytes, bool_or(
                        next.due_at IS NOT NULL OR next.deaths >= 2 OR (_heeds_limits AND next.batch_limit < _wanted) IS TRUE
                    ) OVER (PARTITION BY next.lane ORDER BY next.id) AS is_blocked
                    FROM unnest(_fronts) front, respool.jobs_of_lane(
                        _group.id, front.lane, _staging.lowest_id, respool.sleeps_aside(_group), _wanted) next
                    WHERE next.id <> front.id) followers
                WHERE NOT is_blocked) measured
            WHERE bytes_before < 32 << 20 ORDER BY id LIMIT _wanted - cardinality(_ids));
    END IF;

    IF _group.settings ->> 'rate_limit' IS NOT NULL THEN
        _starts := respool.spend_starts(_group, cardinality(_ids),
            CASE WHEN _member.is_quick IS NULL THEN interval '1 second' ELSE interval '100 ms' END);
        _wait_ms := CASE WHEN _starts.granted < cardinality(_ids) THEN _starts.wait_ms END;
        _ids := _ids[:_starts.granted];
    END IF;
    IF _is_batch THEN
        _ids := ARRAY(SELECT unnest(_ids) ORDER BY 1);
    END IF;
    UPDATE respool.jobs SET member_id = _member.id, token = _token WHERE group_id = _group.id AND id = ANY (_ids);
END
$$;

-- The jobs `_ids` as the items of a batch, each with its message. No job has been handled since the
-- group's latest move unless it was released, so the leases' stored sets tell its flags.
CREATE OR REPLACE FUNCTION respool.describe_jobs(_group respool.groups, _ids bigint[])
RETURNS TABLE (item respool.item, "time" timestamptz, record bytea, last_error text, deaths integer)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT respool.new_item(
               _id => j.id, _from_id => j.from_id, _share => j.share, _step => 'run',
               _lane => CASE WHEN NOT respool.sleeps_aside(_group) THEN j.lane END,
               _has_row => d.id IS NOT NULL, _attempts => coalesce(d.attempts, 0),
               _repeat => j.id <@ l.handled OR d.effect_only IS TRUE, _effects => NOT j.id <@ l.effects_off,
               _uncertain => j.id <@ l.interrupted OR j.id <@ l.doubted, _effect_only => d.effect_only IS TRUE,
               _version => respool.version_in(respool.label_of(r.record))),
           r.time, r.record, d.history -> -1 ->> 'error', j.deaths
    FROM respool.job_records(_group, _ids) r
    JOIN LATERAL (SELECT * FROM respool.jobs WHERE group_id = _group.id AND id = r.id OFFSET 0) j ON true
    JOIN LATERAL (SELECT * FROM respool.leases WHERE group_id = _group.id AND share = r.share OFFSET 0) l ON true
    LEFT JOIN LATERAL (SELECT * FROM respool.deliveries WHERE group_id = _group.id AND id = r.id OFFSET 0) d
        ON respool.is_pending_row(d.state, d.closed_by)
    ORDER BY r.id;
END
$$;

-- Stores what became of a member's jobs. If it has none of them any more, this is the same call again.
CREATE OR REPLACE FUNCTION respool.finish_jobs(_group respool.groups, _member respool.members, _finished jsonb)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _ids bigint[];
    _held bigint;
    _job record;
BEGIN
    SELECT array_agg(sent.id), count(*) FILTER (WHERE sent.token = (
        SELECT token FROM respool.jobs WHERE group_id = _group.id AND id = sent.id))
    INTO _ids, _held FROM jsonb_to_recordset(_finished -> 'jobs') AS sent (id bigint, token bigint);
    IF _held = 0 THEN
        RETURN;
    ELSIF _held < cardinality(_ids) THEN
        PERFORM respool.fail_member();
    END IF;
    PERFORM respool.verify_mark(_finished -> 'mark'), respool.use_receipts(_finished -> 'receipts');
    FOR _job IN SELECT * FROM jsonb_to_recordset(_finished -> 'jobs') AS sent (id bigint, batch_limit integer) WHERE batch_limit > 0 LOOP
        UPDATE respool.jobs SET batch_limit = least(batch_limit, _job.batch_limit) WHERE group_id = _group.id AND id = _job.id;
    END LOOP;
    PERFORM respool.finish_work(_group, _member, _finished -> 'shares', _finished -> 'rows', _ids, _finished -> 'receipts' <> '[]');
END
$$;

-- A member's one call for jobs: it hands in those that it has `_finished`, and takes up to `_wanted` under
-- `_token`. Whatever it took under a `_void` token it has never heard of, since that answer was lost.
-- It gets nothing unless the group is still in `_generation`.
CREATE OR REPLACE FUNCTION respool.exchange_jobs(
    _group_id integer, _member_id bigint, _member_token bigint, _generation bigint, _finished jsonb, _void int8multirange,
    _token bigint, _wanted integer, _is_batch boolean)
RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _group respool.groups := (SELECT g FROM respool.groups g WHERE id = _group_id);
    _staging respool.stagings := respool.latest_staging(_group_id);
    _head respool.heads := respool.head_of(_group.stream_id);
    _member respool.members;
    _stages boolean := false;
    _taken record;
    _answer jsonb;
    _ask_at timestamptz;
BEGIN
    PERFORM respool.notice_fork(_group.stream_id);
    IF _wanted > 0 AND _group.generation = _generation THEN
        _stages := respool.needs_staging(_group, _staging, _head.next_id, _wanted, _is_batch);
    END IF;
    -- One is enough. The others wait behind it for their share of the lock, or ask again.
    IF _stages THEN
        _stages := pg_try_advisory_xact_lock('respool.stagings'::regclass::oid::integer, _group_id);
    END IF;
    -- An earlier try of this call may still be running.
    PERFORM pg_advisory_xact_lock(_member_token), respool.lock_jobs(_group_id, _is_shared => NOT _stages);
    SELECT * INTO _group FROM respool.groups WHERE id = _group_id;
    SELECT * INTO _member FROM respool.members WHERE id = _member_id AND token = _member_token AND group_id = _group_id;
    IF NOT FOUND THEN
        PERFORM respool.fail_member();
    END IF;
    IF _void <> '{}' THEN
        PERFORM respool.end_jobs(_group, _member_id, ARRAY(
            SELECT id FROM respool.taken_jobs(_group_id) WHERE member_id = _member_id AND token <@ _void), '{}');
    END IF;
    _staging := respool.latest_staging(_group_id);
    IF _finished IS NOT NULL THEN
        PERFORM respool.finish_jobs(_group, _member, _finished);
    END IF;
    IF _wanted = 0 OR _group.generation <> _generation THEN
        RETURN '{}';
    END IF;

    -- Whoever had the lock before may have seen to it.
    IF _stages AND respool.needs_staging(_group, _staging, _head.next_id, _wanted, _is_batch) THEN
        _staging := respool.stage(_group, _wanted, _is_batch);
    ELSIF _staging.generation IS DISTINCT FROM _generation THEN
        RETURN '{"ask_in_ms": 0}';
    END IF;
    _taken := respool.take_jobs(_group, _staging, _member, _token, _wanted, _is_batch);
    -- Leases are locked in share order, so not after some of them.
    IF _finished IS NULL AND _taken._ids = '{}' THEN
        PERFORM respool.take_in_successes(_group, _staging);
    END IF;
    _head := respool.head_of(_group.stream_id);
    _answer := jsonb_build_object(
        'mark', jsonb_build_object('stream_id', _group.stream_id, 'mark_id', _head.mark_id, 'mark_token', _head.mark_token),
        'paced_ms', _taken._wait_ms,
        'jobs', ARRAY(SELECT to_jsonb(item) || jsonb_build_object(
                          'time', time, 'record', encode(record, 'hex'), 'last_error', last_error, 'deaths', deaths)
                      FROM respool.describe_jobs(_group, _taken._ids) WHERE _taken._ids <> '{}'));
    IF cardinality(_taken._ids) = _wanted OR (_taken._ids <> '{}' AND _is_batch) THEN
        RETURN _answer || '{"ask_in_ms": 0}';
    END IF;
    _ask_at := CASE WHEN _head.next_id > _staging.head OR (_taken._ids <> '{}' AND respool.count_ready(_staging, 1) > 0)
        THEN clock_timestamp() ELSE least(respool.next_due(_staging), _staging.retry_at) END;
    RETURN _answer || jsonb_build_object(
        'member_count', (SELECT count(*) FROM respool.members WHERE group_id = _group_id),
        'undrained', respool.needs_drain(respool.stream_by_id(_group.stream_id), _head),
        'ask_in_ms', CASE WHEN _ask_at IS NOT NULL
            THEN greatest(ceil(extract(epoch FROM _ask_at - clock_timestamp()) * 1000), 0)::bigint END);
END
$$;
CALL respool.allow('exchange_jobs', '{consumer}');

-- A database that was restored from a snapshot has the same lineage and maybe the same head. Only a job that
-- the member has handed in since shows it, and that would stay leased for as long as the member lives.
CREATE OR REPLACE FUNCTION respool.check_jobs(_group_id integer, _member_id bigint, _below bigint, _void int8multirange, _known jsonb)
RETURNS void LANGUAGE sql STABLE SET enable_seqscan = off AS $$
    SELECT respool.fail('forked', 'the database has lost what became of a job', 'Join again. That job arrives again.')
    FROM (SELECT id FROM respool.jobs WHERE group_id = _group_id AND member_id = _member_id
            AND token < _below AND NOT token <@ _void
          EXCEPT SELECT unnest(respool.bigints(_known))) forgotten
$$;
CALL respool.allow('check_jobs', '{consumer}');

-- For the holder of a share on which others have the jobs `_ids` in hand: those that have ended, each with
-- its delivery row if that is still open. Past about 16 MiB, the rest are left for the next call.
CREATE OR REPLACE FUNCTION respool.ended_jobs(_group_id integer, _ids jsonb)
RETURNS jsonb LANGUAGE sql STABLE SET jit = off AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'id', wanted, 'is_dead', (d).state IS NOT DISTINCT FROM 'dead',
        'row', CASE WHEN respool.is_pending_row((d).state, (d).closed_by) THEN respool.describe_row(d) END,
        'is_uncertain', (SELECT wanted <@ interrupted FROM respool.leases WHERE group_id = _group_id AND share = (d).share) IS TRUE)), '[]')
    FROM (SELECT *, coalesce(sum(length((d).record)) OVER (ORDER BY wanted ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS bytes_before
          FROM (SELECT wanted, (SELECT d FROM respool.deliveries d WHERE group_id = _group_id AND id = wanted) AS d
                FROM unnest(respool.bigints(_ids)) wanted
                WHERE (SELECT member_id FROM respool.jobs WHERE group_id = _group_id AND id = wanted) IS NULL OFFSET 0) ended) measured
    WHERE bytes_before < 16 << 20
$$;
CALL respool.allow('ended_jobs', '{consumer}');
