"""One time limit for a whole call, however many solves and sweeps it nests."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from ..errors import OutOfTime
from .inputs import positive_number

_end: ContextVar[float] = ContextVar("deadline", default=math.inf)


@contextmanager
def _ending(end: float) -> Iterator[None]:
    token = _end.set(end)
    try:
        yield
    finally:
        _end.reset(token)


def checked_seconds(time_limit: float | None) -> float:
    """A user's ``time_limit``, which is infinite if they gave none."""
    return math.inf if time_limit is None else positive_number(time_limit, "time_limit")


def limit(seconds: float) -> AbstractContextManager[None]:
    """Allow the enclosed work this long, or what is left of an outer limit if that is less."""
    return _ending(min(_end.get(), time.monotonic() + seconds))


def lifted() -> AbstractContextManager[None]:
    """Let a single sweep finish, where stopping would throw away a proof."""
    return _ending(math.inf)


def remaining() -> float:
    """Seconds left, which is negative once the limit has passed."""
    return _end.get() - time.monotonic()


def check(**details: object) -> None:
    """Stop if the limit has passed. Whoever catches a `ConvergenceError` calls this next."""
    if remaining() < 0:
        raise OutOfTime(
            "The call reached its time_limit before it had a verified answer. Raise the limit.",
            details={"iterations": 0, **details, "status": "reached its time_limit"},
        )
