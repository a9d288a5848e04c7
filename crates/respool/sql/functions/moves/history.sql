-- A group's moves, newest first: at most `_limit`, from move `_up_to` down.
CREATE OR REPLACE FUNCTION respool.history(_stream text, _group text, _up_to bigint, _limit integer)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
BEGIN
    RETURN to_jsonb(ARRAY(
        WITH eras AS (
            SELECT era, sum(repeats) AS repeats FROM respool.progress
            WHERE group_id = _found.id GROUP BY era)
        SELECT m.impact || jsonb_build_object(
            'id', m.id, 'kind', m.kind, 'time', m.at, 'actor', m.actor, 'reason', m.reason,
            'undoes', m.undoes, 'undo_until', m.hold_until, 'repeated', coalesce(eras.repeats, 0))
        FROM respool.moves m LEFT JOIN eras ON eras.era = m.id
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
