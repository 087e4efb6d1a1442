"""A verified answer, in the user's names and units."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from .._base.borrowed import DataChanged
from .._base.inputs import Array, Mask, frozen
from .._base.tables import Summarised, Table
from .._model.blocks import outside, target_text
from .._model.divergences import KL
from .._model.form import Form
from .._verify.certificate import Certificate
from .._verify.verdict import Verdict
from ..errors import ConvergenceError
from . import multipliers, new_outcomes, penalties
from .posterior import Posterior
from .sensitivity import Sensitivity

# A weight below this has lost digits to underflow, or is about to.
_UNDERFLOWING = 1e-300


class Status(StrEnum):
    """What kind of answer a `Solution` is."""

    OPTIMAL = "optimal"
    BOUNDARY = "boundary"


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Summarised, Posterior):
    """Weights and multipliers for which the certificate holds.

    Attributes
    ----------
    weights : ndarray of shape (k,), or in the shape of a table
        They sum to one, unless the mass is free.
    y : ndarray of shape (m,)
        The multipliers of all rows in order, with ``w ∝ q exp(-A'y)``: at least zero on an upper
        bound and at most zero on a lower one. On the boundary, that holds where ``w > 0``.
    status : Status
        "boundary" if the targets can be met only with some weights at zero, or at a limit
        of the divergence.
    forced_by : tuple of str
        On the boundary, the constraints that force those weights.
    divergence : float
        The value of the divergence that was minimised.
    objective : float
        That, plus the soft blocks' penalties.
    zeta : float
        The normalising constant in the formula ``certificate.form``: for the exponential form,
        ``log(sum(q * exp(-A'y)))``. It is zero if the mass is free.
    details : mapping
        The number of ``iterations`` and, through CVXPY, the solver's ``status`` and times.
    """

    weights: Array
    y: Array
    status: Status
    divergence: float
    objective: float
    zeta: float
    solver: str
    certificate: Certificate
    forced_by: tuple[str, ...]
    details: Mapping[str, Any]
    verdict: Verdict = field(repr=False)
    _log_weights: Array | None = None

    def __post_init__(self) -> None:
        if not self.certificate.ok:
            raise ConvergenceError(
                f"{self.solver} gave no verified answer: it fails {self.certificate.failures}.",
                self.weights, self.y, self.certificate, self.details,
            )  # fmt: skip

    @cached_property
    def log_weights(self) -> Array:
        """``log(w)``, accurate even where ``w`` underflows. It is NaN where ``w < 0``."""
        if self._log_weights is not None:
            return self._log_weights
        with np.errstate(divide="ignore", invalid="ignore"):
            logs: Array = frozen(np.log(self.weights))
        return logs

    @cached_property
    def relative_entropy(self) -> float:
        """``sum(w log(w / q) - w + q)`` in nats, whichever divergence was minimised.

        It is NaN if some weight is negative. For a reversed problem it is ``I(source; w)``.
        """
        if self.form.objective.is_entropy:
            return self.divergence
        q, w = self.prior[self.prior > 0], self.weights[self.prior > 0]
        return float(q @ KL().value(w / q)) if w.min() >= 0 else math.nan

    @cached_property
    def effective_size(self) -> float:
        """Kish's effective sample size, ``sum(w)**2 / sum(w**2)``."""
        total = 1.0 if self.form.objective.fixed_mass else float(self.weights.sum())
        return total and total**2 / float(self.verdict.weights @ self.verdict.weights)

    @property
    def form(self) -> Form:
        """The stacked rows and bounds of the problem that was solved."""
        return self.verdict.form

    @cached_property
    def prior(self) -> Array:
        """The prior, or the source of a reversed problem. With a fixed mass, it sums to one."""
        return np.asarray(frozen(self.form.shaped(self.form.objective.prior)))

    @property
    def index(self) -> Any:
        """The pandas index of the outcomes, if the inputs had one."""
        return self.form.index

    @property
    def iterations(self) -> int:
        """The number of iterations of the solver named in ``solver``."""
        return int(self.details["iterations"])

    @property
    def multipliers(self) -> Mapping[str, Any]:
        """``y`` by constraint name."""
        return self._by_name(self.y)

    @property
    def moments(self) -> Mapping[str, Any]:
        """The achieved ``A w`` by constraint name."""
        return self._by_name(self.verdict.moments)

    @property
    def residuals(self) -> Mapping[str, Any]:
        """``A w - b`` by constraint name. For `between`, the distance outside the interval."""
        return self._by_name(self._residuals())

    @property
    def active(self) -> Mask:
        """The rows at or beyond a bound."""
        return multipliers.active(self.verdict)

    @cached_property
    def y_unique(self) -> bool | None:
        """False if the active rows depend on each other or on ``sum(w) = 1``.

        Other multipliers may then give the same weights. None past 2,000 rows, or if large data
        has been edited since.
        """
        if self.y.size > multipliers.MOST_ROWS:
            return None
        rows = multipliers.loose_rows(self.verdict)
        try:
            return not (rows.any() and multipliers.dependence(self.verdict, rows).basis.size)
        except DataChanged:
            return None

    def row_sets(self, block: str | None = None) -> penalties.RowSets:
        """The violated, tight and slack rows of Theorem 4.7, within one block or among all.

        Under ``Norm(1)``, ``|y|`` is sigma on a violated row and zero on a slack one.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> caps = (mx.mean([[0, 0], [1, 1]]) <= [0.1, 0.9]).soft(mx.Norm(1), sigma=1)
        >>> rows = mx.Problem().subject_to(caps=caps).solve().row_sets()
        >>> rows.violated.tolist(), rows.tight.tolist(), rows.slack.tolist()
        ([0], [], [1])
        """
        return penalties.row_sets(self.verdict, block)

    def equivalent_sigma(self, block: str | None = None) -> float:
        """The sigma at which ``.soft`` gives the weights that ``.within`` gave.

        It is the multiplier of ``D <= radius``: zero if that does not bind, and for a norm the
        dual norm of the block's y.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> near = (mx.mean([0, 1]) == 0.9).within(mx.Norm(2), radius=0.1)
        >>> round(mx.Problem().subject_to(near=near).solve().equivalent_sigma(), 4)
        1.3863
        """
        return penalties.equivalent_sigma(self.verdict, block)

    def ratio_bound(self) -> float:
        """A bound on ``max(w / q) / min(w / q)`` that holds whatever the targets.

        It is ``exp(sigma * ||a_i - a_j||_p)`` for the farthest pair of outcomes, with the
        exponents of several blocks added. It is inf unless every block is soft under `Norm` or
        `Huber`, or the weights have bounds. For another divergence, only the bounds count.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> low = (mx.mean([0, 1]) == 0).soft(mx.Norm(2), sigma=1)
        >>> round(mx.Problem().subject_to(low=low).solve().ratio_bound(), 4)
        2.7183
        """
        return penalties.ratio_bound(self.form.unchanged())

    def sensitivity(self) -> Sensitivity:
        """The derivatives of the objective, y, the moments and w with respect to the targets.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> slopes = mx.Problem().subject_to(m=mx.mean([0, 1]) == 0.75).solve().sensitivity()
        >>> slopes.objective.round(4), slopes.weights.round(4).tolist()
        (array([1.0986]), [[-1.0], [1.0]])
        """
        return Sensitivity(self.verdict)

    def total(self, values: Any) -> Any:
        """``sum_j w[j] * values[j]``. With a free mass, `mean` divides this by ``sum(w)``."""
        return self._sum(np.asarray(self.verdict.weights), values)

    def _flat(self, values: Any) -> Any:
        return self.form.layout.flat(values, "The table of values") if self.form.layout else values

    @cached_property
    def _w(self) -> Array:
        weights = np.asarray(self.verdict.weights)
        if self.form.objective.fixed_mass:
            return weights
        if not (total := weights.sum()):
            raise ValueError("The weights add up to zero, so they have no mean. Use total().")
        return np.asarray(weights / total)

    def tilt(self, values: Any = None, /, **named: Any) -> Array:
        """The ratio ``w / q`` that the fit gives new outcomes: ``exp(-zeta - A'y)``.

        Multiply it by their prior, and normalise, to get weights. Another divergence, bounds on
        the ratio, boundary targets and the reversed form (26) are all followed.

        Parameters
        ----------
        values : array_like of shape (n, m), optional
            One row for each new outcome, with a column for every row of A.
        **named
            Or, by constraint name, its rows at the new outcomes: ``2 * a`` for ``2 * mean(a)``,
            or the expression itself.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> coin = mx.Problem().subject_to(m=mx.mean([0, 1]) == 0.75).solve()
        >>> coin.tilt(m=[0, 1, 2]).round(4)
        array([0.5, 1.5, 4.5])
        """
        return new_outcomes.tilt(self.verdict, values, named)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of these weights should know."""
        notes = list(self.form.notes)
        if self.status is Status.BOUNDARY:
            names = ", ".join(map(repr, self.forced_by))
            fixed = self.form.objective.region.movable & ~self.verdict.face.region.movable
            end = "their limits" if self.verdict.face.region.lower[fixed].any() else "zero"
            notes.append(
                f"Boundary: {names} can be met only with some weights at {end}. "
                + ("No finite y exists; the" if self.form.objective.is_entropy else "The")
                + " y shown gives the weights that remain."
            )
        if self.form.extras:
            names = ", ".join(map(repr, self.form.extras))
            notes.append(
                f"The plain exponential form does not apply: the duals of {names} add a term "
                "s to the exponent."
            )
        for name, sigma in penalties.equivalent_sigmas(self.verdict).items():
            effect = f"acts as sigma = {sigma:.6g}" if sigma else "does not bind"
            notes.append(f"The tolerance on {name!r} {effect}.")
        if self.y_unique is False:
            notes.append("Some rows are redundant, so y is not unique. The weights are.")
        return tuple(notes)

    def summary(self) -> Table:
        """Each row's target, achieved value and multiplier. Misses within ``tol`` show as 0."""
        form, verdict = self.form, self.verdict
        kinds = [block.kind for block in form.blocks for _ in range(block.size)]
        targets = map(target_text, form.lo, form.hi)
        met = self.active & (multipliers.misses(verdict) == 0)
        bound = np.where(multipliers.sides(verdict)[1], form.hi, form.lo)
        achieved = np.where(met, bound, verdict.moments)
        figures = (achieved.tolist(), np.where(met, 0, self._residuals()).tolist(), self.y.tolist())
        rows = tuple(zip(form.labels, kinds, targets, *figures, strict=True))
        name = "relative entropy" if form.objective.is_entropy else "divergence"
        mass = "" if form.objective.fixed_mass else f", total weight {self.weights.sum():.6g}"
        title = (
            f"{self.status.value.capitalize()} by {self.solver}: {name} {self.divergence:.6g}"
            f"{mass}, effective size {self.effective_size:.6g} of {form.A.k}"
        )
        columns = ("constraint", "kind", "target", "achieved", "residual", "y")
        return Table(title, columns, rows, (*self.notes, self.certificate.verdict))

    def _residuals(self) -> Array:
        low, high = self.verdict.room
        one_sided = np.where(np.isinf(high), low, outside(low, high))
        return -np.where(np.isinf(low), high, one_sided)

    def _by_name(self, values: Array) -> Mapping[str, Any]:
        return self.form.by_block(frozen(values))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({name: frozen(value) for name, value in state.items()})


def solution(
    verdict: Verdict, solver: str, details: Mapping[str, Any], *, noisy: bool = False
) -> Solution:
    """Package what `certify` accepted. Small ``noisy`` weights get their logarithms from y."""
    form, weights = verdict.form, verdict.weights
    forced_by = form.names(np.any(verdict.rays, axis=0)) if verdict.rays else ()
    log_weights = None
    # Taken now, because a large A is the caller's array and may change later.
    if not form.extras and (noisy or not form.A.in_memory or weights.min() < _UNDERFLOWING):
        with np.errstate(all="ignore"):
            log_weights = verdict.face.log_weights(verdict.scores())
    return Solution(
        form.shaped(frozen(weights)),
        frozen(verdict.y + 0.0),
        Status.BOUNDARY if forced_by else Status.OPTIMAL,
        float(verdict.divergence),
        float(verdict.objective),
        verdict.zeta,
        solver,
        verdict.certificate,
        forced_by,
        details,
        verdict,
        None if log_weights is None else form.shaped(frozen(log_weights)),
    )
