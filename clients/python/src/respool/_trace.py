"""W3C trace context in headers, where OpenTelemetry is installed."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec

_HAS_OPENTELEMETRY = bool(find_spec("opentelemetry") and find_spec("opentelemetry.trace"))

if _HAS_OPENTELEMETRY:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator


def current_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    if _HAS_OPENTELEMETRY:
        TraceContextTextMapPropagator().inject(headers)
    return headers


def handling(stream: str, group: str, headers: Mapping[str, str]) -> AbstractContextManager[object]:
    """A span for a handler's call, as a child of the producer's."""
    if not _HAS_OPENTELEMETRY or "traceparent" not in headers:
        return nullcontext()
    return trace.get_tracer("respool").start_as_current_span(
        "handle",
        context=TraceContextTextMapPropagator().extract(headers),
        kind=trace.SpanKind.CONSUMER,
        attributes={"stream": stream, "group": group},
        # An error may quote the payload.
        record_exception=False,
        set_status_on_exception=False,
    )
