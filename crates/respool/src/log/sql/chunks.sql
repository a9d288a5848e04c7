-- Finding chunks, and knowing that they are sound. Callers turn sequential scans off: a plan that was
-- made while the table was small would otherwise outlast that.

-- Over all that a reader takes from a chunk, as log/chunks.rs also computes it. Frozen: it is stored.
CREATE OR REPLACE FUNCTION respool.checksum_by_digest(
    _first_id bigint, _share integer, _format integer, _offsets integer[],
    _time timestamptz, _times timestamptz[], _digest_of_body bytea)
RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT substr(sha256(int8send(_first_id) || int4send(_share) || int4send(_format) || array_send(_offsets)
        || timestamptz_send(_time) || coalesce(array_send(_times), '') || _digest_of_body), 1, 8)
$$;

CREATE OR REPLACE FUNCTION respool.checksum(
    _first_id bigint, _share integer, _format integer, _offsets integer[],
    _time timestamptz, _times timestamptz[], _body bytea)
RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT respool.checksum_by_digest(_first_id, _share, _format, _offsets, _time, _times, sha256(_body))
$$;

CREATE OR REPLACE FUNCTION respool.is_sound(_chunk respool.chunks) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (_chunk.format = 1 AND _chunk.last_id = _chunk.first_id + _chunk.offsets[cardinality(_chunk.offsets)]
        AND _chunk.checksum = respool.checksum(
            _chunk.first_id, _chunk.share, _chunk.format, _chunk.offsets, _chunk.time, _chunk.times, _chunk.body)) IS TRUE;
END
$$;

-- The chunk itself, or an error that names it.
CREATE OR REPLACE FUNCTION respool.sound(_chunk respool.chunks) RETURNS respool.chunks LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT respool.is_sound(_chunk) THEN
        PERFORM respool.fail_chunk((respool.stream_by_id(_chunk.stream_id)).name, _chunk.first_id, _chunk.format);
    END IF;
    RETURN _chunk;
END
$$;

CREATE OR REPLACE FUNCTION respool.fail_chunk(_stream text, _first_id bigint, _format integer)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('damaged',
        format('the chunk at id %s of stream "%s" %s', _first_id, _stream,
            CASE _format WHEN 1 THEN 'is damaged' ELSE 'has format ' || _format END),
        'If a newer respool wrote it, upgrade; otherwise restore it from a backup.')
$$;

-- Names the first chunk near `_from` that does not fit its share's counts: it is damaged, or the one
-- before it is gone.
CREATE OR REPLACE FUNCTION respool.fail_damaged(_stream respool.streams, _from bigint)
RETURNS void LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _storage respool.storage := respool.storage_of(_stream.id);
    _odd bigint;
BEGIN
    SELECT min(first_id) INTO _odd FROM (
        SELECT first_id, last_id = first_id + offsets[cardinality(offsets)] AND preceding = coalesce(
            (SELECT e.preceding + cardinality(e.offsets) FROM respool.chunk_before(_stream.id, c.share, c.first_id) e),
            _storage.counts[share + 1]) AS fits
        FROM ((SELECT * FROM respool.chunks WHERE stream_id = _stream.id AND first_id < _from
               ORDER BY first_id DESC LIMIT 1024)
              UNION ALL
              (SELECT * FROM respool.chunks WHERE stream_id = _stream.id AND first_id >= _from
               ORDER BY first_id LIMIT 8192)) c) near
    WHERE fits IS NOT TRUE;
    PERFORM respool.fail('damaged',
        CASE WHEN _odd IS NULL
             THEN format('a chunk at or after id %s of stream "%s" is damaged or gone', _from, _stream.name)
             ELSE format('the chunk at id %s of stream "%s" is damaged, or follows one that is damaged or gone',
                         _odd, _stream.name) END,
        'Restore it from a backup.');
END
$$;

CREATE OR REPLACE FUNCTION respool.storage_of(_stream_id integer) RETURNS respool.storage LANGUAGE plpgsql STABLE AS $$
DECLARE
    _storage respool.storage;
BEGIN
    SELECT * INTO _storage FROM respool.storage WHERE stream_id = _stream_id;
    RETURN _storage;
END
$$;

-- A share's chunks that end at `_id` or later. No search begins below what is stored, where it would
-- walk over the rows that expiry has deleted.
CREATE OR REPLACE FUNCTION respool.chunks_reaching(_stream_id integer, _share integer, _id bigint, _limit integer)
RETURNS SETOF respool.chunks LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.chunks WHERE stream_id = _stream_id AND share = _share AND _id IS NOT NULL
      AND last_id >= greatest(_id, (SELECT stored_from FROM respool.storage WHERE stream_id = _stream_id))
    ORDER BY last_id LIMIT _limit
$$;

-- A share's last chunk that ends below `_id`.
CREATE OR REPLACE FUNCTION respool.chunk_before(_stream_id integer, _share integer, _id bigint)
RETURNS SETOF respool.chunks LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.chunks WHERE stream_id = _stream_id AND share = _share AND last_id < _id
      AND last_id >= (SELECT stored_from FROM respool.storage WHERE stream_id = _stream_id)
    ORDER BY last_id DESC LIMIT 1
$$;

-- The last id of the share's chunk that holds `_id` or follows it; if there is none, the highest of all ids.
CREATE OR REPLACE FUNCTION respool.last_chunk_end(_stream_id integer, _share integer, _id bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT last_id FROM respool.chunks_reaching(_stream_id, _share, _id, 1)), 9223372036854775807);
END
$$;

-- A share's chunks that hold ids from `_from` up to `_to`, newest first.
CREATE OR REPLACE FUNCTION respool.chunks_back(_stream_id integer, _share integer, _from bigint, _to bigint)
RETURNS SETOF respool.chunks LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.chunks WHERE stream_id = _stream_id AND share = _share AND first_id + 0 < _to
      AND last_id >= greatest(_from, (SELECT stored_from FROM respool.storage WHERE stream_id = _stream_id))
      AND last_id <= (SELECT respool.last_chunk_end(_stream_id, _share, _to))
    ORDER BY last_id DESC
$$;

-- The share's running count after that chunk, or -1 if its columns disagree.
CREATE OR REPLACE FUNCTION respool.count_before(_stream_id integer, _share integer, _id bigint)
RETURNS SETOF bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT CASE WHEN last_id = first_id + offsets[cardinality(offsets)]
                     THEN preceding + cardinality(offsets) ELSE -1 END
         FROM respool.chunk_before(_stream_id, _share, _id)),
        (SELECT counts[_share + 1] FROM respool.storage WHERE stream_id = _stream_id))
$$;

-- The time of one message, and the token of its append. Both are NULL if it is not stored.
CREATE OR REPLACE FUNCTION respool.stamp_of(_stream respool.streams, _id bigint, OUT _time timestamptz, OUT _token bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    SELECT coalesce(times[n], time), coalesce(tokens[n], token) INTO _time, _token
    FROM generate_series(0, _stream.shares - 1) s, respool.chunks_reaching(_stream.id, s, _id, 1) c,
         array_position(offsets, greatest(_id - first_id, -1)::integer) n
    WHERE n IS NOT NULL LIMIT 1;
END
$$;
