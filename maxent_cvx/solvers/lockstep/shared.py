"""Many problems that share A: one matrix product sweeps them all, and gives all their Hessians.

Newton's method runs in single precision, on whitened rows, until its steps are short. Chord steps
in double precision then finish with the last Hessians. A member that falls behind is dropped, and
the caller gives it to the safeguarded solver.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..._base import deadline
from ..._base.inputs import Array, Mask
from ..._base.threads import fold, serial_blas
from ..._linalg import curvature, rowspace, sweep
from ..._linalg.operator import Operator
from ..._linalg.sweep import LARGEST_TEMPORARY
from ..._model.blocks import outside
from ..._model.family import Family
from ..._model.form import Form
from ..._model.penalty import Penalty
from ..._verify.verdict import Verdict
from ..._verify.verifier import certify
from ..damped import damping_metric, least_damping, off_centre
from ..newton import State, Step, iterate
from ..rays import LIGHT
from ..subproblem import minimise_model

# Measured: past this many rows, or below this many members, single solves are as fast.
_MOST_ROWS, _FEWEST_MEMBERS = 100, 4
# The members of one run have this many weights or Hessian entries: enough to hide Python's share
# of a round. There are at least the second figure, which share the cost of preparing each tile.
_RUN_ENTRIES, _SHORTEST_RUN = 2**18, 256
# At least this many members share the verifier's reading of A.
_CERTIFIED_TOGETHER = 8
# The mean of this many bootstrap priors leaves out only 0.03% of the outcomes.
_TYPICAL_PRIORS = 8
# The relative error of a sweep in each precision, with room to spare.
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 1e-5, 1e-11
# Single precision hands over at this decrement: the step then leaves about its own rounding.
_HANDOVER = 1e-3
# Most members need under ten rounds. One that needs more than this is likely on the boundary.
_MOST_ROUNDS = 20
# A Hessian is off by up to about this many times the decrement at which it was taken.
_CHORD_ERROR = 20
# The share of tol to aim at. The verifier's unit for a rare row is far below a standard deviation.
_GOAL = 0.02
# A chord step that shrinks the decrement by less than this has a poor Hessian.
_SLOWEST_RATE = 0.3
# A first step is cut to this decrement, as in the single solver.
_LONGEST_STEP = 2.0
# With a whitened Hessian's eigenvalues above this, tiny weights cannot be hiding a face.
_DEFINITE = 1e-3

Accept = Callable[[Array, Verdict, Array], None]


class _Tilts(NamedTuple):
    """For each member, the dual's value, the moments, and the Hessian of the whitened rows."""

    value: Array
    moments: Array
    whitened: Array


class _Reached(NamedTuple):
    """Some members after their last step, with a guess at the value, and that step's figures."""

    members: Array
    y: Array
    value: Array
    whitened: Array
    decrement: Array


class _Rows(NamedTuple):
    """Under a typical prior, A is ``mean + root' Z`` for the white rows ``basis' A``."""

    A: Operator
    mean: Array
    basis: Array
    root: Array


def suits(family: Family) -> bool:
    """Whether the members' steps and certificates can be taken together."""
    if not family.form.objective.batches:
        return False
    form, penalty = family[:1], Penalty.of(family[0])
    plain = form.A.shares_sweeps and form.unit is None and not form.extras
    return plain and penalty.batches and not (penalty.couplings and form.lo is not form.hi)


def solve(
    family: Family, y: Array, tol: float, accept: Accept, like: Verdict | None = None
) -> None:
    """Step from each row of y, and give ``accept`` some members, their verdicts and their steps.

    If the members share a boundary, ``like`` is the verdict on one of them.
    """
    A, n = family.form.A, family.size
    if not (n >= _FEWEST_MEMBERS and 0 < A.m <= _MOST_ROWS and suits(family)):
        return
    with np.errstate(all="ignore"), serial_blas():
        typical = (family.form.objective if like is None else like.face).prior
        if family.priors:
            typical = np.exp(family.priors[0][:_TYPICAL_PRIORS]).mean(axis=0)
        if (rows := _whitened(A, typical)) is None:
            return

        def run(members: Array) -> None:
            with suppress(np.linalg.LinAlgError):
                _Run(family, rows, members, tol, like).finish(y[members], accept)

        count = -(-n // max(_RUN_ENTRIES // max(A.k, A.m**2), _SHORTEST_RUN))
        # An even number shares out well among threads, unless each sweep is shared out already.
        count += count % 2 if n * A.k > _RUN_ENTRIES >= A.entries else 0
        runs = np.array_split(np.arange(n), count)
        fold(run, runs, lambda *_: None)


def _whitened(A: Operator, prior: Array) -> _Rows | None:
    """None if some rows are so nearly dependent that only the single solver could be trusted."""
    sums = A.sums(prior := prior / prior.sum(), sweep.FULL)
    if (off_centre(sums.first, sums.second.diagonal() - sums.first**2) & A.movable).any():
        sums = (A := A.centred_under(prior)).sums(prior, sweep.FULL)
    space = rowspace.of_rows(A, prior, sums=sums)
    if space.spread.any() or not space.resolved.size:
        return None
    return _Rows(A, sums.first, space.whitener(), space.root())


class _Run:
    """The `Dual` and the `StepRule` of some members, which are dropped as they finish."""

    def __init__(
        self, family: Family, rows: _Rows, members: Array, tol: float, like: Verdict | None
    ) -> None:
        self.family, self.rows, self.tol, self.like = family, rows, tol, like
        self.single, self.steps = True, np.zeros(family.size, dtype=np.intp)
        self._keep(members)

    def _keep(self, members: Array) -> None:
        self.members, self.form = members, self.family[members].centred(self.rows.A.centre)
        self.penalty = Penalty.of(self.form)

    def _objective(self, form: Form) -> Any:
        return form.objective if self.like is None else self.like.face

    def finish(self, y: Array, accept: Accept) -> None:
        y, unknown = self.penalty.nearest_allowed(y), np.full(len(y), np.inf)
        near = self._descend(State(y, self._tilts(self.form, y, -y @ self.rows.mean)), unknown)
        if near.members.size:
            self.single = False
            self._keep(near.members)
            tilts = self._tilts(self.form, near.y, near.value, near.whitened)
            self._certify(self._descend(State(near.y, tilts), near.decrement), accept)

    def _descend(self, state: State, previous: Array) -> _Reached:
        """Iterate in one precision, from steps whose decrements were ``previous``."""
        found = []
        for rounds in range(_MOST_ROUNDS):
            deadline.check()
            moved = iterate(self, self, state, lambda state: state.step is not None)
            error = np.where(moved, state.step.error, np.inf)
            done, going = error <= _HANDOVER, error < np.inf
            if not self.single:
                # A chord step leaves the share of its decrement that the last one left. At first,
                # that share is about the Hessian's error.
                rate = error / previous if rounds else _CHORD_ERROR * (previous + _SINGLE_ROUNDING)
                going &= rate < _SLOWEST_RATE if rounds else True
                done = error * np.minimum(rate, 1) <= _GOAL * self.tol
            at = state.only(done)
            value = at.tilt.value - np.vecdot(at.tilt.moments, at.step.direction)
            y = at.y + at.step.direction
            found.append(_Reached(self.members[done], y, value, at.tilt.whitened, error[done]))
            self.steps[self.members] += 1
            if not (going := going & ~done).any():
                break
            previous = error[going]
            if not going.all():
                state = state.only(going)
                self._keep(self.members[going])
        return _Reached(*map(np.concatenate, zip(*found, strict=True)))

    def _tilts(self, form: Form, y: Array, guess: Array, whitened: Any = None) -> _Tilts:
        A, mean, basis, root = self.rows
        objective = self._objective(form)
        if not self.single:
            value, moments, _ = objective.tilts(A, y, guess)
            return _Tilts(value, moments, whitened)
        level = y @ mean
        value, white, second = objective.tilts(A, y @ root.T, guess + level, (basis, mean))
        second -= white[:, None] * white[..., None]
        return _Tilts(value - level, mean + white @ root, second)

    def along(self, state: State, move: Array, members: Mask | None) -> tuple[_Tilts, Array]:
        at = state if members is None else state.only(members)
        form = self.form if members is None else self.family[self.members[members]]
        # By convexity this guess is too low, so the weights can overflow but never all vanish.
        guess = at.tilt.value - np.vecdot(at.tilt.moments, move)
        tilts = self._tilts(form, at.y + move, guess, at.tilt.whitened)
        return tilts, tilts.value - at.tilt.value

    def rounding(self, state: State, slope: Array, excess: Array) -> Array:
        size = 1 + np.abs(state.tilt.value)
        return np.asarray(size * (_SINGLE_ROUNDING if self.single else _DOUBLE_ROUNDING))

    def propose(self, state: State) -> Step:
        (A, _, _, root), (value, moments, whitened), y = self.rows, state.tilt, state.y
        usable = np.isfinite(value + whitened.sum(axis=(1, 2)) + moments.sum(axis=1))
        if not usable.all():
            whitened, moments = np.nan_to_num(whitened), np.nan_to_num(moments)
        whitened = curvature.plus(whitened, np.array(_SINGLE_ROUNDING / 10))
        hessian = root.T @ whitened @ root
        low, high = self.form.room(moments)
        second = np.abs(curvature.diagonal(hessian)) + moments * moments
        metric = damping_metric(second, outside(low, high), A.centre + moments, A.rounding)
        hessian = curvature.plus(hessian, least_damping(A.rounding) * metric)
        direction, fall, _, solved = minimise_model(self.penalty, hessian, y, low, high)
        # Full steps do not solve every model, and a batch has no search. The rest go singly, each
        # from where the last ended, which on a path has nearly the right rows active.
        for i in np.flatnonzero(usable & ~np.asarray(solved)):
            lead = (y[i - 1] + direction[i - 1] - y[i]) * bool(i and self.family.sigmas)
            moved = hessian[i] @ lead
            penalty = Penalty.of(self.family[self.members[i]])
            ends = low[i] + moved, high[i] + moved
            alone = minimise_model(penalty, hessian[i], y[i] + lead, *ends)
            direction[i], fall[i], usable[i] = (
                lead + alone.direction,
                moved + alone.fall,
                alone.solved,
            )
        # In the white rows, a long step along redundant rows counts for nothing, as it should.
        white, gain = direction @ root.T, np.abs(np.vecdot(direction, fall))
        decrement = np.sqrt(np.abs(np.vecdot(white, np.matvec(whitened, white))))
        error = np.where(usable & np.isfinite(decrement), decrement, np.inf)
        return Step(direction, gain, error, np.minimum(_LONGEST_STEP / error, 1) ** self.single)

    def taken(self, before: State, length: Array, after: State) -> None:
        """Nothing is carried from step to step."""

    def _certify(self, reached: _Reached, accept: Accept) -> None:
        members, y, value, whitened, _ = reached
        A, rays = self.rows.A, () if self.like is None else self.like.rays
        for start in range(
            0, members.size, count := max(2 * LARGEST_TEMPORARY // A.k, _CERTIFIED_TOGETHER)
        ):
            deadline.check()
            run = np.arange(start, min(start + count, members.size))
            form = self.family[members[run]]
            weights = self._objective(form).weights(A, y[run], value[run])
            light = np.flatnonzero(weights.min(axis=1) <= LIGHT)
            clear = np.linalg.eigvalsh(whitened[run[light]])[:, 0] > _DEFINITE
            weights[light[~clear]] = np.nan
            accept(
                members[run],
                certify(form, weights, y[run], self.tol, rays),
                self.steps[members[run]],
            )
