-- Finding and counting the messages of one share that a filter lets through. It reads no body. With no
-- filter, the cost grows only with the chunks that hold stubs; with one, with all the chunks of the span.

CREATE OR REPLACE FUNCTION respool.has_stubs(_stream_id integer) RETURNS boolean LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM respool.chunks WHERE stream_id = _stream_id AND (labels).stubs > 0);
END
$$;

-- The lowest `_limit` from `_from` up to `_to`.
CREATE OR REPLACE FUNCTION respool.visible_ids(
    _stream_id integer, _share integer, _from bigint, _to bigint, _filter text, _limit integer)
RETURNS bigint[] LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _chunk record;
    _offsets integer[];
    _ids bigint[] := '{}';
BEGIN
    FOR _chunk IN SELECT first_id, offsets, labels FROM respool.chunks_reaching(_stream_id, _share, _from, NULL) LOOP
        EXIT WHEN _chunk.first_id >= _to;
        _offsets := respool.visible_offsets(_stream_id, _chunk.first_id, _chunk.offsets, _chunk.labels, _filter);
        CONTINUE WHEN _offsets = '{}';
        _ids := _ids || ARRAY(
            SELECT id FROM (SELECT _chunk.first_id + unnest(_offsets)) AS each (id)
            WHERE id >= _from AND coalesce(id < _to, true) LIMIT _limit - cardinality(_ids));
        EXIT WHEN cardinality(_ids) >= _limit;
    END LOOP;
    RETURN _ids;
END
$$;

-- The first at or after `_from`, if any.
CREATE OR REPLACE FUNCTION respool.first_visible(_stream_id integer, _share integer, _from bigint, _filter text)
RETURNS bigint LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _next record;
BEGIN
    SELECT first_id + offsets[width_bucket(greatest(_from - 1 - first_id, -1)::integer, offsets) + 1] AS id,
           _filter IS NOT NULL OR (labels).stubs > 0 AS may_be_hidden
    INTO _next FROM respool.chunks_reaching(_stream_id, _share, _from, 1);
    RETURN CASE WHEN _next.may_be_hidden THEN (respool.visible_ids(_stream_id, _share, _from, NULL, _filter, 1))[1] ELSE _next.id END;
END
$$;

-- The last from `_from` up to `_to`, if any.
CREATE OR REPLACE FUNCTION respool.last_visible(_stream_id integer, _share integer, _from bigint, _to bigint, _filter text)
RETURNS bigint LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _chunk record;
    _offsets integer[];
    _id bigint;
BEGIN
    FOR _chunk IN SELECT first_id, offsets, labels FROM respool.chunks_back(_stream_id, _share, _from, _to) LOOP
        _offsets := respool.visible_offsets(_stream_id, _chunk.first_id, _chunk.offsets, _chunk.labels, _filter);
        _id := _chunk.first_id + _offsets[width_bucket(least(greatest(_to - 1 - _chunk.first_id, -1), 2147483647)::integer, _offsets)];
        EXIT WHEN _id IS NOT NULL;
    END LOOP;
    RETURN CASE WHEN _id >= _from THEN _id END;
END
$$;

-- How many of a chunk's `_offsets` lie in `_ids`.
CREATE OR REPLACE FUNCTION respool.count_offsets(_first_id bigint, _offsets integer[], _ids int8multirange)
RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF _offsets = '{}' OR int8range(_first_id, _first_id + _offsets[cardinality(_offsets)], '[]') <@ _ids THEN
        RETURN cardinality(_offsets);
    END IF;
    RETURN (SELECT count(*) FROM unnest(_offsets) step WHERE _first_id + step <@ _ids);
END
$$;

CREATE OR REPLACE FUNCTION respool.count_stubs(_stream_id integer, _share integer, _ids int8multirange)
RETURNS bigint LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN (
        SELECT coalesce(sum(CASE
            WHEN int8range(first_id, last_id, '[]') <@ _ids THEN (labels).stubs
            ELSE respool.count_offsets(first_id, offsets, _ids)
                - respool.count_offsets(first_id, respool.visible_offsets(stream_id, first_id, offsets, labels, NULL), _ids) END), 0)
        FROM respool.chunks
        WHERE stream_id = _stream_id AND share = _share AND (labels).stubs > 0 AND int8range(first_id, last_id, '[]') && _ids
          AND last_id BETWEEN lower(_ids) AND (SELECT respool.last_chunk_end(_stream_id, _share, upper(_ids))));
END
$$;

-- How many lie in `_ids`. Whatever says how many messages a group has or will get counts them here.
CREATE OR REPLACE FUNCTION respool.count_messages(_stream_id integer, _share integer, _ids int8multirange, _filter text)
RETURNS bigint LANGUAGE plpgsql STABLE SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    IF isempty(_ids) THEN
        RETURN 0;
    ELSIF _filter IS NULL THEN
        RETURN (SELECT coalesce(sum(messages), 0) FROM respool.filled_ranges(_stream_id, _share, _ids))
            - respool.count_stubs(_stream_id, _share, _ids);
    END IF;
    RETURN (
        SELECT coalesce(sum(respool.count_offsets(
            first_id, respool.visible_offsets(stream_id, first_id, offsets, labels, _filter), _ids)), 0)
        FROM respool.chunks_back(_stream_id, _share, lower(_ids), upper(_ids))
        WHERE int8range(first_id, last_id, '[]') && _ids);
END
$$;

-- That count, with the first and the last of the messages.
CREATE OR REPLACE FUNCTION respool.measure(
    _stream_id integer, _share integer, _ids int8multirange, _filter text,
    OUT count bigint, OUT first_id bigint, OUT last_id bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _ranges int8range[];
BEGIN
    count := respool.count_messages(_stream_id, _share, _ids, _filter);
    IF count = 0 THEN
        RETURN;
    END IF;
    _ranges := ARRAY(SELECT unnest(_ids));
    FOR _n IN 1..cardinality(_ranges) LOOP
        first_id := (respool.visible_ids(_stream_id, _share, lower(_ranges[_n]), upper(_ranges[_n]), _filter, 1))[1];
        EXIT WHEN first_id IS NOT NULL;
    END LOOP;
    FOR _n IN REVERSE cardinality(_ranges)..1 LOOP
        last_id := respool.last_visible(_stream_id, _share, lower(_ranges[_n]), upper(_ranges[_n]), _filter);
        EXIT WHEN last_id IS NOT NULL;
    END LOOP;
END
$$;

-- `respool.ranks` for what a filter lets through. Only their differences mean anything.
CREATE OR REPLACE FUNCTION respool.visible_ranks(_stream_id integer, _share integer, _ids bigint[], _filter text)
RETURNS TABLE (id bigint, rank bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF _filter IS NULL AND NOT respool.has_stubs(_stream_id) THEN
        RETURN QUERY SELECT * FROM respool.ranks(_stream_id, _share, _ids);
        RETURN;
    END IF;
    RETURN QUERY
    SELECT i, (sum(respool.count_messages(_stream_id, _share, respool.span(before, i), _filter)) OVER (ORDER BY i))::bigint
    FROM (SELECT i, lag(i, 1, i) OVER (ORDER BY i) AS before FROM unnest(_ids) i WHERE i IS NOT NULL) steps;
END
$$;

-- The id that follows the first `_count` from `_from` on, or else the head.
CREATE OR REPLACE FUNCTION respool.id_after(_stream_id integer, _share integer, _from bigint, _count integer, _filter text)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((respool.visible_ids(_stream_id, _share, _from, NULL, _filter, _count + 1))[_count + 1],
                    (respool.head_of(_stream_id)).next_id);
EXCEPTION WHEN data_exception OR SQLSTATE 'RS000' THEN
    -- A damaged chunk must not keep a member from leaving, and the head is a bound too.
    RETURN (respool.head_of(_stream_id)).next_id;
END
$$;

-- Counts each of `_spans` ({share, ids}), and gives the times of the first and the last of all.
CREATE OR REPLACE FUNCTION respool.measure_spans(_stream text, _spans jsonb, _subjects jsonb)
RETURNS jsonb LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _filter text := respool.filter_of(respool.texts(_subjects));
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'spans', jsonb_agg(to_jsonb(m) ORDER BY n),
            'first_time', respool.time_of(_log, min(m.first_id)),
            'last_time', respool.time_of(_log, max(m.last_id)))
        FROM jsonb_array_elements(_spans) WITH ORDINALITY AS given (span, n),
             respool.measure(_log.id, (span ->> 'share')::integer, (span ->> 'ids')::int8multirange, _filter) m);
END
$$;

-- How many messages of `_spans` have been compacted or erased.
CREATE OR REPLACE FUNCTION respool.count_gone(_stream text, _spans jsonb) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(respool.count_stubs(s.id, share, ids)), 0)::bigint
    FROM respool.find_stream(_stream) s, jsonb_to_recordset(_spans) AS given (share integer, ids int8multirange)
$$;

-- `count_messages` for each payload version, with 1 for none.
CREATE OR REPLACE FUNCTION respool.count_versions(_stream_id integer, _share integer, _ids int8multirange, _filter text)
RETURNS TABLE (version integer, count bigint) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT coalesce(v.version, 1), sum(v.count)::bigint
    FROM respool.chunks_back(_stream_id, _share, lower(_ids), upper(_ids)) c, LATERAL (
        SELECT NULL::integer, respool.count_offsets(first_id, offsets, _ids) WHERE labels IS NULL AND _filter IS NULL
        UNION ALL
        SELECT (labels).versions[place], count(*) FROM (SELECT unnest(offsets), unnest((labels).places)) AS each (step, place)
        WHERE NOT labels IS NULL AND place > 0 AND first_id + step <@ _ids
        GROUP BY place HAVING respool.matches((labels).subjects[place], _filter)) AS v (version, count)
    GROUP BY 1 HAVING sum(v.count) > 0;
END
$$;
