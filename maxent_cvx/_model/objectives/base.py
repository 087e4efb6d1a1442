"""What the solvers, the verifier and the results need to know about the objective."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..._base.inputs import EPS, Array, Mask
from ..._linalg import curvature, sweep
from ..._linalg.operator import Operator
from .region import Region

if TYPE_CHECKING:
    import cvxpy as cp

# Bisection alone reaches any float64 in fewer steps than this, given strides that grow fourfold.
_MOST_ROOT_STEPS, _STRIDE_GROWTH = 200, 4
# Newton's method has this many steps to itself, and then takes turns with bisection.
_UNGUARDED_STEPS = 8


@dataclass(slots=True)
class Tilt:
    """The weights that minimise ``objective + y'A w``, and the dual's derivatives there.

    Attributes
    ----------
    value : float
        Minus that minimum: the smooth part of the function that Newton's method minimises.
    moments : ndarray
        ``A w``, which is minus its gradient.
    hessian, second
        Its Hessian and ``A**2 |w|``, if the sweep took second moments.
    rates : ndarray or None
        How fast each weight falls as its score rises, if that is not the weight itself.
    mass : float
        ``sum(|w|)``, which is the unit of the value.
    defect : float
        How far a proximal term holds the weights from the stated form.
    """

    value: float
    moments: Array
    weigh: Callable[[], Array]
    hessian: curvature.Hessian = None
    second: Any = None
    rates: Array | None = None
    mass: float = 1.0
    defect: float = 0.0
    _weights: Array | None = None

    @property
    def weights(self) -> Array:
        if self._weights is None:
            self._weights = self.weigh()
        return self._weights


class Rebuilt(NamedTuple):
    """Some weights, set against those that their scores give.

    Attributes
    ----------
    distance : float
        The l1 distance between the two.
    excess : float
        The total by which the weights break their bounds, or lie where none is allowed.
    value, gap : float
        Their divergence, and by how much it plus ``scores @ w`` exceeds its minimum.
    zeta : float
        The multiplier of ``sum(w) = 1``, or zero if the mass is free.
    mass : float
        ``sum(|w|)``, if the total does not make it one.
    """

    distance: Any
    excess: Any
    value: Any
    gap: Any
    zeta: Any
    mass: Any = 1.0


class NormalCone(NamedTuple):
    """How far each score can fall and rise without moving its weight, as at a bound it can."""

    fall: Array
    rise: Array

    @property
    def pinned(self) -> Mask:
        """The outcomes whose weights follow their scores."""
        return np.asarray((self.fall == 0) & (self.rise == 0))


class Link(NamedTuple):
    """A ``function`` of ``log(w / q)``, written ``label``, that is ``sign`` times the score."""

    name: str
    label: str
    sign: int
    function: Callable[[Array], Array]


LOG_LINK = Link("exponential form", "log(w / q)", -1, np.asarray)


class Objective(ABC):
    """A convex function of w that is a sum over the outcomes.

    Unless a method says otherwise, an outcome's score is its entry of ``zeta + A'y``.

    Attributes
    ----------
    log_q : ndarray of shape (k,)
        The log of the prior.
    support : ndarray of shape (k,) or None
        The outcomes that may have weight, or None for all.
    formula : str
        The weights, in terms of y.
    is_entropy : bool
        Whether the value is a relative entropy.
    batches : bool
        Whether it has `Softmax`'s methods for a batch, and `rebuilt` takes one.
    """

    k: int
    fixed_mass = True
    is_entropy = True
    batches = False
    reference_name = "prior"
    link: Link | None = None

    @property
    @abstractmethod
    def log_q(self) -> Array: ...

    @property
    @abstractmethod
    def support(self) -> Mask | None: ...

    @property
    @abstractmethod
    def formula(self) -> str: ...

    @property
    @abstractmethod
    def region(self) -> Region:
        """The allowed weights."""

    @property
    def prior(self) -> Array:
        return np.exp(self.log_q)

    # For the solvers.

    @abstractmethod
    def tilt(self, A: Operator, y: Array, order: int) -> Tilt:
        """Evaluate the dual at ``y``, with the second moments that ``order`` asks for."""

    @abstractmethod
    def model(self, w: cp.Expression, scale: float | None) -> tuple[cp.Expression, list[Any]]:
        """The CVXPY objective and bounds: the textbook's, or for ``scale * w`` on the support."""

    def sample(self, outcomes: Array) -> Objective | None:
        """The objective that a uniform sample of the outcomes stands for, if that helps."""
        return None

    def recentred(self, tilt: Tilt) -> Objective:
        """With any proximal term centred on these weights."""
        return self

    def for_feasibility(self) -> Objective:
        """A well-behaved objective that allows the same weights and is finite at all of them."""
        return self

    def clearance(self, weights: Array) -> Array:
        """How far each weight is from the ends of its domain, as a share of the mass."""
        return weights

    # For the verifier.

    @abstractmethod
    def rebuilt(self, scores: Array, weights: Array, mean_score: Any) -> Rebuilt:
        """Check the form of w, without calling `tilt`.

        Here ``scores`` is ``A'y``, and may be overwritten. ``mean_score`` is ``scores @ weights``.
        """

    @property
    def steep(self) -> bool:
        """Whether a weight needs an infinite y to reach an end of its domain."""
        return True

    @abstractmethod
    def at_ends(self, low: Mask, high: Mask) -> Mask:
        """Of the weights forced to their bounds, those for which that is an end of the domain."""

    @abstractmethod
    def on_face(self, low: Mask, high: Mask) -> Objective | None:
        """With some weights fixed at their bounds, or None if that makes the value infinite."""

    # For the results.

    def log_weights(self, scores: Array) -> Array | None:
        """The logarithm of the weights, if it is more accurate than they are."""
        return None

    def informative(self, weights: Array) -> Mask:
        """The outcomes whose weights are neither fixed nor, in exact arithmetic, zero."""
        return np.asarray(self.region.movable & (weights != 0))

    @abstractmethod
    def rates(self, scores: Array, weights: Array, tol: float) -> Array:
        """How fast each weight falls as its score rises."""

    @abstractmethod
    def normal_cone(self, scores: Array, weights: Array, tol: float) -> NormalCone:
        """The room that the scores have at a solution."""

    @abstractmethod
    def ratios(self, scores: Array) -> Array:
        """``w / q`` for new outcomes, or NaN where the formula gives none."""

    @abstractmethod
    def ratio_bound(self, gap: float) -> float:
        """A bound on ``max(w / q) / min(w / q)``, if no two scores are further apart than this."""

    @abstractmethod
    def merged(self, cells: Any) -> Objective:
        """The objective whose outcomes are the cells that these numbers give."""


def weighted_tilt(
    objective: Objective, A: Operator, order: int, value: float, weights: Array, rates: Array
) -> Tilt:
    """Finish a tilt from its weights, and the rates at which they fall as their scores rise."""
    signed, fixed = objective.region.signed, objective.fixed_mass
    sums = A.sums(np.abs(weights) if signed else weights, min(order, sweep.DIAGONAL))
    moments = A.matvec(weights) if signed else sums.first
    moments = moments / weights.sum() if fixed else moments
    hessian = curvature.scatter(A, rates, order, fixed) if order else None
    mass = float(sums.mass) or 1.0
    return Tilt(float(value), moments, lambda: weights, hessian, sums.second, rates, mass)


def falling_root(surplus: Callable[[float], tuple[float, float]], x: float) -> float:
    """Newton's method, safeguarded by bisection, for the zero of a falling function.

    ``surplus`` gives its value and a proposed move, or NaN. The last call is at the result.
    """
    below, above, stride = -math.inf, math.inf, 1.0
    for attempt in range(1, _MOST_ROOT_STEPS + 1):
        excess, move = surplus(x)
        if not abs(excess) > 8 * EPS or abs(move) <= 2 * EPS * abs(x):
            break
        below, above = (x, above) if excess > 0 else (below, x)
        if attempt == _MOST_ROOT_STEPS:
            break
        if below < x + move < above and (attempt <= _UNGUARDED_STEPS or attempt % 2 == 0):
            x += move
        elif math.isinf(above - below):
            x, stride = x + math.copysign(stride, excess), _STRIDE_GROWTH * stride
        elif below < (middle := (below + above) / 2) < above:
            x = middle
        else:
            break
    return x


def merged_logs(logs: Array, cells: Any) -> Array:
    """The log of the sum of ``exp(logs)`` in each cell."""
    totals = np.full(cells.max() + 1, -np.inf)
    np.logaddexp.at(totals, cells, logs)
    return totals
