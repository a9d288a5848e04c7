-- Takes or extends the turn at upkeep. It only saves work: every step is safe to run twice at once.
-- A holder that cannot sample external groups gives way to one that can.
CREATE OR REPLACE FUNCTION respool.take_upkeep(_holder bigint, _for_ms bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _samples boolean := NOT respool.is_delegated();
BEGIN
    IF EXISTS (SELECT FROM respool.upkeep_lease
               WHERE holder <> _holder AND expires_at > now() AND samples >= _samples) THEN
        RETURN false;
    END IF;
    INSERT INTO respool.upkeep_lease AS l VALUES (true, _holder, now() + respool.millis(_for_ms), NULL, _samples)
    ON CONFLICT (only_row) DO UPDATE SET holder = _holder, expires_at = excluded.expires_at, samples = _samples
    WHERE l.holder = _holder OR l.expires_at <= now() OR l.samples < _samples;
    RETURN FOUND;
END
$$;
CALL respool.allow('take_upkeep', '{producer, consumer}');

CREATE OR REPLACE FUNCTION respool.note_upkeep() RETURNS void LANGUAGE sql AS $$
    INSERT INTO respool.upkeep_lease VALUES (true, 0, now(), now())
    ON CONFLICT (only_row) DO UPDATE SET passed_at = excluded.passed_at
$$;
