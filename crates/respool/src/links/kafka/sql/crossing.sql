-- Moving a group between a stream and a topic.

-- The group's place, wherever it lives; NULL if the stream has no such group. Locks it, briefly.
CREATE OR REPLACE FUNCTION respool.capture_crossing(_stream text, _group text, _direction text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _stream_id integer := (respool.find_stream(_stream)).id;
    _found respool.groups;
BEGIN
    PERFORM respool.admit_change(_stream_id);
    IF NOT EXISTS (SELECT FROM respool.groups WHERE stream_id = _stream_id AND name = _group) THEN
        RETURN NULL;
    END IF;
    _found := respool.refresh_group(_stream, _group);
    RETURN jsonb_build_object(
        'facts', respool.facts_of(_found, NULL), 'is_fresh', respool.is_fresh(_found),
        'crossed_at', (respool.latest_crossing(_found.id, respool.kafka_link_of(_stream_id, _direction))).impact #> '{kafka,offsets}');
END
$$;

-- The ids that a group which is in Kafka may have run all the same: it can have come in on a primary that was then
-- lost. Its offsets in Kafka would not show that.
CREATE OR REPLACE FUNCTION respool.within_lost_reach(_stream text, _group text, _direction text)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT coalesce((
        SELECT range_agg(ids) FROM (
            SELECT at, respool.span(1, doubt_to) + coalesce(recovered_as, '{}') FROM respool.forks WHERE stream_id = s.id AND kind <> 'planned'
            UNION ALL SELECT at, respool.span(1, doubt_to) FROM respool.noticed_forks WHERE stream_id = s.id
        ) AS lost (at, reach), unnest(reach + l.doubted) ids
        WHERE at > ALL (SELECT m.at FROM respool.crossings_of(l.topic_id, _group) m
                        JOIN respool.groups g ON g.id = m.group_id WHERE g.stream_id = s.id)), '{}')
    FROM respool.find_stream(_stream) s, respool.kafka_link_of(s.id, _direction) l
$$;

-- As `ids_by_share`, but only what a reader with `_subjects` is given.
CREATE OR REPLACE FUNCTION respool.visible_by_share(_stream text, _ids int8multirange, _subjects jsonb)
RETURNS jsonb LANGUAGE sql STABLE SET jit = off AS $$
    SELECT coalesce(jsonb_object_agg(share, ids), '{}') FROM (
        SELECT c.share, array_agg(c.first_id + o) AS ids
        FROM respool.find_stream(_stream) s, respool.filter_of(respool.texts(_subjects)) filter, respool.chunks_in(s, _ids) c,
             unnest(respool.visible_offsets(s.id, c.first_id, c.offsets, c.labels, filter)) o
        WHERE c.first_id + o <@ _ids GROUP BY c.share) shares
$$;

-- Creates a group that is still in Kafka, unless it exists. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.add_awaited_group(_stream text, _group text, _settings jsonb, _topic text, _client text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _is_new boolean := respool.add_group(_stream, _group, _settings, NULL, _client) -> 'created';
BEGIN
    UPDATE respool.groups SET lives_in = respool.in_kafka(_topic)
    WHERE _is_new AND stream_id = (respool.find_stream(_stream)).id AND name = _group;
END
$$;

-- Applies a crossing under the stop `_token`. Each of `_shares` is as for `write_move`, and may name the ids that the
-- group has `consumed` in Kafka, and those that become `uncertain`. `_topic` is where it goes, or NULL if it comes here.
-- Locks the stream, then the group.
CREATE OR REPLACE FUNCTION respool.apply_crossing(
    _stream text, _group text, _token bigint, _latest_move bigint, _mark jsonb, _client text, _reason text,
    _impact jsonb, _shares jsonb, _topic text, _pause boolean)
RETURNS bigint LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
    _found respool.groups := respool.lock_group(_stream, _group);
    _move bigint;
BEGIN
    IF _topic IS NULL AND EXISTS (SELECT FROM jsonb_to_recordset(_shares) AS given (share integer, "to" bigint)
                                  WHERE "to" <= _log.expired_ids[share + 1])
    THEN
        PERFORM respool.fail_expired(_log);
    END IF;
    -- The start of a group that was only made to wait has decided nothing.
    IF _topic IS NULL AND respool.is_fresh(_found) THEN
        UPDATE respool.leases SET done = '{}' WHERE group_id = _found.id;
        DELETE FROM respool.former_subjects WHERE group_id = _found.id;
    END IF;
    _shares := (SELECT jsonb_agg(given || jsonb_build_object('allowed', respool.allowed_so_far(_found, p) + CASE
                    WHEN _found.settings ->> 'effects' = 'one-way' THEN '{}'
                    ELSE (given ->> 'consumed')::int8multirange + (given ->> 'uncertain')::int8multirange END) ORDER BY l.share)
                FROM respool.leases l, respool.place_of(l) p, LATERAL (SELECT _shares -> l.share) AS own (given) WHERE l.group_id = _found.id);
    UPDATE respool.leases l SET
        handled = handled + consumed, done = done + consumed, interrupted = interrupted + uncertain - consumed, doubted = doubted - consumed
    FROM jsonb_to_recordset(_shares) AS given (share integer, consumed int8multirange, uncertain int8multirange)
    WHERE l.group_id = _found.id AND l.share = given.share;

    UPDATE respool.groups SET lives_in = NULL WHERE id = _found.id;
    _move := respool.apply_move(
        _stream, _group, _token, _latest_move, _mark, 'cutover', _client, _reason, NULL, _impact, _shares, _pause, NULL, NULL);
    UPDATE respool.groups SET lives_in = respool.in_kafka(_topic) WHERE id = _found.id;
    -- No undo reaches across it, so retention keeps nothing for one.
    UPDATE respool.moves SET hold_until = NULL WHERE group_id = _found.id AND hold_until IS NOT NULL;
    RETURN _move;
END
$$;
