-- Consuming from SQL: leasing a batch. The caller is a member like any other, but with no memory,
-- so its claim is kept in `members` and its batch in `batches`. It renews and lets go only when it
-- calls, and `respool.evict_expired` takes its shares between two batches.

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

-- The member's claim, renewed, or made anew if it no longer holds. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.keep_claim(
    _log respool.streams, _group respool.groups, _member text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _id bigint := respool.member_named(_group.id, _member);
    _previous respool.batches := respool.latest_batch(_id);
    _claim jsonb := (SELECT claim FROM respool.members WHERE id = _id);
BEGIN
    -- A quarter to spare gives every batch a whole lease without an update for each.
    UPDATE respool.members SET expires_at = clock_timestamp() + respool.millis(lease_ms) * 1.25
    WHERE id = _id AND respool.has_lapsed(expires_at - respool.millis(lease_ms), lease_ms);
    PERFORM respool.evict_expired(_group);

    IF respool.is_uncommitted(_previous) THEN
        -- It was rolled back, or its process died. The new claim fences a commit still on its way.
        PERFORM respool.note_deaths(_group, ARRAY[_id]);
        PERFORM respool.hand_back(_group.id, _id);
    ELSIF (_claim ->> 'generation')::bigint = (SELECT generation FROM respool.groups WHERE id = _group.id)
        AND NOT EXISTS (
            SELECT FROM respool.leases WHERE group_id = _group.id AND CASE
                WHEN member_id IS NULL THEN _claim -> 'wanted' @> to_jsonb(share)
                -- A claim records what retention has taken.
                WHEN member_id = _id AND _log.allow_drop_past_committed
                THEN respool.position_of(group_id, share) <= _log.expired_ids[share + 1] END)
    THEN
        RETURN _claim;
    END IF;

    DELETE FROM respool.batches WHERE id = _previous.id;
    _claim := respool.claim(_log.name, _group.name, _id, _member, NULL, clock_timestamp(), _in_flight => 0);
    UPDATE respool.members SET claim = _claim WHERE id = _id;
    RETURN _claim;
END
$$;

-- Stores the member's next batch, if it has any work. `_is_committed` says that none of it was to run,
-- so that it is committed already. Locks the group, then leases.
CREATE OR REPLACE FUNCTION respool.next_batch(
    _stream text, _group text, _member text, _limit integer, OUT _id uuid, OUT _is_committed boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '2s' SET jit = off AS $$
DECLARE
    _found respool.groups := respool.enter_group(_stream, _group);
    _log respool.streams := respool.find_stream(_stream);
    _claim jsonb := respool.keep_claim(_log, _found, _member);
    _member_id bigint := respool.member_named(_found.id, _member);
    _batch respool.batches := respool.latest_batch(_member_id);
    _takeovers integer := (
        SELECT max(takeovers) FROM respool.leases WHERE group_id = _found.id AND member_id = _member_id);
    _hunting boolean := _takeovers >= 2;
    -- Its part of the rate limit, in messages a second.
    _rate float8 := (_claim -> 'config' ->> 'rate_limit')::float8
        * jsonb_array_length(_claim -> 'leases') / (_claim ->> 'share_count')::integer;
    _now timestamptz := clock_timestamp();
    _choice record;
BEGIN
    _is_committed := false;
    _batch.paced_until := greatest(_batch.paced_until, _now - interval '1 second');
    IF _claim -> 'leases' = '[]' OR (_rate IS NOT NULL AND _batch.paced_until > _now) THEN
        RETURN;
    END IF;
    _limit := least(_limit, floor(extract(epoch FROM _now - _batch.paced_until) * _rate) + 1);
    _choice := respool.choose(_log, _found, _claim, CASE WHEN _hunting THEN 1 ELSE _limit END, _batch.room);
    IF cardinality(_choice._items) = 0 THEN
        PERFORM respool.note_running(_found.id, _member_id, NULL, NULL, true) WHERE _hunting;
        RETURN;
    END IF;

    DELETE FROM respool.batches WHERE id = _batch.id;
    _batch.id := gen_random_uuid();
    _batch.member_id := _member_id;
    _batch.group_id := _found.id;
    -- Not from 1 with each claim: `latest_batch` would have to pass the dead rows of the last one.
    _batch.seq := coalesce(_batch.seq + 1, extract(epoch FROM _now) * 1000000);
    _batch.items := _choice._items;
    _batch.room := _choice._room;
    _batch.paced_until := _batch.paced_until
        + (SELECT count(*) FROM unnest(_batch.items) WHERE step = 'run') / _rate * interval '1 second';
    _batch.shares := (
        SELECT jsonb_agg(jsonb_build_object(
            'share', share, 'epoch', epoch, 'token', token, 'seq', _batch.seq,
            'latest_move', _claim -> 'latest_move', 'position', respool.position_of(group_id, share)) ORDER BY share)
        FROM respool.leases WHERE group_id = _found.id AND share IN (SELECT share FROM unnest(_batch.items)));
    INSERT INTO respool.batches SELECT (_batch).*;
    INSERT INTO respool.verdicts (batch, id, error, give_up)
    SELECT _batch.id, key::bigint, format('a cut-over could not convert message %s: %s', key, value), true
    FROM jsonb_each_text(_choice._unconverted);
    PERFORM respool.continue_hunt(_batch, _takeovers) WHERE _hunting;

    _id := _batch.id;
    _is_committed := NOT EXISTS (SELECT FROM respool.outcomes(_batch) WHERE outcome = 'run');
    INSERT INTO respool.verdicts (batch) SELECT _id WHERE _is_committed;
END
$$;
CALL respool.allow('next_batch', '{consumer}');

-- Says which message is about to run alone. If that has been lost with a lone batch before, it
-- fails instead. One attempt and not a dead letter, since a rollback need not be its fault.
CREATE OR REPLACE FUNCTION respool.continue_hunt(_batch respool.batches, _takeovers integer)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _item respool.item := (SELECT i FROM unnest(_batch.items) i WHERE step = 'run');
BEGIN
    INSERT INTO respool.verdicts (batch, id, error)
    SELECT _batch.id, _item.id, 'a batch of this message alone was never committed' FROM respool.leases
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
    _found respool.groups := respool.lock_group(_stream, _group);
    _id bigint := respool.member_named(_found.id, _member);
    _is_open boolean := respool.is_uncommitted(respool.latest_batch(_id));
BEGIN
    -- Or a consumer that leaves as it crashes would meet the same message for ever.
    PERFORM respool.note_deaths(_found, ARRAY[_id]) WHERE _is_open;
    PERFORM respool.leave(_found.id, id, NOT _is_open) FROM respool.members WHERE id = _id;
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
