"""How the solution differs from the prior."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._base.containers import as_numpy
from .._base.inputs import Array, as_floats
from .._base.labels import shared_index, vector_index
from .._base.tables import number_text
from .._model.form import Form
from .._model.priors import masses
from .canvas import GUIDE, PRIOR, SOLUTION, axes, finished, literal, outcomes_label, thinned
from .reading import reference_name, row_values, scores, solution_of

_MOST_BARS = 24
_TAIL = 5e-4
_MOST_BINS, _MOST_LATTICE_BINS = 60, 150


def prior_and_solution(
    solution: Any, x: Any = None, *, bins: Any = None, ax: Axes | None = None
) -> Axes:
    """The distribution of ``x`` under the prior and under the solution.

    Labels, and numbers with few distinct values, get bars. Other numbers get a histogram,
    which leaves out tails that hold under 0.05% of either distribution.

    Parameters
    ----------
    solution : Solution or Problem
    x : array_like of shape (k,), optional
        A number or a label for each outcome. The default is the first row's feature or, if
        that would merge some of a few outcomes, their positions.
    bins : int or array_like, optional
        Forces a histogram, with these bins.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> die = mx.Problem().subject_to(pips=mx.mean([1, 2, 3, 4, 5, 6]) == 4.5).solve()
    >>> mx.plots.prior_and_solution(die).get_xlabel()
    'pips'
    """
    solution = solution_of(solution)
    called, prior = reference_name(solution.form), solution.prior.ravel()
    xlabel, values = _default_x(solution.form) if x is None else (getattr(x, "name", ""), x)
    shared_index(solution.index, vector_index(x), "x")
    values = _one_per_outcome(as_numpy(values), prior.size, "x")
    series = ((called, prior, PRIOR), ("solution", solution.verdict.weights, SOLUTION))
    either = prior + np.asarray(solution.verdict.weights)
    if bins is not None or _is_numeric(values):
        values = as_floats(values, "x")
        distinct = np.unique(values)
        if bins is not None or distinct.size > _MOST_BARS:
            ax = axes(ax)
            if bins is None:
                bins = _edges(_without_tails(distinct, values, either))
            edges = np.histogram_bin_edges(values, bins)
            for label, weights, colour in series:
                heights = np.histogram(values, edges, weights=np.asarray(weights))[0]
                style: Any = {"fill": True, "alpha": 0.5} if colour == PRIOR else {"lw": 1.8}
                ax.stairs(heights / np.diff(edges), edges, color=colour, label=label, **style)
            return finished(ax, literal(xlabel or "x"), "density")
        names, groups = list(map(number_text, distinct)), np.searchsorted(distinct, values)
    else:
        names, groups = _levels(values, either)
    ax = axes(ax)
    places = np.arange(len(names))
    for (label, weights, colour), shift in zip(series, (-0.2, 0.2), strict=True):
        ax.bar(places + shift, np.bincount(groups, weights), 0.4, color=colour, label=label)
    crowded = len(names) * max(map(len, names)) > 45
    ax.set_xticks(places, list(map(literal, names)), rotation=90 * crowded)
    return finished(
        ax, literal(xlabel or ""), "probability" if solution.form.objective.fixed_mass else "weight"
    )


def exponential_form(solution: Any, *, weights: Any = None, ax: Axes | None = None) -> Axes:
    """``log(w / q)`` against ``-A'y``, where the exponential form is a line of slope one.

    Weights held at a bound leave the line, and weights of zero are left out. For a
    `ReverseProblem` the line is that of (26): ``source / w`` against ``A'y``.

    Parameters
    ----------
    solution : Solution or Problem
    weights : array_like of shape (k,), optional
        Other weights to draw in place of the solution's, against the same line.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> coin = mx.Problem().subject_to(heads=mx.mean([0, 1]) == 0.75).solve()
    >>> mx.plots.exponential_form(coin).get_ylabel()
    'log(w / q)'
    """
    solution = solution_of(solution)
    objective, link = solution.verdict.face, solution.form.objective.link
    if link is None:
        raise ValueError(
            f"These weights have the form {objective.formula}, which is not a straight line in "
            "logarithms. Plot solution.weights / solution.prior against A'y instead."
        )
    log_prior = objective.log_q
    if weights is None:
        log_weights = np.asarray(solution.log_weights).ravel()
    else:
        shared_index(solution.index, vector_index(weights), "weights")
        given = _one_per_outcome(masses(weights, "weights"), log_prior.size, "weights")
        with np.errstate(divide="ignore"):
            log_weights = np.log(given / given.sum() if objective.fixed_mass else given)
    kept = (log_weights > -np.inf) & (log_prior > -np.inf)
    if not kept.any():
        raise ValueError("The weights are all zero, so there is nothing to draw.")
    x, intercept = link.sign * scores(solution.form, solution.y)[kept], link.sign * solution.zeta
    height = link.function(log_weights[kept] - log_prior[kept])
    labels = (link.name, rf"${'-' * (link.sign < 0)}A^\top y$", link.label)
    # Thinning must not hide the ends, or the point furthest from the line.
    telling = [x.argmin(), x.argmax(), np.abs(height - x - intercept).argmax()]
    shown = np.union1d(thinned(x.size), telling)
    ax = axes(ax)
    ends = x[telling[:2]]
    ax.plot(ends, ends + intercept, label=labels[0], zorder=3, **GUIDE)
    ax.plot(
        x[shown], height[shown], "o", color=SOLUTION, markersize=6 if x.size <= 50 else 3,
        label=outcomes_label(shown.size, log_prior.size),
    )  # fmt: skip
    return finished(ax, *labels[1:])


def _default_x(form: Form) -> tuple[str, Any]:
    k = form.A.k
    if form.lo.size:
        values = row_values(form, 0)
        # Bars for a few outcomes say more apart than merged by a feature that they share.
        if k > _MOST_BARS or np.unique(values).size == k:
            return form.labels[0], values
    return "outcome", np.arange(k)


def _one_per_outcome(values: Any, k: int, what: str) -> Any:
    if values.shape != (k,):
        raise ValueError(
            f"{what} has shape {values.shape}; give one value for each of {k} outcomes."
        )
    return values


def _is_numeric(values: Any) -> bool:
    if values.dtype.kind == "O":
        return all(issubclass(kind, int | float) for kind in set(map(type, values)) - {type(None)})
    return values.dtype.kind in "fiu"


def _levels(labels: Any, mass: Array) -> tuple[list[str], Any]:
    """Labels in order of appearance, the least probable pooled, and each outcome's place."""
    places: dict[str, int] = {}
    groups = np.array([places.setdefault(str(label), len(places)) for label in labels])
    names = list(places)
    if len(names) <= _MOST_BARS:
        return names, groups
    kept = np.sort(np.argsort(-np.bincount(groups, mass), kind="stable")[: _MOST_BARS - 1])
    pooled = np.full(len(names), kept.size)
    pooled[kept] = np.arange(kept.size)
    return [*(names[i] for i in kept), f"{len(names) - kept.size:,} others"], pooled[groups]


def _without_tails(distinct: Array, values: Array, mass: Array) -> Array:
    low, high = np.quantile(values, [_TAIL / 2, 1 - _TAIL / 2], weights=mass, method="inverted_cdf")
    central = distinct[(low <= distinct) & (distinct <= high)]
    return central if central.size > 1 else distinct


def _edges(distinct: Array) -> Array:
    """Bins that hold equally many points of a lattice, since any others would show a comb."""
    bins = np.histogram_bin_edges(distinct, min(round(distinct.size**0.5) + 5, _MOST_BINS))
    step = np.diff(distinct).min()
    if np.ptp(distinct) / 4 / distinct.size > step:
        return bins
    steps = (distinct - distinct[0]) / step
    if np.abs(steps - steps.round()).max() > 0.01:
        return bins
    points = round(steps[-1]) + 1
    each = -(-points // _MOST_LATTICE_BINS)
    edges: Array = distinct[0] + step * (np.append(np.arange(0, points, each), points) - 0.5)
    return edges
