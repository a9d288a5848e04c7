-- Moving committed inbox rows into chunks.

-- Chunks for `write_chunks` from inbox rows, leaving out those at the indexes `_duplicates`.
CREATE OR REPLACE FUNCTION respool.chunk_rows(
    _stream respool.streams, _head respool.heads, _rows respool.inbox[], _duplicates integer[])
RETURNS respool.chunks[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN respool.cut_chunks(ARRAY(
        SELECT ROW(row_number() OVER by_seq - 1,
                   coalesce(respool.share_of(key, _stream.shares), (_head.turn + CASE _stream.kind
                       WHEN 'queue' THEN count(*) FILTER (WHERE key IS NULL) OVER by_seq ELSE 1
                   END) % _stream.shares),
                   greatest(_head.last_time, max(time) OVER by_seq),
                   respool.pack_texts(key, idempotency_key, headers, label, payload))::respool.message
        FROM unnest(_rows) WITH ORDINALITY
        WHERE ordinality NOT IN (SELECT unnest(_duplicates))
        WINDOW by_seq AS (ORDER BY ordinality ROWS UNBOUNDED PRECEDING)));
END
$$;

-- Appends `_rows` but for the duplicates, whose indexes it returns. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.append_rows(
    _stream respool.streams, _head respool.heads, _rows respool.inbox[],
    OUT _saved respool.heads, OUT _duplicates integer[])
LANGUAGE plpgsql AS $$
DECLARE
    _keys text[];
    _queued bigint[];
    _keyless bigint;
BEGIN
    SELECT array_agg((r).idempotency_key), array_agg((r).request) FILTER (WHERE (r).request IS NOT NULL),
           count(*) FILTER (WHERE (r).key IS NULL)
    INTO _keys, _queued, _keyless FROM (SELECT unnest(_rows)) AS each (r);
    _duplicates := '{}';
    IF cardinality(array_remove(_keys, NULL)) > 0 THEN
        _duplicates := respool.find_duplicates(_stream, _keys);
        PERFORM respool.remember_keys(_stream, _keys);
        _head.duplicates := _head.duplicates + cardinality(_duplicates);
    END IF;
    IF cardinality(_duplicates) < cardinality(_rows) THEN
        _head := respool.append_chunks(
            _stream, _head, respool.chunk_rows(_stream, _head, _rows, _duplicates));
        -- With no key, each job of a queue takes the next share, and a log's messages take it together.
        _head.turn := _head.turn + CASE _stream.kind WHEN 'queue' THEN _keyless ELSE least(_keyless, 1) END;
    END IF;
    _saved := respool.save_head(_head, NULL, _queued);
END
$$;

-- The most rows that one piece takes. Pieces commit one by one, so a drain that is cancelled keeps
-- its progress; but a piece that outlasted a timeout would halt the stream for good.
CREATE OR REPLACE FUNCTION respool.rows_in_piece() RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT least(50000, min(nullif(extract(epoch FROM current_setting(name, true)::interval), 0)) * 4000)
    FROM unnest('{statement_timeout, transaction_timeout}'::text[]) name
$$;

-- Drains the oldest rows, at most 50,000 or about 32 MiB. Needs the stream lock, and takes the
-- snapshot only then: a hint from before the lock could claim rows that nobody drained.
-- `_head` carries a new hint only if nothing was left; it is saved if any row was taken.
CREATE OR REPLACE FUNCTION respool.drain_piece(
    _stream respool.streams, OUT _head respool.heads, OUT _complete boolean)
LANGUAGE plpgsql AS $$
DECLARE
    _snapshot pg_snapshot := (SELECT pg_current_snapshot());
    _server text := respool.server_identity();
    _taken record;
BEGIN
    _head := respool.head_of(_stream.id);
    IF _head.hint_server IS DISTINCT FROM _server THEN
        PERFORM respool.notice_fork(_stream.id);
        _head := respool.head_of(_stream.id);
    END IF;
    IF respool.has_undrained(_stream, _head) THEN
        SELECT * INTO _taken FROM respool.take_rows(_stream, _head, _snapshot);
        _head := _taken._saved;
        _complete := _taken._complete;
    ELSE
        _head.hint := _snapshot;
        _head.hint_server := _server;
        _complete := true;
    END IF;
END
$$;

-- The part of `drain_piece` that most appends are spared.
CREATE OR REPLACE FUNCTION respool.take_rows(
    _stream respool.streams, _head respool.heads, _snapshot pg_snapshot,
    OUT _saved respool.heads, OUT _complete boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off
SET work_mem = '64MB' AS $$
DECLARE
    _most integer := respool.rows_in_piece();
    -- That makes about 32 MiB of a full piece.
    _bytes_a_row constant integer := 672;
    _ids integer[] := respool.written_together(_stream);
    _hint pg_snapshot := respool.trusted_hint(_head);
    _locations tid[];
    _rows respool.inbox[];
    _delays respool.inbox[];
BEGIN
    SELECT array_agg(location) FILTER (WHERE fits), coalesce(bool_and(fits), true)
    INTO _locations, _complete
    FROM (SELECT location, row_number() OVER by_seq <= _most
                 AND sum(bytes + 64) OVER by_seq - bytes < _most * _bytes_a_row AS fits
          FROM (SELECT u.* FROM unnest(_ids) id, respool.undrained(id, _hint) u
                ORDER BY seq LIMIT _most + 1) oldest
          WINDOW by_seq AS (ORDER BY seq ROWS UNBOUNDED PRECEDING)) measured;
    WITH taken AS (
        DELETE FROM respool.inbox i WHERE ctid = ANY (_locations)
        RETURNING i, seq, request, deliver_at IS NOT NULL OR replaces IS NOT NULL AS is_delay)
    SELECT coalesce(array_agg(i ORDER BY seq) FILTER (WHERE NOT is_delay), '{}'), array_agg(i ORDER BY seq) FILTER (WHERE is_delay)
    INTO _rows, _delays FROM taken
    WHERE request IS NULL OR request NOT IN (
        SELECT request FROM respool.voided_requests WHERE stream_id = ANY (_ids));
    IF _delays IS NOT NULL THEN
        PERFORM respool.note_write(stream_id, writer) FROM unnest(_delays) GROUP BY stream_id, writer;
        PERFORM respool.store_delays(_stream, _delays);
        _head := respool.head_of(_stream.id);
    END IF;
    IF _complete THEN
        _head.hint := _snapshot;
        _head.hint_server := respool.server_identity();
    END IF;
    IF cardinality(_ids) = 1 THEN
        _saved := (respool.append_rows(_stream, _head, _rows))._saved;
    ELSE
        PERFORM respool.append_linked_rows(_stream, _head, _rows);
        _saved := respool.head_of(_stream.id);
    END IF;
END
$$;

-- A notifying commit takes a lock for the whole cluster, so this gets a transaction of its own.
-- It would fail if another program had filled the queue, and readers poll anyway.
CREATE OR REPLACE FUNCTION respool.announce(_stream_id integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- A read can write WAL too, and the commit would then hold that lock until a standby has it.
    SET LOCAL synchronous_commit = off;
    -- The library listens for all streams at once, and a member in SQL for its own.
    PERFORM pg_notify('respool', one::text), pg_notify('respool_' || one, '')
    FROM respool.streams s, unnest(respool.written_together(s)) one WHERE id = _stream_id AND pg_notification_queue_usage() < 0.5;
END
$$;

CREATE OR REPLACE FUNCTION respool.listen(stream text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('LISTEN %I', 'respool_' || (respool.find_stream(stream)).id);
END
$$;
COMMENT ON FUNCTION respool.listen IS 'Public. Has the session notified when the stream may have new messages.';

-- The streams, or the one, that have committed rows in their inbox or delayed ones due. Definer rights, as for `append_step`.
CREATE OR REPLACE FUNCTION respool.undrained_streams(_stream text)
RETURNS text[] LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM respool.require_closed_definers();
    IF _stream IS NOT NULL THEN
        PERFORM respool.find_stream(_stream);
    END IF;
    RETURN ARRAY(
        SELECT name FROM respool.streams s
        WHERE CASE WHEN _stream IS NULL OR name = _stream
                   THEN respool.needs_drain(s, respool.head_of(id)) END);
END
$$;
CALL respool.allow('undrained_streams', '{producer, consumer, operator}');

-- One transaction of `drain`. Once the inbox is `_complete` it fires a page of what is due, and `_has_due`
-- says that there is more. Nobody waits for that rest. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.drain_step(_stream text, OUT _stream_id integer, OUT _complete boolean, OUT _has_due boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _log respool.streams;
BEGIN
    PERFORM respool.require_closed_definers();
    BEGIN
        _log := respool.lock_stream(_stream);
    EXCEPTION WHEN SQLSTATE 'RS000' THEN
        _complete := true; -- deleted meanwhile
        RETURN;
    END;
    _stream_id := _log.id;
    _complete := (respool.drain_piece(_log))._complete;
    _has_due := _complete AND respool.fire_due(_log, clock_timestamp(), _at_due_time => false);
END
$$;
CALL respool.allow('drain_step', '{producer, consumer, operator}');

-- Gives ids to everything committed to one stream's inbox, or to all streams'.
CREATE OR REPLACE PROCEDURE respool.drain(stream text DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    _names text[];
    _name text;
    _step record;
BEGIN
    CALL respool.begin_own_transaction();
    _names := respool.undrained_streams(stream);
    FOREACH _name IN ARRAY _names LOOP
        LOOP
            _step := respool.drain_step(_name);
            COMMIT;
            PERFORM respool.announce(_step._stream_id);
            CALL respool.begin_own_transaction();
            EXIT WHEN _step._complete;
        END LOOP;
    END LOOP;
    COMMIT;
END
$$;
COMMENT ON PROCEDURE respool.drain IS 'Public. Gives ids to committed messages.';
