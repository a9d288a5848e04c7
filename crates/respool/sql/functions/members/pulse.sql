-- One poll for all that a client waits on. Takes no lock. While no transaction has ended since
-- the snapshot `_seen`, nothing can have changed, and the answer is NULL.
CREATE OR REPLACE FUNCTION respool.pulse(_stream_ids integer[], _member_ids bigint[], _seen text)
RETURNS text LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
    IF pg_current_snapshot()::text = _seen THEN
        RETURN NULL;
    END IF;
    RETURN json_build_object(
        'snapshot', pg_current_snapshot()::text,
        'read_only', current_setting('transaction_read_only')::boolean,
        'streams', ARRAY(
            SELECT json_build_object('id', id, 'head', h.next_id, 'token', h.mark_token,
                                     'undrained', respool.has_undrained(h))
            FROM unnest(_stream_ids) id, respool.head_of(id) h),
        'members', ARRAY(
            SELECT json_build_object(
                'id', m.id, 'generation', g.generation,
                'free', ARRAY(SELECT share FROM respool.leases
                              WHERE group_id = g.id AND member_id IS NULL),
                'overdue', coalesce(g.stop_expires_at < statement_timestamp(), false) OR EXISTS (
                    SELECT FROM respool.members
                    WHERE group_id = g.id AND expires_at < statement_timestamp()))
            FROM respool.members m JOIN respool.groups g ON g.id = m.group_id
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
