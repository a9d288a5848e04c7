-- The names that exist.

CREATE OR REPLACE FUNCTION respool.stream_names() RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT name FROM respool.streams ORDER BY name)
$$;
CALL respool.allow('stream_names', '{producer, consumer}');

CREATE OR REPLACE FUNCTION respool.group_names(_stream text) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT g.name FROM respool.streams s JOIN respool.groups g ON g.stream_id = s.id
        WHERE s.name = _stream ORDER BY g.name)
$$;
CALL respool.allow('group_names', '{consumer}');
