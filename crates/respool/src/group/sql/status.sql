-- Brings what is stored about a group up to date: members that have expired, a stop that has
-- lapsed, backfilled history, gaps, a replay, and positions kept elsewhere. Locks the group, then leases.
CREATE OR REPLACE FUNCTION respool.refresh_group(_stream text, _group text)
RETURNS respool.groups LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _found respool.groups := respool.enter_group(_stream, _group);
BEGIN
    PERFORM respool.evict_expired(_found);
    IF respool.keeps_own_place(_found) THEN
        PERFORM respool.refresh_linked_group(_found);
        PERFORM respool.record_gaps(_found);
        PERFORM respool.feed_replay(g) FROM respool.groups g WHERE id = _found.id AND respool.is_replaying(g);
        IF _found.external IS NOT NULL AND NOT respool.is_delegated() THEN
            PERFORM respool.sample_external(_found);
        END IF;
    END IF;
    RETURN respool.find_group(_stream, _group);
END
$$;
CALL respool.allow('refresh_group', '{consumer}');

-- Messages a second over the group's last five minutes of work, if it has worked long enough.
CREATE OR REPLACE FUNCTION respool.recent_rate(_group_id integer)
RETURNS double precision LANGUAGE sql STABLE SET enable_sort = off SET jit = off AS $$
    SELECT sum(count)::float8 / extract(epoch FROM max(at) - min(at))::float8 FROM respool.progress
    WHERE group_id = _group_id AND count > 0 AND at > (
        SELECT max(latest.at) - interval '5 minutes' FROM respool.leases l, LATERAL (
            SELECT at FROM respool.progress WHERE group_id = l.group_id AND share = l.share AND count > 0
            ORDER BY epoch DESC, seq DESC LIMIT 1) latest
        WHERE l.group_id = _group_id)
    HAVING max(at) - min(at) > interval '20 milliseconds'
$$;

-- How a group stands on each share, up to `_head`.
CREATE OR REPLACE FUNCTION respool.standings(_group respool.groups, _head bigint)
RETURNS TABLE (
    share integer, "position" bigint, member text, unread bigint, waiting bigint, retrying bigint,
    dead bigint, halted_at bigint, next_id bigint, awaits_version integer)
LANGUAGE sql STABLE AS $$
    SELECT l.share, stands, m.name,
           CASE WHEN coming IS NULL THEN 0 ELSE
               respool.count_for(_group, l.share, respool.span(stands, _head)) - d.ahead
               - CASE WHEN upper(behind.passed) > stands THEN respool.count_for(
                   _group, l.share, behind.passed * respool.span(stands, _head)) ELSE 0 END
           END,
           d.waiting, d.retrying, d.dead,
           CASE WHEN d.dead > 0 THEN respool.halted_at(_group, l.share) END,
           coming, d.awaits_version
    FROM respool.leases l LEFT JOIN respool.members m ON m.id = l.member_id,
         respool.position_of(l.group_id, l.share) stands,
         respool.next_for(_group, l.share, stands) coming, respool.passed_of(l) AS behind (passed),
         LATERAL (SELECT count(*) FILTER (WHERE id >= stands) AS ahead,
                         count(*) FILTER (WHERE state = 'waiting' OR (state = 'retrying' AND awaits_version IS NOT NULL)) AS waiting,
                         -- A replay counts its own until they fail.
                         count(*) FILTER (WHERE state = 'retrying' AND awaits_version IS NULL
                                            AND (replayed_from IS NULL OR due_at IS NOT NULL OR NOT respool.is_replaying(_group))) AS retrying,
                         max(awaits_version) AS awaits_version,
                         count(*) FILTER (WHERE state = 'dead') AS dead
                  FROM respool.deliveries WHERE group_id = l.group_id AND share = l.share
                    AND respool.is_open_row(state, closed_by)) d
    WHERE l.group_id = _group.id
$$;

-- Where a group has stood still for longest, and since when: on `_share`, which holds its oldest unread message of
-- `_time`; in a call that has outlasted its share's lease; or in a page of its replay.
CREATE OR REPLACE FUNCTION respool.standstill(_group respool.groups, _share integer, _time timestamptz)
RETURNS jsonb LANGUAGE sql STABLE SET enable_seqscan = off AS $$
    WITH could_go_on AS (
        SELECT greatest(min(started_at), _group.pause_turned_at) AS since
        FROM respool.members WHERE group_id = _group.id AND expires_at > statement_timestamp())
    SELECT to_jsonb(stands) FROM (
        SELECT _share AS share, NULL::bigint AS id, greatest(_time, since, (respool.latest_progress(_group.id, _share)).at) AS since
        FROM could_go_on WHERE _share IS NOT NULL
        UNION ALL
        SELECT share, id, called_at FROM respool.taken_jobs(_group.id) WHERE called_at IS NOT NULL
        UNION ALL
        (SELECT share, id, greatest((_group.replay).fed_at, since) FROM could_go_on, respool.replayed_rows(_group.id)
         WHERE (_group.replay).fed_at IS NOT NULL AND due_at IS NULL ORDER BY id LIMIT 1)
        ORDER BY since LIMIT 1) stands
$$;

-- The message that awaits another attempt and has failed most often.
CREATE OR REPLACE FUNCTION respool.worst_retry(_group_id integer) RETURNS jsonb LANGUAGE sql STABLE SET enable_seqscan = off AS $$
    SELECT jsonb_build_object(
        'id', id, 'key', convert_from(respool.key_of(record), 'UTF8'), 'attempts', attempts, 'error', history -> -1 ->> 'error',
        'since', history -> -least(attempts, jsonb_array_length(history)) -> 'time')
    FROM respool.deliveries WHERE group_id = _group_id AND id = (
        SELECT id FROM respool.deliveries WHERE group_id = _group_id AND respool.is_pending_row(state, closed_by) AND attempts > 0
        ORDER BY attempts DESC, id LIMIT 1) AND history <> '[]'
$$;

CREATE OR REPLACE FUNCTION respool.describe_group(_group respool.groups)
RETURNS jsonb LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off AS $$
    WITH stream AS (
        SELECT s, (respool.head_of(s.id)).next_id AS head FROM respool.streams s
        WHERE s.id = _group.stream_id
    ), shares AS MATERIALIZED (
        SELECT standing.* FROM stream, respool.standings(_group, head) standing
    ), totals AS (
        SELECT sum(unread) AS unread, sum(waiting) AS waiting, sum(retrying) AS retrying,
               sum(dead) AS dead, min(next_id) AS oldest_id, max(awaits_version) AS awaits_version,
               jsonb_agg(to_jsonb(shares) ORDER BY share) AS shares
        FROM shares
    )
    SELECT to_jsonb(totals) || respool.describe_group_links(_group) || jsonb_build_object(
        'stream', (s).name, 'group', _group.name, 'config', _group.settings, 'head', head,
        'paused', _group.paused, 'stopped', _group.stop_token IS NOT NULL, 'time', statement_timestamp(),
        'oldest_unread_time', respool.time_of(s, oldest_id),
        'standstill', respool.standstill(
            _group, (SELECT share FROM shares WHERE unread > 0 ORDER BY next_id LIMIT 1), respool.time_of(s, oldest_id)),
        'failing', CASE WHEN totals.retrying > 0 THEN respool.worst_retry(_group.id) END, 'replay', respool.describe_replay(_group),
        'held', respool.held_count(_group.id), 'lost_batches', _group.lost_batches,
        'lost', respool.lost_to_retention(_group.id), 'rate', respool.recent_rate(_group.id),
        'members', ARRAY(
            SELECT jsonb_build_object(
                'name', m.name, 'version', m.version, 'started_at', m.started_at,
                'backing_off', m.backing_off, 'payload_version', m.max_version,
                'jobs', (SELECT count(*) FROM respool.jobs WHERE group_id = m.group_id AND member_id = m.id),
                'shares', ARRAY(SELECT share FROM respool.leases
                                WHERE group_id = m.group_id AND member_id = m.id ORDER BY share))
            FROM respool.members m WHERE m.group_id = _group.id ORDER BY m.started_at))
    FROM stream, totals
$$;

CREATE OR REPLACE FUNCTION respool.refreshed_status(_stream text, _group text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
BEGIN
    RETURN respool.describe_group(_found);
END
$$;
CALL respool.allow('refreshed_status', '{consumer}');

CREATE OR REPLACE FUNCTION respool.group_status(stream text, "group" text)
RETURNS TABLE (
    unread bigint, oldest_unread_time timestamptz, waiting bigint, retrying bigint, dead bigint, held bigint, lost bigint,
    halted_shares bigint, awaits_version integer, members bigint, backing_off bigint, paused boolean, being_moved boolean,
    to_replay bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _log respool.streams;
    _found respool.groups;
BEGIN
    IF NOT respool.may('consumer') THEN
        PERFORM respool.fail_grant('consumer');
    END IF;
    _log := respool.find_stream(stream);
    _found := respool.find_group(stream, "group");
    PERFORM respool.require_home(_found);
    SELECT count(*), count(*) FILTER (WHERE m.backing_off) INTO members, backing_off
    FROM respool.members m WHERE group_id = _found.id AND expires_at > statement_timestamp();
    RETURN QUERY
    SELECT sum(s.unread)::bigint, respool.time_of(_log, min(next_id) FILTER (WHERE s.unread > 0)), sum(s.waiting)::bigint,
           sum(s.retrying)::bigint, sum(s.dead)::bigint, respool.held_count(_found.id)::bigint,
           respool.lost_to_retention(_found.id)::bigint, count(halted_at), max(s.awaits_version), members, backing_off,
           _found.paused, _found.stop_token IS NOT NULL, coalesce((respool.describe_replay(_found) ->> 'left')::bigint, 0)
    FROM respool.standings(_found, (respool.head_of(_log.id)).next_id) s;
END
$$;
COMMENT ON FUNCTION respool.group_status IS 'Public. How a group stands, as of the last drain.';

-- How many unread, waiting and retrying messages the group has below `_id`.
CREATE OR REPLACE FUNCTION respool.count_left_below(_stream text, _group text, _id bigint) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT sum(respool.count_for(g, l.share, respool.span(respool.position_of(g.id, l.share), _id) - respool.passed_of(l)
                   - respool.row_ids(g.id, l.share, 0, 'waiting', 'retrying', 'dead', 'discarded'))
               + respool.id_count(respool.row_ids(g.id, l.share, 0, 'waiting', 'retrying') * respool.span(1, _id)))::bigint
    FROM respool.find_group(_stream, _group) g JOIN respool.leases l ON l.group_id = g.id
$$;
CALL respool.allow('count_left_below', '{consumer}');
