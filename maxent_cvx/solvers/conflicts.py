"""Shrink a proof of infeasibility to a minimal set of constraints, and put it into words."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..divergences import BoundedEntropy
from ..errors import InfeasibleError
from ..form import Form, rows_of
from ..inputs import Array, Mask, frozen
from ..solution import target_text

# Each row tried costs a solve, so long lists are made minimal by name only.
_MOST_ROWS_TRIED = 24
_MOST_ROWS_NAMED = 8
_REMEDY = (
    "Change a target, or soften it with .soft(mx.Norm(2), sigma=...) to get as near as can be."
)


def explain(form: Form, ray: Array, refute: Callable[[Form], Array | None]) -> InfeasibleError:
    """The error for a checked ray. ``refute`` gives a ray for a form, or None if it finds none."""
    m = ray.size

    def whole_blocks(ray: Array) -> Mask:
        return rows_of((block for block in form.blocks if ray[block.rows].any()), m)

    for block in form.blocks:
        rest = whole_blocks(ray) & ~rows_of([block], m)
        if ray[block.rows].any() and rest.any():
            smaller = refute(form.keeping(rest))
            ray = ray if smaller is None else smaller
    if 1 < np.count_nonzero(ray) <= _MOST_ROWS_TRIED:
        for row in np.flatnonzero(ray):
            rest = (ray != 0) & (np.arange(m) != row)
            if ray[row] and rest.any():
                smaller = refute(form.keeping(rest))
                ray = ray if smaller is None else smaller
    return worded(form, ray)


def worded(form: Form, ray: Array, *, on_boundary: bool = False) -> InfeasibleError:
    """Name the rows of a ray. ``on_boundary`` is for targets that make the objective infinite."""
    used = [(b, int(i)) for b in form.blocks for i in np.flatnonzero(ray[b.rows])]
    unit = np.broadcast_to(form.unit, ray.shape)
    lo, hi = form.lo / unit, form.hi / unit
    listed = [
        f"{block.label(i)!r} {target_text(lo[block.rows][i], hi[block.rows][i], digits=12)}"
        + f" (with a miss of {block.kind})" * (block.radius is not None)
        for block, i in used[:_MOST_ROWS_NAMED]
    ]
    rows = ", ".join(listed) + f" and {len(used) - len(listed)} more rows" * (
        len(used) > len(listed)
    )
    bounded = " within the bounds on the weights" * isinstance(form.divergence, BoundedEntropy)
    names, attainable = form.names(ray != 0), None
    if len(used) == 1:
        row = int(np.flatnonzero(ray)[0])
        values = form.matrix.centred(np.zeros(ray.size)).scores((ray != 0) / unit[row])
        attainable = (form.divergence.lowest(values)[0], -form.divergence.lowest(-values)[0] + 0.0)
        message = (
            f"Constraint {rows} cannot be met{bounded}: the attainable range is "
            f"[{attainable[0]:.12g}, {attainable[1]:.12g}]."
        )
    else:
        message = f"These cannot all be met{bounded}: {rows}."
        if len(used) > len(listed):
            message += f" They belong to {', '.join(map(repr, names))}."
    if on_boundary:
        message = (
            f"{rows} can be met only with zero weight on outcomes that the source gives weight, "
            "which makes the reversed relative entropy infinite."
        )
    if form.notes:
        message = " ".join([message, *form.notes, "You can state what is fixed, as with mean=."])
    ray = ray * unit
    return InfeasibleError(
        f"{message} {_REMEDY}",
        frozen(ray / np.abs(ray).max() + 0.0),
        names,
        tuple((block.name, i) for block, i in used),
        attainable,
    )
