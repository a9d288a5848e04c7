-- Merges old progress rows into coarser ones, never across a move, and says how many went.
-- The last row of each bucket stays and takes over the others' spans and counts.
CREATE OR REPLACE FUNCTION respool.merge_history() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _tier record;
    _merged bigint;
    _total bigint := 0;
BEGIN
    -- Two passes at once would count the same rows twice.
    IF NOT pg_try_advisory_xact_lock('respool.progress'::regclass::oid::bigint) THEN
        RETURN 0;
    END IF;
    FOR _tier IN SELECT * FROM respool.history_tiers() LOOP
        WITH due AS MATERIALIZED (
            SELECT ctid AS location, *, first_value(ctid) OVER (
                       PARTITION BY group_id, share, latest_move, date_bin(_tier.bucket, at, 'epoch')
                       ORDER BY epoch DESC, seq DESC) AS keeper
            FROM (SELECT ctid, * FROM respool.progress
                  WHERE grain = _tier.grain AND at < date_bin(_tier.bucket, now() - _tier.age, 'epoch')
                  ORDER BY at LIMIT 200000) oldest
        ), totals AS (
            SELECT keeper, min(lowest) AS lowest, sum(count) AS count, sum(repeats) AS repeats,
                   max(at) AS at, bool_or(within) AS within
            FROM due GROUP BY keeper
        ), handled AS (
            SELECT keeper, range_agg(ids) AS ids FROM due, unnest(due.handled) ids GROUP BY keeper
        ), without_effects AS (
            SELECT keeper, range_agg(ids) AS ids FROM due, unnest(due.without_effects) ids GROUP BY keeper
        ), acted AS (
            -- A held message that was released has been handled both ways, and its effect counts.
            SELECT keeper, range_agg(ids) AS ids FROM due, unnest(due.handled - due.without_effects) ids
            WHERE keeper IN (SELECT keeper FROM without_effects) GROUP BY keeper
        ), kept AS (
            UPDATE respool.progress p SET
                grain = p.grain + 1, lowest = t.lowest, count = t.count, repeats = t.repeats,
                at = t.at, within = t.within, succeeded_rows = NULL, uncertain = NULL,
                handled = coalesce(handled.ids, '{}'), without_effects = coalesce(without_effects.ids, '{}') - coalesce(acted.ids, '{}')
            FROM totals t LEFT JOIN handled USING (keeper) LEFT JOIN without_effects USING (keeper)
            LEFT JOIN acted USING (keeper)
            WHERE p.ctid = t.keeper
        )
        DELETE FROM respool.progress WHERE ctid = ANY (ARRAY(SELECT location FROM due WHERE location <> keeper));
        GET DIAGNOSTICS _merged = ROW_COUNT;
        _total := _total + _merged;
    END LOOP;
    RETURN _total;
END
$$;
