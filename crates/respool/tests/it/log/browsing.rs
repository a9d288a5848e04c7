//! Bounded looks into a stream, and its rate.

use respool::{Code, Draft, Excerpt, Position, Raw, StreamConfig};

use crate::support::{Db, id, produce};

fn ids(excerpt: &Excerpt) -> Vec<u64> {
    excerpt.messages.iter().map(|message| message.id().get()).collect()
}

#[tokio::test]
async fn an_excerpt_ends_at_its_limit_or_the_head_and_says_where() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    assert_eq!(ids(&orders.browse(Position::Earliest).await.unwrap()), [0; 0]);
    produce(&orders, 1..=100).await;

    let first = orders.browse(id(10)).limit(3).await.unwrap();
    assert_eq!((ids(&first), first.until.get()), (vec![10, 11, 12], 13));
    let of_key = orders.browse(id(6)).key("key-5").await.unwrap();
    assert_eq!((ids(&of_key), of_key.until), (vec![37, 69], of_key.head));
    let refused = orders.browse(Position::Earliest).limit(0).await.unwrap_err();
    assert_eq!(refused.code(), Code::InvalidSetting);
}

#[tokio::test]
async fn a_search_for_a_rare_key_is_bounded_and_can_go_on() {
    let db = Db::new().await;
    let stream = db.client.stream::<Raw>("blobs");
    stream.register(StreamConfig::default().shares(1)).await.unwrap();
    let (big, small) = (Raw(vec![b'x'; 2 << 20].into()), Raw("found".into()));
    stream.produce_batch(std::iter::repeat_n(&big, 34)).await.unwrap();
    stream.produce_batch([Draft::new(&small).key("rare")]).await.unwrap();

    let first = stream.browse(Position::Earliest).key("rare").await.unwrap();
    assert_eq!((ids(&first), first.until.get()), (vec![], 33));
    let rest = stream.browse(Position::Id(first.until)).key("rare").await.unwrap();
    assert_eq!((ids(&rest), rest.until), (vec![35], rest.head));
    assert_eq!(stream.browse(Position::Earliest).await.unwrap().messages.len(), 8);
}

#[tokio::test]
async fn it_pages_backwards_through_a_key_without_a_gap() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    produce(&orders, 1..=1000).await;
    let newest = orders.browse(Position::Head).backwards().limit(3).await.unwrap();
    assert_eq!((ids(&newest), newest.from.get()), (vec![998, 999, 1000], 998));

    let (mut found, mut before) = (Vec::new(), 1001);
    while before > 1 {
        let page = orders.browse(id(before)).backwards().key("key-5").limit(7).await.unwrap();
        found.splice(0..0, ids(&page));
        before = page.from.get();
    }
    assert_eq!(found, (5..=1000).step_by(32).collect::<Vec<_>>());
}
