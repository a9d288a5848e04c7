-- The map between a link's ids and its offsets. The migration describes a page.

CREATE OR REPLACE FUNCTION respool.page_end_id(_page respool.kafka_pages) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT _page.first_id + length(_page.places) / 10
$$;

-- The last page that begins below `_id`.
CREATE OR REPLACE FUNCTION respool.page_below(_link respool.kafka_links, _id bigint)
RETURNS respool.kafka_pages LANGUAGE sql STABLE SET enable_sort = off AS $$
    SELECT * FROM respool.kafka_pages WHERE stream_id = _link.stream_id AND direction = _link.direction AND first_id < _id
    ORDER BY first_id DESC LIMIT 1
$$;

CREATE OR REPLACE FUNCTION respool.map_end(_link respool.kafka_links) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(respool.page_end_id(respool.page_below(_link, 9223372036854775807)), _link.first_id)
$$;

-- Up to `_limit` pages from the one that holds `_from` on, as far as the link has dealt with them.
CREATE OR REPLACE FUNCTION respool.pages_from(_link respool.kafka_links, _from bigint, _limit integer)
RETURNS SETOF respool.kafka_pages LANGUAGE sql STABLE SET enable_sort = off AS $$
    SELECT stream_id, direction, first_id, starts, substr(places, 1, least(_link.end_id - first_id, length(places))::integer * 10)
    FROM respool.kafka_pages p WHERE stream_id = _link.stream_id AND direction = _link.direction
      AND first_id >= coalesce((respool.page_below(_link, _from + 1)).first_id, 0) AND first_id < _link.end_id
      AND respool.page_end_id(p) > _from AND _from < _link.end_id
    ORDER BY first_id LIMIT _limit
$$;

-- The first of those, about 2 MiB of them.
CREATE OR REPLACE FUNCTION respool.next_pages(_link respool.kafka_links, _from bigint)
RETURNS SETOF respool.kafka_pages LANGUAGE plpgsql STABLE AS $$
DECLARE
    _budget integer := 2 << 20;
    _pages respool.kafka_pages[];
BEGIN
    WHILE _budget > 0 LOOP
        _pages := ARRAY(SELECT p FROM respool.pages_from(_link, _from, 16) p);
        EXIT WHEN _pages = '{}';
        RETURN QUERY SELECT * FROM unnest(_pages);
        _budget := _budget - (SELECT sum(length(places) + 8 * cardinality(starts) + 100) FROM unnest(_pages));
        _from := respool.page_end_id(_pages[cardinality(_pages)]);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION respool.read_map(_stream text, _direction text, _from bigint) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object('first_id', first_id, 'places', encode(places, 'hex'))
        FROM respool.next_pages(respool.kafka_link_of((respool.find_stream(_stream)).id, _direction), _from)))
$$;

-- A page's records.
CREATE OR REPLACE FUNCTION respool.places_in(_page respool.kafka_pages)
RETURNS TABLE (id bigint, partition integer, "offset" bigint) LANGUAGE sql IMMUTABLE AS $$
    SELECT * FROM (
        SELECT _page.first_id + n, get_byte(bytes, n * 10) * 256 + get_byte(bytes, n * 10 + 1),
               ('x' || encode(substr(bytes, n * 10 + 3, 8), 'hex'))::bit(64)::bigint
        FROM (SELECT _page.places || '' OFFSET 0) AS unpacked (bytes), generate_series(0, length(bytes) / 10 - 1) n
    ) AS each (id, partition, "offset") WHERE partition < 65535
$$;

-- What the link's `offsets` were when it had dealt with the ids below `_id`.
CREATE OR REPLACE FUNCTION respool.offsets_at(_link respool.kafka_links, _id bigint) RETURNS bigint[] LANGUAGE sql STABLE AS $$
    SELECT coalesce((
        SELECT array_agg(coalesce(last + 1, start) ORDER BY n)
        FROM respool.pages_from(_link, _id, 1) p,
             unnest(respool.for_partitions(p.starts, cardinality(_link.offsets))) WITH ORDINALITY AS given (start, n)
             LEFT JOIN LATERAL (SELECT partition, max("offset") AS last FROM respool.places_in(p) WHERE id < _id GROUP BY 1) copied
                 ON partition = n - 1), _link.offsets)
$$;

-- The id before which every record lies below `_offsets`, the ids that have records before that, and the
-- offsets at which the map begins.
CREATE OR REPLACE FUNCTION respool.map_below(_stream text, _direction text, _offsets jsonb,
    OUT _end_id bigint, OUT _ids int8multirange, OUT _begins bigint[])
LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
DECLARE
    _link respool.kafka_links := respool.kafka_link_of((respool.find_stream(_stream)).id, _direction);
    _bounds bigint[] := respool.bigints(_offsets);
BEGIN
    _end_id := coalesce((
        SELECT first_id FROM respool.kafka_pages
        WHERE stream_id = _link.stream_id AND direction = _direction AND first_id < _link.end_id
          AND NOT EXISTS (SELECT FROM unnest(starts, _bounds) AS each (start, bound) WHERE start > bound)
        ORDER BY first_id DESC LIMIT 1), _link.first_id);
    SELECT coalesce(range_agg(int8range(first_id, respool.page_end_id(p))), '{}') INTO _ids FROM respool.kafka_pages p
    WHERE stream_id = _link.stream_id AND direction = _direction AND first_id < _end_id;
    _begins := respool.offsets_at(_link, 0);
END
$$;

-- Forgets the places from `_id` on. Needs the link's lock.
CREATE OR REPLACE FUNCTION respool.cut_map(_link respool.kafka_links, _id bigint) RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.kafka_pages WHERE stream_id = _link.stream_id AND direction = _link.direction AND first_id >= _id;
    UPDATE respool.kafka_pages p SET places = substr(places, 1, (_id - first_id)::integer * 10)
    WHERE stream_id = _link.stream_id AND direction = _link.direction AND first_id = (respool.page_below(_link, _id)).first_id
      AND respool.page_end_id(p) > _id;
$$;

-- Adds the places of the ids from `_first_id` on. A trickle fills up one page, and so does not cost a row
-- for each message. Needs the link's lock.
CREATE OR REPLACE FUNCTION respool.extend_map(_link respool.kafka_links, _first_id bigint, _places bytea)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _last respool.kafka_pages := respool.page_below(_link, 9223372036854775807);
BEGIN
    IF respool.page_end_id(_last) = _first_id AND length(_last.places) < 1500 THEN
        UPDATE respool.kafka_pages SET places = places || _places
        WHERE stream_id = _link.stream_id AND direction = _link.direction AND first_id = _last.first_id;
    ELSIF _places <> '' THEN
        INSERT INTO respool.kafka_pages VALUES (_link.stream_id, _link.direction, _first_id, _link.offsets, _places);
    END IF;
END
$$;

-- Deletes some pages whose messages have expired, and never waits. Says whether there may be more.
CREATE OR REPLACE FUNCTION respool.prune_maps() RETURNS boolean LANGUAGE sql AS $$
    WITH pruned AS (
        DELETE FROM respool.kafka_pages WHERE ctid = ANY (ARRAY(
            SELECT expired.ctid FROM respool.kafka_links l JOIN respool.streams s ON s.id = l.stream_id, LATERAL (
                SELECT ctid FROM respool.kafka_pages p
                WHERE (p.stream_id, p.direction) = (l.stream_id, l.direction) AND p.first_id < s.floor
                  AND respool.page_end_id(p) <= least(s.floor, l.end_id)
                ORDER BY p.first_id LIMIT 1000 FOR UPDATE SKIP LOCKED) expired))
        RETURNING 1)
    SELECT count(*) >= 1000 FROM pruned
$$;
