//! A group or a reader that gets only some subjects.

use respool::{
    Code, Draft, GroupConfig, Message, Placement, Position, Raw, ReconcileList, Restart,
    StreamConfig, StreamKind,
};

use super::{PAID, SENT, only, produce_mixed, with};
use crate::links::standby::fixture::{Member, Pair, apply, exact, handle, listed, refused, sorted};
use crate::moves::fixture::{self as moves, counts};
use crate::support::tools::{
    AT_ONCE, column, consume_in_sql, ids, refusal, rest, run, until_due, upkeep,
};
use crate::support::{Db, consume_all, eventually, indexer, payloads, soon};

#[tokio::test]
async fn rust_and_sql_agree_on_what_a_pattern_matches() {
    let db = Db::new().await;
    let (orders, sql) = (db.orders(StreamConfig::default()).await, db.sql().await);
    let subjects = ["a", "a.b", "a.b.c", "a.c", "b.b", "A.b", "a+.(b)", "aa.(b)", "é.\\d", "a$.b"];
    let drafts = (1..).zip(subjects).map(|(n, subject)| Draft::owned(n).subject(subject));
    orders.produce_batch(drafts.chain([Draft::owned(11)])).await.unwrap();

    for (pattern, expected) in [
        ("a", &[1][..]),
        ("*", &[1]),
        ("a.*", &[2, 4]),
        ("a.>", &[2, 3, 4]),
        ("*.b", &[2, 5, 6, 10]),
        ("*.b.>", &[3]),
        ("a+.(b)", &[7]),
        ("é.\\d", &[9]),
        ("a$.*", &[10]),
        (">", &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10]),
    ] {
        let read = rest(orders.read(Position::Earliest).subjects([pattern]).await.unwrap()).await;
        assert_eq!(ids(&read), expected, "{pattern}");
        let query =
            format!("SELECT id FROM respool.read('orders', subjects => ARRAY['{pattern}'])");
        assert_eq!(column(&sql, &query).await, expected, "{pattern}");
    }
}

#[tokio::test]
async fn a_bad_subject_or_pattern_is_refused_with_a_good_one() {
    let db = Db::new().await;
    let (orders, sql) = (db.orders(StreamConfig::default()).await, db.sql().await);
    for subject in ["", "a..b", ".a", "a.", "a b", "a.*", "a>", "a\n"] {
        let error = refused(orders.produce(&1).subject(subject).await, Code::InvalidMessage);
        assert!(error.next_step().contains("order.paid"), "{error}");
        let produce = format!("SELECT respool.produce('orders', '1', subject => '{subject}')");
        assert_eq!(refusal(&sql, &produce).await.detail(), Some("invalid_message"), "{subject}");
    }
    orders.produce(&1).subject("s".repeat(255)).await.unwrap();
    refused(orders.produce(&1).subject("s".repeat(256)).await, Code::TooLarge);

    for pattern in ["", "a..b", "a.>.b", "a*", "a.b>", ">.>", ".>", "a b", &"p".repeat(256)] {
        let error = refused(orders.group("g").register(only(pattern)).await, Code::InvalidSetting);
        assert!(error.next_step().contains("order.>"), "{error}");
        let read = format!("SELECT respool.read('orders', subjects => ARRAY['{pattern}'])");
        assert_eq!(refusal(&sql, &read).await.detail(), Some("invalid_setting"), "{pattern}");
    }
    let many = |count| GroupConfig::default().subjects((0..count).map(|n| format!("s{n}.>")));
    refused(orders.group("g").register(many(65)).await, Code::InvalidSetting);
    assert!(consume_all(&indexer(&orders, many(64)).await).await.is_empty());

    let jobs = db.client.stream::<u64>("jobs");
    jobs.register(StreamConfig::default().kind(StreamKind::Queue)).await.unwrap();
    refused(jobs.group("g").register(only(PAID)).await, Code::InvalidSetting);
}

#[tokio::test]
async fn what_does_not_match_is_never_decoded_and_never_counted() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders, only(PAID)).await;
    produce_mixed(&orders, 1..=300).await;
    let others = db.client.stream::<Raw>("orders");
    others.produce(&Raw::new("no number")).subject(SENT).await.unwrap();
    others.produce(&Raw::new("nor this")).await.unwrap();
    assert_eq!(group.status().await.unwrap().unread, 100);

    let seen = consume_all(&group).await;
    assert_eq!(payloads(&seen), with(&[PAID], 1..=300));
    assert!(seen.iter().all(|one| Message::subject(one) == Some(PAID)));
    group.verify(AT_ONCE).await.unwrap();

    let back = moves::apply(group.rewind(Position::Back(10))).await;
    assert_eq!(counts(&back.impact), (10, 0, 0));
    assert_eq!(payloads(&consume_all(&group).await), with(&[PAID], 271..=300));
    assert_eq!(counts(&moves::apply(group.rewind(Position::Earliest)).await.impact), (100, 0, 0));
    produce_mixed(&orders, 301..=330).await;
    let skip = moves::apply(group.skip(Position::Head)).await.impact;
    assert_eq!((skip.skip, skip.cancelled), (10, 100));
    assert_eq!(
        group.lag_curve(AT_ONCE * 60_000, 5).await.unwrap().points.last().unwrap().unread,
        0
    );
}

#[tokio::test]
async fn subjects_survive_the_inbox_and_repacking_and_hold_for_a_member_in_sql() {
    let db = Db::new().await;
    let (orders, sql) = (db.orders(StreamConfig::default().shares(2)).await, db.sql().await);
    let group = indexer(&orders, only("*.sent")).await;
    for first in (1..=600).step_by(4) {
        let produce = format!(
            "SELECT respool.produce('orders', to_jsonb(n), subject => (ARRAY['order.paid', 'order.sent', 'user.new'])[n % 3 + 1])
             FROM generate_series({first}, {first} + 3) n"
        );
        run(&sql, &produce).await;
        run(&sql, "CALL respool.drain()").await;
    }
    assert!(upkeep(&db).await.chunks_repacked > 0);
    assert_eq!(group.status().await.unwrap().unread, 200);
    assert_eq!(sorted(consume_in_sql(&db, "indexer", None).await), with(&[SENT], 1..=600));
    assert_eq!(moves::preview(group.rewind(Position::Earliest)).await.repeat, 200);
}

#[tokio::test]
async fn what_does_not_match_holds_no_retention_with_a_member_or_without() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().retention(AT_ONCE)).await;
    let group = indexer(&orders, only("refund.>")).await;
    produce_mixed(&orders, 1..=90).await;
    orders.produce(&91).subject("refund.due").await.unwrap();
    produce_mixed(&orders, 92..=120).await;
    until_due(&db).await;
    assert_eq!(upkeep(&db).await.expired, 90);

    let member = Member::start(&group);
    member.sees(1).await;
    produce_mixed(&orders, 121..=150).await;
    eventually(async || {
        upkeep(&db).await;
        orders.status().await.unwrap().earliest.get() == 151
    })
    .await;
    assert_eq!(payloads(&member.stop().await), [91]);
    assert_eq!((group.status().await.unwrap().lost, group.history(9).await.unwrap().len()), (0, 0));
}

#[tokio::test]
async fn a_cut_over_carries_the_subjects_of_messages_and_of_groups() {
    let db = Db::new().await;
    let (orders, new) = (db.orders(StreamConfig::default()).await, db.client.stream::<u64>("new"));
    new.register(StreamConfig::default().shares(3)).await.unwrap();
    let group = indexer(&orders, only(PAID)).await;
    produce_mixed(&orders, 1..=150).await;
    handle(&group, 20).await;
    soon(orders.cutover().open("new").backfill()).await.unwrap();
    produce_mixed(&orders, 151..=300).await;

    let crossed = moves::apply(orders.cutover().move_group("indexer", Placement::Exact)).await;
    assert_eq!(counts(&crossed.impact), (0, 0, 0));
    assert_eq!(new.group("indexer").status().await.unwrap().unread, 80);
    assert_eq!(payloads(&consume_all(&new.group("indexer")).await), with(&[PAID], 61..=300));
}

#[tokio::test]
async fn a_failover_and_a_reconcile_count_only_what_matches() {
    let pair = Pair::new().await;
    let group = pair.group("indexer", only(PAID), exact(Restart::Early)).await;
    produce_mixed(&pair.orders, 1..=90).await;
    handle(&group, 10).await;
    pair.mirror().await;
    produce_mixed(&pair.orders, 91..=120).await;
    handle(&group, 5).await;

    let report = apply(pair.unplanned().force()).await;
    assert_eq!(report.groups[0].plan.impact.uncertain.unwrap().max, 20);
    assert_eq!(pair.arrivals("indexer").await, with(&[PAID], 31..=90));
    let both = pair.reconcile().await;
    let counted = &both.report().groups[0];
    assert_eq!((both.report().stranded, counted.repeated, counted.missed), (Some(30), 5, 10));
    assert_eq!(
        listed(&both, ReconcileList::Missed, Some("indexer")).await,
        with(&[PAID], 91..=120)
    );
    assert_eq!(soon(both.recover()).await.unwrap().appended, 30);
    assert_eq!(pair.arrivals("indexer").await, with(&[PAID], 91..=120));
}
