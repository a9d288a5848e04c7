-- A member's commits, and the fence that they must pass.

CREATE OR REPLACE FUNCTION respool.fail_lease(_share integer) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('lease_lost', format('this member no longer holds share %s', _share),
        'Roll back: whoever holds the share now gets these messages.')
$$;

-- Holds the lease's key until the transaction ends, or raises if the lease has passed on.
-- An unlocked check would let a move slip between it and the commit; FOR SHARE would let a
-- frozen caller block renewals too.
CREATE OR REPLACE FUNCTION respool.fence(
    _group_id integer, _share integer, _epoch bigint, _token bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM respool.leases
    WHERE group_id = _group_id AND share = _share AND epoch = _epoch AND token = _token
    FOR KEY SHARE;
    IF NOT FOUND THEN
        PERFORM respool.fail_lease(_share);
    END IF;
END
$$;

-- Whether the group's handlers have committed messages together with their own rows.
CREATE OR REPLACE FUNCTION respool.is_transactional(_group_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM respool.progress WHERE group_id = _group_id AND within)
$$;

CREATE OR REPLACE FUNCTION respool.store_rows(_group_id integer, _member text, _rows jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _now timestamptz := clock_timestamp();
BEGIN
    IF _rows = '[]' THEN
        RETURN;
    END IF;
    INSERT INTO respool.deliveries AS d (
        group_id, id, share, state, attempts, history, due_at, awaits_version, changed_at, time, record)
    SELECT _group_id, id, share, state, attempts,
           to_jsonb(ARRAY(SELECT jsonb_build_object('time', _now, 'member', _member, 'error', error)
                              || CASE WHEN was_probe THEN '{"probe": true}' ELSE '{}' END::jsonb
                          FROM unnest(errors) error)),
           _now + CASE WHEN awaits_version IS NOT NULL AND respool.knows_version(_group_id, awaits_version)
                       THEN interval '1 second' ELSE respool.millis(due_in_ms) END,
           awaits_version, _now, time, decode(record, 'hex')
    FROM jsonb_populate_recordset(NULL::respool.sent_row, _rows)
    ON CONFLICT (group_id, id) DO UPDATE SET
        state = excluded.state, attempts = excluded.attempts, due_at = excluded.due_at, awaits_version = excluded.awaits_version,
        history = jsonb_path_query_array(d.history || excluded.history, '$[last - 999 to last]'),
        effect_only = d.effect_only AND d.closed_by IS NULL,
        closed_by = NULL, changed_at = _now, changed_by = NULL,
        record = coalesce(excluded.record, d.record);
    PERFORM respool.copy_records(_group_id, array_agg(id))
    FROM jsonb_populate_recordset(NULL::respool.sent_row, _rows) WHERE record IS NULL HAVING count(*) > 0;
END
$$;

-- Appends one share's row, and ends the delivery rows of its successes. Needs the fence, or the lease's lock.
CREATE OR REPLACE FUNCTION respool.insert_progress(_commit respool.progress)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _id bigint;
BEGIN
    _commit.ahead := nullif(_commit.ahead * respool.span(_commit.position, 9223372036854775807), '{}');
    _commit.reach := nullif(_commit.reach, '{}');
    _commit.succeeded_rows := nullif(_commit.succeeded_rows, '{}');
    _commit.uncertain := nullif(_commit.uncertain, '{}');
    _commit.grain := 0;
    _commit.at := clock_timestamp();
    IF _commit.succeeded_rows IS NOT NULL THEN
        _commit := respool.widen_replayed(_commit);
    END IF;
    INSERT INTO respool.progress SELECT (_commit).*;
    IF _commit.uncertain IS NOT NULL THEN
        PERFORM respool.hold_uncertain(_commit);
    END IF;
    -- One by one: a plan for all at once, made while the table was small, reads the whole group.
    FOREACH _id IN ARRAY coalesce(_commit.succeeded_rows, '{}') LOOP
        UPDATE respool.deliveries SET
            state = 'succeeded', record = CASE WHEN held_at IS NOT NULL THEN record END,
            history = respool.without_errors(history), effect_only = false, due_at = NULL, awaits_version = NULL,
            replayed_from = NULL, changed_at = clock_timestamp()
        WHERE group_id = _commit.group_id AND id = _id AND (history <> '[]' OR held_at IS NOT NULL);
        IF NOT FOUND THEN
            -- A row that only waited has no history worth keeping.
            DELETE FROM respool.deliveries WHERE group_id = _commit.group_id AND id = _id;
        END IF;
    END LOOP;
END
$$;

-- Takes in the ids whose calls were cut short.
CREATE OR REPLACE FUNCTION respool.note_interrupted(_group_id integer, _shares jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF _shares @? '$[*].interrupted' THEN
        UPDATE respool.leases l SET interrupted = (respool.place_of(l)).interrupted + given.interrupted
        FROM jsonb_to_recordset(_shares) AS given (share integer, interrupted int8multirange)
        WHERE l.group_id = _group_id AND l.share = given.share AND given.interrupted IS NOT NULL;
    END IF;
END
$$;

-- The commit of a member that holds shares: positions, given in share order, with the delivery rows that
-- they pass. It replaces `_receipts`, and leases the member the `_carried` messages as jobs.
-- A promoted replica has the same leases, so only `_mark` keeps a position from passing a fork.
-- Sending it again after a lost connection changes nothing, even while the first is still running.
-- Locks leases, then deliveries. It has the search path of `fetch`, for the same reason.
CREATE OR REPLACE FUNCTION respool.commit_progress(
    _group_id integer, _member text, _shares jsonb, _rows jsonb, _mark jsonb, _receipts jsonb, _carried jsonb)
RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _commit respool.progress := jsonb_populate_record(NULL::respool.progress, _shares -> 0);
    _latest respool.progress;
BEGIN
    -- The position must not pass what a fork has put in doubt before that is on record.
    PERFORM respool.notice_fork((_mark ->> 'stream_id')::integer);
    -- An eviction takes the receipts before the leases.
    PERFORM respool.lock_jobs(_group_id, _is_shared => _carried IS NULL) WHERE _carried IS NOT NULL OR _receipts <> '[]';
    PERFORM pg_advisory_xact_lock(_commit.token);
    PERFORM respool.fence(_group_id, share, epoch, token)
    FROM jsonb_populate_recordset(NULL::respool.progress, _shares);
    -- A commit is atomic, so one of its shares speaks for all.
    _latest := respool.latest_progress(_group_id, _commit.share);
    IF (_latest.epoch, _latest.seq) >= (_commit.epoch, _commit.seq) THEN
        RETURN;
    END IF;

    PERFORM respool.verify_mark(_mark), CASE WHEN _receipts <> '[]' THEN respool.use_receipts(_receipts) END,
        respool.store_rows(_group_id, _member, _rows);
    FOR _commit IN SELECT * FROM jsonb_populate_recordset(NULL::respool.progress, _shares) LOOP
        _latest := respool.latest_progress(_group_id, _commit.share);
        -- That would be a move.
        PERFORM respool.fail_lease(_commit.share) WHERE _commit.position < _latest.position;
        _commit.group_id := _group_id;
        _commit.within := _receipts <> '[]';
        _commit.ahead := coalesce(_latest.ahead, '{}') + _commit.ahead;
        PERFORM respool.insert_progress(_commit);
    END LOOP;
    PERFORM respool.note_interrupted(_group_id, _shares);
    IF _carried IS NOT NULL THEN
        PERFORM respool.carry(_group_id, (_carried ->> 'member_id')::bigint, (_carried ->> 'token')::bigint, array_agg(
            respool.carried_job(id, share, respool.lane_of_key(share, convert_to(key, 'UTF8')), now() - respool.millis(called_ms_ago))))
        FROM jsonb_to_recordset(_carried -> 'messages') AS carried (id bigint, share integer, key text, called_ms_ago bigint);
    END IF;
END
$$;
CALL respool.allow('commit_progress', '{consumer}');

-- Takes a commit's position over all that is hidden, is `_passed` or has a delivery row.
CREATE OR REPLACE FUNCTION respool.advance(_group respool.groups, _commit respool.progress, _passed int8multirange)
RETURNS respool.progress LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    _stream_id integer := _group.stream_id;
    _filter text := respool.filter_of_group(_group);
    _hides_any boolean := respool.hides_any(_group);
    _next bigint;
    _to bigint;
BEGIN
    LOOP
        _next := respool.first_visible(_stream_id, _commit.share, _commit.position, _filter);
        IF _hides_any THEN
            _to := greatest(respool.previous_id(_stream_id, _commit.share, coalesce(_next, 9223372036854775807)) + 1, _commit.position);
            _commit.handled := _commit.handled + respool.span(_commit.position, _to);
            _commit.position := _to;
        END IF;
        EXIT WHEN _next IS NULL;
        IF _next <@ _passed THEN
            _to := (SELECT upper(ids) FROM unnest(_passed) ids WHERE _next <@ ids);
            -- What a cut-over has passed may reach beyond the head.
            IF NOT _to - 1 <@ coalesce(_commit.ahead, '{}') THEN
                _to := respool.previous_id(_stream_id, _commit.share, _to) + 1;
            END IF;
        ELSE
            EXIT WHEN NOT coalesce((SELECT respool.is_open_row(state, closed_by) FROM respool.deliveries
                                    WHERE group_id = _commit.group_id AND id = _next), false);
            _to := _next + 1;
        END IF;
        -- The ids in between are other shares'. Taking them in keeps the ranges few.
        _commit.handled := _commit.handled + respool.span(_commit.position, _next);
        _commit.position := _to;
    END LOOP;
    RETURN _commit;
END
$$;

-- The commit of anybody who keeps no position in memory: it says what became of some messages, and the
-- rest follows from what is stored. `_shares` names every share that `_rows` touch. The position of a share
-- that another holds stays for that one to move, and the row falls between two of its commits. So does
-- that of a member in Rust, even for a job of its own.
-- Locks leases, then deliveries.
CREATE OR REPLACE FUNCTION respool.add_progress(
    _group respool.groups, _member respool.members, _shares jsonb, _rows jsonb, _within boolean)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _commit respool.progress;
    _latest respool.progress;
    _lease record;
    _own_rows jsonb;
BEGIN
    FOR _commit IN SELECT * FROM jsonb_populate_recordset(NULL::respool.progress, _shares) ORDER BY share LOOP
        SELECT member_id, token, passed INTO _lease FROM respool.leases
        WHERE group_id = _group.id AND share = _commit.share FOR UPDATE;
        -- Only a holder knows that a message which merely waits has not run elsewhere since.
        _own_rows := jsonb_path_query_array(_rows, '$[*] ? (@.share == $share && (@.state != "waiting" || $holds == true))',
            jsonb_build_object('share', _commit.share, 'holds', (_lease.member_id = _member.id) IS TRUE));
        PERFORM respool.store_rows(_group.id, _member.name, _own_rows) WHERE _own_rows <> '[]';

        _latest := respool.latest_progress(_group.id, _commit.share);
        _commit.group_id := _group.id;
        _commit.epoch := _latest.epoch;
        _commit.seq := _latest.seq + 1;
        _commit.token := _lease.token;
        _commit.latest_move := _group.latest_move;
        _commit.position := _latest.position;
        _commit.reach := _latest.reach;
        _commit.ahead := coalesce(_latest.ahead, '{}') + _commit.handled;
        _commit.within := _within;
        _commit.succeeded_rows := ARRAY(
            SELECT d.id FROM unnest(_commit.handled) ids, LATERAL (
                SELECT id, share, state, closed_by FROM respool.deliveries
                WHERE group_id = _group.id AND id >= lower(ids) AND id < upper(ids) OFFSET 0) d
            WHERE d.share = _commit.share AND respool.is_pending_row(d.state, d.closed_by));
        IF _lease.member_id IS NULL OR (_lease.member_id = _member.id AND _member.claim IS NOT NULL) THEN
            _commit := respool.advance(_group, _commit, _commit.ahead + _lease.passed);
        END IF;
        IF _commit.lowest IS NOT NULL OR _commit.position > _latest.position OR _own_rows <> '[]' THEN
            PERFORM respool.insert_progress(_commit);
        END IF;
    END LOOP;
    PERFORM respool.note_interrupted(_group.id, _shares);
END
$$;

-- Takes the positions of `_shares` as far as they can go with no handler.
CREATE OR REPLACE FUNCTION respool.advance_shares(_group respool.groups, _member respool.members, _shares integer[])
RETURNS void LANGUAGE sql AS $$
    SELECT respool.add_progress(_group, _member, to_jsonb(ARRAY(
        SELECT jsonb_build_object('share', share, 'handled', '{}', 'without_effects', '{}', 'count', 0, 'repeats', 0)
        FROM unnest(_shares) share)), '[]', _within => false)
$$;
