//! The rule for effects, judged as a user would: by counting the mails that went out.

mod failovers;
mod held;
mod in_hand;
mod moves;
mod random;
mod replays;
mod restores;
mod stranded;
mod windows;

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use respool::{
    Client, Consume, Delivery, FindingKind, Group, Propose, Recovered, Restart, Severity,
    StreamConfig,
};

use crate::links::standby::fixture::{Pair, numbers, one_way, policy, sorted};
use crate::support::tools::run;
use crate::support::{Db, produce, soon};

/// The outside world: every mail that has been sent, by its message's payload.
#[derive(Clone, Default)]
struct Outbox(Arc<Mutex<Vec<u64>>>);

impl Outbox {
    fn send(&self, delivery: &Delivery<u64>) {
        self.0.lock().unwrap().extend(delivery.effects_allowed().then_some(*delivery.payload()));
    }

    fn member(&self, group: &Group<u64>) -> Consume<'static> {
        let outbox = self.clone();
        group.consume(move |delivery| {
            outbox.send(&delivery);
            async { Ok(()) }
        })
    }

    /// Handles all that the group has left.
    async fn work(&self, group: &Group<u64>) {
        soon(self.member(group).until_idle()).await.unwrap();
    }

    async fn handle(&self, group: &Group<u64>, count: u64) {
        soon(self.member(group).max_messages(count)).await.unwrap();
    }

    fn sent(&self) -> Vec<u64> {
        sorted(self.0.lock().unwrap().clone())
    }

    #[track_caller]
    fn has_each_once(&self, range: RangeInclusive<u64>) {
        assert_eq!(self.sent(), numbers(range));
    }
}

/// The one-way group `mailer`, with the numbers 1 to `count` before it.
async fn mailer_in(db: &Db, count: u64) -> Group<u64> {
    let orders = db.orders(StreamConfig::default()).await;
    produce(&orders, 1..=count).await;
    let mailer = orders.group("mailer");
    mailer.register(one_way()).await.unwrap();
    mailer
}

fn mailer_of(db: &Db) -> Group<u64> {
    db.client.stream("orders").group("mailer")
}

/// The same on a primary, under the policy that the manual advises.
async fn mirrored_mailer(count: u64) -> (Pair, Group<u64>) {
    let pair = Pair::new().await;
    produce(&pair.orders, 1..=count).await;
    let mailer = pair.group("mailer", one_way(), policy(Restart::SuppressEffects)).await;
    (pair, mailer)
}

async fn carry_out(propose: Propose) -> respool::Impact {
    soon(propose.await.unwrap().apply()).await.unwrap().record().impact.clone()
}

async fn recover(pair: &Pair) -> Recovered {
    soon(pair.reconcile().await.recover()).await.unwrap()
}

/// The payloads of the group's held messages, sorted.
async fn held(group: &Group<u64>) -> Vec<u64> {
    let (mut found, mut after) = (Vec::new(), None);
    while let page @ [.., last] = &group.held().page(after).await.unwrap()[..] {
        found.extend(page.iter().map(|one| serde_json::from_slice::<u64>(&one.message.0).unwrap()));
        after = Some(last.message.id());
    }
    assert_eq!(group.status().await.unwrap().held, found.len() as u64);
    sorted(found)
}

async fn release_all(group: &Group<u64>) -> u64 {
    soon(group.held().release().await.unwrap().apply()).await.unwrap()
}

async fn finding(client: &Client, kind: FindingKind) -> Option<Severity> {
    let findings = client.checkup().await.unwrap().findings;
    findings.iter().filter(|found| found.kind == kind).map(|found| found.severity).max()
}

/// As if every member had been silent for a whole lease.
async fn expire_leases(db: &Db) {
    run(&db.sql().await, "UPDATE respool.members SET expires_at = '-infinity'").await;
}

/// The loop of the manual, as a member in SQL of `mailer`. Each table gets a row for each message:
/// `sales` for a first delivery, and `mails` for one with effects on.
async fn work_in_sql(db: &Db) {
    let sql = db.sql().await;
    run(
        &sql,
        "CREATE TABLE IF NOT EXISTS sales (n bigint); CREATE TABLE IF NOT EXISTS mails (n bigint)",
    )
    .await;
    let member = "DO $$ DECLARE batch uuid; BEGIN
        LOOP
            CALL respool.lease_batch('orders', 'mailer', 'psql', 100, batch);
            EXIT WHEN batch IS NULL;
            INSERT INTO sales SELECT payload::text::bigint FROM respool.batch_messages(batch) WHERE NOT repeat;
            INSERT INTO mails SELECT payload::text::bigint FROM respool.batch_messages(batch) WHERE effects;
            PERFORM respool.commit_batch(batch);
            COMMIT;
        END LOOP;
        CALL respool.leave_group('orders', 'mailer', 'psql');
    END $$";
    run(&sql, member).await;
}

async fn rows(db: &Db, table: &str) -> Vec<u64> {
    let rows = db.sql().await.query(&format!("SELECT n FROM {table}"), &[]).await.unwrap();
    sorted(rows.iter().map(|row| row.get::<_, i64>(0).unsigned_abs()).collect())
}
