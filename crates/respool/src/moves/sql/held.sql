-- Held messages: uncertain ones that were handled with effects off. Each has a delivery row with
-- a full copy, so it outlives retention and travels with the group.

-- Makes a share's uncertain `_ids` not run, and delivers the held ones among them again.
-- Needs the group's lock, and the share free.
CREATE OR REPLACE FUNCTION respool.mark_not_run(
    _group respool.groups, _share integer, _ids int8multirange, _actor text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _position bigint := respool.position_of(_group.id, _share);
    _held int8multirange := respool.held_ids(_group.id, _share) * _ids;
    _passed int8multirange;
BEGIN
    IF isempty(_ids) THEN
        RETURN;
    END IF;
    PERFORM respool.place_share(_group, _share, _position);
    SELECT passed INTO _passed FROM respool.leases WHERE group_id = _group.id AND share = _share;
    UPDATE respool.leases SET
        interrupted = interrupted - _ids, doubted = doubted - _ids, effects_off = effects_off - _ids,
        passed = passed - _held
    WHERE group_id = _group.id AND share = _share;
    -- One that a replay is about to bring anyway is owed more than its effect.
    UPDATE respool.deliveries SET
        state = 'retrying', attempts = 0, due_at = NULL, closed_by = NULL,
        effect_only = id < _position OR id <@ _passed, changed_at = clock_timestamp(), changed_by = _actor
    WHERE group_id = _group.id AND held_at IS NOT NULL AND id <@ _held
      AND NOT respool.is_open_row(state, closed_by);
    PERFORM respool.end_hold(_group.id, _held, _share);
END
$$;

CREATE OR REPLACE FUNCTION respool.select_held(_group_id integer, _filter jsonb)
RETURNS SETOF respool.deliveries LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.deliveries
    WHERE group_id = _group_id AND held_at IS NOT NULL
      AND (_filter ->> 'ids' IS NULL OR id IN (SELECT unnest(respool.bigints(_filter -> 'ids'))))
      AND coalesce(held_at <= (_filter ->> 'until')::timestamptz, true)
$$;

-- One page: at most `_limit` messages after `_after`, and about 16 MiB.
CREATE OR REPLACE FUNCTION respool.list_held(
    _stream text, _group text, _filter jsonb, _after bigint, _limit integer)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT respool.require_home(respool.find_group(_stream, _group));
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'id', id, 'share', share, 'time', time, 'record', encode(record, 'hex'), 'held_at', held_at) ORDER BY id), '[]')
    FROM (SELECT *, sum(length(record)) OVER (ORDER BY id) - length(record) AS bytes_before
          FROM (SELECT d.* FROM respool.select_held((respool.find_group(_stream, _group)).id, _filter) d
                WHERE d.id > _after ORDER BY d.id LIMIT _limit) page) measured
    WHERE bytes_before < 16 << 20
$$;
CALL respool.allow('list_held', '{consumer}');

CREATE OR REPLACE FUNCTION respool.count_held(_stream text, _group text, _filter jsonb)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT respool.require_home(respool.find_group(_stream, _group));
    SELECT to_jsonb(counted) || jsonb_build_object('transactional', respool.is_transactional(g.id))
    FROM respool.find_group(_stream, _group) g, LATERAL (
        SELECT count(*), min(id) AS first_id, max(id) AS last_id, max(held_at) AS newest
        FROM respool.select_held(g.id, _filter)) counted
$$;
CALL respool.allow('count_held', '{consumer}');

-- Releases or dismisses the selected messages of a stopped group, records that, and says how many.
-- Locks the group, leases, then deliveries.
CREATE OR REPLACE FUNCTION respool.resolve_held(
    _stream text, _group text, _token bigint, _filter jsonb, _kind text, _client text, _reason text)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _found respool.groups := respool.lock_group(_stream, _group);
    _counted jsonb := respool.count_held(_stream, _group, _filter);
    _share record;
BEGIN
    PERFORM respool.require_stop(_found, _token), respool.admit_change(_found.stream_id);
    FOR _share IN
        SELECT share, range_agg(int8range(id, id + 1)) AS ids FROM respool.select_held(_found.id, _filter)
        GROUP BY share ORDER BY share
    LOOP
        IF _kind = 'release' THEN
            PERFORM respool.mark_not_run(_found, _share.share, _share.ids, respool.actor(_client));
        ELSE
            PERFORM respool.mark_done(_found.id, _share.share, _share.ids);
            -- A replay with effects allowed may be on its way to them.
            UPDATE respool.leases SET effects_off = effects_off + _share.ids
            WHERE group_id = _found.id AND share = _share.share;
        END IF;
    END LOOP;
    IF FOUND THEN
        INSERT INTO respool.moves (group_id, id, kind, actor, reason, stop_token, impact)
        VALUES (_found.id, respool.next_move(_found.id), _kind, respool.actor(_client), _reason, _token,
            jsonb_build_object('first_id', _counted -> 'first_id', 'last_id', _counted -> 'last_id') || CASE _kind
                WHEN 'release' THEN jsonb_build_object('recovered', _counted -> 'count', 'effects_on', _counted -> 'count')
                ELSE jsonb_build_object('dismissed', _counted -> 'count') END);
        UPDATE respool.groups SET generation = generation + 1 WHERE id = _found.id;
    END IF;
    RETURN _counted -> 'count';
END
$$;
