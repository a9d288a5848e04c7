-- Idempotency keys, checked and remembered under the stream lock. A unique index that callers
-- wrote to would make one open transaction block all others with the same key.

-- Empty, or all of Unicode's white space. By its UTF-8, so that no encoding or locale matters.
CREATE OR REPLACE FUNCTION respool.is_blank(_key text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT encode(convert_to(_key, 'UTF8'), 'hex') ~ '^(0[9a-d]|20|c285|c2a0|e19a80|e2808[0-9a]|e280a[89f]|e2819f|e38080)*$'
$$;

-- The indexes (from 1) of the keys that were seen within the idempotency window, or earlier in this list,
-- or that a delayed message has.
-- Format 1 took blank keys. They name no message, so one that is drained or recovered now is kept.
CREATE OR REPLACE FUNCTION respool.find_duplicates(_stream respool.streams, _keys text[])
RETURNS integer[] LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _now timestamptz := clock_timestamp();
    _with_delays integer[] := ARRAY(
        SELECT id FROM unnest(respool.sharing_keys(_stream)) id WHERE (respool.head_of(id)).next_due IS NOT NULL);
BEGIN
    RETURN ARRAY(
        SELECT n::integer FROM (
            SELECT key, n, row_number() OVER (PARTITION BY key ORDER BY n) AS occurrence
            FROM unnest(_keys) WITH ORDINALITY AS given (key, n) WHERE key IS NOT NULL) given
        WHERE CASE WHEN occurrence > 1 OR _now < (
            SELECT expires_at FROM respool.idempotency_keys k
            WHERE k.stream_id = coalesce(_stream.key_space, _stream.id) AND k.key = given.key)
            OR _with_delays <> '{}' AND (
                SELECT true FROM respool.delayed d WHERE d.idempotency_key = given.key AND d.stream_id = ANY (_with_delays) LIMIT 1)
        THEN NOT respool.is_blank(key) END
        ORDER BY n);
END
$$;

-- A duplicate does not keep its key for longer.
CREATE OR REPLACE FUNCTION respool.remember_keys(_stream respool.streams, _keys text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _now timestamptz := clock_timestamp();
BEGIN
    INSERT INTO respool.idempotency_keys AS k
    SELECT DISTINCT coalesce(_stream.key_space, _stream.id), key,
           _now + respool.millis(_stream.idempotency_window_ms)
    FROM unnest(_keys) AS key WHERE key IS NOT NULL
    ON CONFLICT (stream_id, key) DO UPDATE SET expires_at = excluded.expires_at
    WHERE k.expires_at <= _now;
END
$$;
