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
CREATE OR REPLACE FUNCTION respool.reap(_group respool.groups)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- A locked row is being renewed.
    _expired bigint[] := ARRAY(
        SELECT id FROM respool.members WHERE group_id = _group.id AND expires_at < clock_timestamp()
        FOR UPDATE SKIP LOCKED);
BEGIN
    PERFORM respool.hand_back(_group.id, m.id) FROM respool.members m
    WHERE m.group_id = _group.id AND CASE
        WHEN m.claim IS NOT NULL
            AND (m.id = ANY (_expired) OR (m.claim ->> 'generation')::bigint <> _group.generation)
        THEN NOT respool.is_open(respool.latest_batch(m.id)) END;
    IF cardinality(_expired) > 0 THEN
        PERFORM respool.note_deaths(_group, _expired);
        PERFORM respool.evict(_group.id, _expired);
    END IF;
    UPDATE respool.groups SET stop_token = NULL, stop_expires_at = NULL, generation = generation + 1
    WHERE id = _group.id AND stop_expires_at < clock_timestamp();
END
$$;

-- Names the members that still hold a share. With `_fence`, cuts them off.
CREATE OR REPLACE FUNCTION respool.holders(_group respool.groups, _fence boolean)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    _ids bigint[];
    _names text[];
BEGIN
    PERFORM respool.reap(_group);
    SELECT array_agg(id), array_agg(name ORDER BY name) INTO _ids, _names FROM respool.members
    WHERE id IN (SELECT member_id FROM respool.leases WHERE group_id = _group.id);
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
