-- Retention: what holds it back?

-- The two streams of a window must keep the same messages, and an old primary those that it may have to give.
CREATE OR REPLACE FUNCTION respool.may_compact(_stream_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT role = 'primary' AND twin_id IS NULL AND noticed_change IS NULL FROM respool.copy_by_id(_stream_id)
$$;

-- The oldest id that each mirror and export has not copied.
CREATE OR REPLACE FUNCTION respool.link_holds(_stream_id integer)
RETURNS TABLE (mirror text, topic text, id bigint) LANGUAGE sql STABLE AS $$
    SELECT standby, NULL, copied_to FROM respool.mirrors WHERE stream_id = _stream_id
    UNION ALL
    SELECT NULL, topic, end_id FROM respool.kafka_links WHERE stream_id = _stream_id AND direction = 'export'
$$;

-- Where the history begins that a backfill owes to a group; NULL if it owes none.
CREATE OR REPLACE FUNCTION respool.owed_history_from(_group respool.groups) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT begun_at FROM respool.replacements WHERE stream_id = _group.stream_id AND respool.awaits_history(_group)
$$;

-- Nothing holds back a standby with a retention of its own, or a former primary that is spent.
CREATE OR REPLACE FUNCTION respool.ignores_holds(_stream_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT CASE role WHEN 'primary' THEN false WHEN 'standby' THEN own_retention
                ELSE respool.is_spent(respool.copy_by_id(_stream_id)) END
    FROM respool.roles WHERE stream_id = _stream_id
$$;

-- The ids that the floor must not pass, whatever the settings allow, each with its reason in words.
CREATE OR REPLACE FUNCTION respool.firm_holds(_stream_id integer)
RETURNS TABLE (id bigint, reason text) LANGUAGE sql STABLE AS $$
    SELECT hold.* FROM respool.copy_by_id(_stream_id) c, respool.window_of(c.id) w, LATERAL (VALUES
        (CASE WHEN c.role IN ('sealed', 'former') AND NOT respool.is_spent(c) THEN c.floor END,
         'a recovery or a failback, as this was the primary'),
        -- It needs both floors to stand still.
        (CASE WHEN w.backfilling THEN c.floor END, 'a backfill'),
        -- A reopening needs what the old stream has missed.
        (CASE WHEN w.mode = 'paired' AND w.state = 'closed' AND w.new_id = c.id
               AND statement_timestamp() < respool.quiet_until(w) THEN (respool.head_of(w.old_id)).next_id END,
         'the quiet period of a cut-over, in which it can be reopened'),
        -- A queue's failback copies from the fork on, and no mirror holds that until the old primary is back.
        ((SELECT min(cut_id) FROM respool.forks f
          WHERE c.kind = 'queue' AND c.role = 'primary' AND NOT (c.stream).allow_drop_past_committed
            AND f.stream_id = c.id AND f.kind <> 'replica' AND cut_id >= c.floor
            AND at > statement_timestamp() - respool.millis((c.stream).undo_window_ms)
            AND NOT EXISTS (SELECT FROM respool.mirrors WHERE stream_id = c.id)),
         'a failback, until the undo window ends'),
        -- A group can be rewound to whatever the primary retains, and must find that here too.
        (CASE WHEN c.role = 'standby' AND NOT c.own_retention
              THEN coalesce((SELECT primary_floor FROM respool.standbys WHERE stream_id = c.id), c.floor) END,
         'its primary')) AS hold (id, reason)
    WHERE hold.id IS NOT NULL
$$;

-- Deletes a bounded amount of old bookkeeping, and never waits. Says whether there may be more.
CREATE OR REPLACE FUNCTION respool.prune_links() RETURNS boolean LANGUAGE sql AS $$
    DELETE FROM respool.uses WHERE ctid = ANY (ARRAY(
        SELECT u.ctid FROM respool.uses u WHERE at < (
            SELECT max(at) FROM respool.uses WHERE (stream_id, kind, who) = (u.stream_id, u.kind, u.who))
        LIMIT 10000 FOR UPDATE SKIP LOCKED));
    -- A conversion's error may quote the payload.
    UPDATE respool.rejects SET error = '(erased)' WHERE ctid = ANY (ARRAY(
        SELECT r.ctid FROM respool.windows w JOIN respool.streams s ON s.id IN (w.old_id, w.new_id), LATERAL (
            SELECT ctid FROM respool.rejects WHERE stream_id = s.id AND id < s.floor AND error <> '(erased)'
            FOR UPDATE SKIP LOCKED) r LIMIT 100000));
    SELECT bool_or(has_more) FROM (VALUES (respool.erase_stranded()), (respool.erase_released_rows()), (respool.prune_maps())) AS steps (has_more);
$$;
