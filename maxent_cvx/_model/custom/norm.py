"""The dual of a user's distortion, where it scales like a norm."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from ..._base.inputs import Array
from ..distortions import Distortion
from .penalty import support

# Rays to try, their ends (a power of two, which scales exactly), and the default tol on slopes.
_RANDOM_RAYS, _FAR, _SAME_SLOPE = 8, 2.0**40, 1e-9


@dataclass(frozen=True)
class CustomNorm:
    """A distortion with ``D(t r) = t D(r)`` for t > 0 that is zero only at zero.

    It need not be symmetric. Its dual is the greatest ``y @ r`` over ``D(r) <= 1``.
    """

    distortion: Distortion
    size: int
    row_weights = 1.0

    def dual_norm(self, y: Array) -> float:
        """The dual, at some numbers."""
        return support(self.distortion, 1.0, y)

    def dual_expression(self, y: Any) -> Any:
        """The dual, as a CVXPY expression."""
        r = cp.Variable(self.size)
        return cp.suppfunc(r, [self.distortion.expression(r) <= 1])(y)


def custom_norm(distortion: Distortion, size: int) -> CustomNorm | None:
    """The distortion as a norm, if it behaves as one along the axes and some random rays."""
    axes = np.eye(size)
    for r in np.vstack([axes, -axes, np.random.default_rng(0).normal(size=(_RANDOM_RAYS, size))]):
        with np.errstate(all="ignore"):
            slopes = [distortion.value(t * r) / t for t in (1 / _FAR, _FAR)]
        # A convex function with the same slope at both ends of a ray is linear between them.
        if not (0 < slopes[0] < np.inf and abs(slopes[1] / slopes[0] - 1) <= _SAME_SLOPE):
            return None
    norm = CustomNorm(distortion, size)
    # These directions span the space with positive weights, so they bound the whole unit ball.
    return norm if all(norm.dual_norm(y) < np.inf for y in (*axes, -axes.sum(axis=0))) else None
