//! The half that replays the record.

use jiff::Timestamp;
use respool::{MessageId, Move, MoveKind};
use serde_json::json;

use crate::check::Promise::*;
use crate::check::*;
use crate::ledger::Call;

/// The line at which the group is rewound to id 2. Line N happens at second N.
const REWOUND: usize = 14;

fn second(n: usize) -> Timestamp {
    Timestamp::from_second(n as i64).unwrap()
}

/// Message N has the payload 100 + N.
fn call(id: u64, repeat: bool) -> Call {
    Call { group: "g".into(), id, payload: 100 + id, repeat, effects: true, ..Call::default() }
}

/// A move whose id is its second, and that counts nothing.
fn moved(kind: &str, at: usize, from: u64, to: u64) -> Move {
    let shares = json!([{ "share": 0, "from": from, "to": to, "skip": 0 }]);
    let record = json!({
        "id": at, "kind": kind, "time": second(at), "actor": "", "repeated": 0, "shares": shares,
    });
    serde_json::from_value(record).unwrap()
}

fn rewind() -> Move {
    let mut rewind = moved("rewind", REWOUND, 4, 2);
    (rewind.impact.repeat, rewind.repeated) = (2, 2);
    rewind
}

/// Three messages of one key are handled, a fourth is rolled back, and two are rewound.
fn story() -> Evidence {
    let offer = |payload| Event::Offered { stream: "s".into(), payload, key: "k".into() };
    let acknowledge = |payload| Event::Acknowledged { payload, id: None };
    let handle =
        |id, repeat| [Event::Started(call(id, repeat)), Event::Succeeded(call(id, repeat))];

    let mut events = Vec::from_iter((101..=103).flat_map(|n| [offer(n), acknowledge(n)]));
    events.extend([offer(104), Event::NotStored { payload: 104 }]);
    events.extend((1..=3).flat_map(|id| handle(id, false)));
    events.push(Event::Moved { stream: "s".into(), group: "g".into(), record: rewind().into() });
    events.extend((2..=3).flat_map(|id| handle(id, true)));
    let entry = |(line, event)| Entry { actor: String::new(), at: second(line), event };

    let group = GroupRecord {
        name: "g".into(),
        style: Style::Transactional,
        is_replayed: true,
        moves: vec![Recorded { stream: "s".into(), record: rewind() }],
        dead: BTreeSet::new(),
    };
    let effect = |(payload, repeat)| {
        let at = second(if repeat { REWOUND + 1 } else { REWOUND - 1 });
        Effect { payload, repeat, at, after_failover: false }
    };
    Evidence {
        profiles: None,
        ledger: events.into_iter().enumerate().map(entry).collect(),
        streams: vec![StreamRecord {
            name: "s".into(),
            shares: [("s".into(), 1)].into(),
            head: 4,
            groups: vec![group],
            ..StreamRecord::default()
        }],
        effects: [(101, false), (102, false), (103, false), (102, true), (103, true)]
            .map(effect)
            .into(),
        faults: 0,
    }
}

fn broken_by(lie: impl FnOnce(&mut Evidence)) -> Vec<Promise> {
    let mut evidence = story();
    lie(&mut evidence);
    super::broken_in(&evidence)
}

fn group(evidence: &mut Evidence) -> &mut GroupRecord {
    &mut evidence.streams[0].groups[0]
}

fn swap_events(evidence: &mut Evidence, a: usize, b: usize) {
    let [a, b] = evidence.ledger.get_disjoint_mut([a, b]).unwrap();
    std::mem::swap(&mut a.event, &mut b.event);
}

#[test]
fn the_true_story_breaks_nothing() {
    assert_eq!(broken_by(|_| {}), []);
    assert_eq!(broken_by(|story| group(story).style = Style::Flaky), []);
}

#[test]
fn a_commit_ahead_of_the_position_counts_if_its_row_shows_it() {
    let with_3_ahead = |story: &mut Evidence| {
        let mut rewind = rewind();
        (rewind.impact.shares[0].from, rewind.impact.shares[0].repeat) = (MessageId::new(3), 2);
        group(story).moves[0].record = rewind.clone();
        story.ledger[REWOUND].event =
            Event::Moved { stream: "s".into(), group: "g".into(), record: rewind.into() };
    };
    assert_eq!(broken_by(with_3_ahead), []);
    let with_no_row = |story: &mut Evidence| {
        with_3_ahead(story);
        story.effects.remove(2);
    };
    assert!(broken_by(with_no_row).contains(&TrueCounts));
}

#[test]
fn an_effect_counts_even_if_its_call_never_ended() {
    let never_acted = |start: fn(Call) -> Event| {
        broken_by(|story| {
            story.ledger[8].event = start(call(1, false));
            story.ledger[9].event = Event::Succeeded(Call { effects: false, ..call(1, false) });
        })
        .contains(&NothingLost)
    };
    assert!(never_acted(Event::Started) && !never_acted(Event::Acted));
}

#[test]
fn an_acknowledged_message_that_is_not_in_the_log_is_lost() {
    let lie = |story: &mut Evidence| {
        story.ledger[7].event = Event::Acknowledged { payload: 104, id: None };
    };
    assert_eq!(broken_by(lie), [NothingLost]);
}

#[test]
fn a_message_that_a_position_passed_unhandled_is_lost() {
    assert_eq!(broken_by(|story| drop(story.ledger.remove(9))), [NothingLost]);
    let flaky = |story: &mut Evidence| {
        group(story).style = Style::Flaky;
        story.ledger.remove(9);
    };
    assert_eq!(broken_by(flaky), [NothingLost, TrueCounts]);
}

#[test]
fn a_rolled_back_message_or_a_second_copy_is_invented() {
    for payload in [104, 101] {
        let lie = |story: &mut Evidence| {
            story.streams[0].retained.push((4, payload));
            story.streams[0].head = 5;
        };
        assert!(broken_by(lie).contains(&NothingInvented));
    }
}

#[test]
fn key_order_is_checked_in_the_log_in_first_deliveries_and_in_a_replay() {
    let in_the_log = |story: &mut Evidence| [(0, 2), (1, 3)].map(|(a, b)| swap_events(story, a, b));
    assert_eq!(broken_by(|story| _ = in_the_log(story)), [KeyOrder]);
    let first_deliveries = |story: &mut Evidence| {
        group(story).style = Style::Flaky;
        swap_events(story, 9, 11);
    };
    assert_eq!(broken_by(first_deliveries), [KeyOrder]);
    assert_eq!(broken_by(|story| swap_events(story, REWOUND + 2, REWOUND + 4)), [KeyOrder]);
}

#[test]
fn a_move_that_is_overwritten_or_forgotten_is_found() {
    assert_eq!(broken_by(|story| story.ledger.truncate(REWOUND + 1)), [MovesStand]);
    assert!(broken_by(|story| group(story).moves.clear()).contains(&MovesStand));
}

#[test]
fn an_undo_need_not_repeat_what_had_succeeded_before_the_undone_move() {
    // Message 2 succeeds at second 11, and is not repeated.
    let undoing_the_last_of = |earlier: &[Move]| {
        broken_by(|story| {
            story.ledger.drain(REWOUND + 1..REWOUND + 3);
            let group = group(story);
            group.style = Style::Flaky;
            group.moves[0].record.kind = MoveKind::Undo;
            group.moves[0].record.undoes = earlier.last().map(|record| record.id);
            let recorded = |record: &Move| Recorded { stream: "s".into(), record: record.clone() };
            group.moves.splice(0..0, earlier.iter().map(recorded));
        })
    };
    assert_eq!(undoing_the_last_of(&[moved("skip", 12, 2, 2)]), []);
    assert_eq!(undoing_the_last_of(&[moved("skip", 10, 2, 2)]), [MovesStand]);
    let due_again_and_skipped = [moved("rewind", 12, 3, 2), moved("skip", 13, 2, 3)];
    assert_eq!(undoing_the_last_of(&due_again_and_skipped), [MovesStand]);
}

#[test]
fn a_wrong_count_or_flag_is_found() {
    assert_eq!(broken_by(|story| group(story).moves[0].record.repeated = 1), [TrueCounts]);
    assert!(broken_by(|story| group(story).moves[0].record.impact.skip = 1).contains(&TrueCounts));
    let unflagged = Event::Succeeded(call(2, false));
    assert_eq!(broken_by(|story| story.ledger[REWOUND + 2].event = unflagged), [TrueCounts]);
}

#[test]
fn repeats_that_a_lost_primary_committed_ahead_may_or_may_not_be_on_record() {
    let is_disputed = |repeated: u64, primary_is_lost: bool| {
        let mut story = story();
        let at = second(REWOUND + 9);
        let moves = &mut group(&mut story).moves;
        moves[0].record.repeated = repeated;
        moves.push(Recorded { stream: "s".into(), record: moved("failover", REWOUND + 9, 2, 2) });
        story.streams[0].failover = primary_is_lost.then(|| Failover {
            at,
            fork_id: 4,
            copied_at: at,
            stranded_count: 0,
            stranded: BTreeSet::new(),
            groups: Default::default(),
        });
        let violations = all(&story, &mut Tally::default());
        let complaint = format!("records {repeated} repeated");
        violations.iter().any(|violation| violation.detail.contains(&complaint))
    };
    assert_eq!([1, 2, 3].map(|repeated| is_disputed(repeated, true)), [false, false, true]);
    assert_eq!([1, 2, 3].map(|repeated| is_disputed(repeated, false)), [true, false, true]);
}

#[test]
fn an_effect_too_many_or_too_few_is_found() {
    assert_eq!(broken_by(|story| story.effects[3].repeat = false), [EffectsOnce]);
    assert_eq!(broken_by(|story| _ = story.effects.pop()), [EffectsOnce]);
    assert!(broken_by(|story| group(story).style = Style::OneWay).contains(&EffectsOnce));
}
