-- For a client with two databases. It asks both, and each stream lives where the row with the highest
-- (`term`, `has_left`) says. A row's `proof` is for `fence_outdated` in the other database.
CREATE OR REPLACE FUNCTION respool.routes()
RETURNS TABLE (stream text, is_here boolean, term integer, has_left boolean, proof text)
LANGUAGE plpgsql AS $$
DECLARE
    _found jsonb := respool.invoke('describe_copies', '{"streams": null}');
BEGIN
    RETURN QUERY
    SELECT r.stream, r.is_here, r.term, r.has_left,
           jsonb_build_object('stream', r.stream, 'uid', r.uid, 'term', r.term, 'forks', r.forks)::text
    FROM (SELECT c.stream, c.role IN ('primary', 'sealed'), c.term, c.role = 'former', c.uid, c.forks
          FROM jsonb_to_recordset(_found -> 'copies') AS c (stream text, role text, term integer, uid uuid, forks jsonb)
          UNION ALL
          SELECT d.stream, false, d.term, false, d.uid, '[]'
          FROM jsonb_to_recordset(_found -> 'departures') AS d (stream text, term integer, uid uuid)
          UNION ALL
          SELECT t.stream, true, t.term, false, t.uid, '[]'
          FROM jsonb_to_recordset(_found -> 'retired') AS t (stream text, term integer, uid uuid)
         ) AS r (stream, is_here, term, has_left, uid, forks);
END
$$;
COMMENT ON FUNCTION respool.routes IS 'Public. Where this database knows each stream to live.';

-- Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.fence_outdated(proof text, moved_to text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.invoke('step_aside', proof::jsonb || jsonb_build_object('role', 'former', 'moved_to', moved_to));
END
$$;
COMMENT ON FUNCTION respool.fence_outdated IS 'Public. Makes a primary refuse its clients, if another database has succeeded it.';
