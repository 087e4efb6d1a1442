"""Features and prior as one table of values, and the density that multipliers give it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._base import deadline
from .._base.inputs import EPS, Array, Mask
from .._model.constraints import Constraint
from .coordinates import Axis, Frame
from .functions import Function, Prior

# Values past this size count as overflow, so that the solver may square the rest.
_LARGEST = 1e140
# A node is corrected for rounding if it misses its place by this share of the scale.
_MISPLACED = 1e-13
# A face's ray is computed, so its score is constant only to a few dozen roundings.
FACE_ROUNDING = 64 * EPS
# The logarithms of the last floats above zero. A function that ends here has underflowed.
_UNDERFLOWING = (-746, -700)
# Near the ends of float64: they stand for zero in a divisor, and for log(0) in a difference.
TINY, LOWEST_LOG = 1e-300, -1e300
# Past about this, x * x overflows inside functions whose values still look finite.
_LARGEST_X = 1e150
# Heuristic: a feature that rises by this share between two floats is taken for a power law.
_POWER_LAW_RISE = 0.1
# Features lose their digits in the last few thousand floats before an end: this is 4,500 EPS.
_END_STANDOFF = 1e-12
# The same for an end at zero. Its reciprocal is below _LARGEST, so 1 / x stays usable.
_LEAST_STANDOFF = 1e-130
# Heuristic: the secant that extrapolates towards an end is this many standoffs wide.
_SECANT_WIDTH = 3


class Face(NamedTuple):
    """The set where ``ray @ f <= ray @ targets``.

    If the score is nowhere below that limit, every density that meets the targets lives there.
    """

    ray: Array
    targets: Array

    @classmethod
    def of(cls, ray: Array, bounds: Array) -> Face:
        """The face of a ray that is signed like y."""
        return cls(ray, np.where(ray > 0, bounds[1], np.where(ray < 0, bounds[0], 0.0)))

    def excess(self, table: Array, rounding: float = 0.0) -> Array:
        """The score less its limit, plus this share of the size of its terms."""
        used = np.flatnonzero(self.ray)
        ray, features, targets = self.ray[used], table[used], self.targets[used, None]
        sizes = np.abs(ray) @ (np.abs(features) + np.abs(targets))
        return np.asarray(ray @ (features - targets) + rounding * sizes)


@dataclass(frozen=True, eq=False)
class Integrand:
    """Everything to be integrated. A table has a row for each feature, then the log prior.

    ``points`` are the user's, in x. The prior is taken as zero outside each of the ``faces``.
    """

    box: Array
    prior: Prior
    constraints: Mapping[str, Constraint]
    points: Array
    faces: tuple[Face, ...] = ()

    @cached_property
    def spans(self) -> list[tuple[Function, slice]]:
        """Each constraint's function, and its rows of the table."""
        start, functions = 0, (one.rows for one in self.constraints.values())
        return [(f, slice(start, start := start + f.size)) for f in functions]

    @cached_property
    def bounds(self) -> Array:
        """The lower and the upper bounds of all rows."""
        return np.hstack([np.empty((2, 0)), *([c.lo, c.hi] for c in self.constraints.values())])

    @cached_property
    def exact(self) -> Mask:
        """The rows that must lie in their bounds."""
        rows = self.constraints.values()
        return np.array([c.distortion is None or c.radius == 0 for c in rows for _ in c.lo], bool)

    @cached_property
    def soft(self) -> Mask:
        """The rows that may be missed for a penalty."""
        return np.array([bool(c.sigma) for c in self.constraints.values() for _ in c.lo], bool)

    @property
    def m(self) -> int:
        return int(self.bounds.shape[1])

    def places(self, rows: Any) -> tuple[tuple[str, int], ...]:
        """The name of the constraint that holds each of some rows, and the position within it."""
        every = [(name, i) for name, one in self.constraints.items() for i in range(one.lo.size)]
        return tuple(every[row] for row in rows)

    def owners(self, rows: Any) -> tuple[str, ...]:
        """The names of the constraints that hold some rows."""
        return tuple(dict.fromkeys(name for name, _ in self.places(rows)))

    def name(self, row: int) -> str:
        """The name of a row of the table, quoted for a message."""
        if row == self.m:
            return "the prior"
        ((name, i),) = self.places([row])
        return repr(name if self.constraints[name].scalar else f"{name}[{i}]")

    def at(self, x: Array) -> Array:
        """The table at points of the support."""
        deadline.check()
        table = np.empty((self.m + 1, x.shape[1]))
        for function, rows in self.spans:
            table[rows] = function(x)
        table[-1] = self.prior(x)
        for face in self.faces:
            table[-1, face.excess(table, -FACE_ROUNDING) > 0] = -np.inf
        return table

    def in_frame(self, frame: Frame, t: Array, standoff: float = 1.0) -> Array:
        """The table at points of a frame, with the prior as a density in t.

        A node may fall between two floats, or nearer an end than any. Its values are then
        taken on a line through two floats, in u, which is exact for a logarithm at that end.
        ``standoff`` multiplies the distance of those floats from the end.
        """
        x, corrections = np.empty_like(t), []
        log_slope = np.log(np.cosh(t) * frame.factor.diagonal()[:, None]).sum(axis=0)
        for j, (axis, offset) in enumerate(zip(frame.axes, frame.offsets(t), strict=True)):
            centre, scale = frame.centre[j], frame.factor[j, j]
            if axis.warped:
                log_slope += axis.log_slope(centre + offset)
            x[j], neighbours = _floats_around(axis, centre, offset, scale, standoff)
            if neighbours is not None:
                u = axis.to_u(x[j])
                miss, step = offset - (u - centre), axis.to_u(neighbours) - u
                misplaced = np.abs(miss) > _MISPLACED * (scale + np.abs(offset))
                if (nodes := np.flatnonzero(misplaced & (step != 0))).size:
                    corrections.append((j, nodes, neighbours[nodes], miss[nodes] / step[nodes]))
        table = self.at(x)
        rounded = table.copy() if len(corrections) > 1 else table
        for j, nodes, neighbours, fraction in corrections:
            beside = x[:, nodes]
            beside[j] = neighbours
            here = rounded[:, nodes]
            rise = self.at(beside) - here
            change = rise * fraction
            # A feature that dies away like a power must stop at zero, not change sign.
            fading = (
                (rise[:-1] / here[:-1] > _POWER_LAW_RISE)
                & (change[:-1] / here[:-1] < -1)
                & (fraction < -1)
            )
            change[:-1][fading] = -here[:-1][fading]
            table[:, nodes] += np.where(np.isfinite(change), change, 0)
        table[-1] += log_slope
        plain = [not axis.warped for axis in frame.axes]
        table[-1, (np.abs(x[plain]) > _LARGEST_X).any(axis=0)] = np.nan
        return table


def _floats_around(
    axis: Axis, centre: float, offset: Array, scale: float, standoff: float
) -> tuple[Array, Any]:
    """The float for each node, and a neighbour of it, or None if rounding cannot matter."""
    u = centre + offset
    if not axis.warped:
        x = axis.to_x(u)
        if np.spacing(abs(centre)) < _MISPLACED * scale:
            return x, None
        return x, axis.to_x(np.nextafter(x, np.copysign(np.inf, offset - (x - centre))))
    end, inward, distance = axis.nearest_end(u)
    usual = axis.nearest_end(np.array(centre))[2]
    least = np.maximum(2 * np.spacing(np.abs(end)), _END_STANDOFF * np.minimum(np.abs(end), usual))
    least = standoff * np.maximum(least, _LEAST_STANDOFF)
    x = end + inward * np.maximum(distance, least)
    return x, x + inward * np.where(
        distance < least, _SECANT_WIDTH * least, 2 * np.spacing(np.abs(x))
    )


def has_events(table: Array) -> bool:
    """Whether some feature takes no values but zero and one."""
    return any(((row == 0) | (row == 1)).all() for row in table[:-1])


def underflowing(logs: Array) -> Mask:
    """Where a function with these logarithms is about to read zero."""
    return np.asarray((logs > _UNDERFLOWING[0]) & (logs < _UNDERFLOWING[1]))


def usable(table: Array) -> Mask:
    """The points where the prior is positive and nothing has overflowed."""
    return np.asarray((np.abs(table[:-1]) < _LARGEST).all(axis=0) & np.isfinite(table[-1]))


@dataclass(frozen=True, eq=False)
class Tilted:
    """The density ``q exp(-y'(f - centre) - zeta)``.

    ``spread`` is the size of each feature's variation.
    """

    y: Array
    centre: Array
    spread: Array
    zeta: float

    def exponent(self, table: Array) -> Array:
        """The log density, as far as the table's values allow."""
        used = np.flatnonzero(self.y)
        logs = table[-1] - self.zeta - self.y[used] @ (table[used] - self.centre[used, None])
        return np.asarray(logs)

    def evaluate(self, table: Array) -> tuple[Array, Array]:
        """The log density and the standardised features, with unusable points left empty."""
        logs, good = self.exponent(table), usable(table)
        features = (table[:-1] - self.centre[:, None]) / self.spread[:, None]
        if not good.all():
            logs[~good], features[:, ~good] = -np.inf, 0.0
        return logs, features

    @property
    def noise(self) -> float:
        """The relative error in the density that comes from rounding the features."""
        return float(np.abs(self.y) @ np.spacing(np.abs(self.centre) + self.spread))
