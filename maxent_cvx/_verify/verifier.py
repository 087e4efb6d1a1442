"""The one judge of every answer.

It is given the problem as stated, the weights that the user will get and the multipliers. Whatever
else it needs it works out itself, from its own reading of A. A batch of answers runs along a
first axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._base.inputs import Array
from .._base.threads import product
from .._linalg.operator import Matrix
from .._model.distortions import Norm
from .._model.form import Block, Form, outside
from .._model.penalty import Penalty, binding
from . import farkas
from .certificate import FIGURES, Certificate

if TYPE_CHECKING:
    from .._model.custom.penalty import ConicProx

# A distortion's value, and so the residual that it allows, is trusted to about 500 roundings.
_RESIDUAL_ROUNDING = 1e-13
# The same for a residual that a cone program finds, which is solved to 1e-12.
_CONIC_ROUNDING = 1e-11
# Stands in for a scale of zero. Its square is still a float.
_NO_SCALE = 1e-140


class Verdict(NamedTuple):
    """The figures of a certificate, and what was measured to get them.

    ``form`` lacks the outcomes that ``rays`` were found to empty. ``mean`` is ``A w - centre``.
    """

    form: Form
    tol: float
    rays: tuple[Array, ...]
    weights: Array
    y: Array
    figures: Array
    centre: Array
    mean: Array
    scale: Array
    zeta: Any
    divergence: Any
    objective: Any

    @property
    def ok(self) -> Any:
        """Whether every check holds, for each member of a batch."""
        return (self.figures <= self.tol).all(axis=-1)

    @property
    def certificate(self) -> Certificate:
        figures = dict(zip(FIGURES, self.figures.tolist(), strict=True))
        formula = self.form.divergence.form_name
        if self.form.extras:
            formula = formula.replace("−Aᵀy", "−Aᵀy − s").replace("+ Aᵀy", "+ Aᵀy + s")
        return Certificate(**figures, tol=self.tol, form=formula)

    def member(self, i: int, form: Form) -> Verdict:
        """One of a batch, whose own problem is ``form``."""
        own = replace(form, divergence=self.form.divergence)
        return Verdict(own, self.tol, self.rays, *(part[i] for part in self[3:]))


def certify(form: Form, w: Array, y: Array, tol: float, rays: Sequence[Array] = ()) -> Verdict:
    """Check the optimality conditions at ``(w, y)``.

    On the boundary some multipliers are infinite, and ``rays`` are their directions. Each is
    checked against every outcome, and excuses only the zeros that it is found to force.
    """
    with np.errstate(all="ignore"):
        form, held = farkas.on_face(form, rays), form.matrix.held(w)
        mass, centre, mean, deviation, scores = _measured(form.matrix, held, y)
        rebuilt = form.divergence.rebuilt(scores, held, np.vecdot(y, mean))
        # The mean absolute deviation, unlike the standard one, ignores an outlier of tiny weight.
        rounding = np.where(form.matrix.movable, Matrix.rounding, form.matrix.rounding)
        scale = deviation + np.abs(centre + mean) * (rounding / tol) + _NO_SCALE
        low = form.lo - centre - mean
        high = low if form.lo is form.hi else form.hi - centre - mean
        figures, charge = _row_figures(form, y, low, high, scale, tol)
        figures["exponential_form"].append(rebuilt.distance)
        figures["feasibility"].append(abs(mass - 1) + rebuilt.excess)
        figures["gap"].append(abs(rebuilt.gap) / (1 + abs(rebuilt.value) + _pull(y, scale)))
        worst = np.zeros((*y.shape[:-1], len(FIGURES)))
        for i, name in enumerate(FIGURES):
            for figure in figures[name]:
                # Unlike Python's max, this lets no NaN slip by.
                worst[..., i] = np.maximum(worst[..., i], figure)
    found = centre, mean, scale, rebuilt.zeta, rebuilt.value, rebuilt.value + charge
    return Verdict(form, tol, tuple(rays), w, y, worst, *found)


def _measured(matrix: Matrix, w: Array, y: Array) -> tuple[Any, Array, Array, Array, Array]:
    """The total of w; a centre; and about it, ``A w``, the rows' deviations and ``A'y``.

    The first pass finds the centre, so that no digits are lost to rows that lie far from zero.
    """
    mass, rough = matrix.reduce(_totals, _added, w)
    rough = rough / mass[..., None]
    centre = np.where(matrix.movable, rough, 0.0)
    scores = np.full(w.shape, np.nan) if matrix.in_memory else None
    mean, deviation = matrix.reduce(_centred, _added, w, scores, y=y, centre=centre, mean=rough)
    if scores is None:
        scores = matrix.held(matrix.centred(centre).vector(lambda block: y @ block))
    return mass, centre, mean / mass[..., None], deviation, scores


def _added(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    return first[0] + second[0], first[1] + second[1]


def _times(block: Any, w: Array) -> Any:
    return np.matvec(block, w) if w.ndim > 1 else product(block, w)


def _totals(block: Any, w: Array) -> tuple[Any, Any]:
    return w.sum(axis=-1), _times(block, w) if isinstance(block, np.ndarray) else block @ w


def _centred(
    block: Any, w: Array, scores: Array | None, *, y: Array, centre: Array, mean: Array
) -> tuple[Any, Any]:
    if not isinstance(block, np.ndarray):
        assert scores is not None
        pattern, offset = (block.indices, block.indptr), mean - centre
        if centre.any():
            block = type(block)((block.data - centre[block.indices], *pattern), block.shape)
        scores[:] = y @ block
        # Count every entry as a zero, then correct the stored ones.
        offsets = offset[block.indices]
        stored = type(block)((abs(block.data - offsets) - abs(offsets), *pattern), block.shape)
        return block @ w, np.maximum(stored @ w + abs(offset) * w.sum(), 0)
    block = block - centre[..., None]
    if scores is not None:
        scores[:] = np.vecmat(y, block) if y.ndim > 1 else np.dot(y, block)
    first = _times(block, w)
    return first, _times(np.abs(block, out=block), w)


def _row_figures(
    form: Form, y: Array, low: Array, high: Array, scale: Array, tol: float
) -> tuple[dict[str, list[Any]], Any]:
    """Check what ties y to the moments, given the bounds less the moments. Also give the charge."""
    figures: dict[str, list[Any]] = {name: [] for name in FIGURES}
    terms, miss = Penalty(form.blocks, form.lo, form.hi), outside(low, high)
    if terms.smooth and not terms.quadratic:
        figures["feasibility"].append(_largest(miss / scale))
        figures["gap"].append(_largest(y * miss / (1 + np.abs(y) * scale)))
        return figures, 0.0

    exact = form.exact
    violation = miss * exact
    rounding = np.where(terms.custom_rows, _CONIC_ROUNDING, _RESIDUAL_ROUNDING * ~exact)
    scale = scale + terms.residual_size(y, low, high) * (rounding / tol)
    figures["feasibility"].append(_largest(violation / scale))
    # A row of zeros that is met has no unit of its own. The gap still holds it to account.
    scale = np.where(scale > 2 * _NO_SCALE, scale, 1.0)
    # y is optimal exactly when the proximal map leaves it in place. In this metric, a move of
    # tol means that moving the moments by tol * scale and y by tol * (1 / scale + |y|) would do.
    metric = scale / (1 / scale + np.abs(y))
    prox = terms.prox(y, *terms.shifted(y, low - violation, high - violation), metric)
    defect, hard = prox.move * metric / scale, form.hard
    figures["complementarity"].append(_largest(defect * hard))
    figures["subgradient"].append(_largest(defect * ~hard))

    # Each block's Fenchel gap: its charge, plus its conjugate at y, less y times the moments.
    allowed = terms.nearest_allowed(y)
    conjugate = allowed * binding(allowed, low, high) + y * terms.quadratic_times(y) / 2
    figures["gap"].append(_largest(exact * conjugate / (1 + np.abs(y) * scale)))
    total = 0.0
    for block in form.blocks:
        if (distortion := block.distortion) is None:
            continue
        rows = np.s_[..., block.rows]
        gap, slack = conjugate[rows].sum(axis=-1), tol * scale[rows]
        if block in prox.conic:
            found = prox.conic[block]
            charge, gap, excess = _custom(block, found, allowed[rows], metric[rows], slack, gap)
            figures["feasibility"].append(tol * excess)
            figures["subgradient"].append(found.error)
        elif block.radius is not None:
            charge, gap = 0.0, gap + terms.tolerances[block].support(allowed[rows])
            figures["feasibility"].append(tol * _beyond_radius(block, low[rows], high[rows], slack))
        else:
            # A large sigma must not turn a miss that passes as zero into a large charge.
            met = np.where(np.abs(miss[rows]) <= slack, miss[rows], 0)
            value = distortion.least(met - high[rows], met - low[rows])
            charge = (block.sigma * np.asarray(value)[..., None])[..., 0]
            gap = gap + charge
            if isinstance(distortion, Norm):
                length = distortion.dual_norm(y[rows] / block.sigma)
                figures["dual_norm"].append(length - 1)
        figures["gap"].append(abs(gap) / (1 + _pull(y[rows], scale[rows]) + abs(charge)))
        total = total + charge
    return figures, total


def _beyond_radius(block: Block, low: Array, high: Array, slack: Array) -> Any:
    """How many times ``slack`` the moments must move to bring D down to the radius."""
    assert block.distortion is not None
    value = block.distortion.least(-high, -low)
    fall = value - block.distortion.least(-high - slack, slack - low)
    return np.where(value <= block.radius, 0, (value - block.radius) / np.abs(fall))


def _custom(
    block: Block, found: ConicProx, y: Array, metric: Array, slack: Array, conjugate: float
) -> tuple[float, float, float]:
    """Hold a cone program's answer against the distortion's own values.

    Returns the charge, the gap and, as `_beyond_radius` does, the excess over a radius.
    """
    distortion: Any = block.distortion
    shift, nearby, sigma = found.move * metric, found.residual, found.sigma
    value, actual = distortion.value(nearby), distortion.value(nearby + shift)
    # A subgradient's plane lies under the function in every direction that is tried.
    reach = np.maximum(np.sqrt(metric), np.abs(nearby)) / 1e3
    steps = np.random.default_rng(0).normal(size=(3, y.size)) * reach
    steps = np.vstack([steps, -steps])
    rises = np.array([distortion.value(nearby + step) - value for step in steps])
    over = steps @ (y + found.move) - sigma * (rises + _RESIDUAL_ROUNDING * abs(value))
    tried = np.flatnonzero(over > _RESIDUAL_ROUNDING)
    worst = max((over[i] for i in tried if distortion.defined_at(nearby + steps[i])), default=0)
    gap = abs(conjugate + y @ (nearby + shift)) + worst
    distance = _largest(shift / slack)
    if block.radius is None:
        return sigma * (value if distance <= 1 else actual), gap, 0.0
    fall = np.abs(y + found.move) @ slack / (sigma or np.inf)
    allowance = fall + 10 * _CONIC_ROUNDING * abs(value)
    excess = np.maximum(distance, (value - block.radius) / (allowance + _NO_SCALE))
    return 0.0, gap, 0.0 if actual <= block.radius else excess


def _pull(y: Array, scale: Array) -> Any:
    return np.vecdot(np.abs(y), scale)


def _largest(values: Array) -> Any:
    return np.maximum.reduce(np.abs(values), axis=-1, initial=0.0)
