"""Damped proximal Newton iterates on the dual. Deciding when to stop is left to the caller."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from .._base.inputs import Array, Mask
from .._linalg import curvature, rowspace, sweep
from .._linalg.operator import Matrix
from .._model.form import Form, outside
from .._model.objectives import Tilt
from .._model.penalty import Penalty
from .step import newton_step

# Damping, as a share of each row's variance. The least value covers the rounding in the Hessian.
LEAST_DAMPING = 1e-12
# A factored Hessian needs none for that. This share of the residual keeps y below its inverse,
# past which the rounding of y would blur the weights.
_DAMPING_BY_RESIDUAL = 1e-8
# With this, a step of 1e-8 leaves a pull of at most one rounding.
_NO_DAMPING = 1e-15
# Past this ratio of squared mean to variance, a row is centred again to save its digits.
_OFF_CENTRE = 400.0
_MOST_BACKTRACKS = 60
_MOST_ALLOWANCE = 10.0
# This many times a row's own curvature makes the least damping a millionth of it.
_OWN_CURVATURE = 1e-6 / LEAST_DAMPING
# An old Hessian is trusted up to this decrement, and its steps are planned down to this one.
_TRUSTED = 0.2
_GOAL = 3e-10


class Curvature(Enum):
    """How the Hessian is held. Each sees more nearly dependent rows than the last, at more cost."""

    APPLIED = "applied to vectors"
    FORMED = "formed"
    FACTORED = "factored"

    @property
    def order(self) -> int:
        """How much of the second moments it takes."""
        return sweep.DIAGONAL if self is Curvature.APPLIED else sweep.FULL


@dataclass(slots=True)
class Iterate:
    """A point, and the step proposed from it.

    Attributes
    ----------
    decrement : float
        The step's length in the Hessian's metric: about the l2 error in ``w / sqrt(w)``.
    residual : float
        The largest change that the step makes to a moment, in standard deviations.
    blind : bool
        Whether the least damping, not curvature, set the step's length.
    settled : bool
        Whether the step is the minimiser of its model.
    undamped : bool
        Whether a short step shows that w is near the solution. Then any pull that the damping or
        an inexact solve could hide is at the level of rounding.
    """

    form: Form
    y: Array
    tilt: Tilt
    hessian: curvature.Hessian
    direction: Array
    decrement: float
    residual: float
    blind: bool
    settled: bool
    undamped: bool


class Guess(NamedTuple):
    """Second moments from a sample, with what it showed about convergence.

    ``error`` is the Hessian's error over the first decrement. A true Newton step takes the
    decrement d to ``bend * d**2``.
    """

    hessian: Array
    second: Array
    error: float
    bend: float


def iterates(
    form: Form,
    terms: Penalty,
    y: Array,
    kind: Curvature,
    guess: Guess | None = None,
    tol: float = 0.0,
) -> Iterator[Iterate]:
    """Yield iterates until no step can be found. ``guess`` lends its Hessian to the first."""
    order = sweep.FULL if kind is Curvature.FORMED else sweep.DIAGONAL
    price = _hessian_price(form, terms) if kind is Curvature.FORMED else -math.inf
    tilt = form.divergence.tilt(form.matrix, y, sweep.NONE if guess else order)
    hessian: Any = guess and guess.hessian
    second: Any = guess and guess.second
    lent_error, bend = (guess.error, guess.bend) if guess else (1.0, 0.5)
    damping = least = least_damping(form.matrix.rounding)
    previous, was_fresh, residual, accuracy = math.inf, False, 1.0, 1e-6
    while True:
        if fresh := tilt.hessian is not None:
            form, tilt = _well_centred(form, y, tilt, order)
            hessian, second = tilt.hessian, tilt.second
        low, high = form.room(tilt.mean)
        if kind is Curvature.FACTORED:
            rates = tilt.weights if tilt.rates is None else tilt.rates
            hessian = curvature.Factored.of(form.matrix, rates, second)
            low, high = _reconciled(form, hessian, tilt, low, high, tol)
        metric = damping_metric(
            second, low, high, form.matrix.centre + tilt.mean, form.matrix.rounding
        )
        if terms.quadratic:
            # A quadratic bounds its rows' steps itself, however far they miss.
            own = terms.quadratic_diagonal
            metric = np.where(own > 0, np.minimum(metric, second + _OWN_CURVATURE * own), metric)
        ridge = metric * damping
        # The damping below which no pull that matters can hide behind it.
        enough = _NO_DAMPING if kind is Curvature.FACTORED else least
        if kind is Curvature.APPLIED:
            excess = _pull_over_rounding(terms, y, low, high, metric, tol)
            accuracy = min(0.1, max(residual**0.5, 1e-4, 0.1 / (excess or 1)))
            if excess <= 1:
                yield Iterate(form, y, tilt, hessian, 0 * y, 0.0, 0.0, False, True, True)
        step = newton_step(terms, curvature.plus(hessian, ridge), y, low, high, accuracy)
        if not math.isfinite(expected := float(step.direction @ step.fall)):
            if not (terms.custom and damping < 1):
                return
            # The model of an infeasible problem can be too steep for a cone program.
            damping *= 1e4
            continue
        direction, decrement = step.direction, math.sqrt(abs(expected))
        if not fresh and decrement > _TRUSTED:
            tilt = form.divergence.tilt(form.matrix, y, order)
            continue
        damped = float((direction * ridge) @ direction)
        residual = math.sqrt(np.maximum.reduce(step.fall * step.fall / metric))
        blind = damped > 0.1 * expected and damping < 1e3 * least
        settled = bool(step.settled)
        if kind is Curvature.APPLIED:
            # An inexact step hides as much as it leaves unsolved.
            ends = y + direction, low + step.fall, high + step.fall
            enough *= decrement < 1e3 * tol and _pull_over_rounding(terms, *ends, metric, tol) <= 1
        if kind is Curvature.FACTORED and damping <= enough and residual <= tol:
            # A long step along exactly redundant rows leaves the weights where they are.
            decrement = float(np.linalg.norm(hessian.root @ direction))
        yield Iterate(
            form, y, tilt, hessian, direction, decrement, residual, blind, settled,
            settled and damping <= enough,
        )  # fmt: skip

        # How much the next step will shrink the decrement, and how much those after it would.
        if fresh:
            bend = min(decrement / previous**2, 2) if was_fresh else bend
            rate = decrement * bend
        else:
            rate = decrement / previous if previous < math.inf else decrement * lent_error
        # Where a weight can meet a bound, curvature may vanish from one step to the next.
        smooth = tilt.rates is None and not blind
        keep = smooth and _keeps_hessian(decrement * rate, rate * (1 + fresh), price)
        # A long first step on skewed rows passes the line search but collapses the weights.
        first = 1.5 / decrement if previous == math.inf and 2 < decrement < 8 else 1.0
        # What a far soft target gains must not pay for a step that collapses the weights.
        allowance = min(expected + step.gain, _MOST_ALLOWANCE * (1 + abs(expected - damped)))
        found = _line_search(
            form, y, tilt, direction, allowance, first, sweep.NONE if keep else order
        )
        if found is None:
            return
        share, y, reached = found
        if keep and share < 1:
            reached = form.divergence.tilt(form.matrix, y, order)
        elif keep and decrement * rate > _GOAL:
            hessian = curvature.secant_update(hessian, direction, tilt.mean - reached.mean)
        if kind is Curvature.FACTORED:
            least = min(max(_DAMPING_BY_RESIDUAL * residual, rowspace.CONSTANT**2), LEAST_DAMPING)
        elif kind is Curvature.APPLIED and blind:
            least = Matrix.rounding
        if share < 0.1:
            # Enough damping to have cut this step to about ten times the length that worked.
            damping *= 1 + (0.1 / share - 1) * expected / (damped or expected)
            damping = min(damping, 1e3)
        elif share == 1:
            damping = max(damping * min(0.01, decrement), least)
        tilt, previous, was_fresh = reached, decrement + 1e-100, fresh


def _pull_over_rounding(
    terms: Penalty, y: Array, low: Array, high: Array, metric: Array, tol: float
) -> float:
    """The largest miss of a row's optimality condition, as a multiple of its rounding.

    Products alone cannot show that no rows are nearly dependent. So without a formed Hessian, the
    misses must be so small that even such rows could not magnify them.
    """
    stiffness = metric + terms.quadratic_diagonal
    prox = terms.prox(y, *terms.shifted(y, low, high), stiffness)
    size = np.sqrt(metric) + np.abs(y) * np.where(prox.rounded, stiffness, terms.quadratic_diagonal)
    return float(np.abs(stiffness * prox.move / size).max()) / max(Matrix.rounding, 1e-5 * tol)


def _reconciled(
    form: Form, hessian: curvature.Factored, tilt: Tilt, low: Array, high: Array, tol: float
) -> tuple[Array, Array]:
    """Presolve: project redundant equalities onto the range of A, if they disagree within tol."""
    rows = form.exact & (form.lo == form.hi)
    space = rowspace.of_root(hessian.root[:, rows], hessian.magnitude[rows])
    rounding = form.matrix.rounding * hessian.magnitude[rows]
    # Rounding is blamed first, so that it stays with the rows that caused it.
    for leeway in (rounding, rounding + tol * np.sqrt(tilt.second[rows])):
        if (change := space.inconsistency(low[rows], leeway)) is not None:
            moved, opened = low.copy(), high.copy()
            moved[rows] = opened[rows] = low[rows] - change
            return moved, (moved if low is high else opened)
    return low, high


def _hessian_price(form: Form, terms: Penalty) -> float:
    """What a Hessian adds to a step, in steps without one. The terms are nanoseconds."""
    k, m = form.matrix.k, form.matrix.entries / form.matrix.k
    overhead = 3e6 if terms.custom else 7e4 if terms.smooth else 2e5
    return k * (4 + 0.6 * m + 0.03 * m * m) / (k * (6.5 + 0.45 * m) + overhead)


def _keeps_hessian(decrement: float, rate: float, price: float) -> bool:
    """Whether steps that shrink the decrement by ``rate`` beat a new Hessian at this ``price``."""
    if price < 0 or not (rate < 0.3 and decrement < _TRUSTED / 4):
        return False
    if decrement * rate <= _GOAL:
        return True
    wanted = math.log(_GOAL / decrement)
    return math.ceil(wanted / math.log(rate)) < math.ceil(wanted / math.log(decrement)) + price


def least_damping(rounding: float) -> float:
    """The damping that covers a Hessian whose sums have this relative rounding."""
    return max(LEAST_DAMPING, 10 * rounding)


def damping_metric(
    second: Array, low: Array, high: Array, moments: Array, rounding: float
) -> Array:
    """A squared size for each row, positive even when the weights have collapsed onto a point."""
    miss = outside(low, high)
    metric = second + miss * miss
    # A constant row that is met has only rounding to offer: all but freeze its multiplier.
    constant = metric <= (rounding * moments) ** 2 + 1e-280
    if np.count_nonzero(constant):
        return np.where(constant, (moments * moments + (moments == 0)) / LEAST_DAMPING, metric)
    return metric


def surplus(before: Any, after: Any, moved: Any, allowance: Any, share: Any) -> Any:
    """How far a trial misses Armijo's condition. ``moved`` is ``mean @ direction``."""
    return after - before + share * (moved - (1 - 1e-4) * allowance)


def shorter(bregman: Any, steepening: Any, share: Any) -> Any:
    """The next share of a step to try: where the tangents at the two ends cross.

    That is about where the outcomes that took over the trial first gain weight, however far
    the step overshot.
    """
    crossing = share - bregman / steepening
    return np.where(crossing > 0, np.clip(0.9 * crossing, 1e-9 * share, 0.6 * share), 1e-3 * share)


def _line_search(
    form: Form, y: Array, tilt: Tilt, direction: Array, allowance: float, share: float, order: int
) -> tuple[float, Array, Tilt] | None:
    moved, noise = float(tilt.mean @ direction), 1e-14 * (1 + abs(tilt.value))
    for _ in range(_MOST_BACKTRACKS):
        point = y + direction if share == 1 else y + share * direction
        trial = form.divergence.tilt(form.matrix, point, order)
        excess = surplus(tilt.value, trial.value, moved, allowance, share)
        # Sizing the scores takes a sweep, which is worth it only if rounding could be to blame.
        if excess <= noise or (
            excess < 1e-3 and excess <= noise + 1e-14 * _score_size(y, tilt, form)
        ):
            return share, point, trial
        bregman = trial.value - tilt.value + share * moved
        share = float(shorter(np.float64(bregman), moved - trial.mean @ direction, share))
    return None


def _score_size(y: Array, tilt: Tilt, form: Form) -> float:
    """A typical ``|A|'|y|``, which sets the rounding in the dual's value."""
    return float(form.matrix.vector(sweep.sizes, y=y) @ tilt.weights)


def needs_centre(mean: Array, variance: Array) -> Mask:
    """The rows so far from zero that their second moments lose digits."""
    return mean * mean > _OFF_CENTRE * variance


def _well_centred(form: Form, y: Array, tilt: Tilt, order: int) -> tuple[Form, Tilt]:
    for _ in range(20):
        off = needs_centre(tilt.mean, tilt.second - tilt.mean * tilt.mean)
        if not np.count_nonzero(off):
            break
        centre = form.matrix.centre
        nearest = np.clip(centre + tilt.mean, form.lo, form.hi)
        off &= np.abs(tilt.mean) > 1e-15 * np.maximum(np.abs(centre), np.abs(nearest))
        off &= form.matrix.movable
        if not off.any():
            break
        form = form.centred(centre + off * tilt.mean)
        tilt = form.divergence.tilt(form.matrix, y, order)
    return form, tilt
