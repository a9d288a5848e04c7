-- Commits in a handler's own transaction. That may have an old snapshot, so it reads no position: it leaves
-- a receipt, which the member's next commit replaces, or else its eviction takes into the group's place.

CREATE OR REPLACE FUNCTION respool.fail_member() RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('lease_lost', 'this member has lost its lease',
        'Roll back: whoever holds these messages now gets them.')
$$;

-- Keeps the member from being evicted until the transaction ends, or raises if it has been. Its messages
-- stay its own for as long as it is a member, even if their share passes on.
CREATE OR REPLACE FUNCTION respool.fence_member(_member_id bigint, _token bigint)
RETURNS respool.members LANGUAGE plpgsql AS $$
DECLARE
    _member respool.members;
BEGIN
    SELECT * INTO _member FROM respool.members WHERE id = _member_id AND token = coalesce(_token, token) FOR KEY SHARE;
    IF NOT FOUND THEN
        PERFORM respool.fail_member();
    END IF;
    RETURN _member;
END
$$;

CREATE OR REPLACE FUNCTION respool.pledge_receipt(
    _group_id integer, _member_id bigint, _member_token bigint, _token bigint, _shares jsonb, _mark jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM respool.verify_mark(_mark), respool.refuse_unnoticed_fork((_mark ->> 'stream_id')::integer);
    -- Were a crash to undo it, its key's next message might already be under way.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = local;
    END IF;
    INSERT INTO respool.receipts (pledged, group_id, member_id, member_token, shares)
    VALUES (_token, _group_id, _member_id, _member_token, _shares);
END
$$;
CALL respool.allow('pledge_receipt', '{consumer}');

-- What the library runs in the handler's transaction. An operator is spared the dispatch.
CREATE OR REPLACE FUNCTION respool.commit_within(_group_id integer, _commit jsonb)
RETURNS void LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    IF respool.may('operator') THEN
        PERFORM respool.pledge_receipt(_group_id, (_commit ->> 'member_id')::bigint, (_commit ->> 'member_token')::bigint,
            (_commit ->> 'token')::bigint, _commit -> 'shares', _commit -> 'mark');
    ELSE
        PERFORM respool.invoke('pledge_receipt', _commit);
    END IF;
END
$$;

-- Runs at COMMIT, so that a caller's open transaction holds no lock that anybody needs.
-- Definer rights, since by then a consumer has its own rights again.
CREATE OR REPLACE FUNCTION respool.fence_receipt() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM respool.require_closed_definers(), respool.fence_member(NEW.member_id, NEW.member_token);
    DELETE FROM respool.receipts WHERE ctid = NEW.ctid;
    INSERT INTO respool.receipts (token, group_id, member_id, shares)
    -- Upkeep forgets a refused token after two days.
    SELECT NEW.pledged, NEW.group_id, NEW.member_id, NEW.shares WHERE NEW.at > clock_timestamp() - interval '1 day'
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        PERFORM respool.fail('lease_lost', 'these messages are committed already, or their handler has returned',
            'Commit once, before the handler returns.');
    END IF;
    RETURN NULL;
END
$$;
CALL respool.allow('fence_receipt', '{}');

-- Constraint triggers have no OR REPLACE, and even a failing CREATE would lock out every commit.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'respool.receipts'::regclass AND tgname = 'fence') THEN
        CREATE CONSTRAINT TRIGGER fence AFTER INSERT ON respool.receipts
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.pledged IS NOT NULL)
        EXECUTE FUNCTION respool.fence_receipt();
    END IF;
END
$$;

-- Whether the transaction that pledged `_token` has committed. If not, it never will.
CREATE OR REPLACE FUNCTION respool.resolve_receipt(_group_id integer, _token bigint)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
BEGIN
    INSERT INTO respool.receipts (token, group_id) VALUES (_token, _group_id) ON CONFLICT DO NOTHING;
    RETURN (SELECT member_id IS NOT NULL FROM respool.receipts WHERE token = _token);
END
$$;
CALL respool.allow('resolve_receipt', '{consumer}');

-- For a commit that tells the same as these receipts. If the database has lost one, it has lost the
-- handler's rows too, and the position must not pass them.
CREATE OR REPLACE FUNCTION respool.use_receipts(_tokens jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _token bigint;
BEGIN
    FOREACH _token IN ARRAY respool.bigints(_tokens) LOOP
        DELETE FROM respool.receipts WHERE token = _token AND shares IS NOT NULL;
        IF NOT FOUND THEN
            PERFORM respool.fail('forked', 'the database has lost a commit that a handler made in its own transaction',
                'Roll back. Those messages arrive again.');
        END IF;
    END LOOP;
END
$$;

-- Takes into the group's place the receipts of `_members`, all from members in SQL, and the jobs that
-- have succeeded.
-- Needs the lock of the group's jobs.
CREATE OR REPLACE FUNCTION respool.redeem_receipts(_group respool.groups, _members bigint[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    _receipt respool.receipts;
BEGIN
    PERFORM respool.take_in_successes(_group, respool.latest_staging(_group.id));
    FOR _receipt IN
        SELECT * FROM respool.receipts WHERE group_id = _group.id AND shares IS NOT NULL AND member_id = ANY (_members)
        UNION SELECT * FROM respool.receipts WHERE group_id = _group.id AND ids IS NOT NULL ORDER BY at
    LOOP
        -- A member in Rust may yet ask after its own.
        UPDATE respool.receipts SET shares = NULL WHERE token = _receipt.token AND ids IS NULL;
        DELETE FROM respool.receipts WHERE token = _receipt.token AND ids IS NOT NULL;
        PERFORM respool.finish_work(_group, m, _receipt.shares, coalesce(_receipt.rows, '[]'), coalesce(_receipt.ids, ARRAY(
            SELECT j.id FROM respool.jobs j JOIN jsonb_populate_recordset(NULL::respool.progress, _receipt.shares) p
                ON p.share = j.share AND j.id <@ p.handled
            WHERE j.group_id = _group.id AND j.member_id = m.id)), _within => true)
        FROM respool.members m WHERE m.id = _receipt.member_id;
        PERFORM respool.note_outcomes(_group, id, _receipt.shares, _receipt.rows) FROM respool.members
        WHERE id = _receipt.member_id AND _receipt.ids IS NOT NULL;
    END LOOP;
END
$$;

-- Whether a member in SQL has left a receipt, which is anybody's to redeem.
CREATE OR REPLACE FUNCTION respool.has_open_receipts(_group_id integer) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM respool.receipts WHERE group_id = _group_id AND ids IS NOT NULL);
END
$$;
