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

-- Fails unless a message can be stored as it is, and returns its label.
CREATE OR REPLACE FUNCTION respool.check_message(
    _max_bytes integer, _payload bytea, _key text, _headers jsonb, _idempotency_key text, _subject text, _version integer,
    _deliver_at timestamptz, _replaces boolean, _is_tombstone boolean)
RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
    _key_bytes integer := length(convert_to(_key, 'UTF8'));
    _idempotency_bytes integer := length(convert_to(_idempotency_key, 'UTF8'));
BEGIN
    IF _subject IS NOT NULL THEN
        PERFORM respool.check_subject(_subject);
    END IF;
    IF _version < 1 THEN
        PERFORM respool.fail('invalid_message', format('%s is not a payload version', _version), 'Count versions from 1.');
    ELSIF _is_tombstone AND (_key IS NULL OR _payload IS NOT NULL) THEN
        PERFORM respool.fail('invalid_message', 'a tombstone has a key and no payload', 'Pass NULL as its payload, and name the key.');
    ELSIF _payload IS NULL AND _is_tombstone IS NOT TRUE THEN
        PERFORM respool.fail('invalid_message', 'the payload is NULL', 'Pass a value; JSON''s null is ''null''::jsonb.');
    ELSIF length(_payload) > _max_bytes OR greatest(_key_bytes, _idempotency_bytes) > 1024 THEN
        PERFORM respool.check_size('payload', length(_payload), _max_bytes),
            respool.check_size('key', _key_bytes, 1024),
            respool.check_size('idempotency key', _idempotency_bytes, 1024);
    ELSIF respool.is_blank(_idempotency_key) THEN
        PERFORM respool.fail('invalid_message', 'the idempotency key is blank',
            'Give each message a key of its own, or pass NULL for none.');
    END IF;
    IF _deliver_at IS NOT NULL OR _replaces THEN
        PERFORM respool.check_delay(_deliver_at, _replaces, _key, _idempotency_key);
    END IF;
    IF _headers IS NOT NULL THEN
        IF jsonb_typeof(_headers) <> 'object' OR _headers @? 'strict $.* ? (@.type() != "string")' THEN
            PERFORM respool.fail('invalid_message', 'headers must be a JSON object of strings',
                'Write them as {"name": "value"}.');
        ELSIF _headers @? '$.keyvalue().key ? (@ starts with "respool-")' THEN
            PERFORM respool.fail('invalid_message', 'the names of headers that begin with respool- are reserved',
                'Leave that header out, or give it another name.');
        END IF;
        PERFORM respool.check_size('set of headers', length(convert_to(_headers::text, 'UTF8')), 16384);
    END IF;
    RETURN respool.pack_label(_subject, _version, _is_tombstone);
END
$$;

-- `check_message`, which most messages are spared. It is inlined.
CREATE OR REPLACE FUNCTION respool.checked_label(
    _max_bytes integer, _payload bytea, _key text, _headers jsonb, _idempotency_key text, _subject text, _version integer,
    _deliver_at timestamptz, _replaces boolean, _is_tombstone boolean)
RETURNS bytea LANGUAGE sql AS $$
    SELECT CASE WHEN (length(_payload) <= _max_bytes AND coalesce(octet_length(_key), 0) <= 256) IS NOT TRUE OR _replaces OR _is_tombstone
                  OR num_nonnulls(_headers, _idempotency_key, _subject, _version, _deliver_at) > 0
        THEN respool.check_message(
            _max_bytes, _payload, _key, _headers, _idempotency_key, _subject, _version, _deliver_at, _replaces, _is_tombstone) END
$$;

CREATE OR REPLACE FUNCTION respool.produce_bytes(
    stream text, payload bytea, key text DEFAULT NULL, headers jsonb DEFAULT NULL, idempotency_key text DEFAULT NULL,
    subject text DEFAULT NULL, version integer DEFAULT NULL, deliver_at timestamptz DEFAULT NULL,
    replace boolean DEFAULT false, tombstone boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Most messages take this one statement. It inserts nothing if there is more to do, or anything to refuse.
    IF num_nulls(headers, idempotency_key, subject, version, deliver_at) = 5 AND NOT (replace OR tombstone)
        AND respool.enter_inbox_quickly(stream)
    THEN
        INSERT INTO respool.inbox (stream_id, key, payload) SELECT id, key, payload FROM respool.streams
        WHERE name = stream AND NOT is_linked AND length(payload) <= max_message_bytes AND coalesce(octet_length(key), 0) <= 256;
        IF FOUND THEN
            RETURN;
        END IF;
    END IF;
    DECLARE
        _entry record := respool.enter_inbox(stream);
        _stream respool.streams := _entry._found;
        _label bytea := respool.checked_label(
            _stream.max_message_bytes, payload, key, headers, idempotency_key, subject, version, deliver_at, replace, tombstone);
    BEGIN
        INSERT INTO respool.inbox (stream_id, key, idempotency_key, headers, label, payload, writer, deliver_at, replaces)
        VALUES (_stream.id, key, idempotency_key, headers::text, _label, coalesce(payload, ''), _entry._writer, deliver_at, nullif(replace, false));
    END;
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

CREATE OR REPLACE FUNCTION respool.produce_batch(stream text, messages jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _fields constant text[] :=
        '{payload, payload_base64, key, headers, idempotency_key, subject, version, deliver_at, delay, replace, tombstone}';
    _entry record := respool.enter_inbox(stream);
    _stream respool.streams := _entry._found;
    _now timestamptz := clock_timestamp();
BEGIN
    IF jsonb_typeof(messages) IS DISTINCT FROM 'array' THEN
        PERFORM respool.fail('invalid_message', 'the messages are not a JSON array', 'Write them as [{"payload": 1, "key": "c-17"}].');
    END IF;
    PERFORM respool.refuse_other_fields(one, 'a message', _fields) FROM jsonb_array_elements(messages) one
    WHERE CASE jsonb_typeof(one) WHEN 'object' THEN one - _fields <> '{}' ELSE true END;
    PERFORM respool.fail('invalid_message', 'a message has both payload and payload_base64, or both deliver_at and delay', 'Give one of each pair.')
    FROM jsonb_array_elements(messages) one
    WHERE one ?& '{payload, payload_base64}' OR (one ->> 'deliver_at' IS NOT NULL AND one ->> 'delay' IS NOT NULL);

    INSERT INTO respool.inbox (stream_id, key, idempotency_key, headers, label, payload, writer, deliver_at, replaces)
    SELECT _stream.id, key, idempotency_key, headers::text,
           respool.checked_label(
               _stream.max_message_bytes, payload, key, headers, idempotency_key, subject, version, deliver_at, replace, tombstone),
           coalesce(payload, ''), _entry._writer, deliver_at, nullif(replace, false)
    FROM (SELECT coalesce(convert_to((one -> 'payload')::text, 'UTF8'), decode(payload_base64, 'base64')) AS payload,
                 key, headers, idempotency_key, subject, version, coalesce(deliver_at, _now + delay) AS deliver_at, replace, tombstone
          FROM jsonb_array_elements(messages) one, jsonb_to_record(one) AS given (
              payload_base64 text, key text, headers jsonb, idempotency_key text, subject text, version integer,
              deliver_at timestamptz, delay interval, replace boolean, tombstone boolean)
          OFFSET 0) m;
END
$$;
COMMENT ON FUNCTION respool.produce_batch IS 'Public. Produces many messages with the caller''s transaction.';

-- With no transaction of the caller's to wait for, it can wake the members too.
CREATE OR REPLACE PROCEDURE respool.produce_now(stream text, messages jsonb) LANGUAGE plpgsql AS $$
DECLARE
    _stream_id integer;
BEGIN
    CALL respool.begin_own_transaction();
    PERFORM respool.produce_batch(stream, messages);
    _stream_id := (respool.find_stream(stream)).id;
    COMMIT;
    PERFORM respool.announce(_stream_id);
END
$$;
COMMENT ON PROCEDURE respool.produce_now IS 'Public. Produces many messages in a transaction of its own, and wakes the members.';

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
DECLARE
    _is_quick boolean := respool.enter_inbox_quickly(_stream) IS TRUE;
BEGIN
    IF NOT _is_quick THEN
        IF NOT respool.may('producer') THEN
            PERFORM respool.fail_grant('producer');
        END IF;
        PERFORM respool.require_synchronous_standby(),
            pg_advisory_xact_lock_shared('respool.inbox'::regclass::oid::integer, hashtext(_stream));
    END IF;
    _found := respool.find_stream(_stream);
    IF NOT _is_quick AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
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

-- Takes the lock of `enter_inbox` if that would have nothing else to do but look the stream up, and says so. It is inlined.
CREATE OR REPLACE FUNCTION respool.enter_inbox_quickly(_stream text) RETURNS boolean LANGUAGE sql AS $$
    SELECT has_table_privilege('respool.inbox'::regclass::oid, 'INSERT')
        AND current_setting('synchronous_standby_names') = '' AND current_setting('transaction_isolation') = 'read committed'
        AND pg_try_advisory_xact_lock_shared('respool.inbox'::regclass::oid::integer, hashtext(_stream))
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
