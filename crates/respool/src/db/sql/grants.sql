-- Giving the three grants to database roles. The catalog is the only record of who has which, so
-- it follows a renamed or dropped role, and a dump.

CREATE OR REPLACE VIEW respool.grants AS
SELECT r.rolname::text AS role, marks.kind
FROM (SELECT 'producer', proowner, proacl, 'EXECUTE' FROM pg_proc WHERE oid = to_regproc('respool.as_producer')
      UNION ALL
      SELECT 'consumer', proowner, proacl, 'EXECUTE' FROM pg_proc WHERE oid = to_regproc('respool.as_consumer')
      UNION ALL
      SELECT 'operator', relowner, relacl, 'INSERT' FROM pg_class WHERE oid = 'respool.moves'::regclass
     ) marks (kind, owner, acl, privilege),
     aclexplode(marks.acl) given JOIN pg_roles r ON r.oid = given.grantee
WHERE given.privilege_type = marks.privilege AND given.grantee <> marks.owner
GROUP BY 1, 2;
COMMENT ON VIEW respool.grants IS 'Public. Which role has which grant.';

-- By name, since the schema may hold tables of the application too.
CREATE OR REPLACE FUNCTION respool.own_tables() RETURNS SETOF text LANGUAGE sql AS $$
    SELECT 'respool.' || name FROM unnest('{
        streams, heads, voided_requests, storage, chunks, inbox, idempotency_keys, groups, members,
        leases, progress, deliveries, batches, verdicts, moves, upkeep_lease, identity, mirrors, standbys,
        policies, forks, set_asides, stranded, windows, rejects, uses, retired,
        departures, heartbeats, left_jobs, left_places, recovered_pages, roles, replacements, lineages,
        noticed_forks, deletions, jobs, stagings, suspects, paces, receipts, former_subjects, delayed,
        pruned_delays, stranded_delays, key_indexes, latest_keys, superseded, erasures, finished, read_ahead,
        troubles, kafka_links, kafka_pages, kafka_moves, ended_imports, one_way_in_kafka}'::text[]) name
$$;

-- Makes the rights of `_role` in this schema exactly those of `_kinds`.
CREATE OR REPLACE FUNCTION respool.set_grants(_role text, _kinds text[])
RETURNS void LANGUAGE plpgsql SET client_min_messages = error AS $$
DECLARE
    _schema regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = 'respool.streams'::regclass);
    _tables text := (SELECT string_agg(name, ', ') FROM respool.own_tables() name);
    _right record;
BEGIN
    FOR _right IN
        SELECT * FROM (
            VALUES ('USAGE ON SCHEMA ' || _schema::text, '{producer, consumer, operator}'::text[]),
                   ('SELECT ON respool.dead_letters, respool.delayed_messages, respool.schedules, respool.grants, respool.copies, ' || _tables, '{consumer, operator}'),
                   ('INSERT, UPDATE, DELETE ON ' || _tables, '{operator}'),
                   ('SELECT ON respool.migrations, respool.streams, respool.retired', '{producer, consumer, operator}'),
                   ('SELECT ON respool.departures, respool.function_grants, respool.windows', '{producer, consumer, operator}'),
                   ('INSERT ON respool.inbox', '{producer, operator}'),
                   ('INSERT ON respool.verdicts', '{consumer, operator}')
            UNION ALL
            SELECT 'EXECUTE ON FUNCTION respool.' || name, grants FROM respool.definers()
            UNION ALL
            -- For a database that withholds EXECUTE from PUBLIC. These carry no rights of their own.
            SELECT 'EXECUTE ON ROUTINE ' || oid::regprocedure::text, '{producer, consumer, operator}'
            FROM pg_proc WHERE pronamespace = _schema AND NOT prosecdef
              AND NOT has_function_privilege('public', oid, 'EXECUTE') AND pg_has_role(proowner, 'USAGE')
        ) rights (what, kinds)
        ORDER BY kinds && _kinds -- the rights overlap, so revoke first
    LOOP
        EXECUTE format(CASE WHEN _right.kinds && _kinds THEN 'GRANT %s TO %I' ELSE 'REVOKE %s FROM %I' END,
            _right.what, _role);
    END LOOP;
    IF _kinds <> '{}' AND NOT has_schema_privilege(_role, _schema, 'USAGE') THEN
        PERFORM respool.fail('permission_denied', format('role %I may not use the schema', _role),
            format('Have the schema''s owner run GRANT USAGE ON SCHEMA %s TO %I.', _schema, _role));
    END IF;
END
$$;

-- Definer functions are open to all when they are made, and again after a restore without rights.
-- The lock is for all changes of rights, which fail if they meet.
CREATE OR REPLACE FUNCTION respool.close_definers() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock('respool.function_grants'::regclass::oid::bigint);
    EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC',
        (SELECT string_agg('respool.' || name, ', ') FROM respool.definers()));
END
$$;

-- What every definer function does first. While they are open to all, they serve only their owner.
CREATE OR REPLACE FUNCTION respool.require_closed_definers() RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF has_function_privilege('public', 'respool.as_producer'::regproc::oid, 'EXECUTE')
        AND NOT pg_has_role(coalesce(nullif(current_setting('role'), 'none'), session_user), current_user, 'MEMBER')
    THEN
        PERFORM respool.fail('permission_denied', 'the schema was restored without its grants',
            'Have its owner give them again, as in SELECT respool.grant(''consumer'', ''ROLE'').');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.change_grant(_kind text, _role text, _give boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _owner name := (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = 'respool.streams'::regclass);
BEGIN
    IF NOT pg_has_role(_owner, 'USAGE') THEN
        PERFORM respool.fail('permission_denied', 'only the schema''s owner gives and takes grants',
            format('Run this as role %I.', _owner));
    ELSIF (_kind IN ('producer', 'consumer', 'operator')) IS NOT TRUE THEN
        PERFORM respool.fail('invalid_setting', format('there is no grant %L', _kind),
            'Write producer, consumer or operator, and then the role.');
    ELSIF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = _role) THEN
        PERFORM respool.fail('invalid_setting', format('there is no role %L', _role),
            'Have an administrator create it, or check its spelling and case.');
    ELSIF _role = _owner THEN
        PERFORM respool.fail('invalid_setting', format('role %I owns the schema', _role),
            'It may always do everything. Name another role.');
    END IF;
    PERFORM respool.close_definers();
    PERFORM respool.set_grants(_role, ARRAY(
        SELECT kind FROM respool.grants WHERE role = _role AND kind <> _kind
        UNION ALL SELECT _kind WHERE _give));
END
$$;

CREATE OR REPLACE FUNCTION respool.grant(kind text, role text) RETURNS void LANGUAGE sql AS $$
    SELECT respool.change_grant(kind, role, true)
$$;
COMMENT ON FUNCTION respool.grant IS 'Public. Makes a role a producer, a consumer or an operator.';

CREATE OR REPLACE FUNCTION respool.revoke(kind text, role text) RETURNS void LANGUAGE sql AS $$
    SELECT respool.change_grant(kind, role, false)
$$;
COMMENT ON FUNCTION respool.revoke IS 'Public. Takes a grant back.';

-- The last step of every migration, which may have added tables and functions.
CREATE OR REPLACE FUNCTION respool.renew_grants() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.close_definers();
    PERFORM respool.set_grants(role, array_agg(kind)) FROM respool.grants GROUP BY role;
END
$$;

CREATE OR REPLACE FUNCTION respool.definers() RETURNS SETOF respool.function_grants LANGUAGE sql AS $$
    SELECT g.* FROM respool.function_grants g JOIN pg_proc p ON p.oid = to_regproc('respool.' || g.name)
    WHERE p.prosecdef
$$;
