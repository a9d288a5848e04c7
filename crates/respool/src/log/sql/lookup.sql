-- Finds a stream or a group by name, or raises. The `lock_` forms also lock its row.

CREATE OR REPLACE FUNCTION respool.find_stream(_stream text)
RETURNS respool.streams LANGUAGE plpgsql STABLE AS $$
DECLARE
    _found respool.streams;
BEGIN
    SELECT * INTO _found FROM respool.streams WHERE name = _stream;
    IF NOT FOUND THEN
        PERFORM respool.refuse_retired(_stream);
        PERFORM respool.refuse_departed(_stream);
        PERFORM respool.fail('unknown_stream', format('there is no stream "%s"', _stream),
            'See `respool stream list`, or create it with `respool stream create`.');
    END IF;
    RETURN _found;
END
$$;

CREATE OR REPLACE FUNCTION respool.refuse_retired(_stream text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail_replaced(name, replaced_by) FROM respool.retired WHERE name = _stream
$$;

-- The two streams of a window are locked together, in the order of their ids.
CREATE OR REPLACE FUNCTION respool.lock_stream(_stream text)
RETURNS respool.streams LANGUAGE plpgsql AS $$
DECLARE
    _found respool.streams;
    _seen respool.streams;
BEGIN
    SELECT * INTO _found FROM respool.streams WHERE name = _stream AND twin_id IS NULL
    FOR NO KEY UPDATE SKIP LOCKED;
    WHILE _found.id IS NULL LOOP
        _seen := respool.find_stream(_stream);
        BEGIN
            PERFORM FROM respool.streams WHERE id IN (_seen.id, _seen.twin_id) ORDER BY id FOR NO KEY UPDATE;
            _found := respool.find_stream(_stream);
            -- A window has opened during the wait. Keeping this lock would break the order.
            IF (_found.id, _found.twin_id) IS DISTINCT FROM (_seen.id, _seen.twin_id) THEN
                RAISE SQLSTATE 'RS001';
            END IF;
        EXCEPTION WHEN SQLSTATE 'RS001' THEN
            _found := NULL;
        END;
    END LOOP;
    RETURN _found;
END
$$;

CREATE OR REPLACE FUNCTION respool.find_group(_stream text, _group text)
RETURNS respool.groups LANGUAGE plpgsql STABLE AS $$
DECLARE
    _stream_id integer := (respool.find_stream(_stream)).id;
    _found respool.groups;
BEGIN
    SELECT * INTO _found FROM respool.groups WHERE stream_id = _stream_id AND name = _group;
    IF NOT FOUND THEN
        -- A client may still ask an old primary, whose groups go when it becomes a standby.
        PERFORM respool.fail_unbrought(_group) FROM respool.standbys JOIN respool.streams ON id = stream_id
        WHERE id = _stream_id AND role = 'standby' AND copied_at IS NULL;
        PERFORM respool.fail('unknown_group',
            format('stream "%s" has no group "%s"', _stream, _group),
            'See `respool group list`, or create it with `respool group create`.');
    END IF;
    RETURN _found;
END
$$;

CREATE OR REPLACE FUNCTION respool.fail_unbrought(_group text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('unavailable', format('the mirror has not brought group "%s" yet', _group),
        'Wait for it, or create the group on the primary.')
$$;

CREATE OR REPLACE FUNCTION respool.lock_group(_stream text, _group text)
RETURNS respool.groups LANGUAGE plpgsql AS $$
DECLARE
    _id integer;
    _found respool.groups;
BEGIN
    LOOP
        _id := (respool.find_group(_stream, _group)).id;
        SELECT * INTO _found FROM respool.groups WHERE id = _id FOR NO KEY UPDATE;
        EXIT WHEN FOUND;
    END LOOP;
    RETURN _found;
END
$$;

CREATE OR REPLACE FUNCTION respool.stream_names() RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT name FROM respool.streams ORDER BY name)
$$;

CREATE OR REPLACE FUNCTION respool.group_names(_stream text) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT g.name FROM respool.find_stream(_stream) s
        JOIN respool.groups g ON g.stream_id = s.id ORDER BY g.name)
$$;

CREATE OR REPLACE FUNCTION respool.stream_by_id(_stream_id integer)
RETURNS respool.streams LANGUAGE plpgsql STABLE AS $$
DECLARE
    _found respool.streams;
BEGIN
    SELECT * INTO _found FROM respool.streams WHERE id = _stream_id;
    IF NOT FOUND THEN
        PERFORM respool.fail('unknown_stream', 'the stream has been deleted', 'See `respool stream list`.');
    END IF;
    RETURN _found;
END
$$;
