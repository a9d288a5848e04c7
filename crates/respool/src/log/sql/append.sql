-- Appends one batch that the client has already packed, after whatever waits in the inbox.
-- Takes the stream lock, and commits before it answers.
--
-- Chunk N belongs to share `_shares[N]`, begins with message `_starts[N]` of the batch, and owns
-- `_offsets` up to `_ends[N]`. If any idempotency key is a duplicate, nothing is appended and
-- `_duplicates` says which; the client sends the rest again, with their number as `_dropped`.
-- The batch's delayed messages come as `_delays`, and `_duplicate_delays` says which of those were dropped.
CREATE OR REPLACE PROCEDURE respool.append(
    _name text, _revision text, _request bigint,
    _shares integer[], _starts integer[], _ends integer[], _offsets integer[], _bodies bytea[], _digests bytea[],
    _labels text[], _keys text[], _dropped integer, _delays text,
    OUT _first_id bigint, OUT _duplicates integer[], OUT _duplicate_delays integer[], OUT _waited_seconds float8)
LANGUAGE plpgsql AS $$
DECLARE
    _step record;
BEGIN
    IF NOT respool.may('producer') THEN
        PERFORM respool.fail_grant('producer');
    END IF;
    LOOP
        CALL respool.begin_own_transaction();
        _step := respool.append_step(
            _name, _revision, _request, _shares, _starts, _ends, _offsets, _bodies, _digests, _labels, _keys, _dropped, _delays);
        EXIT WHEN _step._stream_id IS NOT NULL;
    END LOOP;
    _first_id := _step._first_id;
    _duplicates := _step._duplicates;
    _duplicate_delays := _step._duplicate_delays;
    _waited_seconds := _step._waited_seconds;
    COMMIT;
    PERFORM respool.announce(_step._stream_id);
END
$$;

-- One transaction of `append`: a piece of the inbox and, if that was the last, the batch. Only
-- then does it give `_stream_id`. Definer rights, since a producer may not see what it drains.
CREATE OR REPLACE FUNCTION respool.append_step(
    _name text, _revision text, _request bigint,
    _shares integer[], _starts integer[], _ends integer[], _offsets integer[], _bodies bytea[], _digests bytea[],
    _labels text[], _keys text[], _dropped integer, _delays text,
    OUT _stream_id integer, OUT _first_id bigint, OUT _duplicates integer[], OUT _duplicate_delays integer[],
    OUT _waited_seconds float8)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _time timestamptz := clock_timestamp();
    _stream respool.streams;
    _drained record;
    _head respool.heads;
    _own integer[];
    _chunks respool.chunks[];
BEGIN
    PERFORM respool.require_closed_definers();
    _stream := respool.lock_stream(_name);
    _waited_seconds := date_part('epoch', clock_timestamp() - _time);
    _drained := respool.drain_piece(_stream);
    IF NOT _drained._complete THEN
        RETURN;
    END IF;
    _stream_id := _stream.id;
    _head := _drained._head;

    IF _stream.is_linked THEN
        PERFORM respool.note_write(_stream.id, respool.admit_write(_stream.id));
    END IF;
    IF _stream.revision::text <> _revision THEN
        PERFORM respool.fail_changed(_name);
    END IF;
    IF EXISTS (SELECT FROM respool.voided_requests
               WHERE stream_id = _stream.id AND request = _request) THEN
        PERFORM respool.fail('unavailable', 'the producer has given this batch up', 'Produce again.');
    END IF;
    IF _keys IS NOT NULL THEN
        _duplicates := nullif(respool.find_duplicates(_stream, _keys), '{}');
    END IF;

    IF _duplicates IS NULL THEN
        _first_id := _head.next_id;
        _time := greatest(_head.last_time, clock_timestamp());
        IF cardinality(_shares) > 0 THEN
            FOR _n IN 1..cardinality(_shares) LOOP
                -- In a variable, or the call would not be inlined.
                _own := _offsets[coalesce(_ends[_n - 1], 0) + 1 : _ends[_n]];
                _chunks[_n] := respool.new_chunk(
                    _share => _shares[_n], _first_id => _starts[_n], _time => _time, _offsets => _own,
                    _body => CASE WHEN _stream.is_linked THEN _bodies[_n] END, _labels => respool.sent_labels(_labels[_n]));
            END LOOP;
            _head := respool.append_chunks(_stream, _head, _chunks, _bodies, _digests);
        END IF;
        IF _keys IS NOT NULL THEN
            PERFORM respool.remember_keys(_stream, _keys);
        END IF;
        -- 0 for none: a queue that is being replaced passes its messages on.
        _first_id := CASE WHEN _head.next_id > _first_id THEN _first_id ELSE 0 END;
        _head.duplicates := _head.duplicates + _dropped;
        _head := respool.save_head(_head, _request);
        IF _delays IS NOT NULL THEN
            _duplicate_delays := respool.store_delays(_stream, ARRAY(SELECT d FROM respool.sent_delays(_stream, _delays::json) d));
            UPDATE respool.heads SET duplicate_delays = _duplicate_delays
            WHERE stream_id = _stream.id AND seq = _head.seq AND _duplicate_delays <> '{}';
        END IF;
    END IF;
END
$$;
CALL respool.allow('append_step', '{producer, operator}');

CREATE OR REPLACE FUNCTION respool.fail_changed(_stream text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('stream_changed',
        format('the settings of stream "%s" have changed', _stream), 'Produce again.')
$$;

-- What a producer does in place of `append` while the stream lock is crowded. It holds no more than
-- a caller's transaction does, so it needs no procedure around it.
CREATE OR REPLACE FUNCTION respool.enqueue(
    _name text, _revision text, _request bigint, _keys text[], _headers text[], _labels bytea[], _payloads bytea[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = local;
    END IF;
    IF current_setting('client_min_messages') = 'error' THEN
        SET LOCAL client_min_messages = warning;
    END IF;
    -- As in `produce_bytes`.
    IF cardinality(_payloads) = 1 AND respool.enter_inbox_quickly(_name) THEN
        INSERT INTO respool.inbox (stream_id, key, headers, label, payload, request)
        SELECT id, _keys[1], _headers[1], _labels[1], _payloads[1], _request FROM respool.streams
        WHERE name = _name AND NOT is_linked AND revision = _revision::uuid;
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    DECLARE
        _entry record := respool.enter_inbox(_name);
        _stream respool.streams := _entry._found;
    BEGIN
        IF _stream.revision::text <> _revision THEN
            PERFORM respool.fail_changed(_name);
        END IF;
        FOR _n IN 1..cardinality(_payloads) LOOP
            INSERT INTO respool.inbox (stream_id, key, headers, label, payload, writer, request)
            VALUES (_stream.id, _keys[_n], _headers[_n], _labels[_n], _payloads[_n], _entry._writer, _request);
        END LOOP;
    END;
END
$$;

-- After a lost connection: the `first_id` of the append named `_request`, or 0 if it has none to tell,
-- and its `duplicate_delays`. NULL if it did not happen. Then it never will: the stream lock waits out
-- an append still running, and a drain drops what is enqueued late. The lock is also a write, so the
-- answer waits until the synchronous standbys have what it tells of.
CREATE OR REPLACE FUNCTION respool.resolve_append(_stream text, _request bigint)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _stream_id integer := (respool.lock_stream(_stream)).id;
    _first_id bigint;
    _duplicate_delays integer[];
BEGIN
    -- Asked again, it must give the same answer, even if the rows have arrived since.
    IF EXISTS (SELECT FROM respool.voided_requests WHERE stream_id = _stream_id AND request = _request) THEN
        RETURN NULL;
    END IF;
    SELECT CASE WHEN request = _request AND NOT respool.passes_messages_on(_stream_id)
                THEN coalesce(mark_id, 0) ELSE 0 END,
           CASE WHEN request = _request THEN duplicate_delays END
    INTO _first_id, _duplicate_delays FROM respool.heads
    WHERE stream_id = _stream_id AND (request = _request OR _request = ANY (queued));
    IF NOT FOUND THEN
        SELECT 0 INTO _first_id FROM respool.inbox WHERE stream_id = _stream_id AND request = _request;
    END IF;
    IF NOT FOUND THEN
        INSERT INTO respool.voided_requests VALUES (_stream_id, _request);
        RETURN NULL;
    END IF;
    RETURN jsonb_build_object('first_id', _first_id, 'duplicate_delays', coalesce(_duplicate_delays, '{}'));
END
$$;
CALL respool.allow('resolve_append', '{producer}');
