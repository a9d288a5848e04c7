-- Starts a durable READ COMMITTED transaction, whatever the database's defaults. Inside a caller's
-- transaction the COMMIT fails, which is the point: a caller must never hold our locks.
CREATE OR REPLACE PROCEDURE respool.begin_own_transaction() LANGUAGE plpgsql AS $$
BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = local; -- the least that survives a crash
    END IF;
END
$$;

-- Calls one function with named arguments, and commits before it answers. A plain SELECT would
-- keep its locks for as long as a frozen client left the result unread.
CREATE OR REPLACE PROCEDURE respool.run(_function text, _arguments jsonb, OUT _result text)
LANGUAGE plpgsql AS $$
BEGIN
    CALL respool.begin_own_transaction();
    EXECUTE format(
        'SELECT to_jsonb(respool.%I(%s))::text',
        _function,
        (SELECT string_agg(format('%I => %L', '_' || key, value), ', ')
         FROM jsonb_each_text(_arguments)))
    INTO _result;
    COMMIT;
END
$$;
