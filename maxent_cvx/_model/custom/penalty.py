"""The proximal map and the support function of one block with a custom distortion."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._base.inputs import Array
from ..blocks import Block
from ..distortions import Distortion
from .program import SOLVED, ConeProgram, Point
from .scaling import standardised
from .stated import StatedDistortion

MOST_ROWS = 1000
# Units are powers of this, so that similar residuals share one compiled program.
_UNIT_STEP = 16.0
# The powers of it that are searched: for a radius's size, and for a share left of a miss.
_WIDEST_SEARCH, _LEAST_SHARE = 40, 12
# A residual within this factor of its unit keeps enough digits in the cones.
_UNIT_RANGE = 1e3
# A program left this far from solved would only mislead the steps.
_FAILED = 1e-7
# After this many that fall short, as when a radius leaves no interior, only solved ones count.
_PATIENCE = 30
# The Jacobian's eigenvalues are known to about this.
_SLOPE_ROUNDING = 1e-10
# Two digits of room, on a program's error and on a guess at a unit.
_SAFETY = 100
# The squares of units within this many powers of the step are floats.
_MOST_POWERS = 120


class ConicProx(NamedTuple):
    """A proximal point ``y + move``, which is a subgradient of ``sigma * D`` at ``residual``.

    For a tolerance, ``sigma`` is its multiplier. ``error`` is the cone program's own. If
    that failed, the move is NaN.
    """

    move: Array
    jacobian: Array
    residual: Array
    sigma: float
    error: float


class _Epigraph(NamedTuple):
    """``D(unit * u) <= size * t``, as ``b - A x`` in some cones for x = (u, t, others)."""

    A: Any
    b: Array
    cones: list[tuple[str, Any]]
    unit: Array
    size: float


class CustomPenalty:
    """One block. It keeps its last solution, from which the next is usually one step away."""

    def __init__(self, block: Block, lo: Array, hi: Array) -> None:
        if block.size > MOST_ROWS:
            raise ValueError(
                f"A custom distortion is limited to {MOST_ROWS} rows, and {block.name!r} has "
                f"{block.size}. Norm, Squared and Huber have no such limit."
            )
        assert block.distortion is not None
        self.block, self.distortion, self._equal = block, block.distortion, lo == hi
        self._upper, self._lower = np.isfinite(hi) & (lo < hi), np.isfinite(lo) & (lo < hi)
        self._last: tuple[_Epigraph, ConeProgram, Point] | None = None
        self._unsolved = 0

    def prox(self, y: Array, low: Array, high: Array, metric: Array) -> ConicProx:
        """Minimise the block's penalty plus the distance of the moments from ``metric * y``."""
        nearest = np.clip(metric * y, low, high)
        miss, room = metric * y - nearest, (low - nearest, high - nearest)
        found = self._last and self._solved(*self._last, miss, room, metric)
        if not (found and found.error <= SOLVED) and np.isfinite(miss).all():
            found = self._from_scratch(miss, room, metric)
        self._unsolved += not (found and found.error <= SOLVED)
        if found is None or found.error > (_FAILED if self._unsolved < _PATIENCE else SOLVED):
            unknown = np.full(y.size, np.nan)
            return ConicProx(unknown, np.zeros((y.size, y.size)), unknown, math.nan, math.inf)
        # With the move measured from the moments, a large y costs it no digits.
        move = np.where(np.isnan(found.move), -y, (found.move - nearest) / metric)
        return found._replace(move=move)

    def _from_scratch(
        self, miss: Array, room: tuple[Array, Array], metric: Array
    ) -> ConicProx | None:
        spread, best = np.sqrt(metric), None
        reach = np.abs(miss / spread).max()
        typical = np.maximum(np.abs(miss), np.minimum(spread * reach, np.abs(miss).max()) / _SAFETY)
        typical, direction = (typical, miss) if reach else (spread, spread)
        typical = typical * self._shrinkage(direction, metric)
        # If the units turn out wrong, the residual that was found suggests better ones.
        for _ in range(3):
            epigraph = _epigraph(self.distortion, typical)
            program = self._program(epigraph)
            if found := self._solved(epigraph, program, None, miss, room, metric):
                best = found if best is None or found.error < best.error else best
                if best.error <= SOLVED:
                    break
            used = np.abs(found.residual / typical).max() if found else 0.0
            typical = typical * (used if abs(math.log(used or 1)) > 3 else 1 / _UNIT_STEP)
        return best

    def _shrinkage(self, miss: Array, metric: Array) -> float:
        """About the share of a miss that the block leaves as its residual."""
        block, value = self.block, self.distortion.value
        if block.radius is not None:
            return _largest_share(lambda share: value(share * miss) <= block.radius, 0)
        origin, gain = value(0 * miss), miss @ (miss / metric) / (block.sigma or 1)
        return _largest_share(lambda share: value(share * miss) - origin <= share * gain, 0)

    def _program(self, epigraph: _Epigraph) -> ConeProgram:
        """Put first the moments' moves e, and bound ``e - u``."""
        m, n = self.block.size, epigraph.A.shape[1]
        difference = (sparse.eye_array(m, m + n) - sparse.eye_array(m, m + n, k=m)).tocsr()
        rows = [sparse.hstack([sparse.coo_array((epigraph.b.size, m)), epigraph.A])]
        rows += [difference[self._equal], difference[self._upper], -difference[self._lower]]
        rows += [sparse.eye_array(1, m + n, k=2 * m)] * (self.block.radius is not None)
        inequalities = sum(part.shape[0] for part in rows[2:])
        cones = [("zero", int(self._equal.sum())), ("nonneg", inequalities)]
        return ConeProgram(sparse.vstack(rows), epigraph.cones + [one for one in cones if one[1]])

    def _solved(
        self,
        epigraph: _Epigraph,
        program: ConeProgram,
        start: Point | None,
        miss: Array,
        room: tuple[Array, Array],
        metric: Array,
    ) -> ConicProx | None:
        """The solution, with ``move`` as minus the moments' move, and NaN on slack rows."""
        block, m, unit = self.block, self.block.size, epigraph.unit
        p, q = np.zeros((2, program.A.shape[1]))
        p[:m], q[:m] = unit**2 / metric, -unit * miss / metric
        q[2 * m] = (block.sigma or 0) * epigraph.size
        # The duals are about as large as the lesser of the miss's gradient and the distortion's.
        cost = min(filter(None, (np.abs(q[:m]).max(), q[2 * m])), default=p.max())
        # A bound that is far off, in this unit, cannot bind.
        low, high = (np.clip(end / unit, -(_UNIT_RANGE**2), _UNIT_RANGE**2) for end in room)
        limit = [] if block.radius is None else [block.radius / epigraph.size]
        b = np.concatenate(
            [epigraph.b, high[self._equal], high[self._upper], -low[self._lower], limit]
        )
        p, q, cold = p / cost, q / cost, start is None
        if start is None:
            # A penalty far past its exact threshold has the same solution as a milder one.
            milder = np.append(q[:m], np.minimum(q[m:], _UNIT_RANGE**2))
            if (start := program.interior_point(p, milder, b)) is None:
                return None
        point = program.refined(p, q, b, start)
        e, u = point.x[:m], point.x[m : 2 * m]
        largest = np.abs(u).max()
        fits = largest <= _UNIT_RANGE and (cold or not SOLVED < largest < 1 / _UNIT_RANGE)
        if point.factor is None:
            return None
        self._last = epigraph, program, point
        root = np.diag(np.sqrt(p[:m]))
        give = root @ point.response(root)
        values, vectors = np.linalg.eigh(np.eye(m) - (give + give.T) / 2)
        values = np.where(values > 1 - _SLOPE_ROUNDING, 1, values * (values > _SLOPE_ROUNDING))
        sides = np.append(np.flatnonzero(self._upper), np.flatnonzero(self._lower))
        binds = (point.s <= point.z)[epigraph.b.size + self._equal.sum() :][: sides.size]
        slack = ~self._equal
        slack[sides[binds]] = False
        multiplier = point.z[-1] if point.z[-1] > max(point.s[-1], 0) else 0.0
        return ConicProx(
            np.where(slack, np.nan, -unit * e),
            vectors * values @ vectors.T,
            unit * u,
            block.sigma or multiplier * cost / epigraph.size,
            point.error if fits else max(point.error, _UNIT_RANGE * SOLVED),
        )


def support(distortion: Distortion, radius: float, y: Array) -> float:
    """An upper bound, tight to rounding, on ``y @ r`` over ``D(r) <= radius``."""
    if not y.any():
        return 0.0
    m, direction = y.size, y / np.abs(y).max()

    def reach_along(axis: Array) -> float:
        return _largest_share(lambda t: distortion.value(t * axis) <= radius, _WIDEST_SEARCH)

    with np.errstate(all="ignore"):
        units = list(map(reach_along, np.diag(np.where(y < 0, -1.0, 1.0))))
        epigraph = _epigraph(distortion, np.array(units))
        n = epigraph.A.shape[1]
        rows = sparse.vstack([epigraph.A, sparse.eye_array(1, n, k=m)])
        program = ConeProgram(rows, [*epigraph.cones, ("nonneg", 1)])
        p, q, b = np.zeros(n), np.zeros(n), np.append(epigraph.b, radius / epigraph.size)
        size = np.abs(direction * epigraph.unit).max()
        q[:m] = -direction * epigraph.unit / size
        start = program.interior_point(p, q, b)
        point = start and program.refined(p, q, b, start)
    if not point or not point.error < 10 * _FAILED:
        return math.inf
    value = -q @ point.x + _SAFETY * point.error * (1 + np.abs(point.x).max())
    return float(value * size * np.abs(y).max())


def _largest_share(holds: Callable[[float], bool], highest: int) -> float:
    """The largest power of the unit step that passes a monotone test, or 1 if none is sharp."""
    lowest = passes = -(highest or _LEAST_SHARE)
    fails = highest + 1
    while fails - passes > 1:
        middle = (passes + fails + 1) // 2 if fails <= highest else highest
        passes, fails = (middle, fails) if holds(_UNIT_STEP**middle) else (passes, middle)
    return 1.0 if passes in (lowest, highest) else _UNIT_STEP ** (passes + 0.5)


def _epigraph(distortion: Distortion, typical: Array) -> _Epigraph:
    exponents = np.round(np.log(typical) / math.log(_UNIT_STEP)).clip(-_MOST_POWERS, _MOST_POWERS)
    assert isinstance(distortion, StatedDistortion)
    compiled = _compiled.__wrapped__ if distortion.parameters() else _compiled
    return compiled(distortion, tuple(exponents))


@lru_cache(maxsize=64)
def _compiled(distortion: Distortion, exponents: tuple[float, ...]) -> _Epigraph:
    unit = _UNIT_STEP ** np.array(exponents)
    u, t = cp.Variable(unit.size), cp.Variable()
    expression, size = standardised(distortion, u, unit)
    # The objective only makes CVXPY keep u, which a constant distortion would not.
    problem = cp.Problem(cp.Minimize(t + cp.sum(u)), [expression <= t])
    data = problem.get_problem_data(cp.CLARABEL, ignore_dpp=True)[0]
    starts, dims = data[cp.settings.PARAM_PROB].var_id_to_col, data["dims"]
    if getattr(dims, "pnd", None):
        raise ValueError("A distortion cannot use geo_mean with approx=False. Leave that out.")
    first = np.append(starts[u.id] + np.arange(u.size), starts[t.id])
    order = np.append(first, np.setdiff1d(np.arange(data["A"].shape[1]), first))
    cones = [(kind, n) for kind, n in (("zero", dims.zero), ("nonneg", dims.nonneg)) if n]
    cones += [("soc", n) for n in dims.soc] + [("psd", n) for n in dims.psd]
    cones += [("exp", 3)] * dims.exp + [("p3d", float(a)) for a in dims.p3d]
    return _Epigraph(sparse.csc_array(data["A"])[:, order], data["b"], cones, unit, size)
