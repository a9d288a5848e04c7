"""A leased batch: which of its messages may start, and what has become of the others."""

import threading
import time
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from respool._database import Row
from respool._delivery import ATTEMPT
from respool._member.call import Call, Origin, lane_of
from respool._member.options import Options
from respool._message import ID
from respool._outcomes import Delay, Stop, Uncertain, verdict_of

START_WITHIN = 0.2
"""What has not started by then is given back, so that no message waits long for a slow one."""


@dataclass
class Report:
    """What the database has yet to be told."""

    handled: list[int] = field(default_factory=list)
    others: list[dict[str, Any]] = field(default_factory=list)
    # Each is among the others as a failure, which counts unless its transaction has committed.
    pledged: list[Call] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.handled or self.others)


class LeasedBatch:
    """Handlers' threads take and finish calls, and the member's own does all else."""

    def __init__(self, origin: Origin, rows: list[Row], options: Options) -> None:
        self.origin = origin
        self.leased_at = time.monotonic()
        self.start_until = self.leased_at + START_WITHIN
        self.is_closed = False
        # Its lease is gone, so nothing can be reported.
        self.is_lost = False
        self.has_stopped = False
        # The size of a call that failed as a whole.
        self.failed_size: int | None = None
        self.calls, self.seconds_in_calls = 0, 0.0
        self.running: set[Call] = set()
        self._is_batch = options.batch_size is not None
        self._lock = threading.Lock()
        self._report = Report()
        self._unresolved = 0
        self._blocked: set[Hashable] = set()
        self._ready: deque[list[Row]] = deque()
        self._behind: dict[Hashable, deque[list[Row]]] = {}
        self._is_in_sequence = self._is_batch or options.concurrency == 1
        if self._is_batch:
            self._ready.extend(_batch_calls(rows))
        elif self._is_in_sequence:
            self._ready.extend([row] for row in rows)
        else:
            for row in rows:
                lane = lane_of(row)
                if lane in self._behind:
                    self._behind[lane].append([row])
                else:
                    self._behind[lane] = deque()
                    self._ready.append([row])
        # The messages that are neither reported nor given back.
        self.in_hand = len(rows)

    def startable(self) -> int:
        """How many more calls could start side by side."""
        with self._lock:
            if self._is_in_sequence:
                return int(bool(self._ready) and not self.running and not self._unresolved)
            return len(self._ready)

    def awaits_first_call(self) -> bool:
        with self._lock:
            return not (self.calls or self.running or self.is_closed)

    def take(self) -> Call | None:
        with self._lock:
            now = time.monotonic()
            if self._is_in_sequence and (self.running or self._unresolved):
                return None
            while self._ready and now < self.start_until and not self.has_stopped:
                rows = self._ready.popleft()
                if self._blocked:
                    self._give_back([row for row in rows if lane_of(row) in self._blocked])
                    rows = [row for row in rows if lane_of(row) not in self._blocked]
                if rows:
                    call = Call(self.origin, rows, self._is_batch, now)
                    self.running.add(call)
                    return call
            return None

    def finish(self, call: Call, failure: BaseException | None) -> None:
        with self._lock:
            if call.is_abandoned:
                return
            call.has_returned = True
            self._conclude(call, failure)

    def time_out(self, started_before: float) -> list[Call]:
        """Fails the calls that have run for too long, and returns them."""
        with self._lock:
            late = [call for call in self.running if call.started_at < started_before]
            for call in late:
                call.is_abandoned = True
                self._conclude(call, Uncertain("the handler timed out"))
            return late

    def _conclude(self, call: Call, failure: BaseException | None) -> None:
        self.running.remove(call)
        self.calls += 1
        self.seconds_in_calls += time.monotonic() - call.started_at
        if failure is None and not call.failures and not call.is_pledged:
            for row in call.rows:
                self._report.handled.append(row[ID])
            if self._behind:
                self._go_on(call.rows[0])
            return

        successes = call.successes()
        for row in call.rows:
            if call.holds_back(row):
                self._note(row, Stop(uncertain=True), by_handler=False)
            elif row[ID] in call.failures:
                self._note(row, call.failures[row[ID]])
        if call.is_pledged and successes:
            self._unresolved += 1
            self._report.pledged.append(call)
            failure = failure or Uncertain("the handler's transaction did not commit")
        if failure is None:
            self._report.handled.extend(row[ID] for row in successes)
        elif len(successes) == 1 or isinstance(failure, Delay | Stop):
            is_many = len(call.rows) > 1
            for row in successes:
                self._note(row, failure, blocks=not call.is_pledged, is_one_of_many=is_many)
        elif successes:
            # Nobody knows which is at fault until it runs alone, nor how far the batch got.
            self.failed_size = None if call.is_pledged else len(successes)
            for row in successes:
                self._note(row, Stop(uncertain=True), by_handler=False, blocks=not call.is_pledged)

    def _note(
        self,
        row: Row,
        failure: BaseException,
        *,
        by_handler: bool = True,
        blocks: bool = True,
        is_one_of_many: bool = False,
    ) -> None:
        self.has_stopped |= by_handler and isinstance(failure, Stop)
        verdict = {"id": row[ID], **verdict_of(failure)}
        # Nobody knows how far a batch got.
        self._report.others.append(verdict | {"uncertain": True} if is_one_of_many else verdict)
        if blocks:
            self._block(row)

    def _block(self, row: Row) -> None:
        """The database decides when the rest of the lane may run."""
        lane = lane_of(row)
        self._blocked.add(lane)
        for rows in self._behind.pop(lane, ()):
            self._give_back(rows)

    def _go_on(self, row: Row) -> None:
        if followers := self._behind.get(lane_of(row)):
            self._ready.appendleft(followers.popleft())

    def _give_back(self, rows: list[Row]) -> None:
        self._report.others.extend({"id": row[ID], "give_back": True} for row in rows)

    def close(self) -> None:
        """Gives back all that has not started."""
        with self._lock:
            self.is_closed = True
            for calls in (self._ready, *self._behind.values()):
                for rows in calls:
                    self._give_back(rows)
                calls.clear()

    def take_report(self) -> Report | None:
        """One that is due. While more can start, only a pledge cannot wait."""
        with self._lock:
            is_done = not (self.running or self._ready or any(self._behind.values()))
            if not self._report or not (self.is_closed or is_done or self._report.pledged):
                return None
            report, self._report = self._report, Report()
            return report

    def resolve(self, report: Report, committed: set[int]) -> None:
        """Takes in which messages the handlers' own transactions have committed."""
        with self._lock:
            self.in_hand -= len(report.handled) + len(report.others)
            self._unresolved -= len(report.pledged)
            for call in report.pledged:
                successes = call.successes()
                if successes[0][ID] in committed:
                    self._go_on(successes[0])
                    continue
                self.failed_size = len(successes) if len(successes) > 1 else self.failed_size
                for row in successes:
                    self._block(row)


def _batch_calls(rows: list[Row]) -> list[list[Row]]:
    """A message that has failed before runs alone, so that it brings no others down again."""
    calls: list[list[Row]] = []
    for row in rows:
        if calls and row[ATTEMPT] == 1 and calls[-1][-1][ATTEMPT] == 1:
            calls[-1].append(row)
        else:
            calls.append([row])
    return calls
