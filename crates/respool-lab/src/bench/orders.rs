//! The messages that every contender gets, and the check that they all arrived.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use respool::{Client, Delivery, Draft, Group, GroupConfig, Stream, StreamConfig};
use serde::{Deserialize, Serialize};

use super::BATCH;
use crate::Result;

const CITIES: [&str; 8] =
    ["Lisbon", "Kraków", "Osaka", "Nairobi", "São Paulo", "Leeds", "Pune", "Québec"];
const STATES: [&str; 4] = ["placed", "paid", "packed", "refunded"];

/// About 200 bytes as JSON. Its names repeat and its values vary, as in real events.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Order {
    number: u64,
    /// The key.
    pub(super) customer: String,
    session: String,
    state: String,
    city: String,
    cents: u32,
    at_ms: u64,
    items: Vec<u32>,
}

/// The same `count` orders every time.
pub(super) fn generate(count: u64) -> impl Iterator<Item = Order> {
    let mut random = fastrand::Rng::with_seed(1);
    (1..=count).map(move |number| Order {
        number,
        customer: format!("customer-{}", random.u32(..100_000)),
        session: format!("{:032x}", random.u128(..)),
        state: STATES[random.usize(..STATES.len())].to_owned(),
        city: CITIES[random.usize(..CITIES.len())].to_owned(),
        cents: random.u32(100..100_000),
        at_ms: 1_772_529_240_000 + number * 7 + random.u64(..7),
        items: (0..random.u8(1..=8)).map(|_| random.u32(..1_000_000)).collect(),
    })
}

/// The size of all of them as JSON.
pub(super) fn bytes(orders: &[Order]) -> Result<usize> {
    orders.iter().map(|order| Ok(serde_json::to_vec(order)?.len())).sum()
}

/// The stream and its one group, with default settings.
pub(super) async fn register(client: &Client) -> Result<(Stream<Order>, Group<Order>)> {
    let stream = client.stream("orders");
    stream.register(StreamConfig::default()).await?;
    let group = stream.group("indexer");
    group.register(GroupConfig::default()).await?;
    Ok((stream, group))
}

/// One producer that waits for each batch before it encodes the next.
pub(super) async fn produce(stream: &Stream<Order>, orders: &[Order]) -> Result<()> {
    for batch in orders.chunks(BATCH) {
        let drafts = batch.iter().map(|order| Draft::new(order).key(&order.customer));
        stream.produce_batch(drafts).await?;
    }
    Ok(())
}

/// One member, one message a handler call. Fails unless it gets exactly `orders`.
pub(super) async fn consume(group: &Group<Order>, orders: &[Order]) -> Result<()> {
    let arrivals = Arrivals::expect(orders);
    let handler = |order: Delivery<Order>| {
        arrivals.note(&order);
        async { Ok(()) }
    };
    group.consume(handler).until_idle().await?;
    arrivals.check()
}

/// Compares what arrives with what was sent, in order.
pub(super) struct Arrivals<'a> {
    sent: &'a [Order],
    arrived: AtomicUsize,
    wrong: AtomicUsize,
}

impl<'a> Arrivals<'a> {
    pub(super) fn expect(sent: &'a [Order]) -> Self {
        Self { sent, arrived: 0.into(), wrong: 0.into() }
    }

    pub(super) fn note(&self, order: &Order) {
        if self.sent.get(self.arrived.fetch_add(1, Relaxed)) != Some(order) {
            self.wrong.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let (sent, arrived) = (self.sent.len(), self.arrived.load(Relaxed));
        match self.wrong.load(Relaxed) {
            0 if arrived == sent => Ok(()),
            wrong => Err(format!(
                "{sent} messages were sent and {arrived} arrived, {wrong} changed or out of place"
            )
            .into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_repeated_or_reordered_message_fails_the_run() {
        let sent: Vec<_> = generate(3).collect();
        let passes = |places: &[usize]| {
            let arrivals = Arrivals::expect(&sent);
            places.iter().for_each(|&place| arrivals.note(&sent[place]));
            arrivals.check().is_ok()
        };
        assert!(passes(&[0, 1, 2]));
        for places in [&[0, 1][..], &[0, 1, 2, 2], &[0, 2, 1], &[0, 0, 2]] {
            assert!(!passes(places), "{places:?}");
        }
    }
}
