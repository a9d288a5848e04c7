-- Taking shares away from members. All of it needs the group's lock.

-- Frees the leases of `_members`. Changing the key waits for a commit that has passed the fence
-- and refuses every later one, so positions must be read only after this. What a member still had
-- in hand is uncertain from here on.
CREATE OR REPLACE FUNCTION respool.free_leases(_group_id integer, _members bigint[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- In share order, as commits lock them.
    PERFORM FROM respool.leases WHERE group_id = _group_id AND member_id = ANY (_members)
    ORDER BY share FOR UPDATE;
    UPDATE respool.leases l SET
        interrupted = interrupted + (respool.in_hand(l) - effects_off), in_flight = 0,
        member_id = NULL, epoch = epoch + 1, token = respool.new_token(), running = NULL
    WHERE group_id = _group_id AND member_id = ANY (_members);
END
$$;

-- The same for a member that has committed all that it did.
CREATE OR REPLACE FUNCTION respool.hand_back(_group_id integer, _member_id bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.leases SET in_flight = 0 WHERE group_id = _group_id AND member_id = _member_id;
    SELECT respool.free_leases(_group_id, ARRAY[_member_id]);
$$;

CREATE OR REPLACE FUNCTION respool.evict(_group_id integer, _members bigint[])
RETURNS void LANGUAGE sql AS $$
    SELECT respool.free_leases(_group_id, _members);
    DELETE FROM respool.members WHERE id = ANY (_members);
    UPDATE respool.groups SET generation = generation + 1 WHERE id = _group_id;
$$;

-- Evicts expired members and lifts a lapsed stop. It also lets go for a member that consumes from
-- SQL and is between two batches, so that no move or rebalance waits for its next call.
CREATE OR REPLACE FUNCTION respool.evict_expired(_group respool.groups)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- A locked row is being renewed.
    _expired bigint[] := ARRAY(
        SELECT id FROM respool.members WHERE group_id = _group.id AND respool.has_lapsed(expires_at, lease_ms)
        FOR UPDATE SKIP LOCKED);
BEGIN
    PERFORM respool.hand_back(_group.id, m.id) FROM respool.members m
    WHERE m.group_id = _group.id AND CASE
        WHEN m.claim IS NOT NULL
            AND (m.id = ANY (_expired) OR (m.claim ->> 'generation')::bigint <> _group.generation)
        THEN NOT respool.is_uncommitted(respool.latest_batch(m.id)) END;
    IF cardinality(_expired) > 0 THEN
        PERFORM respool.note_deaths(_group, _expired);
        PERFORM respool.evict(_group.id, _expired);
    END IF;
    UPDATE respool.groups SET stop_token = NULL, stop_expires_at = NULL, generation = generation + 1
    WHERE id = _group.id AND respool.has_lapsed(stop_expires_at, 10000);
END
$$;

-- Names the members that still hold a share. With `_fence`, cuts them off.
CREATE OR REPLACE FUNCTION respool.holders(_group respool.groups, _fence boolean)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    _ids bigint[];
    _names text[];
BEGIN
    PERFORM respool.evict_expired(_group);
    SELECT array_agg(id), array_agg(name ORDER BY name) INTO _ids, _names FROM respool.members
    WHERE id = ANY (ARRAY(SELECT member_id FROM respool.leases WHERE group_id = _group.id));
    IF _fence AND _ids IS NOT NULL THEN
        PERFORM respool.evict(_group.id, _ids);
    END IF;
    RETURN coalesce(_names, '{}');
END
$$;

-- A member leaves the group, `_cleanly` if it has committed all that it did. Locks the group.
CREATE OR REPLACE FUNCTION respool.leave(_group_id integer, _member_id bigint, _cleanly boolean)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    PERFORM FROM respool.groups WHERE id = _group_id FOR NO KEY UPDATE;
    PERFORM respool.hand_back(_group_id, _member_id) WHERE _cleanly;
    PERFORM respool.evict(_group_id, ARRAY[_member_id]);
END
$$;
CALL respool.allow('leave', '{consumer}');

CREATE OR REPLACE FUNCTION respool.latest_batch(_member_id bigint)
RETURNS respool.batches LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT b FROM respool.batches b WHERE member_id = _member_id ORDER BY seq DESC LIMIT 1);
END
$$;

CREATE OR REPLACE FUNCTION respool.is_uncommitted(_batch respool.batches)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _batch.id IS NOT NULL AND NOT respool.has_landed(_batch.group_id, _batch.shares)
$$;

-- What a lease's holder may have run since its last commit. A member in SQL has its open batch,
-- and one of a one-way group commits its reach beforehand. Any other has only a bound.
CREATE OR REPLACE FUNCTION respool.in_hand(_lease respool.leases)
RETURNS int8multirange LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
DECLARE
    _batch respool.batches := respool.latest_batch(_lease.member_id);
    _latest respool.progress;
    _end bigint;
BEGIN
    IF respool.is_uncommitted(_batch) THEN
        RETURN (SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM unnest(_batch.items)
                WHERE share = _lease.share AND step = 'run');
    END IF;
    SELECT * INTO _latest FROM respool.progress WHERE group_id = _lease.group_id AND share = _lease.share
    ORDER BY epoch DESC, seq DESC LIMIT 1;
    IF _lease.in_flight = 0 THEN
        RETURN coalesce(CASE WHEN _latest.epoch = _lease.epoch THEN _latest.reach END, '{}');
    END IF;
    SELECT respool.id_after(stream_id, _lease.share, _latest.position, _lease.in_flight) INTO _end
    FROM respool.groups WHERE id = _lease.group_id;
    RETURN respool.span(_latest.position, _end) - respool.passed_of(_lease)
        - respool.row_ids(_lease.group_id, _lease.share, _latest.position, 'dead', 'discarded')
        + respool.row_ids(_lease.group_id, _lease.share, 0, 'waiting', 'retrying');
END
$$;

-- Also refuses wherever the stream is not the primary.
CREATE OR REPLACE FUNCTION respool.refuse_during_move(_group respool.groups)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.admit_change(_group.stream_id);
    SELECT respool.fail('move_in_progress',
        format('group "%s" is being moved', _group.name), 'Wait for that move to end.')
    WHERE _group.stop_token IS NOT NULL
$$;
