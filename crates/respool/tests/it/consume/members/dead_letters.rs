//! Finding dead letters, and what becomes of them.

use respool::{Failure, MessageId};

use super::*;
use crate::support::{consume_all, payloads};

async fn give_up_on_all(group: &Group<u64>) {
    let parity = |n| if n % 2 == 0 { "100% even" } else { "odd" };
    let member = group.consume(async |n| Err(Failure::give_up(parity(**n))));
    soon(member.until_idle()).await.unwrap();
}

fn with_ids(ids: impl IntoIterator<Item = u64>) -> DeadFilter {
    DeadFilter::default().ids(ids.into_iter().map(MessageId::new))
}

#[tokio::test]
async fn letters_are_selected_by_id_time_and_error_text() {
    let (_db, orders, group) = backlog(4, quick()).await;
    give_up_on_all(&group).await;
    produce(&orders, 5..=6).await;
    give_up_on_all(&group).await;
    let letters = dead_letters(&group).await;

    let all = DeadFilter::default;
    for (filter, expected) in [
        (with_ids([2, 5, 99]), &[2, 5][..]),
        (with_ids([]), &[]),
        (all().until(letters[3].died_at), &[1, 2, 3, 4]),
        (all().since(letters[4].died_at), &[5, 6]),
        (all().error("%"), &[2, 4, 6]),
        (all().error("odd").since(letters[4].died_at), &[5]),
    ] {
        let selection = group.dead_letters(filter);
        let page = selection.page(None).await.unwrap();
        assert_eq!(Vec::from_iter(page.iter().map(|letter| letter.message.id().get())), expected);
        assert_eq!(selection.count().await.unwrap().count, expected.len() as u64);
    }
}

#[tokio::test]
async fn a_preview_and_its_redrive_agree_however_many_were_resolved_before() {
    let (_db, _, group) = backlog(1003, quick()).await;
    give_up_on_all(&group).await;
    let all = || group.dead_letters(DeadFilter::default());
    let first_page = all().page(None).await.unwrap();
    let second_page = all().page(Some(first_page[999].message.id())).await.unwrap();
    assert_eq!((first_page.len(), second_page.len()), (1000, 3));

    let discard = group.dead_letters(with_ids(1..=500)).discard().await.unwrap();
    let redrive = group.dead_letters(with_ids(501..=1000)).redrive().await.unwrap();
    assert_eq!((discard.apply().await.unwrap(), redrive.apply().await.unwrap()), (500, 500));
    assert_eq!(payloads(&consume_all(&group).await), Vec::from_iter(501..=1000));

    let plan = all().redrive().await.unwrap();
    assert_eq!(plan.preview().count, 3);
    assert_eq!(plan.apply().await.unwrap(), 3);
    assert_eq!(payloads(&consume_all(&group).await), [1001, 1002, 1003]);
    group.verify(Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn a_plan_leaves_alone_what_died_after_its_preview() {
    let (_db, orders, group) = backlog(2, quick()).await;
    give_up_on_all(&group).await;
    let plan = group.dead_letters(DeadFilter::default()).discard().await.unwrap();
    produce(&orders, [3]).await;
    give_up_on_all(&group).await;
    assert_eq!(plan.apply().await.unwrap(), 2);
    assert_eq!(dead_ids(&group).await, [3]);
}

#[tokio::test]
async fn a_live_member_takes_up_a_redrive_with_fresh_attempts_and_the_old_history() {
    let (_db, _, group) = backlog(1, quick().max_attempts(2)).await;
    let attempts = Seen::default();
    let member = group.consume(async |n| {
        attempts.note(n.attempt().into());
        Err("no".into())
    });
    let script = async {
        status_when(&group, |status| status.dead == 1).await;
        group.dead_letters(with_ids([1])).redrive().await.unwrap().apply().await.unwrap();
        status_when(&group, |status| status.dead == 1).await;
    };
    beside(member, script).await;
    assert_eq!(attempts.all(), [1, 2, 1, 2]);
    assert_eq!(dead_letters(&group).await[0].attempts.len(), 4);
}

#[tokio::test]
async fn the_view_shows_each_letter_until_it_is_resolved() {
    let (db, orders, group) = backlog(1, quick()).await;
    orders.produce(&2).key("c-17").header("trace", "t-1").await.unwrap();
    give_up_on_all(&group).await;
    group.dead_letters(with_ids([1])).discard().await.unwrap().apply().await.unwrap();

    let view = "SELECT concat_ws('|', stream, \"group\", id, key, payload, headers ->> 'trace',
                                 error, jsonb_array_length(attempts)) FROM respool.dead_letters";
    let row = db.sql().await.query_one(view, &[]).await.unwrap();
    assert_eq!(row.get::<_, &str>(0), "orders|indexer|2|c-17|2|t-1|100% even|1");
}
