-- How ids become uncertain: they would have run with effects on, and no commit says whether they did.

-- What a lease's holder may have run since its last commit. A member in SQL has its open batch,
-- and one of a one-way group commits its reach beforehand. Any other has only a bound.
CREATE OR REPLACE FUNCTION respool.in_hand(_lease respool.leases)
RETURNS int8multirange LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
DECLARE
    _batch respool.batches := respool.latest_batch(_lease.member_id);
    _latest respool.progress;
    _end bigint;
BEGIN
    IF respool.is_open(_batch) THEN
        RETURN (SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM unnest(_batch.items)
                WHERE share = _lease.share AND step = 'run');
    END IF;
    SELECT * INTO _latest FROM respool.progress WHERE group_id = _lease.group_id AND share = _lease.share
    ORDER BY epoch DESC, seq DESC LIMIT 1;
    IF _lease.in_flight = 0 THEN
        RETURN coalesce(CASE WHEN _latest.epoch = _lease.epoch THEN _latest.reach END, '{}');
    END IF;
    SELECT respool.id_after(stream_id, _lease.share, _latest.position, _lease.in_flight) INTO _end
    FROM respool.groups WHERE id = _lease.group_id;
    RETURN respool.span(_latest.position, _end) - respool.passed_of(_lease)
        - respool.row_ids(_lease.group_id, _lease.share, _latest.position, 'dead', 'discarded')
        + respool.row_ids(_lease.group_id, _lease.share, 0, 'waiting', 'retrying');
END
$$;

-- What a lost primary may have run after this copy of the share was taken.
CREATE OR REPLACE FUNCTION respool.within_reach(_lease respool.leases, _fork respool.forks)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
BEGIN
    _lease.passed := respool.passed_of(_lease);
    RETURN (respool.coming(_lease) + respool.awaited_ids(_lease.group_id)) * respool.span(1, _fork.doubt_to)
        - _lease.effects_off;
END
$$;

-- Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.doubt_place(_group_id integer, _fork respool.forks)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.leases l SET doubted = doubted + respool.within_reach(l, _fork) WHERE group_id = _group_id
$$;

-- A queue's jobs are for whichever group it has, and a lost primary may have had one that no copy
-- shows. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.doubt_first_group(_group respool.groups) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.leases SET
        doubted = respool.span(1, respool.doubt_bound(_group.stream_id)) - done,
        interrupted = respool.span(1, (
            SELECT max(doubt_to) FROM respool.forks WHERE stream_id = _group.stream_id AND state = 'given-up')) - done
    WHERE group_id = _group.id;
    SELECT respool.guard_effects(group_id, share, '{}') FROM respool.leases
    WHERE group_id = _group.id AND _group.settings ->> 'effects' = 'one-way';
$$;

-- A stream's id, and its twin's if ids mean the same there.
CREATE OR REPLACE FUNCTION respool.with_twin(_stream_id integer) RETURNS integer[] LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT ARRAY[old_id, new_id] FROM respool.window_of(_stream_id) WHERE mode = 'paired'), ARRAY[_stream_id])
$$;

-- Below this id, some fork that has not been compared may be the reason for a doubt.
CREATE OR REPLACE FUNCTION respool.doubt_bound(_stream_id integer) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT greatest(1,
        (SELECT max(doubt_to) FROM respool.forks WHERE stream_id = ANY (ids) AND state = 'open'),
        (SELECT max((noticed_fork ->> 'doubt_to')::bigint) FROM respool.streams WHERE id = ANY (ids)))
    FROM respool.with_twin(_stream_id) ids
$$;
