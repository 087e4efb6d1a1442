"""The derivatives of a solution with respect to its targets."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._base.inputs import Array, frozen
from .._base.tables import Summarised, Table
from .._linalg import curvature, sweep
from .._model.penalty import Penalty
from .._verify.verdict import Verdict
from .multipliers import MOST_ROWS

# A formed Hessian cannot tell an eigenvalue below this share of its diagonal from zero.
_SINGULAR = 1e-13


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Summarised):
    """How the optimum moves with each row's target. Get one from `Solution.sensitivity`.

    The last axis of each array is the row whose target moves; for `between`, both ends move.
    Where a row or a weight is about to meet or leave a bound, the derivatives hold on one side.
    With redundant rows, they hold for moves that keep the targets consistent.
    """

    _verdict: Verdict

    def __post_init__(self) -> None:
        if rays := self._verdict.rays:
            raise ValueError(
                f"{self._verdict.form.names(np.any(rays, axis=0))[0]!r} is on the boundary, where "
                "the optimum has no finite derivative. Move its target inside, or soften it."
            )

    @property
    def objective(self) -> Array:
        """The derivative of the optimal value, which is ``-y``. Shape (m,)."""
        return 0.0 - self._verdict.y

    @property
    def divergence(self) -> Array:
        """The derivative of the divergence alone. Shape (m,)."""
        return self.objective @ self.moments

    @property
    def relative_entropy(self) -> Array:
        """The derivative of `Solution.relative_entropy`. Shape (m,)."""
        if (objective := self._verdict.face).is_entropy:
            return self.divergence
        with np.errstate(all="ignore"):
            slopes = np.log(weights := self._verdict.weights) - objective.log_q
        return np.asarray(np.where(weights == 0, 0, slopes) @ self.weights)

    @property
    def y(self) -> Array:
        """The derivative of the multipliers. Shape (m, m)."""
        moves, _, unit = self._jacobians
        return moves * unit * unit[:, None]

    @property
    def moments(self) -> Array:
        """The derivative of ``A w``, which is the identity for hard equalities. Shape (m, m)."""
        _, moves, unit = self._jacobians
        return moves * unit / unit[:, None]

    @cached_property
    def weights(self) -> Array:
        """The derivative of ``w``. Shape (k, m)."""
        (moves, _, unit), rates = self._jacobians, self._rates
        form = self._verdict.equilibrated()[0].centred().unchanged()
        result = np.empty((unit.size, rates.size))
        for row, move in zip(result, (moves * unit).T, strict=True):
            scores = form.A.rmatvec(move)
            zeta = -rates @ scores / (rates.sum() or 1.0) if form.objective.fixed_mass else 0.0
            row[:] = -rates * (scores + zeta)
        return np.asarray(frozen(result).T)

    def summary(self) -> Table:
        """For each row, what a unit rise in its target does."""
        obstacle = self._obstacle
        columns = {
            "constraint": self._verdict.form.labels,
            "objective": self.objective.tolist(),
        }
        if not obstacle:
            name = "relative_entropy" if self._verdict.face.is_entropy else "divergence"
            columns[name] = self.divergence.tolist()
            columns["own moment"] = self.moments.diagonal().round(12).tolist()
            columns["own y"] = self.y.diagonal().tolist()
        rows = tuple(zip(*columns.values(), strict=True))
        notes = (obstacle,) if obstacle else ()
        return Table("Derivatives with respect to each target", tuple(columns), rows, notes)

    @property
    def _obstacle(self) -> str | None:
        form = self._verdict.form
        names = [*form.extras, *(b.name for b in Penalty.of(form).custom)]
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
    def _rates(self) -> Array:
        verdict = self._verdict
        verdict.form.unchanged()
        with np.errstate(all="ignore"):
            scores, weights = np.asarray(verdict.scores()), np.asarray(verdict.weights)
            return verdict.face.rates(scores, weights, verdict.tol)

    @cached_property
    def _jacobians(self) -> tuple[Array, Array, Array]:
        """Differentiate ``y = prox(y)``, the certificate's condition, for y and the moments.

        Both are for rows multiplied by the factors that come third.
        """
        if obstacle := self._obstacle:
            raise ValueError(obstacle)
        verdict, unit = self._verdict.equilibrated()
        form, y, rates = verdict.centred(), verdict.y, self._rates
        penalty, identity, fixed = Penalty.of(form), np.eye(y.size), form.objective.fixed_mass
        A = form.A.centred_under(rates) if fixed else form.A
        hessian = curvature.scatter(A, rates, sweep.FULL, fixed)
        total = hessian + penalty.quadratic_times(identity)
        # A row that is constant under w has no curvature to measure it by.
        metric = np.maximum(total.diagonal(), verdict.scale**2 / verdict.mass)
        slope = penalty.prox(y, *penalty.shifted(y, *verdict.room), metric).jacobian()
        root = np.sqrt(metric)
        system = identity - slope + slope @ (total / root / root[:, None])
        moves = -np.linalg.lstsq(system, slope, rcond=_SINGULAR)[0] / root / root[:, None]
        return moves, -hessian @ moves, np.broadcast_to(unit, y.shape)
