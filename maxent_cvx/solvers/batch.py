"""Many small soft problems of one shape, taking their Newton steps in lockstep."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .. import sweep
from ..certificate import judge_rows, row_scale
from ..inputs import Array, Mask
from ..matrix import Matrix
from ..terms import Terms
from .batch_curvature import Covariances, batch_last
from .batch_steps import needs_dense, rule_for
from .newton import shorter, surplus
from .watch import Watch

# The numbers in one batch's largest array: enough to hide Python's share of each round.
_BATCH_ENTRIES = 2**20
# Below this, a second thread costs more in waiting than it saves.
_SHARED_ENTRIES = 2**17
_MOST_ROUNDS = 80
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
    centre: Array
    # 1 where no entry of a row is below its target and some are above, -1 for the reverse.
    pressed: Array

    def only(self, problems: Mask) -> _Rows:
        return _Rows(*(part[problems] for part in self))


class _Tilts(NamedTuple):
    weights: Array
    mean: Array
    value: Array


def runs(terms: Terms, n: int, k: int) -> list[slice]:
    """Split n problems of k outcomes into batches: none, if lockstep does not suit them."""
    m = terms.lo.size
    each = (m + 4) * (max(k, m) + 12 if needs_dense(terms) else k + 12)
    if terms.custom or each > _BATCH_ENTRIES:
        return []
    count = -(-n // (_BATCH_ENTRIES // each))
    count += count % 2 if n * each > _SHARED_ENTRIES and count < n else 0
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


def solve(terms: Terms, A: Array, b: Array, tol: float, watch: Watch) -> Answers:
    """Minimise ``I(w; uniform) + sigma * D(A w - b)`` for A of shape (n, m, k) and b of (n, m).

    ``terms`` holds the one soft block, whose distortion must have a NumPy form. Problems that
    do not converge in step with the others are left uncertified, for `dual.solve` to finish.
    """
    n, m, k = A.shape
    answers = Answers(np.empty((n, k)), np.zeros((n, m)), np.zeros(n, dtype=bool))
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        _descend(terms, _centred(A, b), tol, watch, answers)
    return answers


def _centred(A: Array, b: Array) -> _Rows:
    by_outcome = np.ascontiguousarray(A.transpose(2, 0, 1))
    least, greatest = by_outcome.min(axis=0), by_outcome.max(axis=0)
    centre = np.clip(b, least, greatest)
    pressed = (greatest > b) * 1.0 - (least < b)
    return _Rows(np.subtract(A, centre[..., None], order="C"), b - centre, centre, pressed)


def _descend(terms: Terms, rows: _Rows, tol: float, watch: Watch, answers: Answers) -> None:
    live, y = np.arange(len(rows.b)), np.zeros_like(rows.b)
    log_prior = _without_exact_matches(terms, rows)
    at = _tilts(rows.A, log_prior, y)
    rule = rule_for(terms)(terms, batch_last(at.mean - rows.b))
    for _ in range(_MOST_ROUNDS):
        if watch.remaining < 0:
            break
        hessian = Covariances(rows.A, at.weights, at.mean)
        step = rule.propose(hessian, batch_last(y), batch_last(at.mean - rows.b))
        share, y, at = _line_search(rows.A, log_prior, y, at, step.direction.T, step.allowance)
        rule.taken(share)
        # Judging has a fixed cost, so the first to arrive wait for company.
        leaving = ~(step.error > 0.3 * tol)
        if 8 * np.count_nonzero(leaving) < live.size:
            continue
        judged = _judged(terms, rows.only(leaving), y[leaving], tol)
        for whole, part in zip(answers, judged, strict=True):
            whole[live[leaving]] = part
        leaving[leaving] = judged.certified | np.isnan(step.error[leaving])
        if leaving.all():
            return
        stay = ~leaving
        rule.keep(stay)
        live, y, rows, at = live[stay], y[stay], rows.only(stay), _Tilts(*(x[stay] for x in at))
        log_prior = None if log_prior is None else log_prior[stay]
    answers.y[live] = y


def _without_exact_matches(terms: Terms, rows: _Rows) -> Array | None:
    """A log prior that leaves out the outcomes equal to the target, if that keeps y the same.

    Under a norm the dual is ``log(matches + rest(y))``, which has the minimiser of
    ``log(rest(y))``. It flattens as the matches take all the weight, and Newton's method crawls.
    """
    if terms.ridge is not None or terms.couplings:
        return None
    match = (rows.A[:, 0] == 0) & ~rows.b.any(axis=1, keepdims=True)
    if not match.any():
        return None
    match &= ~rows.A.any(axis=1)
    return np.where(match & ~match.all(axis=1, keepdims=True), -np.inf, 0.0)


def _tilts(A: Array, log_prior: Array | None, y: Array) -> _Tilts:
    weights = np.empty(A.shape[::2])
    sums = sweep.tilted(A, log_prior, weights, y=y, order=sweep.NONE)
    mass = sums.mass[:, None]
    weights /= mass
    return _Tilts(weights, sums.first / mass, sums.shift + np.log(sums.mass))


def _line_search(
    A: Array, log_prior: Array | None, y: Array, at: _Tilts, direction: Array, allowance: Array
) -> tuple[Array, Array, _Tilts]:
    """The share taken of each step, and where it leads. Only those that overshoot try again."""
    share, trying, moved = np.ones(len(y)), np.arange(len(y)), np.vecdot(at.mean, direction)
    reached = trial = _tilts(A, log_prior, y + direction)
    noise = 1e-13 * (1 + np.abs(at.value))
    for _ in range(_MOST_BACKTRACKS):
        excess = surplus(at.value, reached.value, moved, allowance, 0.0, share)
        trying = trying[(excess > noise)[trying]]
        if not trying.size:
            break
        bregman = (reached.value - at.value + share * moved)[trying]
        steepening = moved[trying] - np.vecdot(reached.mean[trying], direction[trying])
        share[trying] = shorter(bregman, steepening, share[trying])
        point = y[trying] + share[trying, None] * direction[trying]
        trial = _tilts(A[trying], None if log_prior is None else log_prior[trying], point)
        for whole, part in zip(reached, trial, strict=True):
            whole[trying] = part
    return share, y + share[:, None] * direction, reached


def _judged(terms: Terms, rows: _Rows, y: Array, tol: float) -> Answers:
    """Rebuild the weights from ``y`` and apply the certificate's checks to each problem."""
    if terms.cap is not None and terms.ridge is None:
        # Such a row is missed by any weights, so its multiplier ends at the cap.
        y = np.where(rows.pressed, rows.pressed * terms.cap, y)
    weights, mean, value = _tilts(rows.A, None, y)
    divergence = math.log(weights.shape[1]) - value - np.vecdot(y, mean)
    spread = sweep.deviations(rows.A, weights, mean=mean)
    scale = row_scale(spread, mean + rows.centre, Matrix.rounding, tol)
    low = rows.b - mean
    figures = judge_rows(terms, False, y, low, low, scale, divergence, tol)
    worst = np.maximum(np.maximum(figures.subgradient, figures.dual_norm), figures.gap)
    return Answers(weights, y, worst <= tol)
