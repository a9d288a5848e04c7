-- `streams` keeps what the log needs. What links know of a stream moves to tables of their own.

-- What this copy of a stream is for. Changed only under the stream lock.
CREATE TABLE respool.roles (
    stream_id       integer PRIMARY KEY REFERENCES respool.streams ON DELETE CASCADE,
    -- The same in every copy of the stream. Each failover begins a new term.
    uid             uuid NOT NULL DEFAULT gen_random_uuid(),
    term            integer NOT NULL DEFAULT 0,
    role            text NOT NULL DEFAULT 'primary' CHECK (role IN ('primary', 'standby', 'sealed', 'former')),
    moved_to        text,
    -- On a former primary: when the failover that replaced it took place, which tells that one from
    -- a second standby's.
    succeeded_at    timestamptz,
    -- On a standby: the primary's `revision`, and whether its retention has been overridden.
    source_revision uuid,
    own_retention   boolean NOT NULL DEFAULT false
);
INSERT INTO respool.roles
SELECT id, uid, term, role, moved_to, NULL, source_revision, own_retention FROM respool.streams;

-- What cut-overs have made of a stream, which outlasts their windows. Every stream has a row.
CREATE TABLE respool.replacements (
    stream_id   integer PRIMARY KEY REFERENCES respool.streams ON DELETE CASCADE,
    -- For a window's new stream: the oldest id that it was given, at the opening or by a backfill.
    begun_at    bigint,
    -- The stream that its producers are sent to, once it refuses them.
    replaced_by text
);
CREATE INDEX ON respool.replacements (replaced_by) WHERE replaced_by IS NOT NULL;
INSERT INTO respool.replacements SELECT id, begun_at, replaced_by FROM respool.streams;

-- What identified the database's history when the stream last looked. A part that is not known is NULL.
CREATE TABLE respool.lineages (
    stream_id    integer PRIMARY KEY REFERENCES respool.streams ON DELETE CASCADE,
    -- See `respool.server_identity`.
    server       text,
    table_oid    oid NOT NULL,
    database_oid oid NOT NULL,
    version      integer NOT NULL,
    cluster      bigint,
    timeline     text
);
INSERT INTO respool.lineages
SELECT id, NULL, 'respool.streams'::regclass, (SELECT oid FROM pg_database WHERE datname = current_database()),
       current_setting('server_version_num')::integer / 10000, NULL, nullif(timeline, '')
FROM respool.streams;

-- A promotion or a restore that no failover has decided on. The columns are those of `forks`.
CREATE TABLE respool.noticed_forks (
    stream_id integer PRIMARY KEY REFERENCES respool.streams ON DELETE CASCADE,
    change    text NOT NULL CHECK (change IN ('promoted', 'restored')),
    fork_id   bigint NOT NULL,
    doubt_to  bigint NOT NULL,
    at        timestamptz NOT NULL,
    copied_at timestamptz,
    stale_ms  bigint NOT NULL,
    server    text
);
INSERT INTO respool.noticed_forks
SELECT id, n.* FROM respool.streams, jsonb_to_record(noticed_fork) AS n (
    change text, fork_id bigint, doubt_to bigint, at timestamptz, copied_at timestamptz, stale_ms bigint, server text)
WHERE noticed_fork IS NOT NULL;

ALTER TABLE respool.streams
    -- It is in a window or refuses producers, so the log has to ask `links/hooks/`.
    ADD is_linked boolean NOT NULL DEFAULT false,
    -- Rises whenever it begins or ceases to refuse producers. As part of a key, that is a change
    -- which a transaction with an old snapshot can detect.
    ADD admission integer NOT NULL DEFAULT 0,
    ADD UNIQUE (id, admission),
    -- The settings that nobody has set, which it inherits if it replaces another stream.
    ADD unchosen text[] NOT NULL DEFAULT '{}';
UPDATE respool.streams SET is_linked = role <> 'primary' OR twin_id IS NOT NULL OR replaced_by IS NOT NULL;
ALTER TABLE respool.streams
    DROP uid, DROP term, DROP role, DROP moved_to, DROP source_revision, DROP own_retention, DROP timeline,
    DROP noticed_fork, DROP twin_id, DROP begun_at, DROP replaced_by, DROP settled_before;

-- A stream as links see it. `stream` is the log's own row, so a new setting needs no change here.
CREATE VIEW respool.copies AS
SELECT s AS stream, s.id, s.name, s.kind, s.shares, s.revision, s.floor, s.expired_ids, s.expired_time, s.key_space,
       r.uid, r.term, r.role, r.moved_to, r.succeeded_at, r.source_revision, r.own_retention,
       p.begun_at, p.replaced_by,
       (SELECT old_id + new_id - s.id FROM respool.windows WHERE s.id IN (old_id, new_id)) AS twin_id,
       (SELECT change FROM respool.noticed_forks WHERE stream_id = s.id) AS noticed_change
-- Lookups and not joins, which old statistics would make into loops over whole tables.
FROM respool.streams s,
     LATERAL (SELECT * FROM respool.roles WHERE stream_id = s.id OFFSET 0) r,
     LATERAL (SELECT * FROM respool.replacements WHERE stream_id = s.id OFFSET 0) p;
