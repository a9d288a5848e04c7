-- What a producer and a consumer may ask for. Neither can write the tables, so each has one definer
-- function, which calls on its behalf the functions that allow its grant. An operator has the tables.

-- Lets `_grants` call the function that it follows: directly if that has definer rights, and else
-- by delegation. An operator needs naming only for the first kind.
CREATE OR REPLACE PROCEDURE respool.allow(_function text, _grants text[]) LANGUAGE sql AS $$
    INSERT INTO respool.function_grants VALUES (_function, _grants)
$$;
DELETE FROM respool.function_grants;

CREATE OR REPLACE FUNCTION respool.may(_grant text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT has_table_privilege('respool.moves'::regclass::oid, 'INSERT') OR CASE _grant
        WHEN 'producer' THEN has_function_privilege('respool.as_producer'::regproc::oid, 'EXECUTE')
        WHEN 'consumer' THEN has_function_privilege('respool.as_consumer'::regproc::oid, 'EXECUTE')
        ELSE false END
$$;

CREATE OR REPLACE FUNCTION respool.fail_grant(_grant text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('permission_denied',
        format('this needs the %s grant, which role %I lacks', _grant, current_user),
        format($hint$Have the schema's owner run SELECT respool.grant(%L, %L).$hint$, _grant, current_user))
$$;

-- Whether this transaction has the owner's rights on behalf of a producer or a consumer.
CREATE OR REPLACE FUNCTION respool.is_delegated() RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT current_setting('respool_call.delegated', true) IS NOT DISTINCT FROM 'on'
$$;

CREATE OR REPLACE FUNCTION respool.delegate(_grant text, _function text, _arguments jsonb)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM respool.function_grants WHERE name = _function AND _grant = ANY (grants)) THEN
        PERFORM respool.fail('permission_denied',
            format('the %s grant does not cover %s', _grant, _function), 'Use an operator.');
    END IF;
    PERFORM set_config('respool_call.delegated', 'on', true);
    RETURN respool.dispatch(_function, _arguments);
END
$$;

CREATE OR REPLACE FUNCTION respool.as_producer(_function text, _arguments jsonb)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM respool.require_closed_definers();
    RETURN respool.delegate('producer', _function, _arguments);
END
$$;
CALL respool.allow('as_producer', '{producer}');

CREATE OR REPLACE FUNCTION respool.as_consumer(_function text, _arguments jsonb)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM respool.require_closed_definers();
    RETURN respool.delegate('consumer', _function, _arguments);
END
$$;
CALL respool.allow('as_consumer', '{consumer}');

-- `dispatch`, by delegation if the caller needs that.
CREATE OR REPLACE FUNCTION respool.invoke(_function text, _arguments jsonb)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _grants text[];
BEGIN
    IF respool.may('operator') THEN
        RETURN respool.dispatch(_function, _arguments);
    END IF;
    _grants := (SELECT grants FROM respool.function_grants WHERE name = _function);
    IF 'consumer' = ANY (_grants) AND respool.may('consumer') THEN
        RETURN respool.as_consumer(_function, _arguments);
    ELSIF 'producer' = ANY (_grants) AND respool.may('producer') THEN
        RETURN respool.as_producer(_function, _arguments);
    END IF;
    PERFORM respool.fail_grant(coalesce(_grants[1], 'operator'));
END
$$;
