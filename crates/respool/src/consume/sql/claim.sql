-- A pending delivery row as a member in Rust reads it.
CREATE OR REPLACE FUNCTION respool.describe_row(_row respool.deliveries) RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'id', _row.id, 'share', _row.share, 'attempts', _row.attempts, 'time', _row.time, 'effect_only', _row.effect_only,
        'record', encode(_row.record, 'hex'), 'last_error', _row.history -> -1 ->> 'error',
        'due_in_ms', ceil(greatest(extract(epoch FROM _row.due_at - clock_timestamp()) * 1000, 0))::bigint)
$$;

-- A leased share's open delivery rows below `_before`, oldest first and within the bounds that a
-- member keeps in memory. `more_from` is the first one left out. They are no part of the claim, as
-- the large messages of many shares would not fit into one value.
CREATE OR REPLACE FUNCTION respool.pending_rows(
    _group_id integer, _share integer, _epoch bigint, _token bigint,
    _before bigint, _max_rows integer, _max_bytes bigint)
RETURNS jsonb LANGUAGE sql SET jit = off AS $$
    -- A move since the claim may have closed rows that the claimed position relies on.
    SELECT respool.fence(_group_id, _share, _epoch, _token);
    SELECT jsonb_build_object(
        'effects_off', (SELECT effects_off FROM respool.leases WHERE group_id = _group_id AND share = _share),
        'more_from', min(id) FILTER (WHERE NOT fits),
        'rows', coalesce(jsonb_agg(respool.describe_row(d) ORDER BY id) FILTER (WHERE fits), '[]'))
    FROM (SELECT *, row_number() OVER by_id <= _max_rows AND sum(bytes) OVER by_id - bytes < _max_bytes AS fits
          FROM (SELECT id, length(record) AS bytes, d FROM respool.deliveries d
                WHERE group_id = _group_id AND share = _share AND respool.is_pending_row(state, closed_by) AND coalesce(id < _before, true)
                ORDER BY id LIMIT _max_rows + 1) oldest
          WINDOW by_id AS (ORDER BY id)) measured
$$;
CALL respool.allow('pending_rows', '{consumer}');

-- Whether a probe has failed since the group's last success, so that a restart during an outage
-- does not use up the attempts that the probing has spared.
CREATE OR REPLACE FUNCTION respool.in_outage(_group_id integer)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN probed IS NULL THEN false ELSE NOT EXISTS (
        SELECT FROM respool.progress WHERE group_id = _group_id AND count > 0 AND at >= probed) END
    FROM (SELECT max((history -> -1 ->> 'time')::timestamptz) AS probed FROM respool.deliveries
          WHERE group_id = _group_id AND respool.is_open_row(state, closed_by) AND state = 'retrying'
            AND history -> -1 ? 'probe') latest
$$;

-- Makes the caller a member, or takes in its news. Its lease begins at the end of its claim, so that one
-- that waits for locks does not evict itself. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.join_group(
    _group respool.groups, _member_id bigint, _member text, _version text, _started_at timestamptz, _is_quick boolean,
    _max_version integer)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _worked_by_jobs boolean := respool.works_by_jobs(_group);
    _lease_ms bigint := _group.settings ->> 'lease_ms';
BEGIN
    UPDATE respool.members SET lease_ms = _lease_ms, expires_at = 'infinity', is_quick = _is_quick, max_version = _max_version
    WHERE id = _member_id;
    IF NOT FOUND THEN
        INSERT INTO respool.members (id, group_id, token, name, version, lease_ms, started_at, expires_at, is_quick, max_version)
        VALUES (_member_id, _group.id, respool.new_token(), _member, _version, _lease_ms, _started_at, 'infinity', _is_quick, _max_version);
    ELSIF _worked_by_jobs = respool.works_by_jobs(_group) THEN
        RETURN;
    END IF;
    PERFORM respool.rebalance(_group.id, _worked_by_jobs);
END
$$;

-- Joins the group if need be, and leases the member its part of the shares, as far as they are free: of
-- N members, the Kth gets every Nth share. Where members take jobs, it gets none.
-- Locks the group, its jobs, then leases.
CREATE OR REPLACE FUNCTION respool.claim(
    _stream text, _group text, _member_id bigint, _member text, _version text,
    _started_at timestamptz, _in_flight integer, _is_quick boolean, _max_version integer)
RETURNS jsonb LANGUAGE plpgsql SET lock_timeout = '2s' SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _found respool.groups;
    _is_new boolean;
    _awaited_queue text;
    _is_halted boolean;
    _by_jobs boolean;
    _members bigint[];
    _wanted integer[];
    _taken bigint[];
    _head respool.heads;
    _claim jsonb;
BEGIN
    PERFORM respool.refuse_uncopied_group(_log.id, _group, _for_member => true) WHERE _log.is_linked;
    _found := respool.enter_group(_stream, _group);
    PERFORM respool.admit_member(_found);
    IF _found.external IS NOT NULL THEN
        PERFORM respool.fail('group_is_external',
            format('the application keeps the positions of group "%s" itself', _group),
            'Read without a group, or consume with another one.');
    END IF;
    _is_new := NOT EXISTS (SELECT FROM respool.members WHERE id = _member_id AND max_version IS NOT DISTINCT FROM _max_version);
    PERFORM respool.join_group(_found, _member_id, _member, _version, _started_at, _is_quick, _max_version);
    PERFORM respool.wake_versions(_found.id, _max_version, _is_new) WHERE respool.keeps_own_place(_found);
    PERFORM respool.hand_back(_found.id, _member_id);
    _found := respool.apply_waiting_policy(respool.refresh_group(_stream, _group));
    _awaited_queue := respool.awaited_queue(_found);
    _is_halted := _found.paused OR respool.is_stopped(_found) OR NOT respool.may_run(_found) OR _awaited_queue IS NOT NULL;
    _by_jobs := respool.works_by_jobs(_found);
    PERFORM respool.unstage(_found.id) WHERE (respool.latest_staging(_found.id)).generation <> _found.generation;

    _members := ARRAY(SELECT id FROM respool.members WHERE group_id = _found.id AND NOT is_leaving ORDER BY started_at, id);
    _wanted := ARRAY(
        SELECT share FROM respool.leases
        WHERE group_id = _found.id AND NOT _is_halted AND NOT _by_jobs AND _members[share % cardinality(_members) + 1] = _member_id);
    WITH leased AS (
        UPDATE respool.leases SET
            member_id = _member_id, epoch = epoch + 1, token = respool.new_token(),
            -- A member of a one-way group runs only what it has committed as its reach.
            in_flight = CASE WHEN _found.settings ->> 'effects' = 'one-way' THEN 0 ELSE _in_flight END
        WHERE group_id = _found.id AND member_id IS NULL AND share = ANY (_wanted) RETURNING share)
    SELECT ARRAY(SELECT id FROM respool.taken_jobs(_found.id) WHERE share IN (SELECT share FROM leased)) INTO _taken;
    -- So that the holder's position can pass them.
    PERFORM respool.give_rows(_found, _taken);

    _head := respool.head_of(_found.stream_id);
    _claim := jsonb_build_object(
        'stream_id', _found.stream_id, 'group_id', _found.id, 'generation', _found.generation,
        'latest_move', _found.latest_move, 'config', _found.settings, 'barrier', respool.barrier_of(_found),
        'awaits_failover', respool.waits_for_failover(_found), 'awaits_queue', _awaited_queue,
        'has_jobs', EXISTS (SELECT FROM respool.jobs WHERE group_id = _found.id AND member_id = _member_id),
        'share_count', cardinality(_head.counts), 'wanted', _wanted,
        'mark_id', _head.mark_id, 'mark_token', _head.mark_token,
        'lost', respool.lost_to_retention(_found.id), 'in_outage', respool.in_outage(_found.id),
        'member_token', (SELECT token FROM respool.members WHERE id = _member_id), 'member_count', cardinality(_members),
        'is_queue', _log.kind = 'queue', 'is_halted', _is_halted, 'takes_jobs', _by_jobs AND NOT _is_halted,
        'leases', ARRAY(
            SELECT jsonb_build_object(
                    'share', p.share, 'epoch', p.epoch, 'token', p.token, 'handled', p.handled,
                    'effects_off', p.effects_off, 'takeovers', p.takeovers, 'suspect', p.suspect, 'deaths', p.deaths,
                    'position', stands, 'halted_at', respool.halted_at(_found, p.share),
                    'uncertain', p.interrupted + p.doubted,
                    'not_to_run', p.passed + respool.row_ids(p.group_id, p.share, stands, 'dead', 'discarded'),
                    'taken', ARRAY(
                        SELECT jsonb_build_object('id', j.id, 'key', convert_from(respool.key_of((
                            SELECT record FROM respool.deliveries WHERE group_id = j.group_id AND id = j.id)), 'UTF8'))
                        FROM respool.taken_jobs(p.group_id) j WHERE _taken <> '{}' AND j.share = p.share),
                    'has_pending_rows', EXISTS (
                        SELECT FROM respool.deliveries WHERE group_id = p.group_id AND share = p.share
                          AND respool.is_pending_row(state, closed_by)))
            -- A member in SQL reads these anew for each batch.
            FROM (SELECT l FROM respool.leases l WHERE group_id = _found.id AND member_id = _member_id AND _is_quick IS NOT NULL OFFSET 0) own,
                 respool.place_of(own.l) p, respool.position_of(p.group_id, p.share) stands
            ORDER BY p.share));
    UPDATE respool.members SET expires_at = clock_timestamp() + respool.millis(lease_ms) WHERE id = _member_id;
    RETURN _claim;
END
$$;
CALL respool.allow('claim', '{consumer}');
