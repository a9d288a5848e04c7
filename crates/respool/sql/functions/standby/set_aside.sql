-- The old primary after a failover: keeping what only it has, and becoming a standby.

-- Keeps the messages from `_fork_id` on, and what each group had done, as they stand once nobody
-- uses this copy any more. Returns the same each time. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.set_aside(_stream text, _term integer, _fork_id bigint)
RETURNS jsonb LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
    _head bigint := (respool.head_of(_log.id)).next_id;
    _report jsonb := (SELECT report FROM respool.set_asides WHERE stream_id = _log.id AND term = _term);
    _segment bigint;
BEGIN
    IF _report IS NOT NULL THEN
        RETURN _report;
    END IF;
    IF _log.term >= _term OR _log.role NOT IN ('former', 'standby') THEN
        PERFORM respool.fail('copies_conflict',
            format('this copy of stream "%s" is not the one that the failover left behind', _stream),
            'Name the database that was the primary before it.');
    END IF;

    -- If the standby never heard of the window, what both streams hold is the old one's to recover.
    SELECT coalesce(max(CASE state WHEN 'closed' THEN (respool.head_of(old_id)).next_id ELSE _head END), _fork_id)
    INTO _fork_id FROM respool.windows
    WHERE new_id = _log.id AND mode = 'paired' AND start_id > 1 AND _fork_id = 1;

    INSERT INTO respool.set_asides
    SELECT _log.id, _term, jsonb_build_object(
        'was_primary', _log.role = 'former',
        'stranded', greatest(_head - greatest(_fork_id, _log.floor), 0),
        'groups', coalesce(jsonb_object_agg(g.uid, ARRAY(
            SELECT jsonb_build_object(
                'handled', handled,
                'handled_stranded', (respool.measure(
                    _log.id, share, handled * respool.span(greatest(_fork_id, _log.floor), _head))).count,
                -- A group that has crossed to the other stream of a window may have handled anything there.
                'in_flight', least(CASE WHEN g.lives_in IS NULL THEN in_flight END, (
                    SELECT count(*) FROM respool.deliveries d WHERE d.group_id = g.id AND d.share = l.share
                      AND state IN ('waiting', 'retrying') AND closed_by IS NULL)
                    + respool.count_between(_log.id, share, respool.position_of(g.id, share), _head)))
            FROM respool.leases l, respool.handled_of(g.id, share) handled
            WHERE l.group_id = g.id ORDER BY share)), '{}'))
    FROM respool.groups g WHERE g.stream_id = _log.id
    RETURNING report INTO _report;

    FOR _segment IN SELECT id FROM respool.segments_of(_log.id) WHERE end_id > _fork_id LOOP
        EXECUTE format(
            'INSERT INTO respool.stranded
             SELECT $1, $2, first_id, last_id, time, share, format, offsets, times, body
             FROM %s WHERE first_id >= $3 AND last_id >= $4', respool.segment_table(_segment))
        USING _log.id, _term, _fork_id, _log.floor;
    END LOOP;
    RETURN _report;
END
$$;

-- The stranded chunks that hold the ids from `_from` up to but not including `horizon`: about
-- 4 MiB of them, and those that reach into that span.
CREATE OR REPLACE FUNCTION respool.stranded_chunks(_stream text, _term integer, _from bigint)
RETURNS TABLE (
    share integer, first_id bigint, format integer, offsets integer[],
    first_time timestamptz, times timestamptz[], body bytea, horizon bigint)
LANGUAGE sql STABLE AS $$
    WITH measured AS (
        SELECT c.*, first_id <= _from
            OR sum(length(body)) FILTER (WHERE first_id > _from) OVER (ORDER BY first_id) < 4 << 20
            OR first_id = min(first_id) OVER () AS fits
        FROM (SELECT c.* FROM respool.find_stream(_stream) s JOIN respool.stranded c ON c.stream_id = s.id
              WHERE c.term = _term AND c.last_id >= _from ORDER BY c.first_id LIMIT 4096) c
    )
    SELECT share, first_id, format, offsets, time, times, body, (
        SELECT coalesce(min(first_id) FILTER (WHERE NOT fits),
                        CASE count(*) WHEN 4096 THEN max(first_id) ELSE max(last_id) + 1 END)
        FROM measured)
    FROM measured WHERE fits ORDER BY first_id
$$;

-- Makes an outdated copy a standby of `_term`, ending at its fork. Its groups go, since their
-- history has forked too; the mirror brings them anew. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.cut_back(_log respool.streams, _term integer, _cut_id bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _head respool.heads := respool.head_of(_log.id);
    _aside respool.set_asides;
    _table text;
BEGIN
    SELECT * INTO STRICT _aside FROM respool.set_asides
    WHERE stream_id = _log.id AND term > _log.term ORDER BY term LIMIT 1;
    IF _log.floor > _cut_id THEN
        PERFORM respool.fail('copies_conflict',
            format('retention has passed the fork in the old copy of stream "%s"', _log.name),
            'Reconcile, delete the stream there, and mirror it afresh.');
    END IF;

    IF _cut_id < _head.next_id THEN
        DELETE FROM respool.rejects WHERE stream_id = _log.id AND id >= _cut_id;
        DELETE FROM respool.idempotency_keys WHERE stream_id = coalesce(_log.key_space, _log.id) AND key IN (
            SELECT m.idempotency_key FROM respool.stranded c, respool.unpack(c.body) m
            WHERE c.stream_id = _log.id AND c.term = _aside.term);
        _head.counts := respool.counts_below(_log, _cut_id);
        _head.next_id := _cut_id;
        _head.last_time := coalesce(respool.time_of(_log, _cut_id - 1), _log.expired_time);
        _head.mark_id := NULL;
        _head.mark_token := NULL;
        UPDATE respool.segments SET stream_id = NULL WHERE stream_id = _log.id AND first_id >= _cut_id;
        _table := respool.segment_holding(_log.id, _cut_id);
        IF _table IS NOT NULL THEN
            EXECUTE format('DELETE FROM %s WHERE first_id >= $1', _table) USING _cut_id;
            EXECUTE format('SELECT first_id, token FROM %s ORDER BY first_id DESC LIMIT 1', _table)
            INTO _head.mark_id, _head.mark_token;
            -- Each side may have backfilled by itself, with tokens of its own.
            IF _log.begun_at IS NOT NULL THEN
                _head.mark_id := NULL;
                _head.mark_token := NULL;
            END IF;
        END IF;
        PERFORM respool.save_head(_head, NULL);
    END IF;

    PERFORM respool.set_role(_log.id, 'standby', NULL);
    PERFORM respool.drop_group(g) FROM respool.groups g WHERE g.stream_id = _log.id AND g.external IS NULL;
    DELETE FROM respool.mirrors WHERE stream_id = _log.id;
    DELETE FROM respool.standbys WHERE stream_id = _log.id;
    UPDATE respool.streams SET term = _term, source_revision = NULL WHERE id = _log.id;
END
$$;
