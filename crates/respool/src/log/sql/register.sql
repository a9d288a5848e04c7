-- Creates a stream unless it exists, and returns the stored one either way.
CREATE OR REPLACE FUNCTION respool.register_stream(_stream text, _settings jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _wanted respool.streams := jsonb_populate_record(NULL::respool.streams, _settings);
    _zeros bigint[] := array_fill(0, ARRAY[_wanted.shares]);
    _id integer;
BEGIN
    PERFORM respool.refuse_former_name(_stream);
    -- Looking first keeps every start of a service from using up an id.
    INSERT INTO respool.streams (
        name, kind, shares, retention_ms, retention_bytes, allow_drop_past_committed,
        idempotency_window_ms, undo_window_ms, max_message_bytes, compact, unchosen, expired_ids)
    SELECT _stream, _wanted.kind, _wanted.shares, _wanted.retention_ms, _wanted.retention_bytes,
           _wanted.allow_drop_past_committed, _wanted.idempotency_window_ms, _wanted.undo_window_ms,
           _wanted.max_message_bytes, _wanted.compact IS TRUE, coalesce(_wanted.unchosen, '{}'), _zeros
    WHERE NOT EXISTS (SELECT FROM respool.streams WHERE name = _stream)
    ON CONFLICT (name) DO NOTHING RETURNING id INTO _id;
    IF FOUND THEN
        -- The old stream may have gone since the first look.
        PERFORM respool.refuse_former_name(_stream);
        PERFORM respool.begin_as_primary(_id);
        INSERT INTO respool.heads (stream_id, seq, next_id, counts, duplicates, at)
        VALUES (_id, 0, 1, _zeros, 0, clock_timestamp());
        PERFORM respool.begin_storage(respool.head_of(_id));
    END IF;
    RETURN jsonb_build_object('created', _id IS NOT NULL, 'config', respool.find_stream(_stream));
END
$$;
CALL respool.allow('register_stream', '{producer}');
