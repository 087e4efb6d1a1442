"""Better places for Newton's method to start from, each found by a cheaper or easier problem."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np

from .._base.inputs import Array, frozen
from .._linalg import curvature, sweep
from .._linalg.operator import Matrix
from .._model.form import Form, outside
from .._model.objectives import RelativeEntropy
from .._model.penalty import Penalty, binding
from .newton import LEAST_DAMPING, Curvature, Guess, Iterate, damping_metric, iterates, needs_centre
from .step import newton_step

# Outcomes are sampled in runs that fill a cache line.
_RUN = 8
# In standard deviations: a miss that no tilt can close, and a tilt that leaves the weights spread.
_FAR, _MILD_TILT = 1e4, 10.0
# A share below this moves the other weights too little for the dual's value to guide it.
_RARE = 1e-2


def from_sample(form: Form, terms: Penalty) -> tuple[Form, Array, Guess | None] | None:
    """Solve a sample of the outcomes, for a first y and, if it can be trusted, a Hessian."""
    matrix, divergence = form.matrix, form.divergence
    size = min(max(2000, 300 * matrix.m, matrix.k // 40), matrix.k // 7, 2**22 // matrix.m)
    if type(divergence) is not RelativeEntropy or size < max(1000, 80 * matrix.m):
        return None
    outcomes = _sample(matrix.k, size)
    log_prior = None
    if divergence.log_prior is not None:
        log_prior = divergence.log_prior[outcomes] + math.log(matrix.k / outcomes.size)
    sample = Matrix([matrix.columns(outcomes)])
    small = replace(
        form,
        matrix=sample,
        lo=form.lo - matrix.centre,
        divergence=RelativeEntropy(sample.k, log_prior),
    )
    small = replace(small, hi=small.lo if form.lo is form.hi else form.hi - matrix.centre)
    previous = 0.0
    for point in islice(iterates(small, terms, np.zeros(matrix.m), Curvature.FORMED), 15):
        # A rare row that the sample misses shows as a step that only damping limits.
        if point.blind and point.decrement > 1:
            return None
        tilt, centre = point.tilt, point.form.matrix.centre
        # The decrement that sampling error alone leaves on the whole problem.
        error = math.sqrt(matrix.m * (tilt.weights @ tilt.weights))
        if point.decrement < min(0.8, 1.5 * error):
            if tilt.hessian is None:
                tilt = point.form.divergence.tilt(point.form.matrix, point.y, sweep.FULL)
            if needs_centre(centre + tilt.mean, tilt.hessian.diagonal()).any():
                form = form.centred(matrix.centre + centre + tilt.mean)
            hessian, relative_error = _denoised(tilt.hessian, error)
            bend = min(point.decrement / previous**2, 2) if previous else 0.5
            guess = Guess(hessian, tilt.second, relative_error, bend) if error < 0.1 else None
            return form, point.y + point.direction, guess
        previous = point.decrement
    return None


@lru_cache(maxsize=4)
def _sample(k: int, size: int) -> Array:
    """Always the same outcomes, so that a solve can be repeated."""
    starts = np.random.default_rng(0).integers(k // _RUN, size=size // _RUN)
    return np.asarray(frozen((np.sort(starts)[:, None] * _RUN + np.arange(_RUN)).ravel()))


def _denoised(hessian: Array, error: float) -> tuple[Array, float]:
    """Drop the sample's correlations if sampling error, ``error**2 / m`` each, explains them."""
    variance, m = hessian.diagonal(), len(hessian)
    scatter = np.vdot(hessian / variance, hessian / variance[:, None]) - m
    if scatter < 1.5 * (m - 1) * error**2:
        return np.diag(variance), 0.4
    return hessian, 1.0


def for_far_targets(point: Iterate, terms: Penalty) -> Array | None:
    """Presolve: give soft rows whose targets are far out of reach the multipliers that they need.

    No weights change such a row's miss much, so its multiplier is known from the start. Left to
    Newton's step, the rounding of that miss would swamp the other rows.
    """
    form, variance = point.form, point.hessian.diagonal()
    low, high = form.room(point.tilt.mean)
    far = outside(low, high) ** 2 > _FAR**2 * variance
    if terms.couplings or not (far := far & ~form.hard & ~terms.custom_rows).any():
        return None
    terms = Penalty([block for block in form.blocks if block not in terms.custom], form.lo, form.hi)
    metric = variance + terms.quadratic_diagonal + 1e-280
    y = terms.prox(point.y, np.where(far, low, -np.inf), np.where(far, high, np.inf), metric).point
    # A multiplier that would collapse the weights is better approached in steps.
    y = np.where(far & (y * y * variance < _MILD_TILT**2), y, 0.0)
    return y if y.any() else None


def toward_edges(point: Iterate, terms: Penalty, ranges: tuple[Array, Array]) -> Array | None:
    """A step of iterative scaling, for the shares that must change by orders of magnitude.

    Where nearly all the weight is at one end of a row, the rest falls exponentially in y. Newton's
    step then takes a factor of only e off it, however far it has to go.
    """
    form, mean, y, (least, greatest) = point.form, point.tilt.mean, point.y, ranges
    centre, variance = form.matrix.centre, point.hessian.diagonal()
    edge = np.where(centre - least + mean < greatest - centre - mean, least, greatest)
    share = centre - edge + mean
    bound = np.where(y, binding(y, form.lo, form.hi), np.clip(centre + mean, form.lo, form.hi))
    fall = np.log(share / (bound - edge))
    rare = (share * share < _RARE * variance) & (np.abs(fall) > 1) & np.isfinite(fall)
    rare &= (terms.quadratic_diagonal == 0) & ~(terms.custom_rows & form.hard)
    if not rare.any():
        return None
    move = np.where(rare, fall * share / variance, 0.0)
    # Rows that share their rare outcomes share the work.
    overlap = np.where(rare, point.hessian @ move / (variance * move), 1.0)
    target = terms.nearest_allowed(y + move / np.maximum(overlap, 1))
    moved = np.abs((target - y) * variance / share)[rare].max() > 0.5
    return target if moved and _no_worse(point, terms, target) else None


def past_pressed_rows(point: Iterate, terms: Penalty, pressed: Array) -> Array | None:
    """Jump the multipliers of soft rows whose targets are at or beyond all their entries.

    Such a multiplier rises until sigma stops it, but Newton's method raises it by a constant
    each step. Taking away those rows' curvature sends it there at once.
    """
    form, tilt = point.form, point.tilt
    rows = (pressed != 0) & ~form.hard & ~terms.custom_rows
    if not rows.any() or not isinstance(tilt.hessian, np.ndarray):
        return None
    low, high = form.room(tilt.mean)
    metric = damping_metric(tilt.second, low, high, form.matrix.centre + tilt.mean, 0.0)
    flat = np.where(rows, 1e-10, 1.0)
    hessian = curvature.plus(tilt.hessian, LEAST_DAMPING * metric) * flat * flat[:, None]
    y = point.y + newton_step(terms, hessian, point.y, low, high).direction
    return y if _no_worse(point, terms, y) else None


def _no_worse(point: Iterate, terms: Penalty, y: Array) -> bool:
    """Whether the dual is as good at y as at the iterate."""
    form, tilt = point.form, point.tilt
    low, high = form.room(tilt.mean)

    def dual(at: Array, value: float) -> float:
        kinked = terms.support(at, low, high) + at @ terms.quadratic_times(at) / 2
        return float(value + tilt.mean @ at + kinked)

    before = dual(point.y, tilt.value)
    after = dual(y, form.divergence.tilt(form.matrix, y, sweep.NONE).value)
    return after <= before + 1e-14 * (1 + abs(before))
