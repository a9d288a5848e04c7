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

CREATE OR REPLACE FUNCTION respool.check_delay(_deliver_at timestamptz, _replaces boolean, _key text, _idempotency_key text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT isfinite(_deliver_at) OR _deliver_at > clock_timestamp() + interval '3653 days' THEN
        PERFORM respool.fail('invalid_message', format('%s is not a time within the next 10 years', _deliver_at),
            'Give an earlier time.');
    ELSIF _replaces AND (_deliver_at IS NULL OR coalesce(_key, _idempotency_key) IS NULL) THEN
        PERFORM respool.fail('invalid_message', 'only a delayed message with a key or an idempotency key can replace another',
            'Give it a time and one of those.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.produce_bytes(
    stream text, payload bytea, key text DEFAULT NULL, headers jsonb DEFAULT NULL, idempotency_key text DEFAULT NULL,
    subject text DEFAULT NULL, version integer DEFAULT NULL, deliver_at timestamptz DEFAULT NULL,
    replace boolean DEFAULT false, tombstone boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _entry record := respool.enter_inbox(stream);
    _stream respool.streams := _entry._found;
    _key_bytes integer := length(convert_to(key, 'UTF8'));
    _idempotency_bytes integer := length(convert_to(idempotency_key, 'UTF8'));
    _label bytea;
BEGIN
    IF subject IS NOT NULL OR version IS NOT NULL OR tombstone THEN
        PERFORM respool.check_subject(subject);
        IF version < 1 THEN
            PERFORM respool.fail('invalid_message', format('%s is not a payload version', version), 'Count versions from 1.');
        ELSIF tombstone AND (key IS NULL OR payload IS NOT NULL) THEN
            PERFORM respool.fail('invalid_message', 'a tombstone has a key and no payload', 'Pass NULL as its payload, and name the key.');
        END IF;
        payload := CASE WHEN tombstone THEN '' ELSE payload END;
        _label := respool.pack_label(subject, version, tombstone);
    END IF;
    IF deliver_at IS NOT NULL OR replace THEN
        PERFORM respool.check_delay(deliver_at, replace, key, idempotency_key);
    END IF;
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
    INSERT INTO respool.inbox (stream_id, key, idempotency_key, headers, label, payload, writer, deliver_at, replaces)
    VALUES (_stream.id, key, idempotency_key, headers::text, _label, payload, _entry._writer, deliver_at, nullif(replace, false));
END
$$;
COMMENT ON FUNCTION respool.produce_bytes IS 'Public. Produces bytes with the caller''s transaction.';

CREATE OR REPLACE FUNCTION respool.produce(
    stream text, payload jsonb, key text DEFAULT NULL, headers jsonb DEFAULT NULL, idempotency_key text DEFAULT NULL,
    subject text DEFAULT NULL, version integer DEFAULT NULL, deliver_at timestamptz DEFAULT NULL,
    replace boolean DEFAULT false, tombstone boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
    SELECT respool.produce_bytes(
        stream, convert_to(payload::text, 'UTF8'), key, headers, idempotency_key, subject, version, deliver_at, replace, tombstone)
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
        INSERT INTO respool.inbox (stream_id, key, idempotency_key, headers, label, payload, writer)
        VALUES (_stream.id, _message.key, _message.idempotency_key,
                nullif(_message.headers::text, '{}'), _message.label, _message.payload, _entry._writer);
    END LOOP;
END
$$;

-- Inbox rows from the library's list of delayed messages: {record, at or in_ms, replaces}.
CREATE OR REPLACE FUNCTION respool.sent_delays(_stream respool.streams, _sent json)
RETURNS SETOF respool.inbox LANGUAGE plpgsql AS $$
DECLARE
    _now timestamptz := clock_timestamp();
    _row respool.inbox;
BEGIN
    _row.stream_id := _stream.id;
    _row.time := _now;
    FOR _row.key, _row.idempotency_key, _row.headers, _row.label, _row.payload, _row.deliver_at, _row.replaces IN
        SELECT key, idempotency_key, nullif(headers::text, '{}'), label, payload,
               coalesce(at, _now + respool.millis(in_ms)), nullif(replaces, false)
        FROM json_to_recordset(_sent) AS sent (record text, at timestamptz, in_ms bigint, replaces boolean),
             respool.unpack(decode(record, 'hex'))
    LOOP
        IF length(_row.payload) > _stream.max_message_bytes OR _row.deliver_at > _now + interval '3653 days' THEN
            PERFORM respool.check_size('payload', length(_row.payload), _stream.max_message_bytes),
                respool.check_delay(_row.deliver_at, false, NULL, NULL);
        END IF;
        RETURN NEXT _row;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION respool.produce_delayed(_name text, _sent bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _entry record := respool.enter_inbox(_name);
BEGIN
    INSERT INTO respool.inbox (stream_id, key, idempotency_key, headers, label, payload, writer, deliver_at, replaces)
    SELECT stream_id, key, idempotency_key, headers, label, payload, _entry._writer, deliver_at, replaces
    FROM respool.sent_delays(_entry._found, convert_from(_sent, 'UTF8')::json);
END
$$;

CREATE OR REPLACE FUNCTION respool.cancel_delayed(stream text, key text DEFAULT NULL, idempotency_key text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _entry record := respool.enter_inbox(stream);
    _stream respool.streams := _entry._found;
BEGIN
    IF num_nonnulls(key, idempotency_key) <> 1 THEN
        PERFORM respool.fail('invalid_setting', 'delayed messages are cancelled by their key or by their idempotency key',
            'Pass exactly one of the two.');
    END IF;
    PERFORM respool.check_size('key', length(convert_to(coalesce(key, idempotency_key), 'UTF8')), 1024);
    INSERT INTO respool.inbox (stream_id, key, idempotency_key, payload, writer, replaces)
    VALUES (_stream.id, key, idempotency_key, '', _entry._writer, true);
END
$$;
COMMENT ON FUNCTION respool.cancel_delayed IS 'Public. Cancels delayed messages with the caller''s transaction.';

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
