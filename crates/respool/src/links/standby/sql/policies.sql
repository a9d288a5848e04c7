-- Restart policies. A stream's own has '' for its group, and a removed one is NULL, so that the
-- removal reaches the standby too.

CREATE OR REPLACE FUNCTION respool.set_policies(_entries jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _entry record;
    _stream_id integer;
BEGIN
    FOR _entry IN
        SELECT * FROM jsonb_to_recordset(_entries) AS given (stream text, "group" text, policy jsonb)
        ORDER BY stream, "group"
    LOOP
        _stream_id := (respool.find_stream(_entry.stream)).id;
        IF _entry."group" IS NOT NULL THEN
            IF (respool.find_group(_entry.stream, _entry."group")).settings ->> 'effects' <> 'one-way'
                AND _entry.policy ->> 'restart' = 'suppress-effects'
            THEN
                PERFORM respool.fail('effects_unchecked',
                    format('group "%s" does not declare one-way effects, so nothing would honour suppression',
                        _entry."group"),
                    'If its handlers check `effects_allowed`, declare its effects one-way.');
            END IF;
        END IF;
        INSERT INTO respool.policies AS old
        VALUES (_stream_id, coalesce(_entry."group", ''), _entry.policy, clock_timestamp())
        ON CONFLICT (stream_id, "group") DO UPDATE SET
            policy = excluded.policy, set_at = greatest(excluded.set_at, old.set_at + interval '1 ms');
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION respool.list_policies() RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT jsonb_build_object('stream', s.name, 'group', nullif(p."group", ''), 'policy', p.policy)
        FROM respool.policies p JOIN respool.streams s ON s.id = p.stream_id
        WHERE p.policy IS NOT NULL ORDER BY s.name, p."group"))
$$;

CREATE OR REPLACE FUNCTION respool.policy_of(_stream_id integer, _group text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT policy FROM respool.policies WHERE stream_id = _stream_id AND "group" = _group
$$;
