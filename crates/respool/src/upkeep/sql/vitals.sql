-- The facts behind a checkup, from one snapshot. Nothing here locks, writes or drains, and no
-- message is read. Whether a fact is a problem is for the client to say.

CREATE OR REPLACE FUNCTION respool.group_vitals(
    _stream respool.streams, _group respool.groups, _head bigint, _change text)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH shares AS MATERIALIZED (
            SELECT * FROM respool.standings(_group, _head)
        ), totals AS (
            SELECT sum(unread) AS unread, sum(waiting) AS waiting, sum(retrying) AS retrying,
                   sum(dead) AS dead, count(halted_at) AS halted
            FROM shares
        ), oldest AS MATERIALIZED (
            -- A share that stands still soon holds the oldest message, however busy the others are.
            SELECT share, respool.time_of(_stream, next_id) AS time FROM shares
            WHERE unread > 0 ORDER BY next_id LIMIT 1
        ), live AS (
            SELECT count(*) AS members, count(*) FILTER (WHERE backing_off) AS backing_off,
                   min(started_at) AS since
            FROM respool.members WHERE group_id = _group.id AND expires_at > statement_timestamp()
        )
        SELECT to_jsonb(totals) || jsonb_build_object(
            'group', _group.name, 'held', respool.held_count(_group.id),
            'member_count', live.members, 'backing_off_count', live.backing_off,
            'oldest_unread_time', oldest.time, 'lost', respool.lost_to_retention(_group.id),
            'paused_since', CASE WHEN _group.paused THEN coalesce(_group.pause_turned_at, _group.created_at) END,
            'standstill', CASE WHEN oldest.share IS NOT NULL THEN jsonb_build_object(
                'share', oldest.share,
                'since', greatest(oldest.time, live.since, _group.pause_turned_at, (
                    SELECT at FROM respool.progress WHERE group_id = _group.id AND share = oldest.share
                    ORDER BY epoch DESC, seq DESC LIMIT 1))) END,
            -- One record grows for as long as the group handles nothing.
            'gap_at', (
                SELECT CASE WHEN EXISTS (SELECT FROM respool.progress p
                                         WHERE p.group_id = _group.id AND p.at > m.at AND p.count > 0)
                            THEN m.at ELSE statement_timestamp() END
                FROM respool.moves m WHERE m.group_id = _group.id AND m.kind = 'gap'
                ORDER BY m.id DESC LIMIT 1),
            'is_overtaken', _stream.role = 'standby' AND EXISTS (
                SELECT FROM shares WHERE "position" <= _stream.expired_ids[share + 1]),
            'is_external', _group.external IS NOT NULL,
            -- Also at a fork that nobody has noticed yet.
            'awaits_failover', _group.awaits_failover OR (
                _change IS NOT NULL AND _group.settings ->> 'effects' = 'one-way' AND _group.external IS NULL
                AND NOT respool.is_lossless(_stream.id, _group.name, _change)),
            'effects', _group.settings -> 'effects', 'policy', respool.policy_of(_stream.id, _group.name))
        FROM totals CROSS JOIN live LEFT JOIN oldest ON true);
END
$$;

-- Counts up to a million rows, so that a flooded inbox does not hold the checkup up.
CREATE OR REPLACE FUNCTION respool.inbox_vitals(_head respool.heads)
RETURNS jsonb LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    _hint pg_snapshot := respool.trusted_hint(_head);
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'inbox', count(*), 'inbox_since', min((SELECT time FROM respool.inbox WHERE ctid = place)))
        FROM (SELECT place FROM respool.undrained(_head.stream_id, _hint) LIMIT 1000000) waiting);
END
$$;

-- The group or mirror that keeps messages which are due, if one does. What an undo keeps is left
-- out, since that lapses by itself. `_groups` are the vitals of the stream's groups.
CREATE OR REPLACE FUNCTION respool.overdue_hold(_stream respool.streams, _head bigint, _groups jsonb[])
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    _hold record;
    _target bigint;
BEGIN
    -- Most streams show without a second look at their groups that nothing can be overdue.
    IF _stream.retention_bytes IS NULL AND (_stream.retention_ms IS NULL OR (
        _stream.twin_id IS NULL
        AND NOT EXISTS (SELECT FROM respool.mirrors WHERE stream_id = _stream.id)
        AND NOT EXISTS (SELECT FROM unnest(_groups) g WHERE (g ->> 'oldest_unread_time')::timestamptz
                            < statement_timestamp() - respool.millis(_stream.retention_ms))))
    THEN
        RETURN NULL;
    END IF;
    SELECT "group", mirror, greatest(id, _stream.floor) AS id INTO _hold
    FROM respool.retention_holds(_stream) WHERE undo_until IS NULL AND id < _head ORDER BY 3 LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- From the hold on, so that there is no search unless its own message is due.
    _stream.floor := _hold.id;
    _target := respool.retention_target(_stream);
    RETURN CASE WHEN _hold.id < _target THEN jsonb_build_object(
        'messages', _target - _hold.id, 'target', _target, 'mirror', _hold.mirror, 'group', (
            SELECT jsonb_build_array(s.name, g.name)
            FROM respool.groups g JOIN respool.streams s ON s.id = g.stream_id
            WHERE s.id IN (_stream.id, _stream.twin_id) AND g.name = _hold."group" AND g.lives_in IS NULL
            LIMIT 1)) END;
END
$$;

CREATE OR REPLACE FUNCTION respool.stream_vitals(_stream respool.streams)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    _head respool.heads := respool.head_of(_stream.id);
    _change text := CASE WHEN _stream.role = 'primary' THEN respool.lineage_change(_stream) END;
    _groups jsonb[] := ARRAY(
        SELECT respool.group_vitals(_stream, g, _head.next_id, _change) FROM respool.groups g
        WHERE g.stream_id = _stream.id AND g.lives_in IS NULL ORDER BY g.name);
    _hold jsonb := respool.overdue_hold(_stream, _head.next_id, _groups);
BEGIN
    RETURN respool.inbox_vitals(_head) || respool.mirror_ends(_stream, _head.next_id) || jsonb_build_object(
        'stream', _stream.name, 'config', to_jsonb(_stream), 'role', _stream.role,
        'earliest', _stream.floor, 'head', _head.next_id,
        'held_back', coalesce(_hold -> 'messages', '0'), 'hold', _hold,
        'policy', respool.policy_of(_stream.id, ''),
        'undecided_fork', CASE WHEN respool.is_fork(_stream, _change) THEN _change
                               WHEN _stream.role = 'primary' THEN _stream.noticed_fork ->> 'change' END,
        'is_promoted_replica', EXISTS (
            SELECT FROM respool.forks WHERE stream_id = _stream.id AND term = _stream.term AND kind = 'replica'),
        'losses', ARRAY(
            SELECT jsonb_build_object('at', f.at, 'unrecovered', known - least(known, recovered_to - fork_id))
            FROM respool.forks f LEFT JOIN respool.set_asides a USING (stream_id, term),
                 greatest(stranded, (a.report ->> 'stranded')::bigint) known
            WHERE stream_id = _stream.id AND respool.awaits_recovery(f) ORDER BY term),
        'only_here', respool.only_here(_stream),
        'window', (
            SELECT respool.window_status(_stream.name, 60000) FROM respool.windows
            WHERE old_id = _stream.id AND _stream.role = 'primary'),
        'groups', _groups);
END
$$;

-- Generic plans, since the same few statements run once for each stream and group.
CREATE OR REPLACE FUNCTION respool.vitals() RETURNS jsonb LANGUAGE sql STABLE
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
    SELECT jsonb_build_object(
        'time', statement_timestamp(), 'upkeep_at', l.passed_at,
        -- The search is spared while somebody has the turn, and gets through.
        'expirable', CASE WHEN l.expires_at > now() AND l.passed_at > now() - interval '1 minute' THEN 0 ELSE (
            SELECT coalesce(sum(respool.next_floor(s) - s.floor), 0) FROM respool.streams s) END,
        'unmerged_since', (SELECT min(at) FROM respool.progress WHERE grain = 0),
        'installed_at', (SELECT min(applied_at) FROM respool.migrations),
        'settings_off', ARRAY(
            SELECT jsonb_build_object(
                'name', name, 'source', source,
                'database', quote_ident(current_database()), 'role', quote_ident(session_user))
            FROM pg_settings WHERE setting = 'off'
              AND name IN ('fsync', 'synchronous_commit', 'full_page_writes', 'autovacuum', 'track_counts')),
        'streams', ARRAY(SELECT respool.stream_vitals(s) FROM respool.streams s ORDER BY s.name))
    FROM (SELECT) one LEFT JOIN respool.upkeep_lease l ON true
$$;
