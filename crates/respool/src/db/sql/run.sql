-- Starts a durable READ COMMITTED transaction, whatever the database's defaults. Inside a caller's
-- transaction the COMMIT fails, which is the point: a caller must never hold our locks.
CREATE OR REPLACE PROCEDURE respool.begin_own_transaction() LANGUAGE plpgsql AS $$
BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    -- Estimates through functions and views are far too high, and compiling takes longer than any call.
    SET LOCAL jit = off;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = local; -- the least that survives a crash
    END IF;
    IF current_setting('client_min_messages') = 'error' THEN
        SET LOCAL client_min_messages = warning; -- see replication.sql
    END IF;
END
$$;

-- Calls one function with named arguments, and returns its result as JSON. Every lookup has an index, and
-- a plan that scans a table while it is small would outlast that.
CREATE OR REPLACE FUNCTION respool.dispatch(_function text, _arguments jsonb, OUT _result text)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    EXECUTE format(
        'SELECT to_jsonb(respool.%I(%s))::text',
        _function,
        (SELECT string_agg(format('%I => %L', '_' || key, value), ', ')
         FROM jsonb_each_text(_arguments)))
    INTO _result;
END
$$;

-- Makes several such calls, given as [{function, arguments}], in one transaction.
CREATE OR REPLACE FUNCTION respool.dispatch_all(_calls jsonb) RETURNS jsonb[] LANGUAGE plpgsql AS $$
DECLARE
    _call jsonb;
    _results jsonb[] := '{}';
BEGIN
    FOR _call IN SELECT * FROM jsonb_array_elements(_calls) LOOP
        _results := array_append(_results, respool.dispatch(_call ->> 'function', _call -> 'arguments')::jsonb);
    END LOOP;
    RETURN _results;
END
$$;

-- Raises what those calls would, and changes nothing.
CREATE OR REPLACE FUNCTION respool.try_all(_calls jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.dispatch_all(_calls);
    RAISE SQLSTATE 'RS001';
EXCEPTION WHEN SQLSTATE 'RS001' THEN
    NULL;
END
$$;

-- One call, if the caller's grants allow it, with a commit before the answer. A plain SELECT would
-- keep its locks for as long as a frozen client left the result unread.
CREATE OR REPLACE PROCEDURE respool.run(_function text, _arguments jsonb, OUT _result text)
LANGUAGE plpgsql AS $$
BEGIN
    CALL respool.begin_own_transaction();
    _result := respool.invoke(_function, _arguments);
    COMMIT;
END
$$;
