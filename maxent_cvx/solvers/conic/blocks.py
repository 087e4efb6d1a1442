"""One block of rows as the textbook states it in CVXPY."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from ..._base.inputs import Array
from ..._model.blocks import Block


@dataclass
class BlockModel:
    """One block in CVXPY. ``sign`` times the dual of ``rows`` is its multiplier."""

    rows: cp.Constraint
    sign: float
    cost: Any = 0.0
    others: list[cp.Constraint] = field(default_factory=list)
    residual: Any = None

    @property
    def multiplier(self) -> Array:
        return self.sign * np.ravel(self.rows.dual_value).astype(np.float64)


def block_model(block: Block, moments: Any, lo: Array, hi: Array) -> BlockModel:
    """State ``lo <= moments - r <= hi`` and penalise the residual r."""
    if block.distortion is None:
        return bounded(moments, lo, hi)
    r = cp.Variable(block.size, name="r")
    model = bounded(moments - r, lo, hi)
    model.residual, distortion = r, cp.sum(block.distortion.expression(r))
    if block.sigma:
        model.cost = block.sigma * distortion
    else:
        model.others.append(distortion <= block.radius)
    return model


def bounded(moments: Any, lo: Array, hi: Array) -> BlockModel:
    """State the bounds so that one constraint's dual carries the whole multiplier."""
    # The moments stay on the left, which fixes the sign of CVXPY's duals.
    equal, has_lower, has_upper = lo == hi, np.isfinite(lo), np.isfinite(hi)
    if equal.all():
        return BlockModel(moments == hi, 1.0)
    if has_upper.all() and not has_lower.any():
        return BlockModel(moments <= hi, 1.0)
    if has_lower.all() and not has_upper.any():
        return BlockModel(moments >= lo, -1.0)
    t = cp.Variable(lo.size, name="t")
    fixed, above, below = map(np.flatnonzero, (equal, has_lower & ~equal, has_upper & ~equal))
    sides = [t[fixed] == hi[fixed]] if fixed.size else []
    sides += [t[above] >= lo[above]] if above.size else []
    sides += [t[below] <= hi[below]] if below.size else []
    return BlockModel(moments - t == 0, 1.0, others=sides)
