-- Consuming from SQL: what the caller does in its own transaction. That only reads, and inserts
-- verdicts. All that takes a lock runs at COMMIT, so nobody waits for a caller that freezes.

CREATE OR REPLACE FUNCTION respool.open_batch(_id uuid, _or_committed boolean DEFAULT false)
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
    IF _batch.id IS NULL OR (_batch.is_committed AND NOT _or_committed) THEN
        PERFORM respool.fail('lease_lost', format('batch %s is committed already, or has lost its lease', _id),
            'Roll back, and lease the next batch.');
    END IF;
    RETURN _batch;
END
$$;

-- What becomes of each item if it is committed now. It is to 'run', or to 'pass' if it has been erased. After a
-- failure it is 'retrying' or 'dead', and one that was given back is 'left'. Those hold back the later ones of their
-- lane, which then 'wait' behind a retry, or are 'left' too.
CREATE OR REPLACE FUNCTION respool.outcomes(_batch respool.batches)
RETURNS TABLE (
    item respool.item, outcome text, attempts integer, error text, due_in_ms bigint, is_failure boolean, is_interrupted boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _config jsonb := (SELECT settings FROM respool.groups WHERE id = _batch.group_id);
    _is_strict boolean := _config ->> 'ordering' = 'strict';
BEGIN
    IF NOT EXISTS (SELECT FROM respool.verdicts v WHERE v.batch = _batch.id AND v.id IS NOT NULL) THEN
        RETURN QUERY SELECT i, i.step, i.attempts, NULL::text, NULL::bigint, false, false FROM unnest(respool.items_of(_batch)) i;
        RETURN;
    END IF;
    RETURN QUERY
    WITH judged AS (
        SELECT i, v.error, v.delay, v.uncertain IS TRUE AS is_interrupted, (v.error IS NOT NULL AND NOT v.give_up) IS TRUE AS is_failure,
               -- A probe's failure counts against no message.
               i.attempts + (v.error IS NOT NULL AND (v.give_up OR NOT _batch.is_probe))::integer AS attempts,
               CASE WHEN v.id IS NULL THEN i.step
                    WHEN v.give_back THEN 'left'
                    WHEN v.give_up OR (v.delay IS NULL AND NOT _batch.is_probe AND i.attempts + 1 >= (_config ->> 'max_attempts')::integer)
                    THEN 'dead' ELSE 'retrying' END AS outcome
        FROM unnest(respool.items_of(_batch)) i LEFT JOIN (
            SELECT DISTINCT ON (v.id) v.* FROM respool.verdicts v WHERE v.batch = _batch.id ORDER BY v.id, v.ctid) v
            ON v.id = i.id AND i.step = 'run'
    ), ordered AS (
        SELECT *, (j.i).lane IS NOT NULL AND bool_or(j.outcome = 'retrying') OVER before IS TRUE AS is_behind_retry,
               (j.i).lane IS NOT NULL
                   AND bool_or(j.outcome IN ('retrying', 'left') OR (j.outcome = 'dead' AND _is_strict)) OVER before IS TRUE AS is_blocked
        FROM judged j
        WINDOW before AS (PARTITION BY (j.i).lane ORDER BY (j.i).id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    )
    SELECT o.i,
           CASE WHEN NOT is_blocked THEN o.outcome
                WHEN _is_strict OR NOT is_behind_retry OR (o.i).has_row THEN 'left' ELSE 'wait' END,
           CASE WHEN is_blocked THEN (o.i).attempts ELSE o.attempts END,
           CASE WHEN NOT is_blocked THEN o.error END,
           -- As `GroupConfig::retry_delay`.
           CASE WHEN o.outcome = 'retrying' AND NOT is_blocked THEN coalesce(
               extract(epoch FROM o.delay) * 1000,
               least((_config ->> 'backoff_ms')::float8 * 2 ^ least(greatest(o.attempts - 1, 0), 64),
                     (_config ->> 'max_backoff_ms')::float8) * (0.5 + random() / 2))::bigint END,
           o.is_failure AND NOT is_blocked, o.is_interrupted
    FROM ordered o;
END
$$;

-- Fails unless the arguments are one way for a message not to succeed.
CREATE OR REPLACE FUNCTION respool.new_verdict(
    _batch uuid, _id bigint, _error text, _give_up boolean, _delay interval, _uncertain boolean, _give_back boolean)
RETURNS respool.verdicts LANGUAGE plpgsql STABLE AS $$
DECLARE
    _verdict respool.verdicts;
BEGIN
    IF num_nonnulls(_error, _delay, nullif(_give_back, false)) <> 1 OR (_give_up AND _error IS NULL)
        OR _delay NOT BETWEEN '0' AND '100 years'
    THEN
        PERFORM respool.fail('invalid_setting', 'a message needs either an error, or a delay of up to 100 years, or to be given back',
            'Pass the error, with give_up => true if no retry can help; or only delay => ''5 minutes''; or only give_back => true.');
    END IF;
    SELECT _batch, _id, CASE WHEN octet_length(_error) > 4096 THEN left(_error, 1024) ELSE _error END,
           _give_up IS TRUE, _delay, _uncertain IS TRUE, _give_back IS TRUE
    INTO _verdict.batch, _verdict.id, _verdict.error, _verdict.give_up, _verdict.delay, _verdict.uncertain, _verdict.give_back;
    RETURN _verdict;
END
$$;

-- Fails unless the batch has all of `_ids`.
CREATE OR REPLACE FUNCTION respool.require_in_batch(_batch respool.batches, _ids bigint[]) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM respool.fail('invalid_setting', format('batch %s has no message %s', _batch.id, id), 'Give an id from batch_messages.')
    FROM (SELECT unnest(_ids) EXCEPT (SELECT unnest(_batch.ids) UNION ALL SELECT id FROM unnest(_batch.items))) AS strays (id);
END
$$;

-- Returns the later messages of the batch that must now wait for this one.
CREATE OR REPLACE FUNCTION respool.fail_message(
    batch uuid, id bigint, error text DEFAULT NULL, give_up boolean DEFAULT false, delay interval DEFAULT NULL,
    uncertain boolean DEFAULT false, give_back boolean DEFAULT false)
RETURNS bigint[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    _batch respool.batches := respool.open_batch(batch);
    _items respool.item[] := respool.items_of(_batch);
    _item respool.item := (SELECT i FROM unnest(_items) i WHERE i.id = fail_message.id);
    _finished int8multirange := respool.finished_ids(batch);
    _verdict respool.verdicts;
BEGIN
    PERFORM respool.require_in_batch(_batch, ARRAY[id]) WHERE _item.id IS NULL;
    _verdict := respool.new_verdict(batch, id, error, give_up, delay, uncertain, give_back);
    -- It may have been erased since it was read.
    IF _item.step <> 'run' OR id <@ _finished THEN
        RETURN '{}';
    END IF;
    INSERT INTO respool.verdicts SELECT (_verdict).*
    WHERE NOT EXISTS (SELECT FROM respool.verdicts v WHERE v.batch = _batch.id AND v.id = _item.id);

    _batch.items := ARRAY(
        SELECT i FROM unnest(_items) i WHERE i.lane = _item.lane AND i.id >= _item.id AND i.step = 'run' AND NOT i.id <@ _finished);
    RETURN ARRAY(
        SELECT (item).id FROM respool.outcomes(_batch) WHERE outcome IN ('wait', 'left') AND (item).id > _item.id ORDER BY 1);
END
$$;
COMMENT ON FUNCTION respool.fail_message IS 'Public. Fails, delays or gives back one message of a batch.';

CREATE OR REPLACE FUNCTION respool.commit_batch(batch uuid, ids bigint[] DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _batch respool.batches := respool.open_batch(batch);
BEGIN
    IF ids IS NOT NULL THEN
        PERFORM respool.require_in_batch(_batch, ids);
    END IF;
    -- A caller that has made its constraints immediate would hold the leases from here on.
    SET CONSTRAINTS respool.apply_verdicts DEFERRED;
    INSERT INTO respool.verdicts (batch, ids) VALUES (batch, ids);
END
$$;
COMMENT ON FUNCTION respool.commit_batch IS 'Public. Commits a batch, or some of it, with the caller''s transaction.';
