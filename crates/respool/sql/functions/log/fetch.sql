-- The next chunks in id order, for the shares whose cursor is not NULL, until about `_budget`
-- bytes. Takes no row lock. The last row has no chunk; its `_reach` says that every wanted
-- message below `horizon` has now been returned, and where the stream stands.
--
-- It has the search path of the definer functions, with which it shares helpers: a session plans
-- a helper anew whenever it calls it under another path.
CREATE OR REPLACE FUNCTION respool.fetch(
    _stream_id integer, _cursors bigint[], _budget integer, _mark_id bigint, _mark_token bigint)
RETURNS TABLE (
    share integer, first_id bigint, format integer, offsets integer[],
    first_time timestamptz, times timestamptz[], body bytea, _reach text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    _stream respool.streams := respool.stream_by_id(_stream_id);
    _head respool.heads := respool.head_of(_stream_id);
    _horizon bigint := _head.next_id;
    _lowest bigint;
    _overtaken boolean;
    _table text;
    _last_id bigint;
    _seen integer := 0;
BEGIN
    PERFORM respool.check_mark(_head, _mark_id, _mark_token);
    SELECT min(cursor), coalesce(bool_or(cursor <= expired), false) INTO _lowest, _overtaken
    FROM unnest(_cursors, _stream.expired_ids) AS given (cursor, expired);

    <<segments>>
    FOR _table IN
        SELECT respool.segment_table(s.id) FROM respool.segments s
        WHERE s.stream_id = _stream_id AND _lowest < _head.next_id AND NOT _overtaken
          AND s.first_id >= coalesce((
              SELECT max(b.first_id) FROM respool.segments b
              WHERE b.stream_id = _stream_id AND b.first_id <= greatest(_lowest, _stream.floor)), 0)
        ORDER BY s.first_id
    LOOP
        -- Starting at the first wanted chunk lets an idle share's old cursor cost nothing.
        FOR share, first_id, _last_id, format, offsets, first_time, times, body IN EXECUTE format(
            'SELECT share, first_id, last_id, format, offsets, time, times, body FROM %1$s
             WHERE first_id >= (
                 SELECT min((SELECT first_id FROM %1$s WHERE share = n::integer - 1
                             AND last_id >= cursor ORDER BY last_id LIMIT 1))
                 FROM unnest($1) WITH ORDINALITY AS given (cursor, n))
             ORDER BY first_id', _table) USING _cursors
        LOOP
            IF _budget <= 0 OR _seen >= 4096 THEN
                _horizon := first_id;
                EXIT segments;
            END IF;
            _seen := _seen + 1;
            IF _last_id >= _cursors[share + 1] THEN
                _budget := _budget - greatest(length(body), 64 * cardinality(offsets));
                RETURN NEXT;
            END IF;
        END LOOP;
    END LOOP;

    RETURN QUERY SELECT NULL::integer, NULL::bigint, NULL::integer, NULL::integer[],
        NULL::timestamptz, NULL::timestamptz[], NULL::bytea,
        json_build_object(
            'stream_id', _stream_id, 'horizon', _horizon, 'head', _head.next_id,
            'in_window', _stream.twin_id IS NOT NULL, 'overtaken', _overtaken,
            'mark_id', _head.mark_id, 'mark_token', _head.mark_token,
            'undrained', respool.has_undrained(_head))::text;
END
$$;
