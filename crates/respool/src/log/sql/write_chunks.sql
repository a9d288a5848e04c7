-- Stores chunks as the append that follows `_head`, and returns the head after them. They arrive
-- in id order, with `first_id` and `last_id` counted from 0. A mirror's copies bring their own tokens.
-- A client's bodies come apart, in `_bodies`, which spares them the copies that a row in an array goes through.
-- It has hashed them too, outside the stream lock that this needs.
CREATE OR REPLACE FUNCTION respool.write_chunks(
    _head respool.heads, _chunks respool.chunks[], _bodies bytea[] DEFAULT NULL, _digests bytea[] DEFAULT NULL)
RETURNS respool.heads LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _counts bigint[] := _head.counts;
    _preceding bigint[];
    _n integer := 0;
    _chunk respool.chunks;
BEGIN
    _head.mark_id := _head.next_id;
    _head.mark_token := respool.new_token();
    FOREACH _chunk IN ARRAY _chunks LOOP
        _n := _n + 1;
        _preceding[_n] := _counts[_chunk.share + 1];
        _counts[_chunk.share + 1] := _preceding[_n] + cardinality(_chunk.offsets);
        _head.next_id := _head.next_id + cardinality(_chunk.offsets);
        _head.last_time := greatest(_head.last_time, _chunk.time, _chunk.times[cardinality(_chunk.times)]);
    END LOOP;
    _head.counts := _counts;

    INSERT INTO respool.chunks (
        stream_id, first_id, last_id, preceding, token, tokens, time, times, share, format, offsets, body, labels, checksum)
    SELECT _head.stream_id, _head.mark_id + first_id, _head.mark_id + last_id, _preceding[ordinality],
           coalesce(token, _head.mark_token), tokens, time, times, share, format, offsets, coalesce(body, _bodies[ordinality]), labels,
           respool.checksum_by_digest(
               _head.mark_id + first_id, share, format, offsets, time, times, coalesce(_digests[ordinality], sha256(body)))
    FROM unnest(_chunks) WITH ORDINALITY;
    RETURN _head;
END
$$;

-- A chunk that is not stored. `write_chunks` fills in its stream, its running count and its checksum.
CREATE OR REPLACE FUNCTION respool.new_chunk(
    _share integer, _first_id bigint, _offsets integer[], _time timestamptz, _body bytea,
    _times timestamptz[] DEFAULT NULL, _token bigint DEFAULT NULL, _tokens bigint[] DEFAULT NULL,
    _format integer DEFAULT 1, _checksum bytea DEFAULT NULL, _labels respool.labels DEFAULT NULL)
RETURNS respool.chunks LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(_first_id, _first_id + _offsets[cardinality(_offsets)], NULL, _token, _time, _share, _format,
               _offsets, _times, _body, NULL, _tokens, _checksum, _labels)::respool.chunks
$$;

-- Stores new messages wherever the stream's go. A linked stream needs the bodies in the chunks. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.append_chunks(
    _stream respool.streams, _head respool.heads, _chunks respool.chunks[], _bodies bytea[] DEFAULT NULL, _digests bytea[] DEFAULT NULL)
RETURNS respool.heads LANGUAGE plpgsql AS $$
BEGIN
    IF _stream.is_linked THEN
        RETURN respool.write_linked(_stream, _head, _chunks);
    END IF;
    RETURN respool.write_chunks(_head, _chunks, _bodies, _digests);
END
$$;

-- Messages, in the order of their `n`, as chunks for `write_chunks`. Only their indexes are sorted, as records are slow to move.
CREATE OR REPLACE FUNCTION respool.cut_chunks(_messages respool.message[])
RETURNS respool.chunks[] LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        WITH measured AS (
            -- 64 bytes at least for each message bounds a chunk's count as well as its size.
            SELECT i, (_messages[i]).share, greatest(length((_messages[i]).record), 64) AS bytes
            FROM generate_series(1, cardinality(_messages)) i OFFSET 0
        ), cut AS (
            SELECT i, share, (sum(bytes) OVER (PARTITION BY share ORDER BY i ROWS UNBOUNDED PRECEDING) - 1) / (256 << 10) AS piece
            FROM measured
        ), pieces AS (
            SELECT share, (_messages[min(i)]).n AS first_n, array_agg(i ORDER BY i) AS indexes FROM cut GROUP BY share, piece
        )
        SELECT respool.new_chunk(
            _share => share, _first_id => first_n, _offsets => offsets, _time => time, _times => times, _body => body,
            _labels => CASE WHEN has_labels THEN respool.labels_in(body) END)
        FROM pieces, LATERAL (
            SELECT array_agg(((m).n - first_n)::integer) AS offsets, min((m).time) AS time,
                   CASE WHEN min((m).time) < max((m).time) THEN array_agg((m).time) END AS times,
                   string_agg((m).record, '') AS body, bool_or(get_byte((m).record, 6) > 127) AS has_labels
            FROM (SELECT _messages[unnest(indexes)] OFFSET 0) AS own (m)) joined
        ORDER BY first_n);
END
$$;
