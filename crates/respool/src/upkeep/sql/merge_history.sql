-- A progress row of each grain is merged into its bucket once it has reached the age.
CREATE OR REPLACE FUNCTION respool.history_tiers()
RETURNS TABLE (grain integer, age interval, bucket interval) LANGUAGE sql IMMUTABLE AS $$
    VALUES (0, interval '1 minute', interval '1 second'),
           (1, interval '10 minutes', interval '10 seconds'),
           (2, interval '2 hours', interval '1 minute'),
           (3, interval '1 day', interval '10 minutes'),
           (4, interval '7 days', interval '6 hours')
$$;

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
            SELECT ctid AS place, *, first_value(ctid) OVER (
                       PARTITION BY group_id, share, era, date_bin(_tier.bucket, at, 'epoch')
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
        ), muted AS (
            SELECT keeper, range_agg(ids) AS ids FROM due, unnest(due.muted) ids GROUP BY keeper
        ), acted AS (
            -- A held message that was released has been handled both ways, and its effect counts.
            SELECT keeper, range_agg(ids) AS ids FROM due, unnest(due.handled - due.muted) ids
            WHERE keeper IN (SELECT keeper FROM muted) GROUP BY keeper
        ), kept AS (
            UPDATE respool.progress p SET
                grain = p.grain + 1, lowest = t.lowest, count = t.count, repeats = t.repeats,
                at = t.at, within = t.within, settled = NULL, uncertain = NULL,
                handled = coalesce(handled.ids, '{}'), muted = coalesce(muted.ids, '{}') - coalesce(acted.ids, '{}')
            FROM totals t LEFT JOIN handled USING (keeper) LEFT JOIN muted USING (keeper)
            LEFT JOIN acted USING (keeper)
            WHERE p.ctid = t.keeper
        )
        DELETE FROM respool.progress WHERE ctid = ANY (ARRAY(SELECT place FROM due WHERE place <> keeper));
        GET DIAGNOSTICS _merged = ROW_COUNT;
        _total := _total + _merged;
    END LOOP;
    RETURN _total;
END
$$;
