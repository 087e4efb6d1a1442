"""Statements about a finite set of outcomes: check each, and stack them into a form."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._base.borrowed import borrow
from .._base.inputs import Array, as_real, as_table, is_function
from .._base.labels import (
    in_label_order,
    matrix_axes,
    shared_index,
)
from . import marginals
from .builder import Builder
from .constraints import Constraint, Resolution, View
from .distortions import Distortion
from .form import Form, standard_form
from .layout import Layout
from .marginals import Marginal
from .moments import Moment
from .objectives.base import Objective
from .user_constraints import StatedFunction, snapshot


class FiniteBuilder(Builder):
    """A builder that learns the outcomes from its prior, or from its first constraints."""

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
