-- Taking shares and jobs away from members. All of it needs the group's lock.

-- Frees the leases of `_members`. Changing the key waits for a commit that has passed the fence
-- and refuses every later one, so positions must be read only after this. What a member still had
-- in hand is uncertain from here on.
CREATE OR REPLACE FUNCTION respool.free_leases(_group_id integer, _members bigint[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.lock_jobs(_group_id);
    -- In share order, as commits lock them.
    PERFORM FROM respool.leases WHERE group_id = _group_id AND member_id = ANY (_members)
    ORDER BY share FOR UPDATE;
    UPDATE respool.leases l SET
        interrupted = interrupted + (respool.in_hand(l) - effects_off), in_flight = 0,
        member_id = NULL, epoch = epoch + 1, token = respool.new_token(), running = NULL
    WHERE group_id = _group_id AND member_id = ANY (_members);
END
$$;

-- The same for a member that has committed or carried all that it did.
CREATE OR REPLACE FUNCTION respool.hand_back(_group_id integer, _member_id bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.lock_jobs(_group_id);
    UPDATE respool.leases SET in_flight = 0 WHERE group_id = _group_id AND member_id = _member_id;
    SELECT respool.free_leases(_group_id, ARRAY[_member_id]);
$$;

-- Removes members. Unless they go `_cleanly`, what they have in hand may have run.
CREATE OR REPLACE FUNCTION respool.evict(_group respool.groups, _members bigint[], _cleanly boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _worked_by_jobs boolean := respool.works_by_jobs(_group);
    _was_leaving boolean := (SELECT bool_and(is_leaving) FROM respool.members WHERE id = ANY (_members));
BEGIN
    PERFORM FROM respool.members WHERE id = ANY (_members) ORDER BY id FOR UPDATE;
    PERFORM respool.lock_jobs(_group.id), respool.redeem_receipts(_group, _members);
    PERFORM respool.hand_back(_group.id, id) FROM unnest(_members) id WHERE _cleanly;
    PERFORM respool.free_leases(_group.id, _members), respool.take_jobs_back(_group, _members, NOT _cleanly);
    DELETE FROM respool.members WHERE id = ANY (_members);
    IF NOT respool.may_run(_group) THEN
        -- The next claim does whatever has waited for these to let go.
        PERFORM respool.rebalance(_group.id, _worked_by_jobs => false);
    ELSIF NOT (_cleanly AND _was_leaving) THEN
        PERFORM respool.rebalance(_group.id, _worked_by_jobs AND _cleanly);
    END IF;
    PERFORM respool.unstage(_group.id) WHERE NOT respool.works_by_jobs(_group);
END
$$;

-- Lets go of the shares of a member in SQL, which cannot hear that it should. Its open batch goes on as jobs.
CREATE OR REPLACE FUNCTION respool.let_go_for(_group respool.groups, _member_id bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.lock_jobs(_group.id), respool.redeem_receipts(_group, '{}');
    PERFORM respool.carry_batch(respool.latest_batch(_member_id));
    DELETE FROM respool.read_ahead WHERE member_id = _member_id;
    PERFORM respool.hand_back(_group.id, _member_id);
END
$$;

-- Evicts expired members, lifts a lapsed stop, and does for members in SQL what they cannot between two calls.
CREATE OR REPLACE FUNCTION respool.evict_expired(_group respool.groups)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- A locked row is being renewed, or its member is committing.
    _expired bigint[] := ARRAY(
        SELECT id FROM respool.members WHERE group_id = _group.id AND respool.has_lapsed(expires_at, lease_ms)
        FOR UPDATE SKIP LOCKED);
BEGIN
    IF respool.has_open_receipts(_group.id) OR respool.oldest_success(_group.id, respool.latest_staging(_group.id)) IS NOT NULL THEN
        PERFORM respool.lock_jobs(_group.id), respool.redeem_receipts(_group, '{}');
    END IF;
    IF _expired <> '{}' THEN
        PERFORM respool.lock_jobs(_group.id), respool.redeem_receipts(_group, _expired);
        PERFORM respool.hand_back(_group.id, id) FROM respool.members
        WHERE id = ANY (_expired) AND CASE WHEN claim IS NOT NULL THEN (respool.latest_batch(id)).is_committed IS NOT FALSE END;
        UPDATE respool.groups SET lost_batches = lost_batches + lost.count, batch_lost_at = clock_timestamp()
        FROM (SELECT count(*) FROM unnest(_expired) id WHERE NOT (respool.latest_batch(id)).is_committed) lost
        WHERE id = _group.id AND lost.count > 0;
        PERFORM respool.note_deaths(_group, _expired), respool.evict(_group, _expired, _cleanly => false);
    END IF;
    UPDATE respool.groups SET stop_token = NULL, stop_expires_at = NULL, generation = generation + 1
    WHERE id = _group.id AND respool.has_lapsed(stop_expires_at, 10000);
    PERFORM respool.let_go_for(_group, m.id) FROM respool.members m JOIN respool.groups g ON g.id = m.group_id
    WHERE m.group_id = _group.id AND (m.claim ->> 'generation')::bigint <> g.generation
      AND EXISTS (SELECT FROM respool.leases WHERE group_id = _group.id AND member_id = m.id);
END
$$;

-- The members that hold a share or a job.
CREATE OR REPLACE FUNCTION respool.holder_ids(_group_id integer) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.lock_jobs(_group_id);
    RETURN ARRAY(SELECT member_id FROM respool.leases WHERE group_id = _group_id AND member_id IS NOT NULL
                 UNION SELECT member_id FROM respool.taken_jobs(_group_id));
END
$$;

-- Names those. With `_fence`, cuts them off.
CREATE OR REPLACE FUNCTION respool.holders(_group respool.groups, _fence boolean)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    _ids bigint[];
    _names text[];
BEGIN
    PERFORM FROM respool.members WHERE group_id = _group.id AND _fence ORDER BY id FOR UPDATE;
    PERFORM respool.evict_expired(_group);
    _ids := respool.holder_ids(_group.id);
    _names := ARRAY(SELECT name FROM respool.members WHERE id = ANY (_ids) ORDER BY name);
    IF _fence AND _ids <> '{}' THEN
        PERFORM respool.evict(_group, _ids, _cleanly => false);
    END IF;
    RETURN _names;
END
$$;

-- A member leaves the group, `_cleanly` if it has committed all that it did. Locks the group.
CREATE OR REPLACE FUNCTION respool.leave(_group_id integer, _member_id bigint, _cleanly boolean)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _group respool.groups;
BEGIN
    PERFORM respool.notice_fork(stream_id) FROM respool.groups WHERE id = _group_id;
    SELECT * INTO _group FROM respool.groups WHERE id = _group_id FOR NO KEY UPDATE;
    PERFORM respool.evict(_group, ARRAY[id], _cleanly) FROM respool.members WHERE id = _member_id AND group_id = _group.id;
END
$$;
CALL respool.allow('leave', '{consumer}');

-- A member that has only its jobs left to finish gives its part of the shares to the others. Locks the group.
CREATE OR REPLACE FUNCTION respool.begin_leaving(_group_id integer, _member_id bigint)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _group respool.groups;
    _worked_by_jobs boolean;
BEGIN
    SELECT * INTO _group FROM respool.groups WHERE id = _group_id FOR NO KEY UPDATE;
    _worked_by_jobs := respool.works_by_jobs(_group);
    UPDATE respool.members SET is_leaving = true WHERE id = _member_id AND group_id = _group.id AND NOT is_leaving;
    IF FOUND THEN
        PERFORM respool.hand_back(_group_id, _member_id), respool.rebalance(_group_id, _worked_by_jobs);
    END IF;
END
$$;
CALL respool.allow('begin_leaving', '{consumer}');

-- What a lease's holder may have run since its last commit, besides its jobs. A member in SQL has its
-- open batch, and one of a one-way group commits its reach beforehand. Any other has only a bound.
CREATE OR REPLACE FUNCTION respool.in_hand(_lease respool.leases)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    _batch respool.batches := respool.latest_batch(_lease.member_id);
    _latest respool.progress := respool.latest_progress(_lease.group_id, _lease.share);
    _ids int8multirange;
BEGIN
    IF NOT _batch.is_committed THEN
        _ids := (SELECT range_agg(int8range(id, id + 1)) FROM unnest(respool.open_items(_batch)) WHERE share = _lease.share);
    ELSIF _lease.in_flight = 0 THEN
        _ids := CASE WHEN _latest.epoch = _lease.epoch THEN _latest.reach END;
    ELSE
        SELECT respool.span(_latest.position, respool.id_after(
                stream_id, _lease.share, _latest.position, _lease.in_flight, respool.filter_of_group(g)))
            - respool.passed_of(_lease) - respool.row_ids(_lease.group_id, _lease.share, _latest.position, 'dead', 'discarded')
            + respool.row_ids(_lease.group_id, _lease.share, 0, 'waiting', 'retrying')
        INTO _ids FROM respool.groups g WHERE id = _lease.group_id;
    END IF;
    IF _ids IS NULL THEN
        RETURN '{}';
    END IF;
    RETURN _ids - (SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM respool.taken_jobs(_lease.group_id));
END
$$;

-- A stop with a barrier lets the members go on, up to that id.
CREATE OR REPLACE FUNCTION respool.barrier_of(_group respool.groups) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN _group.stop_token IS NOT NULL THEN _group.barrier END
$$;

CREATE OR REPLACE FUNCTION respool.is_stopped(_group respool.groups) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT _group.stop_token IS NOT NULL AND _group.barrier IS NULL
$$;

-- Also refuses wherever the stream is not the primary.
CREATE OR REPLACE FUNCTION respool.refuse_during_move(_group respool.groups)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.admit_change(_group.stream_id);
    SELECT respool.fail('move_in_progress',
        format('group "%s" is being moved', _group.name), 'Wait for that move to end.')
    WHERE _group.stop_token IS NOT NULL
$$;
