"""Points far denser than the nodes of a rule, at which to look for what the nodes missed."""

from __future__ import annotations

import numpy as np

from .._base.inputs import Array
from .coordinates import STRETCH, Frame
from .initial_guess import scan_points
from .integrand import Integrand
from .quadrature import Region
from .tails import Rays

# A search that every solve can afford, and one for claims that rest on having seen everything.
QUICK, THOROUGH = 2**16, 2**20
# Heuristic: the points drawn on a box from all orders of magnitude.
_SCATTERED = 2**14
# An unbounded axis is searched this far in t, some 80 of the prior's standard deviations.
_PRIOR_REACH = 4.0
# Distances at which an event is tried for its end, and the bisections that then finish the job.
_DISTANCES, _BISECTIONS = np.append(0, np.geomspace(1e-12, 10, 200)), 52


def cloud(region: Region, size: int) -> Array:
    """Points, in t, that fill the part of the window that lies in the support."""
    t = _unit_points(len(region.window), size)
    for j, row in enumerate(t):
        low, high = np.clip(region.frame.limits(t[:j]), *region.window[j]).T
        row[:] = low + (high - low) * row
    return region.frame.clipped(t)


def everywhere(integrand: Integrand, region: Region, rays: Rays, size: int) -> Array:
    """Points, in t, across the window and the prior, on the rays and at every magnitude."""
    frame, generator = region.frame, np.random.default_rng(0)
    grids = [scan_points(axis) for axis in frame.axes]
    u = grids if len(grids) == 1 else [generator.choice(grid, _SCATTERED) for grid in grids]
    x = np.hstack([_across_prior(integrand, size), integrand.points])
    t = np.hstack([cloud(region, size), rays.t, frame.from_u(np.array(u)), frame.from_x(x)])
    return t[:, np.isfinite(t).all(axis=0)]


def event_corners(integrand: Integrand, frame: Frame, point: Array) -> Array:
    """Two corners, in t, of the box that an event spans along the axes through a point in it."""
    d, u = len(point), frame.centre[:, None] + frame.offsets(point)
    ways = np.hstack([-np.eye(d), np.eye(d)]) * frame.factor.diagonal()[:, None]

    def features(distances: Array) -> Array:
        points = u[:, :, None] + ways[:, :, None] * distances
        x = [axis.to_x(row.ravel()) for axis, row in zip(frame.axes, points, strict=True)]
        return integrand.at(np.array(x))[:-1].reshape(-1, *points.shape[1:])

    values = features(_DISTANCES)
    events = ((values == 0) | (values == 1)).all(axis=(1, 2))
    here = values[events, :, :1]
    first = (values[events] != here).any(axis=0).argmax(axis=1)
    if not first.any():
        return np.empty((d, 0))
    low, high = _DISTANCES[np.maximum(first - 1, 0), None], _DISTANCES[first, None]
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        left = (features(middle)[events] != here).any(axis=0)
        low, high = np.where(left, low, middle), np.where(left, middle, high)
    return frame.from_u(u + (ways * high.T).reshape(d, 2, d).sum(axis=2))


def prior_peak(integrand: Integrand) -> Array:
    """The point, in x, at which a quick search finds the prior highest."""
    x = _across_prior(integrand, QUICK)
    return x[:, np.fmax(integrand.prior(x), -np.inf).argmax(), None]


def _across_prior(integrand: Integrand, size: int) -> Array:
    """Points, in x, that owe nothing to the targets, which may have led the window astray."""
    x = _unit_points(len(integrand.box), size)
    for j, (low, high) in enumerate(integrand.box):
        if np.isfinite(high - low):
            x[j] = low + (high - low) * x[j]
            continue
        quantiles = integrand.prior.quantiles(j)
        below, centre, above = (-1, 0, 1) if quantiles is None else quantiles
        centre, scale = np.clip(centre, low, high), STRETCH * (above - below) / 2
        ends = np.arcsinh((integrand.box[j] - centre) / scale).clip(-_PRIOR_REACH, _PRIOR_REACH)
        x[j] = np.clip(centre + scale * np.sinh(ends[0] + np.ptp(ends) * x[j]), low, high)
    return x


def _unit_points(d: int, size: int) -> Array:
    return np.linspace(0, 1, size)[None] if d == 1 else np.random.default_rng(0).random((d, size))
