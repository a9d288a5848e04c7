-- Forks: has the database gone back in time?

-- A row, if the server has started since the stream was last looked at. It is inlined into its query.
CREATE OR REPLACE FUNCTION respool.unnoticed_start(_stream_id integer) RETURNS SETOF boolean LANGUAGE sql STABLE AS $$
    SELECT true FROM respool.lineages WHERE stream_id = _stream_id AND server IS DISTINCT FROM respool.server_identity()
$$;

-- What every append, claim and commit does first. Once after each start of the server it takes the
-- stream lock, so it comes before any other lock.
CREATE OR REPLACE FUNCTION respool.notice_fork(_stream_id integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _copy respool.copies;
BEGIN
    PERFORM FROM respool.unnoticed_start(_stream_id);
    IF FOUND AND (SELECT role FROM respool.roles WHERE stream_id = _stream_id) = 'primary' THEN
        _copy := respool.lock_copy((respool.stream_by_id(_stream_id)).name);
        PERFORM respool.note_fork(c, respool.lineage_change(c.id))
        FROM respool.copies c JOIN respool.lineages l ON l.stream_id = c.id
        WHERE c.id IN (_copy.id, _copy.twin_id) AND c.role = 'primary'
          AND l.server IS DISTINCT FROM respool.server_identity();
        PERFORM respool.fire_in_doubt(_copy.id) WHERE (respool.noticed_fork(_copy.id)).server = respool.server_identity();
    END IF;
END
$$;

-- For those who cannot take the stream lock to notice.
CREATE OR REPLACE FUNCTION respool.refuse_unnoticed_fork(_stream_id integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _change text := respool.lineage_change(_stream_id);
BEGIN
    IF _change IS NOT NULL THEN
        PERFORM respool.fail_forked(name, _change) FROM respool.stream_by_id(_stream_id) s
        WHERE respool.is_fork(s, _change);
    END IF;
END
$$;

-- Whether the database has lost an append that a member read, or a commit that it made. That is
-- a fork whatever the lineage and the policies say. Then it locks the stream and its groups.
CREATE OR REPLACE FUNCTION respool.has_forked(_stream text, _group_id integer, _mark jsonb, _commit jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _made respool.progress := jsonb_populate_record(NULL::respool.progress, _commit);
    _copy respool.copies;
BEGIN
    -- A failback replaces the groups, and cuts the log on purpose.
    IF NOT EXISTS (SELECT FROM respool.groups WHERE id = _group_id) THEN
        RETURN false;
    END IF;
    BEGIN
        PERFORM respool.verify_mark(_mark);
        IF _commit IS NULL OR EXISTS (
            SELECT FROM respool.progress WHERE group_id = _group_id AND share = _made.share
              AND (epoch, seq) >= (_made.epoch, _made.seq))
        THEN
            RETURN false;
        END IF;
    EXCEPTION WHEN SQLSTATE 'RS000' THEN
        NULL;
    END;

    PERFORM respool.notice_fork((respool.lock_copy(_stream)).id);
    _copy := respool.find_copy(_stream);
    IF _copy.role = 'primary' AND (respool.noticed_fork(_copy.id)).server IS DISTINCT FROM respool.server_identity()
        AND NOT EXISTS (SELECT FROM respool.forks WHERE stream_id = _copy.id AND server = respool.server_identity())
    THEN
        PERFORM respool.note_fork(_copy, 'restored');
        PERFORM respool.fire_in_doubt(_copy.id);
    END IF;
    RETURN true;
END
$$;
CALL respool.allow('has_forked', '{consumer}');
