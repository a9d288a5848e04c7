-- How many of a rebuild's or a recovery's repeats have arrived in `_era`. No commit counts them
-- apart: the first come as first deliveries, and the second amid the repeats of the move before.
CREATE OR REPLACE FUNCTION respool.arrived(_group respool.groups, _move respool.moves, _era bigint)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT greatest((_move.impact ->> 'repeat')::bigint - sum((respool.measure(_group.stream_id, l.share,
        coalesce(_move.handled[l.share + 1], _move.handled[1])
        * respool.span(coalesce((_move.impact -> 'shares' -> l.share ->> 'to')::bigint, 1), 9223372036854775807)
        - (SELECT coalesce(range_agg(ids), '{}') FROM respool.progress p, unnest(p.handled) ids
           WHERE p.group_id = l.group_id AND p.share = l.share AND p.era = _era))).count), 0)
    FROM respool.leases l WHERE l.group_id = _group.id
$$;

-- A group's moves, newest first: at most `_limit`, from move `_up_to` down.
CREATE OR REPLACE FUNCTION respool.history(_stream text, _group text, _up_to bigint, _limit integer)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
BEGIN
    RETURN to_jsonb(ARRAY(
        WITH eras AS (
            SELECT era, sum(repeats) AS repeats FROM respool.progress
            WHERE group_id = _found.id GROUP BY era
        ), recoveries AS (
            SELECT m.id, era, respool.arrived(_found, m, era) AS repeats
            FROM respool.moves m, LATERAL (SELECT max(era) FROM eras WHERE era < m.id) AS during (era)
            WHERE m.group_id = _found.id AND m.kind = 'recovery' AND NOT isempty(m.handled[1]))
        SELECT m.impact || jsonb_build_object(
            'id', m.id, 'kind', m.kind, 'time', m.at, 'actor', m.actor, 'reason', m.reason,
            'undoes', m.undoes, 'undo_until', m.hold_until, 'repeated', CASE
                WHEN m.impact ? 'rebuild' THEN respool.arrived(_found, m, m.id)
                ELSE greatest(own.repeats, eras.repeats - (
                    SELECT coalesce(sum(repeats), 0) FROM recoveries WHERE era = m.id), 0) END)
        FROM respool.moves m LEFT JOIN eras ON eras.era = m.id LEFT JOIN recoveries own ON own.id = m.id
        WHERE m.group_id = _found.id AND coalesce(m.id <= _up_to, true)
        ORDER BY m.id DESC LIMIT _limit));
END
$$;

-- The proof of where a group resumed: for each share, the lowest commit since its latest move, and
-- how many retained messages its position has passed since with neither a success nor a delivery row.
CREATE OR REPLACE FUNCTION respool.observe(_stream text, _group text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
    _floor bigint := (respool.find_stream(_stream)).floor;
BEGIN
    RETURN jsonb_build_object(
        'era_token', (SELECT stop_token FROM respool.moves WHERE group_id = _found.id AND id = _found.era),
        'status', respool.describe_group(_found), 'era', _found.era, 'floor', _floor,
        'shares', ARRAY(
            SELECT jsonb_build_object(
                'lowest_position', (
                    SELECT min(position) FROM respool.progress p
                    WHERE p.group_id = m.group_id AND p.share = s.share AND p.era = m.id AND p.seq > 0),
                'passed_over', (respool.measure(_found.stream_id, s.share,
                    respool.span(greatest(s."to", _floor), respool.position_of(m.group_id, s.share))
                    - respool.handled_since(m.group_id, s.share, m.id)
                    - (SELECT passed FROM respool.leases WHERE group_id = m.group_id AND share = s.share)
                    - respool.row_ids(m.group_id, s.share, s."to",
                                      'waiting', 'retrying', 'dead', 'discarded'))).count)
            FROM respool.moves m,
                 jsonb_to_recordset(m.impact -> 'shares') AS s (share integer, "to" bigint)
            WHERE m.group_id = _found.id AND m.id = _found.era ORDER BY s.share));
END
$$;
