-- Delays: who fires them, and where?

-- `next_firing` for a linked stream. Only a primary fires.
CREATE OR REPLACE FUNCTION respool.next_linked_firing(_stream_id integer) RETURNS timestamptz LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT nullif(min((respool.head_of(id)).next_due), 'infinity')
            FROM unnest(respool.streams_of_window(_stream_id)) id
            HAVING bool_and((SELECT role = 'primary' FROM respool.roles WHERE stream_id = id)) AND current_setting('transaction_read_only') = 'off');
END
$$;

-- Hands what is due by `_now` to the stream that has replaced this one, if there is one. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.passes_delays_on(_stream_id integer, _now timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _window respool.windows := respool.window_of(_stream_id);
BEGIN
    IF (_window.old_id = _stream_id AND _window.state = 'closed' AND _window.mode <> 'unpaired') IS NOT TRUE THEN
        RETURN false;
    END IF;
    PERFORM respool.hand_delays_over(_window, _stream_id, _now);
    RETURN true;
END
$$;

-- Whether a recovery or a mirror may still need the rows that ended at `_time`.
CREATE OR REPLACE FUNCTION respool.keeps_ended_delays(_stream_id integer, _time timestamptz) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM respool.roles WHERE stream_id = _stream_id AND role IN ('sealed', 'former'))
        OR EXISTS (SELECT FROM respool.forks f WHERE stream_id = _stream_id AND respool.awaits_recovery(f) AND at < _time)
        OR EXISTS (SELECT FROM respool.noticed_forks WHERE stream_id = _stream_id AND at < _time)
        OR EXISTS (SELECT FROM respool.mirrors WHERE stream_id = _stream_id AND at < _time + interval '1 hour')
$$;
