"""The answer to a continuous problem."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..inputs import Array
from .canvas import attribute, axes, finished, literal

_TAIL = 1e-3


def density(fit: Any, *, limits: Any = None, label: Any = None, ax: Axes | None = None) -> Axes:
    """A fitted density: a curve in one dimension, and contours in two."""
    pdf = attribute(fit, "pdf", "the result of ContinuousProblem.solve()")
    quantiles = np.asarray(fit.ppf(np.linspace(_TAIL, 1 - _TAIL, 201)))
    low, high = (quantiles[0], quantiles[-1]) if limits is None else limits
    x: Array = np.linspace(low, high, 401)
    ax = axes(ax)
    ax.plot(x, pdf(x), label=None if label is None else literal(label))
    return finished(ax, "x", "density")
