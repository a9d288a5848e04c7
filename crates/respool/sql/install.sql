DO $install$
DECLARE
    _callers text[] := ARRAY[
        current_setting('role'), current_setting('check_function_bodies'), current_setting('client_min_messages')];
BEGIN
    PERFORM set_config('check_function_bodies', 'off', true), set_config('client_min_messages', 'warning', true);
    -- Any other could not hold every key, header and handler's error.
    IF getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII') THEN
        RAISE USING ERRCODE = 'RS000', DETAIL = 'invalid_setting',
            MESSAGE = format('database %I has the encoding %s, which cannot hold all text',
                current_database(), getdatabaseencoding()),
            HINT = 'Use a database made with CREATE DATABASE name TEMPLATE template0 ENCODING UTF8.';
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = local;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtextextended('respool schema {name}', 0));
    -- IF NOT EXISTS would ask for a grant that the owner of a ready-made schema lacks.
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{name}') THEN
        IF NOT has_database_privilege(current_database(), 'CREATE') THEN
            RAISE USING ERRCODE = 'RS000', DETAIL = 'permission_denied',
                MESSAGE = format('role %I may not create the schema {name}', current_user),
                HINT = format('Have an administrator run CREATE SCHEMA %1$I AUTHORIZATION %2$I, '
                    'or GRANT CREATE ON DATABASE %3$I TO %2$I.',
                    '{name}', current_user, current_database());
        END IF;
        CREATE SCHEMA "{name}";
    ELSIF NOT (has_schema_privilege('{name}', 'USAGE') AND has_schema_privilege('{name}', 'CREATE'))
    THEN
        RAISE USING ERRCODE = 'RS000', DETAIL = 'permission_denied',
            MESSAGE = format('role %I may not install into the schema {name}', current_user),
            HINT = format('Use its owner, or have it run GRANT USAGE, CREATE ON SCHEMA %I TO %I.',
                '{name}', current_user);
    END IF;
    CREATE TABLE IF NOT EXISTS respool.migrations (
        version       integer PRIMARY KEY,
        oldest_client integer NOT NULL,
        applied_at    timestamptz NOT NULL DEFAULT now()
    );
    IF NOT EXISTS (SELECT FROM respool.migrations WHERE version > {version}) THEN
        -- Whoever migrates, all objects keep one owner: definer functions have its rights.
        PERFORM set_config('role', pg_get_userbyid(relowner), true) FROM pg_class
        WHERE oid = 'respool.migrations'::regclass AND pg_get_userbyid(relowner) <> current_user;
{steps}
    END IF;
    -- The caller's transaction may go on.
    PERFORM set_config(name, was, true)
    FROM unnest('{role, check_function_bodies, client_min_messages}'::text[], _callers) AS settings (name, was);
END
$install$;
