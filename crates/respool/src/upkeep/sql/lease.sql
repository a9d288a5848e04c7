-- Takes or extends the turn at upkeep. It only saves work: every step is safe to run twice at once.
-- A holder that cannot sample external groups gives way to one that can.
CREATE OR REPLACE FUNCTION respool.take_upkeep(_holder bigint, _for_ms bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _samples boolean := NOT respool.is_delegated();
BEGIN
    IF EXISTS (SELECT FROM respool.upkeep_lease
               WHERE holder <> _holder AND clock_timestamp() BETWEEN taken_at AND expires_at AND samples >= _samples) THEN
        RETURN false;
    END IF;
    INSERT INTO respool.upkeep_lease AS l VALUES (true, _holder, now() + respool.millis(_for_ms), NULL, _samples, now())
    ON CONFLICT (only_row) DO UPDATE
    SET holder = _holder, taken_at = now(), expires_at = excluded.expires_at, samples = _samples
    WHERE l.holder = _holder OR clock_timestamp() NOT BETWEEN l.taken_at AND l.expires_at OR l.samples < _samples;
    RETURN FOUND;
END
$$;
CALL respool.allow('take_upkeep', '{producer, consumer}');

CREATE OR REPLACE FUNCTION respool.note_upkeep() RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.upkeep_lease VALUES (true, 0, now(), now())
    ON CONFLICT (only_row) DO UPDATE SET passed_at = excluded.passed_at
$$;
