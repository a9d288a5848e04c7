-- Links with Kafka. Arrays with one element a partition keep partition N at index N + 1.

CREATE TYPE respool.sighting AS ("group" text, members text[], offsets bigint[]);

CREATE TABLE respool.kafka_links (
    stream_id   integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    direction   text NOT NULL CHECK (direction IN ('import', 'export')),
    uid         uuid NOT NULL DEFAULT gen_random_uuid(),
    brokers     text NOT NULL,
    topic       text NOT NULL,
    -- Differs for a topic of another cluster, and for one that was made again.
    topic_id    text NOT NULL,
    -- It has dealt with the ids from `first_id` up to `end_id`. `offsets` follow the last record that it copied.
    first_id    bigint NOT NULL,
    end_id      bigint NOT NULL,
    offsets     bigint[] NOT NULL,
    -- Where an import goes on, which may be past transactions' markers, and where the topic last ended.
    reached     bigint[],
    ends        bigint[],
    -- Somebody has chosen where this export begins, so an earlier one's position does not count.
    has_own_start boolean NOT NULL DEFAULT false,
    -- What somebody has let it pass over.
    lost        bigint NOT NULL DEFAULT 0,

    -- The process that copies, and a number that rises with each of its steps.
    runner      bigint,
    turn        bigint,
    seen_at     timestamptz,
    halted      text,
    -- The stream's term when it last began to copy.
    term        integer NOT NULL,

    -- Kafka's groups on the topic.
    sightings   jsonb NOT NULL DEFAULT '[]',
    surveyed_at timestamptz,

    -- An import after a failover: a lost primary may have imported what lies below `doubt_to`.
    -- `doubted` are those records' ids here, and `doubt_term` is set if one failover is the only reason.
    doubt_to    bigint[],
    doubt_term  integer,
    doubted     int8multirange NOT NULL DEFAULT '{}',
    -- An export after a failover: the map lacks the records between these offsets, and for each of
    -- `overshot_terms`, the old primary had exported its stranded ids below `overshot_to`.
    -- `passed` are the ids that a recovery has given them.
    blind_from  bigint[],
    blind_to    bigint[],
    overshot_terms integer[] NOT NULL DEFAULT '{}',
    overshot_to bigint[] NOT NULL DEFAULT '{}',
    passed      int8multirange NOT NULL DEFAULT '{}',
    PRIMARY KEY (stream_id, direction)
) WITH (fillfactor = 50);
COMMENT ON COLUMN respool.kafka_links.sightings IS 'sighting[]';

-- The map between ids and offsets. `places` has ten big-endian bytes for each id from `first_id` on: its partition
-- in two, 0xFFFF for none, and its offset in eight. `starts` are the link's `offsets` before the page.
-- What lies past the link's `end_id` belongs to a transaction in Kafka that may not have committed.
CREATE TABLE respool.kafka_pages (
    stream_id integer NOT NULL,
    direction text NOT NULL,
    first_id  bigint NOT NULL,
    starts    bigint[] NOT NULL,
    places    bytea NOT NULL,
    PRIMARY KEY (stream_id, direction, first_id),
    FOREIGN KEY (stream_id, direction) REFERENCES respool.kafka_links ON DELETE CASCADE
);

DO $$
BEGIN
    ALTER TABLE respool.kafka_pages ALTER places SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL; -- a server built without lz4 keeps its default
END
$$;

-- The moves of Kafka's own groups. Each is written before Kafka is told, and confirmed afterwards.
CREATE TABLE respool.kafka_moves (
    topic_id   text NOT NULL,
    "group"    text COLLATE "C" NOT NULL,
    id         bigint NOT NULL,
    kind       text NOT NULL,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    actor      text NOT NULL,
    reason     text,
    undoes     bigint,
    impact     jsonb NOT NULL,
    -- Each partition's offsets that the group had consumed before the move.
    handled    int8multirange[] NOT NULL,
    is_applied boolean NOT NULL DEFAULT false,
    PRIMARY KEY (topic_id, "group", id)
);
COMMENT ON COLUMN respool.kafka_moves.impact IS 'impact';

-- Where the imports stood that have been ended. A new one goes on from there.
CREATE TABLE respool.ended_imports (
    stream_id integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    topic_id  text NOT NULL,
    reached   bigint[] NOT NULL,
    PRIMARY KEY (stream_id, topic_id)
);

-- One-way groups that went to Kafka, and have since been deleted here.
CREATE TABLE respool.one_way_in_kafka (
    topic_id text NOT NULL,
    "group"  text COLLATE "C" NOT NULL,
    PRIMARY KEY (topic_id, "group")
);

-- Under a stop: the members go on, but run nothing from this id on.
ALTER TABLE respool.groups ADD barrier bigint;

-- The ids that the old primary had given to the messages of `recovered_as`, in the same order.
ALTER TABLE respool.forks ADD recovered_from int8multirange;
