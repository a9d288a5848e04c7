use std::ops::Range;

use super::*;
use crate::group::settings::{Effects, Ordering};
use crate::moves::effects::EffectState;

const HEAD: MessageId = MessageId::new(21);

fn ids(range: Range<u64>) -> IdSet {
    IdSet::span(MessageId::new(range.start), MessageId::new(range.end))
}

fn none() -> IdSet {
    IdSet::default()
}

/// A share on which everything before `position` is handled, with its effect.
fn at(position: u64) -> ShareFacts {
    ShareFacts::plain(MessageId::new(position), ids(1..position))
}

/// A share at 11 on which 7 is retrying and 8 is dead.
fn with_failures() -> ShareFacts {
    let handled = ids(1..11).without(&ids(7..9));
    let effects = EffectState { done: handled.clone(), ..EffectState::default() };
    ShareFacts { pending: ids(7..8), dead: ids(8..9), handled, effects, ..at(11) }
}

fn to(kind: MoveKind, target: u64) -> Request {
    Request { targets: vec![Some(MessageId::new(target))], ..Request::new(kind) }
}

fn plan_for(config: &GroupConfig, place: ShareFacts, request: &Request) -> SharePlan {
    plan_shares(&[place], HEAD, config, request).remove(0)
}

fn plain(place: ShareFacts, request: &Request) -> SharePlan {
    plan_for(&GroupConfig::default(), place, request)
}

fn one_way(place: ShareFacts, request: &Request) -> SharePlan {
    plan_for(&GroupConfig { effects: Effects::OneWay, ..GroupConfig::default() }, place, request)
}

#[test]
fn a_rewind_repeats_what_was_handled_and_recovers_what_was_skipped() {
    let place = ShareFacts { handled: ids(1..8), ..at(11) };
    let SharePlan { affected, change, .. } = plain(place, &to(MoveKind::Rewind, 5));
    assert_eq!(
        (affected.repeat, affected.recovered, affected.skip),
        (ids(5..8), ids(8..11), none())
    );
    assert_eq!((change.to.get(), change.effects_off), (5, none()));
}

#[test]
fn a_rewind_never_goes_forward_and_a_skip_never_back() {
    for request in [to(MoveKind::Rewind, 15), to(MoveKind::Skip, 5)] {
        let plan = plain(at(11), &request);
        assert_eq!((plan.change.to.get(), plan.changes_anything), (11, false));
    }
}

#[test]
fn a_skip_cancels_the_rest_of_a_replay_and_skips_what_is_new() {
    let replaying = ShareFacts { position: MessageId::new(5), ..at(11) };
    let affected = plain(replaying, &to(MoveKind::Skip, 15)).affected;
    assert_eq!((affected.cancelled, affected.skip), (ids(5..11), ids(11..15)));
}

#[test]
fn a_rewind_resets_the_rows_in_its_span_or_keeps_them() {
    let reset = plain(with_failures(), &to(MoveKind::Rewind, 5));
    assert_eq!((reset.change.close, reset.affected.revived), (ids(7..9), ids(8..9)));

    let request = Request { deliveries: DeliveryChoice::Keep, ..to(MoveKind::Rewind, 5) };
    let kept = plain(with_failures(), &request);
    assert_eq!((kept.change.close, kept.affected.revived), (none(), none()));
    assert_eq!(kept.deliveries.kept, 2);
}

#[test]
fn a_skip_reaches_back_for_retries_and_if_strict_for_dead_letters() {
    let request = to(MoveKind::Skip, 11);
    assert_eq!(plain(with_failures(), &request).affected.skip, ids(7..8));
    let strict = GroupConfig { ordering: Ordering::Strict, ..GroupConfig::default() };
    assert_eq!(plan_for(&strict, with_failures(), &request).affected.skip, ids(7..9));
}

#[test]
fn done_effects_stay_off_unless_they_are_allowed() {
    let undecided = one_way(at(11), &to(MoveKind::Rewind, 5)).affected;
    assert_eq!((undecided.to_decide, undecided.effects_off), (ids(5..11), ids(5..11)));

    let request = Request { effects: Some(EffectsChoice::Allow), ..to(MoveKind::Rewind, 5) };
    let allowed = one_way(at(11), &request).affected;
    assert_eq!((allowed.effects_repeated, allowed.effects_off), (ids(5..11), none()));
}

#[test]
fn a_message_that_never_ran_keeps_its_effect_under_suppression() {
    let request = Request { effects: Some(EffectsChoice::Suppress), ..to(MoveKind::Rewind, 6) };
    let affected = one_way(with_failures(), &request).affected;
    assert_eq!(affected.effects_off, ids(6..11).without(&ids(7..9)));
    assert_eq!(affected.effects_on, ids(8..9));
}

#[test]
fn a_doubted_id_is_held_unless_it_is_vouched_for_and_was_not_in_hand() {
    let mut place = at(11);
    (place.effects.doubted, place.effects.interrupted) = (ids(11..21), ids(16..17));
    let request = Request { cleared: vec![ids(15..21)], ..to(MoveKind::Failover, 11) };
    assert_eq!(one_way(place, &request).affected.held, ids(11..15).union(&ids(16..17)));
}

#[test]
fn a_rebuild_forgets_what_it_repeats_but_not_its_effects() {
    let request = Request { rebuild: true, ..to(MoveKind::Rewind, 5) };
    let SharePlan { change, affected, .. } = one_way(at(11), &request);
    assert_eq!((change.handled, affected.repeat), (Some(ids(1..5)), ids(5..11)));
    assert_eq!(change.effects_off, ids(5..11));
}

#[test]
fn an_undo_reopens_rows_and_skips_no_later_failure() {
    let place =
        ShareFacts { position: MessageId::new(5), closed_given_up: ids(9..10), ..with_failures() };
    let SharePlan { change, deliveries, .. } = plain(place, &to(MoveKind::Undo, 11));
    assert_eq!((change.close, change.reopen, deliveries.reopened), (none(), ids(9..10), 1));
}

#[test]
fn a_failover_repeats_successes_ahead_but_keeps_skips_ahead() {
    let handled = ids(1..11).union(&ids(13..14));
    let place = ShareFacts { passed: ids(13..15), handled, ..at(11) };
    let plan = plain(place, &to(MoveKind::Failover, 11));
    assert_eq!((plan.change.passed, plan.affected.repeat), (ids(14..15), ids(13..14)));
}

#[test]
fn a_share_that_is_left_alone_counts_its_replay_only_beside_a_change() {
    let repeats_of_second = |first_target| {
        let shares = [at(11), ShareFacts { position: MessageId::new(5), ..at(11) }];
        let mut request = to(MoveKind::Rewind, first_target);
        request.targets.push(None);
        plan_shares(&shares, HEAD, &GroupConfig::default(), &request).remove(1).affected.repeat
    };
    assert_eq!((repeats_of_second(9), repeats_of_second(11)), (ids(5..11), none()));
}

#[test]
fn a_rewind_says_when_it_reaches_what_has_expired() {
    let reaches = |target| {
        let place = ShareFacts { expired_id: MessageId::new(4), ..at(11) };
        plain(place, &to(MoveKind::Rewind, target)).reaches_expired
    };
    assert_eq!((reaches(4), reaches(5)), (true, false));
}
