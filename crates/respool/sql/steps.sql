    -- Every migration, and then the current definition of every function, with the folders in their order.
    -- Within a folder, only what a view needs has to come first.
    -- The builds of all three languages put the named file in place of each line that includes one.
    IF NOT EXISTS (SELECT FROM respool.migrations WHERE version = 1) THEN
        EXECUTE $migration$
\ir migrations/0001_schema.sql
$migration$;
        -- The version, and the oldest client that the schema still serves afterwards.
        INSERT INTO respool.migrations VALUES (1, 1);
    END IF;
    IF NOT EXISTS (SELECT FROM respool.migrations WHERE version = 2) THEN
        EXECUTE $migration$
\ir migrations/0002/prepare.sql
\ir migrations/0002/move.sql
\ir migrations/0002/effects.sql
\ir migrations/0002/copies.sql
\ir migrations/0002/queues.sql
\ir migrations/0002/streams.sql
\ir migrations/0002/storage.sql
\ir migrations/0002/deliveries.sql
\ir migrations/0002/jobs.sql
\ir migrations/0002/labels.sql
\ir migrations/0002/delayed.sql
\ir migrations/0002/keys.sql
\ir migrations/0002/batches.sql
\ir migrations/0002/replays.sql
\ir migrations/0002/kafka.sql
\ir migrations/0002/shapes.sql
\ir migrations/0002/functions.sql
$migration$;
        INSERT INTO respool.migrations VALUES (2, 2);
    END IF;
    EXECUTE $functions$
\ir ../src/base/sql/fail.sql
\ir ../src/base/sql/values.sql

\ir ../src/db/sql/delegation.sql
\ir ../src/db/sql/grants.sql
\ir ../src/db/sql/names.sql
\ir ../src/db/sql/replication.sql
\ir ../src/db/sql/run.sql

\ir ../src/log/sql/record.sql
\ir ../src/log/sql/append.sql
\ir ../src/log/sql/chunks.sql
\ir ../src/log/sql/configure.sql
\ir ../src/log/sql/cron.sql
\ir ../src/log/sql/delays.sql
\ir ../src/log/sql/drain.sql
\ir ../src/log/sql/fetch.sql
\ir ../src/log/sql/firing.sql
\ir ../src/log/sql/head.sql
\ir ../src/log/sql/idempotency.sql
\ir ../src/log/sql/index_keys.sql
\ir ../src/log/sql/keys.sql
\ir ../src/log/sql/labels.sql
\ir ../src/log/sql/locate.sql
\ir ../src/log/sql/lookup.sql
\ir ../src/log/sql/measure.sql
\ir ../src/log/sql/produce.sql
\ir ../src/log/sql/rate.sql
\ir ../src/log/sql/records.sql
\ir ../src/log/sql/register.sql
\ir ../src/log/sql/rewrite.sql
\ir ../src/log/sql/schedules.sql
\ir ../src/log/sql/share_of.sql
\ir ../src/log/sql/size.sql
\ir ../src/log/sql/spans.sql
\ir ../src/log/sql/undrained.sql
\ir ../src/log/sql/visible.sql
\ir ../src/log/sql/write_chunks.sql

\ir ../src/group/sql/batches.sql
\ir ../src/group/sql/commit.sql
\ir ../src/group/sql/configure.sql
\ir ../src/group/sql/dead_letters.sql
\ir ../src/group/sql/delete.sql
\ir ../src/group/sql/deliveries.sql
\ir ../src/group/sql/external.sql
\ir ../src/group/sql/gaps.sql
\ir ../src/group/sql/hidden.sql
\ir ../src/group/sql/jobs.sql
\ir ../src/group/sql/lag_curve.sql
\ir ../src/group/sql/leases.sql
\ir ../src/group/sql/left_jobs.sql
\ir ../src/group/sql/lookup.sql
\ir ../src/group/sql/place.sql
\ir ../src/group/sql/poison.sql
\ir ../src/group/sql/receipts.sql
\ir ../src/group/sql/register.sql
\ir ../src/group/sql/replays.sql
\ir ../src/group/sql/status.sql
\ir ../src/group/sql/successes.sql
\ir ../src/group/sql/troubles.sql
\ir ../src/group/sql/versions.sql

\ir ../src/consume/sql/apply_batch.sql
\ir ../src/consume/sql/batch_messages.sql
\ir ../src/consume/sql/batches.sql
\ir ../src/consume/sql/choose.sql
\ir ../src/consume/sql/claim.sql
\ir ../src/consume/sql/due.sql
\ir ../src/consume/sql/pace.sql
\ir ../src/consume/sql/plain.sql
\ir ../src/consume/sql/poll.sql
\ir ../src/consume/sql/read.sql
\ir ../src/consume/sql/read_ahead.sql
\ir ../src/consume/sql/sql_member.sql
\ir ../src/consume/sql/staging.sql
\ir ../src/consume/sql/swap.sql
\ir ../src/consume/sql/take.sql
\ir ../src/consume/sql/verdicts.sql

\ir ../src/moves/sql/apply_move.sql
\ir ../src/moves/sql/capture.sql
\ir ../src/moves/sql/effects.sql
\ir ../src/moves/sql/held.sql
\ir ../src/moves/sql/history.sql
\ir ../src/moves/sql/replay.sql
\ir ../src/moves/sql/stop.sql
\ir ../src/moves/sql/subjects.sql

\ir ../src/erasure/sql/erase.sql
\ir ../src/erasure/sql/search.sql

\ir ../src/links/hooks/streams.sql
\ir ../src/links/hooks/writes.sql
\ir ../src/links/hooks/delays.sql
\ir ../src/links/hooks/forks.sql
\ir ../src/links/hooks/groups.sql
\ir ../src/links/hooks/moves.sql
\ir ../src/links/hooks/erasure.sql
\ir ../src/links/hooks/retention.sql

\ir ../src/links/cutover/sql/catch_up.sql
\ir ../src/links/cutover/sql/delays.sql
\ir ../src/links/cutover/sql/owed_history.sql
\ir ../src/links/cutover/sql/publish.sql
\ir ../src/links/cutover/sql/queues.sql
\ir ../src/links/cutover/sql/status.sql
\ir ../src/links/cutover/sql/transfer.sql
\ir ../src/links/cutover/sql/uses.sql
\ir ../src/links/cutover/sql/window.sql

\ir ../src/links/standby/sql/delays.sql
\ir ../src/links/standby/sql/departures.sql
\ir ../src/links/standby/sql/doubts.sql
\ir ../src/links/standby/sql/erasures.sql
\ir ../src/links/standby/sql/expiry.sql
\ir ../src/links/standby/sql/export.sql
\ir ../src/links/standby/sql/heartbeats.sql
\ir ../src/links/standby/sql/idle.sql
\ir ../src/links/standby/sql/import.sql
\ir ../src/links/standby/sql/left_jobs.sql
\ir ../src/links/standby/sql/policies.sql
\ir ../src/links/standby/sql/promote.sql
\ir ../src/links/standby/sql/reconcile.sql
\ir ../src/links/standby/sql/recover.sql
\ir ../src/links/standby/sql/rejects.sql
\ir ../src/links/standby/sql/replica.sql
\ir ../src/links/standby/sql/restart.sql
\ir ../src/links/standby/sql/roles.sql
\ir ../src/links/standby/sql/routes.sql
\ir ../src/links/standby/sql/set_aside.sql
\ir ../src/links/standby/sql/vitals.sql
\ir ../src/links/standby/sql/windows.sql

\ir ../src/links/kafka/sql/crossing.sql
\ir ../src/links/kafka/sql/export.sql
\ir ../src/links/kafka/sql/import.sql
\ir ../src/links/kafka/sql/link.sql
\ir ../src/links/kafka/sql/map.sql
\ir ../src/links/kafka/sql/mirror.sql
\ir ../src/links/kafka/sql/moves.sql
\ir ../src/links/kafka/sql/sides.sql

\ir ../src/upkeep/sql/compact.sql
\ir ../src/upkeep/sql/erase.sql
\ir ../src/upkeep/sql/lease.sql
\ir ../src/upkeep/sql/merge_history.sql
\ir ../src/upkeep/sql/pass.sql
\ir ../src/upkeep/sql/prune.sql
\ir ../src/upkeep/sql/repack.sql
\ir ../src/upkeep/sql/retention.sql
\ir ../src/upkeep/sql/stream_status.sql
\ir ../src/upkeep/sql/vitals.sql

\ir ../src/config/sql/config.sql

\ir ../src/handles/sql/create.sql
\ir ../src/handles/sql/lease_batch.sql
\ir ../src/handles/sql/settings.sql
$functions$;
    PERFORM respool.renew_grants();
