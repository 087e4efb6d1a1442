"""Fill in the sigmas between solved ones, with every sweep over A shared among them.

Means and Hessians are taken at a few knots and interpolated. Chord steps then correct all the
points together. A point that does not settle is left to the safeguarded solver.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._base import deadline
from ..._base.inputs import Array, Mask
from ..._linalg import curvature, sweep
from ..._model.blocks import Block, outside
from ..._model.form import Form
from ..._results.solution import Solution
from ..damped import damping_metric, least_damping
from ..newton import State, Step, iterate
from ..subproblem import Minimiser
from .members import can_batch, certified, steps

# The distance between knots, in standard deviations of the scores A'y. An interpolated Hessian is
# then good to about a hundredth, so each chord step gains two digits.
_KNOT_SPACING = 0.25
# A point whose decrement shrinks less than this gets a Hessian of its own.
_SLOWEST_RATE = 0.05
# At that rate, this many rounds would gain fifteen digits.
_MOST_ROUNDS = 12
# All the Hessians together take at most 64 MB, and each is quick to factor.
_MOST_HESSIAN_ENTRIES, _MOST_ROWS = 2**23, 400
# Measured: from this many outcomes, a first correction in single precision pays for itself. This
# damping, a thousand times its rounding, keeps it from moving y far along redundant rows.
_MANY_OUTCOMES, _SINGLE_DAMPING = 2000, 1e-4
# The relative error of the dual's value, with room for scores that are not centred.
_VALUE_ROUNDING = 1e-11


class _Tilts(NamedTuple):
    """For each point, the dual's value, the moments, and the weights up to a factor."""

    value: Array
    moments: Array
    raw: Array


class _Chord:
    """The `Dual` and the `StepRule` of many sigmas: Newton's method with Hessians that are kept."""

    def __init__(self, form: Form, block: Block, sigmas: Array, hessians: Array) -> None:
        self.form, self.block, self.sigmas, self.hessians = form, block, sigmas, hessians
        self.previous = np.full(sigmas.size, np.inf)

    def tilts(self, y: Array, guess: Array) -> _Tilts:
        # Separate arrays, so that a solution keeps only its own weights alive.
        raw = np.fromiter((np.empty(self.form.A.k) for _ in y), object, len(y))
        return _Tilts(*self.form.objective.tilts(self.form.A, y, guess, list(raw)), raw)

    def along(self, state: State, move: Array, members: Mask | None) -> tuple[_Tilts, Array]:
        at = state if members is None else state.only(members)
        # The weights that are left behind are dropped before the next are made.
        state.tilt.raw[:] = at.tilt.raw[:] = None
        tilts = self.tilts(at.y + move, at.tilt.value - np.vecdot(at.tilt.moments, move))
        return tilts, tilts.value - at.tilt.value

    def rounding(self, state: State, slope: Array, excess: Array) -> Array:
        return np.asarray(_VALUE_ROUNDING * (1 + np.abs(state.tilt.value)))

    def propose(self, state: State) -> Step:
        value, moments, _ = state.tilt
        step = steps(
            self.form, self.block, self.sigmas, self.hessians, state.y, np.nan_to_num(moments)
        )
        gain = np.abs(np.vecdot(step.direction, step.fall))
        usable = np.isfinite(value + moments.sum(axis=1)) & step.solved
        return Step(
            step.direction, gain, np.where(usable, np.sqrt(gain), np.inf), np.ones(len(gain))
        )

    def taken(self, before: State, length: Array, after: State) -> None:
        for i in np.flatnonzero(before.step.error > _SLOWEST_RATE * self.previous):
            self.hessians[i] = _local(self.form, after.y[i]).hessian
        self.previous = before.step.error

    def keep(self, members: Mask) -> None:
        self.sigmas, self.hessians = self.sigmas[members], self.hessians[members]
        self.previous = self.previous[members]


class _Local(NamedTuple):
    """The dual's value and derivatives at y: for one point, or stacked for several."""

    y: Array
    value: Any
    mean: Array
    hessian: Array


def can_correct(form: Form, block: Block, points: int) -> bool:
    """Whether the Hessians are small, and change smoothly enough to be interpolated."""
    m = form.A.m
    small = m <= _MOST_ROWS and points * m**2 <= _MOST_HESSIAN_ENTRIES
    shared = form.objective.batches and form.A.shares_sweeps and form.unit is None
    return small and shared and can_batch(form, block)


def fill(
    block: Block, sigmas: Array, solved: Mapping[int, Solution]
) -> Iterator[tuple[int, Solution]]:
    """Yield certified solutions by position. The first and the last must be solved already."""
    first = solved[0]
    form, tol = first.verdict.centred(), first.certificate.tol
    live = np.array([i for i in range(sigmas.size) if i not in solved])
    knots = {i: _local(form, one.y) for i, one in solved.items()}
    places = sorted(knots)
    y = np.array([np.interp(sigmas[live], sigmas[places], row) for row in
                  np.transpose([knots[i].y for i in places])]).T  # fmt: skip
    step_all = partial(steps, form, block, sigmas[live])
    guess = _predicted(step_all, knots, live, y)
    if chosen := _new_knots(knots, live, guess):
        knots |= {int(live[i]): _local(form, guess.y[i]) for i in chosen}
        guess = _predicted(step_all, knots, live, guess.y)
    y, value, _, hessian = guess
    if form.A.k > _MANY_OUTCOMES and np.all(form.A.movable):
        moments = form.objective.tilts(form.A, y.astype(np.float32), value)[1]
        damped = curvature.plus(hessian, _SINGLE_DAMPING * curvature.diagonal(hessian))
        y = y + step_all(damped, y, np.where(np.isfinite(moments), moments, guess.mean)).direction
    chord = _Chord(form, block, sigmas[live], hessian)
    state = State(y, chord.tilts(y, value))
    for rounds in range(_MOST_ROUNDS):
        if not iterate(chord, chord, state, lambda state: state.step is not None):
            return
        if (done := state.step.error <= tol / 2).any():
            weights = [np.divide(raw, raw.sum(), out=raw) for raw in state.tilt.raw[done]]
            found = certified(first, block, sigmas[live[done]], weights, state.y[done], rounds)
            yield from ((int(i), one) for i, one in zip(live[done], found, strict=True) if one)
        if not (going := ~done & (state.step.error < np.minimum(chord.previous, 1))).any():
            return
        deadline.check()
        live, state = live[going], state.only(going)
        chord.keep(going)


def _local(form: Form, y: Array) -> _Local:
    A, tilt = form.A, form.objective.tilt(form.A, y, sweep.FULL)
    miss = outside(*form.room(tilt.moments))
    metric = damping_metric(tilt.second, miss, A.centre + tilt.moments, A.rounding)
    ridge = least_damping(A.rounding) * metric
    return _Local(y, tilt.value, tilt.moments, curvature.plus(tilt.hessian, ridge))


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
    step_all: Callable[..., Minimiser], knots: Mapping[int, _Local], live: Any, y: Array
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
