-- Which copy of a stream takes messages, and making one stop. A copy is the primary, a standby,
-- sealed for a planned failover that can still be called off, or a former primary.

-- Raises unless `_stream` takes producers, new groups and moves.
CREATE OR REPLACE FUNCTION respool.require_primary(_stream respool.streams)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF _stream.role = 'standby' THEN
        PERFORM respool.fail('stream_is_standby',
            format('stream "%s" is a standby here, and can only be read', _stream.name),
            'Use the primary, or promote this one with `respool failover`.');
    ELSIF _stream.role <> 'primary' THEN
        PERFORM respool.fail('stream_moved',
            format('stream "%s" %s to %s', _stream.name,
                CASE _stream.role WHEN 'sealed' THEN 'is moving' ELSE 'has moved' END, _stream.moved_to),
            'Use that database, or give this client both URLs.');
    END IF;
END
$$;

-- The stream, for a caller's transaction that is about to write to its inbox. The shared lock
-- makes nobody wait, as nobody takes it exclusively: it only shows a seal whom to wait for.
CREATE OR REPLACE FUNCTION respool.enter_inbox(_stream text)
RETURNS respool.streams LANGUAGE plpgsql AS $$
DECLARE
    _found respool.streams;
BEGIN
    IF NOT respool.may('producer') THEN
        PERFORM respool.fail_grant('producer');
    END IF;
    IF current_setting('synchronous_standby_names') <> '' THEN
        PERFORM respool.require_synchronous_standby();
    END IF;
    PERFORM pg_advisory_xact_lock_shared('respool.inbox'::regclass::oid::integer, hashtext(_stream));
    _found := respool.find_stream(_stream);
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        -- An old snapshot cannot see a seal, but fails to lock a row whose key has changed since.
        -- Rolling back at once gives the lock up again.
        BEGIN
            PERFORM respool.touch_stream(_found.id);
            RAISE SQLSTATE 'RS001';
        EXCEPTION WHEN SQLSTATE 'RS001' THEN
            NULL;
        END;
    END IF;
    IF _found.role <> 'primary' THEN
        PERFORM respool.require_primary(_found);
    END IF;
    IF _found.twin_id IS NOT NULL OR _found.replaced_by IS NOT NULL THEN
        PERFORM respool.require_writable(_found.id);
    END IF;
    RETURN _found;
END
$$;

-- Definer rights, since even this lock needs the right to update.
CREATE OR REPLACE FUNCTION respool.touch_stream(_stream_id integer)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT FROM respool.streams WHERE id = _stream_id FOR KEY SHARE
$$;

-- How the named streams, or all, stand in this database. Takes no lock.
CREATE OR REPLACE FUNCTION respool.copies(_streams jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('database_id', respool.database_id(), 'copies', ARRAY(
        SELECT jsonb_build_object(
            'stream', s.name, 'uid', s.uid, 'role', s.role, 'term', s.term, 'floor', s.floor,
            'stream_id', s.id, 'head', h.next_id, 'mark_id', h.mark_id, 'mark_token', h.mark_token,
            'revision', s.revision, 'begun_at', s.begun_at,
            'twin', (SELECT name FROM respool.streams WHERE id = s.twin_id),
            'forks', ARRAY(SELECT f FROM respool.forks f WHERE f.stream_id = s.id ORDER BY term))
        FROM respool.streams s, respool.head_of(s.id) h
        WHERE _streams IS NULL OR s.name IN (SELECT jsonb_array_elements_text(_streams))
        ORDER BY s.name),
        'departures', ARRAY(
            SELECT jsonb_build_object('stream', name, 'uid', uid, 'term', term, 'moved_to', moved_to)
            FROM respool.departures
            WHERE _streams IS NULL OR name IN (SELECT jsonb_array_elements_text(_streams))
            ORDER BY name),
        'retired', ARRAY(
            SELECT jsonb_build_object('stream', name, 'uid', uid, 'term', term) FROM respool.retired
            WHERE term > 0 AND (_streams IS NULL OR name IN (SELECT jsonb_array_elements_text(_streams)))))
$$;

-- Needs the stream lock, and locks its groups. Producers and members notice at their next step.
CREATE OR REPLACE FUNCTION respool.set_role(_stream_id integer, _role text, _moved_to text)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.streams SET role = _role, moved_to = _moved_to, revision = gen_random_uuid()
    WHERE id = _stream_id;
    SELECT FROM respool.groups WHERE stream_id = _stream_id ORDER BY id FOR NO KEY UPDATE;
    UPDATE respool.groups SET generation = generation + 1 WHERE stream_id = _stream_id;
$$;

-- Gives a copy from before `_term` the role 'sealed', or for good 'former'. Any other copy is left
-- alone. A former primary remembers which of its successor's `_forks` has replaced it, unless it
-- knows one. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.step_aside(
    _stream text, _uid uuid, _term integer, _role text, _moved_to text, _forks jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
BEGIN
    IF _log.uid = _uid AND _log.term < _term AND _log.role IN ('primary', 'sealed') THEN
        PERFORM respool.set_role(_log.id, _role, _moved_to);
        -- Its twin would go on writing to it.
        PERFORM respool.set_role(id, _role, _moved_to) FROM respool.streams
        WHERE id = _log.twin_id AND _role = 'former' AND role IN ('primary', 'sealed')
          AND EXISTS (SELECT FROM respool.window_of(id) WHERE mode = 'paired' OR (mode = 'queue' AND old_id = id));
    END IF;
    UPDATE respool.streams SET succeeded_at = (
        SELECT at FROM jsonb_populate_recordset(NULL::respool.forks, _forks) WHERE term = _log.term + 1)
    WHERE id = _log.id AND uid = _uid AND role = 'former' AND succeeded_at IS NULL;
END
$$;

-- Takes back the seal that gave the stream `_revision`. A later one belongs to a failover that may
-- be about to promote the standby, and must stay. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.unseal(_stream text, _revision uuid)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
BEGIN
    IF _log.role = 'sealed' AND _log.revision = _revision THEN
        PERFORM respool.set_role(_log.id, 'primary', NULL);
    ELSIF _log.role <> 'primary' THEN
        PERFORM respool.fail('plan_stale',
            format('stream "%s" changed while its failover was being called off', _stream),
            'Find out whether somebody else is failing it over, then run this again.');
    END IF;
END
$$;

-- The open transactions that have written to the stream's inbox.
CREATE OR REPLACE FUNCTION respool.open_producers(_stream text) RETURNS text[] LANGUAGE sql AS $$
    SELECT ARRAY(
        SELECT coalesce('process ' || l.pid || coalesce(
                   ' (' || concat_ws(', ', a.usename, nullif(a.application_name, '')) || ')', ''),
               'a prepared transaction')
        FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
        WHERE l.locktype = 'advisory' AND l.objsubid = 2
          AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND l.classid = 'respool.inbox'::regclass AND l.objid = hashtext(_stream)::oid
        ORDER BY l.pid)
$$;

-- The members that still hold a share in any of a stream's groups. With `_fence`, cuts them off.
-- Locks each group in turn.
CREATE OR REPLACE FUNCTION respool.stream_holders(_stream text, _fence boolean)
RETURNS text[] LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _stream_id integer := (respool.find_stream(_stream)).id;
    _group respool.groups;
    _members text[] := '{}';
BEGIN
    FOR _group IN
        SELECT * FROM respool.groups WHERE stream_id = _stream_id ORDER BY id FOR NO KEY UPDATE
    LOOP
        _members := _members || respool.holders(_group, _fence);
    END LOOP;
    RETURN _members;
END
$$;

-- Raises for a standby or a former primary.
CREATE OR REPLACE FUNCTION respool.require_leader(_stream text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.require_primary(s) FROM respool.find_stream(_stream) s WHERE s.role <> 'sealed'
$$;
