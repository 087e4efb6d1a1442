"""The fitted tilt, applied to outcomes that the problem did not contain."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._base.containers import Labels, ViewRows, column_labels, columns_in, index_of, is_dict
from .._base.inputs import TINY, Array, Mask, check_finite_rows, is_function
from .._base.labels import Labelled, in_label_order, levelled, listing, shared_index
from .._linalg.operator import Operator
from .._linalg.stacking import stack
from .._model.blocks import Block
from .._model.moments import Moment, mean, reordered
from .._verify.verdict import Verdict
from .multipliers import MOST_ROWS, active, dependence

# In standard deviations of the rows: room for values that were held in single precision.
_ON_RELATION = 1e-5
# In the same unit: the rounding of a height above a face, and the default tol.
_NO_HEIGHT, _ON_FACE = 1e-13, 1e-9


def tilt(verdict: Verdict, values: Any, named: Mapping[str, Any]) -> Array:
    """The ratio ``w / q`` that the certificate's formula gives each new outcome."""
    form = verdict.form
    if form.extras:
        raise ValueError(
            f"{next(iter(form.extras))!r} is a function of w, so the weights are not a function "
            "of the moments' values alone. Solve again with the new outcomes included."
        )
    new = _new_rows(form.blocks, values, named)
    scores = new.rmatvec(verdict.y) + verdict.zeta
    if verdict.face is not form.objective:
        scores[_off_face(verdict, new)] = np.inf
    _refuse(
        _undetermined(verdict, new) & (scores < np.inf),
        "breaks a linear relation that the rows have at every weighted outcome, as an unseen "
        "category does, so the fit does not determine its ratio",
    )
    with np.errstate(over="ignore", divide="ignore"):
        ratios = form.objective.ratios(scores)
    _refuse(
        np.isnan(ratios), f"is past the pole of {form.objective.formula}, which gives it no weight"
    )
    return ratios


def _new_rows(blocks: tuple[Block, ...], values: Any, named: Mapping[str, Any]) -> Operator:
    names = [block.name for block in blocks]
    if is_dict(values) and (named or set(values) <= set(names)):
        values, named = None, {**values, **named}
    if values is not None and not named and blocks:
        if (len(blocks) > 1 or blocks[0].labels) and (columns := _named_columns(blocks, values)):
            return _new_rows(blocks, None, _columns_by_block(blocks, *columns))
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


def _named_columns(blocks: tuple[Block, ...], values: Any) -> tuple[Labels, Any] | None:
    """The labels and columns of a table, or the labels and entries of one outcome."""
    if (labels := column_labels(values)) is not None:
        return labels, columns_in(values)
    if len(blocks) > 1 and index_of(values) is not None:
        keys, entries = Labelled.vector(values)
        if keys and keys != tuple(range(len(keys))):
            return keys, entries
    return None


def _columns_by_block(blocks: tuple[Block, ...], keys: Labels, columns: Any) -> dict[str, Any]:
    """Find each block's columns by their labels, or by the block's own name."""
    found, owners = {}, dict[Any, str]()
    for block in blocks:
        labels = block.labels or (block.name,)
        given = levelled(keys, labels)
        counts, by_label = Counter(given), dict(zip(given, columns, strict=True))
        remedy = f"Pass each constraint's values by name, as in tilt({block.name}=...)."
        for label in labels:
            if counts[label] != 1:
                amount = "more than one" if counts[label] else "no"
                raise ValueError(
                    f"The frame has {amount} column {label!r} for constraint {block.name!r}. "
                    + remedy
                )
            if label in owners:
                raise ValueError(
                    f"{owners[label]!r} and {block.name!r} both have a column {label!r}, which "
                    f"need not hold the same values in each. {remedy}"
                )
            owners[label] = block.name
        own = {label: by_label[label] for label in labels}
        found[block.name] = own if block.labels else own[block.name]
    return found


def _moment(block: Block, values: Any) -> Moment:
    """The block's values at several outcomes, or at just one."""
    if isinstance(values, Moment):
        return values
    if isinstance(block.labels, ViewRows):
        raise ValueError(
            f"{block.name!r} is a view, whose rows ({listing(block.labels, str)}) are not the "
            "quantities themselves. Solve again with the new outcomes included, or pass the rows' "
            f"own new values as tilt({block.name}=mx.mean(...))."
        )
    if is_dict(values):
        single = not any(hasattr(entry, "__len__") for entry in values.values())
    else:
        single = column_labels(values) is None and np.ndim(values) == (block.size > 1)
    if single and not callable(values):
        values = [in_label_order(values, block.labels, "The new outcome")]
    return mean(values)


def _rows(block: Block, moment: Moment, what: str) -> Any:
    if is_function(moment.rows):
        raise TypeError(f"{what} is a function. Pass its values at the new outcomes.")
    rows = reordered(moment, block.labels, what).rows
    if rows.shape[0] != block.size:
        raise ValueError(
            f"{what} has {rows.shape[0]} value(s) for each of {rows.shape[1]} outcomes, but needs "
            f"{block.size}. Give one row per outcome, as for mean(): transpose a new A."
        )
    check_finite_rows(rows, what)
    return rows


def _undetermined(verdict: Verdict, new: Operator) -> Mask:
    """The new outcomes whose scores differ between multipliers that give the same weights."""
    off = np.zeros(new.k, dtype=bool)
    if (rows := active(verdict) & verdict.form.exact).any() and rows.size <= MOST_ROWS:
        found = dependence(verdict, rows)
        for normal in (found.basis / found.spread[:, None]).T:
            off |= np.abs(new.rmatvec(normal) - normal @ found.mean) > _ON_RELATION
    return off


def _off_face(verdict: Verdict, new: Operator) -> Mask:
    """The new outcomes that lie off the face, on the side of those that it holds at their least."""
    from scipy.optimize import nnls

    form, region = verdict.centred(), verdict.form.objective.region
    face = dependence(verdict, active(verdict) & form.hard)
    normals = (face.basis / face.spread[:, None]).T
    emptied = region.movable & ~verdict.face.region.movable
    offsets = np.reshape(
        [form.A.rmatvec(n)[emptied] + n @ (form.A.centre - face.mean) for n in normals],
        (len(normals), emptied.sum()),
    )
    # The shortest mix of the offsets makes an acute angle with each of them.
    units = offsets / (np.linalg.norm(offsets, axis=0) + TINY)
    mix = nnls(np.vstack([units, np.ones(emptied.sum())]), np.append(0 * normals[:, 0], 1))[0]
    ray = units @ mix
    if not (ray @ offsets).min() > _NO_HEIGHT or (verdict.face.region.lower > region.lower).any():
        raise ValueError(
            "The bounds on the weights, or the divergence's limits, shape this boundary, so the "
            "values alone do not say which outcomes it fixes. Solve again with the new outcomes "
            "included."
        )
    direction = ray @ normals
    heights = new.rmatvec(direction) - direction @ face.mean
    margin = min(_ON_FACE * np.linalg.norm(ray), (ray @ offsets).min() / 2)
    _refuse(heights < -margin, "is beyond the boundary target, where the tilt is infinite")
    return np.asarray(heights > margin)


def _refuse(wrong: Mask, why: str) -> None:
    if wrong.any():
        raise ValueError(
            f"New outcome {wrong.argmax()} ({wrong.sum()} in all) {why}. Solve again with the "
            "new outcomes included."
        )
