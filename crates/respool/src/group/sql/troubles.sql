-- Noticing for a member in SQL that a dependency is down, by the rules of consume/throttle.rs.

-- Counts messages that have failed for the first time, in `_lanes`, or have had to wait.
CREATE OR REPLACE FUNCTION respool.note_trouble(_group respool.groups, _member_id bigint, _messages bigint, _lanes bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _threshold bigint := _group.settings ->> 'outage_after';
BEGIN
    IF _threshold = 0 OR _messages = 0 THEN
        RETURN;
    END IF;
    INSERT INTO respool.troubles (member_id) VALUES (_member_id) ON CONFLICT DO NOTHING;
    UPDATE respool.troubles SET messages = messages + _messages, lanes = ARRAY(SELECT DISTINCT unnest(lanes || _lanes) LIMIT 3)
    WHERE member_id = _member_id;
    -- Fewer keys than three may simply be broken by themselves.
    UPDATE respool.troubles SET next_probe_at = clock_timestamp() + interval '100 ms'
    WHERE member_id = _member_id AND next_probe_at IS NULL AND messages >= _threshold AND cardinality(lanes) = 3;
END
$$;

-- Takes in what a commit shows. Any success ends the trouble.
CREATE OR REPLACE FUNCTION respool.note_outcomes(_group respool.groups, _member_id bigint, _shares jsonb, _rows jsonb)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF _shares @? '$[*] ? (@.count > 0)' THEN
        DELETE FROM respool.troubles WHERE member_id = _member_id;
    ELSIF _rows @? '$[*] ? (@.was_probe == true)' THEN
        UPDATE respool.troubles SET failed_probes = failed_probes + 1 WHERE member_id = _member_id;
    ELSE
        -- A message that was given up, or is too new, says nothing of a dependency.
        UPDATE respool.troubles SET next_probe_at = clock_timestamp(), probes = greatest(probes - 1, 0)
        WHERE member_id = _member_id AND next_probe_at IS NOT NULL
          AND _rows @? '$[*] ? ((@.state == "dead" && @.failed_lane == null) || @.awaits_version != null)';
        PERFORM respool.note_trouble(_group, _member_id, count(*), array_agg(failed_lane) FILTER (WHERE failed_lane IS NOT NULL))
        FROM jsonb_populate_recordset(NULL::respool.sent_row, _rows) WHERE failed_lane IS NOT NULL OR state = 'waiting';
    END IF;
END
$$;

-- Each probe doubles the wait for the next, up to 10 seconds.
CREATE OR REPLACE FUNCTION respool.note_probe(_member_id bigint) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.troubles SET probes = probes + 1,
        next_probe_at = clock_timestamp() + least(interval '200 ms' * 2 ^ least(probes, 10), '10 seconds')
    WHERE member_id = _member_id
$$;
