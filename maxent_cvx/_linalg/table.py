"""A moment matrix whose rows are the marginals of a table, and which is never built."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, Self

import numpy as np

from .._base import deadline
from .._base.inputs import BLOCK_ENTRIES, EPS, Array, Mask
from . import audit, sweep
from .coded import coded_block
from .dense import Dense
from .margins import Joint, MarginRows, summed
from .operator import ROUNDING, Operator

# Cells to a block, for the rare operations that write entries out: a few MB of them.
_SPAN = 2**15


class Marginals(Operator):
    """Indicator rows that are applied by broadcasting and by sums over axes.

    Ordinary rows among them are held by a second operator, and only they may have a centre.
    """

    # As for sparse rows: products are cheap, and the factor is not.
    most_formed_rows = 400
    shares_sweeps = False

    def __init__(self, parts: Sequence[Any], rest: Operator | None) -> None:
        super().__init__(sum(part.shape[0] for part in parts), parts[0].shape[1])
        ends = np.cumsum([part.shape[0] for part in parts]).tolist()
        self.margins = [
            (slice(end - part.shape[0], end), part)
            for end, part in zip(ends, parts, strict=True)
            if isinstance(part, MarginRows)
        ]
        self.table, self._rest = self.margins[0][1].table, rest
        self._ordinary = np.ones(self.m, dtype=bool)
        for rows, _ in self.margins:
            self._ordinary[rows] = False
        self.movable = self._ordinary.copy()
        # A sum along an axis may add its terms one by one.
        self.rounding = max(ROUNDING, EPS * max(self.table))
        if rest:
            self.movable[self._ordinary] = rest.movable
            self.rounding = max(self.rounding, rest.rounding)

    @property
    def entries(self) -> int:
        return len(self.margins) * self.k + (self._rest.entries if self._rest else 0)

    def centred(self, centre: Array) -> Self:
        other = super().centred(centre)
        other._rest = self._rest and self._rest.centred(centre[self._ordinary])
        return other

    def taking(self, rows: Mask) -> Operator:
        from .sparse import Sparse

        kept = self.to_matrix()[rows]
        return Dense([kept]) if kept.shape[0] * self.k <= BLOCK_ENTRIES else Sparse([kept])

    def to_matrix(self, outcomes: Any = slice(None)) -> Any:
        from scipy import sparse

        block = coded_block([margin.coded(outcomes) for _, margin in self.margins], slice(None))
        if not self._rest:
            return block
        rest = sparse.csc_array(self._rest.to_matrix(outcomes))
        stacked = np.argsort(self._ordinary, kind="stable")
        return sparse.vstack([block, rest], format="csc")[np.argsort(stacked)]

    def exponents(self, log_prior: Array | None, y: Array) -> Array:
        if self._rest:
            return self._plus(self._rest.exponents(log_prior, y[self._ordinary]), -y)
        return self._plus(log_prior, -y)

    def magnitudes(self, y: Array) -> Array:
        rest = self._rest.magnitudes(y[self._ordinary]) if self._rest else None
        return self._plus(rest, np.abs(y))

    def extremes(self, keep: Mask | None) -> tuple[Array, Array]:
        least, greatest = np.empty((2, self.m))
        kept = None if keep is None else keep.reshape(self.table).astype(float)
        for rows, margin in self.margins:
            counts = np.ones(margin.shape[0]) if kept is None else margin.totals(kept)
            least[rows], greatest[rows] = counts == counts.sum(), counts > 0
        if self._rest:
            least[self._ordinary], greatest[self._ordinary] = self._rest.extremes(keep)
        return least, greatest

    def sums(self, weights: Array, order: int = sweep.NONE) -> sweep.Sums:
        deadline.check()
        table, first = weights.reshape(self.table).astype(float, copy=False), np.empty(self.m)
        for rows, margin in self.margins:
            first[rows] = margin.totals(table)
        # An indicator is its own square.
        second = first.copy() if order == sweep.DIAGONAL else None
        if self._rest:
            own = self._rest.sums(weights, sweep.NONE if second is None else order)
            first[self._ordinary] = own.first
            if second is not None:
                second[self._ordinary] = own.second
        if order == sweep.FULL:
            second = self._second(weights, first)
        return sweep.Sums(0.0, first[self.margins[0][0]].sum(), first, second)

    def softmax(
        self, log_prior: Array | None, y: Array, order: int
    ) -> tuple[sweep.Sums, Callable[[], Array]]:
        raw = self.exponents(log_prior, y)
        raw -= (shift := raw.max())
        sums = self.sums(np.exp(raw, out=raw), order)._replace(shift=shift)
        return sums, lambda: np.multiply(raw, 1 / sums.mass, out=raw)

    def scatter_times(self, weights: Array, v: Array, mean: Array) -> Array:
        if v.ndim > 1:
            return super().scatter_times(weights, v, mean)
        return self.matvec(weights * (self.rmatvec(v) - mean @ v))

    def sparse_gram(self, weights: Array, products: int) -> Any:
        # Each ordinary row adds about one product to the cost of forming it.
        if products <= np.count_nonzero(self._ordinary):
            return None
        return _Gram(self, weights, self._ordinary, self._crossed(weights))

    def measure(self, w: Array, y: Array, *, about_mean: bool) -> audit.Measures:
        """This sums and broadcasts by itself, so that a fault in the solver's kernels shows."""
        centre, moments, deviation = np.zeros((3, self.m))
        mass, scores = np.asarray(w.sum()), np.zeros(self.k)
        if self._rest:
            own = self._rest.measure(w, y[self._ordinary], about_mean=about_mean)
            centre[self._ordinary], moments[self._ordinary], deviation[self._ordinary] = own[1:4]
            scores = own.scores
        cells, table, signed = scores.reshape(self.table), w.reshape(self.table), w.min() < 0
        for rows, margin in self.margins:
            moments[rows] = inside = _audited(table, margin.axes)
            if signed:
                inside = _audited(np.abs(table), margin.axes)
            mean = moments[rows] / mass * about_mean
            deviation[rows] = inside * abs(1 - mean) + (inside.sum() - inside) * abs(mean)
            along = np.moveaxis(cells, margin.axes, range(-len(margin.axes), 0))
            along += y[rows].reshape(margin.sizes)
        return audit.Measures(mass, centre, moments, deviation, scores)

    def _plus(self, vector: Array | None, y: Array) -> Array:
        """A new vector: this one, if any, plus the marginals' share of ``A'y``."""
        total, out = 0.0 if vector is None else vector.reshape(self.table), np.empty(self.table)
        for rows, margin in self.margins:
            total = np.add(total, margin.spread(y[rows]), out=out)
        return out.ravel()

    def _crossed(self, weights: Array) -> Array:
        """The ordinary rows of ``A diag(weights) A'``."""
        if not (rest := self._rest):
            return np.empty((0, self.m))
        units = (np.eye(1, rest.m, i)[0] for i in range(rest.m))
        return np.array([self.matvec(weights * rest.rmatvec(unit)) for unit in units])

    def _second(self, weights: Array, first: Array) -> Array:
        """``A diag(weights) A'``, whose blocks are joint marginals."""
        second, table, places = np.diag(first), weights.reshape(self.table), np.arange(self.m)
        for (rows, one), (columns, other) in combinations(self.margins, 2):
            i, j = one.spread(places[rows]), other.spread(places[columns])
            second[i, j] = second[j, i] = summed(table, {*one.axes, *other.axes})
        second[self._ordinary] = crossed = self._crossed(weights)
        second[:, self._ordinary] = crossed.T
        return second

    @property
    def _spans(self) -> list[slice]:
        return [slice(start, start + _SPAN) for start in range(0, self.k, _SPAN)]


class _Gram:
    """``A diag(weights) A'`` by blocks. For two axes, a product is two with the table itself."""

    def __init__(self, A: Marginals, weights: Array, ordinary: Mask, crossed: Array) -> None:
        self._ordinary, self._crossed, self._diagonal = ordinary, crossed, A.matvec(weights)
        self._pairs = [
            (pair, Joint(weights.reshape(A.table), pair[0][1].axes, pair[1][1].axes))
            for pair in combinations(A.margins, 2)
        ]

    def __matmul__(self, v: Array) -> Array:
        total = self._diagonal * v
        for pair, joint in self._pairs:
            for side, (rows, margin) in enumerate(pair):
                columns, other = pair[1 - side]
                total[rows] += margin.gather(joint.onto(side, other.spread(v[columns])))
        if self._crossed.size:
            total += v[self._ordinary] @ self._crossed
            total[self._ordinary] = self._crossed @ v
        return np.asarray(total)


def _audited(table: Array, axes: tuple[int, ...]) -> Array:
    """The verifier's own marginal, flattened."""
    table = np.moveaxis(table, axes, range(-len(axes), 0))
    while table.ndim > len(axes):
        table = table.sum(axis=0)
    return table.ravel()
