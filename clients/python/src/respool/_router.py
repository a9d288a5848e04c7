"""Which of a client's databases each stream lives in, and trying again there."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from respool._database import Database, Unanswered
from respool._errors import Error, log

T = TypeVar("T")

_FENCE = "SELECT respool.fence_outdated(%s, %s)"
_SURVEY_EVERY = 0.5
PATIENCE = 30.0
"""How long a call waits for a database that is out of reach, or for a failover, in seconds."""


class _Route(NamedTuple):
    term: int
    has_left: bool
    home: int
    proof: str


class Router:
    """With two databases, each is asked twice a second where its streams live.

    A database's last answer counts while it is down, so an outdated primary is never used again.
    One that answers is fenced.
    """

    def __init__(self, databases: list[Database]) -> None:
        self.databases = databases
        self._lock = threading.Lock()
        self._answers: list[dict[str, _Route]] = [{} for _ in databases]
        self._faults: list[Error | None] = [None for _ in databases]
        self._closed = threading.Event()
        self._surveyors: list[threading.Thread] = []
        try:
            self._meet()
        except BaseException:
            self.close()
            raise

    def _meet(self) -> None:
        for index, database in enumerate(self.databases):
            try:
                if database.is_installed() and self.has_standby:
                    self._survey(index)
            except Error as error:
                if not error.is_transient:
                    raise
                self._faults[index] = error
        if all(self._faults):
            raise next(filter(None, self._faults))
        if self.has_standby:
            # Now, since a program may end before the surveyors have had a turn.
            for index in (0, 1):
                self._fence_outdated(index)

    @property
    def has_standby(self) -> bool:
        return len(self.databases) > 1

    def database_of(self, stream: str) -> Database:
        if not self.has_standby:
            return self.databases[0]
        with self._lock:
            # Threads do not outlive a fork, so this looks each time.
            if not any(thread.is_alive() for thread in self._surveyors):
                self._surveyors = [self._start_surveyor(index) for index in (0, 1)]
            index = self._known(stream)
            if index is None:
                # It may live in one that does not answer.
                silent = [n for n, fault in enumerate(self._faults) if fault]
                index = silent[0] if silent else self._main()
        return self.databases[index]

    def database_for_new(self, stream: str) -> Database:
        """To create a stream, both databases must say that they do not have it."""
        if self.has_standby and self._known(stream) is None:
            for index in (0, 1):
                with suppress(Error):
                    self._survey(index)
            if self._known(stream) is None and any(self._faults):
                raise next(filter(None, self._faults))
        return self.database_of(stream)

    def _known(self, stream: str) -> int | None:
        routes = [answer[stream] for answer in self._answers if stream in answer]
        # Of two that disagree within one term, the first URL wins.
        best = max(routes, key=lambda one: (one.term, one.has_left, -one.home), default=None)
        return best.home if best else None

    def _main(self) -> int:
        """Where new streams go: the first database, until all its streams have left it."""
        homes = {self._known(stream) for answer in self._answers for stream in answer}
        return int(homes == {1})

    def _start_surveyor(self, index: int) -> threading.Thread:
        def keep_surveying() -> None:
            while not self._closed.is_set():
                try:
                    self._survey(index)
                    self._fence_outdated(index)
                except Error as error:
                    log.debug("cannot ask a database for its streams: %s", error)
                self._closed.wait(_SURVEY_EVERY)

        thread = threading.Thread(target=keep_surveying, name="respool-routes", daemon=True)
        thread.start()
        return thread

    def _survey(self, index: int) -> None:
        try:
            rows = self.databases[index].query(
                "SELECT stream, is_here, term, has_left, proof FROM respool.routes()"
            )
        except Error as error:
            if error.code != "not_installed":
                self._faults[index] = error
                raise
            rows = []
        with self._lock:
            before = {stream: self._known(stream) for stream, *_ in rows}
            self._faults[index] = None
            self._answers[index] = {
                stream: _Route(term, has_left, index if is_here else 1 - index, proof)
                for stream, is_here, term, has_left, proof in rows
            }
            has_won = any(
                home == 1 - index and self._known(stream) == index
                for stream, home in before.items()
            )
        if has_won:
            self.databases[1 - index].interrupt()

    def _fence_outdated(self, index: int) -> None:
        """Stops those who know only this database from using a stream that has left it."""
        for stream, own in self._answers[index].items():
            other = self._answers[1 - index].get(stream)
            if other and own.home == index != other.home and other.term > own.term:
                values = [other.proof, self.databases[other.home].label]
                try:
                    self.databases[index].query_alone(_FENCE, values)
                except Error as error:
                    # That takes an operator. This client keeps away from it all the same.
                    log.debug("cannot fence an outdated primary: %s", error)

    def may_pass(self, error: Error) -> bool:
        """Whether waiting may mend it. With two databases, so may a failover."""
        moved = error.code in ("stream_moved", "stream_is_standby")
        return error.is_transient or (moved and self.has_standby)

    def call(self, stream: str, call: Callable[[Database], T], *, can_repeat: bool = True) -> T:
        """Makes `call` where the stream lives, and again while that fails for a passing reason."""
        give_up_at, pause = time.monotonic() + PATIENCE, 0.02
        while True:
            try:
                return call(self.database_of(stream))
            except Error as error:
                if isinstance(error, Unanswered) and not can_repeat:
                    raise Error(
                        "outcome_unknown",
                        error.cause,
                        "Look before you repeat it. Producing again is safe with idempotency keys.",
                    ) from error
                if time.monotonic() > give_up_at or not self.may_pass(error):
                    raise
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 1.0)

    def close(self) -> None:
        self._closed.set()
        for database in self.databases:
            database.close()
