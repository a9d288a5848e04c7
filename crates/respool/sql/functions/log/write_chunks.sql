-- Stores chunks in `_table` as the append that follows `_head`, and returns the head after them.
-- They arrive in id order, with `first_id` and `last_id` counted from 0. A mirror's copies bring
-- their own tokens.
CREATE OR REPLACE FUNCTION respool.insert_chunks(_table text, _head respool.heads, _chunks respool.chunks[])
RETURNS respool.heads LANGUAGE plpgsql AS $$
DECLARE
    _counts bigint[] := _head.counts;
    _preceding bigint[];
    _n integer := 0;
    _chunk record;
BEGIN
    _head.mark_id := _head.next_id;
    _head.mark_token := respool.new_token();
    FOR _chunk IN
        SELECT share, cardinality(offsets) AS count, length(body) AS bytes,
               coalesce(times[cardinality(times)], time) AS last_time
        FROM unnest(_chunks)
    LOOP
        _n := _n + 1;
        _preceding[_n] := _counts[_chunk.share + 1];
        _counts[_chunk.share + 1] := _preceding[_n] + _chunk.count;
        _head.next_id := _head.next_id + _chunk.count;
        _head.bytes := _head.bytes + _chunk.bytes;
        _head.last_time := greatest(_head.last_time, _chunk.last_time);
    END LOOP;
    _head.counts := _counts;

    EXECUTE format(
        'INSERT INTO %s
         SELECT $2 + first_id, $2 + last_id, $3[ordinality], coalesce(token, $4), time, share, 1,
                offsets, times, body
         FROM unnest($1) WITH ORDINALITY', _table)
    USING _chunks, _head.mark_id, _preceding, _head.mark_token;
    RETURN _head;
END
$$;

-- The same at the stream's head. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.write_chunks(
    _stream respool.streams, _head respool.heads, _chunks respool.chunks[])
RETURNS respool.heads LANGUAGE plpgsql AS $$
BEGIN
    RETURN respool.insert_chunks(respool.open_segment(_stream, _head), _head, _chunks);
END
$$;

-- Messages as chunks for `write_chunks`.
CREATE OR REPLACE FUNCTION respool.cut_chunks(_messages respool.placed[])
RETURNS respool.chunks[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        WITH cut AS (
            -- 64 bytes at least for each message bounds a chunk's count as well as its size.
            SELECT *, (sum(greatest(length(record), 64)) OVER (PARTITION BY share ORDER BY n) - 1)
                / (256 << 10) AS piece
            FROM unnest(_messages)
        ), pieces AS (
            SELECT *, min(n) OVER (PARTITION BY share, piece) AS first_n FROM cut
        )
        SELECT ROW(first_n, max(n), NULL, NULL, min(time), share, NULL,
                   array_agg(n - first_n ORDER BY n),
                   CASE WHEN min(time) < max(time) THEN array_agg(time ORDER BY n) END,
                   string_agg(record, '' ORDER BY n))::respool.chunks
        FROM pieces GROUP BY share, first_n ORDER BY first_n);
END
$$;
