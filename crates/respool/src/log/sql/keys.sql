-- Finding messages by their key. Upkeep keeps an index of each key's latest; what that has not reached is searched.

-- Stands for a key where that must not be kept. The prefix keeps it out of ready-made tables of hashes.
CREATE OR REPLACE FUNCTION respool.key_digest(_key bytea) RETURNS uuid LANGUAGE sql STABLE AS $$
    SELECT encode(substr(sha256('respool/'::bytea || _key), 1, 16), 'hex')::uuid
$$;

-- The ids of a chunk's messages that have `_key`.
CREATE OR REPLACE FUNCTION respool.ids_of_key(_chunk respool.chunks, _key bytea) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF position(_key IN (respool.sound(_chunk)).body) = 0 THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT _chunk.first_id + _chunk.offsets[n] FROM unnest(array_positions(respool.keys_in(_chunk.body), _key)) n);
END
$$;

-- The index, if the stream has one that still fits its log.
CREATE OR REPLACE FUNCTION respool.key_index_of(_stream respool.streams) RETURNS respool.key_indexes LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT i FROM respool.key_indexes i WHERE stream_id = _stream.id AND begun_from BETWEEN 1 AND _stream.floor);
END
$$;

CREATE OR REPLACE FUNCTION respool.require_values(_stream respool.streams) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('invalid_setting', format('"%s" is a queue, which keeps no values', _stream.name), 'Use a stream that is no queue.')
    WHERE _stream.kind = 'queue'
$$;

-- The latest message with `_key`, which may be a tombstone, and how many chunks were searched for it.
CREATE OR REPLACE FUNCTION respool.find_latest(
    _stream respool.streams, _key text, OUT id bigint, OUT share integer, OUT "time" timestamptz, OUT record bytea, OUT searched integer)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _bytes bytea := convert_to(_key, 'UTF8');
    _indexed_to bigint := (respool.key_index_of(_stream)).indexed_to;
    _chunk respool.chunks;
    _ids bigint[];
    _id bigint;
BEGIN
    PERFORM respool.require_values(_stream);
    share := respool.share_of(_key, _stream.shares);
    searched := 0;
    FOR _chunk IN SELECT * FROM respool.chunks_back(_stream.id, share, greatest(_indexed_to, _stream.floor), 9223372036854775807) LOOP
        searched := searched + 1;
        _ids := respool.ids_of_key(_chunk, _bytes);
        _id := _ids[cardinality(_ids)];
        EXIT WHEN _id IS NOT NULL;
    END LOOP;
    IF _id IS NULL AND _indexed_to IS NOT NULL THEN
        SELECT k.id INTO _id FROM respool.latest_keys k WHERE stream_id = _stream.id AND digest = respool.key_digest(_bytes);
    END IF;
    IF _id >= _stream.floor THEN
        SELECT r.id, r.time, r.record INTO id, time, record FROM respool.records(_stream, ARRAY[_id], ARRAY[share], NULL) r;
        PERFORM respool.fail_damaged(_stream, _id) WHERE id IS DISTINCT FROM _id;
    END IF;
END
$$;

-- `wants_index` says that the caller should ask for one, or for the one that there is to stay.
CREATE OR REPLACE FUNCTION respool.look_up(_stream text, _key text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _found record := respool.find_latest(_log, _key);
    _until timestamptz := (SELECT wanted_until FROM respool.key_indexes WHERE stream_id = _log.id);
BEGIN
    RETURN jsonb_build_object(
        'message', CASE WHEN respool.key_of(_found.record) IS NOT NULL THEN jsonb_build_object(
            'id', _found.id, 'share', _found.share, 'time', _found.time, 'record', encode(_found.record, 'hex')) END,
        'wants_index', NOT _log.compact AND coalesce(_until < now() + interval '6 days', _found.searched > 16));
END
$$;
CALL respool.allow('look_up', '{consumer}');

-- Has upkeep index the stream's keys for the next week.
CREATE OR REPLACE FUNCTION respool.want_key_index(_stream text) RETURNS void LANGUAGE sql SET lock_timeout = '100ms' AS $$
    INSERT INTO respool.key_indexes (stream_id, begun_from, indexed_to, compacts, wanted_until)
    VALUES ((respool.find_stream(_stream)).id, 0, 0, false, now() + interval '7 days')
    ON CONFLICT (stream_id) DO UPDATE SET wanted_until = excluded.wanted_until
$$;
CALL respool.allow('want_key_index', '{consumer}');

-- Has the index be made anew, after ids have been taken back.
CREATE OR REPLACE FUNCTION respool.void_key_index(_stream_id integer) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.key_indexes SET begun_from = 0, dropped_to = 0, superseded_to = 0 WHERE stream_id = _stream_id
$$;

-- Deletes some rows of an index, and says whether there were any.
CREATE OR REPLACE FUNCTION respool.drop_some_keys(_stream_id integer) RETURNS boolean LANGUAGE sql SET enable_seqscan = off AS $$
    WITH keys AS (
        DELETE FROM respool.latest_keys WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM respool.latest_keys WHERE stream_id = _stream_id LIMIT 100000)) RETURNING 1
    ), notes AS (
        DELETE FROM respool.superseded WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM respool.superseded WHERE stream_id = _stream_id LIMIT 100000)) RETURNING 1)
    SELECT EXISTS (SELECT FROM keys) OR EXISTS (SELECT FROM notes)
$$;
