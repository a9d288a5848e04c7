-- How a stream has grown, read from its chunks' times. Takes no lock and reads no body.

-- The stream's head at each of `_times`, to within one append. Times from before the oldest stored
-- chunk get no row, unless the stream has lost none. `id_at` for each time would plan a query for
-- every step of every search; this plans one for each segment.
CREATE OR REPLACE FUNCTION respool.heads_at(_stream respool.streams, _times timestamptz[])
RETURNS TABLE (at timestamptz, head bigint) LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _segment record;
    _begins timestamptz;
    _lowest bigint := (respool.head_of(_stream.id)).next_id;
BEGIN
    FOR _segment IN SELECT * FROM respool.segments_of(_stream.id) ORDER BY first_id DESC LOOP
        EXECUTE format('SELECT time FROM %s ORDER BY first_id LIMIT 1', respool.segment_table(_segment.id))
        INTO _begins;
        CONTINUE WHEN _begins IS NULL;
        RETURN QUERY EXECUTE format(
            'WITH RECURSIVE search (at, low, high) AS (
                 SELECT at, $2, $3 FROM unnest($1) at WHERE at >= $4
                 UNION ALL
                 SELECT at, CASE WHEN c.time <= at THEN c.first_id + 1 ELSE low END,
                            CASE WHEN c.time <= at THEN high ELSE (low + high) / 2 END
                 FROM search LEFT JOIN LATERAL (
                     SELECT first_id, time FROM %1$s WHERE first_id >= (low + high) / 2
                     ORDER BY first_id LIMIT 1) c ON true
                 WHERE low < high)
             SELECT at, coalesce((SELECT min(first_id) FROM %1$s WHERE first_id >= low), $3)
             FROM search WHERE low >= high', respool.segment_table(_segment.id))
        USING _times, _segment.first_id, _segment.end_id, _begins;
        _times := ARRAY(SELECT t FROM unnest(_times) t WHERE t < _begins);
        _lowest := _segment.first_id;
        EXIT WHEN _times = '{}';
    END LOOP;
    RETURN QUERY
    SELECT t, _lowest FROM unnest(_times) t WHERE coalesce(t >= _stream.expired_time, true);
END
$$;

-- Messages a second over the last minute; NULL if retention has removed some of them.
CREATE OR REPLACE FUNCTION respool.stream_rate(_stream text)
RETURNS double precision LANGUAGE sql STABLE AS $$
    SELECT ((respool.head_of(s.id)).next_id - before.head)::float8 / 60
    FROM respool.find_stream(_stream) s,
         respool.heads_at(s, ARRAY[statement_timestamp() - interval '1 minute']) before
$$;
CALL respool.allow('stream_rate', '{consumer}');
