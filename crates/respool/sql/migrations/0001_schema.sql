-- Locks are always taken in this order: stream, group, leases (by share), deliveries.
-- Arrays with one element a share keep share N at index N + 1.

-- `FOR NO KEY UPDATE` on a row here is "the stream lock". Nothing here changes per batch.
CREATE TABLE respool.streams (
    id                    integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name                  text COLLATE "C" NOT NULL UNIQUE,
    kind                  text NOT NULL CHECK (kind IN ('log', 'queue')),
    shares                integer NOT NULL CHECK (shares BETWEEN 1 AND 256),
    retention_ms          bigint CHECK (retention_ms > 0),
    retention_bytes       bigint CHECK (retention_bytes > 0),
    allow_drop_past_committed boolean NOT NULL,
    idempotency_window_ms bigint NOT NULL CHECK (idempotency_window_ms > 0),
    undo_window_ms        bigint NOT NULL CHECK (undo_window_ms >= 0),
    max_message_bytes     integer NOT NULL CHECK (max_message_bytes > 0),
    -- Changes with the settings, so that a producer notices that its copy of them is old.
    revision              uuid NOT NULL DEFAULT gen_random_uuid(),
    -- The oldest retained id.
    floor                 bigint NOT NULL DEFAULT 1,
    -- The newest expired id of each share (0 if none), and the time of the newest of all.
    expired_ids           bigint[] NOT NULL,
    expired_time          timestamptz,
    -- Where a queue's deleted group stood: what it settled stays gone.
    settled_before        bigint[],
    created_at            timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- The same in every copy of the stream. Each failover begins a new term.
    uid                   uuid NOT NULL DEFAULT gen_random_uuid(),
    term                  integer NOT NULL DEFAULT 0,
    role                  text NOT NULL DEFAULT 'primary'
                          CHECK (role IN ('primary', 'standby', 'sealed', 'former')),
    moved_to              text,
    -- On a standby: the primary's `revision`, and whether its retention has been overridden.
    source_revision       uuid,
    own_retention         boolean NOT NULL DEFAULT false,
    -- PostgreSQL's timeline, and a row for `forks` from when that changed.
    timeline              text NOT NULL,
    noticed_fork          jsonb,
    -- The other stream of its window. The stream lock then covers both.
    twin_id               integer,
    -- For a window's new stream: the oldest id that it was given, at the opening or by a backfill.
    begun_at              bigint,
    -- The stream that its producers are sent to, once it refuses them.
    replaced_by           text,
    -- The id under which its idempotency keys are kept, if it shares another stream's.
    key_space             integer,
    -- Makes a seal a change that a transaction with an old snapshot can detect.
    UNIQUE (id, role, replaced_by)
);

-- One row an append; the highest `seq` is current. An updated row would slow down for as long as
-- any transaction pins the vacuum horizon.
CREATE TABLE respool.heads (
    stream_id   integer NOT NULL,
    seq         bigint NOT NULL,
    next_id     bigint NOT NULL,
    last_time   timestamptz,
    -- The first id of the latest append, and the random token that its chunks carry.
    mark_id     bigint,
    mark_token  bigint,
    -- Totals since the stream began.
    counts      bigint[] NOT NULL,
    bytes       bigint NOT NULL,
    duplicates  bigint NOT NULL,
    -- The producer's name for the append, by which it asks after a lost connection.
    request     bigint,
    -- The same for the producers whose rows it took from the inbox.
    queued      bigint[],
    -- Every inbox row visible in `hint` is drained. It holds only on `hint_server`.
    hint        pg_snapshot,
    hint_server text,
    at          timestamptz NOT NULL,
    PRIMARY KEY (stream_id, seq)
);

-- Appends that a producer was told did not happen, and which therefore must not arrive late.
CREATE TABLE respool.voided_requests (
    stream_id integer NOT NULL,
    request   bigint NOT NULL,
    at        timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (stream_id, request)
);

-- A stream's chunks lie in tables named `segment_<id>`, each for one range of ids.
CREATE TABLE respool.segments (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- NULL once the segment only waits for its table to be dropped.
    stream_id integer REFERENCES respool.streams ON DELETE SET NULL,
    first_id  bigint NOT NULL,
    is_open   boolean NOT NULL DEFAULT true,
    -- The stream's totals before `first_id`.
    counts    bigint[] NOT NULL,
    bytes     bigint NOT NULL,
    UNIQUE (stream_id, first_id)
);

-- The pattern for segment tables; itself always empty. A row is a run of one share's messages.
CREATE TABLE respool.chunks (
    first_id  bigint PRIMARY KEY,
    last_id   bigint NOT NULL,
    -- How many messages of this share came before, so that a span is counted without a scan.
    preceding bigint NOT NULL,
    token     bigint NOT NULL,
    time      timestamptz NOT NULL,
    share     integer NOT NULL,
    format    integer NOT NULL,
    -- Each message's id less `first_id`, and its time (NULL when all have `time`).
    offsets   integer[] NOT NULL,
    times     timestamptz[],
    -- The messages, as `respool.pack` writes them, back to back.
    body      bytea NOT NULL
);
CREATE INDEX ON respool.chunks (share, last_id);

-- What callers' transactions produce. No unique or foreign key: one would make them wait.
CREATE TABLE respool.inbox (
    seq             bigint GENERATED ALWAYS AS IDENTITY (CACHE 1),
    xid             xid8 NOT NULL DEFAULT pg_current_xact_id(),
    time            timestamptz NOT NULL DEFAULT clock_timestamp(),
    stream_id       integer NOT NULL,
    key             text,
    idempotency_key text COLLATE "C",
    headers         text,
    payload         bytea NOT NULL,
    -- Who produced it; kept only while its stream is in a window.
    writer          text,
    -- As in `heads`, for a producer that avoids the stream lock.
    request         bigint
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX ON respool.inbox (stream_id, xid);

-- Written only under the stream lock.
CREATE TABLE respool.idempotency_keys (
    stream_id  integer NOT NULL,
    key        text COLLATE "C" NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (stream_id, key)
);
CREATE INDEX ON respool.idempotency_keys (expires_at);

CREATE TABLE respool.groups (
    id              integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stream_id       integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    name            text COLLATE "C" NOT NULL,
    settings        jsonb NOT NULL,
    -- The table and columns in which the application keeps this group's positions, if it does.
    external        jsonb,
    paused          boolean NOT NULL DEFAULT false,
    -- When it was last paused or resumed.
    pause_turned_at timestamptz,
    -- Rises with every change that members must react to by claiming their shares anew.
    generation      bigint NOT NULL DEFAULT 1,
    -- A move's hold on the group. It lapses, so a dead operator leaves nothing stopped.
    stop_token      bigint,
    stop_expires_at timestamptz,
    -- The latest move that somebody made, or 0.
    era             bigint NOT NULL DEFAULT 0,
    -- The same in every copy of the group.
    uid             uuid NOT NULL DEFAULT gen_random_uuid(),
    -- On a standby: how far the mirror has got with it.
    copy            jsonb,
    -- Its members get no shares until a failover has placed it.
    awaits_failover boolean NOT NULL DEFAULT false,
    -- In a cut-over: the other stream, if the group is live there and not here.
    lives_in        text,
    created_at      timestamptz NOT NULL DEFAULT clock_timestamp(),
    UNIQUE (stream_id, name),
    CHECK (external IS NOT DISTINCT FROM settings -> 'external')
);

CREATE TABLE respool.members (
    id          bigint PRIMARY KEY,
    group_id    integer NOT NULL REFERENCES respool.groups ON DELETE CASCADE,
    name        text NOT NULL,
    version     text,
    backing_off boolean NOT NULL DEFAULT false,
    lease_ms    bigint NOT NULL,
    started_at  timestamptz NOT NULL,
    -- The expiry of all its leases: outside their key, so a renewal waits for no commit.
    expires_at  timestamptz NOT NULL,
    -- For a member that consumes from SQL, and so has no memory of its own: its latest claim.
    claim       jsonb
) WITH (fillfactor = 50);
CREATE INDEX ON respool.members (group_id);

CREATE TABLE respool.leases (
    group_id    integer NOT NULL REFERENCES respool.groups ON DELETE CASCADE,
    share       integer NOT NULL,
    epoch       bigint NOT NULL DEFAULT 1,
    token       bigint NOT NULL,
    member_id   bigint,
    -- The most that its holder may have run and not committed; 0 once it has let go cleanly.
    in_flight   integer NOT NULL DEFAULT 0,
    -- Ids whose deliveries have effects off.
    effects_off int8multirange NOT NULL DEFAULT '{}',
    -- Ids at or after the position that the group had passed in the stream that it came from.
    passed      int8multirange NOT NULL DEFAULT '{}',
    -- The hunt for a message that kills its process: how often a holder died with `stuck_at` as
    -- its oldest message, the one message now running alone, and how often that has proved fatal.
    -- A member that consumes from SQL also counts the steps of its hunt in `takeovers`.
    takeovers   integer NOT NULL DEFAULT 0,
    stuck_at    bigint,
    running     bigint,
    suspect     bigint,
    deaths      integer NOT NULL DEFAULT 0,
    PRIMARY KEY (group_id, share),
    -- The fence: changing this key waits for, and then refuses, the old holder's commits.
    UNIQUE (group_id, share, epoch, token)
);

-- One row a commit; the highest (epoch, seq) holds the position. No foreign key: it would let a
-- caller's open transaction lock the group.
CREATE TABLE respool.progress (
    group_id    integer NOT NULL,
    share       integer NOT NULL,
    epoch       bigint NOT NULL,
    seq         bigint NOT NULL,
    -- The lease token that a member presented; NULL on rows written under the group's lock.
    token       bigint,
    era         bigint NOT NULL,
    position    bigint NOT NULL,
    -- What this commit adds to the handled ranges, and the part that had effects off.
    handled     int8multirange NOT NULL DEFAULT '{}',
    muted       int8multirange NOT NULL DEFAULT '{}',
    -- The lowest id that was given to a handler, whatever came of it.
    lowest      bigint,
    count       bigint NOT NULL DEFAULT 0,
    repeats     bigint NOT NULL DEFAULT 0,
    -- Ids of delivery rows that have now succeeded.
    settled     bigint[],
    -- It was committed in a handler's own transaction.
    within      boolean NOT NULL DEFAULT false,
    -- How often upkeep has merged this row with its neighbours.
    grain       integer NOT NULL DEFAULT 0,
    at          timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (group_id, share, epoch, seq)
);
CREATE INDEX ON respool.progress (grain, at);
CREATE INDEX ON respool.progress (group_id) WHERE within;

-- A message that did not simply succeed. Until a move closes it or it succeeds, the row stands in
-- for the copy in the log.
CREATE TABLE respool.deliveries (
    group_id        integer NOT NULL REFERENCES respool.groups ON DELETE CASCADE,
    id              bigint NOT NULL,
    share           integer NOT NULL,
    state           text NOT NULL
                    CHECK (state IN ('waiting', 'retrying', 'dead', 'discarded', 'succeeded')),
    -- Failures that count towards the group's limit.
    attempts        integer NOT NULL,
    -- Each attempt's time, member and error, oldest first.
    history         jsonb NOT NULL,
    due_at          timestamptz,
    closed_by       bigint,
    changed_at      timestamptz NOT NULL,
    changed_by      text,
    time            timestamptz NOT NULL,
    -- The whole message, as `respool.pack` writes it; NULL once it has succeeded.
    record          bytea,
    -- The transaction that last wrote it, set by a trigger. A mirror finds changes by it.
    changed_in      xid8,
    PRIMARY KEY (group_id, id)
);
CREATE INDEX ON respool.deliveries (group_id, share, state, id)
    WHERE closed_by IS NULL AND state <> 'succeeded';
CREATE INDEX ON respool.deliveries (changed_at)
    WHERE closed_by IS NOT NULL OR state = 'succeeded';

-- A message of a batch. It is to 'run', to 'wait' behind a retry, or only to 'pass', since it is
-- settled or has a row that is not due. Messages that must keep their order have the same `lane`.
CREATE TYPE respool.item AS (
    id bigint, share integer, step text, lane bigint, has_row boolean, attempts integer,
    repeat boolean, effects boolean);

-- What a member that consumes from SQL was last given. Each replaces the member's previous row.
CREATE TABLE respool.batches (
    id          uuid PRIMARY KEY,
    member_id   bigint NOT NULL REFERENCES respool.members ON DELETE CASCADE,
    seq         bigint NOT NULL,
    group_id    integer NOT NULL,
    -- For each share with an item: the lease, and the position before the batch.
    shares      jsonb NOT NULL,
    items       respool.item[] NOT NULL,
    -- How far the member has spent its part of a rate limit.
    paced_until timestamptz,
    UNIQUE (member_id, seq)
);

-- What a caller's transaction says of a batch: that a message failed or, with no `id`, that the
-- rest is done. No unique or foreign key: one would let that transaction hold others up.
CREATE TABLE respool.verdicts (
    batch   uuid NOT NULL,
    id      bigint,
    error   text,
    give_up boolean NOT NULL DEFAULT false,
    delay   interval
);
CREATE INDEX ON respool.verdicts (batch);

CREATE TABLE respool.moves (
    group_id   integer NOT NULL REFERENCES respool.groups ON DELETE CASCADE,
    id         bigint NOT NULL,
    kind       text NOT NULL,
    -- The term of the failover that it belongs to.
    term       integer,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    actor      text NOT NULL,
    reason     text,
    undoes     bigint,
    -- The stop under which it was applied, by which its operator knows it after a lost answer.
    stop_token bigint,
    -- The counts, and each share's position before and after.
    impact     jsonb NOT NULL,
    -- Each share's ids with effects off before the move, for an undo; for a recovery, those whose
    -- effects it turned on.
    effects_off int8multirange[],
    passed     int8multirange[],
    -- Retention keeps `hold_id` and later until then, for an undo.
    hold_id    bigint,
    hold_until timestamptz,
    PRIMARY KEY (group_id, id)
);

-- Which client does the upkeep just now.
CREATE TABLE respool.upkeep_lease (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    holder     bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    -- When anybody last finished a pass.
    passed_at  timestamptz,
    -- The holder samples external groups, which takes an operator.
    samples    boolean NOT NULL DEFAULT false
);

DO $$
BEGIN
    ALTER TABLE respool.chunks ALTER body SET COMPRESSION lz4;
    ALTER TABLE respool.inbox ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL; -- a server built without lz4 keeps its default
END
$$;

-- Tells this database from every other, under whatever URL it is reached.
CREATE TABLE respool.identity (id uuid NOT NULL);
INSERT INTO respool.identity VALUES (gen_random_uuid());

-- On a primary: the standbys that it feeds. Each holds retention at `copied_to`.
CREATE TABLE respool.mirrors (
    stream_id  integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    standby_id uuid NOT NULL,
    standby    text NOT NULL,
    copied_to  bigint NOT NULL,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (stream_id, standby_id)
) WITH (fillfactor = 50);

-- On a standby: what its mirror last said.
CREATE TABLE respool.standbys (
    stream_id       integer PRIMARY KEY REFERENCES respool.streams ON DELETE CASCADE,
    "primary"       text NOT NULL,
    -- Rises with each copy of the places, so that of two mirrors only one stores its own.
    seq             bigint NOT NULL DEFAULT 0,
    -- The latest of those that left every place whole.
    whole_seq       bigint NOT NULL DEFAULT 0,
    primary_head    bigint,
    primary_floor   bigint,
    -- When the latest whole copy was taken, by the primary's clock and by this one.
    copied_at       timestamptz,
    synced_at       timestamptz,
    primary_streams jsonb NOT NULL DEFAULT '[]',
    external_groups jsonb NOT NULL DEFAULT '[]',
    -- The planned failover that may promote it.
    handover        bigint
) WITH (fillfactor = 50);

CREATE TABLE respool.policies (
    stream_id integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    "group"   text COLLATE "C" NOT NULL,
    policy    jsonb,
    set_at    timestamptz NOT NULL,
    PRIMARY KEY (stream_id, "group")
);

-- The position map. Copies keep their ids, so each term has all ids below its `fork_id` in common
-- with the term before.
CREATE TABLE respool.forks (
    stream_id    integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    term         integer NOT NULL,
    kind         text NOT NULL CHECK (kind IN ('planned', 'unplanned', 'replica')),
    fork_id      bigint NOT NULL,
    -- Below `fork_id` if the twin in a window supplied the last ids, in chunks of its own.
    cut_id       bigint NOT NULL,
    at           timestamptz NOT NULL,
    -- The last that was heard of the old primary, by its clock, and how long before `at` that was.
    copied_at    timestamptz,
    stale_ms     bigint NOT NULL,
    "primary"    text,
    timeline     text,
    -- The old primary's messages from `fork_id` up to here have been recovered.
    recovered_to bigint NOT NULL,
    -- How many of them there are; NULL until a reconcile has met the old primary.
    stranded     bigint,
    PRIMARY KEY (stream_id, term)
);

-- On an old primary: what its groups had done when `term` left it behind, and its uncopied tail.
CREATE TABLE respool.set_asides (
    stream_id integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    term      integer NOT NULL,
    report    jsonb NOT NULL,
    PRIMARY KEY (stream_id, term)
);

CREATE TABLE respool.stranded (
    stream_id integer NOT NULL,
    term      integer NOT NULL,
    first_id  bigint NOT NULL,
    last_id   bigint NOT NULL,
    time      timestamptz NOT NULL,
    share     integer NOT NULL,
    format    integer NOT NULL,
    offsets   integer[] NOT NULL,
    times     timestamptz[],
    body      bytea NOT NULL,
    PRIMARY KEY (stream_id, term, first_id),
    FOREIGN KEY (stream_id, term) REFERENCES respool.set_asides ON DELETE CASCADE
);

-- A cut-over from one stream to its replacement. Changed only under the lock of both.
CREATE TABLE respool.windows (
    old_id       integer PRIMARY KEY REFERENCES respool.streams,
    new_id       integer NOT NULL UNIQUE REFERENCES respool.streams,
    -- 'paired' writes both with the same ids; 'queue' sends all to the new one.
    mode         text NOT NULL CHECK (mode IN ('paired', 'unpaired', 'queue')),
    state        text NOT NULL CHECK (state IN ('open', 'closing', 'closed', 'aborting')),
    -- The functions that convert a payload: {name, type}.
    convert      jsonb,
    convert_back jsonb,
    -- The first id that was written to both.
    start_id     bigint NOT NULL,
    backfilling  boolean NOT NULL,
    opened_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    closed_at    timestamptz,
    quiet_ms     bigint
);

-- The messages of a stream that are placeholders, because their conversion failed.
CREATE TABLE respool.rejects (
    stream_id integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    id        bigint NOT NULL,
    error     text NOT NULL,
    PRIMARY KEY (stream_id, id)
);

-- Who writes to a stream in a window, or reads it without a group. No unique or foreign key:
-- callers' transactions insert here.
CREATE TABLE respool.uses (
    stream_id integer NOT NULL,
    kind      text NOT NULL,
    who       text NOT NULL,
    at        timestamptz NOT NULL
);
CREATE INDEX ON respool.uses (stream_id, kind, who, at);

-- What is left of a retired stream, so that a forgotten service is told where to go.
CREATE TABLE respool.retired (
    name        text COLLATE "C" PRIMARY KEY,
    replaced_by text NOT NULL,
    at          timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- A message on its way into a chunk: its place in the append from 0, its share, time and record.
CREATE TYPE respool.placed AS (n bigint, share integer, time timestamptz, record bytea);

-- Under a publication of all tables, PostgreSQL refuses to delete from one that has no key.
ALTER TABLE respool.inbox REPLICA IDENTITY FULL;
ALTER TABLE respool.verdicts REPLICA IDENTITY FULL;
ALTER TABLE respool.uses REPLICA IDENTITY FULL;
