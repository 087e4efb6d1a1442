"""Damped proximal Newton iterates on the dual. Deciding when to stop is left to the caller."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import curvature, sweep
from ..divergences import Tilt
from ..form import Form
from ..inputs import Array
from ..terms import Terms
from .step import Step, newton_step

# Damping, as a share of each row's variance. The least value covers the rounding in the Hessian.
LEAST_DAMPING = 1e-12
# Past this ratio of second moment to variance, a row is centred again to save its digits.
_OFF_CENTRE = 400.0
_MOST_BACKTRACKS = 60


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
        Whether damping, not curvature, set the step's length.
    """

    form: Form
    y: Array
    tilt: Tilt
    hessian: curvature.Hessian
    direction: Array
    decrement: float
    residual: float
    blind: bool


def iterates(
    form: Form, terms: Terms, y: Array, order: int, guess: Tilt | None = None
) -> Iterator[Iterate]:
    """Yield iterates until no step can be found. ``guess`` lends its Hessian to the first."""
    # On a large problem a Hessian costs several sweeps, so it is kept while it works.
    keep_below = 1e-4 if form.matrix.in_one_block or order != sweep.FULL else 0.3
    tilt = form.divergence.tilt(form.matrix, y, sweep.NONE if guess else order)
    hessian, second = (guess.hessian, guess.second) if guess else (None, None)
    damping, previous, residual = LEAST_DAMPING, math.inf, 1.0
    while True:
        if tilt.hessian is not None:
            form, tilt = _well_centred(form, y, tilt, order)
            hessian, second = tilt.hessian, tilt.second
        low, high = form.room(tilt.mean)
        metric = damping_metric(
            second, low, high, form.matrix.centre + tilt.mean, form.matrix.rounding
        )
        for rows, matrix in terms.couplings:
            # A constant row that is coupled to others must stay free to move.
            metric[rows] = np.minimum(
                metric[rows], second[rows] + matrix.diagonal() / damping / 1e3
            )
        ridge = metric * damping
        accuracy = 1e-6 if order == sweep.FULL else min(0.1, max(residual**0.5, 1e-4))
        step = newton_step(terms, curvature.plus(hessian, ridge), y, low, high, accuracy)
        if step is None and damping < 1:
            # The model of an infeasible problem is too steep for the cone solver.
            damping *= 1e4
            continue
        if step is None or not math.isfinite(expected := float(step.direction @ step.fall)):
            return
        direction, decrement = step.direction, math.sqrt(abs(expected))
        damped = float((direction * ridge) @ direction)
        residual = math.sqrt((step.fall * step.fall / metric).max())
        yield Iterate(
            form, y, tilt, hessian, direction, decrement, residual, damped > 0.1 * expected
        )

        keep = decrement < min(keep_below, 0.2 * previous) and order == sweep.FULL
        found = _line_search(form, y, tilt, step, expected, sweep.NONE if keep else order)
        if found is None:
            return
        share, y, reached = found
        if keep and share < 1:
            reached = form.divergence.tilt(form.matrix, y, order)
        elif keep and decrement > 1e-7 and not form.matrix.in_one_block:
            hessian = curvature.secant_update(hessian, direction, tilt.mean - reached.mean)
        if share < 0.1:
            # Enough damping to have cut this step to about ten times the length that worked.
            damping *= 1 + (0.1 / share - 1) * expected / (damped or expected)
            damping = min(damping, 1e3)
        elif share == 1:
            damping = max(damping * min(0.01, decrement), LEAST_DAMPING)
        tilt, previous = reached, decrement


def damping_metric(
    second: Array, low: Array, high: Array, moments: Array, rounding: float
) -> Array:
    """A squared size for each row, positive even when the weights have collapsed onto a point."""
    miss = low if low is high else np.maximum(low, 0) + np.minimum(high, 0)
    metric = second + miss * miss
    # A constant row that is met has only rounding to offer: all but freeze its multiplier.
    constant = metric <= (rounding * moments) ** 2 + 1e-280
    if constant.any():
        return np.where(constant, (moments * moments + (moments == 0)) / LEAST_DAMPING, metric)
    return metric


def surplus(before: Any, after: Any, moved: Any, expected: Any, gain: Any, share: Any) -> Any:
    """How far a trial misses Armijo's condition. ``moved`` is ``mean @ direction``."""
    return after - before + share * (moved - expected - gain) + 1e-4 * share * expected


def shorter(bregman: Any, steepening: Any, share: Any) -> Any:
    """The next share of a step to try: where the tangents at the two ends cross.

    That is about where the outcomes that took over the trial first gain weight, however far
    the step overshot.
    """
    crossing = share - bregman / steepening
    return np.where(crossing > 0, np.clip(0.9 * crossing, 1e-9 * share, 0.6 * share), 1e-3 * share)


def _line_search(
    form: Form, y: Array, tilt: Tilt, step: Step, expected: float, order: int
) -> tuple[float, Array, Tilt] | None:
    direction, share = step.direction, 1.0
    moved = float(tilt.mean @ direction)
    for _ in range(_MOST_BACKTRACKS):
        point = y + direction if share == 1 else y + share * direction
        trial = form.divergence.tilt(form.matrix, point, order)
        excess = surplus(tilt.value, trial.value, moved, expected, step.gain, share)
        if excess <= 1e-15 or excess <= 1e-14 * (1 + abs(tilt.value) + _score_size(y, tilt, form)):
            return share, point, trial
        bregman = trial.value - tilt.value + share * moved
        share = float(shorter(np.float64(bregman), moved - trial.mean @ direction, share))
    return None


def _score_size(y: Array, tilt: Tilt, form: Form) -> float:
    """A typical ``|A|'|y|``, which sets the rounding in the dual's value."""
    return float(form.matrix.reduce(sweep.deviations, np.add, tilt.weights, mean=0 * y) @ np.abs(y))


def _well_centred(form: Form, y: Array, tilt: Tilt, order: int) -> tuple[Form, Tilt]:
    for _ in range(20 if form.matrix.can_centre else 0):
        off = tilt.mean * tilt.mean > (1 - 1 / _OFF_CENTRE) * tilt.second
        if not off.any():
            break
        centre = form.matrix.centre
        nearest = np.clip(centre + tilt.mean, form.lo, form.hi)
        off &= np.abs(tilt.mean) > 1e-15 * np.maximum(np.abs(centre), np.abs(nearest))
        if not off.any():
            break
        form = form.centred(centre + off * tilt.mean)
        tilt = form.divergence.tilt(form.matrix, y, order)
    return form, tilt
