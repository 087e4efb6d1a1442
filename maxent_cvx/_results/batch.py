"""The answers to many problems that share their rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._base.inputs import Array, Mask, frozen
from .._base.tables import Summarised, Table
from .._model.family import Family
from .._verify.verdict import Verdict
from .solution import Solution, solution


class _Errors(dict[int, Exception]):
    def __missing__(self, member: int) -> None:
        return None


class Batch(Summarised):
    """One certified answer, or one error, for each problem. Get it from `Problem.solve_many`.

    ``batch[i]`` is the `Solution` of member i, or raises that member's error.

    Attributes
    ----------
    weights : ndarray of shape (n, k)
        Each member's weights, which are NaN if it failed.
    y : ndarray of shape (n, m)
        Each member's multipliers, likewise.
    errors : mapping
        The error of each member that failed, by position. It gives None for the others.
    """

    def __init__(self, family: Family) -> None:
        n, A = family.size, family.form.A
        self.weights, self.y = np.empty((n, A.k)), np.full((n, A.m), np.nan)
        self.errors: Mapping[int, Any] = _Errors()
        self._family = family
        # Each member's source, its place there if that is a batch of verdicts, and its steps.
        self._sources, self._places = np.full(n, None), np.zeros((2, n), dtype=np.intp)

    @property
    def ok(self) -> Mask:
        """The members that have a certified answer."""
        return np.asarray(np.not_equal(self._sources, np.array(None)))

    @property
    def index(self) -> Any:
        """The pandas index of the members, if the tables had one."""
        return self._family.index

    def __len__(self) -> int:
        return self._family.size

    def __iter__(self) -> Iterator[Solution]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, member: int) -> Solution:
        member = range(len(self))[member]
        if not isinstance(member, int):
            raise TypeError("A batch takes one position at a time. Slice batch.weights instead.")
        if error := self.errors[member]:
            raise error
        if isinstance(source := self._sources[member], Solution):
            return source
        place, steps = self._places[:, member].tolist()
        form = self._family[member].unchanged()
        verdict = source[0].member(place, form)._replace(weights=self.weights[member])
        return solution(verdict._replace(face=form.objective), "NEWTON", {"iterations": steps})

    def summary(self) -> Table:
        """The members that failed, and why."""
        rows = tuple(
            (self._family.name(i), type(error).__name__, str(error).partition(": ")[2])
            for i, error in sorted(self.errors.items())
        )
        title = f"Batch of {len(self):,} problems, of which {int(self.ok.sum()):,} are certified"
        return Table(title, ("member", "error", "reason") if rows else (), rows)

    # The solver fills it in through these.

    def _accept(self, members: Array, verdict: Verdict, steps: Array) -> None:
        """Keep those of a batch of verdicts that hold."""
        self.weights[members], passed = verdict.weights, np.flatnonzero(verdict.ok)
        chosen, source = members[passed], np.empty(1, dtype=object)
        source[0] = [verdict._replace(weights=None, form=None, face=None)]  # type: ignore[arg-type]
        self.y[chosen], self._sources[chosen] = verdict.y[passed] + 0.0, source
        self._places[:, chosen] = passed, steps[passed]

    def _accept_one(self, member: int, found: Solution) -> None:
        self.weights[member], self.y[member] = np.ravel(found.weights), found.y
        self._sources[member] = found

    def _reject(self, member: int, error: Exception) -> None:
        error.args = (f"{self._family.name(member)}: {error}",)
        self.weights[member], self.errors[member] = np.nan, error  # type: ignore[index]

    def _closed(self) -> Batch:
        self.weights, self.y = frozen(self.weights), frozen(self.y)
        return self
