"""Secant curvature for the outcomes whose weights are held at a bound.

Such an outcome adds nothing to the Hessian, so a step can run far past the point that releases it.
Among many small areas some always do, and a line search or damping then holds back all the rest.
"""

from __future__ import annotations

import numpy as np

from .._base.inputs import Array
from .._linalg.operator import Operator
from .._model.objectives.base import Tilt

# A secant fades by this factor a step. On small areas, 0.7 took up to twice as many steps.
_FADING = 0.3
# Below this decrement few outcomes cross a bound, and the true Hessian converges faster.
_LOCAL = 1e-5


class Secants:
    """What recent full steps did to the held outcomes. It is unused until a step is cut short."""

    def __init__(self) -> None:
        self._slopes: Array | None = None
        self._trial: tuple[Array, Tilt] | None = None

    def tried(self, move: Array, tilt: Tilt) -> None:
        """Note a trial of the line search. The first reaches farthest, and so shows most."""
        if self._trial is None and tilt.rates is not None:
            self._trial = move, tilt

    def taken(self, A: Operator, before: Tilt, length: float, decrement: float) -> None:
        """Learn from the step's first trial."""
        trial, old, self._trial, self._slopes = self._trial, self._slopes, None, None
        if trial is None or decrement < _LOCAL or (old is None and length == 1):
            return
        move, tilt = trial
        change = np.where(before.rates == 0, np.abs(tilt.weights - before.weights), 0)
        # The scores leave out the shift that keeps the total, so a slope needs a limit.
        slopes = np.fmin(change / np.abs(A.rmatvec(move)), np.abs(before.weights))
        slopes = np.maximum(np.where(change > 0, slopes, 0), 0 if old is None else _FADING * old)
        self._slopes = slopes if slopes.any() else None

    def rates(self, tilt: Tilt) -> Array | None:
        """The tilt's rates with secants in place of zeros, or None if there are no secants."""
        if self._slopes is None or tilt.rates is None:
            return None
        return np.where(tilt.rates == 0, self._slopes, tilt.rates)
