"""Views on a quantile (VaR) and on the mean beyond it (CVaR)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inputs import Array
from ..posterior import checked_levels, level_slack
from .drafts import Draft, Row, Stage
from .search import cvar_row
from .statistic import Statistic, Variables


def quantile(values: Any, level: float) -> Statistic:
    """The least value whose cumulative probability is ``level`` or more: for a loss, its VaR.

    No scenario need lie at the target of ``==``. The view then puts probability ``level`` below
    the target. A soft view is charged in units of probability.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> loss = [0.0, 0.01, 0.05, 0.2]
    >>> mx.Problem().subject_to(var=mx.quantile(loss, 0.9) <= 0.05).solve().weights.round(6)
    array([0.3, 0.3, 0.3, 0.1])
    """
    return Quantile(Variables.read(values, "The argument of quantile()"), _one_level(level))


def cvar(loss: Any, level: float = 0.95, *, var: float | None = None) -> Statistic:
    """The mean of the largest ``1 - level`` of a loss: its expected shortfall.

    Parameters
    ----------
    loss : array_like of shape (k,)
        Large values are bad. For returns, pass their negatives.
    level : float
    var : float, optional
        The posterior VaR at the same level. By default the one that gives the least relative
        entropy is searched for, and the solution's ``notes`` give it.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> loss = [0.0, 0.01, 0.05, 0.2]
    >>> milder = mx.Problem().subject_to(tail=mx.cvar(loss, level=0.5) == 0.08).solve()
    >>> round(milder.cvar(loss, 0.5), 6)
    0.08
    """
    x = Variables.single(loss, "The argument of cvar()")
    return CVaR(x, _one_level(level), None if var is None else float(x.each(var, "var")[0]))


@dataclass(frozen=True, eq=False, repr=False)
class Quantile(Statistic):
    level: float

    def add_rows(self, stage: Stage, draft: Draft, lo: Array, hi: Array) -> None:
        if stage is Stage.STATED:
            for i, values in enumerate(self.x.rows):
                for row in _quantile_rows(values, self.level, lo[i], hi[i], draft):
                    draft.require(row._replace(label=self.x.label(row.label, i)))

    def __repr__(self) -> str:
        return f"quantile at {self.level:g}"


@dataclass(frozen=True, eq=False, repr=False)
class CVaR(Statistic):
    level: float
    var: float | None

    def add_rows(self, stage: Stage, draft: Draft, lo: Array, hi: Array) -> None:
        if stage is not Stage.STATED:
            return
        loss, view = self.x.rows[0], draft.view
        if view.distortion is None and (lo[0] > loss.max() or hi[0] < loss.min()):
            # The mean has the same range as the CVaR, so its row proves that no VaR would do.
            draft.require(Row("CVaR", loss, lo[0], hi[0]))
        elif self.var is None:
            draft.needs_search = True
        else:
            draft.notes.append(f"{draft.name!r} has the VaR fixed at {self.var:.6g}, as stated.")
            draft.require(cvar_row(loss, self.level, self.var, lo[0], hi[0]))
            draft.fixed += _quantile_rows(loss, self.level, self.var, self.var, draft)

    def __repr__(self) -> str:
        return f"CVaR at {self.level:g}"


def _quantile_rows(values: Array, level: float, lo: float, hi: float, draft: Draft) -> list[Row]:
    """The probabilities that put the quantile in ``[lo, hi]``."""
    below, up_to = values < lo, values <= hi
    if hi - lo < np.inf and (below == up_to).all():
        draft.notes.append(
            f"No scenario lies at the quantile that {draft.name!r} sets, so it asks for "
            f"probability {level:g} below {hi:.6g}. Any value up to the next scenario is then "
            "such a quantile."
        )
        return [Row(f"P(x < {hi:.6g})", up_to, level, level)]
    # A quantile jumps where a probability meets the level, so stay clear by more than the
    # certificate lets a row miss.
    margin = 2 * level_slack(level)
    rows = [Row(f"P(x < {lo:.6g})", below, -np.inf, level - margin)] if lo > -np.inf else []
    return rows + [Row(f"P(x <= {hi:.6g})", up_to, level + margin, np.inf)] * bool(hi < np.inf)


def _one_level(level: Any) -> float:
    levels = checked_levels(level)
    if levels.ndim:
        raise ValueError(f"level must be one number, not {level}. State one view for each level.")
    return float(levels)
