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
    return w.sum(axis=-1), _times(block, w) if isinstance(block, np.ndarray) else block @ w


def deviations(
    block: Any, w: Array, scores: Array | None, *, y: Array, centre: Array, mean: Array
) -> tuple[Any, Any]:
    """The moments about ``centre`` and the deviations from ``mean``. It fills in ``scores``."""
    if not isinstance(block, np.ndarray):
        assert scores is not None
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
    block = block - centre[..., None]
    if scores is not None:
        scores[:] = np.vecmat(y, block) if y.ndim > 1 else np.dot(y, block)
    moments = _times(block, w)
    return moments, _times(np.abs(block, out=block), np.abs(w))


def _times(block: Array, w: Array) -> Any:
    return np.matvec(block, w) if w.ndim > 1 else product(block, w)
