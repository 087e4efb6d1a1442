"""Statistics that are not plain expectations, and the views made by comparing them."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from .._base.inputs import Array
from .._model.blocks import target_text
from .._model.comparisons import Comparable
from .._model.constraints import Constraint, Resolution, View
from .._model.distortions import Distortion
from .._model.moments import Moment
from .resolution import resolved
from .row_builder import RowBuilder, Stage
from .variables import Variables


@dataclass(frozen=True, eq=False, repr=False)
class Statistic(Comparable["StatisticView"]):
    """A figure of the posterior. Compare it by ``==``, ``<=``, ``>=`` or `between`."""

    x: Variables

    # The values that it can take.
    limits = (-np.inf, np.inf)

    @property
    def word(self) -> str:
        """What it is called."""
        return type(self).__name__.lower()

    @abstractmethod
    def add_rows(self, stage: Stage, builder: RowBuilder) -> None:
        """Write the rows of one column that belong to this stage."""

    def caps_quantile(self, hi: Array) -> bool:
        """Whether a view with this upper bound puts a cap on a quantile."""
        return False

    def between(self, lower: Any, upper: Any) -> StatisticView:
        """Keep it in ``[lower, upper]``. An infinite end leaves that side open."""
        what = f"The target of {self.word}"
        if isinstance(lower, Statistic | Moment) or isinstance(upper, Statistic | Moment):
            raise TypeError(f"{what} must be a number: such a comparison is not convex.")
        lo, hi = (self.x.each(end, what, finite=False) for end in (lower, upper))
        least, most = self.limits
        for low, high in zip(lo.tolist(), hi.tolist(), strict=True):
            ends = [end for end, free in ((low, -np.inf), (high, np.inf)) if end != free]
            if not ends or not all(map(math.isfinite, ends)):
                raise ValueError(f"{what} must be a finite number, not {(ends or [high])[0]}.")
            if min(ends) < least or max(ends) > most:
                raise ValueError(
                    f"{what} is {target_text(low, high)}, but it must lie in [{least:g}, {most:g}]."
                )
            if low > high:
                raise ValueError(f"{what} has its lower bound {low:g} above {high:g}. Swap them.")
        return StatisticView(self, lo, hi)

    def __lt__(self, target: Any) -> NoReturn:
        raise TypeError(f"A view on {self.word} takes ==, <=, >= or .between(lower, upper).")

    __gt__ = __lt__
    __ne__ = __lt__

    def __mul__(self, other: Any) -> NoReturn:
        raise TypeError(
            f"A view on {self.word} takes no arithmetic. Rescale the values or the target instead."
        )

    __rmul__ = __truediv__ = __add__ = __radd__ = __sub__ = __rsub__ = __mul__

    def __repr__(self) -> str:
        return self.word


@dataclass(frozen=True, eq=False, repr=False)
class StatisticView(View):
    """``lo <= statistic <= hi``, to pass to `Problem.subject_to`."""

    statistic: Statistic
    lo: Array
    hi: Array
    distortion: Distortion | None = None
    sigma: float | None = None
    radius: float | None = None

    def soft(self, distortion: Distortion | None = None, sigma: float = 1.0) -> StatisticView:
        """Penalise missing the target, as `Constraint.soft`. What the view fixes stays exact."""
        return self._as_soft_as(self._stand_in().soft(distortion, sigma))

    def within(self, distortion: Distortion, radius: float) -> StatisticView:
        """Allow a miss of this size, as `Constraint.within`."""
        return self._as_soft_as(self._stand_in().within(distortion, radius))

    def hard(self) -> StatisticView:
        """The same view, to be met exactly."""
        return self._as_soft_as(self._stand_in())

    def _stand_in(self) -> Constraint:
        """A constraint on the same columns, to check a distortion and its settings against."""
        x = self.statistic.x
        return Constraint(x.rows, self.lo, self.hi, x.scalar, None if x.scalar else x.labels)

    def _as_soft_as(self, model: Constraint) -> StatisticView:
        distortion = model.stated
        if distortion is not None:
            distortion = distortion.for_rows(model.labels, f"The view on {self.statistic.word}")
        return replace(self, distortion=distortion, sigma=model.sigma, radius=model.radius)

    @staticmethod
    def resolve(views: Mapping[str, Any], problem: Any) -> Resolution:
        return resolved(views, problem)

    def __repr__(self) -> str:
        targets = ", ".join(dict.fromkeys(map(target_text, self.lo, self.hi)))
        softness = ""
        if self.distortion is not None:
            setting = f"sigma {self.sigma:g}" if self.sigma else f"radius {self.radius:g}"
            softness = f" ({self.distortion!r}, {setting})"
        return f"{self.statistic!r} {targets}{softness}"
