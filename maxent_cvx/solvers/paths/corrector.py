"""Fill in the sigmas between solved ones, with every sweep over A shared among them.

Means and Hessians are taken at a few knots and interpolated. Full steps then correct all the
points together. A point that does not settle is left to the safeguarded solver.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..._base import deadline
from ..._base.inputs import Array
from ..._linalg import curvature, sweep
from ..._model.form import Block, Form
from ..._model.objectives import RelativeEntropy, Tilt
from ..._results.solution import Solution
from ..newton import damping_metric, least_damping
from ..step import Step
from .members import can_batch, certified, steps

# The distance between knots, in standard deviations of the scores A'y.
_KNOT_SPACING = 0.25
_MOST_ROUNDS = 12
_MOST_HESSIAN_ENTRIES = 2**23
_MOST_ROWS = 400
# From this many outcomes, a first correction in single precision pays for itself.
_MANY_OUTCOMES = 2000
# The weights of one tile, for all points, fit in cache.
_TILE_ENTRIES = 2**16


class _Local(NamedTuple):
    """The dual's value and derivatives at y: for one point, or stacked for several."""

    y: Array
    value: Any
    mean: Array
    hessian: Array


def can_correct(form: Form, block: Block, points: int) -> bool:
    """Whether the Hessians are small, and change smoothly enough to be interpolated."""
    matrix = form.matrix
    small = matrix.m <= _MOST_ROWS and points * matrix.m**2 <= _MOST_HESSIAN_ENTRIES
    smooth = type(form.divergence) is RelativeEntropy
    return small and smooth and matrix.in_memory and can_batch(form, block)


def fill(
    block: Block, sigmas: Array, solved: Mapping[int, Solution]
) -> Iterator[tuple[int, Solution]]:
    """Yield certified solutions by position. The first and the last must be solved already."""
    first = solved[0]
    form, tol = first.form, first.certificate.tol
    live = np.array([i for i in range(sigmas.size) if i not in solved])
    knots = {i: _local(form, one.y / form.unit) for i, one in solved.items()}
    places = sorted(knots)
    y = np.array([np.interp(sigmas[live], sigmas[places], row) for row in
                  np.transpose([knots[i].y for i in places])]).T  # fmt: skip
    step_all = partial(steps, form, block, sigmas[live])
    guess = _predicted(step_all, knots, live, y)
    if chosen := _new_knots(knots, live, guess):
        knots |= {int(live[i]): _local(form, guess.y[i]) for i in chosen}
        guess = _predicted(step_all, knots, live, guess.y)
    y, value, _, hessian = guess
    if form.matrix.k > _MANY_OUTCOMES and form.matrix.can_centre:
        # Single precision is three times as fast, and good enough for the first correction. More
        # damping keeps its rounding from moving y far along redundant rows.
        mean = _shared_sweep(form, y, value, [], np.float32)[1]
        damped = curvature.plus(hessian, 1e-4 * curvature.diagonal(hessian))
        y = y + step_all(damped, y, np.where(np.isfinite(mean), mean, guess.mean)).direction
    before = np.full(live.size, np.inf)
    for rounds in range(_MOST_ROUNDS):
        tilts = _tilts(form, y, value)
        value, mean = np.array([t.value for t in tilts]), np.array([t.mean for t in tilts])
        step = steps(form, block, sigmas[live], hessian, y, np.nan_to_num(mean))
        decrement = np.sqrt(np.abs(np.vecdot(step.direction, step.fall)))
        decrement[~np.isfinite(value + mean.sum(axis=1))] = np.inf
        if (done := (decrement <= tol / 2) & step.settled).any():
            weights = [tilt.weights for tilt in compress(tilts, done)]
            found = certified(first, block, sigmas[live[done]], weights, y[done], rounds)
            yield from ((int(i), one) for i, one in zip(live[done], found, strict=True) if one)
        # The weights of the points that go on are dropped before the next are made.
        del tilts
        going = ~done & (decrement < np.minimum(before, 1))
        if not going.any():
            return
        deadline.check()
        value = (value - np.vecdot(mean, step.direction))[going]
        y, live, hessian = (y + step.direction)[going], live[going], hessian[going]
        slow, before = (decrement > 0.05 * before)[going], decrement[going]
        for i in np.flatnonzero(slow):
            hessian[i] = _local(form, y[i]).hessian


def _local(form: Form, y: Array) -> _Local:
    tilt, matrix = form.divergence.tilt(form.matrix, y, sweep.FULL), form.matrix
    metric = damping_metric(
        tilt.second, *form.room(tilt.mean), matrix.centre + tilt.mean, matrix.rounding
    )
    ridge = least_damping(matrix.rounding) * metric
    return _Local(y, tilt.value, tilt.mean, curvature.plus(tilt.hessian, ridge))


def _interpolated(knots: Mapping[int, _Local], live: Any, y: Array) -> _Local:
    """The place nearest each y on the chord between its knots, and the derivatives there."""
    places = sorted(knots)
    table = [np.array(column) for column in zip(*(knots[i] for i in places), strict=True)]
    after = np.searchsorted(places, live)
    start, end = (_Local(*(column[at] for column in table)) for at in (after - 1, after))
    chord, fall = end.y - start.y, start.mean - end.mean
    share = np.clip(np.nan_to_num(np.vecdot(y - start.y, fall) / np.vecdot(chord, fall)), 0, 1)
    across, change = share[:, None], end.hessian - start.hessian
    bow = across * (1 - across) / 2 * np.matvec(change, chord)
    return _Local(
        start.y + across * chord,
        start.value + share * (end.value - start.value),
        start.mean - across * fall + bow,
        start.hessian + across[..., None] * change,
    )


def _predicted(
    step_all: Callable[..., Step], knots: Mapping[int, _Local], live: Any, y: Array
) -> _Local:
    """Solve the quadratic model that the knots give near each y."""
    near = _interpolated(knots, live, y)
    mean = near.mean - np.matvec(near.hessian, y - near.y)
    step = step_all(near.hessian, y, mean)
    y = y + step.direction
    value = near.value - np.vecdot(near.mean, y - near.y)
    return _Local(y, value, mean - step.fall, _interpolated(knots, live, y).hessian)


def _new_knots(knots: Mapping[int, _Local], live: Any, guess: _Local) -> list[int]:
    """Walk along the path, and choose each last point within reach of the knot before it."""
    points = {i: (knot.y, knot.mean) for i, knot in knots.items()}
    points |= dict(zip(live.tolist(), zip(guess.y, guess.mean, strict=True), strict=True))
    y, mean = np.array([points[i] for i in range(len(points))]).transpose(1, 0, 2)
    lengths = np.sqrt(np.abs(np.vecdot(np.diff(y, axis=0), np.diff(mean, axis=0))))
    chosen, walked = [], 0.0
    for i, length in enumerate(lengths.tolist()):
        if i in knots or walked + length > _KNOT_SPACING:
            chosen += [] if i in knots else [int(np.searchsorted(live, i))]
            walked = 0.0
        walked += length
    return chosen


def _tilts(form: Form, y: Array, guess: Array) -> list[Tilt]:
    """The tilt at each y, given a guess at its value that keeps the exponentials in range."""
    raws = [np.empty(form.matrix.k) for _ in y]
    masses, means = _shared_sweep(form, y, guess, raws, np.float64)
    values = (guess + np.log(masses)).tolist()
    return [
        Tilt(value, mean, value, partial(np.divide, raw, mass, out=raw))
        for value, mean, raw, mass in zip(values, means, raws, masses, strict=True)
    ]


def _shared_sweep(
    form: Form, y: Array, value: Array, outs: list[Array], dtype: Any
) -> tuple[Array, Array]:
    """The mass and the moments of each ``q exp(-A'y - value)``, which is left in ``outs``."""
    assert isinstance(form.divergence, RelativeEntropy)
    log_prior = form.divergence.log_prior
    shift = value + (math.log(form.matrix.k) if log_prior is None else 0.0)
    sums: Array = form.matrix.reduce(
        _sums, np.add, log_prior, *outs, y=y.astype(dtype), shift=shift.astype(dtype)
    )
    return sums[:, 0], sums[:, 1:] / sums[:, :1]


def _sums(block: Any, log_prior: Any, *outs: Array, y: Array, shift: Array) -> Array:
    total, width = np.zeros((len(y), len(y.T) + 1)), max(_TILE_ENTRIES // len(y), 512)
    for start in range(0, block.shape[1], width):
        span = slice(start, start + width)
        tile = block[:, span].astype(y.dtype, copy=False)
        raw = -y @ tile
        if log_prior is not None:
            raw += log_prior[span].astype(y.dtype, copy=False)
        raw -= shift[:, None]
        np.exp(raw, out=raw)
        total[:, 0] += raw.sum(axis=1)
        total[:, 1:] += raw @ tile.T
        for out, row in zip(outs, raw, strict=False):
            out[span] = row
    return total
