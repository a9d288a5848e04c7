-- Listing, redriving and discarding dead letters.

-- In id order, after `_after`. Each is tested by itself: a plan that joined them to anything, made before
-- the statistics knew the group, would read them all for each.
CREATE OR REPLACE FUNCTION respool.select_dead(_group_id integer, _filter jsonb, _after bigint, _limit integer)
RETURNS SETOF respool.deliveries LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    _ids int8multirange := CASE WHEN _filter ->> 'ids' IS NULL THEN respool.span(1, 9223372036854775807)
        ELSE (SELECT range_agg(int8range(id, id + 1)) FROM unnest(respool.bigints(_filter -> 'ids')) id) END;
    _since timestamptz := _filter ->> 'since';
    _until timestamptz := _filter ->> 'until';
    -- A text that was copied over several lines comes with other white space.
    _error text := regexp_replace(_filter ->> 'error', E'\\s+', ' ', 'g');
BEGIN
    RETURN QUERY
    SELECT * FROM respool.deliveries
    WHERE group_id = _group_id AND state = 'dead' AND respool.is_open_row(state, closed_by)
      AND id > greatest(_after, lower(_ids) - 1) AND id < upper(_ids) AND id <@ _ids
      AND coalesce(changed_at >= _since, true) AND coalesce(changed_at <= _until, true)
      AND (_error IS NULL OR strpos(regexp_replace(history -> -1 ->> 'error', E'\\s+', ' ', 'g'), _error) > 0)
    ORDER BY id LIMIT _limit;
END
$$;

-- One page: at most `_limit` letters after `_after`, and about 16 MiB.
CREATE OR REPLACE FUNCTION respool.list_dead(
    _stream text, _group text, _filter jsonb, _after bigint, _limit integer)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'id', id, 'share', share, 'time', time, 'record', encode(record, 'hex'),
        'died_at', changed_at, 'attempts', history) ORDER BY id), '[]')
    FROM (SELECT *, sum(bytes) OVER (ORDER BY id) - bytes AS bytes_before
          FROM (SELECT d.*, length(d.record) + octet_length(d.history::text) AS bytes
                FROM respool.find_group(_stream, _group) g, respool.select_dead(g.id, _filter, _after, _limit) d) page) measured
    WHERE bytes_before < 16 << 20
$$;
CALL respool.allow('list_dead', '{consumer}');

CREATE OR REPLACE FUNCTION respool.count_dead(_stream text, _group text, _filter jsonb)
RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'count', count(*), 'first_id', min(d.id), 'last_id', max(d.id), 'newest', max(d.changed_at))
    FROM respool.find_group(_stream, _group) g, respool.select_dead(g.id, _filter, 0, NULL) d
$$;
CALL respool.allow('count_dead', '{consumer}');

CREATE OR REPLACE FUNCTION respool.count_errors(_stream text, _group text, _filter jsonb)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object('error', error, 'count', count(*))
        FROM respool.find_group(_stream, _group) g, respool.select_dead(g.id, _filter, 0, NULL) d, coalesce(d.history -> -1 ->> 'error', '') error
        GROUP BY error ORDER BY count(*) DESC, min(d.id) LIMIT 20))
$$;
CALL respool.allow('count_errors', '{consumer}');

-- Redrives or discards the selected letters, and says how many. A discard enters the history.
-- Locks the group, then deliveries.
CREATE OR REPLACE FUNCTION respool.resolve_dead(
    _stream text, _group text, _filter jsonb, _redrive boolean, _client text, _reason text)
RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
    _ids bigint[] := ARRAY(SELECT id FROM respool.select_dead(_found.id, _filter, 0, NULL));
    _id bigint;
BEGIN
    PERFORM respool.refuse_during_move(_found);
    -- No member here would run them.
    PERFORM respool.require_home(_found) WHERE _redrive;
    IF _redrive AND (respool.stream_by_id(_found.stream_id)).is_linked THEN
        PERFORM respool.before_redrive(_found, _ids);
    END IF;
    PERFORM respool.mark_done(_found.id, share, range_agg(int8range(id, id + 1)))
    FROM respool.select_dead(_found.id, _filter, 0, NULL) WHERE NOT _redrive GROUP BY share ORDER BY share;
    -- Nothing brings a discarded letter back but the log, so its copy goes at once.
    FOREACH _id IN ARRAY _ids LOOP
        UPDATE respool.deliveries SET
            state = CASE WHEN _redrive THEN 'retrying' ELSE 'discarded' END,
            attempts = CASE WHEN _redrive THEN 0 ELSE attempts END, record = CASE WHEN _redrive THEN record END,
            history = CASE WHEN _redrive THEN history ELSE respool.without_errors(history) END,
            due_at = NULL, blocked_until = NULL, changed_at = clock_timestamp(), changed_by = respool.actor(_client)
        WHERE group_id = _found.id AND id = _id;
    END LOOP;
    INSERT INTO respool.moves (group_id, id, kind, actor, reason, impact)
    SELECT _found.id, respool.next_move(_found.id), 'discard', respool.actor(_client), _reason,
           jsonb_build_object('discarded', cardinality(_ids), 'first_id', _ids[1], 'last_id', _ids[cardinality(_ids)])
    WHERE NOT _redrive AND _ids <> '{}';
    UPDATE respool.groups SET generation = generation + 1 WHERE id = _found.id AND _ids <> '{}';
    RETURN cardinality(_ids);
END
$$;
