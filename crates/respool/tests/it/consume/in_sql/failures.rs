//! Retries, ordering and dead letters.

use respool::{DeadFilter, GroupConfig, Ordering, StreamConfig};

use super::{Scene, all, numbers, patient};
use crate::support::tools::run;
use crate::support::{consume_all, payloads, produce};

#[tokio::test]
async fn a_key_waits_behind_its_failure_until_that_is_dead_and_a_redrive_brings_it_back() {
    let scene = Scene::new(100, patient().max_attempts(2)).await;
    let member = scene.member("one").await;
    let batch = member.begin(40).await;
    assert_eq!(member.fail(&batch, 1, "'first'").await, [33]);
    assert_eq!(numbers(&member.messages(&batch).await), all((2..=40).filter(|&n| n != 33)));
    member.commit(&batch).await;
    assert_eq!(numbers(&member.rest().await), all((41..=100).filter(|n| n % 32 != 1)));
    assert_eq!(scene.counts().await, [0, 1, 3, 0]);

    scene.wake().await;
    let batch = member.begin(40).await;
    let attempts = member.messages(&batch).await.into_iter().map(|got| (got.number, got.attempt));
    assert_eq!(Vec::from_iter(attempts), [(1, 2), (33, 1), (65, 1), (97, 1)]);
    assert!(member.fail(&batch, 1, "repeat('é', 9000)").await.is_empty());
    member.commit(&batch).await;
    assert_eq!(scene.counts().await, [0, 0, 0, 1]);

    let dead = scene.group.dead_letters(DeadFilter::default());
    let letter = dead.page(None).await.unwrap().remove(0);
    assert_eq!(letter.message.key(), Some("key-1"));
    let history = letter.attempts.iter().map(|attempt| (&*attempt.member, attempt.error.len()));
    assert_eq!(Vec::from_iter(history), [("one", 5), ("one", 2048)]);
    dead.redrive().await.unwrap().apply().await.unwrap();
    assert_eq!(numbers(&member.rest().await), [1]);
    assert_eq!(scene.counts().await, [0; 4]);
}

#[tokio::test]
async fn a_delay_counts_no_attempt_and_without_ordering_nothing_waits() {
    let scene = Scene::new(40, patient().ordering(Ordering::None).max_attempts(1)).await;
    let member = scene.member("one").await;
    let batch = member.begin(40).await;
    assert!(member.fail(&batch, 1, "delay => '1 hour'").await.is_empty());
    member.commit(&batch).await;
    assert_eq!((member.lease(9).await, scene.counts().await), (None, [0, 1, 0, 0]));
    scene.wake().await;
    assert_eq!(member.rest().await[0].attempt, 1);
}

#[tokio::test]
async fn a_strict_share_stands_still_at_a_retry_and_halts_at_a_dead_letter() {
    let config = patient().ordering(Ordering::Strict);
    let scene = Scene::with(StreamConfig::default().shares(1), 6, config).await;
    let member = scene.member("one").await;
    for arguments in ["'later'", "'never', give_up => true"] {
        scene.wake().await;
        let batch = member.begin(5).await;
        assert_eq!(member.fail(&batch, 2, arguments).await[..3], [3, 4, 5]);
        member.commit(&batch).await;
        assert_eq!(member.lease(5).await, None);
    }
    assert_eq!(scene.counts().await, [4, 0, 0, 1]);
    scene.group.dead_letters(DeadFilter::default()).discard().await.unwrap().apply().await.unwrap();
    assert_eq!(numbers(&member.rest().await), [3, 4, 5, 6]);
}

#[tokio::test]
async fn a_member_of_the_library_goes_on_with_what_failed_in_sql() {
    let scene = Scene::new(40, patient()).await;
    let member = scene.member("one").await;
    let batch = member.begin(39).await;
    member.fail(&batch, 1, "'later'").await;
    member.commit(&batch).await;
    member.leave().await;
    scene.wake().await;
    let rest = consume_all(&scene.group).await;
    assert_eq!((payloads(&rest), rest[0].attempt()), (vec![1, 33, 40], 2));
}

#[tokio::test]
async fn a_message_whose_batches_are_never_committed_is_found_and_ends_dead_alone() {
    let scene = Scene::new(12, GroupConfig::default().max_attempts(1)).await;
    let (member, mut handled) = (scene.member("one").await, Vec::new());
    while let Some(batch) = member.lease(20).await {
        let given = numbers(&member.messages(&batch).await);
        if !given.contains(&7) {
            member.commit(&batch).await;
            handled.extend(given);
        }
    }
    assert_eq!(handled, all((1..=12).filter(|&n| n != 7)));
    assert_eq!(scene.counts().await, [0, 0, 0, 1]);
    produce(&scene.orders, 13..=20).await;
    assert_eq!(member.handle(20).await.len(), 8);
}

#[tokio::test]
async fn such_a_message_is_found_too_if_the_member_leaves_after_each_batch() {
    let scene = Scene::new(5, GroupConfig::default().max_attempts(1)).await;
    let member = scene.member("one").await;
    for _ in 0..10 {
        let Some(batch) = member.lease(20).await else { break };
        if !numbers(&member.messages(&batch).await).contains(&3) {
            member.commit(&batch).await;
        }
        member.leave().await;
    }
    assert_eq!(scene.counts().await, [0, 0, 0, 1]);
}

#[tokio::test]
async fn the_search_for_one_ends_even_if_the_member_leaves_after_each_batch() {
    let scene = Scene::with(StreamConfig::default().shares(1), 20, patient()).await;
    let member = scene.member("one").await;
    // As if all but two of its steps were done.
    run(&scene.db.sql().await, "UPDATE respool.leases SET takeovers = 1000").await;
    for size in [1, 1, 18] {
        assert_eq!(member.handle(20).await.len(), size);
        member.leave().await;
    }
}

#[tokio::test]
async fn bad_arguments_are_refused_and_change_nothing() {
    let scene = Scene::new(3, patient()).await;
    let member = scene.member("one").await;
    let batch = member.lease(2).await.unwrap();
    for (arguments, code) in [
        ("'ordres', 'indexer', 'one'", "unknown_stream"),
        ("NULL, 'indexer', 'one'", "unknown_stream"),
        ("'orders', 'idnexer', 'one'", "unknown_group"),
        ("'orders', 'indexer', NULL", "invalid_name"),
        ("'orders', 'indexer', 'one', 0", "invalid_setting"),
        ("'orders', 'indexer', 'one', 1001", "invalid_setting"),
    ] {
        member.refused(&format!("CALL respool.lease_batch({arguments})"), code).await;
    }
    member.refused(&format!("BEGIN; {}", member.call(1)), "2D000").await;
    for arguments in ["3, 'not in it'", "1", "1, 'both', delay => '1s'", "1, delay => '-1s'"] {
        let call = format!("SELECT respool.fail_message('{batch}', {arguments})");
        member.refused(&call, "invalid_setting").await;
    }
    member.refused("SELECT respool.commit_batch(NULL)", "invalid_setting").await;
    member.refused("SELECT respool.commit_batch(gen_random_uuid())", "lease_lost").await;
    member.commit(&batch).await;
    assert_eq!(scene.counts().await, [1, 0, 0, 0]);

    // With it goes what it has read ahead, which was sound.
    member.leave().await;
    run(&scene.db.sql().await, "UPDATE respool.chunks SET body = substr(body, 1, 12)").await;
    let error = member.refused(&member.call(1), "damaged").await;
    assert!(error.message().contains("chunk at id 3"), "{error}");
}
