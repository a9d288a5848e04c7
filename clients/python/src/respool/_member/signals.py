"""Ending all of a process's members on SIGTERM or SIGINT."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_ends: list[Callable[[], None]] = []
_previous: dict[int, Any] = {}
_in_main_thread = 0


@contextmanager
def ending_on_signal(end: Callable[[], None]) -> Iterator[None]:
    """Only the main thread can take signals. A member elsewhere ends with the ones there."""
    global _in_main_thread
    is_main = threading.current_thread() is threading.main_thread()
    _ends.append(end)
    if is_main:
        _in_main_thread += 1
        for number in (signal.SIGTERM, signal.SIGINT):
            if number not in _previous and signal.getsignal(number) not in (signal.SIG_IGN, None):
                _previous[number] = signal.signal(number, _on_signal)
    try:
        yield
    finally:
        _ends.remove(end)
        if is_main:
            _in_main_thread -= 1
            if not _in_main_thread:
                _restore()


def _on_signal(number: int, frame: FrameType | None) -> None:
    previous = _previous.get(number)
    # A second signal is for the impatient.
    _restore()
    for end in _ends.copy():
        end()
    if callable(previous) and previous is not signal.default_int_handler:
        previous(number, frame)


def _restore() -> None:
    while _previous:
        number, handler = _previous.popitem()
        if signal.getsignal(number) is _on_signal:
            signal.signal(number, handler)
