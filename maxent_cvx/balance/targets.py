"""Each term's means before weighting, its target, and how far from that it may end up."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import deadline
from .._base.inputs import Array, Mask, positive_number
from .features import Features, by_covariate
from .groups import Groups
from .values import Values, distributions


@dataclass(frozen=True, eq=False)
class Targets:
    """Figures for each term, under the base weights.

    Attributes
    ----------
    means : ndarray of shape (2, m)
        In the controls and in the treated.
    value : ndarray
        The mean in the population.
    scale : ndarray
        The standard deviation that differences are divided by.
    slack : ndarray
        How far a reweighted group's mean may be from ``value``.
    used : ndarray of bool
        The terms that become constraints: not constant, and not implied by others.
    """

    means: Array
    value: Array
    scale: Array
    slack: Array
    used: Mask

    @classmethod
    def of(cls, features: Features, groups: Groups, tolerances: Mapping[Any, float]) -> Targets:
        """Take the figures from the data."""
        shares = groups.shares
        figures = [_moments(features.values[:, span], shares[span]) for span in groups.spans]
        means, variances = np.stack(figures, axis=1)
        difference, variance = means[1] - means[0], variances.mean(axis=0)
        if groups.estimand == "ATE":
            value = means[0] + difference * groups.population_shares[groups.spans[1]].sum()
        else:
            focal = 1 - groups.reweighted[0]
            value, variance = means[focal], np.where(variances[focal], variances[focal], variance)
        scale = np.where(variance, np.sqrt(variance), np.abs(difference))
        allowed = np.array([max(tolerances[x] for x in term.covariates) for term in features.terms])
        implied = np.array([term.implied for term in features.terms]) & (allowed == 0)
        # When both groups move, each may use half of the difference allowed between them.
        slack = allowed * scale / len(groups.reweighted)
        return cls(means, value, np.where(scale, scale, 1.0), slack, (scale > 0) & ~implied)


def checked_tolerances(tolerance: Any, names: Sequence[Hashable]) -> dict[Hashable, float]:
    """The standardised difference allowed for each covariate."""
    tolerance = by_covariate(0.0 if tolerance is None else tolerance, names, "tolerance")
    return {x: positive_number(tolerance.get(x, 0), "tolerance", allow_zero=True) for x in names}


def _moments(values: Values, shares: Array) -> Array:
    """Each row's weighted mean and unbiased variance. Both are exact for a constant row."""
    figures = []
    for rows, own in distributions(values, shares):
        deadline.check()
        anchor = rows[:, own.argmax()]
        moved = rows - anchor[:, None]
        shift = moved @ own
        moved -= shift[:, None]
        figures.append([anchor + shift, np.square(moved, out=moved) @ own])
    means, variances = np.hstack(figures)
    return np.array([means, variances / ((1 - shares @ shares) or 1)])
