-- The old primary after a failover: keeping what only it has, and becoming a standby.

-- One set a share of `_stream`, as one set that holds on any shares. Only where the shares differ,
-- within `_among`, is each id looked up; `_unknown` are those of them that have expired.
CREATE OR REPLACE FUNCTION respool.across_shares(
    _stream respool.streams, _sets int8multirange[], _among int8multirange,
    OUT _ids int8multirange, OUT _unknown int8multirange)
LANGUAGE sql STABLE SET jit = off AS $$
    SELECT on_all + coalesce(found.ids, '{}'), differ - coalesce(found.known, '{}')
    FROM (SELECT range_intersect_agg(ids * _among) FROM unnest(_sets) ids) AS a (on_all),
         LATERAL (SELECT coalesce(range_agg(r), '{}') - on_all FROM unnest(_sets) ids, unnest(ids * _among) r) AS d (differ),
         LATERAL (SELECT range_agg(int8range(id, id + 1)) FILTER (WHERE id <@ _sets[c.share + 1]) AS ids,
                         range_agg(int8range(id, id + 1)) AS known
                  FROM respool.chunks_in(_stream, differ) c, LATERAL (SELECT c.first_id + unnest(c.offsets)) AS m (id)
                  WHERE id <@ differ) found
$$;

-- What a group has done in this database, on the shares of `_log`, whichever stream of a window it
-- lives on. An effect that is owed once more is not `done`. Unless this copy `_is_whole`, the group
-- may have gone further than it shows.
CREATE OR REPLACE FUNCTION respool.last_progress(_log respool.streams, _group respool.groups, _is_whole boolean)
RETURNS TABLE (share integer, handled int8multirange, done int8multirange, interrupted int8multirange)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _home respool.streams := respool.stream_by_id(_group.stream_id);
    _all int8multirange := respool.span(1, (respool.head_of(_home.id)).next_id);
    _handled int8multirange[];
    _done int8multirange[];
    _interrupted int8multirange[];
    _across record;
BEGIN
    -- A share has no message between its position and its next one, so it may claim that span.
    SELECT array_agg(p.handled + idle ORDER BY p.share),
           array_agg(p.done - p.interrupted - (respool.coming(p) - p.effects_off) + idle ORDER BY p.share),
           array_agg(p.interrupted ORDER BY p.share)
    INTO _handled, _done, _interrupted
    FROM respool.leases l, respool.place_of(l) p, respool.position_of(l.group_id, l.share) stands,
         respool.span(stands, CASE WHEN _home.id <> _log.id
                                   THEN coalesce(respool.next_id(_home.id, l.share, stands), upper(_all)) END) idle
    WHERE l.group_id = _group.id;
    IF _home.id <> _log.id THEN
        _handled := array_fill((respool.across_shares(_home, _handled, _all))._ids, ARRAY[_log.shares]);
        _across := respool.across_shares(_home, _done, _all);
        _done := array_fill(_across._ids, ARRAY[_log.shares]);
        SELECT array_fill(_across._unknown + _ids + _unknown, ARRAY[_log.shares]) INTO _interrupted
        FROM respool.across_shares(_home, _interrupted, _all);
    END IF;
    RETURN QUERY
    SELECT n::integer - 1, s.handled, s.done, CASE WHEN _is_whole AND _group.lives_in IS NULL THEN s.interrupted
                                                   ELSE respool.span(1, 9223372036854775807) - s.done END
    FROM unnest(_handled, _done, _interrupted) WITH ORDINALITY AS s (handled, done, interrupted, n);
END
$$;

-- Keeps the messages from `_fork_id` on, and what each group had done, as they stand once nobody
-- uses this copy any more. Returns the same each time to the successor that forked `_at` that time.
-- Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.set_aside(_stream text, _term integer, _fork_id bigint, _delay_changes bigint, _at timestamptz)
RETURNS jsonb LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
    _head bigint := (respool.head_of(_copy.id)).next_id;
    _report jsonb := (SELECT report FROM respool.set_asides WHERE stream_id = _copy.id AND term = _term);
    -- A standby, a primary that has itself gone back in time, and one that another standby has
    -- replaced before, do not know all that was done.
    _is_whole boolean := _copy.role = 'former' AND _copy.noticed_change IS NULL AND respool.lineage_change(_copy.id) IS NULL
        AND (_copy.succeeded_at <> _at) IS NOT TRUE;
BEGIN
    IF _report IS NOT NULL AND ((_report ->> 'forked_at')::timestamptz <> _at) IS NOT TRUE THEN
        RETURN _report;
    END IF;
    IF _copy.term >= _term OR _copy.role NOT IN ('former', 'standby') THEN
        PERFORM respool.fail('copies_conflict',
            format('this copy of stream "%s" is not the one that the failover left behind', _stream),
            'Name the database that was the primary before it.');
    END IF;

    -- If the standby never heard of the window, what both streams hold is the old one's to recover.
    SELECT coalesce(max(CASE state WHEN 'closed' THEN (respool.head_of(old_id)).next_id ELSE _head END), _fork_id)
    INTO _fork_id FROM respool.windows
    WHERE new_id = _copy.id AND mode = 'paired' AND start_id > 1 AND _fork_id = 1;

    -- What was set aside for another successor is still in the log.
    DELETE FROM respool.set_asides WHERE stream_id = _copy.id AND term = _term;
    INSERT INTO respool.set_asides (stream_id, term, report)
    SELECT _copy.id, _term, jsonb_build_object(
        'was_primary', _copy.role = 'former', 'is_whole', _is_whole, 'forked_at', _at, 'import', respool.report_import(_copy.id, _fork_id),
        'stranded', greatest(_head - greatest(_fork_id, _copy.floor), 0),
        'last_time', (SELECT max((respool.head_of(id)).last_time) FROM unnest(respool.streams_of_window(_copy.id)) id),
        'delayed', (SELECT count(*) FROM respool.delayed WHERE stream_id = _copy.id AND change > _delay_changes AND due_at IS NOT NULL
                      AND schedule IS NULL),
        'subjects', coalesce(jsonb_object_agg(name, (g).settings -> 'subjects'), '{}'),
        'subjects_changed', jsonb_object_agg(name, (SELECT max(at) FROM respool.moves WHERE group_id = (g).id AND kind = 'subjects')),
        'expired', greatest(_copy.floor - greatest(_fork_id, _copy.begun_at), 0),
        'forks', ARRAY(SELECT f FROM respool.forks f WHERE f.stream_id = _copy.id),
        'groups', coalesce(jsonb_object_agg(name, ARRAY(
            SELECT to_jsonb(d) || jsonb_build_object(
                'handled_stranded', respool.count_messages(
                    _copy.id, share, handled * respool.span(greatest(_fork_id, _copy.floor), _head), respool.filter_of_group(g)),
                'hidden_stranded', (SELECT max(rank) - min(rank) FROM respool.ranks(_copy.id, share, ARRAY[least(greatest(_fork_id, _copy.floor), _head), _head]))
                    - respool.count_messages(_copy.id, share, respool.span(greatest(_fork_id, _copy.floor), _head), respool.filter_of_group(g)),
                'in_flight', respool.count_messages(
                    _copy.id, share, interrupted * respool.span(_copy.floor, _head), respool.filter_of_group(g)))
            FROM respool.last_progress(_copy.stream, g, _is_whole) d ORDER BY share)), '{}'))
    FROM (SELECT DISTINCT ON (name) name, g FROM respool.groups g WHERE stream_id = ANY (respool.sharing_ids(_copy.id))
          ORDER BY name, lives_in IS NOT NULL, stream_id <> _copy.id) homes
    RETURNING report INTO _report;

    INSERT INTO respool.stranded
    SELECT _copy.id, _term, first_id, last_id, time, share, format, offsets, times, body, checksum
    FROM respool.chunks_between(_copy.id, greatest(_fork_id, _copy.floor), _head);
    INSERT INTO respool.stranded_delays SELECT d.*, _term FROM respool.delayed d WHERE stream_id = _copy.id AND change > _delay_changes;
    RETURN _report;
END
$$;

-- For a window's new stream, of which the successor has no message, or with `_is_absent` no copy.
-- Its groups live on the old stream there, so the old one takes over what it missed here once the
-- window had closed, and is recovered for both. Takes the lock of both.
CREATE OR REPLACE FUNCTION respool.leave_to_old_stream(_stream text, _is_absent boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _new respool.copies := respool.lock_copy(_stream);
    _window respool.windows := respool.window_of(_new.id);
    _old respool.copies := respool.copy_by_id(_window.old_id);
    _head bigint := (respool.head_of(_new.id)).next_id;
BEGIN
    IF (_window.new_id, _window.mode, _new.role, _old.role) IS DISTINCT FROM (_new.id, 'paired', 'former', 'former')
        OR (respool.head_of(_old.id)).next_id < _new.floor
        OR EXISTS (SELECT FROM respool.set_asides a JOIN respool.copies s ON s.id = a.stream_id
                   WHERE s.id IN (_old.id, _new.id) AND a.term > s.term)
    THEN
        RETURN;
    END IF;
    WHILE (respool.head_of(_old.id)).next_id < _head LOOP
        PERFORM respool.level(_window, _new.stream, _old.stream);
    END LOOP;
    WHILE respool.hand_delays_over(_window, _new.id, 'infinity') LOOP
    END LOOP;
    PERFORM respool.set_aside(_stream, _new.term + 1, _head, (respool.head_of(_new.id)).delay_changes, NULL) WHERE _is_absent;
END
$$;

-- Notes how many of the messages that `_term` stranded here have been recovered, and with `_begun_in`
-- that a recovery is about to append more. Returns the term in which the first one began.
CREATE OR REPLACE FUNCTION respool.note_recovery(_stream text, _term integer, _recovered bigint, _begun_in integer)
RETURNS integer LANGUAGE sql AS $$
    UPDATE respool.set_asides SET
        recovered = greatest(recovered, _recovered), recovered_at = now(), begun_in = least(begun_in, _begun_in)
    WHERE stream_id = (respool.find_stream(_stream)).id AND term = _term RETURNING begun_in
$$;

CREATE OR REPLACE FUNCTION respool.note_recovered_page(_stream text, _term integer, _from bigint, _page jsonb)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.recovered_pages
    SELECT (respool.find_stream(_stream)).id, _term, _from, forked_at, end_id
    FROM jsonb_populate_record(NULL::respool.recovered_pages, _page) ON CONFLICT DO NOTHING
$$;

CREATE OR REPLACE FUNCTION respool.recovered_pages(_stream text, _term integer, _from bigint)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT p FROM respool.recovered_pages p
        WHERE stream_id = (respool.find_stream(_stream)).id AND term = _term AND from_id = _from))
$$;

-- How many acknowledged messages a failover has left in this copy alone, as far as it knows.
CREATE OR REPLACE FUNCTION respool.only_here(_copy respool.copies) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT (SELECT coalesce(sum(greatest(
                (a.report ->> 'stranded')::bigint - greatest(a.recovered, f.recovered_to - f.fork_id), 0)), 0)::bigint
            FROM respool.set_asides a LEFT JOIN respool.forks f USING (stream_id, term) WHERE stream_id = _copy.id)
        + (SELECT count(*) FROM respool.stranded_delays WHERE stream_id = _copy.id AND due_at IS NOT NULL AND schedule IS NULL)
        -- Until a reconcile has told it of the fork, it goes by what its mirror last reported.
        + CASE WHEN _copy.role = 'former'
                AND NOT EXISTS (SELECT FROM respool.set_asides WHERE stream_id = _copy.id AND term > _copy.term)
            THEN (SELECT count(*) FROM respool.inbox WHERE stream_id = _copy.id) + greatest(
                (respool.head_of(_copy.id)).next_id
                - (SELECT greatest(max(copied_to), _copy.floor) FROM respool.mirrors WHERE stream_id = _copy.id), 0)
            ELSE 0 END
$$;

-- The stranded chunks that hold the ids from `_from` up to but not including `horizon`: about
-- 4 MiB of them, and those that reach into that span.
CREATE OR REPLACE FUNCTION respool.stranded_chunks(_stream text, _term integer, _from bigint)
RETURNS TABLE (
    share integer, first_id bigint, format integer, offsets integer[],
    first_time timestamptz, times timestamptz[], body bytea, checksum bytea, horizon bigint)
LANGUAGE sql STABLE SET jit = off AS $$
    WITH measured AS (
        SELECT c.*, first_id <= _from
            OR sum(length(body)) FILTER (WHERE first_id > _from) OVER (ORDER BY first_id) < 4 << 20
            OR first_id = min(first_id) OVER () AS fits
        FROM (SELECT c.* FROM respool.find_stream(_stream) s JOIN respool.stranded c ON c.stream_id = s.id
              WHERE c.term = _term AND c.last_id >= _from ORDER BY c.first_id LIMIT 4096) c
    )
    SELECT share, first_id, format, offsets, time, times, body, checksum, (
        SELECT coalesce(min(first_id) FILTER (WHERE NOT fits),
                        CASE count(*) WHEN 4096 THEN max(first_id) ELSE max(last_id) + 1 END)
        FROM measured)
    FROM measured WHERE fits ORDER BY first_id
$$;

-- Makes an outdated copy a standby of `_term`, ending at its fork. Its groups go, since their
-- history has forked too; the mirror brings them anew. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.cut_back(_copy respool.copies, _term integer, _cut_id bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _head respool.heads := respool.head_of(_copy.id);
    _aside respool.set_asides;
BEGIN
    SELECT * INTO STRICT _aside FROM respool.set_asides
    WHERE stream_id = _copy.id AND term > _copy.term ORDER BY term LIMIT 1;
    IF _copy.floor > _cut_id THEN
        PERFORM respool.fail('copies_conflict',
            format('retention has passed the fork in the old copy of stream "%s"', _copy.name),
            'Reconcile, delete the stream there, and mirror it afresh.');
    END IF;

    IF _cut_id < _head.next_id THEN
        DELETE FROM respool.rejects WHERE stream_id = _copy.id AND id >= _cut_id;
        DELETE FROM respool.idempotency_keys WHERE stream_id = coalesce(_copy.key_space, _copy.id) AND key IN (
            SELECT m.idempotency_key FROM respool.stranded c, respool.unpack(c.body) m
            WHERE c.stream_id = _copy.id AND c.term = _aside.term);
        _head.counts := respool.counts_below(_copy.stream, _cut_id);
        _head.next_id := _cut_id;
        _head.last_time := coalesce(respool.time_of(_copy.stream, _cut_id - 1), _copy.expired_time);
        -- Each side may have backfilled by itself, with tokens of its own.
        _head.mark_token := CASE WHEN _copy.begun_at IS NULL THEN (respool.stamp_of(_copy.stream, _cut_id - 1))._token END;
        _head.mark_id := CASE WHEN _head.mark_token IS NOT NULL THEN _cut_id - 1 END;
        PERFORM respool.remove_span(respool.lock_storage(_copy.id), _cut_id, 9223372036854775807);
        UPDATE respool.storage SET packed_to = least(packed_to, _cut_id) WHERE stream_id = _copy.id;
        PERFORM respool.save_head(_head, NULL);
    END IF;

    -- The mirror brings the delayed rows anew.
    DELETE FROM respool.delayed WHERE stream_id = _copy.id;
    DELETE FROM respool.pruned_delays WHERE stream_id = _copy.id;
    _head := respool.head_of(_copy.id);
    _head.delay_changes := 0;
    _head.next_due := NULL;
    PERFORM respool.save_head(_head, NULL), respool.void_key_index(_copy.id);
    UPDATE respool.erasures SET below_id = least(below_id, _cut_id), unsearched = unsearched * respool.span(1, _cut_id)
    WHERE stream_id = _copy.id AND below_id > _cut_id;

    PERFORM respool.set_role(_copy.id, 'standby', NULL);
    PERFORM respool.drop_group(g) FROM respool.groups g WHERE g.stream_id = _copy.id AND g.external IS NULL;
    DELETE FROM respool.mirrors WHERE stream_id = _copy.id;
    DELETE FROM respool.kafka_links WHERE stream_id = _copy.id;
    DELETE FROM respool.ended_imports WHERE stream_id = _copy.id;
    DELETE FROM respool.standbys WHERE stream_id = _copy.id;
    UPDATE respool.forks SET recovered_as = NULL, recovered_from = NULL WHERE stream_id = _copy.id;
    UPDATE respool.roles SET term = _term, source_revision = NULL, succeeded_at = NULL, has_handed_over = false
    WHERE stream_id = _copy.id;
    UPDATE respool.replacements SET begun_at = NULL WHERE stream_id = _copy.id AND _cut_id <= 1;
    DELETE FROM respool.noticed_forks WHERE stream_id = _copy.id;
END
$$;
