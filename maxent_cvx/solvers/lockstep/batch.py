"""Many small soft problems of one shape, taking their Newton steps in lockstep."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..._base import deadline
from ..._base.inputs import Array, Mask
from ..._linalg.dense import DenseBatch
from ..._linalg.operator import ROUNDING
from ..._model.form import Form
from ..._model.objectives.softmax import Softmax
from ..._model.penalty import Penalty
from ..._verify.verifier import certify
from ..newton import State, iterate
from .rules import rule_for

# About the numbers in one batch's data: enough to hide Python's share of each round.
_BATCH_ENTRIES = 2**21
# Below this, a second thread costs more in waiting than it saves.
_SHARED_ENTRIES = 2**20
# Most batches need under twenty rounds. What is left after this many goes to the single solver.
_MOST_ROUNDS = 150
# The relative error of a rise in the log-sum-exp: some five hundred roundings.
_RISE_ROUNDING = 1e-13


class Answers(NamedTuple):
    """Each problem's weights if they are certified, and its last multipliers in any case."""

    weights: Array
    y: Array
    certified: Mask


class _Tilts(NamedTuple):
    """Each problem's weights, with their logarithms and moments."""

    logs: Array
    weights: Array
    moments: Array


class _Problems(NamedTuple):
    """The `Dual` of a batch. Each row is less a centre: its nearest value to its target.

    Log weights are carried from step to step, which keeps digits that a large y would lose.
    """

    A: Array
    b: Array

    def only(self, members: Mask) -> _Problems:
        return _Problems(self.A[members], self.b[members])

    def along(self, state: State, move: Array, members: Mask | None) -> tuple[_Tilts, Array]:
        chosen = slice(None) if members is None else members
        A = self.A[chosen]
        return _normalised(A, state.tilt.logs[chosen] - np.vecmat(move, A))

    def rounding(self, state: State, slope: Array, excess: Array) -> Array:
        return _RISE_ROUNDING * (1 + np.abs(slope))


def runs(penalty: Penalty, n: int, k: int) -> list[slice]:
    """Split n problems of k outcomes into batches: none, if lockstep does not suit them."""
    m = penalty.lo.size
    # The data, and about four vectors over the outcomes and twelve over the rows.
    each = (m + 4) * (max(k, m) + 12 if penalty.couplings else k + 12)
    if penalty.custom or each > _BATCH_ENTRIES:
        return []
    count = -(-n // (_BATCH_ENTRIES // each))
    count += count % 2 if n * each > _SHARED_ENTRIES and count < n else 0
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


def solve(penalty: Penalty, A: Array, b: Array, tol: float) -> Answers:
    """Minimise ``I(w; uniform) + sigma * D(A w - b)`` for A of shape (n, m, k) and b of (n, m).

    ``penalty`` holds the one soft block, whose distortion must have a NumPy form. Problems that
    do not converge in step with the others are left uncertified, for `driver.solve` to finish.
    """
    n, m, k = A.shape
    answers = Answers(np.empty((n, k)), np.zeros((n, m)), np.zeros(n, dtype=bool))
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        _descend(penalty, A, b, tol, answers)
    return answers


def _centred(A: Array, b: Array) -> _Problems:
    by_outcome = np.ascontiguousarray(A.transpose(2, 0, 1))
    centre = np.clip(b, by_outcome.min(axis=0), by_outcome.max(axis=0))
    return _Problems(np.subtract(A, centre[..., None], order="C"), b - centre)


def _descend(penalty: Penalty, A: Array, b: Array, tol: float, answers: Answers) -> None:
    problems, live, rounds = _centred(A, b), np.arange(len(b)), 0
    tilts = _normalised(problems.A, _without_exact_matches(penalty, problems))[0]
    state, rule = (
        State(np.zeros(b.T.shape).T, tilts),
        rule_for(penalty)(penalty, *problems, tilts, tol),
    )

    def stop(state: State) -> bool:
        nonlocal rounds
        if state.step is not None:
            return False
        rounds += 1
        # Judging has a fixed cost, about that of a round of 80, so the first to arrive wait.
        company = np.count_nonzero(rule.arrived) >= min(0.8 * live.size, live.size / 8 + 80)
        return bool(company) or rounds >= _MOST_ROUNDS or deadline.remaining() < 0

    while iterate(problems, rule, state, stop):
        answers.y[live], leaving = state.y, rule.arrived.copy()
        if leaving.any():
            chosen, y = live[leaving], state.y[leaving]
            weights = _weights(problems.only(leaving), y, state.tilt.logs[leaving])
            targets, objective = b[chosen], Softmax(A.shape[2])
            stated = Form(DenseBatch(A[chosen]), targets, targets, tuple(penalty.blocks), objective)
            passed = answers.certified[chosen] = certify(stated, weights, y, tol).ok
            answers.weights[chosen] = weights
            leaving[rule.arrived] = passed | np.isnan(y).any(axis=1)
        if leaving.all() or rounds >= _MOST_ROUNDS or deadline.remaining() < 0:
            return
        live, problems, state = live[~leaving], problems.only(~leaving), state.only(~leaving)
        rule.keep(~leaving, *problems)


def _without_exact_matches(penalty: Penalty, rows: _Problems) -> Array:
    """A log prior that leaves out the outcomes equal to the target, if that keeps y the same.

    Under a norm the dual is ``log(matches + rest(y))``, which has the minimiser of
    ``log(rest(y))``. It flattens as the matches take all the weight, and Newton's method crawls.
    """
    match = (rows.A[:, 0] == 0) & ~rows.b.any(axis=1, keepdims=True)
    if penalty.quadratic or not match.any():
        return np.zeros(match.shape)
    match &= ~rows.A.any(axis=1)
    return np.where(match & ~match.all(axis=1, keepdims=True), -np.inf, 0.0)


def _normalised(A: Array, exponents: Array) -> tuple[_Tilts, Array]:
    """Normalise some log weights, in place, and give the log of their total too."""
    peak = exponents[_largest(exponents)]
    exponents -= peak
    weights = np.exp(exponents)
    mass = np.einsum("nk->n", weights)[:, None]
    weights /= mass
    log_mass = np.log(mass)
    exponents -= log_mass
    return _Tilts(exponents, weights, np.matvec(A, weights)), (peak + log_mass)[:, 0]


def _largest(values: Array) -> tuple[Any, Any]:
    """An index that picks each row's largest entry, as a column. On short rows it beats `max`."""
    return np.arange(len(values))[:, None], values.argmax(axis=1, keepdims=True)


def _weights(rows: _Problems, y: Array, logs: Array) -> Array:
    """The weights to put to the verifier."""
    exponents = np.vecmat(-y, rows.A)
    # With a large y, rounding in A'y alone would move the moments by more than tol. Within
    # that rounding, the logs that were carried from step to step are the better value.
    top = _largest(logs)
    exponents -= exponents[top] - logs[top]
    rounding = ROUNDING * np.vecmat(np.abs(y), np.abs(rows.A))
    rounding += rounding[top]
    return _normalised(rows.A, logs.clip(exponents - rounding, exponents + rounding))[0].weights
