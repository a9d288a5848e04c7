-- On which side of a link each group is live.

-- What `lives_in` says of a group that reads a topic. No stream has a name with spaces.
CREATE OR REPLACE FUNCTION respool.in_kafka(_topic text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT 'Kafka topic ' || _topic
$$;

CREATE OR REPLACE FUNCTION respool.is_in_kafka(_lives_in text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(starts_with(_lives_in, respool.in_kafka('')), false)
$$;

CREATE OR REPLACE FUNCTION respool.sightings_of(_link respool.kafka_links) RETURNS SETOF respool.sighting LANGUAGE sql IMMUTABLE AS $$
    SELECT * FROM jsonb_populate_recordset(NULL::respool.sighting, _link.sightings)
$$;

-- The home of a new group, if Kafka has one of its name on a linked topic.
CREATE OR REPLACE FUNCTION respool.home_in_kafka(_stream_id integer, _group text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT respool.in_kafka(topic) FROM respool.kafka_links l JOIN respool.streams s ON s.id = l.stream_id
    WHERE stream_id = _stream_id AND s.kind = 'log' AND EXISTS (SELECT FROM respool.sightings_of(l) WHERE "group" = _group)
    ORDER BY direction LIMIT 1
$$;

-- Whether the group is on a topic from which it is expected, so that its members wait.
CREATE OR REPLACE FUNCTION respool.is_expected_from_kafka(_group respool.groups) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM respool.kafka_links
                   WHERE stream_id = _group.stream_id AND direction = 'import' AND respool.in_kafka(topic) = _group.lives_in)
$$;

-- The group's latest move across the link. Its `offsets` are where the Kafka group stood then.
CREATE OR REPLACE FUNCTION respool.latest_crossing(_group_id integer, _link respool.kafka_links) RETURNS respool.moves LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.moves WHERE group_id = _group_id AND impact #>> '{kafka,topic_id}' = _link.topic_id ORDER BY id DESC LIMIT 1
$$;

-- Whether the group has no past here: it has been given nothing, and nobody has moved it.
CREATE OR REPLACE FUNCTION respool.is_fresh(_group respool.groups) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _group.latest_move = 0 AND NOT EXISTS (SELECT FROM respool.progress WHERE group_id = _group.id AND lowest IS NOT NULL)
        AND NOT EXISTS (SELECT FROM respool.deliveries WHERE group_id = _group.id)
$$;

-- The groups on either side of a link. One that lives here `is_in_kafka` too if that has consumed what no crossing
-- has accounted for, or has members. A survey from before the latest crossing says nothing.
CREATE OR REPLACE FUNCTION respool.sides_of(_link respool.kafka_links)
RETURNS TABLE (name text, group_id integer, is_here boolean, is_in_kafka boolean, kafka_members text[]) LANGUAGE sql STABLE AS $$
    SELECT coalesce(g.name, s."group"), g.id, g.id IS NOT NULL AND g.lives_in IS NULL,
           g.id IS NULL OR g.lives_in IS NOT NULL OR (s."group" IS NOT NULL AND (crossing.at > _link.surveyed_at) IS NOT TRUE AND (
               s.members <> '{}' OR EXISTS (
                   SELECT FROM unnest(s.offsets, respool.bigints(crossing.impact #> '{kafka,offsets}')) AS each (now, before)
                   WHERE now > coalesce(before, 0)))),
           coalesce(s.members, '{}')
    FROM (SELECT * FROM respool.groups WHERE stream_id = _link.stream_id AND coalesce(lives_in = respool.in_kafka(_link.topic), true)) g
    FULL JOIN respool.sightings_of(_link) s ON s."group" COLLATE "C" = g.name
    LEFT JOIN LATERAL respool.latest_crossing(g.id, _link) crossing ON true
$$;

CREATE OR REPLACE FUNCTION respool.groups_of_link(_link respool.kafka_links) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'group', name, 'reads', CASE WHEN NOT is_here THEN 'kafka' WHEN is_in_kafka THEN 'both' ELSE 'respool' END,
            'kafka_members', kafka_members,
            'members', (SELECT count(*) FROM respool.members m WHERE m.group_id = sides.group_id AND expires_at > statement_timestamp()))
        FROM respool.sides_of(_link) sides ORDER BY name))
$$;

-- Stores what a look at Kafka that began `_age_ms` ago has found, and returns the groups that are live on both sides.
-- Only this side can be stopped, so a one-way group is paused here. Takes the stream lock, then the link's and the groups'.
CREATE OR REPLACE FUNCTION respool.note_survey(_stream text, _uid uuid, _sightings jsonb, _ends jsonb, _age_ms bigint)
RETURNS text[] LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
    _link respool.kafka_links;
    _group respool.groups;
    _both text[] := '{}';
BEGIN
    PERFORM respool.require_primary(_copy);
    UPDATE respool.kafka_links SET
        sightings = _sightings, surveyed_at = clock_timestamp() - respool.millis(_age_ms), ends = respool.bigints(_ends)
    WHERE stream_id = _copy.id AND uid = _uid RETURNING * INTO _link;
    FOR _group IN
        SELECT * FROM respool.groups WHERE id IN (SELECT group_id FROM respool.sides_of(_link) WHERE is_here AND is_in_kafka)
          AND stop_token IS NULL AND external IS NULL AND lives_in IS NULL AND _copy.kind = 'log' ORDER BY id FOR NO KEY UPDATE
    LOOP
        IF _link.direction = 'import' AND respool.is_fresh(_group) AND (respool.head_of(_copy.id)).next_id = _copy.floor THEN
            -- It was made ahead of the import, and waits for its progress like one that is made later.
            UPDATE respool.groups SET lives_in = respool.in_kafka(_link.topic), generation = generation + 1 WHERE id = _group.id;
        ELSE
            _both := _both || _group.name;
            UPDATE respool.groups SET paused = true, generation = generation + 1
            WHERE id = _group.id AND settings ->> 'effects' = 'one-way' AND NOT paused;
        END IF;
    END LOOP;
    RETURN _both;
END
$$;
