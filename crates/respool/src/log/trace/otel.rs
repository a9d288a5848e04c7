//! Joining spans into one trace, for programs that use `tracing-opentelemetry`.

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{PARENT, TraceContext};
use crate::log::draft::Draft;

pub(super) const STATE: &str = "tracestate";
/// As many as OpenTelemetry keeps by default.
const MAX_LINKS: usize = 128;

impl<T> Draft<'_, T> {
    /// Puts the current span's trace context into the headers, so that the handler's span becomes
    /// its child. Does nothing outside a trace. Needs the `opentelemetry` feature.
    pub fn traced(self) -> Self {
        let current = Span::current().context().span().span_context().clone();
        if !current.is_valid() {
            return self;
        }
        let (trace, span, flags) = (current.trace_id(), current.span_id(), current.trace_flags());
        let draft = self.header(PARENT, format!("00-{trace}-{span}-{flags:02x}"));
        match current.trace_state().header() {
            state if state.is_empty() => draft,
            state => draft.header(STATE, state),
        }
    }
}

pub(super) fn set_parent(span: &Span, context: &TraceContext) {
    if let Some(remote) = remote(context) {
        // It fails only if no layer exports the span.
        span.set_parent(Context::new().with_remote_span_context(remote)).ok();
    }
}

pub(super) fn link(span: &Span, contexts: impl Iterator<Item = TraceContext>) {
    let causes = contexts.take(MAX_LINKS).filter_map(|context| remote(&context));
    causes.for_each(|cause| span.add_link(cause));
}

fn remote(TraceContext { parent, state }: &TraceContext) -> Option<SpanContext> {
    let mut parts = parent.split('-').skip(1);
    Some(SpanContext::new(
        TraceId::from_hex(parts.next()?).ok()?,
        SpanId::from_hex(parts.next()?).ok()?,
        TraceFlags::new(u8::from_str_radix(parts.next()?, 16).ok()?),
        true,
        state.as_deref().and_then(|state| state.parse().ok()).unwrap_or_default(),
    ))
}
