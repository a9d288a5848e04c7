-- The share of a key: the first four bytes of its SHA-256, big-endian, modulo the share
-- count. Frozen: base/ids.rs computes the same, and stored keys depend on it.
CREATE OR REPLACE FUNCTION respool.share_of(key text, shares integer)
RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT (('x' || encode(substr(sha256(convert_to(key, 'UTF8')), 1, 4), 'hex'))::bit(32)::bigint
        % shares)::integer
$$;
COMMENT ON FUNCTION respool.share_of IS 'Public. A key''s share.';

-- What `share_of` divides, for finding the share of a key that must not be kept.
CREATE OR REPLACE FUNCTION respool.key_number(_key text) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT ('x' || encode(substr(sha256(convert_to(_key, 'UTF8')), 1, 4), 'hex'))::bit(32)::bigint
$$;
