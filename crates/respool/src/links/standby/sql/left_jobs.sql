-- The jobs that a queue's deleted group has left, on their way to a standby.

-- How far a standby has got with them; NULL if it has none.
CREATE OR REPLACE FUNCTION respool.known_left_jobs(_stream_id integer) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('left_by', left_by, 'id', id) FROM respool.left_jobs
    WHERE stream_id = _stream_id ORDER BY id DESC LIMIT 1
$$;

-- About 8 MiB of those that the standby lacks. `whole` says that it then has all.
CREATE OR REPLACE FUNCTION respool.export_left_jobs(_stream_id integer, _known jsonb)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    WITH own AS (
        SELECT respool.known_left_jobs(_stream_id) -> 'left_by' AS left_by
    ), page AS (
        SELECT j, sum(bytes) OVER (ORDER BY (j).id) - bytes < 8 << 20 AS fits
        FROM (SELECT j, 2 * length(j.record) + pg_column_size(j.history) + 512 AS bytes FROM respool.left_jobs j
              WHERE j.stream_id = _stream_id AND j.id > (
                  SELECT CASE WHEN left_by = _known -> 'left_by' THEN (_known ->> 'id')::bigint ELSE 0 END FROM own)
              ORDER BY j.id LIMIT (8 << 20) / 512 + 1) lacking
    )
    SELECT jsonb_build_object(
        'left_by', (SELECT left_by FROM own), 'whole', coalesce(bool_and(fits), true),
        'places', ARRAY(SELECT p FROM respool.left_places p WHERE stream_id = _stream_id),
        'rows', coalesce(jsonb_agg(to_jsonb(j) || jsonb_build_object('record', E'\\x' || encode((j).record, 'hex')))
                         FILTER (WHERE fits), '[]'))
    FROM page
$$;

-- Stores what `export_left_jobs` sent, and says whether all are here. Until then the standby must
-- keep the deleted group, whose place still covers them. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.import_left_jobs(_log respool.streams, _news jsonb)
RETURNS boolean LANGUAGE sql AS $$
    DELETE FROM respool.left_jobs WHERE stream_id = _log.id
      AND (SELECT respool.known_left_jobs(_log.id) ->> 'left_by' IS DISTINCT FROM _news ->> 'left_by');
    INSERT INTO respool.left_jobs
    SELECT j.* FROM jsonb_array_elements(_news -> 'rows') given,
        jsonb_populate_record(NULL::respool.left_jobs, given || jsonb_build_object('stream_id', _log.id)) j;
    DELETE FROM respool.left_places WHERE stream_id = _log.id AND (_news -> 'whole')::boolean;
    INSERT INTO respool.left_places
    SELECT p.* FROM jsonb_array_elements(_news -> 'places') given,
        jsonb_populate_record(NULL::respool.left_places, given || jsonb_build_object('stream_id', _log.id)) p
    WHERE (_news -> 'whole')::boolean;
    SELECT (_news -> 'whole')::boolean;
$$;
