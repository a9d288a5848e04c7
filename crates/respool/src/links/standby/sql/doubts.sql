-- How ids become uncertain: they would have run with effects on, and no commit says whether they did.

-- What a lost primary may have run after this copy of the share was taken. That includes what had been
-- skipped, since it may have been rewound as well.
CREATE OR REPLACE FUNCTION respool.within_reach(_lease respool.leases, _fork respool.forks)
RETURNS int8multirange LANGUAGE plpgsql STABLE AS $$
DECLARE
    _common int8multirange := respool.span(1, _fork.doubt_to);
BEGIN
    _lease := respool.place_of(_lease);
    RETURN (respool.coming(_lease) + respool.awaited_ids(_lease.group_id) + (_common - _lease.done)) * _common
        - _lease.effects_off;
END
$$;

-- Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.doubt_place(_group_id integer, _fork respool.forks)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.leases l SET doubted = doubted + respool.within_reach(l, _fork) WHERE group_id = _group_id;
    -- The lost primary may have gone on with a replay, and used up what that was allowed.
    UPDATE respool.groups SET replay.allows_effects = false WHERE id = _group_id AND (replay).allows_effects;
$$;

-- Below this id, some fork that has not been compared may be the reason for a doubt.
CREATE OR REPLACE FUNCTION respool.doubt_bound(_stream_id integer) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT greatest(1,
        (SELECT max(doubt_to) FROM respool.forks WHERE stream_id = ANY (ids) AND state = 'open'),
        (SELECT max(doubt_to) FROM respool.noticed_forks WHERE stream_id = ANY (ids)))
    FROM respool.sharing_ids(_stream_id) ids
$$;
