-- A pass of upkeep: a list of steps, each run in a transaction of its own until it has no more to do.
-- The library and `respool.upkeep` both only walk that list.

-- The steps that expire and erase, for the streams that may have anything due. With `_more_often_than`,
-- only for those whose retention is too short to wait that long.
CREATE OR REPLACE FUNCTION respool.expiry_steps(_undrained text[], _more_often_than interval)
RETURNS respool.upkeep_step[] LANGUAGE sql STABLE SET jit = off AS $$
    SELECT ARRAY(
        SELECT ROW(task, name, "group")::respool.upkeep_step
        FROM respool.streams s JOIN respool.storage t ON t.stream_id = s.id, LATERAL (
            SELECT 'pass-hidden', (g).name, 0 FROM unnest(respool.sharing_ids(s.id)) one,
                LATERAL (SELECT g FROM respool.groups g WHERE stream_id = one OFFSET 0) own
            WHERE s.kind = 'log' AND (g).external IS NULL
              AND respool.hides_any(g) AND respool.keeps_own_place(g)
            UNION ALL VALUES ('expire', NULL, 1), ('erase', NULL, 2)) AS tasks (task, "group", n)
        WHERE CASE WHEN respool.erase_every(retention_ms) >= _more_often_than THEN false
                   WHEN stored_from < floor THEN true
                   WHEN kind = 'log' AND retention_ms IS NULL AND retention_bytes IS NULL THEN false
                   WHEN name IN (SELECT unnest(_undrained)) THEN true
                   WHEN kind = 'queue' OR retention_bytes IS NOT NULL THEN floor < (respool.head_of(s.id)).next_id
                   ELSE respool.time_of(s, floor) < statement_timestamp() - respool.millis(retention_ms) END
        ORDER BY s.id, n)
$$;

-- What cannot wait for the next pass in `_pass_ms`, and how soon to ask again; NULL if there is no need.
CREATE OR REPLACE FUNCTION respool.steps_between_passes(_pass_ms bigint, OUT steps respool.upkeep_step[], OUT again_ms bigint)
LANGUAGE sql STABLE AS $$
    SELECT respool.expiry_steps('{}', respool.millis(_pass_ms)),
           (SELECT ms FROM respool.shortest_pause() ms WHERE ms < _pass_ms)
$$;
CALL respool.allow('steps_between_passes', '{producer, consumer}');

-- How many milliseconds may pass before the stream with the shortest retention needs upkeep.
CREATE OR REPLACE FUNCTION respool.shortest_pause() RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT greatest(extract(epoch FROM respool.erase_every(min(retention_ms))) * 1000, 100)::bigint FROM respool.streams
$$;

-- `stream` and `group` are NULL for a step that concerns the whole database. Only a pass that `_is_thorough`
-- does what reads a whole table, or rewrites much for little.
CREATE OR REPLACE FUNCTION respool.upkeep_steps(_is_thorough boolean) RETURNS respool.upkeep_step[]
LANGUAGE sql STABLE SET jit = off AS $$
    SELECT ARRAY(SELECT ROW('drain', name, NULL)::respool.upkeep_step FROM unnest(undrained) name)
        || ARRAY(SELECT ROW('erase-key', name, NULL)::respool.upkeep_step FROM respool.streams s WHERE respool.is_erasing(s.id) ORDER BY id)
        -- Before retention, which a group holds at its latest sample, or as if it had left no receipt.
        || ARRAY(SELECT ROW('refresh', s.name, g.name)::respool.upkeep_step
                 FROM respool.groups g JOIN respool.streams s ON s.id = g.stream_id
                 WHERE (g.external IS NOT NULL AND NOT respool.is_delegated())
                    OR g.id IN (SELECT group_id FROM respool.receipts WHERE ids IS NOT NULL))
        -- Before retention too, which may go by the size.
        || ARRAY(SELECT ROW('repack', name, NULL)::respool.upkeep_step
                 FROM respool.streams s JOIN respool.storage t ON t.stream_id = s.id
                 WHERE (respool.head_of(s.id)).next_id - respool.worth_repacking(shares)
                    >= CASE WHEN measured_in = 'respool.chunks'::regclass THEN packed_to ELSE stored_from END)
        || ARRAY(SELECT ROW(task, name, NULL)::respool.upkeep_step
                 FROM respool.streams s, LATERAL (VALUES
                     (1, 'index-keys', respool.needs_indexing(s)),
                     (2, CASE WHEN _is_thorough THEN 'compact-all' ELSE 'compact' END, respool.needs_compacting(s, _is_thorough)),
                     (3, 'sweep-keys', _is_thorough AND floor > 1)) AS tasks (n, task, is_due)
                 WHERE CASE WHEN compact OR s.id IN (SELECT stream_id FROM respool.key_indexes) THEN is_due END ORDER BY s.id, n)
        || ARRAY[ROW('prune', NULL, NULL)::respool.upkeep_step]
        || respool.expiry_steps(undrained, NULL)
        || ARRAY(SELECT ROW(task, NULL, NULL)::respool.upkeep_step
                 FROM unnest('{erase-deleted, merge-history, sweep-inbox, finish}'::text[]) task
                 WHERE _is_thorough OR task <> 'sweep-inbox')
    FROM respool.undrained_streams(NULL) undrained
$$;
CALL respool.allow('upkeep_steps', '{producer, consumer}');

-- Does a bounded part of one step. The counts are those of a report.
CREATE OR REPLACE FUNCTION respool.run_upkeep_step(
    _task text, _stream text, _group text,
    OUT has_more boolean, OUT expired bigint, OUT erased bigint, OUT chunks_repacked bigint, OUT history_merged bigint,
    OUT compacted bigint)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT false, 0, 0, 0, 0, 0 INTO has_more, expired, erased, chunks_repacked, history_merged, compacted;
    CASE _task
        WHEN 'drain' THEN
            SELECT NOT _complete OR _has_due IS TRUE INTO has_more FROM respool.drain_step(_stream);
        WHEN 'erase-key' THEN has_more := respool.continue_erasure(_stream);
        WHEN 'pass-hidden' THEN PERFORM respool.pass_expiring(_stream, _group);
        WHEN 'index-keys' THEN has_more := respool.index_keys(_stream);
        WHEN 'compact', 'compact-all' THEN
            SELECT coalesce(dropped, 0), dropped IS NOT NULL INTO compacted, has_more FROM respool.compact(_stream, _task = 'compact-all') dropped;
        WHEN 'sweep-keys' THEN PERFORM respool.sweep_keys(_stream);
        WHEN 'refresh' THEN PERFORM respool.refresh_group(_stream, _group);
        WHEN 'expire' THEN expired := respool.expire(_stream);
        WHEN 'erase' THEN
            erased := respool.erase(_stream);
            has_more := erased > 0;
        WHEN 'repack' THEN
            SELECT coalesce(joined, 0), joined IS NOT NULL INTO chunks_repacked, has_more FROM respool.repack(_stream) joined;
        WHEN 'erase-deleted' THEN has_more := respool.erase_deleted();
        WHEN 'merge-history' THEN history_merged := respool.merge_history();
        WHEN 'prune' THEN has_more := respool.prune();
        WHEN 'sweep-inbox' THEN PERFORM respool.prune_inbox();
        WHEN 'finish' THEN PERFORM respool.note_upkeep();
    END CASE;
END
$$;
CALL respool.allow('run_upkeep_step', '{producer, consumer}');

-- A step that fails holds up no other, and gives NULL.
CREATE OR REPLACE PROCEDURE respool.try_step(_function text, _arguments jsonb, INOUT _result jsonb DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
    CALL respool.begin_own_transaction();
    BEGIN
        _result := respool.invoke(_function, _arguments);
    EXCEPTION WHEN OTHERS THEN
        _result := NULL;
        RAISE WARNING 'respool: upkeep left % % for its next pass: %', _function, _arguments, SQLERRM;
    END;
    COMMIT;
END
$$;

-- Runs `_steps` until they are done or it is `_until`, and leaves the rest in `_steps`.
CREATE OR REPLACE PROCEDURE respool.run_upkeep_steps(INOUT _steps jsonb, _until timestamptz) LANGUAGE plpgsql AS $$
DECLARE
    _result jsonb;
    _n integer := 0;
BEGIN
    WHILE _n < jsonb_array_length(_steps) LOOP
        CALL respool.try_step('run_upkeep_step', _steps -> _n, _result);
        _n := _n + (_result -> 'has_more' IS DISTINCT FROM 'true')::integer;
        EXIT WHEN clock_timestamp() > _until;
    END LOOP;
    _steps := jsonb_path_query_array(_steps, '$[$n to last]', jsonb_build_object('n', _n));
END
$$;

-- Whether a consumer has a pass to go on with, or nobody has had the turn lately.
CREATE OR REPLACE FUNCTION respool.is_upkeep_due() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM respool.upkeep_lease WHERE clock_timestamp() BETWEEN taken_at AND expires_at AND steps_left IS NULL);
END
$$;

-- The steps that a consumer is to run: what another has left, or else a new pass if the turn is free.
CREATE OR REPLACE FUNCTION respool.take_upkeep_steps() RETURNS respool.upkeep_step[] LANGUAGE plpgsql AS $$
DECLARE
    _steps respool.upkeep_step[] := (SELECT steps_left FROM respool.upkeep_lease WHERE steps_left IS NOT NULL FOR UPDATE);
    _has_turn boolean := respool.take_upkeep(respool.new_token(), least(respool.shortest_pause(), 5000));
BEGIN
    UPDATE respool.upkeep_lease SET steps_left = NULL WHERE _steps IS NOT NULL;
    RETURN coalesce(_steps, CASE WHEN _has_turn THEN respool.upkeep_steps(_is_thorough => false) END, '{}');
END
$$;
CALL respool.allow('take_upkeep_steps', '{consumer}');

CREATE OR REPLACE FUNCTION respool.leave_upkeep_steps(_steps jsonb) RETURNS void LANGUAGE sql AS $$
    UPDATE respool.upkeep_lease SET steps_left = ARRAY(SELECT s FROM jsonb_populate_recordset(NULL::respool.upkeep_step, _steps) s)
$$;
CALL respool.allow('leave_upkeep_steps', '{consumer}');

-- A consumer's part of upkeep: about 100 ms of a pass. The next call of any consumer goes on with the rest.
CREATE OR REPLACE PROCEDURE respool.offer_upkeep() LANGUAGE plpgsql AS $$
DECLARE
    _steps jsonb;
    _result jsonb;
BEGIN
    CALL respool.try_step('take_upkeep_steps', '{}', _steps);
    CALL respool.run_upkeep_steps(_steps, clock_timestamp() + interval '100 ms');
    IF _steps <> '[]' THEN
        CALL respool.try_step('leave_upkeep_steps', jsonb_build_object('steps', _steps), _result);
    END IF;
END
$$;

CREATE OR REPLACE PROCEDURE respool.upkeep() LANGUAGE plpgsql AS $$
DECLARE
    _steps jsonb;
BEGIN
    CALL respool.begin_own_transaction();
    _steps := respool.invoke('upkeep_steps', '{"is_thorough": true}');
    CALL respool.run_upkeep_steps(_steps, 'infinity');
END
$$;
COMMENT ON PROCEDURE respool.upkeep IS 'Public. Makes one pass of upkeep.';
