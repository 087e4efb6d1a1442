"""What every divergence provides."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base.inputs import Array, Mask
from ..._linalg import curvature
from ..._linalg.operator import Matrix

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(slots=True)
class Tilt:
    """The weights that minimise ``divergence + y'A w``, where A is less the matrix's centre.

    Attributes
    ----------
    value : float
        Minus that minimum: the smooth part of the dual objective.
    mean, second : ndarray
        ``A w``, and ``A**2 w`` if the sweep took second moments.
    zeta : float
        The constant which, added to ``A'y``, makes the weights sum to one.
    defect : float
        How far the weights are from the stated form.
    rates : ndarray or None
        How fast each weight falls as its score rises, if that is not the weight itself.
    """

    value: float
    mean: Array
    zeta: float
    weigh: Callable[[], Array]
    hessian: curvature.Hessian = None
    second: Any = None
    defect: float = 0.0
    rates: Array | None = None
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
        As in `Tilt`.
    """

    distance: Any
    excess: Any
    value: Any
    gap: Any
    zeta: Any


class Divergence(ABC):
    """What the solvers and the certificate need to know about the objective."""

    k: int
    form_name: str
    # Whether `rebuilt` takes a batch of weights.
    batches = False

    @property
    @abstractmethod
    def support(self) -> Mask | None:
        """The outcomes that may have weight, or None for all."""

    @property
    def stated(self) -> Divergence:
        """The divergence as the user gave it, before a boundary target emptied any outcome."""
        return self

    @property
    @abstractmethod
    def reference(self) -> Array:
        """The distribution from which distance is measured."""

    @property
    def ceiling(self) -> float:
        """A bound on the divergence of any allowed weights. A dual value above it is a proof."""
        return math.inf

    @abstractmethod
    def tilt(self, matrix: Matrix, y: Array, order: int) -> Tilt:
        """Evaluate the dual at ``y``, with the second moments that ``order`` asks for."""

    @abstractmethod
    def rebuilt(self, scores: Array, weights: Array, mean_score: Any) -> Rebuilt:
        """The verifier's check of the form of w. It shares no step with `tilt`.

        ``scores`` is ``A'y``, and may be overwritten. ``mean_score`` is ``scores @ weights``.
        """

    @abstractmethod
    def model(self, w: cp.Expression, scale: float | None) -> tuple[cp.Expression, list[Any]]:
        """The CVXPY objective and constraints: the textbook's, or for ``w`` summing to scale."""

    def log_weights(self, matrix: Matrix, y: Array, zeta: float) -> Array | None:
        """The logarithm of the weights at ``y``, if it is more accurate than they are."""
        return None

    def lowest(self, scores: Array) -> tuple[float, float]:
        """The least ``scores @ w`` over allowed weights, and the highest score that it uses."""
        least = float((scores if self.support is None else scores[self.support]).min())
        return least, least

    @abstractmethod
    def without(self, emptied: Mask) -> Divergence | None:
        """The divergence with some weights held at zero, or None if that makes it infinite."""

    def can_vanish(self) -> Mask | bool:
        """The outcomes for which a weight of zero would need infinite multipliers."""
        return True if self.support is None else self.support

    def renewed(self, tilt: Tilt) -> Divergence:
        """The divergence to go on with, once Newton's method has converged for this one."""
        return self

    def eased(self, tilt: Tilt) -> Divergence:
        """The same divergence in a form that suits Newton's method better, if there is one."""
        return self

    def for_feasibility(self) -> Divergence:
        """A well-behaved divergence that allows the same weights."""
        return self
