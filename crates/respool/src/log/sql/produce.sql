-- Producing inside a caller's transaction. It only inserts into the inbox, so however long that
-- transaction stays open, nobody waits for it.

CREATE OR REPLACE FUNCTION respool.check_size(_what text, _bytes bigint, _limit integer)
RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF _bytes > _limit THEN
        PERFORM respool.fail('too_large',
            format('the %s has %s bytes, and the limit is %s', _what, _bytes, _limit),
            'Keep large data elsewhere and send a reference to it.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.produce_bytes(
    stream text, payload bytea, key text DEFAULT NULL,
    headers jsonb DEFAULT NULL, idempotency_key text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _entry record := respool.enter_inbox(stream);
    _stream respool.streams := _entry._found;
    _key_bytes integer := length(convert_to(key, 'UTF8'));
    _idempotency_bytes integer := length(convert_to(idempotency_key, 'UTF8'));
BEGIN
    IF payload IS NULL THEN
        PERFORM respool.fail('invalid_message', 'the payload is NULL',
            'Pass a value; JSON''s null is ''null''::jsonb.');
    END IF;
    IF length(payload) > _stream.max_message_bytes OR greatest(_key_bytes, _idempotency_bytes) > 1024
    THEN
        PERFORM respool.check_size('payload', length(payload), _stream.max_message_bytes),
            respool.check_size('key', _key_bytes, 1024),
            respool.check_size('idempotency key', _idempotency_bytes, 1024);
    END IF;
    IF respool.is_blank(idempotency_key) THEN
        PERFORM respool.fail('invalid_message', 'the idempotency key is blank',
            'Give each message a key of its own, or pass NULL for none.');
    END IF;
    IF headers IS NOT NULL THEN
        IF jsonb_typeof(headers) <> 'object' OR headers @? 'strict $.* ? (@.type() != "string")' THEN
            PERFORM respool.fail('invalid_message', 'headers must be a JSON object of strings',
                'Write them as {"name": "value"}.');
        ELSIF headers @? '$.keyvalue().key ? (@ starts with "respool-")' THEN
            PERFORM respool.fail('invalid_message', 'the names of headers that begin with respool- are reserved',
                'Leave that header out, or give it another name.');
        END IF;
        PERFORM respool.check_size(
            'set of headers', length(convert_to(headers::text, 'UTF8')), 16384);
    END IF;
    INSERT INTO respool.inbox (stream_id, key, idempotency_key, headers, payload, writer)
    VALUES (_stream.id, key, idempotency_key, headers::text, payload, _entry._writer);
END
$$;
COMMENT ON FUNCTION respool.produce_bytes IS 'Public. Produces bytes with the caller''s transaction.';

CREATE OR REPLACE FUNCTION respool.produce(
    stream text, payload jsonb, key text DEFAULT NULL,
    headers jsonb DEFAULT NULL, idempotency_key text DEFAULT NULL)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.produce_bytes(
        stream, convert_to(payload::text, 'UTF8'), key, headers, idempotency_key)
$$;
COMMENT ON FUNCTION respool.produce IS 'Public. Produces JSON with the caller''s transaction.';

-- The library's way in: messages as `respool.pack` writes them, in order. It has checked all but
-- the stream's own limit.
CREATE OR REPLACE FUNCTION respool.produce_records(_name text, _records bytea)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _entry record := respool.enter_inbox(_name);
    _stream respool.streams := _entry._found;
    _message record;
BEGIN
    FOR _message IN SELECT * FROM respool.unpack(_records) LOOP
        IF length(_message.payload) > _stream.max_message_bytes THEN
            PERFORM respool.check_size('payload', length(_message.payload), _stream.max_message_bytes);
        END IF;
        INSERT INTO respool.inbox (stream_id, key, idempotency_key, headers, payload, writer)
        VALUES (_stream.id, _message.key, _message.idempotency_key,
                nullif(_message.headers::text, '{}'), _message.payload, _entry._writer);
    END LOOP;
END
$$;

-- The stream, for a caller's transaction that is about to write to its inbox. The shared lock
-- makes nobody wait, as nobody takes it exclusively: it only shows a seal whom to wait for.
-- `_writer` is for the rows, if a link wants to know who wrote them.
CREATE OR REPLACE FUNCTION respool.enter_inbox(_stream text, OUT _found respool.streams, OUT _writer text)
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT respool.may('producer') THEN
        PERFORM respool.fail_grant('producer');
    END IF;
    IF current_setting('synchronous_standby_names') <> '' THEN
        PERFORM respool.require_synchronous_standby();
    END IF;
    PERFORM pg_advisory_xact_lock_shared('respool.inbox'::regclass::oid::integer, hashtext(_stream));
    _found := respool.find_stream(_stream);
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        -- An old snapshot cannot see a seal, but fails to lock a row whose key has changed since.
        -- Rolling back at once gives the lock up again.
        BEGIN
            PERFORM respool.touch_stream(_found.id);
            RAISE SQLSTATE 'RS001';
        EXCEPTION WHEN SQLSTATE 'RS001' THEN
            NULL;
        END;
    END IF;
    IF _found.is_linked THEN
        _writer := respool.admit_write(_found.id);
    END IF;
END
$$;

-- Definer rights, since even this lock needs the right to update.
CREATE OR REPLACE FUNCTION respool.touch_stream(_stream_id integer)
RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT respool.require_closed_definers();
    SELECT FROM respool.streams WHERE id = _stream_id FOR KEY SHARE
$$;
CALL respool.allow('touch_stream', '{producer, operator}');

-- The open transactions that have written to the stream's inbox.
CREATE OR REPLACE FUNCTION respool.open_producers(_stream text) RETURNS text[] LANGUAGE sql AS $$
    SELECT ARRAY(
        SELECT coalesce('process ' || l.pid || coalesce(
                   ' (' || concat_ws(', ', a.usename, nullif(a.application_name, '')) || ')', ''),
               'a prepared transaction')
        FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
        WHERE l.locktype = 'advisory' AND l.objsubid = 2
          AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND l.classid = 'respool.inbox'::regclass AND l.objid = hashtext(_stream)::oid
        ORDER BY l.pid)
$$;
