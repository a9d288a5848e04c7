-- Reading where a group stands on one share.

-- By (epoch, sequence), never by time or insertion order: a newer epoch always wins.
CREATE OR REPLACE FUNCTION respool.position_of(_group_id integer, _share integer)
RETURNS bigint LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT position FROM respool.progress WHERE group_id = _group_id AND share = _share
            ORDER BY epoch DESC, seq DESC LIMIT 1);
END
$$;

-- `unnest` is in the select list, as in FROM it would fill a store of its own for every row.
CREATE OR REPLACE FUNCTION respool.handled_of(
    _group_id integer, _share integer, _since_era bigint DEFAULT 0)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(ids), '{}') FROM (
        SELECT unnest(handled) FROM respool.progress
        WHERE group_id = _group_id AND share = _share AND era >= _since_era) AS commits (ids)
$$;

-- The ids, from `_from` on, of the delivery rows in `_states` that still stand in for the log.
CREATE OR REPLACE FUNCTION respool.row_ids(
    _group_id integer, _share integer, _from bigint, VARIADIC _states text[])
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM respool.deliveries
    WHERE group_id = _group_id AND share = _share AND state = ANY (_states) AND id >= _from
      AND closed_by IS NULL AND state <> 'succeeded'
$$;

-- The dead letter at which a strict group's share stands still, if there is one.
CREATE OR REPLACE FUNCTION respool.halted_at(_group respool.groups, _share integer)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT min(id) FROM respool.deliveries
    WHERE _group.settings ->> 'ordering' = 'strict'
      AND group_id = _group.id AND share = _share AND state = 'dead' AND closed_by IS NULL
$$;

-- Stores a position that no member committed, in an epoch of its own. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.place_share(
    _group respool.groups, _share integer, _position bigint, _handled int8multirange DEFAULT '{}')
RETURNS void LANGUAGE sql AS $$
    WITH fenced AS (
        UPDATE respool.leases SET epoch = epoch + 1, token = respool.new_token(), member_id = NULL
        WHERE group_id = _group.id AND share = _share RETURNING epoch)
    INSERT INTO respool.progress (group_id, share, epoch, seq, era, position, handled)
    SELECT _group.id, _share, epoch, 0, _group.era, _position, _handled FROM fenced
$$;

CREATE OR REPLACE FUNCTION respool.actor(_client text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('%s (role %s)', _client, session_user)
$$;

-- Moves are numbered within their group, so that a copy keeps the numbers. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.next_move(_group_id integer) RETURNS bigint LANGUAGE sql AS $$
    SELECT coalesce(max(id), 0) + 1 FROM respool.moves WHERE group_id = _group_id
$$;
