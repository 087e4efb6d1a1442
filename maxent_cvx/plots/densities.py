"""The answer to a continuous problem."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._base.inputs import Array
from .canvas import attribute, axes, checked_limits, finished, literal

_TAIL = 1e-3
# A heavy tail is cut this many interquartile ranges out, so that the bulk stays in view.
_FURTHEST = 6


def density(fit: Any, *, limits: Any = None, label: Any = None, ax: Axes | None = None) -> Axes:
    """A fitted density: a curve in one dimension, and filled contours in two.

    Parameters
    ----------
    fit : the result of `ContinuousProblem.solve`
    limits : (low, high), or one such pair for each axis, optional
        The range to draw. A curve covers the bulk of the mass by default. Contours cover the
        support, so they need limits if it is unbounded.
    label : str, optional
        A curve's entry in the legend, for several on one Axes.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> problem = mx.ContinuousProblem((0, 1)).subject_to(m=mx.mean(lambda x: x) == 0.3)
    >>> mx.plots.density(problem.solve()).get_ylabel()
    'density'
    """
    pdf = attribute(fit, "pdf", "the result of ContinuousProblem.solve()")
    support = np.array(fit.support, dtype=float, ndmin=2).T
    dimensions = support.shape[1]
    if dimensions > 2:
        raise ValueError(f"A density can be drawn in one dimension or two, not {dimensions}.")
    if limits is not None:
        window = checked_limits(limits, dimensions)
    elif dimensions == 1:
        window = _bulk(fit, support[:, 0])[:, None]
    elif np.isinf(window := support).any():
        raise ValueError("This support is unbounded: pass limits=[(low, high), (low, high)].")
    if dimensions == 1:
        # Quantiles find any peak that is narrower than the even spacing.
        x = np.union1d(
            np.linspace(window[0], window[1], 501), fit.ppf(np.linspace(0.05, 0.95, 181))
        )
        x = x[(window[0] <= x) & (x <= window[1])]
        ax = axes(ax)
        ax.plot(x, pdf(x), label=None if label is None else literal(label))
        ax.set_ylim(bottom=0, auto=None)
        return finished(ax, "x", "density")
    first, second = np.linspace(window[0], window[1], 121).T
    heights = np.ma.masked_invalid(pdf(*np.meshgrid(first, second)))
    ax = axes(ax)
    ax.figure.colorbar(ax.contourf(first, second, heights, 10, cmap="Blues"), label="density")
    return finished(ax, "$x_1$", "$x_2$")


def _bulk(fit: Any, support: Array) -> Array:
    """The range between far quantiles, taken to an end of the support if that is near."""
    low, first, third, high = fit.ppf([_TAIL, 0.25, 0.75, 1 - _TAIL])
    reach = _FURTHEST * (third - first)
    ends = np.array([max(low, first - reach), min(high, third + reach)])
    return np.where(np.abs(support - ends) < np.ptp(ends) / 2, support, ends)
