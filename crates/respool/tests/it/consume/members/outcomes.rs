//! Whatever a handler does is recorded: never a crash, never a silent skip.

use respool::{Failure, Raw};

use super::*;
use crate::support::consume_all;

fn errors(letter: &DeadLetter) -> Vec<&str> {
    letter.attempts.iter().map(|attempt| attempt.error.as_str()).collect()
}

#[tokio::test]
async fn a_failure_is_retried_up_to_the_limit_and_every_attempt_is_kept() {
    let (_db, _, group) = backlog(3, quick().max_attempts(3)).await;
    let member = group.consume(async |n| match (**n, n.attempt()) {
        (1, attempt) | (2, attempt @ 1) => Err(format!("refused {attempt}").into()),
        _ => Ok(()),
    });
    let consumed = soon(member.name("worker-1").until_idle()).await.unwrap();
    assert_eq!((consumed.handled, consumed.failed, consumed.dead), (2, 4, 1));

    let [letter] = &dead_letters(&group).await[..] else { panic!("not one dead letter") };
    assert_eq!((&letter.message.payload()[..], letter.message.key()), (&b"1"[..], Some("key-1")));
    assert_eq!(errors(letter), ["refused 1", "refused 2", "refused 3"]);
    assert!(letter.attempts.iter().all(|attempt| attempt.member == "worker-1"));
    assert!(letter.attempts.is_sorted_by_key(|attempt| attempt.time));
}

#[tokio::test]
async fn attempts_add_up_across_members() {
    let (db, _, group) = backlog(1, quick().max_attempts(2).backoff(HOUR).max_backoff(HOUR)).await;
    let failing = |name| group.consume(async |n| Err(n.attempt().to_string().into())).name(name);
    beside(failing("first"), status_when(&group, |status| status.retrying == 1)).await;
    db.sql().await.batch_execute("UPDATE respool.deliveries SET due_at = now()").await.unwrap();
    soon(failing("second").until_idle()).await.unwrap();

    let letter = dead_letters(&group).await.remove(0);
    assert_eq!(errors(&letter), ["1", "2"]);
    assert!(letter.attempts.iter().map(|attempt| &attempt.member).eq(["first", "second"]));
}

#[tokio::test]
async fn giving_up_is_dead_at_once() {
    let (_db, _, group) = backlog(3, quick()).await;
    let member = group.consume(async |n| match **n {
        2 => Err(Failure::give_up("no such customer")),
        _ => Ok(()),
    });
    let consumed = soon(member.until_idle()).await.unwrap();
    assert_eq!((consumed.handled, consumed.failed, consumed.dead), (2, 1, 1));
    assert_eq!(errors(&dead_letters(&group).await[0]), ["no such customer"]);
    assert!(consume_all(&group).await.is_empty());
}

#[tokio::test]
async fn a_delay_counts_as_no_failure_and_keeps_its_keys_order() {
    let (_db, _, group) = backlog(33, quick().max_attempts(1)).await;
    let seen = Seen::default();
    let member = group.consume(async |n| {
        assert_eq!(n.attempt(), 1);
        seen.note(**n);
        if **n == 1 && seen.times(1) < 5 { Err(Failure::delay(5 * MILLISECOND)) } else { Ok(()) }
    });
    let consumed = soon(member.until_idle()).await.unwrap();
    assert_eq!((consumed.handled, consumed.failed), (33, 0));
    assert_eq!(Vec::from_iter(seen.all().into_iter().filter(|n| n % 32 == 1)), [1, 1, 1, 1, 1, 33]);
}

#[tokio::test]
async fn a_delay_outlasts_its_member() {
    let (_db, orders, group) = backlog(1, quick()).await;
    let member = group.consume(async |_| Err(Failure::delay(Duration::MAX)));
    beside(member, status_when(&group, |status| status.retrying == 1)).await;

    produce(&orders, [33, 2]).await;
    let seen = Seen::default();
    soon(seen.member(&group).max_messages(1)).await.unwrap();
    let status = group.status().await.unwrap();
    assert_eq!((seen.all(), status.retrying, status.waiting), (vec![2], 1, 1));
}

#[tokio::test]
async fn a_panic_and_a_timeout_are_recorded_failures() {
    let (_db, _, group) = backlog(4, quick().max_attempts(2)).await;
    let member = group.consume(|n| {
        assert!(**n != 1, "before the future");
        async move {
            match **n {
                2 => panic!("in message {}", **n),
                3 => std::future::pending().await,
                _ => Ok(()),
            }
        }
    });
    assert_eq!(soon(member.timeout(20 * MILLISECOND).until_idle()).await.unwrap().handled, 1);
    let letters = dead_letters(&group).await;
    assert_eq!(errors(&letters[0]), ["the handler panicked: before the future"; 2]);
    assert_eq!(errors(&letters[1]), ["the handler panicked: in message 2"; 2]);
    assert_eq!(errors(&letters[2]), ["the handler timed out after 20ms"; 2]);
}

#[tokio::test]
async fn a_payload_that_does_not_decode_ends_dead_with_its_bytes() {
    let (db, orders, group) = backlog(1, quick()).await;
    let bytes = Raw::new(&b"\0\xff not JSON"[..]);
    db.client.stream("orders").produce(&bytes).await.unwrap();
    produce(&orders, [3]).await;

    assert_eq!(crate::support::payloads(&consume_all(&group).await), [1, 3]);
    let letter = dead_letters(&group).await.remove(0);
    assert_eq!((letter.message.payload(), letter.attempts.len()), (&bytes, 1));
    assert!(errors(&letter)[0].contains("message 2 does not decode"), "{letter:?}");
}

#[tokio::test]
async fn an_error_is_recorded_whatever_its_text() {
    let (_db, _, group) = backlog(3, quick().max_attempts(1)).await;
    let texts = ["a\0b 'c' \\u0000".to_owned(), "é".repeat(1 << 20), String::new()];
    let member = group.consume(async |n| Err(texts[**n as usize - 1].clone().into()));
    soon(member.name("nul\0name").until_idle()).await.unwrap();

    let letters = dead_letters(&group).await;
    assert_eq!(errors(&letters[0]), ["a\\0b 'c' \\u0000"]);
    assert_eq!(errors(&letters[1]), ["é".repeat(2048) + "…"]);
    assert_eq!(errors(&letters[2]), [""]);
    let with_nul = group.dead_letters(DeadFilter::default().error("a\0b"));
    assert_eq!(with_nul.count().await.unwrap().count, 1);
}
