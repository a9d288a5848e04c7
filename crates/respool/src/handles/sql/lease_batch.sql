-- A member in SQL also drains, and takes its turn at upkeep.

-- It commits before it answers, so the caller holds no lock while it works on the batch.
CREATE OR REPLACE PROCEDURE respool.lease_batch(
    stream text, "group" text, member text, max_messages integer DEFAULT 100, INOUT batch uuid DEFAULT NULL,
    max_version integer DEFAULT NULL, keep uuid[] DEFAULT NULL)
LANGUAGE plpgsql AS $$
DECLARE
    _drained record;
    _is_drained boolean;
    _next record;
BEGIN
    IF NOT respool.may('consumer') THEN
        PERFORM respool.fail_grant('consumer');
    ELSIF (max_messages BETWEEN 1 AND 1000) IS NOT TRUE THEN
        PERFORM respool.fail('invalid_setting', 'a batch has 1 to 1,000 messages', 'Ask for that many.');
    ELSIF max_version < 1 THEN
        PERFORM respool.fail('invalid_setting', format('%s is not a payload version', max_version), 'Count versions from 1.');
    ELSIF cardinality(keep) > 1000 THEN
        PERFORM respool.fail('invalid_setting', 'a member keeps at most 1,000 batches open', 'Commit some first.');
    END IF;
    PERFORM respool.require_synchronous_standby();
    CALL respool.begin_own_transaction();
    IF respool.is_upkeep_due() THEN
        CALL respool.offer_upkeep();
        CALL respool.begin_own_transaction();
    END IF;
    LOOP
        -- One piece at a time, so that a large inbox does not keep the first batch waiting.
        _is_drained := respool.undrained_streams(coalesce(stream, '')) = '{}';
        IF NOT _is_drained THEN
            _drained := respool.drain_step(stream);
            _is_drained := _drained._complete;
            COMMIT;
            PERFORM respool.announce(_drained._stream_id);
            CALL respool.begin_own_transaction();
        END IF;
        _next := respool.next_batch(stream, "group", member, max_messages, max_version, keep);
        EXIT WHEN _next._id IS NOT NULL OR (_is_drained AND NOT _next._has_more);
        CALL respool.begin_own_transaction();
    END LOOP;
    COMMIT;
    batch := _next._id;
END
$$;
COMMENT ON PROCEDURE respool.lease_batch IS 'Public. Leases a member''s next batch.';
