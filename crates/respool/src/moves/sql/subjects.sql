-- Changing a group's subjects. No position moves, but other messages arrive.
--
-- The group's sets hold only for what it can see (group/sql/hidden.sql). So each change keeps them in
-- `former_subjects`, and gives each message that comes into view the state that it had when the group last
-- saw it, or none.

-- For the messages that `_filter` brings into view among a share's `_ids`: ranges that hold them and no other
-- that it lets through. `seq` is that of the former subjects which last matched them, or -1.
CREATE OR REPLACE FUNCTION respool.coming_into_view(_group respool.groups, _share integer, _ids int8multirange, _filter text)
RETURNS TABLE (seq integer, ids int8multirange)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    _old text := respool.filter_of_group(_group);
    _seqs integer[];
    _filters text[];
BEGIN
    SELECT array_agg(f.seq ORDER BY f.seq DESC), array_agg(respool.filter_of(subjects) ORDER BY f.seq DESC) INTO _seqs, _filters
    FROM respool.former_subjects f WHERE group_id = _group.id AND share = _share;
    RETURN QUERY
    WITH chunks AS MATERIALIZED (
        -- For each label: NULL if it is hidden, -2 if it was in view already, or else its `seq`.
        SELECT first_id, offsets, (labels).places, ARRAY(
            SELECT CASE WHEN NOT respool.matches(subject, _filter) THEN NULL WHEN respool.matches(subject, _old) THEN -2 ELSE coalesce((
                SELECT s FROM unnest(_seqs, _filters) AS former (s, filter) WHERE respool.matches(subject, filter) LIMIT 1), -1) END
            FROM unnest(coalesce((labels).subjects, '{NULL}')) subject) AS kinds
        FROM respool.chunks_back(_group.stream_id, _share, lower(_ids), upper(_ids)) WHERE _old IS NOT NULL
    ), messages AS (
        SELECT id, kind, lag(kind) OVER (ORDER BY id) AS kind_before FROM (
            SELECT first_id + unnest(offsets) AS id, kinds, unnest(places) AS place FROM chunks) each,
            LATERAL (SELECT kinds[coalesce(place, 1)]) AS of_label (kind)
        WHERE kind IS NOT NULL
    ), runs AS (
        SELECT kind, int8range(id, lead(id, 1, 9223372036854775807) OVER (ORDER BY id)) AS run
        FROM messages WHERE kind IS DISTINCT FROM kind_before)
    SELECT kind, range_agg(run) * _ids FROM runs WHERE kind <> -2 GROUP BY kind;
END
$$;

-- A share's place as it is under `_filter`, and the ids among which the messages lie that come into view.
CREATE OR REPLACE FUNCTION respool.place_in_view(
    _group respool.groups, INOUT _place respool.leases, _filter text, OUT _new int8multirange)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    _all int8multirange := respool.span((respool.stream_by_id(_group.stream_id)).floor, (respool.head_of(_group.stream_id)).next_id);
    _unsure record := respool.unsure_since_forks(_group.stream_id);
    _part record;
BEGIN
    _new := '{}';
    FOR _part IN
        SELECT v.ids, coalesce(f.handled, '{}') AS handled, coalesce(f.done, '{}') AS done, coalesce(f.uncertain, '{}') AS uncertain
        FROM respool.coming_into_view(_group, _place.share, _all, _filter) v
        LEFT JOIN respool.former_subjects f ON (f.group_id, f.share, f.seq) = (_group.id, _place.share, v.seq)
    LOOP
        _new := _new + _part.ids;
        _place.handled := _place.handled - _part.ids + _part.handled * _part.ids;
        _place.passed := _place.passed - (_part.ids - _part.handled);
        _place.done := _place.done - _part.ids + _part.done * _part.ids;
        -- A lost primary may have had these subjects already.
        _place.doubted := _place.doubted + (_part.ids - _part.done) * _unsure.doubted;
        _place.interrupted := _place.interrupted + (_part.ids - _part.done) * (_part.uncertain + _unsure.interrupted);
    END LOOP;
END
$$;

-- The ids of a share's delivery rows in `_states`, or of the held ones, that `_filter` hides.
CREATE OR REPLACE FUNCTION respool.hidden_rows(_group_id integer, _share integer, _filter text, VARIADIC _states text[])
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT respool.id_set(array_agg(id)) FROM respool.deliveries
    WHERE group_id = _group_id AND share = _share AND record IS NOT NULL
      AND CASE WHEN held_at IS NOT NULL THEN 'held' WHEN closed_by IS NULL THEN state END = ANY (_states)
      AND NOT respool.matches(respool.subject_in(respool.label_of(record)), _filter)
$$;

-- What `_subjects` would mean for each share: the change to store, and its counts.
CREATE OR REPLACE FUNCTION respool.weigh_subjects(_group respool.groups, _subjects jsonb)
RETURNS TABLE (place respool.leases, allowed int8multirange, close int8multirange, impact jsonb)
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _log respool.streams := respool.stream_by_id(_group.stream_id);
    _head bigint := (respool.head_of(_log.id)).next_id;
    _filter text := respool.filter_of(respool.texts(_subjects));
    _both text := respool.both_filters(respool.filter_of_group(_group), _filter);
    _ranges bigint := 0;
    _was respool.leases;
    _view record;
    _stands bigint;
    _rows int8multirange;
    _due int8multirange;
    _added int8multirange;
    _off int8multirange;
BEGIN
    PERFORM respool.refuse_subjects(_log, _group.settings || jsonb_build_object('subjects', _subjects));
    FOR _was IN SELECT p.* FROM respool.leases l, respool.place_of(l) p WHERE l.group_id = _group.id ORDER BY l.share LOOP
        IF respool.hidden_rows(_group.id, _was.share, _filter, 'held') <> '{}' THEN
            PERFORM respool.fail('loss_not_accepted',
                format('group "%s" holds messages that would no longer match, and whose effects may never have happened', _group.name),
                'Release or dismiss them first.');
        END IF;
        _view := respool.place_in_view(_group, _was, _filter);
        place := _view._place;
        _ranges := _ranges + (SELECT count(*) FROM unnest(place.done));
        IF _ranges > 2000000 THEN
            PERFORM respool.fail('too_large',
                format('what group "%s" has handled alternates with what it would now match more than 2,000,000 times', _group.name),
                'Give the added subjects a group of their own.');
        END IF;

        _stands := respool.position_of(_group.id, _was.share);
        _rows := respool.row_ids(_group.id, _was.share, 0, 'waiting', 'retrying', 'dead', 'discarded');
        close := respool.hidden_rows(_group.id, _was.share, _filter, 'waiting', 'retrying', 'dead')
            + respool.row_ids(_group.id, _was.share, _stands, 'discarded');
        close := close - respool.id_set(ARRAY(
            SELECT id FROM unnest(close) ids, generate_series(lower(ids), upper(ids) - 1) id
            WHERE id >= _stands AND respool.first_visible(_log.id, _was.share, id, _filter) = id));
        _due := respool.span(_stands, _head) - _was.passed - _rows;
        _added := (respool.span(_stands, _head) - place.passed - _rows) * _view._new;
        allowed := CASE WHEN _group.settings ->> 'effects' = 'one-way' THEN respool.allowed_so_far(_group, _was) - _view._new
                        ELSE respool.allowed_so_far(_group, place) + _view._new END;
        _off := respool.effects_off(_added, place.done, place.interrupted + place.doubted, allowed);

        SELECT jsonb_build_object(
            'share', _was.share, 'from', _stands, 'to', _stands, 'unread', unread,
            'skip', unread - staying - cancelled + respool.id_count(skipped_rows), 'cancelled', cancelled,
            'repeat', respool.count_messages(_log.id, _was.share, _added * place.handled, _filter),
            'recovered', respool.count_messages(_log.id, _was.share, _added - place.handled, _filter),
            'effects_off', respool.count_messages(_log.id, _was.share, _off, _filter),
            'held', respool.count_messages(_log.id, _was.share, _off * (place.interrupted + place.doubted), _filter),
            'rows', respool.id_count(skipped_rows), 'unseen', unseen.count, 'first_id', unseen.first_id, 'last_id', unseen.last_id)
        INTO impact
        FROM respool.count_for(_group, _was.share, _due) unread, respool.count_messages(_log.id, _was.share, _due, _both) staying,
             respool.measure(_log.id, _was.share, respool.span(_log.floor, _stands) * _view._new - place.handled, _filter) unseen,
             LATERAL (SELECT close - respool.row_ids(_group.id, _was.share, 0, 'discarded'), _due * respool.complete(_group, _was))
                 AS sets (skipped_rows, repeats),
             LATERAL (SELECT respool.count_for(_group, _was.share, repeats) - respool.count_messages(_log.id, _was.share, repeats, _both))
                 AS gone (cancelled);
        RETURN NEXT;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION respool.impact_of_subjects(_group respool.groups, _subjects jsonb, _shares jsonb[])
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_strip_nulls(jsonb_build_object(
        'subjects_before', coalesce(_group.settings -> 'subjects', '[]'), 'subjects_after', _subjects,
        'skip', sum(skip), 'cancelled', sum(cancelled), 'repeat', sum(repeat), 'recovered', sum(recovered),
        'effects_off', sum(effects_off), 'held', sum(held), 'unseen', sum(unseen),
        'first_id', min(first_id), 'last_id', max(last_id), 'deliveries', jsonb_build_object('skipped', sum(rows)),
        'shares', jsonb_agg(part - 'rows' - 'unseen')))
    FROM unnest(_shares) part, jsonb_to_record(part) AS counts (
        skip bigint, cancelled bigint, repeat bigint, recovered bigint, effects_off bigint, held bigint, rows bigint,
        unseen bigint, first_id bigint, last_id bigint)
$$;

-- Locks the group, briefly.
CREATE OR REPLACE FUNCTION respool.enter_subjects(_stream text, _group text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
BEGIN
    PERFORM respool.require_home(_found), respool.admit_change(_found.stream_id), respool.refuse_during_replay(_found);
    RETURN _found.latest_move;
END
$$;

CREATE OR REPLACE FUNCTION respool.preview_subjects(_stream text, _group text, _subjects jsonb)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT respool.impact_of_subjects(g, _subjects, ARRAY(SELECT impact FROM respool.weigh_subjects(g, _subjects)))
    FROM respool.find_group(_stream, _group) g
$$;

-- Changes the subjects of a stopped group, unless it has been moved since `_latest_move`, and returns the
-- number of the record. Locks the group, leases, then deliveries.
CREATE OR REPLACE FUNCTION respool.apply_subjects(
    _stream text, _group text, _token bigint, _latest_move bigint, _subjects jsonb, _client text, _reason text)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.lock_group(_stream, _group);
    _places respool.leases[];
    _allowed int8multirange[];
    _shares jsonb;
    _move respool.moves;
BEGIN
    PERFORM respool.require_stop(_found, _token), respool.require_home(_found), respool.admit_move(_found, 'subjects');
    IF _found.latest_move <> _latest_move OR NOT respool.may_run(_found) THEN
        PERFORM respool.fail('plan_stale', format('group "%s" has been moved since the preview, or waits to be placed', _group),
            'Nothing was applied. Plan the change again.');
    END IF;
    SELECT array_agg(place), array_agg(allowed), respool.impact_of_subjects(_found, _subjects, array_agg(impact)),
           jsonb_agg(jsonb_build_object(
               'share', (place).share, 'from', impact -> 'from', 'to', impact -> 'to', 'passed', (place).passed, 'close', close))
    INTO _places, _allowed, _move.impact, _shares FROM respool.weigh_subjects(_found, _subjects);

    INSERT INTO respool.former_subjects
    SELECT p.group_id, p.share, (SELECT coalesce(max(seq), 0) + 1 FROM respool.former_subjects WHERE group_id = _found.id),
           respool.texts(_found.settings -> 'subjects'), p.handled, p.done, p.interrupted + p.doubted
    FROM respool.leases l, respool.place_of(l) p WHERE l.group_id = _found.id;
    _move.kind := 'subjects';
    _move.actor := respool.actor(_client);
    _move.reason := _reason;
    _move.stop_token := _token;
    _found := respool.write_move(respool.find_stream(_stream), _found, _move, _shares, _can_be_undone => true);
    UPDATE respool.leases l SET (handled, done, interrupted, doubted) = (p.handled, p.done, p.interrupted, p.doubted)
    FROM unnest(_places) p WHERE (l.group_id, l.share) = (p.group_id, p.share);
    PERFORM respool.guard_effects(_found.id, n::integer - 1, allowed) FROM unnest(_allowed) WITH ORDINALITY AS shares (allowed, n);
    UPDATE respool.groups SET settings = settings || jsonb_build_object('subjects', _subjects) WHERE id = _found.id;
    RETURN _found.latest_move;
END
$$;
