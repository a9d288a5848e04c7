-- What a member in SQL has in hand.

CREATE OR REPLACE FUNCTION respool.latest_batch(_member_id bigint)
RETURNS respool.batches LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT b FROM respool.batches b WHERE member_id = _member_id ORDER BY seq DESC LIMIT 1);
END
$$;

-- The stored form of some items of a batch. A delivery row stands in for the log.
CREATE OR REPLACE FUNCTION respool.item_records(_batch respool.batches, _items respool.item[])
RETURNS TABLE (id bigint, "time" timestamptz, record bytea) LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Of a batch that was carried, only the items that run are jobs. The others are no longer its concern.
    IF EXISTS (SELECT FROM respool.jobs WHERE group_id = _batch.group_id AND member_id = _batch.member_id) THEN
        RETURN QUERY
        SELECT r.id, r.time, r.record FROM respool.groups g, respool.job_records(g, ARRAY(SELECT i.id FROM unnest(_items) i)) r
        WHERE g.id = _batch.group_id;
        RETURN;
    END IF;
    RETURN QUERY
    SELECT d.* FROM unnest(_items) i, LATERAL (
        SELECT d.id, d.time, d.record FROM respool.deliveries d
        WHERE d.group_id = _batch.group_id AND d.id = i.id OFFSET 0) d
    WHERE i.has_row
    UNION ALL
    SELECT r.id, r.time, r.record
    FROM (SELECT array_agg(i.id) AS ids, array_agg(i.share) AS shares FROM unnest(_items) i
          WHERE NOT i.has_row HAVING count(*) > 0) wanted,
         respool.groups g, respool.stream_by_id(g.stream_id) s, respool.records(s, ids, wanted.shares, NULL) r
    WHERE g.id = _batch.group_id;
END
$$;
