-- A member's commits, and the fence that they must pass.

CREATE OR REPLACE FUNCTION respool.fail_lease(_share integer) RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('lease_lost', format('this member no longer holds share %s', _share),
        'Roll back: whoever holds the share now gets these messages.')
$$;

-- Holds the lease's key until the transaction ends, or raises if the lease has passed on.
-- An unlocked check would let a move slip between it and the commit; FOR SHARE would let a
-- frozen caller block renewals too.
CREATE OR REPLACE FUNCTION respool.fence(
    _group_id integer, _share integer, _epoch bigint, _token bigint)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM respool.leases
    WHERE group_id = _group_id AND share = _share AND epoch = _epoch AND token = _token
    FOR KEY SHARE;
    IF NOT FOUND THEN
        PERFORM respool.fail_lease(_share);
    END IF;
END
$$;

-- Runs at COMMIT, so that a caller's open transaction holds no lock that anybody needs.
-- Definer rights, since by then a consumer has its own rights again.
CREATE OR REPLACE FUNCTION respool.fence_progress()
RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _id bigint;
BEGIN
    PERFORM respool.require_closed_definers();
    PERFORM respool.fence(NEW.group_id, NEW.share, NEW.epoch, NEW.token);
    IF NEW.uncertain IS NOT NULL THEN
        PERFORM respool.hold_uncertain(NEW);
    END IF;
    -- One by one: a plan for all at once, made while the table was small, reads the whole group.
    FOREACH _id IN ARRAY coalesce(NEW.succeeded_rows, '{}') LOOP
        UPDATE respool.deliveries SET
            state = 'succeeded', record = CASE WHEN held_at IS NOT NULL THEN record END,
            history = respool.without_errors(history), effect_only = false, due_at = NULL, changed_at = clock_timestamp()
        WHERE group_id = NEW.group_id AND id = _id AND (history <> '[]' OR held_at IS NOT NULL);
        IF NOT FOUND THEN
            -- A row that only waited has no history worth keeping.
            DELETE FROM respool.deliveries WHERE group_id = NEW.group_id AND id = _id;
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;
CALL respool.allow('fence_progress', '{}');

-- Constraint triggers have no OR REPLACE, and even a failing CREATE would lock out every commit.
-- A row that is not `within` has passed the fence in `commit_progress`.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger
                   WHERE tgrelid = 'respool.progress'::regclass AND tgname = 'fence') THEN
        CREATE CONSTRAINT TRIGGER fence AFTER INSERT ON respool.progress
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
        WHEN (NEW.token IS NOT NULL AND (NEW.within OR NEW.succeeded_rows IS NOT NULL OR NEW.uncertain IS NOT NULL))
        EXECUTE FUNCTION respool.fence_progress();
    END IF;
END
$$;

-- Appends one row for each share, given in share order. Safe in a caller's transaction.
-- A promoted replica has the same leases, so only `_mark` keeps a position from passing a fork.
CREATE OR REPLACE FUNCTION respool.insert_progress(
    _group_id integer, _shares jsonb, _mark jsonb, _within boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.verify_mark(_mark);
    IF _within THEN
        PERFORM respool.refuse_unnoticed_fork((_mark ->> 'stream_id')::integer);
    END IF;
    IF _shares @? '$[*].follows' THEN
        PERFORM respool.fail('forked', 'the database has lost a commit that a handler made in its own transaction',
            'Roll back. Those messages arrive again.')
        FROM jsonb_to_recordset(_shares) AS given (share integer, epoch bigint, follows bigint)
        WHERE follows IS NOT NULL AND NOT EXISTS (
            SELECT FROM respool.progress p
            WHERE p.group_id = _group_id AND p.share = given.share AND (p.epoch, p.seq) >= (given.epoch, follows));
    END IF;
    IF respool.is_delegated() THEN
        -- A commit that skipped the fence, or went back, would be a move.
        PERFORM respool.fail_lease(share) FROM jsonb_populate_recordset(NULL::respool.progress, _shares)
        WHERE token IS NULL OR position < respool.position_of(_group_id, share);
    END IF;
    INSERT INTO respool.progress (
        group_id, share, epoch, seq, token, latest_move, position, handled, without_effects, lowest, count, repeats,
        succeeded_rows, uncertain, ahead, reach, within)
    SELECT _group_id, share, epoch, seq, token, latest_move, position, handled, without_effects, lowest, count,
           repeats, nullif(succeeded_rows, '{}'), nullif(uncertain, '{}'), nullif(ahead, '{}'), nullif(reach, '{}'), _within
    FROM jsonb_populate_recordset(NULL::respool.progress, _shares);
END
$$;

-- A commit in a handler's own transaction. It passes the fence at COMMIT.
CREATE OR REPLACE FUNCTION respool.save_progress(_group_id integer, _shares jsonb, _mark jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.insert_progress(_group_id, _shares, _mark, _within => true);
END
$$;
CALL respool.allow('save_progress', '{consumer}');

-- The library's commit in a handler's own transaction. An operator is spared the dispatch.
CREATE OR REPLACE FUNCTION respool.commit_within(_group_id integer, _commit jsonb)
RETURNS void LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    IF respool.may('operator') THEN
        PERFORM respool.save_progress(_group_id, _commit -> 'shares', _commit -> 'mark');
    ELSE
        PERFORM respool.invoke('save_progress', _commit - 'rows');
    END IF;
END
$$;

-- Whether the group's handlers have committed its position together with their own rows.
CREATE OR REPLACE FUNCTION respool.is_transactional(_group_id integer) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM respool.progress WHERE group_id = _group_id AND within)
$$;

CREATE OR REPLACE FUNCTION respool.has_landed(_group_id integer, _shares jsonb)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- A commit is atomic, so one of its shares speaks for all.
    _first respool.progress := jsonb_populate_record(NULL::respool.progress, _shares -> 0);
BEGIN
    RETURN EXISTS (
        SELECT FROM respool.progress WHERE group_id = _group_id AND share = _first.share
          AND epoch = _first.epoch AND seq >= _first.seq);
END
$$;

-- Saves positions together with the delivery rows that they pass. Locks leases, then deliveries.
-- Sending it again after a lost connection changes nothing, even while the first is still running.
-- It has the search path of `fetch`, for the same reason.
CREATE OR REPLACE FUNCTION respool.commit_progress(
    _group_id integer, _member text, _shares jsonb, _rows jsonb, _mark jsonb, _within boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _now timestamptz := clock_timestamp();
BEGIN
    -- The position must not pass what a fork has put in doubt before that is on record.
    PERFORM respool.notice_fork((_mark ->> 'stream_id')::integer);
    PERFORM pg_advisory_xact_lock((_shares -> 0 ->> 'token')::bigint);
    PERFORM respool.fence(_group_id, share, epoch, token)
    FROM jsonb_populate_recordset(NULL::respool.progress, _shares);
    IF respool.has_landed(_group_id, _shares) THEN
        RETURN;
    END IF;
    PERFORM respool.insert_progress(_group_id, _shares, _mark, _within);
    IF _shares @? '$[*].interrupted' THEN
        UPDATE respool.leases l SET interrupted = (respool.place_of(l)).interrupted + given.interrupted
        FROM jsonb_to_recordset(_shares) AS given (share integer, interrupted int8multirange)
        WHERE l.group_id = _group_id AND l.share = given.share AND given.interrupted IS NOT NULL;
    END IF;
    IF _rows = '[]' THEN
        RETURN;
    END IF;

    INSERT INTO respool.deliveries AS d (
        group_id, id, share, state, attempts, history, due_at, changed_at, time, record)
    SELECT _group_id, id, share, state, attempts,
           to_jsonb(ARRAY(SELECT jsonb_build_object('time', _now, 'member', _member, 'error', error)
                              || CASE WHEN was_probe THEN '{"probe": true}' ELSE '{}' END::jsonb
                          FROM unnest(errors) error)),
           _now + respool.millis(due_in_ms), _now, time, decode(record, 'hex')
    FROM jsonb_to_recordset(_rows) AS given (
        id bigint, share integer, state text, attempts integer, errors text[], due_in_ms bigint,
        was_probe boolean, time timestamptz, record text)
    ON CONFLICT (group_id, id) DO UPDATE SET
        state = excluded.state, attempts = excluded.attempts, due_at = excluded.due_at,
        history = jsonb_path_query_array(d.history || excluded.history, '$[last - 999 to last]'),
        effect_only = d.effect_only AND d.closed_by IS NULL,
        closed_by = NULL, changed_at = _now, changed_by = NULL,
        record = coalesce(excluded.record, d.record);
    PERFORM respool.copy_records(_group_id, array_agg(id))
    FROM jsonb_to_recordset(_rows) AS given (id bigint, record text) WHERE record IS NULL HAVING count(*) > 0;
END
$$;
CALL respool.allow('commit_progress', '{consumer}');

-- Whether a commit made in a handler's own transaction has landed. If not, the leases get the
-- token `_token`, so that it never will. Locks the group, then leases.
CREATE OR REPLACE FUNCTION respool.resolve_commit(_group_id integer, _shares jsonb, _token bigint)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    IF respool.has_landed(_group_id, _shares) THEN
        RETURN true;
    END IF;
    PERFORM FROM respool.groups WHERE id = _group_id FOR NO KEY UPDATE;
    PERFORM FROM respool.leases l
    JOIN jsonb_populate_recordset(NULL::respool.progress, _shares) p USING (share, epoch, token)
    WHERE l.group_id = _group_id ORDER BY share FOR UPDATE OF l;
    IF respool.has_landed(_group_id, _shares) THEN
        RETURN true;
    END IF;
    UPDATE respool.leases l SET token = _token
    FROM jsonb_populate_recordset(NULL::respool.progress, _shares) p
    WHERE l.group_id = _group_id AND (l.share, l.epoch, l.token) = (p.share, p.epoch, p.token);
    RETURN false;
END
$$;
CALL respool.allow('resolve_commit', '{consumer}');
