-- The facts behind a checkup, from one snapshot. Nothing here locks, writes or drains, and no
-- message is read. Whether a fact is a problem is for the client to say.

-- Whether the share has lately been given at least as many messages as it has passed. Lately is its last 1,000 commits
-- since the latest move, up to 15 minutes. A few seconds say nothing.
CREATE OR REPLACE FUNCTION respool.is_losing_ground(_stream respool.streams, _group respool.groups, _share integer, _head bigint)
RETURNS boolean LANGUAGE sql STABLE SET enable_sort = off AS $$
    SELECT coalesce(produced > 0 AND produced >= passed AND (commits = 1000 OR at < statement_timestamp() - interval '10 seconds'), false) FROM (
        SELECT min(at) AS at, min(position) AS position, count(*) AS commits FROM (
            SELECT at, position, latest_move FROM respool.progress WHERE group_id = _group.id AND share = _share
            ORDER BY epoch DESC, seq DESC LIMIT 1000) latest
        WHERE latest_move = _group.latest_move AND at > statement_timestamp() - interval '15 minutes') earlier,
        respool.count_for(_group, _share, respool.span(CASE WHEN at IS NULL THEN _head ELSE respool.id_at(_stream, at) END, _head)) produced,
        respool.count_for(_group, _share, respool.span(coalesce(position, _head), respool.position_of(_group.id, _share))) passed
$$;

CREATE OR REPLACE FUNCTION respool.group_vitals(
    _stream respool.streams, _group respool.groups, _head bigint)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        WITH shares AS MATERIALIZED (
            SELECT * FROM respool.standings(_group, _head)
        ), totals AS (
            SELECT sum(unread) AS unread, sum(waiting) AS waiting, sum(retrying) AS retrying,
                   sum(dead) AS dead, count(halted_at) AS halted, max(awaits_version) AS awaits_version
            FROM shares
        ), oldest AS MATERIALIZED (
            -- A share that stands still soon holds the oldest message, however busy the others are.
            SELECT share, respool.time_of(_stream, next_id) AS time FROM shares
            WHERE unread > 0 ORDER BY next_id LIMIT 1
        ), live AS (
            SELECT count(*) AS members, count(*) FILTER (WHERE backing_off) AS backing_off
            FROM respool.members WHERE group_id = _group.id AND expires_at > statement_timestamp()
        )
        SELECT to_jsonb(totals) || jsonb_build_object(
            'group', _group.name, 'held', respool.held_count(_group.id),
            'member_count', live.members, 'backing_off_count', live.backing_off,
            'oldest_unread_time', oldest.time, 'lost', respool.lost_to_retention(_group.id),
            'paused_since', CASE WHEN _group.paused THEN coalesce(_group.pause_turned_at, _group.created_at) END,
            'standstill', respool.standstill(_group, oldest.share, oldest.time),
            'is_losing_ground', CASE WHEN oldest.share IS NULL THEN false ELSE respool.is_losing_ground(_stream, _group, oldest.share, _head) END,
            'failing', CASE WHEN totals.retrying > 0 THEN respool.worst_retry(_group.id) END,
            'to_replay', coalesce(respool.describe_replay(_group) -> 'left', '0'),
            -- One record grows for as long as the group handles nothing.
            'gap_at', (
                SELECT CASE WHEN EXISTS (SELECT FROM respool.progress p
                                         WHERE p.group_id = _group.id AND p.at > m.at AND p.count > 0)
                            THEN m.at ELSE statement_timestamp() END
                FROM respool.moves m WHERE m.group_id = _group.id AND m.kind = 'gap'
                ORDER BY m.id DESC LIMIT 1),
            'lost_batches', _group.lost_batches, 'batch_lost_at', _group.batch_lost_at,
            'is_external', _group.external IS NOT NULL,
            'effects', _group.settings -> 'effects')
            || respool.group_link_vitals(_group)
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
            'inbox', count(*), 'inbox_since', min((SELECT time FROM respool.inbox WHERE ctid = location)))
        FROM (SELECT location FROM respool.undrained(_head.stream_id, _hint) LIMIT 1000000) waiting);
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
        NOT _stream.is_linked AND NOT EXISTS (SELECT FROM respool.link_holds(_stream.id))
        AND NOT EXISTS (SELECT FROM unnest(_groups) g WHERE (g ->> 'oldest_unread_time')::timestamptz
                            < statement_timestamp() - respool.millis(_stream.retention_ms))))
    THEN
        RETURN NULL;
    END IF;
    SELECT "group", mirror, greatest(id, _stream.floor) AS id, topic INTO _hold
    FROM respool.retention_holds(_stream) WHERE undo_until IS NULL AND id < _head ORDER BY 3 LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- From the hold on, so that there is no search unless its own message is due.
    _stream.floor := _hold.id;
    _target := respool.retention_target(_stream, _head);
    RETURN CASE WHEN _hold.id < _target THEN jsonb_build_object(
        'messages', _target - _hold.id, 'target', _target, 'mirror', _hold.mirror, 'topic', _hold.topic, 'group', (
            SELECT jsonb_build_array(s.name, g.name)
            FROM respool.groups g JOIN respool.streams s ON s.id = g.stream_id
            WHERE s.id = ANY (respool.written_together(_stream)) AND g.name = _hold."group" AND respool.lives_here(g)
            LIMIT 1)) END;
END
$$;

CREATE OR REPLACE FUNCTION respool.stream_vitals(_stream respool.streams)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    _head respool.heads := respool.head_of(_stream.id);
    _groups jsonb[] := ARRAY(
        SELECT respool.group_vitals(_stream, g, _head.next_id) FROM respool.groups g
        WHERE g.stream_id = _stream.id AND respool.lives_here(g) ORDER BY g.name);
    _hold jsonb := respool.overdue_hold(_stream, _head.next_id, _groups);
BEGIN
    RETURN respool.inbox_vitals(_head) || respool.link_vitals(_stream.id, _head.next_id) || jsonb_build_object(
        'stream', _stream.name, 'config', to_jsonb(_stream),
        'earliest', _stream.floor, 'head', _head.next_id,
        'held_back', coalesce(_hold -> 'messages', '0'), 'hold', _hold,
        'delayed', CASE WHEN _head.next_due IS NULL THEN 0 ELSE respool.count_waiting(_stream.id) END,
        'next_due', respool.next_firing(_stream, _head.next_due),
        'superseded', coalesce((respool.key_index_of(_stream)).superseded, 0),
        'misses', ARRAY(
            SELECT (schedule -> 'missed_spans' -> 0) || jsonb_build_object('schedule', schedule -> 'name') FROM respool.delayed
            WHERE schedule IS NOT NULL AND _head.next_due IS NOT NULL AND stream_id + 0 = _stream.id AND schedule -> 'missed' <> '0'),
        'erasing_since', (SELECT min(at) FROM respool.erasures WHERE stream_id = _stream.id AND seq IS NULL),
        'unerased_standby', respool.oldest_unerased(_stream.id),
        'groups', _groups);
END
$$;

-- Generic plans, since the same few statements run once for each stream and group.
CREATE OR REPLACE FUNCTION respool.vitals() RETURNS text LANGUAGE sql STABLE
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
    SELECT jsonb_build_object(
        'time', statement_timestamp(), 'upkeep_at', l.passed_at,
        -- The search is spared while somebody has the turn, and gets through.
        'expirable', CASE WHEN now() BETWEEN l.taken_at AND l.expires_at AND l.passed_at > now() - interval '1 minute' THEN 0 ELSE (
            SELECT coalesce(sum(respool.next_floor(s) - s.floor), 0) FROM respool.streams s) END,
        'unmerged_since', (SELECT min(at) FROM respool.progress WHERE grain = 0),
        'installed_at', (SELECT min(applied_at) FROM respool.migrations),
        'settings_off', ARRAY(
            SELECT jsonb_build_object(
                'name', name, 'source', source,
                'database', quote_ident(current_database()), 'role', quote_ident(session_user))
            FROM pg_settings WHERE setting = 'off'
              AND name IN ('fsync', 'synchronous_commit', 'full_page_writes', 'autovacuum', 'track_counts')),
        'streams', ARRAY(SELECT respool.stream_vitals(s) FROM respool.streams s ORDER BY s.name))::text
    FROM (SELECT) one LEFT JOIN respool.upkeep_lease l ON true
$$;
