-- Copying what dual publication did not: the old stream's history, and what it missed while the
-- window was closed. Each call does one page, so a crash repeats nothing.

CREATE OR REPLACE FUNCTION respool.has_begun_to_expire(_window respool.windows, _new respool.streams)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _new.floor > _window.start_id OR _new.floor <> coalesce(min(first_id), _new.floor)
    FROM respool.segments WHERE stream_id = _new.id
$$;

-- Copies the appends just before the new stream's oldest, and lowers its floor. Says how many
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
        IF respool.has_begun_to_expire(_window, _new) THEN
            PERFORM respool.lock_window(_stream);
            PERFORM respool.end_backfill(_window);
            RETURN 0; -- the new stream's own retention has begun, so it wants no older history
        END IF;
        _page := respool.appends_before(_old.id, _new.floor);
        _from := (_page[1]).first_id;
        _page := respool.copy_chunks(_window, _old, _new, respool.counted_from(_page, _from), _from, NULL);

        _window := respool.lock_window(_stream);
        IF NOT _window.backfilling THEN
            RETURN 0;
        END IF;
        PERFORM respool.prepend_chunks(_new, _from, _page);
        _new.floor := greatest(_from, _old.floor);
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

-- About a megabyte of whole appends that ends just before `_id`, in id order.
CREATE OR REPLACE FUNCTION respool.appends_before(_stream_id integer, _id bigint)
RETURNS respool.chunks[] LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _table text := respool.segment_holding(_stream_id, _id - 1);
    _page respool.chunks[];
BEGIN
    IF _table IS NOT NULL THEN
        EXECUTE format(
            'WITH newest AS (
                 SELECT first_id, token,
                        sum(greatest(length(body), 64 * cardinality(offsets))) OVER (ORDER BY first_id DESC) AS bytes
                 FROM (SELECT * FROM %1$s WHERE first_id < $1 ORDER BY first_id DESC LIMIT 1024) c
             ), last AS (
                 SELECT first_id, token FROM newest
                 WHERE bytes <= 1 << 20 OR first_id = (SELECT max(first_id) FROM newest) ORDER BY first_id LIMIT 1)
             SELECT array_agg(ROW(c.*)::respool.chunks ORDER BY c.first_id) FROM %1$s c
             WHERE c.first_id < $1 AND c.first_id > coalesce((
                 SELECT b.first_id FROM %1$s b
                 WHERE b.first_id < (SELECT first_id FROM last) AND b.token <> (SELECT token FROM last)
                 ORDER BY b.first_id DESC LIMIT 1), 0)', _table)
        INTO _page USING _id;
    END IF;
    RETURN _page;
END
$$;

-- Stored chunks as `write_chunks` takes them.
CREATE OR REPLACE FUNCTION respool.counted_from(_chunks respool.chunks[], _first_id bigint)
RETURNS respool.chunks[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(
        SELECT respool.new_chunk(
            _share => share, _first_id => first_id - _first_id, _offsets => offsets,
            _time => time, _times => times, _body => body)
        FROM unnest(_chunks) ORDER BY first_id)
$$;

-- Stores one append that ends just before the stream's oldest. Needs the stream lock.
-- Only differences between running counts matter, so these simply go below zero.
CREATE OR REPLACE FUNCTION respool.prepend_chunks(_stream respool.streams, _first_id bigint, _chunks respool.chunks[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _oldest respool.segments;
    _start respool.heads := respool.head_of(_stream.id);
    _table text;
BEGIN
    SELECT * INTO _oldest FROM respool.segments WHERE stream_id = _stream.id ORDER BY first_id LIMIT 1;
    _start.next_id := _first_id;
    _start.bytes := coalesce(_oldest.bytes, _start.bytes) - (SELECT sum(length(body)) FROM unnest(_chunks));
    _start.counts := ARRAY(
        SELECT total - (SELECT coalesce(sum(cardinality(offsets)), 0) FROM unnest(_chunks) WHERE share = n - 1)
        FROM unnest(coalesce(_oldest.counts, _start.counts)) WITH ORDINALITY AS shares (total, n) ORDER BY n);
    IF _oldest.bytes < 0 AND _oldest.bytes / (256 << 20) = _start.bytes / (256 << 20) THEN
        UPDATE respool.segments SET first_id = _first_id, counts = _start.counts, bytes = _start.bytes
        WHERE id = _oldest.id;
        _table := respool.segment_table(_oldest.id);
    ELSE
        _table := respool.make_segment(_start, false);
    END IF;
    PERFORM respool.insert_chunks(_table, _start, _chunks);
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
    _page respool.chunks[] := ARRAY(
        SELECT respool.new_chunk(
            _share => share, _first_id => first_id, _offsets => offsets,
            _time => first_time, _times => times, _body => body)
        FROM respool.export_chunks(_from.id, _head.next_id, _head.next_id, 1 << 20, NULL, NULL));
    -- Levelling merges appends, so the head may lie inside one of the other stream's.
    _begun respool.chunks[] := ARRAY(
        SELECT c FROM respool.chunks_in(_from, respool.span(_head.next_id, _head.next_id + 1)) c
        WHERE c.first_id < _head.next_id);
BEGIN
    _page := CASE WHEN cardinality(_begun) = 0 THEN respool.counted_from(_page, _head.next_id)
        ELSE respool.cut_chunks(ARRAY(
            SELECT m FROM unnest(respool.messages_of(_begun || _page, _head.next_id)) m WHERE m.n >= 0)) END;
    IF cardinality(_page) = 0 THEN
        PERFORM respool.fail('damaged', format('stream "%s" lacks message %s', _from.name, _head.next_id),
            'Restore it from a backup.');
    END IF;
    RETURN respool.save_head(respool.write_chunks(_to, _head, respool.copy_chunks(
        _window, _from, _to, _page, _head.next_id, NULL)), NULL);
END
$$;
