-- Committing a batch, or some of its messages: at the COMMIT of the caller's transaction, or in one of its own.

-- What the batch's messages `_ids` and their verdicts add up to, as progress.rs would put it: the successes on each
-- share, and the delivery rows to write.
CREATE OR REPLACE FUNCTION respool.sum_up(_batch respool.batches, _ids bigint[], OUT _shares jsonb, OUT _rows jsonb, OUT _handled bigint[])
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    _part int8multirange := respool.id_set(_ids);
    _judged int8multirange := respool.id_set(ARRAY(SELECT id FROM respool.verdicts WHERE batch = _batch.id AND id IS NOT NULL));
BEGIN
    -- Of the others, only those with a verdict can hold these back.
    _batch.items := ARRAY(SELECT i FROM unnest(respool.items_of(_batch)) i WHERE id <@ _part OR id <@ _judged);
    WITH outcomes AS MATERIALIZED (
        SELECT (f.item).*, f.item, f.outcome, f.attempts AS failures, f.error, f.due_in_ms, f.is_failure, f.is_interrupted,
               f.outcome = 'run' AS is_done,
               -- The ids before a message are other shares'. Taking them in keeps the ranges few.
               int8range(coalesce((f.item).from_id, (f.item).id), (f.item).id + (f.outcome = 'run')::integer) AS ids
        FROM respool.outcomes(_batch) f WHERE (f.item).id <@ _part
    ), totals AS (
        SELECT share, range_agg(ids) AS handled,
               coalesce(range_agg(ids) FILTER (WHERE is_done AND NOT effects), '{}') AS without_effects,
               min(id) FILTER (WHERE step = 'run' AND (outcome <> 'left' OR is_interrupted)) AS lowest,
               count(*) FILTER (WHERE is_done) AS count,
               count(*) FILTER (WHERE is_done AND repeat AND effect_only IS NOT TRUE) AS repeats,
               array_agg(id) FILTER (WHERE is_done AND uncertain) AS uncertain,
               range_agg(int8range(id, id + 1)) FILTER (WHERE is_interrupted AND effects) AS interrupted
        FROM outcomes GROUP BY share
    ), unfinished AS (
        SELECT * FROM outcomes WHERE outcome IN ('wait', 'retrying', 'dead')
    )
    SELECT (SELECT coalesce(jsonb_agg(jsonb_strip_nulls(to_jsonb(totals)) ORDER BY share), '[]') FROM totals),
           (SELECT coalesce(jsonb_agg(jsonb_build_object(
                'id', id, 'share', share, 'state', CASE outcome WHEN 'wait' THEN 'waiting' ELSE outcome END,
                'attempts', failures, 'errors', array_remove(ARRAY[error], NULL), 'due_in_ms', due_in_ms,
                'was_probe', is_failure AND _batch.is_probe,
                'failed_lane', CASE WHEN is_failure AND attempts = 0 THEN coalesce(lane, respool.lane_of_key(share, respool.key_of(record)), id) END,
                'awaits_version', CASE WHEN outcome = 'retrying' AND version > (
                    SELECT max_version FROM respool.members WHERE id = _batch.member_id) THEN version END,
                'time', time, 'record', encode(record, 'hex'))), '[]')
            FROM unfinished LEFT JOIN respool.item_records(_batch, ARRAY(SELECT item FROM unfinished)) USING (id)),
           ARRAY(SELECT id FROM outcomes WHERE is_done)
    INTO _shares, _rows, _handled;
END
$$;

-- Commits the batch's messages `_ids`, or with NULL all that are left. A transaction whose snapshot may be old
-- leaves a receipt, for whoever next locks the group. No mark is checked: a database that has lost the messages has
-- lost the batch too. Locks the member, the batch, a share of the group's jobs, then leases.
CREATE OR REPLACE FUNCTION respool.apply_batch(_batch_id uuid, _ids bigint[], _within boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _batch respool.batches := respool.open_batch(_batch_id);
    _member respool.members := respool.fence_member(_batch.member_id, NULL);
    _is_part boolean := _ids IS NOT NULL;
    _has_old_snapshot boolean := current_setting('transaction_isolation') IN ('repeatable read', 'serializable');
    _group respool.groups;
    _finished int8multirange;
    _sum record;
    _count bigint;
BEGIN
    SELECT * INTO _group FROM respool.groups WHERE id = _batch.group_id;
    PERFORM respool.refuse_unnoticed_fork(_group.stream_id);
    -- Were a crash to undo it, its key's next message might already be under way.
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = local;
    END IF;
    IF _is_part THEN
        SELECT * INTO _batch FROM respool.batches WHERE id = _batch_id AND NOT is_committed FOR KEY SHARE;
    ELSE
        UPDATE respool.batches SET is_committed = true WHERE id = _batch_id AND NOT is_committed RETURNING * INTO _batch;
    END IF;
    IF NOT FOUND THEN
        PERFORM respool.open_batch(_batch_id);
    END IF;
    PERFORM respool.lock_jobs(_group.id, _is_shared => true);
    IF _batch.items IS NULL AND NOT _is_part AND NOT _has_old_snapshot AND respool.commit_plain_batch(_batch, _within) THEN
        DELETE FROM respool.verdicts WHERE batch = _batch_id;
        RETURN;
    END IF;

    _finished := respool.finished_ids(_batch_id);
    _ids := ARRAY(SELECT DISTINCT id FROM unnest(coalesce(_ids, ARRAY(
        SELECT id FROM unnest(respool.items_of(_batch)) WHERE NOT id <@ _finished))) id ORDER BY id);
    -- The jobs of those that are finished are gone, or another's.
    PERFORM respool.fail_finished() FROM unnest(_ids) id WHERE id <@ _finished;
    _sum := respool.sum_up(_batch, _ids);
    -- The key also refuses a rival that this snapshot does not see.
    IF _is_part OR _has_old_snapshot THEN
        INSERT INTO respool.finished SELECT _batch_id, id, id IN (SELECT unnest(_sum._handled)) FROM unnest(_ids) id ON CONFLICT DO NOTHING;
        GET DIAGNOSTICS _count = ROW_COUNT;
        PERFORM respool.fail_finished() WHERE _count < cardinality(_ids);
    END IF;

    _ids := ARRAY(SELECT id FROM unnest(respool.items_of(_batch)) WHERE step = 'run' INTERSECT SELECT unnest(_ids) ORDER BY 1);
    IF _has_old_snapshot THEN
        INSERT INTO respool.receipts (token, group_id, member_id, shares, rows, ids)
        VALUES (respool.new_token(), _group.id, _member.id, _sum._shares, _sum._rows, _ids);
    ELSE
        PERFORM respool.finish_work(_group, _member, _sum._shares, _sum._rows, _ids, _within);
        PERFORM respool.note_outcomes(_group, _member.id, _sum._shares, _sum._rows);
    END IF;
    -- The failures of a part go on holding the rest of their lanes back.
    DELETE FROM respool.verdicts WHERE batch = _batch_id AND (id IS NULL OR NOT _is_part);
END
$$;

CREATE OR REPLACE FUNCTION respool.fail_finished() RETURNS void LANGUAGE sql STABLE AS $$
    SELECT respool.fail('lease_lost', 'some of these messages are committed already', 'Roll back, and commit each message once.')
$$;

-- Runs at COMMIT. Definer rights, since a consumer may write none of this.
CREATE OR REPLACE FUNCTION respool.apply_verdicts() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM respool.require_closed_definers(), respool.apply_batch(NEW.batch, NEW.ids, _within => true);
    RETURN NULL;
END
$$;
CALL respool.allow('apply_verdicts', '{}');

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

-- The transaction of `finish_messages`. It leaves out what is committed already, and returns those of that which
-- were handled. Definer rights, which spare a consumer the dispatch.
CREATE OR REPLACE FUNCTION respool.finish_named(_batch_id uuid, _handled bigint[], _others jsonb)
RETURNS bigint[] LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _batch respool.batches;
    _finished int8multirange;
    _committed bigint[];
    _ids bigint[];
BEGIN
    PERFORM respool.require_closed_definers();
    PERFORM respool.fence_member(member_id, NULL) FROM respool.batches WHERE id = _batch_id;
    -- This waits for a handler's own COMMIT that is on its way.
    SELECT * INTO _batch FROM respool.batches WHERE id = _batch_id FOR UPDATE;
    PERFORM respool.open_batch(_batch_id) WHERE _batch.id IS NULL;
    _committed := ARRAY(SELECT id FROM respool.finished WHERE batch = _batch_id AND is_handled ORDER BY id);
    IF _batch.is_committed THEN
        RETURN _committed;
    ELSIF _handled = _batch.ids AND _others = '[]' THEN
        PERFORM respool.apply_batch(_batch_id, NULL, _within => false);
        RETURN _committed;
    END IF;

    PERFORM respool.refuse_other_fields(one, 'an outcome', '{id, error, give_up, delay, uncertain, give_back}')
    FROM jsonb_array_elements(_others) one;
    _ids := _handled || ARRAY(SELECT (one ->> 'id')::bigint FROM jsonb_array_elements(_others) one);
    PERFORM respool.require_in_batch(_batch, _ids);
    _finished := respool.finished_ids(_batch_id);
    INSERT INTO respool.verdicts
    SELECT v.* FROM jsonb_to_recordset(_others) AS given (
             id bigint, error text, give_up boolean, delay interval, uncertain boolean, give_back boolean),
         respool.new_verdict(_batch_id, id, error, give_up, delay, uncertain, give_back) v
    WHERE NOT v.id <@ _finished AND v.id NOT IN (SELECT id FROM respool.verdicts WHERE batch = _batch_id AND id IS NOT NULL);

    _ids := ARRAY(SELECT id FROM unnest(_ids) id WHERE NOT id <@ _finished);
    -- What is failed or held back, and was not named, goes with the last of the others.
    IF NOT EXISTS (
        SELECT (item).id FROM respool.outcomes(_batch) WHERE outcome = 'run' AND NOT (item).id <@ _finished EXCEPT SELECT unnest(_ids))
    THEN
        PERFORM respool.apply_batch(_batch_id, NULL, _within => false);
    ELSIF _ids <> '{}' THEN
        PERFORM respool.apply_batch(_batch_id, _ids, _within => false);
    END IF;
    RETURN _committed;
END
$$;
CALL respool.allow('finish_named', '{consumer, operator}');

CREATE OR REPLACE PROCEDURE respool.finish_messages(
    batch uuid, handled bigint[], others jsonb DEFAULT '[]', INOUT committed bigint[] DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT respool.may('consumer') THEN
        PERFORM respool.fail_grant('consumer');
    ELSIF jsonb_typeof(others) <> 'array' THEN
        PERFORM respool.fail('invalid_setting', 'the other outcomes are not a JSON array', 'Write them as [{"id": 7, "error": "no stock"}].');
    END IF;
    PERFORM respool.require_synchronous_standby();
    CALL respool.begin_own_transaction();
    committed := respool.finish_named(batch, coalesce(handled, '{}'), coalesce(others, '[]'));
    COMMIT;
END
$$;
COMMENT ON PROCEDURE respool.finish_messages IS 'Public. Commits the outcomes of some of a batch''s messages by themselves.';
