-- Which copy of a stream takes messages, and making one stop. A copy is the primary, a standby,
-- sealed for a planned failover that can still be called off, or a former primary.

-- Raises unless `_stream` takes producers, new groups and moves.
CREATE OR REPLACE FUNCTION respool.require_primary(_stream respool.copies)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF _stream.role = 'standby' THEN
        PERFORM respool.fail('stream_is_standby',
            format('stream "%s" is a standby here, and can only be read', _stream.name),
            'Use the primary, or fail over to this one.');
    ELSIF _stream.role <> 'primary' THEN
        PERFORM respool.fail('stream_moved',
            format('stream "%s" %s to %s', _stream.name,
                CASE _stream.role WHEN 'sealed' THEN 'is moving' ELSE 'has moved' END, _stream.moved_to),
            'Use that database, or give this client both URLs.');
    END IF;
END
$$;

-- How the named streams, or all, stand in this database. Takes no lock.
CREATE OR REPLACE FUNCTION respool.describe_copies(_streams jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('database_id', respool.database_id(), 'copies', ARRAY(
        SELECT jsonb_build_object(
            'stream', s.name, 'uid', s.uid, 'role', s.role, 'term', s.term, 'floor', s.floor,
            'stream_id', s.id, 'head', h.next_id, 'mark_id', h.mark_id, 'mark_token', h.mark_token,
            'revision', s.revision, 'begun_at', s.begun_at, 'replaced_by', s.replaced_by,
            'twin', (SELECT name FROM respool.copies WHERE id = s.twin_id),
            'forks', ARRAY(SELECT f FROM respool.forks f WHERE f.stream_id = s.id ORDER BY term))
        FROM respool.copies s, respool.head_of(s.id) h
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
CALL respool.allow('describe_copies', '{producer, consumer}');

-- Needs the stream lock, and locks its groups. Producers and members notice at their next step.
CREATE OR REPLACE FUNCTION respool.set_role(_stream_id integer, _role text, _moved_to text)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.roles SET role = _role, moved_to = _moved_to WHERE stream_id = _stream_id;
    UPDATE respool.streams SET revision = gen_random_uuid() WHERE id = _stream_id;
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
    _copy respool.copies := respool.lock_copy(_stream);
BEGIN
    IF _copy.uid = _uid AND _copy.term < _term AND _copy.role IN ('primary', 'sealed') THEN
        PERFORM respool.set_role(_copy.id, _role, _moved_to);
        -- Its twin would go on writing to it.
        PERFORM respool.set_role(id, _role, _moved_to) FROM respool.copies
        WHERE id = _copy.twin_id AND _role = 'former' AND role IN ('primary', 'sealed')
          AND EXISTS (SELECT FROM respool.window_of(id) WHERE mode = 'paired' OR (mode = 'queue' AND old_id = id));
    END IF;
    UPDATE respool.roles r SET succeeded_at = f.at, has_handed_over = f.kind = 'planned'
    FROM jsonb_populate_recordset(NULL::respool.forks, _forks) f
    WHERE f.term = _copy.term + 1 AND r.stream_id = _copy.id AND uid = _uid AND role = 'former' AND succeeded_at IS NULL;
END
$$;

-- Takes back the seal that gave the stream `_revision`. A later one belongs to a failover that may
-- be about to promote the standby, and must stay. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.unseal(_stream text, _revision uuid)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
BEGIN
    IF _copy.role = 'sealed' AND _copy.revision = _revision THEN
        PERFORM respool.set_role(_copy.id, 'primary', NULL);
    ELSIF _copy.role <> 'primary' THEN
        PERFORM respool.fail('plan_stale',
            format('stream "%s" changed while its failover was being called off', _stream),
            'Find out whether somebody else is failing it over, then run this again.');
    END IF;
END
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
    SELECT respool.require_primary(s) FROM respool.find_copy(_stream) s WHERE s.role <> 'sealed'
$$;

CREATE OR REPLACE FUNCTION respool.fail_uncopied(_group text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('unavailable', format('the mirror has not brought group "%s" yet', _group),
        'Wait for it, or create the group on the primary.')
$$;

CREATE OR REPLACE FUNCTION respool.copy_by_id(_stream_id integer) RETURNS respool.copies LANGUAGE plpgsql STABLE AS $$
DECLARE
    _copy respool.copies;
BEGIN
    SELECT * INTO _copy FROM respool.copies WHERE id = _stream_id;
    IF NOT FOUND THEN
        PERFORM respool.stream_by_id(_stream_id); -- for its error
    END IF;
    RETURN _copy;
END
$$;

CREATE OR REPLACE FUNCTION respool.find_copy(_stream text) RETURNS respool.copies LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN respool.copy_by_id((respool.find_stream(_stream)).id);
END
$$;

-- Takes the stream lock, and reads the rest only then.
CREATE OR REPLACE FUNCTION respool.lock_copy(_stream text) RETURNS respool.copies LANGUAGE plpgsql AS $$
DECLARE
    _stream_id integer := (respool.lock_stream(_stream)).id;
BEGIN
    RETURN respool.copy_by_id(_stream_id);
END
$$;

-- Keeps the two columns of `streams` right by which the core knows of links.
CREATE OR REPLACE FUNCTION respool.note_link_change() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    _ids integer[];
BEGIN
    IF TG_TABLE_NAME = 'windows' THEN
        _ids := ARRAY[OLD.old_id, OLD.new_id, NEW.old_id, NEW.new_id];
    ELSE
        _ids := ARRAY[NEW.stream_id];
        UPDATE respool.streams SET admission = admission + 1 WHERE id = NEW.stream_id;
    END IF;
    UPDATE respool.streams s SET is_linked = c.role <> 'primary' OR c.twin_id IS NOT NULL OR c.replaced_by IS NOT NULL
    FROM respool.copies c WHERE c.id = s.id AND s.id = ANY (_ids);
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER note_link_change AFTER UPDATE OF role ON respool.roles
FOR EACH ROW WHEN (OLD.role <> NEW.role) EXECUTE FUNCTION respool.note_link_change();
CREATE OR REPLACE TRIGGER note_link_change AFTER UPDATE OF replaced_by ON respool.replacements
FOR EACH ROW WHEN (OLD.replaced_by IS DISTINCT FROM NEW.replaced_by) EXECUTE FUNCTION respool.note_link_change();
CREATE OR REPLACE TRIGGER note_link_change AFTER INSERT OR DELETE ON respool.windows
FOR EACH ROW EXECUTE FUNCTION respool.note_link_change();
