-- Synchronous standbys. A commit that has written waits for them, and so for all commits before it.
-- If that wait is cancelled, PostgreSQL reports success with a mere warning. The library watches
-- for the warning, and treats it as a lost answer. Whatever asks after one must lock a row: that is a
-- write, so its own commit waits again. SQL cannot see the warning.

-- `statement_timeout` spares an ordinary commit, but cancels the wait of a COMMIT inside CALL or DO.
-- With no standby connected that is sure to happen, so such a caller is refused beforehand.
CREATE OR REPLACE FUNCTION respool.require_synchronous_standby() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_standby_names') <> '' AND current_setting('statement_timeout') <> '0'
        AND current_setting('synchronous_commit') NOT IN ('off', 'local')
        -- A role that may not see a standby's priority gets NULL.
        AND NOT EXISTS (SELECT FROM pg_stat_get_wal_senders() WHERE sync_priority IS DISTINCT FROM 0)
        AND current_query() ~* E'^(\\s|;|--[^\\n]*\\n|/\\*.*\\*/)*(call|do)\\M'
    THEN
        PERFORM respool.fail('unavailable',
            'no synchronous standby is connected, and statement_timeout would end the wait for one',
            'Try again once the standby is back.');
    END IF;
END
$$;
