-- Listing, redriving and discarding dead letters.

CREATE OR REPLACE FUNCTION respool.select_dead(_group_id integer, _filter jsonb)
RETURNS SETOF respool.deliveries LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.deliveries
    WHERE group_id = _group_id AND state = 'dead' AND respool.is_open_row(state, closed_by)
      AND (_filter ->> 'ids' IS NULL OR id IN (SELECT unnest(respool.bigints(_filter -> 'ids'))))
      AND coalesce(changed_at >= (_filter ->> 'since')::timestamptz, true)
      AND coalesce(changed_at <= (_filter ->> 'until')::timestamptz, true)
      AND coalesce(strpos(history -> -1 ->> 'error', _filter ->> 'error') > 0, true)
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
                FROM respool.find_group(_stream, _group) g, respool.select_dead(g.id, _filter) d
                WHERE d.id > _after ORDER BY d.id LIMIT _limit) page) measured
    WHERE bytes_before < 16 << 20
$$;
CALL respool.allow('list_dead', '{consumer}');

CREATE OR REPLACE FUNCTION respool.count_dead(_stream text, _group text, _filter jsonb)
RETURNS jsonb LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'count', count(*), 'first_id', min(d.id), 'last_id', max(d.id), 'newest', max(d.changed_at))
    FROM respool.find_group(_stream, _group) g, respool.select_dead(g.id, _filter) d
$$;
CALL respool.allow('count_dead', '{consumer}');

-- Redrives or discards the selected letters, and says how many. Locks the group, then deliveries.
CREATE OR REPLACE FUNCTION respool.resolve_dead(
    _stream text, _group text, _filter jsonb, _redrive boolean, _client text)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.refresh_group(_stream, _group);
    _count bigint;
BEGIN
    PERFORM respool.refuse_during_move(_found);
    IF _redrive AND (respool.stream_by_id(_found.stream_id)).is_linked THEN
        PERFORM respool.before_redrive(_found, ARRAY(SELECT id FROM respool.select_dead(_found.id, _filter)));
    END IF;
    PERFORM respool.mark_done(_found.id, share, range_agg(int8range(id, id + 1)))
    FROM respool.select_dead(_found.id, _filter) WHERE NOT _redrive GROUP BY share ORDER BY share;
    UPDATE respool.deliveries SET
        state = CASE WHEN _redrive THEN 'retrying' ELSE 'discarded' END,
        attempts = CASE WHEN _redrive THEN 0 ELSE attempts END,
        due_at = NULL, changed_at = clock_timestamp(), changed_by = respool.actor(_client)
    WHERE group_id = _found.id AND id IN (SELECT id FROM respool.select_dead(_found.id, _filter));
    GET DIAGNOSTICS _count = ROW_COUNT;
    UPDATE respool.groups SET generation = generation + 1 WHERE id = _found.id AND _count > 0;
    RETURN _count;
END
$$;
