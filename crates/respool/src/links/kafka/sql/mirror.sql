-- Links travel to a standby with their maps. That of an import goes ahead of its messages, so that
-- whatever the standby holds, it knows where in the topic to go on.

CREATE OR REPLACE FUNCTION respool.known_kafka_links(_stream text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_object_agg(uid, end_id), '{}') FROM respool.kafka_links WHERE stream_id = (respool.find_stream(_stream)).id
$$;

-- Each link with the next pages that the standby lacks. If there are more, it comes as it was after those.
CREATE OR REPLACE FUNCTION respool.export_kafka_links(_stream text, _known jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'ended', ARRAY(SELECT e FROM respool.ended_imports e WHERE stream_id = (respool.find_stream(_stream)).id),
        'known', _known, 'whole', coalesce(bool_and(rest.first_id IS NULL), true), 'links', coalesce(jsonb_agg(
        jsonb_build_object('pages', pages, 'link', to_jsonb(l) || '{"runner": null, "turn": null}' || CASE WHEN rest.first_id IS NULL THEN '{}'
            ELSE jsonb_build_object('end_id', rest.first_id, 'offsets', rest.starts, 'reached', CASE WHEN reached IS NOT NULL THEN rest.starts END) END)), '[]'))
    FROM respool.kafka_links l CROSS JOIN LATERAL (
        SELECT coalesce(jsonb_agg(p), '[]') AS pages, max(respool.page_end_id(p)) AS end_id
        FROM respool.next_pages(l, coalesce((_known ->> l.uid::text)::bigint, 0)) p) sent
    LEFT JOIN LATERAL respool.pages_from(l, sent.end_id, 1) rest ON true
    WHERE l.stream_id = (respool.find_stream(_stream)).id
$$;

-- Stores those, and says whether the links are now whole. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.import_kafka_links(_stream text, _uid uuid, _term integer, _news jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_standby(_stream, _uid, _term);
    _own jsonb := jsonb_build_object('stream_id', _copy.id);
    _one jsonb;
    _link respool.kafka_links;
BEGIN
    -- Newer ones have arrived meanwhile.
    IF respool.known_kafka_links(_stream) <> _news -> 'known' THEN
        RETURN false;
    END IF;
    DELETE FROM respool.kafka_links WHERE stream_id = _copy.id
      AND NOT jsonb_path_query_array(_news, '$.links[*].link.uid') ? uid::text;
    INSERT INTO respool.ended_imports AS old
    SELECT _copy.id, topic_id, reached FROM jsonb_populate_recordset(NULL::respool.ended_imports, _news -> 'ended')
    ON CONFLICT (stream_id, topic_id) DO UPDATE SET reached = excluded.reached WHERE old.reached <> excluded.reached;
    FOR _one IN SELECT * FROM jsonb_array_elements(_news -> 'links') LOOP
        _link := jsonb_populate_record(NULL::respool.kafka_links, _one -> 'link' || _own);
        INSERT INTO respool.kafka_links SELECT (_link).* ON CONFLICT (stream_id, direction) DO UPDATE SET
            (brokers, first_id, end_id, offsets, reached, ends, lost, seen_at, halted, term, sightings, surveyed_at,
             doubt_to, doubt_term, doubted, blind_from, blind_to, overshot_terms, overshot_to, passed) =
            (_link.brokers, _link.first_id, _link.end_id, _link.offsets, _link.reached, _link.ends, _link.lost, _link.seen_at,
             _link.halted, _link.term, _link.sightings, _link.surveyed_at, _link.doubt_to, _link.doubt_term, _link.doubted,
             _link.blind_from, _link.blind_to, _link.overshot_terms, _link.overshot_to, _link.passed);
        PERFORM respool.cut_map(_link, _link.end_id);
        INSERT INTO respool.kafka_pages
        SELECT p.* FROM jsonb_array_elements(_one -> 'pages') given, jsonb_populate_record(NULL::respool.kafka_pages, given || _own) p
        ON CONFLICT (stream_id, direction, first_id) DO UPDATE SET places = excluded.places;
    END LOOP;
    RETURN _news -> 'whole';
END
$$;

-- Before a standby is promoted: takes its links back to its last message. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.trim_kafka_links(_stream_id integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _head bigint := (respool.head_of(_stream_id)).next_id;
    _link respool.kafka_links;
BEGIN
    FOR _link IN SELECT * FROM respool.kafka_links WHERE stream_id = _stream_id AND end_id > _head LOOP
        UPDATE respool.kafka_links SET
            first_id = least(first_id, _head), end_id = _head, offsets = earlier, reached = CASE WHEN reached IS NOT NULL THEN earlier END,
            doubted = doubted * respool.span(1, _head), passed = passed * respool.span(1, _head)
        FROM (SELECT respool.offsets_at(_link, _head)) AS found (earlier) WHERE stream_id = _stream_id AND direction = _link.direction;
        PERFORM respool.cut_map(_link, _head);
    END LOOP;
END
$$;
