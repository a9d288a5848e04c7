-- What goes into a batch, by the rules of scheduler.rs: the delivery rows that are due, and
-- a prefix of each share. So the position never has to pass a message that is still owed.

-- Messages with one lane keep their order. Two keys with one hash only wait for each other.
CREATE OR REPLACE FUNCTION respool.lane_of(_ordering text, _share integer, _record bytea)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT CASE _ordering WHEN 'strict' THEN _share
        WHEN 'key' THEN hashtextextended(encode(respool.key_of(_record), 'hex') COLLATE "C", _share) END
$$;

-- At most `_limit` messages to run and about 32 MiB, with those that lie between them.
-- `_unconverted` gives the error of each placeholder among them. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.choose(
    _log respool.streams, _group respool.groups, _claim jsonb, _limit integer,
    OUT _items respool.item[], OUT _unconverted jsonb)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _ordering text := _claim -> 'config' ->> 'ordering';
    _now timestamptz := clock_timestamp();
BEGIN
    WITH leased AS MATERIALIZED (
        SELECT l.*, respool.position_of(_group.id, share) AS stands, respool.halted_at(_group, share) AS halt
        FROM jsonb_to_recordset(_claim -> 'leases') AS l (
            share integer, handled int8multirange, effects_off int8multirange, uncertain int8multirange,
            not_to_run int8multirange)
    ), pending AS MATERIALIZED (
        SELECT d.id, d.share, d.attempts, d.record, d.effect_only, coalesce(d.due_at > _now, false) AS is_asleep,
               d.id < h.stands AS is_behind
        FROM leased h, LATERAL (
            SELECT * FROM respool.deliveries
            WHERE group_id = _group.id AND share = h.share AND respool.is_pending_row(state, closed_by) OFFSET 0) d
    ), shares AS MATERIALIZED (
        -- Nothing from the barrier on may run. A share with too many open rows is not read.
        SELECT h.*, least(h.halt, CASE WHEN _ordering = 'strict' THEN o.first_asleep END) AS barrier,
               o.count, o.behind < 10000 AND o.bytes < 32 << 20 AS has_room
        FROM leased h, LATERAL (
            SELECT count(*), count(*) FILTER (WHERE is_behind) AS behind,
                   coalesce(sum(length(record)) FILTER (WHERE is_behind), 0) AS bytes,
                   min(id) FILTER (WHERE is_asleep) AS first_asleep
            FROM pending WHERE share = h.share) o
    ), fresh AS (
        -- Where messages may have to be passed over, it looks further than the batch.
        SELECT r.* FROM (
            SELECT array_agg(share) AS shares, array_agg(stands) AS starts, array_agg(barrier) AS ends,
                   bool_or(count > 0 OR upper(not_to_run) > stands) AS has_obstacles
            FROM shares WHERE has_room) s,
            respool.upcoming(_log.id, s.shares, s.starts, s.ends,
                _limit + CASE WHEN s.has_obstacles THEN 200 ELSE 0 END) u,
            respool.records(_log, u._ids, u._id_shares, 32 << 20) r
    ), candidates AS (
        SELECT id, share, record, true AS has_row, attempts, effect_only, is_asleep, true AS is_behind
        FROM pending WHERE is_behind
        UNION ALL
        SELECT f.id, f.share, coalesce(o.record, f.record), o.id IS NOT NULL, coalesce(o.attempts, 0),
               coalesce(o.effect_only, false), coalesce(o.is_asleep, false), false
        FROM fresh f LEFT JOIN pending o USING (id)
    ), laned AS (
        SELECT c.*, respool.lane_of(_ordering, share, record) AS lane, id <@ handled AS repeat,
               NOT id <@ effects_off AS effects, id <@ uncertain AS is_uncertain,
               NOT is_behind AND id <@ not_to_run AS is_passed
        FROM candidates c JOIN shares USING (share) WHERE coalesce(id < barrier, true)
    ), decided AS (
        SELECT *, CASE
            WHEN is_passed OR is_asleep THEN 'pass'
            WHEN lane IS NULL OR NOT bool_or(is_asleep) OVER (PARTITION BY lane ORDER BY id) THEN 'run'
            WHEN has_row THEN 'pass' ELSE 'wait' END AS step
        FROM laned
    ), measured AS (
        SELECT *, count(*) FILTER (WHERE step = 'run') OVER before AS runs_before,
               coalesce(sum(length(record)) OVER before, 0) AS bytes_before
        FROM decided WHERE NOT (is_behind AND step = 'pass')
        WINDOW before AS (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    )
    SELECT coalesce(array_agg(
               ROW(id, share, step, lane, has_row, attempts, repeat, effects, is_uncertain, effect_only)::respool.item
               ORDER BY id), '{}'),
           jsonb_object_agg(id, (SELECT headers ->> 'respool-unconverted' FROM respool.unpack(record)))
               FILTER (WHERE step = 'run' AND position('respool-unconverted'::bytea IN record) > 0)
    INTO _items, _unconverted
    FROM measured WHERE runs_before < _limit AND bytes_before < 32 << 20;
    _unconverted := jsonb_strip_nulls(_unconverted);
END
$$;
