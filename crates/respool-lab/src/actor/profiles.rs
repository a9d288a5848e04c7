//! A producer that updates a few keys again and again, and erases some once it has left them.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use respool::{Draft, Stream};
use tokio::time::sleep;

use super::Actor;
use crate::ledger::Event;
use crate::profiles::{ERA, STREAM, key_of, subject_of, version_of};

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    /// The first payload. The rest count up from it.
    #[arg(long, value_name = "N")]
    first: u64,
}

pub(super) async fn run(actor: &Actor, options: &Options, mut rng: Rng) {
    let stream = actor.client.stream(STREAM);
    let mut next = options.first;
    while !actor.end.is_cancelled() {
        let payloads = next..next + rng.u64(1..8);
        next = payloads.end;
        update(actor, &stream, payloads.clone()).await;
        if payloads.start / ERA < next / ERA {
            erase(actor, &stream, key_of(payloads.start)).await;
        }
        sleep(Duration::from_millis(rng.u64(20..200))).await;
    }
}

async fn update(actor: &Actor, stream: &Stream<u64>, payloads: Range<u64>) {
    let offer = |payload| Event::Offered { stream: STREAM.into(), payload, key: key_of(payload) };
    actor.ledger.note(payloads.clone().map(offer));
    let draft = |payload: u64| {
        let draft = Draft::owned(payload).key(key_of(payload)).idempotency_key(payload.to_string());
        draft.subject(subject_of(payload)).version(version_of(payload))
    };
    while let Err(error) = stream.produce_batch(payloads.clone().map(draft)).await {
        actor.shrug(error).await;
        if actor.end.is_cancelled() {
            return;
        }
    }
    actor.ledger.note(payloads.map(|payload| Event::Acknowledged { payload, id: None }));
}

async fn erase(actor: &Actor, stream: &Stream<u64>, key: String) {
    actor.ledger.note([Event::Erasing { key: key.clone() }]);
    match async { stream.erase(&key).await?.apply().wait(Duration::ZERO).await }.await {
        Ok(_) => actor.ledger.note([Event::Erased { key }]),
        Err(error) => actor.shrug(error).await,
    }
}
