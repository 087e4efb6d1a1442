"""The public problems: solve one, or verify an answer to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ._base import deadline
from ._base.inputs import Array, as_floats, frozen
from ._base.labels import (
    multipliers_in_order,
    shared_index,
    vector_index,
)
from ._base.watch import Watch
from ._model import priors
from ._model.blocks import Block
from ._model.constraints import View
from ._model.distortions import Distortion
from ._model.divergences import Divergence, checked_divergence
from ._model.family import stated_family
from ._model.form import Form
from ._model.layout import read_prior
from ._model.objectives.base import Objective
from ._model.objectives.reverse import Reversed
from ._model.statements import FiniteBuilder
from ._results.batch import Batch
from ._results.solution import Solution
from ._verify.certificate import Certificate
from .solvers.audit import audit
from .solvers.many import solve_many
from .solvers.paths.path import Path, checked_sigmas, traced
from .solvers.paths.threshold import exact_threshold
from .solvers.routing import route, tolerance

if TYPE_CHECKING:
    from .solvers.conic.model import CvxpyModel


class BaseProblem(FiniteBuilder):
    """What `Problem` and `ReverseProblem` share: the ways to solve them and to check an answer."""

    def solve(
        self,
        solver: str = "auto",
        *,
        tol: float | None = None,
        polish: bool = True,
        start: Any = None,
        time_limit: float | None = None,
        progress: bool = False,
        **options: Any,
    ) -> Solution:
        """Find the weights, and return them only if their certificate holds.

        Parameters
        ----------
        solver : {"auto", "NEWTON", "CLARABEL", "ECOS", "SCS"}
            "auto" is Newton's method, or Clarabel if a constraint is a function of ``w``.
        tol : float, optional
            The bound on every figure of the certificate: 1e-9, or 1e-4 for an answer that is
            not polished.
        polish : bool
            Whether Newton steps refine a CVXPY solver's multipliers.
        start : Solution or array_like of shape (m,), optional
            Multipliers for Newton's method to start from.
        time_limit : float, optional
            Seconds after which to give up.
        progress : bool
            Whether to show a progress bar for Newton's method.
        **options
            For Newton, ``max_iter`` and ``hessian`` ("auto", "dense" or "matrix-free"). For the
            others, whatever that solver takes.

        Raises
        ------
        InfeasibleError
            With a proof that the hard constraints cannot be met.
        ConvergenceError
            If no answer could be verified.
        """
        with Watch(time_limit, progress) as watch:
            form = self.form
            y = None if start is None else _multipliers(form, start, "start")
            return route(form, solver, tol, polish, options, watch)(form, y)

    def solve_many(
        self,
        targets: Mapping[str, Any] | None = None,
        priors: Any = None,
        *,
        errors: str = "raise",
        solver: str = "auto",
        tol: float | None = None,
        start: Any = None,
        time_limit: float | None = None,
        progress: bool = False,
        **options: Any,
    ) -> Batch:
        """Solve many variants of this problem, which share its rows, and certify each.

        Parameters
        ----------
        targets : dict, optional
            By constraint name, a table with one row for each problem and one column for each of
            the constraint's rows. For `Moment.between`, ``{"lower": table, "upper": table}``.
        priors : array_like of shape (n, k), optional
            A prior, or the source of a reversed problem, for each problem.
        errors : {"raise", "keep"}
            Whether the first failure is raised, or each is kept in `Batch.errors`.
        solver : str
            As in `solve`.
        tol : float, optional
            As in `solve`.
        start : Solution or array_like of shape (m,), optional
            Multipliers for every member to start from.
        time_limit : float, optional
            Seconds for the whole call.
        progress : bool
            Whether to show a progress bar.
        **options
            As in `solve`.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> coin = mx.Problem().subject_to(heads=mx.mean([0, 1]) == 0.5)
        >>> batch = coin.solve_many({"heads": [0.25, 0.75, 2]}, errors="keep")
        >>> batch.weights.round(4).tolist(), list(batch.errors)
        ([[0.75, 0.25], [0.25, 0.75], [nan, nan]], [2])
        """
        if errors not in ("raise", "keep"):
            raise ValueError(f"errors must be 'raise' or 'keep', not {errors!r}.")
        if views := [name for name, one in self._statements.items() if isinstance(one, View)]:
            raise ValueError(
                f"{views[0]!r} is a view, whose rows depend on the prior and the other targets, so "
                "the problems would not share them. State its rows with mean(), or use a loop."
            )
        with deadline.limit(deadline.checked_seconds(time_limit)):
            form = self.form
            objective_of = partial(self._objective, form.A.k)
            family = stated_family(form, self._placed()._statements, targets, priors, objective_of)
            y = None if start is None else _multipliers(form, start, "start")
            solve = route(form, solver, tol, options.pop("polish", True), options, None)
            plain = solver.upper() in ("AUTO", "NEWTON") and not options
            bound = tolerance(form, tol, polished=True) if plain else None
            with Watch(None, progress, family.size, "problem") as watch:
                return solve_many(family, solve, bound, y, watch, keep=errors == "keep")

    def exact_threshold(self, block: str | None = None) -> float:
        """The least sigma at which a constraint's distortion is zero: Theorem 4.3, made sharp.

        For a norm, built in or custom, it is the least dual norm over all multipliers of the hard
        constraint, with the others as stated. It is inf if that problem has no finite multiplier,
        and for `Squared` and `Huber` unless the target is met at no cost.

        Parameters
        ----------
        block : str, optional
            The constraint's name, if more than one is soft. Its own sigma plays no part.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> twice = mx.Problem.from_arrays([[0, 1], [0, 1]], 0.1, None, "<=", mx.Norm(1), 1)
        >>> round(twice.exact_threshold(), 4)
        1.0986
        """
        form = self.form
        return exact_threshold(form, self._varied(form, block))

    def path(
        self,
        sigmas: Any,
        block: str | None = None,
        *,
        solver: str = "auto",
        tol: float | None = None,
        polish: bool = True,
        time_limit: float | None = None,
        progress: bool = False,
        **options: Any,
    ) -> Path:
        """Solve at each of some sigmas, with warm starts. See `Path` for an example.

        Parameters
        ----------
        sigmas : array_like
            Positive numbers in any order. Each replaces the block's own sigma or radius.
        block : str, optional
            The constraint's name, if more than one is soft.
        solver, tol, polish, time_limit, progress, **options
            As in `solve`. The time limit and the progress bar cover the whole path.
        """
        values = checked_sigmas(sigmas)
        with Watch(time_limit, progress, np.unique(values).size, "sigma") as watch:
            form = self.form
            solve = route(form, solver, tol, polish, options, None)
            return traced(form, self._varied(form, block), values, solve, watch)

    def verify(self, w: Any, y: Any = None, *, tol: float | None = None) -> Certificate:
        """Check anyone's weights against this problem.

        They should sum to one, unless the mass is free.
        Without ``y``, the multipliers that suit the weights best are fitted first.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> problem = mx.Problem().subject_to(m=mx.mean([0, 1, 2]) == 1)
        >>> problem.verify([1 / 3, 1 / 3, 1 / 3]).ok
        True
        >>> problem.verify([0.25, 0.5, 0.25]).failures
        ('exponential_form', 'gap')
        """
        form = self.form
        w = form.layout.flat(w, "w") if form.layout else w
        shared_index(self._index, vector_index(w), "w")
        weights = as_floats(w, "w")
        if weights.size != form.A.k or max(weights.shape, default=1) != weights.size:
            raise ValueError(f"w has shape {weights.shape}, but there are {form.A.k} outcomes.")
        multipliers = None if y is None else _multipliers(form, y, "y")
        tol = tolerance(form, tol, polished=True)
        if not form.extras:
            return audit(form, weights.ravel(), multipliers, tol)
        from .solvers.conic.route import audit_with_extras

        return audit_with_extras(form, weights.ravel(), multipliers, tol)

    def to_cvxpy(self, *, elastic: bool = False) -> CvxpyModel:
        """The textbook model, to read, extend and solve.

        With ``elastic``, soft ``Norm(1)`` blocks take the corrected elastic form (17).
        """
        from .solvers.conic.model import CvxpyModel

        return CvxpyModel(self.form, elastic=elastic)

    def _varied(self, form: Form, name: str | None) -> Block:
        """The block whose sigma is to vary while all the rows stay as they are."""
        block = form.block(name)
        if block.name in form.tuned_to:
            raise ValueError(
                f"What the views fix depends on the sigma of {block.name!r}. Solve at each sigma, "
                "or state those values with mean=, means=, volatilities= or var=."
            )
        return block


class Problem(BaseProblem):
    """Minimise ``I(w; q)``, or another divergence, plus the soft penalties: (5) and (7).

    Parameters
    ----------
    prior : array_like of shape (k,), or a table of any shape, optional
        Probabilities or counts, which may hold zeros. The default is uniform. The cells of a
        table are the outcomes, and `marginal` constrains its sums.
    log_prior : array_like, optional
        The prior's logarithm, up to a constant unless the mass is free.
    divergence : Divergence, optional
        The measure of distance from the prior. The default is `KL`.
    mass : {"fixed", "free"}
        Whether the weights add up to one. With a free mass neither they nor the prior are
        normalised, the default prior is one for each outcome, and constraints use `total`.
    ratio_bounds : (lower, upper), optional
        Bounds on ``w / q``. Each end is None, a number or one number per outcome.
    weight_bounds : (lower, upper), optional
        Bounds on ``w``, given in the same way.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> die = mx.Problem().subject_to(pips=mx.mean([1, 2, 3, 4, 5, 6]) == 4.5).solve()
    >>> die.weights.round(3)
    array([0.054, 0.079, 0.114, 0.165, 0.24 , 0.347])
    >>> round(die.multipliers["pips"], 6)
    -0.371049
    """

    def __init__(
        self,
        prior: Any = None,
        *,
        log_prior: Any = None,
        divergence: Divergence | None = None,
        mass: str = "fixed",
        ratio_bounds: tuple[Any, Any] | None = None,
        weight_bounds: tuple[Any, Any] | None = None,
    ) -> None:
        if not (isinstance(mass, str) and mass in ("fixed", "free")):
            raise ValueError(
                f"mass must be 'fixed' or 'free', not {mass!r}. For another total, free the mass "
                "and constrain total(np.ones(k))."
            )
        self._divergence, self._fixed_mass = checked_divergence(divergence), mass == "fixed"
        self._signed = self._divergence.lower < 0
        read = priors.normalised_log_prior if self._fixed_mass else priors.log_measure
        given = log_prior if prior is None else prior
        flat, layout = read_prior(given, "log_prior" if prior is None else "The prior")
        self._log_prior = read(None, flat) if prior is None else read(flat, log_prior)
        if layout and len(layout.shape) > 1:
            ratio_bounds = priors.flat_bounds(ratio_bounds, "ratio_bounds", layout)
            weight_bounds = priors.flat_bounds(weight_bounds, "weight_bounds", layout)
        self._ratio_bounds = priors.checked_bounds(
            ratio_bounds, "ratio_bounds", signed=self._signed
        )
        self._weight_bounds = priors.checked_bounds(
            weight_bounds, "weight_bounds", signed=self._signed
        )
        index = vector_index(given) if layout and layout.is_vector else None
        for end in (
            *(() if ratio_bounds is None else ratio_bounds),
            *(() if weight_bounds is None else weight_bounds),
        ):
            index = shared_index(index, vector_index(end), "A bound on the weights")
        super().__init__(layout, index)

    @classmethod
    def from_arrays(
        cls,
        A: Any,
        b: Any,
        prior: Any = None,
        sense: str | Sequence[str] = "==",
        distortion: Distortion | None = None,
        sigma: float | None = None,
        **settings: Any,
    ) -> Self:
        """The paper's form: one block, named "moments", with ``A`` of shape (m, k).

        ``sense`` is "==", "<=", ">=" or one of them for each row. Other keywords go to `Problem`.
        """
        return cls(prior, **settings)._with_arrays(A, b, sense, distortion, sigma)

    @property
    def prior(self) -> Array:
        """The prior, scaled to sum to one unless the mass is free."""
        table = self._placed()._table
        if self._log_prior is not None:
            return np.exp(self._log_prior).reshape(table.shape if table else -1)
        k = table.size if table else self._k or self.form.A.k
        return np.full(table.shape if table else k, 1 / k if self._fixed_mass else 1.0)

    @property
    def divergence(self) -> Divergence:
        """The measure of distance from the prior."""
        return self._divergence

    def _objective(self, k: int, log_prior: Array | None = None) -> Objective:
        return priors.objective(
            self._divergence,
            k,
            self._log_prior if log_prior is None else log_prior,
            self._ratio_bounds,
            self._weight_bounds,
            fixed_mass=self._fixed_mass,
        )


class ReverseProblem(BaseProblem):
    """Minimise ``I(source; w)`` over w: the reversed arguments of (25).

    The answer has the rational form (26), ``w = source / (zeta + A'y)``. With a uniform source,
    the default, this is empirical likelihood.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> problem = mx.ReverseProblem(source=[1, 0]).subject_to(m=mx.mean([1, 0]) <= 0.5)
    >>> solution = problem.solve()
    >>> solution.weights.round(6), solution.y.round(6)
    (array([0.5, 0.5]), array([2.]))
    """

    def __init__(self, source: Any = None) -> None:
        self._source = None
        flat, layout = read_prior(source, "The source")
        if source is not None:
            masses = priors.masses(flat, "The source")
            masses /= masses.max()
            self._source = frozen(masses / masses.sum())
        super().__init__(layout, vector_index(source) if layout and layout.is_vector else None)

    @classmethod
    def from_arrays(
        cls,
        A: Any,
        b: Any,
        source: Any = None,
        sense: str | Sequence[str] = "==",
        distortion: Distortion | None = None,
        sigma: float | None = None,
    ) -> Self:
        """As `Problem.from_arrays`, with a source in place of the prior."""
        return cls(source)._with_arrays(A, b, sense, distortion, sigma)

    def _objective(self, k: int, log_prior: Array | None = None) -> Objective:
        if log_prior is not None:
            return Reversed(k, np.exp(log_prior))
        return Reversed(k, np.full(k, 1 / k) if self._source is None else self._source)


def _multipliers(form: Form, given: Any, what: str) -> Array:
    y = np.atleast_1d(as_floats(multipliers_in_order(given, form, what), what))
    if y.shape != form.lo.shape:
        raise ValueError(f"{what} has shape {y.shape}, but there are {form.lo.size} rows.")
    return y
