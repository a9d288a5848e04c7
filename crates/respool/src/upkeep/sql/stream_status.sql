CREATE OR REPLACE FUNCTION respool.stream_status(_stream text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'stream', s.name, 'config', to_jsonb(s), 'earliest', s.floor, 'head', h.next_id,
        'messages', respool.readable_count(s),
        'first_time', CASE WHEN s.floor < h.next_id THEN respool.time_of(s, s.floor) END,
        'last_time', CASE WHEN s.floor < h.next_id THEN h.last_time END,
        'duplicates', h.duplicates, 'left_jobs', respool.count_left_jobs(s.id),
        'disk_bytes', respool.disk_bytes(s.id),
        'groups', respool.group_names(s.name), 'delayed', respool.count_waiting(s.id),
        'held_back_by', (
            SELECT cause FROM (
                SELECT id, to_jsonb(firm), 1 FROM respool.firm_holds(s.id) firm
                UNION ALL
                SELECT id, to_jsonb(other), 2 FROM respool.retention_holds(s) other) AS hold (id, cause, precedence)
            WHERE hold.id < respool.retention_target(s, hold.id + 1) ORDER BY hold.id, precedence LIMIT 1))
        || respool.describe_links(s.id, h.next_id)
    FROM respool.find_stream(_stream) s, respool.head_of(s.id) h
$$;
CALL respool.allow('stream_status', '{consumer}');
