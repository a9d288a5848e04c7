-- Dual publication: whatever is appended to one stream of a window is appended to the other in
-- the same transaction, with the same ids.

CREATE OR REPLACE FUNCTION respool.window_of(_stream_id integer)
RETURNS respool.windows LANGUAGE sql STABLE AS $$
    SELECT * FROM respool.windows WHERE _stream_id IN (old_id, new_id)
$$;

CREATE OR REPLACE FUNCTION respool.streams_of_window(_stream_id integer) RETURNS integer[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT ARRAY[old_id, new_id] FROM respool.windows WHERE _stream_id IN (old_id, new_id)), ARRAY[_stream_id]);
END
$$;

-- A conversion, unless it is gone or the schema's owner cannot vouch for it. It runs with that
-- role's rights, so nobody with fewer may have written it, or be lent one of PostgreSQL's own.
CREATE OR REPLACE FUNCTION respool.trusted_conversion(_function jsonb)
RETURNS SETOF pg_proc LANGUAGE sql STABLE AS $$
    SELECT p.* FROM pg_proc p, pg_class own
    WHERE p.oid = to_regprocedure(format('%s(%s)', _function ->> 'name', _function ->> 'type'))
      AND own.oid = 'respool.streams'::regclass AND pg_has_role(p.proowner, own.relowner, 'MEMBER')
      AND (p.pronamespace <> 'pg_catalog'::regnamespace OR p.proacl IS NULL)
$$;

-- Each payload converted, or else as it was, with the error. Definer rights make the result the
-- same whichever role appends.
CREATE OR REPLACE FUNCTION respool.convert_all(_function jsonb, _payloads bytea[])
RETURNS TABLE (payload bytea, error text)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _call text;
    _schema regnamespace;
    _converted bytea[];
    _given bytea;
BEGIN
    PERFORM respool.require_closed_definers();
    SELECT format(CASE proargtypes[0] WHEN 'bytea'::regtype THEN '%s.%I(p)'
                  ELSE 'convert_to(%s.%I(convert_from(p, ''UTF8'')::%s)::text, ''UTF8'')' END,
               pronamespace::regnamespace, proname, proargtypes[0]::regtype), pronamespace
    INTO _call, _schema FROM respool.trusted_conversion(_function);
    IF NOT FOUND THEN
        RETURN QUERY SELECT p, format('the schema''s owner has no function %s', _function ->> 'name')
        FROM unnest(_payloads) p;
        RETURN;
    END IF;
    -- It finds its neighbours by their plain names. This ends with the call.
    PERFORM set_config('search_path', format('pg_catalog, %s, pg_temp', _schema), true);
    -- All at once first: one subtransaction a message is slow.
    BEGIN
        EXECUTE format('SELECT ARRAY(SELECT %s FROM unnest($1) p)', _call) INTO _converted USING _payloads;
    EXCEPTION WHEN OTHERS OR assert_failure THEN
        NULL;
    END;
    IF cardinality(array_remove(_converted, NULL)) = cardinality(_payloads)
        AND (SELECT max(length(c)) FROM unnest(_converted) c) <= 64 << 20
    THEN
        RETURN QUERY SELECT c, NULL FROM unnest(_converted) c;
        RETURN;
    END IF;

    FOREACH _given IN ARRAY _payloads LOOP
        BEGIN
            EXECUTE format('SELECT %s FROM (SELECT $1) given (p)', _call) INTO payload USING _given;
            error := CASE WHEN payload IS NULL THEN 'the function returned NULL'
                          WHEN length(payload) > 64 << 20 THEN 'the result has more than 64 MiB' END;
        EXCEPTION WHEN OTHERS OR assert_failure THEN
            error := left(SQLERRM, 500);
            IF error <> SQLERRM AND getdatabaseencoding() = 'SQL_ASCII' THEN
                -- There `left` counts bytes, and may have split a character.
                error := regexp_replace(error, '[^ -~]+$', '');
            END IF;
        END;
        payload := CASE WHEN error IS NULL THEN payload ELSE _given END;
        RETURN NEXT;
    END LOOP;
END
$$;
CALL respool.allow('convert_all', '{operator}');

-- `_messages` as stream `_to` holds them. One that cannot be converted keeps its payload and gets
-- the header `respool-unconverted`, which makes it a dead letter for whoever reads it there.
-- Unless `_first_id` is NULL, such a message is reported, as id `_first_id + n`. Such a
-- placeholder has the payload as the other stream took it, so its own copy is not converted.
CREATE OR REPLACE FUNCTION respool.copy_messages(
    _window respool.windows, _from respool.streams, _to respool.streams,
    _messages respool.message[], _first_id bigint)
RETURNS respool.message[] LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    _function jsonb := CASE WHEN _to.id = _window.new_id THEN _window.convert ELSE _window.convert_back END;
    _no_way_back text := CASE WHEN _function IS NULL AND _window.convert IS NOT NULL
                              THEN 'the window has no function for the way back' END;
    _turn bigint := coalesce(_first_id, 0);
    _copies respool.message[];
BEGIN
    WITH given AS MATERIALIZED (
        SELECT m.n, m.share, m.time, m.ordinality, m.record, u.key, u.idempotency_key, u.headers, u.label, u.payload,
               -- A tombstone and a stub have no payload to convert.
               CASE WHEN coalesce(get_byte(u.label, 0), 0) = 0 THEN count(*) FILTER (WHERE coalesce(get_byte(u.label, 0), 0) = 0)
                   OVER (ORDER BY m.ordinality ROWS UNBOUNDED PRECEDING) END AS number,
               -- A failover's levelling or recovery can copy this window's own placeholders.
               CASE WHEN _window.mode = 'paired' AND _window.convert IS NOT NULL AND _first_id + m.n >= _window.start_id
                    THEN u.headers::jsonb ->> 'respool-unconverted' END AS rejection
        FROM unnest(_messages) WITH ORDINALITY m, respool.unpack(m.record) u
    ), converted AS (
        SELECT * FROM respool.convert_all(_function, ARRAY(SELECT payload FROM given WHERE number IS NOT NULL ORDER BY number))
            WITH ORDINALITY
        WHERE _function IS NOT NULL
    ), copies AS (
        SELECT g.n, g.time, c.error, g.rejection,
               -- Where one share count divides the other, this keeps a share's messages together.
               coalesce(respool.share_of(g.key, _to.shares), (g.share + _from.shares * _turn) % _to.shares) AS share,
               CASE WHEN (_function IS NULL AND _no_way_back IS NULL) OR g.number IS NULL THEN g.record ELSE respool.pack_texts(
                   g.key, g.idempotency_key, CASE
                       WHEN g.rejection IS NOT NULL THEN nullif((g.headers::jsonb - 'respool-unconverted')::text, '{}')
                       WHEN coalesce(c.error, _no_way_back) IS NULL THEN nullif(g.headers::text, '{}')
                       ELSE (g.headers::jsonb || jsonb_build_object(
                           'respool-unconverted', coalesce(c.error, _no_way_back)))::text END,
                   CASE WHEN c.payload IS NULL OR c.error IS NOT NULL THEN g.label
                        ELSE respool.pack_label(respool.subject_in(g.label), (_function ->> 'version')::integer, false) END,
                   coalesce(c.payload, g.payload)) END AS record
        FROM given g LEFT JOIN converted c ON c.ordinality = g.number AND g.rejection IS NULL
    ), reported AS (
        INSERT INTO respool.rejects SELECT _to.id, _first_id + n, error FROM copies
        WHERE error IS NOT NULL AND _first_id IS NOT NULL
        UNION ALL
        SELECT _from.id, _first_id + n, rejection FROM copies
        WHERE rejection IS NOT NULL AND (_from.id = _window.new_id OR _window.convert_back IS NOT NULL)
        ON CONFLICT (stream_id, id) DO UPDATE SET error = excluded.error
    )
    SELECT array_agg(ROW(n, share, time, record)::respool.message ORDER BY n) INTO _copies FROM copies;
    RETURN _copies;
END
$$;

-- Chunks for `write_chunks` in stream `_to`, where they begin at `_first_id`, from chunks of
-- `_from` whose ids are counted from 0.
CREATE OR REPLACE FUNCTION respool.copy_chunks(
    _window respool.windows, _from respool.streams, _to respool.streams,
    _chunks respool.chunks[], _first_id bigint, _not_before timestamptz)
RETURNS respool.chunks[] LANGUAGE plpgsql AS $$
BEGIN
    IF _window.mode = 'paired' AND _window.convert IS NULL AND _from.shares = _to.shares THEN
        RETURN _chunks;
    END IF;
    RETURN respool.cut_chunks(ARRAY(
        SELECT ROW(n, share, greatest(time, _not_before), record)::respool.message
        FROM unnest(respool.copy_messages(_window, _from, _to, respool.messages_of(_chunks, 0), _first_id)) ORDER BY n));
END
$$;

-- Writes chunks wherever a window sends them. Needs the stream lock, which covers both.
CREATE OR REPLACE FUNCTION respool.publish(
    _stream respool.streams, _head respool.heads, _chunks respool.chunks[])
RETURNS respool.heads LANGUAGE plpgsql AS $$
DECLARE
    _window respool.windows := respool.window_of(_stream.id);
    _twin respool.streams;
    _twin_head respool.heads;
BEGIN
    IF _window.state <> 'closed'
        AND (_window.mode = 'paired' OR (_window.mode = 'queue' AND _stream.id = _window.old_id))
    THEN
        _twin := respool.stream_by_id(_window.old_id + _window.new_id - _stream.id);
        _twin_head := respool.head_of(_twin.id);
        -- One drain serves both inboxes, so one hint holds for both.
        _twin_head.hint := _head.hint;
        _twin_head.hint_server := _head.hint_server;
        PERFORM respool.save_head(respool.write_chunks(_twin_head, respool.copy_chunks(
            _window, _stream, _twin, _chunks, _twin_head.next_id, _twin_head.last_time)), NULL);
        IF _window.mode = 'queue' THEN
            -- Its ids are the other stream's, so there is none to tell a producer.
            RETURN _head;
        END IF;
    END IF;
    RETURN respool.write_chunks(_head, _chunks);
END
$$;

-- Appends drained rows of both streams of a window, each as the stream that it was produced to
-- takes it, and gives both heads the hint of `_head`. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.publish_rows(
    _stream respool.streams, _head respool.heads, _rows respool.inbox[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _window respool.windows := respool.window_of(_stream.id);
    _run record;
    _own respool.heads;
BEGIN
    PERFORM respool.note_use(stream_id, 'write', coalesce(writer, 'a transaction from before the window'), max(time))
    FROM unnest(_rows) GROUP BY stream_id, writer;
    FOR _run IN
        -- A writer that changes names must keep its order, so rows are taken in runs of one name.
        SELECT min((r).stream_id) AS stream_id, array_agg(r ORDER BY (r).seq) AS rows
        FROM (SELECT r, CASE
                  WHEN _window.mode = 'paired' AND _window.convert IS NULL AND _window.state <> 'closed' THEN '{}'
                  WHEN _window.mode = 'unpaired' THEN ARRAY[r.stream_id]::bigint[]
                  ELSE ARRAY[r.stream_id, row_number() OVER (ORDER BY r.seq)
                      - row_number() OVER (PARTITION BY r.stream_id ORDER BY r.seq)] END AS run
              FROM unnest(_rows) r) marked
        GROUP BY run ORDER BY min((r).seq)
    LOOP
        _own := respool.head_of(_run.stream_id);
        _own.hint := _head.hint;
        _own.hint_server := _head.hint_server;
        PERFORM respool.append_rows(respool.stream_by_id(_run.stream_id), _own, _run.rows);
    END LOOP;
    FOR _own IN SELECT h.* FROM unnest(ARRAY[_window.old_id, _window.new_id]) id, respool.head_of(id) h LOOP
        -- A run of both streams' rows has left its requests with only one of them.
        UPDATE respool.heads SET queued = given.requests
        FROM (SELECT array_agg(request) AS requests FROM unnest(_rows)
              WHERE stream_id = _own.stream_id AND request IS NOT NULL HAVING count(*) > 0) given
        WHERE stream_id = _own.stream_id AND seq = _own.seq;
        CONTINUE WHEN (_own.hint::text, _own.hint_server) IS NOT DISTINCT FROM (_head.hint::text, _head.hint_server);
        _own.hint := _head.hint;
        _own.hint_server := _head.hint_server;
        PERFORM respool.save_head(_own, NULL);
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION respool.is_placeholder(_record bytea) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT position('respool-unconverted'::bytea IN _record) > 0
        AND EXISTS (SELECT FROM respool.unpack(_record) WHERE headers::jsonb ? 'respool-unconverted')
$$;

-- Gives the window's function another try at the placeholders among a group's dead letters `_ids`.
-- A delivery row stands in for the log, so the group then gets the converted message.
CREATE OR REPLACE FUNCTION respool.convert_again(_group respool.groups, _ids bigint[])
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.deliveries d SET record = c.record
    FROM respool.stream_by_id(_group.stream_id) s, respool.window_of(s.id) w,
         unnest(CASE WHEN w.convert IS NOT NULL THEN respool.copy_messages(
             w, respool.stream_by_id(w.old_id + w.new_id - s.id), s, ARRAY(
                 SELECT ROW(id, share, time, respool.pack_texts(
                     key, idempotency_key, nullif(headers::jsonb - 'respool-unconverted', '{}')::text, label, payload))::respool.message
                 FROM respool.deliveries, respool.unpack(record)
                 WHERE group_id = _group.id AND id = ANY (_ids) AND respool.is_placeholder(record)), NULL) END) c
    WHERE d.group_id = _group.id AND d.id = c.n
$$;
