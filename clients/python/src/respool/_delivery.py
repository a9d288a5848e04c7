"""What a handler is given."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, overload

from respool import _message, _transactions
from respool._database import Row
from respool._message import Message
from respool._transactions import Transaction

if TYPE_CHECKING:
    from respool._member.call import Call

T_co = TypeVar("T_co", covariant=True)

COLUMNS = f"{_message.COLUMNS}, lane, attempt, repeat, effects, uncertain, effect_only, last_error"
LANE, ATTEMPT, REPEAT, EFFECTS, UNCERTAIN, EFFECT_ONLY, LAST_ERROR = range(10, 17)


class _InCall:
    """What a delivery and a batch have in common."""

    __slots__ = ()
    _call: "Call"

    @property
    def stream(self) -> str:
        return self._call.origin.stream

    @property
    def group(self) -> str:
        return self._call.origin.group

    @property
    def is_winding_down(self) -> bool:
        """Whether somebody waits for this call to return, or its work is in vain.

        The member is ending or has lost its lease, the call has timed out, or the group is paused
        or being moved. A long job can then save its state and raise `Delay(0)`.
        """
        return self._call.is_abandoned or self._call.origin.is_winding_down

    def commit_within(self, transaction: Transaction) -> None:
        """Counts as handled if and only if your transaction commits, whatever the handler does.

        Commit it before the handler returns. If the member has lost its lease, that fails.
        """
        if statement := self._call.pledge(self):
            _transactions.run(transaction, statement)

    async def acommit_within(self, transaction: Transaction) -> None:
        """`commit_within`, for a connection or a session of asyncio."""
        if statement := self._call.pledge(self):
            await _transactions.run_async(transaction, statement)


class Delivery(Message[T_co], _InCall):
    """A message, with what the group knows of it."""

    __slots__ = ("_call",)

    def __init__(self, row: Row, payload: T_co, call: "Call") -> None:
        self._row = row
        self.payload = payload
        self._call = call

    @property
    def attempt(self) -> int:
        """1, plus the failures that count so far."""
        return cast(int, self._row[ATTEMPT])

    @property
    def last_error(self) -> str | None:
        return cast(str | None, self._row[LAST_ERROR])

    @property
    def is_repeat(self) -> bool:
        """The group has handled it before, and a move or a release brought it back."""
        return cast(bool, self._row[REPEAT])

    @property
    def effects_allowed(self) -> bool:
        """If not, leave out what cannot be taken back, such as a mail or a payment."""
        return cast(bool, self._row[EFFECTS])

    @property
    def is_uncertain(self) -> bool:
        """A handler may have run on it, and no commit shows that."""
        return cast(bool, self._row[UNCERTAIN])

    @property
    def is_effect_only(self) -> bool:
        """It was held and has been released. Its rows are written, and only its effect is owed."""
        return cast(bool, self._row[EFFECT_ONLY])


class Batch(Sequence[Delivery[T_co]], _InCall, Generic[T_co]):
    """Deliveries in id order. If the handler raises, all of them have failed."""

    def __init__(self, deliveries: list[Delivery[T_co]], call: "Call") -> None:
        self._deliveries = deliveries
        self._call = call

    def fail(self, delivery: Delivery[Any], failure: Exception) -> None:
        """Fails one message, as if its own handler had raised `failure`."""
        self._call.fail(delivery._row, failure)

    def is_held_back(self, delivery: Delivery[Any]) -> bool:
        """Whether an earlier message of its key has failed. Leave it out, as it comes again."""
        return self._call.holds_back(delivery._row)

    def __len__(self) -> int:
        return len(self._deliveries)

    def __iter__(self) -> Iterator[Delivery[T_co]]:
        return iter(self._deliveries)

    @overload
    def __getitem__(self, index: int) -> Delivery[T_co]: ...

    @overload
    def __getitem__(self, index: slice) -> list[Delivery[T_co]]: ...

    def __getitem__(self, index: int | slice) -> Delivery[T_co] | list[Delivery[T_co]]:
        return self._deliveries[index]
