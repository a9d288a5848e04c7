-- The end of the segments, and what one table of chunks needs in their place.

-- What is stored of a stream. Whoever rewrites or removes its chunks locks this row, after the
-- stream's if it needs both. It outlives a deleted stream until the last chunk is gone.
CREATE TABLE respool.storage (
    stream_id    integer PRIMARY KEY,
    -- Every id from here on is stored, and none below. It trails the floor.
    stored_from  bigint NOT NULL,
    -- Each share's running count there.
    counts       bigint[] NOT NULL,
    -- Upkeep has repacked the chunks below this id, and they take `bytes` on disk. That holds only
    -- in the table `measured_in`, since a restore may compress them differently.
    packed_to    bigint NOT NULL,
    bytes        bigint NOT NULL DEFAULT 0,
    measured_in  oid,
    -- No chunk that holds this id or a later one has been rewritten.
    rewritten_to bigint NOT NULL DEFAULT 0,
    -- When expiry last rewrote chunks that had expired in part.
    trimmed_at   timestamptz,
    -- A missing row in `streams` would not show that, since a restore loads that table later.
    is_deleted   boolean NOT NULL DEFAULT false
) WITH (fillfactor = 50);
INSERT INTO respool.storage (stream_id, stored_from, counts, packed_to)
SELECT s.id, coalesce(oldest.first_id, h.next_id), coalesce(oldest.counts, h.counts), coalesce(oldest.first_id, h.next_id)
FROM respool.streams s
CROSS JOIN LATERAL (SELECT * FROM respool.heads WHERE stream_id = s.id ORDER BY seq DESC LIMIT 1) h
LEFT JOIN LATERAL (SELECT * FROM respool.old_segments WHERE stream_id = s.id ORDER BY first_id LIMIT 1) oldest ON true;

DROP FUNCTION respool.move_segment;
DROP FUNCTION IF EXISTS respool.enter_segment;
DROP TABLE respool.old_segments;

ALTER TABLE respool.heads
    DROP bytes,
    -- Counts the turns that messages from the inbox have taken, for those with no key to choose a share.
    ADD turn bigint NOT NULL DEFAULT 0;

ALTER TABLE respool.stranded ADD checksum bytea;
UPDATE respool.stranded SET checksum = respool.checksum(first_id, share, format, offsets, time, times, body);
ALTER TABLE respool.stranded ALTER checksum SET NOT NULL;
-- When it was set aside, or a reconcile last came. The stranded messages' retention runs from then.
ALTER TABLE respool.set_asides ADD recovered_at timestamptz NOT NULL DEFAULT now();

-- On a primary: the mirrored streams that it has deleted, so that their standbys can let go of them.
CREATE TABLE respool.deletions (uid uuid PRIMARY KEY);
-- When the standby learnt of that.
ALTER TABLE respool.standbys ADD released_at timestamptz;
-- On a former primary: it was replaced by a planned failover, so nothing is stranded on it.
ALTER TABLE respool.roles ADD has_handed_over boolean NOT NULL DEFAULT false;
CREATE INDEX rejects_with_errors ON respool.rejects (stream_id, id) WHERE error <> '(erased)';

-- A turn that seems to begin in the future is from before the clock was put back.
ALTER TABLE respool.upkeep_lease ADD taken_at timestamptz NOT NULL DEFAULT '-infinity';
UPDATE respool.upkeep_lease SET expires_at = '-infinity';

-- Logical replication carries no sequences. With these triggers, which fire only there, a subscriber
-- that takes over gives out no number twice.
CREATE FUNCTION respool.follow_sequence() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    _sequence regclass := TG_ARGV[0];
    _number bigint;
BEGIN
    CASE TG_TABLE_NAME
        WHEN 'storage' THEN _number := NEW.stream_id;
        WHEN 'groups' THEN _number := NEW.id;
        WHEN 'inbox' THEN _number := NEW.seq;
    END CASE;
    PERFORM setval(_sequence, _number) WHERE _number > coalesce(pg_sequence_last_value(_sequence), 0);
    RETURN NULL;
END
$$;
CREATE TRIGGER follow_sequence AFTER INSERT ON respool.storage
FOR EACH ROW EXECUTE FUNCTION respool.follow_sequence('respool.streams_id_seq');
CREATE TRIGGER follow_sequence AFTER INSERT ON respool.groups
FOR EACH ROW EXECUTE FUNCTION respool.follow_sequence('respool.groups_id_seq');
CREATE TRIGGER follow_sequence AFTER INSERT ON respool.inbox
FOR EACH ROW EXECUTE FUNCTION respool.follow_sequence('respool.inbox_seq_seq');
ALTER TABLE respool.storage ENABLE REPLICA TRIGGER follow_sequence;
ALTER TABLE respool.groups ENABLE REPLICA TRIGGER follow_sequence;
ALTER TABLE respool.inbox ENABLE REPLICA TRIGGER follow_sequence;
