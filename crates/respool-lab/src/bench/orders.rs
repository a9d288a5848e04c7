//! The messages that every contender gets, and the check that they all arrived.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use respool::{Delivery, Draft, Group, Stream};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::BATCH;
use super::timing::Latencies;
use crate::Result;

const CITIES: [&str; 8] =
    ["Lisbon", "Kraków", "Osaka", "Nairobi", "São Paulo", "Leeds", "Pune", "Québec"];
const STATES: [&str; 4] = ["placed", "paid", "packed", "refunded"];
const WORDS: [&str; 16] = [
    "oak", "steel", "linen", "travel", "kitchen", "garden", "compact", "folding", "lamp", "kettle",
    "shelf", "towel", "basket", "mirror", "stool", "clock",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    /// About 200 bytes. Names repeat and values vary, as in real events.
    Small,
    /// The same with order lines, about 1 kB.
    Large,
    /// About 200 bytes, most of them random letters, which lz4 cannot shorten.
    Incompressible,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order {
    /// Its place among those sent, from 0.
    pub(crate) number: usize,
    /// The key.
    pub(crate) customer: String,
    session: String,
    /// In a test of latency, when it was sent.
    pub(crate) at: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    state: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    city: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    items: Vec<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    lines: Vec<Line>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Line {
    sku: String,
    title: String,
    quantity: u8,
    cents: u32,
}

impl Order {
    pub(crate) fn draft(&self) -> Draft<'_, Self> {
        Draft::new(self).key(&self.customer)
    }

    pub(crate) fn sent_now(&self) -> Self {
        Self { at: super::timing::now_micros(), ..self.clone() }
    }

    pub(crate) fn json(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(self)?)
    }
}

/// The same orders every time.
pub(crate) fn generate(shape: Shape, count: usize) -> Arc<[Order]> {
    let mut rng = Rng::with_seed(1);
    let order = |number| {
        let customer = format!("customer-{}", rng.u32(..100_000));
        let at = 1_772_529_240_000 + number as u64 * 7 + rng.u64(..7);
        if shape == Shape::Incompressible {
            let session = (0..125).map(|_| rng.alphanumeric()).collect();
            return Order { number, customer, at, session, ..Order::default() };
        }
        let lines = if shape == Shape::Large { rng.u8(7..=13) } else { 0 };
        Order {
            number,
            customer,
            at,
            session: format!("{:032x}", rng.u128(..)),
            state: STATES[rng.usize(..STATES.len())].to_owned(),
            city: CITIES[rng.usize(..CITIES.len())].to_owned(),
            items: (0..rng.u8(2..=12)).map(|_| rng.u32(..1_000_000)).collect(),
            lines: (0..lines).map(|_| line(&mut rng)).collect(),
        }
    };
    (0..count).map(order).collect()
}

fn line(rng: &mut Rng) -> Line {
    Line {
        sku: format!("SKU-{:08}", rng.u32(..100_000_000)),
        title: [(); 3].map(|()| WORDS[rng.usize(..WORDS.len())]).join(" "),
        quantity: rng.u8(1..10),
        cents: rng.u32(100..100_000),
    }
}

pub(crate) fn mean_bytes(orders: &[Order]) -> Result<f64> {
    let total = orders.iter().map(|order| Ok(order.json()?.len())).sum::<Result<usize>>()?;
    Ok(total as f64 / orders.len() as f64)
}

/// One producer that waits for each batch before it encodes the next.
pub(crate) async fn produce(stream: &Stream<Order>, orders: &[Order]) -> Result<()> {
    for batch in orders.chunks(BATCH) {
        stream.produce_batch(batch.iter().map(Order::draft)).await?;
    }
    Ok(())
}

/// One member, one message per handler call, until all have arrived and are committed.
pub(crate) async fn consume(group: &Group<Order>, arrivals: &Arrivals) -> Result<()> {
    let handler = |order: Delivery<Order>| {
        arrivals.note(&order);
        async { Ok(()) }
    };
    group.consume(handler).until(arrivals.complete.cancelled()).await?;
    Ok(())
}

/// Compares what arrives with what was sent.
pub(crate) struct Arrivals {
    sent: Arc<[Order]>,
    seen: Box<[AtomicBool]>,
    arrived: AtomicUsize,
    wrong: AtomicUsize,
    /// As many have arrived as were sent.
    pub(crate) complete: CancellationToken,
    /// If orders are stamped as they are sent: the first whose latency counts.
    timed_from: Option<usize>,
    pub(super) latencies: Latencies,
}

impl Arrivals {
    pub(crate) fn expect(sent: &Arc<[Order]>) -> Self {
        let (arrived, wrong, complete, timed_from, latencies) = Default::default();
        let seen = sent.iter().map(|_| AtomicBool::new(false)).collect();
        Self { sent: Arc::clone(sent), seen, arrived, wrong, complete, timed_from, latencies }
    }

    pub(crate) fn timed(sent: &Arc<[Order]>, from: usize) -> Self {
        Self { timed_from: Some(from), ..Self::expect(sent) }
    }

    pub(crate) fn note(&self, order: &Order) {
        if self.timed_from.is_some_and(|from| order.number >= from) {
            self.latencies.note(order.at);
        }
        let is_unchanged = self.sent.get(order.number).is_some_and(|sent| match self.timed_from {
            None => sent == order,
            Some(_) => *sent == Order { at: sent.at, ..order.clone() },
        });
        if !is_unchanged || self.seen[order.number].swap(true, Relaxed) {
            self.wrong.fetch_add(1, Relaxed);
        }
        if self.arrived.fetch_add(1, Relaxed) + 1 == self.sent.len() {
            self.complete.cancel();
        }
    }

    pub(crate) fn note_json(&self, json: &[u8]) -> Result<()> {
        self.note(&serde_json::from_slice(json)?);
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (sent, arrived) = (self.sent.len(), self.arrived.load(Relaxed));
        match self.wrong.load(Relaxed) {
            0 if arrived == sent => Ok(()),
            wrong => Err(format!(
                "{sent} messages were sent and {arrived} arrived, {wrong} changed or repeated"
            )
            .into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_repeated_or_changed_message_fails_the_run() {
        let sent = generate(Shape::Small, 3);
        let passes = |orders: &[&Order]| {
            let arrivals = Arrivals::expect(&sent);
            orders.iter().for_each(|order| arrivals.note(order));
            arrivals.check().is_ok()
        };
        let ([a, b, c], changed) =
            ([0, 1, 2].map(|n| &sent[n]), Order { at: 0, ..sent[2].clone() });
        assert!(passes(&[a, b, c]));
        for orders in [&[a, b][..], &[a, b, c, c], &[a, a, c], &[a, b, &changed]] {
            assert!(!passes(orders), "{orders:?}");
        }
    }

    #[test]
    fn the_shapes_have_their_stated_sizes() {
        for (shape, bytes) in
            [(Shape::Small, 200.0), (Shape::Large, 1000.0), (Shape::Incompressible, 200.0)]
        {
            let mean = mean_bytes(&generate(shape, 1000)).unwrap();
            assert!((mean / bytes - 1.0).abs() < 0.05, "{shape:?} has {mean} bytes");
        }
    }
}
