-- The one public call that spans folders: a member in SQL also takes its turn at upkeep.

-- It commits before it answers, so the caller holds no lock while it works on the batch.
CREATE OR REPLACE PROCEDURE respool.lease_batch(
    stream text, "group" text, member text, max_messages integer DEFAULT 100, INOUT batch uuid DEFAULT NULL,
    max_version integer DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    _next jsonb;
BEGIN
    IF NOT respool.may('consumer') THEN
        PERFORM respool.fail_grant('consumer');
    ELSIF (max_messages BETWEEN 1 AND 1000) IS NOT TRUE THEN
        PERFORM respool.fail('invalid_setting', 'a batch has 1 to 1,000 messages', 'Ask for that many.');
    ELSIF max_version < 1 THEN
        PERFORM respool.fail('invalid_setting', format('%s is not a payload version', max_version), 'Count versions from 1.');
    END IF;
    PERFORM respool.require_synchronous_standby();
    CALL respool.offer_upkeep();
    CALL respool.drain(coalesce(stream, ''));
    LOOP
        CALL respool.begin_own_transaction();
        _next := respool.invoke('next_batch', jsonb_build_object(
            'stream', stream, 'group', "group", 'member', member, 'limit', max_messages, 'max_version', max_version));
        EXIT WHEN _next -> '_is_committed' = 'false';
    END LOOP;
    COMMIT;
    batch := _next ->> '_id';
END
$$;
COMMENT ON PROCEDURE respool.lease_batch IS 'Public. Leases a member''s next batch.';
