-- The open and held delivery rows of a queue's deleted group, kept for its next group. The log has
-- let their messages go, so these are the only copies.
CREATE TABLE respool.left_jobs (
    stream_id  integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    id         bigint NOT NULL,
    -- The `uid` of the group. A stream's rows all have the same, and never change.
    left_by    uuid NOT NULL,
    share      integer NOT NULL,
    state      text NOT NULL,
    attempts   integer NOT NULL,
    history    jsonb NOT NULL,
    due_at     timestamptz,
    changed_at timestamptz NOT NULL,
    changed_by text,
    time       timestamptz NOT NULL,
    record     bytea,
    held_at    timestamptz,
    effect_only boolean NOT NULL,
    PRIMARY KEY (stream_id, id)
);

-- Where that group stood, since what it has finished stays gone. Until the next group takes them, the
-- sets are its leases', for the jobs that are left in the log or in those rows.
CREATE TABLE respool.left_places (
    stream_id   integer NOT NULL REFERENCES respool.streams ON DELETE CASCADE,
    share       integer NOT NULL,
    position    bigint NOT NULL,
    passed      int8multirange,
    effects_off int8multirange,
    done        int8multirange,
    interrupted int8multirange,
    doubted     int8multirange,
    PRIMARY KEY (stream_id, share)
);
INSERT INTO respool.left_places (stream_id, share, position)
SELECT id, n - 1, lowest FROM respool.streams, unnest(settled_before) WITH ORDINALITY AS shares (lowest, n);

-- For a group that started at `earliest`: where its stream began when the group was last placed
-- there. What a backfill adds below is owed to it.
ALTER TABLE respool.groups ADD earliest_id bigint;

-- Format 1 cannot tell `earliest` from `head` on an empty stream. One-way effects must not run on a
-- guess, so such a group has the history recorded as passed over.
UPDATE respool.groups g SET earliest_id = coalesce(w.start_id, s.begun_at, 1)
FROM respool.streams s LEFT JOIN respool.windows w ON w.new_id = s.id AND w.backfilling
WHERE s.id = g.stream_id AND g.external IS NULL AND g.settings ->> 'effects' <> 'one-way'
  AND NOT EXISTS (SELECT FROM respool.moves WHERE group_id = g.id AND kind = 'start');
