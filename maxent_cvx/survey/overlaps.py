"""Margins that share a column must imply the same shares for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .cells import Positions
from .entries import Level, level_text
from .targets import Target, columns_of, quotient

# A choice: one point is the most that rounding to whole percentages puts between two figures.
_MOST_ROUNDING = 0.01
# Enough for figures held as float32.
_NOISE = 2e-7
# Proportional fitting stops at a change of a few roundings, or at a heuristic limit on its sweeps.
_CONVERGED, _MOST_SWEEPS = 1e-15, 200
# Heuristic: float64 sums of shares that differ by less than this are equal.
_SUM_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class _Overlap:
    """Two margins, the levels of their shared columns, and where each of their figures counts."""

    margins: tuple[Target, Target]
    levels: list[Level]
    positions: list[Positions]

    def sums(self, side: int, figures: Array | None = None) -> Array:
        return np.bincount(self.positions[side], figures, len(self.levels)).astype(float)

    def shares(self, side: int) -> Array:
        return self.sums(side, self.margins[side].shares)


def reconciled(
    targets: Sequence[Target], rounding: Mapping[str, float], notes: list[str], *, rescale: bool
) -> tuple[Target, ...]:
    """Adjust each margin to agree with coarser and earlier ones, if rounding explains the gap.

    ``rounding`` is how far each margin's figures may have been rounded, as a share.
    """
    margins = sorted(_exact_margins(targets), key=lambda margin: len(columns_of(margin.key)))
    for j, margin in enumerate(margins):
        overlaps = [o for earlier in margins[:j] for o in _overlap(earlier, margin)]
        overlaps = [o for o in overlaps if _can_agree(o, rounding, rescale)]
        if not overlaps:
            continue
        shares, wanted = margin.shares, [overlap.shares(0) for overlap in overlaps]
        for _ in range(_MOST_SWEEPS):
            deadline.check()
            before = shares
            for overlap, goal in zip(overlaps, wanted, strict=True):
                factors = quotient(goal, overlap.sums(1, shares), 1.0)
                shares = shares * factors[overlap.positions[1]]
            if np.allclose(shares, before, rtol=_CONVERGED, atol=0):
                break
        factors = quotient(shares, margin.shares, 1.0)
        margins[j] = replace(margin, figures=margin.figures * factors)
        if (change := np.abs(factors - 1).max()) > _NOISE:
            others = " and ".join(repr(overlap.margins[0].name) for overlap in overlaps)
            notes.append(
                f"Margin {margin.name!r} was rescaled to agree with {others}, which changed a "
                f"target by at most {100 * change:.2g}%."
            )
    adjusted = {margin.name: margin for margin in margins}
    return tuple(adjusted.get(target.name, target) for target in targets)


def disagreement(targets: Sequence[Target]) -> str | None:
    """Words for the first two margins that imply different figures for one level."""
    for first, second in combinations(_exact_margins(targets), 2):
        for overlap in _overlap(first, second):
            gaps = np.abs(overlap.shares(0) - overlap.shares(1))
            if gaps.max() > _SUM_ROUNDING:
                at = gaps.argmax()
                one, other = overlap.sums(0, first.figures), overlap.sums(1, second.figures)
                return (
                    f"Margins {first.name!r} and {second.name!r} disagree about "
                    f"{level_text(overlap.levels[at])}: a {first.unit} of {one[at]:.10g} against "
                    f"a {second.unit} of {other[at]:.10g}. Correct them, pass rescale=True to "
                    "make them agree, or relax one with within= or soft=."
                )
    return None


def _exact_margins(targets: Sequence[Target]) -> list[Target]:
    return [target for target in targets if target.values is None and target.exact]


def _overlap(first: Target, second: Target) -> Iterator[_Overlap]:
    shared = [name for name in columns_of(first.key) if name in columns_of(second.key)]
    if not shared or (first.group is None) != (second.group is None):
        return
    number: dict[Level, int] = {}
    positions = []
    for margin in (first, second):
        own = columns_of(margin.key)
        by = len(margin.levels[0]) - len(own)
        kept = [*range(by), *(by + own.index(name) for name in shared)]
        parts = (tuple(level[i] for i in kept) for level in margin.levels)
        positions.append(np.array([number.setdefault(part, len(number)) for part in parts]))
    yield _Overlap((first, second), list(number), positions)


def _can_agree(overlap: _Overlap, rounding: Mapping[str, float], rescale: bool) -> bool:
    first, second = overlap.shares(0), overlap.shares(1)
    explained = sum(overlap.sums(i) * rounding[m.name] for i, m in enumerate(overlap.margins))
    allowed = np.inf if rescale else np.minimum(explained, _MOST_ROUNDING) + _NOISE * first
    return bool(((np.abs(first - second) <= allowed) & ((first > 0) == (second > 0))).all())
