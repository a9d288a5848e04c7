//! What users have stored with any format version opens whole, and goes on.
//!
//! `tests/dumps/N` holds a primary and its standby in mid-flight, as version N left them. A
//! released dump never changes. To write that of a new version, run these tests with
//! `RESPOOL_WRITE_DUMPS=1`, on the oldest PostgreSQL.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use respool::{
    Client, DeadFilter, Delivery, Failure, GroupConfig, MoveKind, Placement, Restart, StreamConfig,
};

use crate::log::tools::produce_in_sql;
use crate::standby::fixture::{
    AT_ONCE, Pair, apply, decide, exact, numbers, one_way, read_all, sorted, stored, those,
};
use crate::support::files::restore;
use crate::support::{Db, SERVER, consume_all, id, payloads, produce, soon};

const SIDES: [&str; 2] = ["primary.sql.gz", "standby.sql.gz"];
/// So that a dump does not age.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

fn folder_of(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/dumps/{version}"))
}

async fn migrate(url: &str) -> u32 {
    soon(Client::builder().migrate(url)).await.unwrap()
}

#[tokio::test]
async fn the_dump_of_every_version_migrates_and_goes_on() {
    let current = migrate(&Db::new().await.url).await;
    if std::env::var_os("RESPOOL_WRITE_DUMPS").is_some() {
        write_dumps(&folder_of(current)).await;
    }
    for version in 1..=current {
        let dumps = SIDES.map(|side| {
            let file = File::open(folder_of(version).join(side));
            let mut dump = Vec::new();
            GzDecoder::new(file.expect("each version has its dumps"))
                .read_to_end(&mut dump)
                .unwrap();
            dump
        });
        let [primary, standby] = dumps.map(|dump| restore(&SERVER, &dump));
        assert_eq!([migrate(&primary).await, migrate(&standby).await], [current; 2]);
        let (primary, standby) = (Db::at(primary).await, Db::at(standby).await);
        let (orders, copy) = (primary.client.stream("orders"), standby.client.stream("orders"));
        go_on(Pair { primary, standby, orders, copy }).await;
    }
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
        let dump = SERVER.command("pg_dump").args(["--no-owner", &db.url]).output().unwrap();
        assert!(dump.status.success());
        let file = File::create(folder.join(side)).unwrap();
        let mut file = GzEncoder::new(file, Compression::best());
        file.write_all(&dump.stdout).and_then(|()| file.try_finish()).unwrap();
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
    assert_eq!(laggard.history(1).await.unwrap()[0].kind, MoveKind::Skip);
    let undone = soon(laggard.undo(None).await.unwrap().apply()).await.unwrap();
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
}
