-- Deletes a group that has no live member. Locks the stream, the group, then its leases.
CREATE OR REPLACE FUNCTION respool.delete_group(_stream text, _group text, _accept_loss boolean)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
    _found respool.groups := respool.lock_group(_stream, _group);
    _held bigint := respool.held_count(_found.id);
BEGIN
    PERFORM respool.refuse_live_members(_found, 'Stop them first.');
    IF _held > 0 AND NOT _accept_loss AND _log.kind = 'log' AND _log.role = 'primary' AND _found.lives_in IS NULL THEN
        PERFORM respool.fail('loss_not_accepted',
            format('group "%s" holds %s messages whose effects may never have happened', _group, _held),
            'Decide on them with `respool effects`, or give them up with --accept-loss.');
    END IF;
    PERFORM respool.drop_group(_found);
    -- Its twin in a window would otherwise wait for it, or point to it, for good.
    PERFORM respool.delete_group(s.name, g.name, _accept_loss)
    FROM respool.streams s JOIN respool.groups g ON g.stream_id = s.id
    WHERE s.twin_id = _found.stream_id AND g.name = _group AND g.lives_in = _stream;
END
$$;

-- Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.drop_group(_group respool.groups) RETURNS void LANGUAGE sql AS $$
    SELECT FROM respool.groups WHERE id = _group.id FOR UPDATE;
    SELECT FROM respool.leases WHERE group_id = _group.id ORDER BY share FOR UPDATE;
    UPDATE respool.streams s SET settled_before = respool.readable_from(s)
    WHERE id = _group.stream_id AND kind = 'queue' AND role <> 'standby';
    SELECT respool.leave_jobs(_group) FROM respool.streams
    WHERE id = _group.stream_id AND kind = 'queue' AND role <> 'standby' AND _group.external IS NULL;
    DELETE FROM respool.leases WHERE group_id = _group.id;
    DELETE FROM respool.progress WHERE group_id = _group.id;
    DELETE FROM respool.policies WHERE stream_id = _group.stream_id AND "group" = _group.name;
    DELETE FROM respool.groups WHERE id = _group.id;
$$;

CREATE OR REPLACE FUNCTION respool.refuse_live_members(_group respool.groups, _next_step text)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.fail('group_is_live',
        format('group "%s" has live members: %s', _group.name, string_agg(name, ', ')), _next_step)
    FROM respool.members WHERE group_id = _group.id AND expires_at > clock_timestamp()
    HAVING count(*) > 0
$$;
