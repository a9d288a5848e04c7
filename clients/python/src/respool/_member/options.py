"""How a member runs, and what it reports at its end."""

import os
import secrets
import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol, TypedDict

from respool._errors import invalid_setting
from respool._outcomes import seconds

MAX_AT_ONCE = 1000
"""The most messages in a batch, and the most calls at once."""


class Flag(Protocol):
    """An `Event` of threading, multiprocessing or asyncio."""

    def is_set(self) -> bool: ...


class ConsumeOptions(TypedDict, total=False):
    concurrency: int
    """Calls at once. Those of one key never overlap. Default: 1, which keeps id order."""
    timeout: float | timedelta
    """After so many seconds, a call has failed with an uncertain effect. Default: 10 minutes."""
    until: Flag | None
    """It ends once this event is set."""
    until_idle: bool
    """It ends once the whole group has nothing unread and nothing to retry."""
    max_messages: int | None
    """It ends after exactly so many successes."""
    name: str | None
    """What operators see in the group's status. Default: the host and the process id."""
    handle_signals: bool
    """Whether SIGTERM and SIGINT end it cleanly. Default: yes."""


class Options:
    def __init__(self, given: ConsumeOptions, batch_size: int | None) -> None:
        if unknown := given.keys() - ConsumeOptions.__optional_keys__:
            raise TypeError(f"a member has no option {min(unknown)!r}")
        self.batch_size = batch_size
        self.concurrency = given.get("concurrency", 1)
        self.timeout = seconds(given.get("timeout", 600))
        self.until = given.get("until")
        self.until_idle = given.get("until_idle", False)
        self.max_messages = given.get("max_messages")
        self.handle_signals = given.get("handle_signals", True)
        # Two members with one name would take each other's batches away.
        label = given.get("name") or f"{socket.gethostname()}:{os.getpid()}"
        self.name = f"{label[:60]}#{secrets.token_hex(4)}"
        if not 1 <= self.concurrency <= MAX_AT_ONCE:
            raise invalid_setting("the concurrency is between 1 and 1,000")
        if batch_size is not None and not 1 <= batch_size <= MAX_AT_ONCE:
            raise invalid_setting("a batch has 1 to 1,000 messages")
        if not self.timeout > 0:
            raise invalid_setting("the timeout is longer than 0")


@dataclass
class Consumed:
    """What a member has done."""

    handled: int = 0
    failed: int = 0
    """Attempts that ended in an error."""
