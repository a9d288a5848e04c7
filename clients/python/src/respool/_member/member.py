"""A member's own loop. It leases batches, starts slots, reports outcomes and renews the lease.

Handlers never run in its thread, so one that blocks costs no lease. Ordering, retries, outages
and fencing are the database's.
"""

import json
import random
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from respool._database import Database
from respool._delivery import COLUMNS
from respool._errors import Error, log
from respool._member.call import Origin, id_array
from respool._member.leased import START_WITHIN, LeasedBatch, Report
from respool._member.listener import Listener
from respool._member.options import MAX_AT_ONCE, Consumed, Options
from respool._member.runners import Runner
from respool._router import Router

_POLL_EVERY = 0.1
_IDLE_CHECK_EVERY = 0.25
# A batch of quick messages is about this much work. Slower ones are leased as slots come free.
_BATCH_LASTS = 0.1
_SLOW_FROM = 0.02
_RENEW_AT_LEAST_EVERY = 0.5
# How long a member that is ending waits for a database that is out of reach.
_LAST_WAIT = 5.0


@dataclass
class _Open:
    batch: LeasedBatch
    database: Database
    # One whose answer was lost. Sending it again changes nothing.
    unsent: Report | None = None


class Member:
    def __init__(
        self,
        router: Router,
        stream: str,
        group: str,
        max_version: int | None,
        options: Options,
        runner: Runner,
    ) -> None:
        self._router, self._stream, self._group = router, stream, group
        self._max_version, self._options, self._runner = max_version, options, runner
        self._consumed = Consumed()
        # Unlike an Event, it can be used from a signal handler.
        self._news: SimpleQueue[str] = SimpleQueue()
        self._open: list[_Open] = []
        self._free_slots = options.concurrency
        self._is_ending = False
        self._error: BaseException | None = None
        self._lease_at = self._not_before = self._idle_check_at = self._renew_at = 0.0
        self._pause, self._was_woken = 0.0, False
        self._unreachable_since: float | None = None
        # The shortest lease is 300 ms, and the first renewal tells the real one.
        self._renew_every = 0.075
        self._seconds_a_call = _SLOW_FROM
        self._batch_size = options.batch_size

    def end(self) -> None:
        if not self._is_ending:
            self._is_ending = True
            self._news.put("end")

    def end_with(self, error: BaseException) -> None:
        self._error = self._error or error
        self.end()

    def free_slot(self) -> None:
        self._news.put("slot")

    def run(self) -> Consumed:
        listener = Listener(self._router, self._stream, lambda: self._news.put("messages"))
        with closing(listener), closing(self._runner):
            while not (self._is_ending and not self._open):
                try:
                    self._turn()
                    self._unreachable_since = None
                except Error as error:
                    self._take_error(error)
                self._wait()
        # If this fails, the lease runs out instead.
        with suppress(Error):
            self._database().query("CALL respool.leave_group(%s, %s, %s)", self._names())
        if self._error:
            raise self._error
        return self._consumed

    def _database(self) -> Database:
        return self._router.database_of(self._stream)

    def _names(self) -> list[str]:
        return [self._stream, self._group, self._options.name]

    def _turn(self) -> None:
        options = self._options
        for held in self._open:
            self._schedule(held)
        for held in list(self._open):
            self._report(held)
            self._schedule(held)
        if (options.until and options.until.is_set()) or self._quota() + self._in_hand() <= 0:
            self.end()
        if self._may_lease() and time.monotonic() >= max(self._lease_at, self._not_before):
            self._lease()

    def _take_error(self, error: Error) -> None:
        now, may_pass = time.monotonic(), self._router.may_pass(error)
        if self._unreachable_since is None:
            self._unreachable_since = now
            if may_pass:
                log.warning("a member of %s cannot go on for now: %s", self._group, error)
        has_given_up = self._is_ending and now > self._unreachable_since + _LAST_WAIT
        if not may_pass or has_given_up:
            self._error = self._error or error
            self._is_ending = True
        if has_given_up:
            for held in self._open:
                self._lose(held)
        time.sleep(min(0.02 + (now - self._unreachable_since) / 4, self._renew_every))
        self._lease_at = 0.0

    def _wait(self) -> None:
        """Until there is news, or something is due."""
        now = time.monotonic()
        wake_at = now + _POLL_EVERY
        if self._may_lease():
            wake_at = min(wake_at, max(self._lease_at, self._not_before))
        for held in self._open:
            if not held.batch.is_closed:
                wake_at = min(wake_at, held.batch.start_until)
            if held.batch.in_hand and not held.batch.is_lost:
                wake_at = min(wake_at, self._renew_at)
        timeout = 0.0 if self._is_ending and not self._open else max(wake_at - now, 0.0)
        with suppress(Empty):
            while True:
                news = self._news.get(timeout=timeout)
                timeout = 0.0
                self._free_slots += news == "slot"
                self._was_woken |= news == "messages"
                self._lease_at = 0.0

    def _schedule(self, held: _Open) -> None:
        """All that a batch needs of the member but for the database."""
        batch, now = held.batch, time.monotonic()
        if held.database is not self._database():
            self._lose(held)
        for call in batch.time_out(now - self._options.timeout):
            self._free_slots += 1
            self._runner.abandon(call)
        if batch.has_stopped:
            self.end()
        batch.origin.is_winding_down |= self._is_ending

        startable = batch.startable()
        is_idling = self._is_slow() and self._free_slots > 0 and not startable and batch.running
        if not batch.is_closed and (self._is_ending or now >= batch.start_until or is_idling):
            batch.close()
        for _ in range(0 if batch.is_closed else min(startable, self._free_slots)):
            self._free_slots -= 1
            self._runner.start(batch, self)
        if not batch.running and (batch.is_lost or not batch.in_hand) and held in self._open:
            self._open = [other for other in self._open if other is not held]
            self._note_speed(batch)

    def _report(self, held: _Open) -> None:
        batch = held.batch
        if batch.is_lost:
            return
        try:
            held.unsent = held.unsent or batch.take_report()
            if report := held.unsent:
                self._send(held, report)
            now = time.monotonic()
            is_late = START_WITHIN / 4 < now - batch.leased_at < self._options.timeout
            if is_late and batch.awaits_first_call():
                # A busy event loop would never get to it, were it given back each time.
                self._renew(held)
                batch.start_until = now + START_WITHIN
            elif batch.in_hand and now >= self._renew_at:
                self._renew(held)
        except Error as error:
            if self._router.may_pass(error):
                raise
            self._lose(held)
            if error.code not in ("lease_lost", "forked"):
                raise
            log.warning("a member of %s has lost a batch: %s", self._group, error.cause)

    def _send(self, held: _Open, report: Report) -> None:
        [(committed,)] = held.database.query(
            "CALL respool.finish_messages(%s::uuid, %s::bigint[], %s::jsonb)",
            [
                held.batch.origin.batch_id,
                id_array(sorted(report.handled)),
                json.dumps(report.others),
            ],
        )
        committed = set(committed)
        held.unsent = None
        held.batch.resolve(report, committed)
        others = [other for other in report.others if other["id"] not in committed]
        self._consumed.handled += len(report.handled) + len(report.others) - len(others)
        self._consumed.failed += sum("error" in other for other in others)
        self._lease_at = self._not_before = 0.0

    def _renew(self, held: _Open) -> None:
        """All of a member's batches have one lease."""
        origin, sent_at = held.batch.origin, time.monotonic()
        held.database.query("CALL respool.renew_batch(%s::uuid)", [origin.batch_id])
        status = "SELECT wind_down, lease_ms FROM respool.batch_status(%s::uuid)"
        [(wind_down, lease_ms)] = held.database.query(status, [origin.batch_id])
        for other in self._open:
            other.batch.origin.is_winding_down |= wind_down
        self._renew_every = min(lease_ms / 4000, _RENEW_AT_LEAST_EVERY)
        self._renew_at = sent_at + self._renew_every

    def _lose(self, held: _Open) -> None:
        held.batch.close()
        held.batch.is_lost = held.batch.origin.is_winding_down = True

    def _is_slow(self) -> bool:
        return self._options.batch_size is not None or self._seconds_a_call >= _SLOW_FROM

    def _note_speed(self, batch: LeasedBatch) -> None:
        if batch.calls:
            mean = batch.seconds_in_calls / batch.calls
            # Quick to slow down and slow to speed up, since handing messages back costs more.
            self._seconds_a_call = max(mean, min(self._seconds_a_call, 1.0) / 4, 1e-6)
        if self._batch_size and self._options.batch_size:
            doubled = min(self._batch_size * 2, self._options.batch_size)
            self._batch_size = batch.failed_size // 2 if batch.failed_size else doubled

    def _in_hand(self) -> int:
        return sum(held.batch.in_hand for held in self._open if not held.batch.is_lost)

    def _quota(self) -> int:
        """How many more messages it may lease."""
        if self._options.max_messages is None:
            return MAX_AT_ONCE
        return self._options.max_messages - self._consumed.handled - self._in_hand()

    def _may_lease(self) -> bool:
        is_free = self._free_slots > 0 and all(held.batch.is_closed for held in self._open)
        return is_free and not self._is_ending and self._quota() > 0

    def _size(self) -> int:
        size = self._batch_size or self._free_slots
        if not self._is_slow():
            size = int(self._options.concurrency * _BATCH_LASTS / self._seconds_a_call)
        return min(size, self._quota(), MAX_AT_ONCE)

    def _lease(self) -> None:
        database, sent_at = self._database(), time.monotonic()
        keep = [held.batch.origin.batch_id or "" for held in self._open if not held.batch.is_lost]
        [(batch_id,)] = database.query(
            "CALL respool.lease_batch(%s, %s, %s, %s::integer, NULL, %s::integer, %s::uuid[])",
            [*self._names(), self._size(), self._max_version, "{" + ",".join(keep) + "}"],
        )
        was_woken, self._was_woken = self._was_woken, False
        if batch_id is None:
            self._rest(was_woken)
            return
        try:
            messages = f"SELECT {COLUMNS} FROM respool.batch_messages(%s, parse_json => false)"
            rows = database.query(messages, [batch_id])
        except Error as error:
            if error.code == "lease_lost":
                return
            raise
        origin = Origin(self._stream, self._group, database.schema, str(batch_id))
        held = _Open(LeasedBatch(origin, rows, self._options), database)
        if not keep:
            self._renew_at = sent_at + self._renew_every
        self._open.append(held)
        self._pause = 0.0
        # After a freeze, another member may have these messages by now.
        self._report(held)
        self._schedule(held)

    def _rest(self, was_woken: bool) -> None:
        now = time.monotonic()
        self._lease_at = now + _POLL_EVERY * random.uniform(0.8, 1)
        # Each wake-up in vain lengthens the pause, or a message would cost every member a call.
        if was_woken:
            self._pause = min(max(self._pause * 2, 0.001), _POLL_EVERY)
        self._not_before = now + self._pause * random.uniform(0.5, 1)
        if self._options.until_idle and not self._open and now >= self._idle_check_at:
            self._idle_check_at = now + _IDLE_CHECK_EVERY
            [(is_idle,)] = self._database().query(
                "CALL respool.check_idle(%s, %s, %s)", self._names()
            )
            if is_idle:
                self.end()
