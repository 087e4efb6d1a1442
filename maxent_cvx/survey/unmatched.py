"""Words for labels that the data and the targets do not have in common."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..tabular.categories import listing
from .entries import Columns, Level, level_text

# More unknown labels than this mean the wrong column, and would fill a screen.
_MOST_LABELS = 100


class UnmatchedLabels(ValueError):
    """One table's labels do not match the data. `rake` reports all such tables together."""


def all_of(items: Sequence[Any], word: Callable[[Any], str]) -> str:
    """Every item, so that the user can mend them all at once."""
    return listing(items, word, _MOST_LABELS)


def groups_without_rows(what: str, absent: Sequence[Level], groups: Sequence[Level]) -> str:
    """A table has figures for the groups ``absent``."""
    return (
        f"{what} has targets for {all_of(list(dict.fromkeys(absent)), level_text)}, with no rows: "
        f"the groups in the data are {listing(groups, level_text)}."
    )


def rows_without_targets(
    what: str, by: Columns, own: Columns, rows: Mapping[Level, int], levels: Sequence[Level]
) -> str:
    """A table has figures for ``levels``, and the data have this many ``rows`` at each level.

    A label that the table never uses is reported once, whatever it is crossed with.
    """
    columns, wanted = by + own, set(levels)
    used = [{level[i] for level in levels} for i in range(len(columns))]
    counts: Counter[str] = Counter()
    groups: dict[str, dict[Level, None]] = defaultdict(dict)
    unknown_labels = set()
    for level, count in rows.items():
        if level in wanted:
            continue
        unknown = [i for i, label in enumerate(level) if label not in used[i]]
        for i in unknown:
            text = level_text((level[i],)) + " (NaN or None)" * (level[i] is None)
            text += f" of column {columns[i]!r}" * (len(columns) > 1)
            counts[text] += count
            unknown_labels.add(_loosely(level[i]))
            if by and i >= len(by):
                groups[text][level[: len(by)]] = None
        if not unknown:
            counts[level_text(level)] += count

    def counted(entry: tuple[str, int]) -> str:
        text, count = entry
        where = f" (group {listing(list(groups[text]), level_text)})" if text in groups else ""
        return f"{text} in {count} row{'s' * (count > 1)}{where}"

    message = f"{what} has no target for {all_of(counts.most_common(), counted)}."
    if unused := [level for level in levels if level not in rows]:
        message += f" Its targets for {all_of(unused, level_text)} match no row."
    if unknown_labels & {_loosely(label) for labels in used for label in labels}:
        message += " Labels must match exactly: some differ in case, spaces or type (text or not)."
    return f"{message} Recode those rows, give them a target, or remove them."


def _loosely(label: Any) -> str:
    return str(label).strip().lower().removesuffix(".0")
