-- Reading where a group stands on one share.

-- By (epoch, sequence), never by time or insertion order: a newer epoch always wins.
CREATE OR REPLACE FUNCTION respool.position_of(_group_id integer, _share integer)
RETURNS bigint LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT position FROM respool.progress WHERE group_id = _group_id AND share = _share
            ORDER BY epoch DESC, seq DESC LIMIT 1);
END
$$;

CREATE OR REPLACE FUNCTION respool.latest_progress(_group_id integer, _share integer)
RETURNS respool.progress LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT p FROM respool.progress p WHERE group_id = _group_id AND share = _share ORDER BY epoch DESC, seq DESC LIMIT 1);
END
$$;

-- `unnest` is in the select list, as in FROM it would fill a store of its own for every row.
CREATE OR REPLACE FUNCTION respool.handled_since(_group_id integer, _share integer, _latest_move bigint)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(ids), '{}') FROM (
        SELECT unnest(handled) FROM respool.progress
        WHERE group_id = _group_id AND share = _share AND latest_move >= _latest_move) AS commits (ids)
$$;

-- The ids at or after the position that will not arrive: those that the group had passed in the
-- stream that it came from, and successes that lay behind a slower message.
CREATE OR REPLACE FUNCTION respool.passed_of(_lease respool.leases)
RETURNS int8multirange LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
BEGIN
    RETURN _lease.passed + coalesce((
        SELECT ahead FROM respool.progress WHERE group_id = _lease.group_id AND share = _lease.share
        ORDER BY epoch DESC, seq DESC LIMIT 1), '{}');
END
$$;

-- A lease with its sets as they stand now. They are stored as of the latest move, since a row that
-- changed with every commit would slow down under a pinned vacuum horizon. Between two moves an id
-- has its effect at most once, so a success with effects on also ends its uncertainty.
CREATE OR REPLACE FUNCTION respool.place_of(_lease respool.leases)
RETURNS respool.leases LANGUAGE plpgsql STABLE AS $$
DECLARE
    _latest_move bigint := (SELECT latest_move FROM respool.groups WHERE id = _lease.group_id);
    _handled int8multirange;
    _acted int8multirange;
    _has_without boolean;
BEGIN
    SELECT coalesce(range_agg(ids), '{}'), bool_or(is_without) INTO _handled, _has_without FROM (
        SELECT unnest(handled), NOT isempty(without_effects) FROM respool.progress
        WHERE group_id = _lease.group_id AND share = _lease.share AND latest_move >= _latest_move) AS commits (ids, is_without);
    _acted := _handled;
    IF _has_without THEN
        SELECT coalesce(range_agg(ids), '{}') INTO _acted FROM (
            SELECT unnest(handled - without_effects) FROM respool.progress
            WHERE group_id = _lease.group_id AND share = _lease.share AND latest_move >= _latest_move) AS commits (ids);
    END IF;
    _lease.handled := _lease.handled + _handled;
    _lease.done := _lease.done + _acted;
    _lease.interrupted := _lease.interrupted - _acted;
    _lease.doubted := _lease.doubted - _acted;
    _lease.passed := respool.passed_of(_lease);
    RETURN _lease;
END
$$;

-- Stores a position that no member committed, in an epoch of its own. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.place_share(_group respool.groups, _share integer, _position bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.unstage(_group.id);
    WITH fenced AS (
        UPDATE respool.leases l
        SET epoch = epoch + 1, token = respool.new_token(), member_id = NULL, passed = respool.passed_of(l)
        WHERE group_id = _group.id AND share = _share RETURNING epoch)
    INSERT INTO respool.progress (group_id, share, epoch, seq, latest_move, position)
    SELECT _group.id, _share, epoch, 0, _group.latest_move, _position FROM fenced
$$;

CREATE OR REPLACE FUNCTION respool.actor(_client text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('%s (role %s)', _client, session_user)
$$;

-- Moves are numbered within their group, so that a copy keeps the numbers. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.next_move(_group_id integer) RETURNS bigint LANGUAGE sql AS $$
    SELECT coalesce(max(id), 0) + 1 FROM respool.moves WHERE group_id = _group_id
$$;

-- The ids that can still reach a handler: from the log, by a retry or by a redrive.
CREATE OR REPLACE FUNCTION respool.coming(_place respool.leases)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT respool.span(respool.position_of(_place.group_id, _place.share), 9223372036854775807)
        - _place.passed - respool.row_ids(_place.group_id, _place.share, 0, 'discarded')
        + respool.row_ids(_place.group_id, _place.share, 0, 'waiting', 'retrying', 'dead')
$$;
