"""Many small soft problems of one shape, taking their Newton steps in lockstep."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..._base import deadline
from ..._base.inputs import Array, Mask
from ..._linalg import sweep
from ..._linalg.operator import Stack
from ..._model.form import Form
from ..._model.objectives import RelativeEntropy
from ..._model.penalty import Penalty
from ..._verify.verifier import certify
from ..newton import shorter, surplus
from .hessians import Formed, LowRank, batch_last
from .steps import Proposal, rule_for

# About the numbers in one batch's data: enough to hide Python's share of each round.
_BATCH_ENTRIES = 2**21
# Below this, a second thread costs more in waiting than it saves.
_SHARED_ENTRIES = 2**20
_MOST_ROUNDS = 150
_MOST_BACKTRACKS = 20


class Answers(NamedTuple):
    """Each problem's weights if they are certified, and its last multipliers in any case."""

    weights: Array
    y: Array
    certified: Mask


class _Rows(NamedTuple):
    """The problems, less a centre that is each row's nearest value to its target."""

    A: Array
    b: Array
    # 1 where no entry of a row is below its target and some are above, -1 for the reverse.
    pressed: Array

    def only(self, problems: Mask) -> _Rows:
        return _Rows(*(part[problems] for part in self))


class _Tilts(NamedTuple):
    """Weights with their logarithms and moments, and the log-sum-exp's rise in getting there."""

    logs: Array
    weights: Array
    mean: Array
    rise: Array


def runs(terms: Penalty, n: int, k: int) -> list[slice]:
    """Split n problems of k outcomes into batches: none, if lockstep does not suit them."""
    m = terms.lo.size
    each = (m + 4) * (max(k, m) + 12 if terms.couplings else k + 12)
    if terms.custom or each > _BATCH_ENTRIES:
        return []
    count = -(-n // (_BATCH_ENTRIES // each))
    count += count % 2 if n * each > _SHARED_ENTRIES and count < n else 0
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


def solve(terms: Penalty, A: Array, b: Array, tol: float) -> Answers:
    """Minimise ``I(w; uniform) + sigma * D(A w - b)`` for A of shape (n, m, k) and b of (n, m).

    ``terms`` holds the one soft block, whose distortion must have a NumPy form. Problems that
    do not converge in step with the others are left uncertified, for `dual.solve` to finish.
    """
    n, m, k = A.shape
    answers = Answers(np.empty((n, k)), np.zeros((n, m)), np.zeros(n, dtype=bool))
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        _descend(terms, A, b, tol, answers)
    return answers


def _centred(A: Array, b: Array) -> _Rows:
    by_outcome = np.ascontiguousarray(A.transpose(2, 0, 1))
    least, greatest = by_outcome.min(axis=0), by_outcome.max(axis=0)
    centre = np.clip(b, least, greatest)
    pressed = (greatest > b) * 1.0 - (least < b)
    return _Rows(np.subtract(A, centre[..., None], order="C"), b - centre, pressed)


def _descend(terms: Penalty, A: Array, b: Array, tol: float, answers: Answers) -> None:
    rows, live, y = _centred(A, b), np.arange(len(b)), np.zeros(b.T.shape)
    at = _tilts(rows.A, _without_exact_matches(terms, rows))
    rule = rule_for(terms)(terms, batch_last(at.mean - rows.b))
    _, m, k = rows.A.shape
    covariances = LowRank if m > 1.5 * k and not terms.couplings else Formed
    cushion, arrived = np.zeros(live.size), np.zeros(live.size, dtype=bool)
    for remaining in reversed(range(_MOST_ROUNDS)):
        hessian = covariances(_hessian_root(rows.A, at, cushion))
        step = rule.propose(hessian, y, batch_last(at.mean - rows.b))
        share, at = _line_search(rows.A, at, step, 1.0 - arrived)
        y = rule.taken(share, y + share * step.direction)
        gained = share * step.allowance / at.logs.shape[1]
        cushion = np.where(share < 1, np.fmax(cushion, gained), np.fmin(0.3 * cushion, gained))
        # Judging has a fixed cost, so the first to arrive stand and wait for company.
        arrived |= ~(step.error > 0.3 * tol)
        last = not remaining or deadline.remaining() < 0
        if not last and np.count_nonzero(arrived) < min(0.8 * live.size, live.size / 8 + 80):
            continue
        answers.y[live], leaving = y.T, arrived.copy()
        if leaving.any():
            chosen = live[leaving]
            weights, own = _finished(terms, rows.only(leaving), y.T[leaving], at.logs[leaving], tol)
            blocks, targets = tuple(terms.blocks), b[chosen]
            stated = Form(Stack(A[chosen]), targets, targets, blocks, RelativeEntropy(k))
            passed = answers.certified[chosen] = certify(stated, weights, own, tol).ok
            answers.weights[chosen], answers.y[chosen] = weights, own
            leaving[arrived] = passed | np.isnan(step.error[arrived])
        if last or leaving.all():
            return
        stay = ~leaving
        rule.keep(stay)
        live, y, cushion = live[stay], y.compress(stay, axis=1), cushion[stay]
        rows, at = rows.only(stay), _Tilts(*(part[stay] for part in at))
        arrived = np.zeros(live.size, dtype=bool)


def _without_exact_matches(terms: Penalty, rows: _Rows) -> Array:
    """A log prior that leaves out the outcomes equal to the target, if that keeps y the same.

    Under a norm the dual is ``log(matches + rest(y))``, which has the minimiser of
    ``log(rest(y))``. It flattens as the matches take all the weight, and Newton's method crawls.
    """
    match = (rows.A[:, 0] == 0) & ~rows.b.any(axis=1, keepdims=True)
    if terms.quadratic or not match.any():
        return np.zeros(match.shape)
    match &= ~rows.A.any(axis=1)
    return np.where(match & ~match.all(axis=1, keepdims=True), -np.inf, 0.0)


def _hessian_root(A: Array, at: _Tilts, cushion: Array) -> Array:
    """R for which ``R @ R.mT`` is the Hessian, plus the curvature of a log barrier.

    With a large sigma the problem is nearly a linear program. Newton's model then cannot see
    outcomes of tiny weight, and without the barrier each step is cut short by running into one.
    """
    scales, some = np.sqrt(at.weights), np.flatnonzero(cushion)
    scales[some] = np.sqrt(at.weights[some] + cushion[some, None] / (1 + at.logs[some] ** 2))
    root = A - at.mean[..., None]
    root *= scales[:, None, :]
    return root


def _tilts(A: Array, exponents: Array) -> _Tilts:
    """Normalise some log weights, in place."""
    peak = exponents[_largest(exponents)]
    exponents -= peak
    weights = np.exp(exponents)
    mass = np.einsum("nk->n", weights)[:, None]
    weights /= mass
    log_mass = np.log(mass)
    exponents -= log_mass
    return _Tilts(exponents, weights, np.matvec(A, weights), (peak + log_mass)[:, 0])


def _largest(values: Array) -> tuple[Any, Any]:
    """An index that picks each row's largest entry, as a column. On short rows it beats `max`."""
    return np.arange(len(values))[:, None], values.argmax(axis=1, keepdims=True)


def _line_search(A: Array, at: _Tilts, step: Proposal, share: Array) -> tuple[Array, _Tilts]:
    """Cut ``share``, which is 1 or 0, for the steps that overshoot, and find where each leads."""
    direction, trying = step.direction.T * share[:, None], np.flatnonzero(share)
    moved = np.vecdot(at.mean, direction)
    change = sweep.exponents(A, None, y=direction)
    reached = _tilts(A, at.logs + change)
    noise = 1e-13 * (1 + np.abs(moved))
    for _ in range(_MOST_BACKTRACKS):
        excess = surplus(0.0, reached.rise, moved, step.allowance, share)
        trying = trying[(excess > noise)[trying]]
        if not trying.size:
            break
        bregman = (reached.rise + share * moved)[trying]
        steepening = moved[trying] - np.vecdot(reached.mean[trying], direction[trying])
        share[trying] = shorter(bregman, steepening, share[trying])
        trial = _tilts(A[trying], at.logs[trying] + share[trying, None] * change[trying])
        for whole, part in zip(reached, trial, strict=True):
            whole[trying] = part
    return share, reached


def _finished(
    terms: Penalty, rows: _Rows, y: Array, logs: Array, tol: float
) -> tuple[Array, Array]:
    """The weights and multipliers to put to the verifier."""
    if terms.cap is not None and terms.ridge is None:
        # Such a row is missed by any weights, so its multiplier ends at the cap.
        short = (rows.pressed != 0) & (rows.pressed * y < (1 - tol / 8) * terms.cap)
        y = np.where(short, rows.pressed * terms.cap, y)
    exponents = sweep.exponents(rows.A, None, y=y)
    # With a large y, rounding in A'y alone would move the moments by more than tol. Within
    # that rounding, the logs that were carried from step to step are the better value.
    top = _largest(logs)
    exponents -= exponents[top] - logs[top]
    rounding = Stack.rounding * np.vecmat(np.abs(y), np.abs(rows.A))
    rounding += rounding[top]
    return _tilts(rows.A, logs.clip(exponents - rounding, exponents + rounding)).weights, y
