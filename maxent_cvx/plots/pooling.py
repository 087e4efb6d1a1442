"""Merge outcomes that are nearly alike, so that a dual function is quick to draw at any k."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._base.inputs import Array
from .._linalg.operator import Matrix
from .._model.form import Form
from .._model.objectives import BoundedEntropy, Divergence, RelativeEntropy, ReversedEntropy

_MOST_OUTCOMES = 4000
# The spread of each row's exponent within a cell. The error is about its square over 24.
_CELL = 0.12
# Where the source is zero, the dual is exact only in the limit of stiff proximal steps.
_STIFF = 1e8


def pooled(form: Form, reach: Array) -> tuple[Divergence, Matrix]:
    """A divergence and matrix with nearly the form's dual wherever ``|y| <= reach``."""
    divergence: Any = form.divergence
    if isinstance(divergence, ReversedEntropy):
        divergence = replace(divergence, anchor=None, stiffness=_STIFF)
    rows = np.array([form.matrix.scores(axis) for axis in np.eye(reach.size)])
    if form.matrix.k <= _MOST_OUTCOMES:
        return divergence, Matrix([rows])
    kept = slice(None) if divergence.support is None else divergence.support
    rows = rows[:, kept]
    keys = list(rows * reach[:, None])
    if isinstance(divergence, ReversedEntropy):
        empty = divergence.source == 0
        cells = _cells([*keys, empty])
        source = np.bincount(cells, divergence.source)
        merged = replace(divergence, k=source.size, source=source)
        return merged, _centroids(rows, cells, divergence.source + empty)

    log_q, bounds = divergence.log_q[kept], []
    if isinstance(divergence, BoundedEntropy):
        # Outcomes merge only if they would meet their bounds together.
        bounds = [divergence.lower[kept], divergence.upper[kept]]
        for bound in bounds:
            binds = (bound > 0) & (bound < 1)
            keys += [bound > 0, binds * (np.log(np.where(binds, bound, 1)) - log_q)]
    cells = _cells(keys)
    peak = np.full(cells.max() + 1, -np.inf)
    np.maximum.at(peak, cells, log_q)
    mass = np.exp(log_q - peak[cells])
    log_prior, matrix = peak + np.log(np.bincount(cells, mass)), _centroids(rows, cells, mass)
    if not bounds:
        return RelativeEntropy(peak.size, log_prior), matrix
    lower, upper = (np.minimum(np.bincount(cells, bound), 1) for bound in bounds)
    return BoundedEntropy(peak.size, log_prior, lower=lower, upper=upper), matrix


def _cells(keys: list[Any]) -> Any:
    """Number the occupied cells of a grid over the keys, and give each outcome's."""
    cells = np.zeros(keys[0].size, dtype=np.int64)
    for key in keys:
        if (steps := np.round(key / _CELL)).min() < steps.max():
            ranks = np.searchsorted(np.unique(steps), steps)
            codes = cells * (ranks.max() + 1) + ranks
            cells = np.searchsorted(np.unique(codes), codes)
    return cells


def _centroids(rows: Array, cells: Any, mass: Array) -> Matrix:
    sums = np.array([np.bincount(cells, mass * row) for row in rows])
    return Matrix([sums / np.bincount(cells, mass)])
