-- Deletes bookkeeping that has outlived its use, a bounded amount at a time. Says whether there
-- may be more. Skips what others have locked, so it never waits.
CREATE OR REPLACE FUNCTION respool.prune() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _has_more boolean := respool.prune_links();
    _rows bigint;
    _member_id bigint;
BEGIN
    -- A producer asks after a lost append for at most a minute.
    DELETE FROM respool.heads WHERE ctid = ANY (ARRAY(
        SELECT old.ctid FROM respool.streams s, LATERAL (
            SELECT h.ctid FROM respool.heads h
            WHERE h.stream_id = s.id AND h.seq < coalesce(
                (SELECT seq FROM respool.heads WHERE stream_id = s.id
                   AND at BETWEEN now() - interval '2 minutes' AND now() + interval '2 minutes' ORDER BY seq LIMIT 1),
                (SELECT max(seq) FROM respool.heads WHERE stream_id = s.id))
            FOR UPDATE SKIP LOCKED) old));
    DELETE FROM respool.voided_requests WHERE at < now() - interval '1 day';
    DELETE FROM respool.receipts WHERE shares IS NULL AND at < now() - interval '2 days';

    DELETE FROM respool.verdicts WHERE ctid = ANY (ARRAY(
        SELECT v.ctid FROM respool.verdicts v WHERE NOT EXISTS (SELECT FROM respool.batches WHERE id = v.batch)
        LIMIT 10000 FOR UPDATE SKIP LOCKED));

    UPDATE respool.deliveries SET record = NULL, history = respool.without_errors(history) WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM respool.deliveries
        WHERE closed_by IS NOT NULL AND record IS NOT NULL AND held_at IS NULL AND kept_until <= now()
        LIMIT 10000 FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS _rows = ROW_COUNT;
    _has_more := _has_more OR _rows = 10000;

    -- Dead and discarded rows stay: they are the record of what never succeeded.
    DELETE FROM respool.deliveries WHERE ctid = ANY (ARRAY(
        SELECT d.ctid FROM respool.deliveries d
        LEFT JOIN respool.moves m ON m.group_id = d.group_id AND m.id = d.closed_by
        WHERE NOT respool.is_open_row(d.state, d.closed_by) AND d.held_at IS NULL
          AND d.changed_at < now() - interval '30 days'
          AND coalesce(greatest(m.hold_until, m.at + interval '30 days') < now(), true)
        LIMIT 10000 FOR UPDATE OF d SKIP LOCKED));

    WITH pruned AS (
        DELETE FROM respool.delayed WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM respool.delayed
            WHERE due_at IS NULL AND time < now() - interval '1 hour' AND NOT respool.keeps_ended_delays(stream_id, time)
            LIMIT 10000 FOR UPDATE SKIP LOCKED))
        RETURNING stream_id, change)
    INSERT INTO respool.pruned_delays AS p SELECT stream_id, max(change) FROM pruned GROUP BY stream_id
    ON CONFLICT (stream_id) DO UPDATE SET change = greatest(p.change, excluded.change);
    _has_more := _has_more OR FOUND;

    DELETE FROM respool.idempotency_keys WHERE ctid = ANY (ARRAY(
        SELECT k.ctid FROM respool.idempotency_keys k LEFT JOIN respool.keys_kept() kept USING (stream_id)
        WHERE expires_at < now() AND coalesce(expires_at < kept.since, true)
        LIMIT 10000 FOR UPDATE OF k SKIP LOCKED));
    GET DIAGNOSTICS _rows = ROW_COUNT;

    -- Nobody may come to evict a group's last member. Under the group's lock, so that it reads on from no gap.
    FOR _member_id IN
        SELECT m.id FROM respool.members m JOIN respool.groups g ON g.id = m.group_id
        WHERE respool.has_lapsed(expires_at, lease_ms) AND EXISTS (SELECT FROM respool.read_ahead WHERE member_id = m.id)
        FOR NO KEY UPDATE OF g SKIP LOCKED
    LOOP
        DELETE FROM respool.read_ahead WHERE member_id = _member_id;
    END LOOP;
    RETURN _has_more OR _rows = 10000;
END
$$;

-- Inbox rows whose transaction outlived their stream's deletion.
CREATE OR REPLACE FUNCTION respool.prune_inbox() RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.inbox i WHERE NOT EXISTS (SELECT FROM respool.streams WHERE id = i.stream_id)
$$;
