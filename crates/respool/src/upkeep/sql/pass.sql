-- A pass of upkeep where no client of the library runs: the steps of src/upkeep.rs, each in a
-- transaction of its own.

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

CREATE OR REPLACE PROCEDURE respool.upkeep_pass() LANGUAGE plpgsql AS $$
DECLARE
    _names text[] := respool.undrained_streams(NULL);
    _name text;
    _agenda jsonb;
    _result jsonb;
BEGIN
    FOREACH _name IN ARRAY _names LOOP
        LOOP
            CALL respool.try_step('drain_step', jsonb_build_object('stream', _name), _result);
            EXIT WHEN (_result -> '_complete' = 'false') IS NOT TRUE;
        END LOOP;
    END LOOP;
    _agenda := respool.invoke('upkeep_agenda', '{}');
    FOR _n IN 0..jsonb_array_length(_agenda -> 'external') - 1 LOOP
        CALL respool.try_step('refresh_group', jsonb_build_object(
            'stream', _agenda -> 'external' -> _n -> 0, 'group', _agenda -> 'external' -> _n -> 1), _result);
    END LOOP;
    FOR _n IN 0..jsonb_array_length(_agenda -> 'expiring') - 1 LOOP
        CALL respool.try_step('expire', jsonb_build_object('stream', _agenda -> 'expiring' -> _n), _result);
        CALL respool.try_step('retire_segments', jsonb_build_object('stream', _agenda -> 'expiring' -> _n), _result);
    END LOOP;
    FOREACH _name IN ARRAY '{drop_segments, merge_history, prune, note_upkeep}'::text[] LOOP
        LOOP
            CALL respool.try_step(_name, '{}', _result);
            -- These two do a bounded amount at a time.
            EXIT WHEN _name NOT IN ('drop_segments', 'prune') OR coalesce(_result IN ('0', 'false'), true);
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
        CALL respool.upkeep_pass();
    END IF;
END
$$;

CREATE OR REPLACE PROCEDURE respool.upkeep() LANGUAGE plpgsql AS $$
DECLARE
    _result jsonb;
BEGIN
    CALL respool.begin_own_transaction();
    CALL respool.upkeep_pass();
    CALL respool.try_step('prune_inbox', '{}', _result);
END
$$;
COMMENT ON PROCEDURE respool.upkeep IS 'Public. Makes one pass of upkeep.';
