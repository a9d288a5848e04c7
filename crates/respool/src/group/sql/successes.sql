-- `swap_job` only marks a success on its job's row, and many are then taken into the group's place at
-- once. Writing a position for each would double what a job costs. Staging takes in all of them, so none
-- is older than the latest staging, and none has a later job of its key waiting for it.

-- When the oldest marked job succeeded.
CREATE OR REPLACE FUNCTION respool.oldest_success(_group_id integer, _staging respool.stagings)
RETURNS timestamptz LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT succeeded_at FROM respool.jobs
            WHERE group_id = _group_id AND succeeded_at >= coalesce(_staging.woken_at, '-infinity') ORDER BY succeeded_at LIMIT 1);
END
$$;

-- Takes the marked jobs into the group's place. Needs a share of the lock of the group's jobs, and locks leases.
CREATE OR REPLACE FUNCTION respool.take_in_successes(_group respool.groups, _staging respool.stagings)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = on AS $$
DECLARE
    _rows tid[] := ARRAY(
        SELECT ctid FROM respool.jobs WHERE group_id = _group.id AND succeeded_at >= coalesce(_staging.woken_at, '-infinity')
        FOR UPDATE SKIP LOCKED);
    _shares jsonb;
BEGIN
    IF _rows <> '{}' THEN
        WITH ended AS (DELETE FROM respool.jobs WHERE ctid = ANY (_rows) RETURNING share, from_id, id)
        SELECT jsonb_agg(to_jsonb(totals)) INTO _shares FROM (
            SELECT share, range_agg(int8range(from_id, id + 1)) AS handled, '{}'::int8multirange AS without_effects,
                   min(id) AS lowest, count(*), 0 AS repeats
            FROM ended GROUP BY share) totals;
        PERFORM respool.add_progress(_group, NULL, _shares, '[]', _within => false);
    END IF;
END
$$;
