-- Deletes a group that has no live member. Locks the stream, the group, then its leases.
CREATE OR REPLACE FUNCTION respool.delete_group(_stream text, _group text, _accept_loss boolean)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
    _found respool.groups := respool.lock_group(_stream, _group);
    _held bigint := respool.held_count(_found.id);
BEGIN
    PERFORM respool.refuse_live_members(_found, 'Stop them first.');
    IF _held > 0 AND NOT _accept_loss AND _log.kind = 'log' AND respool.is_live(_found) THEN
        PERFORM respool.fail('loss_not_accepted',
            format('group "%s" holds %s messages whose effects may never have happened', _group, _held),
            'Release or dismiss them, or accept their loss.');
    END IF;
    PERFORM respool.drop_group(_found);
    PERFORM respool.delete_group(stream, _group, _accept_loss) FROM respool.stand_ins(_found) stream;
END
$$;

-- Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.drop_group(_group respool.groups) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _stream respool.streams := respool.stream_by_id(_group.stream_id);
BEGIN
    PERFORM FROM respool.groups WHERE id = _group.id FOR UPDATE;
    PERFORM respool.evict(_group, array_agg(id), _cleanly => false) FROM respool.members
    WHERE group_id = _group.id HAVING count(*) > 0;
    PERFORM FROM respool.leases WHERE group_id = _group.id ORDER BY share FOR UPDATE;
    IF _stream.kind = 'queue' AND respool.keeps_own_place(_group) THEN
        IF _group.external IS NULL THEN
            PERFORM respool.leave_jobs(_group);
        END IF;
        -- What it has finished stays gone.
        INSERT INTO respool.left_places (stream_id, share, position)
        SELECT _stream.id, n - 1, lowest FROM unnest(respool.readable_from(_stream)) WITH ORDINALITY AS shares (lowest, n)
        ON CONFLICT (stream_id, share) DO UPDATE SET position = excluded.position;
    END IF;
    DELETE FROM respool.leases WHERE group_id = _group.id;
    DELETE FROM respool.progress WHERE group_id = _group.id;
    DELETE FROM respool.groups WHERE id = _group.id;
    PERFORM respool.forget_group(_group);
END
$$;

CREATE OR REPLACE FUNCTION respool.refuse_live_members(_group respool.groups, _next_step text)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.fail('group_is_live',
        format('group "%s" has live members: %s', _group.name, string_agg(name, ', ')), _next_step)
    FROM respool.members WHERE group_id = _group.id AND NOT respool.has_lapsed(expires_at, lease_ms)
    HAVING count(*) > 0
$$;

-- Deletes a stream with its groups. Locks the stream, then each group.
-- Its chunks may be too many for one transaction, and are left to `erase_deleted`.
CREATE OR REPLACE FUNCTION respool.delete_stream(_stream text, _accept_loss boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _stream_id integer := (respool.lock_stream(_stream)).id;
BEGIN
    PERFORM respool.admit_deletion(_stream_id, _accept_loss);
    PERFORM respool.delete_group(_stream, name, _accept_loss => true) FROM respool.groups WHERE stream_id = _stream_id;
    DELETE FROM respool.heads WHERE stream_id = _stream_id;
    DELETE FROM respool.inbox WHERE stream_id = _stream_id;
    DELETE FROM respool.idempotency_keys
    WHERE stream_id = _stream_id AND NOT EXISTS (SELECT FROM respool.streams WHERE key_space = _stream_id);
    DELETE FROM respool.streams WHERE id = _stream_id;
    UPDATE respool.storage SET is_deleted = true WHERE stream_id = _stream_id;
END
$$;
