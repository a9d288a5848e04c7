-- A span of ids as chunks. Shares interleave, so chunks overlap in ids. A *seam* is an id that no
-- chunk reaches across. There is one between any two appends, until they are repacked.

-- The chunks that hold ids both below `_id` and from it on: at most one per share.
CREATE OR REPLACE FUNCTION respool.chunks_across(_stream_id integer, _id bigint)
RETURNS SETOF respool.chunks LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT c.* FROM generate_series(0, cardinality((respool.storage_of(_stream_id)).counts) - 1) s,
        respool.chunks_reaching(_stream_id, s, _id, 1) c
    WHERE c.first_id < _id;
END
$$;

-- The nearest seam at or below `_id`.
CREATE OR REPLACE FUNCTION respool.seam_before(_stream_id integer, _id bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    _lower bigint := _id;
BEGIN
    WHILE _lower IS NOT NULL LOOP
        _id := _lower;
        _lower := (SELECT min(first_id) FROM respool.chunks_across(_stream_id, _id));
    END LOOP;
    RETURN _id;
END
$$;

-- Where a page that begins at `_from` ends: at the first seam between two appends after `_budget`
-- bytes, or at the head. A chunk costs at least `_least_bytes`.
CREATE OR REPLACE FUNCTION respool.page_end(_stream_id integer, _from bigint, _budget bigint, _least_bytes integer)
RETURNS bigint LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _end bigint := coalesce((SELECT max(last_id) + 1 FROM respool.chunks_across(_stream_id, _from)), _from);
    _last_token bigint;
    _chunk record;
BEGIN
    FOR _chunk IN
        SELECT first_id, last_id, token, coalesce(tokens[cardinality(tokens)], token) AS last_token,
               greatest(length(body), 64 * cardinality(offsets), _least_bytes) AS bytes
        FROM respool.chunks WHERE stream_id = _stream_id AND first_id >= _from ORDER BY first_id
    LOOP
        IF _budget <= 0 AND _chunk.first_id >= _end AND _chunk.token IS DISTINCT FROM _last_token THEN
            RETURN _chunk.first_id;
        ELSIF _chunk.last_id >= _end THEN
            _end := _chunk.last_id + 1;
            _last_token := _chunk.last_token;
        END IF;
        _budget := _budget - _chunk.bytes;
    END LOOP;
    RETURN (respool.head_of(_stream_id)).next_id;
END
$$;

-- Where a page of about a megabyte begins that ends at `_to`.
CREATE OR REPLACE FUNCTION respool.page_start(_stream respool.streams, _to bigint)
RETURNS bigint LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off AS $$
    SELECT greatest(_stream.floor, respool.seam_before(_stream.id, min(first_id)))
    FROM (SELECT first_id, sum(bytes) OVER (ORDER BY first_id DESC) - bytes AS bytes_after
          FROM (SELECT first_id, greatest(length(body), 64 * cardinality(offsets)) AS bytes FROM respool.chunks
                WHERE stream_id = _stream.id AND first_id >= _stream.floor AND first_id < _to
                ORDER BY first_id DESC LIMIT 1024) newest) measured
    WHERE bytes_after < 1 << 20
$$;

-- The chunk of those of `_chunk`'s messages that lie from `_from` up to `_to`, if there are any.
CREATE OR REPLACE FUNCTION respool.part_of(_chunk respool.chunks, _from bigint, _to bigint)
RETURNS SETOF respool.chunks LANGUAGE plpgsql STABLE AS $$
DECLARE
    _ids bigint[] := ARRAY(SELECT _chunk.first_id + unnest((respool.sound(_chunk)).offsets));
    _first integer := width_bucket(_from - 1, _ids) + 1;
    _last integer := width_bucket(_to - 1, _ids);
    _body bytea := _chunk.body || '';
    _start integer;
    _end integer := 0;
BEGIN
    IF _first > _last THEN
        RETURN;
    END IF;
    FOR _n IN 1.._last LOOP
        _start := CASE WHEN _n = _first THEN _end ELSE _start END;
        _end := _end + respool.record_length(_body, _end);
    END LOOP;
    _chunk.first_id := _ids[_first];
    _chunk.last_id := _ids[_last];
    _chunk.preceding := _chunk.preceding + _first - 1;
    _chunk.offsets := ARRAY(SELECT unnest(_ids[_first:_last]) - _ids[_first]);
    _chunk.times := _chunk.times[_first:_last];
    _chunk.time := coalesce(_chunk.times[1], _chunk.time);
    _chunk.tokens := _chunk.tokens[_first:_last];
    _chunk.token := coalesce(_chunk.tokens[1], _chunk.token);
    _chunk.body := substr(_body, _start + 1, _end - _start);
    _chunk.labels := CASE WHEN NOT _chunk.labels IS NULL THEN respool.labels_in(_chunk.body) END;
    _chunk.checksum := respool.checksum(
        _chunk.first_id, _chunk.share, _chunk.format, _chunk.offsets, _chunk.time, _chunk.times, _chunk.body);
    RETURN NEXT _chunk;
END
$$;

-- Exactly the messages from `_from` up to `_to`, by first id. Whole chunks come as they are stored,
-- and checking those is for whoever opens them.
CREATE OR REPLACE FUNCTION respool.chunks_between(_stream_id integer, _from bigint, _to bigint)
RETURNS SETOF respool.chunks LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _chunk respool.chunks;
    _missing bigint := _to - _from;
BEGIN
    FOR _chunk IN
        SELECT * FROM respool.chunks
        WHERE stream_id = _stream_id AND first_id >= _from AND first_id < _to AND last_id < _to
        UNION ALL
        SELECT part.* FROM (
            SELECT * FROM respool.chunks_across(_stream_id, _from)
            UNION ALL
            SELECT * FROM respool.chunks_across(_stream_id, _to) WHERE first_id >= _from) c,
            respool.part_of(c, _from, _to) part
        ORDER BY first_id
    LOOP
        _missing := _missing - cardinality(_chunk.offsets);
        RETURN NEXT _chunk;
    END LOOP;
    IF _missing <> 0 AND _from < _to THEN
        PERFORM respool.fail_damaged(respool.stream_by_id(_stream_id), _from);
    END IF;
END
$$;
