-- A batch is in id order, so it draws on a chunk of each share, and a chunk serves many batches. To open each
-- once, a member in SQL copies its next messages into `read_ahead`. All of it needs the group's lock.

-- Where each of a body's first `_count` records begins, and where the last ends.
CREATE OR REPLACE FUNCTION respool.record_bounds(_bytes bytea, _count integer) RETURNS integer[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    _bounds integer[] := array_fill(0, ARRAY[_count + 1]);
    _at integer := 0;
BEGIN
    FOR _n IN 2.._count + 1 LOOP
        _at := _at + respool.record_length(_bytes, _at);
        _bounds[_n] := _at;
    END LOOP;
    IF _at > length(_bytes) THEN
        RAISE data_exception;
    END IF;
    RETURN _bounds;
END
$$;

-- Copies one page of messages from `_cursors` on, in pieces of `_size`, and returns the id up to which it has
-- read. It returns NULL and copies nothing if they are large, damaged or gone: `respool.records` deals with those.
CREATE OR REPLACE FUNCTION respool.copy_page(
    _group respool.groups, _member_id bigint, _cursors bigint[], _budget integer, _size integer)
RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off SET enable_sort = on SET plan_cache_mode = force_generic_plan SET jit = off SET work_mem = '256MB' AS $$
DECLARE
    _subjects text[] := respool.texts(_group.settings -> 'subjects');
    _filter text := respool.filter_of(_subjects);
    _page record;
    _records bytea[];
BEGIN
    WITH fetched AS MATERIALIZED (
        SELECT * FROM respool.fetch(_group.stream_id, _cursors, _budget, NULL, NULL, _subjects => _subjects)
    ), reach AS MATERIALIZED (
        SELECT (max(_end)::jsonb ->> 'horizon')::bigint AS horizon,
               max(_end)::jsonb -> 'overtaken' = 'false'
                   AND bool_and(length(body) <= cardinality(offsets) * (16 << 10)) IS NOT FALSE AS is_fit
        FROM fetched
    ), opened AS MATERIALIZED (
        -- A copy, or every substr would decompress the whole body again.
        SELECT share, first_id, format, checksum, offsets, first_time, times, body || '' AS bytes,
               width_bucket(least(horizon - 1 - first_id, 2147483647)::integer, offsets) AS count
        FROM fetched, reach WHERE is_fit AND _end IS NULL
    ), checked AS MATERIALIZED (
        SELECT count(*) FILTER (WHERE format <> 1 OR checksum IS DISTINCT FROM respool.checksum(
            first_id, share, format, offsets, first_time, times, bytes)) = 0 AS is_sound
        FROM opened
    ), cut AS (
        SELECT first_id + step AS id, share, coalesce(time, first_time) AS time, substr(bytes, start + 1, stop - start) AS record
        FROM (SELECT first_id, share, first_time, bytes, unnest(offsets[:count]) AS step, unnest(times[:count]) AS time,
                     unnest(bounds[:count]) AS start, unnest(bounds[2:]) AS stop
              FROM (SELECT *, respool.record_bounds(bytes, count) AS bounds FROM opened, checked WHERE is_sound OFFSET 0) bounded) each
        WHERE first_id + step >= _cursors[share + 1] OFFSET 0
    ), visible AS (
        SELECT * FROM cut WHERE CASE WHEN get_byte(record, 6) < 128 THEN _filter IS NULL ELSE
            NOT respool.is_stub(respool.label_of(record)) AND respool.matches(respool.subject_in(respool.label_of(record)), _filter) END
        ORDER BY id
    )
    SELECT (SELECT horizon FROM reach, checked WHERE is_fit AND is_sound) AS horizon,
           array_agg(id) AS ids, array_agg(share) AS shares, array_agg(time) AS times, array_agg(record) AS records,
           array_agg(respool.lane_of_key(share, respool.key_of(record))) AS lanes,
           max(CASE WHEN get_byte(record, 6) > 127 THEN respool.version_in(respool.label_of(record)) END) AS top_version,
           bool_or(get_byte(record, 4) < 255 AND respool.conversion_error(record) IS NOT NULL) AS has_placeholder
    INTO _page FROM visible;

    -- A slice of these would be found by walking from the first. A variable's elements are indexed.
    _records := _page.records;
    INSERT INTO respool.read_ahead (member_id, last_id, top_version, has_placeholder, ids, shares, lanes, times, records)
    SELECT _member_id, _page.ids[last], _page.top_version, _page.has_placeholder, _page.ids[first:last],
           _page.shares[first:last], _page.lanes[first:last], _page.times[first:last],
           ARRAY(SELECT _records[generate_series(first, last)])
    FROM generate_series(1, cardinality(_page.ids), _size) first, least(first + _size - 1, cardinality(_page.ids)) last;
    RETURN _page.horizon;
EXCEPTION WHEN data_exception OR SQLSTATE 'RS000' THEN
    RETURN NULL;
END
$$;

-- The next `_wanted` messages from each share's start on (NULL for another member's), or all that there are.
-- No message below `_from` is among them. `ids` is NULL if they cannot be read ahead.
CREATE OR REPLACE FUNCTION respool.look_ahead(
    _group respool.groups, _member_id bigint, _starts bigint[], _from bigint, _wanted integer,
    OUT ids bigint[], OUT shares integer[], OUT lanes bigint[], OUT top_version integer, OUT has_placeholder boolean,
    OUT has_copied boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _budget integer := least(greatest(_wanted, 4), 128) * (64 << 10);
    _head bigint;
    _reached bigint;
    _horizon bigint;
BEGIN
    has_copied := false;
    LOOP
        SELECT array_agg(m.id), array_agg(m.share), array_agg(m.lane), max(m.top_version), bool_or(m.has_placeholder)
        INTO ids, shares, lanes, top_version, has_placeholder FROM (
            SELECT * FROM (
                SELECT unnest(p.ids) AS id, unnest(p.shares) AS share, unnest(p.lanes) AS lane, p.top_version, p.has_placeholder
                FROM (SELECT * FROM respool.read_ahead WHERE member_id = _member_id AND last_id >= _from ORDER BY last_id) p) each
            WHERE id >= _starts[share + 1] LIMIT _wanted) m;
        EXIT WHEN cardinality(ids) = _wanted;

        IF _head IS NULL THEN
            _head := (respool.head_of(_group.stream_id)).next_id;
            _reached := greatest(_from, (
                SELECT last_id + 1 FROM respool.read_ahead WHERE member_id = _member_id AND last_id >= _from ORDER BY last_id DESC LIMIT 1));
        END IF;
        IF _reached >= _head THEN
            ids := coalesce(ids, '{}');
            EXIT;
        END IF;
        _horizon := respool.copy_page(_group, _member_id, ARRAY(
            SELECT CASE WHEN start IS NOT NULL THEN greatest(start, _reached) END FROM unnest(_starts) start),
            _budget, greatest(_wanted, 50));
        -- The chunks of many shares overlap, so a page can end before it has reached anything new.
        EXIT WHEN _horizon IS NULL OR (_horizon <= _reached AND _budget >= 128 << 20);
        _budget := CASE WHEN _horizon <= _reached THEN _budget * 2 ELSE _budget END;
        _reached := greatest(_reached, _horizon);
        has_copied := true;
    END LOOP;
END
$$;

-- Drops the pieces that the member's positions have passed: those from `_from` on that end below `_to`.
CREATE OR REPLACE FUNCTION respool.drop_pieces(_member_id bigint, _from bigint, _to bigint)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM respool.read_ahead WHERE member_id = _member_id AND last_id >= _from AND last_id < _to;
END
$$;
