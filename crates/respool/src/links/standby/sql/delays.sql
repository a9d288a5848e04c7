-- Delayed messages and schedules on a standby, and across a failover.

-- About 8 MiB of the changes after the standby's `_known` ({change, begun_at}). With `afresh`, it has missed
-- the end of some rows, so these begin with the first. `whole` says that it then has all.
CREATE OR REPLACE FUNCTION respool.export_delays(_stream_id integer, _known jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    _last bigint := (respool.head_of(_stream_id)).delay_changes;
    _after bigint := coalesce((_known ->> 'change')::bigint, 0);
    _pruned bigint := coalesce((SELECT change FROM respool.pruned_delays WHERE stream_id = _stream_id), 0);
    _is_afresh boolean := greatest(_after, (_known ->> 'begun_at')::bigint) < _pruned;
    _budget integer := 8 << 20;
    _rows respool.delayed[] := '{}';
    _row respool.delayed;
BEGIN
    IF _after = _last AND NOT _is_afresh THEN
        RETURN NULL;
    END IF;
    FOR _row IN
        SELECT * FROM respool.delayed WHERE stream_id = _stream_id AND change > CASE WHEN _is_afresh THEN 0 ELSE _after END ORDER BY change
    LOOP
        IF _budget <= 0 THEN
            _last := _row.change - 1;
            EXIT;
        END IF;
        _rows := array_append(_rows, _row);
        _budget := _budget - 512 - 2 * coalesce(length(_row.payload), 0) - coalesce(octet_length(_row.headers), 0);
    END LOOP;
    RETURN jsonb_build_object('rows', _rows, 'change', _last, 'afresh', _is_afresh, 'pruned', _pruned,
                              'whole', _last = (respool.head_of(_stream_id)).delay_changes);
END
$$;

-- Stores what `export_delays` sent, and says whether all are here. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.import_delays(_stream_id integer, _news jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _head respool.heads := respool.head_of(_stream_id);
    _rows respool.delayed[];
BEGIN
    IF _news -> 'rows' IS NULL THEN
        RETURN true;
    ELSIF _news -> 'afresh' THEN
        DELETE FROM respool.delayed WHERE stream_id = _stream_id;
        UPDATE respool.standbys SET delays_begun_at = (_news ->> 'pruned')::bigint WHERE stream_id = _stream_id;
    END IF;
    _rows := ARRAY(SELECT d FROM jsonb_populate_recordset(NULL::respool.delayed, _news -> 'rows') d);
    PERFORM respool.write_delayed(_stream_id, _rows);
    _head.delay_changes := _news -> 'change';
    _head.next_due := least(_head.next_due, (SELECT min(due_at) FROM unnest(_rows)));
    PERFORM respool.save_head(_head, NULL);
    RETURN _news -> 'whole';
END
$$;

-- How many rows have become due, which a failover would fire in doubt.
CREATE OR REPLACE FUNCTION respool.count_due(_stream_id integer) RETURNS bigint LANGUAGE sql AS $$
    SELECT count(*) FROM respool.delayed
    WHERE stream_id = ANY (respool.sharing_ids(_stream_id)) AND due_at <= clock_timestamp()
$$;

-- At a fork: fires all that is due, and doubts it, since the old primary may have fired and run it too. Each
-- message has the time at which it became due, by which a reconcile finds those that it has not.
-- Needs the stream lock, and locks the groups.
CREATE OR REPLACE FUNCTION respool.fire_in_doubt(_stream_id integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.stream_by_id(_stream_id);
    _now timestamptz := clock_timestamp();
    _heads respool.heads[] := ARRAY(SELECT respool.head_of(id) FROM unnest(respool.written_together(_log)) id);
    _before respool.heads;
    _fired bigint;
    _to bigint;
BEGIN
    WHILE respool.fire_due(_log, _now, _at_due_time => true) LOOP
    END LOOP;
    FOREACH _before IN ARRAY _heads LOOP
        _fired := (respool.head_of(_before.stream_id)).next_id - _before.next_id;
        CONTINUE WHEN _fired = 0;
        UPDATE respool.noticed_forks SET doubt_to = doubt_to + _fired WHERE stream_id = _before.stream_id RETURNING doubt_to INTO _to;
        IF NOT FOUND THEN
            UPDATE respool.forks SET doubt_to = doubt_to + _fired
            WHERE stream_id = _before.stream_id AND term = respool.term_of(stream_id) AND state = 'open' RETURNING doubt_to INTO _to;
        END IF;
        UPDATE respool.leases SET doubted = doubted + respool.span(_before.next_id, _to) WHERE group_id IN (
            SELECT id FROM respool.groups WHERE stream_id = _before.stream_id AND external IS NULL AND lives_in IS NULL
            ORDER BY id FOR NO KEY UPDATE);
    END LOOP;
END
$$;

-- The ids after a fork that the old primary may have run under other ids. It has fired nothing that was due
-- after its last message.
CREATE OR REPLACE FUNCTION respool.run_under_other_ids(_fork respool.forks, _report jsonb) RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT respool.span(_fork.fork_id, least(_fork.doubt_to, CASE WHEN _fork.kind = 'unplanned' AND _fork.doubt_to > _fork.fork_id AND _report ? 'last_time' THEN
        respool.id_at(respool.stream_by_id(_fork.stream_id), coalesce(_report ->> 'last_time', '-infinity')::timestamptz + interval '1 microsecond') END))
$$;

-- What a fork has fired in doubt, and the old primary has fired too: each one's id here, and its index (from 1)
-- among the stranded `_records`.
CREATE OR REPLACE FUNCTION respool.fired_on_both(_log respool.streams, _fork respool.forks, _records bytea)
RETURNS TABLE (id bigint, index bigint) LANGUAGE sql STABLE SET jit = off AS $$
    SELECT c.first_id + c.offsets[here.n], there.n::bigint
    FROM respool.chunks_in(_log, respool.span(_fork.fork_id, _fork.doubt_to)) c, respool.unpack((respool.sound(c)).body) here
    JOIN respool.unpack(_records) there USING (idempotency_key)
    WHERE _fork.doubt_to > _fork.fork_id AND c.first_id + c.offsets[here.n] <@ int8range(_fork.fork_id, _fork.doubt_to)
      AND here.headers ->> 'respool-produced' = there.headers ->> 'respool-produced'
$$;

-- Gives those the state that a group had for them `_there`, and says how many now arrive with effects on.
-- Needs the group's lock, and its shares free.
CREATE OR REPLACE FUNCTION respool.resolve_fired_on_both(
    _group respool.groups, _ids bigint[], _indexes bigint[], _there respool.leases, _actor text)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _done int8multirange;
    _not_run int8multirange;
    _place respool.leases;
    _held int8multirange;
    _freed int8multirange;
    _count bigint := 0;
BEGIN
    SELECT respool.id_set(array_agg(id) FILTER (WHERE index <@ _there.done)),
           respool.id_set(array_agg(id) FILTER (WHERE NOT index <@ (_there.done + _there.interrupted)))
    INTO _done, _not_run FROM unnest(_ids, _indexes) AS pairs (id, index);
    FOR _place IN SELECT p.* FROM respool.leases l, respool.place_of(l) p WHERE l.group_id = _group.id LOOP
        _held := respool.held_ids(_group.id, _place.share);
        _freed := _not_run * _place.interrupted - CASE WHEN respool.is_transactional(_group.id) THEN _held ELSE '{}' END;
        _count := _count + respool.id_count(_freed * _held)
            + respool.count_for(_group, _place.share, _freed * respool.suppressed_ids(_place) - _held);
        PERFORM respool.mark_not_run(_group, _place.share, _freed, _actor);
        PERFORM respool.mark_done(_group.id, _place.share, _done * _place.interrupted);
    END LOOP;
    RETURN _count;
END
$$;

-- On the old primary: the next page of what `_term` has stranded, once those up to `_recovered` are gone.
CREATE OR REPLACE FUNCTION respool.next_stranded_delays(_stream text, _term integer, _recovered bigint)
RETURNS jsonb LANGUAGE sql AS $$
    DELETE FROM respool.stranded_delays WHERE stream_id = (respool.find_stream(_stream)).id AND term = _term AND change <= _recovered;
    SELECT jsonb_build_object('rows', coalesce(jsonb_agg(d ORDER BY change), '[]'), 'last', max(change))
    FROM (SELECT d, change, sum(bytes) OVER (ORDER BY change) - bytes AS bytes_before
          FROM (SELECT d, change, 512 + 2 * coalesce(length(payload), 0) AS bytes FROM respool.stranded_delays d
                WHERE stream_id = (respool.find_stream(_stream)).id AND term = _term ORDER BY change LIMIT 5000) page) measured
    WHERE bytes_before < 8 << 20;
$$;

-- On the new primary: takes in such a page, and says how many rows were new. What this copy has done with a
-- row since stands, so doing it again changes nothing. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.recover_delays(_stream text, _rows jsonb) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
    _ids integer[] := respool.sharing_keys(_copy.stream);
    _new respool.delayed[];
BEGIN
    PERFORM respool.require_primary(_copy);
    PERFORM respool.end_delays(_copy.id, ARRAY(
        SELECT own.uid FROM jsonb_populate_recordset(NULL::respool.delayed, _rows) there
        JOIN respool.delayed own ON own.stream_id = _copy.id AND own.uid = there.uid
        WHERE there.due_at IS NULL AND own.due_at IS NOT NULL));
    _new := ARRAY(
        SELECT there FROM jsonb_populate_recordset(NULL::respool.delayed, _rows) there
        WHERE due_at IS NOT NULL AND NOT respool.has_fired(_copy.stream, there.idempotency_key, there.time)
          AND NOT EXISTS (SELECT FROM respool.delayed WHERE stream_id = _copy.id AND uid = there.uid)
          AND NOT EXISTS (SELECT FROM respool.delayed WHERE idempotency_key = there.idempotency_key AND stream_id + 0 = ANY (_ids))
          AND NOT EXISTS (
              SELECT FROM respool.delayed WHERE there.schedule IS NULL AND stream_id = ANY (_ids)
                AND uid IN (respool.cancellation_uid(there.key, NULL), respool.cancellation_uid(NULL, there.idempotency_key))
                AND time > there.time)
          AND NOT EXISTS (SELECT FROM respool.delayed WHERE schedule IS NOT NULL AND schedule ->> 'name' = there.schedule ->> 'name'));
    PERFORM respool.put_delayed(_copy.id, _new);
    RETURN cardinality(_new);
END
$$;
