"""One time limit for a whole call, however many solves and sweeps it nests."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .errors import OutOfTime

_end: ContextVar[float] = ContextVar("deadline", default=math.inf)


@contextmanager
def limit(seconds: float) -> Iterator[None]:
    """Allow the enclosed work this long, or what is left of an outer limit if that is less."""
    token = _end.set(min(_end.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _end.reset(token)


def remaining() -> float:
    """Seconds left, which is negative once the limit has passed."""
    return _end.get() - time.monotonic()


def check() -> None:
    """Stop if the limit has passed. Whoever catches a `ConvergenceError` calls this next."""
    if remaining() < 0:
        raise OutOfTime(
            "The call reached its time_limit before it had a verified answer. Raise the limit.",
            details={"status": "reached its time_limit"},
        )
