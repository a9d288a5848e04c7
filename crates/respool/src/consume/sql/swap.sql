-- The usual exchange of a busy worker, at about half the cost of `exchange_jobs`: one plain success for one
-- plain job. It returns NULL, and changes nothing, if the job `_id` needs more than a mark on its row.
-- If the next job is not plain, or something is to be staged, it takes none and has the member ask again.
CREATE OR REPLACE FUNCTION respool.swap_job(
    _group_id integer, _member_id bigint, _member_token bigint, _generation bigint, _id bigint, _held_under bigint, _token bigint)
RETURNS jsonb LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_sort = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _marked record;
    _answer jsonb;
BEGIN
    PERFORM pg_advisory_xact_lock(_member_token), respool.lock_jobs(_group_id, _is_shared => true);
    -- An evicted member has lost its jobs, so this is its fence too.
    UPDATE respool.jobs j SET token = NULL, time = NULL, record = NULL, succeeded_at = greatest(clock_timestamp(), s.woken_at)
    FROM respool.groups g, (SELECT * FROM respool.stagings WHERE group_id = _group_id ORDER BY seq DESC LIMIT 1) s
    WHERE j.group_id = _group_id AND j.id = _id AND (j.member_id = _member_id AND j.token = _held_under) IS TRUE
      AND j.deaths = 0 AND j.bytes > 0 AND g.id = _group_id AND g.generation = _generation AND s.generation = _generation
      AND NOT EXISTS (SELECT FROM respool.unnoticed_start(g.stream_id))
      AND (j.lane IS NULL OR NOT EXISTS (SELECT FROM respool.jobs_of_lane(_group_id, j.lane, s.lowest_id, false, 2) WHERE id <> _id))
    RETURNING g.stream_id, s.lowest_id,
        g.settings ->> 'rate_limit' IS NULL AND NOT EXISTS (
            SELECT FROM respool.jobs WHERE group_id = _group_id AND due_at BETWEEN s.woken_at AND statement_timestamp()) AS may_take,
        EXISTS (SELECT FROM respool.jobs WHERE group_id = _group_id
                AND succeeded_at BETWEEN s.woken_at AND statement_timestamp() - interval '200 ms') AS has_old_successes
    INTO _marked;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF _marked.has_old_successes THEN
        PERFORM respool.take_in_successes(g, respool.latest_staging(id)) FROM respool.groups g
        WHERE id = _group_id AND pg_try_advisory_xact_lock('respool.progress'::regclass::oid::integer, _group_id);
    END IF;

    UPDATE respool.jobs j SET member_id = _member_id, token = _token
    WHERE _marked.may_take AND ctid = (
            SELECT ctid FROM respool.jobs WHERE group_id = _group_id AND ready_id >= _marked.lowest_id
            ORDER BY ready_id LIMIT 1 FOR UPDATE SKIP LOCKED)
      AND deaths = 0 AND record IS NOT NULL
      AND (SELECT true FROM respool.deliveries WHERE group_id = _group_id AND id = j.id) IS NULL
      AND (SELECT NOT (j.id <@ handled OR j.id <@ effects_off OR j.id <@ interrupted OR j.id <@ doubted)
           FROM respool.leases WHERE group_id = _group_id AND share = j.share)
    RETURNING jsonb_build_object(
        'jobs', jsonb_build_array(
            jsonb_build_object('id', id, 'share', share, 'from_id', from_id, 'time', time, 'record', encode(record, 'hex'))
            || '{"repeat": false, "effects": true, "uncertain": false, "effect_only": false, "attempts": 0, "deaths": 0}'),
        'mark', (SELECT jsonb_build_object('stream_id', stream_id, 'mark_id', mark_id, 'mark_token', mark_token)
                 FROM respool.heads WHERE stream_id = _marked.stream_id ORDER BY seq DESC LIMIT 1))
    INTO _answer;
    RETURN coalesce(_answer, '{}') || '{"ask_in_ms": 0}';
END
$$;
CALL respool.allow('swap_job', '{consumer}');
