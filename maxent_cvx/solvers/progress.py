"""Read from Newton's iterates whether they are converging, slow or stalled."""

from __future__ import annotations

import math

from .._base.inputs import EPS
from .._linalg.curvature import Factored
from .._model.penalty import Penalty
from .newton import Iterate

# Steps without any gain before giving up.
_STALLED = 25


def dual_value(point: Iterate, terms: Penalty) -> float:
    """The dual objective, leaving out custom blocks. It starts at zero and falls."""
    y, tilt = point.y, point.tilt
    value = tilt.value + tilt.mean @ y + terms.support(y, *point.form.room(tilt.mean))
    if terms.quadratic:
        value += y @ terms.quadratic_times(y) / 2
    return float(value)


class Progress:
    """The record of one descent. ``patience`` is the slow steps between looks for a remedy.

    Attributes
    ----------
    converged : bool
        Whether the moments and the weights have settled.
    stuck : bool
        Whether short steps have stopped shrinking, or damping hides what they should follow.
    troubled : bool
        Whether it is time to look for a proof or a better start.
    idle : int
        The steps since the last gain.
    """

    def __init__(self, terms: Penalty, tol: float, patience: int) -> None:
        self._terms, self._tol, self._patience = terms, tol, patience
        self._least_decrement = self._least_value = math.inf
        self._slow = self._blind = self.idle = 0
        self.stuck = self.converged = self.troubled = False

    @property
    def stalled(self) -> bool:
        return self.idle >= _STALLED

    def note(self, point: Iterate) -> None:
        """Take in the next iterate."""
        decrement, best, tol = point.decrement, self._least_decrement, self._tol
        falling = decrement < 0.4 * best
        value = 0.0 if falling else dual_value(point, self._terms)
        # Toward a tiny probability, each step takes only a constant share off the decrement.
        gaining = decrement < 0.7 * best or value < self._least_value - 1e-10 * (1 + abs(value))
        if isinstance(point.hessian, Factored) and not falling:
            # Past this, the rounding of y alone would fail the certificate.
            gaining &= EPS * max(abs(point.y) * point.hessian.diagonal() ** 0.5) < 10 * tol
        self.idle = 0 if gaining else self.idle + 1
        self._slow += not falling
        self._blind += point.blind
        self._least_decrement = min(best, decrement)
        self._least_value = min(self._least_value, value)
        # The residual is in standard deviations, and the verifier's scale is a little less.
        near = point.residual <= tol * (1e3 if self.idle >= 2 else 0.3)
        self.converged = near and point.undamped and decrement <= 10 * tol
        hidden = point.blind and self._blind > 2 and decrement < 0.1
        self.stuck = hidden or (decrement < 1e-3 and self.idle >= 3)
        due = not falling and (
            self._slow % self._patience == 0 or value < -1 - point.form.divergence.ceiling
        )
        self.troubled = not self.converged and (due or self._blind == 2)
        # Blindness is looked into once.
        self._blind += self.troubled and self._blind == 2
