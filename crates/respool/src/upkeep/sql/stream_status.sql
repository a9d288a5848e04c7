-- What a reader needs before its first fetch.
CREATE OR REPLACE FUNCTION respool.stream_bounds(_stream text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'stream_id', s.id, 'floor', s.floor, 'head', h.next_id, 'mark_id', h.mark_id,
        'mark_token', h.mark_token, 'readable_from', respool.readable_from(s), 'time', statement_timestamp())
    FROM respool.find_stream(_stream) s, respool.head_of(s.id) h
$$;

-- The standbys that a stream feeds, and the primary that feeds it.
CREATE OR REPLACE FUNCTION respool.mirror_ends(_stream respool.streams, _head bigint)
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

CREATE OR REPLACE FUNCTION respool.stream_status(_stream text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'stream', s.name, 'config', to_jsonb(s), 'earliest', s.floor, 'head', h.next_id,
        'messages', CASE s.kind WHEN 'log' THEN greatest(h.next_id - s.floor, 0) ELSE (
            SELECT sum(respool.count_between(s.id, n::integer - 1, lowest, h.next_id))
            FROM unnest(respool.readable_from(s)) WITH ORDINALITY AS shares (lowest, n)) END,
        'first_time', CASE WHEN s.floor < h.next_id THEN respool.time_of(s, s.floor) END,
        'last_time', CASE WHEN s.floor < h.next_id THEN h.last_time END,
        'duplicates', h.duplicates, 'stranded', respool.only_here(s),
        'left_jobs', respool.count_left_jobs(s.id),
        'disk_bytes', (
            SELECT coalesce(sum(pg_total_relation_size(to_regclass(respool.segment_table(id)))), 0)
            FROM respool.segments WHERE stream_id = s.id),
        'groups', respool.group_names(s.name),
        'role', s.role, 'term', s.term, 'moved_to', s.moved_to, 'replaced_by', s.replaced_by,
        'twin', (SELECT name FROM respool.streams WHERE id = s.twin_id),
        'held_back_by', (
            SELECT to_jsonb(hold) FROM respool.retention_holds(s) hold
            WHERE hold.id < respool.retention_target(s) ORDER BY hold.id LIMIT 1))
        || respool.mirror_ends(s, h.next_id)
    FROM respool.find_stream(_stream) s, respool.head_of(s.id) h
$$;
