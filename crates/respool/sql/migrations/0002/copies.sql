-- Where streams have gone, and what keeps a second primary from appearing.

-- What is left of a deleted copy of a stream that lives in another database, so that a service
-- with only this URL is told where, and does not make the stream anew.
CREATE TABLE respool.departures (
    name     text COLLATE "C" PRIMARY KEY,
    uid      uuid NOT NULL,
    -- The stream is known to have reached this term.
    term     integer NOT NULL,
    moved_to text NOT NULL,
    at       timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- On a standby: each primary from which a mirror has run. By this database's clock, the primary
-- has answered that mirror since `heard_after`.
CREATE TABLE respool.heartbeats (
    primary_id  uuid PRIMARY KEY,
    heard_after timestamptz NOT NULL
) WITH (fillfactor = 50);

-- The primary's `identity`. A mirror fills it in as it starts.
ALTER TABLE respool.standbys ADD primary_id uuid;

ALTER TABLE respool.standbys
    ALTER primary_streams DROP DEFAULT, ALTER external_groups DROP DEFAULT,
    ALTER primary_streams TYPE text[] USING translate(primary_streams::text, '[]', '{}')::text[],
    ALTER external_groups TYPE text[] USING translate(external_groups::text, '[]', '{}')::text[],
    ALTER primary_streams SET DEFAULT '{}', ALTER external_groups SET DEFAULT '{}';

-- So that a primary which comes back after its stream was retired is still found outdated.
ALTER TABLE respool.retired ADD uid uuid, ADD term integer;
