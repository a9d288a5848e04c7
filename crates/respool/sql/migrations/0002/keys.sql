-- Each key's latest message, compaction, and erasure.

ALTER TABLE respool.streams ADD compact boolean NOT NULL DEFAULT false;

-- A stream whose keys upkeep indexes. Each copy makes its own index from its log.
CREATE TABLE respool.key_indexes (
    stream_id    integer PRIMARY KEY REFERENCES respool.streams ON DELETE CASCADE,
    -- It covers the ids from `begun_from` up to `indexed_to`.
    begun_from   bigint NOT NULL,
    indexed_to   bigint NOT NULL,
    -- Whether it notes superseded messages. If not, it is kept only for lookups, and only until `wanted_until`.
    compacts     boolean NOT NULL,
    wanted_until timestamptz,
    -- About how many rows it has in `latest_keys` and in `superseded`.
    keys         bigint NOT NULL DEFAULT 0,
    superseded   bigint NOT NULL DEFAULT 0,
    -- The id that a round of compaction has reached; NULL between rounds.
    round_at     bigint,
    -- The latest round has dropped the messages below `dropped_to` that one below `superseded_to` supersedes.
    dropped_to    bigint NOT NULL DEFAULT 0,
    superseded_to bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

CREATE TABLE respool.latest_keys (
    stream_id integer NOT NULL,
    -- See `respool.key_digest`.
    digest    uuid NOT NULL,
    id        bigint NOT NULL,
    PRIMARY KEY (stream_id, digest)
) WITH (fillfactor = 80);

-- The messages that compaction has yet to drop.
CREATE TABLE respool.superseded (
    stream_id integer NOT NULL,
    id        bigint NOT NULL,
    share     integer NOT NULL,
    by_id     bigint NOT NULL,
    PRIMARY KEY (stream_id, id)
);

-- The record of an erasure, and how far this copy has got with it.
CREATE TABLE respool.erasures (
    stream_id   integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    -- The same in every copy, and on both streams of a window.
    uid         uuid NOT NULL,
    digest      uuid NOT NULL,
    -- The share in this stream, and the number that gives it in any.
    share       integer NOT NULL,
    key_number  bigint NOT NULL,
    at          timestamptz NOT NULL,
    actor       text NOT NULL,
    reason      text,
    -- This copy learnt of it in this term.
    term        integer NOT NULL,
    -- What it has removed where it was made, and some ranges that hold the ids which it has removed here.
    counts      jsonb NOT NULL,
    spans       int8multirange NOT NULL,
    -- In this copy: the ids that are yet to be searched, and the id below which it holds.
    unsearched  int8multirange NOT NULL,
    below_id    bigint NOT NULL,
    is_original boolean NOT NULL,
    -- Numbers those that this copy has finished, for a mirror.
    seq         bigint,
    PRIMARY KEY (stream_id, uid)
);
CREATE INDEX ON respool.erasures (stream_id, digest);
CREATE INDEX ON respool.erasures (stream_id, seq);

-- How many of its primary's erasures a standby has, and has finished.
ALTER TABLE respool.standbys ADD erasures_copied bigint NOT NULL DEFAULT 0;
ALTER TABLE respool.mirrors ADD erasures_done bigint NOT NULL DEFAULT 0;
