-- A replay gives a group chosen messages again, beside its new ones. It is *fed* a page at a time as delivery rows,
-- which any member runs as it does a redriven letter. After each page the new messages get as long as that took.

CREATE OR REPLACE FUNCTION respool.is_replaying(_group respool.groups) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (_group.replay).move IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION respool.replayed_rows(_group_id integer) RETURNS SETOF respool.deliveries LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.deliveries WHERE group_id = _group_id AND replayed_from IS NOT NULL AND respool.is_pending_row(state, closed_by)
$$;

-- The lowest id that the group's replay still needs from the log.
CREATE OR REPLACE FUNCTION respool.replay_hold(_group respool.groups) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT min(lower(ids)) FROM unnest((_group.replay).ids) ids
$$;

CREATE OR REPLACE FUNCTION respool.describe_replay(_group respool.groups) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('move', (_group.replay).move, 'total', (_group.replay).total,
        'left', (_group.replay).repeats + (_group.replay).recovered + (SELECT count(*) FROM respool.replayed_rows(_group.id)))
    WHERE respool.is_replaying(_group)
$$;

CREATE OR REPLACE FUNCTION respool.refuse_during_replay(_group respool.groups) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('replay_in_progress', format('move %s is still replaying messages to group "%s"', (_group.replay).move, _group.name),
        'Let it finish, or call it off with an undo. Its dead letters can be discarded meanwhile.')
    WHERE respool.is_replaying(_group)
$$;

-- The ids of a chunk's messages that `_replay` selects among `_ids`.
CREATE OR REPLACE FUNCTION respool.selected_in(_chunk respool.chunks, _replay respool.replay, _ids int8multirange)
RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    _offsets integer[] := respool.visible_offsets(_chunk.stream_id, _chunk.first_id, _chunk.offsets, _chunk.labels, _replay.filter);
BEGIN
    _ids := _ids * respool.span(_chunk.first_id, _chunk.last_id + 1);
    IF _replay.key_digest IS NOT NULL AND _offsets <> '{}' AND NOT isempty(_ids) THEN
        _offsets := ARRAY(
            SELECT step FROM unnest(_chunk.offsets, respool.keys_in((respool.sound(_chunk)).body)) AS each (step, key)
            WHERE respool.key_digest(key) = _replay.key_digest INTERSECT SELECT unnest(_offsets) ORDER BY 1);
    END IF;
    RETURN ARRAY(SELECT _chunk.first_id + step FROM unnest(_offsets) step WHERE _chunk.first_id + step <@ _ids);
END
$$;

-- A share's next messages of the replay: about `page` of them, or what a short search finds. There is no other
-- below `searched_to`. They all lie behind the position, since a row ahead of it would only take its message's turn.
CREATE OR REPLACE FUNCTION respool.next_replayed(_group respool.groups, _share integer, OUT ids bigint[], OUT searched_to bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _replay respool.replay := _group.replay;
    _left int8multirange := _replay.ids[_share + 1];
    _until timestamptz := clock_timestamp() + interval '100 ms';
    _chunk respool.chunks;
BEGIN
    ids := '{}';
    searched_to := greatest(respool.position_of(_group.id, _share), lower(_left));
    -- A position stays behind the share's last message, while what it has passed may reach further.
    searched_to := coalesce(respool.next_id(_group.stream_id, _share, searched_to), 9223372036854775807);
    _left := _left * respool.span((respool.stream_by_id(_group.stream_id)).floor, searched_to);
    FOR _chunk IN SELECT * FROM respool.chunks_reaching(_group.stream_id, _share, lower(_left), NULL) LOOP
        EXIT WHEN _chunk.first_id >= upper(_left);
        ids := ids || respool.selected_in(_chunk, _replay, _left);
        IF cardinality(ids) >= _replay.page OR clock_timestamp() > _until THEN
            searched_to := least(searched_to, _chunk.last_id + 1);
            EXIT;
        END IF;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION respool.has_unread_below(_group respool.groups, _id bigint) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM respool.leases WHERE group_id = _group.id AND respool.next_for(_group, share, respool.position_of(group_id, share)) < _id)
$$;

-- Whether the next page is due. A message that has failed, with those behind it, does not hold the replay up.
CREATE OR REPLACE FUNCTION respool.is_replay_due(_group respool.groups)
RETURNS boolean LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _replay respool.replay := _group.replay;
BEGIN
    IF _replay.move IS NULL OR _group.paused OR _group.stop_token IS NOT NULL OR NOT respool.may_run(_group) THEN
        RETURN false;
    ELSIF _replay.rests_until IS NOT NULL THEN
        RETURN respool.has_lapsed(_replay.rests_until, 60000) OR NOT respool.has_unread_below(_group, _replay.rests_for);
    END IF;
    PERFORM FROM respool.replayed_rows(_group.id) fed
    WHERE due_at IS NULL AND NOT EXISTS (
        SELECT FROM respool.deliveries d
        WHERE (d.group_id, d.share) = (fed.group_id, fed.share) AND respool.is_pending_row(d.state, d.closed_by)
          AND respool.key_of(d.record) = respool.key_of(fed.record) AND d.id < fed.id AND d.due_at IS NOT NULL OFFSET 0)
    ORDER BY id LIMIT 1;
    RETURN NOT FOUND;
END
$$;

-- Makes rows of one share's `_messages`, turns their effects off where the rule says so, and says how many are repeats.
-- Locks deliveries, then the lease.
CREATE OR REPLACE FUNCTION respool.feed_share(_group respool.groups, _share integer, _messages respool.deliveries[])
RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _replay respool.replay := _group.replay;
    _left int8multirange := _replay.ids[_share + 1];
    _ids int8multirange := respool.id_set(ARRAY(SELECT id FROM unnest(_messages)));
    _place respool.leases := (SELECT respool.place_of(l) FROM respool.leases l WHERE group_id = _group.id AND share = _share);
    -- They are under way already. Only a released message is owed more than its row brings.
    _open int8multirange := respool.id_set(ARRAY(
        SELECT id FROM unnest(_messages) m, LATERAL (
            -- By the primary key alone: the planner takes an index of open rows to be nearly empty.
            SELECT state, closed_by, effect_only FROM respool.deliveries d WHERE d.group_id = _group.id AND d.id = m.id OFFSET 0) d
        WHERE respool.is_open_row(d.state, d.closed_by) AND NOT d.effect_only));
    -- Ids that a success may take in, or the group's sets would get a range for every message.
    _spare int8multirange := respool.span(lower(_left), upper(_ids)) * (
        _place.handled * _place.done - _place.interrupted - _place.doubted - respool.coming(_place)
        + CASE WHEN _replay.key_digest IS NULL AND _replay.filter IS NOT DISTINCT FROM respool.filter_of_group(_group) THEN _left ELSE '{}' END);
    _off int8multirange := CASE WHEN _group.settings ->> 'effects' = 'one-way' AND NOT _replay.allows_effects
                                THEN _place.done + _place.interrupted + _place.doubted ELSE '{}' END;
BEGIN
    INSERT INTO respool.deliveries AS d (group_id, id, share, state, attempts, history, changed_at, time, record, replayed_from)
    SELECT _group.id, id, _share, 'retrying', 0, '[]', clock_timestamp(), time, record,
           CASE WHEN int8range(after_last, id) <@ _spare THEN after_last ELSE id END
    FROM (SELECT *, lag(id + 1, 1, lower(_left)) OVER (ORDER BY id) AS after_last FROM unnest(_messages)) fed
    WHERE NOT id <@ _open
    ON CONFLICT (group_id, id) DO UPDATE SET
        state = 'retrying', attempts = 0, due_at = NULL, blocked_until = NULL, awaits_version = NULL, effect_only = false, closed_by = NULL,
        changed_at = excluded.changed_at, changed_by = NULL, record = excluded.record, replayed_from = excluded.replayed_from;
    -- A released message that is still to run keeps its effect, as that is not done.
    UPDATE respool.leases l SET effects_off = effects_off * respool.coming(l) - (_ids - _open) + (_ids - _open) * _off
    WHERE group_id = _group.id AND share = _share AND (effects_off <> '{}' OR _ids && _off);
    RETURN respool.id_count(_ids * _place.handled);
END
$$;

-- Feeds the next page, of at most about 4 MiB, and returns the replay as it then stands.
CREATE OR REPLACE FUNCTION respool.feed_page(_group respool.groups) RETURNS respool.replay
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    _replay respool.replay := _group.replay;
    _share record;
    _repeats bigint;
    _count integer := 0;
BEGIN
    FOR _share IN
        WITH found AS MATERIALIZED (
            SELECT n::integer - 1 AS share, next.* FROM unnest(_replay.ids) WITH ORDINALITY AS shares (ids, n),
                respool.next_replayed(_group, n::integer - 1) next WHERE NOT isempty(shares.ids)
        ), page AS (
            SELECT array_agg(id) AS ids, array_agg(share) AS shares
            FROM (SELECT id, share FROM found, unnest(ids) id ORDER BY id LIMIT _replay.page) lowest
        ), messages AS MATERIALIZED (
            SELECT r.share, max(r.id) AS last_id, array_agg(respool.row_of(r.id, r.time, r.record)) AS messages
            FROM page, respool.records(respool.stream_by_id(_group.stream_id), ids, shares, 4 << 20) r GROUP BY r.share)
        SELECT share, messages, coalesce(ids[coalesce(array_position(ids, last_id), 0) + 1], searched_to) AS next_id
        FROM found LEFT JOIN messages USING (share) ORDER BY share
    LOOP
        IF _share.messages IS NOT NULL THEN
            _repeats := respool.feed_share(_group, _share.share, _share.messages);
            _count := _count + cardinality(_share.messages);
            _replay.repeats := greatest(_replay.repeats - _repeats, 0);
            _replay.recovered := greatest(_replay.recovered - (cardinality(_share.messages) - _repeats), 0);
        END IF;
        _replay.ids[_share.share + 1] := _replay.ids[_share.share + 1] - respool.span(1, _share.next_id);
    END LOOP;
    IF _count > 0 THEN
        _replay.page := _count;
        _replay.fed_at := clock_timestamp();
    END IF;
    RETURN _replay;
END
$$;

CREATE OR REPLACE FUNCTION respool.row_of(_id bigint, _time timestamptz, _record bytea)
RETURNS respool.deliveries LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    _row respool.deliveries;
BEGIN
    _row.id := _id;
    _row.time := _time;
    _row.record := _record;
    RETURN _row;
END
$$;

-- Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.end_replay(_group_id integer) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.deliveries SET replayed_from = NULL WHERE group_id = _group_id AND replayed_from IS NOT NULL;
    UPDATE respool.groups SET replay = NULL, generation = generation + 1 WHERE id = _group_id;
$$;

-- Takes the group's replay a step further, if one is due. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.feed_replay(_group respool.groups) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _replay respool.replay := _group.replay;
    _stored respool.replay := _group.replay;
    _now timestamptz := clock_timestamp();
    _took interval := greatest(_now - _replay.fed_at, '1 ms');
    _goal interval;
    _failing bigint;
BEGIN
    IF NOT respool.is_replay_due(_group) THEN
        RETURN;
    END IF;
    _failing := (SELECT count(*) FROM respool.replayed_rows(_group.id));
    IF _replay.fed_at IS NOT NULL THEN
        -- A page is half a second's work, and more if the new messages lag anyway.
        _goal := CASE WHEN respool.has_unread_below(_group, _replay.rests_for) THEN '5 s' ELSE '500 ms' END;
        -- With slow handlers it grows for as long as they can run it side by side. A single message measures
        -- them anew, or pages would never grow again once each has to wait for a slow batch.
        _replay.quickest := CASE _replay.page WHEN 1 THEN _took ELSE least(_replay.quickest, _took) END;
        _replay.page := greatest(1, least(5000, 8 * _replay.page,
            _replay.page * extract(epoch FROM greatest(2 * _replay.quickest, _goal)) / extract(epoch FROM _took)));
        _replay.fed_at := NULL;
        _replay.rests_for := (respool.head_of(_group.stream_id)).next_id;
        _replay.rests_until := CASE WHEN respool.has_unread_below(_group, _replay.rests_for) THEN _now + least(_took, '1 minute') END;
    ELSE
        _replay.rests_until := NULL;
    END IF;
    IF _replay.rests_until IS NULL AND _failing < 1000 THEN
        _group.replay := _replay;
        _replay := respool.feed_page(_group);
    END IF;
    IF (SELECT bool_and(isempty(ids)) FROM unnest(_replay.ids) ids) THEN
        -- Some may have been erased since they were counted.
        SELECT 0, 0 INTO _replay.repeats, _replay.recovered;
        IF NOT EXISTS (SELECT FROM respool.replayed_rows(_group.id)) THEN
            PERFORM respool.end_replay(_group.id);
            RETURN;
        END IF;
    END IF;
    UPDATE respool.groups SET replay = _replay, generation = generation + (_replay.fed_at IS NOT NULL)::integer
    WHERE id = _group.id AND _replay IS DISTINCT FROM _stored;
END
$$;

-- Has a commit take in the ids that its replayed messages may stand for.
CREATE OR REPLACE FUNCTION respool.widen_replayed(_commit respool.progress)
RETURNS respool.progress LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    SELECT _commit.handled + coalesce(range_agg(int8range(replayed_from, id)), '{}'),
           _commit.without_effects + coalesce(range_agg(int8range(replayed_from, id)) FILTER (WHERE id <@ _commit.without_effects), '{}')
    INTO _commit.handled, _commit.without_effects
    FROM unnest(_commit.succeeded_rows) id, LATERAL (
        SELECT replayed_from FROM respool.deliveries d WHERE d.group_id = _commit.group_id AND d.id = id.id OFFSET 0) d
    WHERE replayed_from IS NOT NULL;
    RETURN _commit;
END
$$;
