-- What a member in SQL has in hand.

CREATE OR REPLACE FUNCTION respool.latest_batch(_member_id bigint)
RETURNS respool.batches LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
DECLARE
    _batch respool.batches;
BEGIN
    SELECT * INTO _batch FROM respool.batches WHERE member_id = _member_id ORDER BY seq DESC LIMIT 1;
    RETURN _batch;
END
$$;

CREATE OR REPLACE FUNCTION respool.new_item(
    _id bigint, _from_id bigint, _share integer, _step text, _lane bigint, _has_row boolean, _attempts integer,
    _repeat boolean, _effects boolean, _uncertain boolean, _effect_only boolean, _version integer)
RETURNS respool.item LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(_id, _share, _step, _lane, _has_row, _attempts, _repeat, _effects, _uncertain, _effect_only, _from_id,
               _version)::respool.item
$$;

-- A batch's items, also those of a plain one, which stores none.
CREATE OR REPLACE FUNCTION respool.items_of(_batch respool.batches) RETURNS respool.item[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(_batch.items, ARRAY(
        SELECT respool.new_item(
            _id => id, _from_id => coalesce(lag(id) OVER (PARTITION BY share ORDER BY id) + 1, _batch.starts[share + 1]),
            _share => share, _step => 'run', _lane => lane, _has_row => false, _attempts => 0,
            _repeat => _batch.are_repeats, _effects => _batch.has_effects, _uncertain => false, _effect_only => false,
            _version => NULL)
        FROM unnest(_batch.ids, _batch.id_shares, _batch.lanes) AS plain (id, share, lane) ORDER BY id));
END
$$;

-- The ids that were committed ahead of the rest of their batch.
CREATE OR REPLACE FUNCTION respool.finished_ids(_batch_id uuid)
RETURNS int8multirange LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN (SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM respool.finished WHERE batch = _batch_id);
END
$$;

-- The items that are to run and are not committed.
CREATE OR REPLACE FUNCTION respool.open_items(_batch respool.batches) RETURNS respool.item[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    _finished int8multirange := respool.finished_ids(_batch.id);
BEGIN
    RETURN ARRAY(
        SELECT i FROM unnest(respool.items_of(_batch)) i WHERE NOT _batch.is_committed AND step = 'run' AND NOT id <@ _finished);
END
$$;

-- Whether the batch's open messages are leased as jobs, and not by their shares.
CREATE OR REPLACE FUNCTION respool.is_of_jobs(_batch respool.batches) RETURNS SETOF boolean LANGUAGE sql STABLE AS $$
    SELECT true FROM respool.jobs WHERE group_id = _batch.group_id AND member_id = _batch.member_id AND token = _batch.seq
$$;

-- The pieces that a member has read ahead and that hold ids from `_first` to `_last`.
CREATE OR REPLACE FUNCTION respool.pieces_holding(_member_id bigint, _first bigint, _last bigint)
RETURNS SETOF respool.read_ahead LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.read_ahead WHERE member_id = _member_id AND last_id BETWEEN _first AND coalesce(
        (SELECT last_id FROM respool.read_ahead WHERE member_id = _member_id AND last_id >= _last ORDER BY last_id LIMIT 1), _last)
    ORDER BY last_id
$$;

-- The stored form of some open items of a batch. A delivery row stands in for the log.
CREATE OR REPLACE FUNCTION respool.item_records(_batch respool.batches, _items respool.item[])
RETURNS TABLE (id bigint, "time" timestamptz, record bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _wanted record;
    _set int8multirange;
BEGIN
    IF _items = '{}' THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM respool.is_of_jobs(_batch)) THEN
        RETURN QUERY
        SELECT r.id, r.time, r.record FROM respool.groups g, respool.job_records(g, ARRAY(SELECT i.id FROM unnest(_items) i)) r
        WHERE g.id = _batch.group_id;
        RETURN;
    END IF;
    RETURN QUERY
    SELECT d.* FROM unnest(_items) i, LATERAL (
        SELECT d.id, d.time, d.record FROM respool.deliveries d
        WHERE d.group_id = _batch.group_id AND d.id = i.id OFFSET 0) d
    WHERE i.has_row;

    SELECT array_agg(i.id) AS ids, array_agg(i.share) AS shares, min(i.id) AS first, max(i.id) AS last
    INTO _wanted FROM unnest(_items) i WHERE NOT i.has_row;
    _set := respool.id_set(_wanted.ids);
    IF cardinality(_wanted.ids) = (
        SELECT count(*) FROM respool.pieces_holding(_batch.member_id, _wanted.first, _wanted.last), unnest(ids) one WHERE one <@ _set)
    THEN
        RETURN QUERY
        SELECT m.* FROM respool.pieces_holding(_batch.member_id, _wanted.first, _wanted.last),
            unnest(ids, times, records) AS m (id, time, record)
        WHERE m.id <@ _set;
    ELSIF _wanted.ids IS NOT NULL THEN
        RETURN QUERY
        SELECT r.id, r.time, r.record
        FROM respool.groups g, respool.stream_by_id(g.stream_id) s, respool.records(s, _wanted.ids, _wanted.shares, NULL) r
        WHERE g.id = _batch.group_id;
    END IF;
END
$$;

-- Leases a batch's open messages as jobs, so that they outlast the member's shares, or its next batch.
-- Needs the lock of the group's jobs.
CREATE OR REPLACE FUNCTION respool.carry_batch(_batch respool.batches) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _items respool.item[] := respool.open_items(_batch);
BEGIN
    IF _items <> '{}' AND NOT EXISTS (SELECT FROM respool.is_of_jobs(_batch)) THEN
        PERFORM respool.carry(_batch.group_id, _batch.member_id, _batch.seq, ARRAY(
            SELECT respool.carried_job(i.id, i.share, respool.lane_of_key(i.share, respool.key_of(r.record)), to_timestamp(_batch.seq / 1e6))
            FROM unnest(_items) i JOIN respool.item_records(_batch, _items) r USING (id)));
    END IF;
END
$$;
