use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::consume::calls::{PendingRow, TakenMessage};
use crate::log::record::{self, Record};

const HOUR: Duration = Duration::from_secs(3600);
const LIMITS: Limits = Limits { in_flight: 4, bytes: 1 << 20, ordering: Ordering::Key };

fn lease() -> Lease {
    let lease = json!({
        "share": 0, "epoch": 1, "token": 1, "position": 1, "handled": "{}", "effects_off": "{}",
        "uncertain": "{}", "not_to_run": "{}", "has_pending_rows": false, "takeovers": 0, "deaths": 0,
        "taken": [],
    });
    serde_json::from_value(lease).unwrap()
}

fn envelope(id: u64, key: char) -> Envelope {
    let mut bytes = Vec::new();
    record::write(&mut bytes, [Some(&key.to_string()), None, None], Default::default(), |_| {
        Ok::<_, ()>(())
    })
    .unwrap();
    let record = Record::split_from(&mut Bytes::from(bytes)).unwrap();
    Envelope { id: MessageId::new(id), share: Share::new(0), time: Timestamp::UNIX_EPOCH, record }
}

/// Runs many calls at once, on one share that has a message for each letter of `keys`.
fn scheduler_with(lease: Lease, ordering: Ordering, keys: &str) -> Scheduler {
    let limits = Limits { ordering, ..LIMITS };
    let mut scheduler = Scheduler::new(vec![lease], MoveId::new(0), limits, true);
    scheduler.cursors(1);
    scheduler.backlog.extend((1..).zip(keys.chars()).map(|(id, key)| envelope(id, key)));
    scheduler
}

fn scheduler(ordering: Ordering, keys: &str) -> Scheduler {
    scheduler_with(lease(), ordering, keys)
}

/// Starts all that may run, which must be `expected`.
#[track_caller]
fn start<const N: usize>(scheduler: &mut Scheduler, expected: [u64; N]) -> [Job; N] {
    let jobs: Vec<_> = std::iter::from_fn(|| scheduler.next_call(1, 100).pop()).collect();
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| job.envelope.id.get())), expected);
    jobs.try_into().unwrap()
}

/// Commits, and gives the position and the rows.
fn commit(scheduler: &mut Scheduler) -> (u64, Vec<(u64, RowState)>) {
    let (shares, rows) = scheduler.cut_commit();
    scheduler.committed();
    (shares[0].position.get(), rows.iter().map(|row| (row.envelope.id.get(), row.state)).collect())
}

#[test]
fn one_key_runs_one_at_a_time_beside_other_keys() {
    let scheduler = &mut scheduler(Ordering::Key, "aab");
    let [first, _] = start(scheduler, [1, 3]);
    scheduler.succeed(&first);
    start(scheduler, [2]);
}

#[test]
fn the_position_waits_for_a_slow_message_and_later_successes_are_recorded() {
    let scheduler = &mut scheduler(Ordering::Key, "abc");
    let [first, slow, third] = start(scheduler, [1, 2, 3]);
    scheduler.succeed(&first);
    scheduler.succeed(&third);
    let (shares, _) = scheduler.cut_commit();
    assert_eq!((shares[0].position.get(), shares[0].ahead.to_string()), (2, "{[3,4)}".into()));
    scheduler.committed();
    scheduler.succeed(&slow);
    assert_eq!(commit(scheduler), (4, vec![]));
}

#[test]
fn a_failure_makes_its_key_wait_and_lets_the_position_pass() {
    let scheduler = &mut scheduler(Ordering::Key, "aab");
    let [failing, other] = start(scheduler, [1, 3]);
    scheduler.postpone(failing, Postponement { delay: HOUR, ..Postponement::default() });
    scheduler.succeed(&other);
    assert_eq!(commit(scheduler), (4, vec![(1, RowState::Retrying), (2, RowState::Waiting)]));

    assert!(!scheduler.wake_one(Instant::now()));
    assert!(scheduler.wake_one(Instant::now() + HOUR));
    let [retried] = start(scheduler, [1]);
    scheduler.succeed(&retried);
    start(scheduler, [2]);
}

#[test]
fn with_no_ordering_a_key_goes_on_past_its_failure() {
    let scheduler = &mut scheduler(Ordering::None, "aa");
    let [failing] = start(scheduler, [1]);
    scheduler.postpone(failing, Postponement { delay: HOUR, ..Postponement::default() });
    start(scheduler, [2]);
}

#[test]
fn a_dead_letter_frees_its_key_but_halts_a_strict_share() {
    let by_key = &mut scheduler(Ordering::Key, "aa");
    let [first] = start(by_key, [1]);
    by_key.make_dead(first, "no".into());
    start(by_key, [2]);

    let strict = &mut scheduler(Ordering::Strict, "ab");
    let [first] = start(strict, [1]);
    strict.make_dead(first, "no".into());
    start(strict, []);
    assert_eq!(commit(strict), (2, vec![(1, RowState::Dead)]));
}

#[test]
fn no_more_is_taken_until_what_is_in_flight_is_committed() {
    let scheduler = &mut scheduler(Ordering::Key, "abcde");
    start(scheduler, [1, 2, 3, 4]).iter().for_each(|job| scheduler.succeed(job));
    start(scheduler, []);
    commit(scheduler);
    start(scheduler, [5]);
}

#[test]
fn what_is_not_to_run_is_passed_over() {
    let lease = Lease { not_to_run: IdSet::span(MessageId::new(2), MessageId::new(3)), ..lease() };
    let scheduler = &mut scheduler_with(lease, Ordering::Key, "abc");
    start(scheduler, [1, 3]).iter().for_each(|job| scheduler.succeed(job));
    assert_eq!(commit(scheduler), (4, vec![]));
}

#[test]
fn a_batch_that_is_put_back_runs_again_in_smaller_ones() {
    let scheduler = &mut scheduler(Ordering::Key, "abcd");
    let batch = scheduler.next_call(4, 4);
    scheduler.put_back(batch.into_iter().map(|job| Job { batch_limit: 2, ..job }).collect());
    assert_eq!([(); 3].map(|()| scheduler.next_call(4, 4).len()), [2, 2, 0]);
}

#[test]
fn a_slow_message_gets_a_row_once_the_window_is_full_behind_it() {
    let scheduler = &mut scheduler(Ordering::Key, "aabcde");
    let [mut slow, second, third] = start(scheduler, [1, 3, 4]);
    [second, third].iter().for_each(|job| scheduler.succeed(job));
    commit(scheduler);
    start(scheduler, []);
    assert_eq!(scheduler.held_up_by(), Some(MessageId::new(1)));

    scheduler.make_room([&mut slow].into_iter());
    assert_eq!(commit(scheduler), (5, vec![(1, RowState::Waiting), (2, RowState::Waiting)]));
    start(scheduler, [5, 6]);
    scheduler.succeed(&slow);
    start(scheduler, [2]);
}

#[test]
fn a_key_waits_for_its_message_that_runs_elsewhere() {
    let id = MessageId::new(1);
    for is_owed_again in [false, true] {
        let lease = Lease { taken: vec![TakenMessage { id, key: Some("a".into()) }], ..lease() };
        let scheduler = &mut scheduler_with(lease, Ordering::Key, "aab");
        start(scheduler, [3]);

        let row = is_owed_again.then(|| PendingRow {
            envelope: envelope(1, 'a'),
            attempts: 1,
            due_in_ms: 0,
            effect_only: false,
            last_error: None,
        });
        scheduler.end_taken(EndedJob { id, row, is_dead: false, is_uncertain: false });
        start(scheduler, [if is_owed_again { 1 } else { 2 }]);
    }
}
