"""Targets in the user's terms, matched by label to the cells of the sample."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from .._base.inputs import Array
from .._model.distortions import Distortion
from ..tabular.categories import Categories, listing
from .cells import Cells, Positions, cells_of
from .entries import Columns, Level, entries, level_text
from .unmatched import UnmatchedLabels, groups_without_rows, rows_without_targets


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
    shared : bool
        Whether one table was given for several groups.
    columns : tuple
        The column that each part of a level comes from.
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
    shared: bool = False
    columns: Columns = ()

    @property
    def exact(self) -> bool:
        """Whether it must be met with no slack."""
        return self.soft is None and not self.tolerance

    @property
    def whole(self) -> float | None:
        """The figure that stands for a whole group, or None if the figures are absolute."""
        return _WHOLE.get(self.unit)

    @cached_property
    def added_up(self) -> Array:
        """What its figures add up to, in each group or overall."""
        return self.by_group(self.figures)

    @property
    def shares(self) -> Array:
        """A margin's figures as shares of their group, or of the whole."""
        return quotient(self.figures, self.added_up[0 if self.group is None else self.group])

    def by_group(self, figures: Array) -> Array:
        """Add up a figure for each level, in each group or overall."""
        if self.group is None:
            return figures.sum(keepdims=True)
        return np.bincount(self.group, figures).astype(float)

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

    def group_text(self, position: Any) -> str:
        """One level of the target for the groups' sizes, for an error."""
        return f"group {level_text(self.levels[position])} of {self.name!r}"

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

    def group_sizes(self, name: str) -> Target:
        """The target that holds each group at its size."""
        groups, group_of_cell = self.levels(self.by)
        for position, column in enumerate(self.by):
            if any(group[position] is None for group in groups):
                raise ValueError(
                    f"Column {column!r} of `by` has missing values. Give them a level of their "
                    "own, or remove those rows."
                )
        order = np.arange(len(groups))
        return Target(
            name, None, Unit.SIZE, tuple(groups), np.ones(len(groups)), group_of_cell, order
        )

    def stated_sizes(self, sizes: Target, table: Any) -> Target:
        """The same, with the counts in a table of ``population``."""
        stated = self.target(sizes.name, self.by, table, Unit.COUNT, what="population")
        if not stated.figures.any():
            raise ValueError("population is zero in every group.")
        return replace(sizes, unit=Unit.COUNT, figures=figures_by_group(stated, sizes))

    def target(
        self,
        name: str,
        key: Hashable,
        table: Any,
        unit: Unit,
        *,
        what: str,
        per_group: bool = False,
        values: Array | None = None,
    ) -> Target:
        """Match a table of targets to the cells. ``values`` is the column of a total or mean."""
        own = columns_of(key) if values is None else ()
        by = self.by if per_group else ()
        if set(by) & set(own):
            raise ValueError(
                f"{what} includes a column of `by`. Leave that column out of its name, or list "
                "the margin in `overall`."
            )
        levels, figures = entries(table, by, own, what)
        groups = self.levels(by)[0] if by else []
        shared = bool(by) and all(len(level) == len(own) for level in levels)
        if shared:
            levels = tuple(group + level for group in groups for level in levels)
            figures = np.tile(figures, len(groups))
        if wrong := [level for level in levels if len(level) != len(by + own)]:
            raise ValueError(_wrong_depth(what, wrong[0], by + own, numeric=values is not None))
        if values is None and figures.min() < 0:
            level = level_text(levels[figures.argmin()])
            raise ValueError(f"{what} has the target {figures.min():g} for {level}, below zero.")

        faults, group = [], None
        if by:
            number = {group: i for i, group in enumerate(groups)}
            group = np.array([number.get(level[: len(by)], -1) for level in levels])
            # An empty group, with no rows and only zeros, asks for nothing.
            wanted = (group < 0) & ((figures != 0) | (unit is Unit.MEAN) | (group < 0).all())
            if absent := [levels[i][: len(by)] for i in np.flatnonzero(wanted)]:
                faults.append(groups_without_rows(what, absent, groups))
            kept = np.flatnonzero(group >= 0)
            levels, figures, group = tuple(levels[i] for i in kept), figures[kept], group[kept]

        present, present_of_cell = self.levels(by + own)
        position = {level: i for i, level in enumerate(levels)}
        level_of_cell = np.array([position.get(level, -1) for level in present])[present_of_cell]
        unmatched = level_of_cell < 0
        if values is not None:
            # A group with no figure is left free.
            values = np.where(unmatched, 0.0, values[self.cells.example])
            level_of_cell[unmatched] = 0
        elif unmatched.any():
            counts = np.bincount(present_of_cell, self.cells.sums(None)).astype(int)
            rows = dict(zip(present, counts.tolist(), strict=True))
            faults.append(rows_without_targets(what, by, own, rows, levels))
        if faults:
            raise UnmatchedLabels(" ".join(faults))
        return Target(
            name, key, unit, levels, figures, level_of_cell, group, values,
            shared=shared and len(groups) > 1, columns=by + own,
        )  # fmt: skip


def quotient(above: Array, below: Array, otherwise: float = 0.0) -> Array:
    """``above / below``, but ``otherwise`` where an empty group leaves nothing to divide by."""
    return np.divide(above, below, out=np.full(len(above), otherwise), where=below > 0)


def columns_of(key: Any) -> Columns:
    """The columns that a margin's key, or ``by``, names."""
    return () if key is None else tuple(key) if isinstance(key, tuple | list) else (key,)


def figures_by_group(margin: Target, sizes: Target) -> Array:
    """The figures of a margin on the ``by`` columns, in the order of the groups."""
    figures = np.empty(len(sizes.levels))
    figures[sizes.level_of_cell] = margin.figures[margin.level_of_cell]
    unused = np.bincount(margin.level_of_cell, minlength=len(margin.levels)) == 0
    if absent := [margin.levels[i] for i in np.flatnonzero(unused & (margin.figures > 0))]:
        raise UnmatchedLabels(
            groups_without_rows(f"The size by {sizes.name!r}", absent, sizes.levels)
        )
    return figures


def _wrong_depth(what: str, level: Level, columns: Columns, *, numeric: bool) -> str:
    if numeric and not columns:
        return f"{what} must be one number. For a figure in each group, pass by=<column>."
    found = f"the label {level_text(level)}" if level else "a number with no label"
    hint = " For targets within groups, pass by=<column>." * (len(level) > len(columns))
    return f"{what} needs targets labelled by {listing(columns)}, but has {found}.{hint}"
