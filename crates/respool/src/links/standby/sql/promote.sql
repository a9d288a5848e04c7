-- Failover: the facts from which it is planned, and the promotion itself.

-- The fork that promoting would record now; NULL if there is nothing to promote. That of a replica
-- which shows no sign of one rests on the operator's word.
CREATE OR REPLACE FUNCTION respool.coming_fork(_stream respool.copies, _kind text, _lossless boolean)
RETURNS respool.forks LANGUAGE plpgsql AS $$
DECLARE
    _fork respool.forks;
BEGIN
    IF _kind <> 'replica' AND _stream.role = 'standby' THEN
        SELECT _kind, clock_timestamp(), copied_at, "primary",
               greatest(extract(epoch FROM clock_timestamp() - coalesce(synced_at, now())) * 1000, 0),
               (respool.head_of(_stream.id)).next_id
        INTO _fork.kind, _fork.at, _fork.copied_at, _fork."primary", _fork.stale_ms, _fork.fork_id
        FROM respool.standbys WHERE stream_id = _stream.id;
        _fork.doubt_to := _fork.fork_id;
        _fork.delay_changes := (respool.head_of(_stream.id)).delay_changes;
    ELSIF _kind <> 'replica' OR _stream.role <> 'primary' THEN
        RETURN NULL;
    ELSIF _stream.noticed_change IS NOT NULL THEN
        _fork := respool.noticed_fork(_stream.id);
    ELSIF EXISTS (SELECT FROM respool.forks WHERE stream_id = _stream.id AND term = _stream.term AND kind = 'replica'
                    AND (server = respool.server_identity() OR EXISTS (
                        SELECT FROM respool.groups WHERE stream_id = _stream.id AND awaits_failover)))
    THEN
        RETURN NULL;
    ELSE
        _fork := respool.replica_fork(_stream, 'restored');
    END IF;
    _fork.stream_id := _stream.id;
    _fork.term := _stream.term + 1;
    _fork.cut_id := _fork.fork_id;
    _fork.recovered_to := _fork.fork_id;
    _fork.state := 'open';
    IF _kind = 'planned' OR _lossless THEN
        _fork.state := 'compared';
        _fork.stranded := 0;
    END IF;
    RETURN _fork;
END
$$;

-- Whether a group's policy has placed it at the fork that begins `_term`, with no operator.
CREATE OR REPLACE FUNCTION respool.is_placed(_group respool.groups, _term integer)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT NOT _group.awaits_failover AND EXISTS (
        SELECT FROM respool.moves WHERE group_id = _group.id AND kind = 'failover' AND term = _term)
$$;

-- The shares on which the standby's own retention has passed the group, as a gap records them.
-- The messages may be gone, so they are counted from what the primary said of each position.
CREATE OR REPLACE FUNCTION respool.standby_gaps(_stream respool.copies, _group respool.groups)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_agg(jsonb_build_object(
        'share', l.share, 'from', stands, 'to', _stream.floor,
        'first_id', stands, 'last_id', _stream.expired_ids[l.share + 1],
        'skip', gone - cancelled, 'cancelled', cancelled))
    FROM respool.leases l, respool.position_of(l.group_id, l.share) stands,
         respool.ranks(_stream.id, l.share, ARRAY[_stream.floor]) r,
         greatest(r.rank - (_group.copy -> 'ranks' ->> l.share)::bigint, 0) gone,
         -- The rest of a replay comes first.
         least(gone, coalesce((_group.copy -> 'repeats' ->> l.share)::bigint, 0)) cancelled
    WHERE _stream.role = 'standby' AND l.group_id = _group.id AND stands <= _stream.expired_ids[l.share + 1]
$$;

CREATE OR REPLACE FUNCTION respool.failover_facts(_stream text, _kind text, _lossless boolean)
RETURNS jsonb LANGUAGE sql SET jit = off AS $$
    SELECT respool.notice_fork((respool.find_copy(_stream)).id);
    SELECT jsonb_build_object(
        'stream', s.name, 'kind', s.kind, 'is_in_window', s.twin_id IS NOT NULL,
        'due', CASE WHEN coming.state = 'open' AND s.noticed_change IS NULL THEN respool.count_due(s.id) ELSE 0 END,
        'has_placed_groups', EXISTS (
            SELECT FROM respool.groups g WHERE stream_id = s.id AND respool.is_placed(g, coming.term)),
        'needs_promotion', coming.term IS NOT NULL, 'policy', respool.policy_of(s.id, ''),
        'fork', CASE WHEN coming.term IS NOT NULL THEN to_jsonb(coming) ELSE (
            SELECT to_jsonb(f) FROM respool.forks f WHERE f.stream_id = s.id AND f.term = s.term) END,
        'unmirrored', ARRAY(
            SELECT there FROM respool.standbys b, unnest(b.primary_streams) there
            WHERE b.stream_id = s.id AND NOT EXISTS (
                SELECT FROM respool.copies o WHERE o.name = there AND (o.role = 'standby' OR o.term > 0))),
        'is_unnoticed', coalesce(coming.kind = 'replica' AND s.noticed_change IS NULL, false),
        -- The doubts of earlier forks, which this one cannot clear.
        'doubt_bound', (SELECT coalesce(max(doubt_to), 1) FROM respool.forks f
                        WHERE stream_id = ANY (respool.sharing_ids(s.id)) AND state = 'open'
                          AND (coming.term IS NOT NULL OR f.term < (respool.copy_by_id(f.stream_id)).term)),
        'missing_functions', ARRAY(
            SELECT f ->> 'name' FROM respool.windows w, unnest(ARRAY[w.convert, w.convert_back]) f
            WHERE w.old_id = s.id AND f IS NOT NULL
              AND to_regprocedure(format('%s(%s)', f ->> 'name', f ->> 'type')) IS NULL),
        'external', coalesce((SELECT external_groups FROM respool.standbys WHERE stream_id = s.id), '{}'),
        'groups', ARRAY(
            SELECT jsonb_build_object(
                'group', g.name, 'policy', respool.policy_of(s.id, g.name),
                'had_members', coalesce(g.copy -> 'had_members', 'true'),
                'reach', ARRAY(SELECT respool.within_reach(l, coming) FROM respool.leases l
                               WHERE group_id = g.id AND coming.state = 'open' ORDER BY share),
                'transactional', respool.is_transactional(g.id),
                'gap', gap.skip + gap.cancelled, 'cancelled', gap.cancelled)
            FROM respool.groups g, LATERAL (
                SELECT coalesce(sum((part ->> 'skip')::bigint), 0) AS skip,
                       coalesce(sum((part ->> 'cancelled')::bigint), 0) AS cancelled
                FROM jsonb_array_elements(coalesce(respool.standby_gaps(s, g), (
                    SELECT impact -> 'shares' FROM respool.moves
                    WHERE group_id = g.id AND kind = 'gap' AND term = s.term AND coming.term IS NULL))) part) gap
            WHERE g.stream_id = s.id AND g.external IS NULL AND g.lives_in IS NULL
              AND (g.awaits_failover
                   OR coming.term IS NOT NULL AND (_lossless OR NOT respool.is_placed(g, coming.term)))
            ORDER BY g.name))
    FROM respool.find_copy(_stream) s, respool.coming_fork(s, _kind, _lossless) coming
$$;

-- Says which planned failover may promote this standby, and returns the stream's role.
CREATE OR REPLACE FUNCTION respool.expect_handover(_stream text, _handover bigint)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
BEGIN
    UPDATE respool.standbys SET handover = _handover WHERE stream_id = _copy.id;
    RETURN _copy.role;
END
$$;

-- Takes that back for `_handover`, or with NULL for any, and says whether none may now promote it.
-- This and promoting are both under the stream lock, so only one of them happens.
CREATE OR REPLACE FUNCTION respool.withdraw_handover(_stream text, _handover bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
BEGIN
    UPDATE respool.standbys SET handover = NULL
    WHERE (stream_id = _copy.id OR (stream_id = _copy.twin_id AND _handover IS NULL))
      AND _copy.role = 'standby' AND coalesce(handover = _handover, true);
    RETURN FOUND;
END
$$;

-- Begins the term of `_fork`. The groups get no shares until each has been placed.
-- Needs the stream lock, and locks the groups.
CREATE OR REPLACE FUNCTION respool.begin_term(_copy respool.copies, _fork respool.forks)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _group respool.groups;
    _gaps jsonb;
BEGIN
    PERFORM respool.trim_kafka_links(_copy.id) WHERE _copy.role = 'standby';
    PERFORM respool.set_role(_copy.id, 'primary', NULL);
    FOR _group IN SELECT * FROM respool.groups WHERE stream_id = _copy.id AND external IS NULL AND lives_in IS NULL
    LOOP
        _gaps := respool.standby_gaps(_copy, _group);
        PERFORM respool.place_share(_group, (part ->> 'share')::integer, _copy.floor)
        FROM jsonb_array_elements(_gaps) part;
        INSERT INTO respool.moves (group_id, id, kind, actor, impact, term)
        SELECT _group.id, respool.next_move(_group.id), 'gap', 'retention of the standby',
               respool.passed_over(_copy.stream, _gaps), _fork.term
        WHERE _gaps IS NOT NULL;
        CONTINUE WHEN _fork.state = 'open' AND respool.is_placed(_group, _fork.term);
        PERFORM respool.doubt_place(_group.id, _fork) WHERE _fork.state = 'open';
        UPDATE respool.groups SET awaits_failover = true WHERE id = _group.id;
    END LOOP;
    INSERT INTO respool.forks SELECT (_fork).*;
    UPDATE respool.roles SET term = _fork.term WHERE stream_id = _copy.id;
    UPDATE respool.streams SET floor = least(floor, _fork.fork_id) WHERE id = _copy.id;
    DELETE FROM respool.noticed_forks WHERE stream_id = _copy.id;
    PERFORM respool.store_lineage(_copy.id);
END
$$;

-- Makes this copy the primary of a new term, unless it is already. A standby in a window takes its
-- twin along, since one cannot be written without the other. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.promote(_stream text, _kind text, _handover bigint, _lossless boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
    _forks respool.forks[];
    _fork respool.forks;
BEGIN
    PERFORM respool.notice_fork(_copy.id);
    _copy := respool.find_copy(_stream);
    IF (respool.coming_fork(_copy, _kind, _lossless)).term IS NULL THEN
        RETURN;
    END IF;
    IF _kind = 'planned' AND NOT EXISTS (
        SELECT FROM respool.standbys WHERE stream_id = _copy.id AND handover = _handover)
    THEN
        PERFORM respool.fail('plan_stale',
            format('the failover of stream "%s" was called off, or another took its place', _stream),
            'Run it again.');
    END IF;
    _forks := ARRAY(
        SELECT respool.coming_fork(s, _kind, _lossless) FROM respool.copies s
        WHERE id = _copy.id OR (id = _copy.twin_id AND role = 'standby' AND _copy.role = 'standby') ORDER BY id);
    IF cardinality(_forks) = 2 THEN
        PERFORM respool.level_window(respool.window_of(_copy.id));
    END IF;
    PERFORM respool.choose_homes(respool.copy_by_id(stream_id)) FROM unnest(_forks) WHERE _kind <> 'replica';
    FOREACH _fork IN ARRAY _forks LOOP
        IF cardinality(_forks) = 2 THEN
            _fork.fork_id := (respool.head_of(_fork.stream_id)).next_id;
            _fork.recovered_to := _fork.fork_id;
            _fork.doubt_to := _fork.fork_id;
        END IF;
        PERFORM respool.begin_term(respool.copy_by_id(_fork.stream_id), _fork);
    END LOOP;
    -- A fork that was noticed has fired them then.
    PERFORM respool.fire_in_doubt(_copy.id) WHERE _fork.state = 'open' AND _copy.noticed_change IS NULL;
END
$$;
