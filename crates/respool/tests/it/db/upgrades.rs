//! What users have stored with any format version opens whole, and goes on.
//!
//! `tests/dumps/N` holds a primary and its standby in mid-flight, as version N left them. A
//! released dump never changes. To write that of a new version, run these tests with
//! `RESPOOL_WRITE_DUMPS=1`, on the oldest PostgreSQL.
//!
//! `tests/dumps/1-failed-over` is from the first release's command line: see its test.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use respool::{
    Client, Code, DeadFilter, Delivery, Failure, GroupConfig, MoveKind, Placement, Restart,
    StreamConfig,
};

use crate::links::standby::fixture::{
    AT_ONCE, Pair, apply, decide, exact, numbers, one_way, read_all, sorted, stored, those,
};
use crate::support::files::{dump, restore};
use crate::support::tools::{kill_at_the_gate, number, produce_in_sql, run, until_blocked};
use crate::support::{Db, SERVER, connect, consume_all, id, payloads, produce, soon};

const SIDES: [&str; 2] = ["primary.sql.gz", "standby.sql.gz"];
/// So that a dump does not age.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

fn folder_of(name: impl ToString) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/dumps").join(name.to_string())
}

async fn migrate(url: &str) -> u32 {
    soon(Client::builder().migrate(url)).await.unwrap()
}

fn restore_file(path: &Path) -> String {
    let file = File::open(path).expect("each version has its dumps");
    let mut dump = Vec::new();
    GzDecoder::new(file).read_to_end(&mut dump).unwrap();
    restore(&SERVER, &dump)
}

async fn restore_and_migrate(folder: &Path) -> Pair {
    migrated(SIDES.map(|side| restore_file(&folder.join(side)))).await
}

async fn migrated([primary, standby]: [String; 2]) -> Pair {
    migrate(&primary).await;
    migrate(&standby).await;
    let (primary, standby) = (Db::at(primary).await, Db::at(standby).await);
    let (orders, copy) = (primary.client.stream("orders"), standby.client.stream("orders"));
    Pair { primary, standby, orders, copy }
}

#[tokio::test]
async fn the_dump_of_every_version_migrates_and_goes_on() {
    let current = migrate(&Db::new().await.url).await;
    if std::env::var_os("RESPOOL_WRITE_DUMPS").is_some() {
        write_dumps(&folder_of(current)).await;
    }
    for version in 1..=current {
        let pair = restore_and_migrate(&folder_of(version)).await;
        // Format 1 stored nothing by which a restore could be noticed.
        if version > 1 {
            assert!(apply(pair.primary.client.replica_failover().lossless()).await.applied);
        }
        go_on(pair).await;
    }
}

#[tokio::test]
async fn a_migration_that_is_killed_between_two_segments_goes_on_where_it_was() {
    let urls = SIDES.map(|side| restore_file(&folder_of(1).join(side)));
    let (gate, sql) = (connect(&urls[0]).await, connect(&urls[0]).await);
    let segments = "SELECT count(*) FROM pg_tables WHERE tablename ~ '^segment_[0-9]'";
    let all = number(&sql, segments).await;
    let trigger = format!(
        "CREATE FUNCTION wait_at_the_gate() RETURNS event_trigger LANGUAGE plpgsql
         AS $$ BEGIN PERFORM pg_advisory_xact_lock(1) WHERE ({segments}) < {all} - 1; END $$;
         CREATE EVENT TRIGGER gate ON ddl_command_end EXECUTE FUNCTION wait_at_the_gate()"
    );
    run(&gate, &trigger).await;
    run(&gate, "SELECT pg_advisory_lock(1)").await;
    let kill = async {
        until_blocked(&sql, 1).await;
        kill_at_the_gate(&sql).await;
    };
    let builder = Client::builder();
    assert!(tokio::join!(builder.migrate(&urls[0]), kill).0.is_err());
    assert_eq!(number(&sql, segments).await, all - 1);
    assert_eq!(Client::connect(&urls[0]).await.unwrap_err().code(), Code::SchemaMismatch);

    run(&gate, "DROP EVENT TRIGGER gate").await;
    go_on(migrated(urls).await).await;
    assert_eq!(number(&sql, segments).await, 0);
}

/// Functions are replaced in place, so a migration must drop those that have gone or changed shape.
#[tokio::test]
async fn a_migrated_schema_has_the_functions_and_triggers_of_a_new_one() {
    let definitions = async |db: &Db| {
        let query = "SELECT pg_get_functiondef(oid) FROM pg_proc
                     WHERE pronamespace = 'respool'::regnamespace AND prokind <> 'a'
                     UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal";
        let rows = db.sql().await.query(query, &[]).await.unwrap();
        BTreeSet::from_iter(rows.iter().map(|row| row.get::<_, String>(0)))
    };
    let new = definitions(&Db::new().await).await;
    let migrated = definitions(&restore_and_migrate(&folder_of(1)).await.primary).await;
    assert!(new.len() > 100);
    assert_eq!(new.symmetric_difference(&migrated).next(), None);
}

/// Each JSON column's comment names the type that declares its shape.
async fn stored_json_has_its_declared_shape(db: &Db) {
    let check = "DO $$ DECLARE c record; stray text; BEGIN
        FOR c IN SELECT attrelid::regclass AS t, attname, rtrim(col_description(attrelid, attnum), '[]') AS shape
                 FROM pg_attribute JOIN pg_class ON oid = attrelid
                 WHERE relnamespace = 'respool'::regnamespace AND relkind = 'r' AND atttypid = 'jsonb'::regtype
        LOOP
            ASSERT c.shape IS NOT NULL, format('%s.%s has no shape', c.t, c.attname);
            EXECUTE format($q$
                SELECT field FROM %s, jsonb_path_query(%I, 'lax $[*]') one, jsonb_object_keys(one) field
                WHERE NOT to_jsonb(jsonb_populate_record(NULL::respool.%I, one)) ? field$q$, c.t, c.attname, c.shape)
            INTO stray;
            ASSERT stray IS NULL, format('%s.%s has the field %s', c.t, c.attname, stray);
        END LOOP;
    END $$";
    db.sql().await.batch_execute(check).await.unwrap();
}

/// The one-way group `mailer` had mailed 1 to 10 when 1 to 30 were mirrored. The primary then took
/// 31 to 40, mailed 11 to 20, and was lost. After the failover, 11 to 25 arrived with effects off.
#[tokio::test]
async fn a_failover_that_format_1_left_unrecovered_is_recovered_with_no_second_mail() {
    let pair = restore_and_migrate(&folder_of("1-failed-over")).await;
    let mailer = pair.copy.group("mailer");
    assert_eq!(mailer.status().await.unwrap().held, 15);
    let seen = consume_all(&mailer).await;
    assert_eq!(those(&seen, |delivery| !delivery.effects_allowed()), numbers(26..=30));
    assert_eq!(mailer.status().await.unwrap().held, 20);

    assert_eq!(soon(pair.reconcile().await.recover()).await.unwrap().appended, 10);
    let seen = consume_all(&mailer).await;
    assert_eq!(sorted(those(&seen, Delivery::effects_allowed)), numbers(21..=40));
    assert_eq!(mailer.status().await.unwrap().held, 0);
    stored_json_has_its_declared_shape(&pair.primary).await;
}

/// Keeps the recipe working for the next version.
#[tokio::test]
async fn the_state_that_is_dumped_goes_on_without_a_dump() {
    go_on(mid_flight().await).await;
}

async fn write_dumps(folder: &Path) {
    let Pair { primary, standby, .. } = mid_flight().await;
    fs::create_dir_all(folder).unwrap();
    for (side, db) in SIDES.into_iter().zip([primary, standby]) {
        let file = File::create(folder.join(side)).unwrap();
        let mut file = GzEncoder::new(file, Compression::best());
        file.write_all(&dump(&SERVER, &db.url)).and_then(|()| file.try_finish()).unwrap();
    }
}

/// Messages 1 to 36, of which the standby lacks the last six and the very last has no id yet.
async fn mid_flight() -> Pair {
    let config = StreamConfig::default().shares(3).idempotency_window(CENTURY);
    let pair = Pair::between(Db::new().await, Db::new().await, config).await;
    let Pair { primary, orders, .. } = &pair;
    decide(primary, None, exact(Restart::Early)).await;
    let config = GroupConfig::default().backoff(AT_ONCE).outage_after(0);
    let indexer = pair.group("indexer", config, None).await;
    let mailer = pair.group("mailer", one_way(), exact(Restart::SuppressEffects)).await;
    let laggard = pair.group("laggard", GroupConfig::default(), None).await;
    orders.produce(&1).key("café").header("source", "shop").idempotency_key("first").await.unwrap();
    produce(orders, 2..=20).await;

    let member = indexer.consume(async |n: Delivery<u64>| match (**n, n.attempt()) {
        (5, _) => Err(Failure::give_up("no such product")),
        (20, 1) => Err("try later".into()),
        (20, _) => Err(Failure::stop()),
        _ => Ok(()),
    });
    soon(member).await.unwrap();
    consume_all(&mailer).await;
    soon(mailer.rewind(id(11)).suppress_effects().await.unwrap().apply()).await.unwrap();
    soon(laggard.skip(id(6)).await.unwrap().apply()).await.unwrap();

    let replacement = primary.client.stream::<u64>("orders-v2");
    replacement.register(StreamConfig::default().shares(5)).await.unwrap();
    soon(orders.cutover().open("orders-v2").backfill()).await.unwrap();
    produce(orders, 21..=30).await;
    pair.mirror().await;
    produce(orders, 31..=35).await;
    produce_in_sql(&primary.sql().await, 36).await;
    pair
}

async fn go_on(pair: Pair) {
    let Pair { primary, standby, orders, copy } = &pair;
    assert_eq!(stored(copy).await, numbers(1..=30));
    assert_eq!(stored(orders).await, numbers(1..=36));
    let first = read_all(orders).await.remove(0);
    assert_eq!((first.key(), &*first.headers()["source"]), (Some("café"), "shop"));
    assert_eq!(orders.produce(&1).idempotency_key("first").await.unwrap().duplicates, 1);
    produce(orders, 37..=40).await;

    // The retry and the dead letter.
    let indexer = orders.group("indexer");
    let seen = consume_all(&indexer).await;
    assert_eq!(sorted(payloads(&seen)), numbers(20..=40));
    assert_eq!(those(&seen, |delivery| delivery.attempt() == 2), [20]);
    let dead = indexer.dead_letters(DeadFilter::default().error("no such product"));
    dead.redrive().await.unwrap().apply().await.unwrap();
    assert_eq!(payloads(&consume_all(&indexer).await), [5]);

    // The skip is on record, and can be undone.
    let laggard = orders.group("laggard");
    let history = laggard.history(10).await.unwrap();
    let skip = history.iter().find(|record| record.kind == MoveKind::Skip).unwrap();
    let undone = soon(laggard.undo(Some(skip.id)).await.unwrap().apply()).await.unwrap();
    assert_eq!(undone.record().impact.recovered, 5);

    // The replay goes on through the window, the mirror and a failover.
    let plan = orders.cutover().move_group("mailer", Placement::Exact).await.unwrap();
    soon(plan.apply()).await.unwrap();
    pair.mirror().await;
    assert!(apply(standby.client.planned_failover(&primary.client)).await.applied);
    let seen = consume_all(&standby.client.stream("orders-v2").group("mailer")).await;
    assert_eq!(sorted(payloads(&seen)), numbers(11..=40));
    assert_eq!(those(&seen, |delivery| !delivery.effects_allowed()), numbers(11..=20));
    assert_eq!(sorted(pair.arrivals("laggard").await), numbers(1..=40));

    let sql = standby.sql().await;
    copy.produce(&41).await.unwrap();
    sql.batch_execute("CALL respool.lease_batch('orders', 'laggard', 'psql')").await.unwrap();
    for db in [primary, standby] {
        stored_json_has_its_declared_shape(db).await;
    }
}
