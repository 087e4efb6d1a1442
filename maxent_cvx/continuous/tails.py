"""What a density does outside the window that a rule covers, seen along rays to the limit."""

from __future__ import annotations

import math
from functools import cache, cached_property
from itertools import product

import numpy as np

from .._base.inputs import Array, Mask
from .coordinates import Frame
from .integrand import Integrand, Tilted, usable

# Heuristic spacing in t. The last radius, 630, is just short of where sinh overflows.
_RADII = np.concatenate([np.arange(0, 4, 0.05), 4 * 1.04 ** np.arange(130)])
# A prior that falls this far and then reads zero has underflowed, not ended.
_UNDERFLOW = 200.0
# Heuristic: two features grow together if their ratio changes by less than this share.
_SAME_RATIO = 1e-6
# Heuristic: one point's part in an integral is ignored below the tolerance over this.
NEGLIGIBLE = 1e3
# Heuristic: growth is read at these fractions of a ray, and a dominant row's lead nearly doubles.
_CHECKPOINTS, _OUTGROWS = (0.5, 0.75, 1), 1.8
# A ray's outer part is its last doubling, log(2) in t, or past a heuristic length its last half.
_DOUBLING, _LONG_RAY = 0.7, 20
# Heuristic: the most that a bounded feature grows there, and that a flat log prior falls.
_BOUNDED_GROWTH, _FLAT = 1.1, 1e-6


@cache
def _directions(d: int) -> Array:
    return np.array([way for way in product((-1, 0, 1), repeat=d) if any(way)]).T


class Rays:
    """The table along rays from a frame's centre. Arrays end in the axes (ray, radius)."""

    def __init__(self, integrand: Integrand, frame: Frame) -> None:
        d = len(frame.axes)
        free = _directions(d)[:, :, None] * _RADII
        self.frame, self.shape = frame, free.shape[1:]
        self.t = frame.clipped(free.reshape(d, -1))
        self.table = integrand.in_frame(frame, self.t)
        self.usable = usable(self.table).reshape(self.shape)
        # The last point of each ray at which anything is known, as an index into the table.
        last = _RADII.size - 1 - self.usable[:, ::-1].argmax(axis=1)
        self.ends = np.arange(len(last)) * _RADII.size + last

    @cached_property
    def cut_off(self) -> Mask:
        """The rays that end where floating point does, short of the support's own end."""
        table, ends = self.table, self.ends
        at_top = ends % _RADII.size == _RADII.size - 1
        beyond = table[-1, np.where(at_top, ends, ends + 1)]
        peak = np.max(table[-1], where=self.usable.ravel(), initial=-np.inf)
        prior_ends = (beyond == -np.inf) & (table[-1, ends] > peak - _UNDERFLOW)
        warped = np.array([[axis.warped] for axis in self.frame.axes])
        t, unclipped = self.t[:, ends], np.abs(self.t[:, ends]) == _RADII[-1]
        at_wall = at_top & ~(unclipped | (warped & (_directions(len(t)) != 0))).any(axis=0)
        return np.asarray(~prior_ends & ~at_wall & self.usable.any(axis=1))

    def dominant(self, spread: Array, rows: Mask) -> list[tuple[Array, int]]:
        """Each direction in which some rows outgrow the prior and all other rows, and its ray.

        If ``y @ direction`` is negative, however slightly, the integral diverges. Directions
        are one spread long.
        """
        found = []
        for ray in np.flatnonzero(self.cut_off & rows.any()):
            span = slice(ray * _RADII.size, self.ends[ray] + 1)
            distance = np.abs(self.t[:, span]).max(axis=0)
            points = span.start + np.searchsorted(distance, distance[-1] * np.array(_CHECKPOINTS))
            table = self.table[:, points]
            features = table[:-1] / spread[:, None] * rows[:, None]
            top = features[np.abs(features[:, -1]).argmax()]
            ratios = features / top
            # Rows that keep their ratio to the largest grow with it.
            group = np.abs(ratios[:, 1] - ratios[:, 2]) < _SAME_RATIO * np.abs(ratios[:, 2])
            others = np.abs(features[~group]).sum(axis=0) + np.abs(table[-1]) + 1
            half, most, end = np.abs(top) / others
            if half < most < end and end > _OUTGROWS * half and abs(np.sign(top).sum()) == 3:
                found.append((group * ratios[:, 2] * np.sign(top[2]) * spread, int(ray)))
        return found

    def unrestrained(self, end: int, rows: Mask) -> bool:
        """Whether, on the ray to this end, the prior does not decay and these rows stay bounded."""
        span = slice(end - end % _RADII.size, end + 1)
        table, distance = self.table[:, span], np.abs(self.t[:, span]).max(axis=0)
        sizes = np.abs(table[:-1][rows])
        # On a warped axis it is sinh(t) that is the logarithm of the distance.
        outer = (
            distance > distance[-1] - _DOUBLING
            if distance[-1] < _LONG_RAY
            else distance > distance[-1] / 2
        )
        far, near = sizes[:, outer].max(axis=1, initial=0), sizes[:, ~outer].max(axis=1, initial=0)
        return bool(
            (far <= _BOUNDED_GROWTH * near).all()
            and table[-1, -1] >= table[-1, outer.argmax()] - _FLAT
        )

    def towards(self, ray: int) -> str:
        """Where a ray leads, in words."""
        ways = _directions(len(self.t))[:, ray]
        return ", ".join(
            f"{name} → {axis.high if way > 0 else axis.low:g}".replace("inf", "∞")
            for name, axis, way in zip("xyz", self.frame.axes, ways, strict=False)
            if way
        )


class Tails:
    """Where on the rays a density, or a feature under it, is more than negligible.

    Attributes
    ----------
    needed : ndarray of shape (d, 2)
        The window that holds all such points.
    decaying : bool
        Whether the density only falls outside the present window, and dies away.
    divergent : ndarray of shape (m,)
        The optional rows whose integrals do not converge. They are not counted in the above.
    worst : int
        The point outside the window that matters most, as an index into the rays' table.
    """

    def __init__(
        self, rays: Rays, density: Tilted, window: Array, optional: Mask, negligible: float
    ) -> None:
        logs, features = density.evaluate(rays.table)
        floor, ends = math.log(negligible), rays.ends[rays.cut_off]
        self.divergent = optional & (logs[ends] + np.log(np.abs(features[:, ends])) > floor).any(1)
        sizes = np.abs(features[~self.divergent]).max(axis=0, initial=1)
        levels = logs + np.log(sizes)
        # Between two radii a narrow peak can rise by a quarter of its fall, as a parabola does.
        before, here, after = (levels.reshape(rays.shape)[:, i : i - 2 or None] for i in range(3))
        peaks = (here > before) & (here > after) & (np.minimum(before, after) > -np.inf)
        here += np.where(peaks, np.maximum(here - before, here - after) / 4, 0)

        live = levels > floor
        outside = ((rays.t < window[:, :1]) | (rays.t > window[:, 1:])).any(axis=0)
        reached = live.reshape(rays.shape).copy()
        reached[:, 1:] |= reached[:, :-1]
        t = rays.t[:, reached.ravel()]
        self.needed = np.column_stack([t.min(axis=1, initial=0), t.max(axis=1, initial=0)])
        self.inside = not (live & outside).any() and not live[ends].any()
        self.worst = int(np.where(outside & live, levels, -np.inf).argmax())
        self.open_ends = ends[live[ends]]
        rising = np.diff(levels.reshape(rays.shape), prepend=np.inf).ravel() > 0
        if len(window) > 1 and not rays.cut_off.any():
            # Every ray ends at a wall, so no mass can escape.
            rising[:] = False
        self.decaying = not self.open_ends.size and not (rising & live & outside).any()
