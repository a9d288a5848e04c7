-- Erasure: where else are the messages?

CREATE OR REPLACE FUNCTION respool.term_of(_stream_id integer) RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT term FROM respool.roles WHERE stream_id = _stream_id
$$;

-- The streams of its window, the old one first, and those that an aborted window has left with copies.
CREATE OR REPLACE FUNCTION respool.holding_copies(_stream_id integer) RETURNS integer[] LANGUAGE sql STABLE AS $$
    SELECT ids || ARRAY(
        SELECT stream_id FROM respool.replacements WHERE stream_id <> ALL (ids)
          AND replaced_by IN (SELECT name FROM respool.streams WHERE id = ANY (ids)) ORDER BY stream_id)
    FROM respool.streams_of_window(_stream_id) ids
$$;

-- A backfill must not bring a window's new stream what the old one still has. So that waits for the old
-- one's erasure, and for the page that a backfill has in hand.
CREATE OR REPLACE FUNCTION respool.may_erase(_stream_id integer, _uid uuid) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _old_id integer := (SELECT old_id FROM respool.windows WHERE new_id = _stream_id);
BEGIN
    IF EXISTS (SELECT FROM respool.erasures WHERE stream_id = _old_id AND uid = _uid AND seq IS NULL AND is_original) THEN
        RETURN false;
    END IF;
    PERFORM pg_advisory_xact_lock('respool.windows'::regclass::oid::integer, hashtext(name)) FROM respool.streams WHERE id = _old_id;
    RETURN true;
END
$$;

-- A conversion's error may quote the payload.
CREATE OR REPLACE FUNCTION respool.forget_in_links(_stream_id integer, _ids bigint[]) RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.rejects WHERE stream_id = _stream_id AND id = ANY (_ids)
$$;

-- Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.erase_in_links(_log respool.streams, _erasure respool.erasures) RETURNS void LANGUAGE sql AS $$
    SELECT respool.erase_set_aside(_log, _erasure)
$$;

-- The standbys that are not known to have finished the erasure that is number `_seq` here.
CREATE OR REPLACE FUNCTION respool.standbys_to_erase(_stream_id integer, _seq bigint) RETURNS text[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT standby FROM respool.mirrors WHERE stream_id = _stream_id AND coalesce(erasures_done < _seq, true) ORDER BY 1)
$$;

-- The oldest erasure that a standby has not finished.
CREATE OR REPLACE FUNCTION respool.oldest_unerased(_stream_id integer) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('standby', m.standby, 'since', e.at)
    FROM respool.mirrors m JOIN respool.erasures e ON e.stream_id = m.stream_id AND e.seq = m.erasures_done + 1
    WHERE m.stream_id = _stream_id ORDER BY e.at LIMIT 1
$$;
