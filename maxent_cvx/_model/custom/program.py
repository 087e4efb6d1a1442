"""A small cone program, solved to rounding.

An interior-point solver locates a minimiser only to the square root of its tolerance. Semismooth
Newton steps on the optimality conditions supply the other digits, and the solution's derivative.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import clarabel
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ..._base import deadline
from ..._base.inputs import EPS, Array
from . import complementarity

# A residual this small, in a program whose numbers are near one, is a solution.
SOLVED = 1e-12
# Makes the Newton system regular where the slacks or the duals are not unique.
_REGULARISATION = 1e-13
# Where a cone is just about to bind, a step only halves the error.
_MOST_STEPS = 50
_MOST_IDLE_STEPS = 4

_CONES: dict[str, tuple[Callable[..., Any], Callable[..., complementarity.Equations]]] = {
    "zero": (clarabel.ZeroConeT, complementarity.zero),
    "nonneg": (clarabel.NonnegativeConeT, complementarity.nonnegative),
    "soc": (clarabel.SecondOrderConeT, complementarity.second_order),
    "psd": (clarabel.PSDTriangleConeT, complementarity.semidefinite),
    "exp": (lambda _: clarabel.ExponentialConeT(), complementarity.exponential),
    "p3d": (clarabel.PowerConeT, complementarity.power),
}
# Shorter steps than Clarabel's 0.99 keep it from stalling at the edge of a cone.
_STEP_FRACTION = 0.95
# A step that leaves the first share of the error is idle. Once solved, one must leave the second.
_IDLE, _CONVERGING = 0.9, 0.4


class Point(NamedTuple):
    """Variables, slacks and duals. ``error`` is the largest relative miss of a condition."""

    x: Array
    s: Array
    z: Array
    error: float = math.inf
    factor: Any = None

    def response(self, forces: Array) -> Array:
        """The change in x for each column of changes to ``-q``."""
        rhs = np.zeros((self.factor.shape[0], forces.shape[1]))
        rhs[: len(forces)] = forces
        first = self.factor.solve(rhs)
        # One more solve takes out the effect of the regularisation.
        pushed = _REGULARISATION * first
        pushed[self.x.size : -self.z.size] = 0
        return np.asarray((first + self.factor.solve(pushed))[: len(forces)])


class ConeProgram:
    """Minimise ``x @ (p * x) / 2 + q @ x`` with ``b - A x`` in some cones.

    Each cone is a kind and its size, its order if semidefinite, or its exponent if a power cone.
    """

    def __init__(self, A: Any, cones: Sequence[tuple[str, Any]]) -> None:
        self.A, self._cones = sparse.csc_array(A), [_CONES[kind][0](n) for kind, n in cones]
        self._A_transposed = self.A.T
        self._sizes, self._sizes_transposed = abs(self.A), abs(self.A).T
        self._groups = _grouped(cones)
        (count, n), entries = self.A.shape, self.A.tocoo()
        self._fixed = np.concatenate([entries.data, entries.data, np.ones(count)])
        slacks, duals = n + np.arange(count), n + count + np.arange(count)
        places = [(entries.col, duals[entries.row]), (slacks[entries.row], entries.col)]
        places += [(slacks, slacks), (np.arange(n), np.arange(n))]
        for _, members in self._groups:
            rows, columns = np.broadcast_arrays(members[..., None], members[:, None])
            places += [(duals[rows].ravel(), part[columns].ravel()) for part in (slacks, duals)]
        rows, columns = map(np.concatenate, zip(*places, strict=True))
        self._pattern = sparse.csc_array((np.arange(rows.size), (rows, columns)))

    def interior_point(self, p: Array, q: Array, b: Array) -> Point | None:
        """Clarabel's last iterate, or None if it finds the program infeasible or unbounded."""
        deadline.check()
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.time_limit = False, deadline.remaining()
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = SOLVED
        settings.tol_infeas_abs = settings.tol_infeas_rel = SOLVED
        settings.max_step_fraction = _STEP_FRACTION
        P = sparse.diags_array(p, format="csc")
        found = clarabel.DefaultSolver(P, q, self.A, b, self._cones, settings).solve()
        if str(found.status).endswith("Infeasible"):
            return None
        return Point(np.array(found.x), np.array(found.s), np.array(found.z))

    def refined(self, p: Array, q: Array, b: Array, start: Point) -> Point:
        """The best of some Newton steps from a point."""
        x, s, z = start[:3]
        best, errors, n = Point(x, s, z), [math.inf, math.inf], x.size
        for _ in range(_MOST_STEPS):
            residual, size, jacobian = self._linearised(p, q, b, x, s, z)
            errors.append(error := float(np.abs(residual / size).max()))
            if not (math.isfinite(error) and np.isfinite(jacobian.data).all()):
                break
            ratios = np.divide(errors[2:], errors[1:-1])
            if np.count_nonzero(ratios > _IDLE) > _MOST_IDLE_STEPS:
                break
            if best.error <= SOLVED and error > _CONVERGING * best.error:
                break
            try:
                factor = splu(jacobian)
            except RuntimeError:
                break
            if error < best.error:
                best = Point(x, s, z, error, factor)
            if error <= 2 * EPS:
                break
            step = factor.solve(residual)
            x, s, z = x - step[:n], s - step[n : n + s.size], z - step[n + s.size :]
        return best

    def _linearised(
        self, p: Array, q: Array, b: Array, x: Array, s: Array, z: Array
    ) -> tuple[Array, Array, Any]:
        """The conditions' residuals, the size of the terms in each, and their Jacobian."""
        mismatch, size = np.empty_like(s), np.empty_like(s)
        entries = [self._fixed, p + _REGULARISATION]
        for equations, members in self._groups:
            mismatch[members], in_s, in_z = equations(s[members], z[members])
            terms = np.matvec(abs(in_s), abs(s[members])) + np.matvec(abs(in_z), abs(z[members]))
            size[members] = terms.max(axis=1, keepdims=True)
            entries += [in_s.ravel(), (in_z + _REGULARISATION * np.eye(in_z.shape[1])).ravel()]
        residuals = p * x + q + self._A_transposed @ z, self.A @ x + s - b, mismatch
        sizes = abs(q) + self._sizes_transposed @ abs(z), abs(b) + self._sizes @ abs(x), size
        pattern = self._pattern
        arrays = np.concatenate(entries)[pattern.data], pattern.indices, pattern.indptr
        jacobian = sparse.csc_array(arrays, shape=pattern.shape)
        return np.concatenate(residuals), 1 + np.concatenate(sizes), jacobian


def _grouped(cones: Sequence[tuple[str, Any]]) -> list[tuple[Callable[..., Any], Array]]:
    """The equations for each kind and size of cone, with the rows of each cone of that sort."""
    members: dict[tuple[str, int], list[Array]] = {}
    start = 0
    for kind, n in cones:
        count = {"psd": n * (n + 1) // 2, "exp": 3, "p3d": 3}.get(kind, n)
        width = 1 if kind in ("zero", "nonneg") else count
        rows = np.arange(start, start := start + count).reshape(-1, width)
        members.setdefault((kind, width), []).append(rows)
    exponents = np.array([n for kind, n in cones if kind == "p3d"])
    return [
        (partial(equations, exponents=exponents) if kind == "p3d" else equations, np.vstack(rows))
        for (kind, _), rows in members.items()
        for equations in [_CONES[kind][1]]
    ]
