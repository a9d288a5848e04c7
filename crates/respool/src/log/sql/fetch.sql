-- The next chunks in id order, for the shares whose cursor is not NULL, until about `_budget`
-- bytes. Takes no row lock. The last row has no chunk; its `_end` says that every wanted
-- message below `horizon` has now been returned, and where the stream stands.
--
-- A reader that goes on passes that `horizon` and its `counts` back, which spares the search for
-- the first chunk, unless chunks have been rewritten there. The counts show a chunk that is gone, or
-- that damage has hidden. The caller checks the checksums.
--
-- A chunk that has nothing for `_subjects` is left out, and `hidden_to` is the id after the last of those.
--
-- It has the search path of the definer functions, with which it shares helpers: a session plans
-- a helper anew whenever it calls it under another path.
CREATE OR REPLACE FUNCTION respool.fetch(
    _stream_id integer, _cursors bigint[], _budget integer, _mark_id bigint, _mark_token bigint,
    _from bigint DEFAULT NULL, _counts bigint[] DEFAULT NULL, _subjects text[] DEFAULT NULL)
RETURNS TABLE (
    share integer, first_id bigint, format integer, offsets integer[],
    first_time timestamptz, times timestamptz[], body bytea, checksum bytea, _end text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    _stream respool.streams := respool.stream_by_id(_stream_id);
    _head respool.heads := respool.head_of(_stream_id);
    _horizon bigint := _head.next_id;
    _lowest bigint := _from;
    _overtaken boolean := false;
    _last_id bigint;
    _preceding bigint;
    _seen integer := 0;
    _filter text := respool.filter_of(_subjects);
    -- In an array, since a loop cannot fill a composite variable among others.
    _labels respool.labels[];
    _hidden_to bigint := 0;
BEGIN
    IF _mark_token IS DISTINCT FROM _head.mark_token THEN
        PERFORM respool.check_mark(_head, _mark_id, _mark_token);
    END IF;
    IF _from < greatest(_stream.floor, (SELECT rewritten_to FROM respool.storage WHERE stream_id = _stream_id)) THEN
        -- The chunks that it has counted its way through may be gone, or have other bounds.
        _from := NULL;
        _counts := NULL;
    END IF;
    IF _from IS NULL OR _stream.floor > 1 THEN
        SELECT coalesce(_from, min(cursor)), coalesce(bool_or(cursor <= expired), false)
        INTO _lowest, _overtaken FROM unnest(_cursors, _stream.expired_ids) AS given (cursor, expired);
    END IF;

    IF _from IS NULL AND _lowest < _head.next_id AND NOT _overtaken THEN
        -- Beginning at the first wanted chunk lets an idle share's old cursor cost nothing.
        SELECT min((SELECT c.first_id FROM respool.chunks_reaching(_stream_id, n::integer - 1, cursor, 1) c)),
               array_agg(counted ORDER BY n)
        INTO _from, _counts
        FROM unnest(_cursors) WITH ORDINALITY AS given (cursor, n),
             respool.count_before(_stream_id, n::integer - 1, cursor) counted;
    END IF;
    FOR share, first_id, _last_id, _preceding, format, offsets, first_time, times, body, checksum, _labels IN
        SELECT c.share, c.first_id, c.last_id, c.preceding, c.format, c.offsets, c.time, c.times, c.body, c.checksum,
               CASE WHEN _filter IS NOT NULL OR (c.labels).stubs > 0 THEN ARRAY[c.labels] END
        FROM respool.chunks c WHERE c.stream_id = _stream_id AND c.first_id >= _from AND NOT _overtaken
        ORDER BY c.first_id
    LOOP
        IF _budget <= 0 OR _seen >= 4096 THEN
            _horizon := first_id;
            EXIT;
        ELSIF share NOT BETWEEN 0 AND _stream.shares - 1
            OR _last_id IS DISTINCT FROM first_id + offsets[cardinality(offsets)]
        THEN
            PERFORM respool.fail_chunk(_stream.name, first_id, format);
        ELSIF _last_id >= _cursors[share + 1] THEN
            IF _preceding <> _counts[share + 1] THEN
                PERFORM respool.fail_damaged(_stream, _cursors[share + 1]);
            END IF;
            IF _labels IS NULL OR respool.visible_offsets(_stream_id, first_id, offsets, _labels[1], _filter) <> '{}' THEN
                _budget := _budget - greatest(length(body), 64 * cardinality(offsets));
                RETURN NEXT;
            ELSE
                _hidden_to := greatest(_hidden_to, _last_id + 1);
            END IF;
        END IF;
        _counts[share + 1] := _preceding + cardinality(offsets);
        _seen := _seen + 1;
    END LOOP;
    IF _horizon = _head.next_id AND NOT _overtaken AND _counts IS DISTINCT FROM _head.counts THEN
        PERFORM respool.fail_damaged(_stream, cursor)
        FROM unnest(_cursors, _counts, _head.counts) AS given (cursor, counted, total)
        WHERE counted <> total AND cursor < _horizon;
        _counts := _head.counts;
    END IF;

    share := NULL; first_id := NULL; format := NULL; offsets := NULL;
    first_time := NULL; times := NULL; body := NULL; checksum := NULL;
    _end := json_build_object(
        'stream_id', _stream_id, 'horizon', _horizon, 'counts', _counts, 'head', _head.next_id, 'hidden_to', _hidden_to,
        'is_linked', _stream.is_linked, 'overtaken', _overtaken,
        'mark_id', _head.mark_id, 'mark_token', _head.mark_token,
        'undrained', respool.needs_drain(_stream, _head));
    RETURN NEXT;
END
$$;
