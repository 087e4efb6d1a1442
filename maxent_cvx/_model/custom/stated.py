"""A user's distortion, evaluated once so that it keeps the meaning that it had when stated."""

from __future__ import annotations

import copy
import math
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.atom import Atom

from ..._base.inputs import Array
from ..cones import solve_tightly, substituted, with_own_constants
from ..distortions import Distortion, FixedDistortion
from .scaling import standardised


class StatedDistortion(FixedDistortion):
    """The CVXPY expression that ``given`` returned for m residuals."""

    def __init__(self, given: Distortion, m: int) -> None:
        self._name, self._r = repr(given), cp.Variable(m, name="r")
        self._expression = given.expression(self._r)
        if isinstance(self._expression, cp.Expression):
            self._expression = with_own_constants(self._expression)

    def parameters(self) -> list[Any]:
        """The CVXPY parameters in it, whose values are read at each solve."""
        return list(self._expression.parameters())

    def expression(self, r: cp.Expression) -> cp.Expression:
        return substituted(self._expression, self._r, r)

    def value(self, r: Any) -> Any:
        point = np.asarray(r, dtype=float)

        def at(node: Any) -> Any:
            """Unlike giving the variable a value, this is quick and safe in threads."""
            if isinstance(node, Atom):
                return node.numeric([at(arg) for arg in node.args])
            if node is self._r:
                return point
            return (substituted(node, self._r, cp.Constant(point)) if node.args else node).value

        with np.errstate(all="ignore"):
            return np.asarray(at(self._expression)).item()

    def defined_at(self, r: Array) -> bool:
        """Whether r is in the expression's domain, outside which `value` means nothing."""
        return all(one.value(0) for one in self.expression(cp.Constant(r)).domain)

    def least(self, low: Array, high: Array) -> Any:
        nearest = np.clip(0, low, high)
        if np.array_equal(low, high):
            return self.value(nearest)
        unit = np.full(low.size, np.abs(nearest).max() or 1.0)
        u = cp.Variable(low.size, bounds=[low / unit, high / unit])
        solve_tightly(cp.Problem(cp.Minimize(standardised(self, u, unit)[0])))
        found = math.inf if u.value is None else self.value(np.clip(unit * u.value, low, high))
        return min(found, self.value(nearest))

    def check(self, m: int, what: str) -> None:
        expression, r = self._expression, self._r
        if not isinstance(expression, cp.Expression):
            raise TypeError(
                f"{what}: the distortion returned {type(expression).__name__}, not a CVXPY "
                "expression. Build it from cvxpy functions, not NumPy's."
            )
        if expression.size != 1:
            raise ValueError(
                f"{what}: the distortion has shape {expression.shape} but must be a scalar. "
                "Reduce it, for example with cp.sum."
            )
        if not expression.is_convex():
            raise ValueError(
                f"{what}: the distortion {expression} is not convex by CVXPY's rules (its "
                f"curvature is {expression.curvature.lower()}), so no answer could be "
                "certified. Rewrite it from convex atoms."
            )
        if any(variable is not r for variable in expression.variables()):
            raise ValueError(f"{what}: the distortion may depend on no variable but the residual.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy gets new CVXPY ids, which cannot clash with those of another process.
        self.__dict__.update(copy.deepcopy(state))

    def __repr__(self) -> str:
        return self._name
