-- Changes the settings named in `_changes`, or the pause. Locks the group.
-- The new generation makes live members claim anew, and so read the change.
CREATE OR REPLACE FUNCTION respool.configure_group(
    _stream text, _group text, _changes jsonb DEFAULT '{}', _paused boolean DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.lock_group(_stream, _group);
BEGIN
    PERFORM respool.require_primary(respool.find_stream(_stream)), respool.require_home(_found);
    UPDATE respool.groups
    SET settings = settings || _changes, paused = coalesce(_paused, paused),
        generation = generation + 1
    WHERE id = _found.id RETURNING * INTO _found;
    RETURN _found.settings;
END
$$;

-- A trigger, since moves, cut-overs and mirrors change the pause as well.
CREATE OR REPLACE FUNCTION respool.stamp_pause() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.pause_turned_at := clock_timestamp();
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER stamp_pause BEFORE UPDATE OF paused ON respool.groups
FOR EACH ROW WHEN (OLD.paused <> NEW.paused) EXECUTE FUNCTION respool.stamp_pause();
