"""Blocks of rows ``lo <= A w <= hi``, hard or softened by a distortion."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from .._base.borrowed import Borrowed
from .._base.inputs import Array, check_finite_rows, frozen, positive_number
from .distortions import Distortion, FixedDistortion, Norm, checked_distortion


def refuse_truth_value(_: object) -> NoReturn:
    """Stop Python from dropping half of a chained comparison."""
    raise TypeError(
        "A constraint has no truth value. Python reads `a <= mean(x) <= b` as two comparisons "
        "and drops one: write mean(x).between(a, b). Give separate constraints separate names."
    )


@dataclass(frozen=True, eq=False)
class Constraint:
    """Rows ``lo <= A w <= hi``. Build it by comparing a `Moment` with a target."""

    rows: Any
    lo: Array
    hi: Array
    scalar: bool = True
    labels: tuple[Hashable, ...] | None = None
    index: Any = None
    distortion: Distortion | None = None
    sigma: float | None = None
    radius: float | None = None
    # The distortion as it stood when it was attached: a user's function may read loop variables.
    stated: FixedDistortion | None = None
    borrowed: tuple[Borrowed, ...] = ()
    # Whether the rows were given as totals, and not as means.
    total: bool = False
    # The constant in the moment, which has been taken from the bounds.
    offset: Array | float = 0.0
    # As in `Moment`, until a problem has checked it.
    cells: tuple[int, ...] = ()

    __bool__ = refuse_truth_value

    def soft(self, distortion: Distortion | None = None, sigma: float = 1.0) -> Constraint:
        """Add the penalty ``sigma * D(A w - t)`` for the best ``t`` in the bounds, as in (5).

        The default distortion is ``Norm(2)``.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> cap = (mx.mean([0, 1]) <= 0.1).soft(mx.Norm(1), sigma=1)
        >>> mx.Problem().subject_to(cap=cap).solve().weights.round(4)
        array([0.7311, 0.2689])
        """
        distortion = Norm(2) if distortion is None else checked_distortion(distortion)
        sigma = positive_number(sigma, "sigma")
        if not 1e-100 <= sigma <= 1e100:
            raise ValueError(
                f"sigma must lie between 1e-100 and 1e100, not {sigma:g}. Rescale the rows, make "
                "the constraint hard, or leave it out."
            )
        return self._with(distortion, sigma, None)

    def within(self, distortion: Distortion, radius: float) -> Constraint:
        """Require ``D(A w - t) <= radius`` for some ``t`` in the bounds.

        Examples
        --------
        >>> import maxent_cvx as mx
        >>> near = (mx.mean([0, 1]) == 0.9).within(mx.Norm(2), radius=0.1)
        >>> mx.Problem().subject_to(near=near).solve().weights.round(4)
        array([0.2, 0.8])
        """
        radius = positive_number(radius, "radius", allow_zero=True)
        return self._with(checked_distortion(distortion), None, radius)

    def hard(self) -> Constraint:
        """The same rows, to be met exactly."""
        return self._with(None, None, None)

    def _with(
        self, distortion: Distortion | None, sigma: float | None, radius: float | None
    ) -> Constraint:
        known = distortion is not None and hasattr(self.rows, "shape")
        stated = fixed(distortion, self.rows.shape[0]) if distortion and known else None
        return replace(self, distortion=distortion, sigma=sigma, radius=radius, stated=stated)

    def checked(self, name: str) -> Constraint:
        """Validate rows given as an array, and give each its own bounds."""
        what, m = f"Constraint {name!r}", self.rows.shape[0]
        lo, hi = self._one_per_row(self.lo, what), self._one_per_row(self.hi, what)
        if not ((lo <= hi) & (lo < np.inf) & (hi > -np.inf)).all():
            raise ValueError(f"{what} {_fault_in_bounds(lo, hi)}")
        if lo is not hi and (unbounded := np.isinf(lo) & np.isinf(hi)).any():
            raise ValueError(
                f"{what} has an infinite target in row {unbounded.argmax()}, which bounds "
                "nothing. Give a finite target or leave the row out."
            )
        known = next((one.sums.sum(axis=0) for one in self.borrowed if one.rows is self.rows), None)
        check_finite_rows(self.rows, what, known)
        distortion = stated = None
        if self.distortion is not None:
            distortion = self.distortion.for_rows(self.labels, what)
            stated = (distortion is self.distortion and self.stated) or fixed(distortion, m)
            stated.check(m, what)
            if self.radius == 0 and not stated.tolerance(1.0) and _flat_at_zero(stated, m):
                raise ValueError(
                    f"{what} has a radius of 0, but {distortion!r} has no slope there, so no "
                    "multiplier could hold it. Make the constraint hard, or give a positive radius."
                )
        return Constraint(
            self.rows, frozen(lo), frozen(hi), self.scalar, self.labels, self.index,
            distortion, self.sigma, self.radius, stated, self.borrowed, self.total, self.offset,
        )  # fmt: skip

    def _one_per_row(self, bound: Array, what: str) -> Array:
        m, k = self.rows.shape
        if bound.shape == (m,):
            return bound
        if bound.ndim == 0:
            return np.full(m, bound)
        hint = " The values look transposed: mean() takes one row per outcome." * (bound.size == k)
        raise ValueError(
            f"{what} has {m} moment(s) of {k} outcomes, but targets of shape {bound.shape}. "
            f"Give one number, or a vector of length {m}.{hint}"
        )

    def __repr__(self) -> str:
        kind = "hard"
        if self.distortion is not None:
            setting = f"sigma={self.sigma:g}" if self.sigma else f"radius={self.radius:g}"
            kind = f"{self.distortion!r}, {setting}"
        return f"<Constraint: {self.lo} <= mean <= {self.hi}, {kind}>"


def fixed(distortion: Distortion, m: int) -> FixedDistortion:
    """What a distortion means now, for ``m`` rows, whatever later happens to it."""
    if isinstance(distortion, FixedDistortion):
        return distortion
    from .custom.stated import StatedDistortion

    return StatedDistortion(distortion, m)


def _flat_at_zero(distortion: Distortion, m: int) -> bool:
    """Whether it leaves zero along some diagonal, but faster than linearly, as a square does."""
    steps = np.full(m, 2.0**-100), np.full(m, -(2.0**-100))
    return any(0 < distortion.value(r) < 0.49 * distortion.value(2 * r) for r in steps)


def _fault_in_bounds(lo: Array, hi: Array) -> str:
    for row, (low, high) in enumerate(zip(lo, hi, strict=True)):
        place = f" in row {row}" if lo.size > 1 else ""
        for bound, open_end in ((low, -np.inf), (high, np.inf)):
            if not np.isfinite(bound) and bound != open_end:
                return f"has the target {bound}{place}. Targets must be finite numbers."
        if low > high:
            break
    return f"has its lower bound {low:g} above its upper bound {high:g}{place}. Swap them."


@dataclass(frozen=True)
class Resolution:
    """What views turn into: blocks of linear rows by name, and what was fixed to get them.

    The rows suit the constraints named in ``tuned_to`` only at the sigma that they were given.
    """

    constraints: Mapping[str, Constraint]
    notes: tuple[str, ...] = ()
    tuned_to: frozenset[str] = frozenset()


class View(ABC):
    """A statement that becomes linear rows only once the rest of the problem is known."""

    __bool__ = refuse_truth_value

    @staticmethod
    @abstractmethod
    def resolve(views: Mapping[str, Any], problem: Any) -> Resolution:
        """Give the rows of all of a problem's views. ``problem`` holds everything else."""
