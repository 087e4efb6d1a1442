"""The step rule for one problem: proximal Newton with Levenberg-Marquardt damping."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from .._base.inputs import TINY, Array, Mask
from .._linalg import curvature, rowspace, sweep
from .._linalg.operator import ROUNDING
from .._model.blocks import outside
from .._model.form import Form
from .._model.objectives.base import Tilt
from .._model.penalty import Penalty
from .newton import State, Step
from .secants import Secants
from .subproblem import minimise_model

# Damping is a share of each row's second moment. The least covers a formed Hessian's rounding.
LEAST_DAMPING, _MOST_DAMPING = 1e-12, 1e3
# A factored Hessian needs none for that. This share of the residual keeps y below its inverse,
# past which the rounding of y would blur the weights.
_DAMPING_BY_RESIDUAL = 1e-8
# With this, a step of 1e-8 leaves a gradient of at most one rounding.
_NO_DAMPING = 1e-15
# Damping rises after a step length below the first, and falls by the second after a full step.
_SHORT_STEP, _DAMPING_DECAY = 0.1, 0.01
# Damping sets a step's length if it supplies this share of the curvature along it. It counts as
# the least damping up to the second factor.
_DAMPED_SHARE, _NEAR_LEAST = 0.1, 1e3
# This many times a row's own curvature makes the least damping a millionth of it.
_OWN_CURVATURE = 1e-6 / LEAST_DAMPING
# A step may raise the Bregman distance by at most this many nats beyond as many times the model's.
_MOST_ALLOWANCE = 10.0
# On skewed rows, a first step with a decrement in this range passes the line search but collapses
# the weights, so it is cut to the last figure. Found by trial; it saves a quarter on LaLonde.
_OVERSHOOTS, _FIRST_DECREMENT = (2, 8), 1.5
# Past this ratio of squared mean to variance, a row is centred again to save three digits. Each
# centring gains about eight, so this many cover the range of a float.
_OFF_CENTRE, _MOST_CENTRINGS = 400.0, 20
# The relative error of the dual's value: some fifty roundings. Above the second figure, a failed
# trial is not worth the sweep that would size that error better.
_VALUE_ROUNDING, _BEYOND_ROUNDING = 1e-14, 1e-3
# Inexact steps follow Eisenstat and Walker's forcing terms, within this range. Exact ones are
# solved to the last figure.
_LOOSEST, _TIGHTEST, _EXACT = 0.1, 1e-4, 1e-6
# Products cannot show that no rows are nearly dependent. So without a formed Hessian the gradient
# must fall to this share of tol, which even such rows could not magnify into a wrong answer.
_HIDDEN_CONDITION = 1e-5
# An old Hessian is trusted up to this decrement, where it is off by about as much, and while its
# steps shrink by the second figure. Its steps are planned down to a third of the default tol.
_TRUSTED, _SLOWEST_RATE, _GOAL = 0.2, 0.3, 3e-10
# Near the solution a decrement d falls to about this times d**2: typically, and at worst.
_TYPICAL_CONSTANT, _WORST_CONSTANT = 0.5, 2.0


class Curvature(Enum):
    """How the Hessian is held. Each sees more nearly dependent rows than the last, at more cost."""

    APPLIED = "applied to vectors"
    FORMED = "formed"
    FACTORED = "factored"


class Start(NamedTuple):
    """Where to begin. A sample of the outcomes may lend its ``hessian`` and ``second`` moments."""

    form: Form
    y: Array
    hessian: Array | None = None
    second: Array | None = None


@dataclass(slots=True, kw_only=True)
class DampedStep(Step):
    """Its ``error`` is the Newton decrement: about the l2 error in ``w / sqrt(w)``.

    Attributes
    ----------
    residual : float
        The largest change that the step makes to a moment, in standard deviations.
    singular : bool
        Whether the least damping, and not curvature, set the step's length.
    solved : bool
        Whether the step is the minimiser of its model.
    conclusive : bool
        Whether a short step shows that w is near the solution. Then any gradient that the damping
        or an inexact solve could hide is at the level of rounding.
    """

    residual: float = 0.0
    singular: bool = False
    solved: bool = True
    conclusive: bool = True


class Damped:
    """The `Dual` and the `StepRule` of one problem. ``form`` is centred anew as w moves."""

    def __init__(self, start: Start, penalty: Penalty, kind: Curvature, tol: float) -> None:
        self.form, self.penalty, self.kind, self.tol = start.form, penalty, kind, tol
        self.hessian: Any = start.hessian
        self._second: Any = start.second
        self._order = sweep.FULL if kind is Curvature.FORMED else sweep.DIAGONAL
        self._cost = _hessian_cost(self.form, penalty) if kind is Curvature.FORMED else None
        self._damping = self._least = least_damping(self.form.A.rounding)
        self.last: Any = None
        self._secants = Secants()
        self._constant, self._was_fresh = _TYPICAL_CONSTANT, False
        self._reuse, self._damped_share = start.hessian is not None, 1.0
        self.state = State(start.y, self._tilt(start.y, self._reuse))

    def _tilt(self, y: Array, reuse: bool = False) -> Tilt:
        return self.form.objective.tilt(self.form.A, y, sweep.NONE if reuse else self._order)

    def along(self, state: State, move: Array, members: None) -> tuple[Tilt, float]:
        tilt = self._tilt(state.y + move, self._reuse)
        if self.kind is Curvature.APPLIED:
            self._secants.tried(move, tilt)
        return tilt, tilt.value - state.tilt.value

    def rounding(self, state: State, slope: float, excess: float) -> float:
        tilt = state.tilt
        noise = _VALUE_ROUNDING * (tilt.mass + abs(tilt.value))
        if noise < excess < _BEYOND_ROUNDING * tilt.mass:
            noise += _VALUE_ROUNDING * float(self.form.A.magnitudes(state.y) @ abs(tilt.weights))
        return float(noise)

    def propose(self, state: State) -> DampedStep | None:
        if fresh := state.tilt.hessian is not None:
            self._centre(state)
            self.hessian, self._second = state.tilt.hessian, state.tilt.second
        y, tilt, form, penalty, tol = state.y, state.tilt, self.form, self.penalty, self.tol
        (low, high), mass = form.room(tilt.moments), tilt.mass
        fixed = form.objective.fixed_mass
        if self.kind is Curvature.FACTORED:
            rates = tilt.weights if tilt.rates is None else tilt.rates
            self.hessian = curvature.Factored.of(form.A, rates, self._second, mass, fixed)
        if (secants := self._secants.rates(tilt)) is not None:
            self.hessian = curvature.scatter(form.A, secants, sweep.DIAGONAL, fixed)
        moments = form.A.centre + tilt.moments
        metric = damping_metric(self._second, outside(low, high), moments, form.A.rounding, mass)
        if penalty.quadratic:
            # A quadratic bounds its rows' steps itself, however far they miss.
            own = penalty.quadratic_diagonal
            metric = np.where(
                own > 0, np.minimum(metric, self._second + _OWN_CURVATURE * own), metric
            )
        self.metric, ridge, accuracy = metric, metric * self._damping, _EXACT
        if self.kind is Curvature.APPLIED:
            if (excess := self._gradient_excess(y, low, high, metric, mass)) <= 1:
                return DampedStep(0 * y, 0.0, 0.0)
            forcing = 1.0 if self.last is None else self.last.residual**0.5
            accuracy = min(_LOOSEST, max(forcing, _TIGHTEST, _LOOSEST / excess))
        model = curvature.plus(self.hessian, ridge)
        direction, fall, gain, solved = minimise_model(penalty, model, y, low, high, accuracy, mass)
        if not math.isfinite(expected := float(direction @ fall)):
            return None
        decrement = math.sqrt(abs(expected) / mass)
        if not fresh and decrement > _TRUSTED:
            state.tilt = self._tilt(y)
            return self.propose(state)

        damped = float((direction * ridge) @ direction)
        self._damped_share = damped / expected if damped and expected else 1.0
        residual = math.sqrt(np.maximum.reduce(fall * fall / metric) / mass)
        singular = damped > _DAMPED_SHARE * expected and self._damping < _NEAR_LEAST * self._least
        light = self._damping <= (_NO_DAMPING if self.kind is Curvature.FACTORED else self._least)
        light &= secants is None
        if self.kind is Curvature.APPLIED and light:
            # An inexact step hides as much as it leaves unsolved.
            light = self._gradient_excess(y + direction, low + fall, high + fall, metric, mass) <= 1
        if self.kind is Curvature.FACTORED and light and residual <= tol:
            # A long step along exactly redundant rows leaves the weights where they are.
            decrement = float(np.linalg.norm(self.hessian.root @ direction)) / math.sqrt(mass)
        # Where a weight can meet a bound, curvature may vanish from one step to the next.
        smooth = tilt.rates is None and not singular
        self._reuse = self._plan_reuse(decrement, fresh) and smooth
        # What a far soft target gains must not pay for a step that collapses the weights.
        allowance = min(expected + gain, _MOST_ALLOWANCE * (mass + abs(expected - damped)))
        overshoots = self.last is None and _OVERSHOOTS[0] < decrement < _OVERSHOOTS[1]
        length = _FIRST_DECREMENT / decrement if overshoots else 1.0
        return DampedStep(
            direction, allowance, decrement, length, residual=residual, singular=singular,
            solved=bool(solved), conclusive=bool(solved and light),
        )  # fmt: skip

    def taken(self, before: State, length: float, after: State) -> None:
        step = self.last = before.step
        self._secants.taken(self.form.A, before.tilt, length, step.error)
        if self._reuse and length < 1:
            after.tilt = self._tilt(after.y)
        if self.kind is Curvature.FACTORED:
            wanted = max(_DAMPING_BY_RESIDUAL * step.residual, rowspace.CONSTANT**2)
            self._least = min(wanted, LEAST_DAMPING)
        if length < _SHORT_STEP:
            # Enough damping to have cut this step to about ten times the length that worked.
            growth = 1 + (_SHORT_STEP / length - 1) / self._damped_share
            self._damping = min(self._damping * growth, _MOST_DAMPING)
        elif length == 1:
            self._damping = max(self._damping * min(_DAMPING_DECAY, step.error), self._least)

    def _plan_reuse(self, decrement: float, fresh: bool) -> bool:
        """Whether further steps with this Hessian would be cheaper than with new ones."""
        previous = None if self.last is None else self.last.error + TINY**0.25
        if fresh and self._was_fresh and previous:
            self._constant = min(decrement / previous**2, _WORST_CONSTANT)
        self._was_fresh = fresh
        # How much the next step will shrink the decrement, and how much those after it would.
        rate = decrement * self._constant if fresh else decrement / (previous or 1)
        decrement, rate = decrement * rate, rate * (1 + fresh)
        if self._cost is None or not (rate < _SLOWEST_RATE and decrement < _TRUSTED / 4):
            return False
        if decrement * rate <= _GOAL:
            return True
        linear, quadratic = (math.ceil(math.log(_GOAL / decrement, x)) for x in (rate, decrement))
        return linear < quadratic + self._cost

    def _gradient_excess(
        self, y: Array, low: Array, high: Array, metric: Array, mass: float
    ) -> float:
        """The largest miss of a row's optimality condition, over the most that is negligible."""
        own = self.penalty.quadratic_diagonal
        prox = self.penalty.prox(y, *self.penalty.shifted(y, low, high), metric + own)
        size = np.sqrt(metric * mass) + np.abs(y) * np.where(prox.rounded, metric + own, own)
        negligible = max(ROUNDING, _HIDDEN_CONDITION * self.tol)
        return float(np.abs((metric + own) * prox.move / size).max()) / negligible

    def _centre(self, state: State) -> None:
        """Move the centre of A to the moments, for the rows whose variances would lose digits."""
        for _ in range(_MOST_CENTRINGS if self.form.objective.fixed_mass else 0):
            form, tilt = self.form, state.tilt
            off = off_centre(tilt.moments, tilt.second - tilt.moments * tilt.moments / tilt.mass)
            if not np.count_nonzero(off):
                return
            centre = form.A.centre
            size = np.maximum(abs(centre), abs(np.clip(centre + tilt.moments, form.lo, form.hi)))
            if not (
                off := off & (np.abs(tilt.moments) > _NO_DAMPING * size) & form.A.movable
            ).any():
                return
            self.form = form.centred(centre + off * tilt.moments)
            state.tilt = self._tilt(state.y)


def _hessian_cost(form: Form, penalty: Penalty) -> float:
    """What a Hessian adds to a step, in steps without one. The figures are measured nanoseconds."""
    k, m = form.A.k, form.A.entries / form.A.k
    overhead = 3e6 if penalty.custom else 7e4 if penalty.smooth else 2e5
    return k * (4 + 0.6 * m + 0.03 * m * m) / (k * (6.5 + 0.45 * m) + overhead)


def least_damping(rounding: float) -> float:
    """The damping that covers a Hessian whose sums have this relative rounding."""
    return max(LEAST_DAMPING, 10 * rounding)


def damping_metric(
    second: Array, miss: Array, moments: Array, rounding: float, mass: float = 1.0
) -> Array:
    """A squared size for each row, positive even when the weights have collapsed onto a point."""
    metric = second + miss * miss / mass
    # A constant row that is met has only rounding to offer: all but freeze its multiplier.
    constant = metric <= (rounding * moments) ** 2 / mass + TINY
    if np.count_nonzero(constant):
        return np.where(
            constant, (moments * moments + (moments == 0)) / LEAST_DAMPING / mass, metric
        )
    return metric


def off_centre(mean: Array, variance: Array) -> Mask:
    """The rows so far from zero that their second moments lose digits."""
    return mean * mean > _OFF_CENTRE * variance


def dual_value(form: Form, penalty: Penalty, y: Array, tilt: Tilt) -> float:
    """The function that is minimised, leaving out custom blocks. It is zero at y = 0."""
    return float(tilt.value + tilt.moments @ y + penalty.conjugate(y, *form.room(tilt.moments)))
