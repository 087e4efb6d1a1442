"""Blocks as CVXPY constraints, and calls to CVXPY's solvers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .form import Block

# ECOS and SCS catch Ctrl-C themselves, and report it by these codes.
_ECOS_INTERRUPTED, _SCS_INTERRUPTED = -4, -5
_TIME_LIMITS = {"CLARABEL": "time_limit", "SCS": "time_limit_secs"}
# Past this denominator of 1/p, CVXPY warns of second-order cones to a solver with power cones.
QUIET_DENOMINATOR = 8
_STATING_OPTIONS = ("canon_backend", "enforce_dpp", "ignore_dpp")


@dataclass
class BlockModel:
    """One block in CVXPY. ``sign`` times the dual of ``rows`` is its multiplier."""

    rows: cp.Constraint
    sign: float
    cost: Any = 0.0
    others: list[cp.Constraint] = field(default_factory=list)
    residual: Any = None

    @property
    def multiplier(self) -> Array:
        return self.sign * np.ravel(self.rows.dual_value).astype(np.float64)


def block_model(block: Block, moments: Any, lo: Array, hi: Array) -> BlockModel:
    """State ``lo <= moments - r <= hi`` and charge for the residual r."""
    if block.distortion is None:
        return bounded(moments, lo, hi)
    r = cp.Variable(block.size, name="r")
    model = bounded(moments - r, lo, hi)
    model.residual, distortion = r, cp.sum(block.distortion.expression(r))
    if block.sigma:
        model.cost = block.sigma * distortion
    else:
        model.others.append(distortion <= block.radius)
    return model


def bounded(moments: Any, lo: Array, hi: Array) -> BlockModel:
    """State the bounds so that one constraint's dual carries the whole multiplier."""
    # The moments stay on the left, which fixes the sign of CVXPY's duals.
    equal, has_lower, has_upper = lo == hi, np.isfinite(lo), np.isfinite(hi)
    if equal.all():
        return BlockModel(moments == hi, 1.0)
    if has_upper.all() and not has_lower.any():
        return BlockModel(moments <= hi, 1.0)
    if has_lower.all() and not has_upper.any():
        return BlockModel(moments >= lo, -1.0)
    t = cp.Variable(lo.size, name="t")
    fixed, above, below = map(np.flatnonzero, (equal, has_lower & ~equal, has_upper & ~equal))
    sides = [t[fixed] == hi[fixed]] if fixed.size else []
    sides += [t[above] >= lo[above]] if above.size else []
    sides += [t[below] <= hi[below]] if below.size else []
    return BlockModel(moments - t == 0, 1.0, others=sides)


def substituted(stated: Any, variable: cp.Variable, value: Any) -> Any:
    """An expression or a constraint with something else in a variable's place."""
    return stated.tree_copy({id(variable): value})


def with_own_constants(stated: Any) -> Any:
    """An expression or a constraint that no longer shares the caller's arrays."""
    arrays = (one for one in stated.constants() if one.shape)
    return stated.tree_copy({id(one): cp.Constant(one.value.copy()) for one in arrays})


class Report(NamedTuple):
    """A solver's own word on a solve."""

    status: str
    iterations: int = 0


def solve_quietly(problem: cp.Problem, solver: str, options: dict[str, Any]) -> Report:
    """Solve within the time limit, and say what the solver reported.

    These are the steps of ``problem.solve`` less its warning about accuracy, which the
    certificate judges. Filtering it out would change the filters of every thread.
    """
    deadline.check()
    options = dict(options)
    verbose = options.pop("verbose", False)
    options.pop("warm_start", None)
    stating = {name: options.pop(name) for name in _STATING_OPTIONS if name in options}
    try:
        data, chain, inverse = problem.get_problem_data(
            solver, verbose=verbose, solver_opts=options, **{"ignore_dpp": True, **stating}
        )
        if math.isfinite(seconds := deadline.remaining()) and solver in _TIME_LIMITS:
            options[_TIME_LIMITS[solver]] = max(seconds, 1e-6)
        raw = chain.solve_via_data(problem, data, False, verbose, options)
    except cp.SolverError as error:
        return Report(f"solver_error ({error})")
    info = raw.get("info", {}) if isinstance(raw, dict) else {}
    if info.get("exitFlag") == _ECOS_INTERRUPTED or info.get("status_val") == _SCS_INTERRUPTED:
        raise KeyboardInterrupt
    found = chain.invert(raw, inverse)
    if found.status in cp.settings.ERROR:
        return Report(f"solver_error (Solver '{solver}' failed.)")
    with np.errstate(all="ignore"):
        problem.unpack(found)
    return Report(str(problem.status), found.attr.get(cp.settings.NUM_ITERS) or 0)


def solve_tightly(problem: cp.Problem) -> bool:
    """Solve a small cone program as accurately as Clarabel can, and say whether it did."""
    for accuracy, stride in ((1e-13, 0.99), (1e-11, 0.8), (1e-8, 0.8)):
        options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy)
        options |= {f"reduced_{name}": 1e3 * accuracy for name in options}
        report = solve_quietly(problem, "CLARABEL", {**options, "max_step_fraction": stride})
        deadline.check()
        if report.status.startswith("optimal"):
            return True
    return False
