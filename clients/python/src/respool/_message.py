"""A message as it is read."""

from collections.abc import Mapping
from datetime import datetime
from typing import Generic, TypeVar, cast

from respool._codec import Payloads
from respool._database import Row
from respool._errors import Error
from respool._outcomes import text_of

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")

COLUMNS = (
    "id, payload_bytes, version, tombstone, key, share, time, nullif(headers, '{}'), "
    "idempotency_key, subject"
)
ID, BYTES, VERSION, TOMBSTONE, KEY, SHARE, TIME, HEADERS, IDEMPOTENCY_KEY, SUBJECT = range(10)


class Message(Generic[T_co]):
    """One message. It keeps the row that it came in, since most handlers read little of it."""

    __slots__ = ("_row", "payload")

    def __init__(self, row: Row, payload: T_co) -> None:
        self._row = row
        self.payload = payload
        """Decoded. `None` for a tombstone."""

    @property
    def id(self) -> int:
        """Its number in the stream."""
        return cast(int, self._row[ID])

    @property
    def key(self) -> str | None:
        return cast(str | None, self._row[KEY])

    @property
    def share(self) -> int:
        return cast(int, self._row[SHARE])

    @property
    def time(self) -> datetime:
        """When it was produced, but never before the previous message."""
        return cast(datetime, self._row[TIME])

    @property
    def headers(self) -> Mapping[str, str]:
        return self._row[HEADERS] or {}

    @property
    def idempotency_key(self) -> str | None:
        return cast(str | None, self._row[IDEMPOTENCY_KEY])

    @property
    def subject(self) -> str | None:
        return cast(str | None, self._row[SUBJECT])

    @property
    def version(self) -> int | None:
        """The version in which its payload is stored, if its producer stated one."""
        return cast(int | None, self._row[VERSION])

    @property
    def is_tombstone(self) -> bool:
        """Whether it deletes its key's value."""
        return cast(bool, self._row[TOMBSTONE])

    def __repr__(self) -> str:
        # No payload or key, as this ends up in logs.
        return f"<{type(self).__name__} {self.id}>"


def payload_of(row: Row, payloads: Payloads[T]) -> T:
    if row[TOMBSTONE]:
        return cast(T, None)
    try:
        return payloads.decode(row[BYTES], row[VERSION])
    except Exception as error:
        cause = f"message {row[ID]} does not decode: {text_of(error)}"
        raise Error("undecodable", cause, "Read it as bytes, or mend the type.") from error


def read_message(row: Row, payloads: Payloads[T]) -> Message[T]:
    if payloads.max_version and (row[VERSION] or 1) > payloads.max_version:
        cause = f"message {row[ID]} has payload version {row[VERSION]}, which this code lacks"
        raise Error("version_unknown", cause, "Run code that knows it.")
    return Message(row, payload_of(row, payloads))
