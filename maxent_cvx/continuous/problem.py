"""The builder for densities."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._base import deadline
from .._base.inputs import is_function, positive_number
from .._model.builder import Builder
from .._model.constraints import Constraint
from .._model.display import density_setting, problem_latex, problem_text
from .._model.moments import Moment
from .density import Density
from .functions import as_pairs, checked_function, checked_points, checked_prior
from .integrand import Integrand
from .refinement import fit


class ContinuousProblem(Builder):
    """Find the density nearest a prior whose moments meet the constraints: Section VI-A.

    Constraints compare ``mx.mean(f)`` or ``mx.probability(f)`` with targets, and may be soft.
    Each f is vectorised, takes one argument for each axis, and gives a value or a row per point.

    Parameters
    ----------
    support : (lower, upper), or up to three such pairs, optional
        An end may be infinite or None. The default is the prior's support, or the whole line.
    prior : callable, scipy.stats distribution, or one distribution for each axis, optional
        A density, up to a constant. The default is flat, which maximises the entropy.
    log_prior : callable, optional
        The prior's logarithm, which does not underflow in the tails.
    points : array_like of shape (n,), or (n, d) on a box, optional
        Places that the quadrature must not pass over, as in `scipy.integrate.quad`: the top of a
        narrow peak, or the ends of a narrow event or a point inside it.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> normal = mx.ContinuousProblem().subject_to(
    ...     mean=mx.mean(lambda x: x) == 3, variance=mx.mean(lambda x: (x - 3) ** 2) == 4
    ... ).solve()
    >>> print(f"{normal.multipliers['variance']:.6f} {normal.ppf(0.975):.6f}")
    0.125000 6.919928
    """

    def __init__(
        self, support: Any = None, prior: Any = None, *, log_prior: Any = None, points: Any = None
    ) -> None:
        super().__init__()
        self._prior, self._box = checked_prior(prior, log_prior, support)
        self._points = checked_points(points, self._box)

    @property
    def support(self) -> Any:
        """The pair (lower, upper), or one pair for each axis, within the prior's own support."""
        return as_pairs(self._box)

    def solve(
        self,
        solver: str = "auto",
        *,
        tol: float | None = None,
        time_limit: float | None = None,
        **options: Any,
    ) -> Density:
        """Find the density, and return it only if its certificate holds on a finer rule.

        Parameters
        ----------
        solver : {"auto", "NEWTON", "CLARABEL", "ECOS", "SCS"}
            As for `Problem.solve`, which is called on each quadrature rule.
        tol : float, optional
            The bound on every figure of the certificate. The default is 1e-9, or the effect of
            rounding the features if that is larger, up to 1e-6.
        time_limit : float, optional
            Seconds after which to give up, for the whole call.
        **options
            Passed to each `Problem.solve`. There is no ``start``.

        Raises
        ------
        InfeasibleError
            With a Farkas ray, which proves that no density meets the hard constraints.
        NoMinimiserError
            If the least relative entropy is not attained, with the reason.
        ConvergenceError
            If no density could be verified.
        """
        if "start" in options:
            raise TypeError("A continuous problem finds its own start; leave start out.")
        if "points" in options:
            raise TypeError("Give points with the support: ContinuousProblem(..., points=[...]).")
        tol = None if tol is None else positive_number(tol, "tol")
        seconds = deadline.checked_seconds(time_limit)
        integrand = Integrand(self._box, self._prior, dict(self._statements), self._points)
        with deadline.limit(seconds):
            return Density(fit(integrand, tol, {"solver": solver, **options}))

    def __repr__(self) -> str:
        return problem_text(self, density_setting(self._box, flat=self._prior.flat))

    def _repr_latex_(self) -> str:
        return problem_latex(self, density_setting(self._box, flat=self._prior.flat))

    def _accepted(self, name: str, statement: Any) -> Constraint:
        if not isinstance(statement, Constraint) or not is_function(statement.rows):
            hint = "compare it with a target" if isinstance(statement, Moment) else (
                "write mx.mean(lambda x: ...) == target. For values at outcomes, use mx.Problem"
            )  # fmt: skip
            raise TypeError(f"Constraint {name!r} must bound the mean of a function: {hint}.")
        function = checked_function(statement.rows, self._box, f"the function of {name!r}")
        if statement.lo.size not in (1, function.size) or statement.hi.size not in (
            1,
            function.size,
        ):
            raise ValueError(
                f"Constraint {name!r} has {function.size} feature(s), but "
                f"{max(statement.lo.size, statement.hi.size)} targets. Give one for each."
            )
        checked = replace(statement, rows=np.zeros((function.size, 1))).checked(name)
        return replace(checked, rows=function, scalar=function.scalar)
