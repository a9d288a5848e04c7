-- Opening, closing and ending a window. Each function takes the lock of both streams, and can be
-- called again after a crash.

CREATE OR REPLACE FUNCTION respool.find_window(_stream text)
RETURNS respool.windows LANGUAGE plpgsql STABLE AS $$
DECLARE
    _id integer := (respool.find_stream(_stream)).id;
    _window respool.windows := respool.window_of(_id);
BEGIN
    IF _window.old_id IS DISTINCT FROM _id THEN
        PERFORM respool.fail('no_window', format('no cut-over replaces stream "%s"', _stream),
            coalesce((SELECT format('Name the old stream, "%s".', name) FROM respool.streams WHERE id = _window.old_id),
                'Open a window first.'));
    END IF;
    RETURN _window;
END
$$;

CREATE OR REPLACE FUNCTION respool.lock_window(_stream text)
RETURNS respool.windows LANGUAGE plpgsql AS $$
DECLARE
    _old respool.copies := respool.lock_copy(_stream);
BEGIN
    PERFORM respool.require_primary(_old);
    RETURN respool.find_window(_stream);
END
$$;

CREATE OR REPLACE FUNCTION respool.fail_window(_cause text, _next_step text)
RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('window_refused', _cause, _next_step)
$$;

-- A function from json, jsonb, text or bytea to the same, by a name that needs no search path.
-- What it makes has the payload version `_version`, or none.
CREATE OR REPLACE FUNCTION respool.find_conversion(_name text, _version integer) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    _found jsonb;
BEGIN
    IF _name IS NULL THEN
        PERFORM respool.fail('invalid_setting', 'only a conversion gives its messages another payload version', 'Name its function too.')
        WHERE _version IS NOT NULL;
        RETURN NULL;
    END IF;
    BEGIN
        SELECT jsonb_build_object('name', format('%I.%I', n.nspname, p.proname), 'type', t.name) INTO _found
        FROM unnest(ARRAY['jsonb', 'json', 'text', 'bytea']) WITH ORDINALITY AS t (name, choice)
        JOIN pg_proc p ON p.oid = to_regprocedure(format('%s(%s)', _name, t.name))
        JOIN pg_namespace n ON n.oid = p.pronamespace
        WHERE p.prokind = 'f' AND NOT p.proretset AND n.oid <> pg_my_temp_schema()
          AND p.prorettype = ANY (CASE t.name WHEN 'bytea' THEN '{bytea}' ELSE '{jsonb,json,text}' END::regtype[])
        ORDER BY choice LIMIT 1;
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR feature_not_supported THEN
        NULL;
    END;
    IF _found IS NULL THEN
        PERFORM respool.fail('invalid_setting', format('there is no function %s that converts a payload', _name),
            'It takes one jsonb, json or text and returns one of them, or takes and returns bytea.');
    ELSIF NOT EXISTS (SELECT FROM respool.trusted_conversion(_found)) THEN
        PERFORM respool.fail('permission_denied',
            format('function %s would run as the schema''s owner, who does not own it', _name),
            'Have that role create it.');
    END IF;
    RETURN _found || jsonb_strip_nulls(jsonb_build_object('version', _version));
END
$$;

-- No move brings a queue's group to the new queue, so its successor takes being one-way from it.
CREATE OR REPLACE FUNCTION respool.inherit_effects(_stream_id integer, _settings jsonb)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN EXISTS (
        SELECT FROM respool.windows w JOIN respool.groups g ON g.stream_id = w.old_id
        WHERE w.new_id = _stream_id AND w.mode = 'queue' AND g.settings ->> 'effects' = 'one-way')
    THEN _settings || '{"effects": "one-way"}' ELSE _settings END
$$;

-- Gives the new stream the old one's value of each setting that nobody has chosen for it. If it has
-- older messages of its own, its retention stays, since opening must remove nothing.
CREATE OR REPLACE FUNCTION respool.inherit_settings(_old respool.streams, _new respool.streams)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.store_settings(_new.id, jsonb_populate_record(_new, jsonb_object_agg(key, value)))
    FROM jsonb_each(to_jsonb(_old))
    WHERE key = ANY (_new.unchosen) AND NOT (
        key IN ('retention_ms', 'retention_bytes', 'allow_drop_past_committed', 'compact')
        AND (respool.time_of(_new, _new.floor) < coalesce(respool.time_of(_old, _old.floor), 'infinity')) IS TRUE)
    HAVING count(*) > 0
$$;

CREATE OR REPLACE FUNCTION respool.open_window(
    _stream text, _new text, _backfill boolean, _unpaired boolean, _convert text, _convert_back text,
    _version integer, _version_back integer)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _old respool.copies;
    _to respool.copies;
    _wanted respool.windows;
    _window respool.windows;
    _head respool.heads;
    _new_head respool.heads;
    _group respool.groups;
BEGIN
    PERFORM FROM respool.streams WHERE name IN (_stream, _new) ORDER BY id FOR NO KEY UPDATE;
    _old := respool.find_copy(_stream);
    _to := respool.find_copy(_new);
    PERFORM respool.require_primary(_old), respool.require_primary(_to);
    _wanted.mode := CASE WHEN _unpaired THEN 'unpaired' WHEN _old.kind = 'queue' THEN 'queue' ELSE 'paired' END;
    _wanted.convert := respool.find_conversion(_convert, _version);
    _wanted.convert_back := respool.find_conversion(_convert_back, _version_back);
    IF _old.id = _to.id OR _old.kind <> _to.kind THEN
        PERFORM respool.fail('invalid_setting', 'a replacement is another stream of the same kind',
            'Create one.');
    ELSIF (_backfill AND _wanted.mode <> 'paired') OR (_unpaired AND (_convert IS NOT NULL OR _old.kind = 'queue'))
        OR (_convert IS NULL AND _convert_back IS NOT NULL)
    THEN
        PERFORM respool.fail('invalid_setting', 'those options do not go together',
            'A queue is never backfilled or unpaired, an unpaired window takes no other option, and a conversion back needs a conversion.');
    END IF;

    _window := respool.window_of(_old.id);
    IF (_window.old_id, _window.new_id, _window.mode, _window.state, _window.convert, _window.convert_back)
        IS NOT DISTINCT FROM (_old.id, _to.id, _wanted.mode, 'open', _wanted.convert, _wanted.convert_back)
    THEN
        IF _backfill AND _old.floor < _to.floor AND respool.has_begun_to_expire(_to.id) THEN
            PERFORM respool.fail_window(
                format('retention has removed messages from "%s", so older ones cannot be added', _new),
                'Go on without a backfill, or abort and begin again with a new stream.');
        END IF;
        UPDATE respool.windows SET backfilling = true
        WHERE old_id = _old.id AND _backfill AND _old.floor < _to.floor;
        UPDATE respool.groups SET generation = generation + 1 WHERE id IN (
            SELECT id FROM respool.groups g WHERE stream_id = _to.id AND respool.awaits_history(g)
            ORDER BY id FOR NO KEY UPDATE);
        RETURN;
    END IF;
    _head := respool.head_of(_old.id);
    _new_head := respool.head_of(_to.id);
    IF (_window.old_id, _window.new_id) = (_old.id, _to.id) THEN
        PERFORM respool.fail_window(
            format('the window from "%s" to "%s" exists already, and is closed or has other options', _stream, _new),
            'Give the same options to resume its backfill.');
    ELSIF _old.twin_id IS NOT NULL OR _to.twin_id IS NOT NULL THEN
        PERFORM respool.fail_window(
            format('"%s" is in another cut-over already', CASE WHEN _old.twin_id IS NULL THEN _new ELSE _stream END),
            'Retire or abort that one first.');
    ELSIF EXISTS (SELECT FROM respool.kafka_links WHERE stream_id IN (_old.id, _to.id)) THEN
        PERFORM respool.fail_window('one of the two streams is linked with Kafka', 'End that link first.');
    ELSIF respool.is_erasing(_old.id) THEN
        PERFORM respool.fail_window(format('a key is being erased from "%s"', _stream), 'Let that end, and open the window then.');
    ELSIF _wanted.mode = 'paired' AND _new_head.next_id > 1 THEN
        PERFORM respool.fail_window(format('"%s" has had messages, so its ids cannot match', _new),
            'Use a new stream. If the application writes both by itself, open the window unpaired.');
    END IF;
    PERFORM respool.require_writable(_old.id), respool.require_writable(_to.id);
    PERFORM respool.inherit_settings(_old.stream, _to.stream);

    INSERT INTO respool.windows (old_id, new_id, mode, state, convert, convert_back, start_id, backfilling)
    VALUES (_old.id, _to.id, _wanted.mode, 'open', _wanted.convert, _wanted.convert_back, _head.next_id,
            _backfill AND _old.floor < _head.next_id);
    IF _wanted.mode <> 'unpaired' THEN
        UPDATE respool.streams SET key_space = coalesce(_old.key_space, _old.id) WHERE id = _to.id;
    END IF;
    IF _wanted.mode = 'paired' THEN
        _new_head.next_id := _head.next_id;
        _new_head.last_time := _head.last_time;
        PERFORM respool.begin_at(_to.id, _head.next_id, _head.last_time), respool.begin_storage(_new_head);
    END IF;
    -- Neither hint says anything of the other inbox.
    _head.hint_server := NULL;
    _new_head.hint_server := NULL;
    PERFORM respool.save_head(_head, NULL), respool.save_head(_new_head, NULL);

    FOR _group IN SELECT * FROM respool.groups WHERE stream_id = _to.id ORDER BY id FOR NO KEY UPDATE LOOP
        PERFORM respool.place_share(_group, share, _head.next_id)
        FROM generate_series(0, _to.shares - 1) share WHERE _wanted.mode = 'paired' AND _group.external IS NULL;
        -- The old stream's history lies before a start that was not `earliest`.
        PERFORM respool.mark_done(_group.id, share, respool.span(1, _head.next_id))
        FROM generate_series(0, _to.shares - 1) share
        WHERE _wanted.mode = 'paired' AND _group.earliest_id IS NULL AND respool.home_elsewhere(_to.id, _group.name) IS NULL;
        UPDATE respool.groups
        SET lives_in = CASE WHEN external IS NULL THEN respool.home_elsewhere(_to.id, name) END,
            settings = respool.inherit_effects(_to.id, settings),
            earliest_id = CASE WHEN _wanted.mode = 'paired' AND earliest_id IS NOT NULL THEN _head.next_id END,
            generation = generation + 1
        WHERE id = _group.id;
    END LOOP;
END
$$;

-- Makes `_id` a stream's oldest: whatever came before, up to `_time`, counts as expired.
CREATE OR REPLACE FUNCTION respool.begin_at(_stream_id integer, _id bigint, _time timestamptz)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.streams
    SET floor = _id, expired_ids = array_fill(_id - 1, ARRAY[shares]), expired_time = _time
    WHERE id = _stream_id;
    UPDATE respool.replacements SET begun_at = _id WHERE stream_id = _stream_id;
$$;

-- The other stream of the window, if a group of this name is live there. A queue's may be on both.
CREATE OR REPLACE FUNCTION respool.home_elsewhere(_stream_id integer, _group text)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT twin.name FROM respool.copies s JOIN respool.copies twin ON twin.id = s.twin_id
    JOIN respool.groups g ON g.stream_id = twin.id AND g.name = _group
    WHERE s.id = _stream_id AND s.kind = 'log' AND g.lives_in IS NULL AND g.external IS NULL
$$;

-- The first half of a close ('closing') or an abort ('aborting'): the stream that is given up
-- refuses producers from now on. 'open' takes that back. Returns that stream's name.
CREATE OR REPLACE FUNCTION respool.seal_window(_stream text, _state text, _force boolean, _recent_ms bigint)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _window respool.windows := respool.lock_window(_stream);
    _gone respool.copies := respool.copy_by_id(
        CASE WHEN 'aborting' IN (_state, _window.state) THEN _window.new_id ELSE _window.old_id END);
    _kept respool.copies := respool.copy_by_id(_gone.twin_id);
    _blockers text;
BEGIN
    IF _window.state = _state OR (_window.state = 'closed' AND _state <> 'aborting') THEN
        RETURN _gone.name;
    ELSIF _state <> 'open' AND _window.state <> 'open' THEN
        PERFORM respool.fail_window(format('the window of "%s" is %s', _stream, _window.state),
            'Reopen it first.');
    ELSIF _state <> 'open' THEN
        _blockers := respool.blockers(_window, _state, _force, _recent_ms);
        IF _blockers IS NOT NULL THEN
            PERFORM respool.fail_window(_blockers, 'Follow the next step in its status.');
        END IF;
    END IF;
    UPDATE respool.windows SET state = _state WHERE old_id = _window.old_id;
    UPDATE respool.replacements SET replaced_by = CASE WHEN _state <> 'open' THEN _kept.name END WHERE stream_id = _gone.id;
    RETURN _gone.name;
END
$$;

-- What stands in the way of 'closing' or 'aborting', in words; NULL if nothing does.
CREATE OR REPLACE FUNCTION respool.blockers(
    _window respool.windows, _state text, _force boolean, _recent_ms bigint)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT nullif(concat_ws('; ',
        (SELECT format('groups still read "%s": %s', s.name, string_agg(g.name, ', ' ORDER BY g.name))
         FROM respool.groups g
         WHERE g.stream_id = s.id AND g.lives_in IS NULL AND _window.mode <> 'queue'
           -- Not even force leaves a group behind that has a place to go back to.
           AND (NOT _force OR (_state = 'aborting' AND EXISTS (
               SELECT FROM respool.groups WHERE stream_id = s.twin_id AND name = g.name)))
         HAVING count(*) > 0),
        (SELECT format('"%s" has had writers in the last %s seconds: %s', s.name, _recent_ms / 1000.0::float8,
                    string_agg(DISTINCT who, '; '))
         FROM respool.uses WHERE stream_id = s.id AND kind = 'write' AND NOT _force
           AND at > statement_timestamp() - respool.millis(_recent_ms)
         HAVING count(*) > 0),
        CASE WHEN _window.mode = 'queue' AND _state = 'aborting' AND NOT _force
              AND respool.queue_before(s.id) IS NOT NULL AND respool.has_keyed_work(s.stream)
             THEN 'both queues have jobs with keys, which would lose their order' END,
        CASE WHEN _window.backfilling AND _state = 'closing' AND NOT _force THEN 'the backfill has not ended' END), '')
    FROM respool.copy_by_id(CASE _state WHEN 'aborting' THEN _window.new_id ELSE _window.old_id END) s
$$;

-- The second half, once the transactions that had produced have ended and been drained.
CREATE OR REPLACE FUNCTION respool.end_publication(_stream text, _state text, _quiet_ms bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _window respool.windows := respool.lock_window(_stream);
    _old respool.streams := respool.stream_by_id(_window.old_id);
BEGIN
    IF _window.state = 'closed' AND _state = 'closing' THEN
        UPDATE respool.windows SET quiet_ms = _quiet_ms WHERE old_id = _window.old_id;
        RETURN;
    ELSIF _window.state <> _state THEN
        PERFORM respool.fail_window(format('the window of "%s" is %s by now', _stream, _window.state),
            'Follow the next step in its status.');
    END IF;
    WHILE NOT (respool.drain_piece(_old))._complete LOOP
    END LOOP;
    PERFORM respool.end_backfill(_window);
    IF _state = 'closing' THEN
        UPDATE respool.windows SET state = 'closed', closed_at = clock_timestamp(), quiet_ms = _quiet_ms
        WHERE old_id = _window.old_id;
    ELSE
        WHILE _window.mode <> 'unpaired' AND respool.hand_delays_over(_window, _window.new_id, 'infinity') LOOP
        END LOOP;
        PERFORM respool.drop_group(g) FROM respool.groups g WHERE g.stream_id = _old.id AND g.lives_in IS NOT NULL;
        PERFORM respool.drop_window(_window);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.drop_window(_window respool.windows) RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.windows WHERE old_id = _window.old_id;
    DELETE FROM respool.uses WHERE stream_id IN (_window.old_id, _window.new_id);
    DELETE FROM respool.rejects WHERE stream_id IN (_window.old_id, _window.new_id);
    -- Members that waited for a move now learn that none is coming.
    UPDATE respool.groups SET generation = generation + 1
    WHERE stream_id = _window.new_id AND lives_in IS NOT NULL;
$$;

-- Whether a reconcile still needs the old stream's record of a fork. The new stream has its own
-- record of one that came during a paired window, but not of the groups that it placed on the old.
CREATE OR REPLACE FUNCTION respool.needs_old_forks(_window respool.windows) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM respool.forks f WHERE stream_id = _window.old_id AND respool.awaits_recovery(f)
          AND (NOT (_window.mode = 'paired' AND _window.opened_at < at) OR EXISTS (
              SELECT FROM respool.groups g JOIN respool.moves m ON m.group_id = g.id
              WHERE g.stream_id = f.stream_id AND m.kind = 'failover' AND m.term = f.term)))
$$;

-- Why the old stream cannot be retired yet, in words; NULL if it can.
CREATE OR REPLACE FUNCTION respool.retire_blocker(_window respool.windows, _accept_loss boolean)
RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN _window.state <> 'closed' THEN 'the window has not been closed'
        WHEN groups IS NOT NULL THEN format('groups still read "%s": %s', s.name, groups)
        WHEN statement_timestamp() < quiet_until THEN
            format('the quiet period lasts until %s, counted from the close or the last read', to_jsonb(quiet_until) #>> '{}')
        WHEN only_old > 0 AND NOT _accept_loss THEN
            format('%s messages are only in "%s"; retiring it needs their loss accepted', only_old, s.name)
        WHEN NOT _accept_loss AND respool.needs_old_forks(_window) THEN
            format('a failover may have stranded messages of "%s"; recover them from the old primary, '
                   'or accept their loss', s.name)
        END
    FROM respool.stream_by_id(_window.old_id) s, respool.quiet_until(_window) quiet_until,
         respool.only_in_old(_window) only_old, LATERAL (
             SELECT string_agg(name, ', ' ORDER BY name) FROM respool.groups
             WHERE stream_id = s.id AND lives_in IS NULL AND _window.mode <> 'queue') AS still (groups)
$$;

CREATE OR REPLACE FUNCTION respool.retire(_stream text, _accept_loss boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _window respool.windows := respool.lock_window(_stream);
    _old respool.copies := respool.copy_by_id(_window.old_id);
    _blocker text := respool.retire_blocker(_window, _accept_loss);
BEGIN
    IF _blocker IS NOT NULL THEN
        PERFORM respool.fail_window(_blocker, 'Follow the next step in its status.');
    END IF;
    WHILE respool.hand_delays_to_new(_stream) LOOP
    END LOOP;
    -- A fork in an open window is the new stream's too. Any other goes with this stream.
    PERFORM respool.give_up_fork(_stream, term) FROM respool.forks
    WHERE stream_id = _window.old_id AND state = 'open' AND at < _window.opened_at;
    PERFORM respool.drop_window(_window);
    PERFORM respool.delete_stream(_stream, _accept_loss => true);
    INSERT INTO respool.retired (name, replaced_by, uid, term)
    SELECT _stream, name, _old.uid, _old.term FROM respool.copy_by_id(_window.new_id);
    UPDATE respool.retired SET replaced_by = (respool.copy_by_id(_window.new_id)).name WHERE replaced_by = _stream;
END
$$;
