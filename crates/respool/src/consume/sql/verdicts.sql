-- Consuming from SQL: what the caller does in its own transaction. That only reads, and inserts
-- verdicts. All that takes a lock runs at COMMIT, so nobody waits for a caller that freezes.

CREATE OR REPLACE FUNCTION respool.open_batch(_id uuid)
RETURNS respool.batches LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    _batch respool.batches;
BEGIN
    IF NOT respool.may('consumer') THEN
        PERFORM respool.fail_grant('consumer');
    ELSIF _id IS NULL THEN
        PERFORM respool.fail('invalid_setting', 'the batch is NULL, so there was nothing to lease',
            'Wait a moment, and call lease_batch again.');
    END IF;
    SELECT * INTO _batch FROM respool.batches WHERE id = _id;
    IF _batch.is_committed IS NOT FALSE THEN
        PERFORM respool.fail('lease_lost', format('batch %s is committed already, or has lost its lease', _id),
            'Roll back, and lease the next batch.');
    END IF;
    RETURN _batch;
END
$$;

-- What becomes of each item if the batch is committed now: its `step`, unless it is 'retrying' or
-- 'dead', or a failure before it holds it back. Then it waits or, on a strict share, is 'left'.
CREATE OR REPLACE FUNCTION respool.outcomes(_batch respool.batches)
RETURNS TABLE (item respool.item, outcome text, attempts integer, error text, due_in_ms bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _config jsonb := (SELECT claim -> 'config' FROM respool.members WHERE id = _batch.member_id);
    _is_strict boolean := _config ->> 'ordering' = 'strict';
BEGIN
    RETURN QUERY
    WITH judged AS (
        SELECT i, v.error, v.delay, i.attempts + (v.id IS NOT NULL AND v.delay IS NULL)::integer AS attempts,
               CASE WHEN v.id IS NULL THEN i.step
                    WHEN v.give_up OR (v.delay IS NULL AND i.attempts + 1 >= (_config ->> 'max_attempts')::integer)
                    THEN 'dead' ELSE 'retrying' END AS outcome
        FROM unnest(_batch.items) i LEFT JOIN (
            SELECT DISTINCT ON (v.id) v.* FROM respool.verdicts v WHERE v.batch = _batch.id) v
            ON v.id = i.id AND i.step = 'run'
    ), ordered AS (
        SELECT *, (j.i).lane IS NOT NULL
            AND bool_or(j.outcome = 'retrying' OR (j.outcome = 'dead' AND _is_strict)) OVER (
                PARTITION BY (j.i).lane ORDER BY (j.i).id
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) IS TRUE AS is_blocked
        FROM judged j
    )
    SELECT o.i,
           CASE WHEN NOT is_blocked THEN o.outcome WHEN _is_strict THEN 'left'
                WHEN (o.i).has_row OR o.outcome = 'pass' THEN 'pass' ELSE 'wait' END,
           CASE WHEN is_blocked THEN (o.i).attempts ELSE o.attempts END,
           CASE WHEN NOT is_blocked THEN o.error END,
           -- As `GroupConfig::retry_delay`.
           CASE WHEN o.outcome = 'retrying' AND NOT is_blocked THEN coalesce(
               extract(epoch FROM o.delay) * 1000,
               least((_config ->> 'backoff_ms')::float8 * 2 ^ least(o.attempts - 1, 64),
                     (_config ->> 'max_backoff_ms')::float8) * (0.5 + random() / 2))::bigint END
    FROM ordered o;
END
$$;

CREATE OR REPLACE FUNCTION respool.batch_messages(batch uuid)
RETURNS TABLE (
    id bigint, share integer, key text, "time" timestamptz, payload json, payload_bytes bytea,
    headers jsonb, idempotency_key text, attempt integer, repeat boolean, effects boolean,
    uncertain boolean, effect_only boolean, subject text, version integer, tombstone boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    _batch respool.batches := respool.open_batch(batch);
    _items respool.item[] := ARRAY(SELECT item FROM respool.outcomes(_batch) WHERE outcome = 'run');
    _found integer;
BEGIN
    RETURN QUERY
    SELECT i.id, i.share, m.key, r.time, respool.json_or_null(m.payload), m.payload,
           m.headers::jsonb, m.idempotency_key, i.attempts + 1, i.repeat, i.effects,
           i.uncertain IS TRUE, i.effect_only IS TRUE,
           respool.subject_in(m.label), respool.version_in(m.label), respool.is_tombstone(m.label)
    FROM unnest(_items) i JOIN respool.item_records(_batch, _items) r ON r.id = i.id, respool.unpack(r.record) m
    ORDER BY i.id;
    -- A commit would count as handled whatever is missing here.
    GET DIAGNOSTICS _found = ROW_COUNT;
    IF _found <> cardinality(_items) THEN
        PERFORM respool.fail('damaged', format('batch %s lacks some of its messages', batch),
            'Roll back, and lease the next batch.');
    END IF;
END
$$;
COMMENT ON FUNCTION respool.batch_messages IS 'Public. The messages of a leased batch.';

-- Returns the later messages of the batch that must now wait for this one.
CREATE OR REPLACE FUNCTION respool.fail_message(
    batch uuid, id bigint, error text DEFAULT NULL, give_up boolean DEFAULT false, delay interval DEFAULT NULL)
RETURNS bigint[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _batch respool.batches := respool.open_batch(batch);
    _item respool.item := (SELECT i FROM unnest(_batch.items) i WHERE i.id = fail_message.id AND i.step = 'run');
BEGIN
    -- It may have been erased since it was read.
    IF EXISTS (SELECT FROM unnest(_batch.items) i WHERE i.id = fail_message.id AND i.step = 'pass') THEN
        RETURN '{}';
    ELSIF _item.id IS NULL THEN
        PERFORM respool.fail('invalid_setting', format('batch %s has no message %s', batch, id),
            'Give an id from batch_messages.');
    ELSIF (error IS NULL) = (delay IS NULL) OR (give_up AND error IS NULL)
        OR delay NOT BETWEEN '0' AND '100 years'
    THEN
        PERFORM respool.fail('invalid_setting', 'a message needs either an error, or a delay of up to 100 years',
            'Pass the error, with give_up => true if no retry can help; or only delay => ''5 minutes''.');
    END IF;
    INSERT INTO respool.verdicts
    SELECT batch, id, CASE WHEN octet_length(error) > 4096 THEN left(error, 1024) ELSE error END,
           give_up IS TRUE, delay
    WHERE NOT EXISTS (SELECT FROM respool.verdicts v WHERE v.batch = _batch.id AND v.id = _item.id);

    _batch.items := ARRAY(
        SELECT i FROM unnest(_batch.items) i WHERE i.lane = _item.lane AND i.id >= _item.id AND i.step = 'run');
    RETURN ARRAY(
        SELECT (item).id FROM respool.outcomes(_batch) WHERE outcome IN ('wait', 'pass', 'left') ORDER BY 1);
END
$$;
COMMENT ON FUNCTION respool.fail_message IS 'Public. Fails or delays one message of a batch.';

CREATE OR REPLACE FUNCTION respool.commit_batch(batch uuid)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM respool.open_batch(batch);
    -- A caller that has made its constraints immediate would hold the leases from here on.
    SET CONSTRAINTS respool.apply_verdicts DEFERRED;
    INSERT INTO respool.verdicts (batch) VALUES (batch);
END
$$;
COMMENT ON FUNCTION respool.commit_batch IS 'Public. Commits a batch with the caller''s transaction.';

-- What a batch and its verdicts add up to, as progress.rs would put it: the successes on each share, and
-- the delivery rows to write.
CREATE OR REPLACE FUNCTION respool.sum_up(_batch respool.batches, OUT _shares jsonb, OUT _rows jsonb)
LANGUAGE plpgsql STABLE SET jit = off AS $$
BEGIN
    WITH outcomes AS MATERIALIZED (
        SELECT (f.item).*, f.item, f.outcome, f.attempts AS failures, f.error, f.due_in_ms, f.outcome = 'run' AS is_done,
               -- The ids before a message are other shares'. Taking them in keeps the ranges few.
               int8range(coalesce((f.item).from_id, (f.item).id), (f.item).id + (f.outcome = 'run')::integer) AS ids
        FROM respool.outcomes(_batch) f
    ), totals AS (
        SELECT share, range_agg(ids) AS handled,
               coalesce(range_agg(ids) FILTER (WHERE is_done AND NOT effects), '{}') AS without_effects,
               min(id) FILTER (WHERE step = 'run' AND outcome <> 'left') AS lowest, count(*) FILTER (WHERE is_done) AS count,
               count(*) FILTER (WHERE is_done AND repeat AND effect_only IS NOT TRUE) AS repeats,
               array_agg(id) FILTER (WHERE is_done AND uncertain) AS uncertain
        FROM outcomes GROUP BY share
    ), unfinished AS (
        SELECT * FROM outcomes WHERE outcome IN ('wait', 'retrying', 'dead')
    )
    SELECT (SELECT jsonb_agg(to_jsonb(totals) ORDER BY share) FROM totals),
           (SELECT coalesce(jsonb_agg(jsonb_build_object(
                'id', id, 'share', share, 'state', CASE outcome WHEN 'wait' THEN 'waiting' ELSE outcome END,
                'attempts', failures, 'errors', array_remove(ARRAY[error], NULL), 'due_in_ms', due_in_ms,
                'awaits_version', CASE WHEN outcome = 'retrying' AND version > (
                    SELECT max_version FROM respool.members WHERE id = _batch.member_id) THEN version END,
                'time', time, 'record', encode(record, 'hex'))), '[]')
            FROM unfinished LEFT JOIN respool.item_records(_batch, ARRAY(SELECT item FROM unfinished)) USING (id))
    INTO _shares, _rows;
END
$$;

-- Commits a batch. A transaction whose snapshot may be old leaves a receipt, for whoever next locks the
-- group. No mark is checked: a database that has lost the messages has lost the batch too.
-- Definer rights, since a consumer may write none of this.
CREATE OR REPLACE FUNCTION respool.apply_verdicts() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _batch respool.batches := respool.open_batch(NEW.batch);
    _member respool.members;
    _sum record;
    _ids bigint[] := ARRAY(SELECT id FROM unnest(_batch.items) WHERE step = 'run');
BEGIN
    PERFORM respool.require_closed_definers();
    _member := respool.fence_member(_batch.member_id, NULL);
    PERFORM respool.refuse_unnoticed_fork(stream_id) FROM respool.groups WHERE id = _batch.group_id;
    UPDATE respool.batches SET is_committed = true WHERE id = _batch.id AND NOT is_committed;
    PERFORM respool.open_batch(NEW.batch) WHERE NOT FOUND;
    PERFORM respool.lock_jobs(_batch.group_id, _is_shared => true);
    _sum := respool.sum_up(_batch);
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        INSERT INTO respool.receipts (token, group_id, member_id, shares, rows, ids)
        VALUES (respool.new_token(), _batch.group_id, _member.id, _sum._shares, _sum._rows, _ids);
    ELSE
        PERFORM respool.finish_work(g, _member, _sum._shares, _sum._rows, _ids, _within => true)
        FROM respool.groups g WHERE id = _batch.group_id;
    END IF;
    PERFORM respool.forget_verdicts(NEW.batch);
    RETURN NULL;
END
$$;
CALL respool.allow('apply_verdicts', '{}');

-- The planner takes the table for tiny, however many dead rows it has.
CREATE OR REPLACE FUNCTION respool.forget_verdicts(_batch uuid)
RETURNS void LANGUAGE sql SET enable_seqscan = off AS $$
    DELETE FROM respool.verdicts WHERE batch = _batch
$$;

-- As for the fence: there is no OR REPLACE.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'respool.verdicts'::regclass AND tgname = 'apply_verdicts') THEN
        CREATE CONSTRAINT TRIGGER apply_verdicts AFTER INSERT ON respool.verdicts
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.id IS NULL)
        EXECUTE FUNCTION respool.apply_verdicts();
    END IF;
END
$$;
