-- What a backfill means for the groups that began on the new stream. One that started at `earliest`
-- waits for the history, so that its keys keep their order, and is then taken back to it.

-- A group that has crossed from the old stream has had that history there.
CREATE OR REPLACE FUNCTION respool.is_native(_group respool.groups) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _group.lives_in IS NULL AND _group.external IS NULL
       AND NOT EXISTS (SELECT FROM respool.moves WHERE group_id = _group.id AND kind = 'cutover')
$$;

-- While this holds, its members get no shares.
CREATE OR REPLACE FUNCTION respool.awaits_history(_group respool.groups)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN _group.earliest_id IS NOT NULL AND EXISTS (
        SELECT FROM respool.copies s LEFT JOIN respool.windows w ON w.new_id = s.id
        WHERE s.id = _group.stream_id AND (s.begun_at < _group.earliest_id OR w.backfilling)
    ) AND respool.is_native(_group);
END
$$;

-- The ids that a backfill may yet give to a group. A lost primary may have given them already.
CREATE OR REPLACE FUNCTION respool.awaited_ids(_group_id integer) RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT respool.span(1, CASE WHEN respool.awaits_history(g) THEN earliest_id END)
    FROM respool.groups g WHERE id = _group_id
$$;

-- Takes a group that awaits history back to it, once the backfill has ended and its members have
-- let go: a fence would make them repeat what they had in hand. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.give_history(_group respool.groups) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.copy_by_id(_group.stream_id);
BEGIN
    IF _copy.role <> 'primary' OR _group.awaits_failover OR (respool.window_of(_copy.id)).backfilling
        OR respool.holder_ids(_group.id) <> '{}'
    THEN
        RETURN;
    END IF;
    INSERT INTO respool.moves (group_id, id, kind, actor, impact)
    SELECT _group.id, respool.next_move(_group.id), 'start', 'backfill', jsonb_build_object(
        'recovered', sum(m.count), 'first_id', min(m.first_id), 'last_id', max(m.last_id),
        'shares', jsonb_agg(jsonb_build_object(
            'share', share, 'from', stands, 'to', _copy.begun_at, 'skip', 0, 'recovered', m.count) ORDER BY share))
    FROM generate_series(0, _copy.shares - 1) share, respool.position_of(_group.id, share) stands,
         respool.measure_for(_group, share, respool.span(_copy.begun_at, least(stands, _group.earliest_id))) m;
    UPDATE respool.leases
    SET passed = passed + (respool.span(_group.earliest_id, respool.position_of(group_id, share))
        - respool.row_ids(group_id, share, 0, 'waiting', 'retrying', 'dead', 'discarded'))
    WHERE group_id = _group.id;
    PERFORM respool.place_share(_group, share, _copy.begun_at) FROM generate_series(0, _copy.shares - 1) share;
    PERFORM respool.guard_effects(_group.id, l.share, respool.allowed_so_far(_group, p))
    FROM respool.leases l, respool.place_of(l) p WHERE l.group_id = _group.id;
    UPDATE respool.groups SET earliest_id = _copy.begun_at, generation = generation + 1 WHERE id = _group.id;
END
$$;

-- Records that a group with a later start passes over the history, as far as its record does not
-- say so yet. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.pass_over_history(_log respool.streams, _group respool.groups, _start_id bigint)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.moves (group_id, id, kind, actor, impact)
    SELECT _group.id, respool.next_move(_group.id), 'start', 'backfill', respool.passed_over(_log, shares)
    FROM (SELECT jsonb_agg(jsonb_build_object(
                     'share', share, 'from', _log.floor, 'to', below,
                     'skip', m.count, 'first_id', m.first_id, 'last_id', m.last_id))
          FROM (SELECT min((part ->> 'from')::bigint) FROM respool.moves, jsonb_array_elements(impact -> 'shares') part
                WHERE group_id = _group.id AND kind = 'start') AS recorded (lowest),
               generate_series(0, _log.shares - 1) share,
               least(_start_id, lowest, respool.position_of(_group.id, share)) below,
               respool.measure_for(_group, share, respool.span(_log.floor, below)) m
          HAVING sum(m.count) > 0) AS passed (shares)
$$;

-- Needs the lock of both streams. Locks the new stream's groups.
CREATE OR REPLACE FUNCTION respool.end_backfill(_window respool.windows) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.stream_by_id(_window.new_id);
    _group respool.groups;
BEGIN
    UPDATE respool.windows SET backfilling = false WHERE old_id = _window.old_id AND backfilling;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    FOR _group IN
        SELECT * FROM respool.groups g WHERE stream_id = _log.id AND respool.is_native(g) ORDER BY id FOR NO KEY UPDATE
    LOOP
        IF _group.earliest_id IS NULL THEN
            PERFORM respool.pass_over_history(_log, _group, _window.start_id);
        ELSE
            UPDATE respool.groups SET generation = generation + 1 WHERE id = _group.id;
            PERFORM respool.give_history(_group) WHERE respool.awaits_history(_group);
        END IF;
    END LOOP;
END
$$;
