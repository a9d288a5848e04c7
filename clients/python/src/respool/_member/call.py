"""One call of a handler, and what the handler says during it."""

from collections.abc import Hashable
from dataclasses import dataclass

from respool._database import Row
from respool._delivery import LANE, Batch
from respool._errors import Error, invalid_setting
from respool._message import ID, KEY
from respool._schema import Schema
from respool._transactions import Statement


@dataclass
class Origin:
    """The leased batch that a call's messages are from. One in a test has no id."""

    stream: str
    group: str
    schema: Schema
    batch_id: str | None
    is_winding_down: bool = False


def lane_of(row: Row) -> Hashable:
    """Messages with one lane run one after another. One with no key has a lane of its own."""
    lane: Hashable = row[LANE] if row[LANE] is not None else row[KEY]
    return (row[ID],) if lane is None else lane


class Call:
    __slots__ = (
        "_failed_lanes",
        "failures",
        "has_returned",
        "is_abandoned",
        "is_batch",
        "is_pledged",
        "origin",
        "rows",
        "started_at",
    )

    def __init__(self, origin: Origin, rows: list[Row], is_batch: bool, now: float) -> None:
        self.origin = origin
        self.rows = rows
        self.is_batch = is_batch
        self.started_at = now
        self.failures: dict[int, BaseException] = {}
        self._failed_lanes: dict[Hashable, int] = {}
        # It has put its commit into a transaction of its own.
        self.is_pledged = False
        self.has_returned = False
        # It has timed out, and nobody waits for it any more.
        self.is_abandoned = False

    def fail(self, row: Row, failure: BaseException) -> None:
        if self.is_pledged:
            raise invalid_setting(
                "the batch has been committed within a transaction already",
                "Fail its messages before that.",
            )
        self.failures.setdefault(row[ID], failure)
        failed_id: int = row[ID]
        lane = lane_of(row)
        self._failed_lanes[lane] = min(failed_id, self._failed_lanes.get(lane, failed_id))

    def holds_back(self, row: Row) -> bool:
        return bool(self._failed_lanes and self._failed_lanes.get(lane_of(row), row[ID]) < row[ID])

    def successes(self) -> list[Row]:
        """The messages that succeed if the call does."""
        if not self.failures:
            return self.rows
        return [
            row for row in self.rows if row[ID] not in self.failures and not self.holds_back(row)
        ]

    def pledge(self, caller: object) -> Statement | None:
        """The statement that commits its successes within a transaction."""
        if self.has_returned or self.is_abandoned:
            cause = "the handler of these messages has returned or timed out"
            raise Error("lease_lost", cause, "Roll back. Commit before the handler returns.")
        if self.is_batch and not isinstance(caller, Batch):
            raise invalid_setting(
                "a batch commits as a whole", "Call `commit_within` on the batch."
            )
        self.is_pledged = True
        if self.origin.batch_id is None:
            return None
        sql = "SELECT respool.commit_batch(CAST({} AS uuid), CAST({} AS bigint[]))"
        ids = id_array([row[ID] for row in self.successes()])
        return Statement(self.origin.schema.qualify(sql), (self.origin.batch_id, ids))


def id_array(ids: list[int]) -> str:
    return "{" + ",".join(map(str, ids)) + "}"
