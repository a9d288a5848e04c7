-- An export: its position commits in Kafka, with its records. The map is written before that commit and confirmed
-- after it, so it never lacks a record that this database has exported.

-- Goes on from the position that Kafka holds: the id `_next_id` of the term `_term`, and the records below `_offsets`.
-- After a fork, the ids from there on are other messages. Takes the stream lock.
CREATE OR REPLACE FUNCTION respool.resume_export(_stream text, _turn bigint, _term integer, _next_id bigint, _offsets jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.lock_copy(_stream);
    _link respool.kafka_links := respool.take_turn(_stream, 'export', _turn, _is_resuming => true);
    _ends bigint[] := respool.for_partitions(respool.bigints(_offsets), cardinality(_link.offsets));
    _fork_id bigint := least(
        (SELECT min(fork_id) FROM respool.forks WHERE stream_id = _copy.id AND term > _term),
        (SELECT fork_id FROM respool.noticed_forks WHERE stream_id = _copy.id AND _copy.term >= _term));
    _end_id bigint := least(_next_id, _fork_id);
BEGIN
    IF _term > respool.kafka_term(_copy) THEN
        PERFORM respool.fail('forked', format('topic "%s" is fed by a later copy of stream "%s" than this one', _link.topic, _stream),
            'Export from the database that is the primary now.');
    END IF;
    IF _next_id > _fork_id AND NOT _term + 1 = ANY (_link.overshot_terms) THEN
        _link.overshot_terms := _link.overshot_terms || (_term + 1);
        _link.overshot_to := _link.overshot_to || _next_id;
    END IF;
    -- A pending page counts if Kafka has committed it. After a fork, that may have been another.
    IF _fork_id IS NOT NULL OR respool.map_end(_link) <> _end_id THEN
        PERFORM respool.cut_map(_link, least(_end_id, _link.end_id));
        IF _ends <> _link.offsets THEN
            _link.blind_from := _link.offsets;
            _link.blind_to := _ends;
        END IF;
    END IF;
    UPDATE respool.kafka_links SET
        term = respool.kafka_term(_copy), first_id = least(first_id, _end_id), end_id = _end_id, offsets = _ends,
        blind_from = _link.blind_from, blind_to = _link.blind_to, overshot_terms = _link.overshot_terms, overshot_to = _link.overshot_to
    WHERE stream_id = _copy.id AND direction = 'export' RETURNING * INTO _link;
    RETURN respool.link_state(_link);
END
$$;

-- Notes where the records of the open transaction lie. A procedure of its own, so that they travel as bytes.
CREATE OR REPLACE PROCEDURE respool.prepare_export(_stream text, _turn bigint, _places bytea) LANGUAGE plpgsql AS $$
BEGIN
    CALL respool.begin_own_transaction();
    PERFORM respool.extend_map(l, l.end_id, _places) FROM respool.take_turn(_stream, 'export', _turn) l;
    COMMIT;
END
$$;

CREATE OR REPLACE FUNCTION respool.confirm_export(_stream text, _turn bigint, _end_id bigint, _offsets jsonb, _lost bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _link respool.kafka_links := respool.take_turn(_stream, 'export', _turn);
BEGIN
    UPDATE respool.kafka_links SET end_id = _end_id, offsets = respool.bigints(_offsets), lost = lost + _lost
    WHERE stream_id = _link.stream_id AND direction = 'export';
END
$$;

-- The ids that recoveries have given to stranded messages which their old primary had exported. They are stored,
-- since a standby does not learn what was recovered as what.
CREATE OR REPLACE FUNCTION respool.exported_before(_stream text) RETURNS int8multirange LANGUAGE sql AS $$
    UPDATE respool.kafka_links l SET passed = passed + (
        SELECT coalesce(range_agg(int8range(lower(ids), lower(ids) + least(size, exported - before))), '{}')
        FROM unnest(overshot_terms, overshot_to) AS overshot (term, to_id) JOIN respool.forks f USING (term),
             respool.id_count(f.recovered_from * respool.span(1, to_id)) exported, LATERAL (
                 SELECT ids, size, (sum(size) OVER (ORDER BY ids))::bigint - size AS before
                 FROM unnest(f.recovered_as) ids, LATERAL (SELECT upper(ids) - lower(ids)) AS measured (size)) ranges
        WHERE f.stream_id = l.stream_id AND before < exported)
    WHERE stream_id = (respool.find_stream(_stream)).id AND direction = 'export' RETURNING passed
$$;
