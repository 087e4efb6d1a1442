"""What every plot shares: its Axes, its colours and safe labels."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._base.formulas import name
from .._base.inputs import Array

# The same thing has the same colour in every plot. The others follow the user's style.
PRIOR, SOLUTION, TARGET, PROOF = "0.6", "C0", "C1", "C3"
GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 1}

_MOST_POINTS = 2000


def axes(ax: Axes | None) -> Axes:
    """The Axes given, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=(5.6, 3.8), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def literal(label: object) -> str:
    """A user's label, in a form that matplotlib shows as it is."""
    text = name(label).text.replace("$", r"\$")
    # Legends drop labels that start with an underscore, so a zero-width space goes first.
    return "\u200b" * text.startswith("_") + text


def finished(ax: Axes, xlabel: str, ylabel: str, legend_at: Any = "best") -> Axes:
    """Name the axes, and add a legend if anything is labelled."""
    ax.set(xlabel=xlabel, ylabel=ylabel)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc=legend_at, fontsize="small")
    return ax


def thinned(count: int) -> Any:
    """Positions of few enough points to draw. They are random, as data can be periodic."""
    if count <= _MOST_POINTS:
        return np.arange(count)
    return np.random.default_rng(0).choice(count, _MOST_POINTS, replace=False)


def circle(count: int, turn: float = 0.0) -> Array:
    """Evenly spaced unit vectors, starting ``turn`` steps from the first axis."""
    angles = (np.arange(count) + turn) * 2 * np.pi / count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def checked_limits(limits: Any, count: int) -> Array:
    """The low and high corners of a view, from one pair for each of ``count`` axes."""
    window = np.array(limits, dtype=float, ndmin=2).T
    if window.shape != (2, count) or not (
        np.isfinite(window).all() and (window[0] < window[1]).all()
    ):
        raise ValueError(f"limits must be {count} finite pair(s) (low, high), not {limits!r}.")
    return window


def outcomes_label(shown: int, count: int) -> str:
    """The legend's entry for a scatter of outcomes."""
    return "outcomes" if shown == count else f"{shown:,} of {count:,} outcomes"


def attribute(result: Any, wanted: str, expected: str) -> Any:
    """Read a front end's result without importing its class."""
    if not hasattr(result, wanted):
        raise TypeError(f"This plot needs {expected}, not a {type(result).__name__}.")
    return getattr(result, wanted)
