-- How a standby knows that its primary is alive. A running mirror reads this database's clock, asks
-- the primary who it is, and reports both. So a report that arrives late proves nothing too recent.

CREATE OR REPLACE FUNCTION respool.clock() RETURNS timestamptz LANGUAGE sql AS $$
    SELECT clock_timestamp()
$$;

CREATE OR REPLACE FUNCTION respool.database_id() RETURNS uuid LANGUAGE sql STABLE AS $$
    SELECT id FROM respool.identity
$$;

CREATE OR REPLACE FUNCTION respool.note_heartbeat(_primary_id uuid, _heard_after timestamptz)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.heartbeats VALUES (_primary_id, _heard_after)
    ON CONFLICT (primary_id) DO UPDATE SET heard_after = excluded.heard_after
$$;

-- The latest sign of life from the primary of any of these standbys; NULL if there is none. A time
-- in the future is from before the clock was put back.
CREATE OR REPLACE FUNCTION respool.latest_heartbeat(_streams jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_build_object('stream', s.name, 'primary', b."primary", 'heard_after', h.heard_after)
    FROM respool.copies s JOIN respool.standbys b ON b.stream_id = s.id
    JOIN respool.heartbeats h USING (primary_id)
    WHERE s.role = 'standby' AND _streams ? s.name AND h.heard_after <= clock_timestamp()
    ORDER BY h.heard_after DESC, s.name LIMIT 1
$$;
