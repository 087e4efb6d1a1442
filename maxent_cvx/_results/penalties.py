"""What Section IV says about a penalised block."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.inputs import Array
from .._model.distortions import Huber, Norm
from .._model.form import Form
from .._model.penalty import Penalty
from .._verify.verdict import Verdict
from .multipliers import active, misses


class RowSets(NamedTuple):
    """The positions of the rows that are outside their bounds, on one, and strictly inside."""

    violated: NDArray[np.intp]
    tight: NDArray[np.intp]
    slack: NDArray[np.intp]


def row_sets(verdict: Verdict, name: str | None) -> RowSets:
    """Sort the rows of one block, or all rows, as in Theorem 4.7."""
    rows = slice(None) if name is None else verdict.form.block(name).rows
    violated, at_bound = misses(verdict)[rows] != 0, active(verdict)[rows]
    return RowSets(*map(np.flatnonzero, (violated, at_bound & ~violated, ~at_bound)))


def ratio_bound(form: Form) -> float:
    """A bound on ``max(w / q) / min(w / q)`` that holds for every target."""
    norms = []
    for block in form.blocks:
        if block.sigma and isinstance(block.distortion, Norm):
            norms.append((block.rows, block.sigma, block.distortion))
        elif block.sigma and isinstance(block.distortion, Huber):
            norms.append((block.rows, block.sigma * block.distortion.delta, Norm(1)))

    def length(apart: Array) -> Any:
        return sum(sigma * norm.value(apart[..., rows]) for rows, sigma, norm in norms)

    gap = math.inf if form.extras or len(norms) < len(form.blocks) else 0.0
    if norms and not gap:
        gap = form.A.diameter(length, form.objective.support)
    with np.errstate(over="ignore", divide="ignore"):
        return form.objective.ratio_bound(gap)


def equivalent_sigmas(verdict: Verdict) -> dict[str, float]:
    """For each tolerance, the sigma at which a penalty gives the same weights."""
    verdict = verdict.equilibrated()[0]
    penalty, y = Penalty.of(verdict.form), verdict.y
    sigmas = {b.name: tolerance.sigma(y[b.rows]) for b, tolerance in penalty.tolerances.items()}
    if any(block.radius for block in penalty.custom):
        with np.errstate(all="ignore"):
            metric = verdict.row_units**2 / verdict.mass
            found = penalty.prox(y, *penalty.shifted(y, *verdict.room), metric).conic
        sigmas |= {b.name: float(one.sigma) for b, one in found.items() if b.radius}
    return sigmas


def equivalent_sigma(verdict: Verdict, name: str | None) -> float:
    """One of `equivalent_sigmas`: the one named, or the only one."""
    sigmas = equivalent_sigmas(verdict)
    if name is None and len(sigmas) > 1:
        raise ValueError(f"Say which constraint is meant: pass block= one of {list(sigmas)}.")
    block = verdict.form.block(next(iter(sigmas), None) if name is None else name)
    if block.name not in sigmas:
        raise ValueError(
            f"Constraint {block.name!r} is {block.kind}, and only one stated with "
            ".within(distortion, radius) has an equivalent sigma. For a radius of zero, use "
            "exact_threshold()."
        )
    return sigmas[block.name]
