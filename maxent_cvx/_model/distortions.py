"""Convex measures D of how far the moments miss their targets."""

from __future__ import annotations

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .._base.containers import Labels
from .._base.inputs import Array, as_floats, frozen, positive_number
from .._base.labels import Labelled
from .projections import dual_exponent, norm
from .tolerances import Ellipsoid, HuberBall, NormBall, Tolerance, least_in_box

if TYPE_CHECKING:
    import cvxpy as cp

# Past this denominator of an exponent, CVXPY warns of its many second-order cones.
QUIET_DENOMINATOR = 8
# A correlation matrix that was computed in float64 is symmetric to well within the first, and
# cannot tell an eigenvalue below the second from zero.
_ASYMMETRY, _SINGULAR = 1e-10, 1e-14


@dataclass(frozen=True)
class Conjugate:
    """The conjugate of D, in the pieces that NumPy can handle.

    It is ``y' quadratic y / 2`` where ``|y| <= cap`` and the dual norm of ``ball`` is at most
    one, and infinite elsewhere. A vector stands for a diagonal quadratic.
    """

    cap: Array | float | None = None
    quadratic: Array | None = None
    ball: Norm | None = None


class Distortion(ABC):
    """A convex function of the residual. A subclass needs only `expression`.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import maxent_cvx as mx
    >>> class Pinball(mx.Distortion):
    ...     def expression(self, r):
    ...         return cp.sum(cp.maximum(0.9 * r, -0.1 * r))
    >>> float(Pinball().value([1.0, -1.0]))
    1.0
    """

    # The setting that has a number for each row, with the labels that it came with.
    _given = Labelled(None, None)

    @abstractmethod
    def expression(self, r: cp.Expression) -> cp.Expression:
        """D(r) as a convex scalar CVXPY expression of a vector ``r``."""

    def value(self, r: Any) -> Any:
        """D(r) for a vector of numbers."""
        import cvxpy as cp

        return np.asarray(self.expression(cp.Constant(np.asarray(r, dtype=float))).value).item()

    def conjugate(self, m: int) -> Conjugate | None:
        """The NumPy form for ``m`` rows, or None if only a cone program can handle it."""
        return None

    def tolerance(self, radius: float) -> Tolerance | None:
        """The NumPy form of ``D(r) <= radius``, or None if only a cone program can handle it."""
        return None

    def for_rows(self, labels: Labels | None, what: str) -> Self:
        """The same distortion, with any labelled setting in the order of these rows."""
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class FixedDistortion(Distortion):
    """A distortion whose meaning cannot change once it is stated, as a user's function could."""

    @abstractmethod
    def least(self, low: Array, high: Array) -> Any:
        """The least D(r) over ``low <= r <= high``: the penalty on a block with bounds."""

    @abstractmethod
    def check(self, m: int, what: str) -> None:
        """Refuse a distortion that is not a convex scalar function of ``m`` residuals."""


class _Absolute(FixedDistortion):
    """A distortion that grows with each ``|r_i|``, so the nearest bound is the cheapest."""

    def least(self, low: Array, high: Array) -> Any:
        return self.value(np.clip(0, low, high))

    def check(self, m: int, what: str) -> None:
        """Any number of rows will do."""


@dataclass(frozen=True, eq=False, repr=False)
class Norm(_Absolute):
    """``D(r) = ||weights * r||_p``: (16) on equalities and (13) on inequalities.

    The penalty is exact: past a finite sigma, targets inside the hull are met.

    Parameters
    ----------
    p : float
        Any value from 1 to ``inf``.
    weights : array_like of shape (m,), optional
        A positive factor for each row, such as one over its standard deviation.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> float(mx.Norm(2).value([3, -4])), float(mx.Norm(1).dual_norm([3, -4]))
    (5.0, 4.0)
    """

    p: float = 2.0
    weights: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.p, numbers.Real):
            raise TypeError(f"Norm needs a number p (for the maximum, np.inf), not {self.p!r}.")
        if not self.p >= 1:
            raise ValueError(f"Norm needs p >= 1, not {self.p}: below 1 it is not convex.")
        object.__setattr__(self, "p", float(self.p))
        if self.weights is not None:
            keys, values = Labelled.vector(self.weights)
            weights = as_floats(values, "Norm's weights")
            if weights.ndim != 1 or not (weights > 0).all():
                raise ValueError(f"Norm's weights must be a positive vector, not {weights}.")
            object.__setattr__(self, "weights", frozen(weights))
            object.__setattr__(self, "_given", Labelled(keys, weights))

    def for_rows(self, labels: Labels | None, what: str) -> Norm:
        if self._given.keys is None:
            return self
        return replace(self, weights=self._given.ordered(labels, f"{what}: Norm's weights"))

    @property
    def row_weights(self) -> Any:
        """The weights, or 1 if there are none."""
        return 1.0 if self.weights is None else self.weights

    def expression(self, r: cp.Expression, denominator: int = 64) -> cp.Expression:
        """D(r), in second-order cones if 1/p is a fraction with at most this denominator.

        Every solver has those cones. Any other p takes power cones, which ECOS lacks.
        """
        import cvxpy as cp

        if self.weights is not None:
            r = cp.multiply(self.weights, r)
        if self.p in (1, 2, math.inf):
            return cp.norm(r, self.p)
        return cp.pnorm(r, self.p, approx=self.p == self.simplified(denominator).p)

    def simplified(self, denominator: int = 64) -> Norm:
        """The nearest norm whose 1/p is a fraction with at most this denominator."""
        inverse = Fraction(1 / self.p).limit_denominator(denominator)
        return Norm(float(1 / inverse) if inverse else math.inf, self.weights)

    def value(self, r: Any) -> Any:
        r = self._given.arranged(r, "r")
        return norm(np.asarray(r, dtype=float) * self.row_weights, self.p)

    def dual_norm(self, y: Any) -> Any:
        """``||y / weights||_d`` with ``1/p + 1/d = 1``, which sigma bounds by (15)."""
        y = self._given.arranged(y, "y")
        return norm(np.asarray(y, dtype=float) / self.row_weights, dual_exponent(self.p))

    def conjugate(self, m: int) -> Conjugate:
        return Conjugate(cap=self.row_weights) if self.p == 1 or m == 1 else Conjugate(ball=self)

    def tolerance(self, radius: float) -> Tolerance:
        return NormBall(self.p, self.row_weights, radius)

    def check(self, m: int, what: str) -> None:
        if self.weights is not None and self.weights.size != m:
            raise ValueError(
                f"{what} has {m} row(s) but its Norm has {self.weights.size} weights. "
                "Give one weight for each row."
            )

    def __repr__(self) -> str:
        return f"Norm({self.p:g}{'' if self.weights is None else ', weighted'})"


@dataclass(frozen=True, eq=False, repr=False)
class Squared(_Absolute):
    """``D(r) = r' inv(cov) r / 2``: with sigma = 1, Gaussian noise on the targets.

    Parameters
    ----------
    cov : float or array_like of shape (m,) or (m, m), optional
        A variance, one for each row, or a positive definite covariance. The default is 1.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> float(mx.Squared([1, 4]).value([1, 2]))
    1.0
    """

    cov: Any = None

    def __post_init__(self) -> None:
        keys, values = Labelled.vector_or_square(self.cov, "Squared's cov")
        cov = as_floats(1.0 if values is None else values, "Squared's cov")
        if cov.ndim > 2 or (cov.ndim == 2 and cov.shape[0] != cov.shape[1]):
            raise ValueError(f"Squared's cov must be a vector or square, not shape {cov.shape}.")
        variances = cov.diagonal() if cov.ndim == 2 else cov
        if not (variances > 0).all():
            raise ValueError(f"Squared's cov must be positive definite, but has {variances.min()}.")
        if cov.ndim == 2:
            correlation = cov / np.outer(np.sqrt(variances), np.sqrt(variances))
            if np.abs(correlation - correlation.T).max() > _ASYMMETRY:
                raise ValueError("Squared's cov must be symmetric; pass (cov + cov.T) / 2.")
            if np.linalg.eigvalsh(correlation)[0] < _SINGULAR:
                raise ValueError(
                    "Squared's cov must be positive definite. Drop redundant rows, or add a "
                    "little to its diagonal."
                )
        object.__setattr__(self, "cov", frozen(cov))
        object.__setattr__(self, "_given", Labelled(keys, cov))

    def for_rows(self, labels: Labels | None, what: str) -> Squared:
        if self._given.keys is None:
            return self
        return replace(self, cov=self._given.ordered(labels, f"{what}: Squared's cov"))

    def _whitener(self) -> Array:
        return np.linalg.inv(np.linalg.cholesky(self.cov))

    def expression(self, r: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        white = self._whitener() @ r if self.cov.ndim == 2 else cp.multiply(self.cov**-0.5, r)
        return cp.sum_squares(white) / 2

    def value(self, r: Any) -> Any:
        r = np.asarray(self._given.arranged(r, "r"), dtype=float)
        white = r @ self._whitener().T if self.cov.ndim == 2 else r / np.sqrt(self.cov)
        return (white * white).sum(axis=-1) / 2

    def least(self, low: Array, high: Array) -> Any:
        if self.cov.ndim < 2 or not (low < high).any():
            return super().least(low, high)
        spread = np.sqrt(self.cov.diagonal())
        correlation, low, high = self.cov / spread / spread[:, None], low / spread, high / spread
        x = least_in_box(correlation, low, high, np.sign(np.clip(0, low, high)))[0]
        return x @ correlation @ x / 2

    def conjugate(self, m: int) -> Conjugate:
        return Conjugate(quadratic=self.cov if self.cov.ndim else np.full(m, self.cov))

    def tolerance(self, radius: float) -> Tolerance:
        if self.cov.ndim == 2:
            return Ellipsoid(self.cov, radius)
        length = math.sqrt(2 * radius)
        return NormBall(2.0, self.cov**-0.5, length, slope=length)

    def check(self, m: int, what: str) -> None:
        if self.cov.ndim and len(self.cov) != m:
            raise ValueError(
                f"{what} has {m} row(s) but Squared's cov has shape {self.cov.shape}. "
                f"Give {m} variances or an {m} x {m} matrix."
            )

    def __repr__(self) -> str:
        return f"Squared({'cov' if self.cov.ndim else '' if self.cov == 1 else self.cov})"


@dataclass(frozen=True, eq=False, repr=False)
class Huber(_Absolute):
    """The sum of ``r**2 / 2`` where ``|r| <= delta`` and ``delta * (|r| - delta / 2)`` beyond.

    This is half of CVXPY's ``huber``, so that it agrees with `Squared` near zero.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> float(mx.Huber(1).value([1, -3]))
    3.0
    """

    delta: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", positive_number(self.delta, "Huber's delta"))

    def expression(self, r: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return cp.sum(cp.huber(r, self.delta)) / 2

    def value(self, r: Any) -> Any:
        size = np.abs(np.asarray(r, dtype=float))
        inner = np.minimum(size, self.delta)
        return (inner * (size - inner / 2)).sum(axis=-1)

    def conjugate(self, m: int) -> Conjugate:
        return Conjugate(cap=self.delta, quadratic=np.ones(m))

    def tolerance(self, radius: float) -> Tolerance:
        return HuberBall(self.delta, radius)

    def __repr__(self) -> str:
        return f"Huber({self.delta:g})"


@dataclass(frozen=True, eq=False, repr=False)
class Custom(Distortion):
    """Any convex CVXPY expression of the residual vector.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import maxent_cvx as mx
    >>> mx.Custom(lambda r: cp.sum_largest(cp.abs(r), 2)).value([1, -5, 2])
    7.0
    """

    function: Callable[[cp.Expression], cp.Expression]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Custom needs a function of the residual, not {self.function!r}.")

    def expression(self, r: cp.Expression) -> cp.Expression:
        return self.function(r)

    def __repr__(self) -> str:
        return f"Custom({getattr(self.function, '__name__', '...')})"


def checked_distortion(distortion: Any) -> Distortion:
    """Refuse anything but a distortion, and say how to make one."""
    if not isinstance(distortion, Distortion):
        raise TypeError(
            f"The distortion must be Norm(p), Squared(), Huber(delta), Custom(function) or an "
            f"instance of a Distortion subclass, not {distortion!r}."
        )
    return distortion
