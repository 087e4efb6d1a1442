"""Shrink a proof of infeasibility to a minimal set of constraints, and put it into words."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._base import deadline
from .._base.inputs import Array, Mask, frozen
from .._model.blocks import rows_of, target_text
from .._model.form import Form
from ..errors import InfeasibleError, OutOfTime
from .rays import Hull

# Each trial costs a solve. A conflict of more rows than this is thinned only in so many pieces.
_MOST_ROWS_TRIED, _MOST_PIECES = 32, 8
# A message stays readable up to this many rows.
_MOST_ROWS_NAMED = 8
_REMEDY = (
    "Change a target, or soften it with .soft(mx.Norm(2), sigma=...) to get as near as can be."
)


class Conflict(NamedTuple):
    """A checked ray, its rows with those that do most in it first, and any remarks."""

    ray: Array
    ranked: Array | None = None
    notes: tuple[str, ...] = ()


def minimal(form: Form, ray: Array, refute: Callable[[Form], Array | None]) -> Conflict:
    """Shrink a checked ray. ``refute`` gives a ray for a form, or None if it finds none."""
    rows = _DeletionFilter(form, ray, refute)
    try:
        rows.drop_blocks()
        rows.drop_rows()
    except OutOfTime:
        note = "The time_limit ended the search for a smaller set that clashes."
        return Conflict(rows.ray, notes=(note,))
    return Conflict(rows.ray, rows.ranked())


class _DeletionFilter:
    """Rows are left out for as long as the rest can still be refuted."""

    def __init__(self, form: Form, ray: Array, refute: Callable[[Form], Array | None]) -> None:
        self.form, self.ray, self.refute = form, ray, refute
        self.hull = Hull(form)

    def ranked(self) -> Array:
        """The ray's rows, those that do most in it first."""
        rows = np.flatnonzero(self.ray)
        return rows[np.argsort(-np.abs(self.ray * self.hull.widths)[rows], kind="stable")]

    def refuted(self, rows: Mask) -> bool:
        """Whether these rows clash by themselves. If so, their ray replaces the last."""
        part, kept = self.form.only(rows)
        if not rows.any() or (smaller := self.refute(part)) is None:
            return False
        self.ray = np.zeros_like(self.ray)
        self.ray[kept] = smaller
        return True

    def drop_blocks(self) -> None:
        for block in self.form.blocks:
            others = (b for b in self.form.blocks if b is not block and self.ray[b.rows].any())
            if self.ray[block.rows].any():
                self.refuted(rows_of(others, self.ray.size))

    def drop_rows(self) -> None:
        places, size = np.arange(self.ray.size), 2
        # A few rows usually carry the ray, and small sets are quick to try.
        while 4 * size < (rows := self.ranked()).size:
            self.refuted(np.isin(places, rows[:size]))
            size *= 2
        pieces = 2
        while (rows := self.ranked()).size > 1:
            singly = rows.size <= _MOST_ROWS_TRIED
            for piece in np.array_split(rows[::-1], rows.size if singly else pieces):
                if self.ray[piece].any():
                    self.refuted((self.ray != 0) & ~np.isin(places, piece))
            if np.count_nonzero(self.ray) == rows.size:
                pieces *= 2
            if singly or pieces > _MOST_PIECES:
                return


def worded(form: Form, conflict: Conflict, *, on_boundary: bool = False) -> InfeasibleError:
    """Name the rows of a ray. ``on_boundary`` is for targets that make the objective infinite."""
    (ray, ranked, notes), region = conflict, form.objective.region
    used = [(b, int(i)) for b in form.blocks for i in np.flatnonzero(ray[b.rows])]
    named = used
    if ranked is not None and len(used) > _MOST_ROWS_NAMED:
        named = [used[i] for i in np.searchsorted(np.flatnonzero(ray), ranked)]
    lo, hi = form.lo, form.hi
    listed = [
        f"{block.label(i)!r} {target_text(lo[block.rows][i], hi[block.rows][i], digits=12)}"
        + f" (with a miss of {block.kind})" * (block.radius is not None)
        for block, i in named[:_MOST_ROWS_NAMED]
    ]
    rows = ", ".join(listed) + f" and {len(used) - len(listed)} more rows" * (
        len(used) > len(listed)
    )
    limited = any(np.isfinite(ends[ends != 0]).any() for ends in (region.lower, region.upper))
    bounded = " within the bounds on the weights" * limited
    names, attainable = form.names(ray != 0), None
    if len(used) == 1:
        with deadline.lifted():
            values = form.A.rmatvec((ray != 0) * 1.0)
        attainable = (region.lowest(values).value, -region.lowest(-values).value + 0.0)
        message = (
            f"Constraint {rows} cannot be met{bounded}: the attainable range is "
            f"[{attainable[0]:.12g}, {attainable[1]:.12g}]."
        )
    else:
        message = f"These cannot all be met{bounded}: {rows}."
        if len(used) > len(listed):
            message += f" They belong to {', '.join(map(repr, names))}."
    if on_boundary:
        name = "reversed relative entropy" if form.objective.is_entropy else "divergence"
        message = (
            f"{rows} can be met only with zero weight on outcomes that the "
            f"{form.objective.reference_name} gives weight, which makes the {name} infinite."
        )
    message = " ".join([message, *form.notes, *notes])
    return InfeasibleError(
        f"{message} {_REMEDY}",
        frozen(ray / np.abs(ray).max() + 0.0),
        names,
        tuple((block.name, i) for block, i in used),
        attainable,
    )
