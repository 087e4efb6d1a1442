"""The dual function, over one multiplier or two."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from .._base.inputs import Array
from .._linalg import sweep
from .._model.form import Form
from .._model.penalty import Penalty
from .._results.solution import Status
from .._verify.verifier import certify
from .canvas import GUIDE, PROOF, SOLUTION, TARGET, axes, checked_limits, circle, finished, literal
from .conjugates import conjugate
from .pooling import pooled
from .reading import Outcome, form_of, outcome_of

# Points along each axis, by the number of axes.
_POINTS = {1: 201, 2: 61}
_POINTS_THROUGH_CVXPY = {1: 101, 2: 25}


def dual_function(problem: Any, *, limits: Any = None, ax: Axes | None = None) -> Axes:
    """The concave dual function g(y), whose greatest value is the least objective.

    One row gives a curve and two give contours. The shaded set is where y may lie: the
    dual-norm ball of a soft block, cut by the signs of inequalities. For an infeasible problem,
    an arrow shows the ray along which g grows for ever.

    Parameters
    ----------
    problem : Problem or Solution
        With one row or two.
    limits : (low, high), or one such pair for each row, optional
        The range of y to draw.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> heads = (mx.mean([0, 1]) == 0.9).soft(mx.Norm(1), sigma=1)
    >>> mx.plots.dual_function(mx.Problem().subject_to(heads=heads)).get_xlabel()
    'y for heads'
    """
    m = _drawable_rows(form_of(problem))
    outcome = outcome_of(problem)
    form, solution, ray = outcome
    penalty = Penalty.of(form)
    window = _window(outcome, penalty) if limits is None else checked_limits(limits, m)
    count = (_POINTS_THROUGH_CVXPY if penalty.custom else _POINTS)[m]
    ticks = np.linspace(window[0], window[1], count).T
    values = _dual_values(form, ticks)
    best = solution.y if solution is not None and solution.status is Status.OPTIMAL else None
    allowed, allowed_label = _allowed(form, penalty, window), _allowed_label(form, penalty)
    shade: dict[str, Any] = {"facecolor": (TARGET, 0.15), "edgecolor": TARGET}
    labels = [f"y for {literal(label)}" for label in form.labels]

    ax = axes(ax)
    if m == 1:
        ax.plot(ticks[0], values, color=SOLUTION, label="dual function")
        if allowed_label:
            ax.axvspan(allowed.min(), allowed.max(), label=allowed_label, **shade)
        if solution is not None:
            ax.axhline(solution.objective, label="least objective", **GUIDE)
            best = None if best is None else np.append(best, solution.objective)
        labels.append("g(y)")
    else:
        _contours(ax, ticks, values, None if solution is None else solution.objective)
        if allowed_label:
            ax.add_patch(Polygon(allowed, label=allowed_label, **shade))
        ax.set_ylim(*window[:, 1])
    ax.set_xlim(*window[:, 0])
    # Features in large units have tiny multipliers, whose ticks would run together.
    ax.ticklabel_format(scilimits=(-2, 4))
    if best is not None:
        ax.plot(
            *best, "o", color=SOLUTION, markeredgecolor="white", markersize=9, label="optimal y"
        )
    if ray is not None:
        _draw_ray(ax, ray, window)
    if m == 1 or best is None:
        return finished(ax, labels[0], labels[1])
    # Matplotlib's own choice of place ignores contours, and can cover the ball.
    corner = f"{'upper' if best[1] < 0 else 'lower'} {'right' if best[0] < 0 else 'left'}"
    return finished(ax, labels[0], labels[1], corner)


def _drawable_rows(form: Form) -> int:
    if form.extras:
        raise ValueError(
            f"The dual function depends on more than y, because {next(iter(form.extras))!r} is a "
            "function of w. Drop it with problem.replace(name=None)."
        )
    if form.lo.size not in _POINTS:
        raise ValueError(
            f"The dual function can be drawn for one row or two, but this problem has "
            f"{form.lo.size}. Drop constraints with problem.replace(name=None)."
        )
    return form.lo.size


def _window(outcome: Outcome, penalty: Penalty) -> Array:
    """The low and high corners of a box around zero, y and any ball of a like size."""
    form, solution, _ = outcome
    prior = certify(form, form.objective.prior, np.zeros(form.lo.size), 1.0)
    varies = prior.scale > 1e3 * form.A.rounding * np.abs(prior.moments)
    # A multiplier of one over its row's spread changes the weights by a factor of about e.
    natural = 1 / np.where(varies, prior.scale / prior.mass, 1.0)
    if solution is None or solution.status is Status.BOUNDARY:
        return np.array([-4 * natural, 4 * natural])
    margin = np.maximum(np.abs(solution.y), 0.5 * natural)
    window = np.array([np.minimum(solution.y, 0) - margin, np.maximum(solution.y, 0) + margin])
    ball = np.abs(_allowed(form, penalty, window)).max(axis=0)
    reach = np.where(ball < 3 * np.abs(window).max(axis=0), 1.3 * ball, 0)
    return np.array([np.minimum(window[0], -reach), np.maximum(window[1], reach)])


def _dual_values(form: Form, ticks: Array) -> Any:
    """g on the grid that the ticks span, masked where it is minus infinity."""
    mesh = np.stack(np.meshgrid(*ticks, indexing="ij"), axis=-1)
    points = mesh.reshape(-1, len(ticks))
    objective, A = pooled(form, np.abs(points).max(axis=0))
    with np.errstate(all="ignore"):
        smooth = np.array([objective.tilt(A, y, sweep.NONE).value for y in points])
    return np.ma.masked_invalid(-smooth - conjugate(form, points)).reshape(mesh.shape[:-1])


def _allowed(form: Form, penalty: Penalty, window: Array) -> Array:
    """The outline of the allowed multipliers: a far ellipse, drawn in to the nearest of them."""
    far = 100 * np.abs(window).max(axis=0) * circle(720)[:, : form.lo.size]
    outline: Array = penalty.nearest_allowed(far)
    return outline


def _allowed_label(form: Form, penalty: Penalty) -> str:
    ball = penalty.cap is not None or any(block.sigma for block, _ in penalty.balls)
    if np.isinf(form.lo).any() or np.isinf(form.hi).any():
        return "dual-norm ball, allowed signs" if ball else "allowed signs"
    return "dual-norm ball" * ball


def _contours(ax: Axes, ticks: Array, values: Any, objective: float | None) -> None:
    # Levels at quantiles spread evenly over the picture, however steep the function is.
    levels = np.unique(np.quantile(values.compressed(), 1 - np.linspace(0.07, 0.95, 9) ** 2))
    if objective is not None and objective < levels[-1]:
        # This contour touches the allowed set at the optimal y.
        levels[np.abs(levels - objective).argmin()] = objective
    lines = ax.contour(
        *ticks, values.T, levels, colors=SOLUTION, linewidths=0.9, linestyles="solid", alpha=0.8
    )
    ax.clabel(lines, levels[::2], fmt="%.3g", fontsize="x-small")
    ax.plot([], [], color=SOLUTION, linewidth=0.9, label="dual function")


def _draw_ray(ax: Axes, ray: Array, window: Array) -> None:
    tip = 0.8 * ray / np.abs(ray / np.abs(window).max(axis=0)).max()
    x, y = np.append(tip, 0)[:2]
    ax.annotate("", (x, y), (0, 0), arrowprops={"arrowstyle": "-|>", "color": PROOF})
    ax.plot([0, x], [0, y], color=PROOF, linewidth=1, label="ray: infeasible")
