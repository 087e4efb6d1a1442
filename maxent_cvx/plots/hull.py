"""The moments that weights can reach, and the target among them."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from .._base.inputs import Array
from .._model.distortions import Norm
from .._model.form import Form
from .canvas import (
    PRIOR,
    PROOF,
    SOLUTION,
    TARGET,
    axes,
    circle,
    finished,
    literal,
    outcomes_label,
    thinned,
)
from .conjugates import conjugate
from .reading import form_of, outcome_of, reference_name, row_values, scores

# Each side of the set that bounded weights can reach costs a sort of the outcomes.
_MOST_SIDES, _FEWEST_SIDES, _SORT_BUDGET = 180, 24, 5_000_000


def moment_hull(problem: Any, rows: Any = None, *, ax: Axes | None = None) -> Axes:
    """The convex hull of the outcomes' features, with the target and the achieved moments.

    If the problem is infeasible, the line that separates the target from the hull is drawn. With
    bounds on the weights, the smaller set that they can reach is shaded too.

    Parameters
    ----------
    problem : Problem or Solution
    rows : one or two names or positions, optional
        The rows to draw, named as in a solution's summary. The default is the first two, with
        any that are in conflict put first.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> problem = mx.Problem().subject_to(x=mx.mean([0, 1, 0]) == 1, y=mx.mean([0, 0, 1]) == 1)
    >>> "separating line" in mx.plots.moment_hull(problem).get_legend_handles_labels()[1]
    True
    """
    labels = form_of(problem).labels
    if not labels:
        raise ValueError("This problem has no moments to draw. Add a constraint with subject_to.")
    if (region := form_of(problem).objective.region).signed or not region.fixed_mass:
        raise ValueError(
            "With signed weights or a free mass, the moments are not confined to the hull. Draw "
            "the dual function or the weights instead."
        )
    chosen = None if rows is None else _positions(rows, labels)
    form, solution, ray = outcome_of(problem)
    if chosen is None:
        unused = np.zeros(len(labels)) if ray is None else ray == 0
        chosen = sorted(np.argsort(unused, kind="stable")[:2].tolist())

    features = _in_plane([row_values(form, row) for row in chosen])
    points = features if form.objective.support is None else features[:, form.objective.support]
    corners = _corners(points)
    shown = np.union1d(thinned(points.shape[1]), corners[thinned(corners.size)])
    ax = axes(ax)
    ax.add_patch(
        Polygon(points.T[corners], facecolor=(SOLUTION, 0.1), edgecolor=SOLUTION, label="hull")
    )
    if form.objective.region.bounded:
        outline = _reachable(form, features)
        width = 0 if len(chosen) == 2 else 8
        ax.add_patch(Polygon(outline, color=SOLUTION, alpha=0.3, lw=width, label="within bounds"))
    ax.plot(
        *points[:, shown], ".", color=PRIOR, markersize=8 if shown.size <= 50 else 2,
        label=outcomes_label(shown.size, points.shape[1]), zorder=0.9,
    )  # fmt: skip
    start, called = features @ form.objective.prior, reference_name(form)
    ax.plot(*start, "s", color="0.35", markersize=5, label=f"{called} mean")
    _draw_target(ax, form, chosen, points[:, corners])
    if solution is not None:
        achieved = features @ np.asarray(solution.verdict.weights)
        ax.plot(*achieved, "o", color=SOLUTION, markersize=5, label="solution")
    elif ray is not None:
        _draw_proof(ax, form, ray, chosen)
    if len(chosen) == 1:
        ax.set(yticks=[], ylim=(-0.2, 0.6))
    xlabel, ylabel, *_ = [literal(labels[row]) for row in chosen] + [""]
    return finished(ax, xlabel, ylabel)


def _positions(rows: Any, labels: list[str]) -> list[int]:
    given = [rows] if isinstance(rows, str | numbers.Integral) else list(rows)
    known: dict[Any, int] = {key: i for i, label in enumerate(labels) for key in (label, i)}
    if len(given) not in (1, 2) or not all(row in known for row in given):
        raise ValueError(
            f"rows must be one or two positions below {len(labels)}, or names such as "
            f"{labels[:6]}, not {rows!r}."
        )
    return [known[row] for row in given]


def _in_plane(coordinates: Any) -> Array:
    """Give one coordinate a second, of zero, so that a single row is drawn along a line."""
    return np.array([*coordinates, np.zeros_like(coordinates[0])][:2])


def _extent(points: Array) -> Array:
    extent = np.ptp(points, axis=1)
    return np.where(extent > 0, extent, 1.0)


def _corners(points: Array) -> Any:
    """The positions of the hull's vertices, in order around it."""
    from scipy.spatial import ConvexHull, QhullError

    scaled = (points.T - points[:, 0]) / _extent(points)
    try:
        return ConvexHull(scaled).vertices
    except QhullError:
        # The points lie on one line, so the hull is a segment.
        along = scaled[:, np.ptp(scaled, axis=0).argmax()]
        return np.array([along.argmin(), along.argmax()])


def _reachable(form: Form, features: Array) -> Array:
    """A polygon whose every side touches the moments that bounded weights can reach."""
    sides = min(max(_SORT_BUDGET // form.A.k // 4 * 4, _FEWEST_SIDES), _MOST_SIDES)
    # Whitening spreads the sides evenly when the features are correlated or in unlike units.
    variances, directions = np.linalg.eigh(np.cov(features / _extent(features)[:, None], ddof=0))
    whitener = directions / np.sqrt(variances + 1e-9)
    normals = circle(sides) @ whitener.T / _extent(features)
    levels = np.array([form.objective.region.lowest(normal @ features).value for normal in normals])
    neighbours = np.column_stack([np.arange(sides), np.roll(np.arange(sides), -1)])
    return np.linalg.solve(normals[neighbours], levels[neighbours][..., None])[..., 0]


def _draw_target(ax: Axes, form: Form, chosen: list[int], corners: Array) -> None:
    """Draw the target as a point, a segment or a region, and fit the view to it and the hull."""
    bounds = np.array([form.lo, form.hi])
    lo, hi = _in_plane(bounds.T[chosen]).T
    around = circle(720, turn=0.5)
    slack = _tolerance(form, chosen, around)
    ends = np.where(around > 0, hi, lo) + slack
    seen = np.column_stack([corners, np.where(np.isfinite(ends), ends, corners[:, 0]).T])
    margin = 0.08 * _extent(seen)
    low, high = seen.min(axis=1) - margin, seen.max(axis=1) + margin
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    style: dict[str, Any] = {"color": TARGET, "label": "target"}
    if (lo == hi).all():
        ax.plot(*lo, "X", markersize=11, **style)
        style["label"] = "tolerance"
    outline = np.clip(ends, low - margin, high + margin)
    if np.ptp(outline, axis=0).all():
        ax.add_patch(Polygon(outline, alpha=0.25, **style))
    elif np.ptp(outline, axis=0).any():
        ax.plot(*np.array([outline.min(axis=0), outline.max(axis=0)]).T, linewidth=3, **style)


def _tolerance(form: Form, chosen: list[int], around: Array) -> Array:
    """How far, in each direction, a norm's radius lets the moments leave their bounds."""
    slack = np.zeros_like(around)
    for block in form.blocks:
        own = [axis for axis, row in enumerate(chosen) if block.rows.start <= row < block.rows.stop]
        if own and block.radius and isinstance(block.distortion, Norm):
            weights = np.broadcast_to(block.distortion.row_weights, block.size)
            lengths = Norm(block.distortion.p).value(around[:, own])[:, None]
            places = [chosen[axis] - block.rows.start for axis in own]
            slack[:, own] = block.radius * around[:, own] / lengths / weights[places]
    return slack


def _draw_proof(ax: Axes, form: Form, ray: Array, chosen: list[int]) -> None:
    if np.delete(ray, chosen).any():
        conflict = f"infeasible: the proof uses {np.count_nonzero(ray)} row(s), not only these"
        ax.plot([], [], " ", label=conflict)
        return
    target_side = conjugate(form, ray[None])[0]
    level = (form.objective.region.lowest(scores(form, ray)).value + target_side) / 2
    # In coordinates that make the view a unit square, go out both ways from the nearest point.
    view = np.array([ax.get_xlim(), ax.get_ylim()])
    middle, size, normal = view.mean(axis=1), _extent(view), _in_plane(ray[chosen])
    across = normal * size
    nearest = across * (level - normal @ middle) / (across @ across)
    along = np.array([-across[1], across[0]]) / np.hypot(*across)
    ends = middle + size * np.array([nearest - along, nearest + along])
    ax.plot(*ends.T, color=PROOF, linestyle="--", label="separating line")
