"""Named runs of the stacked rows, and their bounds."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from .._base.inputs import Array, Mask
from .distortions import FixedDistortion


@dataclass(frozen=True, eq=False)
class Block:
    """A named run of rows: hard, soft (with sigma) or within a tolerance (with radius)."""

    name: str
    rows: slice
    scalar: bool = False
    labels: tuple[Hashable, ...] | None = None
    distortion: FixedDistortion | None = None
    sigma: float | None = None
    radius: float | None = None
    # That of the target, for the marginal of a table.
    shape: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def kind(self) -> str:
        """How strictly it holds, in a few words."""
        if self.distortion is None:
            return "hard"
        if self.sigma:
            return f"{self.distortion!r}, sigma {self.sigma:g}"
        return f"{self.distortion!r} <= {self.radius:g}"

    def label(self, position: int) -> str:
        """The name of one of its rows."""
        if self.scalar:
            return self.name
        if self.labels is None and self.shape:
            return f"{self.name}{list(map(int, np.unravel_index(position, self.shape)))}"
        return f"{self.name}[{position if self.labels is None else self.labels[position]}]"


def rows_of(blocks: Iterable[Block], m: int) -> Mask:
    """Mark the rows of some blocks, among m in all."""
    chosen = np.zeros(m, dtype=bool)
    for block in blocks:
        chosen[block.rows] = True
    return chosen


def outside(low: Array, high: Array) -> Array:
    """How far each moment must move to meet its bounds, given the bounds less the moments."""
    return low if low is high else np.maximum(low, 0) + np.minimum(high, 0)


def binding(y: Array, low: Array, high: Array) -> Array:
    """The bound that goes with each multiplier's sign, or zero if the multiplier is zero."""
    return low if low is high else np.where(y, np.where(y > 0, high, low), 0.0)


def target_text(lo: float, hi: float, digits: int = 6) -> str:
    """One row's bounds, as a reader would write them."""
    low, high = f"{lo:.{digits}g}", f"{hi:.{digits}g}"
    if lo == hi:
        return f"= {low}"
    if np.isinf(lo) or np.isinf(hi):
        return f"<= {high}" if np.isinf(lo) else f">= {low}"
    return f"in [{low}, {high}]"
