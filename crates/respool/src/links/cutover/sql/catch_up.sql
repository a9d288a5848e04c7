-- Copying what dual publication did not: the old stream's history, and what it missed while the
-- window was closed. Each call does one page, so a crash repeats nothing.

CREATE OR REPLACE FUNCTION respool.has_begun_to_expire(_new_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT (floor > begun_at) IS TRUE FROM respool.copies WHERE id = _new_id
$$;

-- Copies the messages just before the new stream's oldest, and lowers its floor. Says how many
-- messages are left. Converts without a lock, and takes the streams' only to publish the page.
CREATE OR REPLACE FUNCTION respool.backfill(_stream text) RETURNS bigint LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _window respool.windows;
    _old respool.streams;
    _new respool.streams;
    _page respool.chunks[];
    _from bigint;
BEGIN
    PERFORM pg_advisory_xact_lock('respool.windows'::regclass::oid::integer, hashtext(_stream));
    _window := respool.find_window(_stream);
    _old := respool.stream_by_id(_window.old_id);
    _new := respool.stream_by_id(_window.new_id);
    IF _window.backfilling AND _old.floor < _new.floor THEN
        IF respool.has_begun_to_expire(_new.id) THEN
            PERFORM respool.lock_window(_stream);
            PERFORM respool.end_backfill(_window);
            RETURN 0; -- the new stream's own retention has begun, so it wants no older history
        END IF;
        _from := respool.page_start(_old, _new.floor);
        _page := respool.copy_chunks(_window, _old, _new, respool.page_of(_old.id, _from, _new.floor), _from, NULL);

        _window := respool.lock_window(_stream);
        IF NOT _window.backfilling THEN
            RETURN 0;
        END IF;
        PERFORM respool.prepend_chunks(_new, _from, _page);
        _new.floor := _from;
        PERFORM respool.begin_at(_new.id, _new.floor, CASE WHEN _new.floor = _old.floor THEN _old.expired_time
                                                        ELSE respool.time_of(_old, _from - 1) END);
    END IF;
    IF _window.backfilling AND _new.floor <= _old.floor THEN
        PERFORM respool.lock_window(_stream);
        PERFORM respool.end_backfill(_window);
    END IF;
    RETURN CASE WHEN _window.backfilling THEN greatest(_new.floor - _old.floor, 0) ELSE 0 END;
END
$$;

-- The messages from `_from` up to `_to`, as `write_chunks` takes them.
CREATE OR REPLACE FUNCTION respool.page_of(_stream_id integer, _from bigint, _to bigint)
RETURNS respool.chunks[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT respool.new_chunk(
            _share => c.share, _first_id => c.first_id - _from, _offsets => c.offsets,
            _time => c.time, _times => c.times, _body => c.body, _labels => c.labels)
        FROM respool.chunks_between(_stream_id, _from, _to) stored, respool.sound(stored) c ORDER BY c.first_id)
$$;

-- Stores one append that ends just before the stream's oldest. Needs the stream lock.
-- Only differences between running counts matter, so these simply go below zero.
CREATE OR REPLACE FUNCTION respool.prepend_chunks(_stream respool.streams, _first_id bigint, _chunks respool.chunks[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _storage respool.storage := respool.lock_storage(_stream.id);
    _start respool.heads := respool.head_of(_stream.id);
BEGIN
    PERFORM respool.remove_span(_storage, _storage.stored_from, _stream.floor);
    _start.next_id := _first_id;
    _start.counts := ARRAY(
        SELECT total - (SELECT coalesce(sum(cardinality(offsets)), 0) FROM unnest(_chunks) WHERE share = n - 1)
        FROM unnest(respool.counts_below(_stream, _stream.floor)) WITH ORDINALITY AS shares (total, n) ORDER BY n);
    PERFORM respool.write_chunks(_start, _chunks);
    UPDATE respool.storage SET
        stored_from = _first_id, counts = _start.counts, packed_to = greatest(packed_to, _stream.floor),
        bytes = bytes + respool.size_between(_stream.id, _first_id, _stream.floor)
    WHERE stream_id = _stream.id;
END
$$;

-- Gives the old stream the next appends that it has missed, and opens the window once it has all.
-- Says how many messages are left. Takes the lock of both streams.
CREATE OR REPLACE FUNCTION respool.reopen(_stream text) RETURNS bigint LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _window respool.windows := respool.lock_window(_stream);
    _old respool.copies := respool.copy_by_id(_window.old_id);
    _new respool.copies := respool.copy_by_id(_window.new_id);
    _head respool.heads := respool.head_of(_old.id);
    _goal bigint := (respool.head_of(_new.id)).next_id;
BEGIN
    IF _window.state <> 'closed' THEN
        PERFORM respool.seal_window(_stream, 'open', false, 0);
        RETURN 0;
    END IF;
    IF _window.mode = 'paired' AND _head.next_id < _goal THEN
        IF _head.next_id < _new.floor THEN
            PERFORM respool.fail_window(format('what "%s" has missed has expired in "%s"', _stream, _new.name),
                'It cannot be reopened.');
        END IF;
        _head := respool.level(_window, _new.stream, _old.stream);
        IF _head.next_id < _goal THEN
            RETURN _goal - _head.next_id;
        END IF;
    END IF;
    -- What the new stream kept or recovered at a failover is now here too.
    UPDATE respool.forks o SET recovered_to = greatest(o.recovered_to, n.recovered_to) FROM respool.forks n
    WHERE _window.mode = 'paired' AND o.stream_id = _old.id AND n.stream_id = _new.id
      AND _old.term - o.term = _new.term - n.term AND n.fork_id >= _window.start_id;
    UPDATE respool.windows SET state = 'open', closed_at = NULL, quiet_ms = NULL WHERE old_id = _old.id;
    UPDATE respool.replacements SET replaced_by = NULL WHERE stream_id = _old.id;
    RETURN 0;
END
$$;

-- Appends to `_to` the next megabyte of what `_from` is ahead by, and returns its new head.
-- Needs the lock of both.
CREATE OR REPLACE FUNCTION respool.level(_window respool.windows, _from respool.streams, _to respool.streams)
RETURNS respool.heads LANGUAGE plpgsql AS $$
DECLARE
    _head respool.heads := respool.head_of(_to.id);
    _end bigint := respool.page_end(_from.id, _head.next_id, 1 << 20, 512);
BEGIN
    RETURN respool.save_head(respool.write_chunks(_head, respool.copy_chunks(
        _window, _from, _to, respool.page_of(_from.id, _head.next_id, _end), _head.next_id, NULL)), NULL);
END
$$;
