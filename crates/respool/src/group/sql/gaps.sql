-- Gaps: what retention took before a group had read it.

-- A move's impact from its shares' parts, where all that it does is pass over messages.
CREATE OR REPLACE FUNCTION respool.passed_over(_stream respool.streams, _shares jsonb)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'skip', sum(skip), 'cancelled', sum(cancelled),
        'first_id', min(first_id), 'last_id', max(last_id),
        'first_time', respool.time_of(_stream, min(first_id)),
        'last_time', respool.time_of(_stream, max(last_id)),
        'shares', jsonb_agg(to_jsonb(shares) ORDER BY share))
    FROM (SELECT share, min("from") AS "from", max("to") AS "to", sum(skip) AS skip,
                 coalesce(sum(cancelled), 0) AS cancelled, min(first_id) AS first_id, max(last_id) AS last_id
          FROM jsonb_to_recordset(_shares) AS part (
              share integer, "from" bigint, "to" bigint, skip bigint, cancelled bigint,
              first_id bigint, last_id bigint)
          GROUP BY share) shares
$$;

-- Lifts the overtaken shares that nobody holds to the floor, and records what they never handled.
-- Needs the group's lock. Nothing is erased from any position on, so the count is exact.
CREATE OR REPLACE FUNCTION respool.record_gaps(_group respool.groups)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _stream respool.streams;
    _share record;
    _part jsonb;
    _shares jsonb := '[]';
    _latest respool.moves;
BEGIN
    SELECT * INTO _stream FROM respool.streams WHERE id = _group.stream_id;
    IF NOT EXISTS (SELECT FROM respool.leases WHERE group_id = _group.id AND member_id IS NULL
                     AND respool.position_of(group_id, share) <= _stream.expired_ids[share + 1])
    THEN
        RETURN;
    END IF;
    -- A job in hand is not lost.
    PERFORM respool.lock_jobs(_group.id);
    PERFORM respool.give_rows(_group, ARRAY(SELECT id FROM respool.taken_jobs(_group.id) WHERE id < _stream.floor));
    FOR _share IN
        SELECT p.share, stands, respool.complete(_group, p), respool.span(stands, _stream.floor) - p.passed
                   - respool.row_ids(p.group_id, p.share, stands, 'waiting', 'retrying', 'dead', 'discarded') AS lost
        FROM (SELECT l, stands FROM respool.leases l, respool.position_of(group_id, share) stands
              WHERE group_id = _group.id AND member_id IS NULL AND stands <= _stream.expired_ids[share + 1]
              OFFSET 0) overtaken, respool.place_of(overtaken.l) p
        ORDER BY p.share
    LOOP
        SELECT jsonb_build_object(
            'share', _share.share, 'from', _share.stands, 'to', _stream.floor,
            'skip', count, 'first_id', first_id, 'last_id', last_id,
            'cancelled', respool.count_for(_group, _share.share, _share.lost * _share.complete))
        INTO _part FROM respool.measure_for(_group, _share.share, _share.lost - _share.complete);
        IF _part -> 'skip' <> '0' OR _part -> 'cancelled' <> '0' OR NOT respool.hides_any(_group) THEN
            _shares := _shares || _part;
        END IF;
        PERFORM respool.place_share(_group, _share.share, _stream.floor);
    END LOOP;
    IF _shares = '[]' THEN
        RETURN;
    END IF;

    -- An absent group is overtaken again at every pass; that is one gap, not one a pass.
    SELECT * INTO _latest FROM respool.moves WHERE group_id = _group.id ORDER BY id DESC LIMIT 1;
    IF _latest.kind = 'gap' AND NOT EXISTS (
        SELECT FROM respool.progress WHERE group_id = _group.id AND at > _latest.at AND count > 0)
    THEN
        UPDATE respool.moves
        SET impact = respool.passed_over(_stream, impact -> 'shares' || _shares)
            || jsonb_build_object('first_time', impact -> 'first_time')
        WHERE group_id = _group.id AND id = _latest.id;
    ELSE
        INSERT INTO respool.moves (group_id, id, kind, actor, impact)
        VALUES (_group.id, respool.next_move(_group.id), 'gap', 'retention',
                respool.passed_over(_stream, _shares));
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.lost_to_retention(_group_id integer)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum((impact ->> 'skip')::bigint), 0)::bigint FROM respool.moves
    WHERE group_id = _group_id AND kind = 'gap'
$$;
