-- The rule for effects. For a group, each id is done, uncertain (interrupted or doubted), or else
-- not run. A `_place` is a lease as `respool.place_of` gives it.

-- Effects are on only for ids that are not run, or that somebody has `_allowed`. Whatever places a
-- group stores this, by way of `guard_effects`.
CREATE OR REPLACE FUNCTION respool.effects_off(
    _coming int8multirange, _done int8multirange, _uncertain int8multirange, _allowed int8multirange)
RETURNS int8multirange LANGUAGE sql IMMUTABLE AS $$
    SELECT _coming * (_done + _uncertain) - _allowed
$$;

-- Applies the rule to a share as it now stands. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.guard_effects(_group_id integer, _share integer, _allowed int8multirange)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.leases l SET effects_off = (
        SELECT respool.effects_off(respool.coming(p), p.done, p.interrupted + p.doubted, _allowed)
        FROM respool.place_of(l) p)
    WHERE group_id = _group_id AND share = _share
$$;

-- The done and uncertain ids that keep their effects when nobody chooses anew. In a one-way group
-- those are the repeats that an earlier move has allowed.
CREATE OR REPLACE FUNCTION respool.allowed_so_far(_group respool.groups, _place respool.leases)
RETURNS int8multirange LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN _group.settings ->> 'effects' = 'one-way'
                THEN _place.done - _place.interrupted - _place.doubted
                ELSE _place.done + _place.interrupted + _place.doubted END - _place.effects_off
$$;

-- A group that turns one-way in mid-replay must not act on the rest of it. What a crash interrupted
-- keeps its effects, as it does in any group. A trigger, since several calls change settings.
CREATE OR REPLACE FUNCTION respool.turn_one_way() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.guard_effects(NEW.id, l.share, p.interrupted - p.doubted - p.done - p.effects_off)
    FROM respool.leases l, respool.place_of(l) p
    WHERE l.group_id = NEW.id AND respool.is_live(NEW);
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER turn_one_way AFTER UPDATE OF settings ON respool.groups FOR EACH ROW
WHEN (OLD.settings ->> 'effects' <> 'one-way' AND NEW.settings ->> 'effects' = 'one-way')
EXECUTE FUNCTION respool.turn_one_way();
