-- The usual batch, at a fraction of the cost: the next messages of the log, all with the same flags, while nothing
-- retries or waits. It is stored as a few arrays, and committed with one row per share. Whatever else happens to it
-- goes the general way, by `respool.items_of`.

-- Whether the member can go on with no more ado than choosing messages.
CREATE OR REPLACE FUNCTION respool.is_calm(
    _log respool.streams, _group respool.groups, _member respool.members, _max_version integer)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF _member.kept IS NOT NULL OR _member.backing_off OR _group.stop_token IS NOT NULL
        OR NOT respool.is_claim_current(_log, _group, _member, _max_version)
        OR (respool.is_replaying(_group) AND respool.is_replay_due(_group))
    THEN
        RETURN false;
    END IF;
    RETURN NOT (
        EXISTS (SELECT FROM respool.members WHERE group_id = _group.id AND id <> _member.id AND respool.has_lapsed(expires_at, lease_ms))
        OR EXISTS (SELECT FROM respool.receipts WHERE group_id = _group.id AND ids IS NOT NULL)
        OR EXISTS (SELECT FROM respool.troubles WHERE member_id = _member.id));
END
$$;

-- Whether a calm member has nothing to do. It writes nothing, so that waiting for messages costs no commit.
CREATE OR REPLACE FUNCTION respool.has_no_work(_log respool.streams, _group respool.groups, _member respool.members, _read_from bigint)
RETURNS boolean LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _staging respool.stagings;
    _own record;
BEGIN
    IF _member.claim -> 'takes_jobs' THEN
        _staging := respool.latest_staging(_group.id);
        RETURN NOT respool.needs_staging(_group, _staging, (respool.head_of(_log.id)).next_id, 1, _is_batch => true)
            AND respool.count_ready(_staging, 1) = 0 AND respool.oldest_success(_group.id, _staging) IS NULL;
    ELSIF EXISTS (SELECT FROM respool.read_ahead WHERE member_id = _member.id AND last_id >= _read_from) THEN
        RETURN false;
    END IF;
    SELECT array_agg(share) AS shares, array_agg(stands) AS starts,
           bool_or(takeovers >= 2 OR EXISTS (SELECT FROM respool.chunks_reaching(_log.id, share, stands, 1))) AS has_work
    INTO _own FROM respool.leases, respool.position_of(group_id, share) stands WHERE group_id = _group.id AND member_id = _member.id;
    IF _own.has_work OR EXISTS (
        SELECT FROM unnest(_own.shares) share, respool.due_rows(_group.id, share, 9223372036854775807, clock_timestamp(), 1)
        WHERE respool.has_pending_rows(_group.id))
    THEN
        RETURN false;
    END IF;
    PERFORM respool.check_chunks(_log, _own.shares, _own.starts, 0);
    RETURN true;
END
$$;

-- Stores the member's next batch if that is plain, or says that it `_is_idle`, or does neither. Locks the group.
CREATE OR REPLACE FUNCTION respool.lease_plain_batch(
    _log respool.streams, _group_name text, _name text, _limit integer, _max_version integer, OUT _id uuid, OUT _is_idle boolean)
LANGUAGE plpgsql SET enable_sort = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _group respool.groups;
    _member respool.members;
    _latest respool.batches;
    _batch respool.batches;
    _own record;
    _next record;
    _last bigint;
    _repeats bigint := 0;
    _without_effects bigint := 0;
BEGIN
    _is_idle := false;
    SELECT * INTO _group FROM respool.groups WHERE stream_id = _log.id AND name = _group_name;
    -- Noticing a fork comes before the group's lock.
    SELECT * INTO _member FROM respool.members
    WHERE id = respool.member_named(_group.id, _name) AND NOT EXISTS (SELECT FROM respool.unnoticed_start(_log.id));
    IF _member.claim IS NULL THEN
        RETURN;
    END IF;
    _latest := respool.latest_batch(_member.id);
    IF _latest.is_full IS NOT TRUE AND _latest.is_committed IS NOT FALSE AND NOT respool.has_lapsed(_member.expires_at, _member.lease_ms) THEN
        _is_idle := respool.is_calm(_log, _group, _member, _max_version)
            AND respool.has_no_work(_log, _group, _member, (respool.batch_after(_member, _latest)).read_from);
        IF _is_idle THEN
            PERFORM respool.keep_alive(_member.id)
            WHERE respool.has_lapsed(_member.expires_at - respool.millis(_member.lease_ms), _member.lease_ms);
            RETURN;
        END IF;
    END IF;

    SELECT * INTO _group FROM respool.groups WHERE id = _group.id FOR NO KEY UPDATE;
    SELECT * INTO _member FROM respool.members WHERE id = _member.id;
    _latest := respool.latest_batch(_member.id);
    IF _latest.is_committed IS FALSE OR (_member.claim -> 'takes_jobs' = 'false') IS NOT TRUE OR _group.settings ->> 'rate_limit' IS NOT NULL
        OR NOT respool.is_calm(_log, _group, _member, _max_version)
    THEN
        RETURN;
    END IF;
    -- No job can begin while the group is locked. If this sees none, it sees all that they have left.
    SELECT array_agg(CASE WHEN is_own THEN position END) AS starts,
           bool_or(is_own AND (takeovers >= 2 OR CASE WHEN _group.settings ->> 'ordering' = 'strict'
                                                      THEN respool.halted_at(_group, share) IS NOT NULL ELSE false END))
               OR EXISTS (SELECT FROM respool.taken_jobs(_group.id)) AS is_odd,
           min(lower((passed + coalesce(ahead, '{}') + interrupted + doubted) * respool.span(position, 9223372036854775807)))
               FILTER (WHERE is_own) AS first_odd_id,
           bool_or(is_own AND greatest(upper(handled), upper(effects_off)) > position) AS may_have_flags
    INTO _own FROM (
        SELECT l.*, l.member_id = _member.id AS is_own, p.position, p.ahead FROM respool.leases l, LATERAL (
            SELECT position, ahead FROM respool.progress WHERE group_id = l.group_id AND share = l.share
            ORDER BY epoch DESC, seq DESC LIMIT 1) p
        WHERE l.group_id = _group.id ORDER BY l.share) shares;
    IF _own.is_odd OR array_remove(_own.starts, NULL) = '{}' OR respool.has_pending_rows(_group.id) THEN
        RETURN;
    END IF;

    _batch := respool.batch_after(_member, _latest);
    _next := respool.look_ahead(_group, _member.id, _own.starts, _batch.read_from, _limit);
    _last := _next.ids[cardinality(_next.ids)];
    IF _last IS NULL OR _last >= _own.first_odd_id OR _next.has_placeholder OR _next.top_version > _max_version OR EXISTS (
        SELECT FROM respool.deliveries WHERE group_id = _group.id AND id BETWEEN _next.ids[1] AND _last AND respool.is_open_row(state, closed_by))
    THEN
        RETURN;
    ELSIF _own.may_have_flags THEN
        SELECT sum(cardinality(ARRAY(SELECT id FROM unnest(own.ids) id WHERE id <@ handled))),
               sum(cardinality(ARRAY(SELECT id FROM unnest(own.ids) id WHERE id <@ effects_off)))
        INTO _repeats, _without_effects
        FROM (SELECT share, array_agg(id) AS ids FROM unnest(_next.ids, _next.shares) AS each (id, share) GROUP BY share) own,
             LATERAL (SELECT handled * respool.span(_next.ids[1], _last + 1) AS handled,
                             effects_off * respool.span(_next.ids[1], _last + 1) AS effects_off
                      FROM respool.leases WHERE group_id = _group.id AND share = own.share OFFSET 0) sets;
        IF _repeats NOT IN (0, cardinality(_next.ids)) OR _without_effects NOT IN (0, cardinality(_next.ids)) THEN
            RETURN;
        END IF;
    END IF;

    PERFORM respool.keep_alive(_member.id) WHERE respool.has_lapsed(_member.expires_at - respool.millis(_member.lease_ms), _member.lease_ms);
    DELETE FROM respool.read_ahead WHERE member_id = _member.id AND last_id >= _batch.read_from AND last_id < _next.ids[1];
    _batch.read_from := _next.ids[1];
    _batch.ids := _next.ids;
    _batch.id_shares := _next.shares;
    _batch.lanes := CASE _group.settings ->> 'ordering' WHEN 'key' THEN _next.lanes WHEN 'strict' THEN _next.shares::bigint[] END;
    _batch.starts := _own.starts;
    _batch.are_repeats := _repeats > 0;
    _batch.has_effects := _without_effects = 0;
    _batch.room := NULL;
    _batch.is_full := cardinality(_next.ids) = _limit;
    PERFORM respool.store_batch(_member, _latest, _batch);
    IF _next.has_copied THEN
        PERFORM respool.pass_hidden(_group, _member);
    END IF;
    _id := _batch.id;
END
$$;

-- Commits a plain batch all of whose messages have succeeded. It does nothing, and says so, if the batch is
-- not that simple any more. Needs a share of the lock of the group's jobs, and locks leases.
CREATE OR REPLACE FUNCTION respool.commit_plain_batch(_batch respool.batches, _within boolean)
RETURNS boolean LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _held integer[];
BEGIN
    IF EXISTS (SELECT FROM respool.verdicts WHERE batch = _batch.id AND id IS NOT NULL)
        OR EXISTS (SELECT FROM respool.finished WHERE batch = _batch.id) OR EXISTS (SELECT FROM respool.is_of_jobs(_batch))
    THEN
        RETURN false;
    END IF;
    _held := ARRAY(
        SELECT share FROM respool.leases WHERE group_id = _batch.group_id AND member_id = _batch.member_id ORDER BY share FOR UPDATE);
    IF NOT _batch.id_shares <@ _held THEN
        RETURN false;
    END IF;
    INSERT INTO respool.progress (
        group_id, share, epoch, seq, token, latest_move, position, handled, without_effects, ahead, lowest, count, repeats, within)
    SELECT _batch.group_id, share, p.epoch, p.seq + 1,
           (SELECT token FROM respool.leases WHERE group_id = _batch.group_id AND share = own.share),
           (SELECT latest_move FROM respool.groups WHERE id = _batch.group_id),
           greatest(last + 1, p.position), ids, CASE WHEN _batch.has_effects THEN '{}' ELSE ids END,
           nullif(p.ahead * respool.span(last + 1, 9223372036854775807), '{}'),
           first, count, CASE WHEN _batch.are_repeats THEN count ELSE 0 END, _within
    FROM (SELECT share, min(id) AS first, max(id) AS last, count(*), respool.span(_batch.starts[share + 1], max(id) + 1) AS ids
          FROM (SELECT unnest(_batch.ids) AS id, unnest(_batch.id_shares) AS share) each GROUP BY share) own,
         LATERAL (SELECT epoch, seq, position, ahead FROM respool.progress WHERE group_id = _batch.group_id AND share = own.share
                  ORDER BY epoch DESC, seq DESC LIMIT 1) p;
    RETURN true;
END
$$;
