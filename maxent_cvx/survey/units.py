"""Settle whether each margin holds counts, shares or percentages, or ask for ``units``."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.inputs import Array
from ..tabular.categories import listing
from .entries import number_text
from .rounding import adds_up_to, differ
from .targets import Target, Unit, columns_of, figures_by_group

_UNITS = {"counts": Unit.COUNT, "shares": Unit.SHARE, "percent": Unit.PERCENT}
_OF_WHOLE = {1: Unit.SHARE, 100: Unit.PERCENT}
_SAY_WHICH = "Say which with units='counts', 'shares' or 'percent', or a dict of these by margin."


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a call says, beside its margins, about the size of the population.

    Attributes
    ----------
    sizes : Target
        The groups. Its unit is COUNT if ``population`` gave their sizes.
    total : float or None
        The sum of ``population``.
    base : ndarray
        Each group's base weight, or without base weights its number of rows.
    """

    sizes: Target
    total: float | None
    base: Array
    rows: int

    def in_group(self, margin: Target, position: Any) -> str:
        """Words for the group that one of a margin's sums belongs to, if there are several."""
        if margin.group is None or margin.shared or len(self.base) == 1:
            return ""
        return f" in {self.sizes.group_text(position)}"


def declared_units(units: Any, margins: Sequence[Hashable]) -> dict[Hashable, Unit]:
    """The ``units`` argument, as a unit for each margin that it covers."""
    if units is None:
        return {}
    words = dict(units.items()) if hasattr(units, "items") else dict.fromkeys(margins, units)
    if unknown := [key for key in words if key not in margins]:
        raise ValueError(f"units names {listing(unknown)}, but the margins are {listing(margins)}.")
    for word in words.values():
        if not isinstance(word, str) or word not in _UNITS:
            raise ValueError(
                f"units must be 'counts', 'shares' or 'percent', or a dict of these by margin, "
                f"not {word!r}."
            )
    return {key: _UNITS[word] for key, word in words.items()}


def with_units(
    targets: Sequence[Target], declared: Mapping[Hashable, Unit], evidence: Evidence
) -> list[Target]:
    """The targets, with each margin in its declared unit or else in its only possible one."""
    margins = [target for target in targets if target.values is None]
    if blank := [margin.name for margin in margins if not margin.figures.any()]:
        raise ValueError(f"Margin {listing(blank)} has targets that are all zero.")
    clear = {m: unit for m in margins if (unit := declared.get(m.key) or _unit_on_its_own(m))}
    counts = [margin for margin, unit in clear.items() if unit is Unit.COUNT]
    anchored = bool(evidence.total or counts) or Unit.SHARE in clear.values()
    units = {m: clear.get(m) or _unit_in_context(m, counts, anchored, evidence) for m in margins}
    if evidence.total is None and Unit.COUNT not in declared.values():
        for margin in counts:
            _check_count_of_population(margin, units, evidence.rows)
    return [replace(target, unit=units.get(target, target.unit)) for target in targets]


def _unit_on_its_own(margin: Target) -> Unit | None:
    """The unit that its sums show, or None if that depends on the rest of the call."""
    filled = margin.added_up > 0
    ones = adds_up_to(margin, 1)[filled]
    if (ones & (margin.by_group(margin.figures % 1)[filled] > 0)).any():
        return Unit.SHARE if ones.all() else None
    hundreds = adds_up_to(margin, 100)[filled]
    # Among many groups of counts, a few may well add up to 1 or 100.
    return None if max(ones.mean(), hundreds.mean()) > 0.5 else Unit.COUNT


def _unit_in_context(
    margin: Target, counts: Sequence[Target], anchored: bool, evidence: Evidence
) -> Unit:
    """``anchored`` is whether a population, counts or shares are given beside the margin."""
    sums, filled = margin.added_up, margin.added_up > 0
    total = evidence.total or (counts[0].figures.sum() if counts else None)
    is_total = total is not None and not differ(total, sums.sum())
    sizes = _group_sizes(counts, evidence) if len(sums) > 1 else None
    whole = max(_OF_WHOLE, key=lambda whole: adds_up_to(margin, whole).sum())
    astray = filled & ~adds_up_to(margin, whole)
    if sizes is not None:
        if not differ(sizes, sums).any():
            return Unit.COUNT
    elif is_total and (len(sums) == 1 or astray.any()):
        return Unit.COUNT
    if astray.any():
        at = astray.argmax()
        raise ValueError(
            f"Margin {margin.name!r} adds up to about {whole} in {(filled & ~astray).sum()} "
            f"group(s), but to {number_text(sums[at])}{evidence.in_group(margin, at)}. It has one "
            f"unit in all groups, so this is a slip or they are all counts. {_SAY_WHICH}"
        )
    if anchored and (sizes is not None or not is_total):
        return _OF_WHOLE[whole]
    # As proportions, it would leave the groups' sizes to the base weights.
    base = evidence.base if len(sums) > 1 else evidence.base.sum(keepdims=True)
    if differ(sums, base * (total / base.sum() if total else 1)).any():
        raise ValueError(
            f"Margin {margin.name!r} adds up to {number_text(sums.max())}"
            f"{', or about that, in each group' * (len(sums) > 1)}, so it may hold counts or "
            f"{'percentages' if whole == 100 else 'shares'}, which give different weights. "
            f"{_SAY_WHICH}"
        )
    return _OF_WHOLE[whole] if margin.shared else Unit.COUNT


def _group_sizes(counts: Sequence[Target], evidence: Evidence) -> Array | None:
    sizes = evidence.sizes
    if sizes.unit is Unit.COUNT:
        return sizes.figures
    for margin in counts:
        if margin.group is not None:
            return margin.added_up
        if margin.name == sizes.name:
            return figures_by_group(margin, sizes)
    return None


def _check_count_of_population(margin: Target, units: Mapping[Target, Unit], rows: int) -> None:
    """Counts that come to less than the sample need confirming, if they could be proportions."""
    total = margin.figures.sum()
    if total >= rows or margin.shared:
        return
    opening = f"Margin {margin.name!r} adds up to {number_text(total)}, less than the {rows} rows"
    for other, unit in units.items():
        if unit is not Unit.COUNT:
            raise ValueError(
                f"{opening}, while margin {other.name!r} holds proportions that add up to "
                f"{number_text(other.added_up.max())}. Correct it if that is a slip; otherwise it "
                f"may hold counts, or proportions to take with rescale=True. {_SAY_WHICH}"
            )
    columns = columns_of(margin.key)
    for position, column in enumerate(columns if len(columns) > 1 else (), -len(columns)):
        number: dict[Hashable, int] = {}
        parts = [number.setdefault(level[position], len(number)) for level in margin.levels]
        for whole in _OF_WHOLE:
            if adds_up_to(replace(margin, group=np.array(parts)), whole).all():
                raise ValueError(
                    f"{opening}, and to {whole} within each level of {column!r}. For proportions "
                    f"within those levels, pass by={column!r} and leave that column out of the "
                    "margin's name. For counts, pass units='counts'."
                )
