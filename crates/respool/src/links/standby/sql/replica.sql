-- Noticing that the database has gone back in time: a promoted replica, a point-in-time recovery
-- or a restored dump.

-- What identifies this database's history. A hosted server may keep a part to itself, which is
-- then left out, and so never counts as a change.
CREATE OR REPLACE FUNCTION respool.current_lineage() RETURNS respool.lineages LANGUAGE plpgsql AS $$
DECLARE
    _lineage respool.lineages;
BEGIN
    _lineage.server := respool.server_identity();
    _lineage.table_oid := 'respool.streams'::regclass;
    _lineage.database_oid := (SELECT oid FROM pg_database WHERE datname = current_database());
    _lineage.version := current_setting('server_version_num')::integer / 10000;
    BEGIN
        _lineage.cluster := (pg_control_system()).system_identifier;
    EXCEPTION WHEN OTHERS THEN
        NULL;
    END;
    BEGIN
        _lineage.timeline := left(pg_walfile_name(pg_current_wal_lsn()), 8);
    EXCEPTION WHEN OTHERS THEN
        NULL;
    END;
    RETURN _lineage;
END
$$;

CREATE OR REPLACE FUNCTION respool.store_lineage(_stream_id integer) RETURNS void LANGUAGE sql AS $$
    DELETE FROM respool.lineages WHERE stream_id = _stream_id;
    INSERT INTO respool.lineages
    SELECT _stream_id, server, table_oid, database_oid, version, cluster, timeline FROM respool.current_lineage();
$$;

-- 'restored' or 'promoted' if the history has changed since the stream last looked; else NULL.
-- pg_upgrade makes a new cluster, but keeps the tables' oids and loses nothing.
CREATE OR REPLACE FUNCTION respool.lineage_change(_stream_id integer) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    _was respool.lineages := (SELECT l FROM respool.lineages l WHERE stream_id = _stream_id);
    _is respool.lineages;
BEGIN
    -- No history changes without changing this too, and it is cheap to ask.
    IF _was.server = respool.server_identity() THEN
        RETURN NULL;
    END IF;
    _is := respool.current_lineage();
    RETURN CASE
        WHEN _is.table_oid <> _was.table_oid THEN 'restored'
        WHEN _is.version > _was.version OR _is.timeline < _was.timeline COLLATE "C" THEN NULL
        WHEN _is.cluster <> _was.cluster OR _is.database_oid <> _was.database_oid THEN 'restored'
        WHEN _is.timeline <> _was.timeline THEN 'promoted' END;
END
$$;

-- The fork as it would be recorded now, before any id is given out again. The old primary may have
-- drained and handled what is still in the inbox here.
CREATE OR REPLACE FUNCTION respool.replica_fork(_stream respool.copies, _change text)
RETURNS respool.forks LANGUAGE plpgsql AS $$
DECLARE
    _head respool.heads := respool.head_of(_stream.id);
    _replayed_to timestamptz;
    _fork respool.forks;
BEGIN
    BEGIN
        _replayed_to := CASE _change WHEN 'promoted' THEN pg_last_xact_replay_timestamp() END;
    EXCEPTION WHEN OTHERS THEN
        NULL;
    END;
    _fork.kind := 'replica';
    _fork.state := 'open';
    _fork.server := respool.server_identity();
    -- An earlier fork that nobody has decided on is part of this one.
    _fork.fork_id := least(_head.next_id, (respool.noticed_fork(_stream.id)).fork_id);
    _fork.doubt_to := _head.next_id + (
        SELECT count(*) FROM respool.inbox
        WHERE stream_id IN (_stream.id, _stream.twin_id) AND coalesce(time <= _replayed_to, true));
    _fork.delay_changes := least(_head.delay_changes, (respool.noticed_fork(_stream.id)).delay_changes);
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

-- The fork that has been noticed and not decided on, as a failover would record it.
CREATE OR REPLACE FUNCTION respool.noticed_fork(_stream_id integer) RETURNS respool.forks LANGUAGE sql STABLE AS $$
    SELECT jsonb_populate_record(NULL::respool.forks, to_jsonb(n) || '{"kind": "replica", "state": "open"}')
    FROM respool.noticed_forks n WHERE stream_id = _stream_id
$$;

-- Remembers the fork that `_change` has made, doubts the groups' places, and has the one-way ones
-- wait. Needs the stream lock, and locks the groups.
CREATE OR REPLACE FUNCTION respool.note_fork(_stream respool.copies, _change text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _fork respool.forks;
    _group respool.groups;
BEGIN
    PERFORM respool.store_lineage(_stream.id);
    IF NOT respool.is_fork(_stream.stream, _change) THEN
        RETURN;
    END IF;
    _fork := respool.replica_fork(_stream, _change);
    DELETE FROM respool.noticed_forks WHERE stream_id = _stream.id;
    INSERT INTO respool.noticed_forks
    VALUES (_stream.id, _change, _fork.fork_id, _fork.doubt_to, _fork.at, _fork.copied_at, _fork.stale_ms, _fork.server,
            _fork.delay_changes);
    FOR _group IN
        SELECT * FROM respool.groups WHERE stream_id = _stream.id AND external IS NULL AND lives_in IS NULL
          AND NOT respool.is_lossless(_stream.id, name, _change)
        ORDER BY id FOR NO KEY UPDATE
    LOOP
        PERFORM respool.doubt_place(_group.id, _fork);
        -- What they remember, of their jobs above all, may be ahead of what is stored.
        PERFORM respool.evict(_group, array_agg(id), _cleanly => false) FROM respool.members
        WHERE group_id = _group.id HAVING count(*) > 0;
        UPDATE respool.groups
        SET awaits_failover = awaits_failover OR settings ->> 'effects' = 'one-way', generation = generation + 1
        WHERE id = _group.id;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION respool.fail_forked(_stream text, _change text) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('forked',
        format('the database of stream "%s" has been %s, and may have lost commits', _stream, _change),
        format('Decide where its groups restart, in a failover that calls it %s.', _change))
$$;
