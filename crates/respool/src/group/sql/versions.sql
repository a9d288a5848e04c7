-- Messages whose payload version is newer than their member knows. Each is put off like one that a handler
-- has delayed, with `awaits_version` on its row, until a member comes that knows it.

CREATE OR REPLACE FUNCTION respool.knows_version(_group_id integer, _version integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM respool.members WHERE group_id = _group_id AND NOT is_leaving AND coalesce(max_version >= _version, true))
$$;

-- Makes those due that were put off for want of a member with `_max_version`. Needs the group's lock.
CREATE OR REPLACE FUNCTION respool.wake_versions(_group_id integer, _max_version integer, _is_new boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _most integer := coalesce(_max_version, 2147483647);
    _soon timestamptz := clock_timestamp() + interval '1 second';
BEGIN
    -- An older member may be committing some right now, with no knowledge of the new one.
    IF EXISTS (SELECT FROM respool.deliveries WHERE group_id = _group_id AND awaits_version <= _most AND due_at > _soon)
        OR (_is_new AND EXISTS (SELECT FROM respool.members WHERE group_id = _group_id AND max_version < _most))
    THEN
        -- A commit locks its leases before its rows.
        PERFORM respool.lock_jobs(_group_id);
        PERFORM FROM respool.leases WHERE group_id = _group_id ORDER BY share FOR UPDATE;
        UPDATE respool.deliveries SET due_at = NULL WHERE group_id = _group_id AND awaits_version <= _most AND due_at > _soon;
        IF FOUND THEN
            PERFORM respool.unblock_rows(_group_id);
            UPDATE respool.groups SET generation = generation + 1 WHERE id = _group_id;
        END IF;
    END IF;
END
$$;

-- Each retained payload version, and the groups that have yet to handle some of it. A message with none
-- counts as version 1. It reads every chunk's labels, and no body.
CREATE OR REPLACE FUNCTION respool.stream_versions(_stream text) RETURNS jsonb LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _log respool.streams := respool.find_stream(_stream);
    _head bigint := (respool.head_of(_log.id)).next_id;
BEGIN
    RETURN (
        WITH owed AS (
            SELECT g.name, v.version, v.count
            FROM respool.groups g JOIN respool.leases l ON l.group_id = g.id, respool.position_of(g.id, l.share) stands,
                 respool.count_versions(_log.id, l.share, respool.span(stands, _head) - respool.passed_of(l)
                     - respool.row_ids(g.id, l.share, stands, 'waiting', 'retrying', 'dead', 'discarded'), respool.filter_of_group(g)) v
            WHERE g.stream_id = _log.id AND respool.lives_here(g)
            UNION ALL
            SELECT g.name, coalesce(respool.version_in(respool.label_of(d.record)), 1), 1
            FROM respool.groups g JOIN respool.deliveries d ON d.group_id = g.id
            WHERE g.stream_id = _log.id AND respool.lives_here(g) AND d.record IS NOT NULL AND (d.closed_by IS NULL OR d.held_at IS NOT NULL)
        ), by_group AS (
            SELECT version, jsonb_object_agg(name, count) AS groups
            FROM (SELECT version, name, sum(count) AS count FROM owed GROUP BY version, name) sums GROUP BY version
        ), retained AS (
            SELECT version, sum(count) AS messages
            FROM unnest(respool.readable_from(_log)) WITH ORDINALITY AS shares (lowest, n),
                 respool.count_versions(_log.id, n::integer - 1, respool.span(lowest, _head), NULL)
            GROUP BY version
        ), later AS (
            SELECT coalesce(respool.version_in(label), 1) AS version, count(*) AS delayed FROM respool.delayed
            WHERE stream_id = _log.id AND due_at IS NOT NULL GROUP BY 1)
        SELECT coalesce(jsonb_agg(jsonb_build_object(
            'version', version, 'messages', coalesce(messages, 0), 'delayed', coalesce(delayed, 0),
            'unhandled', coalesce(groups, '{}')) ORDER BY version), '[]')
        FROM retained FULL JOIN by_group USING (version) FULL JOIN later USING (version));
END
$$;
CALL respool.allow('stream_versions', '{consumer}');
