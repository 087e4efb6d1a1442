"""The one judge of every answer."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .display.tables import Summarised, Table
from .distortions import Norm
from .divergences import ReversedEntropy, Tilt
from .form import Form
from .inputs import Array, Mask
from .kernels import sweep
from .terms import Terms

DEFAULT_TOL = 1e-9
UNPOLISHED_TOL = 1e-4
_RESIDUAL_ROUNDING = 1e-13
_NO_SCALE = 1e-140
_LARGE = 100_000

_MEANINGS = {
    "exponential_form": "l1 distance from w to the weights that y gives",
    "feasibility": "largest miss of a hard row, in that row's spread",
    "complementarity": "hard rows have y of the right sign, and zero if slack",
    "subgradient": "soft rows have y in sigma times the subdifferential of D",
    "dual_norm": "relative excess of the dual norm of y over sigma",
    "gap": "relative duality gap",
}


@dataclass(frozen=True, repr=False)
class Certificate(Summarised):
    """How far a pair (w, y) is from each optimality condition. All are free of units.

    Attributes
    ----------
    exponential_form : float
        The l1 distance from w to the weights that y gives (see ``form``).
    feasibility : float
        The largest miss of a hard row, over the row's mean absolute deviation under w. For a
        large matrix it may be an upper bound on that.
    complementarity : float
        How far hard rows are from ``y >= 0`` at an upper bound, ``y <= 0`` at a lower bound
        and ``y = 0`` between.
    subgradient : float
        How far soft rows are from ``y in sigma * ∂D(A w - b)``.
    dual_norm : float
        The relative excess of ``||y||_d`` over sigma in soft norm blocks, as in (15).
    gap : float
        The duality gap, relative to the size of the objective's terms.
    form : str
        The formula for w that was checked.
    """

    exponential_form: float
    feasibility: float
    complementarity: float
    subgradient: float
    dual_norm: float
    gap: float
    tol: float
    form: str

    @property
    def failures(self) -> tuple[str, ...]:
        """The names of the checks that exceed ``tol``."""
        return tuple(name for name in _MEANINGS if not getattr(self, name) <= self.tol)

    @property
    def ok(self) -> bool:
        """Whether every check holds."""
        return not self.failures

    @property
    def worst(self) -> float:
        """The largest figure."""
        return float(np.max([getattr(self, name) for name in _MEANINGS]))

    @property
    def verdict(self) -> str:
        """One line, for the foot of a summary."""
        return (
            f"{'Certified' if self.ok else 'NOT certified'} to {self.worst:.0e} (tol {self.tol:g})."
        )

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> Table:
        """Each check, its figure and whether it holds."""
        rows = tuple(
            (
                name,
                float(f"{getattr(self, name):.1e}"),
                "NO" if name in self.failures else "yes",
                why,
            )
            for name, why in _MEANINGS.items()
        )
        title = f"Certificate {'holds' if self.ok else 'FAILS'} at {self.tol:g} for {self.form}"
        return Table(title, ("check", "figure", "holds", "meaning"), rows)


class Verdict(NamedTuple):
    """A certificate, with what was computed on the way. ``mean`` is from the matrix's centre."""

    certificate: Certificate
    weights: Array
    mean: Array
    scale: Array
    divergence: float
    objective: float


class RowFigures(NamedTuple):
    """The checks that need only the moments: numbers, or one per member of a batch."""

    feasibility: Any
    complementarity: Any
    subgradient: Any
    dual_norm: Any
    gap: Any
    charge: Any


def certify(
    form: Form,
    terms: Terms,
    y: Array,
    tilt: Tilt,
    tol: float,
    weights: Array | None = None,
    *,
    quick: bool = False,
) -> Verdict:
    """Judge the weights of ``tilt``, which was taken at ``y``, or else the weights given.

    With ``quick``, the scales of a large matrix's rows come from a part of its outcomes. That
    understates them, so the test is stricter.
    """
    matrix, divergence = form.matrix, form.divergence
    if weights is None:
        weights = used = tilt.weights
        mean, outside, form_gap = tilt.mean, 0.0, 0.0
        value = -tilt.value - float(y @ mean)
        distance = abs(float(weights.sum()) - 1) + tilt.defect
    else:
        if isinstance(divergence, ReversedEntropy):
            tilt = divergence.anchored(weights).tilt(matrix, y, sweep.NONE)
        distance = float(np.abs(weights - tilt.weights).sum()) + tilt.defect
        used = np.maximum(weights, 0)
        outside = abs(weights.sum() - 1) + (used - weights).sum()
        if divergence.support is not None:
            outside += used[~divergence.support].sum()
            used *= divergence.support
        outside += divergence.excess(weights)
        used /= used.sum() or math.nan
        mean, value = matrix.sums(used).first, divergence.value(used)
        form_gap = value + float(y @ mean) + tilt.value
    hard = form.hard if any(block.sigma for block in form.blocks) else True
    part = 8 if quick and matrix.entries > _LARGE and matrix.can_centre and not terms.custom else 1
    spread = matrix.reduce(sweep.deviations, np.add, used, mean=mean, part=part)
    scale = row_scale(spread, mean + matrix.centre, matrix.rounding, tol)
    rows = judge_rows(terms, hard, y, *form.room(mean), scale, value, tol, form_gap)
    certificate = Certificate(
        distance, max(float(rows.feasibility), float(outside)), float(rows.complementarity),
        float(rows.subgradient), float(rows.dual_norm), float(rows.gap), tol, divergence.form_name,
    )  # fmt: skip
    return Verdict(certificate, weights, mean, scale, float(value), float(value + rows.charge))


def row_scale(spread: Array, moments: Array, rounding: float, tol: float) -> Array:
    """The size against which a row's miss is judged.

    It is the mean absolute deviation: unlike the standard deviation, one outlier with a small
    weight cannot inflate it. A miss as small as the rounding of the moment always passes.
    """
    return spread + np.abs(moments) * (rounding / tol) + _NO_SCALE


def judge_rows(
    terms: Terms,
    hard: Mask | bool,
    y: Array,
    low: Array,
    high: Array,
    scale: Array,
    divergence: Any,
    tol: float,
    form_gap: float = 0.0,
) -> RowFigures:
    """Check the conditions that tie ``y`` to the moments, given the bounds less the moments."""
    miss = low if low is high else np.maximum(low, 0) + np.minimum(high, 0)
    size = 1 + np.abs(divergence) + np.vecdot(np.abs(y), scale)
    if hard is True and terms.smooth:
        gap = np.abs(form_gap + np.vecdot(y, miss)) / size
        return RowFigures(_largest(miss / scale), 0.0, 0.0, 0.0, gap, 0.0)

    # A row whose spread has collapsed is still known only to the rounding of its residual.
    scale = scale + terms.residual_size(y, miss) * (_RESIDUAL_ROUNDING / tol)
    # A row of zeros that is met has no unit of its own. The gap still holds it to account.
    scale = np.where(scale > 2 * _NO_SCALE, scale, 1.0)
    # y is optimal exactly when the proximal map leaves it in place. In this metric, a move of
    # tol means that moving the moments by tol * scale and y by tol * (1 / scale + |y|) would do.
    metric = scale / (1 / scale + np.abs(y))
    plain = hard & ~terms.rows_with_tolerance
    met = np.where(plain, miss, 0)
    moved = terms.prox(y, *terms.shifted(y, low - met, high - met), metric).point - y
    defect, violation = moved * metric / scale, met / scale
    if terms.rows_with_tolerance.any():
        beyond = terms.prox(np.zeros_like(y), low, high, scale**2).point * scale
        violation = np.where(terms.rows_with_tolerance, beyond, violation)

    # A large sigma must not turn a miss that passes as zero into a large charge.
    negligible = np.where(np.abs(miss) <= tol * scale, miss, 0)
    kept_low, kept_high = low - negligible, high - negligible
    numpy_blocks = [block for block in terms.blocks if block not in terms.custom]
    charge = terms.charge(kept_low, kept_high, numpy_blocks)
    allowed = terms.nearest_allowed(y)
    gap = form_gap + charge + terms.support(allowed, low, high)
    gap = gap + np.vecdot(y, terms.quadratic_times(y)) / 2
    if terms.custom:
        custom = _judge_custom(terms, y, low, high, scale, metric, size + abs(charge), tol)
        defect = np.where(terms.custom_rows, custom.defect, defect)
        violation = np.where(terms.custom_rows & hard, custom.violation, violation)
        charge, gap = charge + custom.charge, gap + custom.gap

    excess = 0.0
    for block in terms.blocks:
        if block.sigma and isinstance(block.distortion, Norm):
            ratio = block.distortion.dual_norm(y[..., block.rows]) / block.sigma
            excess = np.maximum(excess, ratio - 1)
    return RowFigures(
        _largest(violation), _largest(defect * hard), _largest(defect * np.logical_not(hard)),
        excess, np.abs(gap) / (size + np.abs(charge)), charge,
    )  # fmt: skip


class _CustomFigures(NamedTuple):
    defect: float
    violation: float
    charge: float
    gap: float


def _judge_custom(
    terms: Terms,
    y: Array,
    low: Array,
    high: Array,
    scale: Array,
    metric: Array,
    size: float,
    tol: float,
) -> _CustomFigures:
    """Judge custom blocks by one proximal step through CVXPY.

    A cone solver locates a point only to the square root of its accuracy, so a small step is
    accepted either by its length or by how little it gains.
    """
    from .cones import conjugate_at

    step = terms.cone_step.solve(y, np.diag(np.sqrt(metric)), low, high)
    if step is None:
        return _CustomFigures(math.inf, math.inf, math.nan, math.inf)
    rows = terms.custom_rows
    length = _largest((step.move / scale)[rows])
    # With the moments within tol of the proximal point, its charge is theirs.
    ends = (-step.residual, -step.residual) if length <= tol else (low, high)
    charge = terms.charge(*ends, terms.custom)
    conjugate = sum(
        conjugate_at(b, step.multiplier, step.residual, low, high) for b in terms.custom
    )
    gap = abs(charge + conjugate) + ((step.multiplier - y) ** 2 * metric)[rows].sum()
    violation = 0.0
    for block in terms.custom:
        if block.radius is not None and block.distortion is not None:
            least = block.distortion.least(-high[block.rows], -low[block.rows])
            violation = max(violation, min((least - block.radius) / (block.radius or tol), length))
    return _CustomFigures(min(length, gap / (size + abs(charge))), violation, charge, gap)


def _largest(values: Array) -> Any:
    return np.maximum.reduce(np.abs(values), axis=-1, initial=0.0)
