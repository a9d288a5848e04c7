-- Deletes a stream with its groups. Locks the stream, then each group.
-- Its segment tables are only disowned here: dropping one has to wait for its readers.
CREATE OR REPLACE FUNCTION respool.delete_stream(_stream text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _stream_id integer := (respool.lock_stream(_stream)).id;
BEGIN
    IF (respool.window_of(_stream_id)).old_id IS NOT NULL THEN
        PERFORM respool.fail_window(format('stream "%s" is in a cut-over', _stream),
            'End that with `respool cutover retire` or `respool cutover abort`.');
    END IF;
    PERFORM respool.delete_group(_stream, name, _accept_loss => true) FROM respool.groups WHERE stream_id = _stream_id;
    DELETE FROM respool.heads WHERE stream_id = _stream_id;
    DELETE FROM respool.inbox WHERE stream_id = _stream_id;
    DELETE FROM respool.idempotency_keys
    WHERE stream_id = _stream_id AND NOT EXISTS (SELECT FROM respool.streams WHERE key_space = _stream_id);
    PERFORM respool.note_departure(_stream_id);
    DELETE FROM respool.streams WHERE id = _stream_id;
END
$$;

-- The same at somebody's request, which must not take the only copy of a message along unawares.
CREATE OR REPLACE FUNCTION respool.delete_copy(_stream text, _accept_loss boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _stranded bigint := respool.only_here(respool.lock_stream(_stream));
BEGIN
    IF _stranded > 0 AND NOT _accept_loss THEN
        PERFORM respool.fail('loss_not_accepted',
            format('a failover has left %s acknowledged messages of "%s" in this copy alone', _stranded, _stream),
            'Recover them with `respool reconcile --recover` on the primary, or give them up with --accept-loss.');
    END IF;
    PERFORM respool.delete_stream(_stream);
END
$$;
