-- Where a restart policy puts a group.

-- Where a group stood at `_time`, or where it began. A merged row has the time of its last part,
-- so this errs early.
CREATE OR REPLACE FUNCTION respool.positions_at(_group_id integer, _time timestamptz)
RETURNS bigint[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT coalesce(
            (SELECT position FROM respool.progress p
             WHERE p.group_id = l.group_id AND p.share = l.share AND p.at <= _time
             ORDER BY epoch DESC, seq DESC LIMIT 1),
            (SELECT least(position, lower(handled)) FROM respool.progress p
             WHERE p.group_id = l.group_id AND p.share = l.share ORDER BY epoch, seq LIMIT 1))
        FROM respool.leases l WHERE l.group_id = _group_id ORDER BY l.share)
$$;

-- Each position, lifted to the floor if it has expired.
CREATE OR REPLACE FUNCTION respool.retained(_log respool.streams, _positions bigint[])
RETURNS bigint[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT CASE WHEN stands <= expired THEN _log.floor ELSE stands END
                 FROM unnest(_positions, _log.expired_ids) AS shares (stands, expired))
$$;

-- The first message at or after the time of the next message from `_positions`, less the margin;
-- 0 if that has expired. `_idle_time` stands in where there is no next message.
CREATE OR REPLACE FUNCTION respool.locate_by_margin(
    _log respool.streams, _positions bigint[], _margin interval, _idle_time timestamptz)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN time <= _log.expired_time THEN 0 ELSE respool.id_at(_log, time) END
    FROM (SELECT coalesce(respool.time_of(_log, min(respool.next_id(_log.id, n::integer - 1, stands))), _idle_time)
              - _margin AS time
          FROM unnest(_positions) WITH ORDINALITY AS given (stands, n)) next
$$;

-- Each share's target under `_policy`, or NULL where the group stays. `_expired_from` is the oldest
-- id of a margin that has expired (0 if not known), and `_ends_at_skip` says that a margin was cut
-- short. It reads only what the fork has fixed, so a failover that is run again finds the same.
CREATE OR REPLACE FUNCTION respool.restart_place(
    _stream text, _group text, _policy jsonb, _fork jsonb,
    OUT _targets bigint[], OUT _expired_from bigint, OUT _ends_at_skip boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _found respool.groups := respool.find_group(_stream, _group);
    _copied_at timestamptz := coalesce(_fork ->> 'copied_at', _fork ->> 'at');
    _margin interval := respool.millis((_policy ->> 'margin_ms')::bigint);
    _stands bigint[] := respool.retained(_log, respool.positions_at(_found.id, 'infinity'));
    _copied bigint[] := respool.retained(_log, respool.positions_at(_found.id, _copied_at));
    _wanted bigint[];
    _place respool.leases;
    _skipped bigint;
BEGIN
    _ends_at_skip := false;
    IF _log.kind = 'queue' THEN
        RETURN;
    ELSIF _policy ->> 'restart' = 'newest' THEN
        _targets := ARRAY(SELECT greatest(stands, (_fork ->> 'fork_id')::bigint) FROM unnest(_stands) stands);
        RETURN;
    ELSIF _fork ->> 'kind' = 'replica' AND respool.is_transactional(_found.id) THEN
        RETURN; -- a replica has the group's tables as of its positions, so a margin would count twice
    END IF;

    _wanted := CASE _policy ->> 'by'
        WHEN 'time' THEN array_fill(respool.locate_by_margin(_log, _copied, _margin, _copied_at), ARRAY[_log.shares])
        ELSE respool.positions_at(_found.id, _copied_at - _margin) END;
    SELECT min(wanted) INTO _expired_from FROM unnest(_wanted, _log.expired_ids) AS shares (wanted, expired)
    HAVING bool_or(wanted <= expired AND expired > 0);
    _targets := ARRAY(
        SELECT least(wanted, copied, stands)
        FROM unnest(respool.retained(_log, _wanted), _copied, _stands) AS shares (wanted, copied, stands));

    -- What a skip passed over is not run, so a margin across it would have its effects.
    FOR _place IN
        SELECT p.* FROM respool.leases l, respool.place_of(l) p WHERE l.group_id = _found.id
          AND (_found.settings ->> 'effects' = 'one-way' OR _policy ->> 'restart' = 'suppress-effects')
    LOOP
        _skipped := (respool.measure_for(_found, _place.share,
            respool.span(_targets[_place.share + 1], _copied[_place.share + 1]) - _place.handled
            - respool.row_ids(_found.id, _place.share, 0, 'waiting', 'retrying', 'dead', 'discarded'))).last_id;
        IF _skipped IS NOT NULL THEN
            _targets[_place.share + 1] := _skipped + 1;
            _ends_at_skip := true;
        END IF;
    END LOOP;
END
$$;

-- Places a group that waits at a noticed fork by its own policy, once its members have let go.
-- The move belongs to the term that an operator's failover will begin. A policy that was set after
-- the fork is left to that failover, which previews it. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.apply_policy(_copy respool.copies, _group respool.groups)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _policy jsonb := (
        SELECT policy FROM respool.policies WHERE stream_id = _copy.id AND "group" = _group.name
          AND set_at < (respool.noticed_fork(_copy.id)).at);
    _head bigint := (respool.head_of(_copy.id)).next_id;
    _targets bigint[];
    _shares jsonb;
    _impact jsonb;
BEGIN
    IF _policy IS NULL OR _group.stop_token IS NOT NULL
        OR respool.holder_ids(_group.id) <> '{}'
    THEN
        RETURN;
    END IF;
    _targets := (respool.restart_place(_copy.name, _group.name, _policy, to_jsonb(respool.noticed_fork(_copy.id))))._targets;
    WITH shares AS (
        SELECT p.share, "from", "to", p.passed,
               respool.count_for(_group, p.share, due * p.handled) AS repeat,
               respool.count_for(_group, p.share, dropped - respool.complete(_group, p)) AS skip,
               respool.count_for(_group, p.share, dropped * respool.complete(_group, p)) AS cancelled,
               respool.count_for(_group, p.share, p.interrupted + p.doubted) AS uncertain,
               respool.count_for(_group, p.share, due * (p.interrupted + p.doubted)) AS held,
               respool.count_for(_group, p.share,
                   respool.effects_off(due, p.done, p.interrupted + p.doubted, '{}')) AS effects_off
        FROM respool.leases l, respool.place_of(l) p, respool.position_of(l.group_id, l.share) "from",
             coalesce(_targets[l.share + 1], "from") "to",
             respool.row_ids(l.group_id, l.share, 0, 'waiting', 'retrying') pending,
             respool.row_ids(l.group_id, l.share, 0, 'dead', 'discarded') given_up,
             LATERAL (SELECT respool.span("to", _head) - p.passed - given_up + pending AS due,
                             respool.span("from", "to") - p.passed - given_up - pending AS dropped) ids
        WHERE l.group_id = _group.id)
    SELECT jsonb_agg(to_jsonb(shares) ORDER BY share), jsonb_build_object(
               'repeat', sum(repeat), 'skip', sum(skip), 'cancelled', sum(cancelled),
               'effects_off', sum(effects_off), 'held', sum(held),
               'uncertain', jsonb_build_object('min', 0, 'max', sum(uncertain)),
               'shares', jsonb_agg(to_jsonb(shares) - 'passed' ORDER BY share))
    INTO _shares, _impact FROM shares;
    UPDATE respool.groups SET awaits_failover = false WHERE id = _group.id;
    PERFORM respool.write_move(_copy.stream, _group, jsonb_populate_record(NULL::respool.moves, jsonb_build_object(
        'kind', 'failover', 'term', _copy.term + 1, 'actor', 'its policy', 'impact', _impact,
        'reason', format('the policy of %s', _policy ->> 'owner'))), _shares, _can_be_undone => true);
END
$$;
