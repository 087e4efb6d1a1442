"""A group's mean at the targets, and each row's influence on it.

The mean follows its targets at the slopes of the weighted regression of the outcome on the terms.
Those slopes carry it across any imbalance that a tolerance left. A row acts through its residual
and, if it is in the population, through the targets.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._base.inputs import BLOCK_ENTRIES, Array, Mask
from ..tabular.categories import Codes
from .groups import Groups
from .regression import Regression
from .targets import Targets
from .values import Values, centred

# A row whose leverage is within this of one is fitted exactly, whatever its outcome.
_EXACT_FIT = 1e-6
# A standardised difference below this is rounding.
_BALANCED = 1e-6
# Where a cluster's leverages add up to less than this, a series of this many terms gives its
# held-out residuals to 1e-14, far faster than a decomposition.
_LOW_LEVERAGE, _NEUMANN_TERMS = 0.01, 6


class GroupMean(NamedTuple):
    """One group's part in an effect.

    Attributes
    ----------
    value : float
    influence : ndarray
        Every row's influence on the value.
    seen, unseen : ndarray
        The weights of the group's outcomes in the value, split by whether the residuals show
        their noise.
    residual_variance : float
        The variance of an outcome, judging by the residuals.
    unbalanced : ndarray of bool
        The terms whose imbalance the regression cannot remove.
    """

    value: float
    influence: Array
    seen: Array
    unseen: Array
    residual_variance: float
    unbalanced: Mask


def group_mean(
    values: Values, outcome: Array, groups: Groups, targets: Targets, group: int, weights: Array,
    clusters: Codes | None, small_sample: bool,
) -> GroupMean:  # fmt: skip
    """The mean under ``weights``, moved to the targets. All arrays are over the arranged rows."""
    span, influence = groups.spans[group], np.zeros_like(outcome)
    used = targets.used & (group in groups.reweighted)
    fit = Regression.of(values[:, span], outcome[span], weights, used)
    value, loadings = float(weights @ outcome[span]), weights
    unbalanced = loose = used & (targets.slack > 0)
    if used.any():
        predicted, shares = fit.slopes @ values[:, groups.population], groups.population_shares
        influence[groups.population] = shares * (predicted - shares @ predicted)
    if loose.any():
        gap = np.where(loose, targets.value - fit.centre, 0)
        value, loadings = value + float(fit.slopes @ gap), fit.weights_at(gap)
        moved, rest = centred(fit.values, targets.value)
        left = moved @ loadings - rest * loadings.sum()
        unbalanced = loose & (np.abs(left) > _BALANCED * targets.scale)

    exact = fit.leverage > 1 - _EXACT_FIT
    held_out, unseen = fit.residuals / np.where(exact, 1, 1 - fit.leverage), loadings * exact
    if clusters is not None:
        other = groups.spans[1 - group]
        # Where a cluster holds both groups, its noise shows in their difference.
        mixed = np.isin(clusters[span], clusters[other][groups.base[other] > 0])
        held_out, hidden = _without_each_cluster(fit, loadings, clusters[span])
        unseen = np.where(mixed, unseen, hidden)
    own, seen = loadings * (held_out if small_sample else fit.residuals), loadings - unseen
    influence[span] += own
    within = None if clusters is None else clusters[span]
    residual_variance = _square_sum(own, within) / (_square_sum(seen, within) or 1)
    return GroupMean(value, influence, seen, unseen, residual_variance, unbalanced)


def uncertainty(
    means: Sequence[GroupMean], groups: Groups, clusters: Codes | None, small_sample: bool
) -> tuple[float, float]:
    """The standard error of the difference in means, and its degrees of freedom."""
    variance, dof = _square_sum(means[1].influence - means[0].influence, clusters), math.inf
    if clusters is not None:
        dof = int(np.count_nonzero(np.bincount(clusters[groups.base > 0]))) - 1
        variance *= 1 + 1 / dof
    if not small_sample:
        return math.sqrt(variance), dof
    shown, hidden = [], 0.0
    for mean, span in zip(means, groups.spans, strict=True):
        within = None if clusters is None else clusters[span]
        unseen = _square_sum(mean.unseen, within)
        variance, hidden = variance + mean.residual_variance * unseen, hidden + unseen
        shown.append(_totals(mean.seen, within) ** 2)
    # Satterthwaite's approximation, for rows or clusters that are equally noisy.
    parts = np.concatenate(shown)
    if parts.any():
        dof = min(dof, float((parts.sum() + hidden) ** 2 / (parts @ parts)))
    return math.sqrt(variance), dof


def _without_each_cluster(fit: Regression, loadings: Array, clusters: Codes) -> tuple[Array, Array]:
    """Each cluster's residuals from a fit without it, and the loadings that only it can predict."""
    roots = np.sqrt(fit.weights)
    inverse = np.divide(1, roots, out=np.zeros_like(roots), where=roots > 0)
    held_out, hidden = fit.residuals.copy(), np.zeros_like(loadings)
    rooted = roots * fit.residuals
    for batch in _batches(clusters, len(fit.basis) + 1):
        low = fit.leverage[batch].sum(axis=1) < _LOW_LEVERAGE
        rows, easy = batch[~low], batch[low]
        held_out[easy] += inverse[easy] * _neumann_series(fit.design(easy), rooted[easy])
        axes, singular, _ = np.linalg.svd(fit.design(rows), full_matrices=False)
        leverage = singular**2
        exact = leverage > 1 - _EXACT_FIT
        gain = np.where(exact, 0, leverage) / np.where(exact, 1, 1 - leverage)
        held_out[rows] += inverse[rows] * _along(axes, gain, rooted[rows])
        hidden[rows] = roots[rows] * _along(axes, exact, inverse[rows] * loadings[rows])
    return held_out, hidden


def _batches(clusters: Codes, width: int) -> Iterator[Array]:
    """The rows of clusters of one size, one to a line, and few enough for a dense design."""
    order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        step = max(BLOCK_ENTRIES // (size * width), 1)
        yield from (rows[i : i + step] for i in range(0, len(rows), step))


def _neumann_series(design: Array, residuals: Array) -> Array:
    """``H r + H H r + ...`` for the hat matrix H of each cluster of low leverage."""
    total, term = np.zeros_like(residuals), residuals
    for _ in range(_NEUMANN_TERMS):
        term = np.einsum("cij,cj->ci", design, np.einsum("cij,ci->cj", design, term))
        total += term
    return total


def _along(axes: Array, factors: Array, vectors: Array) -> Array:
    """Each vector's components along its own axes, scaled and added up."""
    scaled: Array = np.einsum("cij,cj->ci", axes, factors * np.einsum("cij,ci->cj", axes, vectors))
    return scaled


def _totals(values: Array, clusters: Codes | None) -> Array:
    return values if clusters is None else np.bincount(clusters, values)


def _square_sum(values: Array, clusters: Codes | None) -> float:
    totals = _totals(values, clusters)
    return float(totals @ totals)
