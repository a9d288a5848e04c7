-- The new primary after a failover: what its groups have done since, and mending what was missed.

-- The stream's latest fork, an unplanned one if it has any, and each group that was placed for it.
CREATE OR REPLACE FUNCTION respool.aftermath(_stream text)
RETURNS jsonb LANGUAGE sql STABLE SET jit = off AS $$
    SELECT jsonb_build_object(
        'stream', s.name, 'uid', s.uid, 'fork', f,
        'twin', (SELECT t.name FROM respool.streams t JOIN respool.windows w ON t.id IN (w.old_id, w.new_id)
                 WHERE t.id = s.twin_id AND w.mode = 'paired' AND w.state <> 'closed' AND t.term > 0),
        'is_old', EXISTS (SELECT FROM respool.windows WHERE old_id = s.id),
        'heir', (SELECT s.replaced_by FROM respool.windows
                 WHERE old_id = s.id AND mode = 'paired' AND state = 'closed' AND opened_at < f.at),
        'is_old_primary', EXISTS (
            SELECT FROM respool.set_asides a
            WHERE a.stream_id = s.id AND a.term = f.term AND (a.report -> 'was_primary')::boolean),
        'groups', ARRAY(
            SELECT jsonb_build_object(
                'group', g.name, 'uid', g.uid, 'placed', m.impact,
                'gap', (SELECT impact FROM respool.moves WHERE group_id = g.id AND term = f.term AND kind = 'gap'),
                'shares', ARRAY(
                    SELECT jsonb_build_object(
                        'handled_before', (SELECT coalesce(range_agg(ids), '{}')
                            FROM respool.progress p, unnest(p.handled) ids
                            WHERE p.group_id = g.id AND p.share = l.share AND p.era < m.id),
                        'delivered', respool.handled_of(g.id, l.share, m.id)
                            + respool.row_ids(g.id, l.share, 0, 'waiting', 'retrying')
                            + (respool.span(respool.position_of(g.id, l.share), f.fork_id)
                               - respool.row_ids(g.id, l.share, 0, 'dead', 'discarded')),
                        'held_back', l.effects_off + (SELECT coalesce(range_agg(ids), '{}')
                            FROM respool.progress p, unnest(p.muted) ids
                            WHERE p.group_id = g.id AND p.share = l.share AND p.era >= m.id)
                            - (SELECT coalesce(range_agg(ids), '{}')
                            FROM respool.moves r, unnest(r.effects_off[l.share + 1]) ids
                            WHERE r.group_id = g.id AND r.kind = 'recovery' AND r.term = f.term))
                    FROM respool.leases l WHERE l.group_id = g.id ORDER BY l.share))
            FROM respool.groups g
            JOIN respool.moves m ON m.group_id = g.id AND m.kind = 'failover' AND m.term = f.term
            WHERE g.stream_id = s.id ORDER BY g.name))
    FROM respool.find_stream(_stream) s, LATERAL (
        SELECT * FROM respool.forks WHERE stream_id = s.id ORDER BY kind = 'planned', term DESC LIMIT 1) f
    WHERE s.role = 'primary'
$$;

CREATE OR REPLACE FUNCTION respool.note_stranded(_stream text, _term integer, _stranded bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.forks SET stranded = _stranded
    WHERE stream_id = (respool.find_stream(_stream)).id AND term = _term
$$;

-- Appends the stranded messages from `_from` up to `_to` with new ids, unless that has been done,
-- and says how many were no duplicates. `_groups` gives each stopped group's `stream` and `name`, and
-- the places (from 1) of the messages that it has `handled` before. In a window they land in both
-- streams, so `_twin_term` marks them as recovered there too. Locks the stream, then those groups.
CREATE OR REPLACE FUNCTION respool.recover_stranded(
    _stream text, _term integer, _from bigint, _to bigint, _records text, _token bigint,
    _groups jsonb, _twin_term integer, _client text)
RETURNS bigint LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _log respool.streams := respool.lock_stream(_stream);
    _head respool.heads := respool.head_of(_log.id);
    _rows respool.inbox[];
    _stored record;
    _given record;
    _group respool.groups;
    _repeats int8multirange;
BEGIN
    PERFORM respool.require_primary(_log);
    -- Only the old stream knows which of these its groups had handled.
    PERFORM respool.fail_window(format('the window of "%s" is closed', (respool.stream_by_id(old_id)).name),
        'Run `respool cutover reopen`, then recover again. If it cannot reopen, `retire --accept-loss` '
        'gives up what was stranded before the window; the rest can then be recovered, with effects on.')
    FROM respool.windows w WHERE mode = 'paired' AND state = 'closed'
      AND (old_id = _log.id OR new_id = _log.id AND respool.awaits_recovery(w));
    UPDATE respool.forks SET recovered_to = _to
    WHERE stream_id = _log.id AND term = _term AND recovered_to = _from;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;
    UPDATE respool.forks SET recovered_to = _to WHERE stream_id = _log.twin_id AND term = _twin_term;
    _rows := ARRAY(
        SELECT ROW(n, NULL, clock_timestamp(), _log.id, key, idempotency_key,
                   nullif(headers::text, '{}'), payload, NULL, NULL)::respool.inbox
        FROM respool.unpack(decode(_records, 'hex')) ORDER BY n);
    _stored := respool.append_rows(_log, _head, _rows);

    FOR _given IN
        SELECT * FROM jsonb_to_recordset(_groups) AS given (stream text, name text, handled int8multirange)
        ORDER BY stream, name
    LOOP
        _group := respool.lock_group(_given.stream, _given.name);
        IF _group.lives_in IS NOT NULL AND _twin_term IS NOT NULL THEN
            _group := respool.lock_group(_group.lives_in, _given.name);
        END IF;
        PERFORM respool.require_home(_group);
        PERFORM respool.require_stop(_group, _token);
        SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') INTO _repeats
        FROM (SELECT n, _head.next_id + row_number() OVER (ORDER BY n) - 1 AS id
              FROM generate_series(1, cardinality(_rows)::bigint) n
              WHERE n NOT IN (SELECT unnest(_stored._duplicates))) kept
        WHERE n <@ _given.handled;
        -- On every share: a set may hold other shares' ids, which never match there.
        PERFORM respool.place_share(_group, share, respool.position_of(group_id, share), _repeats)
        FROM respool.leases WHERE group_id = _group.id;
        UPDATE respool.leases SET effects_off = effects_off + _repeats WHERE group_id = _group.id;
        INSERT INTO respool.moves (group_id, id, kind, actor, reason, term, impact)
        SELECT _group.id, respool.next_move(_group.id), 'recovery', respool.actor(_client),
               'stranded messages', _term, jsonb_build_object(
                   'repeat', repeats, 'effects_off', repeats,
                   'recovered', (_stored._saved).next_id - _head.next_id - repeats,
                   'first_id', _head.next_id, 'last_id', (_stored._saved).next_id - 1)
        FROM (SELECT coalesce(sum(upper(r) - lower(r)), 0) FROM unnest(_repeats) r) AS counted (repeats)
        WHERE (_stored._saved).next_id > _head.next_id;
    END LOOP;
    RETURN (_stored._saved).next_id - _head.next_id;
END
$$;

-- Turns effects on for `_ids` (a set a share) of a stopped group, and gives those of `_messages`
-- that it has passed a delivery row, so that they arrive again. Locks the group.
CREATE OR REPLACE FUNCTION respool.recover_effects(
    _stream text, _group text, _term integer, _token bigint, _ids jsonb, _messages jsonb, _client text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.lock_group(_stream, _group);
    _sets int8multirange[] := ARRAY(SELECT jsonb_array_elements_text(_ids)::int8multirange);
    _positions bigint[] := ARRAY(
        SELECT respool.position_of(group_id, share) FROM respool.leases WHERE group_id = _found.id ORDER BY share);
BEGIN
    PERFORM respool.require_stop(_found, _token), respool.require_home(_found);
    UPDATE respool.leases SET effects_off = effects_off - _sets[share + 1] WHERE group_id = _found.id;
    INSERT INTO respool.deliveries AS d (
        group_id, id, share, state, attempts, history, changed_at, changed_by, time, record)
    SELECT _found.id, id, share, 'retrying', 0, '[]', clock_timestamp(), respool.actor(_client), time,
           decode(record, 'hex')
    FROM jsonb_to_recordset(_messages) AS given (id bigint, share integer, time timestamptz, record text)
    WHERE id < _positions[share + 1]
    ON CONFLICT (group_id, id) DO UPDATE SET
        state = 'retrying', attempts = 0, due_at = NULL, closed_by = NULL, record = excluded.record,
        changed_at = excluded.changed_at, changed_by = excluded.changed_by
    WHERE d.state = 'succeeded' OR d.closed_by IS NOT NULL;
    INSERT INTO respool.moves (group_id, id, kind, actor, reason, term, effects_off, impact)
    SELECT _found.id, respool.next_move(_found.id), 'recovery', respool.actor(_client),
           'effects that were held back', _term, _sets,
           jsonb_build_object('recovered', count(*), 'first_id', min(id), 'last_id', max(id))
    FROM jsonb_to_recordset(_messages) AS given (id bigint);
END
$$;
