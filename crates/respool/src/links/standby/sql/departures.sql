-- The names of streams that live in another database, and have no copy here any more.

-- For a copy that is about to be deleted. A primary leaves nothing, as the stream ends with it.
CREATE OR REPLACE FUNCTION respool.note_departure(_stream_id integer) RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.departures (name, uid, term, moved_to)
    SELECT s.name, s.uid, CASE s.role WHEN 'standby' THEN s.term ELSE s.term + 1 END,
           CASE s.role WHEN 'standby' THEN b."primary" ELSE s.moved_to END
    FROM respool.copies s LEFT JOIN respool.standbys b ON b.stream_id = s.id
    WHERE s.id = _stream_id AND s.role <> 'primary'
$$;

CREATE OR REPLACE FUNCTION respool.refuse_departed(_stream text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('stream_moved',
        format('stream "%s" lives in %s, and its copy here has been deleted', name, moved_to),
        'Use that database, or give this client both URLs. If the stream is gone for good, '
        'forgetting it frees its name here.')
    FROM respool.departures WHERE name = _stream
$$;

-- Frees the name for a mirror that brings `_source`, unless that is an outdated primary.
CREATE OR REPLACE FUNCTION respool.admit_return(_source respool.copies) RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.departures
    WHERE name = _source.name AND (uid <> _source.uid OR term <= _source.term)
$$;

-- Frees the name, and says whether it was taken.
CREATE OR REPLACE FUNCTION respool.forget_departure(_stream text) RETURNS boolean LANGUAGE sql AS $$
    WITH gone AS (DELETE FROM respool.departures WHERE name = _stream RETURNING 1)
    SELECT EXISTS (SELECT FROM gone)
$$;
