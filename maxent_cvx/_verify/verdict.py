"""An answer as the verifier measured it. Everything that is reported is read from this."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._base.inputs import Array
from .._model.form import Form
from .._model.objectives.base import Objective
from .certificate import FIGURES, Certificate

# Stands in for a scale of zero. Its square is still a float.
NO_SCALE = 1e-140


class Verdict(NamedTuple):
    """The figures of a certificate, and what was measured to get them. It may hold a batch.

    Attributes
    ----------
    form : Form
        The problem as stated.
    face : Objective
        Its objective, with the weights fixed that ``rays`` were found to force.
    centre, offset : ndarray of shape (m,)
        ``A w`` is their sum. Apart, they keep the digits of rows that lie far from zero.
    scale : ndarray of shape (m,)
        The unit in which each row's miss is measured.
    centred_zeta
        The constant that goes with the scores ``(A - centre)'y``.
    mass, divergence, objective
        ``sum(|w|)``, and the objective without and with the penalties.
    """

    form: Form
    face: Objective
    tol: float
    rays: tuple[Array, ...]
    weights: Array
    y: Array
    figures: Array
    centre: Array
    offset: Array
    scale: Array
    centred_zeta: Any
    mass: Any
    divergence: Any
    objective: Any

    @property
    def ok(self) -> Any:
        """Whether every check holds, for each member of a batch."""
        return (self.figures <= self.tol).all(axis=-1)

    @property
    def certificate(self) -> Certificate:
        figures = dict(zip(FIGURES, self.figures.tolist(), strict=True))
        formula = self.form.objective.formula
        if self.form.extras:
            formula = formula.replace("−Aᵀy", "−Aᵀy − s").replace("+ Aᵀy", "+ Aᵀy + s")
        return Certificate(**figures, tol=self.tol, form=formula)

    @property
    def moments(self) -> Array:
        """``A w``."""
        return self.centre + self.offset

    @property
    def room(self) -> tuple[Array, Array]:
        """The bounds less the moments."""
        lo, hi = self.form.lo, self.form.hi
        low = lo - self.centre - self.offset
        return low, (low if lo is hi else hi - self.centre - self.offset)

    @property
    def row_units(self) -> Array:
        """`scale`, with one for a row of zeros."""
        return np.where(self.scale > 2 * NO_SCALE, self.scale, 1.0)

    @property
    def zeta(self) -> float:
        """The constant that goes with the scores ``A'y``."""
        return float(self.centred_zeta - self.y @ self.centre)

    def centred(self) -> Form:
        """The problem on its face, with its sums taken about this answer's moments."""
        return replace(self.form, A=self.form.A.centred(self.centre), objective=self.face)

    def scores(self) -> Array:
        """``zeta + A'y``, which is lazy if A is."""
        return self.centred().A.exponents(None, -self.y) + float(self.centred_zeta)

    def member(self, i: int, form: Form) -> Verdict:
        """One of a batch, whose own problem is ``form``."""
        own = (part[i] if np.ndim(part) else part for part in self[4:])
        return Verdict(form, self.face, self.tol, self.rays, *own)

    def rescaled(self, form: Form, unit: Array | float) -> Verdict:
        """The same answer for ``form``, whose rows are these divided by ``unit``."""
        if form is self.form:
            return self
        return self._replace(
            form=form, rays=tuple(ray * unit for ray in self.rays), y=self.y * unit,
            centre=self.centre / unit, offset=self.offset / unit, scale=self.scale / unit,
        )  # fmt: skip

    def equilibrated(self) -> tuple[Verdict, Array | float]:
        """As `Form.equilibrated`, for whoever must square the rows."""
        form, unit = self.form.equilibrated()
        return self.rescaled(form, 1 / unit), unit
