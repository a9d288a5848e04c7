//! Managed servers. Stand-ins give the answers that their providers document.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::{Either, select};
use respool::{Client, Code, GroupConfig, Login, StreamConfig};

use super::tour::tour;
use super::{failure, insist, with_defaults};
use crate::links::standby::fixture::{
    Member, apply, numbers, one_way, reaches, run_mirror, sorted,
};
use crate::support::files::{dump, restore};
use crate::support::proxy::Proxy;
use crate::support::tools::{number, produce_in_sql, run, until_blocked};
use crate::support::{Db, SERVER, consume_all, eventually, indexer, payloads, produce};

/// Puts a function with `body` in the place of one of PostgreSQL's own, in this database only.
async fn stand_in(db: &Db, name: &str, parameters: &str, result: &str, body: &str) {
    let replace = format!(
        "ALTER FUNCTION pg_catalog.{name} RENAME TO real_{name};
         CREATE FUNCTION pg_catalog.{name}({parameters}) RETURNS {result} LANGUAGE plpgsql
         AS $$ BEGIN {body}; END $$"
    );
    run(&db.sql().await, &replace).await;
}

const UNSUPPORTED: &str = "RAISE feature_not_supported USING MESSAGE = 'not supported for Aurora'";

async fn aurora(db: Db) -> Db {
    stand_in(&db, "pg_last_xact_replay_timestamp", "", "timestamptz", UNSUPPORTED).await;
    stand_in(&db, "pg_current_wal_lsn", "", "pg_lsn", UNSUPPORTED).await;
    stand_in(&db, "pg_walfile_name", "pg_lsn", "text", UNSUPPORTED).await;
    db
}

#[tokio::test]
async fn everything_works_on_aurora() {
    tour(aurora(Db::empty().await).await, aurora(Db::empty().await).await).await;
}

#[tokio::test]
async fn a_database_that_is_moved_to_aurora_goes_on() {
    let before = Db::new().await;
    let orders = before.orders(StreamConfig::default()).await;
    let mailer = indexer(&orders, one_way()).await;
    produce(&orders, 1..=3).await;
    consume_all(&mailer).await;
    produce(&orders, 4..=6).await;

    let db = aurora(Db::at(restore(&SERVER, &dump(&SERVER, &before.url))).await).await;
    assert!(apply(db.client.replica_failover().lossless()).await.applied);
    let seen = consume_all(&db.client.stream("orders").group("indexer")).await;
    assert_eq!(sorted(payloads(&seen)), numbers(4..=6));
    assert!(seen.iter().all(|delivery| delivery.effects_allowed()));
}

#[tokio::test]
async fn members_and_mirrors_wait_for_a_pooler_that_is_full() {
    let (db, standby) = (Db::new().await, Db::new().await);
    let (orders, proxy) = (db.orders(StreamConfig::default()).await, Proxy::before(&db).await);
    let pooled = Db::at(proxy.url.clone()).await;
    let member =
        Member::start(&indexer(&pooled.client.stream("orders"), GroupConfig::default()).await);
    let mirror = run_mirror(&pooled, &standby);
    let refusals = [
        ("XX000", "Max client connections reached"),
        ("58000", "could not get connection from the pool"),
        ("25P04", "terminating connection due to transaction timeout"),
    ];
    for (n, (state, message)) in (1..).zip(refusals) {
        let before = proxy.turned_away();
        proxy.turn_away(state, message);
        produce(&orders, [n]).await;
        let error = failure(Client::connect(&proxy.url)).await;
        assert!(error.code() == Code::Unavailable && error.cause().contains(message), "{error}");
        eventually(async || proxy.turned_away() > before + 5).await;
        proxy.admit();
        member.sees(n as usize).await;
        reaches(&standby.client.stream("orders"), n).await;
    }
    member.stop().await;
    mirror.stop().await.unwrap();

    proxy.turn_away("XX000", "Tenant or user not found");
    assert_eq!(failure(Client::connect(&proxy.url)).await.code(), Code::LoginFailed);
}

#[tokio::test]
async fn a_full_notify_queue_stops_nothing() {
    let db = Db::new().await;
    stand_in(&db, "pg_notification_queue_usage", "", "float8", "RETURN 1").await;
    stand_in(&db, "pg_notify", "text, text", "void", "RAISE program_limit_exceeded").await;
    let orders = db.orders(StreamConfig::default()).await;
    let member = Member::start(&indexer(&orders, GroupConfig::default()).await);
    produce(&orders, [1]).await;
    member.sees(1).await;
    produce_in_sql(&db.sql().await, 2).await;
    member.sees(2).await;
    member.stop().await;
}

/// Before PostgreSQL 17 there is only the gentler `statement_timeout`.
#[tokio::test]
async fn a_member_outlives_a_timeout_that_ends_its_session() {
    let direct = Db::new().await;
    let (sql, locker) = (direct.sql().await, direct.sql().await);
    let newest = "SELECT max(name) FROM pg_settings \
                  WHERE name IN ('statement_timeout', 'transaction_timeout')";
    let setting: String = sql.query_one(newest, &[]).await.unwrap().get(0);
    let orders = direct.orders(StreamConfig::default()).await;
    indexer(&orders, GroupConfig::default()).await;
    produce(&orders, 1..=3).await;
    let db = with_defaults(direct.url.clone(), &[&format!("{setting} = '1s'")]).await;

    run(&locker, "BEGIN; LOCK respool.chunks").await;
    let member = Member::start(&db.client.stream("orders").group("indexer"));
    let began = "SELECT (extract(epoch FROM max(query_start)) * 1e6)::bigint FROM pg_stat_activity \
                 WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let mut waits = std::collections::BTreeSet::new();
    eventually(async || {
        waits.extend(sql.query_one(began, &[]).await.unwrap().get::<_, Option<i64>>(0));
        waits.len() > 2
    })
    .await;
    run(&locker, "COMMIT").await;
    member.sees(3).await;
    member.stop().await;
}

#[tokio::test]
async fn each_connection_asks_for_its_password() {
    let db = Db::new().await;
    let (sql, role) = (db.sql().await, format!("token_{}", fastrand::u64(..)));
    run(&sql, &format!("CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'token-1'")).await;
    let proxy = Proxy::before(&db).await;
    let url = format!("postgres://{role}@{}", proxy.url.split_once('@').unwrap().1);
    // At 0, no token can be had.
    let (current, port) = (Arc::new(AtomicU64::new(1)), proxy.address.port());
    let (token, user) = (Arc::clone(&current), role.clone());
    let builder = Client::builder().upkeep_every(None).password(move |login: Login| {
        assert_eq!((&*login.host, login.port, &login.user), ("127.0.0.1", port, &user));
        let token = token.load(Ordering::SeqCst);
        async move { (token > 0).then(|| format!("token-{token}")).ok_or("the issuer is down") }
    });
    let orders = builder.clone().connect(&url).await.unwrap().stream("orders");
    orders.register(StreamConfig::default()).await.unwrap();
    let member = Member::start(&indexer(&orders, GroupConfig::default()).await);
    insist(&orders, [1]).await;
    member.sees(1).await;

    current.store(0, Ordering::SeqCst);
    let error = failure(builder.connect(&url)).await;
    assert!(error.code() == Code::Unavailable && error.cause().contains("issuer"), "{error}");
    run(&sql, &format!("ALTER ROLE {role} PASSWORD 'token-2'")).await;
    proxy.cut_all();
    current.store(2, Ordering::SeqCst);
    insist(&orders, [2]).await;
    eventually(async || payloads(&member.seen()).contains(&2)).await;
    member.stop().await;
}

#[tokio::test]
async fn a_read_that_nobody_awaits_is_cancelled_and_a_write_is_not() {
    let db = Db::new().await;
    let (orders, sql, locker) =
        (db.orders(StreamConfig::default()).await, db.sql().await, db.sql().await);
    let group = indexer(&orders, GroupConfig::default()).await;
    run(&locker, "BEGIN; LOCK respool.groups").await;
    let drop_once_blocked = async |call, count| {
        let blocked = select(call, Box::pin(until_blocked(&sql, count))).await;
        assert!(matches!(blocked, Either::Right(_)));
    };

    drop_once_blocked(Either::Left(Box::pin(orders.delete())), 1).await;
    let checkups =
        futures_util::future::join_all((0..5).map(|_| db.client.checkup().into_future()));
    drop_once_blocked(Either::Right(Box::pin(async { checkups.await.remove(0).map(drop) })), 6)
        .await;
    until_blocked(&sql, 1).await;

    run(&locker, "COMMIT").await;
    eventually(async || number(&sql, "SELECT count(*) FROM respool.streams").await == 0).await;
    assert_eq!(failure(group.status()).await.code(), Code::UnknownStream);
}
