"""Problems that share their rows, and differ in targets, priors or one block's sigma."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.containers import column_labels, index_of, is_dict
from .._base.inputs import Array, as_real
from .._base.labels import label_order, shared_index
from .._linalg.margins import MarginRows
from .blocks import Block
from .constraints import Constraint
from .form import Form
from .layout import Slab
from .objectives.base import Objective

# Every member keeps its weights, so this is 4 GB.
MOST_WEIGHTS = 500_000_000


@dataclass(frozen=True, eq=False)
class Family:
    """``size`` variants of ``form``. Whatever varies has one row for each of them.

    Attributes
    ----------
    bounds : (lo, hi) or None
    priors : (log priors, and the function that makes an objective of them) or None
    sigmas : (block, values) or None
    index : pandas.Index or None
        The members' labels.
    """

    form: Form
    size: int
    bounds: tuple[Array, Array] | None = None
    priors: tuple[Array, Callable[[Array], Objective]] | None = None
    sigmas: tuple[Block, Array] | None = None
    index: Any = None

    def __getitem__(self, members: Any) -> Form:
        """The form of one member or, given several, a form with a batch axis."""
        form = self.form
        if self.bounds:
            lo, hi = self.bounds
            form = replace(form, lo=(own := lo[members]), hi=own if lo is hi else hi[members])
        if self.priors:
            form = replace(form, objective=self.priors[1](self.priors[0][members]))
        if self.sigmas:
            sigma = self.sigmas[1][members]
            form = form.with_sigma(self.sigmas[0], sigma[:, None] if sigma.ndim else sigma)
        return form

    def name(self, member: int) -> str:
        """How to speak of one member."""
        return f"Member {member if self.index is None else self.index[member]!r}"


def stated_family(
    form: Form,
    statements: Mapping[str, Any],
    targets: Mapping[str, Any] | None,
    priors: Any,
    objective_of: Callable[[Array], Objective],
) -> Family:
    """Check a user's tables of targets and priors."""
    if targets is not None and not is_dict(targets):
        raise TypeError(
            f"targets must be a dict from constraint names to tables, not a "
            f"{type(targets).__name__}. The names are {list(statements)}."
        )
    tables: dict[str, Any] = {} if priors is None else {"priors": priors}
    ends = {}
    for name, given in (targets or {}).items():
        if not isinstance(constraint := statements.get(name), Constraint):
            names = [name for name, one in statements.items() if isinstance(one, Constraint)]
            raise ValueError(f"targets names {name!r}, but the moment constraints are {names}.")
        sides = _sides(name, constraint, given)
        tables |= {f"The {what} of {name!r}": table for what, table in sides.items()}
        if isinstance(constraint.rows, MarginRows):
            axes, whose = constraint.rows.axes, f"A target of {name!r}"
            sides = {what: _flat(table, form, axes, whose) for what, table in sides.items()}
        ends[name] = [
            _targets(table, constraint, f"The {what} of {name!r}") for what, table in sides.items()
        ]
    if not tables:
        raise ValueError("Give targets, priors or both, with one row for each problem.")
    if form.layout and priors is not None:
        priors = _flat(priors, form, range(len(form.layout.shape)), "A prior")
    logs = None if priors is None else _log_priors(priors, form)
    sizes = {name: len(one) for name, pair in ends.items() for one in pair}
    sizes |= {} if logs is None else {"priors": len(logs)}
    if len({*sizes.values(), *(len(pair[0]) for pair in ends.values())}) > 1:
        raise ValueError(f"The tables must have one row for each problem, but they have {sizes}.")
    size, index = max(sizes.values()), None
    check_size(form, size, "problems")
    for what, table in tables.items():
        index = shared_index(index, index_of(table), what)
    bounds = _bounds(form, size, ends) if ends else None
    return Family(form, size, bounds, None if logs is None else (logs, objective_of), index=index)


def check_size(form: Form, count: int, what: str) -> None:
    """Refuse more solutions than could be kept."""
    if (size := count * form.A.k) > MOST_WEIGHTS:
        raise ValueError(
            f"One call is limited to {MOST_WEIGHTS:,} weights in all, and {count:,} {what} of "
            f"{form.A.k:,} outcomes need {8 * size / 1e9:.3g} GB. Pass fewer {what} at a time, and "
            "keep only what you need."
        )


def _sides(name: str, constraint: Constraint, given: Any) -> dict[str, Any]:
    """One table of targets, or two for rows that have a lower and an upper bound."""
    lo, hi = constraint.lo, constraint.hi
    if not ((lo < hi) & np.isfinite(lo) & np.isfinite(hi)).any():
        return {"targets": given}
    if not (is_dict(given) and set(given) == {"lower", "upper"}):
        raise ValueError(
            f"Constraint {name!r} has two bounds, so its targets must be given as "
            "{'lower': table, 'upper': table}."
        )
    return {"lower bounds": given["lower"], "upper bounds": given["upper"]}


def _flat(tables: Any, form: Form, axes: Sequence[int], what: str) -> Any:
    """One row for each problem, given an array along these axes of the table for each."""
    listed = isinstance(tables, list | tuple) and tables and index_of(tables[0]) is not None
    if form.layout is None or not (listed or np.ndim(tables) > 2):
        return tables
    return np.array([form.layout.ordered(Slab.of(one, what), axes, what).ravel() for one in tables])


def _targets(table: Any, constraint: Constraint, what: str) -> Array:
    m, columns = constraint.lo.size, column_labels(table)
    values = np.array(as_real(table, what), dtype=np.float64)
    if values.ndim == 1 and m == 1:
        values = values[:, None]
    elif columns is not None and values.shape[-1] == m and not constraint.scalar:
        values = values[:, label_order(columns, constraint.labels, what)]
    if values.ndim != 2 or values.shape[1] != m or not len(values):
        raise ValueError(
            f"{what} have shape {values.shape}, but need one row for each problem, with {m} "
            f"column(s).{' They look transposed.' * (values.shape[:1] == (m,))}"
        )
    _refuse(~np.isfinite(values), values, what, "Targets must be finite numbers.")
    return values - constraint.offset


def _bounds(form: Form, size: int, ends: Mapping[str, list[Array]]) -> tuple[Array, Array]:
    lo, hi = np.tile(form.lo, (size, 1)), np.tile(form.hi, (size, 1))
    for name, pair in ends.items():
        rows = form.block(name).rows
        for bound, given in zip((lo, hi), (pair[0], pair[-1]), strict=True):
            np.copyto(bound[:, rows], given, where=np.isfinite(bound[:, rows]))
        what = f"The lower bounds of {name!r}"
        _refuse(lo[:, rows] > hi[:, rows], lo[:, rows], what, "That is above its upper bound.")
    return lo, (lo if (lo == hi).all() else hi)


def _log_priors(priors: Any, form: Form) -> Array:
    table, k = as_real(priors, "priors"), form.A.k
    if table.ndim > 2 and table[0].size == k:
        table = table.reshape(-1, k)
    if table.ndim != 2 or table.shape[1] != k or not len(table):
        raise ValueError(
            f"priors has shape {table.shape}, but needs one row for each problem, with {k} "
            f"outcomes.{' It looks transposed.' * (table.shape[:1] == (k,))}"
        )
    check_size(form, len(table), "problems")
    if index_of(priors) is not None:
        shared_index(form.index, priors.columns, "The columns of priors")
    logs = np.array(table, dtype=np.float64, order="C")
    peaks = logs.max(axis=1, keepdims=True)
    if not (logs.min() >= 0 and np.isfinite(peaks).all()):
        wrong = ~((logs >= 0) & (logs < np.inf))
        _refuse(wrong, logs, "The priors", "Give finite probabilities or counts, none negative.")
    if not peaks.all():
        raise ValueError(f"Row {peaks.argmin()} of priors is zero everywhere.")
    if form.objective.fixed_mass:
        logs /= peaks
        logs /= logs.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(logs, out=logs))


def _refuse(wrong: Array, values: Array, what: str, remedy: str) -> None:
    if wrong.any():
        row, column = np.unravel_index(wrong.argmax(), wrong.shape)
        raise ValueError(
            f"{what} hold {values[row, column]:g} in row {row}, column {column}. {remedy}"
        )
