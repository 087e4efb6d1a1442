"""Tell counts from shares and percentages, and settle the size of the population."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..inputs import Array
from .entries import level_text, number_text
from .overlaps import reconciled
from .targets import Target, Unit, figures_by_group

# How far printed shares may miss a total of one: what their digits explain, within these limits.
_LEAST_ROUNDING, _MOST_ROUNDING = 0.005, 0.03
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
    stated = _with_units(stated, total, sample_size, rescale)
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
    if has_totals and counted and total and _differ(counted, total) and not rescale:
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
    rounding = {t.name: _half_digit(t) / t.whole if t.whole else 0.0 for t in stated}
    return reconciled(adjusted, rounding, notes, rescale=rescale), population, notes


def _differ(first: Array | float, second: Array | float) -> Array:
    """Beyond what floating point explains. One person in a billion is a difference."""
    return np.abs(first - second) > np.minimum(1e-7 * first, 0.01) + 1e-12 * first


def _half_digit(margin: Target) -> float:
    """The most that rounding can have moved one of its figures."""
    figures = margin.figures
    digits = next((d for d in range(6) if np.allclose(figures, figures.round(d), 1e-7, 0)), 6)
    return 0.5 * 10.0**-digits


def _is_near(margin: Target, whole: float) -> bool:
    totals = margin.added_up
    rounding = len(margin.figures) / len(totals) * _half_digit(margin) / whole
    allowed = min(max(rounding, _LEAST_ROUNDING), _MOST_ROUNDING) + 1e-7
    return bool((np.abs(totals / whole - 1) <= allowed).all())


def _with_units(
    targets: list[Target], total: float | None, sample_size: float, rescale: bool
) -> list[Target]:
    units = {}
    for margin in (target for target in targets if target.values is None):
        totals = margin.added_up
        if not totals.all():
            where = " in some group" * (margin.group is not None)
            raise ValueError(f"Margin {margin.name!r} has targets that are all zero{where}.")
        if (
            total
            and not _differ(total, totals.sum())
            and (total not in (1, 100) or len(totals) > 1)
        ):
            continue
        small = total is None and sample_size <= 120 * len(totals)
        mistyped = 1 if totals.max() < 2 else 100 * (not small and (abs(totals - 100) <= 20).all())
        if _is_near(margin, 1) or (rescale and mistyped == 1):
            units[margin.name] = Unit.SHARE
        elif _is_near(margin, 100) or (rescale and mistyped):
            units[margin.name] = Unit.PERCENT
        elif mistyped and _differ(sample_size, totals.sum()):
            worst = totals[np.abs(totals - mistyped).argmax()]
            raise ValueError(
                f"Margin {margin.name!r} adds up to {number_text(worst)}"
                f"{' in one group' * (len(totals) > 1)}, which is further from {mistyped} than "
                "rounding explains. Correct it or pass rescale=True. If these are counts, pass "
                f"population={number_text(totals.sum())}."
            )
    counts = [t for t in targets if t.values is None and t.name not in units]
    if total is None and all(margin.added_up.max() <= 200 for margin in counts):
        # Whole numbers that add up to 100 are counts if the sample is small enough for that.
        for margin in (target for target in targets if units.get(target.name) is Unit.PERCENT):
            totals = margin.added_up
            whole_numbers = not (margin.figures % 1).any()
            if whole_numbers and (totals == 100).all() and sample_size <= totals.sum():
                del units[margin.name]
    return [replace(target, unit=units.get(target.name, target.unit)) for target in targets]


def _agreed(sources: list[Target], sizes: Target, rescale: bool, per_group: bool) -> Array | None:
    """The size of the population, or of each group, on which these counts must agree."""
    if not sources:
        return None
    totals = [t.added_up if per_group else t.figures.sum(keepdims=True) for t in sources]
    if not any(target.exact for target in sources):
        return np.asarray(np.mean(totals, axis=0))
    for target, other in zip(sources, totals, strict=True):
        if (differ := _differ(totals[0], other)).any() and not rescale:
            at = differ.argmax()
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
        if (differ := _differ(counted, implied.figures)).any():
            at = differ.argmax()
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
