"""Match labelled inputs by their labels, or refuse them.

One rule serves outcomes and rows. Position decides only for an input with no labels of its own,
which includes pandas' default 0, 1, 2, ... unless the other side uses some of those as labels.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .containers import Labels, as_numpy, axis_labels, column_labels, columns_in, index_of, is_dict

_MOST_LISTED = 8


def plain(label: Any) -> Any:
    """A label as a Python object, with every kind of missing value as None."""
    if isinstance(label, np.datetime64 | np.timedelta64):
        label = label.astype(f"{label.dtype.kind}8[us]")
    if isinstance(label, np.generic):
        label = label.item()
    return None if type(label).__name__ == "NAType" or label != label else label


def listing(
    items: Sequence[Any], word: Callable[[Any], str] = repr, most: int = _MOST_LISTED
) -> str:
    """The first few items, and how many more there are."""
    hidden = len(items) - most
    return ", ".join(map(word, items[:most])) + f" and {hidden} more" * (hidden > 0)


def shared_index(first: Any, second: Any, what: str) -> Any:
    """The pandas index of the outcomes, given two that must agree. Either may be None."""
    if first is None or second is None or first is second:
        return second if first is None else first
    if len(first) != len(second):
        # The caller reports the sizes, or spreads one number over the outcomes.
        return max(first, second, key=len)
    if _level_order(second.names, first.names):
        raise ValueError(
            f"{what} has the index levels {listing(second.names)}, but the other inputs have "
            f"{listing(first.names)}. Reorder its levels and reindex it, or pass .to_numpy() if "
            "the positions are right."
        )
    if first.equals(second):
        return first
    for own, default in ((first, second), (second, first)):
        # `_only_counts`, without a Python object for each outcome.
        if default.dtype.kind == "i" and np.array_equal(default, np.arange(len(default))):
            if own.nlevels > 1 or not own.isin(default).any():
                return own
    ours, theirs = first.tolist(), second.tolist()
    pairs = zip(map(plain, ours), map(plain, theirs), strict=True)
    place = next((j for j, (one, other) in enumerate(pairs) if one != other), None)
    if place is None:
        return first
    fault = (
        "lists the same index labels as the other inputs, in another order"
        if set(ours) == set(theirs)
        else "has other index labels than the other inputs"
    )
    raise ValueError(
        f"{what} {fault}: {theirs[place]!r} against {ours[place]!r} at position {place}. "
        "Reindex it, or pass .to_numpy() if the positions are right."
    )


def common_index(parts: Iterable[Any], what: str) -> Any:
    """The index that several vectors over the same outcomes share."""
    index = None
    for position, part in enumerate(parts):
        index = shared_index(index, index_of(part), f"{what}, part {position},")
    return index


def table_index(values: Any, what: str) -> Any:
    """The index of a vector or table with one entry, or one row, per outcome."""
    return common_index(values.values(), what) if is_dict(values) else index_of(values)


def vector_index(values: Any) -> Any:
    """The index of one number per outcome, which a frame may hold as a row or as a column."""
    index = index_of(values)
    return values.columns if index is not None and values.shape[:-1] == (1,) else index


def matrix_axes(A: Any) -> tuple[Labels | None, Any]:
    """The labels of the rows, and the index of the outcomes, of an (m, k) matrix or one row."""
    if is_dict(A):
        raise TypeError(
            "A is a dict, whose keys could name moments or outcomes. Pass a frame with one row "
            "per moment, or use subject_to with mean()."
        )
    if (index := index_of(A)) is None:
        return None, common_index(A, "A") if isinstance(A, list | tuple) else None
    return (None, index) if A.ndim == 1 else (axis_labels(index), A.columns)


def levelled(keys: Sequence[Any], labels: Sequence[Hashable] | None) -> Sequence[Hashable]:
    """The keys, with any named levels in the order that the labels have them."""
    order = _level_order(getattr(keys, "names", ()), getattr(labels, "names", ()))
    return keys if order is None else list(map(itemgetter(*order), keys))


def label_order(
    keys: Sequence[Hashable], labels: Sequence[Hashable] | None, what: str
) -> list[int]:
    """The place among ``keys`` of each label. ``labels`` is None for rows that have none."""
    given, wanted = list(map(plain, levelled(keys, labels))), list(map(plain, labels or ()))
    if labels is None:
        if len(given) > 1 and not _only_counts(given, ()):
            raise ValueError(
                f"{what} is labelled {listing(given)}, but the values have no column names to "
                "match. Give the values as a frame with those columns, or pass a plain list or "
                ".to_numpy() if the order is right."
            )
    elif given != wanted and not (len(given) == len(wanted) and _only_counts(given, wanted)):
        places = {key: place for place, key in enumerate(given)}
        if len(given) == len(wanted) == len(places) and places.keys() == set(wanted):
            return [places[label] for label in wanted]
        known = set(wanted)
        faults = {
            "Missing": [label for label in wanted if label not in places],
            "Unknown": [key for key in given if key not in known],
            "Repeated": [key for place, key in enumerate(given) if places[key] != place],
        }
        details = "".join(f" {kind}: {listing(found)}." for kind, found in faults.items() if found)
        raise ValueError(
            f"{what} is labelled {listing(given)}, but the columns are {listing(wanted)}."
            f"{details} Give one entry for each column, or a plain list in column order."
        )
    return list(range(len(given)))


class Labelled(NamedTuple):
    """A number for each row of a block, or for each pair of rows, and the rows' labels if given."""

    keys: Labels | None
    values: Any

    @classmethod
    def vector(cls, given: Any) -> Labelled:
        """Take the labels off a dict, Series or named tuple, or a frame of one row or column."""
        if isinstance(given, tuple) and hasattr(given, "_fields"):
            return cls(given._fields, list(given))
        index, names = index_of(given), column_labels(given)
        if is_dict(given):
            return cls(names, [_entry(value) for value in given.values()])
        if names is None:
            return cls(None, given) if index is None else cls(axis_labels(index), given.to_numpy())
        if len(names) == 1 and index is not None and index.tolist() != [0]:
            return cls(axis_labels(index), columns_in(given)[0].to_numpy())
        if len(given) == 1:
            return cls(names, [as_numpy(column)[0] for column in columns_in(given)])
        return cls(None, given)

    @classmethod
    def vector_or_square(cls, given: Any, what: str) -> Labelled:
        """The same, or a square table with its rows put in the order of its columns."""
        names = column_labels(given)
        if names is None or len(names) < 2:
            return cls.vector(given)
        columns = [cls.vector(column) for column in columns_in(given)]
        if any(np.shape(column.values) != (len(names),) for column in columns):
            return cls.vector(given)
        if columns[0].keys and _only_counts(names, columns[0].keys):
            names = columns[0].keys
        return cls(names, [column.ordered(names, f"Each row of {what}") for column in columns])

    def ordered(self, labels: Sequence[Hashable] | None, what: str) -> Any:
        """The values, in the order of the rows with these labels."""
        if self.keys is None:
            return self.values
        order = label_order(self.keys, labels, what)
        if isinstance(self.values, np.ndarray):
            return self.values[np.ix_(*[order] * self.values.ndim)]
        return [self.values[place] for place in order]

    def arranged(self, other: Any, what: str) -> Any:
        """Another vector, or a frame of them, in the order of our own labels."""
        if self.keys is None or type(other) is np.ndarray:
            return other
        if is_dict(other) or (names := column_labels(other)) is None:
            return in_label_order(other, self.keys, what)
        return as_numpy(other)[:, label_order(names, self.keys, what)]


def in_label_order(target: Any, labels: Sequence[Hashable] | None, what: str) -> Any:
    """Order labelled numbers, such as a dict or Series of targets, like the columns they name."""
    if type(target) in (float, int, str, list, np.ndarray):
        return target
    if is_dict(target) and labels is None:
        raise TypeError(f"{what} is a dict, but the values have no column names to match.")
    return Labelled.vector(target).ordered(labels, what)


def multipliers_in_order(given: Any, form: Any, what: str) -> Any:
    """Multipliers for the rows of ``form``, from a solution, a dict by constraint, or a vector.

    A labelled vector uses the rows' names in a summary or, for a single block, its own labels.
    """
    blocks = form.blocks
    if hasattr(type(given), "multipliers") and hasattr(given, "form"):
        names = [[(one.name, one.labels) for one in side] for side in (given.form.blocks, blocks)]
        # Any y will do as a guess, so one from a problem with other names is taken as it is.
        if names[0] == names[1] or sorted(given.form.labels) != sorted(form.labels):
            return given.y
        return Labelled(tuple(given.form.labels), given.y).ordered(form.labels, what)
    if is_dict(given) and set(given) == {block.name for block in blocks}:
        parts = [in_label_order(given[one.name], one.labels, what) for one in blocks]
        for block, part in zip(blocks, parts, strict=True):
            if np.size(part) != block.size:
                raise ValueError(
                    f"{what} has {np.size(part)} value(s) for {block.name!r}, not {block.size}."
                )
        return np.hstack([np.ravel(part) for part in parts or [()]])
    keys, values = found = Labelled.vector(given)
    if keys is None:
        return getattr(values, "y", values)
    own = len(blocks) == 1 and blocks[0].labels and set(keys) != set(form.labels)
    return found.ordered(blocks[0].labels if own else form.labels, what)


def _level_order(given: Sequence[Hashable], wanted: Sequence[Hashable]) -> list[int] | None:
    """The given level for each wanted one, if their names show that they are in another order."""
    if len(given) < 2 or len(given) != len(wanted):
        return None
    shared = {n for n in given if n is not None and given.count(n) == wanted.count(n) == 1}
    others = (place for place, name in enumerate(given) if name not in shared)
    order = [given.index(name) if name in shared else next(others) for name in wanted]
    return None if order == sorted(order) else order


def _only_counts(keys: Sequence[Hashable], others: Sequence[Hashable]) -> bool:
    """Whether these are pandas' default labels, and the other side uses none of them."""
    counting = all(type(key) is int and key == place for place, key in enumerate(keys))
    return counting and set(keys).isdisjoint(others)


def _entry(value: Any) -> Any:
    """The number in a dict of one-entry columns, such as ``frame.mean().to_dict()`` in polars."""
    array = as_numpy(value)
    return array.item() if array.size == 1 else value
