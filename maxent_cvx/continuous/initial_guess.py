"""A first guess at location and scale, read from the features, the targets and the prior.

The guess is the pair of points ``centre ± scale`` that comes nearest to having the moments asked
for. Little rests on it but speed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base.inputs import Array, Mask
from .coordinates import STRETCH, Axis, Frame
from .functions import trial_points
from .integrand import Integrand
from .quadrature import Region

# Ten standard deviations each way; on a line, where nodes are cheap, enough for an exponential.
FIRST_WINDOW, _WIDEST_LINE = 1.9, 3.6
# Four to a decade at ordinary sizes, offset to miss round numbers, and sparse beyond them.
_SIZES = 10.0 ** np.concatenate(
    [np.arange(-120, -20, 4), np.arange(-20, 20, 0.25) + 0.01, np.arange(20, 121, 4)]
)
_SIGNED = np.concatenate([-_SIZES[::-1], [0], _SIZES])
# Each pass over this grid narrows a bracket by seven bits.
_GRID = np.linspace(0, 1, 129)
# Heuristic limits on the work: centres tried, points in the search for peaks, and peaks kept.
_MOST_CANDIDATES = 6
_FINE_SIZES = np.geomspace(1e-3, 1e7, 10_000)
_MOST_PEAKS = 64
# Passes over _GRID: 21 bits before a secant, 49 for a jump, and 60 (six a pass) for a peak.
_SMOOTH_PASSES, _JUMP_PASSES, _PEAK_PASSES = 3, 7, 10
# Heuristic: a window reaches this far in t past a point that it must hold.
POINT_MARGIN = 0.5
# Heuristic: radii tried, the radius in t of typical residuals, and the multiple that is huge.
_RADII, _NEAR, _HUGE = 97, 0.4, 2e3
# Heuristic: a feature is singular if 1/256 of a small step from an end gives 1/64 of its change.
_END_STEP, _END_SHRINK, _STEEP = 1e-7, 256, 64
# Between these two points log(x) ** p grows by 2 ** p, so the ratios admit p from 0.6 to 4.3.
_FAR_POINTS, _LOG_RATIOS = (1e30, 1e60), (1.5, 20)
# Heuristic allowances for rounding: in a feature's change, in one value, and in a mean of two.
_CHANGE_ROUNDING, _ROUNDING, _MEAN_ROUNDING = 1e-12, 1e-13, 1e-15
# Heuristic: a computed root may be this many floats from the true one.
_ROOT_ULPS = 4
# A guess beyond these has run to the end of `scan_points`, which stops at 1e120 and at 300.
_LARGEST_U, _LARGEST_WARPED_U = 1e100, 250
# Well inside float64: a change that has underflowed, and a log(0) that can still be rounded.
_UNDERFLOWED, _LOWEST_LEVEL = 1e-250, -1e200
# Heuristic: log priors that agree to this many decimals are level.
_PLATEAU_DECIMALS = 6
# Heuristic: the prior's centre and peaks are found to these nats, an extreme to 1% of its target.
_CENTRE_TOL, _PEAK_TOL, _TARGET_PARTS = 0.01, 0.1, 100
# A normal's log density falls by one at about this many standard deviations: sqrt(2).
_ONE_NAT = 1.5
# About half a step of _SIZES, 10 ** (1 / 8), since a crossing lies between two of them.
_HALF_STEP = 1.3

Line = Callable[[Array], Array]


def first_region(integrand: Integrand) -> Region:
    """Coordinates that suit the problem, and a window that holds every breakpoint."""
    axes = tuple(_axis(integrand, j) for j in range(len(integrand.box)))
    x = trial_points(integrand.box)
    own_rows = _rows_of_one_axis(integrand, x)
    point, d = x[:, 0].copy(), len(axes)
    centre, scale, places = np.zeros(d), np.zeros(d), [np.empty(0)] * d
    # An axis is placed by its own features if they suffice, and then by all, given the others.
    placed = np.zeros(d, dtype=bool)
    for rows in [own_rows] + [np.ones_like(own_rows)] * 2 * (d > 1):
        for j in np.flatnonzero(~placed).tolist():
            centre[j], scale[j], places[j], sure = _placed(integrand, axes[j], j, point, rows[j])
            point[j] = axes[j].to_x(centre[j : j + 1])[0]
            placed[j] = sure and rows is own_rows
    frame = Frame(axes, centre, np.diag(STRETCH * scale))
    breakpoints = np.zeros((d, max(map(len, places))))
    for j, u in enumerate(places):
        breakpoints[j, : u.size] = np.arcsinh((u - centre[j]) / (STRETCH * scale[j]))
    reach = np.column_stack(
        [-breakpoints.min(axis=1, initial=0), breakpoints.max(axis=1, initial=0)]
    )
    return Region(
        frame,
        np.maximum(reach + POINT_MARGIN, _moderate_reach(integrand, frame)) * [-1, 1],
        breakpoints,
        np.empty((d, 0)),
    )


def _moderate_reach(integrand: Integrand, frame: Frame) -> Array:
    """How far each axis runs, each way, before a feature dwarfs its target.

    Newton's method crawls when far nodes have huge features, so the window starts short of them.
    """
    d = len(frame.axes)
    radii = np.linspace(0, _WIDEST_LINE if d == 1 else FIRST_WINDOW, _RADII)
    t = np.eye(d)[:, :, None, None] * np.array([-radii, radii])
    table = integrand.in_frame(frame, frame.clipped(t.reshape(d, -1)))
    residuals = np.abs(table[:-1] - _targets(integrand)[:, None]).reshape(-1, *t.shape[1:])
    typical = residuals[..., radii < _NEAR].max(axis=-1).min(axis=-1)[..., None, None]
    huge = ((residuals > _HUGE * typical) & (typical > 0)).any(axis=0)
    return np.where(huge.any(axis=-1), radii[huge.argmax(axis=-1)], radii[-1])


def _targets(integrand: Integrand) -> Array:
    lo, hi = integrand.bounds
    return np.where(np.isinf(lo), hi, np.where(np.isinf(hi), lo, (lo + hi) / 2))


def _axis(integrand: Integrand, j: int) -> Axis:
    """Warp an axis if something is singular at an end, or logarithmic along a half-line."""
    low, high = integrand.box[j].tolist()
    point = trial_points(integrand.box)[:, 0]
    for end, inward in ((low, 1), (high, -1)):
        if math.isinf(end):
            continue
        step = _END_STEP * min(high - low, max(abs(end), 1))
        distances = np.array([0, step / _END_SHRINK, step, *(_FAR_POINTS * math.isinf(high - low))])
        at_end, nearer, near, *far = _along(integrand, point, j, end + inward * distances).T
        change = np.abs(nearer - at_end)
        steep = (change > np.abs(near - at_end) / _STEEP) & (
            change > _CHANGE_ROUNDING * np.abs(at_end)
        )
        slow = (
            far and ((far[1] / far[0] > _LOG_RATIOS[0]) & (far[1] / far[0] < _LOG_RATIOS[1])).any()
        )
        if steep.any() or slow or (np.isfinite(near) & ~np.isfinite(at_end)).any():
            return Axis(low, high, warped=True)
    return Axis(low, high)


def _along(integrand: Integrand, point: Array, j: int, values: Array) -> Array:
    x = np.repeat(point[:, None], values.size, axis=1)
    x[j] = values
    return integrand.at(x)


def _rows_of_one_axis(integrand: Integrand, x: Array) -> Any:
    """For each axis, the features that vary along no other."""
    if len(x) == 1:
        return np.ones((1, integrand.m), dtype=bool)
    tables = [_along(integrand, x[:, 0], j, row)[:-1] for j, row in enumerate(x)]
    varies = np.ptp(tables, axis=2) > 0
    return varies & (varies.sum(axis=0) == 1)


def _placed(
    integrand: Integrand, axis: Axis, j: int, point: Array, rows: Any
) -> tuple[float, float, Array, bool]:
    """An axis's centre and scale in u, places that need a node, and whether the scale is known."""
    lo, hi = integrand.bounds
    targets = _targets(integrand)[rows, None]

    def table(u: Array) -> Array:
        return _along(integrand, point, j, axis.to_x(u.ravel())).reshape(-1, *u.shape)

    def residuals(u: Array) -> Array:
        return (table(u.ravel())[:-1][rows] - targets).reshape(len(targets), *u.shape)

    def log_prior(u: Array) -> Array:
        return np.asarray(table(u)[-1] + (axis.log_slope(u) if axis.warped else 0))

    def nearest_approach(row: int) -> float:
        side = 1 if (values[row] > 0).any() else -1
        return _highest(
            lambda u: -side * residuals(u)[row], grid, abs(targets[row, 0]) / _TARGET_PARTS
        )

    grid = scan_points(axis)
    values = residuals(grid)
    stepped = np.count_nonzero(np.abs(np.diff(values)) > 0, axis=1) <= 2
    owners, roots = _roots(residuals, grid, values, stepped)
    from_prior = None if integrand.prior.flat else _prior_place(integrand, axis, j, log_prior, grid)
    # A bound that is slack, or a soft target, may lie far from a prior that says where to look.
    reliable = ((lo == hi) & integrand.exact)[rows] | (from_prior is None)

    origin, scale = from_prior or _fallback(axis)
    useful = (reliable & ~stepped)[owners]
    lone = useful & (np.bincount(owners)[owners] == 1)
    pairs = roots[useful & ~lone].reshape(-1, 2)
    candidates = np.concatenate([roots[lone], pairs.mean(axis=1), pairs.ravel()])
    if not useful.any():
        # A feature that stays on one side of its target must cross it near its extreme.
        apart = reliable & ~stepped & ((values > 0).any(axis=1) != (values < 0).any(axis=1))
        extremes = [
            nearest_approach(row) for row in np.flatnonzero(apart)[:_MOST_CANDIDATES].tolist()
        ]
        candidates = np.array([u for u in extremes if abs(u) < _LARGEST_U])
    candidates = np.append(candidates[: _MOST_CANDIDATES - 1], origin)
    estimates = _scales(
        lambda u: residuals(u)[reliable], axis, candidates, np.abs(targets[reliable])
    )
    best = int(np.isfinite(estimates).sum(axis=0).argmax())
    centre, estimates = float(candidates[best]), estimates[np.isfinite(estimates[:, best]), best]
    if estimates.size:
        scale = float(np.sort(estimates)[(estimates.size - 1) // 2])
    elif not axis.warped:
        room = min(centre - axis.low, axis.high - centre) or scale
        scale = (
            min(room, scale) if from_prior else room if room < math.inf else abs(centre) or scale
        )
    given = np.append(integrand.prior.modes(j), integrand.points[j] if len(point) == 1 else [])
    given = axis.to_u(given[(axis.low < given) & (given < axis.high)])
    breakpoints = np.append(roots[stepped[owners]], given)
    if integrand.prior.function is not None and len(point) == 1:
        peaks = _prior_peaks(log_prior, axis)
        if peaks.size > (from_prior is not None):
            breakpoints = np.append(breakpoints, peaks)
    return centre, max(scale, _ROUNDING * abs(centre)), breakpoints, bool(estimates.size)


def scan_points(axis: Axis) -> Array:
    """Values of u at every order of magnitude, from zero and from each end."""
    if axis.warped:
        return np.concatenate([np.arange(-300, -40, 4), np.arange(-40, 40, 0.5), range(40, 300, 4)])
    parts = [_SIGNED, *(end + _SIGNED for end in axis.limits if end and math.isfinite(end))]
    if math.isfinite(axis.high - axis.low):
        parts.append(axis.low + (axis.high - axis.low) * _GRID)
    return np.unique(np.clip(np.concatenate(parts), axis.low, axis.high))


def _fallback(axis: Axis) -> tuple[float, float]:
    if axis.warped:
        return 0.0, 1.0
    if math.isfinite(width := axis.high - axis.low):
        return axis.low + width / 2, width / 4
    return next((end for end in axis.limits if math.isfinite(end)), 0.0), 1.0


def _roots(residuals: Line, grid: Array, values: Array, stepped: Mask) -> tuple[Any, Array]:
    """Where features cross their targets, for those that do so once or twice."""
    crosses = np.diff(values > 0) & np.isfinite(np.diff(values))
    owners, places = np.nonzero(crosses & (crosses.sum(axis=1) <= 2)[:, None])
    each = np.arange(owners.size)
    low, high = grid[places], grid[places + 1]
    if not owners.size:
        return owners, low
    # A smooth root is finished by the secant, but a jump must be bracketed to the last digit.
    for _ in range(_JUMP_PASSES if stepped[owners].any() else _SMOOTH_PASSES):
        u = low[:, None] + (high - low)[:, None] * _GRID
        near = residuals(u)[owners, each]
        places = np.diff(near > 0).argmax(axis=1)
        low, high = u[each, places], u[each, places + 1]
    before, after = near[each, places], near[each, places + 1]
    roots = low + (high - low) * np.fmin(np.fmax(before / (before - after), 0), 1)
    # Powers underflow around zero, which blurs a root there.
    return owners, np.where(np.abs(after - before) < _UNDERFLOWED, 0.0, roots)


def _highest(function: Line, grid: Array, level: float) -> float:
    """The peak of a function, found to where it is level to this much."""
    for _ in range(_PEAK_PASSES):
        values = np.nan_to_num(function(grid), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        tied = np.flatnonzero(values == values.max())
        top = tied[tied.size // 2]
        peak, around = float(grid[top]), slice(max(top - 1, 0), top + 2)
        if not np.ptp(values[around]) > level:
            break
        grid = grid[around][0] + np.ptp(grid[around]) * _GRID
    return peak


def _prior_peaks(log_prior: Line, axis: Axis) -> Array:
    """The prior's local maxima on a fine grid that owes nothing to the frame, unless it is wavy."""
    x = np.concatenate([-_FINE_SIZES[::-1], _FINE_SIZES])
    u = axis.to_u(x[(axis.low < x) & (x < axis.high)])
    if not u.size:
        return u
    # Rounding keeps the noise on a plateau from counting as peaks.
    levels = np.fmax(log_prior(u), _LOWEST_LEVEL).round(_PLATEAU_DECIMALS)
    steps = np.flatnonzero(np.diff(levels))
    rises = levels[steps + 1] > levels[steps]
    tops = np.flatnonzero(rises[:-1] & ~rises[1:])
    if tops.size > _MOST_PEAKS:
        return np.empty(0)
    return np.array([_highest(log_prior, u[steps[i] : steps[i + 1] + 2], _PEAK_TOL) for i in tops])


def _prior_place(
    integrand: Integrand, axis: Axis, j: int, log_prior: Line, grid: Array
) -> tuple[float, float] | None:
    """The prior's centre and scale in u, if it has them."""
    quantiles = integrand.prior.quantiles(j)
    if quantiles is not None and axis.low < quantiles[0] < quantiles[2] < axis.high:
        low, middle, high = axis.to_u(quantiles)
        return middle, (high - low) / 2
    peak = _highest(log_prior, grid, _CENTRE_TOL)
    u = peak + np.array([-_SIZES, _SIZES])
    held = log_prior(u) > log_prior(np.array([peak]))[0] - 1
    held = (held & (u > grid[0]) & (u < grid[-1])).any(axis=0)
    scale = float(_SIZES[held.argmin()])
    if max(abs(peak), scale) > (_LARGEST_WARPED_U if axis.warped else _LARGEST_U) or not held[0]:
        return None
    return peak, scale / _ONE_NAT


def _scales(residuals: Line, axis: Axis, centres: Array, targets: Array) -> Array:
    """For each row and centre, the least s at which ``centre ± s`` has the target, or NaN."""
    u = centres[:, None] + _SIGNED
    values = residuals(u)
    at_centre = values[..., _SIZES.size]
    average = (values[..., _SIZES.size + 1 :] + values[..., _SIZES.size - 1 :: -1]) / 2
    size = np.abs(values[..., _SIZES.size + 1 :]) + targets[..., None]
    crossed = (average * np.sign(at_centre)[..., None] < 0) & (
        np.abs(average) > _MEAN_ROUNDING * size
    )
    # The row whose root is the centre says nothing of the scale.
    x = axis.to_x(centres)
    rounding = np.abs(residuals(axis.to_u(x + _ROOT_ULPS * np.spacing(x))) - at_centre)
    crossed &= (np.abs(at_centre) > np.fmax(_ROUNDING * targets, rounding))[..., None]
    # Nor does one that jumps there, and so crosses at once.
    crossed &= ~crossed[..., :1]
    low, high = axis.limits
    crossed &= np.maximum(centres - low, high - centres)[:, None] > _SIZES
    return np.where(crossed.any(axis=2), _SIZES[crossed.argmax(axis=2)] / _HALF_STEP, np.nan)
