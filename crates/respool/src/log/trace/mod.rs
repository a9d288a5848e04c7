//! Carrying a W3C trace context from a producer to a handler, in a message's headers.
//!
//! Headers are read only for a span that somebody has subscribed to.

#[cfg(feature = "opentelemetry")]
mod otel;

use tracing::Span;
use tracing::field::Empty;

use super::message::Envelope;
use crate::base::names::GroupName;

const TARGET: &str = "respool::handler";
const PARENT: &str = "traceparent";

/// The span of a handler call on one message.
pub(crate) fn of_message(name: &GroupName, message: &Envelope, attempt: u32) -> Span {
    let (stream, group, id) = (&*name.stream, &*name.group, message.id.get());
    let span = tracing::info_span!(
        target: TARGET, "handle", stream, group, id, attempt, traceparent = Empty
    );
    if !span.is_disabled()
        && let Some(context) = TraceContext::of(message)
    {
        span.record(PARENT, &*context.parent);
        #[cfg(feature = "opentelemetry")]
        otel::set_parent(&span, &context);
    }
    span
}

/// The span of a handler call on a batch, which has many causes and so no parent among them.
pub(crate) fn of_batch<'a>(
    name: &GroupName,
    messages: impl ExactSizeIterator<Item = &'a Envelope> + Clone,
) -> Span {
    let (stream, group) = (&*name.stream, &*name.group);
    let first_id = messages.clone().next().map(|first| first.id.get());
    let span = tracing::info_span!(
        target: TARGET, "handle_batch", stream, group, first_id, messages = messages.len()
    );
    #[cfg(feature = "opentelemetry")]
    if !span.is_disabled() {
        otel::link(&span, messages.filter_map(TraceContext::of));
    }
    span
}

struct TraceContext {
    /// Well formed, so it is safe to log.
    parent: String,
    #[cfg(feature = "opentelemetry")]
    state: Option<String>,
}

impl TraceContext {
    fn of(message: &Envelope) -> Option<Self> {
        let mut headers = message.headers_with(PARENT)?;
        Some(Self {
            parent: known_part(headers.remove(PARENT)?)?,
            #[cfg(feature = "opentelemetry")]
            state: headers.remove(otel::STATE),
        })
    }
}

/// The version, trace id, span id and flags, without what a later version may add.
fn known_part(mut header: String) -> Option<String> {
    let mut parts = header.split('-');
    let mut hex = |length| {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        parts.next().filter(|part| part.len() == length && part.bytes().all(is_digit))
    };
    let (version, trace, span, _flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let is_valid = version != "ff"
        && (version != "00" || parts.next().is_none())
        && [trace, span].iter().all(|id| id.bytes().any(|digit| digit != b'0'));
    header.truncate("00-".len() + 32 + 1 + 16 + "-00".len());
    is_valid.then_some(header)
}

#[cfg(test)]
mod tests {
    use super::known_part;

    #[test]
    fn only_a_well_formed_parent_is_taken() {
        let ids = "4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7";
        assert_eq!(known_part(format!("00-{ids}-01")), Some(format!("00-{ids}-01")));
        assert_eq!(known_part(format!("01-{ids}-01-é\n")), Some(format!("01-{ids}-01")));
        for bad in [
            String::new(),
            format!("00-{ids}"),
            format!("00-{ids}-01-more"),
            format!("00-{ids}-é"),
            format!("ff-{ids}-01"),
            format!("00-{}-01", ids.to_uppercase()),
            format!("00-{:032}-00f067aa0ba902b7-01", 0),
        ] {
            assert_eq!(known_part(bad.clone()), None, "{bad}");
        }
    }
}
