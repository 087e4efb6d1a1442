"""Better places for Newton's method to start from, each found by a cheaper or easier problem."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np

from ..divergences import RelativeEntropy
from ..form import Form
from ..inputs import Array, frozen
from ..kernels import curvature, sweep
from ..kernels.matrix import Matrix
from ..terms import Terms
from .newton import LEAST_DAMPING, Guess, Iterate, damping_metric, iterates, needs_centre
from .step import newton_step

# Outcomes are sampled in runs that fill a cache line.
_RUN = 8


def from_sample(form: Form, terms: Terms) -> tuple[Form, Array, Guess | None] | None:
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
    for point in islice(iterates(small, terms, np.zeros(matrix.m), sweep.FULL), 15):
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


def whitened(point: Iterate, tol: float) -> Array | None:
    """Solve on with the hard equalities replaced by orthonormal combinations of them.

    The Hessian squares the rows' condition number, so it cannot see directions that are nearly
    redundant. A triangular factor can, and it tells them from the truly redundant ones.
    """
    form, weights = point.form, point.tilt.weights
    matrix, rows = form.matrix, form.exact & (form.lo == form.hi)
    if not matrix.can_centre or rows.sum() < 2 or isinstance(point.hessian, curvature.MatrixFree):
        return None
    factor = matrix.reduce(
        sweep.triangle, sweep.merge_triangles, weights, mean=point.tilt.mean, rows=rows
    )[1:, 1:]
    # Each row is measured against its distance from zero too, which sets its rounding.
    spread = np.linalg.norm(factor, axis=0)
    spread += 1e-3 * np.abs(matrix.centre + point.tilt.mean)[rows] + 1e-140
    _, values, vectors = np.linalg.svd(factor / spread)
    values = np.pad(values, (0, len(vectors) - values.size))
    real = values > 1e-13
    if not real.any():
        return None
    # Redundant combinations become rows of zeros, whose targets the certificate checks later.
    basis, inverse = np.eye(matrix.m), np.eye(matrix.m)
    basis[np.ix_(rows, rows)] = vectors / spread * np.where(real, 1 / values, 0)[:, None]
    inverse[np.ix_(rows, rows)] = vectors * spread * (values * real)[:, None]
    centre = np.where(rows, form.lo, matrix.centre)
    lo, hi = form.lo - centre, form.hi - centre
    white = replace(form, matrix=matrix.centred(centre).transformed(basis), lo=lo, hi=hi)
    terms = Terms(white.blocks, lo, hi)
    inner = None
    for inner in islice(iterates(white, terms, inverse @ point.y, sweep.FULL), 30):
        if inner.decrement <= tol:
            return basis.T @ (inner.y + inner.direction)
    # Rounding that was taken for a real direction leads nowhere.
    return basis.T @ inner.y if inner and inner.decrement < 1 else None


def past_pressed_rows(point: Iterate, terms: Terms, pressed: Array) -> Array | None:
    """Jump the multipliers of soft rows whose targets are at or beyond all their entries.

    Such a multiplier rises until sigma stops it, but Newton's method raises it by a constant
    each step. Taking away those rows' curvature sends it there at once.
    """
    form, tilt = point.form, point.tilt
    rows = (pressed != 0) & ~form.hard & ~terms.custom_rows
    if not rows.any() or tilt.hessian is None or isinstance(tilt.hessian, curvature.MatrixFree):
        return None
    low, high = form.room(tilt.mean)
    metric = damping_metric(tilt.second, low, high, form.matrix.centre + tilt.mean, 0.0)
    flat = np.where(rows, 1e-10, 1.0)
    hessian = curvature.plus(tilt.hessian, LEAST_DAMPING * metric) * flat * flat[:, None]
    step = newton_step(terms, hessian, point.y, low, high)
    if step is None:
        return None
    y = point.y + step.direction
    before = tilt.value + tilt.mean @ point.y + terms.support(point.y, low, high)
    trial = form.divergence.tilt(form.matrix, y, sweep.NONE)
    after = trial.value + tilt.mean @ y + terms.support(y, low, high)
    after += (y @ terms.quadratic_times(y) - point.y @ terms.quadratic_times(point.y)) / 2
    return y if after <= before + 1e-14 * (1 + abs(before)) else None
