-- Who still uses a stream that is being replaced, and who may not.

CREATE OR REPLACE FUNCTION respool.who() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat_ws(', ', 'role ' || session_user, nullif(current_setting('application_name'), ''),
        host(inet_client_addr()))
$$;

-- At most one row per second for each user.
CREATE OR REPLACE FUNCTION respool.note_use(_stream_id integer, _kind text, _who text, _at timestamptz)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.uses SELECT _stream_id, _kind, _who, _at WHERE NOT EXISTS (
        SELECT FROM respool.uses
        WHERE stream_id = _stream_id AND kind = _kind AND who = _who AND at > _at - interval '1 second')
$$;

CREATE OR REPLACE FUNCTION respool.latest_uses(_stream_id integer, _kind text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object('who', who, 'last_seen', max(at)) FROM respool.uses
        WHERE stream_id = _stream_id AND kind = _kind GROUP BY who ORDER BY max(at) DESC LIMIT 100))
$$;

CREATE OR REPLACE FUNCTION respool.fail_replaced(_stream text, _replaced_by text)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('stream_replaced',
        format('stream "%s" has been replaced by "%s"', _stream, _replaced_by),
        format('Use "%s" instead.', _replaced_by))
$$;

-- Raises if a stream in a window, or out of one, takes no producers.
CREATE OR REPLACE FUNCTION respool.require_writable(_stream_id integer)
RETURNS void LANGUAGE plpgsql STABLE AS $$
DECLARE
    _stream respool.copies := respool.copy_by_id(_stream_id);
BEGIN
    IF _stream.replaced_by IS NOT NULL THEN
        PERFORM respool.fail_replaced(_stream.name, _stream.replaced_by);
    END IF;
    PERFORM respool.fail('no_way_back',
        format('groups still read "%s", and nothing converts what is produced to "%s" for them', o.name, _stream.name),
        format('Produce to "%s" until every group has moved.', o.name))
    FROM respool.windows w JOIN respool.copies o ON o.id = w.old_id
    WHERE w.new_id = _stream_id AND w.mode = 'paired' AND w.state <> 'closed'
      AND w.convert IS NOT NULL AND w.convert_back IS NULL
      AND EXISTS (SELECT FROM respool.groups WHERE stream_id = o.id AND lives_in IS NULL);
END
$$;

CREATE OR REPLACE FUNCTION respool.refuse_retired(_stream text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail_replaced(name, replaced_by) FROM respool.retired WHERE name = _stream
$$;
