-- Noticing that PostgreSQL's own replica was promoted, and remembering where the stream stood.

CREATE OR REPLACE FUNCTION respool.timeline() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN left(pg_walfile_name(pg_current_wal_lsn()), 8);
EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege OR feature_not_supported THEN
    RETURN ''; -- some hosted servers keep that to themselves
END
$$;

-- The fork as it would be recorded now, before any id is given out again.
CREATE OR REPLACE FUNCTION respool.replica_fork(_stream respool.streams)
RETURNS respool.forks LANGUAGE plpgsql AS $$
DECLARE
    _head respool.heads := respool.head_of(_stream.id);
    _fork respool.forks;
BEGIN
    _fork.kind := 'replica';
    _fork.fork_id := _head.next_id;
    _fork.at := clock_timestamp();
    _fork.copied_at := coalesce(pg_last_xact_replay_timestamp(), least(_fork.at, greatest(
        _head.at, pg_postmaster_start_time())));
    _fork.stale_ms := greatest(extract(epoch FROM _fork.at - _fork.copied_at) * 1000, 0);
    _fork.timeline := respool.timeline();
    RETURN _fork;
END
$$;

-- Remembers the fork if the timeline has changed, or if a member has `_seen_loss`. Most promotions
-- lose nothing, so this alone stops nobody. Needs the stream lock.
CREATE OR REPLACE FUNCTION respool.note_fork(_stream respool.streams, _seen_loss boolean)
RETURNS void LANGUAGE sql AS $$
    UPDATE respool.streams
    SET timeline = respool.timeline(),
        noticed_fork = to_jsonb(respool.replica_fork(_stream)) || jsonb_build_object('server', respool.server_identity())
    WHERE id = _stream.id AND (timeline <> respool.timeline()
        OR (_seen_loss AND noticed_fork ->> 'server' IS DISTINCT FROM respool.server_identity()))
$$;

-- Whether the database has lost an append that a member read, or a commit that it made. If so,
-- a group with one-way effects waits for a failover, unless it has been moved since `_era`.
-- Then it locks the stream and the group.
CREATE OR REPLACE FUNCTION respool.has_forked(
    _stream text, _group_id integer, _era bigint, _mark jsonb, _commit jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _made respool.progress := jsonb_populate_record(NULL::respool.progress, _commit);
    _log respool.streams;
BEGIN
    BEGIN
        PERFORM respool.verify_mark(_mark);
        IF _commit IS NULL OR NOT EXISTS (SELECT FROM respool.groups WHERE id = _group_id) OR EXISTS (
            SELECT FROM respool.progress WHERE group_id = _group_id AND share = _made.share
              AND (epoch, seq) >= (_made.epoch, _made.seq))
        THEN
            RETURN false;
        END IF;
    EXCEPTION WHEN SQLSTATE 'RS000' THEN
        NULL;
    END;

    _log := respool.lock_stream(_stream);
    PERFORM FROM respool.groups WHERE id = _group_id AND era <= _era AND NOT awaits_failover
    FOR NO KEY UPDATE;
    IF FOUND AND _log.role = 'primary' THEN
        PERFORM respool.note_fork(_log, true);
        UPDATE respool.groups SET awaits_failover = true, generation = generation + 1
        WHERE id = _group_id AND settings ->> 'effects' = 'one-way';
    END IF;
    RETURN true;
END
$$;
