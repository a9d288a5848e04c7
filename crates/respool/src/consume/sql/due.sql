-- Finding the delivery rows that can run, without reading those that wait. Each query here has an index
-- that gives its order, and sorting is off so that no statistics can talk the planner out of it.

CREATE OR REPLACE FUNCTION respool.runs_from(_due_at timestamptz, _blocked_until timestamptz)
RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(greatest(_due_at, _blocked_until), '-infinity')
$$;

-- A share's rows below `_before` that have been due for longest, but for those whose key is in a job.
CREATE OR REPLACE FUNCTION respool.due_rows(_group_id integer, _share integer, _before bigint, _now timestamptz, _limit integer)
RETURNS TABLE (id bigint, key bytea) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _taken bigint[];
    _lanes bigint[];
BEGIN
    SELECT array_agg(j.id), array_agg(lane) FILTER (WHERE lane IS NOT NULL) INTO _taken, _lanes
    FROM respool.taken_jobs(_group_id) j WHERE share = _share;
    RETURN QUERY
    SELECT d.id, respool.key_of(record) FROM respool.deliveries d
    WHERE group_id = _group_id AND share = _share AND respool.is_pending_row(state, closed_by)
      AND respool.runs_from(due_at, blocked_until) <= _now AND d.id < _before
      AND (_taken IS NULL OR (d.id = ANY (_taken) OR respool.lane_of_key(share, respool.key_of(record)) = ANY (_lanes)) IS NOT TRUE)
    ORDER BY respool.runs_from(due_at, blocked_until), d.id LIMIT _limit;
END
$$;

-- A key's oldest rows below `_before` that cannot run until after `_after`.
CREATE OR REPLACE FUNCTION respool.rows_of_key(
    _group_id integer, _share integer, _key bytea, _before bigint, _after timestamptz, _limit integer)
RETURNS TABLE (id bigint, runs_from timestamptz) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT d.id, respool.runs_from(due_at, blocked_until) FROM respool.deliveries d
    WHERE group_id = _group_id AND share = _share AND respool.is_pending_row(state, closed_by)
      -- With `=`, the primary key would give this order too.
      AND _key IS NOT NULL AND respool.key_of(record) >= _key AND (respool.key_of(record), d.id) < (_key, _before)
      AND (respool.runs_from(due_at, blocked_until) > _after) IS NOT FALSE
    ORDER BY respool.key_of(record), d.id LIMIT _limit;
END
$$;

-- A share's oldest rows in one state.
CREATE OR REPLACE FUNCTION respool.oldest_rows(_group_id integer, _share integer, _state text, _before bigint, _limit integer)
RETURNS TABLE (id bigint, due_at timestamptz) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT d.id, d.due_at FROM respool.deliveries d
    WHERE group_id = _group_id AND share = _share AND respool.is_open_row(state, closed_by)
      AND state >= _state AND (state, d.id) < (_state, _before)
    ORDER BY state, d.id LIMIT _limit;
END
$$;

-- The ids of a share's rows in one state, from `_from` on.
CREATE OR REPLACE FUNCTION respool.rows_from(_group_id integer, _share integer, _state text, _from bigint, _limit integer)
RETURNS SETOF bigint LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT id FROM respool.deliveries
    WHERE group_id = _group_id AND share = _share AND respool.is_open_row(state, closed_by)
      AND state <= _state AND (state, id) >= (_state, _from)
    ORDER BY state, id LIMIT _limit;
END
$$;

-- The rows below `_before` that can run when keys keep their order: at least `_limit` if there are that
-- many, and each with all the earlier ones of its key. A row that turns out to be blocked is marked, and
-- is not looked at again until what blocks it is due. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.free_rows(_group_id integer, _share integer, _before bigint, _now timestamptz, _limit integer)
RETURNS bigint[] LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _blocked record;
BEGIN
    LOOP
        FOR _blocked IN
            SELECT due.id, earlier.runs_from FROM respool.due_rows(_group_id, _share, _before, _now, _limit) due,
                respool.rows_of_key(_group_id, _share, due.key, due.id, _now, 1) earlier
        LOOP
            UPDATE respool.deliveries SET blocked_until = _blocked.runs_from WHERE group_id = _group_id AND id = _blocked.id;
        END LOOP;
        EXIT WHEN NOT FOUND;
    END LOOP;
    RETURN ARRAY(
        WITH due AS MATERIALIZED (SELECT * FROM respool.due_rows(_group_id, _share, _before, _now, _limit))
        SELECT id FROM due
        UNION
        SELECT earlier.id FROM (SELECT key, max(id) AS id FROM due WHERE (SELECT count(*) FROM due) = _limit GROUP BY key) latest,
            respool.rows_of_key(_group_id, _share, latest.key, latest.id, NULL, _limit) earlier);
END
$$;

-- How many more rows a share takes before it is no longer read.
CREATE OR REPLACE FUNCTION respool.room_for_rows(_group_id integer, _share integer, _position bigint)
RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT 10000 - count(*) FROM unnest('{retrying, waiting}'::text[]) state,
        respool.oldest_rows(_group_id, _share, state, _position, 10000)
$$;

CREATE OR REPLACE FUNCTION respool.has_pending_rows(_group_id integer)
RETURNS boolean LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    PERFORM FROM respool.deliveries WHERE group_id = _group_id AND respool.is_pending_row(state, closed_by)
    ORDER BY share, respool.runs_from(due_at, blocked_until) LIMIT 1;
    RETURN FOUND;
END
$$;
