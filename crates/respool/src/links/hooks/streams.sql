-- Streams: which names are taken, and what may change.

-- Raises for the name of a stream that was retired, or that lives in another database.
CREATE OR REPLACE FUNCTION respool.refuse_former_name(_stream text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.refuse_retired(_stream), respool.refuse_departed(_stream)
$$;

CREATE OR REPLACE FUNCTION respool.begin_as_primary(_stream_id integer) RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.roles (stream_id) VALUES (_stream_id);
    INSERT INTO respool.replacements (stream_id) VALUES (_stream_id);
    SELECT respool.store_lineage(_stream_id);
$$;

-- Raises unless the stream takes new groups, changes to them, and moves.
CREATE OR REPLACE FUNCTION respool.admit_change(_stream_id integer) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.require_primary(respool.copy_by_id(_stream_id))
$$;

-- A standby gets its settings from the mirror, but may have a retention of its own.
CREATE OR REPLACE FUNCTION respool.admit_settings(_stream_id integer, _changes jsonb) RETURNS void LANGUAGE sql AS $$
    SELECT respool.require_primary(c) FROM respool.copy_by_id(_stream_id) c
    WHERE role = 'standby' AND _changes - 'retention_ms' - 'retention_bytes' - 'allow_drop_past_committed' <> '{}';
    UPDATE respool.roles SET own_retention = role = 'standby' AND (own_retention OR _changes <> '{}')
    WHERE stream_id = _stream_id;
$$;

-- A deletion must not take the only copy of a message along unawares. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.admit_deletion(_stream_id integer, _accept_loss boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies := respool.copy_by_id(_stream_id);
    _stranded bigint := respool.only_here(_copy);
BEGIN
    IF _stranded > 0 AND NOT _accept_loss THEN
        PERFORM respool.fail('loss_not_accepted',
            format('a failover has left %s acknowledged messages of "%s" in this copy alone', _stranded, _copy.name),
            'Recover them on the primary, or accept their loss.');
    ELSIF _copy.twin_id IS NOT NULL THEN
        PERFORM respool.fail_window(format('stream "%s" is in a cut-over', _copy.name), 'Retire or abort that first.');
    END IF;
    PERFORM respool.note_departure(_stream_id), respool.note_deletion(_copy);
END
$$;
