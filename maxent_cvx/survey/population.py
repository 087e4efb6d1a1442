"""Settle the size of the population and of its groups, and make the margins add up to them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base.inputs import Array
from ..tabular.categories import listing
from .entries import number_text
from .overlaps import reconciled
from .rounding import SINGLE_PRECISION, adds_up_to, count_rounding, differ, half_digit
from .targets import Target, Unit, figures_by_group, quotient
from .units import Evidence, with_units

_HOW_TO_AGREE = (
    "Correct them, pass rescale=True to treat the margins as proportions, or soften one with "
    "soft= or within=."
)


@dataclass(frozen=True, eq=False)
class Population:
    """Its total and each group's share of it. What is None follows the base weights.

    If ``free``, no size is imposed at all, and the base weights' sizes only set the scale.
    """

    total: float | None
    shares: Array | None
    free: bool

    def sizes(self, base: Array) -> Array:
        """The weight that each group must have, given its base weight."""
        shares = base / base.sum() if self.shares is None else self.shares
        return shares * (self.total or base.sum())


def settled(
    targets: Sequence[Target], units: Mapping[Hashable, Unit], evidence: Evidence, *, rescale: bool
) -> tuple[tuple[Target, ...], Population, list[str]]:
    """The targets with margins that add up exactly, the population, and notes on any change."""
    sizes, total, notes = evidence.sizes, evidence.total, list[str]()
    groups = len(sizes.levels)
    stated = with_units(targets, units, evidence)
    stated = [_shared_out(t, evidence, notes, rescale) if t.shared else t for t in stated]
    counts = [target for target in stated if target.unit is Unit.COUNT]
    counts = [target for target in counts if target.exact] or counts
    if not rescale:
        for margin in stated:
            if margin.unit in (Unit.SHARE, Unit.PERCENT) and margin.key in units:
                _check_proportions(margin, evidence)
            elif total and margin in counts:
                _check_counts(margin, evidence)

    grouped = [margin for margin in counts if margin.group is not None and groups > 1]
    each = sizes.figures if sizes.unit is Unit.COUNT else None
    if each is None and grouped:
        each = _agreed(grouped, sizes, rescale, per_group=True)
    if total is None and counts:
        overall_first = sorted(counts, key=lambda margin: margin.group is not None)
        total = float(_agreed(overall_first, sizes, rescale, per_group=False)[0])
    shares = np.ones(1) if groups == 1 else None if each is None else each / each.sum()
    for margin in stated:
        if groups > 1 and margin.values is None and margin.name == sizes.name:
            shares = _shares_from(margin, sizes, each, rescale)
    free = total is None and _leave_size_free(stated)
    population = Population(total, shares, free)

    adjusted = [
        _adding_up(target, population, evidence, notes)
        if target.values is None and (target.exact or rescale or target.unit is not Unit.COUNT)
        else target
        for target in stated
    ]
    if groups > 1 and not free and all(target.name != sizes.name for target in stated):
        adjusted.insert(0, replace(sizes, unit=Unit.SIZE, figures=np.ones(groups)))
    # Counts of a population of 100 are percentages too, and may have been rounded as such.
    wholes = {t: t.whole or (total if total == 100 else None) for t in stated if t.values is None}
    rounding = {t.name: half_digit(t) / whole if whole else 0.0 for t, whole in wholes.items()}
    return reconciled(adjusted, rounding, notes, rescale=rescale), population, notes


def _leave_size_free(targets: Sequence[Target]) -> bool:
    """Totals set the weights' scale themselves. Means alone cannot, and a margin implies a size."""
    units = {target.unit for target in targets}
    if units - {Unit.MEAN} != {Unit.TOTAL}:
        return False
    if means := [t.key for t in targets if t.unit is Unit.MEAN and t.tolerance]:
        raise ValueError(
            f"within= on the mean of {listing(means)} needs the size of the population, which "
            "totals leave free. Give population, or relax the mean with soft=."
        )
    return True


def _shared_out(target: Target, evidence: Evidence, notes: list[str], rescale: bool) -> Target:
    """One table for all groups. Its counts are each group's if the population says so."""
    if target.unit is Unit.TOTAL:
        raise ValueError(
            f"The total of {target.key!r} is one number, which may be each group's or that of all "
            f"together. Give {{group: total}}, or list {target.key!r} in `overall`."
        )
    if target.unit is not Unit.COUNT:
        return target
    groups, once = len(target.added_up), target.added_up[0]
    if total := evidence.total:
        allowed = count_rounding(target, np.full(groups, once))[0]
        if abs(total / groups - once) <= allowed:
            return target
        if rescale or abs(total - once) <= allowed:
            notes.append(f"The counts of margin {target.name!r} give the shares in each group.")
            tolerance = target.tolerance and target.tolerance / once
            return replace(target, unit=Unit.SHARE, figures=target.shares, tolerance=tolerance)
        if evidence.sizes.unit is Unit.COUNT:
            # The check against each group's size names the group that it misses.
            return target
    raise ValueError(
        f"Margin {target.name!r} is one table of counts for {groups} groups, so it needs "
        f"population={number_text(once * groups)} if each group is that large, or "
        f"population={number_text(once)} if they share it in the table's proportions. "
        "Otherwise give {group: table}, list the margin in `overall`, or pass a population with "
        "rescale=True."
    )


def _check_proportions(margin: Target, evidence: Evidence) -> None:
    assert margin.whole
    sums = margin.added_up
    if (wrong := (sums > 0) & ~adds_up_to(margin, margin.whole)).any():
        at = wrong.argmax()
        raise ValueError(
            f"Margin {margin.name!r} adds up to {number_text(sums[at])}"
            f"{evidence.in_group(margin, at)}, which is further from {margin.whole:g} than "
            "rounding explains. Correct it or its units, or pass rescale=True."
        )


def _check_counts(margin: Target, evidence: Evidence) -> None:
    """Refuse counts that miss ``population`` by more than their rounding and their tolerance."""
    by_group = margin.group is not None and evidence.sizes.unit is Unit.COUNT
    sums = margin.added_up if by_group else margin.figures.sum(keepdims=True)
    wanted = evidence.sizes.figures if by_group else np.array([evidence.total])
    slack = (margin.tolerance or 0) * len(margin.figures) / len(sums)
    if (wrong := np.abs(sums - wanted) > count_rounding(margin, wanted) + slack).any():
        at = wrong.argmax()
        where = f" in {evidence.sizes.group_text(at)}" * by_group
        raise ValueError(
            f"Margin {margin.name!r} adds up to {number_text(sums[at])}{where}, but population is "
            f"{number_text(wanted[at])}, and rounding does not explain the gap. Correct one of "
            "them, or pass rescale=True to treat the margins as proportions."
        )


def _agreed(sources: list[Target], sizes: Target, rescale: bool, *, per_group: bool) -> Array:
    """The size of the population, or of each group, on which these counts must agree."""
    totals = [t.added_up if per_group else t.figures.sum(keepdims=True) for t in sources]
    if not any(target.exact for target in sources):
        return np.asarray(np.mean(totals, axis=0))
    for target, other in zip(sources, totals, strict=True):
        if (wrong := differ(totals[0], other)).any() and not rescale:
            at = wrong.argmax()
            where = f" in {sizes.group_text(at)}" * per_group
            raise ValueError(
                f"The counts disagree{where}: margin {sources[0].name!r} adds up to "
                f"{number_text(totals[0][at])} and margin {target.name!r} to "
                f"{number_text(other[at])}. {_HOW_TO_AGREE}"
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
                f"Margin {margin.name!r} gives {sizes.group_text(at)} a size of "
                f"{number_text(implied.figures[at])}, but its own counts add up to "
                f"{number_text(counted[at])}. {_HOW_TO_AGREE}"
            )
    return shares


def _adding_up(
    margin: Target, population: Population, evidence: Evidence, notes: list[str]
) -> Target:
    totals = margin.added_up
    wanted = np.full(len(totals), margin.whole or population.total)
    if margin.group is not None:
        sizes = population.sizes(evidence.base)
        if (blank := (totals == 0) & (sizes > 0)).any():
            raise ValueError(
                f"Margin {margin.name!r} has targets that are all zero"
                f"{evidence.in_group(margin, blank.argmax())}. If that group is empty, give it a "
                "size of zero in population."
            )
        wanted = wanted if margin.whole else sizes
    factors = quotient(wanted, totals, 1.0)
    if abs(factors[at := np.abs(factors - 1).argmax()] - 1) > SINGLE_PRECISION:
        notes.append(
            f"Margin {margin.name!r} added up to {totals[at]:.10g}{evidence.in_group(margin, at)} "
            f"and was rescaled to {wanted[at]:.10g}."
        )
    factor = factors[0 if margin.group is None else margin.group]
    return replace(margin, figures=margin.figures * factor)
