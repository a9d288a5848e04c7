-- Repacking. A message that arrives alone has a row and two index entries of its own, and is too small
-- to compress. So upkeep passes over each chunk once, joins the small ones, and adds up the size.

-- How many messages have to gather first, for each share to get a chunk that compresses well.
CREATE OR REPLACE FUNCTION respool.worth_repacking(_shares integer) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT least(64 * _shares, 4096)
$$;

-- Small chunks from `_from` up to `_to` that follow on in their share, joined into chunks of up to about
-- 32 KiB, and the first ids of the parts. A damaged or missing chunk ends a run, so it stays noticed.
CREATE OR REPLACE FUNCTION respool.joined_chunks(_stream_id integer, _from bigint, _to bigint)
RETURNS TABLE (chunk respool.chunks, parts bigint[])
LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off SET work_mem = '32MB' AS $$
    WITH small AS (
        SELECT c.*, preceding - sum(cardinality(offsets)) OVER by_share + cardinality(offsets) AS run,
               sum(length(body)) OVER by_share / (32 << 10) AS piece
        FROM respool.chunks c
        WHERE stream_id = _stream_id AND first_id >= _from AND first_id < _to
          AND CASE WHEN length(body) < 4 << 10 THEN respool.is_sound(c) END
        WINDOW by_share AS (PARTITION BY share ORDER BY first_id ROWS UNBOUNDED PRECEDING)
    ), messages AS (
        SELECT share, run, piece, first_id, preceding, n, first_id + step AS id,
               min(first_id) OVER (PARTITION BY share, run, piece) AS begins,
               coalesce(times[n], time) AS time, coalesce(tokens[n], token) AS token, CASE n WHEN 1 THEN body END AS body,
               NOT labels IS NULL AS has_labels
        FROM small, unnest(offsets) WITH ORDINALITY AS each (step, n)
    ), pieces AS (
        SELECT share, begins, max(id) AS last_id, min(preceding) AS preceding,
               array_agg((id - begins)::integer ORDER BY id) AS offsets, array_agg(time ORDER BY id) AS times,
               array_agg(token ORDER BY id) AS tokens, string_agg(body, '' ORDER BY id) AS body,
               array_agg(first_id) FILTER (WHERE n = 1) AS parts, bool_or(has_labels) AS has_labels
        FROM messages GROUP BY share, begins
    )
    SELECT ROW(begins, last_id, preceding, tokens[1], times[1], share, 1, offsets, times, body, _stream_id, tokens,
               respool.checksum(begins, share, 1, offsets, times[1], times, body),
               CASE WHEN has_labels THEN respool.labels_in(body) END)::respool.chunks, parts
    FROM pieces WHERE cardinality(parts) > 1
$$;

-- Repacks the next page if enough has gathered. Says how many chunks were joined, or NULL if it is not
-- time yet. Locks the storage, so no producer or reader waits.
CREATE OR REPLACE FUNCTION respool.repack(_stream text) RETURNS integer LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _storage respool.storage := respool.lock_storage(_log.id);
    _enough integer := respool.worth_repacking(_log.shares);
    _end bigint := (respool.head_of(_log.id)).next_id;
    _to bigint;
    _new respool.chunks[];
    _old bigint[];
BEGIN
    IF _storage.measured_in IS DISTINCT FROM 'respool.chunks'::regclass THEN
        UPDATE respool.storage SET packed_to = stored_from, bytes = 0, measured_in = 'respool.chunks'::regclass
        WHERE stream_id = _log.id RETURNING * INTO _storage;
    END IF;
    -- What is soon gone is not worth it.
    IF _log.kind = 'queue' OR _log.retention_ms < 600000 THEN
        _end := respool.seam_before(_log.id, respool.id_at(_log, statement_timestamp() - interval '1 minute'));
    END IF;
    IF _end - _storage.packed_to < _enough THEN
        RETURN NULL;
    END IF;
    _to := respool.page_end(_log.id, _storage.packed_to, 2048 * respool.rows_in_piece() / 12, 2048);
    -- A short rest would have to wait for more.
    _to := CASE WHEN _end - _to < _enough THEN _end ELSE _to END;

    WITH joined AS MATERIALIZED (SELECT * FROM respool.joined_chunks(_log.id, _storage.packed_to, _to))
    SELECT ARRAY(SELECT chunk FROM joined), ARRAY(SELECT unnest(parts) FROM joined) INTO _new, _old;
    PERFORM respool.rewrite_chunks(_storage, _old, _new) WHERE _old <> '{}';
    UPDATE respool.storage SET packed_to = _to, bytes = bytes + respool.size_between(_log.id, _storage.packed_to, _to)
    WHERE stream_id = _log.id;
    RETURN cardinality(_old);
END
$$;
