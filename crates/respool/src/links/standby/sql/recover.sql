-- Mending what a failover lost: the effects that never ran, and the stranded messages. A group is
-- mended on whichever stream of a window it lives.

-- Locks the groups that live on a stream or its twin, which must all be under the stop `_token`.
-- Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.stopped_groups(_copy respool.copies, _token bigint)
RETURNS SETOF respool.groups LANGUAGE plpgsql AS $$
DECLARE
    _group respool.groups;
BEGIN
    PERFORM respool.require_primary(_copy);
    -- Before it went back in time, this database may have recovered and run the same messages.
    PERFORM respool.refuse_unnoticed_fork(_copy.id);
    PERFORM respool.fail_forked(_copy.name, _copy.noticed_change) WHERE _copy.noticed_change IS NOT NULL;
    FOR _group IN
        SELECT * FROM respool.groups
        WHERE stream_id = ANY (respool.sharing_ids(_copy.id)) AND lives_in IS NULL AND external IS NULL
        ORDER BY id FOR NO KEY UPDATE
    LOOP
        PERFORM respool.require_stop(_group, _token);
        UPDATE respool.groups SET generation = generation + 1 WHERE id = _group.id;
        RETURN NEXT _group;
    END LOOP;
END
$$;

-- Takes in what the old primary's groups had done, once. Locks the stream, then the groups.
CREATE OR REPLACE FUNCTION respool.apply_report(_stream text, _term integer, _report jsonb, _token bigint)
RETURNS void LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
    _fork respool.forks := (SELECT f FROM respool.forks f WHERE stream_id = _copy.id AND term = _term);
    _group respool.groups;
    _share record;
BEGIN
    IF _fork.state = 'compared' THEN
        RETURN;
    END IF;
    PERFORM respool.fail('unknown_group',
        format('queue "%s" has no group here, to which to credit what "%s" did on the old primary', _stream, name),
        'Create that group here, then recover again.')
    FROM jsonb_object_keys(_report -> 'groups') name
    WHERE _copy.kind = 'queue' AND NOT EXISTS (SELECT FROM respool.groups WHERE stream_id = _copy.id);
    FOR _group IN SELECT * FROM respool.stopped_groups(_copy, _token) LOOP
        -- What it matched only there is uncertain, should it come into view here.
        INSERT INTO respool.former_subjects
        SELECT group_id, share, (SELECT coalesce(max(seq), 0) + 1 FROM respool.former_subjects WHERE group_id = _group.id),
               -- If they have changed there since the last copy, that may be anything.
               CASE WHEN NOT has_changed THEN respool.texts(_report -> 'subjects' -> _group.name) ELSE '{}' END,
               '{}', '{}', respool.span(1, _fork.doubt_to)
        FROM respool.leases, LATERAL (
            SELECT (_report -> 'subjects_changed' ->> _group.name)::timestamptz > coalesce(_fork.copied_at, '-infinity') - interval '1 minute' IS TRUE
        ) AS there (has_changed)
        WHERE group_id = _group.id AND _report -> 'groups' ? _group.name
          AND (has_changed OR NOT respool.had_same_subjects(_group, _report -> 'subjects'));
        FOR _share IN SELECT (place).share, * FROM respool.weigh_report(_fork, _group, _report) LOOP
            PERFORM respool.mark_done(_group.id, _share.share, _share.done);
            UPDATE respool.leases
            SET interrupted = interrupted + _share.uncertain, doubted = doubted - _share.uncertain
            WHERE group_id = _group.id AND share = _share.share;
            -- The state has changed, so who is allowed what is taken from before. Only a one-way
            -- group loses the effects of what now turns out done.
            PERFORM respool.guard_effects(_group.id, _share.share, respool.allowed_so_far(_group, _share.place)
                + CASE WHEN _group.settings ->> 'effects' = 'one-way' THEN '{}'
                       ELSE _share.done - (_share.place).effects_off END);
        END LOOP;
    END LOOP;
    -- What it had recovered of earlier forks is here, or among its own stranded messages. Those are
    -- doubles if this database has since begun the same recovery by itself.
    UPDATE respool.forks SET doubles = (
        SELECT range_agg(ids) FROM respool.forks f
        JOIN jsonb_populate_recordset(NULL::respool.forks, _report -> 'forks') there USING (term),
             unnest(there.recovered_as) ids
        WHERE f.stream_id = _copy.id AND term < _term AND f.recovered_in >= _term)
    WHERE stream_id = _copy.id AND term = _term;
    -- What it had imported comes from Kafka again.
    UPDATE respool.forks SET doubles = coalesce(doubles, '{}') + (_report #>> '{import,ids}')::int8multirange
    WHERE stream_id = _copy.id AND term = _term AND _report #>> '{import,ids}' IS NOT NULL;
    IF _report -> 'is_whole' = 'true' THEN
        PERFORM respool.weigh_import(_copy.id, _term, _report -> 'import');
        UPDATE respool.forks SET state = 'compared' WHERE stream_id = _copy.id AND term = _term;
        UPDATE respool.forks f SET recovered_to = greatest(f.recovered_to, there.recovered_to)
        FROM jsonb_populate_recordset(NULL::respool.forks, _report -> 'forks') there
        WHERE f.stream_id = _copy.id AND f.term = there.term AND f.term < _term AND coalesce(f.recovered_in, 0) < _term;
    END IF;
END
$$;

-- Releases the doubted ids that every fork has been found not to have run, and says how many of
-- them now arrive with effects on. What a transactional group holds would write its rows again,
-- so that waits for a decision. `_allow_effects` releases all that is doubted.
-- Locks the stream, then the groups.
CREATE OR REPLACE FUNCTION respool.recover_effects(
    _stream text, _term integer, _token bigint, _allow_effects boolean, _client text)
RETURNS bigint LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
    _open int8multirange := respool.span(1, CASE WHEN NOT _allow_effects THEN respool.doubt_bound(_copy.id) END);
    _group respool.groups;
    _place respool.leases;
    _held int8multirange;
    _ids int8multirange;
    _count bigint;
    _total bigint := 0;
BEGIN
    FOR _group IN SELECT * FROM respool.stopped_groups(_copy, _token) LOOP
        _count := 0;
        FOR _place IN SELECT p.* FROM respool.leases l, respool.place_of(l) p WHERE l.group_id = _group.id LOOP
            _held := respool.held_ids(_group.id, _place.share);
            _ids := _place.doubted - _place.interrupted - _open
                - CASE WHEN respool.is_transactional(_group.id) AND NOT _allow_effects THEN _held ELSE '{}' END;
            _count := _count + respool.id_count(_ids * _held)
                + respool.count_for(_group, _place.share, _ids * respool.suppressed_ids(_place) - _held);
            PERFORM respool.mark_not_run(_group, _place.share, _ids, respool.actor(_client));
            PERFORM respool.guard_effects(_group.id, _place.share, respool.allowed_so_far(_group, _place) + _ids);
        END LOOP;
        INSERT INTO respool.moves (group_id, id, kind, actor, reason, term, impact)
        SELECT _group.id, respool.next_move(_group.id), 'recovery', respool.actor(_client),
               'effects that were held back', _term, jsonb_build_object('recovered', _count, 'effects_on', _count)
        WHERE _count > 0;
        _total := _total + _count;
    END LOOP;
    RETURN _total;
END
$$;

-- Stops waiting for a fork's old primary. What is in doubt because of it is then for a person to
-- resolve. Locks the stream, then the groups.
CREATE OR REPLACE FUNCTION respool.give_up_fork(_stream text, _term integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
    _fork respool.forks := (SELECT f FROM respool.forks f WHERE stream_id = _copy.id AND term = _term);
    _ids int8multirange := respool.span(1, CASE WHEN _fork.state = 'open' THEN _fork.doubt_to END);
BEGIN
    PERFORM respool.require_primary(_copy);
    UPDATE respool.forks f SET state = 'given-up' WHERE stream_id = _copy.id AND term = _term AND respool.awaits_recovery(f);
    UPDATE respool.groups SET generation = generation + 1 WHERE id IN (
        SELECT id FROM respool.groups WHERE stream_id = ANY (respool.sharing_ids(_copy.id)) ORDER BY id FOR NO KEY UPDATE);
    UPDATE respool.leases l SET interrupted = interrupted + doubted * _ids, doubted = doubted - _ids
    FROM respool.groups g WHERE g.id = l.group_id AND g.stream_id = ANY (respool.sharing_ids(_copy.id));
END
$$;

-- The ids that the messages at the indexes `_indexes` (from 1) of `_kept` have, from `_first_id` on.
CREATE OR REPLACE FUNCTION respool.ids_at(_kept bigint[], _first_id bigint, _indexes int8multirange)
RETURNS int8multirange LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(range_agg(int8range(_first_id + n - 1, _first_id + n)), '{}')
    FROM unnest(_kept) WITH ORDINALITY AS kept (index, n) WHERE index <@ _indexes
$$;

-- Whether an earlier primary appended one of `_pages` in the part of its log that this one has.
CREATE OR REPLACE FUNCTION respool.has_page(_stream_id integer, _pages jsonb)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM jsonb_populate_recordset(NULL::respool.recovered_pages, _pages) p
        JOIN respool.forks f ON f.stream_id = _stream_id AND f.at = p.forked_at
        WHERE p.end_id <= (SELECT min(fork_id) FROM respool.forks WHERE stream_id = _stream_id AND term > f.term))
$$;

-- Whether a compacted stream has a value for `_key` that is newer than any which `_fork` has stranded.
-- Such a message, if it were appended, would take the newer one's place for good.
CREATE OR REPLACE FUNCTION respool.is_overtaken(_log respool.streams, _fork respool.forks, _key text)
RETURNS boolean LANGUAGE sql STABLE STRICT AS $$
    SELECT EXISTS (
        SELECT FROM respool.find_latest(_log, _key) latest WHERE id >= _fork.fork_id AND time >= _fork.at AND NOT EXISTS (
            SELECT FROM respool.forks f WHERE f.stream_id = _log.id AND f.term <= _fork.term AND latest.id <@ f.recovered_as))
$$;

-- Keeps `is_overtaken` quick, and says whether there is more to do.
CREATE OR REPLACE FUNCTION respool.index_if_compacted(_stream text) RETURNS boolean LANGUAGE sql AS $$
    SELECT CASE WHEN compact THEN respool.index_keys(_stream) ELSE false END FROM respool.find_stream(_stream)
$$;

-- Appends the stranded messages from `_from` up to `_to` with new ids, unless that has been done here
-- or as one of `_earlier`. Says how many were `appended` and `superseded`, and where the `page` ends. `_groups` gives, by name, the indexes (from 1) of those that
-- each group had `handled`, `done` and `interrupted` on the old primary. In a window they land in
-- both streams, so `_twin_term` marks them as recovered there too. `_begun_in` is the term in which
-- their recovery first began. Locks the stream, then the groups.
CREATE OR REPLACE FUNCTION respool.recover_stranded(
    _stream text, _term integer, _from bigint, _to bigint, _records text, _token bigint,
    _groups jsonb, _subjects jsonb, _twin_term integer, _begun_in integer, _earlier jsonb, _client text)
RETURNS jsonb LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
    _head respool.heads := respool.head_of(_copy.id);
    _fork respool.forks;
    _rows respool.inbox[];
    _target respool.streams;
    _stored record;
    _kept bigint[];
    -- The old id of the record at index 0.
    _before_first bigint;
    _superseded bigint := 0;
    _appended int8multirange;
    -- A primary that was lost since then may have appended and handled them already.
    _may_have_run boolean := EXISTS (
        SELECT FROM respool.forks WHERE stream_id = _copy.id AND term > _begun_in AND state <> 'compared');
    _group respool.groups;
    _is_known boolean;
    _there respool.leases;
    _both record;
    _redelivered bigint := 0;
BEGIN
    -- Only the old stream can take what was produced to it, and knows of a fork before the window.
    PERFORM respool.fail_window(format('the window of "%s" is closed', (respool.copy_by_id(old_id)).name),
        'Reopen it, then recover again. If it cannot reopen, retiring the old stream with its loss accepted '
        'gives up what was stranded before the window.')
    FROM respool.windows WHERE mode = 'paired' AND state = 'closed' AND old_id = _copy.id;
    UPDATE respool.forks SET recovered_to = _to
    WHERE stream_id = _copy.id AND term = _term AND recovered_to = _from RETURNING * INTO _fork;
    IF NOT FOUND THEN
        RETURN '{"appended": 0}';
    END IF;
    UPDATE respool.forks SET recovered_to = _to WHERE stream_id = _copy.twin_id AND term = _twin_term;
    -- Once a window is closed, the new stream's copies stand for the old one's.
    UPDATE respool.forks f SET recovered_to = greatest(f.recovered_to, _to)
    FROM respool.windows w JOIN respool.copies o ON o.id = w.old_id
    WHERE w.new_id = _copy.id AND w.mode = 'paired' AND w.state = 'closed' AND w.opened_at < f.at
      AND f.stream_id = o.id AND o.term - f.term = _copy.term - _term;
    IF respool.has_page(_copy.id, _earlier) THEN
        RETURN '{"appended": 0}';
    END IF;

    -- A key that has been produced since the fork counts, however long ago its window ended.
    SELECT coalesce(array_agg(ROW(n, NULL, clock_timestamp(), _copy.id, m.key, idempotency_key,
               nullif(headers::text, '{}'), payload, NULL, NULL, label, NULL, NULL)::respool.inbox ORDER BY n) FILTER (WHERE is_new), '{}'),
           _head.duplicates + count(*) FILTER (WHERE NOT is_new AND NOT respool.is_stub(label)), min(old_id - n)
    INTO _rows, _head.duplicates, _before_first
    FROM (SELECT *, _to - count(*) OVER () + n - 1 AS old_id FROM respool.unpack(decode(_records, 'hex'))) m,
    LATERAL (SELECT NOT respool.is_stub(label) AND (old_id <@ _fork.doubles) IS NOT TRUE AND NOT EXISTS (
        SELECT FROM respool.idempotency_keys k WHERE k.stream_id = coalesce(_copy.key_space, _copy.id)
          AND k.key = m.idempotency_key AND k.expires_at > _fork.at AND NOT respool.is_blank(k.key))) AS fresh (is_new);
    IF (_copy.stream).compact THEN
        _superseded := cardinality(_rows);
        _rows := ARRAY(SELECT r FROM unnest(_rows) r WHERE respool.is_overtaken(_copy.stream, _fork, r.key) IS NOT TRUE ORDER BY seq);
        _superseded := _superseded - cardinality(_rows);
    END IF;
    -- A window would pass an old queue's jobs on to the new one, away from the group that ran them.
    _target := _copy.stream;
    _target.is_linked := _target.is_linked AND _copy.kind <> 'queue';
    _stored := respool.append_rows(_target, _head, _rows);
    _kept := ARRAY(SELECT seq FROM unnest(_rows) WITH ORDINALITY
                   WHERE ordinality NOT IN (SELECT unnest(_stored._duplicates)) ORDER BY seq);
    _appended := respool.span(_head.next_id, (_stored._saved).next_id);
    UPDATE respool.forks f SET recovered_in = s.term, recovered_as = coalesce(recovered_as, '{}') + _appended,
        recovered_from = coalesce(recovered_from, '{}') + respool.id_set(ARRAY(SELECT _before_first + unnest(_kept)))
    FROM respool.copies s
    WHERE s.id = f.stream_id AND (s.id, f.term) IN ((_copy.id, _term), (_copy.twin_id, _twin_term));

    -- After a further fork, another primary may have run them as well.
    SELECT array_agg(id) AS ids, array_agg(index) AS indexes INTO _both
    FROM respool.fired_on_both(_copy.stream, _fork, decode(_records, 'hex')) WHERE _term = _copy.term AND _fork.state = 'compared';

    FOR _group IN SELECT * FROM respool.stopped_groups(_copy, _token) WHERE NOT isempty(_appended) OR _both.ids IS NOT NULL LOOP
        _is_known := _groups ? _group.name AND respool.had_same_subjects(_group, _subjects);
        _there := jsonb_populate_record(NULL::respool.leases, CASE WHEN _is_known THEN _groups -> _group.name END);
        IF _is_known AND _both.ids IS NOT NULL THEN
            _redelivered := _redelivered + respool.resolve_fired_on_both(_group, _both.ids, _both.indexes, _there, respool.actor(_client));
        END IF;
        CONTINUE WHEN isempty(_appended);
        -- Those that it does not see now may have matched there.
        UPDATE respool.former_subjects SET uncertain = uncertain + _appended WHERE group_id = _group.id;
        -- What a transactional group wrote there is not in its tables here.
        _there.handled := respool.ids_at(
            _kept, _head.next_id, CASE WHEN NOT respool.is_transactional(_group.id) THEN _there.handled END);
        _there.done := respool.ids_at(_kept, _head.next_id, _there.done);
        _there.interrupted := CASE
            WHEN _may_have_run OR (NOT _is_known AND (_group.created_at < _fork.at OR _groups ? _group.name))
            THEN _appended - _there.done ELSE respool.ids_at(_kept, _head.next_id, _there.interrupted) END;
        -- On every share: a set may hold other shares' ids, which never match there.
        UPDATE respool.leases SET
            handled = handled + _there.handled, done = done + _there.done,
            interrupted = interrupted + _there.interrupted,
            effects_off = effects_off + respool.effects_off(_appended, _there.done, _there.interrupted,
                CASE WHEN _group.settings ->> 'effects' = 'one-way' THEN '{}' ELSE _appended - _there.handled END)
        WHERE group_id = _group.id;
        INSERT INTO respool.moves (group_id, id, kind, actor, reason, term, handled, impact)
        SELECT _group.id, respool.next_move(_group.id), 'recovery', respool.actor(_client),
               'stranded messages', _term, ARRAY[_there.handled], jsonb_build_object(
                   'repeat', repeats, 'recovered', messages - repeats, 'effects_off', effects_off,
                   'first_id', lower(_appended), 'last_id', upper(_appended) - 1)
        FROM (SELECT sum(respool.count_for(_group, share, _appended)), sum(respool.count_for(_group, share, _there.handled)),
                     sum(respool.count_for(_group, share, effects_off * _appended))
              FROM respool.leases WHERE group_id = _group.id) AS counts (messages, repeats, effects_off);
    END LOOP;
    RETURN jsonb_build_object('appended', cardinality(_kept), 'superseded', _superseded, 'redelivered', _redelivered, 'page', jsonb_build_object(
        'forked_at', (SELECT at FROM respool.forks WHERE stream_id = _copy.id AND term = _copy.term),
        'end_id', (_stored._saved).next_id));
END
$$;
