-- A conversion's rejects on a standby, so that a retirement after a failover still counts them.
-- They grow at both ends: upwards with new messages, and downwards with a backfill.

CREATE OR REPLACE FUNCTION respool.known_rejects(_stream_id integer) RETURNS int8range LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN min(id) IS NULL THEN '[0,1)' ELSE int8range(min(id), max(id), '[]') END
    FROM respool.rejects WHERE stream_id = _stream_id
$$;

-- At most 1,000 on either side of those that the standby has.
CREATE OR REPLACE FUNCTION respool.export_rejects(_stream_id integer, _known int8range)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('rows', coalesce(jsonb_agg(page), '[]'), 'whole', count(*) < 1000) FROM (
        (SELECT id, error FROM respool.rejects WHERE stream_id = _stream_id AND id >= upper(_known)
         ORDER BY id LIMIT 1000)
        UNION ALL
        (SELECT id, error FROM respool.rejects WHERE stream_id = _stream_id AND id < lower(_known)
         ORDER BY id DESC LIMIT 1000)) page
$$;

-- Says whether all are here. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.import_rejects(_stream_id integer, _news jsonb) RETURNS boolean LANGUAGE sql AS $$
    INSERT INTO respool.rejects
    SELECT _stream_id, id, error FROM jsonb_populate_recordset(NULL::respool.rejects, _news -> 'rows')
    ON CONFLICT DO NOTHING;
    SELECT (_news -> 'whole')::boolean;
$$;

-- Before a promotion: finds those among the messages that came after the last whole copy of the
-- places, by the header that marks them. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.find_latest_rejects(_log respool.streams) RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.rejects
    SELECT _log.id, m.n, u.headers ->> 'respool-unconverted'
    FROM respool.standbys b,
         respool.chunks_in(_log, respool.span(
             CASE WHEN b.whole_seq = b.seq THEN greatest(b.primary_head, _log.floor) ELSE _log.floor END,
             (respool.head_of(_log.id)).next_id)) c,
         unnest(respool.messages_of(ARRAY[respool.sound(c)], 0)) m, respool.unpack(m.record) u
    WHERE b.stream_id = _log.id AND position('respool-unconverted' IN c.body) > 0
      AND u.headers ->> 'respool-unconverted' IS NOT NULL
    ON CONFLICT DO NOTHING
$$;
