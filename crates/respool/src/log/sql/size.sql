-- What a stream takes on disk. Reads no body.

-- A row's header, its other columns and its two index entries take about 160 bytes.
CREATE OR REPLACE FUNCTION respool.chunk_sizes(_stream_id integer, _from bigint, _to bigint)
RETURNS TABLE (first_id bigint, bytes integer) LANGUAGE sql STABLE AS $$
    SELECT first_id, 160 + pg_column_size(body) + pg_column_size(offsets)
        + coalesce(pg_column_size(times), 0) + coalesce(pg_column_size(tokens), 0)
    FROM respool.chunks WHERE stream_id = _stream_id AND first_id >= _from AND first_id < _to ORDER BY first_id
$$;

CREATE OR REPLACE FUNCTION respool.size_between(_stream_id integer, _from bigint, _to bigint)
RETURNS bigint LANGUAGE sql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
    SELECT coalesce(sum(bytes), 0) FROM respool.chunk_sizes(_stream_id, _from, _to)
$$;

-- The part of `storage.bytes` that belongs to the chunks that begin at `_first_ids`.
CREATE OR REPLACE FUNCTION respool.size_of_those(_storage respool.storage, _first_ids bigint[])
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(bytes), 0) FROM unnest(_first_ids) id, respool.chunk_sizes(_storage.stream_id, id, id + 1)
    WHERE id < _storage.packed_to
$$;

-- Only what upkeep has not reached yet is added up here.
CREATE OR REPLACE FUNCTION respool.disk_bytes(_stream_id integer) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN measured_in = 'respool.chunks'::regclass
                THEN bytes + respool.size_between(stream_id, packed_to, 9223372036854775807)
                ELSE respool.size_between(stream_id, stored_from, 9223372036854775807) END
    FROM respool.storage WHERE stream_id = _stream_id
$$;

-- The last seam, up to `_at_most`, from which on the stream still takes `_bytes`.
CREATE OR REPLACE FUNCTION respool.id_by_size(_stream_id integer, _bytes bigint, _at_most bigint)
RETURNS bigint LANGUAGE plpgsql STABLE STRICT SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    _excess bigint := respool.disk_bytes(_stream_id) - _bytes;
    _id bigint := (respool.storage_of(_stream_id)).stored_from;
    _chunk record;
BEGIN
    FOR _chunk IN SELECT * FROM respool.chunk_sizes(_stream_id, _id, 9223372036854775807) LOOP
        EXIT WHEN _excess < 0;
        _id := _chunk.first_id;
        IF _id > _at_most AND respool.seam_before(_stream_id, _id) >= _at_most THEN
            RETURN _at_most;
        END IF;
        _excess := _excess - _chunk.bytes;
    END LOOP;
    RETURN least(respool.seam_before(_stream_id, _id), _at_most);
END
$$;
