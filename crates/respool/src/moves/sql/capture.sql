-- The facts from which moves/planner plans a move.

-- The rows in `_states` that move `_move` closed and whose messages have not succeeded since.
-- One that failed since is open again by itself. One whose message is gone for good cannot be opened.
CREATE OR REPLACE FUNCTION respool.closed_row_ids(
    _group_id integer, _share integer, _move bigint, VARIADIC _states text[])
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN _move IS NULL THEN '{}' ELSE (
        SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM respool.deliveries
        WHERE group_id = _group_id AND share = _share AND closed_by = _move AND state = ANY (_states)
          AND (record IS NOT NULL OR state = 'discarded' OR id >= (
              SELECT floor FROM respool.streams s JOIN respool.groups g ON g.stream_id = s.id WHERE g.id = _group_id))
    ) - respool.handled_since(_group_id, _share, _move) END
$$;

-- STABLE, so that all of it comes from one snapshot.
CREATE OR REPLACE FUNCTION respool.facts_of(_group respool.groups, _undoes bigint)
RETURNS jsonb LANGUAGE sql STABLE SET jit = off AS $$
    SELECT jsonb_build_object(
        'group_id', _group.id, 'group_created', _group.created_at,
        'latest_move', _group.latest_move, 'kind', s.kind, 'floor', s.floor,
        'stream_id', s.id, 'mark_id', h.mark_id, 'mark_token', h.mark_token,
        'status', respool.describe_group(_group), 'is_transactional', respool.is_transactional(_group.id),
        'unfed_repeats', coalesce((_group.replay).repeats, 0), 'unfed_others', coalesce((_group.replay).recovered, 0),
        'shares', ARRAY(
            SELECT jsonb_build_object(
                'position', respool.position_of(p.group_id, p.share),
                'expired_id', s.expired_ids[p.share + 1],
                'handled', p.handled, 'passed', p.passed, 'effects_off', p.effects_off,
                'done', p.done, 'interrupted', p.interrupted, 'doubted', p.doubted,
                'held', respool.held_ids(p.group_id, p.share),
                'next_id', respool.next_for(_group, p.share, respool.position_of(p.group_id, p.share)),
                'pending', respool.row_ids(p.group_id, p.share, 0, 'waiting', 'retrying'),
                'replayed', respool.id_set(ARRAY(
                    SELECT id FROM respool.replayed_rows(p.group_id) WHERE share = p.share AND respool.is_replaying(_group))),
                'dead', respool.row_ids(p.group_id, p.share, 0, 'dead'),
                'discarded', respool.row_ids(p.group_id, p.share, 0, 'discarded'),
                'closed_pending', respool.closed_row_ids(p.group_id, p.share, _undoes, 'waiting', 'retrying'),
                'closed_given_up', respool.closed_row_ids(p.group_id, p.share, _undoes, 'dead', 'discarded'),
                'earlier_passed', undone.passed[p.share + 1], 'earlier_handled', undone.handled[p.share + 1],
                'earlier_effects_off', undone.effects_off[p.share + 1])
            FROM respool.leases l LEFT JOIN respool.moves undone ON undone.group_id = _group.id AND undone.id = _undoes,
                 respool.place_of(l) p
            WHERE l.group_id = _group.id ORDER BY l.share))
    FROM respool.streams s, respool.head_of(s.id) h WHERE s.id = _group.stream_id
$$;

-- Locks the group, briefly.
CREATE OR REPLACE FUNCTION respool.capture(_stream text, _group text, _undoes bigint)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
BEGIN
    PERFORM respool.require_home(_found);
    RETURN respool.facts_of(_found, _undoes);
END
$$;

-- Each share's lowest id that reached a handler at or after `_time`. A commit comes after its
-- handling, and a merged row has the time of its last part, so this errs early.
CREATE OR REPLACE FUNCTION respool.lowest_since(_stream text, _group text, _time timestamptz)
RETURNS bigint[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT (SELECT min(lowest) FROM respool.progress p
                WHERE p.group_id = l.group_id AND p.share = l.share AND p.at >= _time)
        FROM respool.find_group(_stream, _group) g JOIN respool.leases l ON l.group_id = g.id
        ORDER BY l.share)
$$;

-- Those of `_ids` that lie on each share, in the log or in one of the group's delivery rows.
CREATE OR REPLACE FUNCTION respool.find_named(_stream text, _group text, _ids int8multirange)
RETURNS int8multirange[] LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off AS $$
    WITH found AS MATERIALIZED (
        SELECT c.share, each.id FROM respool.find_stream(_stream) s, respool.chunks_in(s, _ids) c, LATERAL (SELECT first_id + unnest(offsets)) AS each (id)
        WHERE each.id <@ _ids AND each.id >= s.floor
        UNION
        SELECT d.share, d.id FROM respool.find_group(_stream, _group) g, unnest(_ids) ids, LATERAL (
            SELECT share, id FROM respool.deliveries WHERE group_id = g.id AND id >= lower(ids) AND id < upper(ids) OFFSET 0) d)
    SELECT ARRAY(SELECT respool.id_set(ARRAY(SELECT id FROM found WHERE share = n))
                 FROM generate_series(0, (respool.find_stream(_stream)).shares - 1) n ORDER BY n)
$$;
