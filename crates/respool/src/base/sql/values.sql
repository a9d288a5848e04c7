-- Small conversions that many functions share.

-- Not random(): a session may have seeded that.
CREATE OR REPLACE FUNCTION respool.new_token() RETURNS bigint LANGUAGE sql VOLATILE AS $$
    SELECT uuid_hash_extended(gen_random_uuid(), 0)
$$;

CREATE OR REPLACE FUNCTION respool.millis(_ms bigint) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT _ms * interval '1 millisecond'
$$;

CREATE OR REPLACE FUNCTION respool.bigints(_list jsonb) RETURNS bigint[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT jsonb_array_elements_text(_list)::bigint)
$$;

-- The ids from `_from` up to but not including `_to`.
CREATE OR REPLACE FUNCTION respool.span(_from bigint, _to bigint)
RETURNS int8multirange LANGUAGE sql IMMUTABLE AS $$
    SELECT int8multirange(int8range(_from, greatest(_from, _to)))
$$;

CREATE OR REPLACE FUNCTION respool.id_count(_ids int8multirange) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(sum(upper(r) - lower(r)), 0)::bigint FROM unnest(_ids) r
$$;

CREATE OR REPLACE FUNCTION respool.json_or_null(_payload bytea)
RETURNS json LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN convert_from(_payload, 'UTF8')::json;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN NULL;
END
$$;

-- Whether something that lasts about `_for_ms` has ended. An end that is much further off was set
-- before the clock was put back.
CREATE OR REPLACE FUNCTION respool.has_lapsed(_ends timestamptz, _for_ms bigint) RETURNS boolean LANGUAGE sql AS $$
    SELECT _ends < clock_timestamp() OR _ends > clock_timestamp() + respool.millis(2 * _for_ms + 60000) AND isfinite(_ends)
$$;

-- NULL for an empty list, and for JSON's null.
CREATE OR REPLACE FUNCTION respool.texts(_list jsonb) RETURNS text[] LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN (SELECT array_agg(one) FROM jsonb_array_elements_text(nullif(_list, 'null')) one);
END
$$;

CREATE OR REPLACE FUNCTION respool.id_set(_ids bigint[]) RETURNS int8multirange LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') FROM unnest(_ids) id
$$;
