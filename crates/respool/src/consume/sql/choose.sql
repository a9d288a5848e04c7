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

-- For each share of a claim: its position, the rows behind it that can run, and the id from which
-- nothing may. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.survey_shares(_group respool.groups, _claim jsonb, _now timestamptz, _limit integer)
RETURNS TABLE (share integer, stands bigint, due bigint[], barrier bigint) LANGUAGE plpgsql AS $$
BEGIN
    FOR share IN SELECT jsonb_path_query(_claim, '$.leases[*].share') LOOP
        stands := respool.position_of(_group.id, share);
        CASE _claim -> 'config' ->> 'ordering'
            WHEN 'key' THEN due := respool.free_rows(_group.id, share, stands, _now, _limit);
            WHEN 'none' THEN due := ARRAY(SELECT id FROM respool.due_rows(_group.id, share, stands, _now, _limit));
            WHEN 'strict' THEN
                SELECT array_agg(id) FILTER (WHERE id < stands),
                       least(respool.halted_at(_group, share), min(id) FILTER (WHERE due_at > _now),
                             (SELECT min(0) FROM respool.taken_jobs(_group.id) j WHERE j.share = survey_shares.share))
                INTO due, barrier
                FROM unnest('{retrying, waiting}'::text[]) state,
                     respool.oldest_rows(_group.id, share, state, 9223372036854775807, _limit + 1);
        END CASE;
        RETURN NEXT;
    END LOOP;
END
$$;

-- At most `_limit` messages to run and about 32 MiB, with those that lie between them. `_unconverted`
-- gives the error of each placeholder among them. `_room` is how many rows any share can still take, and
-- is counted anew when that has run out. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.choose(
    _log respool.streams, _group respool.groups, _claim jsonb, _limit integer,
    INOUT _room integer, OUT _items respool.item[], OUT _unconverted jsonb)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _ordering text := _claim -> 'config' ->> 'ordering';
    _filter text := respool.filter_of_group(_group);
    _now timestamptz := clock_timestamp();
    _share record;
    _due bigint[] := '{}';
    _shares integer[];
    _starts bigint[];
    _ends bigint[];
    _has_unread boolean := false;
    -- What others have in hand on its shares.
    _taken bigint[] := ARRAY(SELECT jsonb_path_query(_claim, '$.leases[*].taken[*].id')::bigint);
    _taken_lanes bigint[] := ARRAY(SELECT lane FROM respool.taken_jobs(_group.id) WHERE _taken <> '{}');
    _has_rows boolean := _taken <> '{}' OR EXISTS (
        SELECT FROM generate_series(0, _log.shares - 1) share, respool.due_rows(_group.id, share, 9223372036854775807, 'infinity', 1));
    -- The sets of the claim, by share. As columns they would be copied for every message.
    _handled int8multirange[];
    _effects_off int8multirange[];
    _uncertain int8multirange[];
    _not_to_run int8multirange[];
BEGIN
    FOR _share IN SELECT * FROM respool.survey_shares(_group, _claim, _now, _limit) LOOP
        _due := _due || ARRAY(SELECT id FROM unnest(_share.due) id WHERE coalesce(id < _share.barrier, true));
        _shares := _shares || _share.share;
        _starts := _starts || _share.stands;
        _ends := _ends || _share.barrier;
        _has_unread := _has_unread OR respool.first_visible(_log.id, _share.share, _share.stands, _filter) < coalesce(_share.barrier, 9223372036854775807);
    END LOOP;
    IF _has_unread AND coalesce(_room <= 0, true) THEN
        SELECT min(room), array_agg(CASE WHEN room > 0 THEN start END ORDER BY n) INTO _room, _starts
        FROM unnest(_shares, _starts) WITH ORDINALITY AS given (share, start, n), respool.room_for_rows(_group.id, share, start) room;
    END IF;
    IF _has_unread IS NOT TRUE AND _due = '{}' THEN
        PERFORM respool.check_chunks(_log, _shares, _starts, 0);
        _items := '{}';
        RETURN;
    END IF;
    SELECT array_agg(handled ORDER BY share), array_agg(effects_off ORDER BY share),
           array_agg(uncertain ORDER BY share), array_agg(not_to_run ORDER BY share)
    INTO _handled, _effects_off, _uncertain, _not_to_run
    FROM generate_series(0, _log.shares - 1) share LEFT JOIN jsonb_to_recordset(_claim -> 'leases') AS l (
        share integer, handled int8multirange, effects_off int8multirange, uncertain int8multirange,
        not_to_run int8multirange) USING (share);

    WITH fresh AS (
        -- Where messages may have to be passed over, it looks further than the batch.
        SELECT r.* FROM respool.upcoming(_log.id, _shares, _starts, _ends, _filter, _limit + CASE
                WHEN _has_rows OR EXISTS (SELECT FROM unnest(_shares, _starts) AS given (share, start)
                                          WHERE upper(_not_to_run[share + 1]) > start) THEN 200 ELSE 0 END) u,
            respool.records(_log, u._ids, u._id_shares, 32 << 20) r
    ), candidates AS (
        SELECT id, coalesce(d.share, c.share) AS share, coalesce(d.record, c.record) AS record,
               d.share IS NOT NULL AS has_row, coalesce(d.attempts, 0) AS attempts,
               coalesce(d.effect_only, false) AS effect_only, coalesce(d.due_at > _now, false) AS is_asleep, is_behind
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
            WHEN NOT EXISTS (SELECT FROM respool.rows_of_key(_group.id, share, respool.key_of(record), id, _now, 1)) THEN 'run'
            WHEN has_row THEN 'pass' ELSE 'wait' END AS step
        FROM candidates OFFSET 0
    ), measured AS (
        SELECT *, count(*) FILTER (WHERE step = 'run') OVER before AS runs_before,
               coalesce(sum(length(record)) OVER before, 0) AS bytes_before,
               CASE WHEN is_behind THEN id ELSE greatest(
                   _starts[array_position(_shares, share)], lag(id) OVER (PARTITION BY share ORDER BY id) + 1) END AS from_id
        FROM decided WINDOW before AS (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    )
    SELECT coalesce(array_agg(respool.new_item(
               _id => id, _from_id => from_id, _share => share, _step => step, _lane => respool.lane_of(_ordering, share, record),
               _has_row => has_row, _attempts => attempts, _repeat => id <@ _handled[share + 1],
               _effects => NOT id <@ _effects_off[share + 1], _uncertain => id <@ _uncertain[share + 1],
               _effect_only => effect_only, _version => respool.version_in(respool.label_of(record))) ORDER BY id), '{}'),
           jsonb_object_agg(id, respool.conversion_error(record))
               FILTER (WHERE step = 'run' AND respool.conversion_error(record) IS NOT NULL)
    INTO _items, _unconverted
    FROM measured WHERE runs_before < _limit AND bytes_before < 32 << 20;
    _room := _room - cardinality(_items);
END
$$;

CREATE OR REPLACE FUNCTION respool.new_item(
    _id bigint, _from_id bigint, _share integer, _step text, _lane bigint, _has_row boolean, _attempts integer,
    _repeat boolean, _effects boolean, _uncertain boolean, _effect_only boolean, _version integer)
RETURNS respool.item LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(_id, _share, _step, _lane, _has_row, _attempts, _repeat, _effects, _uncertain, _effect_only, _from_id,
               _version)::respool.item
$$;
