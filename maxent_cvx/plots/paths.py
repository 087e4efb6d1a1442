"""What changes as sigma grows."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._base.inputs import Array
from .canvas import attribute, axes, finished, literal

_QUANTITIES = {
    "distortion": "distortion",
    "relative_entropy": "relative entropy",
    "divergence": "divergence",
    "dual_norm": "dual norm of y",
    "effective_size": "effective size",
}


def sigma_path(
    path: Any, quantity: str = "distortion", *, label: Any = None, ax: Axes | None = None
) -> Axes:
    """One quantity against sigma, with the exact threshold marked if it is finite and positive.

    Parameters
    ----------
    path : Path
        The result of `Problem.path`.
    quantity : {"distortion", "relative_entropy", "divergence", "dual_norm", "effective_size"}
    label : str, optional
        The legend's entry, for several paths on one Axes.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> heads = (mx.mean([0, 1]) == 0.9).soft(mx.Norm(1))
    >>> path = mx.Problem().subject_to(heads=heads).path([0.5, 1, 2, 4])
    >>> mx.plots.sigma_path(path).get_legend_handles_labels()[1]
    ['exact from σ = 2.197']
    """
    if quantity not in _QUANTITIES:
        raise ValueError(f"quantity must be one of {list(_QUANTITIES)}, not {quantity!r}.")
    sigmas, values = _by_sigma(path, quantity)
    ax = axes(ax)
    colour = _curve(ax, sigmas, values, label)
    if 0 < path.threshold < np.inf:
        ax.axvline(
            path.threshold, color=colour, linestyle="--", linewidth=1,
            label=f"exact from σ = {path.threshold:.4g}",
        )  # fmt: skip
    ax.set_xscale("log")
    return finished(ax, "σ", _QUANTITIES[quantity])


def trade_off(path: Any, *, label: Any = None, ax: Axes | None = None) -> Axes:
    """The divergence against distortion. The curve's slope at each point is minus its sigma.

    Parameters
    ----------
    path : Path
        The result of `Problem.path`.
    label : str, optional
        The legend's entry, for several paths on one Axes.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> heads = (mx.mean([0, 1]) == 0.9).soft(mx.Norm(1))
    >>> path = mx.Problem().subject_to(heads=heads).path([0.5, 1, 2, 4])
    >>> mx.plots.trade_off(path).get_xlabel()
    'distortion'
    """
    sigmas, distortion, entropy = _by_sigma(path, "distortion", "divergence")
    ax = axes(ax)
    colour = _curve(ax, distortion, entropy, label)
    # Name a few points spaced along the curve: past the threshold they all coincide.
    travelled = np.add(*(np.abs(v - v[0]) / (np.ptp(v) or 1) for v in (distortion, entropy))).round(
        6
    )
    for i in {np.abs(travelled - mark).argmin() for mark in np.linspace(0, travelled[-1], 4)}:
        ax.annotate(
            f"σ = {sigmas[i]:.3g}", (distortion[i], entropy[i]), (0, 6) if i == 0 else (5, 4),
            textcoords="offset points", color=colour, fontsize="small",
            ha="center" if i == 0 else "left",
        )  # fmt: skip
    ax.margins(0.16, 0.1)
    is_entropy = np.array_equal(path.divergence, path.relative_entropy)
    return finished(ax, "distortion", "relative entropy" if is_entropy else "divergence")


def _by_sigma(path: Any, *quantities: str) -> list[Array]:
    order = np.argsort(attribute(path, "sigmas", "the result of problem.path(sigmas)"))
    return [np.asarray(getattr(path, name), dtype=float)[order] for name in ("sigmas", *quantities)]


def _curve(ax: Axes, x: Array, y: Array, label: Any) -> Any:
    """Draw in the next colour of the cycle, and return it."""
    (line,) = ax.plot(x, y, ".-", label=None if label is None else literal(label))
    return line.get_color()
