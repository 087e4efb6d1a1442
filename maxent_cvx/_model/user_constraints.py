"""A constraint that is a function of w keeps the meaning that it had when it was stated."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any


class StatedFunction:
    """The CVXPY constraints that a function returned for k weights. Call it as the function."""

    def __init__(self, name: str, function: Callable[[Any], Any], k: int) -> None:
        import cvxpy as cp

        from .cones import with_own_constants

        self._w = cp.Variable(k, name="w")
        self._constraints = list(map(with_own_constants, _checked(name, function, self._w)))
        # CVXPY numbers variables in order, so these are the ones that the function made.
        used = {one.id: one for stated in self._constraints for one in stated.variables()}
        self._own = [one for one in used.values() if one.id > self._w.id]

    def __call__(self, w: Any) -> list[Any]:
        # A solve leaves its values in the variables, so no two solves may share one.
        fresh = {id(self._w): w} | {id(one): copy.deepcopy(one) for one in self._own}
        return [constraint.tree_copy(fresh) for constraint in self._constraints]

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A copy gets new CVXPY ids, which cannot clash with those of another process.
        self.__dict__.update(copy.deepcopy(state))


def snapshot(value: Any, seen: dict[int, Any] | None = None) -> Any:
    """A function cut off from later changes to the names and the objects that it reads.

    This holds one until the number of outcomes is known, and so it can be called.
    """
    seen = {} if seen is None else seen
    if id(value) in seen:
        return seen[id(value)]
    if type(value) in (list, tuple):
        return type(value)(snapshot(item, seen) for item in value)
    if type(value) is dict:
        return {key: snapshot(item, seen) for key, item in value.items()}
    if isinstance(value, partial):
        function, arguments, named = snapshot((value.func, value.args, value.keywords), seen)
        return partial(function, *arguments, **named)
    if isinstance(value, ModuleType) or type(value).__module__.startswith("cvxpy."):
        return value
    if not isinstance(value, FunctionType):
        try:
            return copy.deepcopy(value)
        except TypeError as error:
            raise ValueError(
                f"A function of w reads a {type(value).__name__}, which cannot be copied. State a "
                "prior or a moment first, so that the function can be called at once."
            ) from error
    # Functions from other modules do not read the caller's loop variables.
    if value.__globals__ is not seen.setdefault(0, value.__globals__):
        return value
    names, cells = dict(value.__globals__), tuple(CellType() for _ in value.__closure__ or ())
    twin = FunctionType(value.__code__, names, None, snapshot(value.__defaults__, seen), cells)
    seen[id(value)], twin.__kwdefaults__ = twin, snapshot(value.__kwdefaults__, seen)
    names |= {name: snapshot(names[name], seen) for name in _names(value.__code__) & names.keys()}
    for cell, original in zip(cells, value.__closure__ or (), strict=True):
        # A name that is not yet bound stays so.
        with suppress(ValueError):
            cell.cell_contents = snapshot(original.cell_contents, seen)
    return twin


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _checked(name: str, function: Any, w: Any) -> list[Any]:
    """Call a user's function of w, and check that it gave convex constraints on w."""
    import cvxpy as cp

    try:
        given = function(w)
        constraints = list(given) if isinstance(given, list | tuple | GeneratorType) else [given]
    except Exception as error:
        error.add_note(f"In constraint {name!r}, called with a CVXPY variable of shape {w.shape}.")
        raise
    for one in constraints:
        if not isinstance(one, cp.Constraint):
            raise TypeError(
                f"Constraint {name!r} returned {type(one).__name__}, not a CVXPY constraint. "
                "Return a comparison such as cp.tv(w) <= 0.1, or a list of them."
            )
    alone = cp.Problem(cp.Minimize(0), constraints)
    if not alone.is_dcp():
        raise ValueError(
            f"Constraint {name!r} is not convex by CVXPY's rules. Write it as "
            "convex <= concave, or affine == affine."
        )
    if alone.is_mixed_integer() or any(isinstance(one, cp.FiniteSet) for one in constraints):
        raise ValueError(
            f"Constraint {name!r} has integer variables, so it is not convex and no answer could "
            "be certified. Relax them to an interval."
        )
    if constraints and not any(variable is w for variable in alone.variables()):
        raise ValueError(
            f"Constraint {name!r} does not depend on the weights. Build it from the function's "
            "argument, as in lambda w: w[0] <= 0.1."
        )
    return constraints
