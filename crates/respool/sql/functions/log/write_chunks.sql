-- Stores chunks at the head, and returns the head that follows them. Needs the stream lock.
-- The chunks arrive in id order, with `first_id` and `last_id` counted from 0. Copies bring
-- their own tokens.
CREATE OR REPLACE FUNCTION respool.write_chunks(
    _stream respool.streams, _head respool.heads, _chunks respool.chunks[])
RETURNS respool.heads LANGUAGE plpgsql AS $$
DECLARE
    _table text := respool.open_segment(_stream, _head);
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
