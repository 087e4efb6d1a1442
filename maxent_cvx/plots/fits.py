"""Checks on the weights of a raking or balancing fit."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._base.inputs import as_floats
from .._base.tables import Table
from .canvas import GUIDE, PRIOR, SOLUTION, attribute, axes, finished, literal

_MOST_COVARIATES = 30
# Weights whose largest is this many times their least are binned by their logarithm.
_WIDE_RANGE = 1e3


def balance(fit: Any, *, threshold: float | None = 0.1, ax: Axes | None = None) -> Axes:
    """Each covariate's standardised difference between the groups, before and after weighting.

    Of more than 30 covariates, those that are furthest from balance are shown.

    Parameters
    ----------
    fit : the result of `entropy_balance`, or its ``balance`` table
    threshold : float or None
        The difference to mark on either side of zero.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> table = mx.Table("Balance", ("covariate", "before", "after"), (("age", -0.8, 0.0),))
    >>> mx.plots.balance(table).get_xlabel()
    'standardised difference'
    """
    expected = "the result of entropy_balance"
    table = fit if isinstance(fit, Table) else attribute(fit, "balance", expected)
    names = table["covariate"]
    before, after = (np.array(table[column], dtype=float) for column in ("before", "after"))
    # What is still out of balance comes first, and then what was worst to begin with.
    worst = np.lexsort((-np.abs(before), -np.abs(after).round(2)))
    shown = np.sort(worst[:_MOST_COVARIATES])
    new, ax, places = ax is None, axes(ax), np.arange(shown.size)
    if new:
        ax.figure.set(figheight=max(2.4, 1 + 0.22 * shown.size))
    ax.axvline(0, color=GUIDE["color"], linewidth=1)
    if threshold:
        ax.axvline(-threshold, **GUIDE)
        ax.axvline(threshold, label=f"±{threshold:g}", **GUIDE)
    ax.hlines(places, before[shown], after[shown], color=PRIOR, linewidth=0.6)
    ax.plot(before[shown], places, "o", color=PRIOR, label="before")
    ax.plot(after[shown], places, "D", color=SOLUTION, markersize=5, label="after")
    ax.set_yticks(places, [literal(names[i]) for i in shown])
    ax.set_ylim(shown.size - 0.4, -0.6)
    cut = f"the {shown.size} least balanced of {len(names):,}" if len(names) > shown.size else ""
    return finished(ax, "standardised difference", cut)


def weight_histogram(
    fit: Any, *, bins: int = 40, log: bool | None = None, ax: Axes | None = None
) -> Axes:
    """How the weights are spread, with their mean and Kish's effective size.

    Weights of zero are counted in the legend and left out of the bars. Of a balancing fit,
    only the rows that it reweighted are shown.

    Parameters
    ----------
    fit : anything with ``weights``, or the weights themselves
    bins : int
    log : bool, optional
        Whether the axis is logarithmic. By default it is if the weights span a factor of 1,000.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> mx.plots.weight_histogram([1, 1, 2]).get_legend_handles_labels()[1]
    ['effective size 2.667 of 3', 'mean 1.333']
    """
    weights = as_floats(getattr(fit, "weights", fit), "The weights").ravel()
    if not weights.any():
        raise ValueError("The weights are all zero, so there is nothing to draw.")
    if hasattr(fit, "estimand"):
        # The two groups have equal totals, and the solution holds the shares of one or both.
        weights = fit.solution.weights * weights.sum() / (1 if fit.estimand == "ATE" else 2)
    drawn, relative = weights[weights != 0], weights / np.abs(weights).max()
    if log is None:
        log = bool(0 < drawn.min() < drawn.max() / _WIDE_RANGE)
    low, high = drawn.min(), drawn.max()
    if log and low < 0:
        raise ValueError(f"The weights hold {low:g}, which has no logarithm. Pass log=False.")
    if high - low < 1e-9 * abs(high):
        low, high = low - abs(low) / 10, high + abs(high) / 10
    edges = (np.geomspace if log else np.linspace)(low, high, bins + 1)
    size = relative.sum() ** 2 / (relative @ relative)
    label = f"effective size {size:{'.4g' if size < 1000 else ',.0f'}} of {weights.size:,}"
    if zeros := weights.size - drawn.size:
        label += f"; {zeros:,} at zero"
    ax = axes(ax)
    ax.stairs(np.histogram(drawn, edges)[0], edges, fill=True, color=SOLUTION, label=label)
    ax.axvline(weights.mean(), label=f"mean {weights.mean():.4g}", **GUIDE)
    ax.set_ymargin(0.25)
    ax.set_xscale("log" if log else "linear")
    return finished(ax, "weight", "count")
