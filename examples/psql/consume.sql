-- Adds one batch of orders to each customer's total, exactly once.
-- Usage: psql "$RESPOOL_URL" -v stream=orders -v group=totals -f consume.sql
\set ON_ERROR_STOP on

CREATE TABLE IF NOT EXISTS totals (customer text PRIMARY KEY, cents bigint NOT NULL);

CALL respool.lease_batch(:'stream', :'group', 'psql', max_messages => 1000) \gset
\if :{?batch}
    BEGIN;
    SELECT count(respool.fail_message(:'batch', id, 'not an order', give_up => true)) AS failed
    FROM respool.batch_messages(:'batch')
    WHERE (payload ->> 'customer' IS NOT NULL AND payload ->> 'cents' ~ '^\d{1,12}$') IS NOT TRUE;

    -- The batch now leaves out what has failed. The total already has what a rewind repeats;
    -- `rewind --rebuild` fills an emptied table.
    INSERT INTO totals
    SELECT payload ->> 'customer', sum((payload ->> 'cents')::bigint)
    FROM respool.batch_messages(:'batch') WHERE NOT repeat GROUP BY 1
    ON CONFLICT (customer) DO UPDATE SET cents = totals.cents + excluded.cents;

    SELECT respool.commit_batch(:'batch');
    COMMIT;
\endif
CALL respool.leave_group(:'stream', :'group', 'psql');
