-- Retention for the copies that no mirror and no group moves on any more.

-- For a mirrored primary that is about to be deleted.
CREATE OR REPLACE FUNCTION respool.note_deletion(_copy respool.copies) RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.deletions
    SELECT _copy.uid WHERE _copy.role = 'primary' AND EXISTS (SELECT FROM respool.mirrors WHERE stream_id = _copy.id)
    ON CONFLICT DO NOTHING
$$;

-- Leaves the standbys of deleted streams to their retention. Nothing holds that back from here on.
CREATE OR REPLACE FUNCTION respool.release_standbys(_uids jsonb) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.roles SET own_retention = true
    WHERE role = 'standby' AND NOT own_retention AND uid::text IN (SELECT jsonb_array_elements_text(_uids))
$$;

-- Removes some stranded chunks that were recovered or given up, and whose retention has passed since.
-- Says whether there may be more.
CREATE OR REPLACE FUNCTION respool.erase_stranded() RETURNS boolean LANGUAGE sql AS $$
    WITH spent AS (
        SELECT a.stream_id, a.term FROM respool.set_asides a JOIN respool.streams s ON s.id = a.stream_id
        LEFT JOIN respool.forks f ON (f.stream_id, f.term) = (a.stream_id, a.term),
        LATERAL (SELECT (a.report ->> 'stranded')::bigint, now() - respool.millis(s.retention_ms)) AS r (messages, due)
        WHERE (a.recovered >= r.messages AND a.recovered_at < r.due)
           -- After a failback this copy has the recovered messages too, and its own log shows their age.
           OR ((f.recovered_to - f.fork_id >= r.messages OR f.state = 'given-up') AND f.at <= s.expired_time)
    ), erased AS (
        DELETE FROM respool.stranded WHERE ctid = ANY (ARRAY(
            SELECT c.ctid FROM spent JOIN respool.stranded c USING (stream_id, term) LIMIT 256 FOR UPDATE OF c SKIP LOCKED))
        RETURNING 1)
    SELECT count(*) = 256 FROM erased
$$;

-- Whether a former primary's log has been set aside, and nothing of that is left to recover.
CREATE OR REPLACE FUNCTION respool.is_spent(_copy respool.copies) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _copy.role = 'former' AND _copy.kind = 'log' AND EXISTS (
        SELECT FROM respool.set_asides a WHERE stream_id = _copy.id AND term > _copy.term
          AND NOT EXISTS (SELECT FROM respool.stranded WHERE stream_id = a.stream_id AND term = a.term)
          AND greatest(recovered_at, (report ->> 'forked_at')::timestamptz)
              < now() - respool.millis((_copy.stream).retention_ms))
$$;
