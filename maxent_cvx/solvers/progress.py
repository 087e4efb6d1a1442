"""Read from Newton's iterates whether they are converging, slow or stalled."""

from __future__ import annotations

import math

from .._base.inputs import EPS
from .damped import Curvature, Damped, dual_value

# Toward a face, each step leaves exp(-1/2) of the decrement. A step that leaves less than the first
# figure is converging, and one that leaves less than the second still gains.
_CONVERGING, _GAINING = 0.4, 0.7
# A fall in the dual's value counts as a gain from this relative size: 10,000 times its rounding.
_VALUE_GAIN = 1e-10
# Slow steps between looks for a Farkas ray. Without a formed Hessian, a look costs a dozen steps.
_PATIENCE = {Curvature.APPLIED: 18, Curvature.FORMED: 6, Curvature.FACTORED: 6}
# Steps without any gain after which only rounding is likely to be left, and after which to give up.
_IDLE, _STALLED = 3, 25
# Below these decrements, steps are full and should shrink fast: always, and unless damping acts.
_QUADRATIC, _LOCAL = 1e-3, 0.1
# In units of tol. The residual is in standard deviations, and the verifier's scale is a little
# less. Once steps are idle the verifier is asked anyway, since it allows for rounding.
_RESIDUAL, _IDLE_RESIDUAL, _DECREMENT = 0.3, 1e3, 10


class Progress:
    """The record of one descent.

    Attributes
    ----------
    converged : bool
        Whether the moments and the weights have settled.
    stagnant : bool
        Whether short steps have stopped shrinking, or damping hides what they should follow.
    slow : bool
        Whether it is time to look for a Farkas ray.
    stalled : bool
        Whether it is time to give up.
    """

    def __init__(self, rule: Damped) -> None:
        self._rule = rule
        self._least_decrement = self._least_value = self._least_mass = math.inf
        self._slow_steps = self._singular_steps = self._idle = 0
        self.converged = self.stagnant = self.slow = self.stalled = False

    def note(self) -> None:
        """Take in the step that the rule has just proposed."""
        rule, best = self._rule, self._least_decrement
        step, mass, tol = rule.state.step, rule.state.tilt.mass, rule.tol
        falling = gaining = step.error < _CONVERGING * best
        if not falling:
            value = dual_value(rule.form, rule.penalty, rule.state.y, rule.state.tilt)
            gaining = (
                step.error < _GAINING * best
                or mass < _GAINING * self._least_mass
                or value < min(self._least_value, 0) - _VALUE_GAIN * (mass + abs(value))
            )
            self._least_value = min(self._least_value, value)
            if rule.kind is Curvature.FACTORED:
                # Past this, the rounding of y alone would fail the certificate.
                blur = EPS * max(abs(rule.state.y) * (rule.hessian.diagonal() / mass) ** 0.5)
                gaining &= blur < _DECREMENT * tol
        self._least_decrement, self._least_mass = min(best, step.error), min(self._least_mass, mass)
        self._idle = 0 if gaining else self._idle + 1
        self._slow_steps += not falling
        self._singular_steps += step.singular

        near = step.residual <= tol * (_IDLE_RESIDUAL if self._idle >= 2 else _RESIDUAL)
        self.converged = near and step.conclusive and step.error <= _DECREMENT * tol
        hidden = step.singular and self._singular_steps > 2 and step.error < _LOCAL
        self.stagnant = hidden or (step.error < _QUADRATIC and self._idle >= _IDLE)
        due = not falling and self._slow_steps % _PATIENCE[rule.kind] == 0
        self.slow = not self.converged and (due or (step.singular and self._singular_steps == 2))
        self.stalled = self._idle >= _STALLED
