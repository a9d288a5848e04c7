-- Counting one share's messages from the chunks' running counts, without reading any body.

-- How many of the share's messages lie below each of `_ids`.
CREATE OR REPLACE FUNCTION respool.ranks(_stream_id integer, _share integer, _ids bigint[])
RETURNS TABLE (id bigint, rank bigint) LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _head respool.heads := respool.head_of(_stream_id);
    _oldest respool.segments;
    _segment record;
BEGIN
    SELECT * INTO _oldest FROM respool.segments s
    WHERE s.stream_id = _stream_id ORDER BY s.first_id LIMIT 1;
    RETURN QUERY
    SELECT i, (CASE WHEN i < _oldest.first_id THEN _oldest.counts ELSE _head.counts END)[_share + 1]
    FROM unnest(_ids) i WHERE i >= _head.next_id OR i < coalesce(_oldest.first_id, _head.next_id);

    FOR _segment IN
        SELECT s.id, s.end_counts[_share + 1] AS end_count, array_agg(i) AS ids
        FROM respool.segments_of(_stream_id) s
        JOIN unnest(_ids) i ON i >= s.first_id AND i < s.end_id GROUP BY 1, 2
    LOOP
        RETURN QUERY EXECUTE format(
            'SELECT i, coalesce((
                 SELECT preceding + width_bucket(greatest(i - 1 - first_id, -1)::integer, offsets)
                 FROM %s WHERE share = $1 AND last_id >= i ORDER BY last_id LIMIT 1), $3)
             FROM unnest($2) i', respool.segment_table(_segment.id))
        USING _share, _segment.ids, _segment.end_count;
    END LOOP;
END
$$;

-- The share's first message at or after `_from`, if any.
CREATE OR REPLACE FUNCTION respool.next_id(_stream_id integer, _share integer, _from bigint)
RETURNS bigint LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    _segment bigint;
    _id bigint;
BEGIN
    FOR _segment IN
        SELECT id FROM respool.segments_of(_stream_id)
        WHERE end_id > _from AND end_counts[_share + 1] > counts[_share + 1] ORDER BY first_id
    LOOP
        EXECUTE format(
            'SELECT first_id
                 + offsets[width_bucket(greatest($2 - 1 - first_id, -1)::integer, offsets) + 1]
             FROM %s WHERE share = $1 AND last_id >= $2 ORDER BY last_id LIMIT 1',
            respool.segment_table(_segment))
        INTO _id USING _share, _from;
        EXIT WHEN _id IS NOT NULL;
    END LOOP;
    RETURN _id;
END
$$;

-- The share's last message below `_before`, if any.
CREATE OR REPLACE FUNCTION respool.previous_id(_stream_id integer, _share integer, _before bigint)
RETURNS bigint LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    _segment bigint;
    _id bigint;
BEGIN
    FOR _segment IN
        SELECT id FROM respool.segments_of(_stream_id)
        WHERE first_id < _before AND end_counts[_share + 1] > counts[_share + 1]
        ORDER BY first_id DESC
    LOOP
        EXECUTE format(
            'SELECT coalesce(
                 (SELECT first_id
                      + offsets[width_bucket(greatest($2 - 1 - first_id, -1)::integer, offsets)]
                  FROM %1$s WHERE share = $1 AND last_id >= $2 ORDER BY last_id LIMIT 1),
                 (SELECT max(last_id) FROM %1$s WHERE share = $1 AND last_id < $2))',
            respool.segment_table(_segment))
        INTO _id USING _share, _before;
        EXIT WHEN _id IS NOT NULL;
    END LOOP;
    RETURN _id;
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
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    _rank bigint;
    _segment bigint;
    _id bigint;
BEGIN
    BEGIN
        SELECT rank + _count INTO _rank FROM respool.ranks(_stream_id, _share, ARRAY[_from]);
    EXCEPTION WHEN data_exception THEN
        -- A damaged chunk must not keep a member from leaving, and the head is a bound too.
        NULL;
    END;
    SELECT id INTO _segment FROM respool.segments_of(_stream_id)
    WHERE counts[_share + 1] <= _rank AND _rank < end_counts[_share + 1];
    IF _segment IS NOT NULL THEN
        EXECUTE format(
            'SELECT first_id + offsets[$3 - preceding + 1] FROM %s
             WHERE share = $1 AND last_id >= $2 AND preceding + cardinality(offsets) > $3
             ORDER BY last_id LIMIT 1', respool.segment_table(_segment))
        INTO _id USING _share, _from, _rank;
    END IF;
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
