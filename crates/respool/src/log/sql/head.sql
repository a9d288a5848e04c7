-- A stream's head: read by anyone, saved only under the stream lock.

CREATE OR REPLACE FUNCTION respool.head_of(_stream_id integer)
RETURNS respool.heads LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
DECLARE
    _head respool.heads;
BEGIN
    SELECT * INTO _head FROM respool.heads WHERE stream_id = _stream_id ORDER BY seq DESC LIMIT 1;
    RETURN _head;
END
$$;

CREATE OR REPLACE FUNCTION respool.save_head(
    _head respool.heads, _request bigint, _queued bigint[] DEFAULT NULL)
RETURNS respool.heads LANGUAGE plpgsql AS $$
BEGIN
    _head.seq := _head.seq + 1;
    _head.request := _request;
    _head.queued := _queued;
    _head.duplicate_delays := NULL;
    _head.at := clock_timestamp();
    INSERT INTO respool.heads SELECT (_head).*;
    RETURN _head;
END
$$;

-- Raises unless the append that holds `_mark_id` is still the one that the caller saw.
CREATE OR REPLACE FUNCTION respool.check_mark(
    _head respool.heads, _mark_id bigint, _mark_token bigint)
RETURNS void LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    IF _mark_id IS NULL OR (_mark_id, _mark_token) = (_head.mark_id, _head.mark_token) THEN
        RETURN;
    END IF;
    -- Until it is repacked, that append begins a chunk.
    PERFORM FROM respool.chunks
    WHERE stream_id = _head.stream_id AND first_id = _mark_id AND coalesce(tokens[1], token) = _mark_token;
    IF FOUND THEN
        RETURN;
    END IF;
    -- Of one that has expired, nothing is left to compare.
    IF _mark_id >= least((respool.storage_of(_head.stream_id)).stored_from, _head.next_id)
        AND (respool.stamp_of(respool.stream_by_id(_head.stream_id), _mark_id))._token IS DISTINCT FROM _mark_token
    THEN
        PERFORM respool.fail('forked',
            format('message %s is not the one seen before: the database has lost commits', _mark_id),
            'A replica was promoted or a backup restored. Start again from stored positions.');
    END IF;
END
$$;

-- The same for a mark as a client keeps it: {stream_id, mark_id, mark_token}.
CREATE OR REPLACE FUNCTION respool.verify_mark(_mark jsonb) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM respool.check_mark(respool.head_of((_mark ->> 'stream_id')::integer),
        (_mark ->> 'mark_id')::bigint, (_mark ->> 'mark_token')::bigint);
END
$$;

-- What is needed before a first fetch.
CREATE OR REPLACE FUNCTION respool.stream_bounds(_stream text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'stream_id', s.id, 'floor', s.floor, 'head', h.next_id, 'mark_id', h.mark_id,
        'mark_token', h.mark_token, 'shares', s.shares, 'time', statement_timestamp())
    FROM respool.find_stream(_stream) s, respool.head_of(s.id) h
$$;
CALL respool.allow('stream_bounds', '{consumer}');
