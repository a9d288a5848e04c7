-- A stream's delayed messages and schedules go to the one that takes its place: each when it is due, and the
-- rest when the window ends.

-- Hands over a page of those that `_from_id` has due by `_until`, converted, and says whether there were any.
-- Needs the lock of both streams.
CREATE OR REPLACE FUNCTION respool.hand_delays_over(_window respool.windows, _from_id integer, _until timestamptz)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _to respool.streams := respool.stream_by_id(_window.old_id + _window.new_id - _from_id);
    _rows respool.delayed[] := respool.due_delays(_from_id, _until);
BEGIN
    -- The other may have one already, if a mirror copied only one side of this.
    PERFORM respool.put_delayed(_to.id, ARRAY(
        SELECT ROW(NULL, r.uid, NULL, r.due_at, r.time, r.key, r.idempotency_key, nullif(u.headers::text, '{}'), u.label, u.payload, r.schedule)::respool.delayed
        FROM unnest(respool.copy_messages(_window, respool.stream_by_id(_from_id), _to, ARRAY(
                 SELECT ROW(ordinality, 0, time, respool.pack_texts(key, NULL, headers, label, payload))::respool.message
                 FROM unnest(_rows) WITH ORDINALITY), NULL)) c
             JOIN unnest(_rows) WITH ORDINALITY r ON r.ordinality = c.n, respool.unpack(c.record) u
        WHERE NOT EXISTS (SELECT FROM respool.delayed WHERE stream_id = _to.id AND uid = r.uid) ORDER BY c.n));
    PERFORM respool.end_delays(_from_id, ARRAY(SELECT uid FROM unnest(_rows)));
    PERFORM respool.save_head(respool.with_next_due(respool.head_of(_from_id)), NULL);
    RETURN _rows <> '{}';
END
$$;

-- A page of that ahead of a retirement, so that producers never wait for all of it. Takes the lock of both streams.
CREATE OR REPLACE FUNCTION respool.hand_delays_to_new(_stream text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _window respool.windows := respool.lock_window(_stream);
BEGIN
    RETURN CASE WHEN _window.state = 'closed' AND _window.mode <> 'unpaired'
                THEN respool.hand_delays_over(_window, _window.old_id, 'infinity') ELSE false END;
END
$$;
