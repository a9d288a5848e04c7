-- What goes into a batch, by the rules of scheduler.rs: the delivery rows that are due, and
-- a prefix of each share. So the position never has to pass a message that is still owed.

-- Messages with one lane keep their order.
CREATE OR REPLACE FUNCTION respool.lane_of(_ordering text, _share integer, _record bytea)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE _ordering WHEN 'strict' THEN _share WHEN 'key' THEN respool.lane_of_key(_share, respool.key_of(_record)) END
$$;

-- Set for a placeholder: the copy of a message that a window's conversion rejected.
CREATE OR REPLACE FUNCTION respool.conversion_error(_record bytea) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF position('respool-unconverted'::bytea IN _record) = 0 THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT headers ->> 'respool-unconverted' FROM respool.unpack(_record));
END
$$;

-- For each share of a member: its position, the rows behind it that can run, and the id from which
-- nothing may. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.survey_shares(_group respool.groups, _member_id bigint, _now timestamptz, _limit integer)
RETURNS TABLE (lease respool.leases, stands bigint, due bigint[], barrier bigint) LANGUAGE plpgsql AS $$
DECLARE
    _lease respool.leases;
    _latest respool.progress;
BEGIN
    FOR _lease IN SELECT * FROM respool.leases WHERE group_id = _group.id AND member_id = _member_id LOOP
        _latest := respool.latest_progress(_group.id, _lease.share);
        _lease.passed := _lease.passed + coalesce(_latest.ahead, '{}');
        lease := _lease;
        barrier := NULL;
        stands := _latest.position;
        CASE _group.settings ->> 'ordering'
            WHEN 'key' THEN due := respool.free_rows(_group.id, _lease.share, stands, _now, _limit);
            WHEN 'none' THEN due := ARRAY(SELECT id FROM respool.due_rows(_group.id, _lease.share, stands, _now, _limit));
            WHEN 'strict' THEN
                SELECT array_agg(id) FILTER (WHERE id < stands),
                       least(respool.halted_at(_group, _lease.share), min(id) FILTER (WHERE due_at > _now),
                             (SELECT min(0) FROM respool.taken_jobs(_group.id) j WHERE j.share = _lease.share))
                INTO due, barrier
                FROM unnest('{retrying, waiting}'::text[]) state,
                     respool.oldest_rows(_group.id, _lease.share, state, 9223372036854775807, _limit + 1);
        END CASE;
        barrier := least(barrier, respool.barrier_of(_group));
        RETURN NEXT;
    END LOOP;
END
$$;

-- Gives `_batch` at most `_limit` messages to run and about 32 MiB, with those that lie between them. With
-- `_is_fresh_only`, it runs none that has a delivery row. `_unconverted` gives the error of each placeholder
-- among them. Needs the locks of the group and its jobs.
CREATE OR REPLACE FUNCTION respool.choose(
    _log respool.streams, _group respool.groups, _limit integer, _is_fresh_only boolean,
    INOUT _batch respool.batches, OUT _unconverted jsonb)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET work_mem = '64MB' AS $$
DECLARE
    _ordering text := _group.settings ->> 'ordering';
    _filter text := respool.filter_of_group(_group);
    _now timestamptz := clock_timestamp();
    _share record;
    _due bigint[] := '{}';
    _shares integer[];
    _starts bigint[];
    _ends bigint[];
    _has_unread boolean := false;
    _wanted integer := _limit;
    _ahead bigint[];
    -- What is in hand as jobs.
    _taken bigint[] := ARRAY(SELECT id FROM respool.taken_jobs(_group.id));
    _taken_lanes bigint[] := ARRAY(SELECT lane FROM respool.taken_jobs(_group.id) WHERE _taken <> '{}');
    _has_rows boolean := _taken <> '{}' OR respool.has_pending_rows(_group.id);
    -- By share. As columns they would be copied for every message. No message here has been handled since the
    -- group's latest move unless it was released, so the leases' stored sets tell its flags.
    _positions bigint[] := array_fill(NULL::bigint, ARRAY[_log.shares]);
    _handled int8multirange[];
    _effects_off int8multirange[];
    _uncertain int8multirange[];
    _not_to_run int8multirange[];
    _n integer;
BEGIN
    FOR _share IN SELECT * FROM respool.survey_shares(_group, _batch.member_id, _now, _limit) LOOP
        _due := _due || ARRAY(SELECT id FROM unnest(_share.due) id WHERE coalesce(id < _share.barrier, true) AND NOT _is_fresh_only);
        _shares := _shares || (_share.lease).share;
        _starts := _starts || _share.stands;
        _ends := _ends || _share.barrier;
        _has_unread := _has_unread
            OR respool.first_visible(_log.id, (_share.lease).share, _share.stands, _filter) < coalesce(_share.barrier, 9223372036854775807);
        _n := (_share.lease).share + 1;
        _positions[_n] := _share.stands;
        _handled[_n] := (_share.lease).handled;
        _effects_off[_n] := (_share.lease).effects_off;
        _uncertain[_n] := (_share.lease).interrupted + (_share.lease).doubted;
        _not_to_run[_n] := (_share.lease).passed + respool.row_ids(_group.id, _n - 1, _share.stands, 'dead', 'discarded');
        -- Where messages may have to be passed over, it looks further than the batch.
        _wanted := CASE WHEN _has_rows OR upper(_not_to_run[_n]) > _share.stands THEN _limit + 200 ELSE _wanted END;
    END LOOP;
    IF _has_unread AND coalesce(_batch.room <= 0, true) THEN
        SELECT min(room), array_agg(CASE WHEN room > 0 THEN start END ORDER BY n) INTO _batch.room, _starts
        FROM unnest(_shares, _starts) WITH ORDINALITY AS given (share, start, n), respool.room_for_rows(_group.id, share, start) room;
    END IF;
    IF _has_unread IS NOT TRUE THEN
        PERFORM respool.drop_pieces(_batch.member_id, _batch.read_from, 9223372036854775807);
        IF _due = '{}' THEN
            PERFORM respool.check_chunks(_log, _shares, _starts, 0);
            _batch.items := '{}';
            RETURN;
        END IF;
    ELSIF array_position(_starts, NULL) IS NULL AND array_remove(_ends, NULL) = '{}' THEN
        -- A share that stands still would pin what is read ahead.
        _ahead := nullif((respool.look_ahead(_group, _batch.member_id, _positions, _batch.read_from, _wanted)).ids, '{}');
        PERFORM respool.drop_pieces(_batch.member_id, _batch.read_from, _ahead[1]);
        _batch.read_from := coalesce(_ahead[1], _batch.read_from);
    END IF;

    WITH fresh AS (
        SELECT m.* FROM respool.pieces_holding(_batch.member_id, _ahead[1], _ahead[cardinality(_ahead)]),
            unnest(ids, shares, records) AS m (id, share, record)
        WHERE m.id BETWEEN _positions[m.share + 1] AND _ahead[cardinality(_ahead)]
        UNION ALL
        SELECT r.id, r.share, r.record FROM respool.upcoming(_log.id, _shares, _starts, _ends, _filter, _wanted) u,
            respool.records(_log, u._ids, u._id_shares, 32 << 20) r
        WHERE _ahead IS NULL
    ), candidates AS (
        SELECT id, coalesce(d.share, c.share) AS share, coalesce(d.record, c.record) AS record,
               d.share IS NOT NULL AS has_row, coalesce(d.attempts, 0) AS attempts, coalesce(d.effect_only, false) AS effect_only,
               d.share IS NOT NULL AND (_is_fresh_only OR d.due_at > _now) IS TRUE AS is_asleep, is_behind
        FROM (SELECT unnest(_due) AS id, NULL AS share, NULL AS record, true AS is_behind
              UNION ALL SELECT id, share, record, false FROM fresh) c
        LEFT JOIN LATERAL (SELECT share, record, attempts, effect_only, due_at, state, closed_by FROM respool.deliveries
                           WHERE _has_rows AND group_id = _group.id AND id = c.id OFFSET 0) d
            ON respool.is_pending_row(d.state, d.closed_by)
    ), decided AS (
        SELECT *, CASE
            WHEN is_behind THEN 'run'
            WHEN is_asleep OR id <@ _not_to_run[share + 1] OR id = ANY (_taken) THEN 'pass'
            WHEN _taken <> '{}' AND respool.lane_of_key(share, respool.key_of(record)) = ANY (_taken_lanes)
            THEN CASE WHEN has_row THEN 'pass' ELSE 'wait' END
            WHEN NOT _has_rows OR _ordering <> 'key' THEN 'run'
            WHEN NOT EXISTS (SELECT FROM respool.rows_of_key(
                _group.id, share, respool.key_of(record), id, CASE WHEN NOT _is_fresh_only THEN _now END, 1)) THEN 'run'
            WHEN has_row THEN 'pass' ELSE 'wait' END AS step
        FROM candidates OFFSET 0
    ), measured AS (
        SELECT *, count(*) FILTER (WHERE step = 'run') OVER before AS runs_before,
               coalesce(sum(length(record)) OVER before, 0) AS bytes_before,
               CASE WHEN is_behind THEN id ELSE greatest(
                   _positions[share + 1], lag(id) OVER (PARTITION BY share ORDER BY id) + 1) END AS from_id
        FROM decided WINDOW before AS (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    )
    SELECT coalesce(array_agg(respool.new_item(
               _id => id, _from_id => from_id, _share => share, _step => step, _lane => respool.lane_of(_ordering, share, record),
               _has_row => has_row, _attempts => attempts, _repeat => id <@ _handled[share + 1] OR effect_only,
               _effects => NOT id <@ _effects_off[share + 1], _uncertain => id <@ _uncertain[share + 1],
               _effect_only => effect_only, _version => respool.version_in(respool.label_of(record))) ORDER BY id), '{}'),
           jsonb_object_agg(id, respool.conversion_error(record))
               FILTER (WHERE step = 'run' AND get_byte(record, 4) < 255 AND respool.conversion_error(record) IS NOT NULL)
    INTO _batch.items, _unconverted
    FROM measured WHERE runs_before < _limit AND bytes_before < 32 << 20;
    _batch.room := _batch.room - cardinality(_batch.items);
END
$$;
