"""The user's own convex constraints: functions of w, applied to a CVXPY variable."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from ..._model.objectives.base import Objective
from ..._model.objectives.softmax import LEAST_FLOAT

# A conic solver's absolute tolerance of 1e-8 is a tenth of the certificate's in this unit.
_TINY_UNIT = 1e-3


class UserConstraints:
    """The constraints on fresh weights ``v``. ``by_name`` has them as they were written.

    With ``rescale``, each comparison in ``constraints`` is divided by how much it varies with the
    weights, so that its units cannot hide a miss from a solver.
    """

    def __init__(
        self,
        functions: Mapping[str, Callable[[Any], Any]],
        objective: Objective,
        *,
        rescale: bool = True,
    ) -> None:
        self._shares, self.objective = cp.Variable(objective.k, name="v"), objective
        # A solver's tolerances are absolute, so its variable is in shares of the prior's total.
        self.unit = float(objective.prior.sum()) if rescale and not objective.fixed_mass else 1.0
        self.v = self._shares if self.unit == 1 else self.unit * self._shares
        self.by_name = {name: stated(self.v) for name, stated in functions.items()}
        self.constraints = [
            self._rescaled(one) if rescale and _is_comparison(one) else one
            for group in self.by_name.values()
            for one in group
        ]

    @property
    def on_weights(self) -> list[cp.Constraint]:
        """The constraints, and that ``v`` has the signs and the total that weights must have."""
        signs = [self._shares >= 0] * (not self.objective.region.signed)
        return [*self.constraints, *signs, *[cp.sum(self.v) == 1] * self.objective.fixed_mass]

    def violation(self) -> float:
        """The largest miss at the value of ``v``, worked out without a solver where possible."""
        if not self.objective.region.signed:
            self._shares.value = np.maximum(self._shares.value, LEAST_FLOAT)
        with np.errstate(all="ignore"):
            misses = [np.max(one.violation()) for one in self.constraints if _is_comparison(one)]
        return float(np.max([0.0, *misses]))

    def _rescaled(self, constraint: cp.Constraint) -> cp.Constraint:
        miss, k, values = constraint.expr, self.v.size, []
        others = [variable for variable in miss.variables() if variable is not self._shares]
        at_zero = {id(variable): cp.Constant(np.zeros(variable.shape)) for variable in others}
        probed = miss.tree_copy(at_zero)
        # The probes differ in their sums, so that a constraint on the sum varies too.
        for probe in np.ones(k), *np.random.default_rng(0).uniform(1, 3, (3, k)):
            self._shares.value = probe / k
            with np.errstate(all="ignore"):
                values.append(np.asarray(probed.value, dtype=float))
        self._shares.value = None
        if not np.isfinite(values).all():
            return constraint
        size = np.ptp(values, axis=0)
        if not miss.is_affine():
            # A curved function may be far steeper at the probes than at the answer.
            limits = [np.abs(side.value).min() for side in constraint.args if side.is_constant()]
            size = min(size.max(), max([1.0, *limits]))
        if others:
            # Those variables may be far larger than this, so only a tiny unit is changed.
            size = np.maximum(size, np.abs(values[0]))
            size = np.where(size < _TINY_UNIT, size, 1)
        miss = cp.multiply(1 / np.where(size > 0, size, 1), miss)
        return miss == 0 if isinstance(constraint, Equality) else miss <= 0


def _is_comparison(constraint: cp.Constraint) -> bool:
    return isinstance(constraint, Equality | Inequality)
