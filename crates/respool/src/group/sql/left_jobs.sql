-- A queue's unsettled jobs between the deletion of one group and the creation of the next.

-- Needs the locks of the stream, the group and its leases. A discarded row matters only ahead of
-- the position, where it keeps the log's copy from running.
CREATE OR REPLACE FUNCTION respool.leave_jobs(_group respool.groups) RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.left_jobs WHERE stream_id = _group.stream_id;
    INSERT INTO respool.left_jobs (
        stream_id, left_by, id, share, state, attempts, history, due_at, changed_at, changed_by, time, record,
        held_at, effect_only)
    SELECT _group.stream_id, _group.uid, id, share, CASE WHEN closed_by IS NULL THEN state ELSE 'succeeded' END,
           attempts, history, due_at, changed_at, changed_by, time, record, held_at, effect_only
    FROM respool.deliveries
    WHERE group_id = _group.id AND (held_at IS NOT NULL OR (closed_by IS NULL AND state <> 'succeeded'
        AND (state <> 'discarded' OR id >= respool.position_of(group_id, share))));
    UPDATE respool.streams SET left_leases = (
        SELECT jsonb_agg(jsonb_build_object(
            'share', p.share, 'passed', p.passed, 'effects_off', p.effects_off * ids, 'done', p.done * ids,
            'interrupted', p.interrupted * ids, 'doubted', p.doubted * ids))
        FROM respool.leases l, respool.place_of(l) p,
             LATERAL (SELECT respool.coming(p) + respool.held_ids(p.group_id, p.share)) AS unsettled (ids)
        WHERE l.group_id = _group.id)
    WHERE id = _group.stream_id;
$$;

-- Needs the stream lock. The jobs lie before any start, and yet have not had their effects.
CREATE OR REPLACE FUNCTION respool.adopt_jobs(_log respool.streams, _group respool.groups)
RETURNS void LANGUAGE sql AS $$
    WITH adopted AS (DELETE FROM respool.left_jobs WHERE stream_id = _log.id RETURNING *)
    INSERT INTO respool.deliveries (
        group_id, id, share, state, attempts, history, due_at, changed_at, changed_by, time, record,
        held_at, effect_only)
    SELECT _group.id, id, share, state, attempts, history, due_at, changed_at, changed_by, time, record,
           held_at, effect_only
    FROM adopted;
    UPDATE respool.leases l SET
        passed = given.passed, effects_off = given.effects_off,
        interrupted = given.interrupted, doubted = given.doubted,
        done = l.done - respool.row_ids(l.group_id, l.share, 0, 'waiting', 'retrying', 'dead')
            - given.interrupted - given.doubted + given.done
    FROM jsonb_populate_recordset(NULL::respool.leases, _log.left_leases) given
    WHERE l.group_id = _group.id AND l.share = given.share;
    UPDATE respool.streams SET left_leases = NULL WHERE id = _log.id;
$$;

CREATE OR REPLACE FUNCTION respool.count_left_jobs(_stream_id integer) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT count(*) FROM respool.left_jobs WHERE stream_id = _stream_id AND state <> 'discarded'
$$;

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
        'rows', coalesce(jsonb_agg(to_jsonb(j) || jsonb_build_object('record', E'\\x' || encode((j).record, 'hex')))
                         FILTER (WHERE fits), '[]'))
    FROM page
$$;

-- Stores what `export_left_jobs` sent, and says whether all are here. Until then the standby must
-- keep the deleted group, whose place still covers them. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.import_left_jobs(_log respool.streams, _source respool.streams, _news jsonb)
RETURNS boolean LANGUAGE sql AS $$
    DELETE FROM respool.left_jobs WHERE stream_id = _log.id
      AND (SELECT respool.known_left_jobs(_log.id) ->> 'left_by' IS DISTINCT FROM _news ->> 'left_by');
    INSERT INTO respool.left_jobs
    SELECT j.* FROM jsonb_array_elements(_news -> 'rows') given,
        jsonb_populate_record(NULL::respool.left_jobs, given || jsonb_build_object('stream_id', _log.id)) j;
    UPDATE respool.streams SET settled_before = _source.settled_before, left_leases = _source.left_leases
    WHERE id = _log.id AND (_news -> 'whole')::boolean
      AND (settled_before, left_leases) IS DISTINCT FROM (_source.settled_before, _source.left_leases);
    SELECT (_news -> 'whole')::boolean;
$$;
