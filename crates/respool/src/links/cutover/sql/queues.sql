-- A key's order across two queues: the one that takes the other's producers waits for what is left there.

-- Whether a queue has a job with a key that is neither done nor dead. With more than 256 unread, one is assumed.
CREATE OR REPLACE FUNCTION respool.has_keyed_work(_queue respool.streams) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    _head bigint := (respool.head_of(_queue.id)).next_id;
BEGIN
    IF respool.readable_count(_queue) > 256 THEN
        RETURN true;
    END IF;
    RETURN EXISTS (
        SELECT FROM respool.groups g JOIN respool.deliveries d ON d.group_id = g.id
        WHERE g.stream_id = _queue.id AND respool.is_pending_row(d.state, d.closed_by) AND respool.key_of(d.record) IS NOT NULL
    ) OR EXISTS (
        SELECT FROM respool.left_jobs
        WHERE stream_id = _queue.id AND state IN ('waiting', 'retrying') AND respool.key_of(record) IS NOT NULL
    ) OR EXISTS (
        SELECT FROM (
            SELECT array_agg(id) AS ids, array_agg(n::integer - 1) AS shares
            FROM unnest(respool.readable_from(_queue), respool.finished_ahead(_queue)) WITH ORDINALITY AS shares (lowest, finished, n),
                 unnest(respool.span(lowest, _head) - finished) unread,
                 unnest(respool.visible_ids(_queue.id, n::integer - 1, lower(unread), upper(unread), NULL, 256)) id) unread,
            respool.records(_queue, unread.ids, unread.shares, NULL) r
        WHERE respool.key_of(r.record) IS NOT NULL);
END
$$;

-- The queue whose jobs come before those of `_stream_id`: a window's old one, or the new one after an abort.
CREATE OR REPLACE FUNCTION respool.queue_before(_stream_id integer) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    _own respool.streams := respool.stream_by_id(_stream_id);
    _other_id integer;
BEGIN
    IF _own.kind <> 'queue' THEN
        RETURN NULL;
    END IF;
    FOR _other_id IN
        SELECT old_id FROM respool.windows WHERE new_id = _own.id
        UNION ALL
        SELECT stream_id FROM respool.replacements
        WHERE replaced_by = _own.name AND NOT EXISTS (SELECT FROM respool.windows WHERE new_id = stream_id)
    LOOP
        IF respool.has_keyed_work(respool.stream_by_id(_other_id)) THEN
            RETURN (respool.stream_by_id(_other_id)).name;
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;

-- The groups that have to let go while a stream takes another's producers. A share's holder would
-- otherwise run their messages before it hears that it has to wait.
CREATE OR REPLACE FUNCTION respool.groups_to_hold_back(_stream text) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT g.name FROM respool.find_stream(_stream) s JOIN respool.groups g ON g.stream_id = s.id
        WHERE s.kind = 'queue' AND g.settings ->> 'ordering' <> 'none')
$$;
