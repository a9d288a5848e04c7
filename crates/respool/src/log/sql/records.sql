-- Reading single messages without unpacking the rest of their chunks.

-- Fails unless each share's chunks, from its start up to `_last`, are sound and follow on by their
-- running counts. The index passes over a chunk whose share or last id is damaged; the counts do not.
CREATE OR REPLACE FUNCTION respool.check_chunks(_stream respool.streams, _shares integer[], _starts bigint[], _last bigint)
RETURNS void LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _totals bigint[] := (respool.head_of(_stream.id)).counts;
    _given record;
    _due bigint;
    _chunk respool.chunks;
BEGIN
    <<shares>>
    FOR _given IN
        SELECT * FROM unnest(_shares, _starts) AS given (share, start), respool.count_before(_stream.id, share, start) due
        WHERE start IS NOT NULL
    LOOP
        _due := _given.due;
        CONTINUE WHEN _due = _totals[_given.share + 1];
        FOR _chunk IN SELECT * FROM respool.chunks_reaching(_stream.id, _given.share, _given.start, NULL) LOOP
            EXIT WHEN _chunk.preceding <> _due;
            CONTINUE shares WHEN _chunk.first_id > _last
                AND _chunk.last_id = _chunk.first_id + _chunk.offsets[cardinality(_chunk.offsets)];
            _due := _due + cardinality((respool.sound(_chunk)).offsets);
            CONTINUE shares WHEN _chunk.last_id > _last OR _due = _totals[_given.share + 1];
        END LOOP;
        PERFORM respool.fail_damaged(_stream, _given.start);
    END LOOP;
END
$$;

-- The lowest `_limit` ids of `_shares` that `_filter` lets through, each from its start up to its end
-- (NULL for none), and the share of each.
CREATE OR REPLACE FUNCTION respool.upcoming(
    _stream_id integer, _shares integer[], _starts bigint[], _ends bigint[], _filter text, _limit integer,
    OUT _ids bigint[], OUT _id_shares integer[])
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    SELECT array_agg(id), array_agg(share) INTO _ids, _id_shares FROM (
        SELECT id, share FROM unnest(_shares, _starts, _ends) AS given (share, start, stop),
            unnest(respool.visible_ids(_stream_id, share, start, stop, _filter, _limit)) id
        ORDER BY id LIMIT _limit) lowest;
    PERFORM respool.check_chunks(respool.stream_by_id(_stream_id), _shares, _starts, coalesce(_ids[cardinality(_ids)], 0));
END
$$;

-- The messages `_ids`, which lie in `_shares`, as far as they are stored. Past `_budget` bytes it opens
-- no further chunk, which leaves a prefix of each share's.
CREATE OR REPLACE FUNCTION respool.records(
    _stream respool.streams, _ids bigint[], _shares integer[], _budget bigint)
RETURNS TABLE (id bigint, share integer, "time" timestamptz, record bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _wanted record;
    _chunk respool.chunks;
BEGIN
    FOR _wanted IN
        SELECT c.first_id, array_agg(width_bucket((w.id - c.first_id)::integer, c.offsets) ORDER BY w.id) AS indexes
        FROM unnest(_ids, _shares) AS w (id, share), respool.chunks_reaching(_stream.id, w.share, w.id, 1) c
        WHERE c.first_id <= w.id GROUP BY c.first_id ORDER BY c.first_id
    LOOP
        EXIT WHEN _budget <= 0;
        SELECT * INTO _chunk FROM respool.chunks c WHERE c.stream_id = _stream.id AND c.first_id = _wanted.first_id;
        share := _chunk.share;
        FOR id, time, record IN
            SELECT _chunk.first_id + _chunk.offsets[n], coalesce(_chunk.times[n], _chunk.time), p.record
            FROM respool.pick(_stream.name, _chunk, _wanted.indexes) p
        LOOP
            _budget := _budget - length(record);
            RETURN NEXT;
        END LOOP;
    END LOOP;
END
$$;

-- A stream's chunks that hold any of `_ids`, or lie between two of them that are close.
CREATE OR REPLACE FUNCTION respool.chunks_in(_stream respool.streams, _ids int8multirange)
RETURNS SETOF respool.chunks LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT whole.* FROM (
        SELECT DISTINCT c.first_id FROM unnest(_ids) r, generate_series(0, _stream.shares - 1) s, LATERAL (
            SELECT first_id FROM respool.chunks
            WHERE stream_id = _stream.id AND share = s AND last_id >= lower(r) AND last_id < upper(r)
            UNION ALL
            SELECT first_id FROM respool.chunks_reaching(_stream.id, s, upper(r), 1) WHERE first_id < upper(r)
            OFFSET 0) c) wanted,
        LATERAL (SELECT * FROM respool.chunks WHERE stream_id = _stream.id AND first_id = wanted.first_id OFFSET 0) whole;
END
$$;

-- The messages of some chunks, each at its id less `_base`.
CREATE OR REPLACE FUNCTION respool.messages_of(_chunks respool.chunks[], _base bigint)
RETURNS respool.message[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT ROW(c.first_id - _base + c.offsets[u.n], c.share, coalesce(c.times[u.n], c.time),
                   respool.pack_texts(u.key, u.idempotency_key, nullif(u.headers::text, '{}'), u.label, u.payload))::respool.message
        FROM unnest(_chunks) c, respool.unpack(c.body) u)
$$;
