-- Removing the bytes of expired messages.

-- How often a stream's expired messages are erased. They are to be gone within a tenth of its retention
-- or a minute, and may wait this long both for a pass and for their chunk to be rewritten.
CREATE OR REPLACE FUNCTION respool.erase_every(_retention_ms bigint) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT respool.millis(least(_retention_ms / 10, 60000) / 3)
$$;

-- Has the groups that the floor has passed count their gaps. Locks each of them.
CREATE OR REPLACE FUNCTION respool.count_gaps(_log respool.streams) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _group text;
BEGIN
    FOR _group IN
        SELECT "group" FROM respool.oldest_unread(_log.id)
        WHERE _log.allow_drop_past_committed AND respool.takes_commits(_log.id) AND id < _log.floor ORDER BY 1
    LOOP
        PERFORM respool.refresh_group(_log.name, _group);
        -- A member that is not reading, on a halted share say, has to let go for the count.
        UPDATE respool.groups g SET generation = generation + 1
        WHERE g.stream_id = _log.id AND g.name = _group AND EXISTS (
            SELECT FROM respool.leases l WHERE l.group_id = g.id
              AND respool.position_of(g.id, l.share) <= _log.expired_ids[l.share + 1]);
    END LOOP;
END
$$;

-- Erases a page of the messages that lie below the floor and below every group's position, and says
-- how many. A group that the floor has passed has a gap to count first. Locks such groups, then the storage.
CREATE OR REPLACE FUNCTION respool.erase(_stream text) RETURNS bigint LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _storage respool.storage := respool.storage_of(_log.id);
    _needed bigint;
    _to bigint;
BEGIN
    IF _storage.stored_from >= _log.floor THEN
        RETURN 0;
    END IF;
    PERFORM respool.count_gaps(_log);
    -- Waiting for it with groups locked could deadlock.
    SELECT * INTO _storage FROM respool.storage WHERE stream_id = _log.id FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;
    -- A backfill may have lowered the floor meanwhile.
    _needed := least((respool.find_stream(_stream)).floor, (
        SELECT min(id) FROM respool.oldest_unread(_log.id)
        WHERE respool.takes_commits(_log.id) AND NOT respool.ignores_holds(_log.id)));
    _to := respool.seam_before(_log.id, least(_needed, respool.page_end(_log.id, _storage.stored_from, 64 << 20, 16 << 10)));
    -- What is left has expired only in part. Rewriting that at every pass would cost more than it frees.
    IF _to <= _storage.stored_from
        AND (_storage.trimmed_at BETWEEN clock_timestamp() - respool.erase_every(_log.retention_ms) AND clock_timestamp()) IS NOT TRUE
    THEN
        _to := _needed;
        _storage.trimmed_at := clock_timestamp();
    END IF;
    IF _to <= _storage.stored_from THEN
        RETURN 0;
    END IF;

    _storage.counts := respool.counts_below(_log, _to);
    PERFORM respool.remove_span(_storage, _storage.stored_from, _to);
    UPDATE respool.storage SET
        stored_from = _to, counts = _storage.counts, trimmed_at = _storage.trimmed_at, packed_to = greatest(packed_to, _to)
    WHERE stream_id = _log.id;
    RETURN _to - _storage.stored_from;
END
$$;
