-- Subjects, payload versions and stubs.

-- The labels of a chunk's messages, so that a count or a fetch need not open its body. Message N has the
-- subject and the version at index `places[N]`, or is a stub if that is 0.
CREATE TYPE respool.labels AS (subjects text[], versions integer[], places smallint[], stubs integer, checksum bytea);
-- NULL if no message has any of those.
ALTER TABLE respool.chunks ADD labels respool.labels;
CREATE INDEX chunks_with_stubs ON respool.chunks (stream_id, share, last_id) WHERE (labels).stubs > 0;

-- See log/sql/record.sql.
ALTER TABLE respool.inbox ADD label bytea;

-- What a group had done on a share when it last had `subjects` (NULL for all). A lease's sets say nothing
-- of the messages that do not match its present ones.
CREATE TABLE respool.former_subjects (
    group_id  integer NOT NULL REFERENCES respool.groups ON DELETE CASCADE,
    share     integer NOT NULL,
    seq       integer NOT NULL,
    subjects  text[],
    handled   int8multirange NOT NULL,
    done      int8multirange NOT NULL,
    uncertain int8multirange NOT NULL,
    PRIMARY KEY (group_id, share, seq)
);

-- The newest payload version that it can handle; NULL for any.
ALTER TABLE respool.members ADD max_version integer;
-- It was put off because its member did not know this version.
ALTER TABLE respool.deliveries ADD awaits_version integer;
CREATE INDEX deliveries_awaiting ON respool.deliveries (group_id, awaits_version) WHERE awaits_version IS NOT NULL;

-- The view stays, as users' own may depend on it, but must let go of a function that gains a column.
CREATE OR REPLACE VIEW respool.dead_letters AS
SELECT s.name AS stream, g.name AS "group", d.id, d.share, NULL::text AS key, d.time, NULL::json AS payload,
       NULL::bytea AS payload_bytes, NULL::jsonb AS headers, NULL::text AS idempotency_key,
       d.changed_at AS died_at, NULL::text AS error, d.history AS attempts
FROM respool.deliveries d, respool.groups g, respool.streams s WHERE false;
