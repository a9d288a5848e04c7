//! Calling a user's handler, whatever its payload type, and surviving whatever it does.

use std::any::Any;
use std::future::ready;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::{Instrument, Span};

use super::delivery::{Batch, BatchCommit, Delivery, Flags};
use super::failure::Failure;
use crate::base::names::GroupName;
use crate::log::message::Envelope;
use crate::log::payload::Decode;
use crate::log::trace;

pub(super) type Outcome = Result<(), Failure>;

/// The arguments of one handler call, not yet decoded.
pub(crate) enum Call {
    One(Envelope, Flags),
    Batch(Vec<(Envelope, Flags)>, Arc<BatchCommit>),
}

impl Call {
    fn span(&self, name: &GroupName) -> Span {
        match self {
            Self::One(message, flags) => trace::of_message(name, message, flags.attempt),
            Self::Batch(batch, _) => {
                trace::of_batch(name, batch.iter().map(|(message, _)| message))
            }
        }
    }
}

pub(crate) type Handler<'a> = Arc<dyn Fn(Call) -> BoxFuture<'a, Outcome> + Send + Sync + 'a>;

pub(crate) fn for_each<'a, T: Decode, F: Future<Output = Outcome> + Send + 'a>(
    handler: impl Fn(Delivery<T>) -> F + Send + Sync + 'a,
) -> Handler<'a> {
    Arc::new(move |call| {
        let Call::One(envelope, flags) = call else { unreachable!("a batch needs a batch size") };
        started(deliver((envelope, flags)).map(&handler))
    })
}

pub(crate) fn for_batches<'a, T: Decode, F: Future<Output = Outcome> + Send + 'a>(
    handler: impl Fn(Batch<T>) -> F + Send + Sync + 'a,
) -> Handler<'a> {
    Arc::new(move |call| {
        let Call::Batch(messages, batch_commit) = call else {
            unreachable!("there is a batch size")
        };
        let deliveries: Result<_, _> = messages.into_iter().map(deliver).collect();
        started(deliveries.map(|deliveries| handler(Batch { deliveries, batch_commit })))
    })
}

fn deliver<T: Decode>((envelope, flags): (Envelope, Flags)) -> Result<Delivery<T>, Failure> {
    let message = envelope.open().map_err(|error| Failure::undecodable(&error))?;
    Ok(Delivery { message, flags })
}

fn started<'a>(
    call: Result<impl Future<Output = Outcome> + Send + 'a, Failure>,
) -> BoxFuture<'a, Outcome> {
    call.map_or_else(|failure| ready(Err(failure)).boxed(), FutureExt::boxed)
}

/// Makes the call in its span, with a panic or a timeout as a failure.
pub(super) async fn guard(
    handler: &Handler<'_>,
    name: &GroupName,
    call: Call,
    timeout: Duration,
) -> Outcome {
    let span = call.span(name);
    let call = AssertUnwindSafe(async { handler(call).await }).catch_unwind().instrument(span);
    let how = match tokio::time::timeout(timeout, call).await {
        Ok(Ok(outcome)) => return outcome,
        Ok(Err(panic)) => format!("panicked: {}", panic_text(&*panic)),
        Err(_) => format!("timed out after {timeout:?}"),
    };
    Err(Failure::uncertain(format!("the handler {how}")))
}

fn panic_text(panic: &dyn Any) -> &str {
    let owned = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("with no message")
}
