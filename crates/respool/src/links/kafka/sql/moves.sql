-- The record of the moves of Kafka's own groups. Kafka cannot commit together with it, so a move is written
-- first, and then confirmed or taken out.

-- The moves to and from a topic, of the groups of that name on any stream.
CREATE OR REPLACE FUNCTION respool.crossings_of(_topic_id text, _group text) RETURNS SETOF respool.moves LANGUAGE sql STABLE AS $$
    SELECT m.* FROM respool.groups g JOIN respool.moves m ON m.group_id = g.id
    WHERE g.name = _group AND m.impact #>> '{kafka,topic_id}' = _topic_id
$$;

-- Newest first: at most `_limit`, from move `_up_to` down.
CREATE OR REPLACE FUNCTION respool.kafka_history(_topic_id text, _group text, _up_to bigint, _limit integer)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'is_applied', is_applied, 'is_abandoned', NOT is_applied AND at < statement_timestamp() - interval '1 minute', 'handled', handled,
            'has_crossed_since', EXISTS (SELECT FROM respool.crossings_of(_topic_id, _group) crossing WHERE crossing.at > own.at),
            'record', impact || jsonb_build_object(
                'id', id, 'kind', kind, 'time', at, 'actor', actor, 'reason', reason, 'undoes', undoes, 'repeated', 0))
        FROM respool.kafka_moves own WHERE topic_id = _topic_id AND "group" = _group AND coalesce(id <= _up_to, true)
        ORDER BY id DESC LIMIT _limit))
$$;

CREATE OR REPLACE FUNCTION respool.begin_kafka_move(
    _topic_id text, _group text, _id bigint, _kind text, _client text, _reason text, _undoes bigint, _impact jsonb, _handled jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO respool.kafka_moves (topic_id, "group", id, kind, actor, reason, undoes, impact, handled)
    VALUES (_topic_id, _group, _id, _kind, respool.actor(_client), _reason, _undoes, _impact, respool.texts(_handled)::int8multirange[])
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        PERFORM respool.fail('move_in_progress', format('Kafka group "%s" is being moved', _group),
            'Wait for that move to end. A dead operator''s counts as over after a minute.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.end_kafka_move(_topic_id text, _group text, _id bigint, _is_applied boolean)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.kafka_moves SET is_applied = true WHERE (topic_id, "group", id) = (_topic_id, _group, _id) AND _is_applied;
    DELETE FROM respool.kafka_moves WHERE (topic_id, "group", id) = (_topic_id, _group, _id) AND NOT is_applied;
$$;

-- What the streams that are or were linked with a topic know of one of its groups: whether it is one-way, the
-- stream to which it has crossed, and that stream if it is still linked.
CREATE OR REPLACE FUNCTION respool.kafka_namesake(
    _topic_id text, _group text, OUT _is_one_way boolean, OUT _reads text, OUT _reads_linked text)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(bool_or(g.settings ->> 'effects' = 'one-way'), false)
               OR EXISTS (SELECT FROM respool.one_way_in_kafka WHERE (topic_id, "group") = (_topic_id, _group)),
           min(s.name) FILTER (WHERE g.lives_in IS NULL AND has_crossed),
           min(s.name) FILTER (WHERE g.lives_in IS NULL AND has_crossed AND l.uid IS NOT NULL)
    FROM respool.groups g JOIN respool.streams s ON s.id = g.stream_id
    LEFT JOIN respool.kafka_links l ON l.stream_id = s.id AND l.topic_id = _topic_id
    CROSS JOIN LATERAL (SELECT g.id IN (SELECT group_id FROM respool.crossings_of(_topic_id, _group))) AS own (has_crossed)
    WHERE g.name = _group AND (l.uid IS NOT NULL OR has_crossed)
$$;

-- A group's effects stay one-way in Kafka when its stream is deleted. A trigger, since mirrors delete groups too.
CREATE OR REPLACE FUNCTION respool.remember_one_way() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO respool.one_way_in_kafka
    SELECT impact #>> '{kafka,topic_id}', OLD.name FROM respool.moves WHERE group_id = OLD.id AND impact #>> '{kafka,topic_id}' IS NOT NULL
    ON CONFLICT DO NOTHING;
    RETURN OLD;
END
$$;

CREATE OR REPLACE TRIGGER remember_one_way BEFORE DELETE ON respool.groups FOR EACH ROW
WHEN (OLD.settings ->> 'effects' = 'one-way' AND OLD.lives_in IS NOT NULL)
EXECUTE FUNCTION respool.remember_one_way();
