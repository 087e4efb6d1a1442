"""Better places for Newton's method to start from, each found by a cheaper method."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from .._base.inputs import Array, frozen
from .._linalg import curvature, sweep
from .._model.blocks import binding
from .._model.form import Form
from .._model.penalty import Penalty
from .damped import LEAST_DAMPING, Curvature, Damped, Start, dual_value, off_centre
from .newton import State, iterate
from .subproblem import minimise_model

# Measured: a sample pays from this many entries of A, or the second if steps take cone programs.
_WORTH_SAMPLING, _WORTH_SAMPLING_CONES = 50_000, 3_000_000
# Outcomes are sampled in runs that fill a cache line.
_RUN = 8
# A sample that needs more steps than this is unlike the whole, as one that misses a tail is.
_MOST_SAMPLE_STEPS = 15
# A sample is solved to this multiple of its own error, but at least to where full steps are safe.
# Its Hessian is lent if that error is below the last figure.
_SAMPLE_ACCURACY, _SAFE_DECREMENT, _LENT_ERROR = 1.5, 0.8, 0.3
# A rise in the dual's value from zero that rounding cannot explain.
_WORSE = 1e-6
# A share below this moves the other weights too little for the dual's value to guide it.
_RARE = 1e-2
# This factor on a row takes its curvature far below the rounding of any other's.
_FLAT = 1e-10


def from_sample(form: Form, penalty: Penalty) -> Start | None:
    """Solve a sample of the outcomes, for a first y and, if it can be trusted, a Hessian."""
    A = form.A
    # Timed on generated problems: about 300 outcomes for each row, at most a seventh of them all
    # and 32 MB. With under 80 for each row the sample is too rough to save a step.
    size = min(max(2000, 300 * A.m, A.k // 40), A.k // 7, 2**22 // A.m)
    worthwhile = A.entries > (_WORTH_SAMPLING_CONES if penalty.custom else _WORTH_SAMPLING)
    if not worthwhile or size < max(1000, 80 * A.m):
        return None
    outcomes = _sample(A.k, size)
    if not ((objective := form.objective.sample(outcomes)) and (rows := A.sample(outcomes))):
        return None
    small = Start(replace(form, A=rows, objective=objective), np.zeros(A.m))
    rule, steps, error = Damped(small, penalty, Curvature.FORMED, 0.0), 0, 0.0

    def stop(state: State) -> bool:
        nonlocal steps, error
        if (step := state.step) is None:
            return (steps := steps + 1) >= _MOST_SAMPLE_STEPS
        # The decrement that sampling error alone leaves on the whole problem.
        error = math.sqrt(A.m * (state.tilt.weights @ state.tilt.weights))
        # A rare row that the sample misses shows as a step that only damping limits.
        missed = step.singular and step.error > 1
        return bool(missed or step.error < min(_SAFE_DECREMENT, _SAMPLE_ACCURACY * error))

    state = rule.state
    if not iterate(rule, rule, state, stop) or state.step is None or state.step.error > 1:
        return None
    tilt, sample = state.tilt, rule.form
    if tilt.hessian is None:
        tilt = sample.objective.tilt(sample.A, state.y, sweep.FULL)
    if off_centre(mean := sample.A.centre + tilt.moments, tilt.hessian.diagonal()).any():
        form = form.centred(mean)
    lent = (tilt.hessian, tilt.second) if error < _LENT_ERROR else ()
    return Start(form, state.y + state.step.direction, *lent)


@lru_cache(maxsize=4)
def _sample(k: int, size: int) -> Array:
    """Always the same outcomes, so that a solve can be repeated."""
    starts = np.random.default_rng(0).integers(k // _RUN, size=size // _RUN)
    return np.asarray(frozen((np.sort(starts)[:, None] * _RUN + np.arange(_RUN)).ravel()))


def worse_than_zero(rule: Damped) -> bool:
    """Whether y = 0 is the better start, as after a sample that missed a heavy tail."""
    state = rule.state
    return not dual_value(rule.form, rule.penalty, state.y, state.tilt) < _WORSE * state.tilt.mass


def saturated(rule: Damped, at_ends: Array) -> Start | None:
    """Presolve for the soft rows whose targets are at or beyond all their entries.

    Such a multiplier rises until sigma stops it, but Newton's method raises it by a constant
    each step. Taking away those rows' curvature sends it there at once.
    """
    form, y, tilt = rule.form, rule.state.y, rule.state.tilt
    rows = (at_ends != 0) & ~form.hard & ~rule.penalty.custom_rows
    if not rows.any() or not isinstance(rule.hessian, np.ndarray):
        return None
    flat = np.where(rows, _FLAT, 1.0)
    hessian = curvature.plus(rule.hessian, LEAST_DAMPING * rule.metric) * flat * flat[:, None]
    step = minimise_model(rule.penalty, hessian, y, *form.room(tilt.moments), mass=tilt.mass)
    return _if_no_worse(rule, y + step.direction)


def iterative_scaling(rule: Damped, ranges: tuple[Array, Array]) -> Start | None:
    """One step of it, for the shares that must change by orders of magnitude.

    Where nearly all the weight is at one end of a row, the rest falls exponentially in y. Newton's
    step then takes a factor of only e off it, however far it has to go.
    """
    form, penalty, y, tilt = rule.form, rule.penalty, rule.state.y, rule.state.tilt
    centre, offset, variance = form.A.centre, tilt.moments, rule.hessian.diagonal()
    least, greatest = ranges
    end = np.where(centre - least + offset < greatest - centre - offset, least, greatest)
    end *= form.objective.fixed_mass
    share = centre - end + offset
    bound = np.where(y, binding(y, form.lo, form.hi), np.clip(centre + offset, form.lo, form.hi))
    fall = np.log(share / (bound - end))
    rare = (share * share < _RARE * variance * tilt.mass) & (np.abs(fall) > 1) & np.isfinite(fall)
    rare &= (penalty.quadratic_diagonal == 0) & ~(penalty.custom_rows & form.hard)
    if not rare.any():
        return None
    move = np.where(rare, fall * share / variance, 0.0)
    # Rows that share their rare outcomes share the work.
    overlap = np.where(rare, rule.hessian @ move / (variance * move), 1.0)
    target = penalty.nearest_allowed(y + move / np.maximum(overlap, 1))
    moved = np.abs((target - y) * variance / share)[rare].max() > 1 / 2
    return _if_no_worse(rule, target) if moved else None


def _if_no_worse(rule: Damped, y: Array) -> Start | None:
    form, state = rule.form, rule.state
    before = dual_value(form, rule.penalty, state.y, state.tilt)
    after = dual_value(form, rule.penalty, y, form.objective.tilt(form.A, y, sweep.NONE))
    return Start(form, y) if after <= before + rule.rounding(state, 0, 0) else None
