"""Solve a family of problems: in lockstep where that works, and then one by one."""

from __future__ import annotations

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._base.watch import Watch
from .._model.family import Family
from .._results.batch import Batch
from .._verify.verdict import Verdict
from ..errors import ConvergenceError, InfeasibleError, OutOfTime
from .lockstep import shared
from .routing import Solve


def solve_many(
    family: Family,
    solve: Solve,
    tol: float | None,
    start: Array | None,
    watch: Watch,
    *,
    keep: bool,
) -> Batch:
    """With a ``tol``, try lockstep first. With ``keep``, errors are kept and not raised."""
    batch, starts = Batch(family), dict[int, Array]()

    def accept(members: Array, verdict: Verdict, steps: Array) -> None:
        batch._accept(members, verdict, steps)
        starts.update((int(members[i]), verdict.y[i]) for i in np.flatnonzero(~verdict.ok))
        watch.advance(int(np.count_nonzero(verdict.ok)))

    if tol is not None:
        y = np.zeros(batch.y.shape) if start is None else np.broadcast_to(start, batch.y.shape)
        try:
            shared.solve(family, y, tol, accept)
        except OutOfTime:
            if not keep:
                raise
    for member in np.flatnonzero(~batch.ok).tolist():
        try:
            deadline.check()
            batch._accept_one(member, solve(family[member], starts.get(member, start)))
        except (InfeasibleError, ConvergenceError, ValueError) as error:
            batch._reject(member, error.with_traceback(None))
            if not keep:
                raise
        watch.advance()
    return batch._closed()
