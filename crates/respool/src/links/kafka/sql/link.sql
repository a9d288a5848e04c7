-- What imports and exports have in common. Locks are taken in the order stream, link, groups.

CREATE OR REPLACE FUNCTION respool.fail_link(_cause text, _next_step text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('link_refused', _cause, _next_step)
$$;

CREATE OR REPLACE FUNCTION respool.kafka_link_of(_stream_id integer, _direction text)
RETURNS respool.kafka_links LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.kafka_links WHERE stream_id = _stream_id AND direction = _direction
$$;

-- A fork that has only been noticed counts too, with the term that it will get.
CREATE OR REPLACE FUNCTION respool.kafka_term(_copy respool.copies) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT _copy.term + (_copy.noticed_change IS NOT NULL)::integer
$$;

-- A link as the library reads it, with what it has to know of the stream.
CREATE OR REPLACE FUNCTION respool.link_state(_link respool.kafka_links) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(_link) - 'sightings' || jsonb_build_object(
        'stream_uid', c.uid, 'stream_term', respool.kafka_term(c), 'config', to_jsonb(c.stream),
        'floor', c.floor, 'last_time', (respool.head_of(c.id)).last_time, 'time', clock_timestamp(),
        'has_pending_page', respool.map_end(_link) > _link.end_id,
        'is_running', coalesce(_link.seen_at > clock_timestamp() - interval '30 seconds' AND _link.halted IS NULL, false),
        'forked_at', (SELECT max(at) FROM (SELECT at FROM respool.forks WHERE stream_id = c.id
                                           UNION ALL SELECT at FROM respool.noticed_forks WHERE stream_id = c.id) forks),
        'awaits_recovery', c.noticed_change IS NOT NULL
            OR EXISTS (SELECT FROM respool.forks f WHERE f.stream_id = c.id AND respool.awaits_recovery(f)),
        'in_doubt', (
            SELECT jsonb_build_object('ids', respool.span(fork_id, doubt_to), 'exported', to_id - fork_id)
            FROM unnest(_link.overshot_terms, _link.overshot_to) AS overshot (term, to_id)
            JOIN (SELECT term, fork_id, doubt_to FROM respool.forks WHERE stream_id = c.id
                  UNION ALL SELECT c.term + 1, fork_id, doubt_to FROM respool.noticed_forks WHERE stream_id = c.id) forks USING (term)
            WHERE doubt_to > greatest(fork_id, _link.end_id) AND to_id > fork_id ORDER BY term DESC LIMIT 1))
    FROM respool.copy_by_id(_link.stream_id) c
$$;

CREATE OR REPLACE FUNCTION respool.link_states(_stream text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT respool.link_state(l) FROM respool.kafka_links l WHERE stream_id = (respool.find_stream(_stream)).id ORDER BY direction DESC))
$$;

-- Makes the caller the one who copies, and creates the link if need be. Only a `_runner` that `_is_new` takes
-- over from another. Takes the stream lock, so that retention cannot pass the start.
CREATE OR REPLACE FUNCTION respool.begin_link(
    _stream text, _direction text, _brokers text, _topic text, _topic_id text, _offsets jsonb, _from bigint,
    _runner bigint, _is_new boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
    _link respool.kafka_links := respool.kafka_link_of(_copy.id, _direction);
    _starts bigint[] := respool.bigints(_offsets);
    _earlier bigint[] := (SELECT reached FROM respool.ended_imports WHERE (stream_id, topic_id, 'import') = (_copy.id, _topic_id, _direction));
BEGIN
    PERFORM respool.require_primary(_copy), respool.require_writable(_copy.id), respool.notice_fork(_copy.id);
    _copy := respool.copy_by_id(_copy.id);
    IF _link.uid IS NULL THEN
        PERFORM respool.admit_link(_copy, _direction, _topic, _topic_id, _from, _is_new);
        INSERT INTO respool.kafka_links (
            stream_id, direction, brokers, topic, topic_id, first_id, end_id, offsets, reached, has_own_start, term)
        SELECT _copy.id, _direction, _brokers, _topic, _topic_id, first_id, first_id, coalesce(_earlier, _starts),
               CASE WHEN _direction = 'import' THEN coalesce(_earlier, _starts) END, _from IS NOT NULL,
               -- A lost primary may have had an import of which this copy never heard.
               coalesce((SELECT min(term) - 1 FROM respool.forks f
                         WHERE _direction = 'import' AND stream_id = _copy.id AND respool.awaits_recovery(f)),
                        CASE _direction WHEN 'import' THEN _copy.term ELSE respool.kafka_term(_copy) END)
        FROM coalesce(_from, CASE _direction WHEN 'import' THEN (respool.head_of(_copy.id)).next_id ELSE _copy.floor END) first_id;
    ELSIF _link.topic <> _topic THEN
        PERFORM respool.fail_link(format('stream "%s" has an %s already, with topic "%s"', _stream, _direction, _link.topic),
            'Name that topic, or end that link first.');
    ELSIF _link.topic_id <> _topic_id THEN
        PERFORM respool.fail_topic_replaced(_topic);
    ELSIF _link.runner <> _runner AND NOT _is_new THEN
        PERFORM respool.fail('link_taken_over', format('another process has taken over the %s of stream "%s"', _direction, _stream),
            'Run one at a time. Nothing was copied twice.');
    END IF;
    -- A partition that is added begins at 0.
    UPDATE respool.kafka_links SET
        brokers = _brokers, runner = _runner, turn = respool.new_token() / 4, seen_at = clock_timestamp(), halted = NULL,
        offsets = respool.for_partitions(offsets, cardinality(_starts)), reached = respool.for_partitions(reached, cardinality(_starts))
    WHERE stream_id = _copy.id AND direction = _direction RETURNING * INTO _link;
    RETURN respool.link_state(_link);
END
$$;

CREATE OR REPLACE FUNCTION respool.admit_link(
    _copy respool.copies, _direction text, _topic text, _topic_id text, _from bigint, _is_new boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- After a failover, it may only have been too new for the mirror.
    IF NOT _is_new AND NOT EXISTS (SELECT FROM respool.forks f WHERE stream_id = _copy.id AND respool.awaits_recovery(f)) THEN
        PERFORM respool.fail('no_link', format('the %s of stream "%s" has been ended', _direction, _copy.name),
            'If that was a mistake, begin it again.');
    ELSIF _copy.twin_id IS NOT NULL THEN
        PERFORM respool.fail_link(format('stream "%s" is in a cut-over', _copy.name), 'Retire or abort that first.');
    ELSIF EXISTS (SELECT FROM respool.kafka_links WHERE stream_id = _copy.id AND topic_id = _topic_id) THEN
        PERFORM respool.fail_link(
            format('stream "%s" and topic "%s" are linked the other way, so each message would go round for ever', _copy.name, _topic),
            'Use another topic.');
    ELSIF _from < _copy.floor THEN
        PERFORM respool.fail_expired(_copy.stream);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.fail_topic_replaced(_topic text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('topic_replaced',
        format('topic "%s" is not the one that was linked: it has been made again, or this is another cluster', _topic),
        'Check the brokers. To begin anew with this topic, end the link first.')
$$;

CREATE OR REPLACE FUNCTION respool.for_partitions(_offsets bigint[], _count integer)
RETURNS bigint[] LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT _offsets || array_fill(0::bigint, ARRAY[greatest(_count - cardinality(_offsets), 0)])
$$;

-- Locks the link for the next step of whoever took the last one. A step that arrives late is refused, and so is one
-- that follows a step which the database has lost.
CREATE OR REPLACE FUNCTION respool.take_turn(_stream text, _direction text, _turn bigint, _is_resuming boolean DEFAULT false)
RETURNS respool.kafka_links LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies;
    _link respool.kafka_links;
BEGIN
    PERFORM respool.notice_fork((respool.find_stream(_stream)).id);
    _copy := respool.find_copy(_stream);
    PERFORM respool.require_primary(_copy);
    UPDATE respool.kafka_links SET turn = turn + 1, seen_at = clock_timestamp()
    WHERE stream_id = _copy.id AND direction = _direction AND turn = _turn AND (_is_resuming OR term = respool.kafka_term(_copy))
    RETURNING * INTO _link;
    IF NOT FOUND THEN
        PERFORM respool.fail('stream_changed', format('the %s of stream "%s" has changed', _direction, _stream), 'Start it again.');
    END IF;
    RETURN _link;
END
$$;

-- A step that changes nothing, and shows that the copier is alive.
CREATE OR REPLACE FUNCTION respool.keep_link(_stream text, _direction text, _turn bigint) RETURNS void LANGUAGE sql AS $$
    SELECT FROM respool.take_turn(_stream, _direction, _turn)
$$;

CREATE OR REPLACE FUNCTION respool.note_halt(_stream text, _direction text, _runner bigint, _cause text)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.kafka_links SET halted = _cause
    WHERE stream_id = (respool.find_stream(_stream)).id AND direction = _direction AND (runner = _runner OR _runner IS NULL)
$$;

-- Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.end_link(_stream text, _uid uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
BEGIN
    PERFORM respool.require_primary(_copy);
    WITH ended AS (DELETE FROM respool.kafka_links WHERE stream_id = _copy.id AND uid = _uid RETURNING *)
    INSERT INTO respool.ended_imports SELECT stream_id, topic_id, reached FROM ended WHERE direction = 'import'
    ON CONFLICT (stream_id, topic_id) DO UPDATE SET reached = excluded.reached;
    -- Members that wait for their group learn that it will not come.
    UPDATE respool.groups SET generation = generation + 1 WHERE id IN (
        SELECT id FROM respool.groups WHERE stream_id = _copy.id AND respool.is_in_kafka(lives_in) ORDER BY id FOR NO KEY UPDATE);
END
$$;

-- For a stream's status and a checkup.
CREATE OR REPLACE FUNCTION respool.describe_kafka_links(_stream_id integer, _head bigint)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'direction', direction, 'brokers', brokers, 'topic', topic, 'last_seen', seen_at, 'halted', halted, 'lost', lost,
            'surveyed_at', surveyed_at, 'groups', respool.groups_of_link(l),
            'awaits_delayed', direction = 'export' AND EXISTS (SELECT FROM respool.delayed WHERE stream_id = _stream_id AND due_at IS NOT NULL),
            'lag', CASE direction WHEN 'export' THEN greatest(_head - end_id, 0) ELSE (
                SELECT coalesce(sum(greatest(ends - coalesce(reached, 0), 0)), 0) FROM unnest(l.ends, l.reached) AS each (ends, reached)) END)
        FROM respool.kafka_links l WHERE stream_id = _stream_id ORDER BY direction DESC))
$$;

CREATE OR REPLACE FUNCTION respool.kafka_status(_stream text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT respool.describe_kafka_links(s.id, (respool.head_of(s.id)).next_id) FROM respool.find_stream(_stream) s
$$;
CALL respool.allow('kafka_status', '{consumer}');
