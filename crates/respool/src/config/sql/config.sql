-- Reading and changing all settings at once.

-- From one snapshot.
CREATE OR REPLACE FUNCTION respool.stored_config() RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'streams', ARRAY(SELECT jsonb_build_object('stream', name, 'config', s) FROM respool.streams s),
        'groups', ARRAY(
            SELECT jsonb_build_object('stream', s.name, 'group', g.name, 'config', g.settings, 'is_stand_in', NOT respool.lives_here(g))
            FROM respool.groups g JOIN respool.streams s ON s.id = g.stream_id),
        'policy_entries', respool.list_policies(), 'schedules', respool.list_schedules(NULL))
$$;

-- Locks those of `_streams` that exist, in the order in which everybody does.
CREATE OR REPLACE FUNCTION respool.lock_streams(_streams jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM respool.streams
    WHERE id = ANY (ARRAY(SELECT unnest(respool.written_together(s)) FROM respool.streams s WHERE name = ANY (respool.texts(_streams))))
    ORDER BY id FOR NO KEY UPDATE;
END
$$;
