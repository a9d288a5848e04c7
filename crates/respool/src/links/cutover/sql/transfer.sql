-- Handing a group from one stream of a window to the other.

-- Each share's stored messages among `_ids`. Reads no body.
CREATE OR REPLACE FUNCTION respool.ids_by_share(_stream text, _ids int8multirange)
RETURNS jsonb LANGUAGE sql STABLE SET jit = off AS $$
    SELECT coalesce(jsonb_object_agg(share, ids), '{}') FROM (
        SELECT c.share, array_agg(c.first_id + o) AS ids
        FROM respool.find_stream(_stream) s, respool.chunks_in(s, _ids) c, unnest(c.offsets) o
        WHERE c.first_id + o <@ _ids GROUP BY c.share) shares
$$;

-- What a move between the two streams has to know of the window and of the stream `_to`.
CREATE OR REPLACE FUNCTION respool.transfer_facts(_to text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'mode', w.mode, 'state', w.state, 'start_id', CASE WHEN s.id = w.new_id THEN w.start_id END,
        'shares', s.shares, 'floor', s.floor, 'head', h.next_id,
        'first_time', CASE WHEN s.floor < h.next_id THEN respool.time_of(s.stream, s.floor) END,
        'awaits_recovery', EXISTS (
            SELECT FROM respool.copies t WHERE id IN (w.old_id, w.new_id) AND (noticed_change IS NOT NULL
                OR EXISTS (SELECT FROM respool.forks f WHERE f.stream_id = t.id AND respool.awaits_recovery(f)))),
        'has_no_way_back', s.id = w.old_id AND w.convert IS NOT NULL AND w.convert_back IS NULL
            AND EXISTS (SELECT FROM respool.uses WHERE stream_id = w.new_id AND kind = 'write'))
    FROM respool.find_copy(_to) s, respool.window_of(s.id) w, respool.head_of(s.id) h
    WHERE w.old_id IS NOT NULL
$$;

-- Gives the group's twin its delivery rows, each with the message as the twin's stream holds it.
-- The group's own are closed by its move `_move`. Held messages come along too.
CREATE OR REPLACE FUNCTION respool.carry_deliveries(
    _window respool.windows, _source respool.groups, _target respool.groups, _move bigint)
RETURNS void LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _from respool.streams := respool.stream_by_id(_source.stream_id);
    _to respool.streams := respool.stream_by_id(_target.stream_id);
    _ids int8multirange := (
        SELECT range_agg(int8range(id, id + 1)) FROM respool.deliveries
        WHERE group_id = _source.id AND (respool.is_open_row(state, closed_by) OR held_at IS NOT NULL));
BEGIN
    DELETE FROM respool.deliveries
    WHERE group_id = _target.id AND (id <@ _ids OR respool.is_open_row(state, closed_by) OR held_at IS NOT NULL);
    IF _ids IS NULL THEN
        RETURN;
    END IF;
    WITH open AS (
        SELECT id, share, CASE WHEN closed_by IS NULL THEN state ELSE 'succeeded' END AS state, attempts, history,
               due_at, changed_at, changed_by, time, record, held_at, effect_only
        FROM respool.deliveries WHERE group_id = _source.id AND id <@ _ids
    ), logged AS MATERIALIZED (
        SELECT m.* FROM respool.chunks_in(_to, _ids) c, unnest(respool.messages_of(ARRAY[respool.sound(c)], 0)) m
        WHERE m.n <@ _ids
    ), unlogged AS (
        -- In pieces, since an array holds at most a gigabyte.
        SELECT ROW(id, share, time, record)::respool.message AS message,
               sum(length(record)) OVER (ORDER BY id) / (1 << 20) AS piece
        FROM open WHERE record IS NOT NULL AND NOT EXISTS (SELECT FROM logged WHERE n = id)
    ), copies AS (
        SELECT * FROM logged
        UNION ALL
        SELECT m.* FROM (SELECT array_agg(message) AS messages FROM unlogged GROUP BY piece) pieces,
             unnest(respool.copy_messages(_window, _from, _to, messages, NULL)) m
    )
    INSERT INTO respool.deliveries (
        group_id, id, share, state, attempts, history, due_at, changed_at, changed_by, time, record,
        held_at, effect_only)
    SELECT _target.id, o.id, c.share, CASE WHEN mended THEN 'retrying' ELSE o.state END,
           CASE WHEN mended THEN 0 ELSE o.attempts END, o.history, o.due_at, o.changed_at, o.changed_by,
           o.time, CASE WHEN o.record IS NOT NULL THEN c.record END, o.held_at, o.effect_only
    -- What died only for being a placeholder arrives after all where it is none.
    FROM open o JOIN copies c ON c.n = o.id, LATERAL (
        SELECT o.state = 'dead' AND respool.is_placeholder(o.record) AND NOT respool.is_placeholder(c.record)
    ) AS m (mended);
    UPDATE respool.deliveries SET closed_by = _move, kept_until = now()
    WHERE group_id = _source.id AND respool.is_open_row(state, closed_by);
END
$$;

-- Gives the twin a coarse history, so that `as-of:` and a failover's margin reach back past the
-- move. Every share gets the lowest id of all, which errs early.
CREATE OR REPLACE FUNCTION respool.carry_history(_source respool.groups, _target respool.groups)
RETURNS void LANGUAGE sql AS $$
    WITH fresh AS (
        UPDATE respool.leases SET epoch = epoch + 1 WHERE group_id = _target.id RETURNING share, epoch
    ), buckets AS (
        SELECT row_number() OVER (ORDER BY max(at)) AS seq, min(lowest) AS lowest, max(at) AS at
        FROM respool.progress
        WHERE group_id = _source.id AND lowest IS NOT NULL AND at > coalesce((
            SELECT max(at) FROM respool.moves WHERE group_id = _target.id AND kind = 'cutover'), '-infinity')
        GROUP BY date_bin(CASE WHEN at > now() - interval '1 minute' THEN interval '1 second'
                               WHEN at > now() - interval '2 hours' THEN interval '1 minute'
                               WHEN at > now() - interval '7 days' THEN interval '1 hour'
                               ELSE interval '1 day' END, at, 'epoch')
    )
    INSERT INTO respool.progress (group_id, share, epoch, seq, latest_move, position, lowest, at)
    SELECT _target.id, share, epoch, seq, _target.latest_move, lowest, lowest, at FROM fresh, buckets
$$;

-- Gives the twin what the group had done under its former subjects, in sets that hold on any shares.
CREATE OR REPLACE FUNCTION respool.carry_former_subjects(_source respool.groups, _target respool.groups)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.former_subjects WHERE group_id = _target.id;
    INSERT INTO respool.former_subjects
    SELECT _target.id, l.share, seq, subjects, handled._ids, done._ids, uncertain._ids
    FROM (SELECT seq, subjects, array_agg(f.handled ORDER BY share) AS handled, array_agg(f.done ORDER BY share) AS done,
                 array_agg(f.uncertain ORDER BY share) AS uncertain
          FROM respool.former_subjects f WHERE group_id = _source.id GROUP BY seq, subjects) former,
         respool.stream_by_id(_source.stream_id) s, respool.span(s.floor, (respool.head_of(s.id)).next_id) retained,
         respool.across_shares(s, former.handled, retained) handled, respool.across_shares(s, former.done, retained) done,
         respool.across_shares(s, former.uncertain, retained) uncertain, (SELECT share FROM respool.leases WHERE group_id = _target.id) l;
$$;

-- Makes the twin of the stopped group `_source` the live one, under the same stop. `_transfer`
-- names its stream, and gives each share's `to` and the sets of its lease.
-- Needs the lock of both streams and of the group, whose latest move is this one.
CREATE OR REPLACE FUNCTION respool.hand_group_over(_source respool.groups, _transfer jsonb, _client text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _from respool.copies := respool.copy_by_id(_source.stream_id);
    _to respool.copies := respool.find_copy(_transfer ->> 'stream');
    _window respool.windows := respool.window_of(_from.id);
    _target respool.groups;
    _share respool.leases;
BEGIN
    IF _source.awaits_failover THEN
        PERFORM respool.fail_window(format('group "%s" waits for a failover', _source.name),
            'Finish that failover first.');
    END IF;
    IF _from.twin_id IS DISTINCT FROM _to.id OR _window.state = 'aborting'
        OR (_to.id = _window.old_id AND _window.state <> 'open')
        OR EXISTS (SELECT FROM jsonb_array_elements(_transfer -> 'shares') s WHERE (s ->> 'to')::bigint < _to.floor)
    THEN
        PERFORM respool.fail('plan_stale', 'the window has changed while the group was being moved',
            'Nothing was applied. Plan the move again.');
    END IF;
    PERFORM respool.add_group(_to.name, _source.name, _source.settings, NULL, _client);
    _target := respool.lock_group(_to.name, _source.name);
    IF _target.lives_in IS NULL THEN
        PERFORM respool.fail_window(format('"%s" has an external group "%s" of its own', _to.name, _source.name),
            'Delete that one first.');
    END IF;
    IF _window.mode = 'paired' THEN
        PERFORM respool.carry_deliveries(_window, _source, _target, _source.latest_move);
        PERFORM respool.carry_history(_source, _target), respool.carry_former_subjects(_source, _target);
    END IF;

    INSERT INTO respool.moves (group_id, id, kind, actor, reason, impact)
    SELECT _target.id, respool.next_move(_target.id), kind, actor, reason, impact || jsonb_build_object('shares', ARRAY(
        SELECT jsonb_build_object('share', s -> 'share', 'from', s -> 'to', 'to', s -> 'to', 'skip', 0)
        FROM jsonb_array_elements(_transfer -> 'shares') s))
    FROM respool.moves WHERE group_id = _source.id AND id = _source.latest_move
    RETURNING id INTO _target.latest_move;
    UPDATE respool.groups SET
        lives_in = NULL, latest_move = _target.latest_move, settings = _source.settings, paused = _source.paused,
        stop_token = _source.stop_token, stop_expires_at = _source.stop_expires_at, generation = generation + 1
    WHERE id = _target.id;
    UPDATE respool.groups SET lives_in = _to.name, paused = false WHERE id = _source.id;
    FOR _share IN SELECT * FROM jsonb_populate_recordset(NULL::respool.leases, _transfer -> 'shares') LOOP
        PERFORM respool.place_share(_target, _share.share, (_transfer -> 'shares' -> _share.share ->> 'to')::bigint);
        UPDATE respool.leases SET
            passed = _share.passed, handled = _share.handled, effects_off = _share.effects_off,
            done = _share.done, interrupted = _share.interrupted, doubted = _share.doubted, takeovers = 0, deaths = 0
        WHERE group_id = _target.id AND share = _share.share;
    END LOOP;

    UPDATE respool.progress SET within = true
    WHERE group_id = _target.id AND latest_move = _target.latest_move AND respool.is_transactional(_source.id);

    -- The group's own policy comes along, and the stream's too if the other has none.
    INSERT INTO respool.policies AS old
    SELECT _to.id, "group", policy, clock_timestamp() FROM respool.policies
    WHERE stream_id = _from.id AND "group" IN ('', _source.name)
    ON CONFLICT (stream_id, "group") DO UPDATE SET policy = excluded.policy, set_at = excluded.set_at
    WHERE old."group" <> '';
END
$$;
