"""Run Newton's method to a certified answer, a proof of infeasibility, or an honest failure."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from ..certificate import DEFAULT_TOL, Verdict, certify
from ..divergences import Tilt
from ..errors import ConvergenceError
from ..form import Form
from ..inputs import EPS, Array
from ..kernels import sweep
from ..solution import Solution, solution
from ..terms import Terms
from ..threads import serial_blas
from . import conflicts, starts
from .annealing import annealed
from .newton import Guess, Iterate, iterates
from .progress import Progress, dual_value
from .rays import Hull, Proof
from .watch import Watch

MOST_DENSE_ROWS = 5000
# Past these, applying the Hessian is cheaper than forming it.
_DENSE_UP_TO = {True: 1500, False: 400}
# Slow steps between looks for a proof.
_PATIENCE = 6


@dataclass(frozen=True)
class Options:
    """The settings of the Newton solver."""

    max_iter: int = 500
    hessian: str = "auto"

    def order(self, form: Form, terms: Terms) -> int:
        """How much of the second moments each sweep takes."""
        m, needs_dense = form.matrix.m, bool(terms.custom or terms.couplings)
        if self.hessian not in ("auto", "dense", "matrix-free"):
            raise ValueError(
                f"hessian must be 'auto', 'dense' or 'matrix-free', not {self.hessian!r}."
            )
        if self.hessian == "matrix-free" and needs_dense:
            raise ValueError("Custom distortions and a full covariance need hessian='dense'.")
        dense = self.hessian == "dense" or needs_dense
        if dense and m > MOST_DENSE_ROWS:
            raise ValueError(
                f"A dense Hessian is limited to {MOST_DENSE_ROWS} rows, and this problem has {m}. "
                "Use hessian='matrix-free', with Norm, Huber or a diagonal Squared."
            )
        small = self.hessian == "auto" and m <= _DENSE_UP_TO[form.matrix.can_centre]
        return sweep.FULL if dense or small else sweep.DIAGONAL


def solve(
    form: Form,
    tol: float = DEFAULT_TOL,
    start: Array | None = None,
    options: Options | None = None,
    watch: Watch | None = None,
    terms: Terms | None = None,
) -> Solution:
    """Solve by Newton's method from ``start``, which is in the form's units.

    Problems with the same blocks and bounds may share ``terms``, and so its compiled cone step.
    """
    options, watch = options or Options(), watch or Watch()
    # Trial points overflow freely; the line search and the certificate reject what they give.
    big = form.matrix.entries * form.matrix.m > 200_000
    with np.errstate(all="ignore"), serial_blas() if big else nullcontext():
        outcome = _Run(form, tol, options, watch, terms).finish(start)
        if isinstance(outcome, Solution):
            return outcome

        def refute(part: Form) -> Array | None:
            try:
                found = _Run(part, tol, Options(100, options.hessian), watch).finish(None)
            except ConvergenceError:
                return None
            return None if isinstance(found, Solution) else found

        raise conflicts.explain(form, outcome, refute)


class _Run:
    """One solve: Newton's iterates, watched for what is keeping them from converging."""

    def __init__(
        self, form: Form, tol: float, options: Options, watch: Watch, terms: Terms | None = None
    ) -> None:
        self.whole = self.form = form
        self.tol, self.options, self.watch = tol, options, watch
        self.terms = terms or Terms(form.blocks, form.lo, form.hi)
        if self.terms.custom:
            self.terms.cone_step.last = None
        self.order = options.order(form, self.terms)
        self.faces: list[Array] = []
        self.steps = 0
        self.whitenings = 0
        self.jumped = self.annealed = False

    @cached_property
    def hull(self) -> Hull:
        return Hull(self.form, self.order)

    def finish(self, start: Array | None) -> Solution | Array:
        """The solution, or a ray that proves that there is none."""
        form, guess = self.form, None
        y = np.zeros(form.lo.size) if start is None else self.terms.nearest_allowed(start)
        if not y.size:
            tilt = form.divergence.tilt(form.matrix, y, sweep.NONE)
            return self._solution(form, y, tilt, certify(form, self.terms, y, tilt, self.tol))
        matrix = form.matrix
        if start is None and self.order == sweep.FULL and matrix.can_centre and matrix.in_memory:
            # A sample costs extra steps, which are slow if they go through CVXPY.
            worthwhile = matrix.entries > (3_000_000 if self.terms.custom else 50_000)
            if worthwhile and (sampled := starts.from_sample(form, self.terms)):
                form, y, guess = sampled
        while True:
            outcome = self._descend(form, y, guess)
            if isinstance(outcome, Solution):
                return outcome
            guess = None
            if not isinstance(outcome, Proof):
                form, y = outcome
            elif outcome.emptied is None:
                return self._lifted(outcome.ray)
            else:
                form, y = self._restrict(outcome), np.zeros_like(y)

    def _descend(
        self, form: Form, y: Array, guess: Guess | None
    ) -> Solution | Proof | tuple[Form, Array]:
        """Iterate until there is an answer, a proof, or a better place to start again from."""
        tol, point = self.tol, None
        # Without a dense Hessian, looking for a proof costs as much as a dozen steps.
        progress = Progress(self.terms, tol, _PATIENCE * (1 if self.order == sweep.FULL else 3))
        for point in iterates(form, self.terms, y, self.order, guess, tol):
            decrement = point.decrement
            if (
                self.steps == 0
                and np.count_nonzero(y)
                and not dual_value(point, self.terms) <= 1e-6
            ):
                # Worse than y = 0: a sample that missed a heavy tail, or a poor warm start.
                return self.form, np.zeros_like(y)
            progress.note(point)
            if progress.troubled and (remedy := self._remedy(point)) is not None:
                return remedy
            stuck = progress.idle >= 3
            if point.blind:
                # Once whitening has been tried, rounding along redundant rows is all that is blind.
                stuck = self.whitenings > 0 and (progress.near or stuck)
            if progress.converged or (stuck and decrement < 1e-3):
                renewed = point.form.divergence.renewed(point.tilt)
                lagging = point.tilt.defect > 0.01 * decrement or point.y is not y
                if renewed is not point.form.divergence and lagging and self._may_step():
                    self.steps += 1
                    return replace(point.form, divergence=renewed), point.y
                # While steps gain so much, one more costs less than a thorough check.
                verdict = certify(
                    point.form, self.terms, point.y, point.tilt, tol, quick=progress.falling
                )
                if verdict.certificate.ok:
                    return self._hidden_face(point, verdict) or self._solution(
                        point.form, point.y, point.tilt, verdict
                    )
            if not self._may_step():
                raise self._failure(
                    point.form, point.y, f"reached max_iter={self.options.max_iter}"
                )
            if self.watch.remaining < 0:
                raise self._failure(point.form, point.y, "reached its time_limit")
            if progress.stalled:
                break
            self.steps += 1
            self.watch.advance(residual=point.residual)
        if point is None and self.steps == 0 and y.any():
            return self.form, np.zeros_like(y)
        if point is None:
            raise self._failure(form, y, "could not take a step")
        if (remedy := self._remedy(point)) is not None:
            return remedy
        verdict = certify(point.form, self.terms, point.y, point.tilt, tol)
        if verdict.certificate.ok:
            return self._solution(point.form, point.y, point.tilt, verdict)
        raise self._failure(point.form, point.y, "stopped making progress")

    def _may_step(self) -> bool:
        return self.steps < self.options.max_iter

    def _remedy(self, point: Iterate) -> Solution | Proof | tuple[Form, Array] | None:
        if proof := self.hull.examine(point.y, point.direction, point.tilt.weights):
            return (proof.emptied is None and self._despite_rounding(point)) or proof
        divergence = point.form.divergence
        if point.decrement > 1e-3 and (eased := divergence.eased(point.tilt)) is not divergence:
            self.form = replace(self.form, divergence=eased)
            return replace(point.form, divergence=eased), point.y
        y = None
        if not self.hull.hard.all() and not self.jumped:
            y = starts.past_pressed_rows(point, self.terms, self.hull.pressed)
            self.jumped = y is not None
        slow = self.steps >= 2 * _PATIENCE and point.decrement > 1e-5
        if y is None and slow and not self.annealed and not self.hull.hard.all():
            y, spent = annealed(self.form, point.y, self.order, self.watch)
            self.steps, self.annealed = self.steps + spent, spent > 0
        if y is None and point.blind and point.decrement < 1 and self.whitenings < 3:
            self.whitenings += 1
            y = starts.whitened(point, self.tol)
        return None if y is None else (point.form, y)

    def _despite_rounding(self, point: Iterate) -> Solution | None:
        """The answer if redundant rows disagree by less than ``tol``, as summed shares do."""
        if not point.decrement < 1e-2:
            return None
        for near in islice(iterates(point.form, self.terms, point.y, self.order), 4):
            verdict = certify(near.form, self.terms, near.y, near.tilt, self.tol)
            support = near.form.divergence.support
            used = verdict.weights if support is None else verdict.weights[support]
            if verdict.certificate.ok and used.min() > 1e-6 / used.size:
                return self._solution(near.form, near.y, near.tilt, verdict)
        return None

    def _hidden_face(self, point: Iterate, verdict: Verdict) -> Proof | None:
        """Tell a true solution from a boundary target that y has merely come very near."""
        if not point.y.any() or verdict.weights.min() > 1e-11:
            return None
        if isinstance(point.hessian, np.ndarray):
            spread = np.sqrt(point.hessian.diagonal())
            if (verdict.scale > 1e-4 * spread).all() and (spread > 1e-4 * verdict.scale).all():
                if np.linalg.eigvalsh(point.hessian / spread / spread[:, None])[0] > 1e-9:
                    return None
        elif not self.hull.may_empty(point.y, verdict.weights):
            return None
        proof = self.hull.examine(point.y, point.direction, verdict.weights)
        # A miss below the tolerance is not called infeasible once the certificate holds.
        return proof if proof and proof.emptied is not None else None

    def _restrict(self, proof: Proof) -> Form:
        assert proof.emptied is not None
        divergence = self.form.divergence.without(proof.emptied)
        if divergence is None:
            raise conflicts.worded(self.form, proof.ray, on_boundary=True)
        self.form = replace(self.form, divergence=divergence)
        self.faces.append(proof.ray)
        del self.hull
        return self.form

    def _lifted(self, ray: Array) -> Array:
        """Extend a ray that works on a face to all outcomes, by adding the rays that cut it out."""
        if not self.faces:
            return ray
        hull = Hull(self.whole, self.order)
        for factor in (0.0, *(4.0 ** np.arange(20))):
            total = ray + sum(factor ** (i + 1) * face for i, face in enumerate(self.faces[::-1]))
            if (proof := hull.check(total)) and proof.emptied is None:
                return total
        raise self._failure(
            self.form, np.zeros_like(ray), "found the targets too near the edge to judge"
        )

    def _solution(self, form: Form, y: Array, tilt: Tilt, verdict: Verdict) -> Solution:
        forced_by = form.names(np.any(self.faces, axis=0)) if self.faces else ()
        return solution(form, y, tilt, verdict, "NEWTON", {"iterations": self.steps}, forced_by)

    def _failure(self, form: Form, y: Array, why: str) -> ConvergenceError:
        tilt = form.divergence.tilt(form.matrix, y, sweep.NONE)
        verdict = certify(form, self.terms, y, tilt, self.tol)
        details: dict[str, Any] = {"status": why, "iterations": self.steps}
        return unverified("NEWTON", form, y, verdict, details)


def unverified(
    solver: str, form: Form, y: Array, verdict: Verdict, details: dict[str, Any]
) -> ConvergenceError:
    """The error for a last iterate that is not an answer."""
    certificate = verdict.certificate
    failed = ", ".join(f"{name} {getattr(certificate, name):.1e}" for name in certificate.failures)
    remedy = (
        "Raise the limit, pass a larger tol, or soften constraints that lie at the edge of what "
        "can be met."
        if solver == "NEWTON"
        else "Try another solver, or pass tighter options to this one."
    )
    if np.abs(y) @ verdict.scale * EPS > 0.1 * certificate.tol:
        remedy = "The multipliers are so large that rounding blurs w. Lower sigma, or raise tol."
    return ConvergenceError(
        f"{solver} gave no verified answer ({details['status']}): "
        f"{failed or 'it had not converged'} against tol {certificate.tol:g}. {remedy}",
        verdict.weights,
        y * form.unit,
        certificate,
        details,
    )
