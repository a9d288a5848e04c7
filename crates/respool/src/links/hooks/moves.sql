-- Moves: may this one be made here, and where does it end?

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
