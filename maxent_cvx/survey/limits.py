"""Bounds on the weights, turned into limits on each row's ratio to its base weight."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.inputs import Array
from .._model.priors import Bounds, checked_bounds
from ..tabular.frames import Frame, is_name

# Heuristic: bounds that cross by a few hundred roundings, after division, are equal.
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Limits:
    """The user's ``ratio_bounds`` and ``weight_bounds``, by name, for those given."""

    bounds: Mapping[str, Bounds]

    @classmethod
    def read(cls, frame: Frame, **given: Any) -> Limits:
        """Check pairs whose ends are each None, a number, a column's name or a vector."""
        bounds = {}
        for name, pair in given.items():
            if isinstance(pair, tuple | list):
                role = f"An end of {name}"
                pair = [
                    end if is_name(end) and not isinstance(end, str) else frame.column(end, role)
                    for end in pair
                ]
            if (checked := checked_bounds(pair, name)) is not None:
                bounds[name] = checked
        return cls(bounds)

    def __bool__(self) -> bool:
        return bool(self.bounds)

    def __str__(self) -> str:
        def end_text(end: Array) -> str:
            return "per row" if end.ndim else f"{end:g}"

        return " and ".join(
            f"{name}=({end_text(lower)}, {end_text(upper)})"
            for name, (lower, upper) in self.bounds.items()
        )

    def on_ratios(self, base: Array, frame: Frame, reference: Array | None = None) -> Bounds:
        """The least and greatest ``w / base``. Rows with no base weight stay at zero.

        With ``reference``, the user's ``ratio_bounds`` are on ``w / (base * reference)``.
        """
        lower, upper = self.bounds.get("ratio_bounds", (np.zeros(()), np.array(np.inf)))
        if reference is not None:
            lower, upper = lower * reference, upper * reference
        if "weight_bounds" in self.bounds:
            divisor = base[0] if base.min() == base.max() else np.where(base > 0, base, np.inf)
            least, most = self.bounds["weight_bounds"]
            lower = np.maximum(lower, least / divisor)
            with np.errstate(invalid="ignore"):
                upper = np.fmin(upper, most / divisor)
        if (crossed := (lower > upper * (1 + _ROUNDING)) & (base > 0)).any():
            raise ValueError(
                f"No weight meets both {self} for {crossed.sum()} row(s), the first "
                f"{frame.place(crossed.argmax())} with the base weight "
                f"{base[crossed.argmax()]:g}. Widen the bounds."
            )
        return np.minimum(lower, upper), upper

    def without_overshoot(self, weights: Array, base: Array) -> Array:
        """Remove the last-digit excess that scaling leaves on a weight at its bound."""
        if "weight_bounds" not in self.bounds:
            return weights
        return np.where(base > 0, np.clip(weights, *self.bounds["weight_bounds"]), 0.0)
