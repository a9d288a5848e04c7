-- What a producer and a consumer may ask for. Neither can write the tables: each has one door, a
-- definer function that calls the functions listed here. An operator has the tables, and no door.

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

-- The grants that admit a call, besides the operator's.
CREATE OR REPLACE FUNCTION respool.grants_for(_function text, _arguments jsonb)
RETURNS text[] LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF _function = 'register_stream' THEN
        PERFORM respool.refuse_retired(_arguments ->> 'stream');
        PERFORM respool.refuse_departed(_arguments ->> 'stream');
        RETURN CASE WHEN EXISTS (SELECT FROM respool.streams WHERE name = _arguments ->> 'stream')
                    THEN '{producer, consumer}' ELSE '{producer}' END;
    END IF;
    RETURN CASE
        -- The owner's rights must not reach a table that the caller names.
        WHEN _function = 'register_group' AND _arguments ->> 'external' IS NOT NULL THEN '{}'
        WHEN _function = 'settle_append' THEN '{producer}'
        WHEN _function IN (
            'claim', 'open_rows', 'renew', 'step', 'leave', 'has_forked', 'commit_progress',
            'save_progress', 'settle_commit', 'next_batch', 'dismiss', 'register_group', 'find_group',
            'group_names', 'refresh_group', 'group_status', 'history', 'observe', 'list_dead',
            'count_dead', 'list_held', 'count_held', 'lag_curve',
            'stream_bounds', 'stream_status', 'stream_rate', 'locate',
            'refuse_expired', 'note_read', 'declare_one_way')
        THEN '{consumer}'
        -- Upkeep only carries out stored settings, and must go on where no operator runs.
        WHEN _function IN (
            'find_stream', 'stream_names', 'copies', 'take_upkeep', 'upkeep_agenda', 'drain_step',
            'expire', 'retire_segments', 'drop_segments', 'merge_history', 'prune', 'prune_inbox',
            'note_upkeep')
        THEN '{producer, consumer}'
        ELSE '{}' END;
END
$$;

-- Whether this transaction came through a door, so that its rights are not its caller's.
CREATE OR REPLACE FUNCTION respool.is_behind_door() RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT current_setting('respool_door.entered', true) IS NOT DISTINCT FROM 'on'
$$;

CREATE OR REPLACE FUNCTION respool.admit(_grant text, _function text, _arguments jsonb)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF (_grant = ANY (respool.grants_for(_function, _arguments))) IS NOT TRUE THEN
        PERFORM respool.fail('permission_denied',
            format('the %s grant does not cover %s', _grant, _function), 'Use an operator.');
    END IF;
    PERFORM set_config('respool_door.entered', 'on', true);
    IF _function IN ('commit_progress', 'save_progress') THEN
        -- A commit that skipped the fence, or went back, would be a move.
        _arguments := _arguments - 'within';
        PERFORM respool.fail_lease(share)
        FROM jsonb_to_recordset((_arguments ->> 'shares')::jsonb)
            AS given (share integer, token bigint, position bigint)
        WHERE token IS NULL OR position < respool.position_of((_arguments ->> 'group_id')::integer, share);
    END IF;
    RETURN respool.dispatch(_function, _arguments);
END
$$;

CREATE OR REPLACE FUNCTION respool.as_producer(_function text, _arguments jsonb)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN respool.admit('producer', _function, _arguments);
END
$$;

CREATE OR REPLACE FUNCTION respool.as_consumer(_function text, _arguments jsonb)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN respool.admit('consumer', _function, _arguments);
END
$$;

-- `dispatch`, through whichever door the caller needs.
CREATE OR REPLACE FUNCTION respool.invoke(_function text, _arguments jsonb)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _grants text[];
BEGIN
    IF respool.may('operator') THEN
        RETURN respool.dispatch(_function, _arguments);
    END IF;
    _grants := respool.grants_for(_function, _arguments);
    IF 'consumer' = ANY (_grants) AND respool.may('consumer') THEN
        RETURN respool.as_consumer(_function, _arguments);
    ELSIF 'producer' = ANY (_grants) AND respool.may('producer') THEN
        RETURN respool.as_producer(_function, _arguments);
    END IF;
    PERFORM respool.fail_grant(coalesce(_grants[1], 'operator'));
END
$$;
