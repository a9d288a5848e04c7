-- Retention: raising a stream's floor. `erase.sql` then removes what lies below it.

-- Where the floor would be if nothing held it back, as far as `_at_most`.
CREATE OR REPLACE FUNCTION respool.retention_target(_stream respool.streams, _at_most bigint)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT greatest(_stream.floor, least(_at_most, greatest(
        0,
        CASE WHEN _stream.retention_ms IS NOT NULL THEN
            respool.id_at(_stream, statement_timestamp() - respool.millis(_stream.retention_ms)) END,
        respool.id_by_size(_stream.id, _stream.retention_bytes, _at_most))))
$$;

-- Each group's oldest unread id; the head if it has none. Not its lowest position: that may be
-- an idle share's, and very old.
CREATE OR REPLACE FUNCTION respool.oldest_unread(_stream_id integer)
RETURNS TABLE ("group" text, id bigint) LANGUAGE sql STABLE AS $$
    SELECT g.name, coalesce(
        respool.owed_history_from(g),
        min(respool.next_id(_stream_id, l.share, respool.position_of(g.id, l.share))),
        (respool.head_of(_stream_id)).next_id)
    FROM respool.groups g JOIN respool.leases l ON l.group_id = g.id
    WHERE g.stream_id = _stream_id AND respool.lives_here(g) GROUP BY g.id
$$;

-- The ids that the floor must not pass: what groups have not read or are to get again, what links have not
-- copied, and what an undo would need. On a standby with a retention of its own, nothing holds it back.
CREATE OR REPLACE FUNCTION respool.retention_holds(_stream respool.streams)
RETURNS TABLE ("group" text, id bigint, undo_until timestamptz, mirror text, topic text) LANGUAGE sql STABLE AS $$
    SELECT * FROM (
        SELECT *, NULL::timestamptz, NULL, NULL FROM respool.oldest_unread(_stream.id)
        WHERE NOT _stream.allow_drop_past_committed
        UNION ALL
        SELECT u.*, NULL, NULL, NULL FROM unnest(respool.sharing_ids(_stream.id)) other, respool.oldest_unread(other) u
        WHERE other <> _stream.id AND NOT _stream.allow_drop_past_committed
        UNION ALL
        SELECT NULL, id, NULL, mirror, topic FROM respool.link_holds(_stream.id) WHERE NOT _stream.allow_drop_past_committed
        UNION ALL
        SELECT name, respool.replay_hold(g), NULL, NULL, NULL FROM respool.groups g
        WHERE stream_id = _stream.id AND respool.replay_hold(g) IS NOT NULL AND respool.lives_here(g)
        UNION ALL
        SELECT g.name, m.hold_id, m.hold_until, NULL, NULL
        FROM respool.groups g JOIN respool.moves m ON m.group_id = g.id
        WHERE g.stream_id = _stream.id AND m.hold_id IS NOT NULL AND m.hold_until > statement_timestamp()
    ) holds WHERE NOT respool.ignores_holds(_stream.id)
$$;

CREATE OR REPLACE FUNCTION respool.next_floor(_stream respool.streams)
RETURNS bigint LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _head bigint := (respool.head_of(_stream.id)).next_id;
    _highest bigint;
BEGIN
    IF _stream.kind = 'log' AND respool.retention_target(_stream, _stream.floor + 1) = _stream.floor THEN
        RETURN _stream.floor;
    END IF;
    _highest := least(_head, (SELECT min(id) FROM respool.firm_holds(_stream.id)),
        (SELECT min(id) FROM respool.retention_holds(_stream)));
    IF _stream.kind = 'log' THEN
        RETURN respool.retention_target(_stream, _highest);
    END IF;
    -- What is finished goes at once; what is not waits even for a group yet to be made.
    RETURN greatest(
        _stream.floor,
        CASE WHEN _stream.allow_drop_past_committed THEN respool.retention_target(_stream, _highest) END,
        least(_highest, (SELECT min(respool.next_id(_stream.id, n::integer - 1, lowest))
                         FROM unnest(respool.readable_from(_stream)) WITH ORDINALITY AS shares (lowest, n))));
END
$$;

-- Keeps what is hidden from a group, of the stream or of its twin, from holding the stream's retention. Locks the group.
CREATE OR REPLACE FUNCTION respool.pass_expiring(_stream text, _group text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _target bigint := respool.retention_target(_log, (respool.head_of(_log.id)).next_id);
    _found respool.groups;
BEGIN
    FOR _found IN SELECT h.* FROM respool.groups g, respool.home_of(g) h
                  WHERE g.stream_id = ANY (respool.sharing_ids(_log.id)) AND g.name = _group LIMIT 1
    LOOP
        _found := respool.refresh_group((respool.stream_by_id(_found.stream_id)).name, _group);
        -- A move under way has captured the positions, and a failover's has yet to.
        PERFORM respool.pass_hidden(_found, least(_target, (respool.head_of(_found.stream_id)).next_id))
        WHERE _found.stop_token IS NULL AND respool.may_run(_found);
    END LOOP;
END
$$;

-- Raises the floor, and says by how many messages. Locks the stream, then all its groups, so that
-- no group is made or moved below the new floor; a busy group leaves it for the next pass.
CREATE OR REPLACE FUNCTION respool.expire(_stream text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _floor bigint := respool.next_floor(_log);
BEGIN
    IF _floor = _log.floor THEN
        RETURN 0;
    END IF;
    _log := respool.lock_stream(_stream);
    PERFORM set_config('lock_timeout', '100ms', true);
    PERFORM FROM respool.groups WHERE stream_id = _log.id ORDER BY id FOR NO KEY UPDATE;
    _floor := respool.next_floor(_log);

    UPDATE respool.streams SET
        floor = _floor,
        expired_time = coalesce(respool.time_of(_log, _floor - 1), expired_time),
        expired_ids = ARRAY(
            SELECT coalesce(respool.previous_id(_log.id, share, _floor), _log.expired_ids[share + 1])
            FROM generate_series(0, _log.shares - 1) share)
    WHERE id = _log.id;
    RETURN _floor - _log.floor;
EXCEPTION WHEN lock_not_available THEN
    RETURN 0;
END
$$;
