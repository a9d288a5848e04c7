-- Counting one share's ids from the chunks' running counts, without reading any body. Stubs count too:
-- see visible.sql for what a reader is given.

-- How many of the share's messages lie below each of `_ids`. Those that are gone count as below all.
CREATE OR REPLACE FUNCTION respool.ranks(_stream_id integer, _share integer, _ids bigint[])
RETURNS TABLE (id bigint, rank bigint) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT i, coalesce(
        (SELECT preceding + width_bucket(greatest(i - 1 - first_id, -1)::integer, offsets)
         FROM respool.chunks_reaching(_stream_id, _share, i, 1)),
        (SELECT counts[_share + 1] FROM respool.head_of(_stream_id)))
    FROM unnest(_ids) i WHERE i IS NOT NULL;
END
$$;

-- The share's first message at or after `_from`, if any.
CREATE OR REPLACE FUNCTION respool.next_id(_stream_id integer, _share integer, _from bigint)
RETURNS bigint LANGUAGE plpgsql STABLE STRICT SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN (SELECT first_id + offsets[width_bucket(greatest(_from - 1 - first_id, -1)::integer, offsets) + 1]
            FROM respool.chunks_reaching(_stream_id, _share, _from, 1));
END
$$;

-- The share's last message below `_before`, if any.
CREATE OR REPLACE FUNCTION respool.previous_id(_stream_id integer, _share integer, _before bigint)
RETURNS bigint LANGUAGE plpgsql STABLE STRICT SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN coalesce(
        (SELECT first_id + offsets[width_bucket(greatest(_before - 1 - first_id, -1)::integer, offsets)]
         FROM respool.chunks_reaching(_stream_id, _share, _before, 1)),
        (SELECT last_id FROM respool.chunk_before(_stream_id, _share, _before)));
END
$$;

-- The ranges of `_ids` that hold messages of the share, each with their number.
CREATE OR REPLACE FUNCTION respool.filled_ranges(_stream_id integer, _share integer, _ids int8multirange)
RETURNS TABLE (low bigint, high bigint, messages bigint) LANGUAGE sql STABLE AS $$
    -- The ranges neither touch nor overlap, so in id order their bounds pair up.
    SELECT min(id), max(id), max(rank) - min(rank) FROM (
        SELECT id, rank, (row_number() OVER (ORDER BY id) - 1) / 2 AS pair
        FROM respool.ranks(_stream_id, _share, ARRAY(SELECT unnest(ARRAY[lower(r), upper(r)]) FROM unnest(_ids) r))
        WHERE NOT isempty(_ids)) bounds
    GROUP BY pair HAVING max(rank) > min(rank)
$$;

CREATE OR REPLACE FUNCTION respool.counts_below(_stream respool.streams, _id bigint)
RETURNS bigint[] LANGUAGE sql STABLE AS $$
    SELECT array_agg(r.rank ORDER BY share)
    FROM generate_series(0, _stream.shares - 1) share, respool.ranks(_stream.id, share, ARRAY[_id]) r
$$;
