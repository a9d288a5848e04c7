-- For a client with two databases. It asks both, and each stream lives where the row with the highest
-- (`term`, `has_left`) says.
CREATE OR REPLACE FUNCTION respool.routes() RETURNS TABLE (stream text, is_here boolean, term integer, has_left boolean)
LANGUAGE plpgsql AS $$
DECLARE
    _found jsonb := respool.invoke('describe_copies', '{"streams": null}');
BEGIN
    RETURN QUERY
    SELECT c.stream, c.role IN ('primary', 'sealed'), c.term, c.role = 'former'
    FROM jsonb_to_recordset(_found -> 'copies') AS c (stream text, role text, term integer)
    UNION ALL
    SELECT d.stream, false, d.term, false FROM jsonb_to_recordset(_found -> 'departures') AS d (stream text, term integer)
    UNION ALL
    SELECT r.stream, true, r.term, false FROM jsonb_to_recordset(_found -> 'retired') AS r (stream text, term integer);
END
$$;
COMMENT ON FUNCTION respool.routes IS 'Public. Where this database knows each stream to live.';
