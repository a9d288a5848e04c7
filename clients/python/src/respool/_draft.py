"""A message on its way into a stream."""

import json
import math
import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, Generic, TypedDict, TypeVar, Unpack

from respool import _trace
from respool._codec import Payloads
from respool._errors import Error
from respool._outcomes import seconds

T = TypeVar("T")

_MAX_BYTES_AT_ONCE = 128 << 20
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Envelope(TypedDict, total=False):
    """All that a message can have besides its payload."""

    key: str | None
    """Messages with one key arrive in order."""
    headers: Mapping[str, str] | None
    idempotency_key: str | None
    """A repeat within the stream's window is dropped."""
    subject: str | None
    delay: float | timedelta | None
    """In seconds, by the database's clock."""
    deliver_at: datetime | None
    replace: bool
    """Whether it replaces the delayed messages with its idempotency key, or else its key."""


class Draft(Generic[T]):
    """One of the messages for `produce_batch`."""

    def __init__(self, payload: T, **envelope: Unpack[Envelope]) -> None:
        if unknown := envelope.keys() - Envelope.__optional_keys__:
            raise TypeError(f"a message cannot have {min(unknown)!r}")
        self.payload = payload
        self.envelope = envelope


class Outgoing:
    """Messages as `respool.produce_batch` takes them."""

    def __init__(self, messages: list[dict[str, Any]]) -> None:
        self.json = json.dumps(messages)
        if len(self.json) > _MAX_BYTES_AT_ONCE:
            cause = "the messages of one call take more than about 90 MiB"
            raise Error("too_large", cause, "Produce fewer at once.")
        self.can_repeat = all(message.get("idempotency_key") for message in messages)


def outgoing(drafts: Iterable[Draft[T] | T], payloads: Payloads[T]) -> Outgoing:
    trace_headers = _trace.current_headers()
    messages = []
    for one in drafts:
        draft = one if isinstance(one, Draft) else Draft(one)
        message = _fields(draft.envelope)
        message["payload_base64"] = b64encode(payloads.encode(draft.payload)).decode()
        if payloads.version:
            message["version"] = payloads.version
        if trace_headers and "traceparent" not in message.get("headers", ()):
            message["headers"] = trace_headers | message.get("headers", {})
        messages.append(message)
    return Outgoing(messages)


def tombstone(key: str) -> Outgoing:
    return Outgoing([_fields({"key": key}) | {"tombstone": True}])


def _fields(envelope: Envelope) -> dict[str, Any]:
    fields: dict[str, Any] = {name: value for name, value in envelope.items() if value is not None}
    for name in fields.keys() & {"key", "idempotency_key", "subject"}:
        _require_text(name, fields[name])
    if "headers" in fields:
        fields["headers"] = dict(fields["headers"])
        for text in (*fields["headers"], *fields["headers"].values()):
            _require_text("a header", text)
    if "delay" in fields:
        if not math.isfinite(seconds(fields["delay"])):
            raise _invalid("the delay is not a number of seconds")
        fields["delay"] = f"{seconds(fields['delay']):.3f} seconds"
    if "deliver_at" in fields:
        if not isinstance(time := fields["deliver_at"], datetime) or time.utcoffset() is None:
            raise _invalid("deliver_at is not a datetime with a time zone")
        fields["deliver_at"] = fields["deliver_at"].isoformat()
    return fields


def _require_text(name: str, value: object) -> None:
    if not isinstance(value, str) or _NOT_TEXT.search(value):
        raise _invalid(f"{name} is not a str, or has a NUL or half a surrogate pair")


def _invalid(cause: str) -> Error:
    return Error("invalid_message", cause, "Mend the message, and produce it again.")
