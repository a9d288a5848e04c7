//! Delays, and the compacted stream.

use jiff::Timestamp;

use super::broken_in;
use crate::check::Promise::*;
use crate::check::*;
use crate::ledger::Call;
use crate::profiles::{STREAM, key_of};

fn second(n: i64) -> Timestamp {
    Timestamp::from_second(n).unwrap()
}

fn entry(event: Event) -> Entry {
    Entry { actor: "a".into(), at: second(10), event }
}

fn call(payload: u64) -> Call {
    Call { payload, ..Call::default() }
}

/// 1 and 5 have one key, and 1 has been compacted.
fn clean() -> Evidence {
    let events = [1, 5].into_iter().flat_map(|payload| {
        [
            Event::Offered { stream: STREAM.into(), payload, key: key_of(payload) },
            Event::Acknowledged { payload, id: None },
            Event::Knows { version: 1 },
            Event::Succeeded(call(payload)),
        ]
    });
    let profiles = ProfileRecord {
        kept: vec![Kept::Occurrence(second(1)), Kept::Update(5), Kept::Occurrence(second(2))],
        on_standby: Vec::new(),
        latest: [(key_of(5), [Some(5); 2])].into(),
    };
    Evidence {
        ledger: events.map(entry).collect(),
        profiles: Some(profiles),
        ..Evidence::default()
    }
}

#[test]
fn each_wrong_event_breaks_its_promise() {
    assert_eq!(broken_in(&clean()), []);
    let early = Event::Delayed { payload: 7, until: second(11) };
    for (events, promise) in [
        (vec![early, Event::Started(call(7))], OnTime),
        (vec![Event::Succeeded(call(3))], OnlyWhatFits),
        (vec![Event::Succeeded(call(25))], OnlyWhatFits),
        (vec![Event::Erased { key: key_of(5) }], StaysErased),
    ] {
        let mut evidence = clean();
        evidence.ledger.extend(events.into_iter().map(entry));
        assert_eq!(broken_in(&evidence), [promise]);
    }
}

#[test]
fn each_wrong_record_breaks_its_promise() {
    let broken_after = |change: fn(&mut ProfileRecord)| {
        let mut evidence = clean();
        change(evidence.profiles.as_mut().unwrap());
        broken_in(&evidence)
    };
    assert_eq!(broken_after(|record| record.kept.push(Kept::Occurrence(second(2)))), [OnTime]);
    assert_eq!(broken_after(|record| record.kept.push(Kept::Occurrence(second(4)))), [OnTime]);
    assert_eq!(broken_after(|record| record.kept.push(Kept::Update(1))), [LatestStands]);
    assert_eq!(broken_after(|record| record.latest.clear()), [LatestStands]);
}

#[test]
fn only_a_loss_excuses_a_value_that_the_group_never_got() {
    let mut evidence = clean();
    evidence.ledger.remove(3);
    assert_eq!(broken_in(&evidence), [NothingLost]);
    evidence.ledger.insert(3, entry(Event::PrimaryLost));
    assert_eq!(broken_in(&evidence), []);
}
