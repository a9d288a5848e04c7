-- Finding inbox rows without walking over the dead ones that earlier drains left.

-- Transaction ids mean nothing after a restore or a promotion. Both change this, as does a copy
-- of the database.
CREATE OR REPLACE FUNCTION respool.server_identity() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT extract(epoch FROM pg_postmaster_start_time())::text
        || '/' || 'respool.inbox'::regclass::oid::text || '/' || current_database()::text
$$;

-- The head's hint if it holds here; else a snapshot in which nothing is visible: a full sweep.
CREATE OR REPLACE FUNCTION respool.trusted_hint(_head respool.heads)
RETURNS pg_snapshot LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN _head.hint_server = respool.server_identity() THEN _head.hint ELSE '1:1:' END
$$;

CREATE OR REPLACE FUNCTION respool.inbox_bytes(
    _key text, _idempotency_key text, _headers text, _payload bytea)
RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(octet_length(_key), 0) + coalesce(octet_length(_idempotency_key), 0)
        + coalesce(octet_length(_headers), 0) + length(_payload)
$$;

-- The committed rows that `_hint` did not see. Callers turn sequential scans off: the planner
-- takes the inbox for tiny, however many dead rows it has.
CREATE OR REPLACE FUNCTION respool.undrained(_stream_id integer, _hint pg_snapshot)
RETURNS TABLE (location tid, seq bigint, bytes integer) LANGUAGE sql STABLE AS $$
    SELECT i.ctid, i.seq, respool.inbox_bytes(key, idempotency_key, headers, payload)
    FROM respool.inbox i WHERE i.stream_id = _stream_id AND i.xid >= pg_snapshot_xmax(_hint)
    UNION ALL
    SELECT i.* FROM pg_snapshot_xip(_hint) AS was_open (xid), LATERAL (
        SELECT i.ctid, i.seq, respool.inbox_bytes(key, idempotency_key, headers, payload)
        FROM respool.inbox i WHERE i.stream_id = _stream_id AND i.xid = was_open.xid OFFSET 0) i
$$;

-- One hint holds for all the streams that are written together.
CREATE OR REPLACE FUNCTION respool.has_undrained(_stream respool.streams, _head respool.heads)
RETURNS boolean LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _hint pg_snapshot := respool.trusted_hint(_head);
    _stream_id integer;
BEGIN
    FOREACH _stream_id IN ARRAY respool.written_together(_stream) LOOP
        PERFORM FROM respool.undrained(_stream_id, _hint) LIMIT 1;
        IF FOUND THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END
$$;

-- Whether a drain would add to the stream: from the inbox, or by firing what is due.
CREATE OR REPLACE FUNCTION respool.needs_drain(_stream respool.streams, _head respool.heads)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN respool.has_undrained(_stream, _head) OR (respool.next_firing(_stream, _head.next_due) <= clock_timestamp()) IS TRUE;
END
$$;
