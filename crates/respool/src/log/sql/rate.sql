-- How a stream has grown, read from its chunks' times. Takes no lock and reads no body.

-- The stream's head at each of `_times`. Times from before the oldest stored message get no row,
-- unless the stream has lost none.
CREATE OR REPLACE FUNCTION respool.heads_at(_stream respool.streams, _times timestamptz[])
RETURNS TABLE (at timestamptz, head bigint) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _oldest bigint := (respool.storage_of(_stream.id)).stored_from;
    _head bigint := (respool.head_of(_stream.id)).next_id;
BEGIN
    RETURN QUERY
    -- Halves its way to the first chunk that begins later than each time.
    WITH RECURSIVE search (t, low, high) AS (
        SELECT t, _oldest, _head FROM unnest(_times) t
        UNION ALL
        SELECT t, CASE WHEN c.time <= t THEN c.first_id + 1 ELSE low END,
                  CASE WHEN c.time <= t THEN high ELSE (low + high) / 2 END
        FROM search LEFT JOIN LATERAL (
            SELECT first_id, time FROM respool.chunks WHERE stream_id = _stream.id AND first_id >= (low + high) / 2
            ORDER BY first_id LIMIT 1) c ON true
        WHERE low < high)
    SELECT t, least(
        _head,
        (SELECT first_id FROM respool.chunks WHERE stream_id = _stream.id AND first_id >= low ORDER BY first_id LIMIT 1),
        -- Chunks that begin earlier may hold later messages.
        (SELECT min(first_id + offsets[width_bucket(t, times) + 1])
         FROM generate_series(0, _stream.shares - 1) s, respool.chunks_reaching(_stream.id, s, low, 1)))
    FROM search WHERE low >= high AND (low > _oldest OR coalesce(t >= _stream.expired_time, true));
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
