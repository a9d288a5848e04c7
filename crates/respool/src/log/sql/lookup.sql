-- Finds a stream, or raises. `lock_stream` also locks its row.

CREATE OR REPLACE FUNCTION respool.find_stream(_stream text)
RETURNS respool.streams LANGUAGE plpgsql STABLE AS $$
DECLARE
    _found respool.streams;
BEGIN
    SELECT * INTO _found FROM respool.streams WHERE name = _stream;
    IF NOT FOUND THEN
        PERFORM respool.refuse_former_name(_stream);
        PERFORM respool.fail('unknown_stream', format('there is no stream "%s"', _stream),
            'Check its name, or create it.');
    END IF;
    RETURN _found;
END
$$;
CALL respool.allow('find_stream', '{producer, consumer}');

CREATE OR REPLACE FUNCTION respool.lock_stream(_stream text)
RETURNS respool.streams LANGUAGE plpgsql AS $$
DECLARE
    _found respool.streams;
BEGIN
    SELECT * INTO _found FROM respool.streams WHERE name = _stream AND NOT is_linked
    FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        RETURN _found;
    END IF;
    RETURN respool.await_stream_lock(_stream);
END
$$;

-- Streams that are written together are locked together, in the order of their ids.
CREATE OR REPLACE FUNCTION respool.await_stream_lock(_stream text)
RETURNS respool.streams LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _found respool.streams;
    _ids integer[];
BEGIN
    LOOP
        _found := respool.find_stream(_stream);
        _ids := respool.written_together(_found);
        BEGIN
            PERFORM FROM respool.streams WHERE id = ANY (_ids) ORDER BY id FOR NO KEY UPDATE;
            _found := respool.find_stream(_stream);
            -- A link has changed during the wait. Keeping this lock would break the order.
            IF respool.written_together(_found) <> _ids THEN
                RAISE SQLSTATE 'RS001';
            END IF;
            RETURN _found;
        EXCEPTION WHEN SQLSTATE 'RS001' THEN
            NULL;
        END;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION respool.stream_by_id(_stream_id integer)
RETURNS respool.streams LANGUAGE plpgsql STABLE AS $$
DECLARE
    _found respool.streams;
BEGIN
    SELECT * INTO _found FROM respool.streams WHERE id = _stream_id;
    IF NOT FOUND THEN
        PERFORM respool.fail('unknown_stream', 'the stream has been deleted', 'Create it anew, or use another.');
    END IF;
    RETURN _found;
END
$$;
