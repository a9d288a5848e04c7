-- A cut-over on a standby. Its two streams are mirrored each by itself, so at a failover one may be
-- ahead of the other, in its messages and in its groups. Promoting makes them agree again.

-- A stream's window, in the terms of any database.
CREATE OR REPLACE FUNCTION respool.export_window(_stream respool.copies) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'window', (SELECT to_jsonb(w) || jsonb_build_object('old_uid', o.uid, 'new_uid', n.uid)
                   FROM respool.windows w JOIN respool.copies o ON o.id = w.old_id
                   JOIN respool.copies n ON n.id = w.new_id WHERE _stream.id IN (o.id, n.id)),
        'retired', ARRAY(SELECT name FROM respool.retired WHERE replaced_by = _stream.name),
        'writers', respool.latest_uses(_stream.id, 'write'), 'readers', respool.latest_uses(_stream.id, 'read'))
$$;

-- Stores what `export_window` said at `_at`, unless the twin's mirror has said something later.
-- Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.import_window(_copy respool.copies, _news jsonb, _at timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _known respool.windows := respool.window_of(_copy.id);
    _window respool.windows;
    _old respool.copies;
    _new respool.copies;
BEGIN
    PERFORM respool.note_use(_copy.id, kind, use ->> 'who', (use ->> 'last_seen')::timestamptz)
    FROM (VALUES ('write', 'writers'), ('read', 'readers')) AS kinds (kind, list),
         jsonb_array_elements(_news -> list) use;
    IF EXISTS (SELECT FROM respool.standbys WHERE stream_id = _copy.twin_id AND copied_at > _at) THEN
        RETURN;
    END IF;

    SELECT * INTO _old FROM respool.copies WHERE uid = (_news -> 'window' ->> 'old_uid')::uuid AND role = 'standby';
    SELECT * INTO _new FROM respool.copies WHERE uid = (_news -> 'window' ->> 'new_uid')::uuid AND role = 'standby';
    _window := jsonb_populate_record(_window, coalesce(nullif(_news -> 'window', 'null'), '{}')
        || jsonb_build_object('old_id', _old.id, 'new_id', _new.id));
    IF _known.old_id IS NOT NULL AND (_known.old_id, _known.new_id) IS DISTINCT FROM (_old.id, _new.id) THEN
        PERFORM respool.drop_window(_known);
    END IF;
    FOR _old IN
        SELECT * FROM respool.copies WHERE _news -> 'retired' ? name AND role = 'standby' AND twin_id IS NULL
    LOOP
        PERFORM respool.drop_group(g) FROM respool.groups g WHERE g.stream_id = (respool.lock_copy(_old.name)).id;
        PERFORM respool.delete_stream(_old.name, _accept_loss => true);
        PERFORM respool.forget_departure(_old.name);
    END LOOP;
    INSERT INTO respool.retired AS r (name, replaced_by)
    SELECT gone, _copy.name FROM jsonb_array_elements_text(_news -> 'retired') gone
    WHERE NOT EXISTS (SELECT FROM respool.copies WHERE name = gone)
      AND NOT EXISTS (SELECT FROM respool.retired WHERE name = gone AND replaced_by = _copy.name)
    ON CONFLICT (name) DO UPDATE SET replaced_by = excluded.replaced_by;

    -- Not before both copies have reached its beginning: they could not be levelled.
    IF _window.old_id IS NULL OR _window.new_id IS NULL OR _window IS NOT DISTINCT FROM _known
        OR (_window.mode = 'paired' AND (_new.begun_at IS NULL
            OR (respool.head_of(_window.old_id)).next_id < _window.start_id))
    THEN
        RETURN;
    END IF;
    PERFORM FROM respool.streams WHERE id IN (_window.old_id, _window.new_id) ORDER BY id FOR NO KEY UPDATE;
    DELETE FROM respool.windows WHERE old_id = _window.old_id;
    INSERT INTO respool.windows SELECT (_window).*;
    _old := respool.copy_by_id(_window.old_id);
    UPDATE respool.streams SET key_space = coalesce(_old.key_space, _old.id)
    WHERE id IN (_old.id, _new.id) AND _window.mode <> 'unpaired';
    IF _known.old_id IS NULL AND _window.mode <> 'unpaired' AND _new.id <> coalesce(_old.key_space, _old.id) THEN
        -- What it was sent before the window was known here.
        WITH own AS (DELETE FROM respool.idempotency_keys WHERE stream_id = _new.id RETURNING key, expires_at)
        INSERT INTO respool.idempotency_keys SELECT coalesce(_old.key_space, _old.id), key, expires_at FROM own ON CONFLICT DO NOTHING;
    END IF;
END
$$;

-- Before a promotion: gives the shorter stream of a window what the longer has, and makes both
-- refuse producers as the window says. Needs the lock of both.
CREATE OR REPLACE FUNCTION respool.level_window(_window respool.windows) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _old respool.copies := respool.copy_by_id(_window.old_id);
    _new respool.copies := respool.copy_by_id(_window.new_id);
BEGIN
    IF _window.mode = 'paired' THEN
        PERFORM respool.find_latest_rejects(_old.stream), respool.find_latest_rejects(_new.stream) WHERE _window.convert IS NOT NULL;
        WHILE (respool.head_of(_new.id)).next_id < (respool.head_of(_old.id)).next_id LOOP
            PERFORM respool.level(_window, _old.stream, _new.stream);
        END LOOP;
        WHILE _window.state <> 'closed' AND (respool.head_of(_old.id)).next_id < (respool.head_of(_new.id)).next_id LOOP
            PERFORM respool.level(_window, _new.stream, _old.stream);
        END LOOP;
    END IF;
    UPDATE respool.replacements SET replaced_by = CASE WHEN _window.state IN ('closing', 'closed') THEN _new.name END
    WHERE stream_id = _old.id;
    UPDATE respool.replacements SET replaced_by = CASE WHEN _window.state = 'aborting' THEN _old.name END
    WHERE stream_id = _new.id;
END
$$;

CREATE OR REPLACE FUNCTION respool.last_crossing(_group_id integer) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT coalesce(max(at), '-infinity') FROM respool.moves WHERE group_id = _group_id AND kind = 'cutover'
$$;

-- Before a promotion: makes each of a stream's groups live on exactly one stream, where only one
-- side of its latest cut-over was copied. The side that knows of it has the later place.
-- Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.choose_homes(_copy respool.copies) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _group respool.groups;
    _other respool.groups;
BEGIN
    FOR _group IN SELECT * FROM respool.groups WHERE stream_id = _copy.id AND _copy.kind = 'log' AND NOT respool.is_in_kafka(lives_in) LOOP
        SELECT g.* INTO _other FROM respool.groups g JOIN respool.copies s ON s.id = g.stream_id
        WHERE g.name = _group.name AND g.external IS NULL AND (s.id = _copy.twin_id OR s.name = _group.lives_in);
        IF _group.lives_in IS NULL AND _other.id IS NOT NULL AND _other.lives_in IS NULL
            AND respool.last_crossing(_group.id) < respool.last_crossing(_other.id)
        THEN
            UPDATE respool.groups SET lives_in = (respool.copy_by_id(_other.stream_id)).name WHERE id = _group.id;
        ELSIF _group.lives_in IS NOT NULL AND (_other.id IS NULL OR _other.lives_in IS NOT NULL)
            AND respool.last_crossing(_group.id) > respool.last_crossing(_other.id)
        THEN
            UPDATE respool.groups SET lives_in = NULL WHERE id = _group.id;
            UPDATE respool.deliveries SET closed_by = NULL WHERE group_id = _group.id AND closed_by = _group.latest_move;
        END IF;
    END LOOP;
END
$$;
