-- How many of a rebuild's or a recovery's repeats arrived while `_latest_move` was the latest. No commit counts them
-- apart: the first come as first deliveries, and the second amid the repeats of the move before.
CREATE OR REPLACE FUNCTION respool.arrived(_group respool.groups, _move respool.moves, _latest_move bigint)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT greatest((_move.impact ->> 'repeat')::bigint - sum(respool.count_for(_group, l.share,
        coalesce(_move.handled[l.share + 1], _move.handled[1])
        * respool.span(coalesce((_move.impact -> 'shares' -> l.share ->> 'to')::bigint, 1), 9223372036854775807)
        - (SELECT coalesce(range_agg(ids), '{}') FROM respool.progress p, unnest(p.handled) ids
           WHERE p.group_id = l.group_id AND p.share = l.share AND p.latest_move = _latest_move))), 0)
    FROM respool.leases l WHERE l.group_id = _group.id
$$;

-- A group's moves, newest first: at most `_limit`, from move `_up_to` down.
CREATE OR REPLACE FUNCTION respool.history(_stream text, _group text, _up_to bigint, _limit integer)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
BEGIN
    RETURN to_jsonb(ARRAY(
        WITH by_move AS (
            SELECT latest_move, sum(repeats) AS repeats FROM respool.progress
            WHERE group_id = _found.id GROUP BY latest_move
        ), recoveries AS (
            SELECT m.id, latest_move, respool.arrived(_found, m, latest_move) AS repeats
            FROM respool.moves m, LATERAL (SELECT max(latest_move) FROM by_move WHERE latest_move < m.id) AS during (latest_move)
            WHERE m.group_id = _found.id AND m.kind = 'recovery' AND NOT isempty(m.handled[1]))
        SELECT m.impact || jsonb_build_object(
            'id', m.id, 'kind', m.kind, 'time', m.at, 'actor', m.actor, 'reason', m.reason,
            'undoes', m.undoes, 'undo_until', m.hold_until, 'repeated', CASE
                WHEN m.impact ? 'rebuild' THEN respool.arrived(_found, m, m.id)
                ELSE greatest(own.repeats, by_move.repeats - (
                    SELECT coalesce(sum(repeats), 0) FROM recoveries WHERE latest_move = m.id), 0) END)
        FROM respool.moves m LEFT JOIN by_move ON by_move.latest_move = m.id LEFT JOIN recoveries own ON own.id = m.id
        WHERE m.group_id = _found.id AND coalesce(m.id <= _up_to, true)
        ORDER BY m.id DESC LIMIT _limit));
END
$$;
CALL respool.allow('history', '{consumer}');

-- The proof of where a group resumed: for each share, the lowest commit since its latest move, and
-- how many retained messages its position has passed since with neither a success nor a delivery row.
CREATE OR REPLACE FUNCTION respool.observe(_stream text, _group text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
    _floor bigint := (respool.find_stream(_stream)).floor;
BEGIN
    RETURN jsonb_build_object(
        'move_token', (SELECT stop_token FROM respool.moves WHERE group_id = _found.id AND id = _found.latest_move),
        'status', respool.describe_group(_found), 'latest_move', _found.latest_move, 'floor', _floor,
        'shares', ARRAY(
            SELECT jsonb_build_object(
                'lowest_position', (
                    SELECT min(position) FROM respool.progress p
                    WHERE p.group_id = m.group_id AND p.share = s.share AND p.latest_move = m.id AND p.seq > 0),
                'passed_over', respool.count_for(_found, s.share,
                    respool.span(greatest(s."to", _floor), respool.position_of(m.group_id, s.share))
                    - respool.handled_since(m.group_id, s.share, m.id)
                    - (SELECT passed FROM respool.leases WHERE group_id = m.group_id AND share = s.share)
                    - respool.row_ids(m.group_id, s.share, s."to",
                                      'waiting', 'retrying', 'dead', 'discarded')))
            FROM respool.moves m,
                 jsonb_to_recordset(m.impact -> 'shares') AS s (share integer, "to" bigint)
            WHERE m.group_id = _found.id AND m.id = _found.latest_move ORDER BY s.share));
END
$$;
CALL respool.allow('observe', '{consumer}');

-- For each of `_groups`, given as [{stream, group}], its part in the latest plan that has moved any of them.
CREATE OR REPLACE FUNCTION respool.latest_plan(_groups jsonb) RETURNS bigint[] LANGUAGE sql STABLE AS $$
    WITH named AS MATERIALIZED (
        SELECT n, (respool.find_group(one ->> 'stream', one ->> 'group')).id FROM jsonb_array_elements(_groups) WITH ORDINALITY AS given (one, n)
    ), planned AS MATERIALIZED (
        SELECT n, m.id, m.at, m.stop_token FROM named JOIN respool.moves m ON m.group_id = named.id
        WHERE kind IN ('rewind', 'skip', 'move', 'undo', 'replay', 'failover', 'cutover'))
    SELECT ARRAY(SELECT (SELECT max(p.id) FROM planned p WHERE p.n = named.n AND stop_token = (SELECT stop_token FROM planned ORDER BY at DESC LIMIT 1))
                 FROM named ORDER BY n)
$$;
