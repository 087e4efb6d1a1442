"""The moment matrix A, as the operations that the solvers and the verifier need from it."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from .._base import deadline
from .._base.inputs import EPS, Array, Mask
from .._base.threads import fold
from . import audit, sweep

T = TypeVar("T")

# The relative error to expect in a moment that is summed pairwise or in short runs.
ROUNDING = 64 * EPS


class Operator(ABC):
    """An m by k matrix less a ``centre``, which is taken from every column.

    Each operation runs a kernel on blocks of outcomes and merges the results in order, so A is
    never copied whole. An implementation supplies the blocks.

    Attributes
    ----------
    rounding : float
        The relative error to expect in a moment.
    movable : bool or ndarray of shape (m,)
        The rows that may be given a centre.
    most_formed_rows : int
        Up to this many rows, forming the Hessian is cheaper than applying it to vectors.
    in_memory : bool
        Whether vectors over the outcomes are NumPy arrays, and not lazy ones.
    shares_sweeps : bool
        Whether `softmax_many`, `exponents` and `measure` take a batch.
    margins : sequence of (slice, MarginRows)
        The rows that are sums of a table over some of its axes, which suit proportional fitting.
    """

    rounding = ROUNDING
    movable: Any = True
    most_formed_rows: int
    in_memory = True
    shares_sweeps = True
    margins: Sequence[tuple[slice, Any]] = ()

    def __init__(self, m: int, k: int) -> None:
        self.m, self.k, self.centre = m, k, np.zeros(m)

    @property
    def entries(self) -> int:
        """The number of entries that one sweep reads."""
        return int(self.m * self.k)

    def centred(self, centre: Array) -> Self:
        """The same rows less ``centre``, which replaces any earlier centre."""
        other = copy.copy(self)
        other.centre = centre
        vars(other).pop("_centred", None)
        return other

    def centred_under(self, weights: Array) -> Self:
        """The same rows, less their weighted means where that is allowed."""
        sums = self.sums(weights)
        return self.centred(self.centre + self.movable * sums.first / (sums.mass or 1.0))

    def scaled(self, factors: Array) -> Operator | None:
        """Each row times its factor, or None if that would take a copy of A."""
        return None

    @abstractmethod
    def taking(self, rows: Mask) -> Operator:
        """Some of the rows."""

    @abstractmethod
    def to_matrix(self, outcomes: Any = slice(None)) -> Any:
        """The columns of some outcomes, as a dense or sparse array."""

    def sample(self, outcomes: Array) -> Operator | None:
        """The columns of a few outcomes, or None if they cost as much to read as all."""
        return None

    def held(self, vector: Any) -> Any:
        """A vector over the outcomes, worked out once if it is lazy."""
        return vector

    def matvec(self, w: Array) -> Array:
        """``A w``."""
        return self.sums(w).first

    def rmatvec(self, y: Array) -> Array:
        """``A'y``: the outcomes' scores."""
        return np.asarray(self.exponents(None, -y))

    def exponents(self, log_prior: Array | None, y: Array) -> Array:
        """``log_prior - A'y``, which is lazy if A is."""
        return self._vector(sweep.exponents, log_prior, y=y)

    def magnitudes(self, y: Array) -> Array:
        """``|A|'|y|`` or a bound on it, which sets the rounding in ``A'y``."""
        return np.asarray(self._vector(sweep.magnitudes, y=y))

    def extremes(self, keep: Mask | None) -> tuple[Array, Array]:
        """The least and greatest entry of each row, over the outcomes kept."""
        negated, greatest = self._reduce(sweep.extremes, np.maximum, keep)
        return -negated, greatest

    def diameter(self, length: Callable[[Array], Any], keep: Mask | None) -> float:
        """A bound on the ``length`` of the difference between any two of the columns kept."""
        least, greatest = self.extremes(keep)
        return float(length(greatest - least))

    def sums(self, weights: Array, order: int = sweep.NONE) -> sweep.Sums:
        """The mass and moments of some weights."""
        return self._reduce(sweep.weighted, sweep.Sums.merge, weights, order=order)

    def softmax(
        self, log_prior: Array | None, y: Array, order: int
    ) -> tuple[sweep.Sums, Callable[[], Array]]:
        """`sums` of ``exp(log_prior - A'y)``, and a call, made once, that normalises them."""
        raw = np.empty(self.k)
        sums = self._reduce(sweep.tilted, sweep.Sums.merge, log_prior, raw, y=y, order=order)

        def normalised() -> Array:
            if len(sums.shifts) == 1:
                return np.divide(raw, sums.mass, out=raw)
            for span, shift in zip(self._spans, sums.shifts, strict=True):
                raw[span] *= math.exp(shift - sums.shift) / sums.mass
            return raw

        return sums, normalised

    def softmax_many(
        self, log_prior: Array | None, y: Array, shift: Array, whitening: Any = None
    ) -> tuple[Array, Array, Array]:
        """For each row of y, the mass, the mean and any second moments: see `sweep.tilted_many`."""
        settings = {"y": y, "shift": shift, "whitening": whitening}
        sums, m = self._reduce(sweep.tilted_many, np.add, log_prior, **settings), y.shape[1]
        first, second = np.triu_indices(m if whitening else 0)
        places = np.empty((m * bool(whitening),) * 2, dtype=np.intp)
        places[first, second] = places[second, first] = m + np.arange(first.size)
        means = sums[:, 1:] / sums[:, :1]
        return sums[:, 0], means[:, :m], means[:, places]

    def scatter_times(self, weights: Array, v: Array, mean: Array) -> Array:
        """The weighted scatter about ``mean``, times a vector or the columns of a matrix."""
        if v.ndim == 1:
            return self._reduce(sweep.scatter_times, np.add, weights, v=v, level=mean @ v)
        return self._reduce(sweep.scatter_with, np.add, weights, basis=v, mean=mean)

    def scatter_root(self, weights: Array, basis: Array, mean: Array | None) -> Array:
        """R for which ``R'R`` is the scatter of ``basis'A``: about its mean, or else zero."""
        settings = {"basis": basis, "mean": mean}
        root = self._reduce(sweep.triangle, sweep.merge_triangles, weights, **settings)
        return root if mean is None else root[1:, 1:]

    def gram_to_factor(self, weights: Array) -> Any:
        """``A diag(weights) A'`` as a SciPy array, or None unless it is worth factoring as one."""
        return None

    def sparse_gram(self, weights: Array, products: int) -> Any:
        """``A diag(weights) A'``, if after so many `scatter_times` it pays to form it, or None."""
        return None

    def measure(self, w: Array, y: Array, *, about_mean: bool) -> audit.Measures:
        """The verifier's reading of an answer, or of a batch. It shares no kernel with a solver."""
        mass, mean, centre = self._centre_of(w, about_mean)
        scores = np.full(w.shape, np.nan)
        settings = {"y": y, "centre": centre, "mean": mean}
        moments, deviation = self._reduce(audit.deviations, audit.added, w, scores, **settings)
        return audit.Measures(mass, centre, moments, deviation, scores)

    def _centre_of(self, w: Array, about_mean: bool) -> tuple[Any, Array, Array]:
        """A first pass, so that no digits are lost to rows that lie far from zero."""
        if not about_mean:
            zeros = np.zeros((*w.shape[:-1], self.m))
            return np.asarray(w.sum(axis=-1)), zeros, zeros
        mass, moments = self._reduce(audit.totals, audit.added, w)
        mean = moments / mass[..., None]
        return mass, mean, np.where(self.movable, self._common(mean), 0.0)

    def _common(self, mean: Array) -> Array:
        """One centre for a whole batch, which can then be read by matrix products."""
        if mean.ndim == 1:
            return mean
        return np.broadcast_to(mean[np.isfinite(mean).all(axis=1).argmax()], mean.shape)

    @property
    @abstractmethod
    def _spans(self) -> list[slice]:
        """The outcomes of each block."""

    def _block(self, span: slice) -> Any:
        return self.to_matrix(span)

    def _reduce(
        self, kernel: Callable[..., T], merge: Callable[..., Any], *vectors: Any, **settings: Any
    ) -> T:
        """Give a kernel each block and the matching slice of each vector, and merge the results."""

        def work(span: slice) -> T:
            deadline.check()
            pieces = (None if vector is None else vector[..., span] for vector in vectors)
            return kernel(self._block(span), *pieces, **settings)

        return fold(work, self._spans, merge)

    def _vector(self, kernel: Callable[..., Array], *vectors: Any, **settings: Any) -> Array:
        """Join a kernel's value for each outcome into a vector of length k, one for each y."""
        result = np.empty((*np.shape(settings.get("y", ()))[:-1], self.k))

        def fill(block: Any, out: Array, *pieces: Any) -> None:
            out[:] = kernel(block, *pieces, **settings)

        self._reduce(fill, lambda *_: None, result, *vectors)
        return result
