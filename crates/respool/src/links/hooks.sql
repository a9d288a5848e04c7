-- All that the earlier folders ask of windows and standbys. They call nothing else in `links`, and
-- read none of its tables. On the paths of producing and reading, a stream that is not `is_linked`
-- skips these calls.


-- Streams: which names are taken, and what may change.

-- Raises for the name of a stream that was retired, or that lives in another database.
CREATE OR REPLACE FUNCTION respool.refuse_former_name(_stream text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.refuse_retired(_stream), respool.refuse_departed(_stream)
$$;

CREATE OR REPLACE FUNCTION respool.begin_as_primary(_stream_id integer) RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.roles (stream_id) VALUES (_stream_id);
    INSERT INTO respool.replacements (stream_id) VALUES (_stream_id);
    SELECT respool.store_lineage(_stream_id);
$$;

-- Raises unless the stream takes new groups, changes to them, and moves.
CREATE OR REPLACE FUNCTION respool.admit_change(_stream_id integer) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.require_primary(respool.copy_by_id(_stream_id))
$$;

-- A standby gets its settings from the mirror, but may have a retention of its own.
CREATE OR REPLACE FUNCTION respool.admit_settings(_stream_id integer, _changes jsonb) RETURNS void LANGUAGE sql AS $$
    SELECT respool.require_primary(c) FROM respool.copy_by_id(_stream_id) c
    WHERE role = 'standby' AND _changes - 'retention_ms' - 'retention_bytes' - 'allow_drop_past_committed' <> '{}';
    UPDATE respool.roles SET own_retention = role = 'standby' AND (own_retention OR _changes <> '{}')
    WHERE stream_id = _stream_id;
$$;

-- A deletion must not take the only copy of a message along unawares. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.admit_deletion(_stream_id integer, _accept_loss boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.copy_by_id(_stream_id);
    _stranded bigint := respool.only_here(_copy);
BEGIN
    IF _stranded > 0 AND NOT _accept_loss THEN
        PERFORM respool.fail('loss_not_accepted',
            format('a failover has left %s acknowledged messages of "%s" in this copy alone', _stranded, _copy.name),
            'Recover them on the primary, or accept their loss.');
    ELSIF _copy.twin_id IS NOT NULL THEN
        PERFORM respool.fail_window(format('stream "%s" is in a cut-over', _copy.name), 'Retire or abort that first.');
    END IF;
    PERFORM respool.note_departure(_stream_id), respool.note_deletion(_copy);
END
$$;


-- Writes: may this one go in, and where else does it go?

-- Raises unless the stream takes producers. Names the caller, if a window keeps track of writers.
-- Definer rights, since a producer has none on these tables.
CREATE OR REPLACE FUNCTION respool.admit_write(_stream_id integer)
RETURNS text LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _copy respool.copies := respool.copy_by_id(_stream_id);
BEGIN
    PERFORM respool.require_closed_definers();
    PERFORM respool.require_primary(_copy), respool.require_writable(_stream_id);
    RETURN CASE WHEN _copy.twin_id IS NOT NULL THEN respool.who() END;
END
$$;
CALL respool.allow('admit_write', '{producer, operator}');

CREATE OR REPLACE FUNCTION respool.note_write(_stream_id integer, _writer text) RETURNS void LANGUAGE sql AS $$
    SELECT respool.note_use(_stream_id, 'write', _writer, clock_timestamp()) WHERE _writer IS NOT NULL
$$;

-- A read-only transaction cannot leave a trace. Definer rights, since a reader has none on the table.
CREATE OR REPLACE FUNCTION respool.note_read(_stream_id integer)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM respool.require_closed_definers();
    IF current_setting('transaction_read_only') = 'off'
        AND EXISTS (SELECT FROM respool.windows WHERE old_id = _stream_id)
    THEN
        PERFORM respool.note_use(_stream_id, 'read', respool.who(), clock_timestamp());
    END IF;
END
$$;
CALL respool.allow('note_read', '{consumer, operator}');

-- The streams that are locked and drained with this one, itself included.
CREATE OR REPLACE FUNCTION respool.written_together(_stream respool.streams) RETURNS integer[] LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN _stream.is_linked THEN respool.streams_of_window(_stream.id) ELSE ARRAY[_stream.id] END
$$;

-- A stream's id, and its twin's if ids mean the same there.
CREATE OR REPLACE FUNCTION respool.sharing_ids(_stream_id integer) RETURNS integer[] LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT ARRAY[old_id, new_id] FROM respool.window_of(_stream_id) WHERE mode = 'paired'), ARRAY[_stream_id])
$$;

-- Whether a recovery may yet bring delayed messages.
CREATE OR REPLACE FUNCTION respool.may_get_older_delays(_stream_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM respool.forks f WHERE stream_id = ANY (respool.sharing_ids(_stream_id)) AND respool.awaits_recovery(f))
$$;

-- The streams whose idempotency keys, and so whose delayed messages, are this one's too.
CREATE OR REPLACE FUNCTION respool.sharing_keys(_stream respool.streams) RETURNS integer[] LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN _stream.is_linked AND (respool.window_of(_stream.id)).mode <> 'unpaired'
                THEN respool.streams_of_window(_stream.id) ELSE ARRAY[_stream.id] END
$$;

-- `write_chunks` for a linked stream. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.write_linked(_stream respool.streams, _head respool.heads, _chunks respool.chunks[])
RETURNS respool.heads LANGUAGE sql AS $$
    SELECT respool.publish(_stream, _head, _chunks)
$$;

-- `append_rows` for the inboxes of streams that are written together. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.append_linked_rows(_stream respool.streams, _head respool.heads, _rows respool.inbox[])
RETURNS void LANGUAGE sql AS $$
    SELECT respool.publish_rows(_stream, _head, _rows)
$$;

-- Whether what is produced to the stream may get its ids in another.
CREATE OR REPLACE FUNCTION respool.passes_messages_on(_stream_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT (respool.window_of(_stream_id)).mode IS NOT DISTINCT FROM 'queue'
$$;


-- Delays: who fires them, and where?

-- `next_firing` for a linked stream. Only a primary fires.
CREATE OR REPLACE FUNCTION respool.next_linked_firing(_stream_id integer) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT nullif(min((respool.head_of(id)).next_due), 'infinity')
            FROM unnest(respool.streams_of_window(_stream_id)) id
            HAVING bool_and((SELECT role = 'primary' FROM respool.roles WHERE stream_id = id)) AND current_setting('transaction_read_only') = 'off');
END
$$;

-- Hands what is due by `_now` to the stream that has replaced this one, if there is one. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.passes_delays_on(_stream_id integer, _now timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _window respool.windows := respool.window_of(_stream_id);
BEGIN
    IF (_window.old_id = _stream_id AND _window.state = 'closed' AND _window.mode <> 'unpaired') IS NOT TRUE THEN
        RETURN false;
    END IF;
    PERFORM respool.hand_delays_over(_window, _stream_id, _now);
    RETURN true;
END
$$;

-- Whether a recovery or a mirror may still need the rows that ended at `_time`.
CREATE OR REPLACE FUNCTION respool.keeps_ended_delays(_stream_id integer, _time timestamptz) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM respool.roles WHERE stream_id = _stream_id AND role IN ('sealed', 'former'))
        OR EXISTS (SELECT FROM respool.forks f WHERE stream_id = _stream_id AND respool.awaits_recovery(f) AND at < _time)
        OR EXISTS (SELECT FROM respool.noticed_forks WHERE stream_id = _stream_id AND at < _time)
        OR EXISTS (SELECT FROM respool.mirrors WHERE stream_id = _stream_id AND at < _time + interval '1 hour')
$$;


-- Forks: has the database gone back in time?

-- A row, if the server has started since the stream was last looked at. It is inlined into its query.
CREATE OR REPLACE FUNCTION respool.unnoticed_start(_stream_id integer) RETURNS SETOF boolean LANGUAGE sql STABLE AS $$
    SELECT true FROM respool.lineages WHERE stream_id = _stream_id AND server IS DISTINCT FROM respool.server_identity()
$$;

-- What every append, claim and commit does first. Once after each start of the server it takes the
-- stream lock, so it comes before any other lock.
CREATE OR REPLACE FUNCTION respool.notice_fork(_stream_id integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies;
BEGIN
    PERFORM FROM respool.unnoticed_start(_stream_id);
    IF FOUND AND (SELECT role FROM respool.roles WHERE stream_id = _stream_id) = 'primary' THEN
        _copy := respool.lock_copy((respool.stream_by_id(_stream_id)).name);
        PERFORM respool.note_fork(c, respool.lineage_change(c.id))
        FROM respool.copies c JOIN respool.lineages l ON l.stream_id = c.id
        WHERE c.id IN (_copy.id, _copy.twin_id) AND c.role = 'primary'
          AND l.server IS DISTINCT FROM respool.server_identity();
        PERFORM respool.fire_in_doubt(_copy.id) WHERE (respool.noticed_fork(_copy.id)).server = respool.server_identity();
    END IF;
END
$$;

-- For those who cannot take the stream lock to notice.
CREATE OR REPLACE FUNCTION respool.refuse_unnoticed_fork(_stream_id integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _change text := respool.lineage_change(_stream_id);
BEGIN
    IF _change IS NOT NULL THEN
        PERFORM respool.fail_forked(name, _change) FROM respool.stream_by_id(_stream_id) s
        WHERE respool.is_fork(s, _change);
    END IF;
END
$$;

-- Whether the database has lost an append that a member read, or a commit that it made. That is
-- a fork whatever the lineage and the policies say. Then it locks the stream and its groups.
CREATE OR REPLACE FUNCTION respool.has_forked(_stream text, _group_id integer, _mark jsonb, _commit jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _made respool.progress := jsonb_populate_record(NULL::respool.progress, _commit);
    _copy respool.copies;
BEGIN
    -- A failback replaces the groups, and cuts the log on purpose.
    IF NOT EXISTS (SELECT FROM respool.groups WHERE id = _group_id) THEN
        RETURN false;
    END IF;
    BEGIN
        PERFORM respool.verify_mark(_mark);
        IF _commit IS NULL OR EXISTS (
            SELECT FROM respool.progress WHERE group_id = _group_id AND share = _made.share
              AND (epoch, seq) >= (_made.epoch, _made.seq))
        THEN
            RETURN false;
        END IF;
    EXCEPTION WHEN SQLSTATE 'RS000' THEN
        NULL;
    END;

    PERFORM respool.notice_fork((respool.lock_copy(_stream)).id);
    _copy := respool.find_copy(_stream);
    IF _copy.role = 'primary' AND (respool.noticed_fork(_copy.id)).server IS DISTINCT FROM respool.server_identity()
        AND NOT EXISTS (SELECT FROM respool.forks WHERE stream_id = _copy.id AND server = respool.server_identity())
    THEN
        PERFORM respool.note_fork(_copy, 'restored');
        PERFORM respool.fire_in_doubt(_copy.id);
    END IF;
    RETURN true;
END
$$;
CALL respool.allow('has_forked', '{consumer}');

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
        lives_in = CASE WHEN external IS NULL THEN respool.home_elsewhere(stream_id, name) END,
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

-- False for a group that only stands in for one on the other stream of a window.
CREATE OR REPLACE FUNCTION respool.lives_here(_group respool.groups) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT _group.lives_in IS NULL
$$;

CREATE OR REPLACE FUNCTION respool.fail_group_moved(_group text, _home text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('group_moved',
        format('group "%s" reads stream "%s", not this one', _group, _home), format('Use "%s" instead.', _home))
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
    -- On the new stream of a window, members wait for their group's move.
    SELECT respool.require_home(_group) WHERE (respool.window_of(_group.stream_id)).new_id IS DISTINCT FROM _group.stream_id;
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


-- Moves.

-- Raises unless the group may be moved here. A failover's move ends the group's wait, and gets the
-- term that it belongs to. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.admit_move(_group respool.groups, _kind text) RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.admit_change(_group.stream_id), respool.refuse_unnoticed_fork(_group.stream_id);
    IF _kind <> 'failover' THEN
        RETURN NULL;
    ELSIF NOT _group.awaits_failover THEN
        PERFORM respool.fail('plan_stale', format('group "%s" has been placed already', _group.name),
            'Nothing was applied. Plan the move again.');
    END IF;
    UPDATE respool.groups SET awaits_failover = false WHERE id = _group.id;
    RETURN (SELECT term FROM respool.roles WHERE stream_id = _group.stream_id);
END
$$;

-- Ends a move in another stream. Needs the stream lock and the group's.
CREATE OR REPLACE FUNCTION respool.transfer_group(_group respool.groups, _transfer jsonb, _client text)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.hand_group_over(_group, _transfer, _client)
$$;


-- Erasure: where else are the messages?

CREATE OR REPLACE FUNCTION respool.term_of(_stream_id integer) RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT term FROM respool.roles WHERE stream_id = _stream_id
$$;

-- The streams of its window, the old one first, and those that an aborted window has left with copies.
CREATE OR REPLACE FUNCTION respool.holding_copies(_stream_id integer) RETURNS integer[] LANGUAGE sql STABLE AS $$
    SELECT ids || ARRAY(
        SELECT stream_id FROM respool.replacements WHERE stream_id <> ALL (ids)
          AND replaced_by IN (SELECT name FROM respool.streams WHERE id = ANY (ids)) ORDER BY stream_id)
    FROM respool.streams_of_window(_stream_id) ids
$$;

-- A backfill must not bring a window's new stream what the old one still has. So that waits for the old
-- one's erasure, and for the page that a backfill has in hand.
CREATE OR REPLACE FUNCTION respool.may_erase(_stream_id integer, _uid uuid) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _old_id integer := (SELECT old_id FROM respool.windows WHERE new_id = _stream_id);
BEGIN
    IF EXISTS (SELECT FROM respool.erasures WHERE stream_id = _old_id AND uid = _uid AND seq IS NULL AND is_original) THEN
        RETURN false;
    END IF;
    PERFORM pg_advisory_xact_lock('respool.windows'::regclass::oid::integer, hashtext(name)) FROM respool.streams WHERE id = _old_id;
    RETURN true;
END
$$;

-- A conversion's error may quote the payload.
CREATE OR REPLACE FUNCTION respool.forget_in_links(_stream_id integer, _ids bigint[]) RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.rejects WHERE stream_id = _stream_id AND id = ANY (_ids)
$$;

-- Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.erase_in_links(_log respool.streams, _erasure respool.erasures) RETURNS void LANGUAGE sql AS $$
    SELECT respool.erase_set_aside(_log, _erasure)
$$;

-- The standbys that are not known to have finished the erasure that is number `_seq` here.
CREATE OR REPLACE FUNCTION respool.standbys_to_erase(_stream_id integer, _seq bigint) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT standby FROM respool.mirrors WHERE stream_id = _stream_id AND coalesce(erasures_done < _seq, true) ORDER BY 1)
$$;

-- The oldest erasure that a standby has not finished.
CREATE OR REPLACE FUNCTION respool.oldest_unerased(_stream_id integer) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('standby', m.standby, 'since', e.at)
    FROM respool.mirrors m JOIN respool.erasures e ON e.stream_id = m.stream_id AND e.seq = m.erasures_done + 1
    WHERE m.stream_id = _stream_id ORDER BY e.at LIMIT 1
$$;


-- Retention: what holds it back?

-- The two streams of a window must keep the same messages, and an old primary those that it may have to give.
CREATE OR REPLACE FUNCTION respool.may_compact(_stream_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT role = 'primary' AND twin_id IS NULL AND noticed_change IS NULL FROM respool.copy_by_id(_stream_id)
$$;

-- The oldest id that each mirror has not copied.
CREATE OR REPLACE FUNCTION respool.link_holds(_stream_id integer)
RETURNS TABLE (mirror text, id bigint) LANGUAGE sql STABLE AS $$
    SELECT standby, copied_to FROM respool.mirrors WHERE stream_id = _stream_id
$$;

-- Where the history begins that a backfill owes to a group; NULL if it owes none.
CREATE OR REPLACE FUNCTION respool.owed_history_from(_group respool.groups) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT begun_at FROM respool.replacements WHERE stream_id = _group.stream_id AND respool.awaits_history(_group)
$$;

-- Nothing holds back a standby with a retention of its own, or a former primary that is spent.
CREATE OR REPLACE FUNCTION respool.ignores_holds(_stream_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT CASE role WHEN 'primary' THEN false WHEN 'standby' THEN own_retention
                ELSE respool.is_spent(respool.copy_by_id(_stream_id)) END
    FROM respool.roles WHERE stream_id = _stream_id
$$;

-- The ids that the floor must not pass, whatever the settings allow, each with its reason in words.
CREATE OR REPLACE FUNCTION respool.firm_holds(_stream_id integer)
RETURNS TABLE (id bigint, reason text) LANGUAGE sql STABLE AS $$
    SELECT hold.* FROM respool.copy_by_id(_stream_id) c, respool.window_of(c.id) w, LATERAL (VALUES
        (CASE WHEN c.role IN ('sealed', 'former') AND NOT respool.is_spent(c) THEN c.floor END,
         'a recovery or a failback, as this was the primary'),
        -- It needs both floors to stand still.
        (CASE WHEN w.backfilling THEN c.floor END, 'a backfill'),
        -- A reopening needs what the old stream has missed.
        (CASE WHEN w.mode = 'paired' AND w.state = 'closed' AND w.new_id = c.id
               AND statement_timestamp() < respool.quiet_until(w) THEN (respool.head_of(w.old_id)).next_id END,
         'the quiet period of a cut-over, in which it can be reopened'),
        -- A queue's failback copies from the fork on, and no mirror holds that until the old primary is back.
        ((SELECT min(cut_id) FROM respool.forks f
          WHERE c.kind = 'queue' AND c.role = 'primary' AND NOT (c.stream).allow_drop_past_committed
            AND f.stream_id = c.id AND f.kind <> 'replica' AND cut_id >= c.floor
            AND at > statement_timestamp() - respool.millis((c.stream).undo_window_ms)
            AND NOT EXISTS (SELECT FROM respool.mirrors WHERE stream_id = c.id)),
         'a failback, until the undo window ends'),
        -- A group can be rewound to whatever the primary retains, and must find that here too.
        (CASE WHEN c.role = 'standby' AND NOT c.own_retention
              THEN coalesce((SELECT primary_floor FROM respool.standbys WHERE stream_id = c.id), c.floor) END,
         'its primary')) AS hold (id, reason)
    WHERE hold.id IS NOT NULL
$$;

-- Deletes a bounded amount of old bookkeeping, and never waits. Says whether there may be more.
CREATE OR REPLACE FUNCTION respool.prune_links() RETURNS boolean LANGUAGE sql AS $$
    DELETE FROM respool.uses WHERE ctid = ANY (ARRAY(
        SELECT u.ctid FROM respool.uses u WHERE at < (
            SELECT max(at) FROM respool.uses WHERE (stream_id, kind, who) = (u.stream_id, u.kind, u.who))
        LIMIT 10000 FOR UPDATE SKIP LOCKED));
    -- A conversion's error may quote the payload.
    UPDATE respool.rejects SET error = '(erased)' WHERE ctid = ANY (ARRAY(
        SELECT r.ctid FROM respool.windows w JOIN respool.streams s ON s.id IN (w.old_id, w.new_id), LATERAL (
            SELECT ctid FROM respool.rejects WHERE stream_id = s.id AND id < s.floor AND error <> '(erased)'
            FOR UPDATE SKIP LOCKED) r LIMIT 100000));
    SELECT bool_or(has_more) FROM (VALUES (respool.erase_stranded()), (respool.erase_released_rows())) AS steps (has_more);
$$;
