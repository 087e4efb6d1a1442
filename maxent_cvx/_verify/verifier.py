"""The one judge of every answer.

It is given the problem as stated, the weights that the user will get and the multipliers. Whatever
else it needs it works out itself, from its own reading of A. A batch of answers runs along a
first axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.inputs import Array
from .._linalg.operator import ROUNDING
from .._model.blocks import Block, binding, outside
from .._model.distortions import Norm
from .._model.form import Form
from .._model.penalty import Penalty
from . import farkas
from .certificate import FIGURES
from .verdict import NO_SCALE, Verdict

if TYPE_CHECKING:
    from .._model.custom.penalty import ConicProx

# A distortion's value, and so the residual that it allows, is trusted to about 500 roundings.
_RESIDUAL_ROUNDING = 1e-13
# The same for a residual that a cone program finds, which is solved to 1e-12.
_CONIC_ROUNDING = 1e-11
# A custom subgradient is tried along this many lines, for this share of the residual's size: long
# enough to stand clear of rounding, and short enough to stay near a kink.
_PROBES, _PROBE_LENGTH = 3, 1e-3


def certify(form: Form, w: Array, y: Array, tol: float, rays: Sequence[Array] = ()) -> Verdict:
    """Check the optimality conditions at ``(w, y)``.

    On the boundary some multipliers are infinite, and ``rays`` are their directions. Each is
    checked against every outcome, and excuses only the weights that it is found to force.
    """
    if form.unit is not None:
        scaled, unit = form.equilibrated()
        return certify(scaled, w, y / unit, tol, [ray / unit for ray in rays]).rescaled(form, unit)
    with np.errstate(all="ignore"):
        A, face, held = form.A, farkas.on_face(form, rays).objective, form.A.held(w)
        total, centre, offset, deviation, scores = A.measure(held, y, about_mean=face.fixed_mass)
        offset = offset / total[..., None] if face.fixed_mass else offset
        rebuilt = face.rebuilt(scores, held, np.vecdot(y, offset))
        # The mean absolute deviation, unlike the standard one, ignores an outlier of tiny weight.
        rounding = np.where(A.movable, ROUNDING, A.rounding)
        scale = deviation + np.abs(centre + offset) * (rounding / tol) + NO_SCALE
        low = form.lo - centre - offset
        high = low if form.lo is form.hi else form.hi - centre - offset
        mass = rebuilt.mass
        figures, penalty = _row_figures(form, y, low, high, scale, mass, tol)
        figures["exponential_form"].append(rebuilt.distance / mass)
        figures["feasibility"].append((abs(total - 1) * face.fixed_mass + rebuilt.excess) / mass)
        figures["gap"].append(abs(rebuilt.gap) / (mass + abs(rebuilt.value) + _size(y, scale)))
        worst = np.zeros((*y.shape[:-1], len(FIGURES)))
        for i, name in enumerate(FIGURES):
            for figure in figures[name]:
                # Unlike Python's max, this lets no NaN slip by.
                worst[..., i] = np.maximum(worst[..., i], figure)
    found = centre, offset, scale, rebuilt.zeta, mass, rebuilt.value, rebuilt.value + penalty
    return Verdict(form, face, tol, tuple(rays), w, y, worst, *found)


def _row_figures(
    form: Form, y: Array, low: Array, high: Array, scale: Array, mass: float, tol: float
) -> tuple[dict[str, list[Any]], Any]:
    """Check what ties y to the moments, given the bounds less the moments. Also give the cost."""
    figures: dict[str, list[Any]] = {name: [] for name in FIGURES}
    penalty, miss = Penalty.of(form), outside(low, high)
    if penalty.smooth and not penalty.quadratic:
        figures["feasibility"].append(_largest(miss / scale))
        figures["gap"].append(_largest(y * miss / (mass + np.abs(y) * scale)))
        return figures, 0.0

    exact = form.exact
    violation = miss * exact
    rounding = np.where(penalty.custom_rows, _CONIC_ROUNDING, _RESIDUAL_ROUNDING * ~exact)
    scale = scale + penalty.residual_size(y, low, high) * (rounding / tol)
    figures["feasibility"].append(_largest(violation / scale))
    # A row of zeros that is met has no unit of its own. The gap still holds it to account.
    scale = np.where(scale > 2 * NO_SCALE, scale, 1.0)
    # y is optimal exactly when the proximal map leaves it in place. In this metric, a move of
    # tol means that moving the moments by tol * scale and y by tol * (mass / scale + |y|) do.
    metric = scale / (mass / scale + np.abs(y))
    prox = penalty.prox(y, *penalty.shifted(y, low - violation, high - violation), metric)
    defect, hard = prox.move * metric / scale, form.hard
    figures["complementarity"].append(_largest(defect * hard))
    figures["subgradient"].append(_largest(defect * ~hard))

    # Each block's Fenchel gap: its cost, plus its conjugate at y, less y times the moments.
    allowed = penalty.nearest_allowed(y)
    conjugate = allowed * binding(allowed, low, high) + y * penalty.quadratic_times(y) / 2
    figures["gap"].append(_largest(exact * conjugate / (mass + np.abs(y) * scale)))
    total = 0.0
    for block in form.blocks:
        if (distortion := block.distortion) is None:
            continue
        rows = np.s_[..., block.rows]
        gap, slack = conjugate[rows].sum(axis=-1), tol * scale[rows]
        if block in prox.conic:
            found = prox.conic[block]
            cost, gap, excess = _custom(block, found, allowed[rows], metric[rows], slack, gap)
            figures["feasibility"].append(tol * excess)
            figures["subgradient"].append(found.error)
        elif block.radius is not None:
            cost, gap = 0.0, gap + penalty.tolerances[block].support(allowed[rows])
            figures["feasibility"].append(tol * _beyond_radius(block, low[rows], high[rows], slack))
        else:
            # A large sigma must not turn a miss that passes as zero into a large cost.
            met = np.where(np.abs(miss[rows]) <= slack, miss[rows], 0)
            value = distortion.least(met - high[rows], met - low[rows])
            cost = (block.sigma * np.asarray(value)[..., None])[..., 0]
            gap = gap + cost
            if isinstance(distortion, Norm):
                length = distortion.dual_norm(y[rows] / block.sigma)
                figures["dual_norm"].append(length - 1)
        figures["gap"].append(abs(gap) / (mass + _size(y[rows], scale[rows]) + abs(cost)))
        total = total + cost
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

    Returns the cost, the gap and, as `_beyond_radius` does, the excess over a radius.
    """
    distortion: Any = block.distortion
    shift, nearby, sigma = found.move * metric, found.residual, found.sigma
    value, actual = distortion.value(nearby), distortion.value(nearby + shift)
    # A subgradient's plane lies under the function in every direction that is tried.
    reach = np.maximum(np.sqrt(metric), np.abs(nearby)) * _PROBE_LENGTH
    steps = np.random.default_rng(0).normal(size=(_PROBES, y.size)) * reach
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
    excess = np.maximum(distance, (value - block.radius) / (allowance + NO_SCALE))
    return 0.0, gap, 0.0 if actual <= block.radius else excess


def _size(y: Array, scale: Array) -> Any:
    return np.vecdot(np.abs(y), scale)


def _largest(values: Array) -> Any:
    return np.maximum.reduce(np.abs(values), axis=-1, initial=0.0)
