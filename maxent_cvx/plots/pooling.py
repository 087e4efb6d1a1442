"""Merge outcomes that are nearly alike, so that a dual function is quick to draw at any k."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.inputs import Array
from .._linalg.dense import Dense
from .._linalg.operator import Operator
from .._model.form import Form
from .._model.objectives.base import Objective

# Up to here, a grid of dual values takes about a second without merging.
_MOST_OUTCOMES = 4000
# The spread of each row's exponent within a cell. The error is about its square over 24.
_CELL = 0.12


def pooled(form: Form, reach: Array) -> tuple[Objective, Operator]:
    """An objective and rows with nearly the form's dual wherever ``|y| <= reach``."""
    objective, rows = form.objective, np.array([form.A.rmatvec(e) for e in np.eye(reach.size)])
    log_q, cells = objective.log_q, np.arange(form.A.k)
    if form.A.k > _MOST_OUTCOMES:
        keys = [*(rows * reach[:, None]), log_q == -np.inf]
        for bound in (objective.region.lower, objective.region.upper):
            # Outcomes merge only if they would meet their bounds together.
            binds = np.isfinite(bound) & (bound != 0)
            keys += [binds * np.sign(bound), np.log(abs(bound), where=binds, out=0.0 * binds)]
            keys[-1] -= np.where(binds, log_q, 0)
        cells = _cells(keys)
    merged = objective.merged(cells)
    shares = np.exp(np.subtract(log_q, merged.log_q[cells], where=log_q > -np.inf, out=0.0 * cells))
    sums = np.array([np.bincount(cells, shares * row) for row in rows])
    return merged, Dense([sums / np.bincount(cells, shares)])


def _cells(keys: list[Any]) -> Any:
    """Number the occupied cells of a grid over the keys, and give each outcome's."""
    cells = np.zeros(keys[0].size, dtype=np.int64)
    for key in keys:
        if (steps := np.round(key / _CELL)).min() < steps.max():
            ranks = np.searchsorted(np.unique(steps), steps)
            codes = cells * (ranks.max() + 1) + ranks
            cells = np.searchsorted(np.unique(codes), codes)
    return cells
