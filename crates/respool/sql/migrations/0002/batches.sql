-- What the database keeps for members in SQL, which have no memory of their own.

-- No other message of its share lies from `from_id` up to it.
ALTER TYPE respool.item
    ADD ATTRIBUTE uncertain boolean, ADD ATTRIBUTE effect_only boolean, ADD ATTRIBUTE from_id bigint, ADD ATTRIBUTE version integer;

ALTER TABLE respool.batches ADD is_committed boolean NOT NULL DEFAULT false;
UPDATE respool.batches b SET is_committed = EXISTS (
    SELECT FROM respool.progress p
    WHERE (p.group_id, p.share, p.epoch) = (b.group_id, (shares -> 0 ->> 'share')::integer, (shares -> 0 ->> 'epoch')::bigint)
      AND p.seq >= (shares -> 0 ->> 'seq')::bigint);
ALTER TABLE respool.batches
    DROP shares, DROP paced_until,
    -- As part of a key, so that committing the whole batch fences a commit of a part.
    DROP CONSTRAINT batches_member_id_seq_key, ADD CONSTRAINT batches_member_id_seq_key UNIQUE (member_id, seq, is_committed),
    -- A plain batch has no `items`, but the columns below: its messages, and each share's position before it.
    ALTER items DROP NOT NULL,
    ADD ids         bigint[],
    ADD id_shares   integer[],
    ADD lanes       bigint[],
    ADD starts      bigint[],
    ADD are_repeats boolean,
    ADD has_effects boolean,
    -- How many more rows the member may add before it has to count them again.
    ADD room        integer,
    -- The member's positions had passed every message below this.
    ADD read_from   bigint,
    -- It has as many messages as were asked for, so there are likely more.
    ADD is_full     boolean NOT NULL DEFAULT false,
    -- It tries whether an outage is over.
    ADD is_probe    boolean NOT NULL DEFAULT false;
-- These rows live for milliseconds, so compressing them would be wasted.
ALTER TABLE respool.batches
    SET (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000),
    ALTER items SET STORAGE EXTERNAL, ALTER ids SET STORAGE EXTERNAL,
    ALTER id_shares SET STORAGE EXTERNAL, ALTER lanes SET STORAGE EXTERNAL;

-- The batches that the member has kept open beside its latest.
ALTER TABLE respool.members ADD kept uuid[];

ALTER TABLE respool.verdicts
    -- Its effect may have happened.
    ADD uncertain boolean NOT NULL DEFAULT false,
    -- It comes again at once, and nothing counts against it.
    ADD give_back boolean NOT NULL DEFAULT false,
    -- In a row with no `id`: the messages to commit, unless it is all the rest.
    ADD ids       bigint[];

-- The messages that were committed ahead of the rest of their batch. Written only at COMMIT.
CREATE TABLE respool.finished (
    batch      uuid NOT NULL REFERENCES respool.batches ON DELETE CASCADE,
    id         bigint NOT NULL,
    is_handled boolean NOT NULL,
    PRIMARY KEY (batch, id)
);

-- A member's next messages in id order, taken out of their chunks once and cut into pieces of about a batch.
-- It only saves work: a crash empties it, and the log still has them.
CREATE UNLOGGED TABLE respool.read_ahead (
    member_id   bigint NOT NULL REFERENCES respool.members ON DELETE CASCADE,
    last_id     bigint NOT NULL,
    -- Of the whole page that it was cut from.
    top_version integer,
    has_placeholder boolean NOT NULL,
    ids         bigint[] NOT NULL,
    shares      integer[] NOT NULL,
    lanes       bigint[] NOT NULL,
    times       timestamptz[] NOT NULL,
    records     bytea[] NOT NULL,
    PRIMARY KEY (member_id, last_id)
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
ALTER TABLE respool.read_ahead
    ALTER ids SET STORAGE EXTERNAL, ALTER shares SET STORAGE EXTERNAL, ALTER lanes SET STORAGE EXTERNAL,
    ALTER times SET STORAGE EXTERNAL, ALTER records SET STORAGE EXTERNAL;

-- What has gone wrong for a member since its last success, as in consume/throttle.rs.
CREATE TABLE respool.troubles (
    member_id     bigint PRIMARY KEY REFERENCES respool.members ON DELETE CASCADE,
    messages      bigint NOT NULL DEFAULT 0,
    -- Up to three of the lanes that have failed.
    lanes         bigint[] NOT NULL DEFAULT '{}',
    probes        integer NOT NULL DEFAULT 0,
    failed_probes integer NOT NULL DEFAULT 0,
    -- Set during an outage.
    next_probe_at timestamptz
);

-- What is left of a pass of upkeep that a consumer's call had no time for.
CREATE TYPE respool.upkeep_step AS (task text, stream text, "group" text);
ALTER TABLE respool.upkeep_lease ADD steps_left respool.upkeep_step[];

-- One setting as the public functions take it: see handles/sql/settings.sql.
CREATE TYPE respool.setting AS (
    name text, stored_as text, form text, "default" text, lowest text, highest text, choices text[]);
