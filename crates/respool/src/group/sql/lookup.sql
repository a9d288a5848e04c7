-- Finds a group by name, or raises. `lock_group` also locks its row.

CREATE OR REPLACE FUNCTION respool.find_group(_stream text, _group text)
RETURNS respool.groups LANGUAGE plpgsql STABLE AS $$
DECLARE
    _stream_id integer := (respool.find_stream(_stream)).id;
    _found respool.groups;
BEGIN
    SELECT * INTO _found FROM respool.groups WHERE stream_id = _stream_id AND name = _group;
    IF NOT FOUND THEN
        PERFORM respool.refuse_uncopied_group(_stream_id, _group, _for_member => false);
        PERFORM respool.fail('unknown_group',
            format('stream "%s" has no group "%s"', _stream, _group),
            'Check its name, or create it.');
    END IF;
    RETURN _found;
END
$$;
CALL respool.allow('find_group', '{consumer}');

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

-- Locks a group whose place is about to be used, once any fork has been noticed.
CREATE OR REPLACE FUNCTION respool.enter_group(_stream text, _group text)
RETURNS respool.groups LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.notice_fork((respool.find_stream(_stream)).id);
    RETURN respool.lock_group(_stream, _group);
END
$$;

-- Locks several groups, given as [{stream, group}], in the order in which everybody does.
CREATE OR REPLACE FUNCTION respool.lock_groups(_groups jsonb) RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _ids integer[] := ARRAY(SELECT (respool.find_group(stream, "group")).id FROM jsonb_to_recordset(_groups) AS given (stream text, "group" text));
BEGIN
    PERFORM FROM respool.groups WHERE id = ANY (_ids) ORDER BY id FOR NO KEY UPDATE;
END
$$;
