-- Segments are plain tables, not partitions: making or dropping one locks no table that
-- producers or readers use.

CREATE OR REPLACE FUNCTION respool.segment_table(_segment_id bigint)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT 'respool.segment_' || _segment_id::text
$$;

CREATE OR REPLACE FUNCTION respool.segment_holding(_stream_id integer, _id bigint)
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT respool.segment_table(id) FROM respool.segments
            WHERE stream_id = _stream_id AND first_id <= _id ORDER BY first_id DESC LIMIT 1);
END
$$;

-- A stream's segments, each with the id and the per-share totals at which it ends.
CREATE OR REPLACE FUNCTION respool.segments_of(_stream_id integer)
RETURNS TABLE (id bigint, first_id bigint, end_id bigint, counts bigint[], end_counts bigint[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _head respool.heads := respool.head_of(_stream_id);
BEGIN
    RETURN QUERY
    SELECT s.id, s.first_id, lead(s.first_id, 1, _head.next_id) OVER by_id,
           s.counts, lead(s.counts, 1, _head.counts) OVER by_id
    FROM respool.segments s WHERE s.stream_id = _stream_id
    WINDOW by_id AS (ORDER BY s.first_id);
END
$$;

-- Makes an empty segment that begins at `_start`, and returns its table. Needs the stream lock.
-- Definer rights give every segment the schema's owner, and the grants of the pattern.
CREATE OR REPLACE FUNCTION respool.make_segment(_start respool.heads, _is_open boolean)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _table text;
    _given record;
BEGIN
    INSERT INTO respool.segments (stream_id, first_id, is_open, counts, bytes)
    VALUES (_start.stream_id, _start.next_id, _is_open, _start.counts, _start.bytes)
    RETURNING respool.segment_table(id) INTO _table;
    EXECUTE format('CREATE TABLE %s (LIKE respool.chunks INCLUDING ALL)', _table);
    FOR _given IN
        SELECT grantee::regrole AS role, string_agg(privilege_type, ', ') AS rights
        FROM pg_class, aclexplode(relacl)
        WHERE oid = 'respool.chunks'::regclass AND grantee NOT IN (0, relowner) GROUP BY grantee
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', _given.rights, _table, _given.role);
    END LOOP;
    RETURN _table;
END
$$;
CALL respool.allow('make_segment', '{operator}');

-- The table for the next append, made now if the last is full. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.open_segment(_stream respool.streams, _head respool.heads)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    -- Space returns a segment at a time, so a small size limit needs small segments.
    _full bigint := greatest(least(256 << 20, _stream.retention_bytes / 8), 64 << 10);
    _segment respool.segments;
BEGIN
    SELECT * INTO _segment FROM respool.segments
    WHERE stream_id = _stream.id ORDER BY first_id DESC LIMIT 1;
    IF _segment.is_open AND _head.bytes - _segment.bytes < _full THEN
        RETURN respool.segment_table(_segment.id);
    END IF;
    UPDATE respool.segments SET is_open = false WHERE id = _segment.id AND is_open;
    RETURN respool.make_segment(_head, true);
END
$$;

-- Drops up to 20 disowned segments, and says how many. One that somebody is reading, pg_dump
-- say, is passed over until a later pass; no producer or member ever waits behind it.
CREATE OR REPLACE FUNCTION respool.drop_segments()
RETURNS integer LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '50ms' AS $$
DECLARE
    _id bigint;
    _dropped integer := 0;
BEGIN
    FOR _id IN
        SELECT id FROM respool.segments WHERE stream_id IS NULL ORDER BY id FOR UPDATE SKIP LOCKED
    LOOP
        BEGIN
            IF to_regclass(respool.segment_table(_id)) IS NOT NULL THEN
                EXECUTE format('LOCK %1$s NOWAIT; DROP TABLE %1$s', respool.segment_table(_id));
            END IF;
            DELETE FROM respool.segments WHERE id = _id;
            _dropped := _dropped + 1;
        EXCEPTION WHEN lock_not_available THEN
            NULL;
        END;
        EXIT WHEN _dropped = 20;
    END LOOP;
    RETURN _dropped;
END
$$;
CALL respool.allow('drop_segments', '{operator}');
