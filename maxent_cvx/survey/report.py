"""The table of a raking: each level before and after, beside its target."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.inputs import Array
from ..tabular.categories import listing
from .blocks import Stated
from .calibration import Calibration
from .entries import level_text
from .targets import Unit, quotient

COLUMNS = ("variable", "level", "unit", "rows", "before", "after", "target")
# A weight within the solver's default tolerance of a bound counts as at it.
_AT_BOUND = 1e-9


def level_rows(calibration: Calibration) -> Iterator[tuple[Any, ...]]:
    """One row for each level, in the unit that its target was given in."""
    cells = calibration.plan.cells
    counts, after = cells.sums(None), cells.sums(calibration.weights)
    in_group = calibration.plan.by_group(counts)
    for block in calibration.blocks:
        target = block.target
        counted = target.unit is Unit.SIZE
        if target.values is None:
            rows = target.sums(counts)
        else:
            rows = counts.sum(keepdims=True) if target.group is None else in_group[target.group]
        figures = (
            rows.astype(int),
            _measured(calibration, block, calibration.cell_base),
            _measured(calibration, block, after),
            block.totals if counted else target.figures,
        )
        unit = str(Unit.COUNT if counted else target.unit)
        for level, *numbers in zip(target.levels, *(x.tolist() for x in figures), strict=True):
            yield (target.name, ", ".join(map(str, level)), unit, *numbers)


def notes(calibration: Calibration) -> Iterator[str]:
    """What was assumed, relaxed or forced."""
    plan, weights, base = calibration.plan, calibration.weights, calibration.base
    yield from plan.notes
    if plan.population.free:
        each = ", in all and in each group," * (len(calibration.sizes) > 1)
        yield (
            f"With no margins or population given, the weights' sum{each} is left free. The base "
            f"weights add up to {base.sum():.10g}."
        )
    elif plan.population.total is None:
        source = "number of rows" if plan.relative else "sum of the base weights"
        yield f"With no counts or population given, the weights add up to the {source}."
    if plan.population.shares is None and not plan.population.free:
        yield "No group sizes were given, so each group keeps its share of the base weights."
    for target in plan.targets:
        if target.soft is not None:
            yield f"{target.name!r} is soft: {target.soft[0]!r}, sigma {target.soft[1]:g}."
        elif target.tolerance:
            yield f"{target.name!r} may miss each target by {target.tolerance:g}."
    if calibration.earlier is not None:
        yield "The base weights are those of an earlier fit, which standard errors allow for."
    if empty := [plan.groups.levels[i] for i in np.flatnonzero(calibration.sizes == 0)]:
        yield f"Group {listing(empty, level_text)} is empty, so its weights are zero."
    if calibration.ratio_limits is not None:
        positive = np.where(base > 0, base, np.nan)
        lower, upper = (
            np.count_nonzero(np.isclose(weights, end * positive, rtol=_AT_BOUND, atol=0))
            for end in calibration.ratio_limits
        )
        yield f"With {plan.limits}, {lower} weight(s) at the lower bound and {upper} at the upper."
    if forced_by := calibration.solution.forced_by:
        zeros = np.count_nonzero((weights == 0) & (base > 0))
        yield f"The targets for {listing(forced_by)} leave {zeros} row(s) with a weight of zero."


def _measured(calibration: Calibration, block: Stated, cell_weights: Array) -> Array:
    target = block.target
    sums = target.sums(cell_weights)
    if target.unit is Unit.SIZE:
        return sums
    return quotient(sums, target.per_figure(calibration.plan.by_group(cell_weights)), np.nan)
