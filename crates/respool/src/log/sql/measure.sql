-- Counting one share's messages from the chunks' running counts, without reading any body.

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

-- How many of the share's messages lie in `_ids`.
CREATE OR REPLACE FUNCTION respool.count_messages(_stream_id integer, _share integer, _ids int8multirange)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(sum(messages), 0) FROM respool.filled_ranges(_stream_id, _share, _ids));
END
$$;

-- That count, with the first and the last of the messages.
CREATE OR REPLACE FUNCTION respool.measure(
    _stream_id integer, _share integer, _ids int8multirange,
    OUT count bigint, OUT first_id bigint, OUT last_id bigint)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(messages), 0)::bigint, respool.next_id(_stream_id, _share, min(low)),
           respool.previous_id(_stream_id, _share, max(high))
    FROM respool.filled_ranges(_stream_id, _share, _ids)
$$;

-- The id that follows the share's first `_count` messages from `_from` on, or else the head.
CREATE OR REPLACE FUNCTION respool.id_after(_stream_id integer, _share integer, _from bigint, _count integer)
RETURNS bigint LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _rank bigint;
    _id bigint;
BEGIN
    BEGIN
        SELECT rank + _count INTO _rank FROM respool.ranks(_stream_id, _share, ARRAY[_from]);
    EXCEPTION WHEN data_exception THEN
        -- A damaged chunk must not keep a member from leaving, and the head is a bound too.
        NULL;
    END;
    SELECT first_id + offsets[_rank - preceding + 1] INTO _id
    FROM respool.chunks_reaching(_stream_id, _share, _from, _count + 1) WHERE preceding + cardinality(offsets) > _rank LIMIT 1;
    RETURN coalesce(_id, (respool.head_of(_stream_id)).next_id);
END
$$;

-- Counts each of `_spans` ({share, ids}), and gives the times of the first and the last of all.
CREATE OR REPLACE FUNCTION respool.measure_spans(_stream text, _spans jsonb)
RETURNS jsonb LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'spans', jsonb_agg(to_jsonb(m) ORDER BY n),
            'first_time', respool.time_of(_log, min(m.first_id)),
            'last_time', respool.time_of(_log, max(m.last_id)))
        FROM jsonb_array_elements(_spans) WITH ORDINALITY AS given (span, n),
             respool.measure(_log.id, (span ->> 'share')::integer, (span ->> 'ids')::int8multirange) m);
END
$$;

CREATE OR REPLACE FUNCTION respool.counts_below(_stream respool.streams, _id bigint)
RETURNS bigint[] LANGUAGE sql STABLE AS $$
    SELECT array_agg(r.rank ORDER BY share)
    FROM generate_series(0, _stream.shares - 1) share, respool.ranks(_stream.id, share, ARRAY[_id]) r
$$;
