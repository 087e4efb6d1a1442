"""How far a penalty lets any two weights drift apart, known before solving."""

from __future__ import annotations

import math

import numpy as np

from .._base.inputs import Array
from .._model.distortions import Huber, Norm
from .._model.form import Form
from .._model.objectives import BoundedEntropy, RelativeEntropy

# The search for the farthest pair reads at most about this many entries.
_MOST_WORK = 2**26


def ratio_bound(form: Form) -> float:
    """A bound on ``max(w / q) / min(w / q)`` that holds for every target."""
    divergence = form.divergence.stated
    if not isinstance(divergence, RelativeEntropy):
        raise ValueError(
            "The bound on weight ratios comes from the exponential form, which a ReverseProblem "
            "does not have. Compare its weights with its source directly."
        )
    with np.errstate(over="ignore", divide="ignore"):
        bound = float(np.exp(_widest_gap(form)))
        if not isinstance(divergence, BoundedEntropy):
            return bound
        lower, upper = ratio_limits(divergence)
        clipped = float(upper.max() / lower.min())
    # Clipping all ratios to one interval only brings them closer.
    return min(bound, clipped) if shared_limits(divergence) else clipped


def ratio_limits(divergence: BoundedEntropy) -> tuple[Array, Array]:
    """The bounds on ``w / q``, for the outcomes that the prior allows."""
    q = divergence.reference
    return divergence.lower[q > 0] / q[q > 0], divergence.upper[q > 0] / q[q > 0]


def shared_limits(divergence: BoundedEntropy) -> tuple[float, float] | None:
    """The one interval that bounds every ``w / q``, if there is one."""
    lower, upper = ratio_limits(divergence)
    # An upper bound of one on a weight is no bound.
    upper = upper[divergence.upper[divergence.reference > 0] < 1]
    least, most = float(lower.max()), float(upper.min(initial=np.inf))
    capped = np.minimum(most * divergence.reference, 1) if upper.size else divergence.upper
    same = np.allclose(lower, least, 1e-12, 0) and np.allclose(capped, divergence.upper, 1e-12, 0)
    return (least, most) if same else None


def _widest_gap(form: Form) -> float:
    """The greatest ``sum(sigma * ||a_i - a_j||)`` over pairs of outcomes, or a bound on it."""
    norms = []
    for block in form.blocks:
        if block.sigma and isinstance(block.distortion, Norm):
            norms.append((block.rows, block.sigma, block.distortion))
        elif block.sigma and isinstance(block.distortion, Huber):
            norms.append((block.rows, block.sigma * block.distortion.delta, Norm(1)))
        else:
            return math.inf
    if form.extras or not norms:
        return math.inf if form.extras else 0.0

    def distances(columns: Array, *, point: Array) -> Array:
        apart = columns.T - point
        return np.asarray(sum(sigma * norm.value(apart[..., rows]) for rows, sigma, norm in norms))

    matrix, support = form.matrix, form.divergence.stated.support
    least, greatest = matrix.extremes(support)
    across_box = float(distances(greatest, point=least))
    if not matrix.can_centre:
        return across_box
    radii = np.asarray(
        matrix.vector(distances, point=matrix.sums(np.ones(matrix.k)).first / matrix.k)
    )
    outermost = (
        np.argsort(-radii)
        if support is None
        else np.flatnonzero(support)[np.argsort(-radii[support])]
    )
    radii, count = radii[outermost], math.isqrt(2 * _MOST_WORK // matrix.m)
    columns = np.asarray(matrix.columns(outermost[:count]))
    # By the triangle inequality, only pairs whose radii add up to more can beat the widest.
    widest = radii[0] + radii[count] if count < radii.size else 0.0
    falling = -radii[:count]
    for i in range(columns.shape[1]):
        end = int(np.searchsorted(falling, radii[i] - widest))
        if end <= i + 1:
            break
        widest = max(widest, distances(columns[:, i + 1 : end], point=columns[:, i]).max())
    return min(float(widest), across_box)
