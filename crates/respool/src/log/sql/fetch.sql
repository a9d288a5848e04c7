-- Where a reader begins in one segment: its first wanted chunk, if there is one, and each share's
-- running count below its cursor. Starting there lets an idle share's old cursor cost nothing.
CREATE OR REPLACE FUNCTION respool.enter_segment(
    _segment respool.segments, _cursors bigint[], OUT _first_id bigint, OUT _counts bigint[])
LANGUAGE plpgsql STABLE AS $$
BEGIN
    EXECUTE format(
        'SELECT min((SELECT first_id FROM %1$s WHERE share = n::integer - 1 AND last_id >= cursor
                     ORDER BY last_id LIMIT 1)),
                array_agg(coalesce((
                    SELECT CASE WHEN last_id = first_id + offsets[cardinality(offsets)]
                                THEN preceding + cardinality(offsets) ELSE -1 END
                    FROM %1$s WHERE share = n::integer - 1 AND last_id < cursor
                    ORDER BY last_id DESC LIMIT 1), $2[n]) ORDER BY n)
         FROM unnest($1) WITH ORDINALITY AS given (cursor, n)', respool.segment_table(_segment.id))
    INTO _first_id, _counts USING _cursors, _segment.counts;
END
$$;

-- The next chunks in id order, for the shares whose cursor is not NULL, until about `_budget`
-- bytes. Takes no row lock. The last row has no chunk; its `_end` says that every wanted
-- message below `horizon` has now been returned, and where the stream stands.
--
-- A reader that goes on passes that `horizon` and its `counts` back, which spares the search for
-- the first chunk. The counts show a chunk that is gone, or that damage has hidden.
--
-- It has the search path of the definer functions, with which it shares helpers: a session plans
-- a helper anew whenever it calls it under another path.
CREATE OR REPLACE FUNCTION respool.fetch(
    _stream_id integer, _cursors bigint[], _budget integer, _mark_id bigint, _mark_token bigint,
    _from bigint DEFAULT NULL, _counts bigint[] DEFAULT NULL)
RETURNS TABLE (
    share integer, first_id bigint, format integer, offsets integer[],
    first_time timestamptz, times timestamptz[], body bytea, _end text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    _stream respool.streams := respool.stream_by_id(_stream_id);
    _head respool.heads := respool.head_of(_stream_id);
    _horizon bigint := _head.next_id;
    _lowest bigint := _from;
    _overtaken boolean := false;
    _segment respool.segments;
    _last_id bigint;
    _preceding bigint;
    _seen integer := 0;
BEGIN
    IF _mark_token IS DISTINCT FROM _head.mark_token THEN
        PERFORM respool.check_mark(_head, _mark_id, _mark_token);
    END IF;
    IF _from < _stream.floor THEN
        -- The chunks that it would count its way through may be gone.
        _from := NULL;
        _counts := NULL;
    END IF;
    IF _from IS NULL OR _stream.floor > 1 THEN
        SELECT coalesce(_from, min(cursor)), coalesce(bool_or(cursor <= expired), false)
        INTO _lowest, _overtaken FROM unnest(_cursors, _stream.expired_ids) AS given (cursor, expired);
    END IF;

    <<segments>>
    FOR _segment IN
        SELECT * FROM respool.segments s
        WHERE s.stream_id = _stream_id AND _lowest < _head.next_id AND NOT _overtaken
          AND s.first_id >= coalesce((
              SELECT b.first_id FROM respool.segments b
              WHERE b.stream_id = _stream_id AND b.first_id <= greatest(_lowest, _stream.floor)
              ORDER BY b.first_id DESC LIMIT 1), 0)
        ORDER BY s.first_id
    LOOP
        IF _from IS NULL THEN
            SELECT * INTO _from, _counts FROM respool.enter_segment(_segment, _cursors);
            CONTINUE WHEN _from IS NULL;
        END IF;
        FOR share, first_id, _last_id, _preceding, format, offsets, first_time, times, body IN EXECUTE
            'SELECT share, first_id, last_id, preceding, format, offsets, time, times, body FROM '
            || respool.segment_table(_segment.id) || ' WHERE first_id >= $1 ORDER BY first_id' USING _from
        LOOP
            IF _budget <= 0 OR _seen >= 4096 THEN
                _horizon := first_id;
                EXIT segments;
            ELSIF share NOT BETWEEN 0 AND _stream.shares - 1
                OR _last_id IS DISTINCT FROM first_id + offsets[cardinality(offsets)]
            THEN
                PERFORM respool.fail_chunk(_stream.name, first_id, format);
            ELSIF _last_id >= _cursors[share + 1] THEN
                IF _preceding <> _counts[share + 1] THEN
                    PERFORM respool.fail_damaged(_stream, _cursors[share + 1]);
                END IF;
                _budget := _budget - greatest(length(body), 64 * cardinality(offsets));
                RETURN NEXT;
            END IF;
            _counts[share + 1] := _preceding + cardinality(offsets);
            _seen := _seen + 1;
        END LOOP;
    END LOOP;
    IF _horizon = _head.next_id AND NOT _overtaken AND _counts IS DISTINCT FROM _head.counts THEN
        PERFORM respool.fail_damaged(_stream, cursor)
        FROM unnest(_cursors, _counts, _head.counts) AS given (cursor, counted, total)
        WHERE counted <> total AND cursor < _horizon;
        _counts := _head.counts;
    END IF;

    share := NULL; first_id := NULL; format := NULL; offsets := NULL;
    first_time := NULL; times := NULL; body := NULL;
    _end := json_build_object(
        'stream_id', _stream_id, 'horizon', _horizon, 'counts', _counts, 'head', _head.next_id,
        'is_linked', _stream.is_linked, 'overtaken', _overtaken,
        'mark_id', _head.mark_id, 'mark_token', _head.mark_token,
        'undrained', respool.has_undrained(_stream, _head));
    RETURN NEXT;
END
$$;
