-- The new primary after a failover: its forks, and what its groups have done since each.
-- A `_report` is what `respool.set_aside` returned on the old primary, or NULL without it.

CREATE OR REPLACE FUNCTION respool.awaits_recovery(_fork respool.forks) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT _fork.state = 'open'
        OR (_fork.state = 'compared' AND _fork.recovered_to - _fork.fork_id < _fork.stranded) IS TRUE
$$;

-- Idempotency keys that expire after `since` are kept until the recovery, which must know every
-- key that was produced again.
CREATE OR REPLACE FUNCTION respool.keys_kept() RETURNS TABLE (stream_id integer, since timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(s.key_space, s.id), min(at) FROM respool.streams s, LATERAL (
        SELECT at FROM respool.forks f WHERE f.stream_id = s.id AND respool.awaits_recovery(f)
        UNION ALL SELECT at FROM respool.noticed_forks n WHERE n.stream_id = s.id
        -- Those that came after its copy of the delayed rows show which of them have fired.
        UNION ALL SELECT copied_at FROM respool.standbys b JOIN respool.roles r USING (stream_id)
        WHERE b.stream_id = s.id AND r.role = 'standby' AND copied_at IS NOT NULL AND released_at IS NULL) open
    GROUP BY 1
$$;

-- The stream's forks that a reconcile looks at, oldest first: all that are not over, and the
-- latest, an unplanned one if it has any.
CREATE OR REPLACE FUNCTION respool.forks_to_reconcile(_stream text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'stream', s.name, 'uid', s.uid, 'fork', f, 'age', s.term - f.term,
            'twin', (SELECT t.name FROM respool.copies t JOIN respool.windows w ON t.id IN (w.old_id, w.new_id)
                     WHERE t.id = s.twin_id AND w.mode = 'paired' AND w.state <> 'closed' AND t.term > s.term - f.term),
            'is_old', EXISTS (SELECT FROM respool.windows WHERE old_id = s.id),
            'heir', (SELECT s.replaced_by FROM respool.windows
                     WHERE old_id = s.id AND mode = 'paired' AND state = 'closed' AND opened_at < f.at),
            'is_old_primary', EXISTS (
                SELECT FROM respool.set_asides a
                WHERE a.stream_id = s.id AND a.term = f.term AND (a.report -> 'was_primary')::boolean))
        FROM respool.find_copy(_stream) s JOIN respool.forks f ON f.stream_id = s.id
        WHERE s.role = 'primary' AND (f.state = 'given-up' OR respool.awaits_recovery(f) OR f.term = (
            SELECT term FROM respool.forks WHERE stream_id = s.id ORDER BY kind = 'planned', term DESC LIMIT 1))
        ORDER BY f.term))
$$;

CREATE OR REPLACE FUNCTION respool.note_stranded(_stream text, _term integer, _stranded bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.forks SET stranded = greatest(stranded, _stranded)
    WHERE stream_id = (respool.find_stream(_stream)).id AND term = _term
$$;

-- If not, the old primary's sets for the group are about other messages, and tell nothing.
CREATE OR REPLACE FUNCTION respool.had_same_subjects(_group respool.groups, _subjects jsonb) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT respool.texts(_subjects -> _group.name) IS NOT DISTINCT FROM respool.texts(_group.settings -> 'subjects')
$$;

-- What `_report` says of a group's ids, on the shares of the stream that it lives on now: those
-- that turn out `done`, and the doubted ones that stay `uncertain` whatever else is learnt.
CREATE OR REPLACE FUNCTION respool.weigh_report(_fork respool.forks, _group respool.groups, _report jsonb)
RETURNS TABLE (place respool.leases, done int8multirange, uncertain int8multirange)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _log respool.streams := respool.stream_by_id(_fork.stream_id);
    _shares integer := (respool.stream_by_id(_group.stream_id)).shares;
    _common int8multirange := respool.span(1, _fork.fork_id);
    _done int8multirange[];
    _unsure int8multirange[];
    _across record;
BEGIN
    SELECT array_agg(s.done), array_agg(s.interrupted) INTO _done, _unsure
    FROM jsonb_populate_recordset(NULL::respool.leases, _report -> 'groups' -> _group.name) s
    WHERE respool.had_same_subjects(_group, _report -> 'subjects');
    IF _done IS NOT NULL AND _group.stream_id <> _log.id THEN
        SELECT _common * respool.span(coalesce(min(lower(doubted)), _fork.fork_id), _fork.fork_id) INTO _common
        FROM respool.leases WHERE group_id = _group.id;
        _across := respool.across_shares(_log, _done, _common);
        _done := array_fill(_across._ids, ARRAY[_shares]);
        SELECT array_fill(_across._unknown + _ids + _unknown, ARRAY[_shares]) INTO _unsure
        FROM respool.across_shares(_log, _unsure, _common);
    END IF;
    -- Past the fork the same id is another message there. A group that it lacks may have done anything.
    RETURN QUERY
    SELECT p, known * (p.doubted + (_common - p.done)), CASE WHEN _report -> 'is_whole' = 'true' THEN p.doubted
               * (coalesce(_unsure[p.share + 1], _common) * _common + respool.run_under_other_ids(_fork, _report))
               - known ELSE '{}' END
    FROM respool.leases l, respool.place_of(l) p,
         LATERAL (SELECT coalesce(_done[l.share + 1], '{}') * _common) AS there (known)
    WHERE l.group_id = _group.id ORDER BY l.share;
END
$$;

-- The uncertain ids whose effects are being kept back: they are held, or will arrive with effects off.
CREATE OR REPLACE FUNCTION respool.suppressed_ids(_place respool.leases) RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT (_place.interrupted + _place.doubted)
        * (_place.effects_off * respool.coming(_place) + respool.held_ids(_place.group_id, _place.share))
$$;

-- Each group that was placed for the fork of `_term`. Its `home` is where it lives now.
CREATE OR REPLACE FUNCTION respool.groups_since_fork(_stream text, _term integer, _report jsonb)
RETURNS jsonb LANGUAGE sql STABLE SET jit = off AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object(
            'group', g.name, 'subjects', coalesce(home.settings -> 'subjects', '[]'), 'placed', m.impact, 'transactional', respool.is_transactional(home.id),
            'gap', (SELECT impact FROM respool.moves WHERE group_id = g.id AND term = f.term AND kind = 'gap'),
            'shares', ARRAY(
                SELECT jsonb_build_object(
                    'handled_before', m.handled[l.share + 1],
                    'delivered', respool.handled_since(g.id, l.share, m.id)
                        + respool.row_ids(g.id, l.share, 0, 'waiting', 'retrying')
                        + (respool.span(respool.position_of(g.id, l.share), f.fork_id) - respool.passed_of(l)
                           - respool.row_ids(g.id, l.share, 0, 'dead', 'discarded')))
                FROM respool.leases l WHERE l.group_id = g.id ORDER BY l.share),
            'home', (respool.stream_by_id(home.stream_id)).name,
            'home_shares', ARRAY(
                SELECT jsonb_build_object(
                    'suppressed', respool.suppressed_ids(w.place) * (w.place).doubted * respool.span(1, f.doubt_to) - w.done,
                    'held', respool.held_ids(home.id, (w.place).share))
                FROM respool.weigh_report(f, home, CASE WHEN f.state <> 'compared' THEN _report END) w))
        FROM respool.find_stream(_stream) s
        JOIN respool.forks f ON f.stream_id = s.id AND f.term = _term
        JOIN respool.groups g ON g.stream_id = s.id
        CROSS JOIN LATERAL (
            SELECT * FROM respool.moves WHERE group_id = g.id AND kind = 'failover' AND term = _term
            ORDER BY id LIMIT 1) m
        JOIN respool.groups home ON home.id = coalesce((
            SELECT id FROM respool.groups
            WHERE stream_id = ANY (respool.sharing_ids(s.id)) AND name = g.name AND lives_in IS NULL), g.id)
        ORDER BY g.name))
$$;
