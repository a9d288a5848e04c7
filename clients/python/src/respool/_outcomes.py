"""What a handler raises to ask for something other than a retry."""

from datetime import timedelta
from typing import Any

LONGEST_DELAY = timedelta(days=36_000).total_seconds()
_MAX_ERROR_LENGTH = 4096


class GiveUp(Exception):
    """No retry can help: the message is a dead letter at once."""


class Uncertain(Exception):
    """The effect may or may not have happened, as when a provider never answered.

    The message is retried, and is flagged `is_uncertain` until it succeeds.
    """


class Delay(Exception):
    """Not now: deliver the message again after `delay`, in seconds. That is no failure."""

    seconds = 0.0

    def __init__(self, delay: float | timedelta) -> None:
        super().__init__(delay)
        self.seconds = min(max(0.0, seconds(delay)), LONGEST_DELAY)


class Stop(Exception):
    """This member cannot go on. The message stays unhandled, and `consume` returns.

    With `uncertain`, the work was cut short, so that its effect may have happened.
    """

    uncertain = False

    def __init__(self, *, uncertain: bool = False) -> None:
        super().__init__()
        self.uncertain = uncertain


def seconds(length: float | timedelta) -> float:
    return length.total_seconds() if isinstance(length, timedelta) else float(length)


def verdict_of(failure: BaseException) -> dict[str, Any]:
    """What `respool.finish_messages` is told of a message that has not succeeded."""
    match failure:
        case Delay():
            return {"delay": f"{failure.seconds:.3f} seconds"}
        case Stop():
            return {"give_back": True, "uncertain": failure.uncertain}
        case GiveUp():
            return {"error": _storable(text_of(failure)), "give_up": True}
        case Uncertain():
            return {"error": _storable(text_of(failure)), "uncertain": True}
        case _:
            return {"error": _storable(f"{type(failure).__name__}: {text_of(failure)}")}


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # noqa: BLE001 - a user's `__str__` can raise anything
        return "its text cannot be read"


def _storable(text: str) -> str:
    return text[:_MAX_ERROR_LENGTH].replace("\0", "").encode(errors="replace").decode()
