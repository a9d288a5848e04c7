-- Noticing that the database has gone back in time: a promoted replica, a point-in-time recovery
-- or a restored dump.

-- What identifies this database's history. A hosted server may keep a part to itself, which is
-- then left out, and so never counts as a change.
CREATE OR REPLACE FUNCTION respool.lineage() RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    _lineage jsonb := jsonb_build_object(
        'server', respool.server_identity(), 'table', 'respool.streams'::regclass::oid,
        'database', (SELECT oid FROM pg_database WHERE datname = current_database()),
        'version', current_setting('server_version_num')::integer / 10000);
BEGIN
    BEGIN
        _lineage := _lineage || jsonb_build_object('cluster', (pg_control_system()).system_identifier::text);
    EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR undefined_function THEN
        NULL;
    END;
    BEGIN
        _lineage := _lineage || jsonb_build_object('timeline', left(pg_walfile_name(pg_current_wal_lsn()), 8));
    EXCEPTION WHEN object_not_in_prerequisite_state OR insufficient_privilege OR feature_not_supported THEN
        NULL;
    END;
    RETURN _lineage;
END
$$;

-- 'restored' or 'promoted' if the history has changed since the stream last looked; else NULL.
-- pg_upgrade makes a new cluster, but keeps the tables' oids and loses nothing.
CREATE OR REPLACE FUNCTION respool.lineage_change(_stream respool.streams) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _was jsonb := _stream.lineage;
    _is jsonb;
BEGIN
    -- No history changes without changing this too, and it is cheap to ask.
    IF _was ->> 'server' = respool.server_identity() THEN
        RETURN NULL;
    END IF;
    _is := respool.lineage();
    RETURN CASE
        WHEN _is ->> 'table' <> _was ->> 'table' THEN 'restored'
        WHEN _is -> 'version' > _was -> 'version' OR _is ->> 'timeline' < _was ->> 'timeline' COLLATE "C" THEN NULL
        WHEN _is ->> 'cluster' <> _was ->> 'cluster' OR _is ->> 'database' <> _was ->> 'database' THEN 'restored'
        WHEN _is ->> 'timeline' <> _was ->> 'timeline' THEN 'promoted' END;
END
$$;

-- The fork as it would be recorded now, before any id is given out again. The old primary may have
-- drained and handled what is still in the inbox here.
CREATE OR REPLACE FUNCTION respool.replica_fork(_stream respool.streams, _change text)
RETURNS respool.forks LANGUAGE plpgsql AS $$
DECLARE
    _head respool.heads := respool.head_of(_stream.id);
    _replayed_to timestamptz;
    _fork respool.forks;
BEGIN
    BEGIN
        _replayed_to := CASE _change WHEN 'promoted' THEN pg_last_xact_replay_timestamp() END;
    EXCEPTION WHEN insufficient_privilege OR feature_not_supported THEN
        NULL;
    END;
    _fork.kind := 'replica';
    _fork.state := 'open';
    _fork.server := respool.server_identity();
    -- An earlier fork that nobody has decided on is part of this one.
    _fork.fork_id := least(_head.next_id, (_stream.noticed_fork ->> 'fork_id')::bigint);
    _fork.doubt_to := _head.next_id + (
        SELECT count(*) FROM respool.inbox
        WHERE stream_id IN (_stream.id, _stream.twin_id) AND coalesce(time <= _replayed_to, true));
    _fork.at := clock_timestamp();
    _fork.copied_at := least(_fork.at, coalesce(_replayed_to, greatest(_head.at, (
        SELECT max(p.at) FROM respool.groups g JOIN respool.progress p ON p.group_id = g.id
        WHERE g.stream_id = _stream.id))));
    _fork.stale_ms := extract(epoch FROM _fork.at - _fork.copied_at) * 1000;
    RETURN _fork;
END
$$;

-- Whether a policy says that `_change` loses nothing for `_group`, or with '' for the stream.
CREATE OR REPLACE FUNCTION respool.is_lossless(_stream_id integer, _group text, _change text)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT (_change = 'promoted' AND coalesce(
        respool.policy_of(_stream_id, _group), respool.policy_of(_stream_id, '')) -> 'lossless' = 'true') IS TRUE
$$;

-- Whether `_change` leaves anything to decide.
CREATE OR REPLACE FUNCTION respool.is_fork(_stream respool.streams, _change text)
RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT _change IS NOT NULL AND NOT coalesce(
        bool_and(respool.is_lossless(_stream.id, name, _change)), respool.is_lossless(_stream.id, '', _change))
    FROM respool.groups WHERE stream_id = _stream.id AND lives_in IS NULL
$$;

-- Remembers the fork that `_change` has made, doubts the groups' places, and has the one-way ones
-- wait. Needs the stream lock, and locks the groups.
CREATE OR REPLACE FUNCTION respool.note_fork(_stream respool.streams, _change text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _fork respool.forks;
    _group respool.groups;
BEGIN
    UPDATE respool.streams SET lineage = respool.lineage() WHERE id = _stream.id;
    IF NOT respool.is_fork(_stream, _change) THEN
        RETURN;
    END IF;
    _fork := respool.replica_fork(_stream, _change);
    UPDATE respool.streams SET noticed_fork = to_jsonb(_fork) || jsonb_build_object('change', _change)
    WHERE id = _stream.id;
    FOR _group IN
        SELECT * FROM respool.groups WHERE stream_id = _stream.id AND external IS NULL AND lives_in IS NULL
          AND NOT respool.is_lossless(_stream.id, name, _change)
        ORDER BY id FOR NO KEY UPDATE
    LOOP
        PERFORM respool.doubt_place(_group.id, _fork);
        UPDATE respool.groups
        SET awaits_failover = awaits_failover OR settings ->> 'effects' = 'one-way', generation = generation + 1
        WHERE id = _group.id;
    END LOOP;
END
$$;

-- What every append, claim and commit does first. Once after each start of the server it takes the
-- stream lock, so it comes before any other lock.
CREATE OR REPLACE FUNCTION respool.notice_fork(_stream respool.streams) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF _stream.role <> 'primary' OR _stream.lineage ->> 'server' = respool.server_identity() THEN
        RETURN;
    END IF;
    _stream := respool.lock_stream(_stream.name);
    PERFORM respool.note_fork(s, respool.lineage_change(s)) FROM respool.streams s
    WHERE id IN (_stream.id, _stream.twin_id) AND role = 'primary'
      AND lineage ->> 'server' IS DISTINCT FROM respool.server_identity();
END
$$;

-- For those who cannot take the stream lock to notice.
CREATE OR REPLACE FUNCTION respool.refuse_unnoticed_fork(_stream respool.streams) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _change text := respool.lineage_change(_stream);
BEGIN
    IF _change IS NOT NULL AND respool.is_fork(_stream, _change) THEN
        PERFORM respool.fail_forked(_stream.name, _change);
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.fail_forked(_stream text, _change text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('forked',
        format('the database of stream "%s" has been %s, and may have lost commits', _stream, _change),
        format('Decide with `respool failover --%s`.', _change))
$$;

-- Whether the database has lost an append that a member read, or a commit that it made. That is
-- a fork whatever the lineage and the policies say. Then it locks the stream and its groups.
CREATE OR REPLACE FUNCTION respool.has_forked(_stream text, _group_id integer, _mark jsonb, _commit jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _made respool.progress := jsonb_populate_record(NULL::respool.progress, _commit);
    _log respool.streams;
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

    PERFORM respool.notice_fork(respool.lock_stream(_stream));
    _log := respool.find_stream(_stream);
    IF _log.role = 'primary' AND _log.noticed_fork ->> 'server' IS DISTINCT FROM respool.server_identity()
        AND NOT EXISTS (SELECT FROM respool.forks WHERE stream_id = _log.id AND server = respool.server_identity())
    THEN
        PERFORM respool.note_fork(_log, 'restored');
    END IF;
    RETURN true;
END
$$;
