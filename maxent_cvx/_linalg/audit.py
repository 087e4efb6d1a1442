"""The verifier's own kernels on a block of outcomes. A batch of answers runs along a first axis."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._base.inputs import Array
from .._base.threads import product
from .sweep import LARGEST_TEMPORARY, SHORTEST_RUN


class Measures(NamedTuple):
    """The total of w, and with A less ``centre``: ``A w``, the rows' deviations and ``A'y``.

    A row's deviation is the sum of ``|w|`` times the distance of its entries from their mean, or
    from zero if the mass is free.
    """

    mass: Any
    centre: Array
    moments: Array
    deviation: Array
    scores: Array


def added(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    """Merge the results of two blocks."""
    return first[0] + second[0], first[1] + second[1]


def totals(block: Any, w: Array) -> tuple[Any, Any]:
    """The total of w, and ``A w``."""
    return w.sum(axis=-1), _times(block, w) if isinstance(block, np.ndarray) else (block @ w.T).T


def deviations(
    block: Any, w: Array, scores: Array | None, *, y: Array, centre: Array, mean: Array
) -> tuple[Any, Any]:
    """The moments about ``centre`` and the deviations from ``mean``. It fills in ``scores``."""
    if not isinstance(block, np.ndarray):
        assert scores is not None
        if w.ndim > 1:
            members = zip(w, scores, y, centre, mean, strict=True)
            found = [deviations(block, u, s, y=v, centre=c, mean=d) for u, s, v, c, d in members]
            return np.array([one[0] for one in found]), np.array([one[1] for one in found])
        pattern, offset, sizes = (block.indices, block.indptr), mean - centre, np.abs(w)
        if centre.any():
            block = type(block)((block.data - centre[block.indices], *pattern), block.shape)
        scores[:] = y @ block
        # Count every entry as a zero, then correct the stored ones.
        offsets = offset[block.indices]
        stored = type(block)((abs(block.data - offsets) - abs(offsets), *pattern), block.shape)
        return block @ w, np.maximum(stored @ sizes + abs(offset) * sizes.sum(), 0)
    if block.size > LARGEST_TEMPORARY and (n := block.shape[-1]) > SHORTEST_RUN:
        first, second = (
            deviations(
                block[..., half],
                w[..., half],
                scores if scores is None else scores[..., half],
                y=y,
                centre=centre,
                mean=mean,
            )
            for half in (np.s_[: n // 2], np.s_[n // 2 :])
        )
        return added(first, second)
    if w.ndim > 1 and block.ndim == 2:
        assert scores is not None
        return _shared(block - centre[0, :, None], w, scores, y, mean - centre)
    block = block - centre[..., None]
    if scores is not None:
        scores[:] = np.vecmat(y, block) if y.ndim > 1 else np.dot(y, block)
    moments = _times(block, w)
    return moments, _times(np.abs(block, out=block), np.abs(w))


def _shared(block: Array, w: Array, scores: Array, y: Array, mean: Array) -> tuple[Array, Array]:
    """`deviations` for a batch of weights that share a block and are not negative."""
    scores[:], moments, above = y @ block, w @ block.T, np.empty(mean.shape)
    count = max(LARGEST_TEMPORARY // block.size, 1)
    work = np.empty((count, *block.shape))
    for start in range(0, len(w), count):
        run = slice(start, start + count)
        raised = np.maximum(block, mean[run, :, None], out=work[: len(w[run])])
        above[run] = np.matvec(raised, w[run])
    # |a - b| is 2 max(a, b) - a - b, which saves a pass.
    return moments, np.maximum(2 * above - moments - mean * w.sum(axis=1)[:, None], 0)


def _times(block: Array, w: Array) -> Any:
    if w.ndim == 1:
        return product(block, w)
    return w @ block.T if block.ndim == 2 else np.matvec(block, w)
