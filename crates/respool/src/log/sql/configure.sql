CREATE OR REPLACE FUNCTION respool.store_settings(_stream_id integer, _new respool.streams)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.streams SET
        retention_ms = _new.retention_ms, retention_bytes = _new.retention_bytes,
        allow_drop_past_committed = _new.allow_drop_past_committed,
        idempotency_window_ms = _new.idempotency_window_ms, undo_window_ms = _new.undo_window_ms,
        max_message_bytes = _new.max_message_bytes, compact = _new.compact, unchosen = _new.unchosen, revision = gen_random_uuid()
    WHERE id = _stream_id
$$;

-- Changes the settings named in `_changes`. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.configure_stream(_stream text, _changes jsonb)
RETURNS respool.streams LANGUAGE plpgsql AS $$
DECLARE
    _new respool.streams := jsonb_populate_record(respool.lock_stream(_stream), _changes);
BEGIN
    PERFORM respool.admit_settings(_new.id, _changes);
    _new.unchosen := ARRAY(SELECT setting FROM unnest(_new.unchosen) setting WHERE NOT _changes ? setting);
    PERFORM respool.store_settings(_new.id, _new);
    RETURN respool.stream_by_id(_new.id);
END
$$;
