-- A replay that is under way: see group/sql/replays.sql.

CREATE TYPE respool.replay AS (
    move           bigint,
    -- For each share, the ids that are still to be searched.
    ids            int8multirange[],
    -- Only messages whose key has this digest, and whose subject the filter lets through.
    key_digest     uuid,
    filter         text,
    allows_effects boolean,
    total          bigint,
    -- How many handled messages, and how many others, have yet to be fed.
    repeats        bigint,
    recovered      bigint,
    -- The size of the page that is out, or else of the next one.
    page           integer,
    fed_at         timestamptz,
    -- The least time that a page has taken, since the last page of one message.
    quickest       interval,
    -- Between two pages: until then, or until the group has reached that id.
    rests_until    timestamptz,
    rests_for      bigint);
ALTER TABLE respool.groups ADD replay respool.replay;

-- Set on a row that a replay has made. Its success may count the ids from here up to its own as handled.
ALTER TABLE respool.deliveries ADD replayed_from bigint;
CREATE INDEX deliveries_replayed ON respool.deliveries (group_id, id) WHERE replayed_from IS NOT NULL;
