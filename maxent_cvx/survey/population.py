"""Settle the size of the population and of its groups, and make the margins add up to them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..inputs import Array
from .entries import level_text, number_text
from .overlaps import reconciled
from .targets import Target, Unit, figures_by_group
from .units import differ, half_digit, with_units

_HOW_TO_AGREE = (
    "Correct them, pass rescale=True to treat the margins as proportions, or soften one with "
    "soft= or within=."
)


@dataclass(frozen=True, eq=False)
class Population:
    """Its total and each group's share of it. What is None follows the base weights."""

    total: float | None
    shares: Array | None

    def sizes(self, base: Array) -> Array:
        """The weight that each group must have, given its base weight."""
        shares = base / base.sum() if self.shares is None else self.shares
        return shares * (self.total or base.sum())


def settled(
    targets: Sequence[Target], total: float | None, sample_size: float, *, rescale: bool
) -> tuple[tuple[Target, ...], Population, list[str]]:
    """The targets with margins that add up exactly, the population, and notes on any change.

    The first target is the one for the groups' sizes. ``sample_size`` is the least that the
    population could plausibly be.
    """
    sizes, *stated = targets
    groups, notes = len(sizes.levels), list[str]()
    stated = with_units(stated, total, sample_size, notes, rescale=rescale)
    counts = [target for target in stated if target.unit is Unit.COUNT]
    counts = [target for target in counts if target.exact] or counts

    sources = [sizes] * (sizes.unit is Unit.COUNT) + counts
    each = _agreed([t for t in sources if t.group is not None], sizes, rescale, True)
    whole = _agreed([t for t in sources if t.group is None] + sources, sizes, rescale, False)
    shares = np.ones(1) if groups == 1 else None if each is None else each / each.sum()
    for margin in stated:
        if groups > 1 and margin.values is None and margin.name == sizes.name:
            shares = _shares_from(margin, sizes, each, rescale)
    counted = None if whole is None else float(whole[0])
    has_totals = any(target.unit is Unit.TOTAL for target in stated)
    if has_totals and counted and total and differ(counted, total) and not rescale:
        raise ValueError(
            f"The counts add up to {number_text(counted)}, but population={number_text(total)}, "
            "so the scale of the totals is unclear. Leave out population, or pass rescale=True "
            "to scale the counts and not the totals."
        )
    population = Population(total or counted, shares)
    if shares is not None and not shares.all():
        empty = level_text(sizes.levels[shares.argmin()])
        raise ValueError(f"Group {empty} has a size of zero. Remove its rows and its targets.")

    adjusted = []
    for target in stated:
        if target.unit is Unit.COUNT and not (target.exact or rescale):
            assert counted
            target = replace(target, figures=target.figures * ((total or counted) / counted))
        elif target.values is None:
            target = _adding_up(target, population, notes)
        adjusted.append(target)
    if groups > 1 and all(target.name != sizes.name for target in stated):
        adjusted.insert(0, replace(sizes, unit=Unit.SIZE, figures=np.ones(groups)))
    rounding = {t.name: half_digit(t) / t.whole if t.whole else 0.0 for t in stated}
    return reconciled(adjusted, rounding, notes, rescale=rescale), population, notes


def _agreed(sources: list[Target], sizes: Target, rescale: bool, per_group: bool) -> Array | None:
    """The size of the population, or of each group, on which these counts must agree."""
    if not sources:
        return None
    totals = [t.added_up if per_group else t.figures.sum(keepdims=True) for t in sources]
    if not any(target.exact for target in sources):
        return np.asarray(np.mean(totals, axis=0))
    for target, other in zip(sources, totals, strict=True):
        if (wrong := differ(totals[0], other)).any() and not rescale:
            at = wrong.argmax()
            first = "population" if sources[0] is sizes else f"margin {sources[0].name!r}"
            where = f" in group {level_text(sizes.levels[at])}" * (per_group and len(other) > 1)
            raise ValueError(
                f"The counts disagree{where}: {first} adds up to {number_text(totals[0][at])} and "
                f"margin {target.name!r} to {number_text(other[at])}. {_HOW_TO_AGREE}"
            )
    return totals[0]


def _shares_from(margin: Target, sizes: Target, counted: Array | None, rescale: bool) -> Array:
    if not margin.exact:
        raise ValueError(
            f"Margin {margin.name!r} sets the size of each group, so it must be exact. To soften "
            "it, drop `by` and cross the other margins with it."
        )
    shares = figures_by_group(margin, sizes) / margin.figures.sum()
    if counted is not None and not rescale:
        implied = replace(sizes, figures=shares * counted.sum())
        if (wrong := differ(counted, implied.figures)).any():
            at = wrong.argmax()
            raise ValueError(
                f"Margin {margin.name!r} gives group {level_text(sizes.levels[at])} a size of "
                f"{number_text(implied.figures[at])}, but its own counts add up to "
                f"{number_text(counted[at])}. {_HOW_TO_AGREE}"
            )
    return shares


def _adding_up(margin: Target, population: Population, notes: list[str]) -> Target:
    totals = margin.added_up
    wanted = np.full(len(totals), margin.whole or population.total)
    if margin.whole is None and margin.group is not None and population.shares is not None:
        wanted = wanted * population.shares
    at = np.abs(totals / wanted - 1).argmax()
    if abs(totals[at] / wanted[at] - 1) > 1e-7:
        notes.append(
            f"Margin {margin.name!r} added up to {totals[at]:.10g}"
            f"{' in one group' * (len(totals) > 1)} and was rescaled to {wanted[at]:.10g}."
        )
    factors = (wanted / totals)[0 if margin.group is None else margin.group]
    return replace(margin, figures=margin.figures * factors)
