-- Groups: where does this one live, and may it run?

-- Raises if an unknown group may only be waiting for the mirror. A client may still ask an old
-- primary, whose groups go when it becomes a standby. A member waits on any standby.
CREATE OR REPLACE FUNCTION respool.refuse_uncopied_group(_stream_id integer, _group text, _for_member boolean)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail_uncopied(_group) FROM respool.roles JOIN respool.standbys USING (stream_id)
    WHERE stream_id = _stream_id AND role = 'standby' AND (_for_member OR copied_at IS NULL)
      AND NOT EXISTS (SELECT FROM respool.groups WHERE stream_id = _stream_id AND name = _group);
    -- The group's cut-over was lost with a primary.
    SELECT respool.fail_group_moved(_group, home) FROM respool.home_elsewhere(_stream_id, _group) home
    WHERE _for_member AND home IS NOT NULL
      AND NOT EXISTS (SELECT FROM respool.groups WHERE stream_id = _stream_id AND name = _group);
$$;

-- Completes a new group that has no leases yet, or raises. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.admit_group(_group respool.groups, _starts_at_earliest boolean)
RETURNS respool.groups LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.copy_by_id(_group.stream_id);
BEGIN
    UPDATE respool.groups SET
        settings = respool.inherit_effects(stream_id, settings),
        lives_in = CASE WHEN external IS NULL THEN coalesce(respool.home_elsewhere(stream_id, name), respool.home_in_kafka(stream_id, name)) END,
        earliest_id = CASE WHEN external IS NULL AND _starts_at_earliest THEN coalesce(_copy.begun_at, 1) END
    WHERE id = _group.id RETURNING * INTO _group;
    IF _group.lives_in IS NULL AND _copy.replaced_by IS NOT NULL AND _copy.kind = 'log' THEN
        PERFORM respool.fail_replaced(_copy.name, _copy.replaced_by);
    ELSIF _group.lives_in IS NULL AND _group.earliest_id IS NOT NULL
        AND EXISTS (SELECT FROM respool.windows WHERE new_id = _copy.id AND backfilling)
    THEN
        PERFORM respool.fail_window(format('the history of "%s" is still being backfilled', _copy.name),
            'Wait for that to end, or give the group a later start.');
    END IF;
    RETURN _group;
END
$$;

-- The ids that a lost primary may have run: until it is compared, or for good.
CREATE OR REPLACE FUNCTION respool.unsure_since_forks(_stream_id integer, OUT doubted int8multirange, OUT interrupted int8multirange)
LANGUAGE sql STABLE AS $$
    SELECT respool.span(1, respool.doubt_bound(_stream_id)), respool.span(1, (
        SELECT max(doubt_to) FROM respool.forks WHERE stream_id = _stream_id AND state = 'given-up'))
$$;

-- A queue's jobs are for whichever group it has, and a lost primary may have had one that no copy
-- shows. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.doubt_first_group(_group respool.groups) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.leases SET
        doubted = unsure.doubted - done, interrupted = unsure.interrupted - done
    FROM respool.unsure_since_forks(_group.stream_id) unsure WHERE group_id = _group.id;
    SELECT respool.guard_effects(group_id, share, '{}') FROM respool.leases
    WHERE group_id = _group.id AND _group.settings ->> 'effects' = 'one-way';
$$;

-- False for a group that only stands in for one on the other stream of a window, or in Kafka.
CREATE OR REPLACE FUNCTION respool.lives_here(_group respool.groups) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT _group.lives_in IS NULL
$$;

CREATE OR REPLACE FUNCTION respool.fail_group_moved(_group text, _home text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('group_moved',
        format('group "%s" reads stream "%s", not this one', _group, _home), format('Use "%s" instead.', _home))
    WHERE NOT respool.is_in_kafka(_home);
    SELECT respool.fail('group_moved',
        format('group "%s" reads %s, not this stream', _group, _home), 'Run and move it there, or bring it here first.')
$$;

CREATE OR REPLACE FUNCTION respool.require_home(_group respool.groups)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail_group_moved(_group.name, _group.lives_in) WHERE _group.lives_in IS NOT NULL
$$;

-- The group itself, or the one for which it stands in.
CREATE OR REPLACE FUNCTION respool.home_of(_group respool.groups) RETURNS SETOF respool.groups LANGUAGE sql STABLE AS $$
    SELECT g.* FROM respool.groups g JOIN respool.streams s ON s.id = g.stream_id
    WHERE g.name = _group.name AND g.lives_in IS NULL AND (g.id = _group.id OR s.name = _group.lives_in)
$$;

-- The streams on which a group of this name would wait for it, or point to it, for good.
CREATE OR REPLACE FUNCTION respool.stand_ins(_group respool.groups) RETURNS SETOF text LANGUAGE sql STABLE AS $$
    SELECT c.name FROM respool.copies c JOIN respool.groups g ON g.stream_id = c.id
    WHERE c.twin_id = _group.stream_id AND g.name = _group.name
      AND g.lives_in = (respool.stream_by_id(_group.stream_id)).name
$$;

-- Whether it lives here, and this copy is the primary.
CREATE OR REPLACE FUNCTION respool.is_live(_group respool.groups) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT role = 'primary' AND _group.lives_in IS NULL FROM respool.roles WHERE stream_id = _group.stream_id
$$;

-- On a standby only the mirror writes positions.
CREATE OR REPLACE FUNCTION respool.takes_commits(_stream_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT role <> 'standby' FROM respool.roles WHERE stream_id = _stream_id
$$;

CREATE OR REPLACE FUNCTION respool.keeps_own_place(_group respool.groups) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _group.lives_in IS NULL AND respool.takes_commits(_group.stream_id)
$$;

-- Gives a group what a backfill owes it. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.refresh_linked_group(_group respool.groups) RETURNS void LANGUAGE sql AS $$
    SELECT respool.give_history(_group) WHERE respool.awaits_history(_group)
$$;

-- Raises unless a member may join, if only to wait. Needs the group's lock, which a change of role takes too.
CREATE OR REPLACE FUNCTION respool.admit_member(_group respool.groups) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.require_primary(c) FROM respool.copy_by_id(_group.stream_id) c WHERE role = 'former';
    -- On the new stream of a window, and on one that a topic feeds, members wait for their group's move.
    SELECT respool.require_home(_group) WHERE _group.lives_in IS NOT NULL
      AND (respool.window_of(_group.stream_id)).new_id IS DISTINCT FROM _group.stream_id AND NOT respool.is_expected_from_kafka(_group);
$$;

-- The group once its own policy has placed it, if it waits at a noticed fork. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.apply_waiting_policy(_group respool.groups) RETURNS respool.groups LANGUAGE sql AS $$
    SELECT respool.apply_policy(c, _group) FROM respool.copies c
    WHERE _group.awaits_failover AND id = _group.stream_id AND role = 'primary' AND noticed_change IS NOT NULL;
    SELECT * FROM respool.groups WHERE id = _group.id;
$$;

CREATE OR REPLACE FUNCTION respool.waits_for_failover(_group respool.groups) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _group.awaits_failover OR role <> 'primary' FROM respool.roles WHERE stream_id = _group.stream_id
$$;

-- Whether its members get shares, as far as links go.
CREATE OR REPLACE FUNCTION respool.may_run(_group respool.groups) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _group.lives_in IS NULL AND NOT respool.waits_for_failover(_group) AND NOT respool.awaits_history(_group)
$$;

-- The queue whose last jobs the group's members wait for, so that keys keep their order.
CREATE OR REPLACE FUNCTION respool.awaited_queue(_group respool.groups) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT respool.queue_before(_group.stream_id) WHERE _group.settings ->> 'ordering' <> 'none'
$$;

-- For a group's status.
CREATE OR REPLACE FUNCTION respool.describe_group_links(_group respool.groups) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('role', role, 'awaits_failover', _group.awaits_failover, 'lives_in', _group.lives_in,
        'awaits_queue', respool.awaited_queue(_group))
    FROM respool.roles WHERE stream_id = _group.stream_id
$$;

CREATE OR REPLACE FUNCTION respool.before_redrive(_group respool.groups, _ids bigint[]) RETURNS void LANGUAGE sql AS $$
    SELECT respool.convert_again(_group, _ids) WHERE (respool.window_of(_group.stream_id)).convert IS NOT NULL
$$;

-- For a group that has been deleted.
CREATE OR REPLACE FUNCTION respool.forget_group(_group respool.groups) RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.policies WHERE stream_id = _group.stream_id AND "group" = _group.name
$$;
