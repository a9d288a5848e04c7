-- Consuming from SQL: leasing a batch. The caller is a member like any other, but with no memory,
-- so its claim is kept in `members` and its batch in `batches`. It renews and lets go only when it
-- calls, and `respool.evict_expired` does the rest for it.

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
CREATE OR REPLACE FUNCTION respool.keep_alive(_member_id bigint) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.members SET expires_at = clock_timestamp() + respool.millis(lease_ms) * 1.25
    WHERE id = _member_id AND respool.has_lapsed(expires_at - respool.millis(lease_ms), lease_ms)
$$;

-- Gives up the member's open batch, if it has one: that was rolled back, or its process died. A commit
-- that is still on its way is waited for, and any later one refused. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.abandon_batch(_group respool.groups, _member_id bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _batch respool.batches := respool.latest_batch(_member_id);
BEGIN
    PERFORM FROM respool.batches WHERE id = _batch.id AND NOT is_committed FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM respool.lock_jobs(_group.id), respool.note_deaths(_group, ARRAY[_member_id]);
    PERFORM respool.hand_back(_group.id, _member_id), respool.take_jobs_back(_group, ARRAY[_member_id], _may_have_run => true);
    DELETE FROM respool.batches WHERE id = _batch.id;
    RETURN true;
END
$$;

-- The member's claim, renewed, or made anew if it no longer holds. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.keep_claim(
    _log respool.streams, _group respool.groups, _member text, _max_version integer)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _id bigint := respool.member_named(_group.id, _member);
    _claim jsonb := (SELECT claim FROM respool.members WHERE id = _id);
    _taken jsonb := jsonb_path_query_array(_claim, '$.leases[*].taken[*].id');
    _is_stale boolean;
BEGIN
    PERFORM respool.keep_alive(_id);
    _is_stale := respool.abandon_batch(_group, _id);
    _is_stale := _is_stale OR (SELECT max_version FROM respool.members WHERE id = _id) IS DISTINCT FROM _max_version;
    -- Nothing announces the end of that wait.
    _is_stale := _is_stale OR _claim ->> 'awaits_queue' IS NOT NULL;
    PERFORM respool.evict_expired(_group);
    IF _taken <> '[]' THEN
        -- The claim does not tell what has become of a job that has ended since.
        PERFORM respool.lock_jobs(_group.id);
        _is_stale := _is_stale OR NOT respool.bigints(_taken) <@ ARRAY(SELECT id FROM respool.taken_jobs(_group.id));
    END IF;

    IF NOT _is_stale AND (_claim ->> 'generation')::bigint = (SELECT generation FROM respool.groups WHERE id = _group.id)
        AND NOT EXISTS (
            SELECT FROM respool.leases WHERE group_id = _group.id AND CASE
                WHEN member_id IS NULL AND _claim -> 'wanted' @> to_jsonb(share) THEN true
                -- A claim records what retention has taken.
                WHEN member_id = _id AND _log.allow_drop_past_committed
                THEN respool.position_of(group_id, share) <= _log.expired_ids[share + 1] END)
    THEN
        RETURN _claim;
    END IF;

    DELETE FROM respool.batches WHERE id = (respool.latest_batch(_id)).id;
    _claim := respool.claim(
        _log.name, _group.name, _id, _member, NULL, clock_timestamp(), _in_flight => 0, _is_quick => NULL, _max_version => _max_version);
    UPDATE respool.members SET claim = _claim WHERE id = _id;
    RETURN _claim;
END
$$;

-- Fills a batch from the member's shares, and gives the verdicts that need no handler. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.fill_from_shares(
    _log respool.streams, _group respool.groups, _claim jsonb, _batch respool.batches, _limit integer)
RETURNS respool.batches LANGUAGE plpgsql AS $$
DECLARE
    _takeovers integer := (
        SELECT max(takeovers) FROM respool.leases WHERE group_id = _group.id AND member_id = _batch.member_id);
    _hunting boolean := _takeovers >= 2;
    _choice record := respool.choose(_log, _group, _claim, CASE WHEN _hunting THEN 1 ELSE _limit END, _batch.room);
    _to_run bigint[] := ARRAY(SELECT id FROM unnest(_choice._items) WHERE step = 'run');
    _granted integer := (respool.spend_starts(_group, cardinality(_to_run), '1 second')).granted;
BEGIN
    _batch.room := _choice._room;
    _batch.items := _choice._items;
    IF _granted < cardinality(_to_run) THEN
        _batch.items := ARRAY(SELECT i FROM unnest(_batch.items) i WHERE i.id < _to_run[_granted + 1]);
    END IF;
    IF _choice._items = '{}' THEN
        PERFORM respool.note_running(_group.id, _batch.member_id, NULL, NULL, true) WHERE _hunting;
    ELSIF _batch.items <> '{}' THEN
        PERFORM respool.reject_unconverted(_batch.id, key::bigint, value) FROM jsonb_each_text(_choice._unconverted);
        PERFORM respool.continue_hunt(_batch, _takeovers) WHERE _hunting;
    END IF;
    RETURN _batch;
END
$$;

-- The same with jobs. One that has been lost in a batch of its own fails instead, as in a hunt.
CREATE OR REPLACE FUNCTION respool.fill_with_jobs(_group respool.groups, _batch respool.batches, _limit integer)
RETURNS respool.batches LANGUAGE plpgsql AS $$
DECLARE
    _staging respool.stagings;
    _ids bigint[];
    _job record;
BEGIN
    PERFORM respool.lock_jobs(_group.id);
    _staging := respool.latest_staging(_group.id);
    IF respool.needs_staging(_group, _staging, (respool.head_of(_group.stream_id)).next_id, _limit, _is_batch => true) THEN
        _staging := respool.stage(_group, _limit, _is_batch => true);
    END IF;
    SELECT taken._ids INTO _ids FROM respool.members m, respool.take_jobs(_group, _staging, m, 0, _limit, _is_batch => true) taken
    WHERE m.id = _batch.member_id;
    _batch.items := '{}';
    FOR _job IN SELECT item, deaths, respool.conversion_error(record) AS error FROM respool.describe_jobs(_group, _ids) LOOP
        _batch.items := _batch.items || _job.item;
        IF _job.error IS NOT NULL THEN
            PERFORM respool.reject_unconverted(_batch.id, (_job.item).id, _job.error);
        ELSIF _job.deaths > 2 THEN
            PERFORM respool.reject_lost(_batch.id, (_job.item).id);
            UPDATE respool.jobs SET deaths = 0 WHERE group_id = _group.id AND id = (_job.item).id;
            DELETE FROM respool.suspects WHERE group_id = _group.id AND id = (_job.item).id;
        END IF;
    END LOOP;
    RETURN _batch;
END
$$;

CREATE OR REPLACE FUNCTION respool.reject_unconverted(_batch uuid, _id bigint, _error text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.verdicts (batch, id, error, give_up)
    VALUES (_batch, _id, format('a cut-over could not convert message %s: %s', _id, _error), true)
$$;

-- One attempt and not a dead letter, since a rollback need not be the message's fault.
CREATE OR REPLACE FUNCTION respool.reject_lost(_batch uuid, _id bigint) RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.verdicts (batch, id, error) VALUES (_batch, _id, 'a batch of this message alone was never committed')
$$;

-- Stores the member's next batch, if it has any work. `_is_committed` says that none of it was to run,
-- so that it is committed already. Locks the group, its jobs, then leases.
CREATE OR REPLACE FUNCTION respool.next_batch(
    _stream text, _group text, _member text, _limit integer, _max_version integer, OUT _id uuid, OUT _is_committed boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET jit = off AS $$
DECLARE
    _found respool.groups := respool.enter_group(_stream, _group);
    _log respool.streams := respool.find_stream(_stream);
    _claim jsonb := respool.keep_claim(_log, _found, _member, _max_version);
    _previous respool.batches := respool.latest_batch(respool.member_named(_found.id, _member));
    _batch respool.batches := _previous;
BEGIN
    _is_committed := false;
    _batch.id := gen_random_uuid();
    _batch.member_id := respool.member_named(_found.id, _member);
    _batch.group_id := _found.id;
    -- Not from 1 with each claim: `latest_batch` would have to pass the dead rows of the last one.
    _batch.seq := coalesce(_batch.seq + 1, extract(epoch FROM clock_timestamp()) * 1000000);
    _batch.is_committed := false;
    IF _claim -> 'takes_jobs' THEN
        _batch := respool.fill_with_jobs(respool.find_group(_stream, _group), _batch, _limit);
    ELSIF _claim -> 'leases' <> '[]' THEN
        -- A share with nothing for the group is in no batch, and its position has to move all the same.
        PERFORM respool.advance_shares(_found, m, respool.bigints(jsonb_path_query_array(_claim, '$.leases[*].share'))::integer[])
        FROM respool.members m WHERE m.id = _batch.member_id AND respool.hides_any(_found);
        _batch := respool.fill_from_shares(_log, _found, _claim, _batch, _limit);
    ELSE
        RETURN;
    END IF;
    IF _batch.items = '{}' THEN
        RETURN;
    END IF;

    INSERT INTO respool.verdicts (batch, id, delay)
    SELECT _batch.id, i.id, '10 minutes' FROM unnest(_batch.items) i
    WHERE _max_version IS NOT NULL AND step = 'run' AND version > _max_version
      AND NOT EXISTS (SELECT FROM respool.verdicts v WHERE v.batch = _batch.id AND v.id = i.id);
    DELETE FROM respool.batches WHERE id = _previous.id;
    INSERT INTO respool.batches SELECT (_batch).*;
    _id := _batch.id;
    _is_committed := NOT EXISTS (SELECT FROM respool.outcomes(_batch) WHERE outcome = 'run');
    INSERT INTO respool.verdicts (batch) SELECT _id WHERE _is_committed;
END
$$;
CALL respool.allow('next_batch', '{consumer}');

-- Says which message is about to run alone. If that has been lost with a lone batch before, it
-- fails instead.
CREATE OR REPLACE FUNCTION respool.continue_hunt(_batch respool.batches, _takeovers integer)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _item respool.item := (SELECT i FROM unnest(_batch.items) i WHERE step = 'run');
BEGIN
    PERFORM respool.reject_lost(_batch.id, _item.id) FROM respool.leases
    WHERE group_id = _batch.group_id AND share = _item.share AND suspect = _item.id AND deaths > 0;
    IF FOUND OR _takeovers > 1000 THEN
        PERFORM respool.note_running(_batch.group_id, _batch.member_id, NULL, NULL, true);
    ELSE
        -- The steps are counted on the leases, or a member that leaves after each would never end.
        UPDATE respool.leases SET takeovers = takeovers + 1
        WHERE group_id = _batch.group_id AND member_id = _batch.member_id AND takeovers >= 2;
        PERFORM respool.note_running(_batch.group_id, _batch.member_id, _item.share, _item.id, false);
    END IF;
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
    PERFORM respool.abandon_batch(_found, _id), respool.leave(_found.id, _id, _cleanly => true);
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

CREATE OR REPLACE FUNCTION respool.renew_lease_of(_batch uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.keep_alive((respool.open_batch(_batch)).member_id);
    -- An eviction may have come between.
    PERFORM respool.open_batch(_batch);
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
