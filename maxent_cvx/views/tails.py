"""Views on a quantile (VaR) and on the mean beyond it (CVaR)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._base.inputs import Array
from .._results.posterior import checked_levels, level_slack
from ..errors import InfeasibleError
from .free_var import FreeVaR, cvar_row
from .row_builder import RowBuilder, Stage
from .rows import Row
from .statistic import Statistic
from .variables import Variables


def quantile(values: Any, level: float) -> Statistic:
    """The least value whose cumulative probability is ``level`` or more: for a loss, its VaR.

    No scenario need lie at the target of ``==``. The view then puts probability ``level`` below
    the target. A range must hold a scenario. A soft view is penalised in units of probability.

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
        The posterior VaR at the same level. By default the one that gives the least objective is
        searched for, and the solution's ``notes`` give it.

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

    def add_rows(self, stage: Stage, builder: RowBuilder) -> None:
        if stage is Stage.STATED:
            for row in _quantile_rows(builder, self.level, builder.lo, builder.hi):
                builder.require(row._replace(label=builder.label(row.label)))

    def caps_quantile(self, hi: Array) -> bool:
        return bool((hi < np.inf).any())

    def __repr__(self) -> str:
        return f"quantile at {self.level:g}"


@dataclass(frozen=True, eq=False, repr=False)
class CVaR(Statistic):
    level: float
    var: float | None

    @cached_property
    def order(self) -> Array:
        """The scenarios from the least loss to the greatest."""
        return np.argsort(self.x.rows[0])

    def add_rows(self, stage: Stage, builder: RowBuilder) -> None:
        if stage is not Stage.STATED:
            return
        loss, lo, hi = builder.values, builder.lo, builder.hi
        if builder.view.distortion is None and (lo > loss.max() or hi < loss.min()):
            # The mean has the same range as the CVaR, so its row proves that no VaR would do.
            builder.require(Row("CVaR", loss, lo, hi))
        elif self.var is None:
            builder.search(FreeVaR(builder, self.level))
        else:
            builder.require(cvar_row(loss, self.level, self.var, lo, hi))
            builder.fixed += _quantile_rows(builder, self.level, self.var, self.var)
            if not builder.notes:
                builder.reasons["as stated"].append(f"the VaR fixed at {self.var:.6g}")

    def caps_quantile(self, hi: Array) -> bool:
        return self.var is not None

    def __repr__(self) -> str:
        return f"CVaR at {self.level:g}"


def _quantile_rows(builder: RowBuilder, level: float, lo: float, hi: float) -> list[Row]:
    """The probabilities that put the quantile in ``[lo, hi]``."""
    below, up_to = builder.values < lo, builder.values <= hi
    if hi - lo < np.inf and (below == up_to)[builder.ledger.possible].all():
        what = f"the {builder.label('quantile')} that {builder.name!r} sets"
        if lo < hi and builder.view.distortion is None:
            raise InfeasibleError(
                f"No scenario with a positive prior lies in [{lo:.12g}, {hi:.12g}], so {what} "
                "cannot lie there. Widen the range to take in a scenario, or use == to put "
                f"probability {level:g} below a value.",
                constraints=(builder.name,),
            )
        kind = "scenario" if (below == up_to).all() else "scenario with a positive prior"
        builder.notes.append(
            f"No {kind} lies at {what}, so it asks for probability {level:g} below {hi:.6g}."
        )
        return [Row(f"P(x < {hi:.6g})", up_to, level, level)]
    # A quantile jumps where a probability meets the level, so stay clear by more than the
    # certificate lets a row miss.
    margin = 2 * level_slack(level)
    rows = [Row(f"P(x < {lo:.6g})", below, -np.inf, level - margin)] if lo > -np.inf else []
    if hi < np.inf:
        rows.append(
            Row(f"P(x <= {hi:.6g})", up_to, level + margin * builder.ledger.cap_margin, np.inf)
        )
    return rows


def _one_level(level: Any) -> float:
    levels = checked_levels(level)
    if levels.ndim:
        raise ValueError(f"level must be one number, not {level}. State one view for each level.")
    return float(levels)
