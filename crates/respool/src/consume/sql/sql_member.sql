-- A member in SQL is one like any other, but with no memory, so its claim is kept in `members` and its
-- batches in `batches`. It renews and lets go only when it calls, and `respool.evict_expired` does the rest for it.

-- The same name is the same member, so a restart waits for no lease.
CREATE OR REPLACE FUNCTION respool.member_named(_group_id integer, _name text)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (octet_length(_name) BETWEEN 1 AND 256) IS NOT TRUE THEN
        PERFORM respool.fail('invalid_name', 'a member''s name has 1 to 256 bytes',
            'Give each consumer of the group a name of its own.');
    END IF;
    RETURN hashtextextended(_name COLLATE "C", _group_id);
END
$$;

-- A quarter to spare gives every batch a whole lease without an update for each.
CREATE OR REPLACE FUNCTION respool.keep_alive(_member_id bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE respool.members SET expires_at = clock_timestamp() + respool.millis(lease_ms) * 1.25
    WHERE id = _member_id AND respool.has_lapsed(expires_at - respool.millis(lease_ms), lease_ms);
END
$$;

-- Ends the member's batches but for those to `_keep`, which go on as jobs. One that is still open was rolled back,
-- or its process died: a commit on its way is waited for, and any later one refused. Says whether there was such a one.
-- Needs the group's lock, and takes that of its jobs.
CREATE OR REPLACE FUNCTION respool.end_batches(_group respool.groups, _member_id bigint, _keep uuid[])
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _latest uuid := (respool.latest_batch(_member_id)).id;
    _own uuid[] := array_remove((SELECT kept FROM respool.members WHERE id = _member_id), _latest) || _latest;
    _kept uuid[] := ARRAY(SELECT id FROM unnest(_own) id WHERE id = ANY (_keep));
    _ended uuid[] := ARRAY(SELECT id FROM unnest(_own) id WHERE id <> ALL (_kept) AND id IS NOT NULL);
    _lost respool.item[];
BEGIN
    PERFORM FROM respool.batches WHERE id = ANY (_ended) FOR UPDATE;
    UPDATE respool.members SET kept = nullif(_kept, '{}') WHERE id = _member_id AND kept IS DISTINCT FROM nullif(_kept, '{}');
    PERFORM respool.lock_jobs(_group.id);
    PERFORM respool.redeem_receipts(_group, '{}') WHERE respool.has_open_receipts(_group.id);

    _lost := ARRAY(SELECT i FROM respool.batches b, unnest(respool.open_items(b)) i WHERE b.id = ANY (_ended) AND NOT is_committed);
    IF _lost <> '{}' THEN
        -- A member that keeps a batch has not died. It has only missed the answer to a call.
        PERFORM respool.note_deaths(_group, ARRAY[_member_id]) WHERE _kept = '{}';
        UPDATE respool.leases l SET interrupted = interrupted + (lost.ids - effects_off), running = NULL
        FROM (SELECT share, range_agg(int8range(id, id + 1)) AS ids FROM unnest(_lost) GROUP BY share) lost
        WHERE l.group_id = _group.id AND l.share = lost.share;
        PERFORM respool.end_jobs(_group, _member_id, ARRAY(SELECT id FROM unnest(_lost) ORDER BY id), '{}');
    END IF;
    -- The latest stays if it is committed, as the next goes on from it.
    DELETE FROM respool.batches WHERE id = ANY (_ended) AND NOT (id = _latest AND is_committed);

    IF _latest = ANY (_kept) THEN
        PERFORM respool.carry_batch(respool.latest_batch(_member_id));
        -- So that the positions can pass them.
        PERFORM respool.give_rows(_group, ARRAY(
            SELECT j.id FROM respool.taken_jobs(_group.id) j JOIN respool.leases l USING (group_id, share, member_id)
            WHERE member_id = _member_id));
    END IF;
    RETURN _lost <> '{}';
END
$$;

-- Whether the member's claim still gives it what a new one would.
CREATE OR REPLACE FUNCTION respool.is_claim_current(
    _log respool.streams, _group respool.groups, _member respool.members, _max_version integer)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ((_member.claim ->> 'generation')::bigint = _group.generation AND _member.max_version IS NOT DISTINCT FROM _max_version
        -- Nothing announces the end of that wait.
        AND _member.claim ->> 'awaits_queue' IS NULL
        AND NOT EXISTS (
            SELECT FROM respool.leases WHERE group_id = _group.id AND CASE
                WHEN member_id IS NULL AND _member.claim -> 'wanted' @> to_jsonb(share) THEN true
                -- A claim records what retention has taken.
                WHEN member_id = _member.id AND _log.allow_drop_past_committed
                THEN respool.position_of(group_id, share) <= _log.expired_ids[share + 1] END)) IS TRUE;
END
$$;

-- The member, with its claim renewed, or made anew if that no longer holds. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.keep_claim(
    _log respool.streams, _group respool.groups, _name text, _max_version integer, _keep uuid[])
RETURNS respool.members LANGUAGE plpgsql AS $$
DECLARE
    _id bigint := respool.member_named(_group.id, _name);
    _member respool.members;
    _has_lost boolean;
    _claim jsonb;
BEGIN
    PERFORM respool.keep_alive(_id);
    -- Before the lock of the jobs, which a commit takes after that of its member.
    PERFORM FROM respool.members WHERE id = _id FOR NO KEY UPDATE;
    _has_lost := respool.end_batches(_group, _id, _keep);
    PERFORM respool.evict_expired(_group);
    PERFORM respool.feed_replay(g) FROM respool.groups g WHERE id = _group.id AND respool.is_replaying(g);
    SELECT * INTO _group FROM respool.groups WHERE id = _group.id;
    SELECT * INTO _member FROM respool.members WHERE id = _id;
    IF NOT _has_lost AND respool.is_claim_current(_log, _group, _member, _max_version) THEN
        RETURN _member;
    END IF;

    _claim := respool.claim(
        _log.name, _group.name, _id, _name, NULL, clock_timestamp(), _in_flight => 0, _is_quick => NULL, _max_version => _max_version);
    DELETE FROM respool.read_ahead WHERE member_id = _id;
    IF _claim -> 'config' -> 'outage_after' = '0' THEN
        DELETE FROM respool.troubles WHERE member_id = _id;
    ELSIF _claim -> 'in_outage' THEN
        INSERT INTO respool.troubles (member_id, next_probe_at) VALUES (_id, clock_timestamp()) ON CONFLICT DO NOTHING;
    END IF;
    UPDATE respool.members SET claim = jsonb_build_object(
        'generation', _claim -> 'generation', 'wanted', _claim -> 'wanted', 'takes_jobs', _claim -> 'takes_jobs',
        'awaits_queue', _claim -> 'awaits_queue', 'after_seq', coalesce((respool.latest_batch(_id)).seq, 0))
    WHERE id = _id RETURNING * INTO _member;
    RETURN _member;
END
$$;

-- Locks the group, then leases.
CREATE OR REPLACE FUNCTION respool.leave_by_name(_stream text, _group text, _member text)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _found respool.groups := respool.enter_group(_stream, _group);
    _id bigint := respool.member_named(_found.id, _member);
BEGIN
    PERFORM FROM respool.members WHERE id = _id FOR UPDATE;
    -- It counts as a death, or a consumer that leaves as it crashes would meet the same message for ever.
    PERFORM respool.end_batches(_found, _id, '{}'), respool.leave(_found.id, _id, _cleanly => true);
END
$$;
CALL respool.allow('leave_by_name', '{consumer}');

CREATE OR REPLACE PROCEDURE respool.leave_group(stream text, "group" text, member text)
LANGUAGE plpgsql AS $$
BEGIN
    CALL respool.begin_own_transaction();
    PERFORM respool.invoke('leave_by_name', jsonb_build_object('stream', stream, 'group', "group", 'member', member));
    COMMIT;
END
$$;
COMMENT ON PROCEDURE respool.leave_group IS 'Public. Hands a member''s shares back.';

-- A handler may still be running after its own transaction has committed the last of the batch.
CREATE OR REPLACE FUNCTION respool.renew_lease_of(_batch uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.keep_alive((respool.open_batch(_batch, _or_committed => true)).member_id);
    -- An eviction may have come between.
    PERFORM respool.open_batch(_batch, _or_committed => true);
END
$$;
CALL respool.allow('renew_lease_of', '{consumer}');

CREATE OR REPLACE PROCEDURE respool.renew_batch(batch uuid) LANGUAGE plpgsql AS $$
BEGIN
    CALL respool.begin_own_transaction();
    PERFORM respool.invoke('renew_lease_of', jsonb_build_object('batch', batch));
    COMMIT;
END
$$;
COMMENT ON PROCEDURE respool.renew_batch IS 'Public. Gives an open batch a whole lease from now.';

CREATE OR REPLACE FUNCTION respool.batch_status(batch uuid, OUT wind_down boolean, OUT lease_ms bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _member_id bigint := (respool.open_batch(batch, _or_committed => true)).member_id;
BEGIN
    SELECT g.paused OR respool.is_stopped(g), m.lease_ms INTO wind_down, lease_ms
    FROM respool.members m JOIN respool.groups g ON g.id = m.group_id WHERE m.id = _member_id;
END
$$;
COMMENT ON FUNCTION respool.batch_status IS 'Public. Whether somebody waits for an open batch, and how long its lease is.';

-- Whether the group has nothing left to do. It fails if all that is left is out of this member's reach.
CREATE OR REPLACE FUNCTION respool.is_group_idle(_stream text, _group text, _member text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
    _name text := format('group "%s" of stream "%s"', _group, _stream);
    _left record;
BEGIN
    SELECT sum(unread + waiting + retrying) AS messages, sum(unread + retrying) AS runnable, max(awaits_version) AS version, count(halted_at) AS halts,
           bool_and(unread + waiting + retrying = 0 OR halted_at IS NOT NULL) AS is_halted
    INTO _left FROM respool.standings(_found, (respool.head_of(_found.stream_id)).next_id);
    IF NOT respool.lives_here(_found) OR (_left.messages = 0 AND NOT respool.is_replaying(_found)) THEN
        RETURN respool.lives_here(_found);
    ELSIF _left.is_halted AND _left.halts > 0 THEN
        PERFORM respool.fail('share_halted', format('%s is strict, and all its work lies behind dead letters', _name),
            'Redrive or discard them.');
    ELSIF _left.version IS NOT NULL AND NOT respool.knows_version(_found.id, _left.version)
        AND (_left.runnable = 0 OR _found.settings ->> 'ordering' = 'strict')
        AND NOT EXISTS (
            SELECT FROM respool.members m WHERE group_id = _found.id AND m.id <> respool.member_named(_found.id, _member)
              AND ((respool.latest_batch(m.id)).is_committed IS FALSE OR kept IS NOT NULL))
    THEN
        PERFORM respool.fail('version_unknown', format('what is left for %s waits for payload version %s', _name, _left.version),
            'Run a member that knows it.');
    -- By then the probes have reached their longest wait, after about 13 seconds.
    ELSIF EXISTS (SELECT FROM respool.troubles WHERE member_id = respool.member_named(_found.id, _member) AND failed_probes >= 7) THEN
        PERFORM respool.fail('nothing_succeeds', format('every message that is left for %s fails', _name),
            'Mend the handler or what it depends on. If the messages themselves are broken, set outage_after to 0, and they end dead.');
    END IF;
    RETURN false;
END
$$;
CALL respool.allow('is_group_idle', '{consumer}');

CREATE OR REPLACE PROCEDURE respool.check_idle(stream text, "group" text, member text, INOUT is_idle boolean DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
    CALL respool.drain(coalesce(stream, ''));
    CALL respool.begin_own_transaction();
    is_idle := respool.invoke('is_group_idle', jsonb_build_object('stream', stream, 'group', "group", 'member', member));
    COMMIT;
END
$$;
COMMENT ON PROCEDURE respool.check_idle IS 'Public. Tells a member that is to end with the work whether it may.';
