"""The fitted tilt, applied to outcomes that the problem did not contain."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..divergences import BoundedEntropy, ReversedEntropy
from ..form import Block
from ..inputs import Array, Mask, check_finite_rows, in_label_order, shared_index
from ..kernels.matrix import Matrix, stack
from ..moments import Moment, mean
from .multipliers import dependence
from .ratio_bound import shared_limits

if TYPE_CHECKING:
    from ..solution import Solution


def tilt(solution: Solution, values: Any, named: Mapping[str, Any]) -> Array:
    """The ratio ``w / q`` that the certificate's formula gives each new outcome."""
    form, divergence = solution.form, solution.form.divergence.stated
    if form.extras:
        raise ValueError(
            f"{next(iter(form.extras))!r} is a function of w, so the weights are not a function "
            "of the moments' values alone. Solve again with the new outcomes included."
        )
    matrix = _new_rows(form.blocks, values, named)
    scores = matrix.scores(solution.y) + solution.zeta
    if isinstance(divergence, ReversedEntropy):
        _refuse(scores <= 0, "has zeta + A'y <= 0, for which (26) gives no weight")
        return 1 / scores
    if solution.forced_by:
        scores[_emptied(solution, matrix)] = np.inf
    with np.errstate(over="ignore"):
        ratios = np.exp(-scores)
    if not isinstance(divergence, BoundedEntropy):
        return ratios
    if (limits := shared_limits(divergence)) is None:
        raise ValueError(
            "The bounds on w / q differ between outcomes, so those of a new outcome are unknown. "
            "Use one pair of ratio_bounds, or solve again with the new outcomes included."
        )
    return np.clip(ratios, *limits)


def _new_rows(blocks: tuple[Block, ...], values: Any, named: Mapping[str, Any]) -> Matrix:
    names = [block.name for block in blocks]
    if isinstance(values, Mapping):
        values, named = None, {**values, **named}
    if values is not None and not named and blocks:
        if hasattr(values, "columns") and (len(blocks) > 1 or blocks[0].labels):
            return _new_rows(blocks, None, _frame_by_block(blocks, values))
        whole = blocks[0] if len(blocks) == 1 else Block("all", slice(0, blocks[-1].rows.stop))
        return stack([_rows(whole, _moment(whole, values), "The table of new outcomes")])
    if values is not None or set(named) != set(names) or not names:
        raise ValueError(
            f"Give one table with a column for every row of A, or values by name for each of "
            f"{names}; got {sorted(named)}{'' if values is None else ' and a table'}."
        )
    parts, index = [], None
    for block in blocks:
        what, moment = f"The new values of {block.name!r}", _moment(block, named[block.name])
        index = shared_index(index, moment.index, what)
        parts.append(_rows(block, moment, what))
    if len({part.shape[1] for part in parts}) > 1:
        counts = {name: part.shape[1] for name, part in zip(names, parts, strict=True)}
        raise ValueError(f"The new values differ in their number of outcomes: {counts}.")
    return stack(parts)


def _frame_by_block(blocks: tuple[Block, ...], frame: Any) -> dict[str, Any]:
    """Find each block's columns by their labels, or by the block's own name."""
    found = {}
    for block in blocks:
        labels = list(block.labels or [block.name])
        if missing := [label for label in labels if label not in frame.columns]:
            raise ValueError(
                f"The frame has no column {missing[0]!r} for constraint {block.name!r}. Pass "
                f"each constraint's values by name, as in tilt({block.name}=...)."
            )
        found[block.name] = frame[labels]
    return found


def _moment(block: Block, values: Any) -> Moment:
    """The block's values at several outcomes, or at just one."""
    if isinstance(values, Moment):
        return values
    if np.ndim(values) == (block.size > 1) and not callable(values):
        values = [in_label_order(values, block.labels, "The new outcome")]
    return mean(values)


def _rows(block: Block, moment: Moment, what: str) -> Any:
    rows, labels = moment.rows, moment.labels
    if callable(rows):
        raise TypeError(f"{what} is a function. Pass its values at the new outcomes.")
    if block.labels and labels and labels != block.labels:
        if len(set(labels)) != len(labels) or set(labels) != set(block.labels):
            raise ValueError(
                f"{what} has the columns {list(labels)}, but the fit used {list(block.labels)}."
            )
        rows = rows[[labels.index(label) for label in block.labels]]
    if rows.shape[0] != block.size:
        raise ValueError(
            f"{what} has {rows.shape[0]} value(s) for each of {rows.shape[1]} outcomes, but needs "
            f"{block.size}. Give one row per outcome, as for mean(): transpose a new A."
        )
    check_finite_rows(rows, what)
    return rows


def _emptied(solution: Solution, new: Matrix) -> Mask:
    """The new outcomes that lie off the face, on the side of those that the boundary emptied."""
    from scipy.optimize import nnls

    form, kept = solution.form, solution.log_weights > -np.inf
    face = dependence(solution, solution.active & form.hard, kept)
    normals = (face.basis / face.spread[:, None]).T
    emptied = ~kept & (solution.prior > 0)
    offsets = np.reshape(
        [form.matrix.scores(n)[emptied] + n @ (form.matrix.centre - face.mean) for n in normals],
        (len(normals), emptied.sum()),
    )
    # The shortest mix of the offsets makes an acute angle with each of them.
    units = offsets / (np.linalg.norm(offsets, axis=0) + 1e-300)
    mix = nnls(np.vstack([units, np.ones(emptied.sum())]), np.append(0 * normals[:, 0], 1))[0]
    ray = units @ mix
    if not (ray @ offsets).min() > 1e-13:
        raise ValueError(
            "The bounds on the weights force this boundary, so the values alone do not say which "
            "outcomes it empties. Solve again with the new outcomes included."
        )
    direction = ray @ normals
    heights = new.scores(direction * form.unit) - direction @ face.mean
    margin = min(1e-9 * np.linalg.norm(ray), (ray @ offsets).min() / 2)
    _refuse(heights < -margin, "is beyond the boundary target, where the tilt is infinite")
    return np.asarray(heights > margin)


def _refuse(wrong: Mask, why: str) -> None:
    if wrong.any():
        raise ValueError(
            f"New outcome {wrong.argmax()} ({wrong.sum()} in all) {why}. Solve again with the "
            "new outcomes included."
        )
