-- Compaction: making stubs of superseded messages. It rewrites every chunk that holds one, so it goes in
-- rounds, and a round begins only once a good part of the stream is superseded.

-- A message can go if it lies below `dropped_to`, which every group, replay and undo has passed, and every mirror has
-- the one that supersedes it. A standby goes as far as its primary has.
CREATE OR REPLACE FUNCTION respool.compaction_bounds(_log respool.streams, OUT dropped_to bigint, OUT superseded_to bigint)
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _index respool.key_indexes := respool.key_index_of(_log);
BEGIN
    IF NOT respool.takes_commits(_log.id) THEN
        SELECT _index.dropped_to, _index.superseded_to INTO dropped_to, superseded_to;
        RETURN;
    END IF;
    superseded_to := CASE WHEN respool.may_compact(_log.id) THEN
        least(_index.indexed_to, (SELECT min(id) FROM respool.link_holds(_log.id))) ELSE 0 END;
    dropped_to := least(superseded_to, (
        SELECT min(coalesce(respool.owed_history_from(g), respool.first_visible(
            _log.id, l.share, respool.position_of(g.id, l.share), respool.filter_of_group(g))))
        FROM respool.groups g JOIN respool.leases l ON l.group_id = g.id
        WHERE g.stream_id = _log.id AND respool.lives_here(g)), (
        SELECT min(respool.replay_hold(g)) FROM respool.groups g WHERE g.stream_id = _log.id), (
        SELECT min(m.hold_id) FROM respool.groups g JOIN respool.moves m ON m.group_id = g.id
        WHERE g.stream_id = _log.id AND m.hold_until > statement_timestamp()));
END
$$;

CREATE OR REPLACE FUNCTION respool.needs_compacting(_log respool.streams, _is_thorough boolean) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _log.compact AND (_is_thorough OR respool.needs_indexing(_log) OR EXISTS (
        SELECT FROM respool.key_indexes WHERE stream_id = _log.id AND (round_at IS NOT NULL OR superseded > keys / 4)))
$$;

-- Does the next part of a round, and says how many messages went; NULL if there is nothing more to do.
-- Locks the groups, so that none is moved back meanwhile, and then the storage and the index.
CREATE OR REPLACE FUNCTION respool.compact(_stream text, _is_thorough boolean) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET lock_timeout = '1s' AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _index respool.key_indexes := respool.key_index_of(_log);
    _groups integer[];
    _bounds record;
    _page respool.superseded[];
    _count bigint;
BEGIN
    IF (_log.compact AND _index.compacts
        AND (_index.round_at IS NOT NULL OR _index.superseded > CASE WHEN _is_thorough THEN 0 ELSE _index.keys / 4 END)) IS NOT TRUE
    THEN
        RETURN NULL;
    END IF;
    _groups := ARRAY(SELECT id FROM respool.groups WHERE stream_id = _log.id ORDER BY id FOR NO KEY UPDATE);
    PERFORM FROM respool.storage WHERE stream_id = _log.id FOR NO KEY UPDATE SKIP LOCKED;
    _index := CASE WHEN FOUND THEN respool.key_index_of(_log) END;
    IF _index.compacts IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    _bounds := respool.compaction_bounds(_log);

    -- At most 64 chunks. A message that a group still has a copy of, to retry say, has not been passed.
    _page := ARRAY(
        SELECT s FROM (
            SELECT s, dense_rank() OVER (ORDER BY c.first_id NULLS FIRST) AS chunk_number
            FROM (SELECT * FROM respool.superseded s
                  WHERE stream_id = _log.id AND id >= coalesce(_index.round_at, 0) AND id < _bounds.dropped_to
                    AND by_id < _bounds.superseded_to AND NOT EXISTS (
                        SELECT FROM unnest(_groups) g, LATERAL (
                            SELECT FROM respool.deliveries d WHERE d.group_id = g AND d.id = s.id AND record IS NOT NULL OFFSET 0) d)
                  ORDER BY id LIMIT 8192) s
            LEFT JOIN LATERAL respool.chunks_reaching(_log.id, s.share, s.id, 1) c ON true) numbered
        WHERE chunk_number <= 64);
    IF _page = '{}' THEN
        UPDATE respool.key_indexes SET round_at = NULL, dropped_to = _bounds.dropped_to, superseded_to = _bounds.superseded_to
        WHERE stream_id = _log.id AND round_at IS NOT NULL;
        RETURN NULL;
    END IF;

    PERFORM respool.hollow(_log, share, array_agg(id)) FROM unnest(_page) WHERE id >= _log.floor GROUP BY share;
    DELETE FROM respool.superseded WHERE stream_id = _log.id AND id = ANY (ARRAY(SELECT id FROM unnest(_page)));
    UPDATE respool.key_indexes SET superseded = superseded - cardinality(_page), round_at = (SELECT min(id) FROM unnest(_page))
    WHERE stream_id = _log.id;
    SELECT count(*) INTO _count FROM unnest(_page) WHERE id >= _log.floor;
    RETURN _count;
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END
$$;
