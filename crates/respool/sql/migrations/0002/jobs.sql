-- Leases on single messages, and commits in a handler's own transaction.

ALTER TABLE respool.members
    -- New each time that it joins, so that nothing from before an eviction counts.
    ADD token      bigint NOT NULL DEFAULT 0,
    -- Its handler is quicker than leasing a job is. NULL for a member in SQL.
    ADD is_quick   boolean,
    -- It wants no more work, and only finishes its jobs.
    ADD is_leaving boolean NOT NULL DEFAULT false;

-- Batches whose lease ran out before they were committed.
ALTER TABLE respool.groups ADD lost_batches bigint NOT NULL DEFAULT 0, ADD batch_lost_at timestamptz;

-- A message that a member has taken, or that is staged for one to take. Jobs are no part of the group's
-- place: the staged ones can be made again from it, and a taken one counts as unread until it ends.
CREATE TABLE respool.jobs (
    group_id    integer NOT NULL REFERENCES respool.groups ON DELETE CASCADE,
    id          bigint NOT NULL,
    share       integer NOT NULL,
    -- No other message of its share lies from here up to it.
    from_id     bigint NOT NULL,
    -- The hash of its key, if it has one.
    lane        bigint,
    -- It is its lane's turn for this one.
    is_front    boolean NOT NULL,
    -- It sleeps until then.
    due_at      timestamptz,
    member_id   bigint,
    token       bigint,
    -- For one that was carried: when its call began.
    called_at   timestamptz,
    -- It has succeeded, and the group's place does not show that yet.
    succeeded_at timestamptz,
    -- The largest batch that it may be in, if one has failed with it.
    batch_limit integer,
    deaths      integer NOT NULL DEFAULT 0,
    -- The message's size; 0 for one that was carried, and never staged.
    bytes       integer NOT NULL DEFAULT 0,
    -- A copy of a small message, which spares opening its chunk once more.
    time        timestamptz,
    record      bytea,
    ready_id    bigint GENERATED ALWAYS AS (CASE WHEN is_front AND member_id IS NULL AND due_at IS NULL THEN id END) STORED,
    PRIMARY KEY (group_id, id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX jobs_ready ON respool.jobs (group_id, ready_id) WHERE ready_id IS NOT NULL;
CREATE INDEX jobs_by_lane ON respool.jobs (group_id, lane, id) WHERE lane IS NOT NULL;
CREATE INDEX jobs_asleep ON respool.jobs (group_id, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX jobs_succeeded ON respool.jobs (group_id, succeeded_at) WHERE succeeded_at IS NOT NULL;
CREATE INDEX jobs_taken ON respool.jobs (group_id, member_id) WHERE member_id IS NOT NULL;

-- How far a group's jobs are staged. Each row replaces the one before.
CREATE TABLE respool.stagings (
    group_id   integer NOT NULL REFERENCES respool.groups ON DELETE CASCADE,
    seq        bigint NOT NULL,
    generation bigint NOT NULL,
    -- For each share: the id below which all that is owed is a job, and how many more it may have.
    cursors    bigint[] NOT NULL,
    rooms      integer[] NOT NULL,
    counted_at timestamptz NOT NULL,
    -- There is nothing more to stage until the stream's head passes this, or until `retry_at`.
    head       bigint NOT NULL,
    retry_at   timestamptz,
    -- No job has a lower id, or is due earlier. Searches begin here, and so meet few dead rows.
    lowest_id  bigint NOT NULL,
    woken_at   timestamptz NOT NULL,
    PRIMARY KEY (group_id, seq)
);

-- How many members have died with a job in hand.
CREATE TABLE respool.suspects (
    group_id integer NOT NULL REFERENCES respool.groups ON DELETE CASCADE,
    id       bigint NOT NULL,
    share    integer NOT NULL,
    deaths   integer NOT NULL,
    PRIMARY KEY (group_id, id)
);

-- How far a group has spent its rate limit. Each row replaces the one before.
CREATE TABLE respool.paces (
    group_id integer NOT NULL REFERENCES respool.groups ON DELETE CASCADE,
    until    timestamptz NOT NULL,
    PRIMARY KEY (group_id, until)
);

-- What a handler's own transaction has handled, until that is part of the group's place. No foreign key,
-- and no `token` before COMMIT: either would let an open transaction hold others up.
CREATE TABLE respool.receipts (
    token        bigint UNIQUE,
    pledged      bigint,
    group_id     integer NOT NULL,
    -- NULL in a row that only keeps a late transaction from using its token.
    member_id    bigint,
    member_token bigint,
    -- NULL in such a row, and once its member's eviction has taken it into the group's place.
    shares       jsonb,
    -- From a member in SQL, which makes no later commit: the delivery rows to write, and the batch's ids.
    rows         jsonb,
    ids          bigint[],
    at           timestamptz NOT NULL DEFAULT clock_timestamp()
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX ON respool.receipts (group_id, member_id) WHERE shares IS NOT NULL;
CREATE INDEX ON respool.receipts (group_id) WHERE ids IS NOT NULL;
CREATE INDEX ON respool.receipts (at) WHERE shares IS NULL;
ALTER TABLE respool.receipts REPLICA IDENTITY FULL;
DROP TRIGGER IF EXISTS fence ON respool.progress;
