"""Named statements, gathered one call at a time."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self


class Builder(ABC):
    """What every kind of problem shares. Each method leaves the problem unchanged."""

    def __init__(self) -> None:
        self._statements: dict[str, Any] = {}

    @abstractmethod
    def _accepted(self, name: str, statement: Any) -> Any:
        """Check one statement, and give the form in which to keep it."""

    @property
    def constraints(self) -> Mapping[str, Any]:
        """The constraints by name, in the order given."""
        return MappingProxyType(self._statements)

    def subject_to(self, /, *unnamed: Any, **named: Any) -> Self:
        """A new problem with more constraints.

        Each is a comparison of moments, or a function that takes the CVXPY variable ``w`` and
        returns convex constraints. Unnamed ones are called c1, c2 and so on.
        """
        given = [(f"c{len(self._statements) + i + 1}", one) for i, one in enumerate(unnamed)]
        problem = self._copy()
        for name, statement in (*given, *named.items()):
            if name in problem._statements:
                raise ValueError(f"There is already a constraint named {name!r}; use a new name.")
            problem._statements[name] = problem._accepted(name, statement)
        return problem

    def replace(self, /, **named: Any) -> Self:
        """A new problem with some constraints changed in place, or dropped if given as None."""
        problem = self._copy()
        for name, statement in named.items():
            if name not in self._statements:
                raise ValueError(
                    f"No constraint is named {name!r}; there are {list(self._statements)}."
                )
            if statement is None:
                del problem._statements[name]
            else:
                problem._statements[name] = problem._accepted(name, statement)
        return problem

    def __repr__(self) -> str:
        from .display import problem_text

        return problem_text(self)

    def _repr_latex_(self) -> str | None:
        from .display import problem_latex

        return problem_latex(self)

    def _copy(self) -> Self:
        problem = copy.copy(self)
        problem._statements = dict(self._statements)
        return problem
