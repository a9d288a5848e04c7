//! Changing a group's subjects.

use respool::{
    Code, Delivery, Draft, Failure, Group, Impact, MoveKind, Position, Restart, StreamConfig,
};

use super::{PAID, SENT, only, produce_mixed, with};
use crate::links::standby::fixture::{
    Member, Pair, apply, handle, one_way, policy, refused, those,
};
use crate::moves::fixture::{self as moves, counts};
use crate::support::{Db, consume_all, indexer, payloads, soon};

/// Plans and applies, and checks that the record says what the preview said.
pub(super) async fn change(group: &Group<u64>, patterns: &[&str]) -> Impact {
    let plan = group.change_subjects(patterns.iter().copied()).await.unwrap();
    let previewed = plan.preview().clone();
    let record = soon(plan.apply().reason("test")).await.unwrap();
    assert_eq!((record.kind, &record.impact), (MoveKind::Subjects, &previewed));
    previewed
}

#[tokio::test]
async fn wider_subjects_never_make_an_unseen_message_count_as_handled() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders, one_way().subjects([PAID])).await;
    produce_mixed(&orders, 1..=90).await;
    consume_all(&group).await;
    produce_mixed(&orders, 91..=120).await;

    let wider = change(&group, &["order.*"]).await;
    assert_eq!(wider.unseen + wider.recovered, 40);
    assert!(wider.recovered >= 10 && wider.skip == 0, "{wider:?}");
    assert_eq!(consume_all(&group).await.len() as u64, 10 + wider.recovered);

    let rewind = moves::apply(group.rewind(Position::Earliest).suppress_effects()).await.impact;
    assert_eq!(counts(&rewind), (80 - wider.unseen, 0, wider.unseen));
    let seen = consume_all(&group).await;
    let unseen = &with(&[SENT], 1..=120)[..wider.unseen as usize];
    assert_eq!(those(&seen, Delivery::effects_allowed), unseen);
    assert_eq!(those(&seen, |one| !one.is_repeat()), unseen);
}

#[tokio::test]
async fn narrower_subjects_count_what_they_skip_and_what_was_done_stays_done() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders, one_way()).await;
    produce_mixed(&orders, 1..=90).await;
    let picky = async |one: Delivery<u64>| match one.payload() {
        1 => Err(Failure::give_up("no")),
        _ => Ok(()),
    };
    soon(group.consume(picky).max_messages(29)).await.unwrap();

    let narrower = change(&group, &[PAID]).await;
    assert_eq!((narrower.skip, narrower.deliveries.skipped), (41, 1));
    assert_eq!(narrower.subjects_before, Some(Vec::new()));
    assert_eq!(payloads(&consume_all(&group).await), with(&[PAID], 31..=90));

    change(&group, &[]).await;
    moves::apply(group.rewind(Position::Earliest).suppress_effects()).await;
    let never_sent = [vec![1], with(&[SENT, "user.new"], 31..=90)].concat();
    assert_eq!(those(&consume_all(&group).await, Delivery::effects_allowed), never_sent);
}

#[tokio::test]
async fn a_live_member_goes_on_with_the_new_subjects() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders, only(PAID)).await;
    let member = Member::start(&group);
    produce_mixed(&orders, 1..=3).await;
    member.sees(1).await;
    soon(group.change_subjects(["user.>"]).await.unwrap().apply()).await.unwrap();
    produce_mixed(&orders, 6..=8).await;
    crate::support::eventually(async || payloads(&member.seen()).contains(&8)).await;
    assert!(!payloads(&member.stop().await).contains(&6));
}

#[tokio::test]
async fn subjects_change_only_by_a_plan_that_still_holds_and_no_undo_crosses_that() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders, only(PAID)).await;
    produce_mixed(&orders, 1..=30).await;
    refused(group.configure(|config| config.subjects([SENT])).await, Code::InvalidSetting);
    assert_eq!(group.register(only(SENT)).await.unwrap().differing, ["subjects"]);

    let stale = group.change_subjects([SENT]).await.unwrap();
    moves::apply(group.skip(Position::Head)).await;
    refused(soon(stale.apply()).await, Code::PlanStale);
    assert_eq!(group.config().await.unwrap().subjects, [PAID]);

    change(&group, &[SENT]).await;
    assert!(refused(group.undo(None).await, Code::UnknownMove).cause().contains("subjects"));
}

#[tokio::test]
async fn a_change_that_the_mirror_missed_sends_no_second_mail() {
    let pair = Pair::new().await;
    let config = one_way().subjects([PAID]);
    let mailer = pair.group("mailer", config, policy(Restart::SuppressEffects)).await;
    produce_mixed(&pair.orders, 1..=30).await;
    pair.mirror().await;
    change(&mailer, &[SENT]).await;
    handle(&mailer, 10).await;

    apply(pair.unplanned().force()).await;
    soon(pair.reconcile().await.recover()).await.unwrap();
    let mailer = pair.copy.group("mailer");
    change(&mailer, &["order.*"]).await;
    let mailed = those(&consume_all(&mailer).await, Delivery::effects_allowed);
    assert_eq!(mailed.iter().filter(|n| with(&[SENT], 1..=30).contains(n)).count(), 0);
}

#[tokio::test]
async fn a_recovered_message_that_matched_only_on_the_old_primary_sends_no_second_mail() {
    for is_narrowed_on_old in [false, true] {
        let pair = Pair::new().await;
        let old = pair.group("mailer", one_way(), policy(Restart::SuppressEffects)).await;
        let new = pair.copy.group("mailer");
        pair.mirror().await;
        pair.orders.produce(&1).subject(SENT).await.unwrap();
        assert_eq!(those(&consume_all(&old).await, Delivery::effects_allowed), [1]);
        if is_narrowed_on_old {
            change(&old, &[PAID]).await;
        }
        apply(pair.unplanned().force()).await;
        change(&new, &[PAID]).await;
        soon(pair.reconcile().await.recover()).await.unwrap();
        pair.copy.produce_batch((2..=30).map(|n| Draft::owned(n).subject(PAID))).await.unwrap();
        consume_all(&new).await;

        change(&new, &[]).await;
        moves::apply(new.rewind(Position::Earliest).suppress_effects()).await;
        assert!(those(&consume_all(&new).await, Delivery::effects_allowed).is_empty());
    }
}
