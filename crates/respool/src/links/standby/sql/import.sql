-- The standby's side of a mirror. Every step takes the stream lock and checks the role, so a
-- promotion fences every mirror, and two mirrors at once copy each message once.

CREATE OR REPLACE FUNCTION respool.lock_standby(_stream text, _uid uuid, _term integer)
RETURNS respool.copies LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
BEGIN
    IF (_copy.uid, _copy.role, _copy.term) <> (_uid, 'standby', _term) THEN
        PERFORM respool.fail('stream_changed',
            format('stream "%s" is no longer this mirror''s standby', _stream), 'Start the mirror again.');
    END IF;
    RETURN _copy;
END
$$;

-- Makes this copy a standby of the one that sent `_offer`, creating it if need be. A copy from an
-- earlier term is cut back to the fork first; its tail must have been set aside.
CREATE OR REPLACE FUNCTION respool.accept_offer(_offer jsonb, _primary text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _source respool.copies := jsonb_populate_record(NULL::respool.copies, _offer -> 'stream');
    _created boolean;
    _copy respool.copies;
BEGIN
    PERFORM respool.admit_return(_source);
    _created := respool.register_stream(_source.name, to_jsonb(_source.stream)) -> 'created';
    _copy := respool.lock_copy(_source.name);
    IF _copy.uid = _source.uid AND _copy.term < _source.term AND _copy.role IN ('former', 'standby') THEN
        PERFORM respool.cut_back(_copy, _source.term, (
            SELECT cut_id FROM jsonb_populate_recordset(NULL::respool.forks, _offer -> 'forks')
            WHERE term > _copy.term ORDER BY term LIMIT 1));
        _copy := respool.find_copy(_source.name);
    END IF;
    -- A window gives its new stream, which has had no message, the ids of the old one. A copy that
    -- ends below its floor has had none either.
    IF _created OR ((_copy.uid, _copy.role, _copy.term) = (_source.uid, 'standby', _source.term)
        AND (respool.head_of(_copy.id)).next_id < CASE
            WHEN _copy.begun_at IS NULL AND _source.begun_at IS NOT NULL THEN greatest(_copy.floor, 2) ELSE _copy.floor END)
    THEN
        UPDATE respool.roles SET uid = _source.uid, role = 'standby', term = _source.term WHERE stream_id = _copy.id;
        UPDATE respool.replacements SET begun_at = _source.begun_at WHERE stream_id = _copy.id;
        UPDATE respool.streams
        SET floor = _source.floor, expired_ids = _source.expired_ids, expired_time = _source.expired_time
        WHERE id = _copy.id;
        UPDATE respool.heads SET next_id = _source.floor, counts = respool.bigints(_offer -> 'counts')
        WHERE stream_id = _copy.id;
        PERFORM respool.begin_storage(respool.head_of(_copy.id));
    END IF;
    PERFORM respool.lock_standby(_source.name, _source.uid, _source.term);
    INSERT INTO respool.standbys (stream_id, "primary", primary_id)
    VALUES (_copy.id, _primary, (_offer ->> 'database_id')::uuid)
    ON CONFLICT (stream_id) DO UPDATE SET "primary" = excluded."primary", primary_id = excluded.primary_id;
    -- How far each has been recovered comes with the places, once the recovered messages are here.
    PERFORM respool.import_forks(_copy.id, to_jsonb(ARRAY(
        SELECT fork || jsonb_build_object('recovered_to', fork -> 'fork_id', 'recovered_in', NULL)
        FROM jsonb_array_elements(_offer -> 'forks') fork)));
END
$$;

CREATE OR REPLACE FUNCTION respool.import_forks(_stream_id integer, _forks jsonb)
RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.forks AS old
    SELECT f.* FROM jsonb_array_elements(_forks) given,
        jsonb_populate_record(NULL::respool.forks,
            given || jsonb_build_object('stream_id', _stream_id, 'recovered_as', NULL, 'recovered_from', NULL)) f
    ON CONFLICT (stream_id, term) DO UPDATE SET
        -- A later recovery stands in for what this copy had recovered before it was cut back.
        recovered_to = CASE WHEN old.recovered_in < excluded.recovered_in THEN excluded.recovered_to
                            ELSE greatest(old.recovered_to, excluded.recovered_to) END,
        recovered_in = greatest(old.recovered_in, excluded.recovered_in), doubles = excluded.doubles,
        stranded = greatest(old.stranded, excluded.stranded), state = excluded.state
    WHERE old.recovered_to < excluded.recovered_to OR coalesce(old.stranded, -1) < excluded.stranded
       OR old.state <> excluded.state OR coalesce(old.recovered_in, 0) < excluded.recovered_in
       OR old.doubles IS DISTINCT FROM excluded.doubles
$$;

-- Appends chunks with their ids, times and tokens, if they begin at the head. Commits before it
-- answers with the head. Chunk N owns `_offsets` up to `_ends[N]`, and `_times` and `_tokens` alike.
-- With `_is_history` they must end at the oldest id here, and the answer is the new oldest. They come
-- from a backfill, or this copy has let them expire before a failback.
CREATE OR REPLACE PROCEDURE respool.import_chunks(
    _name text, _uid text, _term integer, _shares integer[], _first_ids bigint[], _first_tokens bigint[],
    _first_times timestamptz[], _ends integer[], _offsets integer[], _time_ends integer[], _times timestamptz[],
    _token_ends integer[], _tokens bigint[], _bodies bytea[], _digests bytea[], _labels text[], _keys text[],
    _key_times timestamptz[], _is_history boolean, OUT _next_id bigint, OUT _is_stored boolean)
LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies;
    _head respool.heads;
    _chunks respool.chunks[];
BEGIN
    CALL respool.begin_own_transaction();
    _is_stored := false;
    -- A plan for these arguments would copy them.
    SET LOCAL plan_cache_mode = force_generic_plan;
    _copy := respool.lock_standby(_name, _uid::uuid, _term);
    _head := respool.head_of(_copy.id);
    _chunks := ARRAY(
        SELECT respool.new_chunk(
            _share => share, _first_id => first_id - _first_ids[1], _token => token, _time => time,
            _body => CASE WHEN _is_history THEN _bodies[n] END,
            _offsets => _offsets[coalesce(_ends[n - 1], 0) + 1 : _ends[n]],
            _times => nullif(_times[coalesce(_time_ends[n - 1], 0) + 1 : _time_ends[n]], '{}'),
            _tokens => nullif(_tokens[coalesce(_token_ends[n - 1], 0) + 1 : _token_ends[n]], '{}'),
            _labels => respool.sent_labels(_labels[n]))
        FROM unnest(_first_ids, _first_tokens, _first_times, _shares) WITH ORDINALITY AS given (first_id, token, time, share, n));
    IF _is_history THEN
        IF (_copy.floor = _copy.begun_at OR NOT _copy.own_retention) AND _copy.floor = _first_ids[1] + cardinality(_offsets) THEN
            PERFORM respool.prepend_chunks(_copy.stream, _first_ids[1], _chunks);
            _is_stored := true;
            _copy.floor := _first_ids[1];
            PERFORM respool.begin_at(_copy.id, _copy.floor,
                CASE WHEN _copy.floor > 1 THEN _first_times[1] - interval '1 microsecond' END);
            -- Only a backfill moves a stream's beginning.
            UPDATE respool.replacements SET begun_at = _copy.begun_at
            WHERE stream_id = _copy.id AND (_copy.floor < _copy.begun_at) IS NOT TRUE;
        END IF;
    ELSIF _head.next_id = _first_ids[1] THEN
        _head := respool.write_chunks(_head, _chunks, _bodies, _digests);
        _is_stored := true;
        _head.mark_id := _first_ids[cardinality(_first_ids)];
        _head.mark_token := _first_tokens[cardinality(_first_tokens)];
        PERFORM respool.save_head(_head, NULL);

        -- So that a producer that tries again after a failover makes no duplicate.
        INSERT INTO respool.idempotency_keys
        SELECT coalesce(_copy.key_space, _copy.id), key, max(time) + respool.millis((_copy.stream).idempotency_window_ms)
        FROM unnest(_keys, _key_times) AS given (key, time)
        WHERE time + respool.millis((_copy.stream).idempotency_window_ms) > least(now(), (
            SELECT since FROM respool.keys_kept() WHERE stream_id = coalesce(_copy.key_space, _copy.id)))
        GROUP BY key
        ON CONFLICT (stream_id, key) DO UPDATE SET expires_at = excluded.expires_at;
    END IF;
    _next_id := CASE WHEN _is_history THEN _copy.floor ELSE _head.next_id END;
    COMMIT;
    PERFORM respool.announce(_copy.id);
END
$$;

-- What the standby has of each group, by its uid, and of the jobs that a deleted one has left. Also
-- the number of the copy that brought it.
CREATE OR REPLACE FUNCTION respool.known_places(_stream text) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('seq', b.seq, 'whole_seq', b.whole_seq, 'groups', coalesce((
        SELECT jsonb_object_agg(g.uid, (g.copy - 'ranks' - 'repeats') || jsonb_build_object(
            'move', (SELECT max(id) FROM respool.moves WHERE group_id = g.id),
            'tips', ARRAY(
                SELECT (SELECT jsonb_build_array(epoch, seq) FROM respool.progress p
                        WHERE p.group_id = l.group_id AND p.share = l.share
                        ORDER BY epoch DESC, seq DESC LIMIT 1)
                FROM respool.leases l WHERE l.group_id = g.id ORDER BY l.share)))
        FROM respool.groups g WHERE g.stream_id = s.id), '{}')
        || jsonb_build_object('left_jobs', respool.known_left_jobs(s.id), 'rejects', respool.known_rejects(s.id),
            'delays', jsonb_build_object('change', (respool.head_of(s.id)).delay_changes, 'begun_at', b.delays_begun_at),
            'erasures', b.erasures_copied, 'kafka', respool.known_kafka_links(s.name)))
    FROM respool.find_copy(_stream) s LEFT JOIN respool.standbys b ON b.stream_id = s.id
$$;

-- Stores one group's news, and says whether its place is now whole. Until then it keeps its old
-- positions, since a position must never pass a delivery row that is not there yet.
CREATE OR REPLACE FUNCTION respool.import_place(_copy respool.copies, _news jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _source respool.groups := jsonb_populate_record(NULL::respool.groups, _news -> 'group');
    _place jsonb := nullif(_news -> 'place', 'null');
    _rows jsonb := _place -> 'deliveries';
    _id integer;
    _own jsonb;
    _ended int8multirange;
BEGIN
    IF _place IS NULL THEN
        RETURN NOT (_news -> 'deferred')::boolean;
    END IF;
    SELECT id INTO _id FROM respool.groups WHERE stream_id = _copy.id AND uid = _source.uid FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        INSERT INTO respool.groups (stream_id, name, uid, settings, created_at, copy)
        VALUES (_copy.id, _source.name, _source.uid, _source.settings, _source.created_at, '{}')
        RETURNING id INTO _id;
        INSERT INTO respool.leases (group_id, share, epoch, token)
        SELECT _id, share, 0, respool.new_token() FROM generate_series(0, _copy.shares - 1) share;
        INSERT INTO respool.progress (group_id, share, epoch, seq, latest_move, position)
        SELECT _id, share, 0, 0, 0, _copy.floor FROM generate_series(0, _copy.shares - 1) share;
    END IF;
    _own := jsonb_build_object('group_id', _id);

    PERFORM respool.delete_rows(_id, respool.bigints(jsonb_path_query_array(_rows, '$.rows[*].id')));
    INSERT INTO respool.deliveries
    SELECT d.* FROM jsonb_array_elements(_rows -> 'rows') given, jsonb_populate_record(
        NULL::respool.deliveries, given || _own || jsonb_build_object('record', E'\\x' || (given ->> 'record'))) d;
    UPDATE respool.groups SET copy = (copy - 'generation') || jsonb_build_object('cursor', _rows -> 'cursor')
    WHERE id = _id;
    IF NOT (_rows -> 'whole')::boolean THEN
        RETURN false;
    END IF;

    _ended := _place ->> 'ended';
    IF upper(_ended) = 9223372036854775807 THEN
        _ended := _ended * respool.live_row_ids(_id);
    END IF;
    PERFORM respool.delete_rows(_id, ARRAY(SELECT generate_series(lower(ids), upper(ids) - 1) FROM unnest(_ended) ids));
    DELETE FROM respool.progress WHERE group_id = _id AND epoch = 0
      AND share IN (SELECT generate_series(0, _copy.shares - 1));
    INSERT INTO respool.progress
    SELECT p.* FROM jsonb_array_elements(_place -> 'progress') given,
        jsonb_populate_record(NULL::respool.progress, given || _own || '{"token": null}') p;
    INSERT INTO respool.moves
    SELECT m.* FROM jsonb_array_elements(_place -> 'moves') given,
        jsonb_populate_record(NULL::respool.moves, given || _own) m
    ON CONFLICT (group_id, id) DO UPDATE SET impact = excluded.impact;
    IF _place ->> 'former_subjects' IS NOT NULL THEN
        DELETE FROM respool.former_subjects WHERE group_id = _id;
        INSERT INTO respool.former_subjects
        SELECT f.* FROM jsonb_array_elements(_place -> 'former_subjects') given,
            jsonb_populate_record(NULL::respool.former_subjects, given || _own) f;
    END IF;
    UPDATE respool.leases l SET
        epoch = given.epoch, effects_off = given.effects_off, passed = given.passed,
        interrupted = given.interrupted, doubted = given.doubted,
        handled = coalesce(given.handled, l.handled), done = coalesce(given.done, l.done)
    FROM jsonb_populate_recordset(NULL::respool.leases, _place -> 'leases') given
    WHERE l.group_id = _id AND l.share = given.share AND (given.done IS NOT NULL
        OR (l.epoch, l.effects_off, l.passed, l.interrupted, l.doubted)
            <> (given.epoch, given.effects_off, given.passed, given.interrupted, given.doubted));
    UPDATE respool.groups SET
        settings = _source.settings, paused = _source.paused, latest_move = _source.latest_move, lives_in = _source.lives_in,
        earliest_id = _source.earliest_id, replay = _source.replay,
        copy = copy || jsonb_build_object(
            'generation', _source.generation, 'had_members', _news -> 'had_members',
            'ranks', jsonb_path_query_array(_place, '$.leases[*].rank'),
            'repeats', jsonb_path_query_array(_place, '$.leases[*].repeats'))
    WHERE id = _id;
    RETURN true;
END
$$;

-- Stores what `export_places` sent `_age_ms` ago, unless another mirror was faster. The messages
-- up to its head are here already. Says whether every place is now whole.
CREATE OR REPLACE FUNCTION respool.import_places(_stream text, _seq bigint, _places jsonb, _age_ms bigint)
RETURNS boolean LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _source respool.copies := jsonb_populate_record(NULL::respool.copies, _places -> 'stream');
    _copy respool.copies;
    _whole boolean;
    _has_whole_links boolean;
BEGIN
    -- A window that is about to arrive needs both locks, and in their order.
    PERFORM FROM respool.streams AS own WHERE id IN (
        SELECT stream_id FROM respool.roles
        WHERE uid::text IN (_places #>> '{cutover,window,old_uid}', _places #>> '{cutover,window,new_uid}'))
    ORDER BY id FOR NO KEY UPDATE;
    _copy := respool.lock_standby(_stream, _source.uid, _source.term);
    UPDATE respool.standbys
    SET seq = seq + 1, primary_head = (_places ->> 'head')::bigint, primary_floor = _source.floor
    WHERE stream_id = _copy.id AND seq = _seq;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    -- History does not tell which message of each share was the last to expire.
    UPDATE respool.streams SET expired_ids = _source.expired_ids, expired_time = _source.expired_time
    WHERE id = _copy.id AND floor = _source.floor AND expired_ids <> _source.expired_ids;
    IF _copy.source_revision IS DISTINCT FROM _source.revision THEN
        PERFORM respool.store_settings(_copy.id, jsonb_populate_record(_source.stream, (
            SELECT jsonb_build_object('retention_ms', retention_ms, 'retention_bytes', retention_bytes)
            FROM respool.streams WHERE id = _copy.id AND _copy.own_retention)));
        UPDATE respool.roles SET source_revision = _source.revision WHERE stream_id = _copy.id;
    END IF;
    PERFORM respool.import_window(_copy, _places -> 'cutover', (_places ->> 'at')::timestamptz);
    PERFORM respool.import_erasures(_stream, _places #> '{erasures,rows}');
    UPDATE respool.standbys SET erasures_copied = (_places #>> '{erasures,last}')::bigint
    WHERE stream_id = _copy.id AND _places #>> '{erasures,last}' IS NOT NULL;
    INSERT INTO respool.key_indexes AS own (stream_id, begun_from, indexed_to, compacts, dropped_to, superseded_to)
    SELECT _copy.id, 0, 0, false, dropped_to, superseded_to FROM jsonb_populate_record(NULL::respool.key_indexes, nullif(_places -> 'compacted', 'null'))
    WHERE dropped_to IS NOT NULL
    ON CONFLICT (stream_id) DO UPDATE SET dropped_to = excluded.dropped_to, superseded_to = excluded.superseded_to
    WHERE (own.dropped_to, own.superseded_to) <> (excluded.dropped_to, excluded.superseded_to);
    -- Before the groups, which are better left behind than a message that was acknowledged.
    IF NOT respool.import_delays(_copy.id, _places -> 'delays') OR _places #> '{erasures,whole}' = 'false' THEN
        RETURN false;
    END IF;
    IF NOT respool.import_rejects(_copy.id, _places -> 'rejects')
        OR (_copy.kind = 'queue' AND NOT respool.import_left_jobs(_copy.stream, _places -> 'left_jobs'))
    THEN
        RETURN false;
    END IF;
    -- An import's map has come along with the messages, so that of a busy one is newer here already.
    _has_whole_links := respool.import_kafka_links(_stream, _source.uid, _source.term, _places -> 'kafka') OR _places #> '{kafka,whole}' = 'true';
    IF NOT _has_whole_links THEN
        RETURN false;
    END IF;
    _copy := respool.copy_by_id(_copy.id);
    PERFORM respool.drop_group(g) FROM respool.groups g
    WHERE g.stream_id = _copy.id
      AND g.uid::text NOT IN (SELECT news #>> '{group,uid}' FROM jsonb_array_elements(_places -> 'groups') news);
    SELECT coalesce(bool_and(respool.import_place(_copy, news)), true) INTO _whole
    FROM jsonb_array_elements(_places -> 'groups') news
    -- Until its window is here, a group stays on the old stream.
    WHERE NOT (_copy.twin_id IS NULL AND _copy.kind = 'log' AND EXISTS (
        SELECT FROM respool.groups g JOIN respool.copies o ON o.id = g.stream_id
        WHERE o.uid = (_places #>> '{cutover,window,old_uid}')::uuid AND o.id <> _copy.id
          AND o.role = 'standby' AND g.name = news #>> '{group,name}' AND g.lives_in IS NULL));

    PERFORM respool.import_forks(_copy.id, _places -> 'forks');
    UPDATE respool.replacements SET replaced_by = _source.replaced_by
    WHERE stream_id = _copy.id AND replaced_by IS DISTINCT FROM _source.replaced_by;

    -- A policy can be set on either side, and the later one holds.
    INSERT INTO respool.policies AS old
    SELECT _copy.id, "group", policy, set_at
    FROM jsonb_populate_recordset(NULL::respool.policies, _places -> 'policies')
    ON CONFLICT (stream_id, "group") DO UPDATE SET policy = excluded.policy, set_at = excluded.set_at
    WHERE old.set_at < excluded.set_at;

    UPDATE respool.standbys SET
        whole_seq = seq, copied_at = (_places ->> 'at')::timestamptz,
        synced_at = clock_timestamp() - respool.millis(_age_ms),
        primary_streams = ARRAY(SELECT jsonb_array_elements_text(_places -> 'streams')),
        external_groups = ARRAY(SELECT jsonb_array_elements_text(_places -> 'external'))
    WHERE stream_id = _copy.id AND _whole;
    RETURN _whole;
END
$$;
