"""A point estimate with its standard error."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .._base.inputs import positive_number
from .._base.tables import Summarised, Table


@dataclass(frozen=True, repr=False)
class Estimate(Summarised):
    """A value and its standard error.

    Attributes
    ----------
    name : str
        What was estimated.
    degrees_of_freedom : float
        Of the t distribution behind `interval`. Infinite for the normal one.
    shift : float
        A correction that the value may or may not need. The interval holds in either case.

    Examples
    --------
    >>> low, high = Estimate(10.0, 2.0).interval()
    >>> round(low, 2), round(high, 2)
    (6.08, 13.92)
    """

    value: float
    se: float
    name: str = "estimate"
    degrees_of_freedom: float = math.inf
    notes: tuple[str, ...] = ()
    shift: float = 0.0

    def __float__(self) -> float:
        return float(self.value)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The two-sided confidence interval."""
        from scipy.special import stdtrit

        if positive_number(level, "level") >= 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level:g}.")
        half = float(stdtrit(self.degrees_of_freedom, (1 + level) / 2)) * self.se
        return self.value + min(self.shift, 0) - half, self.value + max(self.shift, 0) + half

    def summary(self) -> Table:
        """The value, its standard error and the 95% interval."""
        row = (self.value, self.se, *self.interval())
        return Table(self.name, ("value", "se", "95% lower", "95% upper"), (row,), self.notes)
