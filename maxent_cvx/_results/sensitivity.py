"""The derivatives of a solution with respect to its targets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .._base.inputs import Array, frozen
from .._base.tables import Summarised, Table
from .._linalg import curvature, sweep
from .._model.objectives import ReversedEntropy
from .._model.penalty import Penalty
from .multipliers import leeway

if TYPE_CHECKING:
    from .solution import Solution

MOST_ROWS = 2000
# An outcome with weight but no source gives way freely, which this many times the rest imitates.
_FREELY = 1e8


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Summarised):
    """How the optimum moves with each row's target. Get one from `Solution.sensitivity`.

    The last axis of each array is the row whose target moves; for `between`, both ends move.
    Where a row or a weight is about to meet or leave a bound, the derivatives hold on one side.
    With redundant rows, they hold for moves that keep the targets consistent.
    """

    solution: Solution

    def __post_init__(self) -> None:
        if self.solution.forced_by:
            raise ValueError(
                f"{self.solution.forced_by[0]!r} is on the boundary, where the optimum has no "
                "finite derivative. Move its target inside, or soften it."
            )

    @property
    def objective(self) -> Array:
        """The derivative of the optimal value, which is ``-y``. Shape (m,)."""
        return 0.0 - self.solution.y

    @property
    def relative_entropy(self) -> Array:
        """The derivative of the relative entropy alone. Shape (m,)."""
        return self.objective @ self.moments

    @property
    def y(self) -> Array:
        """The derivative of the multipliers. Shape (m, m)."""
        return self._jacobians[0] * self._unit * self._unit[:, None]

    @property
    def moments(self) -> Array:
        """The derivative of ``A w``, which is the identity for hard equalities. Shape (m, m)."""
        return self._jacobians[1] * self._unit / self._unit[:, None]

    @cached_property
    def weights(self) -> Array:
        """The derivative of ``w``. Shape (k, m)."""
        matrix, give = self.solution.form.unchanged().matrix, self._give
        result = np.empty((self._unit.size, matrix.k))
        for row, move in zip(result, (self._jacobians[0] * self._unit).T, strict=True):
            scores = matrix.scores(move)
            row[:] = give * (give @ scores / (give.sum() or 1.0) - scores)
        return np.asarray(frozen(result).T)

    def summary(self) -> Table:
        """For each row, what a unit rise in its target does."""
        obstacle = self._obstacle
        columns = {
            "constraint": self.solution.form.labels,
            "objective": self.objective.tolist(),
        }
        if not obstacle:
            columns["relative_entropy"] = self.relative_entropy.tolist()
            columns["own moment"] = self.moments.diagonal().round(12).tolist()
            columns["own y"] = self.y.diagonal().tolist()
        rows = tuple(zip(*columns.values(), strict=True))
        notes = (obstacle,) if obstacle else ()
        return Table("Derivatives with respect to each target", tuple(columns), rows, notes)

    @property
    def _unit(self) -> Array:
        return np.broadcast_to(self.solution.form.unit, self.solution.y.shape)

    @property
    def _obstacle(self) -> str | None:
        form = self.solution.form
        names = [*form.extras, *(b.name for b in Penalty(form.blocks, form.lo, form.hi).custom)]
        if not names and form.lo.size <= MOST_ROWS:
            return None
        why = (
            f"only CVXPY can express {names[0]!r}" if names else f"there are over {MOST_ROWS} rows"
        )
        return (
            f"Only the objective's derivative is known, because {why}. For the others, solve "
            "again with the target moved."
        )

    @cached_property
    def _give(self) -> Array:
        """The rate at which each weight falls as its score rises."""
        w, divergence = self.solution.weights, self.solution.form.divergence
        give = w * leeway(self.solution).pinned
        if not isinstance(divergence, ReversedEntropy):
            return give
        sourced = divergence.source > 0
        rates = np.divide(give * w, divergence.source, out=np.zeros(w.size), where=sourced)
        return np.where(~sourced & (give > 0), _FREELY * rates.sum(), rates)

    @cached_property
    def _jacobians(self) -> tuple[Array, Array]:
        """Differentiate ``y = prox(y)``, the certificate's condition, for y and the moments."""
        if obstacle := self._obstacle:
            raise ValueError(obstacle)
        solution, form = self.solution, self.solution.form.unchanged()
        matrix, terms, y = (
            form.matrix,
            Penalty(form.blocks, form.lo, form.hi),
            solution.y / form.unit,
        )
        if matrix.can_centre and self._give.any():
            sums = matrix.sums(self._give)
            matrix = matrix.centred(matrix.centre + sums.first / sums.mass)
        hessian, identity = curvature.scatter(matrix, self._give, sweep.FULL), np.eye(y.size)
        total = hessian + terms.quadratic_times(identity)
        # A row that is constant under w has no curvature to measure it by.
        metric = np.maximum(total.diagonal(), solution.row_scales**2)
        prox = terms.prox(y, *terms.shifted(y, *form.room(solution.row_means)), metric)
        slope = prox.jacobian()
        root = np.sqrt(metric)
        system = identity - slope + slope @ (total / root / root[:, None])
        moves = -np.linalg.lstsq(system, slope, rcond=1e-13)[0] / root / root[:, None]
        return moves, -hessian @ moves
