-- Reading single messages without unpacking the rest of their chunks.

-- Fails unless each share's chunks, from its start up to `_last`, follow on by their running
-- counts. The index passes over a chunk whose share or last id is damaged; the counts do not.
CREATE OR REPLACE FUNCTION respool.check_counts(
    _stream respool.streams, _segment bigint, _counts bigint[], _end_counts bigint[],
    _shares integer[], _starts bigint[], _last bigint)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    EXECUTE format(
        'SELECT respool.fail_damaged($1, start) FROM unnest($4, $5) AS given (share, start), LATERAL (
             SELECT preceding, lag(next, 1, $2[given.share + 1]) OVER (ORDER BY last_id) AS due FROM (
                 (SELECT last_id, NULL::bigint AS preceding,
                         CASE WHEN last_id = first_id + offsets[cardinality(offsets)]
                              THEN preceding + cardinality(offsets) ELSE -1 END AS next
                  FROM %1$s c WHERE c.share = given.share AND last_id < start ORDER BY last_id DESC LIMIT 1)
                 UNION ALL
                 SELECT last_id, preceding, preceding + cardinality(offsets)
                 FROM %1$s c WHERE c.share = given.share AND last_id BETWEEN start AND $6
                 UNION ALL
                 SELECT NULL, coalesce((
                     SELECT preceding FROM %1$s c WHERE c.share = given.share AND last_id >= start AND last_id > $6
                     ORDER BY last_id LIMIT 1), $3[given.share + 1]), NULL) chunks) steps
         WHERE start IS NOT NULL AND preceding <> due', respool.segment_table(_segment))
    USING _stream, _counts, _end_counts, _shares, _starts, _last;
END
$$;

-- The lowest `_limit` ids of `_shares`, each from its start up to its end (NULL for none), and the
-- share of each. Reads no body.
CREATE OR REPLACE FUNCTION respool.upcoming(
    _stream_id integer, _shares integer[], _starts bigint[], _ends bigint[], _limit integer,
    OUT _ids bigint[], OUT _id_shares integer[])
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _stream respool.streams := respool.stream_by_id(_stream_id);
    _segment record;
BEGIN
    FOR _segment IN
        SELECT * FROM respool.segments_of(_stream_id)
        WHERE EXISTS (SELECT FROM unnest(_shares, _starts) AS given (share, start)
                      WHERE start < end_id AND end_counts[share + 1] > counts[share + 1])
        ORDER BY first_id
    LOOP
        EXECUTE format(
            'SELECT $5 || array_agg(id), $6 || array_agg(share) FROM (
                 SELECT id, share FROM unnest($1, $2, $3) AS given (share, start, stop), LATERAL (
                     SELECT id FROM (SELECT first_id + unnest(respool.checked_offsets(
                         $7, first_id, last_id, format, offsets, time, times)) AS id FROM (
                         SELECT first_id, last_id, format, offsets, time, times
                         FROM %s c WHERE c.share = given.share AND last_id >= start
                         ORDER BY last_id LIMIT $4) c) ids
                     WHERE id >= start LIMIT $4) next
                 WHERE coalesce(id < stop, true) ORDER BY id LIMIT $4) lowest', respool.segment_table(_segment.id))
        INTO _ids, _id_shares
        USING _shares, _starts, _ends, _limit - coalesce(cardinality(_ids), 0), _ids, _id_shares, _stream.name;
        PERFORM respool.check_counts(_stream, _segment.id, _segment.counts, _segment.end_counts,
            _shares, _starts, coalesce(_ids[cardinality(_ids)], 0));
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
                               FROM unnest(ids) id ORDER BY id) AS indexes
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
                FROM respool.pick(_stream.name, _chunk.first_id, _chunk.format, _chunk.body, _chunk.indexes) p
            LOOP
                _budget := _budget - length(record);
                RETURN NEXT;
            END LOOP;
        END LOOP;
    END LOOP;
END
$$;

-- A stream's chunks that hold any of `_ids`, or lie between two of them that are close.
CREATE OR REPLACE FUNCTION respool.chunks_in(_stream respool.streams, _ids int8multirange)
RETURNS SETOF respool.chunks LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _segment record;
BEGIN
    FOR _segment IN
        SELECT id, _ids * respool.span(first_id, end_id) AS ids FROM respool.segments_of(_stream.id)
        WHERE _ids && respool.span(first_id, end_id)
    LOOP
        RETURN QUERY EXECUTE format(
            'SELECT * FROM %1$s WHERE first_id = ANY (ARRAY(
                 SELECT c.first_id FROM unnest($1) r, generate_series(0, $2 - 1) s, LATERAL (
                     SELECT first_id FROM %1$s WHERE share = s AND first_id < upper(r)
                       AND last_id BETWEEN lower(r) AND coalesce(
                           (SELECT min(last_id) FROM %1$s WHERE share = s AND last_id >= upper(r)), upper(r))
                     OFFSET 0) c))', respool.segment_table(_segment.id))
        USING _segment.ids, _stream.shares;
    END LOOP;
END
$$;

-- The messages of some chunks, each at its id less `_base`.
CREATE OR REPLACE FUNCTION respool.messages_of(_chunks respool.chunks[], _base bigint)
RETURNS respool.message[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT ROW(c.first_id - _base + c.offsets[u.n], c.share, coalesce(c.times[u.n], c.time),
                   respool.pack(convert_to(u.key, 'UTF8'), convert_to(u.idempotency_key, 'UTF8'),
                       convert_to(nullif(u.headers::text, '{}'), 'UTF8'), u.payload))::respool.message
        FROM unnest(_chunks) c, respool.unpack(c.body) u)
$$;
