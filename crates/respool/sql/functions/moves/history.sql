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

-- For each share, the first commit since the group's latest move: the proof of where it resumed.
CREATE OR REPLACE FUNCTION respool.observe(_stream text, _group text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
BEGIN
    RETURN jsonb_build_object(
        'status', respool.describe_group(_found), 'era', _found.era,
        'first_positions', ARRAY(
            SELECT (SELECT position FROM respool.progress p
                    WHERE p.group_id = l.group_id AND p.share = l.share AND p.era = _found.era
                      AND p.seq > 0
                    ORDER BY epoch, seq LIMIT 1)
            FROM respool.leases l WHERE l.group_id = _found.id ORDER BY l.share));
END
$$;
