-- Retention for the copies that no mirror and no group moves on any more.

-- For a mirrored primary that is about to be deleted.
CREATE OR REPLACE FUNCTION respool.note_deletion(_copy respool.copies) RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.deletions
    SELECT _copy.uid WHERE _copy.role = 'primary' AND EXISTS (SELECT FROM respool.mirrors WHERE stream_id = _copy.id)
    ON CONFLICT DO NOTHING
$$;

-- Leaves the standbys of deleted streams to their retention. Nothing holds that back from here on.
CREATE OR REPLACE FUNCTION respool.release_standbys(_uids jsonb) RETURNS void LANGUAGE sql AS $$
    WITH released AS (
        UPDATE respool.standbys b SET released_at = clock_timestamp() FROM respool.roles r
        WHERE r.stream_id = b.stream_id AND role = 'standby' AND released_at IS NULL
          AND uid::text IN (SELECT jsonb_array_elements_text(_uids))
        RETURNING b.stream_id)
    UPDATE respool.roles SET own_retention = true WHERE stream_id IN (SELECT stream_id FROM released)
$$;

-- Removes some dead letters, retries and jobs of those standbys, one retention later. Nobody can
-- resolve them there. Says whether there may be more.
CREATE OR REPLACE FUNCTION respool.erase_released_rows() RETURNS boolean LANGUAGE sql AS $$
    WITH due AS (
        SELECT s.id FROM respool.standbys b JOIN respool.copies s ON s.id = b.stream_id
        WHERE s.role = 'standby' AND released_at < now() - respool.millis((s.stream).retention_ms)
    ), jobs AS (
        DELETE FROM respool.left_jobs WHERE ctid = ANY (ARRAY(
            SELECT j.ctid FROM due JOIN respool.left_jobs j ON j.stream_id = due.id LIMIT 1000 FOR UPDATE OF j SKIP LOCKED))
        RETURNING 1
    ), letters AS (
        DELETE FROM respool.deliveries WHERE ctid = ANY (ARRAY(
            SELECT d.ctid FROM due JOIN respool.groups g ON g.stream_id = due.id,
                LATERAL (SELECT ctid FROM respool.deliveries WHERE group_id = g.id FOR UPDATE SKIP LOCKED) d LIMIT 1000))
        RETURNING 1)
    SELECT EXISTS (SELECT FROM jobs) OR EXISTS (SELECT FROM letters)
$$;

-- Removes some stranded chunks that were recovered or given up, and whose retention has passed since.
-- Says whether there may be more.
CREATE OR REPLACE FUNCTION respool.erase_stranded() RETURNS boolean LANGUAGE sql AS $$
    -- Those that were given up, and that no reconcile has found since, count as expired from here on.
    UPDATE respool.set_asides a SET report = report || jsonb_build_object(
        'stranded', 0, 'expired', coalesce((report ->> 'expired')::bigint, 0) + (report ->> 'stranded')::bigint)
    FROM respool.forks f JOIN respool.streams s ON s.id = f.stream_id
    WHERE (f.stream_id, f.term) = (a.stream_id, a.term) AND f.state = 'given-up' AND f.stranded IS NULL
      AND report -> 'stranded' <> '0' AND a.recovered_at < now() - respool.millis(s.retention_ms);

    WITH spent AS (
        SELECT a.stream_id, a.term FROM respool.set_asides a JOIN respool.streams s ON s.id = a.stream_id
        LEFT JOIN respool.forks f ON (f.stream_id, f.term) = (a.stream_id, a.term),
        LATERAL (SELECT (a.report ->> 'stranded')::bigint, now() - respool.millis(s.retention_ms)) AS r (messages, due)
        WHERE (a.recovered >= r.messages AND a.recovered_at < r.due)
           -- After a failback the mirror brings that news, and the recovered messages before it.
           OR (f.recovered_to - f.fork_id >= r.messages AND f.at <= greatest(s.expired_time, r.due))
    ), erased AS (
        DELETE FROM respool.stranded WHERE ctid = ANY (ARRAY(
            SELECT c.ctid FROM spent JOIN respool.stranded c USING (stream_id, term) LIMIT 256 FOR UPDATE OF c SKIP LOCKED))
        RETURNING 1)
    SELECT count(*) = 256 FROM erased
$$;

-- Whether a former primary's log has had nothing to recover for a whole retention.
CREATE OR REPLACE FUNCTION respool.is_spent(_copy respool.copies) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _copy.role = 'former' AND _copy.kind = 'log' AND (now() - respool.millis((_copy.stream).retention_ms) > ANY (
        SELECT succeeded_at FROM respool.roles WHERE stream_id = _copy.id AND has_handed_over
        UNION ALL
        SELECT recovered_at FROM respool.set_asides a
        WHERE stream_id = _copy.id AND term > _copy.term
          AND NOT EXISTS (SELECT FROM respool.stranded WHERE stream_id = a.stream_id AND term = a.term))) IS TRUE
$$;
