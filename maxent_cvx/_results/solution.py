"""A verified answer, in the user's names and units."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from .._base.borrowed import DataChanged
from .._base.inputs import Array, Mask, frozen
from .._base.tables import Summarised, Table
from .._model.form import Form, outside
from .._verify.certificate import Certificate
from .._verify.verifier import Verdict
from ..errors import ConvergenceError
from . import multipliers, new_outcomes, penalties
from .posterior import Posterior
from .ratio_bound import ratio_bound
from .sensitivity import Sensitivity

_MOST_ROWS_FOR_RANK = 2000


class Status(StrEnum):
    """What kind of answer a `Solution` is."""

    OPTIMAL = "optimal"
    BOUNDARY = "boundary"


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Summarised, Posterior):
    """Weights and multipliers for which the certificate holds.

    Attributes
    ----------
    weights : ndarray of shape (k,)
        They sum to one.
    y : ndarray of shape (m,)
        The multipliers of all rows in order, with ``w ∝ q exp(-A'y)``: at least zero on an upper
        bound and at most zero on a lower one. On the boundary, that holds where ``w > 0``.
    status : Status
        "boundary" if the targets can be met only with some weights at zero.
    forced_by : tuple of str
        On the boundary, the constraints that force those zeros.
    relative_entropy, objective : float
        In nats, without and with the soft blocks' charges.
    zeta : float
        The normalising constant in the formula ``certificate.form``: for the exponential form,
        ``log(sum(q * exp(-A'y)))``.
    details : mapping
        The number of ``iterations`` and, through CVXPY, the solver's ``status`` and times.
    """

    weights: Array
    y: Array
    status: Status
    relative_entropy: float
    objective: float
    zeta: float
    solver: str
    certificate: Certificate
    forced_by: tuple[str, ...]
    details: Mapping[str, Any]
    form: Form = field(repr=False)
    row_means: Array = field(repr=False)
    row_scales: Array = field(repr=False)
    rays: tuple[Array, ...] = field(repr=False)
    _log_weights: Array | None = None

    def __post_init__(self) -> None:
        if not self.certificate.ok:
            raise ConvergenceError(
                f"{self.solver} gave no verified answer: it fails {self.certificate.failures}.",
                self.weights, self.y, self.certificate, self.details,
            )  # fmt: skip

    @cached_property
    def log_weights(self) -> Array:
        """``log(w)``, accurate even where ``w`` underflows."""
        if self._log_weights is not None:
            return self._log_weights
        with np.errstate(divide="ignore"):
            logs: Array = frozen(np.log(self.weights))
        return logs

    @cached_property
    def effective_size(self) -> float:
        """Kish's effective sample size, ``1 / sum(w**2)``."""
        return 1 / float(self.weights @ self.weights)

    @property
    def stated(self) -> Form:
        """The form as it was given. ``form`` is centred, and lacks any emptied outcomes."""
        return replace(self.form.centred(0 * self.y), divergence=self.form.divergence.stated)

    @cached_property
    def prior(self) -> Array:
        """The prior, or the source of a reversed problem, scaled to sum to one."""
        return np.asarray(frozen(self.form.divergence.stated.reference))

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
        return self._by_name(self._achieved())

    @property
    def residuals(self) -> Mapping[str, Any]:
        """``A w - b`` by constraint name. For `between`, the distance outside the interval."""
        return self._by_name(self._residuals())

    @property
    def active(self) -> Mask:
        """The rows at or beyond a bound."""
        return np.asarray(np.logical_or(*multipliers.sides(self)))

    @cached_property
    def y_unique(self) -> bool | None:
        """False if the active rows depend on each other or on ``sum(w) = 1``.

        Other multipliers may then give the same weights. None past 2,000 rows, or if large data
        has been edited since.
        """
        if self.y.size > _MOST_ROWS_FOR_RANK:
            return None
        rows, used = multipliers.loose_rows(self), self.log_weights > -np.inf
        try:
            return not (rows.any() and multipliers.dependence(self, rows, used).basis.size)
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
        return penalties.row_sets(self, block)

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
        return penalties.equivalent_sigma(self, block)

    def ratio_bound(self) -> float:
        """A bound on ``max(w / q) / min(w / q)`` that holds whatever the targets.

        It is ``exp(sigma * ||a_i - a_j||_p)`` for the farthest pair of outcomes, with the
        exponents of several blocks added. It is inf unless every block is soft under `Norm` or
        `Huber`, or the weights have bounds.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> wish = (mx.mean([0, 1]) == 0).soft(mx.Norm(2), sigma=1)
        >>> round(mx.Problem().subject_to(wish=wish).solve().ratio_bound(), 4)
        2.7183
        """
        return ratio_bound(self.form.unchanged())

    def sensitivity(self) -> Sensitivity:
        """The derivatives of the objective, y, the moments and w with respect to the targets.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> slopes = mx.Problem().subject_to(m=mx.mean([0, 1]) == 0.75).solve().sensitivity()
        >>> slopes.objective.round(4), slopes.weights.round(4).tolist()
        (array([1.0986]), [[-1.0], [1.0]])
        """
        return Sensitivity(self)

    def tilt(self, values: Any = None, /, **named: Any) -> Array:
        """The ratio ``w / q`` that the fit gives new outcomes: ``exp(-zeta - A'y)``.

        Multiply it by their prior, and normalise, to get weights. Bounds on the ratio, boundary
        targets and the reversed form (26) are all followed.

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
        return new_outcomes.tilt(self, values, named)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of these weights should know."""
        notes = list(self.form.notes)
        if self.status is Status.BOUNDARY:
            names = ", ".join(map(repr, self.forced_by))
            notes.append(
                f"Boundary: {names} can be met only with some weights at zero. No finite y "
                "exists; the y shown gives the weights that remain."
            )
        if self.form.extras:
            names = ", ".join(map(repr, self.form.extras))
            notes.append(
                f"The plain exponential form does not apply: the duals of {names} add a term "
                "s to the exponent."
            )
        for name, sigma in penalties.equivalent_sigmas(self).items():
            effect = f"acts as sigma = {sigma:.6g}" if sigma else "does not bind"
            notes.append(f"The tolerance on {name!r} {effect}.")
        if self.y_unique is False:
            notes.append("Some rows are redundant, so y is not unique. The weights are.")
        return tuple(notes)

    def summary(self) -> Table:
        """Each row's target, achieved value and multiplier. Misses within ``tol`` show as 0."""
        form = self.form
        kinds = [block.kind for block in form.blocks for _ in range(block.size)]
        targets = map(target_text, form.lo / form.unit, form.hi / form.unit)
        met = self.active & (multipliers.misses(self) == 0)
        bound = np.where(multipliers.sides(self)[1], form.hi, form.lo) / form.unit
        achieved = np.where(met, bound, self._achieved())
        figures = (achieved.tolist(), np.where(met, 0, self._residuals()).tolist(), self.y.tolist())
        rows = tuple(zip(form.labels, kinds, targets, *figures, strict=True))
        title = (
            f"{self.status.value.capitalize()} by {self.solver}: relative entropy "
            f"{self.relative_entropy:.6g}, effective size {self.effective_size:.6g} of "
            f"{form.matrix.k}"
        )
        columns = ("constraint", "kind", "target", "achieved", "residual", "y")
        return Table(title, columns, rows, (*self.notes, self.certificate.verdict))

    def _achieved(self) -> Array:
        return (self.form.matrix.centre + self.row_means) / self.form.unit

    def _residuals(self) -> Array:
        low, high = self.form.room(self.row_means)
        one_sided = np.where(np.isinf(high), low, outside(low, high))
        return -np.where(np.isinf(low), high, one_sided) / self.form.unit

    def _by_name(self, values: Array) -> Mapping[str, Any]:
        return self.form.by_block(frozen(values))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({name: frozen(value) for name, value in state.items()})


def target_text(lo: float, hi: float, digits: int = 6) -> str:
    """One row's bounds, as a reader would write them."""
    low, high = f"{lo:.{digits}g}", f"{hi:.{digits}g}"
    if lo == hi:
        return f"= {low}"
    if np.isinf(lo) or np.isinf(hi):
        return f"<= {high}" if np.isinf(lo) else f">= {low}"
    return f"in [{low}, {high}]"


def solution(
    verdict: Verdict, solver: str, details: Mapping[str, Any], *, noisy: bool = False
) -> Solution:
    """Package what `certify` accepted. Small ``noisy`` weights get their logarithms from y."""
    form, weights, y = verdict.form.centred(verdict.centre), verdict.weights, verdict.y
    forced_by = form.names(np.any(verdict.rays, axis=0)) if verdict.rays else ()
    log_weights = None
    # Taken now, because a large A is the caller's array and may change later.
    if not form.extras and (noisy or not form.matrix.in_memory or weights.min() < 1e-300):
        with np.errstate(all="ignore"):
            log_weights = form.divergence.log_weights(form.matrix, y, float(verdict.zeta))
    return Solution(
        frozen(weights),
        frozen(y * form.unit + 0.0),
        Status.BOUNDARY if forced_by else Status.OPTIMAL,
        float(verdict.divergence),
        float(verdict.objective),
        float(verdict.zeta - y @ verdict.centre),
        solver,
        verdict.certificate,
        forced_by,
        details,
        form,
        verdict.mean,
        verdict.scale,
        verdict.rays,
        frozen(log_weights),
    )
