-- Retention: raising a stream's floor, then dropping the segments below it.

-- Where the floor would be if nothing held it back.
CREATE OR REPLACE FUNCTION respool.retention_target(_stream respool.streams)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT greatest(
        _stream.floor,
        CASE WHEN _stream.retention_ms IS NOT NULL THEN
            respool.id_at(_stream, statement_timestamp() - respool.millis(_stream.retention_ms)) END,
        (SELECT max(s.first_id) FROM respool.segments s, respool.head_of(_stream.id) h
         WHERE s.stream_id = _stream.id AND h.bytes - s.bytes >= _stream.retention_bytes))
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

-- The ids that the floor must not pass: what groups have not read, what mirrors have not copied,
-- and what an undo would need. On a standby with a retention of its own, nothing holds it back.
CREATE OR REPLACE FUNCTION respool.retention_holds(_stream respool.streams)
RETURNS TABLE ("group" text, id bigint, undo_until timestamptz, mirror text) LANGUAGE sql STABLE AS $$
    SELECT * FROM (
        SELECT *, NULL::timestamptz, NULL FROM respool.oldest_unread(_stream.id)
        WHERE NOT _stream.allow_drop_past_committed
        UNION ALL
        SELECT u.*, NULL, NULL FROM unnest(respool.sharing_ids(_stream.id)) other, respool.oldest_unread(other) u
        WHERE other <> _stream.id AND NOT _stream.allow_drop_past_committed
        UNION ALL
        SELECT NULL, id, NULL, mirror FROM respool.link_holds(_stream.id) WHERE NOT _stream.allow_drop_past_committed
        UNION ALL
        SELECT g.name, m.hold_id, m.hold_until, NULL
        FROM respool.groups g JOIN respool.moves m ON m.group_id = g.id
        WHERE g.stream_id = _stream.id AND m.hold_id IS NOT NULL AND m.hold_until > statement_timestamp()
    ) holds WHERE NOT respool.ignores_holds(_stream.id)
$$;

CREATE OR REPLACE FUNCTION respool.next_floor(_stream respool.streams)
RETURNS bigint LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _floor bigint := respool.retention_target(_stream);
BEGIN
    IF _stream.kind = 'queue' THEN
        -- What is finished goes at once; what is not waits even for a group yet to be made.
        _floor := greatest(CASE WHEN _stream.allow_drop_past_committed THEN _floor END, coalesce(
            (SELECT min(respool.next_id(_stream.id, n::integer - 1, lowest))
             FROM unnest(respool.readable_from(_stream)) WITH ORDINALITY AS shares (lowest, n)),
            (respool.head_of(_stream.id)).next_id));
    END IF;
    IF _floor > _stream.floor THEN
        _floor := least(_floor, respool.highest_floor(_stream.id), (SELECT min(id) FROM respool.retention_holds(_stream)));
    END IF;
    RETURN greatest(_floor, _stream.floor);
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
    -- A segment can go only once it is closed, so close the one that the floor has entered.
    UPDATE respool.segments s SET is_open = false FROM respool.head_of(_log.id) h
    WHERE s.stream_id = _log.id AND s.is_open AND s.first_id < _floor
      AND (_floor = h.next_id OR h.bytes - s.bytes >= 1 << 20);
    RETURN _floor - _log.floor;
EXCEPTION WHEN lock_not_available THEN
    RETURN 0;
END
$$;

-- Disowns the closed segments that lie below the floor and below every group's position.
-- A group still in one has a gap to count first. Locks each such group, after the stream.
CREATE OR REPLACE FUNCTION respool.retire_segments(_stream text)
RETURNS void LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _group text;
    _needed bigint;
BEGIN
    FOR _group IN
        SELECT "group" FROM respool.oldest_unread(_log.id)
        WHERE _log.allow_drop_past_committed AND respool.takes_commits(_log.id) AND id < _log.floor ORDER BY 1
    LOOP
        PERFORM respool.refresh_group(_stream, _group);
        -- A member that is not reading, on a halted share say, has to let go for the count.
        UPDATE respool.groups g SET generation = generation + 1
        WHERE g.stream_id = _log.id AND g.name = _group AND EXISTS (
            SELECT FROM respool.leases l WHERE l.group_id = g.id
              AND respool.position_of(g.id, l.share) <= _log.expired_ids[l.share + 1]);
    END LOOP;

    IF EXISTS (SELECT FROM respool.segments
               WHERE stream_id = _log.id AND NOT is_open AND first_id < _log.floor) THEN
        _needed := least(_log.floor, (
            SELECT min(id) FROM respool.oldest_unread(_log.id) WHERE respool.takes_commits(_log.id)));
        UPDATE respool.segments SET stream_id = NULL
        WHERE NOT is_open
          AND id IN (SELECT id FROM respool.segments_of(_log.id) WHERE end_id <= _needed);
    END IF;
END
$$;
