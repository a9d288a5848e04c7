-- One poll for all that a client waits on. Takes no lock. While no transaction has ended since
-- the snapshot `_seen`, nothing can have changed, and the answer is NULL.
CREATE OR REPLACE FUNCTION respool.poll(_stream_ids integer[], _member_ids bigint[], _seen text)
RETURNS text LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    IF pg_current_snapshot()::text = _seen THEN
        RETURN NULL;
    END IF;
    RETURN json_build_object(
        'snapshot', pg_current_snapshot()::text,
        'read_only', current_setting('transaction_read_only')::boolean,
        'streams', ARRAY(
            -- As `head_of` and `needs_drain`, whose calls would cost more than their lookups.
            SELECT json_build_object(
                'id', id, 'head', next_id, 'token', mark_token,
                'undrained', EXISTS (SELECT FROM unnest(together) one, respool.undrained(one, hint)),
                'due_in_ms', ceil(extract(epoch FROM fires_at - clock_timestamp()) * 1000)::bigint)
            FROM unnest(_stream_ids) id LEFT JOIN LATERAL (
                SELECT next_id, mark_token, respool.trusted_hint(h) AS hint,
                       (SELECT respool.written_together(s) FROM respool.streams s WHERE s.id = stream_id) AS together,
                       (SELECT respool.next_firing(s, next_due) FROM respool.streams s WHERE s.id = stream_id) AS fires_at
                FROM respool.heads h WHERE stream_id = id ORDER BY seq DESC LIMIT 1) head ON true),
        'members', ARRAY(
            SELECT json_build_object(
                'id', m.id, 'generation', g.generation,
                'free', ARRAY(SELECT share FROM respool.leases
                              WHERE group_id = g.id AND member_id IS NULL),
                'has_jobs', s.seq IS NOT NULL AND (respool.count_ready(s, 1) > 0 OR (respool.next_due(s) <= statement_timestamp()) IS TRUE),
                'overdue', coalesce(respool.has_lapsed(g.stop_expires_at, 10000), false) OR respool.has_open_receipts(g.id)
                    OR (s.seq IS NOT NULL AND respool.has_lapsed(respool.oldest_success(g.id, s) + interval '500 ms', 500)) IS TRUE
                    OR (respool.is_replaying(g) AND respool.is_replay_due(g))
                    OR EXISTS (SELECT FROM respool.members WHERE group_id = g.id AND respool.has_lapsed(expires_at, lease_ms)))
            FROM respool.members m JOIN respool.groups g ON g.id = m.group_id
            LEFT JOIN LATERAL (SELECT * FROM respool.stagings WHERE group_id = g.id ORDER BY seq DESC LIMIT 1) s ON true
            WHERE m.id = ANY (_member_ids)))::text;
END
$$;

-- Extends the members' leases, and returns those that are still members.
CREATE OR REPLACE FUNCTION respool.renew(_member_ids jsonb, _backing_off jsonb)
RETURNS bigint[] LANGUAGE sql AS $$
    WITH renewed AS (
        UPDATE respool.members SET
            expires_at = clock_timestamp() + respool.millis(lease_ms),
            backing_off = _backing_off @> to_jsonb(id)
        WHERE id = ANY (respool.bigints(_member_ids)) RETURNING id)
    SELECT ARRAY(SELECT id FROM renewed)
$$;
CALL respool.allow('renew', '{consumer}');
