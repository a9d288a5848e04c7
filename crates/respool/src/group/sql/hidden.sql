-- The messages that are *hidden* from a group: stubs, and those that do not match its subjects.
--
-- A position passes them, and a commit takes their ids into its ranges as it does other shares', or the
-- ranges would be as many as the messages. So a group's sets hold only for what it can see: whatever uses
-- them counts through `respool.count_for`, and a change of subjects corrects them (moves/sql/subjects.sql).

CREATE OR REPLACE FUNCTION respool.filter_of_group(_group respool.groups) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT respool.filter_of(respool.texts(_group.settings -> 'subjects'))
$$;

CREATE OR REPLACE FUNCTION respool.hides_any(_group respool.groups) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _group.settings -> 'subjects' -> 0 IS NOT NULL OR respool.has_stubs(_group.stream_id)
$$;

CREATE OR REPLACE FUNCTION respool.count_for(_group respool.groups, _share integer, _ids int8multirange)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT respool.count_messages(_group.stream_id, _share, _ids, respool.filter_of_group(_group))
$$;

CREATE OR REPLACE FUNCTION respool.measure_for(
    _group respool.groups, _share integer, _ids int8multirange, OUT count bigint, OUT first_id bigint, OUT last_id bigint)
LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.measure(_group.stream_id, _share, _ids, respool.filter_of_group(_group))
$$;

-- The share's first message for the group at or after `_from`, if any.
CREATE OR REPLACE FUNCTION respool.next_for(_group respool.groups, _share integer, _from bigint)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT respool.first_visible(_group.stream_id, _share, _from, respool.filter_of_group(_group))
$$;

-- Takes the free shares over what is hidden below `_to`, so that it holds no retention. No further, since
-- wider subjects would still bring what the position has not passed. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.pass_hidden(_group respool.groups, _to bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.place_share(_group, share, lifted)
    FROM (SELECT share, stands, coalesce(
                     (respool.visible_ids(_group.stream_id, share, stands, _to, respool.filter_of_group(_group), 1))[1], _to) AS lifted
          FROM respool.leases, respool.position_of(group_id, share) stands
          WHERE group_id = _group.id AND member_id IS NULL AND stands < _to ORDER BY share OFFSET 0) free
    WHERE respool.next_id(_group.stream_id, share, stands) < lifted;
END
$$;

CREATE OR REPLACE FUNCTION respool.refuse_subjects(_log respool.streams, _settings jsonb) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF respool.filter_of(respool.texts(_settings -> 'subjects')) IS NULL THEN
        RETURN;
    ELSIF _log.kind = 'queue' THEN
        PERFORM respool.fail('invalid_setting', format('"%s" is a queue, so its one group must take every job', _log.name),
            'Leave the subjects out, or give each kind of job a queue of its own.');
    ELSIF _settings ? 'external' THEN
        PERFORM respool.fail('invalid_setting', 'an external group reads by itself, so nothing would apply its subjects',
            'Give the subjects to its reader.');
    END IF;
END
$$;
