"""Facial reduction: fix the weights that a Farkas ray forces, and solve again for the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.inputs import Array
from .._linalg import rowspace
from .._model.form import Form
from .._verify import farkas
from .._verify.farkas import Proof
from .._verify.verdict import Verdict
from .damped import Curvature, Damped
from .rays import LIGHT, Hull

# A row whose standard deviation and mean absolute deviation differ by this factor owes its
# variance to outcomes of almost no weight.
_LOPSIDED = 1e4
# Multiples of the faces' rays that are tried: powers of four up to 3e11, where rounding takes over.
LIFTS = 4.0 ** np.arange(20)


def lifted(rays: Sequence[Array], factor: float) -> Any:
    """A sum of the rays that exposed a face in turn, in which each outweighs those after it."""
    return sum(factor ** (i + 1) * ray for i, ray in enumerate(rays[::-1]))


class FacialReduction:
    """``form`` is the ``stated`` problem on the face that ``rays`` have exposed so far."""

    def __init__(self, stated: Form) -> None:
        self.stated, self._relaxed = stated, False
        self._restart(stated, [])

    def _restart(self, form: Form, rays: list[Array]) -> None:
        self.form, self.rays, self.hull = form, rays, Hull(form)

    def search(self, rule: Damped) -> Proof | None:
        """Look for a ray near Newton's iterate."""
        state, formed = rule.state, rule.kind is not Curvature.APPLIED
        direction = state.y if state.step is None else state.step.direction
        proof = self.hull.search(state.y, direction, state.tilt.weights, formed)
        return self.hull.single_rows() if self._relaxed and proof and proof.face else proof

    def hidden_face(self, rule: Damped, verdict: Verdict) -> Proof | None:
        """Tell a true solution from a boundary target that y has merely come very near."""
        if not verdict.y.any() or self.form.objective.clearance(verdict.weights).min() > LIGHT:
            return None
        if isinstance(hessian := rule.hessian, np.ndarray):
            ratio = np.sqrt(hessian.diagonal() * verdict.mass) / verdict.scale
            if (np.abs(np.log(ratio)) < np.log(_LOPSIDED)).all() and rowspace.is_definite(hessian):
                return None
        elif not self.hull.may_expose(verdict.y, verdict.weights):
            return None
        # A miss below the tolerance is not called infeasible once the certificate holds.
        return proof if (proof := self.search(rule)) and proof.face else None

    def reduce(self, proof: Proof) -> Proof | str | None:
        """Move to a new ``form`` and give None, or else give the final proof or a failure.

        A final proof with a face shows that the objective is infinite at all feasible weights.
        """
        form = self.form
        if proof.face is None:
            if extended := self._extended(proof.ray):
                return extended
        elif objective := form.objective.on_face(*proof.face):
            self._restart(replace(form, objective=objective), [*self.rays, proof.ray])
            return None
        else:
            finite = form.objective.for_feasibility().on_face(*proof.face)
            needed = finite and Hull(replace(form, objective=finite)).single_rows()
            if self._relaxed or not needed or needed.face:
                return proof
        if self._relaxed:
            return "found the targets too near the edge to judge"
        self._relax()
        return None

    def _extended(self, ray: Array) -> Proof | None:
        """Extend a ray that works on a face to all outcomes, by adding the rays that expose it."""
        for factor in (0.0, *LIFTS) if self.rays else (0.0,):
            total = ray + lifted(self.rays, factor)
            if (proof := farkas.check(self.stated, total)) and proof.face is None:
                return proof
        return None

    def _relax(self) -> None:
        """Go back to all the outcomes, because rounding hid a tiny share that some row needs.

        A target that was rounded onto the end of its row is given that rounding as room.
        """
        form, room = self.stated, 4 * farkas.ROUNDING
        ends = Hull(form).at_ends * form.exact
        lo = np.where(ends < 0, form.lo - room * np.abs(form.lo), form.lo)
        hi = np.where(ends > 0, form.hi + room * np.abs(form.hi), form.hi)
        self._relaxed = True
        self._restart(replace(form, lo=lo, hi=hi), [])
