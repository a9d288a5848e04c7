-- Deletes a group that has no live member. Locks the stream, the group, then its leases.
CREATE OR REPLACE FUNCTION respool.delete_group(_stream text, _group text)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
    _found respool.groups := respool.lock_group(_stream, _group);
BEGIN
    PERFORM respool.refuse_live_members(_found, 'Stop them first.');
    DELETE FROM respool.leases WHERE group_id = _found.id;
    UPDATE respool.streams SET settled_before = respool.readable_from(_log)
    WHERE id = _log.id AND kind = 'queue';
    DELETE FROM respool.progress WHERE group_id = _found.id;
    DELETE FROM respool.groups WHERE id = _found.id;
END
$$;

CREATE OR REPLACE FUNCTION respool.refuse_live_members(_group respool.groups, _next_step text)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.fail('group_is_live',
        format('group "%s" has live members: %s', _group.name, string_agg(name, ', ')), _next_step)
    FROM respool.members WHERE group_id = _group.id AND expires_at > clock_timestamp()
    HAVING count(*) > 0
$$;
