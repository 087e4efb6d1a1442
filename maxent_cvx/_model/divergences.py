"""Measures of distance from the prior, ``sum(q * phi(w / q))``, each given by its function phi."""

from __future__ import annotations

import copy
import math
import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.inputs import Array
from .distortions import QUIET_DENOMINATOR

if TYPE_CHECKING:
    import cvxpy as cp

# A subclass is tested at these slopes, wherever they give a ratio this far inside its domain.
_SLOPES = np.sort(np.outer([-1, 1], np.geomspace(1e-3, 30, 40)), axis=None)
_INSIDE = 1e-3
# The step of a central difference, about the cube root of eps, and the error that it may leave.
_STEP, _AGREEMENT = 1e-5, 1e-5
# Chords of these lengths from an end of the domain differ by a third if the slope there is
# logarithmic, and by far less than the last figure if it is finite.
_END_STEPS, _SAME_SLOPE = (1e-6, 1e-9), 1e-2


class Divergence(ABC):
    """A strictly convex function phi of the ratio ``t = w / q``, with its least value 0 at 1.

    The solution has ``t = ratio(s)`` for ``s = -(zeta + A'y)``. A subclass defines the five
    methods below, of which the first four act on each entry of an array.

    Attributes
    ----------
    lower, upper : float
        The ends of phi's domain. Ratios are clipped to them.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> problem = mx.Problem(divergence=mx.ChiSquared())
    >>> problem.subject_to(m=mx.mean([0, 1, 2]) == 1.5).solve().weights.round(4)
    array([0.0833, 0.3333, 0.5833])
    """

    lower: float = 0.0
    upper: float = math.inf
    # Whether the ratio is exp(s), so that weights can be found from logarithms.
    exponential = False

    @abstractmethod
    def value(self, t: Array) -> Array:
        """``phi(t)``."""

    @abstractmethod
    def conjugate(self, s: Array) -> Array:
        """``phi*(s)``, the greatest ``s * t - phi(t)``."""

    @abstractmethod
    def ratio(self, s: Array) -> Array:
        """The derivative of phi*, which is the t that attains it. Past a pole it is inf."""

    @abstractmethod
    def curvature(self, s: Array) -> Array:
        """The second derivative of phi*."""

    @abstractmethod
    def expression(self, w: cp.Expression, q: Array) -> cp.Expression:
        """``sum(q * phi(w / q))`` as a convex CVXPY expression, for a positive vector q."""

    @property
    def _steep(self) -> tuple[bool, bool]:
        """Whether phi's slope is infinite at each end of its domain, so that no y reaches it."""
        ends = np.array([self.lower, self.upper])
        steps = np.outer(_END_STEPS, np.where(np.isfinite(ends), 1 - ends, np.nan))
        with np.errstate(all="ignore"):
            slopes = (self.value((ends + steps).ravel()).reshape(2, 2) - self.value(ends)) / steps
        low, high = ~np.isclose(slopes[0], slopes[1], rtol=_SAME_SLOPE, atol=0)
        return bool(low), bool(high)

    def _checked(self) -> Divergence:
        """A private copy, once its methods are found to describe one function."""
        with np.errstate(all="ignore"):
            fault = _inconsistency(self)
        if fault:
            raise ValueError(f"{self!r} is not consistent: {fault}. No answer could be certified.")
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _BuiltIn(Divergence):
    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            raise TypeError("A built-in divergence cannot be subclassed. Subclass mx.Divergence.")

    def _checked(self) -> Divergence:
        return self


@dataclass(frozen=True, repr=False)
class KL(_BuiltIn):
    """Relative entropy, or the Kullback-Leibler divergence: ``phi = t log t - t + 1``."""

    exponential = True

    def value(self, t: Array) -> Array:
        return _entropy_terms(t, 1.0)

    def conjugate(self, s: Array) -> Array:
        return np.expm1(s)

    def ratio(self, s: Array) -> Array:
        return np.exp(s)

    def curvature(self, s: Array) -> Array:
        return np.exp(s)

    def expression(self, w: cp.Expression, q: Array) -> cp.Expression:
        import cvxpy as cp

        return cp.sum(cp.kl_div(w, q))


@dataclass(frozen=True, repr=False)
class ChiSquared(_BuiltIn):
    """``phi = (t - 1)**2 / 2``, whose ratios are linear in the rows until they reach zero.

    Parameters
    ----------
    signed : bool
        Whether weights may be negative, as those of the regression (GREG) estimator may.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> problem = mx.Problem(divergence=mx.ChiSquared(signed=True))
    >>> problem.subject_to(m=mx.mean([0, 1]) == 1.5).solve().weights.round(4)
    array([-0.5,  1.5])
    """

    signed: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.signed, bool | np.bool_):
            raise TypeError(f"ChiSquared's signed must be True or False, not {self.signed!r}.")
        object.__setattr__(self, "lower", -math.inf if self.signed else 0.0)

    def value(self, t: Array) -> Array:
        return np.where(np.less(t, self.lower), np.inf, np.subtract(t, 1) ** 2 / 2)

    def conjugate(self, s: Array) -> Array:
        s = np.maximum(s, self.lower - 1)
        return np.asarray(s * (1 + s / 2))

    def ratio(self, s: Array) -> Array:
        return np.maximum(np.add(1.0, s), self.lower)

    def curvature(self, s: Array) -> Array:
        return np.greater(s, self.lower - 1) * 1.0

    def expression(self, w: cp.Expression, q: Array) -> cp.Expression:
        import cvxpy as cp

        return cp.sum_squares(cp.multiply(q**-0.5, w - q)) / 2

    def __repr__(self) -> str:
        return f"ChiSquared({'signed=True' * bool(self.signed)})"


class Logit(_BuiltIn):
    """Deville and Särndal's logit distance, which keeps every ratio between two limits.

    With L and U the limits and ``a = (U - L) / ((1 - L) (U - 1))``,
    ``phi = ((t - L) log((t - L) / (1 - L)) + (U - t) log((U - t) / (U - 1))) / a``.

    Parameters
    ----------
    lower : float
        The least ``w / q``, which is below one.
    upper : float
        The greatest ``w / q``, which is above one.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> mx.Logit(0.5, 2).ratio([-50, 0, 50]).round(4)
    array([0.5, 1. , 2. ])
    """

    def __init__(self, lower: float, upper: float) -> None:
        self.lower, self.upper = _real(lower, "Logit's lower"), _real(upper, "Logit's upper")
        if not self.lower < 1 < self.upper:
            raise ValueError(f"Logit needs lower < 1 < upper, not ({lower:g}, {upper:g}).")
        self._below, self._above = 1 - self.lower, self.upper - 1
        self._width = self.upper - self.lower
        self._steepness = self._width / (self._below * self._above)

    def value(self, t: Array) -> Array:
        low = _entropy_terms(np.subtract(t, self.lower), self._below)
        return (low + _entropy_terms(np.subtract(self.upper, t), self._above)) / self._steepness

    def conjugate(self, s: Array) -> Array:
        rise = np.logaddexp(0, self._log_odds(s)) - math.log(self._width / self._above)
        return np.asarray(np.multiply(self.lower, s) + self._width / self._steepness * rise)

    def ratio(self, s: Array) -> Array:
        from scipy.special import expit

        # The lower limit plus the width can round to just past the upper, where phi is infinite.
        ratios = self.lower + self._width * expit(self._log_odds(s))
        return np.asarray(np.minimum(ratios, self.upper))

    def curvature(self, s: Array) -> Array:
        odds = np.exp(-np.abs(self._log_odds(s)))
        return np.asarray(self._width * self._steepness * odds / (1 + odds) ** 2)

    def _log_odds(self, s: Array) -> Array:
        return np.multiply(self._steepness, s) + math.log(self._below / self._above)

    def expression(self, w: cp.Expression, q: Array) -> cp.Expression:
        import cvxpy as cp

        low = cp.kl_div(w - self.lower * q, self._below * q)
        return cp.sum(low + cp.kl_div(self.upper * q - w, self._above * q)) / self._steepness

    def __repr__(self) -> str:
        return f"Logit({self.lower:g}, {self.upper:g})"


@dataclass(frozen=True, repr=False)
class CressieRead(_BuiltIn):
    """The power divergences: ``phi = (t**(p + 1) - 1 - (p + 1) (t - 1)) / (p (p + 1))``.

    The ratios are ``(1 + p s)**(1 / p)``. A power of 1 gives Pearson's chi-square, 0 relative
    entropy, -1/2 Hellinger's distance, -1 empirical likelihood and -2 Neyman's chi-square.

    Parameters
    ----------
    power : float
        Cressie and Read's lambda, written p above.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> mx.CressieRead(-1).ratio([-1, 0, 0.5]).round(4)
    array([0.5, 1. , 2. ])
    """

    power: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "power", _real(self.power, "CressieRead's power"))
        object.__setattr__(self, "exponential", self.power == 0)

    @property
    def _steep(self) -> tuple[bool, bool]:
        return self.power <= 0, True

    def value(self, t: Array) -> Array:
        from scipy.special import boxcox

        # Each form divides by a factor that is at least one half.
        p, t = self.power, np.asarray(t, dtype=float)
        if p <= -0.5:
            return np.asarray((boxcox(t, p + 1) - (t - 1)) / p)
        return np.asarray((t * boxcox(np.where(t == 0, 1, t), p) - (t - 1)) / (p + 1))

    def conjugate(self, s: Array) -> Array:
        from scipy.special import boxcox

        beyond = self.power * np.asarray(s) < -1 if self.power < 0 else False
        return np.where(beyond, np.inf, boxcox(self.ratio(s), self.power + 1))

    def ratio(self, s: Array) -> Array:
        with np.errstate(divide="ignore"):
            steps = np.maximum(np.multiply(self.power, s), -1)
            return np.exp(np.log1p(steps) / self.power if self.power else s)

    def curvature(self, s: Array) -> Array:
        t = self.ratio(s)
        return np.power(t, 1 - self.power, out=np.zeros(t.shape), where=t > 0)

    def expression(self, w: cp.Expression, q: Array) -> cp.Expression:
        import cvxpy as cp

        if (p := self.power) in (0, -1):
            return cp.sum(cp.kl_div(q, w) if p else cp.kl_div(w, q))
        t, simple = cp.multiply(1 / q, w), Fraction(p).limit_denominator(QUIET_DENOMINATOR) == p
        return q @ (cp.power(t, p + 1, approx=simple) - 1 - (p + 1) * (t - 1)) / (p * (p + 1))

    def __repr__(self) -> str:
        return f"CressieRead({self.power:g})"


def checked_divergence(divergence: Any) -> Divergence:
    """The divergence to keep for what the user gave, which is relative entropy by default."""
    if divergence is None:
        return KL()
    if not isinstance(divergence, Divergence):
        raise TypeError(
            "divergence must be KL(), ChiSquared(), Logit(lower, upper), CressieRead(power) or an "
            f"instance of a Divergence subclass, not {divergence!r}."
        )
    return divergence._checked()


def _real(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{what} must be one number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{what} must be finite, not {value}.")
    return float(value)


def _entropy_terms(x: Array, y: float) -> Array:
    """``x log(x / y) - x + y``."""
    from scipy.special import kl_div

    return np.asarray(kl_div(x, y))


def _inconsistency(phi: Divergence) -> str | None:
    """The first way in which the methods disagree, if any."""
    import cvxpy as cp

    if not phi.lower < 1 < phi.upper:
        return f"it needs lower < 1 < upper, not ({phi.lower:g}, {phi.upper:g})"
    if not np.allclose([phi.value(np.ones(1)), phi.ratio(np.zeros(1)) - 1], 0, atol=1e-12):
        return "value(1) must be 0 and ratio(0) must be 1, so take phi's tangent at 1 from it"
    t = np.clip(phi.ratio(_SLOPES.copy()), phi.lower, phi.upper)
    if not (rising := t[1:] >= t[:-1]).all():
        return (
            f"ratio falls or is NaN near s = {_SLOPES[rising.argmin()]:.3g}; return inf past a "
            "pole, and `lower` below the slope of phi at that end"
        )
    room = np.minimum(np.minimum(t - phi.lower, phi.upper - t), 1 + np.abs(t))
    inside = (room > _INSIDE) & (np.abs(t) < 1 / _INSIDE)
    s, t, h = _SLOPES[inside], t[inside], _STEP * room[inside]
    value, ds = phi.value(t), _STEP * np.minimum(room[inside] / phi.curvature(s), 1)
    pairs = {
        "ratio is not the inverse of the slope of value": (
            (phi.value(t + h) - phi.value(t - h)) / (2 * h), s,
        ),
        "conjugate(s) is not s * t - value(t) at t = ratio(s)": (phi.conjugate(s), s * t - value),
        "curvature is not the derivative of ratio": (
            (phi.ratio(s + ds) - phi.ratio(s - ds)) / (2 * ds) / phi.curvature(s), 1,
        ),
    }  # fmt: skip
    for fault, (found, wanted) in pairs.items():
        if not (close := np.isclose(found, wanted, _AGREEMENT, _AGREEMENT * _INSIDE)).all():
            return f"{fault}, at s = {s[close.argmin()]:.3g}"
    q = np.linspace(0.5, 2, t.size)
    expression = phi.expression(w := cp.Variable(t.size, value=q * t), q)
    if not (isinstance(expression, cp.Expression) and expression.size == 1):
        return "expression must return one scalar CVXPY expression"
    if not expression.is_convex() or any(one is not w for one in expression.variables()):
        return "expression must be convex in w by CVXPY's rules, with no other variable"
    if not np.isclose(expression.value, q @ value, _AGREEMENT):
        return "expression(w, q) is not the sum of q * value(w / q)"
    return None
