"""Whether a ray that rules out the nodes of one rule rules out the whole support."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ..errors import InfeasibleError
from ..inputs import Array
from ..kernels import sweep
from ..solvers.conflicts import worded
from ..solvers.rays import Hull
from .discrete import Discrete
from .failures import point_text, underflowed
from .integrand import Integrand, usable
from .landmarks import scan_points
from .quadrature import Region
from .tails import Rays

_CLOUD = 2**16
_STARTS = 8
_LEAST_LOG_PRIOR = -700


class Objection(NamedTuple):
    """Points, in t, at which a ray fails, and a multiple of the ray that favours them."""

    points: Array
    y: Array


def cloud(region: Region) -> Array:
    """Points of the window, far closer together than the nodes of a rule."""
    d = len(region.window)
    low, high = region.window.T
    limits = region.frame.limits(np.empty((0, 1)))[0]
    if d == 1:
        return np.linspace(max(low[0], limits[0]), min(high[0], limits[1]), _CLOUD)[None]
    shares = np.random.default_rng(0).random((d, _CLOUD))
    return region.frame.clipped(low[:, None] + (high - low)[:, None] * shares)


def examine(
    nodes: Discrete, region: Region, rays: Rays, bounds: Array, ray: Array
) -> Objection | InfeasibleError:
    """Minimise the ray's score over the support, and let the core check it at the minima."""
    integrand = nodes.integrand

    def score(t: Array) -> Array:
        return _scores(integrand.in_frame(region.frame, t), ray)

    t = np.hstack([nodes.t, cloud(region), region.frame.from_u(_far_and_wide(region))])
    scores = score(t)
    on_nodes, far = scores[: nodes.t.shape[1]].min(), _scores(rays.table, ray)
    t, scores = np.hstack([t, rays.t]), np.concatenate([scores, far])
    minima = _polished(score, region, t[:, _starts(t, scores)])
    points = np.hstack([minima, nodes.t[:, :: nodes.t.shape[1] // 64 + 1], rays.t[:, rays.ends]])
    table = integrand.in_frame(region.frame, points)
    witnesses = Discrete(integrand, points, table, np.zeros(table.shape[1]))
    form = witnesses.problem(bounds).form
    ray = _levelled(ray, table[:, : minima.shape[1]])
    proof = Hull(form, sweep.FULL).check(ray / form.unit)
    at_minima = score(minima)
    least = minima[:, at_minima.argmin(), None]
    x = region.frame.to_x(least)
    if proof is not None and not integrand.prior.in_logs and integrand.prior(x) < _LEAST_LOG_PRIOR:
        raise underflowed(x[:, 0])
    if proof is not None and proof.emptied is None:
        return _in_words(worded(form, proof.ray), integrand, rays, at_minima.min())
    if proof is not None and not _level_around(score, region, least):
        return _only_atoms(worded(form, proof.ray), x[:, 0])
    inside = ((minima >= region.window[:, :1]) & (minima <= region.window[:, 1:])).all(axis=0)
    lower = at_minima < on_nodes
    if (inside & lower).any():
        depth = on_nodes - score(minima[:, inside]).min()
        return Objection(minima[:, inside & lower], ray / depth)
    # The nearest points that will do: the very lowest may be at the limit of floating point.
    limit = ray @ np.where(ray > 0, bounds[1], np.where(ray < 0, bounds[0], 0))
    enough = np.flatnonzero(far < limit)
    if enough.size:
        least = rays.t[:, enough[np.abs(rays.t[:, enough]).max(axis=0).argmin()], None]
    return Objection(least, 0 * ray)


def _levelled(ray: Array, minima: Array) -> Array:
    """Take out the rounding that keeps a ray from touching the hull at several points at once."""
    features, used = minima[:-1, usable(minima)], ray != 0
    scores, size = ray @ features, np.abs(ray) @ np.abs(features)
    tied = features[used][:, scores <= scores.min(initial=np.inf) + 1e-11 * size.max(initial=0)]
    steps = (tied - tied[:, :1]).T * ray[used]
    change = np.linalg.lstsq(steps, steps.sum(axis=1), rcond=1e-6)[0]
    if np.abs(change).max(initial=0) < 1e-10:
        ray = ray.copy()
        ray[used] *= 1 - change
    return ray


def _far_and_wide(region: Region) -> Array:
    """Points in u at every order of magnitude, which owe nothing to the frame."""
    grids = [scan_points(axis) for axis in region.frame.axes]
    if len(grids) == 1:
        return grids[0][None]
    generator = np.random.default_rng(0)
    return np.array([generator.choice(grid, _CLOUD // 4) for grid in grids])


def _scores(table: Array, ray: Array) -> Array:
    return np.where(usable(table), ray @ table[:-1], np.inf)


def _starts(t: Array, scores: Array) -> Array:
    """The lowest point in each of several neighbourhoods."""
    best = np.argsort(scores)[: scores.size // 2]
    starts: list[int] = []
    while best.size and len(starts) < _STARTS:
        starts.append(best[0])
        best = best[np.abs(t[:, best] - t[:, best[:1]]).max(axis=0) > 0.1]
    return np.array(starts)


@cache
def _stencil(d: int) -> Array:
    """A grid on the cube [-1, 1] ** d, with its centre first so that ties stay put."""
    points = np.array(list(product(np.linspace(-1, 1, (33, 9, 5)[d - 1]), repeat=d)))
    return points[np.argsort(np.abs(points).max(axis=1), kind="stable")].T


def _polished(score: Callable[[Array], Array], region: Region, points: Array) -> Array:
    """Descend from each point by searching ever smaller grids around it."""
    (d, count), stencil = points.shape, _stencil(len(points))
    radius, spacing = np.full(count, 0.05), np.abs(stencil[:, 1]).max()
    for _ in range(150):
        trials = points[:, :, None] + radius[:, None] * stencil[:, None]
        trials = region.frame.clipped(trials.reshape(d, -1))
        best = score(trials).reshape(count, -1).argmin(axis=1)
        points = trials.reshape(d, count, -1)[:, np.arange(count), best]
        radius *= np.where(np.abs(stencil[:, best]).max(axis=0) == 1, 1, spacing)
        if radius.max() < 1e-13:
            break
    return points


def _level_around(score: Callable[[Array], Array], region: Region, point: Array) -> bool:
    """Whether the score keeps its least value on a set with some volume."""
    around = region.frame.clipped(point + 1e-4 * _stencil(len(point)))
    moved = (around != point).all(axis=0)
    scores = score(around)
    return bool((scores[moved] <= scores[0]).mean() > 0.4 ** len(point))


def _in_words(
    error: InfeasibleError, integrand: Integrand, rays: Rays, least: float
) -> InfeasibleError:
    assert error.ray is not None
    used = np.flatnonzero(error.ray).tolist()
    if error.attainable is None:
        terms = " ".join(f"{error.ray[i]:+.6g}·{integrand.name(i)}" for i in used)
        proof = (
            f"Proof: the combination {terms} of the features is at least {least:.6g} everywhere "
            "on the support, and the targets ask for less."
        )
        message = str(error).replace(" Change a target", f" {proof} Change a target")
        return InfeasibleError(message, error.ray, error.constraints, error.rows)
    # An extreme that is still moving where floating point ends is infinite.
    ends = rays.ends[rays.cut_off]
    last, before = rays.table[used[0], ends], rays.table[used[0], ends - 1]
    low, high = error.attainable
    low = -np.inf if ((last <= low) & (last < before - 1e-9)).any() else low
    high = np.inf if ((last >= high) & (last > before + 1e-9)).any() else high
    # Rounding in the frame leaves an end at zero a little off it.
    size = max(abs(low), abs(high)) if np.isfinite(high - low) else 0.0
    low, high = (end * (abs(end) > 1e-14 * size) + 0.0 for end in (low, high))
    old, new = (f"[{a:.12g}, {b:.12g}]" for a, b in (error.attainable, (low, high)))
    message = str(error).replace(old, new)
    return InfeasibleError(message, error.ray, error.constraints, error.rows, (low, high))


def _only_atoms(error: InfeasibleError, x: Array) -> InfeasibleError:
    names = ", ".join(map(repr, error.constraints))
    return InfeasibleError(
        f"No density meets {names}: the targets are on the edge of what is possible, where only "
        f"point masses (one near x = {point_text(x)}) meet them. Move a "
        "target inwards, soften it with .soft(...), or use mx.Problem for a discrete law.",
        error.ray,
        error.constraints,
        error.rows,
    )
