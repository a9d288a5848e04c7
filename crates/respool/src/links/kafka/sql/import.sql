-- An import: a producer whose offsets commit with its messages.

-- Settles where an import goes on. `_starts` and `_ends` are the topic's. After a failover that may have lost commits,
-- the old primary can have imported, and its groups run, anything that the topic holds by now. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.resume_import(_stream text, _turn bigint, _starts jsonb, _ends jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
    _link respool.kafka_links := respool.take_turn(_stream, 'import', _turn, _is_resuming => true);
BEGIN
    PERFORM respool.fail_forked(_stream, _copy.noticed_change) WHERE _copy.noticed_change IS NOT NULL;
    IF EXISTS (SELECT FROM respool.forks WHERE stream_id = _copy.id AND term > _link.term
                 AND (state = 'compared' AND stranded = 0) IS NOT TRUE)
    THEN
        PERFORM respool.fail('unavailable', format('a failover has yet to place the groups of "%s"', _stream), 'Finish it.')
        WHERE EXISTS (SELECT FROM respool.groups WHERE stream_id = _copy.id AND awaits_failover);
        _link.doubt_term := CASE WHEN _link.term = _copy.term - 1 AND NOT respool.is_in_doubt(_link) THEN _copy.term END;
        _link.doubt_to := respool.bigints(_ends);
        _link.doubted := '{}';
    END IF;
    UPDATE respool.kafka_links SET
        term = _copy.term, ends = respool.bigints(_ends), doubt_to = _link.doubt_to, doubt_term = _link.doubt_term, doubted = _link.doubted,
        -- The caller has seen to it that somebody accepts this loss.
        lost = lost + (SELECT sum(greatest(start - next, 0)) FROM unnest(respool.bigints(_starts), reached) AS each (start, next)),
        reached = ARRAY(SELECT greatest(start, next) FROM unnest(respool.bigints(_starts), reached) AS each (start, next))
    WHERE stream_id = _copy.id AND direction = 'import' RETURNING * INTO _link;
    RETURN respool.link_state(_link);
END
$$;

CREATE OR REPLACE FUNCTION respool.is_in_doubt(_link respool.kafka_links) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT EXISTS (SELECT FROM unnest(_link.reached, _link.doubt_to) AS each (next, bound) WHERE next < bound)
$$;

-- Appends records with their places in the topic, and commits before it answers. The chunks come as for `append`, with
-- `_times` in the order of `_offsets`. A stream's times never fall and never lie ahead, so unless these `_may_shift`,
-- nothing is appended if one of them would. With `_stop_token` the messages are uncertain for every group.
CREATE OR REPLACE PROCEDURE respool.append_imported(
    _name text, _turn bigint, _shares integer[], _starts integer[], _ends integer[], _offsets integer[], _bodies bytea[],
    _digests bytea[], _labels text[], _times timestamptz[], _may_shift boolean, _places bytea, _next_offsets bigint[],
    _reached bigint[], _skipped bigint, _stop_token bigint, OUT _is_stored boolean)
LANGUAGE plpgsql AS $$
DECLARE
    _stream respool.streams;
    _drained record;
    _head respool.heads;
    _first_id bigint;
    _link respool.kafka_links;
    _now timestamptz;
BEGIN
    LOOP
        CALL respool.begin_own_transaction();
        _stream := respool.lock_stream(_name);
        _drained := respool.drain_piece(_stream);
        EXIT WHEN _drained._complete;
    END LOOP;
    _head := _drained._head;
    _first_id := _head.next_id;
    -- A plan for these arguments would copy them.
    SET LOCAL plan_cache_mode = force_generic_plan;
    _link := respool.take_turn(_name, 'import', _turn);
    _now := greatest(_head.last_time, clock_timestamp());

    _is_stored := (_head.last_time <= ALL (_times)) IS NOT FALSE AND _now >= ALL (_times);
    IF _may_shift AND NOT _is_stored THEN
        _times := ARRAY(SELECT least(greatest(time, _head.last_time), _now) FROM unnest(_times) AS time);
        _is_stored := true;
    END IF;
    IF _is_stored AND cardinality(_shares) > 0 THEN
        _head := respool.save_head(respool.write_chunks(_head, ARRAY(
            SELECT respool.new_chunk(
                _share => _shares[n], _first_id => _starts[n], _time => _times[first], _body => NULL,
                _times => CASE WHEN _times[first] < _times[_ends[n]] THEN _times[first : _ends[n]] END,
                _offsets => _offsets[first : _ends[n]], _labels => respool.sent_labels(_labels[n]))
            FROM generate_subscripts(_shares, 1) n, LATERAL (SELECT coalesce(_ends[n - 1], 0) + 1) AS chunk (first)
        ), _bodies, _digests), NULL);
        PERFORM respool.extend_map(_link, _first_id, _places);
        PERFORM respool.doubt_imported(_link, respool.span(_first_id, _head.next_id), _stop_token) WHERE _stop_token IS NOT NULL;
    END IF;
    UPDATE respool.kafka_links SET end_id = _head.next_id, offsets = _next_offsets, reached = _reached, lost = lost + _skipped
    WHERE stream_id = _stream.id AND direction = 'import' AND _is_stored;
    COMMIT;
    PERFORM respool.announce(_stream.id);
END
$$;

-- Needs the stream lock and the link's, and locks the groups.
CREATE OR REPLACE FUNCTION respool.doubt_imported(_link respool.kafka_links, _ids int8multirange, _stop_token bigint)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.kafka_links SET doubted = doubted + _ids WHERE stream_id = _link.stream_id AND direction = 'import';
    UPDATE respool.leases l SET
        interrupted = interrupted + _ids,
        effects_off = effects_off + CASE WHEN g.settings ->> 'effects' = 'one-way' THEN _ids ELSE '{}' END
    FROM respool.stopped_groups(respool.copy_by_id(_link.stream_id), _stop_token) g WHERE l.group_id = g.id;
$$;

-- For an old primary's report: its import's `reached`, and the `ids` from `_fork_id` on that came from Kafka.
CREATE OR REPLACE FUNCTION respool.report_import(_stream_id integer, _fork_id bigint) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('topic_id', topic_id, 'reached', reached, 'ids', (
        SELECT range_agg(int8range(first_id, respool.page_end_id(p))) * respool.span(_fork_id, l.end_id)
        FROM respool.pages_from(l, _fork_id, NULL) p))
    FROM respool.kafka_links l WHERE stream_id = _stream_id AND direction = 'import'
$$;

-- Takes in a whole report of the primary that `_term` replaced. What that had not imported, it cannot have run: those
-- ids become merely doubted, which a recovery then clears. Needs the stream lock, and the groups stopped.
CREATE OR REPLACE FUNCTION respool.weigh_import(_stream_id integer, _term integer, _import jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _link respool.kafka_links := respool.kafka_link_of(_stream_id, 'import');
    _there bigint[] := respool.for_partitions(
        CASE WHEN _import ->> 'topic_id' = _link.topic_id THEN respool.bigints(_import -> 'reached') ELSE '{}' END, cardinality(_link.offsets));
    _ids int8multirange;
BEGIN
    IF (_term = respool.term_of(_stream_id) AND (_link.doubt_term = _term OR (_link.term = _term - 1 AND NOT respool.is_in_doubt(_link))))
        IS NOT TRUE
    THEN
        RETURN;
    END IF;
    SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') * _link.doubted INTO _ids
    FROM respool.pages_from(_link, lower(_link.doubted), NULL) p, respool.places_in(p)
    WHERE _link.doubt_term = _term AND p.first_id < upper(_link.doubted) AND "offset" >= _there[partition + 1];
    -- A new turn, so that an import under way learns where the doubt now ends.
    UPDATE respool.kafka_links SET term = _term, doubt_to = _there, doubt_term = NULL, doubted = '{}', turn = NULL
    WHERE stream_id = _stream_id AND direction = 'import';
    UPDATE respool.leases l SET doubted = doubted + interrupted * _ids, interrupted = interrupted - _ids
    FROM respool.groups g WHERE g.id = l.group_id AND g.stream_id = _stream_id AND NOT isempty(_ids);
END
$$;
