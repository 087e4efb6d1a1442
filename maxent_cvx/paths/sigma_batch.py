"""One problem at many sigmas, stated as a batch for Newton's step and for the certificate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..analysis.penalties import with_block, with_sigma
from ..certificate import Certificate, RowFigures, judge_rows
from ..distortions import Huber, Norm, Squared
from ..form import Block, Form
from ..inputs import Array
from ..solvers.step import Step, newton_step
from ..terms import Terms


def can_batch(form: Form, block: Block) -> bool:
    """Whether every block's step and charge can be taken for many sigmas at once."""
    terms = Terms(form.blocks, form.lo, form.hi)
    coupled = terms.couplings and form.lo is not form.hi
    return type(block.distortion) in (Norm, Squared, Huber) and not (terms.custom or coupled)


class SigmaBatch(Terms):
    """Each member has sigma = 1 and the block's rows rescaled to make up for it.

    A norm's rows are multiplied by sigma, and a quadratic's by its root. Arguments and results
    are in the form's own units, with one member to a row.
    """

    def __init__(self, form: Form, block: Block, sigmas: Array) -> None:
        self.form, self.sigmas = form, sigmas
        self.block = replace(block, sigma=1.0, radius=None)
        super().__init__(with_block(form, self.block).blocks, form.lo, form.hi)
        self.factor = np.ones((sigmas.size, form.lo.size))
        power = 1 if isinstance(block.distortion, Norm) else 0.5
        self.factor[:, block.rows] = sigmas[:, None] ** power
        if isinstance(block.distortion, Huber):
            self.cap = self.factor * np.asarray(self.cap)

    def charge(self, low: Array, high: Array, blocks: Sequence[Block]) -> Any:
        low, high = low / self.factor, high / self.factor
        others = [block for block in blocks if block is not self.block]
        own = super().charge(low, high, [self.block])
        return super().charge(low, high, others) + self.sigmas * own

    def step(self, hessian: Array, y: Array, mean: Array) -> Step:
        """Newton's step from each y, given the moments there."""
        factor = self.factor
        scaled = hessian * factor[:, None] * factor[..., None]
        step = newton_step(self, scaled, y / factor, *self._room(mean))
        assert step is not None
        direction, fall = step.direction * factor, step.fall / factor
        settled = np.full(len(y), step.settled)
        # A batch has no line search for its steps, so the hard ones are taken singly, each from
        # where its neighbour ended, which has nearly the right rows active.
        for i in np.flatnonzero(~settled & np.isfinite(direction).all(axis=1)):
            form = with_sigma(self.form, self.block, self.sigmas[i])
            terms = Terms(form.blocks, form.lo, form.hi)
            lead = y[i - 1] + direction[i - 1] - y[i] if i else 0 * y[i]
            room = form.room(mean[i] - hessian[i] @ lead)
            if alone := newton_step(terms, hessian[i], y[i] + lead, *room):
                direction[i], settled[i] = lead + alone.direction, alone.settled
                fall[i] = hessian[i] @ direction[i]
        return Step(direction, fall, settled=settled)

    def judge(
        self, y: Array, mean: Array, scale: Array, divergence: Array, tol: float
    ) -> list[RowFigures]:
        """The certificate's checks on the rows, for each member."""
        figures = judge_rows(
            self, self.form.hard, y / self.factor, *self._room(mean), scale * self.factor,
            divergence, tol,
        )  # fmt: skip
        return [RowFigures(*row) for row in np.column_stack(np.broadcast_arrays(*figures)).tolist()]

    def _room(self, mean: Array) -> tuple[Array, Array]:
        low, high = self.form.room(mean)
        scaled = low * self.factor
        return scaled, (scaled if low is high else high * self.factor)


def certificate(distance: float, rows: RowFigures, tol: float, form: Form) -> Certificate:
    """Join one member's row checks with its distance from the exponential form."""
    return Certificate(
        distance, rows.feasibility, rows.complementarity, rows.subgradient, rows.dual_norm,
        rows.gap, tol, form.divergence.form_name,
    )  # fmt: skip
