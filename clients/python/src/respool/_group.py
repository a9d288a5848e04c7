"""A consumer group."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Generic, TypeVar, Unpack

from respool._codec import Payloads
from respool._database import Database
from respool._delivery import Batch, Delivery
from respool._member.member import Member
from respool._member.options import Consumed, ConsumeOptions, Options
from respool._member.runners import Runner, Threads
from respool._member.signals import ending_on_signal
from respool._router import Router
from respool._settings import GroupChanges, GroupSettings, as_json

T = TypeVar("T")


@dataclass(frozen=True)
class GroupStatus:
    """A group at one moment."""

    unread: int
    oldest_unread_time: datetime | None
    waiting: int
    """Messages that wait until an earlier one of their key is through, or for newer code."""
    retrying: int
    dead: int
    held: int
    """Messages whose effects may or may not have happened."""
    lost: int
    """Messages that retention removed before the group had read them."""
    halted_shares: int
    awaits_version: int | None
    members: int
    backing_off: int
    """How many members take a dependency to be down."""
    paused: bool
    being_moved: bool


class Group(Generic[T]):
    """It gets every message of its stream at least once, and each key's in order."""

    def __init__(self, router: Router, stream: str, name: str, payloads: Payloads[T]) -> None:
        self._router, self._payloads = router, payloads
        self.stream, self.name = stream, name

    def register(self, **settings: Unpack[GroupSettings]) -> bool:
        """Creates the group unless it exists, and says whether it did. Call it at every start.

        Stored settings win over those given here, except that `effects="one-way"` takes effect.
        """
        create = "SELECT respool.create_group(%s, %s, %s::jsonb)"
        values = [self.stream, self.name, as_json(settings)]
        rows = self._router.call(self.stream, lambda there: there.query_alone(create, values))
        return bool(rows[0][0])

    def configure(self, **changes: Unpack[GroupChanges]) -> None:
        """Changes stored settings. Live members pick them up."""
        change = "SELECT respool.set_group(%s, %s, %s::jsonb)"
        values = [self.stream, self.name, as_json(changes)]
        self._router.call(self.stream, lambda there: there.query_alone(change, values))

    def status(self) -> GroupStatus:
        columns = ", ".join(field.name for field in fields(GroupStatus))

        def ask(database: Database) -> GroupStatus:
            database.query("CALL respool.drain(%s)", [self.stream])
            status = f"SELECT {columns} FROM respool.group_status(%s, %s)"
            return GroupStatus(*database.query(status, [self.stream, self.name])[0])

        return self._router.call(self.stream, ask)

    def consume(
        self, handler: Callable[[Delivery[T]], object], **options: Unpack[ConsumeOptions]
    ) -> Consumed:
        """Joins the group, and calls `handler` for each message, in threads of its own.

        A message is handled if the call returns, and retried if it raises. `GiveUp`, `Delay`,
        `Uncertain` and `Stop` ask for something else. It runs until SIGTERM or SIGINT, unless an
        option ends it sooner, and then lets the calls in hand finish.
        """
        return self._run(Options(options, None), Threads(handler, self._payloads))

    def consume_batches(
        self, size: int, handler: Callable[[Batch[T]], object], **options: Unpack[ConsumeOptions]
    ) -> Consumed:
        """The same with up to `size` messages per call. Calls at once have no key in common."""
        return self._run(Options(options, size), Threads(handler, self._payloads))

    def _run(self, options: Options, runner: Runner) -> Consumed:
        member, signals = self._member(options, runner)
        with signals:
            return member.run()

    def _member(
        self, options: Options, runner: Runner
    ) -> tuple[Member, AbstractContextManager[None]]:
        max_version = self._payloads.max_version
        member = Member(self._router, self.stream, self.name, max_version, options, runner)
        return member, ending_on_signal(member.end) if options.handle_signals else nullcontext()
