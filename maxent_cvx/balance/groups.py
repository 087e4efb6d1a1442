"""Which rows are treated, which are reweighted, and which population they must match."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.inputs import Array
from ..tabular.categories import listing, plain
from ..tabular.frames import Frame

CONTROL, TREATED = 0, 1
NAMES = ("control", "treated")
_REWEIGHTED = {"ATT": (CONTROL,), "ATC": (TREATED,), "ATE": (CONTROL, TREATED)}
_POPULATIONS = {"ATT": "the treated rows", "ATC": "the control rows", "ATE": "all rows"}


@dataclass(frozen=True, eq=False)
class Groups:
    """The rows, arranged with the controls first so that each group is a slice.

    Attributes
    ----------
    order : ndarray of int
        The input's position of each arranged row.
    spans : (slice, slice)
        The controls and the treated.
    base : ndarray
        The arranged base weights.
    """

    estimand: str
    order: NDArray[np.intp]
    spans: tuple[slice, slice]
    base: Array

    @classmethod
    def read(
        cls, frame: Frame, treatment: Any, treated: Any, estimand: str, base_weights: Any
    ) -> Groups:
        """Check the treatment, the estimand and the base weights."""
        if str(estimand).upper() not in _REWEIGHTED:
            raise ValueError(f"estimand must be 'ATT', 'ATC' or 'ATE', not {estimand!r}.")
        is_treated = _treated_rows(frame, treatment, treated)
        controls = np.flatnonzero(~is_treated)
        order = np.concatenate([controls, np.flatnonzero(is_treated)])
        spans = slice(0, controls.size), slice(controls.size, order.size)
        base = frame.base_weights(base_weights)[order]
        for name, span in zip(NAMES, spans, strict=True):
            if not base[span].any():
                raise ValueError(
                    f"{frame.describe(base_weights, 'Base weight')} is zero in every {name} row. "
                    "Both groups need some weight."
                )
        return cls(estimand.upper(), order, spans, base)

    @property
    def reweighted(self) -> tuple[int, ...]:
        """The groups whose weights change."""
        return _REWEIGHTED[self.estimand]

    @property
    def population(self) -> slice:
        """The rows whose moments are the targets."""
        return slice(None) if self.estimand == "ATE" else self.spans[1 - self.reweighted[0]]

    @property
    def population_name(self) -> str:
        return _POPULATIONS[self.estimand]

    @cached_property
    def shares(self) -> Array:
        """The base weights, scaled to sum to one in each group."""
        return np.concatenate([self.base[span] / self.base[span].sum() for span in self.spans])

    @cached_property
    def population_shares(self) -> Array:
        """The population's base weights, scaled to sum to one."""
        base = self.base[self.population]
        shares: Array = base / base.sum()
        return shares

    def in_input_order(self, arranged: Array) -> Array:
        """Undo the arrangement."""
        restored = np.empty_like(arranged)
        restored[self.order] = arranged
        return restored


def _treated_rows(frame: Frame, treatment: Any, treated: Any) -> NDArray[np.bool_]:
    found, what = frame.categorical(treatment, "Treatment"), frame.describe(treatment, "Treatment")
    levels = found.levels
    if len(levels) != 2:
        remedy = (
            "Both treated and control rows are needed."
            if len(levels) == 1
            else "Keep the rows of two groups, or pass a condition such as (column == level)."
        )
        raise ValueError(
            f"{what} must have two values, but has {len(levels)}: {listing(levels)}. {remedy}"
        )
    if treated is None and set(levels) != {0, 1}:
        raise ValueError(
            f"{what} holds {levels[0]!r} and {levels[1]!r}. Say which marks the treated rows with "
            "treated=..., or code it as 0 and 1."
        )
    label = 1 if treated is None else plain(treated)
    if label not in levels:
        raise ValueError(f"{what} has no value {treated!r}. Set treated to one of {levels}.")
    return np.asarray(found.codes == levels.index(label))
