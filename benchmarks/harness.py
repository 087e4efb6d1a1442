"""Time whole public calls side by side, and judge every contender's answer the same way."""

from __future__ import annotations

import contextlib
import io
import math
import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

OURS, BASELINE = "maxent_cvx", "plain NumPy Newton"
# A peer whose residual is above this has not done the job, however fast it was.
WRONG = 1e-3
_TOO_SLOW_TO_REPEAT = 20.0


@dataclass(frozen=True)
class Job:
    """One input, and the calls that compete on it.

    Attributes
    ----------
    ours, peers
        Calls that take no arguments and return an answer, such as the weights.
    residual
        An answer's error, free of units, computed without the package under test.
    target
        The speed-up wanted over the fastest peer that succeeds.
    accuracy
        The residual that our answer must reach.
    scaled
        For peers that run on a share of the work, the factor that scales their time up.
    baseline
        A bare loop with no checks. It is timed and shown, but it is not a peer.
    """

    name: str
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    residual: Callable[[Any], float]
    target: float
    accuracy: float = 1e-8
    scaled: Mapping[str, float] = field(default_factory=dict)
    baseline: Callable[[], Any] | None = None


@dataclass
class Entry:
    """One contender's times and residual, or why it has none."""

    name: str
    times: list[float] = field(default_factory=list)
    residual: float = math.nan
    failure: str = ""

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


def race(job: Job, budget: float) -> list[Entry]:
    """Run the contenders in turns, each for about ``budget`` seconds. Ours comes first."""
    calls = {OURS: job.ours, **job.peers} | ({BASELINE: job.baseline} if job.baseline else {})
    entries = [Entry(name) for name in calls]
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        for entry in entries:
            _first_call(entry, calls[entry.name], job)
        # The first call pays for imports, so it counts only if a second would take very long.
        repeated = [e for e in entries if not e.failure and e.times[0] < _TOO_SLOW_TO_REPEAT]
        for entry in repeated:
            entry.times.clear()
        for turn in range(1, 4):
            for entry in repeated:
                # BLAS threads spin after a call, which would slow the next contender.
                time.sleep(budget / 4)
                while not entry.times or sum(entry.times) < budget * turn / 3:
                    entry.times.append(_timed(calls[entry.name])[1])
    for entry in entries:
        entry.times = [seconds * job.scaled.get(entry.name, 1) for seconds in entry.times]
    return entries


def _first_call(entry: Entry, call: Callable[[], Any], job: Job) -> None:
    try:
        answer, seconds = _timed(call)
    except Exception as error:
        entry.failure = type(error).__name__
        return
    entry.times, entry.residual = [seconds], float(job.residual(answer))
    if not entry.residual <= (job.accuracy if entry.name == OURS else WRONG):
        entry.failure = f"residual {entry.residual:.0e}"


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    answer = call()
    return answer, time.perf_counter() - started
