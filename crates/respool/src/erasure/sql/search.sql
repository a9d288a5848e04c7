-- Finding a key's messages, and counting what their removal means for each group.

-- The messages with a key among the next page of a share's `_ids`, and the id at which
-- that page ends. Without `_key` every message's key has to be hashed, which is many times slower.
CREATE OR REPLACE FUNCTION respool.search_page(
    _log respool.streams, _share integer, _ids int8multirange, _digest uuid, _key text, OUT _found bigint[], OUT _end bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    _range int8range := (SELECT unnest(_ids) LIMIT 1);
    _budget integer := CASE WHEN _key IS NULL THEN 2 << 20 ELSE 32 << 20 END;
    _hits integer := 0;
    _chunk respool.chunks;
    _in_chunk bigint[];
BEGIN
    _found := '{}';
    _end := upper(_range);
    FOR _chunk IN SELECT * FROM respool.chunks_reaching(_log.id, _share, lower(_range), NULL) LOOP
        EXIT WHEN _chunk.first_id >= _end;
        IF _budget <= 0 OR _hits >= 64 THEN
            _end := _chunk.first_id;
            EXIT;
        END IF;
        _in_chunk := CASE WHEN _key IS NOT NULL THEN respool.ids_of_key(_chunk, convert_to(_key, 'UTF8')) ELSE ARRAY(
            SELECT _chunk.first_id + step FROM unnest(_chunk.offsets, respool.keys_in((respool.sound(_chunk)).body)) AS each (step, key)
            WHERE respool.key_digest(key) = _digest) END;
        _found := _found || ARRAY(SELECT id FROM unnest(_in_chunk) id WHERE id <@ _range);
        _hits := _hits + (_in_chunk <> '{}')::integer;
        _budget := _budget - greatest(length(_chunk.body), 2048);
    END LOOP;
END
$$;

-- The ids of an erasure's messages of which the stream's groups have copies.
CREATE OR REPLACE FUNCTION respool.copied_ids(_log respool.streams, _erasure respool.erasures)
RETURNS bigint[] LANGUAGE sql STABLE SET jit = off AS $$
    SELECT ARRAY(
        SELECT id FROM (
            SELECT d.id, d.share, d.record FROM respool.groups g JOIN respool.deliveries d ON d.group_id = g.id WHERE g.stream_id = _log.id
            UNION ALL
            SELECT id, share, record FROM respool.left_jobs WHERE stream_id = _log.id) kept
        WHERE share = _erasure.share AND respool.key_digest(respool.key_of(record)) = _erasure.digest
          AND respool.is_covered(_erasure, id, record) GROUP BY id)
$$;

-- What removing a share's messages `_ids` takes: the shape is `respool.erased`.
CREATE OR REPLACE FUNCTION respool.count_erased(_log respool.streams, _share integer, _ids bigint[])
RETURNS jsonb LANGUAGE sql STABLE SET jit = off AS $$
    SELECT jsonb_build_object('erased', respool.count_messages(_log.id, _share, ids * respool.span(_log.floor, 9223372036854775807), NULL),
        'groups', ARRAY(
            SELECT jsonb_build_object(
                'group', g.name, 'repeats', repeats, 'held', respool.id_count(ids * respool.held_ids(g.id, _share)),
                'dead', respool.id_count(ids * dead), 'unread', respool.count_for(g, _share, due) - repeats + respool.id_count(ids * pending))
            FROM respool.groups g JOIN respool.leases l ON l.group_id = g.id AND l.share = _share, respool.place_of(l) p,
                 respool.row_ids(g.id, _share, 0, 'waiting', 'retrying') pending, respool.row_ids(g.id, _share, 0, 'dead') dead,
                 LATERAL (SELECT ids * respool.coming(p) - pending - dead) AS in_log (due),
                 respool.count_for(g, _share, due * respool.complete(g, p)) repeats
            WHERE g.stream_id = _log.id AND respool.lives_here(g) AND _ids <> '{}'))
    FROM respool.id_set(_ids) ids
$$;

CREATE OR REPLACE FUNCTION respool.add_counts(_one jsonb, _other jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
    WITH parts AS (SELECT * FROM jsonb_populate_recordset(NULL::respool.erased, jsonb_build_array(_one, _other)))
    SELECT jsonb_build_object('erased', coalesce(sum(erased), 0), 'delayed', coalesce(sum(delayed), 0), 'groups', ARRAY(
        SELECT to_jsonb(sums) FROM (
            SELECT "group", sum(unread) AS unread, sum(repeats) AS repeats, sum(dead) AS dead, sum(held) AS held
            FROM parts, unnest(groups) GROUP BY 1 HAVING sum(unread + repeats + dead + held) > 0) sums ORDER BY "group"))
    FROM parts
$$;

-- The uids of a stream's delayed messages and schedules with a key that are from `_until` or earlier.
CREATE OR REPLACE FUNCTION respool.delays_of_key(_log respool.streams, _digest uuid, _key text, _until timestamptz)
RETURNS uuid[] LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
    IF _key IS NOT NULL THEN
        RETURN ARRAY(SELECT uid FROM respool.delayed WHERE key = _key AND stream_id + 0 = _log.id AND time <= _until);
    END IF;
    RETURN ARRAY(SELECT uid FROM respool.delayed WHERE stream_id = _log.id AND due_at IS NOT NULL AND time <= _until
                   AND respool.key_digest(convert_to(key, 'UTF8')) = _digest);
END
$$;

-- One page of a preview: `_counts` with those from `_from` on, and where to go on; NULL at the end.
CREATE OR REPLACE FUNCTION respool.preview_erasure(_stream text, _key text, _from bigint, _counts jsonb)
RETURNS jsonb LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _share integer := respool.share_of(_key, _log.shares);
    _digest uuid := respool.key_digest(convert_to(_key, 'UTF8'));
    _head bigint := (respool.head_of(_log.id)).next_id;
    _page record := respool.search_page(_log, _share, respool.span(greatest(_from, _log.floor), _head), _digest, _key);
BEGIN
    PERFORM respool.admit_change(_log.id);
    _counts := respool.add_counts(_counts, respool.count_erased(_log, _share, _page._found));
    IF _page._end < _head THEN
        RETURN jsonb_build_object('counts', _counts, 'next', _page._end);
    END IF;
    RETURN jsonb_build_object('counts', respool.add_counts(_counts,
        respool.count_erased(_log, _share, respool.copied_ids(_log, jsonb_populate_record(
            NULL::respool.erasures, jsonb_build_object('share', _share, 'digest', _digest, 'below_id', _log.floor))))
        || jsonb_build_object('delayed', cardinality(respool.delays_of_key(_log, _digest, _key, 'infinity')))));
END
$$;

-- The streams that hold the same messages, itself included, in the order in which to erase.
CREATE OR REPLACE FUNCTION respool.streams_to_erase(_stream text) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT (respool.stream_by_id(id)).name FROM unnest(respool.holding_copies((respool.find_stream(_stream)).id)) id)
$$;
