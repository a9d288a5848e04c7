-- Changing stored chunks. A message keeps its id, time, token, share and running count through any
-- rewrite, so no position, mark, plan or copy can tell.

CREATE OR REPLACE FUNCTION respool.lock_storage(_stream_id integer) RETURNS respool.storage LANGUAGE sql AS $$
    SELECT * FROM respool.storage WHERE stream_id = _stream_id FOR NO KEY UPDATE
$$;

-- Puts `_new` in place of the chunks that begin at `_old`. Needs the storage lock.
CREATE OR REPLACE FUNCTION respool.rewrite_chunks(_storage respool.storage, _old bigint[], _new respool.chunks[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _first_id bigint;
    _freed bigint := respool.size_of_those(_storage, _old);
BEGIN
    -- One by one: a plan for all at once, made while the table was small, reads the whole stream.
    FOREACH _first_id IN ARRAY _old LOOP
        DELETE FROM respool.chunks WHERE stream_id = _storage.stream_id AND first_id = _first_id;
    END LOOP;
    INSERT INTO respool.chunks SELECT * FROM unnest(_new);
    UPDATE respool.storage SET
        bytes = bytes - _freed + respool.size_of_those(_storage, ARRAY(SELECT first_id FROM unnest(_new))),
        rewritten_to = greatest(rewritten_to, (SELECT max(last_id) + 1 FROM unnest(_new)))
    WHERE stream_id = _storage.stream_id;
END
$$;

-- Removes the messages from `_from` up to `_to`, and says how many chunks that touched. The caller
-- moves the end of the stream that they were at. Needs the storage lock.
CREATE OR REPLACE FUNCTION respool.remove_span(_storage respool.storage, _from bigint, _to bigint)
RETURNS integer LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _id integer := _storage.stream_id;
    _old bigint[] := ARRAY(
        SELECT first_id FROM respool.chunks_across(_id, _from)
        UNION ALL
        SELECT first_id FROM respool.chunks WHERE stream_id = _id AND first_id >= _from AND first_id < _to);
BEGIN
    PERFORM respool.rewrite_chunks(_storage, _old, ARRAY(
        SELECT part FROM respool.chunks_across(_id, _from) c, respool.part_of(c, c.first_id, _from) part
        UNION ALL
        SELECT part FROM respool.chunks_across(_id, _to) c, respool.part_of(c, _to, c.last_id + 1) part));
    RETURN cardinality(_old);
END
$$;

-- For a stream that has no chunk, and whose head is put at `_head`. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.begin_storage(_head respool.heads) RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.storage (stream_id, stored_from, counts, packed_to)
    VALUES (_head.stream_id, _head.next_id, _head.counts, _head.next_id)
    ON CONFLICT (stream_id) DO UPDATE
    SET stored_from = excluded.stored_from, counts = excluded.counts, packed_to = excluded.packed_to
$$;

-- Removes some chunks of a deleted stream, and says whether there may be more.
CREATE OR REPLACE FUNCTION respool.erase_deleted() RETURNS boolean LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _storage respool.storage;
    _to bigint;
BEGIN
    SELECT * INTO _storage FROM respool.storage WHERE is_deleted LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF respool.drop_some_keys(_storage.stream_id) THEN
        RETURN true;
    END IF;
    -- NULL at the end, as the stream has no head.
    _to := respool.page_end(_storage.stream_id, _storage.stored_from, 64 << 20, 16 << 10);
    PERFORM respool.remove_span(_storage, _storage.stored_from, coalesce(_to, 9223372036854775807));
    DELETE FROM respool.storage WHERE stream_id = _storage.stream_id AND _to IS NULL;
    UPDATE respool.storage SET stored_from = _to WHERE stream_id = _storage.stream_id;
    RETURN true;
END
$$;

-- Makes stubs of a share's messages `_ids`, as far as they are stored. Needs the storage lock.
CREATE OR REPLACE FUNCTION respool.hollow(_stream respool.streams, _share integer, _ids bigint[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _gone int8multirange := respool.id_set(_ids);
    _first_id bigint;
    _chunk respool.chunks;
BEGIN
    FOR _first_id IN
        SELECT DISTINCT c.first_id FROM unnest(_ids) id, respool.chunks_reaching(_stream.id, _share, id, 1) c WHERE c.first_id <= id
    LOOP
        SELECT * INTO _chunk FROM respool.chunks WHERE stream_id = _stream.id AND first_id = _first_id;
        SELECT string_agg(CASE WHEN _first_id + _chunk.offsets[n] <@ _gone THEN respool.stub() ELSE record END, '' ORDER BY n)
        INTO _chunk.body FROM respool.pick(_stream.name, _chunk, ARRAY(SELECT generate_subscripts(_chunk.offsets, 1)));
        _chunk.labels := respool.labels_in(_chunk.body);
        _chunk.checksum := respool.checksum(
            _chunk.first_id, _chunk.share, _chunk.format, _chunk.offsets, _chunk.time, _chunk.times, _chunk.body);
        PERFORM respool.rewrite_chunks(respool.storage_of(_stream.id), ARRAY[_first_id], ARRAY[_chunk]);
    END LOOP;
END
$$;
