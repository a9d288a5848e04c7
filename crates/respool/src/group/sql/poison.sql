-- Finding a message that kills its process. After two deaths with no progress on a share, its
-- holder runs one message at a time and says which beforehand.

-- Counts the deaths of `_members` against their shares, and against the jobs that they took from a queue.
-- Needs the locks of the group and its jobs.
CREATE OR REPLACE FUNCTION respool.note_deaths(_group respool.groups, _members bigint[])
RETURNS void LANGUAGE sql AS $$
    WITH counted AS (
        UPDATE respool.jobs SET deaths = deaths + 1
        WHERE group_id = _group.id AND member_id = ANY (_members) AND bytes > 0 RETURNING group_id, id, share, deaths)
    INSERT INTO respool.suspects SELECT * FROM counted ON CONFLICT (group_id, id) DO UPDATE SET deaths = excluded.deaths;
    UPDATE respool.leases l SET
        takeovers = CASE
            WHEN oldest.id IS NULL THEN 0
            WHEN oldest.id = l.stuck_at OR l.takeovers >= 2 THEN l.takeovers + 1
            ELSE 1 END,
        stuck_at = oldest.id,
        suspect = coalesce(l.running, l.suspect),
        deaths = CASE WHEN l.running IS NULL THEN l.deaths
                      WHEN l.running = l.suspect THEN l.deaths + 1 ELSE 1 END
    FROM (SELECT share, least(
              respool.next_for(_group, share, respool.position_of(group_id, share)),
              lower(respool.row_ids(group_id, share, 0, 'waiting', 'retrying'))) AS id
          FROM respool.leases WHERE group_id = _group.id AND member_id = ANY (_members)) oldest
    WHERE l.group_id = _group.id AND l.share = oldest.share
$$;

-- Says which message is about to run alone, or that none is. `_hunt_over` ends the stepping.
CREATE OR REPLACE FUNCTION respool.note_running(
    _group_id integer, _member_id bigint, _share integer, _id bigint, _hunt_over boolean)
RETURNS void LANGUAGE sql AS $$
    SELECT FROM respool.groups WHERE id = _group_id FOR NO KEY UPDATE;
    UPDATE respool.leases SET
        running = CASE WHEN share = _share THEN _id END,
        takeovers = CASE WHEN _hunt_over THEN 0 ELSE takeovers END,
        deaths = CASE WHEN _hunt_over THEN 0 ELSE deaths END
    WHERE group_id = _group_id AND member_id = _member_id
      AND (_hunt_over OR share = _share OR running IS NOT NULL);
$$;
CALL respool.allow('note_running', '{consumer}');
