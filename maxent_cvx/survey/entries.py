"""Flatten a table of targets, however it is held, to pairs of labels and a number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import narwhals as nw
import numpy as np

from ..inputs import Array, as_real, index_of
from ..tabular.categories import listing, plain

Columns = tuple[Hashable, ...]
Level = tuple[Hashable, ...]


def entries(table: Any, columns: Columns, what: str) -> tuple[tuple[Level, ...], Array]:
    """The labels and finite values in a number, nested dict, Series, crosstab or long frame."""
    pairs = list(_flattened(table, columns, what))
    if not pairs:
        raise ValueError(f"{what} is empty.")
    levels = tuple(tuple(map(plain, level)) for level, _ in pairs)
    if repeated := [level for level, count in Counter(levels).items() if count > 1]:
        raise ValueError(f"{what} lists {listing(repeated, level_text)} more than once.")
    values = np.array([_number(value, level, what) for level, value in pairs])
    return levels, values


def level_text(level: Level) -> str:
    """A level as the user would write it."""
    if len(level) == 1:
        return "missing" if level[0] is None else repr(level[0])
    return f"({', '.join(level_text((part,)) for part in level)})"


def number_text(number: float) -> str:
    """A figure with enough digits to show a small discrepancy."""
    return f"{number:.12g}"


def _flattened(table: Any, columns: Columns, what: str) -> Iterator[tuple[Level, Any]]:
    if hasattr(type(table), "columns"):
        frame = nw.from_native(table, eager_only=True)
        labels = [name for name in columns if name in frame.columns]
        figures = [name for name in frame.columns if name not in columns]
        if labels and len(figures) == 1:
            rows = zip(*(frame.get_column(name).to_list() for name in labels), strict=True)
            yield from zip(rows, frame.get_column(figures[0]).to_list(), strict=True)
        elif index_of(table) is not None and not labels:
            wide = table.iloc[:, 0] if len(figures) == 1 else None
            if wide is None or table.index.nlevels < len(columns):
                wide = table.stack(list(range(table.columns.nlevels)), future_stack=True)
            yield from _flattened(wide, columns, what)
        else:
            raise ValueError(
                f"{what} is a frame with the columns {listing(frame.columns)}. It needs "
                f"{listing(columns)} and one column of targets."
            )
    elif hasattr(table, "items"):
        names = list(getattr(index_of(table), "names", ()))
        named = len(names) > 1 and Counter(names) == Counter(columns)
        for key, inner in table.items():
            level = key if isinstance(key, tuple) else (key,)
            if named:
                level = tuple(level[names.index(name)] for name in columns)
            for rest, value in _flattened(inner, columns[len(level) :], what):
                yield level + rest, value
    else:
        yield (), table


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
