-- Stopping a whole group for a move. Each function locks the group.

CREATE OR REPLACE FUNCTION respool.require_stop(_group respool.groups, _token bigint)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.fail('stop_lapsed',
        format('the stop of group "%s" lapsed before the move was done; nothing has changed',
            _group.name), 'Run the move again.')
    WHERE _group.stop_token IS DISTINCT FROM _token
$$;

-- From here on no claim gets a share, so none passes to a survivor.
CREATE OR REPLACE FUNCTION respool.stop_group(
    _stream text, _group text, _token bigint, _for_ms bigint, _if_stopped boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
BEGIN
    PERFORM respool.refuse_during_move(_found);
    IF _if_stopped THEN
        PERFORM respool.refuse_live_members(_found, 'Stop them, or let the move stop them.');
    END IF;
    UPDATE respool.groups SET
        stop_token = _token, stop_expires_at = clock_timestamp() + respool.millis(_for_ms), barrier = NULL,
        generation = generation + 1
    WHERE id = _found.id;
END
$$;

-- Extends the stop, and names the members that still hold a share or a job. With `_fence`, cuts them off.
CREATE OR REPLACE FUNCTION respool.extend_stop(
    _stream text, _group text, _token bigint, _for_ms bigint, _fence boolean)
RETURNS text[] LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _found respool.groups := respool.lock_group(_stream, _group);
BEGIN
    PERFORM respool.require_stop(_found, _token);
    UPDATE respool.groups SET stop_expires_at = clock_timestamp() + respool.millis(_for_ms)
    WHERE id = _found.id;
    RETURN respool.holders(_found, _fence);
END
$$;

-- Lets the members of a stopped group go on up to `_id`, or with NULL stops them again.
CREATE OR REPLACE FUNCTION respool.set_barrier(_stream text, _group text, _token bigint, _id bigint)
RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _found respool.groups := respool.lock_group(_stream, _group);
BEGIN
    PERFORM respool.require_stop(_found, _token);
    UPDATE respool.groups SET barrier = _id, generation = generation + 1 WHERE id = _found.id;
END
$$;

-- By the token alone, since the caller may never have heard which groups it has stopped.
-- That also covers the twin to which a cut-over has passed the stop on.
CREATE OR REPLACE FUNCTION respool.lift_stop(_token bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.groups SET stop_token = NULL, stop_expires_at = NULL, generation = generation + 1
    WHERE id IN (SELECT id FROM respool.groups WHERE stop_token = _token ORDER BY id FOR NO KEY UPDATE)
$$;
