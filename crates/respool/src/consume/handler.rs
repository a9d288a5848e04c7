//! Calling a user's handler, whatever its payload type, and surviving whatever it does.

use std::any::Any;
use std::future::ready;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::{Instrument, Span};

use super::context::Handout;
use super::delivery::{Batch, Delivery};
use super::failure::Failure;
use super::job::Facts;
use crate::base::names::GroupName;
use crate::log::message::Envelope;
use crate::log::payload::Decode;
use crate::log::trace;
use crate::log::versions::Decoder;

pub(super) type Outcome = Result<(), Failure>;

/// The messages of one handler call, not yet decoded.
pub(crate) enum Arguments {
    One((Envelope, Facts)),
    Batch(Vec<(Envelope, Facts)>),
}

impl Arguments {
    fn span(&self, name: &GroupName) -> Span {
        match self {
            Self::One((message, facts)) => {
                trace::of_message(name, message, facts.failures.saturating_add(1))
            }
            Self::Batch(batch) => trace::of_batch(name, batch.iter().map(|(message, _)| message)),
        }
    }
}

pub(crate) type Handler<'a> =
    Arc<dyn Fn(Arguments, Arc<Handout>) -> BoxFuture<'a, Outcome> + Send + Sync + 'a>;

pub(crate) fn for_each<'a, T: Decode + 'a, F: Future<Output = Outcome> + Send + 'a>(
    decoder: Decoder<T>,
    handler: impl Fn(Delivery<T>) -> F + Send + Sync + 'a,
) -> Handler<'a> {
    Arc::new(move |arguments, handout| {
        let Arguments::One(message) = arguments else { unreachable!("a batch needs a batch size") };
        started(deliver(&decoder, message, handout).map(&handler))
    })
}

pub(crate) fn for_batches<'a, T: Decode + 'a, F: Future<Output = Outcome> + Send + 'a>(
    decoder: Decoder<T>,
    handler: impl Fn(Batch<T>) -> F + Send + Sync + 'a,
) -> Handler<'a> {
    Arc::new(move |arguments, handout| {
        let Arguments::Batch(messages) = arguments else { unreachable!("there is a batch size") };
        let deliveries: Result<_, _> = messages
            .into_iter()
            .map(|message| deliver(&decoder, message, Arc::clone(&handout)))
            .collect();
        started(deliveries.map(|deliveries| handler(Batch { deliveries, handout })))
    })
}

fn deliver<T: Decode>(
    decoder: &Decoder<T>,
    (envelope, facts): (Envelope, Facts),
    handout: Arc<Handout>,
) -> Result<Delivery<T>, Failure> {
    let message = decoder.open(envelope).map_err(|error| Failure::undecodable(&error))?;
    Ok(Delivery { message, facts, handout })
}

fn started<'a>(
    call: Result<impl Future<Output = Outcome> + Send + 'a, Failure>,
) -> BoxFuture<'a, Outcome> {
    call.map_or_else(|failure| ready(Err(failure)).boxed(), FutureExt::boxed)
}

/// Makes the call in its span, with a panic as a failure.
pub(super) fn guard<'a>(
    handler: &Handler<'a>,
    arguments: Arguments,
    handout: Arc<Handout>,
) -> impl Future<Output = Outcome> + Unpin + use<'a> {
    let span = arguments.span(&handout.context().name);
    let call = span.in_scope(|| catch_unwind(AssertUnwindSafe(|| handler(arguments, handout))));
    let call = call.unwrap_or_else(|panic| ready(panicked(panic)).boxed());
    AssertUnwindSafe(call)
        .catch_unwind()
        .map(|ended| ended.unwrap_or_else(panicked))
        .instrument(span)
}

pub(super) async fn within(timeout: Duration, call: impl Future<Output = Outcome>) -> Outcome {
    let timed_out = |_| Err(Failure::uncertain(format!("the handler timed out after {timeout:?}")));
    tokio::time::timeout(timeout, call).await.unwrap_or_else(timed_out)
}

fn panicked(panic: Box<dyn Any + Send>) -> Outcome {
    Err(Failure::uncertain(format!("the handler panicked: {}", panic_text(&*panic))))
}

fn panic_text(panic: &dyn Any) -> &str {
    let owned = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("with no message")
}
