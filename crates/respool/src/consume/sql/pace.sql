-- A group's rate limit: one bucket of starts for all its members, whoever comes and goes.

-- Spends up to `_wanted` starts, of which `_burst` may have been saved up. `wait_ms` is how long it is
-- until the next one. Its lock comes after all others.
CREATE OR REPLACE FUNCTION respool.spend_starts(
    _group respool.groups, _wanted integer, _burst interval, OUT granted integer, OUT wait_ms bigint)
LANGUAGE plpgsql SET enable_sort = off AS $$
DECLARE
    _rate float8 := _group.settings ->> 'rate_limit';
    _now timestamptz;
    _spent timestamptz;
    _until timestamptz;
BEGIN
    IF _rate IS NULL OR _wanted = 0 THEN
        SELECT _wanted, 0 INTO granted, wait_ms;
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock('respool.paces'::regclass::oid::integer, _group.id);
    _now := clock_timestamp();
    _spent := (SELECT until FROM respool.paces WHERE group_id = _group.id ORDER BY until DESC LIMIT 1);
    -- It is never more than a second ahead, unless the clock has been put back.
    _until := CASE WHEN _spent > _now + interval '2 seconds' THEN _now ELSE greatest(_spent, _now - _burst) END;
    granted := least(_wanted, greatest(floor(extract(epoch FROM _now - _until) * _rate) + 1, 0));
    IF granted > 0 THEN
        _until := _until + granted / _rate * interval '1 second';
        DELETE FROM respool.paces WHERE group_id = _group.id AND until = _spent;
        INSERT INTO respool.paces VALUES (_group.id, _until);
    END IF;
    wait_ms := greatest(ceil(extract(epoch FROM _until - _now) * 1000), 0);
END
$$;

-- For a member in Rust, which asks often enough to need little saved up.
CREATE OR REPLACE FUNCTION respool.ask_for_starts(_group_id integer, _wanted integer, OUT granted integer, OUT wait_ms bigint)
LANGUAGE sql AS $$
    SELECT coalesce(spent.granted, _wanted), coalesce(spent.wait_ms, 0) FROM (SELECT) one
    LEFT JOIN (SELECT s.* FROM respool.groups g, respool.spend_starts(g, _wanted, '100 ms') s WHERE g.id = _group_id) spent ON true
$$;
CALL respool.allow('ask_for_starts', '{consumer}');
