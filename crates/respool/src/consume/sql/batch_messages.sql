-- The messages of a batch, as its member sees them.

-- Those that are still to be handled, in their stored form.
CREATE OR REPLACE FUNCTION respool.open_messages(_batch respool.batches)
RETURNS TABLE (
    id bigint, share integer, "time" timestamptz, record bytea, attempts integer, repeat boolean, effects boolean,
    uncertain boolean, effect_only boolean, last_error text, lane bigint)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    _first bigint := _batch.ids[1];
    _last bigint := _batch.ids[cardinality(_batch.ids)];
    _is_strict boolean := _batch.lanes = _batch.id_shares::bigint[];
    _finished int8multirange;
    _items respool.item[];
    _found integer;
BEGIN
    IF _batch.items IS NULL AND NOT EXISTS (SELECT FROM respool.verdicts WHERE batch = _batch.id)
        AND NOT EXISTS (SELECT FROM respool.finished WHERE batch = _batch.id)
        AND _batch.ids = ARRAY(
            SELECT one FROM (SELECT unnest(ids) FROM respool.pieces_holding(_batch.member_id, _first, _last)) AS each (one)
            WHERE one BETWEEN _first AND _last)
    THEN
        RETURN QUERY
        SELECT m.id, m.share, m.time, m.record, 0, _batch.are_repeats, _batch.has_effects, false, false, NULL::text,
               CASE WHEN _is_strict THEN m.share WHEN _batch.lanes IS NOT NULL THEN m.lane END
        FROM (SELECT unnest(ids) AS id, unnest(shares) AS share, unnest(times) AS time, unnest(records) AS record, unnest(lanes) AS lane
              FROM respool.pieces_holding(_batch.member_id, _first, _last)) m
        WHERE m.id BETWEEN _first AND _last;
        RETURN;
    END IF;

    _finished := respool.finished_ids(_batch.id);
    _items := ARRAY(SELECT item FROM respool.outcomes(_batch) WHERE outcome = 'run' AND NOT (item).id <@ _finished);
    RETURN QUERY
    SELECT i.id, i.share, r.time, r.record, i.attempts, i.repeat, i.effects, i.uncertain IS TRUE, i.effect_only IS TRUE,
           (SELECT history -> -1 ->> 'error' FROM respool.deliveries d WHERE i.has_row AND d.group_id = _batch.group_id AND d.id = i.id),
           i.lane
    FROM unnest(_items) i JOIN respool.item_records(_batch, _items) r ON r.id = i.id;
    -- A commit would count as handled whatever is missing here.
    GET DIAGNOSTICS _found = ROW_COUNT;
    IF _found <> cardinality(_items) THEN
        PERFORM respool.fail('damaged', format('batch %s lacks some of its messages', _batch.id),
            'Roll back, and lease the next batch.');
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION respool.batch_messages(batch uuid, parse_json boolean DEFAULT true)
RETURNS TABLE (
    id bigint, share integer, key text, "time" timestamptz, payload json, payload_bytes bytea,
    headers jsonb, idempotency_key text, attempt integer, repeat boolean, effects boolean,
    uncertain boolean, effect_only boolean, subject text, version integer, tombstone boolean, last_error text, lane bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
SET jit = off SET work_mem = '128MB' AS $$
DECLARE
    _batch respool.batches := respool.open_batch(batch);
    -- Catching an error for each payload is slow, so it first takes all of them for JSON.
    _are_all_json boolean := true;
BEGIN
    LOOP
        BEGIN
            -- The sort keeps any row from being returned before all have been read.
            RETURN QUERY
            SELECT * FROM (
                SELECT m.id, m.share, m.key, m.time,
                       CASE WHEN parse_json IS FALSE THEN NULL WHEN _are_all_json THEN convert_from(m.payload, 'UTF8')::json
                            ELSE respool.json_or_null(m.payload) END,
                       m.payload, coalesce(m.headers::jsonb, '{}'), m.idempotency_key, m.attempts + 1, m.repeat, m.effects,
                       m.uncertain, m.effect_only, respool.subject_in(label), CASE WHEN label IS NOT NULL THEN respool.version_in(label) END,
                       respool.is_tombstone(label), m.last_error, m.lane
                FROM (SELECT *, convert_from(substr(record, 11, key_length), 'UTF8') AS key,
                             convert_from(substr(record, 11 + coalesce(key_length, 0), idempotency_length), 'UTF8') AS idempotency_key,
                             convert_from(substr(record, 11 + coalesce(key_length, 0) + coalesce(idempotency_length, 0), headers_length),
                                 'UTF8') AS headers,
                             substr(record, 11 + coalesce(key_length, 0) + coalesce(idempotency_length, 0) + coalesce(headers_length, 0)
                                 + coalesce(length(label), 0)) AS payload
                      FROM (SELECT *, respool.part_length(record, 0) AS key_length, respool.part_length(record, 2) AS idempotency_length,
                                   respool.part_length(record, 4) AS headers_length, respool.label_of(record) AS label
                            FROM respool.open_messages(_batch) OFFSET 0) measured
                      OFFSET 0) m
                OFFSET 0) unpacked
            ORDER BY 1;
            RETURN;
        EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
            IF NOT _are_all_json THEN
                RAISE;
            END IF;
            _are_all_json := false;
        END;
    END LOOP;
END
$$;
COMMENT ON FUNCTION respool.batch_messages IS 'Public. The messages of a leased batch.';
