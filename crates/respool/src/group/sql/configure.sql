-- Changes the settings named in `_changes`, or the pause. Locks the group.
-- The new generation makes live members claim anew, and so read the change.
CREATE OR REPLACE FUNCTION respool.configure_group(
    _stream text, _group text, _changes jsonb DEFAULT '{}', _paused boolean DEFAULT NULL)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.lock_group(_stream, _group);
BEGIN
    PERFORM respool.admit_change(_found.stream_id), respool.require_home(_found);
    IF _changes ? 'subjects' THEN
        PERFORM respool.fail('invalid_setting', 'a change of subjects decides what the group gets, so it is previewed and recorded',
            'Plan it as a change of subjects.');
    END IF;
    PERFORM respool.unblock_rows(_found.id) WHERE _changes ? 'ordering';
    UPDATE respool.groups
    SET settings = settings || _changes, paused = coalesce(_paused, paused),
        generation = generation + 1
    WHERE id = _found.id RETURNING * INTO _found;
    RETURN _found.settings;
END
$$;

-- Makes a group one-way, wherever it lives. Its own consumers may ask for
-- this one change, since it only makes moves more careful.
CREATE OR REPLACE FUNCTION respool.declare_one_way(_stream text, _group text) RETURNS void LANGUAGE sql AS $$
    SELECT respool.configure_group((respool.stream_by_id(g.stream_id)).name, g.name, '{"effects": "one-way"}')
    FROM respool.home_of(respool.find_group(_stream, _group)) g WHERE g.settings ->> 'effects' IS DISTINCT FROM 'one-way'
$$;
CALL respool.allow('declare_one_way', '{consumer}');

-- A trigger, since moves, cut-overs and mirrors change the pause as well.
CREATE OR REPLACE FUNCTION respool.stamp_pause() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.pause_turned_at := clock_timestamp();
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER stamp_pause BEFORE UPDATE OF paused ON respool.groups
FOR EACH ROW WHEN (OLD.paused <> NEW.paused) EXECUTE FUNCTION respool.stamp_pause();
