"""Whether a Farkas ray for the nodes of one rule holds on the whole support.

This is the exchange method of semi-infinite programming: minimise the ray's score ``ray @ f`` over
the support, and add the points that violate it to the nodes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from .._base.inputs import EPS, Array
from ..errors import InfeasibleError
from . import failures
from .discrete import Discrete, stated
from .integrand import FACE_ROUNDING, Face, Integrand, underflowing, usable
from .quadrature import Region
from .sampling import QUICK, THOROUGH, everywhere
from .tails import Rays

# Heuristic: the local searches for the least score, and the rounding in a score of a few terms.
_STARTS = 8
_ROUNDING = 8 * EPS
# A score that is about to underflow at this many points is fading, and never reaches zero.
_FADING = 50
# A face's edge is sharp if no more than this share of all points are barely outside it.
_THIN, _BARELY = 1e-3, 1e-11
# A tolerance is taken to reach no further along the plane of a ray than this many times across.
_WIDEST_TOLERANCE = 1e4
# Heuristic settings of the pattern search, in t. The last radius is a few hundred roundings.
_START_SEPARATION, _FIRST_RADIUS, _LAST_RADIUS, _MOST_STEPS = 0.1, 0.05, 1e-13, 150
# Points along each axis, in one, two and three dimensions: odd, and 125 at most in all.
_STENCIL_SIDES = (33, 9, 5)
# Heuristic: a score jumps if at this radius in t it has this share of its rise at twice that.
_PROBE_RADIUS, _JUMP_RATIO = 1e-4, 0.9
# At a corner, a set with volume fills half of the stencil along each axis. This is a little less.
_CORNER = 0.4
# Heuristic: the change in an extreme that is still moving, and the relative size of a rounded zero.
_MOVING, _FRAME_ROUNDING = 1e-9, 1e-14
# Heuristic: scores this near, relatively, are tied, and a ray moves at most this much to tie them.
_TIED, _MOST_CORRECTION = 1e-11, 1e-10
# Heuristic: smaller differences between tied minima are the search's own error.
_DISTINCT = 1e-6


class Counterexample(NamedTuple):
    """Points, in t, at which a ray fails, and a multiple of the ray that favours them."""

    points: Array
    y: Array


class RayChecker(NamedTuple):
    """Tests rays that the nodes suggest against the whole support."""

    nodes: Discrete
    region: Region
    rays: Rays
    bounds: Array

    def check_farkas_ray(self, ray: Array) -> Counterexample:
        """Find where a ray fails to rule out every density. If it does not fail, raise it."""
        integrand = self.nodes.integrand
        ray = ray * (~integrand.soft & np.isfinite(Face.of(ray, self.bounds).targets))
        for size in (QUICK, THOROUGH):
            minima, sampled = self._minima(Face.of(ray, self.bounds), _ROUNDING, size)
            table = self._table(minima)
            face = Face.of(_equalised(ray, table), self.bounds)
            least = _scores(face, table, _ROUNDING)
            lowest = minima[:, least.argmin(), None]
            strict = _scores(face, table, -_ROUNDING).min() > 0
            if (ray * ~integrand.exact).any():
                holds = strict and _beyond_tolerances(integrand, face, self.bounds, least.min())
            else:
                holds = strict or (least.min() >= 0 and not self._constant_around(face, lowest))
            if not holds:
                return self._counterexample(face, minima)
        raise self._error(face, lowest, sampled, strict)

    def check_face(self, face: Face) -> Counterexample | None:
        """Find where the score falls below its limit. If nowhere, the face holds every density."""
        minima, sampled = self._minima(face, FACE_ROUNDING, THOROUGH)
        if _scores(face, self._table(minima), FACE_ROUNDING).min() < 0:
            return self._counterexample(face, minima)
        above = _scores(face, sampled, -FACE_ROUNDING)
        barely = (above > 0) & (_scores(face, sampled, -_BARELY) <= 0)
        # A score that fades, or that rounding in the ray tips over its limit, has no true edge.
        if underflowing(np.log(above)).sum() >= _FADING or barely.mean() > _THIN:
            raise failures.on_edge()
        nodes = self.nodes
        on_face = nodes.t[:, face.excess(nodes.table, -FACE_ROUNDING) <= 0]
        trials = on_face[:, :: on_face.shape[1] // _STARTS + 1]
        if not any(self._constant_around(face, point[:, None]) for point in trials.T):
            raise self._error(face, minima[:, :1], sampled, strict=False)
        return None

    def _table(self, t: Array) -> Array:
        return self.nodes.integrand.in_frame(self.region.frame, t)

    def _minima(self, face: Face, rounding: float, size: int) -> tuple[Array, Array]:
        """The lowest points of the score, and the table at the points that were searched."""
        t = everywhere(self.nodes.integrand, self.region, self.rays, size)
        t, sampled = np.hstack([self.nodes.t, t]), np.hstack([self.nodes.table, self._table(t)])
        starts = t[:, _starts(t, _scores(face, sampled, rounding))]
        minima = _polished(lambda t: _scores(face, self._table(t), rounding), self.region, starts)
        return minima, sampled

    def _counterexample(self, face: Face, minima: Array) -> Counterexample:
        rays = self.rays
        at_minima, on_nodes = (
            _scores(face, self._table(minima)),
            face.excess(self.nodes.table).min(),
        )
        inside = self.region.covers(minima)
        if (lower := inside & (at_minima < on_nodes)).any():
            return Counterexample(minima[:, lower], face.ray / (on_nodes - at_minima[lower].min()))
        # The nearest points that will do: the very lowest may be at the limit of floating point.
        t = rays.t[:, _scores(face, rays.table, FACE_ROUNDING) < 0]
        if not t.size:
            t = minima[:, at_minima == at_minima.min()]
        return Counterexample(t[:, np.abs(t).max(axis=0).argmin(), None], 0 * face.ray)

    def _constant_around(self, face: Face, point: Array) -> bool:
        """Whether the score keeps its least value on a set with some volume, however small."""

        def rises(radius: float) -> Array:
            around = self.region.frame.clipped(point + radius * _stencil(len(point)))
            table = self._table(around[:, (around != point).all(axis=0)])
            return _scores(face, table, -FACE_ROUNDING)

        near, far = rises(_PROBE_RADIUS), rises(2 * _PROBE_RADIUS)
        # A score that jumps, and does not climb, marks a set narrower than the stencil.
        jumps = _JUMP_RATIO * far.max() < near.max() < np.inf
        return bool(jumps or (near <= 0).mean() > _CORNER ** len(point))

    def _error(self, face: Face, lowest: Array, sampled: Array, strict: bool) -> Exception:
        """Why there is no density, unless the score was only hidden from view."""
        integrand, x = self.nodes.integrand, self.region.frame.to_x(lowest)
        if underflowing(np.asarray(integrand.prior(x))).any():
            return failures.underflowed(x[:, 0])
        used = np.flatnonzero(face.ray)
        least, most = np.fmin.reduce(sampled[used], axis=1), np.fmax.reduce(sampled[used], axis=1)
        if (constant := np.flatnonzero(least == most)).size:
            return failures.unseen(integrand, used[constant[0]], least[constant[0]])
        ray = face.ray / np.abs(face.ray).max() + 0.0
        if not strict:
            return failures.only_atoms(integrand, ray, x[:, 0])
        table = self._table(lowest)
        if used.size > 1:
            return failures.conflicting(integrand, ray, float(ray @ table[:-1, 0]))
        values = np.append(sampled[used[0], usable(sampled)], table[used[0]])
        return failures.out_of_range(integrand, ray, self._range(used[0], values))

    def _range(self, row: int, values: Array) -> tuple[float, float]:
        """The least and the greatest value of a feature."""
        rays, low, high = self.rays, float(values.min()), float(values.max())
        # An extreme that is still moving where floating point ends is infinite.
        ends = rays.ends[rays.cut_off]
        last, before = rays.table[row, ends], rays.table[row, ends - 1]
        moving = np.abs(last - before) > _MOVING
        low = -np.inf if (moving & (last < before)).any() else low
        high = np.inf if (moving & (last > before)).any() else high
        # Rounding in the frame leaves an end at zero a little off it.
        rounding = _FRAME_ROUNDING * np.abs(self.nodes.table[row]).mean()
        return low * (abs(low) > rounding) + 0.0, high * (abs(high) > rounding) + 0.0


def _beyond_tolerances(integrand: Integrand, face: Face, bounds: Array, gap: float) -> bool:
    """Whether the tolerances fall short of the plane on which the score is ``gap`` over its limit.

    The core knows how far a tolerance reaches, so it is given a large simplex in that plane.
    """
    used = np.flatnonzero(face.ray)
    barycentric = 1 / used.size + _WIDEST_TOLERANCE * (np.eye(used.size) - 1 / used.size)
    corners = np.repeat(face.targets[:, None], used.size, axis=1)
    corners[used] += gap * barycentric / face.ray[used, None]
    try:
        stated(integrand, corners, np.where(face.ray != 0, bounds, [[-np.inf], [np.inf]])).solve()
    except InfeasibleError:
        return True
    return False


def _equalised(ray: Array, minima: Array) -> Array:
    """Take out the rounding that keeps a ray from touching the hull at several points at once."""
    features, used = minima[:-1, usable(minima)], ray != 0
    scores, size = ray @ features, np.abs(ray) @ np.abs(features)
    tied = features[used][:, scores <= scores.min(initial=np.inf) + _TIED * size.max(initial=0)]
    steps = (tied - tied[:, :1]).T * ray[used]
    change = np.linalg.lstsq(steps, steps.sum(axis=1), rcond=_DISTINCT)[0]
    if np.abs(change).max(initial=0) < _MOST_CORRECTION:
        ray = ray.copy()
        ray[used] *= 1 - change
    return ray


def _scores(face: Face, table: Array, rounding: float = 0.0) -> Array:
    return np.where(usable(table), face.excess(table, rounding), np.inf)


def _starts(t: Array, scores: Array) -> Array:
    """The lowest point in each of several neighbourhoods."""
    scores, starts = scores.copy(), []
    for _ in range(_STARTS):
        starts.append(best := int(scores.argmin()))
        scores[(np.abs(t - t[:, best, None]) <= _START_SEPARATION).all(axis=0)] = np.inf
    return np.array(starts)


@cache
def _stencil(d: int) -> Array:
    """A grid on the cube [-1, 1] ** d, with its centre first so that ties stay put."""
    points = np.array(list(product(np.linspace(-1, 1, _STENCIL_SIDES[d - 1]), repeat=d)))
    return points[np.argsort(np.abs(points).max(axis=1), kind="stable")].T


def _polished(score: Callable[[Array], Array], region: Region, points: Array) -> Array:
    """Descend from each point by searching ever smaller grids around it."""
    (d, count), stencil = points.shape, _stencil(len(points))
    radius, spacing = np.full(count, _FIRST_RADIUS), np.abs(stencil[:, 1]).max()
    for _ in range(_MOST_STEPS):
        trials = points[:, :, None] + radius[:, None] * stencil[:, None]
        trials = region.frame.clipped(trials.reshape(d, -1))
        best = score(trials).reshape(count, -1).argmin(axis=1)
        points = trials.reshape(d, count, -1)[:, np.arange(count), best]
        radius *= np.where(np.abs(stencil[:, best]).max(axis=0) == 1, 1, spacing)
        if radius.max() < _LAST_RADIUS:
            break
    return points
