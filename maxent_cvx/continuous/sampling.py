"""Points far denser than the nodes of a rule, at which to look for what the nodes missed."""

from __future__ import annotations

import numpy as np

from ..inputs import Array
from .integrand import Integrand
from .landmarks import scan_points
from .quadrature import Region
from .tails import Rays

# A search that every solve can afford, and one for claims that rest on having seen everything.
QUICK, THOROUGH = 2**16, 2**20
_SCATTERED = 2**14


def cloud(region: Region, size: int) -> Array:
    """Points, in t, that fill the part of the window that lies in the support."""
    d = len(region.window)
    t = np.linspace(0, 1, size)[None] if d == 1 else np.random.default_rng(0).random((d, size))
    for j, row in enumerate(t):
        low, high = np.clip(region.frame.limits(t[:j]), *region.window[j]).T
        row[:] = low + (high - low) * row
    return region.frame.clipped(t)


def everywhere(integrand: Integrand, region: Region, rays: Rays, size: int) -> Array:
    """Points, in t, across the window, along the rays and at every order of magnitude."""
    frame, generator = region.frame, np.random.default_rng(0)
    grids = [scan_points(axis) for axis in frame.axes]
    u = grids if len(grids) == 1 else [generator.choice(grid, _SCATTERED) for grid in grids]
    given = frame.from_x(integrand.points)
    return np.hstack([cloud(region, size), rays.t, frame.from_u(np.array(u)), given])
