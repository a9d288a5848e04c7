-- Counting and beginning a replay. group/sql/replays.sql carries it out.

-- A replay that selects by `_key` and `_subjects` among what the group is given.
CREATE OR REPLACE FUNCTION respool.new_replay(_group respool.groups, _key text, _subjects jsonb)
RETURNS respool.replay LANGUAGE plpgsql STABLE AS $$
DECLARE
    _replay respool.replay;
BEGIN
    _replay.key_digest := respool.key_digest(convert_to(_key, 'UTF8'));
    _replay.filter := respool.both_filters(respool.filter_of_group(_group), respool.filter_of(respool.texts(_subjects)));
    RETURN _replay;
END
$$;

-- Measures what such a replay selects in each of `_spans` ({share, ids}). For a key, that reads the bodies of the key's share.
CREATE OR REPLACE FUNCTION respool.measure_selected(_stream text, _group text, _spans jsonb, _key text, _subjects jsonb)
RETURNS jsonb LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _filter text := (respool.new_replay(respool.find_group(_stream, _group), _key, _subjects)).filter;
    _share integer := CASE WHEN _key IS NOT NULL THEN respool.share_of(_key, _log.shares) END;
    _all int8multirange := (SELECT range_agg(one) FROM jsonb_to_recordset(_spans) AS given (share integer, ids int8multirange), unnest(ids) one
                            WHERE share = _share);
BEGIN
    RETURN (
        WITH keyed AS MATERIALIZED (
            SELECT id FROM respool.chunks_back(_log.id, _share, lower(_all), upper(_all)) c,
                LATERAL (SELECT respool.ids_of_key(c, convert_to(_key, 'UTF8')) OFFSET 0) AS own (ids), LATERAL (
                    SELECT unnest(own.ids)
                    INTERSECT SELECT first_id + unnest(respool.visible_offsets(stream_id, first_id, offsets, labels, _filter))
                    WHERE own.ids <> '{}') AS visible (id)
            WHERE _all IS NOT NULL)
        SELECT jsonb_agg(to_jsonb(m) ORDER BY n)
        FROM ROWS FROM (jsonb_to_recordset(_spans) AS (share integer, ids int8multirange)) WITH ORDINALITY AS given (share, ids, n),
             LATERAL (SELECT * FROM respool.measure(_log.id, share, ids, _filter) WHERE _key IS NULL
                      UNION ALL
                      SELECT count(*), min(id), max(id) FROM keyed WHERE share = _share AND id <@ ids HAVING _key IS NOT NULL) m);
END
$$;

CREATE OR REPLACE FUNCTION respool.times_of(_stream text, _ids jsonb) RETURNS timestamptz[] LANGUAGE sql STABLE AS $$
    SELECT array_agg(respool.time_of(respool.find_stream(_stream), id) ORDER BY n) FROM unnest(respool.bigints(_ids)) WITH ORDINALITY AS given (id, n)
$$;

-- Begins the replay that the group's latest move records. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.begin_replay(_group respool.groups, _wanted jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.stream_by_id(_group.stream_id);
    _replay respool.replay := jsonb_populate_record(respool.new_replay(_group, _wanted ->> 'key', _wanted -> 'subjects'), _wanted);
BEGIN
    PERFORM respool.fail_expired(_log) FROM unnest(_replay.ids, _log.expired_ids) AS shares (ids, expired_id) WHERE lower(ids) <= expired_id;
    _replay.move := _group.latest_move;
    _replay.total := _replay.repeats + _replay.recovered;
    _replay.page := 1;
    UPDATE respool.groups SET replay = _replay WHERE id = _group.id AND _replay.total > 0;
END
$$;

-- Its dead letters can still be redriven, and must not keep the effects that it allowed. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.call_replay_off(_group respool.groups) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.leases l SET effects_off = effects_off + (
        SELECT (p.done + p.interrupted + p.doubted) * respool.id_set(ARRAY(
            SELECT id FROM respool.deliveries WHERE group_id = l.group_id AND share = l.share AND replayed_from IS NOT NULL AND state = 'dead'))
        FROM respool.place_of(l) p)
    WHERE group_id = _group.id AND _group.settings ->> 'effects' = 'one-way';
    SELECT respool.end_replay(_group.id);
$$;

-- A failover has put `_ids` before the group again, so its replay would bring them a second time. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.leave_out_of_replay(_group_id integer, _share integer, _ids int8multirange)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _group respool.groups := (SELECT g FROM respool.groups g WHERE id = _group_id);
    _replay respool.replay := _group.replay;
    _handled int8multirange := (SELECT handled FROM respool.leases WHERE group_id = _group_id AND share = _share);
BEGIN
    _ids := _ids * _replay.ids[_share + 1];
    SELECT greatest(_replay.repeats - count(*) FILTER (WHERE id <@ _handled), 0),
           greatest(_replay.recovered - count(*) FILTER (WHERE NOT id <@ _handled), 0)
    INTO _replay.repeats, _replay.recovered
    FROM respool.chunks_back(_group.stream_id, _share, lower(_ids), upper(_ids)) c, unnest(respool.selected_in(c, _replay, _ids)) id
    WHERE NOT isempty(_ids);
    _replay.ids[_share + 1] := _replay.ids[_share + 1] - _ids;
    UPDATE respool.groups SET replay = _replay WHERE id = _group_id;
END
$$;
