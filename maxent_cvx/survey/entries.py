"""Flatten a table of targets, however it is held, to pairs of labels and a number."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations
from typing import Any

import narwhals as nw
import numpy as np

from .._base import deadline
from .._base.containers import index_of
from .._base.inputs import Array, as_real
from ..tabular.categories import listing, plain

Columns = tuple[Hashable, ...]
Level = tuple[Hashable, ...]
# The names of a figure's axes, with None for one that has no name, its label on each, and itself.
_Entry = tuple[Columns, Level, Any]

# What pandas calls the axes of a crosstab of plain arrays.
_PLACEHOLDER = re.compile(r"(row|col)_\d+")


def entries(table: Any, by: Columns, own: Columns, what: str) -> tuple[tuple[Level, ...], Array]:
    """The labels and finite values in a number, nested dict, Series, crosstab or long frame.

    Labels come in the order of ``by + own``, or of ``own`` if the table leaves out the groups.
    """
    found = list(_flattened(table, by + own, what))
    if not found:
        raise ValueError(f"{what} is empty.")
    orders = {}
    for names in dict.fromkeys(names for names, _, _ in found):
        orders[names] = _axis_order(names, by, own, what)
        _check_misnamed_axes(names, found, by + own, what)
    levels = tuple(tuple(plain(level[i]) for i in orders[names]) for names, level, _ in found)
    if repeated := [level for level, count in Counter(levels).items() if count > 1]:
        raise ValueError(f"{what} lists {listing(repeated, level_text)} more than once.")
    pairs = zip(levels, found, strict=True)
    return levels, np.array([_number(value, level, what) for level, (_, _, value) in pairs])


def is_table(given: Any) -> bool:
    """Whether this holds labelled figures, as opposed to one number."""
    return hasattr(given, "items") or hasattr(type(given), "columns")


def level_text(level: Level) -> str:
    """A level as the user would write it."""
    if len(level) == 1:
        return "missing" if level[0] is None else repr(level[0])
    return f"({', '.join(level_text((part,)) for part in level)})"


def number_text(number: float) -> str:
    """A figure with enough digits to show a small discrepancy."""
    return f"{number:.12g}"


def _flattened(table: Any, columns: Columns, what: str, depth: int = 0) -> Iterator[_Entry]:
    """``depth`` is the number of labels that lead to this part of the table."""
    if hasattr(type(table), "columns"):
        yield from _frame_entries(table, columns, what, depth)
    elif hasattr(table, "items"):
        axes = tuple(getattr(index_of(table), "names", ()))
        for key, inner in table.items():
            deadline.check()
            level = key if isinstance(key, tuple) else (key,)
            names = axes if len(axes) == len(level) else (None,) * len(level)
            for inner_names, rest, value in _flattened(inner, columns, what, depth + len(level)):
                yield names + inner_names, level + rest, value
    else:
        yield (), (), table


def _frame_entries(table: Any, columns: Columns, what: str, depth: int) -> Iterator[_Entry]:
    index = index_of(table)
    frame = nw.from_native(table, eager_only=True)
    labels = {name: frame.get_column(name).to_list() for name in columns if name in frame.columns}
    figures = [name for name in frame.columns if name not in columns]
    if labels and len(figures) == 1:
        for name in getattr(index, "names", ()):
            if name in columns and name not in labels:
                labels[name] = index.get_level_values(name).tolist()
        for *level, value in zip(*labels.values(), frame.get_column(figures[0]), strict=True):
            yield tuple(labels), tuple(level), value
    elif index is None or labels:
        raise ValueError(
            f"{what} is a frame with the columns {listing(frame.columns)}. It needs "
            f"{listing(columns)} and one column of targets."
        )
    elif len(figures) == 1 and depth + index.nlevels >= len(columns):
        yield from _flattened(table.iloc[:, 0], columns, what, depth)
    else:
        stacked = table.stack(list(range(table.columns.nlevels)), future_stack=True)
        yield from _flattened(stacked, columns, what, depth)


def _axis_order(names: Columns, by: Columns, own: Columns, what: str) -> Sequence[int]:
    """The axis for each column: the one that bears its name, or else the next that bears none."""
    columns = own if len(names) == len(own) else by + own
    if len(names) != len(columns):
        return range(len(names))
    named = [name for name in names if name in by + own]
    if len(set(named)) < len(named) or not set(named) <= set(columns):
        raise ValueError(
            f"{what} needs targets labelled by {listing(by + own)}, but its axes are named "
            f"{listing(names)}."
        )
    others = (axis for axis, name in enumerate(names) if name not in named)
    return [names.index(column) if column in named else next(others) for column in columns]


def _check_misnamed_axes(names: Columns, found: list[_Entry], columns: Columns, what: str) -> None:
    """Refuse two axes with the same labels, if a name that we cannot place may tell them apart."""
    unplaced = [axis for axis, name in enumerate(names) if name not in columns]
    for pair in combinations(unplaced, 2):
        given = [names[axis] for axis in pair if names[axis] is not None]
        if foreign := [name for name in given if not _PLACEHOLDER.fullmatch(str(name))]:
            first, second = ({level[i] for axes, level, _ in found if axes == names} for i in pair)
            if first == second:
                raise ValueError(
                    f"{what} has two axes with the same labels, so it can be read either way "
                    f"round, and {listing(foreign)} is not among {listing(columns)}. Name its "
                    "axes after those columns, as with .rename_axis()."
                )


def _number(value: Any, level: Level, what: str) -> float:
    place = f" for {level_text(level)}" if level else ""
    array = as_real(value, what + place)
    if array.ndim:
        raise TypeError(
            f"{what}{place} is a sequence with no labels. Targets are matched by label: give a "
            "dict such as {level: target}, or a Series."
        )
    if not np.isfinite(array):
        raise ValueError(f"{what}{place} is {value}. Targets must be finite numbers.")
    return float(array)
