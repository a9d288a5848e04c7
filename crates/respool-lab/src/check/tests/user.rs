//! The half that counts as a user would.

use jiff::Timestamp;
use serde_json::json;

use super::broken_in;
use crate::check::Promise::*;
use crate::check::one_way::FLAGGED_A_FAULT;
use crate::check::*;
use crate::ledger::Call;

/// Message N has the id N and the payload N.
fn call(n: u64) -> Call {
    Call { group: "g".into(), id: n, payload: n, effects: true, ..Call::default() }
}

fn offered(n: u64) -> Event {
    Event::Offered { stream: "s".into(), payload: n, key: "k".into() }
}

fn acknowledged(n: u64) -> Event {
    Event::Acknowledged { payload: n, id: Some(n) }
}

fn acted(n: u64) -> Event {
    Event::Acted(call(n))
}

fn flagged(n: u64) -> Event {
    Event::Acted(Call { uncertain: true, ..call(n) })
}

fn allowed(ids: std::ops::Range<u64>) -> Event {
    Event::Allowed { group: "g".into(), ids }
}

/// Message 1 is produced to a one-way group, one fault strikes, and these things happen.
fn story(events: impl IntoIterator<Item = Event>) -> Evidence {
    let events = [offered(1), acknowledged(1)].into_iter().chain(events);
    let entry = |event| Entry { actor: String::new(), at: Timestamp::UNIX_EPOCH, event };
    let (moves, dead) = Default::default();
    let group =
        GroupRecord { name: "g".into(), style: Style::OneWay, is_replayed: false, moves, dead };
    let stream = StreamRecord {
        name: "s".into(),
        shares: [("s".into(), 1)].into(),
        groups: vec![group],
        ..StreamRecord::default()
    };
    Evidence {
        profiles: None,
        ledger: events.map(entry).collect(),
        streams: vec![stream],
        effects: Vec::new(),
        faults: 1,
    }
}

fn broken_by(events: impl IntoIterator<Item = Event>) -> Vec<Promise> {
    broken_in(&story(events))
}

#[test]
fn a_missing_effect_is_excused_only_by_a_recorded_skip_over_it() {
    assert_eq!(broken_by([acted(1)]), []);
    assert_eq!(
        broken_by([Event::Succeeded(Call { effects: false, ..call(1) })]),
        [NoEffectMissing]
    );

    let after_move = |from: u64, skip: u64| {
        let shares = json!([{ "share": 0, "from": from, "to": 5, "skip": skip }]);
        let record = json!({
            "id": 1, "kind": "skip", "time": Timestamp::UNIX_EPOCH, "actor": "", "repeated": 0,
            "shares": shares,
        });
        let recorded =
            Recorded { stream: "s".into(), record: serde_json::from_value(record).unwrap() };
        let mut story = story([]);
        story.streams[0].groups[0].moves.push(recorded);
        broken_in(&story)
    };
    assert_eq!(after_move(1, 4), []);
    assert_eq!(after_move(2, 3), [NoEffectMissing]);
    assert_eq!(after_move(1, 0), [NoEffectMissing]);
}

#[test]
fn a_second_effect_needs_the_flag() {
    assert_eq!(broken_by([acted(1), acted(1)]), [NoSecondEffect]);
    assert_eq!(broken_by([acted(1), flagged(1)]), []);
    // A frozen member comes after its successor.
    assert_eq!(broken_by([flagged(1), acted(1)]), []);
    assert_eq!(broken_by([acted(1), flagged(1), acted(1)]), [NoSecondEffect]);
}

#[test]
fn the_flag_excuses_no_second_effect_that_the_next_primary_hands_out() {
    let launching = || Event::Launching { name: String::new() };
    assert_eq!(
        broken_by([acted(1), Event::PrimaryLost, launching(), flagged(1)]),
        [NoSecondEffect]
    );
    assert_eq!(broken_by([acted(1), launching(), Event::PrimaryLost, flagged(1)]), []);
    assert_eq!(broken_by([Event::PrimaryLost, acted(1), launching(), flagged(1)]), []);
}

#[test]
fn an_allowance_serves_once_for_its_own_messages_and_only_afterwards() {
    assert_eq!(broken_by([acted(1), allowed(1..2), acted(1)]), []);
    assert_eq!(broken_by([acted(1), allowed(1..2), acted(1), acted(1)]), [NoSecondEffect]);
    assert_eq!(broken_by([acted(1), allowed(2..3), acted(1)]), [NoSecondEffect]);
    assert_eq!(broken_by([acted(1), acted(1), allowed(1..2)]), [NoSecondEffect]);
}

#[test]
fn a_lost_primary_excuses_a_second_effect_only_if_the_producer_had_no_answer() {
    assert_eq!(broken_by([acted(1), Event::PrimaryLost, acted(1)]), [NoSecondEffect]);
    let resent = [acted(1), offered(2), acted(2), Event::PrimaryLost, acknowledged(2), acted(2)];
    assert_eq!(broken_by(resent), []);
}

#[test]
fn flags_must_be_few() {
    let with = |count| broken_by((1..=count).flat_map(|n| [offered(n), flagged(n)]));
    assert_eq!(with(FLAGGED_A_FAULT), []);
    assert_eq!(with(FLAGGED_A_FAULT + 1), [FewUncertain]);
}

#[test]
fn only_what_is_newer_than_a_backup_and_gone_from_the_log_is_not_owed() {
    let newer = || [acted(1), Event::BackingUp, offered(2), acknowledged(2), Event::PrimaryLost];
    assert_eq!(broken_by(newer()), []);
    let mut survived = story(newer());
    survived.streams[0].retained.push((2, 2));
    assert_eq!(broken_in(&survived), [NoEffectMissing]);

    assert_eq!(broken_by([Event::BackingUp, Event::PrimaryLost]), [NoEffectMissing]);
    assert_eq!(
        broken_by(newer().into_iter().chain([offered(3), acknowledged(3)])),
        [NoEffectMissing]
    );
    // What a mirror had not copied is owed, since a recovery brings it back.
    assert_eq!(broken_by([Event::PrimaryLost]), [NoEffectMissing]);
}

#[test]
fn a_log_that_keeps_everything_has_each_message_once() {
    let with = |retained: &[(u64, u64)]| {
        let mut story = story([acted(1), offered(2), Event::NotStored { payload: 2 }]);
        (story.streams[0].keeps_all, story.streams[0].retained) = (true, retained.to_vec());
        broken_in(&story)
    };
    assert_eq!(with(&[(1, 1)]), []);
    assert_eq!(with(&[]), [NothingLost]);
    for extra in [1, 2, 3] {
        assert_eq!(with(&[(1, 1), (2, extra)]), [NothingInvented]);
    }
}

#[test]
fn other_groups_handle_each_message_and_have_one_row_for_it() {
    let with = |style, events: &[Event], rows| {
        let mut story = story(events.to_vec());
        story.streams[0].groups[0].style = style;
        story.effects.resize_with(rows, || Effect {
            at: Timestamp::MIN,
            payload: 1,
            repeat: false,
            after_failover: false,
        });
        broken_in(&story)
    };
    assert_eq!(with(Style::Plain, &[Event::Succeeded(call(1))], 0), []);
    assert_eq!(with(Style::Plain, &[Event::Started(call(1))], 0), [NothingLost]);
    assert_eq!(with(Style::Transactional, &[], 1), []);
    assert_eq!(with(Style::Transactional, &[], 0), [EffectsOnce]);
    assert_eq!(with(Style::Transactional, &[], 2), [EffectsOnce]);
}
