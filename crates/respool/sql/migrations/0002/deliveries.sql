-- Finding the delivery rows that matter without reading the others.

ALTER TABLE respool.deliveries
    -- An earlier row of its key is not due until then, as a member in SQL has found.
    ADD blocked_until timestamptz,
    -- A closed row keeps its `record` until then, for an undo.
    ADD kept_until    timestamptz;
UPDATE respool.deliveries SET record = NULL WHERE state = 'discarded' AND held_at IS NULL;
UPDATE respool.deliveries d SET kept_until = coalesce(m.hold_until, m.at)
FROM respool.moves m WHERE (m.group_id, m.id) = (d.group_id, d.closed_by);

-- The expressions are those of `respool.runs_from` and `respool.key_of`.
CREATE INDEX deliveries_by_time ON respool.deliveries (
    group_id, share, coalesce(greatest(due_at, blocked_until), '-infinity'), id)
WHERE closed_by IS NULL AND state IN ('waiting', 'retrying');
CREATE INDEX deliveries_by_key ON respool.deliveries (
    group_id, share, substr(record, 11, nullif(get_byte(record, 0) << 8 | get_byte(record, 1), 65535)), id)
WHERE closed_by IS NULL AND state IN ('waiting', 'retrying');
CREATE INDEX deliveries_dead ON respool.deliveries (group_id, id) WHERE closed_by IS NULL AND state = 'dead';
CREATE INDEX deliveries_kept ON respool.deliveries (kept_until)
WHERE closed_by IS NOT NULL AND record IS NOT NULL AND held_at IS NULL;
-- The condition keeps a plan that is made for an empty table from taking this index for the primary key.
CREATE INDEX deliveries_by_change ON respool.deliveries (changed_in, group_id) WHERE changed_in IS NOT NULL;
