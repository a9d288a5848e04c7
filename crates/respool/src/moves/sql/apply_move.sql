-- Moves every share of a stopped group and writes the record, in one transaction.
-- Locks the group (which also keeps retention from passing the target), leases, then deliveries.
-- With `_transfer` the group then goes to another stream, so that is locked first.
CREATE OR REPLACE FUNCTION respool.apply_move(
    _stream text, _group text, _token bigint, _latest_move bigint, _mark jsonb,
    _kind text, _client text, _reason text, _undoes bigint, _impact jsonb, _shares jsonb,
    _pause boolean, _transfer jsonb, _replay jsonb)
RETURNS bigint LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _found respool.groups;
    _log respool.streams;
    _move respool.moves;
    _calls_off boolean;
BEGIN
    PERFORM respool.lock_stream(_stream) WHERE _transfer IS NOT NULL;
    _found := respool.lock_group(_stream, _group);
    _log := respool.find_stream(_stream);
    PERFORM respool.require_stop(_found, _token), respool.require_home(_found);
    _move.term := respool.admit_move(_found, _kind);
    _calls_off := EXISTS (SELECT FROM respool.moves WHERE group_id = _found.id AND id = _undoes AND kind = 'replay');
    PERFORM respool.refuse_during_replay(_found) WHERE _kind <> 'failover' AND ((_found.replay).move = _undoes) IS NOT TRUE;
    PERFORM respool.verify_mark(_mark), respool.lock_jobs(_found.id);
    PERFORM FROM respool.leases WHERE group_id = _found.id ORDER BY share FOR UPDATE;
    IF _found.external IS NOT NULL THEN
        PERFORM respool.sample_external(_found, _lock => true);
    END IF;
    IF _found.latest_move <> _latest_move OR EXISTS (
        SELECT FROM jsonb_to_recordset(_shares) AS given (share integer, "from" bigint)
        WHERE "from" <> respool.position_of(_found.id, share))
    THEN
        PERFORM respool.fail('plan_stale',
            format('the positions of group "%s" changed while it was being moved', _group),
            'Nothing was applied. Plan the move again.');
    END IF;

    _move.kind := _kind;
    _move.actor := respool.actor(_client);
    _move.reason := _reason;
    _move.undoes := _undoes;
    _move.stop_token := _token;
    _move.impact := _impact;
    UPDATE respool.groups SET paused = true WHERE id = _found.id AND _pause;
    _found := respool.write_move(_log, _found, _move, _shares, _can_be_undone => _transfer IS NULL AND _kind <> 'replay' AND NOT _calls_off);
    IF _transfer IS NOT NULL THEN
        PERFORM respool.transfer_group(_found, _transfer, _client);
    ELSIF _replay IS NOT NULL THEN
        PERFORM respool.begin_replay(_found, _replay);
    ELSIF _calls_off THEN
        PERFORM respool.call_replay_off(_found);
    END IF;
    RETURN _found.latest_move;
END
$$;

-- Records `_move` and carries it out. `_shares` are the planner's changes; a set that is left out
-- is empty. Needs the group's lock, and its shares free.
CREATE OR REPLACE FUNCTION respool.write_move(
    _log respool.streams, _group respool.groups, _move respool.moves, _shares jsonb, _can_be_undone boolean)
RETURNS respool.groups LANGUAGE plpgsql AS $$
DECLARE
    _share record;
    _emptied bigint[];
BEGIN
    PERFORM respool.unblock_rows(_group.id);
    DELETE FROM respool.suspects WHERE group_id = _group.id;
    -- The commits since the last move become part of the stored sets.
    UPDATE respool.leases l SET (handled, done, interrupted, doubted, passed) = (
        SELECT p.handled, p.done, p.interrupted, p.doubted, p.passed FROM respool.place_of(l) p)
    WHERE group_id = _group.id;

    _move.group_id := _group.id;
    _move.id := respool.next_move(_group.id);
    _move.at := clock_timestamp();
    SELECT array_agg(l.effects_off * respool.coming(l) ORDER BY share), array_agg(l.passed ORDER BY share),
           array_agg(l.handled ORDER BY share) FILTER (WHERE _move.kind = 'failover' OR _move.impact ? 'rebuild'),
           -- A group that is caught up needs what is produced from now on.
           coalesce(min(respool.next_id(_log.id, share, respool.position_of(group_id, share))),
                    (respool.head_of(_log.id)).next_id)
    INTO _move.effects_off, _move.passed, _move.handled, _move.hold_id
    FROM respool.leases l WHERE group_id = _group.id;
    _move.hold_until :=
        CASE WHEN _log.kind = 'log' AND _can_be_undone THEN _move.at + respool.millis(_log.undo_window_ms) END;
    INSERT INTO respool.moves SELECT (_move).*;
    UPDATE respool.groups SET latest_move = _move.id, generation = generation + 1
    WHERE id = _group.id RETURNING * INTO _group;

    FOR _share IN
        SELECT * FROM jsonb_to_recordset(_shares) AS given (
            share integer, "from" bigint, "to" bigint, passed int8multirange, handled int8multirange,
            allowed int8multirange, cleared int8multirange, close int8multirange, reopen int8multirange)
    LOOP
        IF _share."to" < _share."from" AND _share."to" <= _log.expired_ids[_share.share + 1] THEN
            PERFORM respool.fail_expired(_log);
        END IF;
        PERFORM respool.place_share(_group, _share.share, _share."to");
        UPDATE respool.leases
        SET passed = _share.passed, handled = coalesce(_share.handled, handled), takeovers = 0, deaths = 0
        WHERE group_id = _group.id AND share = _share.share;
        UPDATE respool.deliveries
        SET closed_by = _move.id, replayed_from = NULL, changed_by = _move.actor, kept_until = coalesce(_move.hold_until, _move.at)
        WHERE group_id = _group.id AND share = _share.share AND id <@ _share.close
          AND respool.is_open_row(state, closed_by);
        WITH reopened AS (
            UPDATE respool.deliveries SET closed_by = NULL
            WHERE NOT isempty(_share.reopen) AND group_id = _group.id AND id <@ _share.reopen
              AND closed_by = _move.undoes RETURNING id, state, record)
        SELECT array_agg(id) INTO _emptied FROM reopened WHERE record IS NULL AND state <> 'discarded';
        PERFORM respool.copy_records(_group.id, _emptied) WHERE _emptied IS NOT NULL;
        UPDATE respool.former_subjects SET handled = handled * respool.span(1, _share."to")
        WHERE group_id = _group.id AND share = _share.share AND _move.impact ? 'rebuild' AND _share.handled IS NOT NULL;
        PERFORM respool.leave_out_of_replay(_group.id, _share.share, respool.span(_share."to", _share."from") - coalesce(_share.passed, '{}'))
        WHERE respool.is_replaying(_group) AND _share."to" < _share."from";
        -- A rewind asks for more than the effect.
        UPDATE respool.deliveries SET effect_only = false
        WHERE group_id = _group.id AND share = _share.share AND respool.is_open_row(state, closed_by)
          AND effect_only AND id >= _share."to" AND id < _share."from";
        PERFORM respool.mark_not_run(_group, _share.share, coalesce(_share.cleared, '{}'), _move.actor);
        PERFORM respool.guard_effects(_group.id, _share.share, coalesce(_share.allowed, '{}'));
        -- Also where the position stays: retention may have lifted it past the table's value.
        IF _group.external IS NOT NULL THEN
            PERFORM respool.write_external(_group, _share.share, _share."to");
        END IF;
    END LOOP;
    RETURN _group;
END
$$;
