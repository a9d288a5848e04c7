-- Messages for a later time, and schedules.

-- Written only under the stream lock. A row that has fired or was cancelled stays for a while with no
-- `due_at` and no message, so that a mirror learns of its end.
CREATE TABLE respool.delayed (
    stream_id       integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    -- The same in every copy.
    uid             uuid NOT NULL,
    -- The head's `delay_changes` after its latest change.
    change          bigint NOT NULL,
    -- 'infinity' for a schedule that is paused.
    due_at          timestamptz,
    -- When it was produced, or else when it ended.
    time            timestamptz NOT NULL,
    key             text COLLATE "C",
    -- NULL for a schedule, which makes one for each occurrence.
    idempotency_key text COLLATE "C",
    headers         text,
    label           bytea,
    payload         bytea,
    schedule        jsonb,
    PRIMARY KEY (stream_id, uid)
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX delayed_by_time ON respool.delayed (stream_id, due_at, change) WHERE due_at IS NOT NULL;
CREATE INDEX delayed_by_change ON respool.delayed (change, stream_id) WHERE change IS NOT NULL;
CREATE INDEX delayed_by_key ON respool.delayed (key, stream_id) WHERE key IS NOT NULL;
CREATE INDEX delayed_by_idempotency_key ON respool.delayed (idempotency_key, stream_id) WHERE idempotency_key IS NOT NULL;
CREATE INDEX delayed_schedules ON respool.delayed ((schedule ->> 'name'), stream_id) WHERE schedule IS NOT NULL;
CREATE INDEX delayed_ended ON respool.delayed (time) WHERE due_at IS NULL;

ALTER TABLE respool.heads
    -- No delayed row is due earlier. NULL if there is none.
    ADD next_due      timestamptz,
    -- Counts the changes to delayed rows. A standby has those up to this one.
    ADD delay_changes bigint NOT NULL DEFAULT 0,
    -- Which delayed messages of `request` were dropped, for a producer that has lost its answer.
    ADD duplicate_delays integer[];
-- The latest ended row that is gone. A standby that has not got so far must copy all rows again.
CREATE TABLE respool.pruned_delays (
    stream_id integer PRIMARY KEY REFERENCES respool.streams ON DELETE CASCADE,
    change    bigint NOT NULL
);

ALTER TABLE respool.inbox
    ADD deliver_at timestamptz,
    -- It ends the delayed messages with its idempotency key, or else its key. With no `deliver_at`, that is all it does.
    ADD replaces   boolean;

-- While a standby copies them all again: the primary's `pruned_delays` when it began.
ALTER TABLE respool.standbys ADD delays_begun_at bigint NOT NULL DEFAULT 0;
-- The changes to delayed rows that both sides have.
ALTER TABLE respool.forks ADD delay_changes bigint NOT NULL DEFAULT 0;
ALTER TABLE respool.noticed_forks ADD delay_changes bigint NOT NULL DEFAULT 0;
-- On an old primary: the later ones, until they are recovered.
CREATE TABLE respool.stranded_delays (
    LIKE respool.delayed,
    term integer NOT NULL,
    PRIMARY KEY (stream_id, term, change),
    FOREIGN KEY (stream_id, term) REFERENCES respool.set_asides ON DELETE CASCADE
);
