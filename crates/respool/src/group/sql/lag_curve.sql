-- A group's unread count over time, from its position history. Takes no lock. It reads that history
-- once, and looks up a bounded number of ids, however long the stream is.

-- About `_points` times over the last `_span`, and both sides of the latest moves. The regular ones
-- lie on the edges of upkeep's buckets, where merged history is still exact.
CREATE OR REPLACE FUNCTION respool.curve_times(_group respool.groups, _span interval, _points integer)
RETURNS timestamptz[] LANGUAGE sql STABLE AS $$
    WITH grid AS (
        SELECT statement_timestamp() AS ends,
               greatest(statement_timestamp() - _span, _group.created_at) AS begins
    ), step AS (
        SELECT bucket * greatest(ceil(extract(epoch FROM ends - begins) / _points / extract(epoch FROM bucket)), 1)
                   AS step
        FROM grid, LATERAL (
            SELECT max(bucket) AS bucket FROM respool.history_tiers() WHERE grain = 0 OR age < ends - begins) tier
    ), times (at) AS (
        SELECT generate_series(date_bin(step, begins, 'epoch'), ends, step) FROM grid, step
        UNION SELECT ends FROM grid
        UNION SELECT unnest(ARRAY[at - interval '1 microsecond', at]) FROM (
            SELECT at FROM respool.moves WHERE group_id = _group.id ORDER BY id DESC LIMIT 50) latest
    )
    SELECT array_agg(at ORDER BY at) FROM times, grid WHERE at BETWEEN begins AND ends
$$;

CREATE OR REPLACE FUNCTION respool.lag_curve(_stream text, _group text, _span_ms bigint, _points integer)
RETURNS jsonb LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _found respool.groups := respool.find_group(_stream, _group);
    _log respool.streams := respool.find_stream(_stream);
    _times timestamptz[] := respool.curve_times(_found, respool.millis(_span_ms), _points);
    _stored_from bigint := (respool.storage_of(_log.id)).stored_from;
BEGIN
    RETURN (
        WITH changes AS (
            SELECT share, at, position, count FROM respool.progress WHERE group_id = _found.id
            UNION ALL
            -- Upkeep merges the row that a move wrote into the commits that follow it.
            SELECT share, at, "to", 0
            FROM respool.moves, jsonb_to_recordset(impact -> 'shares') AS moved (share integer, "to" bigint)
            WHERE group_id = _found.id AND at >= _times[1] AND kind IN ('rewind', 'skip', 'move', 'undo', 'failover')
        ), latest AS MATERIALIZED (
            -- Each share's last change up to the Nth time; arrays compare by their first element.
            SELECT share, width_bucket(at - interval '1 microsecond', _times) + 1 AS n,
                   max(ARRAY[date_part('epoch', at) * 1e6, position]::bigint[]) AS change,
                   sum(count) FILTER (WHERE at > statement_timestamp() - interval '1 minute') AS handled
            FROM changes GROUP BY 1, 2
        ), places AS MATERIALIZED (
            SELECT share, at, head, (max(change) OVER (PARTITION BY share ORDER BY n))[2] AS position
            FROM unnest(_times) WITH ORDINALITY AS times (at, n)
            LEFT JOIN respool.heads_at(_log, _times) USING (at)
            CROSS JOIN generate_series(0, _log.shares - 1) share
            LEFT JOIN latest USING (share, n)
        ), ranks AS MATERIALIZED (
            SELECT share, r.* FROM (
                SELECT share, array_agg(DISTINCT id) AS ids FROM places, unnest(ARRAY[head, position]) id
                GROUP BY share) wanted, respool.visible_ranks(_log.id, share, ids, respool.filter_of_group(_found)) r
        ), points AS (
            SELECT at AS time, sum(greatest(reached.rank - stands.rank, 0)) AS unread
            FROM places p
            JOIN ranks reached ON (reached.share, reached.id) = (p.share, p.head)
            JOIN ranks stands ON (stands.share, stands.id) = (p.share, p.position)
            -- What was unread then and has been dropped since cannot be counted.
            WHERE p.position >= _stored_from OR p.position > _log.expired_ids[p.share + 1]
            GROUP BY at HAVING count(*) = _log.shares
        )
        SELECT jsonb_build_object(
            'time', statement_timestamp(),
            'points', ARRAY(SELECT to_jsonb(points) FROM points ORDER BY time),
            'rate', (SELECT coalesce(sum(handled), 0)::float8 / 60 FROM latest)));
END
$$;
CALL respool.allow('lag_curve', '{consumer}');

-- A progress row of each grain is merged into its bucket once it has reached the age.
CREATE OR REPLACE FUNCTION respool.history_tiers()
RETURNS TABLE (grain integer, age interval, bucket interval) LANGUAGE sql IMMUTABLE AS $$
    VALUES (0, interval '1 minute', interval '1 second'),
           (1, interval '10 minutes', interval '10 seconds'),
           (2, interval '2 hours', interval '1 minute'),
           (3, interval '1 day', interval '10 minutes'),
           (4, interval '7 days', interval '6 hours')
$$;
