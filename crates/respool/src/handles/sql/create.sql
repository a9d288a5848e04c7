-- Creating and changing streams and groups from SQL, also within a migration's transaction.

-- As base/names.rs: only names that need no quoting in a shell. The name is not repeated, as it may be a URL.
CREATE OR REPLACE FUNCTION respool.check_name(_what text, _name text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('invalid_name', format('that cannot be the name of a %s', _what),
        'Use up to 128 bytes of letters, digits and . _ - : and begin with a letter, digit or _.')
    WHERE (octet_length(_name) <= 128 AND _name ~ '^[[:alnum:]_][[:alnum:]._:-]*$') IS NOT TRUE
$$;

-- Fails if `_settings` ask for what the stream cannot be.
CREATE OR REPLACE FUNCTION respool.check_shape(_log respool.streams, _settings jsonb) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (_settings ->> 'shares')::integer <> _log.shares OR (_settings ->> 'is_queue')::boolean <> (_log.kind = 'queue') THEN
        PERFORM respool.fail('stream_mismatch', format('stream "%s" is a %s of %s shares', _log.name, _log.kind, _log.shares),
            'Neither can change. Give the stored ones, or make a stream with another name.');
    ELSIF _log.kind = 'queue' AND _settings -> 'compact' = 'true' THEN
        PERFORM respool.fail('invalid_setting', 'a queue keeps no values, so it cannot be compacted', 'Leave compact out.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.create_stream(stream text, settings jsonb DEFAULT '{}') RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _rules respool.setting[] := respool.stream_rules();
    _given jsonb := respool.read_settings(_rules, coalesce(settings, '{}'));
    _is_created boolean := false;
    _log respool.streams;
BEGIN
    IF NOT EXISTS (SELECT FROM respool.streams WHERE name = stream) THEN
        PERFORM respool.check_name('stream', stream);
        _log := jsonb_populate_record(_log, respool.default_settings(_rules) || _given);
        _log.name := stream;
        _log.kind := CASE WHEN _given -> 'is_queue' = 'true' THEN 'queue' ELSE 'log' END;
        _log.unchosen := ARRAY(SELECT stored_as FROM unnest(_rules) WHERE NOT _given ? stored_as AND name NOT IN ('shares', 'queue'));
        PERFORM respool.check_shape(_log, _given);
        _is_created := respool.invoke('register_stream', jsonb_build_object('stream', stream, 'settings', _log))::jsonb -> 'created';
    END IF;
    _log := respool.find_stream(stream);
    PERFORM respool.check_shape(_log, _given), respool.warn_of_differences(_rules, to_jsonb(_log), _given, format('stream "%s"', stream));
    RETURN _is_created;
END
$$;
COMMENT ON FUNCTION respool.create_stream IS 'Public. Creates a stream unless it exists.';

CREATE OR REPLACE FUNCTION respool.set_stream(stream text, settings jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _given jsonb := respool.read_settings(respool.stream_rules(), settings);
BEGIN
    PERFORM respool.check_shape(respool.find_stream(stream), _given);
    PERFORM respool.invoke('configure_stream', jsonb_build_object('stream', stream, 'changes', _given - 'shares' - 'is_queue'));
END
$$;
COMMENT ON FUNCTION respool.set_stream IS 'Public. Changes a stream''s settings.';

-- Drains within a transaction that may go on to produce. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.drain_within(_stream text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
    _head respool.heads;
    _id integer;
BEGIN
    IF NOT respool.has_undrained(_log, respool.head_of(_log.id)) THEN
        RETURN;
    ELSIF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM respool.fail('invalid_setting', format('messages of "%s" wait for their ids, and this transaction cannot give them', _stream),
            'Create the group under read committed.');
    END IF;
    WHILE NOT (respool.drain_piece(_log))._complete LOOP
    END LOOP;
    -- A snapshot does not list its own transaction as open, so its hint would hide what that adds later.
    FOREACH _id IN ARRAY respool.written_together(_log) LOOP
        _head := respool.head_of(_id);
        _head.hint_server := NULL;
        PERFORM respool.save_head(_head, NULL);
    END LOOP;
END
$$;

-- `register_group` at a position as the command line writes it.
CREATE OR REPLACE FUNCTION respool.start_group(_stream text, _group text, _settings jsonb, _start text)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _id bigint;
BEGIN
    IF btrim(_start) <> 'earliest' THEN
        -- Or the group would begin before messages that were produced earlier.
        PERFORM respool.drain_within(_stream);
        _id := respool.parse_position(respool.find_stream(_stream), _start);
    END IF;
    RETURN respool.register_group(_stream, _group, _settings, _id, coalesce(nullif(current_setting('application_name'), ''), 'SQL')) -> 'created';
END
$$;
CALL respool.allow('start_group', '{consumer}');

CREATE OR REPLACE FUNCTION respool.create_group(stream text, "group" text, settings jsonb DEFAULT '{}')
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _rules respool.setting[] := respool.group_rules();
    _given jsonb := respool.read_settings(_rules, coalesce(settings, '{}'), '{start}');
    _start text := settings ->> 'start';
    _names jsonb := jsonb_build_object('stream', stream, 'group', "group");
    _is_one_way boolean := _given ->> 'effects' = 'one-way';
    _is_created boolean := false;
BEGIN
    IF NOT respool.may('consumer') THEN
        PERFORM respool.fail_grant('consumer');
    END IF;
    -- Only for a new group is the start looked up: it may have expired since the group was made.
    IF NOT EXISTS (SELECT FROM respool.groups WHERE stream_id = (SELECT id FROM respool.find_stream(stream)) AND name = "group") THEN
        PERFORM respool.check_name('group', "group"), respool.find_stream(stream);
        IF _is_one_way AND _start IS NULL THEN
            PERFORM respool.fail('start_required', format('group "%s" of stream "%s" has one-way effects, and no start', "group", stream),
                'Give it one: `earliest` acts on all history, `head` on none.');
        END IF;
        _is_created := respool.invoke('start_group', _names || jsonb_build_object(
            'settings', respool.default_settings(_rules) || _given, 'start', coalesce(_start, 'earliest')));
    END IF;
    IF _is_one_way THEN
        PERFORM respool.invoke('declare_one_way', _names);
        _given := _given - 'effects';
    END IF;
    PERFORM respool.warn_of_differences(
        _rules, (respool.find_group(stream, "group")).settings, _given, format('group "%s" of stream "%s"', "group", stream));
    RETURN _is_created;
END
$$;
COMMENT ON FUNCTION respool.create_group IS 'Public. Creates a group unless it exists.';

CREATE OR REPLACE FUNCTION respool.set_group(stream text, "group" text, settings jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.invoke('configure_group', jsonb_build_object(
        'stream', stream, 'group', "group", 'changes', respool.read_settings(respool.group_rules(), settings)));
END
$$;
COMMENT ON FUNCTION respool.set_group IS 'Public. Changes a group''s settings.';
