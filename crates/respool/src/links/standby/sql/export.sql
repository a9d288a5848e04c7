-- The primary's side of a mirror.

-- Holds retention back for a standby, and says how that would begin. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.offer_stream(_stream text, _standby_id uuid, _standby text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
BEGIN
    INSERT INTO respool.mirrors (stream_id, standby_id, standby, copied_to)
    VALUES (_copy.id, _standby_id, _standby, _copy.floor)
    ON CONFLICT (stream_id, standby_id) DO UPDATE SET standby = excluded.standby;
    RETURN jsonb_build_object(
        'database_id', respool.database_id(),
        'stream', _copy, 'counts', respool.counts_below(_copy.stream, _copy.floor),
        'forks', ARRAY(SELECT f FROM respool.forks f WHERE f.stream_id = _copy.id));
END
$$;

CREATE OR REPLACE FUNCTION respool.note_copied(_stream text, _standby_id uuid, _copied_to bigint, _erasures_done bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.mirrors m SET copied_to = greatest(copied_to, _copied_to), at = clock_timestamp(),
        erasures_done = coalesce(_erasures_done, erasures_done)
    FROM respool.find_stream(_stream) s WHERE m.stream_id = s.id AND m.standby_id = _standby_id
$$;

CREATE OR REPLACE FUNCTION respool.forget_mirror(_stream text, _standby text)
RETURNS boolean LANGUAGE sql AS $$
    WITH gone AS (
        DELETE FROM respool.mirrors m USING respool.find_stream(_stream) s
        WHERE m.stream_id = s.id AND m.standby = _standby RETURNING 1)
    SELECT EXISTS (SELECT FROM gone)
$$;

-- The messages from `_from` on, up to the end of an append after about `_budget` bytes. Takes no row
-- lock. With `_is_unpaired`, the caller has not seen a window give the stream other ids.
CREATE OR REPLACE FUNCTION respool.export_chunks(
    _stream_id integer, _from bigint, _budget integer, _mark_id bigint, _mark_token bigint, _is_unpaired boolean)
RETURNS TABLE (
    share integer, first_id bigint, format integer, offsets integer[],
    first_time timestamptz, times timestamptz[], body bytea, checksum bytea, token bigint, tokens bigint[], has_import boolean)
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _has_import boolean := EXISTS (SELECT FROM respool.kafka_links WHERE stream_id = _stream_id AND direction = 'import');
    _stream respool.copies := respool.copy_by_id(_stream_id);
    _head respool.heads := respool.head_of(_stream_id);
BEGIN
    PERFORM respool.check_mark(_head, _mark_id, _mark_token);
    IF _is_unpaired AND _stream.begun_at IS NOT NULL THEN
        PERFORM respool.fail('stream_changed',
            format('a window has opened to stream "%s"', _stream.name), 'Start the mirror again.');
    END IF;
    IF _from < _stream.floor THEN
        PERFORM respool.fail('mirror_overtaken',
            format('messages %s to %s of stream "%s" expired before the mirror had copied them',
                _from, _stream.floor - 1, _stream.name),
            'Delete the stream on the standby, and mirror it afresh.');
    END IF;
    IF _from < _head.next_id THEN
        RETURN QUERY
        SELECT c.share, c.first_id, c.format, c.offsets, c.time, c.times, c.body, c.checksum, c.token, c.tokens, _has_import
        FROM respool.chunks_between(_stream_id, _from, respool.page_end(_stream_id, _from, _budget, 512)) c;
    END IF;
END
$$;

-- The messages just before `_before`, which the standby lacks.
CREATE OR REPLACE FUNCTION respool.export_history(_stream_id integer, _before bigint)
RETURNS TABLE (
    share integer, first_id bigint, format integer, offsets integer[],
    first_time timestamptz, times timestamptz[], body bytea, checksum bytea, token bigint, tokens bigint[])
LANGUAGE sql STABLE SET jit = off AS $$
    SELECT c.share, first_id, format, offsets, time, times, body, checksum, token, tokens
    FROM respool.stream_by_id(_stream_id) s, respool.chunks_between(s.id, respool.page_start(s, _before), _before) c
    WHERE s.floor < _before
$$;

-- A row's `xmin` will not do: it may be a subtransaction's, which no snapshot lists as running.
CREATE OR REPLACE FUNCTION respool.stamp_delivery() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.changed_in := pg_catalog.pg_current_xact_id();
    RETURN NEW;
END
$$;

-- Replacing it would lock out every commit.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'respool.deliveries'::regclass AND tgname = 'stamp') THEN
        CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON respool.deliveries
        FOR EACH ROW EXECUTE FUNCTION respool.stamp_delivery();
    END IF;
END
$$;

-- The first `_limit` ids after `_after` of a group's rows that `_since` did not see; with no snapshot, of all.
CREATE OR REPLACE FUNCTION respool.changed_rows(_group_id integer, _since pg_snapshot, _after bigint, _limit integer)
RETURNS bigint[] LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET enable_bitmapscan = off AS $$
BEGIN
    IF _since IS NULL THEN
        RETURN ARRAY(SELECT id FROM respool.deliveries WHERE group_id = _group_id AND id > _after ORDER BY id LIMIT _limit);
    END IF;
    RETURN ARRAY(
        SELECT id FROM (
            SELECT pg_snapshot_xmax(_since), pg_snapshot_xmax(pg_current_snapshot())
            UNION ALL SELECT was_open, was_open FROM pg_snapshot_xip(_since) was_open) AS unseen (low, high),
            LATERAL (SELECT id, xmin FROM respool.deliveries
                     WHERE changed_in BETWEEN low AND high AND group_id = _group_id ORDER BY changed_in OFFSET 0) d
        -- A restored row has the stamp of another server.
        WHERE id > _after AND age(d.xmin) <= age(pg_snapshot_xmin(_since)::xid) ORDER BY id LIMIT _limit);
END
$$;

-- The delivery rows of a group that may have changed since `_cursor`, at most about 8 MiB, and
-- the cursor for the next call. `whole` says that this one call has brought all of them.
CREATE OR REPLACE FUNCTION respool.export_deliveries(_group respool.groups, _cursor jsonb)
RETURNS jsonb LANGUAGE sql STABLE SET enable_seqscan = off AS $$
    WITH known AS (
        -- Transaction ids from another server mean nothing here.
        SELECT (c ->> 'since')::pg_snapshot AS since, (c ->> 'after')::bigint AS after,
               coalesce((c ->> 'began')::pg_snapshot, pg_current_snapshot()) AS began
        FROM (SELECT CASE WHEN _cursor ->> 'server' = respool.server_identity() THEN _cursor END) k (c)
    ), page AS (
        SELECT d, sum(bytes) OVER (ORDER BY changed) - bytes < 8 << 20 AS fits
        FROM known, unnest(respool.changed_rows(_group.id, since, coalesce(after, 0), (8 << 20) / 512 + 1)) changed,
             LATERAL (SELECT d, 2 * coalesce(length(d.record), 0) + pg_column_size(d.history) + 512 AS bytes
                      FROM respool.deliveries d WHERE d.group_id = _group.id AND d.id = changed OFFSET 0) one
    ), sent AS (
        SELECT coalesce(jsonb_agg(to_jsonb(d) || jsonb_build_object('record', encode((d).record, 'hex')))
                        FILTER (WHERE fits), '[]') AS rows,
               CASE WHEN NOT bool_and(fits) THEN max((d).id) FILTER (WHERE fits) END AS last
        FROM page
    )
    SELECT jsonb_build_object(
        'rows', rows, 'whole', after IS NULL AND last IS NULL,
        'cursor', jsonb_build_object('server', respool.server_identity()) || CASE
            WHEN last IS NULL THEN jsonb_build_object('since', began)
            ELSE jsonb_build_object('since', since, 'after', last, 'began', began) END)
    FROM known, sent
$$;

-- The ids of the rows that matter to a group's place. Each copy prunes the others by itself.
CREATE OR REPLACE FUNCTION respool.live_row_ids(_group_id integer) RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM (
        SELECT id FROM respool.deliveries WHERE group_id = _group_id AND respool.is_open_row(state, closed_by)
        UNION ALL
        SELECT id FROM respool.deliveries WHERE group_id = _group_id AND held_at IS NOT NULL) live
$$;

-- Ids that have no live row, among them all that have lost theirs with `_commits`. Only a success
-- deletes one within a generation, and a commit names its successes until upkeep merges it.
CREATE OR REPLACE FUNCTION respool.ended_row_ids(_group respool.groups, _known jsonb, _commits respool.progress[])
RETURNS int8multirange LANGUAGE sql STABLE SET enable_seqscan = off AS $$
    SELECT CASE
        WHEN _known -> 'generation' = to_jsonb(_group.generation) AND NOT EXISTS (SELECT FROM unnest(_commits) WHERE grain > 0)
        THEN (SELECT coalesce(range_agg(int8range(ended, ended + 1)), '{}')
              FROM unnest(_commits) p, unnest(p.succeeded_rows) ended
              WHERE NOT EXISTS (SELECT FROM respool.deliveries WHERE group_id = _group.id AND id = ended OFFSET 0))
        ELSE respool.span(1, 9223372036854775807) - respool.live_row_ids(_group.id) END
$$;

-- What has changed in a group's whole place since the standby's `_known`; NULL if nothing has.
-- Whatever changes a delivery row also commits a position or raises the generation.
CREATE OR REPLACE FUNCTION respool.export_place(_group respool.groups, _known jsonb)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'progress', progress, 'deliveries', respool.export_deliveries(_group, _known -> 'cursor'),
        'ended', respool.ended_row_ids(_group, _known, progress),
        'moves', ARRAY(SELECT m FROM respool.moves m WHERE m.group_id = _group.id
                         AND m.id >= coalesce((_known ->> 'move')::bigint, 0)),
        'former_subjects', CASE WHEN _known -> 'generation' IS DISTINCT FROM to_jsonb(_group.generation)
                                THEN ARRAY(SELECT f FROM respool.former_subjects f WHERE f.group_id = _group.id) END,
        'leases', ARRAY(
            SELECT jsonb_build_object(
                       'share', share, 'epoch', epoch, 'effects_off', effects_off, 'passed', passed,
                       'interrupted', interrupted, 'doubted', doubted, 'rank', r.rank,
                       'repeats', CASE WHEN upper(handled) > stands THEN respool.count_for(
                           _group, share, respool.complete(_group, l) - respool.span(1, stands)) ELSE 0 END)
                   -- These can be large, and change only with the generation.
                   || CASE WHEN _known -> 'generation' = to_jsonb(_group.generation) THEN '{}'
                           ELSE jsonb_build_object('handled', handled, 'done', done) END
            FROM respool.leases l, respool.position_of(l.group_id, l.share) stands,
                 respool.ranks(_group.stream_id, l.share, ARRAY[stands]) r
            WHERE l.group_id = _group.id ORDER BY share))
    FROM (SELECT ARRAY(
              SELECT newer.p FROM respool.leases l, LATERAL (
                  SELECT p FROM respool.progress p WHERE (p.group_id, p.share) = (l.group_id, l.share) AND (p.epoch, p.seq) > (
                      coalesce((_known -> 'tips' -> l.share ->> 0)::bigint, 0),
                      coalesce((_known -> 'tips' -> l.share ->> 1)::bigint, 0)) OFFSET 0) newer
              WHERE l.group_id = _group.id) OFFSET 0) AS news (progress)
    WHERE cardinality(progress) > 0 OR _known -> 'generation' IS DISTINCT FROM to_jsonb(_group.generation)
$$;

-- Each group with its news. Past 32 MiB the rest are `deferred` to the next call, so that all fits
-- into one value. An external group's positions lie in a table that does not travel.
CREATE OR REPLACE FUNCTION respool.export_groups(_stream_id integer, _known jsonb)
RETURNS SETOF jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    _budget bigint := 32 << 20;
    _group respool.groups;
    _news jsonb;
BEGIN
    FOR _group IN SELECT * FROM respool.groups WHERE stream_id = _stream_id AND external IS NULL ORDER BY id LOOP
        _news := jsonb_build_object(
            'group', _group, 'deferred', _budget <= 0,
            'place', CASE WHEN _budget > 0 THEN respool.export_place(_group, _known -> _group.uid::text) END,
            'had_members', EXISTS (SELECT FROM respool.members WHERE group_id = _group.id));
        -- Only what is sent once counts, or busy groups could keep the later ones out for good.
        _budget := _budget - coalesce(
            pg_column_size(_news #> '{place,progress}') + pg_column_size(_news #> '{place,deliveries,rows}'), 0);
        RETURN NEXT _news;
    END LOOP;
END
$$;

-- All but the messages, from one snapshot. `_known` is the standby's `known_places`.
CREATE OR REPLACE FUNCTION respool.export_places(_stream text, _known jsonb)
RETURNS jsonb LANGUAGE sql STABLE SET jit = off AS $$
    -- The standby may know of commits that this database has lost. Only a new term sorts that out.
    SELECT respool.refuse_unnoticed_fork(s.id),
           CASE WHEN s.noticed_change IS NOT NULL THEN respool.fail_forked(s.name, s.noticed_change) END
    FROM respool.find_copy(_stream) s;
    SELECT jsonb_build_object(
        'head', (respool.head_of(s.id)).next_id, 'floor', s.floor, 'places', jsonb_build_object(
            'cutover', respool.export_window(s),
            'stream', s, 'at', clock_timestamp(), 'head', (respool.head_of(s.id)).next_id,
            'streams', respool.stream_names(),
            'external', ARRAY(SELECT name FROM respool.groups WHERE stream_id = s.id AND external IS NOT NULL),
            'forks', ARRAY(SELECT f FROM respool.forks f WHERE f.stream_id = s.id),
            'policies', ARRAY(SELECT p FROM respool.policies p WHERE p.stream_id = s.id),
            'kafka', respool.export_kafka_links(s.name, coalesce(_known -> 'kafka', '{}')),
            'rejects', respool.export_rejects(s.id, (_known ->> 'rejects')::int8range),
            'left_jobs', respool.export_left_jobs(s.id, _known -> 'left_jobs'),
            'delays', respool.export_delays(s.id, _known -> 'delays'),
            'erasures', respool.export_erasures(s.name, coalesce((_known ->> 'erasures')::bigint, 0)),
            'compacted', (SELECT jsonb_build_object('dropped_to', dropped_to, 'superseded_to', superseded_to)
                          FROM respool.key_indexes WHERE stream_id = s.id AND compacts),
            'groups', ARRAY(SELECT respool.export_groups(s.id, _known))))
    FROM respool.find_copy(_stream) s
$$;
