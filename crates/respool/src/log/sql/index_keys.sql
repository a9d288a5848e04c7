-- Keeping the index of each key's latest message.

-- Whether the index holds what it should not, or is of another kind than the stream needs.
CREATE OR REPLACE FUNCTION respool.is_void(_index respool.key_indexes, _log respool.streams) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT _index.begun_from NOT BETWEEN 1 AND _log.floor OR _index.compacts <> _log.compact
$$;

CREATE OR REPLACE FUNCTION respool.needs_indexing(_log respool.streams) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT coalesce((
        SELECT respool.is_void(i, _log) OR indexed_to < (respool.head_of(_log.id)).next_id OR (NOT compacts AND wanted_until < now())
        FROM respool.key_indexes i WHERE stream_id = _log.id), _log.compact)
$$;

-- Indexes the next page, and says whether there may be more. Locks the storage, so that no message is erased
-- or taken back meanwhile, and then the index.
CREATE OR REPLACE FUNCTION respool.index_keys(_stream text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET work_mem = '32MB' AS $$
DECLARE
    _id integer := (respool.lock_storage((respool.find_stream(_stream)).id)).stream_id;
    _log respool.streams := respool.find_stream(_stream);
    _index respool.key_indexes;
    -- What arrives meanwhile is left for the next pass, or a busy stream would never let go.
    _head bigint := (respool.head_of(_id)).next_id;
    _to bigint;
    _added record;
BEGIN
    INSERT INTO respool.key_indexes (stream_id, begun_from, indexed_to, compacts) VALUES (_id, 0, 0, false) ON CONFLICT DO NOTHING;
    SELECT * INTO _index FROM respool.key_indexes WHERE stream_id = _id FOR NO KEY UPDATE;
    IF NOT _log.compact AND (_index.wanted_until > now()) IS NOT TRUE OR respool.is_void(_index, _log) THEN
        UPDATE respool.key_indexes SET begun_from = 0 WHERE stream_id = _id;
        IF respool.drop_some_keys(_id) THEN
            RETURN true;
        ELSIF NOT _log.compact AND (_index.wanted_until > now()) IS NOT TRUE THEN
            DELETE FROM respool.key_indexes WHERE stream_id = _id;
            RETURN false;
        END IF;
        UPDATE respool.key_indexes
        SET begun_from = _log.floor, indexed_to = _log.floor, compacts = _log.compact, keys = 0, superseded = 0, round_at = NULL
        WHERE stream_id = _id RETURNING * INTO _index;
    END IF;

    _index.indexed_to := greatest(_index.indexed_to, _log.floor);
    _to := respool.page_end(_id, _index.indexed_to, 2048 * respool.rows_in_piece() / 25, 512);
    WITH messages AS (
        SELECT c.first_id + step AS id, c.share, respool.key_digest(key) AS digest
        FROM respool.chunks_between(_id, _index.indexed_to, _to) c,
             unnest(c.offsets, respool.keys_in((respool.sound(c)).body)) AS each (step, key)
        WHERE key IS NOT NULL
    ), chained AS MATERIALIZED (
        SELECT *, lead(id) OVER by_key IS NULL AS is_last, coalesce(lag(id) OVER by_key, (
                   SELECT id FROM respool.latest_keys k WHERE stream_id = _id AND k.digest = m.digest)) AS before
        FROM messages m WINDOW by_key AS (PARTITION BY digest ORDER BY id)
    ), noted AS (
        INSERT INTO respool.superseded SELECT _id, before, share, id FROM chained WHERE _index.compacts AND before >= _log.floor
        RETURNING 1
    ), indexed AS (
        INSERT INTO respool.latest_keys SELECT _id, digest, id FROM chained WHERE is_last
        ON CONFLICT (stream_id, digest) DO UPDATE SET id = excluded.id)
    SELECT count(*) FILTER (WHERE before IS NULL) AS keys, (SELECT count(*) FROM noted) AS superseded INTO _added FROM chained;
    UPDATE respool.key_indexes SET indexed_to = _to, keys = keys + _added.keys, superseded = superseded + _added.superseded
    WHERE stream_id = _id;
    RETURN _to < _head;
END
$$;

-- Forgets the keys whose latest message has expired. It reads the whole index, so it is not part of every pass.
CREATE OR REPLACE FUNCTION respool.sweep_keys(_stream text) RETURNS void LANGUAGE sql AS $$
    WITH swept AS (
        DELETE FROM respool.latest_keys k USING respool.find_stream(_stream) s, respool.lock_storage(s.id) locked
        WHERE k.stream_id = locked.stream_id AND k.id < s.floor RETURNING 1)
    UPDATE respool.key_indexes SET keys = keys - (SELECT count(*) FROM swept) WHERE stream_id = (respool.find_stream(_stream)).id
$$;
