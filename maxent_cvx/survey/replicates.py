"""Read replicates, which may be whole weights or factors on the design weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.inputs import Array
from ..tabular.frames import Frame
from .calibration import Calibration

# Factors average 1 under every scheme, or 1/2 for half-samples that were not doubled. This range
# leaves a factor of two on each side.
_LEAST_MEAN_FACTOR, _MOST_MEAN_FACTOR = 0.25, 2.0
# Heuristic: published replicate weights keep about five significant digits.
_PUBLISHED_ROUNDING = 1e-4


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
