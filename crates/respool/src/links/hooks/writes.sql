-- Writes: may this one go in, and where else does it go?

-- Raises unless the stream takes producers. Names the caller, if a window keeps track of writers.
-- Definer rights, since a producer has none on these tables.
CREATE OR REPLACE FUNCTION respool.admit_write(_stream_id integer)
RETURNS text LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _copy respool.copies := respool.copy_by_id(_stream_id);
BEGIN
    PERFORM respool.require_closed_definers();
    PERFORM respool.require_primary(_copy), respool.require_writable(_stream_id);
    RETURN CASE WHEN _copy.twin_id IS NOT NULL THEN respool.who() END;
END
$$;
CALL respool.allow('admit_write', '{producer, operator}');

CREATE OR REPLACE FUNCTION respool.note_write(_stream_id integer, _writer text) RETURNS void LANGUAGE sql AS $$
    SELECT respool.note_use(_stream_id, 'write', _writer, clock_timestamp()) WHERE _writer IS NOT NULL
$$;

-- A read-only transaction cannot leave a trace. Definer rights, since a reader has none on the table.
CREATE OR REPLACE FUNCTION respool.note_read(_stream_id integer)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM respool.require_closed_definers();
    IF current_setting('transaction_read_only') = 'off'
        AND EXISTS (SELECT FROM respool.windows WHERE old_id = _stream_id)
    THEN
        PERFORM respool.note_use(_stream_id, 'read', respool.who(), clock_timestamp());
    END IF;
END
$$;
CALL respool.allow('note_read', '{consumer, operator}');

-- The streams that are locked and drained with this one, itself included.
CREATE OR REPLACE FUNCTION respool.written_together(_stream respool.streams) RETURNS integer[] LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN _stream.is_linked THEN respool.streams_of_window(_stream.id) ELSE ARRAY[_stream.id] END
$$;

-- A stream's id, and its twin's if ids mean the same there.
CREATE OR REPLACE FUNCTION respool.sharing_ids(_stream_id integer) RETURNS integer[] LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT ARRAY[old_id, new_id] FROM respool.window_of(_stream_id) WHERE mode = 'paired'), ARRAY[_stream_id])
$$;

-- Whether a recovery may yet bring delayed messages.
CREATE OR REPLACE FUNCTION respool.may_get_older_delays(_stream_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM respool.forks f WHERE stream_id = ANY (respool.sharing_ids(_stream_id)) AND respool.awaits_recovery(f))
$$;

-- The streams whose idempotency keys, and so whose delayed messages, are this one's too.
CREATE OR REPLACE FUNCTION respool.sharing_keys(_stream respool.streams) RETURNS integer[] LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN _stream.is_linked AND (respool.window_of(_stream.id)).mode <> 'unpaired'
                THEN respool.streams_of_window(_stream.id) ELSE ARRAY[_stream.id] END
$$;

-- `write_chunks` for a linked stream. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.write_linked(_stream respool.streams, _head respool.heads, _chunks respool.chunks[])
RETURNS respool.heads LANGUAGE sql AS $$
    SELECT respool.publish(_stream, _head, _chunks)
$$;

-- `append_rows` for the inboxes of streams that are written together. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.append_linked_rows(_stream respool.streams, _head respool.heads, _rows respool.inbox[])
RETURNS void LANGUAGE sql AS $$
    SELECT respool.publish_rows(_stream, _head, _rows)
$$;

-- Whether what is produced to the stream may get its ids in another.
CREATE OR REPLACE FUNCTION respool.passes_messages_on(_stream_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT (respool.window_of(_stream_id)).mode IS NOT DISTINCT FROM 'queue'
$$;
