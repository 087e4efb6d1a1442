"""Mix posteriors with each other, and with their prior, by confidence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import rel_entr

from .._base.containers import index_of
from .._base.inputs import Array, as_floats, frozen
from .._base.labels import shared_index
from .._base.tables import Summarised, Table
from .._results.posterior import Posterior
from .._results.solution import Solution
from ..problem import BaseProblem

# Heuristic: shares, and priors, that differ by less than this differ only by rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Blend(Summarised, Posterior):
    """A mixture of certified solutions and their prior. It need not meet any of their views.

    Attributes
    ----------
    weights, prior : ndarray of shape (k,)
    solutions : tuple of Solution
    shares : tuple of float
        Of each solution. The prior has the rest.
    """

    weights: Array
    prior: Array
    solutions: tuple[Solution, ...]
    shares: tuple[float, ...]

    @property
    def index(self) -> Any:
        return next((part.index for part in self.solutions if part.index is not None), None)

    @property
    def relative_entropy(self) -> float:
        """``I(w; q)`` in nats."""
        return float(rel_entr(self.weights, self.prior).sum())

    @property
    def effective_size(self) -> float:
        """Kish's effective sample size, ``1 / sum(w**2)``."""
        return 1 / float(self.weights @ self.weights)

    def summary(self) -> Table:
        """Each part's views, share and distance from the prior."""
        rows = [
            (", ".join(b.name for b in part.form.blocks), share, part.relative_entropy)
            for part, share in zip(self.solutions, self.shares, strict=True)
        ]
        if (rest := 1 - sum(self.shares)) > _ROUNDING:
            rows.append(("(prior)", rest, 0.0))
        title = (
            f"Blend: relative entropy {self.relative_entropy:.6g}, effective size "
            f"{self.effective_size:.6g} of {self.weights.size}"
        )
        # A note describes one part, and is not true of the mixture.
        notes = (
            f"In part {position}: {note}"
            for position, part in enumerate(self.solutions, 1)
            for note in part.form.notes
        )
        return Table(title, ("views", "share", "relative entropy"), tuple(rows), tuple(notes))

    __setstate__ = Solution.__setstate__


def blend(opinions: Any, confidence: Any) -> Blend:
    """The mixture ``sum(confidence[i] * w[i]) + (1 - sum(confidence)) * q``.

    Parameters
    ----------
    opinions : Solution or Problem, or a sequence of them
        All on the same prior, with a fixed mass and no negative weights. Problems are solved.
    confidence : float, sequence of float, dict or Series
        One for each opinion, adding up to one at most. For a single Problem, labels give the
        probability that each named view holds, and views left out are certain. A view then
        holds whenever a less certain one does.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> bold = mx.Problem().subject_to(heads=mx.mean([0, 1]) == 0.9).solve()
    >>> mx.blend(bold, confidence=0.25).weights.round(6)
    array([0.4, 0.6])
    """
    labels = index_of(confidence)
    if labels is not None and list(labels) != list(range(len(labels))):
        if not labels.is_unique:
            raise ValueError(f"confidence repeats a label: {list(labels)}. Name each view once.")
        confidence = confidence.to_dict()
    if isinstance(confidence, Mapping):
        opinions, confidence = _nested(opinions, confidence)
    parts = list(opinions) if isinstance(opinions, Sequence) else [opinions]
    if not parts or not all(isinstance(part, Solution | BaseProblem) for part in parts):
        raise TypeError("blend() takes a Solution or a Problem, or a list of them.")
    shares = _confidences(confidence)
    if shares.shape != (len(parts),):
        raise ValueError(
            f"Give one confidence for each of {len(parts)} opinions, not {confidence}."
        )
    if shares.sum() > 1 + _ROUNDING:
        raise ValueError(
            f"The confidences add up to {shares.sum():.12g}. They are shares of one mixture, so "
            "scale them to add up to 1 at most."
        )
    for position, part in enumerate(parts, 1):
        _check_distribution(part, position)
    solutions = tuple(part if isinstance(part, Solution) else part.solve() for part in parts)
    prior, index = solutions[0].prior, None
    weights = max(1 - shares.sum(), 0) * prior
    for position, (part, share) in enumerate(zip(solutions, shares, strict=True), 1):
        index = shared_index(index, part.index, f"Opinion {position}")
        if part.prior.shape != prior.shape or np.abs(part.prior - prior).sum() > _ROUNDING:
            raise ValueError(
                f"Opinion {position} has other scenarios or another prior than the first. State "
                "them all on one Problem(prior)."
            )
        weights += share * np.asarray(part.weights)
    return Blend(frozen(weights.ravel()), frozen(prior.ravel()), solutions, tuple(shares.tolist()))


def _check_distribution(part: Solution | BaseProblem, position: int) -> None:
    objective = part.form.objective
    if not objective.fixed_mass:
        raise ValueError(
            f"Opinion {position} has a free mass, but blend() mixes probability distributions. "
            "State it without mass='free'."
        )
    if objective.region.signed:
        raise ValueError(
            f"Opinion {position} allows negative weights, but blend() mixes probability "
            "distributions. Use a divergence that keeps them at zero or above."
        )


def _confidences(confidence: Any) -> Array:
    shares = np.atleast_1d(as_floats(confidence, "confidence"))
    if ((shares < 0) | (shares > 1)).any():
        raise ValueError(f"A confidence must lie between 0 and 1, such as 0.6, not {confidence}.")
    return shares


def _nested(problem: Any, confidence: Mapping[str, float]) -> tuple[list[Any], Array]:
    """For each distinct confidence, the views that are at least so certain, and their share."""
    if not isinstance(problem, BaseProblem):
        raise TypeError(
            "Confidences by name need the Problem, since subsets of it are solved. For several "
            "opinions, give a plain list in their order."
        )
    if unknown := [name for name in confidence if name not in problem.constraints]:
        raise ValueError(f"No view is named {unknown[0]!r}; there are {list(problem.constraints)}.")
    chances = _confidences([confidence.get(name, 1.0) for name in problem.constraints])
    levels = np.unique(chances[chances > 0])
    if not levels.size:
        raise ValueError("Every confidence is zero, which leaves only the prior. Raise one.")
    subsets = [
        problem.replace(**{name: None for name, c in confidence.items() if c < level})
        for level in levels
    ]
    return subsets, np.diff(levels, prepend=0.0)
