//! A producer that notes each message before it sends it, and the verdict once it has one.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use respool::{Code, Draft, ErrorKind, Receipt, Stream};
use tokio::time::sleep;
use tokio_postgres::error::Severity;

use super::{Actor, BREATH};
use crate::ledger::Event;
use crate::{Result, cents};

/// All producers share the keys, so that a key's order crosses processes and ways of producing.
const KEYS: u64 = 24;
/// How many sends pass before it looks for a cut-over again.
const LOOK_EVERY: u32 = 20;
/// How many messages a burst has.
const BURST: Range<u64> = 100..400;
const LONGEST_DELAY: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    stream: String,
    way: Way,
    /// The first payload. The rest count up from it.
    #[arg(long, value_name = "N")]
    first: u64,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Way {
    /// Several single messages at once, which share a commit.
    Singles,
    /// Batches with idempotency keys, sent again until they are acknowledged.
    Batches,
    /// In its own transactions, through the library or in SQL, of which some roll back.
    Transactions,
    /// As batches, for a little later.
    Delays,
}

struct Producer<'a> {
    actor: &'a Actor,
    stream: Stream<u64>,
    rng: Rng,
}

pub(super) async fn run(actor: &Actor, options: &Options, rng: Rng) {
    let mut producer = Producer { actor, stream: actor.client.stream(&options.stream), rng };
    let mut next = options.first;
    while !actor.end.is_cancelled() {
        let is_burst = actor.take_signal();
        if is_burst {
            actor.ledger.note([Event::counted("bursts", 1)]);
        }
        let payloads = next..next + producer.rng.u64(if is_burst { BURST } else { 1..6 });
        next = payloads.end;
        actor.ledger.note(payloads.clone().map(|payload| Event::Offered {
            stream: options.stream.clone(),
            key: options.way.key_of(payload),
            payload,
        }));
        match options.way {
            Way::Singles => producer.send_singles(payloads).await,
            Way::Batches => producer.send_batch(payloads, None).await,
            Way::Delays => {
                let until = Timestamp::now() + LONGEST_DELAY.mul_f64(producer.rng.f64());
                actor
                    .ledger
                    .note(payloads.clone().map(|payload| Event::Delayed { payload, until }));
                producer.send_batch(payloads, Some(until)).await;
                // Each costs a one-way group more at a failover than other messages do.
                sleep(BREATH * 3).await;
            }
            Way::Transactions => producer.send_transaction(payloads).await,
        }
        if producer.rng.u32(..LOOK_EVERY) == 0 {
            producer.change_names().await;
        }
        sleep(Duration::from_millis(producer.rng.u64(20..120))).await;
    }
}

impl Way {
    /// Neighbours share a key, except among singles and delays, which have no order.
    fn key_of(self, payload: u64) -> String {
        match self {
            Self::Singles => format!("key-{}", payload % KEYS),
            Self::Batches | Self::Transactions => format!("key-{}", payload / 2 % KEYS),
            Self::Delays => format!("delayed-{payload}"),
        }
    }
}

impl Producer<'_> {
    /// The payload in the form that its stream holds.
    fn stored(&self, payload: u64) -> u64 {
        payload * cents::factor(self.stream.name())
    }

    /// In a cut-over, turns to the other stream if that takes producers.
    async fn change_names(&mut self) {
        let Ok(status) = self.stream.status().await else { return };
        let Some(other) = status.replaced_by.or(status.twin) else { return };
        let other = self.actor.client.stream(&other);
        if other.status().await.is_ok_and(|status| status.replaced_by.is_none()) {
            self.stream = other;
        }
    }

    async fn recover_from(&mut self, error: respool::Error) {
        if error.code() == Code::StreamReplaced {
            self.change_names().await;
        }
        self.actor.shrug(error).await;
    }

    fn acknowledge(&self, payloads: Range<u64>, receipt: Option<Receipt>) {
        let first_id = receipt.filter(|r| r.duplicates + r.delayed == 0).and_then(|r| r.first_id);
        self.actor.ledger.note(payloads.zip(0..).map(|(payload, n)| Event::Acknowledged {
            payload,
            id: first_id.map(|id| id.get() + n),
        }));
    }

    fn disown(&self, payloads: Range<u64>) {
        self.actor.ledger.note(payloads.map(|payload| Event::NotStored { payload }));
    }

    async fn send_singles(&mut self, payloads: Range<u64>) {
        let send = async |payload| {
            match self.stream.produce(&self.stored(payload)).key(Way::Singles.key_of(payload)).await
            {
                Ok(receipt) => self.acknowledge(payload..payload + 1, Some(receipt)),
                Err(error) => {
                    if error.kind() != ErrorKind::OutcomeUnknown {
                        self.disown(payload..payload + 1);
                    }
                    return Some(error);
                }
            }
            None
        };
        let errors = futures_util::future::join_all(payloads.map(send)).await;
        if let Some(error) = errors.into_iter().flatten().next() {
            self.recover_from(error).await;
        }
    }

    async fn send_batch(&mut self, payloads: Range<u64>, until: Option<Timestamp>) {
        while !self.actor.end.is_cancelled() {
            let stored = Vec::from_iter(payloads.clone().map(|payload| self.stored(payload)));
            let drafts = stored.iter().zip(payloads.clone()).map(|(stored, n)| {
                let draft = Draft::new(stored).idempotency_key(n.to_string());
                match until {
                    None => draft.key(Way::Batches.key_of(n)),
                    Some(until) => draft.key(Way::Delays.key_of(n)).deliver_at(until),
                }
            });
            match self.stream.produce_batch(drafts).await {
                Ok(receipt) => return self.acknowledge(payloads, Some(receipt)),
                Err(error) => self.recover_from(error).await,
            }
        }
    }

    async fn send_transaction(&mut self, payloads: Range<u64>) {
        match self.transact(payloads.clone()).await {
            Ok(Some(true)) => return self.acknowledge(payloads, None),
            Ok(Some(false)) => return self.disown(payloads),
            Ok(None) => {}
            Err(_) => self.disown(payloads),
        }
        self.change_names().await;
        sleep(BREATH).await;
    }

    /// Whether it committed, if that is known. An error means that no COMMIT was sent.
    async fn transact(&mut self, payloads: Range<u64>) -> Result<Option<bool>> {
        let mut connection = self.actor.connection(self.stream.name()).await?;
        let mut transaction = connection.transaction().await?;
        for payload in payloads {
            let (key, payload) = (Way::Transactions.key_of(payload), self.stored(payload));
            if self.rng.bool() {
                self.stream.produce(&payload).key(key).within(&mut transaction).await?;
            } else {
                let sql = "SELECT respool.produce($1, to_jsonb($2::bigint), $3)";
                transaction
                    .execute(sql, &[&self.stream.name(), &payload.cast_signed(), &key])
                    .await?;
            }
        }
        sleep(Duration::from_millis(self.rng.u64(..40))).await;
        if self.rng.u8(..4) == 0 {
            return Ok(transaction.rollback().await.map(|()| Some(false))?);
        }
        let Err(error) = transaction.commit().await else { return Ok(Some(true)) };
        let severity = error.as_db_error().and_then(|error| error.parsed_severity());
        Ok((severity == Some(Severity::Error)).then_some(false))
    }
}
