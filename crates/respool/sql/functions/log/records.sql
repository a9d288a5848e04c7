-- Reading single messages without unpacking the rest of their chunks.

-- The lowest `_limit` ids of `_shares`, each from its start up to its end (NULL for none), and the
-- share of each. Reads no body.
CREATE OR REPLACE FUNCTION respool.upcoming(
    _stream_id integer, _shares integer[], _starts bigint[], _ends bigint[], _limit integer,
    OUT _ids bigint[], OUT _id_shares integer[])
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _segment bigint;
BEGIN
    FOR _segment IN
        SELECT id FROM respool.segments_of(_stream_id)
        WHERE EXISTS (SELECT FROM unnest(_shares, _starts) AS given (share, start)
                      WHERE start < end_id AND end_counts[share + 1] > counts[share + 1])
        ORDER BY first_id
    LOOP
        EXECUTE format(
            'SELECT $5 || array_agg(id), $6 || array_agg(share) FROM (
                 SELECT id, share FROM unnest($1, $2, $3) AS given (share, start, stop), LATERAL (
                     SELECT id FROM (SELECT first_id + unnest(offsets) AS id FROM (
                         SELECT first_id, offsets FROM %s c WHERE c.share = given.share AND last_id >= start
                         ORDER BY last_id LIMIT $4) c) ids
                     WHERE id >= start LIMIT $4) next
                 WHERE coalesce(id < stop, true) ORDER BY id LIMIT $4) lowest', respool.segment_table(_segment))
        INTO _ids, _id_shares
        USING _shares, _starts, _ends, _limit - coalesce(cardinality(_ids), 0), _ids, _id_shares;
        EXIT WHEN cardinality(_ids) = _limit;
    END LOOP;
END
$$;

-- The messages `_ids`, which lie in `_shares`. Past `_budget` bytes it opens no further chunk,
-- which leaves a prefix of each share's.
CREATE OR REPLACE FUNCTION respool.records(
    _stream respool.streams, _ids bigint[], _shares integer[], _budget bigint)
RETURNS TABLE (id bigint, share integer, "time" timestamptz, record bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _segment record;
    _chunk record;
BEGIN
    FOR _segment IN
        SELECT s.id, array_agg(w.id) AS ids, array_agg(w.share) AS shares
        FROM respool.segments_of(_stream.id) s
        JOIN unnest(_ids, _shares) AS w (id, share) ON w.id >= s.first_id AND w.id < s.end_id
        GROUP BY s.id, s.first_id ORDER BY s.first_id
    LOOP
        FOR _chunk IN EXECUTE format(
            'SELECT c.*, ARRAY(SELECT width_bucket((id - first_id)::integer, offsets)
                               FROM unnest(ids) id ORDER BY id) AS places
             FROM (SELECT (SELECT first_id FROM %1$s c WHERE c.share = w.share AND last_id >= w.id
                           ORDER BY last_id LIMIT 1) AS first_id, array_agg(id) AS ids
                   FROM unnest($1, $2) AS w (id, share) GROUP BY 1) wanted
             JOIN %1$s c USING (first_id) ORDER BY first_id', respool.segment_table(_segment.id))
            USING _segment.ids, _segment.shares
        LOOP
            IF _budget <= 0 THEN
                RETURN;
            END IF;
            share := _chunk.share;
            FOR id, time, record IN
                SELECT _chunk.first_id + _chunk.offsets[n], coalesce(_chunk.times[n], _chunk.time), p.record
                FROM respool.pick(_stream.name, _chunk.first_id, _chunk.format, _chunk.body, _chunk.places) p
            LOOP
                _budget := _budget - length(record);
                RETURN NEXT;
            END LOOP;
        END LOOP;
    END LOOP;
END
$$;
