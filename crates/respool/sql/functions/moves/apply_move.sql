-- Moves every share of a stopped group and writes the record, in one transaction.
-- Locks the group (which also keeps retention from passing the target), leases, then deliveries.
-- `_shares` gives each share's `from`, `to`, `effects_off`, `passed`, and the rows to `close` and
-- `reopen`. With `_transfer` the group then goes to another stream, so that is locked first.
CREATE OR REPLACE FUNCTION respool.apply_move(
    _stream text, _group text, _token bigint, _era bigint, _mark jsonb,
    _kind text, _client text, _reason text, _undoes bigint, _impact jsonb, _shares jsonb,
    _pause boolean, _transfer jsonb)
RETURNS bigint LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _found respool.groups;
    _log respool.streams;
    _share record;
    _move bigint;
BEGIN
    PERFORM respool.lock_stream(_stream) WHERE _transfer IS NOT NULL;
    _found := respool.lock_group(_stream, _group);
    _log := respool.find_stream(_stream);
    PERFORM respool.require_stop(_found, _token), respool.require_home(_found);
    PERFORM respool.require_primary(_log);
    PERFORM respool.verify_mark(_mark);
    PERFORM FROM respool.leases WHERE group_id = _found.id ORDER BY share FOR UPDATE;
    IF _found.external IS NOT NULL THEN
        PERFORM respool.sample_external(_found, _lock => true);
    END IF;
    IF _found.era <> _era OR (_kind = 'failover' AND NOT _found.awaits_failover) OR EXISTS (
        SELECT FROM jsonb_to_recordset(_shares) AS given (share integer, "from" bigint)
        WHERE "from" <> respool.position_of(_found.id, share))
    THEN
        PERFORM respool.fail('plan_stale',
            format('the positions of group "%s" changed while it was being moved', _group),
            'Nothing was applied. Plan the move again.');
    END IF;

    INSERT INTO respool.moves (
        group_id, id, kind, term, actor, reason, undoes, stop_token, impact, effects_off, passed, hold_id,
        hold_until)
    SELECT _found.id, respool.next_move(_found.id), _kind, CASE _kind WHEN 'failover' THEN _log.term END,
           respool.actor(_client), _reason, _undoes, _token, _impact,
           array_agg(effects_off_before ORDER BY share),
           ARRAY(SELECT passed FROM respool.leases WHERE group_id = _found.id ORDER BY share),
           -- A group that is caught up needs what is produced from now on.
           coalesce(min(respool.next_id(_log.id, share, "from")), (respool.head_of(_log.id)).next_id),
           CASE WHEN _log.kind = 'log' AND _transfer IS NULL
                THEN clock_timestamp() + respool.millis(_log.undo_window_ms) END
    FROM jsonb_to_recordset(_shares)
        AS given (share integer, "from" bigint, effects_off_before int8multirange)
    RETURNING id INTO _move;
    UPDATE respool.groups SET
        era = _move, paused = paused OR _pause, awaits_failover = awaits_failover AND _kind <> 'failover'
    WHERE id = _found.id RETURNING * INTO _found;

    FOR _share IN
        SELECT * FROM jsonb_to_recordset(_shares) AS given (
            share integer, "from" bigint, "to" bigint,
            effects_off int8multirange, passed int8multirange, close int8multirange, reopen int8multirange)
    LOOP
        IF _share."to" < _share."from" AND _share."to" <= _log.expired_ids[_share.share + 1] THEN
            PERFORM respool.fail_expired(_log);
        END IF;
        PERFORM respool.place_share(_found, _share.share, _share."to");
        UPDATE respool.leases
        SET effects_off = _share.effects_off, passed = _share.passed, takeovers = 0, deaths = 0
        WHERE group_id = _found.id AND share = _share.share;
        UPDATE respool.deliveries SET closed_by = _move, changed_by = respool.actor(_client)
        WHERE group_id = _found.id AND share = _share.share AND id <@ _share.close
          AND closed_by IS NULL AND state <> 'succeeded';
        UPDATE respool.deliveries SET closed_by = NULL
        WHERE NOT isempty(_share.reopen) AND group_id = _found.id AND id <@ _share.reopen
          AND closed_by = _undoes;
        -- Also where the position stays: retention may have lifted it past the table's value.
        IF _found.external IS NOT NULL THEN
            PERFORM respool.write_external(_found, _share.share, _share."to");
        END IF;
    END LOOP;
    IF _transfer IS NOT NULL THEN
        PERFORM respool.transfer_group(_found, _transfer, _client);
    END IF;
    RETURN _move;
END
$$;
