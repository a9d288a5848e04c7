-- Makes `chunks` the one table of all streams. Format 1 kept a table for each segment, and those
-- are then moved one by one, each in a transaction of its own if the caller wants that.
DO $$
DECLARE
    _live record;
BEGIN
    -- Producers in SQL read this table first. With any other in hand, the migration could deadlock with one.
    LOCK respool.streams;
    IF to_regclass('respool.segments') IS NULL THEN
        RETURN;
    END IF;
    -- A member of format 1 could not commit what it has in hand, so that would run again.
    FOR _live IN
        SELECT m.name, g.name AS "group", s.name AS stream
        FROM respool.members m JOIN respool.groups g ON g.id = m.group_id JOIN respool.streams s ON s.id = g.stream_id
        WHERE m.expires_at > clock_timestamp()
    LOOP
        RAISE USING ERRCODE = 'RS000', DETAIL = 'group_is_live',
            MESSAGE = format('the schema cannot be upgraded while member "%s" of group "%s" of stream "%s" runs',
                _live.name, _live."group", _live.stream),
            HINT = 'Stop all members, and migrate again. One that was killed counts until its lease runs out.';
    END LOOP;
    -- No function of format 1 reads or writes a chunk without this table, so none sees half a log.
    ALTER TABLE respool.segments RENAME TO old_segments;
    ALTER TABLE respool.old_segments ADD is_moved boolean NOT NULL DEFAULT false;
    CREATE INDEX ON respool.old_segments (id) WHERE NOT is_moved;
    UPDATE respool.migrations SET oldest_client = 2;

    DROP INDEX respool.chunks_share_last_id_idx;
    ALTER TABLE respool.chunks
        DROP CONSTRAINT chunks_pkey,
        -- No foreign key: a deleted stream's chunks go a few at a time.
        ADD stream_id integer NOT NULL,
        -- Each message's token; NULL when all have `token`.
        ADD tokens    bigint[],
        -- See `respool.checksum`.
        ADD checksum  bytea NOT NULL,
        ADD PRIMARY KEY (stream_id, first_id);
    -- The condition keeps a plan from taking this index for a search by stream alone.
    CREATE INDEX ON respool.chunks (share, stream_id, last_id) WHERE share IS NOT NULL;
    -- Expired space is reused after a vacuum, so that must keep up. Truncating would lock producers out.
    ALTER TABLE respool.chunks SET (
        autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02,
        autovacuum_vacuum_cost_limit = 2000, toast.autovacuum_vacuum_cost_limit = 2000,
        vacuum_truncate = false, toast.vacuum_truncate = false);

    BEGIN
        -- The default would take longer over these than lz4 does over the body.
        ALTER TABLE respool.chunks
            ALTER offsets SET COMPRESSION lz4, ALTER times SET COMPRESSION lz4, ALTER tokens SET COMPRESSION lz4;
    EXCEPTION WHEN feature_not_supported THEN
        NULL; -- a server built without lz4 keeps its default
    END;

    CREATE FUNCTION respool.checksum(
        _first_id bigint, _share integer, _format integer, _offsets integer[],
        _time timestamptz, _times timestamptz[], _body bytea)
    RETURNS bytea LANGUAGE sql STABLE AS $checksum$
        SELECT substr(sha256(int8send(_first_id) || int4send(_share) || int4send(_format) || array_send(_offsets)
            || timestamptz_send(_time) || coalesce(array_send(_times), '') || sha256(_body)), 1, 8)
    $checksum$;

    -- Says whether there was a segment left.
    CREATE FUNCTION respool.move_segment() RETURNS boolean LANGUAGE plpgsql AS $move$
    DECLARE
        _segment record;
        _table regclass;
    BEGIN
        UPDATE respool.old_segments SET is_moved = true
        WHERE id = (SELECT min(id) FROM respool.old_segments WHERE NOT is_moved) RETURNING * INTO _segment;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
        -- If the table is lost, readers will say so.
        _table := to_regclass('respool.segment_' || _segment.id);
        IF _table IS NOT NULL THEN
            EXECUTE format(
                'INSERT INTO respool.chunks
                 SELECT *, $1, NULL, respool.checksum(first_id, share, format, offsets, time, times, body)
                 FROM %s WHERE $1 IS NOT NULL', _table) USING _segment.stream_id;
            EXECUTE format('DROP TABLE %s', _table);
        END IF;
        RETURN true;
    END
    $move$;
END
$$;
