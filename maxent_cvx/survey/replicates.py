"""Replicate weights: read them, as whole weights or as factors, and calibrate them together."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .._base.inputs import Array
from .._base.threads import fold
from ..errors import ConvergenceError, InfeasibleError
from ..tabular.frames import Frame
from .calibration import Calibration, recalibrated
from .targets import quotient

# Factors average 1 under every scheme, or 1/2 for half-samples that were not doubled. This range
# leaves a factor of two on each side.
_LEAST_MEAN_FACTOR, _MOST_MEAN_FACTOR = 0.25, 2.0
# The replicates of one batch hold this many weights, which is 16 MB: few enough to reuse memory.
_BATCH_ENTRIES = 2**21
# Heuristic: published replicate weights keep about five significant digits.
_PUBLISHED_ROUNDING = 1e-4


def recalibrated_all(calibration: Calibration, columns: dict[Any, Array]) -> dict[Any, Array]:
    """Calibrate each replicate: together where they share their rows, and otherwise singly."""
    names, count = list(columns), max(_BATCH_ENTRIES // len(calibration.plan.frame), 1)

    def batch(start: int) -> dict[Any, Array]:
        found = {name: columns[name] for name in names[start : start + count]}
        for stage in calibration.chain:
            found = _together(stage, found)
        return found

    raked = fold(batch, range(0, len(names), count), operator.or_)
    for name in (name for name in names if name not in raked):
        try:
            raked[name] = recalibrated(calibration, columns[name]).weights
        except (ValueError, InfeasibleError, ConvergenceError) as error:
            error.args = (f"Replicate {name!r}: {error}",)
            raise
    return {name: raked[name] for name in names}


def _together(calibration: Calibration, columns: dict[Any, Array]) -> dict[Any, Array]:
    """One stage by `Problem.solve_many`, less the replicates that must go singly or that failed."""
    plan, blocks = calibration.plan, calibration.blocks
    # Limits, a free sum and the unit of a soft total each depend on the base weights.
    if plan.limits or plan.population.free or any(block.scale != 1 for block in blocks):
        return {}
    bases = {name: plan.cells.sums(column) for name, column in columns.items()}
    sizes = {name: plan.population.sizes(plan.by_group(base)) for name, base in bases.items()}
    if not (calibration.sizes.all() and (names := [name for name in columns if sizes[name].all()])):
        return {}
    targets = {}
    for block in blocks:
        ends = [block.resized(sizes[n], calibration.sizes).bounds(sizes[n].sum()) for n in names]
        lower, upper = np.swapaxes(ends, 0, 1)
        targets[block.target.name] = (
            {"lower": lower, "upper": upper} if block.slack.any() else lower
        )
    seconds = None if np.isinf(plan.time_limit) else plan.time_limit * len(names)
    batch = calibration.problem.solve_many(
        targets, np.array([bases[name] for name in names]), errors="keep",
        start=calibration.solution, time_limit=seconds, **plan.options,
    )  # fmt: skip
    return {
        name: quotient(shares * sizes[name].sum(), bases[name]).take(plan.cells.of_row)
        * columns[name]
        for name, shares, ok in zip(names, batch.weights, batch.ok, strict=True)
        if ok
    }


def whole_weights(
    calibration: Calibration, replicates: Any, factors: bool | None
) -> dict[Any, Array]:
    """Each replicate by name, as weights to put in place of the design weights."""
    frame, design = calibration.plan.frame, calibration.design_weights
    columns = {
        name: frame.base_weights(column, "Replicate" if name is column else f"Replicate {name!r}")
        for name, column in _columns(frame, replicates).items()
    }
    if not columns:
        raise ValueError("There are no replicates to rake.")
    if design is None:
        return columns
    if factors is None and not _same_either_way(calibration, design):
        _check_not_factors(sum(columns.values(), np.zeros(len(frame))) / len(columns), design)
    return {name: column * design for name, column in columns.items()} if factors else columns


def _columns(frame: Frame, replicates: Any) -> dict[Any, Any]:
    if hasattr(replicates, "columns") or hasattr(replicates, "items"):
        other = Frame(replicates)
        if len(other) == len(frame):
            frame.check_rows(other.index, "The frame of replicates")
        return {name: np.asarray(other.numeric(name, "Replicate")) for name in other.columns}
    if np.ndim(replicates) == 1 and {type(name) for name in replicates} == {str}:
        return {name: name for name in replicates}
    if np.ndim(replicates) != 2 or len(replicates) != len(frame):
        raise ValueError(
            f"Replicates must be a list of names, a frame, or an array with {len(frame)} "
            f"rows and a column for each, not of shape {np.shape(replicates)}."
        )
    return {f"replicate_{i}": column for i, column in enumerate(np.transpose(replicates))}


def _same_either_way(calibration: Calibration, design: Array) -> bool:
    """Equal design weights only scale the factors, and a known population undoes that."""
    plan = calibration.chain[0].plan
    scale_free = plan.population.total is not None and "ratio_bounds" not in plan.limits.bounds
    return bool(design.min() == design.max() and (scale_free or design[0] == 1))


def _check_not_factors(row_means: Array, design: Array) -> None:
    # The whole weights of a jackknife, or of balanced half-samples, average to the design weights.
    if np.allclose(row_means, design, rtol=_PUBLISHED_ROUNDING, atol=0):
        return
    if _LEAST_MEAN_FACTOR <= (mean := row_means.mean()) <= _MOST_MEAN_FACTOR:
        raise ValueError(
            f"The replicates average {mean:.3g}, so they may be factors to multiply the base "
            f"weights by, which average {design.mean():.3g}. Pass factors=True if they are, or "
            "factors=False if they are whole weights."
        )
