-- The state of each message's effects, and the record of forks that a recovery needs.

-- Each set is as of the group's latest move; `respool.place_of` adds the commits since.
ALTER TABLE respool.leases
    -- Ids that arrive as repeats.
    ADD handled     int8multirange NOT NULL DEFAULT '{}',
    -- Ids whose effect has happened, or must not.
    ADD done        int8multirange NOT NULL DEFAULT '{}',
    -- The uncertain ids. Only a person can resolve those that were in hand at a crash or a fence,
    -- or whose call was cut short.
    ADD interrupted int8multirange NOT NULL DEFAULT '{}',
    -- Those that were within a lost primary's reach are resolved by comparing with it.
    ADD doubted     int8multirange NOT NULL DEFAULT '{}';

ALTER TABLE respool.progress
    -- All successes at or after `position`, since the share was last placed.
    ADD ahead     int8multirange,
    -- In a one-way group: all that this holder is running, or may start before its next commit.
    ADD reach     int8multirange,
    -- The uncertain ids among this commit's successes.
    ADD uncertain bigint[];
DROP TRIGGER IF EXISTS fence ON respool.progress;

ALTER TABLE respool.deliveries
    -- When it was handled with effects off while uncertain. It keeps its `record` meanwhile.
    ADD held_at     timestamptz,
    -- It was released: it is handled, and only its effect is owed.
    ADD effect_only boolean NOT NULL DEFAULT false;
CREATE INDEX ON respool.deliveries (group_id, id) WHERE held_at IS NOT NULL;

-- Each share's handled ids before a failover or a rebuild. For a recovery, one set: its repeats.
ALTER TABLE respool.moves ADD handled int8multirange[];

-- For a replica's fork: the `respool.server_identity` under which it was recorded.
ALTER TABLE respool.forks RENAME timeline TO server;
ALTER TABLE respool.forks
    -- The old primary may have handled any id below this. It is past `fork_id` by what a replica
    -- had in its inbox.
    ADD doubt_to bigint,
    -- 'open' until the groups' doubts are 'compared' with the old primary, or that is 'given-up'.
    ADD state    text CHECK (state IN ('open', 'compared', 'given-up')),
    -- The latest term in which stranded messages were appended, and the ids that this very
    -- database gave them.
    ADD recovered_in integer,
    ADD recovered_as int8multirange,
    -- The old primary's ids for what it had recovered of earlier forks, and this one has too.
    ADD doubles  int8multirange;
UPDATE respool.forks
SET doubt_to = fork_id, state = CASE kind WHEN 'planned' THEN 'compared' ELSE 'open' END,
    stranded = CASE kind WHEN 'planned' THEN 0 ELSE stranded END;
ALTER TABLE respool.forks ALTER doubt_to SET NOT NULL, ALTER state SET NOT NULL;
-- Format 1 noted every promotion, and stopped groups only for one that had lost something.
UPDATE respool.streams s SET noticed_fork = CASE
    WHEN EXISTS (SELECT FROM respool.groups WHERE stream_id = s.id AND awaits_failover)
    THEN noticed_fork || jsonb_build_object(
        'doubt_to', noticed_fork -> 'fork_id', 'state', 'open', 'change', 'promoted') END
WHERE noticed_fork IS NOT NULL;

ALTER TABLE respool.set_asides
    -- How many of its stranded messages the new primary is known to have recovered.
    ADD recovered bigint NOT NULL DEFAULT 0,
    -- The term in which a recovery of them first began.
    ADD begun_in  integer;
UPDATE respool.set_asides a SET recovered = f.recovered_to - f.fork_id
FROM respool.forks f WHERE (f.stream_id, f.term) = (a.stream_id, a.term);
-- A report now goes by the groups' names. Format 1 kept only the number of messages in hand, so
-- where there were any, all that was not handled is uncertain.
UPDATE respool.set_asides a SET report = report || jsonb_build_object(
    'is_whole', report -> 'was_primary', 'forks', '[]'::jsonb,
    'groups', (
        SELECT coalesce(jsonb_object_agg(g.name, ARRAY(
            SELECT share || jsonb_build_object('done', share -> 'handled', 'interrupted', CASE
                WHEN share -> 'in_flight' = '0' AND report -> 'was_primary' = 'true' THEN '{}'
                ELSE '{[1,9223372036854775807)}' - (share ->> 'handled')::int8multirange END)
            FROM jsonb_array_elements(report -> 'groups' -> g.uid::text) share)), '{}')
        FROM respool.groups g WHERE g.stream_id = a.stream_id AND report -> 'groups' ? g.uid::text));

-- On an old primary: where a successor has appended the page of stranded messages that begins at
-- `from_id`. A mirror copies those messages before the successor's own record of them.
CREATE TABLE respool.recovered_pages (
    stream_id integer NOT NULL,
    term      integer NOT NULL,
    from_id   bigint NOT NULL,
    -- When the successor's term began, and its head after the page.
    forked_at timestamptz NOT NULL,
    end_id    bigint NOT NULL,
    PRIMARY KEY (stream_id, term, from_id, forked_at),
    FOREIGN KEY (stream_id, term) REFERENCES respool.set_asides ON DELETE CASCADE
);

UPDATE respool.moves m SET handled = ARRAY(
    SELECT (SELECT coalesce(range_agg(ids), '{}') FROM respool.progress p, unnest(p.handled) ids
            WHERE p.group_id = l.group_id AND p.share = l.share AND p.era < m.id)
    FROM respool.leases l WHERE l.group_id = m.group_id ORDER BY l.share)
WHERE kind = 'failover';

UPDATE respool.leases l SET
    handled = (SELECT coalesce(range_agg(ids), '{}') FROM respool.progress p, unnest(p.handled) ids
               WHERE p.group_id = l.group_id AND p.share = l.share),
    done = (SELECT coalesce(range_agg(ids), '{}') FROM (
        SELECT unnest(p.handled - p.muted) FROM respool.progress p
        WHERE p.group_id = l.group_id AND p.share = l.share
        UNION ALL
        SELECT int8range(id, id + 1) FROM respool.deliveries d
        WHERE d.group_id = l.group_id AND d.share = l.share AND d.state = 'discarded'
        UNION ALL
        -- A group that a cut-over has brought here has its start on record in the old stream.
        SELECT int8range(1, (m.impact ->> 'last_id')::bigint + 1)
        FROM respool.groups g
        LEFT JOIN respool.windows w ON w.new_id = g.stream_id AND w.mode = 'paired'
        JOIN respool.groups o ON o.name = g.name AND o.stream_id IN (g.stream_id, w.old_id)
        JOIN respool.moves m ON m.group_id = o.id AND m.kind = 'start'
        WHERE g.id = l.group_id) AS parts (ids));

-- What a failover suppressed and no recovery has delivered since is doubted, and held if it has
-- been handled. The functions here are those of format 1, which a new schema never reaches.
DO $$
DECLARE
    _lease record;
BEGIN
    FOR _lease IN
        UPDATE respool.leases l SET doubted = effects_off
            + (SELECT coalesce(range_agg(ids), '{}') FROM respool.progress p, unnest(p.muted) ids
               WHERE p.group_id = l.group_id AND p.share = l.share)
            - done
            - (SELECT coalesce(range_agg(ids), '{}') FROM respool.moves m, unnest(m.effects_off[l.share + 1]) ids
               WHERE m.group_id = l.group_id AND m.kind = 'recovery')
        WHERE EXISTS (SELECT FROM respool.moves WHERE group_id = l.group_id AND kind = 'failover')
        RETURNING group_id, share, doubted * handled AS ids
    LOOP
        INSERT INTO respool.deliveries AS d (
            group_id, id, share, state, attempts, history, changed_at, time, record, held_at)
        SELECT g.id, m.n, m.share, 'succeeded', 0, '[]', now(), m.time, m.record, now()
        FROM respool.groups g JOIN respool.chunks c USING (stream_id), unnest(respool.messages_of(ARRAY[c], 0)) m
        WHERE g.id = _lease.group_id AND c.share = _lease.share AND c.last_id >= lower(_lease.ids)
          AND int8range(c.first_id, c.last_id + 1) && _lease.ids AND m.n <@ _lease.ids
        ON CONFLICT (group_id, id) DO UPDATE SET held_at = now(), record = coalesce(d.record, excluded.record);
    END LOOP;
END
$$;

-- A fork whose stranded messages were recovered, and that has left nobody in doubt, is over.
UPDATE respool.forks f SET state = 'compared'
WHERE recovered_to - fork_id >= stranded AND NOT EXISTS (
    SELECT FROM respool.groups g JOIN respool.leases l ON l.group_id = g.id
    WHERE g.stream_id = f.stream_id AND NOT isempty(l.doubted));
-- While a fork is open, its old primary may have been rewound over what the group had skipped.
UPDATE respool.leases l SET doubted = doubted + (int8multirange(int8range(1, least(open.fork_id, (
    SELECT position FROM respool.progress p WHERE (p.group_id, p.share) = (l.group_id, l.share)
    ORDER BY epoch DESC, seq DESC LIMIT 1)))) - done - handled)
FROM respool.groups g, LATERAL (
    SELECT max(fork_id) FROM respool.forks WHERE stream_id = g.stream_id AND state = 'open') AS open (fork_id)
WHERE g.id = l.group_id AND open.fork_id IS NOT NULL;
-- A failover that was interrupted has yet to doubt the places of the groups that wait for it.
UPDATE respool.leases l SET doubted = doubted + (int8multirange(int8range(1, (
    SELECT coalesce((s.noticed_fork ->> 'fork_id')::bigint, f.fork_id, 1)
    FROM respool.streams s
    LEFT JOIN respool.forks f ON f.stream_id = s.id AND f.term = s.term AND f.kind <> 'planned'
    WHERE s.id = g.stream_id))) - done)
FROM respool.groups g WHERE g.id = l.group_id AND g.awaits_failover;
-- Members, and mirrors, read the new sets.
UPDATE respool.groups SET generation = generation + 1;
