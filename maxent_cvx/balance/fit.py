"""The result of entropy balancing: weights, a balance table and effects."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._base.inputs import Array
from .._base.tables import Summarised, Table
from .._base.threads import serial_blas
from .._results.solution import Solution, Status
from ..problem import Problem
from ..tabular.categories import listing
from ..tabular.estimates import Estimate
from ..tabular.frames import Frame, name_of
from .features import Features
from .groups import NAMES, Groups
from .sandwich import group_mean, uncertainty
from .targets import Targets

_APPROXIMATE = "Balance is approximate. An effect removes the remaining imbalance by regression."
# With this share of a group's weight showing no noise, the rest cannot speak for it.
_MOST_UNSEEN = 0.5
# A share below the solver's tolerance is rounding.
_LEAST_UNSEEN = 1e-9
# Digits of a standardised difference below the solver's tolerance, 1e-9, would only be noise.
_DECIMALS = 8


@dataclass(frozen=True, eq=False, repr=False)
class BalanceFit(Summarised):
    """Balancing weights that the certificate has verified.

    Attributes
    ----------
    problem, solution : Problem, Solution
        Their outcomes are the reweighted rows, in the input's order. For the ATE they are the
        controls and then the treated, with half of the mass each.
    """

    problem: Problem
    solution: Solution
    _frame: Frame
    _groups: Groups
    _features: Features
    _targets: Targets

    @property
    def estimand(self) -> str:
        """One of "ATT", "ATC" and "ATE"."""
        return self._groups.estimand

    @property
    def weights(self) -> Any:
        """One weight for every row, in the input's order and with its index.

        A group that is not reweighted keeps its base weights. Each group's weights add up to
        the population's base total.
        """
        groups = self._groups
        weights, total = groups.base.copy(), groups.base[groups.population].sum()
        for group in groups.reweighted:
            weights[groups.spans[group]] = total * self._shares[group]
        return self._frame.series(groups.in_input_order(weights), "weight")

    @property
    def effective_size(self) -> dict[str, float]:
        """Kish's effective sample size of the "control" and the "treated" rows."""
        return {name: 1 / float(w @ w) for name, w in zip(NAMES, self._shares, strict=True)}

    @cached_property
    def balance(self) -> Table:
        """Each term's means and standardised difference, treated less control."""
        targets, values = self._targets, self._features.values
        means = targets.means.copy()
        for group in self._groups.reweighted:
            means[group] = values[:, self._groups.spans[group]] @ self._shares[group]
        before, after = (
            ((m[1] - m[0]) / targets.scale).round(_DECIMALS) for m in (targets.means, means)
        )
        names = [term.name for term in self._features.terms]
        figures = np.vstack([targets.means[::-1], targets.value, before, after])
        rows = tuple(zip(names, *figures.tolist(), strict=True))
        scale = "pooled" if self.estimand == "ATE" else f"{self._groups.population_name}'"
        note = (
            "Means are before weighting. 'before' and 'after' are treated less control, in "
            f"{scale} standard deviations."
        )
        columns = ("covariate", "treated", "control", "target", "before", "after")
        return Table("Balance", columns, rows, (note,))

    def effect(self, outcome: Any, *, cluster: Any = None, small_sample: bool = True) -> Estimate:
        """The difference in weighted means, with a sandwich standard error.

        Any imbalance that a ``tolerance`` left is removed by a weighted regression in each group.
        The standard error allows for that, and for the weights and their targets having been
        estimated. Where the data cannot give one it is NaN, and a note says why.

        Parameters
        ----------
        outcome : column name or vector
        cluster : column name or vector, optional
            Labels of groups of rows that were sampled or assigned together.
        small_sample : bool
            Whether to take each residual from a fit without its own row or cluster (HC3), and
            Satterthwaite's degrees of freedom. Without that, intervals are too short when a few
            rows or clusters carry much of the weight.
        """
        frame, groups, values = self._frame, self._groups, self._features.values
        counted = groups.in_input_order(groups.base) > 0
        y = frame.outcome(outcome, counted)[groups.order]
        codes = None
        if cluster is not None:
            codes = frame.categorical(cluster, "Cluster").codes[groups.order]
            if not np.ptp(codes[groups.base > 0]):
                raise ValueError(
                    f"{frame.describe(cluster, 'Cluster')} has one value. A standard error needs "
                    "two clusters or more."
                )
        with serial_blas():
            means = [
                group_mean(values, y, groups, self._targets, group, shares, codes, small_sample)
                for group, shares in enumerate(self._shares)
            ]
            se, dof = uncertainty(means, groups, codes, small_sample)
        notes = [_APPROXIMATE] * bool(self._targets.slack.any())
        for name, mean in zip(NAMES, means, strict=True):
            if np.abs(mean.unseen).sum() > _LEAST_UNSEEN:
                share = abs(mean.unseen.sum())
                se = se if share < _MOST_UNSEEN else math.nan
                notes.append(
                    f"{100 * share:.3g}% of the {name} weight is on rows that the covariates fit "
                    f"exactly, such as the only {'row' if codes is None else 'cluster'} at a "
                    "level. Their own noise cannot be estimated."
                )
            if mean.unbalanced.any():
                terms = [self._features.terms[i].name for i in np.flatnonzero(mean.unbalanced)]
                se = math.nan
                notes.append(
                    f"The {name} rows cannot show the effect of the imbalance in {listing(terms)}, "
                    "so its bias is unknown. Keep only rows where the groups overlap, or merge "
                    "rare levels."
                )
        name = f"{self.estimand} on {name_of(outcome) or 'the outcome'}"
        return Estimate(means[1].value - means[0].value, se, name, dof, tuple(notes))

    def summary(self) -> Table:
        """The balance table, with each group's effective size and range of weights."""
        groups, solution, balance = self._groups, self.solution, self.balance
        notes = list(balance.notes)
        for group in groups.reweighted:
            name, shares = NAMES[group], self._shares[group]
            base = groups.shares[groups.spans[group]]
            ratios = shares[base > 0] / base[base > 0]
            notes.append(
                f"The {name} rows have effective size {self.effective_size[name]:.6g}, and weights "
                f"of {ratios.min():.3g} to {ratios.max():.3g} times their base share."
            )
            if solution.status is Status.BOUNDARY and not ratios.all():
                notes.append(
                    f"Balance is possible only with zero weight on {np.sum(ratios == 0)} of them."
                )
        if self._targets.slack.any():
            notes.append(_APPROXIMATE)
        elif solution.status is Status.OPTIMAL and solution.y_unique is False:
            notes.append("Some covariates are collinear, so y is not unique. The weights are.")
        notes.append(solution.certificate.verdict)
        control, treated = (span.stop - span.start for span in groups.spans)
        title = f"Entropy balance for the {self.estimand}: {treated} treated, {control} control"
        return Table(title, balance.columns, balance.rows, tuple(notes))

    @cached_property
    def _shares(self) -> list[Array]:
        """Each group's weights, summing to one."""
        groups, fitted = self._groups, self.solution.weights
        shares = [groups.shares[span] for span in groups.spans]
        for group in groups.reweighted:
            part = fitted[groups.spans[group]] if len(groups.reweighted) == 2 else fitted
            shares[group] = part / part.sum()
        return shares
