"""The user's own convex constraints: functions of w, checked and applied to a CVXPY variable."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import GeneratorType
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality


class Rules:
    """The constraints on a fresh variable ``v``. ``by_name`` has them as they were written.

    With ``rescale``, each comparison in ``constraints`` is divided by how much it varies with the
    weights, so that its units cannot hide a miss from a solver.
    """

    def __init__(
        self, functions: Mapping[str, Callable[[Any], Any]], k: int, *, rescale: bool = True
    ) -> None:
        self.v = cp.Variable(k, name="v")
        self.by_name = {name: _stated(name, rule, self.v) for name, rule in functions.items()}
        self.constraints = [
            self._rescaled(one) if rescale and self._is_plain(one) else one
            for group in self.by_name.values()
            for one in group
        ]

    @property
    def on_simplex(self) -> list[cp.Constraint]:
        """The constraints, and that ``v`` is a distribution."""
        return [*self.constraints, self.v >= 0, cp.sum(self.v) == 1]

    def violation(self) -> float:
        """The largest miss at the value of ``v``, worked out without a solver where possible."""
        self.v.value = np.maximum(self.v.value, 1e-300)
        with np.errstate(all="ignore"):
            misses = [np.max(one.violation()) for one in self.constraints if self._is_plain(one)]
        return float(np.max([0.0, *misses]))

    def _is_plain(self, constraint: cp.Constraint) -> bool:
        """Whether it is a comparison whose value the weights alone decide."""
        comparison = isinstance(constraint, Equality | Inequality)
        return comparison and all(variable is self.v for variable in constraint.variables())

    def _rescaled(self, constraint: cp.Constraint) -> cp.Constraint:
        miss, k, values = constraint.expr, self.v.size, []
        # The probes differ in their sums, so that a constraint on the sum varies too.
        for probe in np.ones(k), *np.random.default_rng(0).uniform(1, 3, (3, k)):
            self.v.value = probe / k
            with np.errstate(all="ignore"):
                values.append(np.asarray(miss.value, dtype=float))
        self.v.value = None
        if not np.isfinite(values).all():
            return constraint
        size = np.ptp(values, axis=0)
        if not miss.is_affine():
            # A curved function may be far steeper at the probes than at the answer.
            limits = [np.abs(side.value).min() for side in constraint.args if side.is_constant()]
            size = min(size.max(), max([1.0, *limits]))
        miss = cp.multiply(1 / np.where(size > 0, size, 1), miss)
        return miss == 0 if isinstance(constraint, Equality) else miss <= 0


def _stated(name: str, rule: Any, w: cp.Variable) -> list[cp.Constraint]:
    """Call a user's function of w, and check that it gave convex constraints on w."""
    try:
        given = rule(w)
        constraints = list(given) if isinstance(given, list | tuple | GeneratorType) else [given]
    except Exception as error:
        error.add_note(f"In constraint {name!r}, called with a CVXPY variable of shape {w.shape}.")
        raise
    for one in constraints:
        if not isinstance(one, cp.Constraint):
            raise TypeError(
                f"Constraint {name!r} returned {type(one).__name__}, not a CVXPY constraint. "
                "Return a comparison such as cp.tv(w) <= 0.1, or a list of them."
            )
    alone = cp.Problem(cp.Minimize(0), constraints)
    if not alone.is_dcp():
        raise ValueError(
            f"Constraint {name!r} is not convex by CVXPY's rules. Write it as "
            "convex <= concave, or affine == affine."
        )
    if alone.is_mixed_integer() or any(isinstance(one, cp.FiniteSet) for one in constraints):
        raise ValueError(
            f"Constraint {name!r} has integer variables, so it is not convex and no answer could "
            "be certified. Relax them to an interval."
        )
    if constraints and not any(variable is w for variable in alone.variables()):
        raise ValueError(
            f"Constraint {name!r} does not depend on the weights. Build it from the function's "
            "argument, as in lambda w: w[0] <= 0.1."
        )
    return constraints
