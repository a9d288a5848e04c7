-- Delivery rows: the messages that did not simply succeed.

-- An open row stands in for its message in the log. The index of open rows has this condition.
CREATE OR REPLACE FUNCTION respool.is_open_row(_state text, _closed_by bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT _closed_by IS NULL AND _state <> 'succeeded'
$$;

-- An open row that awaits a handler.
CREATE OR REPLACE FUNCTION respool.is_pending_row(_state text, _closed_by bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT respool.is_open_row(_state, _closed_by) AND _state IN ('waiting', 'retrying')
$$;

-- For a row that gives up its copy of the message, since an error may quote the payload.
CREATE OR REPLACE FUNCTION respool.without_errors(_history jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT coalesce(jsonb_agg(attempt || '{"error": "(erased)"}'), '[]') FROM jsonb_array_elements(_history) attempt);
END
$$;

-- The ids, from `_from` on, of the delivery rows in `_states` that still stand in for the log.
CREATE OR REPLACE FUNCTION respool.row_ids(
    _group_id integer, _share integer, _from bigint, VARIADIC _states text[])
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    -- A state at a time: for `= ANY`, PostgreSQL 18 prefers to read all of the group's rows.
    SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM unnest(_states) wanted, LATERAL (
        SELECT id FROM respool.deliveries
        WHERE group_id = _group_id AND share = _share AND state = wanted AND id >= _from
          AND respool.is_open_row(state, closed_by) OFFSET 0) found
$$;

-- The dead letter at which a strict group's share stands still, if there is one.
CREATE OR REPLACE FUNCTION respool.halted_at(_group respool.groups, _share integer)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT min(id) FROM respool.deliveries
    WHERE _group.settings ->> 'ordering' = 'strict'
      AND group_id = _group.id AND share = _share AND state = 'dead' AND respool.is_open_row(state, closed_by)
$$;

-- Gives those of the rows `_ids` that lack their message a copy from the log. It is still there, even
-- if it has expired: nothing is erased from a leased position on.
CREATE OR REPLACE FUNCTION respool.copy_records(_group_id integer, _ids bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.stream_by_id((SELECT stream_id FROM respool.groups WHERE id = _group_id));
    _message record;
BEGIN
    FOR _message IN
        SELECT r.id, r.record
        FROM (SELECT array_agg(id) AS ids, array_agg(share) AS shares FROM respool.deliveries
              WHERE group_id = _group_id AND id = ANY (_ids) AND record IS NULL) lacking,
             respool.records(_log, ids, shares, NULL) r
    LOOP
        UPDATE respool.deliveries SET record = _message.record WHERE group_id = _group_id AND id = _message.id;
    END LOOP;
    PERFORM respool.fail_damaged(_log, id) FROM respool.deliveries
    WHERE group_id = _group_id AND id = ANY (_ids) AND record IS NULL;
END
$$;

-- Holds those of a commit's uncertain successes that had effects off. The others have had their
-- effect now. Runs behind the commit's fence.
CREATE OR REPLACE FUNCTION respool.hold_uncertain(_commit respool.progress)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _log respool.streams := respool.stream_by_id((SELECT stream_id FROM respool.groups WHERE id = _commit.group_id));
    _id bigint;
    _uncopied bigint[] := '{}';
    _copied integer;
BEGIN
    -- One by one: a plan for all at once, made while the table was small, reads the whole group.
    FOREACH _id IN ARRAY _commit.uncertain LOOP
        IF _id <@ _commit.without_effects THEN
            UPDATE respool.deliveries SET held_at = coalesce(held_at, clock_timestamp())
            WHERE group_id = _commit.group_id AND id = _id AND record IS NOT NULL;
            IF NOT FOUND THEN
                _uncopied := _uncopied || _id;
            END IF;
        ELSE
            PERFORM respool.end_hold(_commit.group_id, respool.span(_id, _id + 1), _commit.share);
        END IF;
    END LOOP;

    INSERT INTO respool.deliveries (group_id, id, share, state, attempts, history, changed_at, time, record, held_at)
    SELECT _commit.group_id, id, share, 'succeeded', 0, '[]', clock_timestamp(), time, record, clock_timestamp()
    FROM respool.records(_log, _uncopied, array_fill(_commit.share, ARRAY[cardinality(_uncopied)]), NULL)
    ON CONFLICT (group_id, id) DO UPDATE SET held_at = excluded.held_at, record = excluded.record;
    GET DIAGNOSTICS _copied = ROW_COUNT;
    IF _copied < cardinality(_uncopied) THEN
        PERFORM respool.fail_damaged(_log, _uncopied[1]);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.held_ids(_group_id integer, _share integer)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM respool.deliveries
    WHERE group_id = _group_id AND share = _share AND held_at IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION respool.held_count(_group_id integer) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT count(*) FROM respool.deliveries WHERE group_id = _group_id AND held_at IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION respool.end_hold(_group_id integer, _ids int8multirange, _share integer)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.deliveries SET held_at = NULL, record = CASE WHEN state NOT IN ('succeeded', 'discarded') THEN record END
    WHERE group_id = _group_id AND held_at IS NOT NULL AND share = _share
      AND id >= lower(_ids) AND id < upper(_ids) AND id <@ _ids
$$;

-- Makes a share's `_ids` done. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.mark_done(_group_id integer, _share integer, _ids int8multirange)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.leases SET done = done + _ids, interrupted = interrupted - _ids, doubted = doubted - _ids
    WHERE group_id = _group_id AND share = _share;
    SELECT respool.end_hold(_group_id, _ids, _share);
$$;

-- The ids that can be passed over with no loss. In a one-way group a handled message still owes its
-- effect, unless that is done or the message is held.
CREATE OR REPLACE FUNCTION respool.complete(_group respool.groups, _place respool.leases)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN _group.settings ->> 'effects' = 'one-way'
                THEN _place.handled * (_place.done + respool.held_ids(_group.id, _place.share))
                ELSE _place.handled END
$$;

CREATE OR REPLACE VIEW respool.dead_letters AS
SELECT s.name AS stream, g.name AS "group", d.id, d.share, m.key, d.time,
       respool.json_or_null(m.payload) AS payload, m.payload AS payload_bytes,
       m.headers::jsonb AS headers, m.idempotency_key,
       d.changed_at AS died_at, d.history -> -1 ->> 'error' AS error, d.history AS attempts,
       respool.subject_in(m.label) AS subject, respool.version_in(m.label) AS version, respool.is_tombstone(m.label) AS tombstone
FROM respool.deliveries d
JOIN respool.groups g ON g.id = d.group_id
JOIN respool.streams s ON s.id = g.stream_id,
LATERAL respool.unpack(d.record) m
WHERE d.state = 'dead' AND respool.is_open_row(d.state, d.closed_by);
COMMENT ON VIEW respool.dead_letters IS 'Public. The messages that groups have given up on.';

-- Forgets what members in SQL have found to block rows, after a change that may have freed them.
CREATE OR REPLACE FUNCTION respool.unblock_rows(_group_id integer) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.deliveries SET blocked_until = NULL
    WHERE group_id = _group_id AND respool.is_pending_row(state, closed_by) AND blocked_until > now()
$$;

-- One by one: a plan for all at once, made while the table was small, reads the whole group.
CREATE OR REPLACE FUNCTION respool.delete_rows(_group_id integer, _ids bigint[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _id bigint;
BEGIN
    FOREACH _id IN ARRAY _ids LOOP
        DELETE FROM respool.deliveries WHERE group_id = _group_id AND id = _id;
    END LOOP;
END
$$;
