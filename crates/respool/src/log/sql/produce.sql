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
    _stream respool.streams := respool.enter_inbox(stream);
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
    VALUES (_stream.id, key, idempotency_key, headers::text, payload,
            CASE WHEN _stream.twin_id IS NOT NULL THEN respool.who() END);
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
    _stream respool.streams := respool.enter_inbox(_name);
    _writer text := CASE WHEN _stream.twin_id IS NOT NULL THEN respool.who() END;
    _message record;
BEGIN
    FOR _message IN SELECT * FROM respool.unpack(_records) LOOP
        IF length(_message.payload) > _stream.max_message_bytes THEN
            PERFORM respool.check_size('payload', length(_message.payload), _stream.max_message_bytes);
        END IF;
        INSERT INTO respool.inbox (stream_id, key, idempotency_key, headers, payload, writer)
        VALUES (_stream.id, _message.key, _message.idempotency_key,
                nullif(_message.headers::text, '{}'), _message.payload, _writer);
    END LOOP;
END
$$;
