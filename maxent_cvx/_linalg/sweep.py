"""Kernels on one block of outcomes, and how their partial results merge.

A block is a float64 array of shape (m, n), dense or sparse. The kernels that only multiply take
anything that supports ``@``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._base.inputs import Array, Mask
from .._base.threads import product


class Sums(NamedTuple):
    """Weighted sums over some outcomes, with every weight divided by ``exp(shift)``."""

    shift: Any
    mass: Any
    first: Array
    second: Any
    shifts: tuple[Any, ...] = ()

    def merge(self, other: Sums) -> Sums:
        """The sums over both sets of outcomes."""
        shift = max(self.shift, other.shift)
        mine, theirs = np.exp(self.shift - shift), np.exp(other.shift - shift)
        return Sums(
            shift,
            mine * self.mass + theirs * other.mass,
            mine * self.first + theirs * other.first,
            None if self.second is None else mine * self.second + theirs * other.second,
            self.shifts + other.shifts,
        )


# How much of the second moments a sweep returns.
NONE, DIAGONAL, FULL = 0, 1, 2
# Stands in for the shift of a block that the prior leaves empty.
_LOWEST = -1e300
# Larger temporaries are given back to the system and faulted in again; shorter rows are slow.
LARGEST_TEMPORARY = 2**16
SHORTEST_RUN = 4096
# The weights of one tile of outcomes, for every member of a batch, fit in a 512 kB cache.
_TILE_ENTRIES, _SHORTEST_TILE = 2**16, 512
# Smaller weights count for nothing in single precision, and their products are slow subnormals.
_LEAST_SINGLE_EXPONENT = -60.0


def tilted(block: Any, log_prior: Any, out: Array | None, *, y: Array, order: int) -> Sums:
    """Sum under the weights ``q * exp(-A'y)``, which are left in ``out``."""
    exponent = exponents(block, log_prior, y=y)
    shift = np.maximum.reduce(exponent, axis=-1, initial=_LOWEST)
    exponent -= shift[..., None]
    weights = np.exp(exponent, out=exponent if out is None else out)
    return Sums(shift, *_moments(block, weights, order), (shift,))


def tilted_many(block: Any, log_prior: Any, *, y: Array, shift: Array, whitening: Any) -> Array:
    """For each row of y, the mass and then the moments of ``q * exp(-A'y - shift)``.

    Given a ``whitening`` (basis, mean), A stands for ``basis' (A - mean)``, the products of pairs
    of its rows follow its rows, and the sums are in single precision.
    """
    m, dtype = y.shape[1], np.dtype("f4" if whitening else "f8")
    total = np.zeros((len(y), (m + 1) * (m + 2) // 2 if whitening else m + 1))
    slopes = np.column_stack([-shift, -y]).astype(dtype)
    width = max(_TILE_ENTRIES // max(total.shape), _SHORTEST_TILE)
    for start in range(0, block.shape[1], width):
        tile = block[:, (span := slice(start, start + width))]
        rows = np.empty((total.shape[1], tile.shape[1]), dtype)
        rows[0] = 1
        if whitening:
            rows[1 : m + 1] = whitening[0].T @ tile - (whitening[1] @ whitening[0])[:, None]
            end = m + 1
            for i in range(1, m + 1):
                np.multiply(rows[i : m + 1], rows[i], out=rows[end : (end := end + m + 1 - i)])
        else:
            rows[1:] = tile if isinstance(tile, np.ndarray) else tile.toarray()
        raw = slopes @ rows[: m + 1]
        if log_prior is not None:
            raw += log_prior[..., span].astype(dtype, copy=False)
        if whitening:
            np.maximum(raw, _LEAST_SINGLE_EXPONENT, out=raw)
        total += np.exp(raw, out=raw) @ rows.T
    return total


def weighted(block: Any, weights: Array, *, order: int) -> Sums:
    """Sum under the given weights."""
    return Sums(0.0, *_moments(block, weights, order))


def exponents(block: Any, log_prior: Any, *, y: Array) -> Array:
    """``log q - A'y``."""
    exponent: Array = -y @ block
    if log_prior is not None:
        exponent += log_prior
    return exponent


def magnitudes(block: Any, *, y: Array) -> Array:
    """``|A|'|y|``, which bounds the rounding in ``A'y``."""
    total: Array = np.abs(y) @ abs(block)
    return total


def scatter_times(block: Any, weights: Array, *, v: Array, level: float) -> Array:
    """``A (weights * (A'v - level))``."""
    scores = v @ block
    scores -= level
    scores *= weights
    return _times(block, scores)


def extremes(block: Any, keep: Mask | None) -> Array:
    """Minus the least, and the greatest, entry of each row: both merge by maximum."""
    if keep is not None:
        block = block[:, keep]
    if block.shape[1] == 0:
        return np.full((2, block.shape[0]), -np.inf)
    least, greatest = block.min(axis=1), block.max(axis=1)
    if not isinstance(block, np.ndarray):
        least, greatest = least.toarray(), greatest.toarray()
    return np.stack([-least, greatest])


def scatter_with(block: Any, weights: Array, *, basis: Array, mean: Array) -> Array:
    """The weighted scatter of the rows with some combinations of them, one to a column."""
    combined = (basis.T @ block - (mean @ basis)[:, None]) * weights
    return np.asarray(block @ combined.T - np.outer(mean, combined.sum(axis=1)))


def triangle(block: Any, weights: Array, *, basis: Array, mean: Array | None) -> Array:
    """The QR factor R of some weighted combinations of the rows.

    Given a ``mean``, a row of ones goes first. Less its first row and column, ``R'R`` is then
    their scatter about their mean, even if the one given is off.
    """
    combined = basis.T @ block
    if mean is not None:
        combined = np.vstack([np.ones(weights.size), combined - (mean @ basis)[:, None]])
    return np.asarray(np.linalg.qr((combined * np.sqrt(weights)).T, mode="r"))


def merge_triangles(first: Array, second: Array) -> Array:
    """The `triangle` of two blocks together."""
    return np.asarray(np.linalg.qr(np.vstack([first, second]), mode="r"))


def _moments(block: Any, weights: Array, order: int) -> tuple[Any, Array, Any]:
    second = None
    dense = isinstance(block, np.ndarray)
    if order == DIAGONAL:
        second = (
            _by_halves(_squares, block, weights)
            if dense
            else _with_entries(block, block.data**2) @ weights
        )
    elif order == FULL and dense:
        second = _by_halves(_scatter, block, np.sqrt(weights))
    elif order == FULL:
        scaled = _with_entries(block, block.data * np.repeat(weights, np.diff(block.indptr)))
        second = (scaled @ block.T).toarray()
    return np.add.reduce(weights, axis=-1), _times(block, weights), second


def _by_halves(kernel: Callable[[Array, Array], Array], block: Array, vector: Array) -> Array:
    """Add up a kernel over runs of outcomes that are short enough for its temporaries."""
    if (n := block.shape[1]) <= 2 * SHORTEST_RUN or block.size <= LARGEST_TEMPORARY:
        return kernel(block, vector)
    halves = np.s_[: n // 2], np.s_[n // 2 :]
    return np.asarray(sum(_by_halves(kernel, block[:, half], vector[half]) for half in halves))


def _squares(block: Array, weights: Array) -> Array:
    return _times(block * block, weights)


def _scatter(block: Array, roots: Array) -> Array:
    """``A diag(roots**2) A'``. A product with its own transpose takes BLAS half the work."""
    rooted = block * roots
    # Unlike ``@``, np.dot lets other threads run.
    return np.asarray(np.dot(rooted, rooted.T))


def _times(block: Any, weights: Array) -> Array:
    result: Array = product(block, weights) if isinstance(block, np.ndarray) else block @ weights
    return result


def _with_entries(block: Any, entries: Array) -> Any:
    return type(block)((entries, block.indices, block.indptr), shape=block.shape)
