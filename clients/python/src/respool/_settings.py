"""Settings, with the names and the spellings of the command line's flags."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal, TypeAlias, TypedDict

Duration: TypeAlias = str | timedelta
"""As in "500ms", "30s" or "7d"."""
Size: TypeAlias = str | int
"""As in 4096, "500MB" or "8MiB"."""


class StreamSettings(TypedDict, total=False):
    shares: int
    queue: bool
    retention: Duration | None
    retention_size: Size | None
    allow_drop_past_committed: bool
    compact: bool
    idempotency_window: Duration
    undo_window: Duration
    max_message_size: Size


class GroupChanges(TypedDict, total=False):
    effects: Literal["repeatable", "one-way"]
    provider_window: Duration | None
    ordering: Literal["key", "none", "strict"]
    max_attempts: int
    backoff: Duration
    max_backoff: Duration
    outage_after: int
    rate_limit: int | None
    lease: Duration


class GroupSettings(GroupChanges, total=False):
    start: str | datetime
    """As in "earliest", "head", "id:101", "back:500" or "10m ago"."""
    subject: str | Sequence[str]
    """One pattern or several, as in "order.>"."""


def as_json(settings: Mapping[str, object]) -> str:
    """The database checks them, and has the defaults."""

    def spell(value: object) -> str:
        if isinstance(value, timedelta):
            return f"{value // timedelta(milliseconds=1)}ms"
        return value.isoformat() if isinstance(value, datetime) else str(value)

    return json.dumps(settings, default=spell)
