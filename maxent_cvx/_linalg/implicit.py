"""A moment matrix of which some rows are known only by their products with vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._base import deadline
from .._base.inputs import BLOCK_ENTRIES, Array, Mask
from . import audit, sweep
from .operator import Operator

# Random vectors that estimate the rows' variances, each to about sqrt(2 / this) of its size.
_PROBES = 32


@dataclass(frozen=True, eq=False)
class _Products:
    """The ``kept`` rows of some stacked parts, less a centre, on either side of ``@``."""

    parts: Sequence[Any]
    kept: Mask
    centre: Array

    __array_ufunc__ = None

    def __matmul__(self, w: Array) -> Array:
        moments = np.concatenate([part @ w for part in self.parts])[self.kept]
        return np.asarray(moments - np.multiply.outer(self.centre, w.sum(axis=0)))

    def __rmatmul__(self, y: Array) -> Array:
        padded = np.zeros((self.kept.size, *y.shape[:-1]))
        padded[self.kept] = y.T
        pieces = np.split(padded, np.cumsum([part.shape[0] for part in self.parts[:-1]], dtype=int))
        scores = sum(part.T @ piece for part, piece in zip(self.parts, pieces, strict=True))
        return np.asarray(scores - y @ self.centre).T


class Implicit(Operator):
    """SciPy LinearOperators, with any dense or sparse rows beside them.

    Whatever needs single entries reads a few rows at a time, at one product for each row.
    """

    # An exact Hessian takes two products for each row, and an inexact step about twice `_PROBES`.
    most_formed_rows = 2 * _PROBES
    shares_sweeps = False

    def __init__(self, parts: Sequence[Any], kept: Mask | None = None) -> None:
        self._parts = parts
        self._kept = np.ones(sum(part.shape[0] for part in parts), bool) if kept is None else kept
        super().__init__(int(self._kept.sum()), parts[0].shape[1])

    def taking(self, rows: Mask) -> Operator:
        kept = self._kept.copy()
        kept[self._kept] = rows
        return Implicit(self._parts, kept).centred(self.centre[rows])

    def to_matrix(self, outcomes: Any = slice(None)) -> Array:
        return np.vstack([rows[:, outcomes] for _, rows in self._rows()])

    def extremes(self, keep: Mask | None) -> tuple[Array, Array]:
        negated, greatest = np.hstack([sweep.extremes(rows, keep) for _, rows in self._rows()])
        return -negated, greatest

    def magnitudes(self, y: Array) -> Array:
        # A fast transform spreads the rounding of its largest entries over all the outcomes.
        return np.full(self.k, np.abs(y) @ self._largest)

    @cached_property
    def _largest(self) -> Array:
        return np.asarray(np.abs(self.centred(0 * self.centre).extremes(None)).max(axis=0))

    def sums(self, weights: Array, order: int = sweep.NONE) -> sweep.Sums:
        sums = super().sums(weights)
        return sums._replace(second=self._second(weights, sums, order)) if order else sums

    def softmax(
        self, log_prior: Array | None, y: Array, order: int
    ) -> tuple[sweep.Sums, Callable[[], Array]]:
        sums, normalised = super().softmax(log_prior, y, sweep.NONE)
        weights = normalised()
        second = self._second(weights * sums.mass, sums, order) if order else None
        return sums._replace(second=second), lambda: weights

    def measure(self, w: Array, y: Array, *, about_mean: bool) -> audit.Measures:
        mass, _, centre = self._centre_of(w, about_mean)
        scores, own, found = np.zeros(self.k), np.empty(self.k), np.empty((2, self.m))
        for run, rows in self._rows():
            settings = {"y": y[run], "centre": centre[run], "mean": centre[run]}
            found[:, run] = audit.deviations(rows, w, own, **settings)
            scores += own
        return audit.Measures(mass, centre, found[0], found[1], scores)

    def _second(self, weights: Array, sums: sweep.Sums, order: int) -> Array:
        block = self._block(slice(None))
        if order == sweep.FULL:
            second = np.hstack([block @ (rows * weights).T for _, rows in self._rows()])
            return np.asarray(second + second.T) / 2
        if self.m <= _PROBES:
            return np.concatenate([rows**2 @ weights for _, rows in self._rows()])
        # The diagonal only preconditions and damps the steps, so an estimate will do.
        rng, roots, mass = np.random.default_rng(0), np.sqrt(weights), sums.mass or 1.0
        probes = (roots * rng.normal(size=self.k) for _ in range(_PROBES))
        squares = sum((block @ (z - weights * (z.sum() / mass))) ** 2 for z in probes)
        return np.asarray(squares / _PROBES + sums.first**2 / mass)

    def _rows(self) -> Iterator[tuple[slice, Array]]:
        count, block = max(BLOCK_ENTRIES // max(self.k, self.m), 1), self._block(slice(None))
        for start in range(0, self.m, count):
            deadline.check()
            axes = np.eye(min(count, self.m - start), self.m, start)
            yield slice(start, start + count), axes @ block

    @property
    def _spans(self) -> list[slice]:
        return [slice(0, self.k)]

    def _block(self, span: slice) -> _Products:
        return _Products(self._parts, self._kept, self.centre)
