-- Leasing a batch to a member in SQL. plain.sql has a shorter way for the usual case.

-- The member's next batch as far as it follows from its latest, with no message yet.
CREATE OR REPLACE FUNCTION respool.batch_after(_member respool.members, _latest respool.batches)
RETURNS respool.batches LANGUAGE plpgsql AS $$
DECLARE
    _batch respool.batches;
    _is_same_claim boolean := _latest.seq > (_member.claim ->> 'after_seq')::bigint;
BEGIN
    _batch.id := gen_random_uuid();
    _batch.member_id := _member.id;
    _batch.group_id := _member.group_id;
    -- Not from 1 with each claim: `latest_batch` would have to pass the dead rows of the last one.
    _batch.seq := greatest(_latest.seq + 1, date_part('epoch', clock_timestamp()) * 1000000);
    _batch.is_committed := false;
    _batch.is_probe := false;
    _batch.room := CASE WHEN _is_same_claim THEN _latest.room END;
    _batch.read_from := CASE WHEN _is_same_claim THEN _latest.read_from ELSE 0 END;
    RETURN _batch;
END
$$;

-- Stores `_batch` in place of the member's `_latest`, unless that is kept.
CREATE OR REPLACE FUNCTION respool.store_batch(_member respool.members, _latest respool.batches, _batch respool.batches)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM respool.batches WHERE id = _latest.id AND id <> ALL (coalesce(_member.kept, '{}'));
    INSERT INTO respool.batches SELECT (_batch).*;
END
$$;

-- Gives rows to those of the chosen items that have to wait, and takes the positions over them and over what
-- is only to be passed. So a batch holds nothing but messages to run. Needs the locks of the group and its jobs.
CREATE OR REPLACE FUNCTION respool.pass_the_rest(_group respool.groups, _member respool.members, _batch respool.batches)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _waiting respool.item[] := ARRAY(SELECT i FROM unnest(_batch.items) i WHERE step = 'wait');
BEGIN
    INSERT INTO respool.deliveries (group_id, id, share, state, attempts, history, changed_at, time, record)
    SELECT _group.id, id, share, 'waiting', 0, '[]', clock_timestamp(), time, record
    FROM unnest(_waiting) JOIN respool.item_records(_batch, _waiting) USING (id)
    ON CONFLICT (group_id, id) DO UPDATE SET
        state = 'waiting', attempts = 0, due_at = NULL, effect_only = false, closed_by = NULL,
        changed_at = excluded.changed_at, changed_by = NULL, record = excluded.record;
    PERFORM respool.note_trouble(_group, _member.id, cardinality(_waiting), '{}');
    PERFORM respool.advance_shares(_group, _member, ARRAY(SELECT DISTINCT share FROM unnest(_batch.items) WHERE step <> 'run'));
END
$$;

-- Fills a batch from the member's shares, and gives the verdicts that need no handler. `_has_passed` says that it
-- has passed over messages, so that there may be more behind. Needs the locks of the group and its jobs.
CREATE OR REPLACE FUNCTION respool.fill_from_shares(
    _log respool.streams, _group respool.groups, _member respool.members, _limit integer, _is_fresh_only boolean,
    INOUT _batch respool.batches, OUT _has_passed boolean)
LANGUAGE plpgsql AS $$
DECLARE
    _takeovers integer := (SELECT max(takeovers) FROM respool.leases WHERE group_id = _group.id AND member_id = _member.id);
    _hunting boolean := _takeovers >= 2;
    _choice record;
BEGIN
    _batch.items := '{}';
    _has_passed := false;
    IF _takeovers IS NULL OR (_hunting AND _member.kept IS NOT NULL) THEN
        RETURN;
    END IF;
    PERFORM respool.pass_hidden(_group, _member);
    _limit := CASE WHEN _hunting THEN 1 ELSE _limit END;
    _choice := respool.choose(_log, _group, _limit, _is_fresh_only, _batch);
    IF _is_fresh_only AND (_choice._batch).items = '{}' THEN
        _choice := respool.choose(_log, _group, _limit, false, _choice._batch);
    END IF;
    _batch := _choice._batch;
    IF _batch.items = '{}' THEN
        PERFORM respool.note_running(_group.id, _member.id, NULL, NULL, true) WHERE _hunting;
        RETURN;
    END IF;

    IF EXISTS (SELECT FROM unnest(_batch.items) WHERE step <> 'run') THEN
        PERFORM respool.pass_the_rest(_group, _member, _batch);
        _batch.items := ARRAY(SELECT i FROM unnest(_batch.items) i WHERE step = 'run');
        _has_passed := _batch.items = '{}';
    END IF;
    _batch.items := _batch.items[:(respool.spend_starts(_group, cardinality(_batch.items), '1 second')).granted];
    IF _batch.items <> '{}' THEN
        PERFORM respool.reject_unconverted(_batch.id, key::bigint, value) FROM jsonb_each_text(_choice._unconverted);
        PERFORM respool.continue_hunt(_batch, _takeovers) WHERE _hunting;
    END IF;
END
$$;

-- A share with nothing for the group is in no batch, and its position has to move all the same.
CREATE OR REPLACE FUNCTION respool.pass_hidden(_group respool.groups, _member respool.members) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF respool.hides_any(_group) THEN
        PERFORM respool.lock_jobs(_group.id), respool.advance_shares(_group, _member, ARRAY(
            SELECT share FROM respool.leases WHERE group_id = _group.id AND member_id = _member.id));
    END IF;
END
$$;

-- Fills a batch with jobs. One that has been lost in a batch of its own fails instead, as in a hunt.
CREATE OR REPLACE FUNCTION respool.fill_with_jobs(_group respool.groups, _member respool.members, _limit integer, _batch respool.batches)
RETURNS respool.batches LANGUAGE plpgsql AS $$
DECLARE
    _staging respool.stagings;
    _ids bigint[];
    _job record;
BEGIN
    _batch.items := '{}';
    -- A job that two members have died with must be all that its process has in hand.
    IF _member.kept IS NOT NULL AND EXISTS (
        SELECT FROM respool.suspects s JOIN respool.jobs j USING (group_id, id)
        WHERE group_id = _group.id AND s.deaths >= 2 AND (ready_id IS NOT NULL OR member_id = _member.id))
    THEN
        RETURN _batch;
    END IF;
    _staging := respool.latest_staging(_group.id);
    IF respool.needs_staging(_group, _staging, (respool.head_of(_group.stream_id)).next_id, _limit, _is_batch => true) THEN
        _staging := respool.stage(_group, _limit, _is_batch => true);
    END IF;
    _ids := (respool.take_jobs(_group, _staging, _member, _batch.seq, _limit, _is_batch => true))._ids;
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

-- Stores the member's next batch, if it has any work. `_has_more` says that it has dealt with messages that
-- needed no handler, and should be called again. Locks the group, its jobs, then leases.
CREATE OR REPLACE FUNCTION respool.lease_any_batch(
    _log respool.streams, _group_name text, _name text, _limit integer, _max_version integer, _keep uuid[],
    OUT _id uuid, OUT _has_more boolean)
LANGUAGE plpgsql AS $$
DECLARE
    _group respool.groups := respool.enter_group(_log.name, _group_name);
    _member respool.members := respool.keep_claim(respool.find_stream(_log.name), _group, _name, _max_version, _keep);
    _latest respool.batches := respool.latest_batch(_member.id);
    _batch respool.batches := respool.batch_after(_member, _latest);
    _trouble respool.troubles := (SELECT t FROM respool.troubles t WHERE member_id = _member.id);
    _filled record;
BEGIN
    _has_more := false;
    _log := respool.find_stream(_log.name);
    _group := respool.find_group(_log.name, _group_name);
    _batch.is_probe := _trouble.next_probe_at IS NOT NULL;
    UPDATE respool.members SET backing_off = _batch.is_probe WHERE id = _member.id AND backing_off <> _batch.is_probe;
    IF _batch.is_probe THEN
        IF NOT respool.has_lapsed(_trouble.next_probe_at, 10000) THEN
            RETURN;
        END IF;
        _limit := 1;
    END IF;

    IF _member.claim -> 'takes_jobs' THEN
        _batch := respool.fill_with_jobs(_group, _member, _limit, _batch);
    ELSE
        -- Probes take turns between new messages and retries, as either may be broken by itself.
        _filled := respool.fill_from_shares(_log, _group, _member, _limit,
            _batch.is_probe AND _trouble.probes % 2 = 0 AND _group.settings ->> 'ordering' <> 'strict', _batch);
        _batch := _filled._batch;
        _has_more := _filled._has_passed;
    END IF;
    IF _batch.items = '{}' THEN
        -- The next call goes on from this one's count of the room.
        _batch.is_committed := true;
        _batch.is_full := false;
        PERFORM respool.store_batch(_member, _latest, _batch) WHERE _has_more;
        RETURN;
    END IF;

    INSERT INTO respool.verdicts (batch, id, delay)
    SELECT _batch.id, i.id, '10 minutes' FROM unnest(_batch.items) i
    WHERE _max_version IS NOT NULL AND version > _max_version
      AND NOT EXISTS (SELECT FROM respool.verdicts v WHERE v.batch = _batch.id AND v.id = i.id);
    _batch.is_full := cardinality(_batch.items) = _limit;
    PERFORM respool.store_batch(_member, _latest, _batch);
    PERFORM respool.note_probe(_member.id) WHERE _batch.is_probe;
    _has_more := CASE WHEN EXISTS (SELECT FROM respool.verdicts WHERE batch = _batch.id)
        THEN NOT EXISTS (SELECT FROM respool.outcomes(_batch) WHERE outcome = 'run') ELSE false END;
    IF _has_more THEN
        PERFORM respool.apply_batch(_batch.id, NULL, _within => false);
    ELSE
        _id := _batch.id;
    END IF;
END
$$;

-- One transaction of `lease_batch`. Definer rights, which spare a consumer the dispatch.
CREATE OR REPLACE FUNCTION respool.next_batch(
    _stream text, _group text, _member text, _limit integer, _max_version integer, _keep uuid[],
    OUT _id uuid, OUT _has_more boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s'
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _log respool.streams;
    _next record;
BEGIN
    PERFORM respool.require_closed_definers();
    _log := respool.find_stream(_stream);
    _has_more := false;
    IF coalesce(_keep, '{}') = '{}' THEN
        _next := respool.lease_plain_batch(_log, _group, _member, _limit, _max_version);
        _id := _next._id;
        IF _id IS NOT NULL OR _next._is_idle THEN
            RETURN;
        END IF;
    END IF;
    _next := respool.lease_any_batch(_log, _group, _member, _limit, _max_version, _keep);
    _id := _next._id;
    _has_more := _next._has_more;
END
$$;
CALL respool.allow('next_batch', '{consumer, operator}');
