"""The whole problem in CVXPY: as the textbook writes it, or conditioned for a solver."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..cones import BlockModel, block_model, bounded
from ..distortions import Norm
from ..form import Block, Form
from ..inputs import Array

MOST_OUTCOMES = 200_000
MOST_ENTRIES = 20_000_000


def check_size(form: Form) -> None:
    """Refuse a problem that a conic solver would take minutes and gigabytes over."""
    k, entries = form.matrix.k, form.matrix.entries
    if k > MOST_OUTCOMES or entries > MOST_ENTRIES:
        raise ValueError(
            f"CVXPY models are limited to {MOST_OUTCOMES:,} outcomes and {MOST_ENTRIES:,} entries "
            f"of A, and this one has {k:,} and {entries:,}. Use solver='NEWTON', which takes "
            "moment constraints and bounds on the weights at any size."
        )


class Formulation:
    """The variable, objective and constraints. ``solver=None`` gives the textbook model.

    A conditioned model leaves out outcomes with no prior weight and standardises the rows. For
    ECOS and SCS it also solves for ``k * w``, which they find easier and Clarabel does not.
    """

    def __init__(self, form: Form, solver: str | None = None, *, elastic: bool = False) -> None:
        check_size(form)
        self.form, k = form, form.matrix.k
        support = form.divergence.support if solver else None
        self._kept = np.arange(k) if support is None else np.flatnonzero(support)
        self.scale = float(self._kept.size if solver in ("ECOS", "SCS") else 1)
        self.variable = cp.Variable(self._kept.size, name="w")
        rows = form.matrix.columns(slice(None) if support is None else self._kept)
        centre, self._inverse = np.zeros(form.lo.size), np.ones(form.lo.size)
        if solver:
            rows, centre, self._inverse = _standardised(form, rows)
        low, high = ((end - centre) * self._inverse for end in (form.lo, form.hi))
        self.blocks: dict[str, BlockModel] = {}
        for block in form.blocks:
            span = block.rows
            sides = (form.lo[span], form.hi[span], low[span], high[span])
            moments = rows[span] @ self.variable
            if elastic and block.sigma and getattr(block.distortion, "p", None) == 1:
                self.blocks[block.name] = _elastic(block, moments, *sides)
                continue
            if solver == "ECOS" and isinstance(block.distortion, Norm):
                # ECOS has no power cones. Polishing restores the exact p.
                block = replace(block, distortion=block.distortion.simplified())
            inverse = self._inverse[span] * self.scale if solver else None
            sides = (*sides[:2], *(side * self.scale for side in sides[2:]))
            self.blocks[block.name] = block_model(block, moments, *sides, inverse)
        self.cost, bounds = form.divergence.model(self.variable, self.scale if solver else None)
        for model in self.blocks.values():
            if isinstance(model.cost, cp.Expression):
                self.cost = self.cost + (model.cost if self.scale == 1 else self.scale * model.cost)
        self.simplex = [cp.sum(self.variable) == self.scale, *bounds]
        self.constraints = self.simplex + [
            one for model in self.blocks.values() for one in (model.rows, *model.others)
        ]
        # Extra constraints act on a copy of w, so that one dual holds their whole effect.
        self.copy = cp.Variable(k, name="v")
        self.extras = {name: stated(name, rule, self.copy) for name, rule in form.extras.items()}
        self.link = self.w - self.copy == 0 if self.extras else None

    @property
    def w(self) -> cp.Expression:
        """All k weights."""
        k, count = self.form.matrix.k, self._kept.size
        w = self.variable if self.scale == 1 else self.variable / self.scale
        if count == k:
            return w
        return sparse.csc_array((np.ones(count), (self._kept, np.arange(count))), (k, count)) @ w

    @property
    def extra_constraints(self) -> list[cp.Constraint]:
        """The user's own constraints, on the copy of w."""
        return [one for group in self.extras.values() for one in group]

    def problem(self) -> cp.Problem:
        """A fresh CVXPY problem."""
        linked = [] if self.link is None else [self.link, *self.extra_constraints]
        return cp.Problem(cp.Minimize(self.cost), self.constraints + linked)

    def answer(self) -> tuple[Array, Array, Array | None] | None:
        """The weights, y and the extra constraints' term in the exponent, if the solver gave any."""
        duals = [model.rows.dual_value for model in self.blocks.values()]
        if self.variable.value is None or any(dual is None for dual in duals):
            return None
        y = np.concatenate([model.multiplier for model in self.blocks.values()] or [[]])
        weights = np.maximum(self.w.value, 0)
        if not (np.isfinite(y).all() and np.isfinite(weights).all()):
            return None
        pull = None if self.link is None else self.link.dual_value / self.scale
        return weights, y * self._inverse, pull


def stated(name: str, rule: Any, w: cp.Variable) -> list[cp.Constraint]:
    """Call a user's function of w, and check that it gave convex constraints."""
    given = rule(w)
    constraints = list(given) if isinstance(given, list | tuple) else [given]
    for one in constraints:
        if not isinstance(one, cp.Constraint):
            raise TypeError(
                f"Constraint {name!r} returned {type(one).__name__}, not a CVXPY constraint. "
                "Return a comparison such as cp.tv(w) <= 0.1, or a list of them."
            )
        if not one.is_dcp():
            raise ValueError(
                f"Constraint {name!r} is not convex by CVXPY's rules: {one}. Write it as "
                "convex <= concave, or affine == affine."
            )
    return constraints


def _standardised(form: Form, rows: Any) -> tuple[Any, Array, Array]:
    """Centre each row, on its target if it is a hard equality, and give it unit spread."""
    if sparse.issparse(rows):
        spread = np.sqrt(rows.power(2).mean(axis=1))
        inverse = 1 / np.where(spread > 0, spread, 1)
        return sparse.diags_array(inverse) @ rows.tocsr(), np.zeros(inverse.size), inverse
    centre = np.where(form.exact & (form.lo == form.hi), form.lo, rows.mean(axis=1))
    # Centring would fill in indicator rows, whose zeros the solvers exploit.
    centre *= (rows != 0).mean(axis=1) > 0.5
    rows = rows - centre[:, None]
    spread = np.sqrt((rows * rows).mean(axis=1))
    # A constant row holds only rounding, which must not be blown up.
    inverse = 1 / np.where(spread > 1e-13 * np.abs(centre), spread, 1 + np.abs(centre))
    return rows * inverse[:, None], centre, inverse


def _elastic(
    block: Block, moments: Any, lo: Array, hi: Array, low: Array, high: Array
) -> BlockModel:
    """The corrected (17): ``A w - r + s = b``, where r is the excess and s the shortfall."""
    assert isinstance(block.distortion, Norm)
    r, s = (cp.Variable(block.size, nonneg=True, name=name) for name in "rs")
    has_upper, has_lower = np.isfinite(hi), np.isfinite(lo)
    # On a one-sided row the other variable is the free slack.
    low, high = np.where(has_lower, low, high), np.where(has_upper, high, low)
    model = bounded(moments - r + s, low, high, low, high)
    price = block.sigma * block.distortion.row_weights
    model.cost = (price * has_upper) @ r + (price * has_lower) @ s
    model.residual = (r, s)
    return model
