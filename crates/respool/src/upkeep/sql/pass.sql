-- A pass of upkeep: a list of steps, each run in a transaction of its own until it has no more to do.
-- The library and `respool.upkeep` both only walk that list.

-- `stream` and `group` are NULL for a step that concerns the whole database. Sweeping the inbox reads
-- its dead rows too, so it is not part of every pass.
CREATE OR REPLACE FUNCTION respool.upkeep_steps(_sweep_inbox boolean) RETURNS respool.upkeep_step[] LANGUAGE sql STABLE AS $$
    WITH undrained AS MATERIALIZED (SELECT unnest(respool.undrained_streams(NULL)) AS name)
    SELECT ARRAY(SELECT ROW('drain', name, NULL)::respool.upkeep_step FROM undrained)
        -- Before retention, which an external group holds at its latest sample.
        || ARRAY(SELECT ROW('sample', s.name, g.name)::respool.upkeep_step
                 FROM respool.groups g JOIN respool.streams s ON s.id = g.stream_id
                 WHERE g.external IS NOT NULL AND NOT respool.is_delegated())
        || ARRAY(SELECT ROW(task, name, NULL)::respool.upkeep_step
                 FROM respool.streams s, unnest('{expire, retire-segments}'::text[]) task
                 WHERE (kind = 'queue' OR retention_ms IS NOT NULL OR retention_bytes IS NOT NULL OR floor > 1)
                   AND (name IN (TABLE undrained) OR EXISTS (SELECT FROM respool.segments WHERE stream_id = s.id))
                 ORDER BY s.id, task)
        || ARRAY(SELECT ROW(task, NULL, NULL)::respool.upkeep_step
                 FROM unnest('{drop-segments, merge-history, prune, sweep-inbox, finish}'::text[]) task
                 WHERE _sweep_inbox OR task <> 'sweep-inbox')
$$;
CALL respool.allow('upkeep_steps', '{producer, consumer}');

-- Does a bounded part of one step. The counts are those of a report.
CREATE OR REPLACE FUNCTION respool.run_upkeep_step(
    _task text, _stream text, _group text,
    OUT has_more boolean, OUT expired bigint, OUT segments_dropped bigint, OUT history_merged bigint)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT false, 0, 0, 0 INTO has_more, expired, segments_dropped, history_merged;
    CASE _task
        WHEN 'drain' THEN has_more := NOT (respool.drain_step(_stream))._complete;
        WHEN 'sample' THEN PERFORM respool.refresh_group(_stream, _group);
        WHEN 'expire' THEN expired := respool.expire(_stream);
        WHEN 'retire-segments' THEN PERFORM respool.retire_segments(_stream);
        WHEN 'drop-segments' THEN
            segments_dropped := respool.drop_segments();
            has_more := segments_dropped > 0;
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

CREATE OR REPLACE PROCEDURE respool.upkeep_pass(_sweep_inbox boolean) LANGUAGE plpgsql AS $$
DECLARE
    _steps jsonb := respool.invoke('upkeep_steps', jsonb_build_object('sweep_inbox', _sweep_inbox));
    _result jsonb;
BEGIN
    FOR _n IN 0..jsonb_array_length(_steps) - 1 LOOP
        LOOP
            CALL respool.try_step('run_upkeep_step', _steps -> _n, _result);
            EXIT WHEN _result -> 'has_more' IS DISTINCT FROM 'true';
        END LOOP;
    END LOOP;
END
$$;

-- Makes a pass unless somebody has had the turn in the last five seconds.
CREATE OR REPLACE PROCEDURE respool.offer_upkeep() LANGUAGE plpgsql AS $$
DECLARE
    _has_turn jsonb;
BEGIN
    IF NOT EXISTS (SELECT FROM respool.upkeep_lease WHERE expires_at > clock_timestamp()) THEN
        CALL respool.try_step(
            'take_upkeep', jsonb_build_object('holder', respool.new_token(), 'for_ms', 5000), _has_turn);
    END IF;
    IF _has_turn = 'true' THEN
        CALL respool.upkeep_pass(_sweep_inbox => false);
    END IF;
END
$$;

CREATE OR REPLACE PROCEDURE respool.upkeep() LANGUAGE plpgsql AS $$
BEGIN
    CALL respool.begin_own_transaction();
    CALL respool.upkeep_pass(_sweep_inbox => true);
END
$$;
COMMENT ON PROCEDURE respool.upkeep IS 'Public. Makes one pass of upkeep.';
