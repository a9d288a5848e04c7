-- What links add to a stream's status and to a checkup. Nothing here locks or writes.

CREATE OR REPLACE FUNCTION respool.describe_links(_stream_id integer, _head bigint)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT respool.mirror_ends(c, _head) || jsonb_build_object(
        'role', role, 'term', term, 'moved_to', moved_to, 'replaced_by', replaced_by,
        'twin', (SELECT name FROM respool.streams WHERE id = c.twin_id), 'stranded', respool.only_here(c),
        'kafka', respool.describe_kafka_links(_stream_id, _head))
    FROM respool.copy_by_id(_stream_id) c
$$;

CREATE OR REPLACE FUNCTION respool.link_vitals(_stream_id integer, _head bigint)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    _copy respool.copies := respool.copy_by_id(_stream_id);
    _change text := CASE WHEN _copy.role = 'primary' THEN respool.lineage_change(_stream_id) END;
BEGIN
    RETURN respool.mirror_ends(_copy, _head) || jsonb_build_object(
        'role', _copy.role, 'policy', respool.policy_of(_stream_id, ''),
        'undecided_fork', CASE WHEN respool.is_fork(_copy.stream, _change) THEN _change
                               WHEN _copy.role = 'primary' THEN _copy.noticed_change END,
        'is_promoted_replica', EXISTS (
            SELECT FROM respool.forks WHERE stream_id = _stream_id AND term = _copy.term AND kind = 'replica'),
        'losses', ARRAY(
            SELECT jsonb_build_object('at', f.at, 'unrecovered', known - least(known, recovered_to - fork_id))
            FROM respool.forks f LEFT JOIN respool.set_asides a USING (stream_id, term),
                 greatest(stranded, (a.report ->> 'stranded')::bigint) known
            WHERE stream_id = _stream_id AND respool.awaits_recovery(f) ORDER BY term),
        'only_here', respool.only_here(_copy), 'kafka', respool.describe_kafka_links(_stream_id, _head),
        'window', (
            SELECT respool.window_status(_copy.name, _recent_ms => 60000) FROM respool.windows
            WHERE old_id = _stream_id AND _copy.role = 'primary'));
END
$$;

CREATE OR REPLACE FUNCTION respool.group_link_vitals(_group respool.groups)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    _copy respool.copies := respool.copy_by_id(_group.stream_id);
    _change text := CASE WHEN _copy.role = 'primary' AND _group.settings ->> 'effects' = 'one-way'
                          AND _group.external IS NULL THEN respool.lineage_change(_copy.id) END;
BEGIN
    RETURN jsonb_build_object(
        'policy', respool.policy_of(_copy.id, _group.name), 'awaits_queue', respool.awaited_queue(_group),
        'is_overtaken', _copy.role = 'standby' AND EXISTS (
            SELECT FROM respool.leases WHERE group_id = _group.id
              AND respool.position_of(group_id, share) <= _copy.expired_ids[share + 1]),
        -- Also at a fork that nobody has noticed yet.
        'awaits_failover', _group.awaits_failover
            OR (_change IS NOT NULL AND NOT respool.is_lossless(_copy.id, _group.name, _change)));
END
$$;

-- The standbys that a stream feeds, and the primary that feeds it.
CREATE OR REPLACE FUNCTION respool.mirror_ends(_stream respool.copies, _head bigint)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'mirrors', ARRAY(
            SELECT jsonb_build_object(
                'database', standby, 'lag', greatest(_head - copied_to, 0), 'last_seen', at)
            FROM respool.mirrors WHERE stream_id = _stream.id AND _stream.role <> 'former' ORDER BY standby),
        'mirrored_from', (
            SELECT jsonb_build_object(
                'database', "primary", 'lag', greatest(primary_head - _head, 0), 'last_seen', synced_at)
            FROM respool.standbys WHERE stream_id = _stream.id AND _stream.role = 'standby'))
$$;
