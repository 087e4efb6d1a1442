"""The builder: state a problem, then solve it or verify an answer to it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ._base import deadline
from ._base.borrowed import borrow
from ._base.inputs import Array, as_floats, as_real, as_table, frozen, is_function, positive_number
from ._base.labels import (
    in_label_order,
    matrix_axes,
    multipliers_in_order,
    shared_index,
    vector_index,
)
from ._base.watch import Watch
from ._model import marginals, priors
from ._model.blocks import Block
from ._model.builder import Builder
from ._model.constraints import Constraint, Resolution, View
from ._model.distortions import Distortion
from ._model.divergences import Divergence, checked_divergence
from ._model.family import stated_family
from ._model.form import Form, standard_form
from ._model.layout import Layout, read_prior
from ._model.marginals import Marginal
from ._model.moments import Moment
from ._model.objectives.base import Objective
from ._model.objectives.reverse import Reversed
from ._model.user_constraints import StatedFunction, snapshot
from ._results.batch import Batch
from ._results.solution import Solution
from ._verify.certificate import DEFAULT_TOL, UNPOLISHED_TOL, Certificate
from .solvers import driver
from .solvers.audit import audit
from .solvers.many import Solve, solve_many
from .solvers.paths.path import Path, checked_sigmas, traced
from .solvers.paths.threshold import exact_threshold

if TYPE_CHECKING:
    from .solvers.conic.model import CvxpyModel

CONIC_SOLVERS = ("CLARABEL", "ECOS", "SCS")


class BaseProblem(Builder):
    """What `Problem` and `ReverseProblem` share: a finite set of outcomes."""

    _fixed_mass = True
    _signed = False
    # Whether marginals were stated with no prior, so that the table is not known until the end.
    _shapeless = False

    def __init__(self, layout: Layout | None, index: Any) -> None:
        super().__init__()
        self._layout, self._index = layout, index
        self._k = None if layout is None else layout.size

    @abstractmethod
    def _objective(self, k: int, log_prior: Array | None = None) -> Objective:
        """The objective for k outcomes, with the problem's own prior unless another is given."""

    def subject_to(self, /, *unnamed: Any, **named: Any) -> Self:
        """A new problem with more constraints.

        Each is a comparison of moments or of a `marginal`, or a function that takes the CVXPY
        variable ``w`` and returns convex constraints. Unnamed ones are called c1, c2 and so on.
        """
        problem = self
        if self._layout is None and any(map(marginals.is_marginal, (*unnamed, *named.values()))):
            problem = self._copy()
            problem._shapeless = True
        return Builder.subject_to(problem, *unnamed, **named)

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
            return self._route(form, solver, tol, polish, options, watch)(form, y)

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
            route = self._route(form, solver, tol, options.pop("polish", True), options, None)
            plain = solver.upper() in ("AUTO", "NEWTON") and not options
            bound = _tolerance(form, tol, polished=True) if plain else None
            with Watch(None, progress, family.size, "problem") as watch:
                return solve_many(family, route, bound, y, watch, keep=errors == "keep")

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
            route = self._route(form, solver, tol, polish, options, None)
            return traced(form, self._varied(form, block), values, route, watch)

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
        tol = _tolerance(form, tol, polished=True)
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

    @property
    def form(self) -> Form:
        """The stacked rows and bounds that the solvers see, once the data is found unchanged."""
        return self._form.unchanged()

    @cached_property
    def _form(self) -> Form:
        if self._shapeless:
            return self._placed()._form
        rows: dict[str, Any] = {}
        extras, views = {}, {}
        for name, statement in self._statements.items():
            if isinstance(statement, Constraint):
                rows[name] = statement
            elif isinstance(statement, View):
                rows[name], views[name] = None, statement
            else:
                extras[name] = statement
        known, resolution = self, Resolution({})
        if views and self._table:
            raise ValueError(
                f"Constraint {next(iter(views))!r} is a view, which needs a vector of scenarios, "
                "but the prior is a table. State its rows with mean(), or flatten the prior."
            )
        if views:
            known = self.replace(**dict.fromkeys(views))
            resolution = next(iter(views.values())).resolve(views, known)
            known = known.subject_to(**resolution.constraints)
            rows |= {name: known._statements[name] for name in resolution.constraints}
        if known._k is None:
            raise ValueError(
                "The number of outcomes is unknown: give a prior or a moment constraint."
            )
        k = known._k
        extras = {
            n: f if isinstance(f, StatedFunction) else StatedFunction(n, f, k)
            for n, f in extras.items()
        }
        return standard_form(
            rows, self._objective(k), extras=extras, index=known._index,
            notes=resolution.notes, tuned_to=resolution.tuned_to, layout=self._table,
        )  # fmt: skip

    @property
    def _table(self) -> Layout | None:
        """The layout, unless the outcomes are just a list."""
        if self._layout is None or not self._layout.is_vector:
            return self._layout
        return self._layout if any(map(marginals.is_marginal, self._statements.values())) else None

    def _placed(self) -> Self:
        """The same problem, on the table that its targets describe if it has no prior."""
        if not self._shapeless:
            return self
        problem = self._copy()
        problem._shapeless = False
        if any(map(marginals.is_marginal, self._statements.values())):
            problem._layout = marginals.inferred(self._statements)
            problem._k = problem._layout.size
        given = self._statements.items()
        return problem.replace(**{n: one for n, one in given if isinstance(one, Constraint)})

    def _varied(self, form: Form, name: str | None) -> Block:
        """The block whose sigma is to vary while all the rows stay as they are."""
        block = form.block(name)
        if block.name in form.tuned_to:
            raise ValueError(
                f"What the views fix depends on the sigma of {block.name!r}. Solve at each sigma, "
                "or state those values with mean=, means=, volatilities= or var=."
            )
        return block

    def _route(
        self,
        form: Form,
        solver: str,
        tol: float | None,
        polish: bool,
        options: dict[str, Any],
        watch: Watch | None,
    ) -> Solve:
        """Check the settings of `solve`, and give the function of a form and a start that obeys."""
        name = solver.upper() if isinstance(solver, str) else solver
        if name not in ("AUTO", "NEWTON", *CONIC_SOLVERS):
            raise ValueError(
                f"solver must be 'auto', 'NEWTON' or one of {CONIC_SOLVERS}, not {solver!r}."
            )
        extras = form.extras
        if name == "AUTO":
            name = "CLARABEL" if extras else "NEWTON"
        bound = _tolerance(form, tol, polished=polish or name == "NEWTON")
        if name != "NEWTON":
            from .solvers.conic import route

            return lambda form, _: route.solve(form, name, bound, polish, options)
        if extras:
            raise ValueError(
                f"Newton's method takes only moment constraints, and {next(iter(extras))!r} "
                "is a function of w. Use solver='auto'."
            )
        if unknown := options.keys() - {"max_iter", "hessian"}:
            raise TypeError(f"Newton's method takes max_iter and hessian, not {sorted(unknown)}.")
        settings = driver.Options(**options)
        return lambda form, y: driver.solve(form, bound, y, settings, watch)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_form"}

    def _accepted(self, name: str, statement: Any) -> Any:
        """Check one statement against the outcomes known so far, and note what it adds."""
        what = f"Constraint {name!r}"
        if not isinstance(statement, Constraint):
            if isinstance(statement, View):
                if self._signed or not self._fixed_mass:
                    raise ValueError(
                        f"{what} is a view on a distribution, but these weights "
                        f"{'may be negative' if self._signed else 'have a free mass'}. State its "
                        "rows with mean() or total()."
                    )
                return statement
            if callable(statement):
                return StatedFunction(name, statement, self._k) if self._k else snapshot(statement)
            hint = "compare it with a target" if isinstance(statement, Moment | Marginal) else (
                "write mx.mean(x) == b, or a function of w that returns CVXPY constraints"
            )  # fmt: skip
            raise TypeError(f"{what} is a {type(statement).__name__}, not a constraint: {hint}.")
        if is_function(statement.rows):
            raise TypeError(
                f"{what} is the mean of a function. Pass its values at the outcomes, or use "
                "ContinuousProblem."
            )
        if marginals.is_marginal(statement):
            statement = replace(statement, total=not self._fixed_mass)
            if self._layout is not None:
                statement = marginals.placed(statement, self._layout, what).checked(name)
            if self._fixed_mass:
                marginals.refuse_counts(statement, what)
            self._shapeless = self._layout is None
            return statement
        if statement.total == self._fixed_mass:
            raise ValueError(
                f"{what} is a total, but the weights add up to one. Use mean(), or give the "
                "problem mass='free'."
                if statement.total
                else f"{what} is a mean, but with mass='free' the weights have no fixed sum. Write "
                "total(x) == b for a total, or total(x - b) == 0 for a mean."
            )
        if self._shapeless:
            return statement
        if self._layout:
            statement = self._layout.flattened(statement, what)
        if statement.cells:
            raise ValueError(
                f"{what} has values of shape {statement.cells}, but needs one entry or one row "
                "for each outcome. For a table, give a prior of that shape."
            )
        m, k = statement.rows.shape
        if self._k not in (None, k):
            hint = " They look transposed: mean() takes (k, m), from_arrays (m, k)." * (
                m == self._k
            )
            raise ValueError(
                f"{what} has values for {k} outcomes, but the problem has {self._k}. Give one "
                f"entry, or one row, per outcome.{hint}"
            )
        self._k, self._index = k, shared_index(self._index, statement.index, what)
        return statement.checked(name)

    def _with_arrays(
        self, A: Any, b: Any, sense: Any, distortion: Distortion | None, sigma: float | None
    ) -> Self:
        labels, index = matrix_axes(A)
        b, sense = in_label_order(b, labels, "b"), in_label_order(sense, labels, "sense")
        rows = as_table(A, "A")
        rows = rows[None] if rows.ndim == 1 else rows
        if rows.ndim != 2 or not rows.shape[1]:
            raise ValueError(f"A must have shape (m, k), one row per moment, not {rows.shape}.")
        targets = np.array(as_real(b, "b"), dtype=np.float64, ndmin=1)
        m, k = rows.shape
        if np.ndim(b) == 0:
            targets = targets.repeat(m)
        if targets.size != m or len(targets) != m:
            hint = " A looks transposed: it needs one row per moment." * (targets.size == k)
            raise ValueError(
                f"A has shape {rows.shape}, so b needs {m} entries, not {targets.shape}.{hint}"
            )
        lo = hi = targets.reshape(m)
        if not isinstance(sense, str) or sense != "==":
            senses = [sense] * m if isinstance(sense, str) else list(sense)
            if len(senses) != m or not {"==", "<=", ">="}.issuperset(senses):
                raise ValueError(f"sense must be '==', '<=', '>=' or {m} of them, not {sense!r}.")
            lo = np.where([one == "<=" for one in senses], -np.inf, lo)
            hi = np.where([one == ">=" for one in senses], np.inf, hi)
        constraint = Constraint(
            rows, lo, hi, False, labels, index, borrowed=borrow(rows), total=not self._fixed_mass
        )
        if (distortion is None) != (sigma is None):
            raise ValueError(
                "Give both distortion and sigma for soft rows, or neither for hard rows."
            )
        if sigma is not None:
            constraint = constraint.soft(distortion, sigma)
        self._k = self._k or k
        if m:
            self._statements["moments"] = self._accepted("moments", constraint)
        return self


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


def _tolerance(form: Form, tol: float | None, *, polished: bool) -> float:
    if tol is not None:
        return positive_number(tol, "tol")
    return DEFAULT_TOL if polished and not form.extras else UNPOLISHED_TOL


def _multipliers(form: Form, given: Any, what: str) -> Array:
    y = np.atleast_1d(as_floats(multipliers_in_order(given, form, what), what))
    if y.shape != form.lo.shape:
        raise ValueError(f"{what} has shape {y.shape}, but there are {form.lo.size} rows.")
    return y
