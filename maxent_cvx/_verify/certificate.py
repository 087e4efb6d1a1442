"""The record of how well an answer meets each optimality condition."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._base.tables import Summarised, Table

DEFAULT_TOL = 1e-9
UNPOLISHED_TOL = 1e-4

_MEANINGS = {
    "exponential_form": "l1 distance from w to the weights that y gives",
    "feasibility": "largest miss of a hard row, in that row's spread",
    "complementarity": "hard rows have y of the right sign, and zero if slack",
    "subgradient": "soft rows have y in sigma times the subdifferential of D",
    "dual_norm": "relative excess of the dual norm of y over sigma",
    "gap": "largest relative duality gap of any block",
}
FIGURES = tuple(_MEANINGS)


@dataclass(frozen=True, repr=False)
class Certificate(Summarised):
    """How far a pair (w, y) is from each optimality condition. All are free of units.

    Attributes
    ----------
    exponential_form : float
        The l1 distance from w to the weights that y gives (see ``form``).
    feasibility : float
        The largest miss of a hard row, over the row's mean absolute deviation under w.
    complementarity : float
        How far hard rows are from ``y >= 0`` at an upper bound, ``y <= 0`` at a lower bound
        and ``y = 0`` between.
    subgradient : float
        How far soft rows are from ``y in sigma * ∂D(A w - b)``.
    dual_norm : float
        The relative excess of ``||y||_d`` over sigma in soft norm blocks, as in (15).
    gap : float
        The duality gap of each block, relative to the size of that block's terms: the largest.
    form : str
        The formula for w that was checked.
    """

    exponential_form: float
    feasibility: float
    complementarity: float
    subgradient: float
    dual_norm: float
    gap: float
    tol: float
    form: str

    @property
    def failures(self) -> tuple[str, ...]:
        """The names of the checks that exceed ``tol``."""
        return tuple(name for name in _MEANINGS if not getattr(self, name) <= self.tol)

    @property
    def ok(self) -> bool:
        """Whether every check holds."""
        return not self.failures

    @property
    def worst(self) -> float:
        """The largest figure."""
        return float(np.max([getattr(self, name) for name in _MEANINGS]))

    @property
    def verdict(self) -> str:
        """One line, for the foot of a summary."""
        return (
            f"{'Certified' if self.ok else 'NOT certified'} to {self.worst:.0e} (tol {self.tol:g})."
        )

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> Table:
        """Each check, its figure and whether it holds."""
        rows = tuple(
            (
                name,
                float(f"{getattr(self, name):.1e}"),
                "NO" if name in self.failures else "yes",
                why,
            )
            for name, why in _MEANINGS.items()
        )
        title = f"Certificate {'holds' if self.ok else 'FAILS'} at {self.tol:g} for {self.form}"
        return Table(title, ("check", "figure", "holds", "meaning"), rows)
