"""Deliveries and batches with any flags, to test a handler with no database."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from respool._delivery import Batch, Delivery
from respool._member.call import Call, Origin
from respool._schema import DEFAULT_NAME, Schema

__all__ = ["batch", "delivery", "failures", "has_committed_within"]

T = TypeVar("T")


def delivery(
    payload: T,
    *,
    id: int = 1,
    key: str | None = None,
    headers: Mapping[str, str] | None = None,
    idempotency_key: str | None = None,
    subject: str | None = None,
    version: int | None = None,
    time: datetime | None = None,
    is_tombstone: bool = False,
    attempt: int = 1,
    last_error: str | None = None,
    is_repeat: bool = False,
    effects_allowed: bool = True,
    is_uncertain: bool = False,
    is_effect_only: bool = False,
    is_winding_down: bool = False,
    stream: str = "stream",
    group: str = "group",
) -> Delivery[T]:
    """A first delivery, unless the arguments say otherwise. Its `commit_within` runs no SQL."""
    time = time or datetime.now(UTC)
    message = (id, b"", version, is_tombstone, key, 0, time, headers, idempotency_key, subject)
    flags = (is_repeat, effects_allowed, is_uncertain, is_effect_only)
    row = (*message, None, attempt, *flags, last_error)
    origin = Origin(stream, group, Schema(DEFAULT_NAME), None, is_winding_down)
    return Delivery(row, payload, Call(origin, [row], False, 0.0))


def batch(deliveries: Iterable[Delivery[T]]) -> Batch[T]:
    """A batch of one or more deliveries, whose ids count from 1."""
    given = list(deliveries)
    rows = [(number, *one._row[1:]) for number, one in enumerate(given, 1)]
    call = Call(given[0]._call.origin, rows, True, 0.0)
    pairs = zip(rows, given, strict=True)
    return Batch([Delivery(row, one.payload, call) for row, one in pairs], call)


def failures(batch: Batch[Any]) -> dict[int, BaseException]:
    """What the handler has passed to `fail`, by id."""
    return dict(batch._call.failures)


def has_committed_within(argument: Delivery[Any] | Batch[Any]) -> bool:
    return argument._call.is_pledged
