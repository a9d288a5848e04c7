-- Creates a group at `_start` (NULL for the earliest message) unless it exists, and returns the
-- stored settings either way. Takes the stream lock, so that retention cannot pass the start.
CREATE OR REPLACE FUNCTION respool.add_group(
    _stream text, _group text, _settings jsonb, _start bigint, _client text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
    _new respool.groups;
    _rival text;
    _external jsonb := _settings -> 'external';
    _earliest bigint[] := respool.readable_from(_log);
    _starts bigint[];
BEGIN
    SELECT * INTO _new FROM respool.groups WHERE stream_id = _log.id AND name = _group;
    IF FOUND THEN
        RETURN jsonb_build_object('created', false, 'config', _new.settings);
    END IF;
    PERFORM respool.admit_change(_log.id);
    PERFORM respool.refuse_subjects(_log, _settings);
    SELECT name INTO _rival FROM respool.groups WHERE stream_id = _log.id AND _log.kind = 'queue';
    IF FOUND THEN
        PERFORM respool.fail('queue_has_group',
            format('"%s" is a queue, and its one group is "%s"', _stream, _rival),
            'Join that group; a stream that is not a queue can have many.');
    END IF;
    IF _start < _log.floor THEN
        PERFORM respool.fail_expired(_log);
    END IF;

    INSERT INTO respool.groups (stream_id, name, settings, external)
    VALUES (_log.id, _group, _settings, _external) RETURNING * INTO _new;
    _new := respool.admit_group(_new, _starts_at_earliest => _start IS NULL);
    -- Whoever chose the start has decided that nothing before it has an effect.
    INSERT INTO respool.leases (group_id, share, token, done)
    SELECT _new.id, share, respool.new_token(), respool.span(1, _start)
    FROM generate_series(0, _log.shares - 1) share;
    INSERT INTO respool.former_subjects
    SELECT _new.id, share, 0, NULL, '{}', done, '{}' FROM respool.leases
    WHERE group_id = _new.id AND _start > 1 AND respool.filter_of_group(_new) IS NOT NULL;
    _starts := CASE WHEN _external IS NOT NULL THEN respool.read_external(_log, _new)
                    ELSE ARRAY(SELECT greatest(_start, lowest) FROM unnest(_earliest) lowest) END;
    PERFORM respool.place_share(_new, share, _starts[share + 1])
    FROM generate_series(0, _log.shares - 1) share;
    PERFORM respool.doubt_first_group(_new) WHERE _log.kind = 'queue'
        AND NOT EXISTS (SELECT FROM respool.left_places WHERE stream_id = _log.id AND done IS NOT NULL);
    PERFORM respool.adopt_jobs(_log, _new) WHERE _log.kind = 'queue' AND _external IS NULL;

    -- A start that passes over messages is a decision like any other, and so is recorded.
    INSERT INTO respool.moves (group_id, id, kind, actor, impact)
    SELECT _new.id, 1, 'start', respool.actor(_client), respool.passed_over(_log, shares)
    FROM (SELECT jsonb_agg(jsonb_build_object(
                     'share', share, 'from', _earliest[share + 1], 'to', _starts[share + 1],
                     'skip', m.count, 'first_id', m.first_id, 'last_id', m.last_id))
          FROM generate_series(0, _log.shares - 1) share, respool.measure_for(
              _new, share, respool.span(_earliest[share + 1], _starts[share + 1])) m
          HAVING sum(m.count) > 0 AND _external IS NULL AND respool.is_live(_new)) AS passed (shares);
    RETURN jsonb_build_object('created', true, 'config', _new.settings);
END
$$;

-- The same for a consumer. The owner's rights must not reach a table that the caller names.
CREATE OR REPLACE FUNCTION respool.register_group(_stream text, _group text, _settings jsonb, _start bigint, _client text)
RETURNS jsonb LANGUAGE sql AS $$
    SELECT respool.add_group(_stream, _group, _settings - 'external', _start, _client)
$$;
CALL respool.allow('register_group', '{consumer}');
