-- A window's checklist.

-- When the quiet period ends: it begins anew with every read of the old stream.
CREATE OR REPLACE FUNCTION respool.quiet_until(_window respool.windows)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT greatest(_window.closed_at, max(at)) + respool.millis(_window.quiet_ms)
    FROM respool.uses WHERE stream_id = _window.old_id AND kind = 'read'
$$;

-- The messages that would be gone with the old stream: history, what a conversion rejected, or work
-- that is not finished.
CREATE OR REPLACE FUNCTION respool.only_in_old(_window respool.windows) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE _window.mode
        WHEN 'paired' THEN greatest(least(n.floor, h.next_id) - o.floor, 0)
            + (SELECT count(*) FROM respool.rejects WHERE stream_id = n.id AND id >= greatest(o.floor, n.floor))
        WHEN 'unpaired' THEN coalesce(
            CASE WHEN n.floor < (respool.head_of(n.id)).next_id THEN respool.id_at(o, respool.time_of(n, n.floor)) END,
            h.next_id) - o.floor
        ELSE respool.readable_count(o) + respool.count_left_jobs(o.id) END
        + CASE _window.mode WHEN 'unpaired' THEN respool.count_waiting(o.id) ELSE 0 END
        + (SELECT count(*) FROM respool.groups g JOIN respool.deliveries d ON d.group_id = g.id
           WHERE g.stream_id = o.id AND _window.mode <> 'paired'
             AND (respool.is_open_row(d.state, d.closed_by) AND d.state <> 'discarded' OR d.held_at IS NOT NULL))
    FROM respool.stream_by_id(_window.old_id) o, respool.stream_by_id(_window.new_id) n,
         respool.head_of(o.id) h
$$;

-- About how many bytes of the old stream on disk the new one holds as well.
CREATE OR REPLACE FUNCTION respool.bytes_twice(_window respool.windows) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN _window.mode = 'queue' THEN 0 ELSE coalesce(
        respool.disk_bytes(o.id)::numeric * greatest(h.next_id - o.floor - respool.only_in_old(_window), 0)
            / nullif(h.next_id - (respool.storage_of(o.id)).stored_from, 0), 0)::bigint END
    FROM respool.stream_by_id(_window.old_id) o, respool.head_of(o.id) h
$$;

CREATE OR REPLACE FUNCTION respool.window_status(_stream text, _recent_ms bigint)
RETURNS jsonb LANGUAGE sql STABLE SET jit = off AS $$
    SELECT jsonb_build_object(
        'old', _stream, 'new', n.name, 'mode', w.mode, 'state', w.state, 'opened_at', w.opened_at,
        'time', statement_timestamp(), 'start_id', w.start_id, 'old_config', o.stream, 'new_config', n.stream,
        'convert', w.convert ->> 'name', 'convert_back', w.convert_back ->> 'name',
        'backfill_left', CASE WHEN w.backfilling THEN greatest(n.floor - o.floor, 0) END,
        'closed_at', w.closed_at, 'quiet_until', respool.quiet_until(w),
        'only_in_old', respool.only_in_old(w), 'bytes_twice', respool.bytes_twice(w),
        'writers', respool.latest_uses(o.id, 'write'), 'readers', respool.latest_uses(o.id, 'read'),
        'rejected', (SELECT count(*) FROM respool.rejects WHERE stream_id IN (o.id, n.id)),
        'rejects', ARRAY(
            SELECT jsonb_build_object('stream', s.name, 'id', r.id, 'error', r.error)
            FROM respool.rejects r JOIN respool.copies s ON s.id = r.stream_id
            WHERE s.id IN (o.id, n.id) ORDER BY r.id LIMIT 100),
        'close_blocker', respool.blockers(w, 'closing', false, _recent_ms),
        'retire_blocker', respool.retire_blocker(w, true), 'awaits_recovery', respool.needs_old_forks(w),
        'groups', ARRAY(
            SELECT jsonb_build_object(
                'group', g.name, 'reads', s.name, 'unread', status -> 'unread',
                'member_count', jsonb_array_length(status -> 'members'), 'external', g.external IS NOT NULL,
                'waiting_count', (SELECT count(*) FROM respool.members
                                  WHERE group_id = twin.id AND twin.lives_in IS NOT NULL AND expires_at > now()),
                'only_on_new', s.id = n.id AND twin.id IS NULL AND w.mode <> 'queue',
                'short_by', CASE WHEN s.id = o.id AND w.mode = 'paired' THEN (
                    SELECT sum(respool.count_for(g, share,
                        respool.span(respool.position_of(g.id, share), n.floor) - respool.passed_of(l)))
                    FROM respool.leases l WHERE group_id = g.id) ELSE 0 END)
            FROM respool.groups g JOIN respool.copies s ON s.id = g.stream_id
            LEFT JOIN respool.groups twin ON twin.stream_id = s.twin_id AND twin.name = g.name,
            respool.describe_group(g) status
            WHERE s.id IN (o.id, n.id) AND g.lives_in IS NULL ORDER BY g.name, s.id))
    FROM respool.find_window(_stream) w, respool.copy_by_id(w.old_id) o, respool.copy_by_id(w.new_id) n
$$;

-- Why a step would be refused now, in words; NULL if it would not.
CREATE OR REPLACE FUNCTION respool.window_blocker(_stream text, _step text, _force boolean, _recent_ms bigint)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN _step = 'retire' THEN respool.retire_blocker(w, _force)
                WHEN w.state = 'open' THEN respool.blockers(w, _step, _force, _recent_ms) END
    FROM respool.find_window(_stream) w
$$;
