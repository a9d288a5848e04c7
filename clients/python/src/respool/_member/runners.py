"""Where handlers run: in threads, or as tasks of an event loop.

A *slot* runs the calls of one batch, one after another, until none can start.
"""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from queue import SimpleQueue
from typing import Any, Protocol

from respool import _trace
from respool._codec import Payloads
from respool._delivery import Batch, Delivery
from respool._errors import Error, invalid_setting
from respool._member.call import Call
from respool._member.leased import LeasedBatch
from respool._message import HEADERS, payload_of
from respool._outcomes import GiveUp, Stop

_MAX_HUNG_THREADS = 1000


class Slots(Protocol):
    """The member, as its runner knows it. Both calls may come from any thread."""

    def free_slot(self) -> None: ...

    def end_with(self, error: BaseException) -> None: ...


class Runner(Protocol):
    def start(self, batch: LeasedBatch, member: Slots) -> None:
        """Runs a slot, and frees it at the end unless its call was abandoned."""

    def abandon(self, call: Call) -> None: ...

    def close(self) -> None: ...


class _Handler:
    def __init__(self, handler: Callable[[Any], object], payloads: Payloads[Any]) -> None:
        self._handler = handler
        self._payloads = payloads

    def _argument(self, call: Call) -> Delivery[Any] | Batch[Any] | None:
        """None if no message decodes. Such a message is dead at once."""
        deliveries = []
        for row in call.rows:
            try:
                payload = payload_of(row, self._payloads)
            except Error as error:
                call.fail(row, GiveUp(error.cause))
                continue
            if not call.is_batch:
                return Delivery(row, payload, call)
            if not call.holds_back(row):
                deliveries.append(Delivery(row, payload, call))
        return Batch(deliveries, call) if deliveries else None


def _span(call: Call) -> AbstractContextManager[object]:
    headers = {} if call.is_batch else call.rows[0][HEADERS] or {}
    return _trace.handling(call.origin.stream, call.origin.group, headers)


class Threads(_Handler):
    """A thread cannot be cancelled, so one that has timed out is left to end by itself."""

    def __init__(self, handler: Callable[[Any], object], payloads: Payloads[Any]) -> None:
        super().__init__(handler, payloads)
        self._slots: SimpleQueue[tuple[LeasedBatch, Slots] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._threads: list[threading.Thread] = []
        self._hung: list[Call] = []
        self._context = contextvars.copy_context()

    def start(self, batch: LeasedBatch, member: Slots) -> None:
        if not self._idle.acquire(blocking=False):
            serve = self._context.copy().run
            thread = threading.Thread(target=serve, args=[self._serve], name="respool", daemon=True)
            thread.start()
            self._threads.append(thread)
        self._slots.put((batch, member))

    def _serve(self) -> None:
        while slot := self._slots.get():
            batch, member = slot
            is_abandoned = False
            while not is_abandoned and (call := batch.take()):
                batch.finish(call, self._run(call, member))
                call.has_returned = True
                is_abandoned = call.is_abandoned
            self._idle.release()
            if not is_abandoned:
                member.free_slot()

    def _run(self, call: Call, member: Slots) -> BaseException | None:
        try:
            argument = self._argument(call)
            if argument is None:
                return None
            if call.rows[0][HEADERS] is None:
                result = self._handler(argument)
            else:
                with _span(call):
                    result = self._handler(argument)
        except Exception as failure:
            return failure
        except BaseException as ending:  # such as SystemExit
            member.end_with(ending)
            return Stop(uncertain=True)
        if result is not None and (inspect.isawaitable(result) or inspect.isgenerator(result)):
            getattr(result, "close", bool)()
            cause = "the handler has returned work that nobody would run"
            member.end_with(invalid_setting(cause, "Use respool.asyncio for an async handler."))
            return Stop()
        return None

    def abandon(self, call: Call) -> None:
        self._hung = [hung for hung in self._hung if not hung.has_returned]
        self._hung.append(call)
        if len(self._hung) > _MAX_HUNG_THREADS:
            cause = "1,000 calls have timed out and not returned"
            raise Error("still_working", cause, "Give the handler's own waits a time limit.")

    def close(self) -> None:
        for _ in self._threads:
            self._slots.put(None)


class Tasks(_Handler):
    """Made in the event loop, and called from the member's thread."""

    def __init__(self, handler: Callable[[Any], object], payloads: Payloads[Any]) -> None:
        super().__init__(handler, payloads)
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._tasks: set[asyncio.Task[None]] = set()
        self._task_of: dict[Call, asyncio.Task[Any] | None] = {}

    def start(self, batch: LeasedBatch, member: Slots) -> None:
        def create() -> None:
            task = self._loop.create_task(self._serve(batch, member), context=self._context.copy())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self._loop.call_soon_threadsafe(create)

    async def _serve(self, batch: LeasedBatch, member: Slots) -> None:
        task = asyncio.current_task()
        while call := batch.take():
            self._task_of[call] = task
            batch.finish(call, await self._run(call, member))
            del self._task_of[call]
            if call.is_abandoned:
                return
        member.free_slot()

    async def _run(self, call: Call, member: Slots) -> BaseException | None:
        try:
            argument = self._argument(call)
            if argument is not None:
                with _span(call):
                    result = self._handler(argument)
                    if inspect.isawaitable(result):
                        await result
        except Exception as failure:
            return failure
        except BaseException as ending:
            task = asyncio.current_task()
            if isinstance(ending, asyncio.CancelledError) and task and not task.cancelling():
                # Something that it awaited was cancelled, which says nothing of this member.
                return ending
            if not call.is_abandoned:
                member.end_with(ending)
            return Stop(uncertain=True)
        return None

    def abandon(self, call: Call) -> None:
        def cancel() -> None:
            if task := self._task_of.get(call):
                task.cancel()

        self._loop.call_soon_threadsafe(cancel)

    def close(self) -> None:
        pass
