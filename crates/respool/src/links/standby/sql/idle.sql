-- What a mirror asks of all its streams at once, so that those which are idle cost it next to nothing.

-- Every stream with its fingerprint, and the uids of the deleted ones. Takes no lock.
-- A fingerprint changes whenever `export_places` would have news, and is NULL if that cannot be told
-- so cheaply. A row's `xmin` stands for all its columns. One statement serves all streams, since
-- starting its subqueries costs more than running them.
CREATE OR REPLACE FUNCTION respool.survey_streams() RETURNS jsonb LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    _shared bigint := hashtextextended(respool.server_identity() || respool.stream_names()::text, 0);
    _streams jsonb[];
BEGIN
    _streams := ARRAY(
        SELECT jsonb_build_object(
            'stream', s.name, 'twin', twin.name,
            'fingerprint', CASE WHEN twin.name IS NULL AND NOT respool.needs_drain(s, head) THEN hashtextextended(concat_ws('/',
                head.seq, head.next_id, s.xmin,
                (SELECT xmin FROM respool.roles WHERE stream_id = s.id),
                (SELECT xmin FROM respool.lineages WHERE stream_id = s.id),
                (SELECT dropped_to + superseded_to FROM respool.key_indexes WHERE s.compact AND stream_id = s.id),
                ARRAY(SELECT xmin::text FROM respool.forks WHERE stream_id = s.id),
                ARRAY(SELECT xmin::text FROM respool.kafka_links WHERE stream_id = s.id),
                ARRAY(SELECT xmin::text FROM respool.ended_imports WHERE stream_id = s.id),
                ARRAY(SELECT xmin::text FROM respool.policies WHERE stream_id = s.id),
                ARRAY(SELECT concat_ws(' ', g.xmin, EXISTS (SELECT FROM respool.members WHERE group_id = g.id), ARRAY(
                          SELECT (SELECT ARRAY[epoch, seq]::text FROM respool.progress WHERE group_id = g.id AND share = n
                                  ORDER BY epoch DESC, seq DESC LIMIT 1)
                          FROM generate_series(0, s.shares - 1) n))
                      FROM respool.groups g WHERE stream_id = s.id)), _shared) END)
        FROM respool.streams s CROSS JOIN respool.head_of(s.id) head
        LEFT JOIN LATERAL (SELECT t.name FROM respool.windows w JOIN respool.streams t ON t.id = w.old_id + w.new_id - s.id
                           WHERE s.is_linked AND s.id IN (w.old_id, w.new_id)) twin ON true
        ORDER BY s.name);
    RETURN jsonb_build_object('at', statement_timestamp(), 'database_id', respool.database_id(),
                              'deleted', ARRAY(SELECT uid FROM respool.deletions), 'streams', _streams);
END
$$;

-- On the standby: `_streams` were unchanged on their primary at `_at`, `_age_ms` ago. Returns those of
-- them that are whole copies of that primary, and so are as recent.
CREATE OR REPLACE FUNCTION respool.confirm_copies(_streams jsonb, _primary_id uuid, _at timestamptz, _age_ms bigint)
RETURNS text[] LANGUAGE sql AS $$
    WITH whole AS MATERIALIZED (
        SELECT s.id, s.name FROM jsonb_array_elements_text(_streams) wanted JOIN respool.streams s ON s.name = wanted
        JOIN respool.roles r ON r.stream_id = s.id JOIN respool.standbys b ON b.stream_id = s.id
        WHERE r.role = 'standby' AND b.primary_id = _primary_id AND b.whole_seq = b.seq AND b.copied_at IS NOT NULL
        FOR NO KEY UPDATE OF b SKIP LOCKED
    ), confirmed AS (
        UPDATE respool.standbys SET copied_at = _at, synced_at = clock_timestamp() - respool.millis(_age_ms)
        WHERE stream_id = ANY (ARRAY(SELECT id FROM whole)) AND copied_at < _at)
    SELECT ARRAY(SELECT name FROM whole)
$$;

-- On the primary: the standby has confirmed `_streams`.
CREATE OR REPLACE FUNCTION respool.note_confirmed(_streams jsonb, _standby_id uuid) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.mirrors SET at = clock_timestamp() WHERE ctid = ANY (ARRAY(
        SELECT m.ctid FROM jsonb_array_elements_text(_streams) wanted JOIN respool.streams s ON s.name = wanted
        JOIN respool.mirrors m ON m.stream_id = s.id AND m.standby_id = _standby_id FOR NO KEY UPDATE OF m SKIP LOCKED))
$$;
