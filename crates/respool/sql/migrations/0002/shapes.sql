-- The shape of all stored JSON. Each such column names the type whose fields it may have, or an
-- array of one, and a test holds what is stored against that.

CREATE TYPE respool.external_table AS (
    "table" text, position_column text, holds_last_handled boolean, share_column text,
    name_column text, name_value text);
COMMENT ON COLUMN respool.groups.external IS 'external_table';

CREATE TYPE respool.group_settings AS (
    external respool.external_table, ordering text, effects text, provider_window_ms bigint, max_attempts integer,
    backoff_ms bigint, max_backoff_ms bigint, outage_after bigint, rate_limit bigint, lease_ms bigint, subjects text[]);
COMMENT ON COLUMN respool.groups.settings IS 'group_settings';

-- `ranks` and `repeats` have one element a share: see `respool.standby_gaps`.
CREATE TYPE respool.delivery_cursor AS (server text, since pg_snapshot, after bigint, began pg_snapshot);
CREATE TYPE respool.group_copy AS (
    generation bigint, had_members boolean, ranks bigint[], repeats bigint[], cursor respool.delivery_cursor);
COMMENT ON COLUMN respool.groups.copy IS 'group_copy';

-- What a member in SQL keeps of its claim. Its batches up to `after_seq` are from earlier ones.
CREATE TYPE respool.claim AS (generation bigint, wanted integer[], takes_jobs boolean, awaits_queue text, after_seq bigint);
COMMENT ON COLUMN respool.members.claim IS 'claim';

-- A delivery row as a member sends it. Without `record`, the database copies that from the log.
-- A member in SQL gives `failed_lane` for a first failure.
CREATE TYPE respool.sent_row AS (
    id bigint, share integer, state text, attempts integer, errors text[], due_in_ms bigint, was_probe boolean,
    awaits_version integer, time timestamptz, record text, failed_lane bigint);
COMMENT ON COLUMN respool.receipts.shares IS 'progress[]';
COMMENT ON COLUMN respool.receipts.rows IS 'sent_row[]';

CREATE TYPE respool.attempt AS (time timestamptz, member text, error text, probe boolean);
COMMENT ON COLUMN respool.deliveries.history IS 'attempt[]';
COMMENT ON COLUMN respool.left_jobs.history IS 'attempt[]';

CREATE TYPE respool.count_bounds AS (min bigint, max bigint);
CREATE TYPE respool.delivery_impact AS (reset bigint, kept bigint, skipped bigint, reopened bigint);
CREATE TYPE respool.share_impact AS (
    share integer, "from" bigint, "to" bigint, unread bigint, repeat bigint, skip bigint, recovered bigint,
    cancelled bigint, uncertain bigint, held bigint, effects_off bigint, first_id bigint, last_id bigint);
CREATE TYPE respool.kafka_impact AS (topic text, topic_id text, offsets bigint[], is_bound boolean);
CREATE TYPE respool.impact AS (
    repeat bigint, skip bigint, recovered bigint, cancelled bigint, effects_off bigint, held bigint,
    effects_on bigint, effects_repeated bigint, dismissed bigint, rebuild boolean, uncertain respool.count_bounds,
    first_id bigint, last_id bigint, first_time timestamptz, last_time timestamptz,
    gone bigint, unseen bigint, subjects_before text[], subjects_after text[],
    effects_choice text, discarded bigint, selection text, kafka respool.kafka_impact,
    deliveries respool.delivery_impact, shares respool.share_impact[]);
COMMENT ON COLUMN respool.moves.impact IS 'impact';

CREATE TYPE respool.policy AS (
    restart text, owner text, margin_ms bigint, allowance_ms bigint, by text, lossless boolean);
COMMENT ON COLUMN respool.policies.policy IS 'policy';

-- `groups` gives, under each group's name, the rows of `respool.last_progress` with two counts.
CREATE TYPE respool.import_report AS (topic_id text, reached bigint[], ids int8multirange);
CREATE TYPE respool.set_aside_report AS (
    was_primary boolean, is_whole boolean, forked_at timestamptz, stranded bigint, expired bigint,
    forks respool.forks[], groups jsonb, subjects jsonb, subjects_changed jsonb, last_time timestamptz, delayed bigint,
    import respool.import_report);
COMMENT ON COLUMN respool.set_asides.report IS 'set_aside_report';

CREATE TYPE respool.conversion AS (name text, type text, version integer);
COMMENT ON COLUMN respool.windows.convert IS 'conversion';
COMMENT ON COLUMN respool.windows.convert_back IS 'conversion';

-- See log/sql/cron.sql for `times`.
CREATE TYPE respool.cron_times AS (seconds integer[], minutes integer[], hours integer[], days integer[]);
CREATE TYPE respool.missed_span AS (first timestamptz, last timestamptz, count bigint);
CREATE TYPE respool.schedule AS (
    name text, cron text, zone text, catch_up text, times respool.cron_times, last_at timestamptz,
    missed bigint, missed_spans respool.missed_span[]);
COMMENT ON COLUMN respool.delayed.schedule IS 'schedule';
COMMENT ON COLUMN respool.stranded_delays.schedule IS 'schedule';

CREATE TYPE respool.erased_of_group AS ("group" text, unread bigint, repeats bigint, dead bigint, held bigint);
CREATE TYPE respool.erased AS (erased bigint, delayed bigint, groups respool.erased_of_group[]);
COMMENT ON COLUMN respool.erasures.counts IS 'erased';
