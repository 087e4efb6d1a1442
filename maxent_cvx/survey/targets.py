"""Targets in the user's terms, matched by label to the cells of the sample."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from ..distortions import Distortion
from ..inputs import Array
from ..tabular.categories import Categories, listing
from .cells import Cells, Positions, cells_of
from .entries import Columns, Level, entries, level_text


class Unit(StrEnum):
    """What a target's figures measure. SIZE is a group's count, when no margin states it."""

    COUNT = "count"
    SHARE = "share"
    PERCENT = "percent"
    TOTAL = "total"
    MEAN = "mean"
    SIZE = "size"


_WHOLE = {Unit.SHARE: 1.0, Unit.PERCENT: 100.0, Unit.MEAN: 1.0, Unit.SIZE: 1.0}


@dataclass(frozen=True, eq=False)
class Target:
    """One block of the problem: a figure for each level, to which each cell adds its weight.

    Attributes
    ----------
    key
        The column, or columns, as the user named them.
    group : ndarray or None
        The group that each level belongs to. None if they describe the whole population.
    level_of_cell, values : ndarray
        Each cell adds ``weight * value`` to one level. No values stand for ones.
    """

    name: str
    key: Hashable
    unit: Unit
    levels: tuple[Level, ...]
    figures: Array
    level_of_cell: Positions
    group: Positions | None = None
    values: Array | None = None
    soft: tuple[Distortion, float] | None = None
    tolerance: float | None = None

    @property
    def exact(self) -> bool:
        """Whether it must be met with no slack."""
        return self.soft is None and not self.tolerance

    @property
    def whole(self) -> float | None:
        """The figure that stands for a whole group, or None if the figures are absolute."""
        return _WHOLE.get(self.unit)

    @property
    def added_up(self) -> Array:
        """What its figures add up to, in each group or overall."""
        if self.group is None:
            return self.figures.sum(keepdims=True)
        return np.bincount(self.group, self.figures).astype(float)

    @property
    def shares(self) -> Array:
        """A margin's figures as shares of their group, or of the whole."""
        return np.asarray(self.figures / self.added_up[0 if self.group is None else self.group])

    def sums(self, weights: Array) -> Array:
        """Each level's total under a weight for each cell."""
        terms = weights if self.values is None else weights * self.values
        return np.bincount(self.level_of_cell, terms, len(self.levels)).astype(float, copy=False)

    def scores(self, coefficients: Array) -> Array:
        """The transpose of `sums`."""
        scores = coefficients[self.level_of_cell]
        return scores if self.values is None else scores * self.values

    def per_figure(self, sizes: Array) -> Array:
        """The total weight that a figure of one stands for, given each group's size."""
        if self.whole is None:
            return np.ones(len(self.levels))
        if self.group is None:
            return np.full(len(self.levels), sizes.sum() / self.whole)
        return sizes[self.group] / self.whole

    def describe(self, position: int) -> str:
        """One level, for an error."""
        level = level_text(self.levels[position]) if self.levels[position] else ""
        if self.values is None:
            return f"level {level} of {self.name!r}"
        return f"the {self.unit} of {self.key!r}" + f" in {level}" * bool(level)


@dataclass(frozen=True, eq=False)
class Sample:
    """The categorical columns, collapsed to cells, and the groups that ``by`` forms."""

    columns: Mapping[Hashable, Categories]
    cells: Cells
    by: Columns

    def levels(self, columns: Columns) -> tuple[list[Level], Positions]:
        """The combinations of these columns that occur, and the one that each cell has."""
        parts = [self.columns[name] for name in columns]
        parts = [replace(part, codes=part.codes[self.cells.example]) for part in parts]
        if columns == self.by:
            parts = [part.tidied() for part in parts]
        found = cells_of(parts, len(self.cells))
        levels = [tuple(part.levels[part.codes[c]] for part in parts) for c in found.example]
        return levels, found.of_row

    def group_sizes(self, name: str, table: Any = None) -> Target:
        """The target that holds each group at its size, which ``table`` may state."""
        groups, group_of_cell = self.levels(self.by)
        if None in (part for group in groups for part in group):
            raise ValueError(
                f"by={listing(self.by)} has missing values. Give them a level of their own, or "
                "remove those rows."
            )
        order = np.arange(len(groups))
        sizes = Target(
            name, None, Unit.SIZE, tuple(groups), np.ones(len(groups)), group_of_cell, order
        )
        if table is None:
            return sizes
        stated = self.target(name, self.by, table, Unit.COUNT, per_group=False)
        return replace(sizes, unit=Unit.COUNT, figures=figures_by_group(stated, sizes))

    def target(
        self,
        name: str,
        key: Hashable,
        table: Any,
        unit: Unit,
        *,
        per_group: bool,
        values: Array | None = None,
    ) -> Target:
        """Match a table of targets to the cells. ``values`` is the column of a total or mean."""
        own = columns_of(key) if values is None else ()
        by = self.by if per_group else ()
        what = f"Margin {name!r}" if values is None else f"The {unit} of {key!r}"
        if set(by) & set(own):
            raise ValueError(
                f"{what} includes a column of `by`. Leave that column out of its name, or list "
                "the margin in `overall`."
            )
        levels, figures = entries(table, by + own, what)
        groups = self.levels(by)[0] if by else []
        if by and all(len(level) == len(own) for level in levels):
            levels = tuple(group + level for group in groups for level in levels)
            figures = np.tile(figures, len(groups))
        if wrong := [level for level in levels if len(level) != len(by + own)]:
            raise ValueError(_wrong_depth(what, wrong[0], by + own, numeric=values is not None))

        present, present_of_cell = self.levels(by + own)
        position = {level: i for i, level in enumerate(levels)}
        level_of_cell = np.array([position.get(level, -1) for level in present])[present_of_cell]
        unmatched = level_of_cell < 0
        if values is not None:
            # A group with no figure is left free.
            values = np.where(unmatched, 0.0, values[self.cells.example])
            level_of_cell[unmatched] = 0
        elif unmatched.any():
            counts = np.bincount(present_of_cell, self.cells.sums(None))
            raise ValueError(_without_targets(what, present, counts, levels))
        elif figures.min() < 0:
            level = level_text(levels[figures.argmin()])
            raise ValueError(f"{what} has the target {figures.min():g} for {level}, below zero.")
        target = Target(name, key, unit, levels, figures, level_of_cell, values=values)
        return _in_groups(target, groups, what) if by else target


def columns_of(key: Any) -> Columns:
    """The columns that a margin's key, or ``by``, names."""
    return () if key is None else tuple(key) if isinstance(key, tuple | list) else (key,)


def figures_by_group(margin: Target, sizes: Target) -> Array:
    """The figures of a margin on the ``by`` columns, in the order of the groups."""
    figures = np.empty(len(sizes.levels))
    figures[sizes.level_of_cell] = margin.figures[margin.level_of_cell]
    if absent := [
        level
        for level, figure in zip(margin.levels, margin.figures, strict=True)
        if figure and level not in sizes.levels
    ]:
        raise ValueError(f"A size is given for {listing(absent, level_text)}, which has no rows.")
    return figures


def _in_groups(target: Target, groups: list[Level], what: str) -> Target:
    number = {group: i for i, group in enumerate(groups)}
    named = [level[: len(groups[0])] for level in target.levels]
    if absent := list(dict.fromkeys(group for group in named if group not in number)):
        raise ValueError(
            f"{what} has targets for {listing(absent, level_text)}, but the groups in the data "
            f"are {listing(groups, level_text)}."
        )
    return replace(target, group=np.array([number[group] for group in named]))


def _wrong_depth(what: str, level: Level, columns: Columns, *, numeric: bool) -> str:
    if numeric and not columns:
        return f"{what} must be one number. For a figure in each group, pass by=<column>."
    found = f"the label {level_text(level)}" if level else "a number with no label"
    hint = " For targets within groups, pass by=<column>." * (len(level) > len(columns))
    return f"{what} needs targets labelled by {listing(columns)}, but has {found}.{hint}"


def _without_targets(
    what: str, present: list[Level], counts: Array, levels: tuple[Level, ...]
) -> str:
    wanted, seen = set(levels), set(present)
    stray: dict[Level, int] = {}
    for i in np.argsort(-counts, kind="stable"):
        if present[i] not in wanted:
            stray[present[i]] = stray.get(present[i], 0) + int(counts[i])

    def counted(level: Level) -> str:
        text = level_text(level) + " (NaN or None)" * (level == (None,))
        return f"{text} in {stray[level]} row{'s' * (stray[level] > 1)}"

    def loosely(level: Level) -> tuple[str, ...]:
        return tuple(str(part).strip().lower().removesuffix(".0") for part in level)

    message = f"{what} has no target for {listing(list(stray), counted)}."
    if unused := [level for level in levels if level not in seen]:
        message += f" Its targets for {listing(unused, level_text)} match no row."
    if set(map(loosely, stray)) & set(map(loosely, levels)):
        message += " Labels must match exactly: some differ in case, spaces or type (text or not)."
    return f"{message} Recode those rows, give them a target, or remove them."
