//! The primary is lost under traffic, and reconcile is held against what handlers really saw.

use std::collections::BTreeSet;

use respool::{
    Delivery, GroupConfig, GroupReconciled, ReconcileList, Restart, StreamConfig, StreamRole,
};
use respool_embedded::Server;
use tokio::task::block_in_place;

use super::fixture::{
    Member, Pair, apply, listed, one_way, policy, reaches, run_mirror, stored, tally, those,
    until_idle,
};
use super::traffic::Traffic;
use crate::support::{eventually, payloads};

const GROUPS: [(&str, Restart); 3] =
    [("early", Restart::Early), ("mailer", Restart::SuppressEffects), ("ticker", Restart::Newest)];

/// Fails unless the figures are those of `seen`, but for what they call uncertain.
fn check(figures: &GroupReconciled, seen: &[Delivery<u64>], all: &BTreeSet<u64>) {
    let (times, acted) = (tally(payloads(seen)), tally(those(seen, Delivery::effects_allowed)));
    let twice = times.values().filter(|&&times| times > 1).count() as u64;
    let never = all.iter().filter(|n| !times.contains_key(n)).count() as u64;
    let muted = times.keys().filter(|n| !acted.contains_key(n)).count() as u64;
    println!("{figures:?}: really {twice} twice, {never} never, {muted} only with effects off");

    assert!(twice >= figures.repeated && never <= figures.missed && muted <= figures.suppressed);
    // A suppressed message that had run is also one more repeat, so it is not added.
    let unforeseen = (twice - figures.repeated) + (figures.missed - never);
    assert!(unforeseen.max(figures.suppressed - muted) <= figures.uncertain.max);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn what_handlers_saw_through_a_crash_lies_within_the_figures_of_reconcile() {
    let server = Server::temporary().unwrap();
    let pair = Pair::on(&server, StreamConfig::default()).await;
    for (name, restart) in GROUPS {
        let config = if name == "mailer" { one_way() } else { GroupConfig::default() };
        pair.group(name, config, policy(restart)).await;
    }
    let mirror = run_mirror(&pair.primary, &pair.standby);
    let orders = pair.service().await.stream("orders");
    let members = GROUPS.map(|(name, _)| Member::start(&orders.group(name)));
    let mut traffic = Traffic::default();
    traffic.add_rust(&orders);
    traffic.add_rust(&pair.service().await.stream("orders"));
    reaches(&pair.copy, 500).await;
    for (name, _) in GROUPS {
        let group = pair.copy.group(name);
        eventually(async || group.status().await.is_ok_and(|status| status.rate.is_some())).await;
    }

    // Two groups fall behind, and the link fails a little before the server does.
    for name in ["mailer", "ticker"] {
        orders.group(name).configure(|config| config.rate_limit(5)).await.unwrap();
    }
    traffic.flows(300).await;
    let sql = pair.standby.sql().await;
    sql.batch_execute("BEGIN; SELECT respool.lock_stream('orders')").await.unwrap();
    traffic.flows(200).await;
    block_in_place(|| server.crash()).unwrap();
    sql.batch_execute("COMMIT").await.unwrap();

    apply(pair.unplanned()).await;
    for name in ["mailer", "ticker"] {
        pair.copy.group(name).configure(|config| config.rate_limit(None)).await.unwrap();
    }
    traffic.flows(300).await;
    for (name, _) in GROUPS {
        let group = pair.copy.group(name);
        eventually(async || !group.status().await.unwrap().members.is_empty()).await;
    }

    block_in_place(|| server.restart()).unwrap();
    eventually(async || pair.orders.status().await.is_ok_and(|old| old.role == StreamRole::Former))
        .await;
    traffic.flows(300).await;
    let (acknowledged, failures) = traffic.stop().await;
    mirror.stop().await.ok();
    for (name, _) in GROUPS {
        until_idle(&orders.group(name)).await;
    }

    let (old, new) = (stored(&pair.orders).await, stored(&pair.copy).await);
    let stranded = old.iter().copied().filter(|n| !new.contains(n)).collect::<BTreeSet<_>>();
    let all: BTreeSet<_> = old.into_iter().chain(new).collect();
    let both = pair.reconcile().await;
    println!(
        "{} acknowledged, {failures} failed calls, {} stranded",
        acknowledged.len(),
        stranded.len()
    );
    assert!(!stranded.is_empty());
    assert_eq!(both.report().stranded, Some(stranded.len() as u64));
    assert_eq!(
        listed(&both, ReconcileList::Stranded, None).await,
        Vec::from_iter(stranded.clone())
    );
    for (figures, member) in both.report().groups.iter().zip(&members) {
        check(figures, &member.seen(), &all);
    }

    assert_eq!(both.recover().await.unwrap().appended, stranded.len() as u64);
    for (name, _) in GROUPS {
        until_idle(&orders.group(name)).await;
    }
    // What the mailer had in hand at the crash may or may not have gone out.
    let (held, group) = (pair.copy.group("mailer").held(), pair.copy.group("mailer"));
    let sent = those(&members[1].seen(), Delivery::effects_allowed);
    let (mut went_out, mut in_hand) = (Vec::new(), 0);
    for one in held.page(None).await.unwrap() {
        let number = serde_json::from_slice(&one.message.0).unwrap();
        went_out.extend(sent.contains(&number).then_some(one.message.id()));
        in_hand += 1;
    }
    assert!(in_hand <= 100, "{in_hand} are uncertain");
    held.clone().ids(went_out).dismiss().await.unwrap().apply().await.unwrap();
    held.release().await.unwrap().apply().await.unwrap();
    until_idle(&group).await;

    let [early, mailer, ticker] = members;
    let (early, mailer) = (early.stop().await, mailer.stop().await);
    ticker.stop().await;
    let (early, sent) = (tally(payloads(&early)), tally(those(&mailer, Delivery::effects_allowed)));
    assert!(acknowledged.iter().all(|n| early.contains_key(n) && sent.contains_key(n)));

    let after = pair.reconcile().await;
    let [early, mailer, _] = &after.report().groups[..] else { panic!("{after:?}") };
    assert_eq!((early.missed, mailer.missed, mailer.suppressed), (0, 0, 0));
    assert!(sent.values().all(|&times| times == 1));
}
