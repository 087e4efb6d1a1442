"""Run Newton's method to a certified answer, a proof of infeasibility, or an honest failure."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._base.threads import serial_blas
from .._base.watch import Watch
from .._linalg import sweep
from .._model.form import Form
from .._model.penalty import Penalty
from .._results.solution import Solution, solution
from .._verify import farkas
from .._verify.certificate import DEFAULT_TOL
from .._verify.farkas import Proof
from .._verify.verifier import Verdict, certify
from ..errors import ConvergenceError, OutOfTime
from . import conflicts, starts
from .annealing import annealed
from .failures import unverified
from .newton import Curvature, Guess, Iterate, iterates
from .progress import Progress, dual_value
from .rays import Hull

MOST_DENSE_ROWS = 5000
# Past these, applying the Hessian is cheaper than forming it.
_DENSE_UP_TO = {True: 1500, False: 400}
# Up to here, a Hessian is formed after all when products with it do not settle the weights.
MOST_ROWS_RESCUED = 2500
# Slow steps between looks for a proof.
_PATIENCE = 6


@dataclass(frozen=True)
class Options:
    """The settings of the Newton solver."""

    max_iter: int = 500
    hessian: str = "auto"

    def curvature(self, form: Form, terms: Penalty) -> Curvature:
        """How the Hessian is held at first."""
        m, needs_dense = form.matrix.m, terms.needs_dense_hessian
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
        return Curvature.FORMED if dense or small else Curvature.APPLIED


def solve(
    form: Form,
    tol: float = DEFAULT_TOL,
    start: Array | None = None,
    options: Options | None = None,
    watch: Watch | None = None,
) -> Solution:
    """Solve by Newton's method from ``start``, which is in the form's units."""
    options = options or Options()

    def refute(part: Form) -> Array | None:
        try:
            found = _Run(part, tol, Options(100)).finish(None)
        except ConvergenceError:
            deadline.check()
            return None
        return None if isinstance(found, Solution) else found

    # Trial points overflow freely; the line search and the certificate reject what they give.
    big = form.matrix.entries * form.matrix.m > 200_000
    with np.errstate(all="ignore"), serial_blas() if big else nullcontext():
        try:
            outcome = _Run(form, tol, options, watch).finish(start)
        except ConvergenceError as error:
            # Soft rows can keep the iterates from showing that the hard ones clash.
            hard = form.hard
            if isinstance(error, OutOfTime) or hard.all() or not hard.any():
                raise
            if (ray := refute(form.keeping(hard))) is None:
                raise
            outcome = ray
        if isinstance(outcome, Solution):
            return outcome
        raise conflicts.explain(form, outcome, refute)


class _Run:
    """One solve: Newton's iterates, watched for what is keeping them from converging."""

    def __init__(self, form: Form, tol: float, options: Options, watch: Watch | None = None):
        self.stated = self.form = form
        self.tol, self.options, self.watch = tol, options, watch
        self.terms = Penalty(form.blocks, form.lo, form.hi)
        self.curvature = options.curvature(form, self.terms)
        self.faces: list[Array] = []
        self.point: Iterate | None = None
        self.steps = 0
        self.jumped = self.annealed = self.near_edges = self.doubts_faces = False

    @cached_property
    def hull(self) -> Hull:
        return Hull(self.form, self.curvature.order)

    def finish(self, start: Array | None) -> Solution | Array:
        """The solution, or a ray that proves that there is none."""
        try:
            return self._finish(start)
        except OutOfTime as error:
            late: ConvergenceError = error
            try:
                late = self._failure("reached its time_limit", OutOfTime)
            except OutOfTime:
                # A large matrix refuses the sweeps that would judge the last iterate.
                late.y = None if self.point is None else self.point.y * self.form.unit
                late.details["iterations"] = self.steps
            raise late from None

    def _finish(self, start: Array | None) -> Solution | Array:
        form, guess = self.form, None
        y = np.zeros(form.lo.size) if start is None else self.terms.nearest_allowed(start)
        if not y.size:
            weights = form.divergence.tilt(form.matrix, y, sweep.NONE).weights
            return self._solution(certify(form, weights, y, self.tol))
        matrix = form.matrix
        formed = self.curvature is Curvature.FORMED
        if start is None and formed and matrix.can_centre and matrix.in_memory:
            # A sample costs extra steps, which are slow if they take cone programs.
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
                continue
            if outcome.emptied is not None:
                self._restrict(outcome)
            elif (ray := self._lifted(outcome.ray)) is not None:
                return ray
            elif self.doubts_faces:
                raise self._failure("found the targets too near the edge to judge")
            else:
                self._doubt_faces()
            del self.hull
            form, y = self.form, np.zeros_like(y)

    def _descend(
        self, form: Form, y: Array, guess: Guess | None
    ) -> Solution | Proof | tuple[Form, Array]:
        """Iterate until there is an answer, a proof, or a better place to start again from."""
        point, applied = None, self.curvature is Curvature.APPLIED
        # Without a dense Hessian, looking for a proof costs as much as a dozen steps.
        progress = Progress(self.terms, self.tol, _PATIENCE * (3 if applied else 1))
        for point in iterates(form, self.terms, y, self.curvature, guess, self.tol):
            self.point = point
            if self.steps == 0 and y.any() and not dual_value(point, self.terms) <= 1e-6:
                # Worse than y = 0: a sample that missed a heavy tail, or a poor warm start.
                self.steps += 1
                return self.form, np.zeros_like(y)
            if point.y is y and point.decrement > 10 and not y.any():
                if (start := starts.for_far_targets(point, self.terms)) is not None:
                    self.steps += 1
                    return point.form, start
            progress.note(point)
            if progress.troubled and (remedy := self._remedy(point)) is not None:
                return remedy
            if progress.converged or progress.stuck:
                renewed = point.form.divergence.renewed(point.tilt)
                lagging = point.tilt.defect > 0.01 * point.decrement or point.y is not y
                if renewed is not point.form.divergence and lagging and self._may_step():
                    self.steps += 1
                    return replace(point.form, divergence=renewed), point.y
            if progress.converged or (progress.stuck and self._only_rounding_is_left(point)):
                if (verdict := self._verdict(point)).ok:
                    return self._hidden_face(point, verdict) or self._solution(verdict)
                self.near_edges |= verdict.figures.max() > 1e-3
            if (progress.stuck or not point.settled) and self._sharpen(point, progress.stuck):
                return point.form, point.y
            if not self._may_step():
                raise self._failure(f"reached max_iter={self.options.max_iter}")
            deadline.check()
            if progress.stalled:
                break
            self.steps += 1
            if self.watch:
                self.watch.advance(residual=point.residual)
            if self.near_edges:
                jump = starts.toward_edges(point, self.terms, self.hull.ranges)
                if jump is not None:
                    return point.form, jump
        if point is None and self.steps == 0 and y.any():
            return self.form, np.zeros_like(y)
        if point is None:
            raise self._failure("could not take a step")
        if (remedy := self._remedy(point, last=True)) is not None:
            return remedy
        if self._sharpen(point, True):
            return point.form, point.y
        raise self._failure("stopped making progress")

    def _may_step(self) -> bool:
        return self.steps < self.options.max_iter

    def _sharpen(self, point: Iterate, stuck: bool) -> bool:
        """Go on to a more exact form of the Hessian, if there is one."""
        if self.curvature is Curvature.APPLIED and point.y.size <= MOST_ROWS_RESCUED:
            self.curvature = Curvature.FORMED
        elif self.curvature is Curvature.FORMED and stuck:
            self.curvature = Curvature.FACTORED
        else:
            return False
        vars(self).pop("hull", None)
        return True

    def _only_rounding_is_left(self, point: Iterate) -> bool:
        """Whether steps that have stopped shrinking can be trusted not to hide a longer one."""
        if self.curvature is Curvature.FACTORED:
            return point.undamped and point.decrement <= max(500 * self.tol, 5e-7)
        applied = self.curvature is Curvature.APPLIED
        return applied and point.residual <= self.tol and self.hull.is_redundancy(point.direction)

    def _remedy(self, point: Iterate, last: bool = False) -> Proof | tuple[Form, Array] | None:
        if proof := self._proof(point):
            # Redundant targets may disagree by less than tol, as summed shares do.
            slight = proof.emptied is None and point.residual < 100 * self.tol
            if slight and self.curvature is Curvature.APPLIED and not last:
                return None
            return (point.form, point.y) if slight and self._sharpen(point, True) else proof
        self.near_edges = True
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
            y, spent = annealed(self.form, point.y, self.curvature)
            self.steps, self.annealed = self.steps + spent, spent > 0
        return None if y is None else (point.form, y)

    def _proof(self, point: Iterate) -> Proof | None:
        proof = self.hull.examine(point.y, point.direction, point.tilt.weights)
        doubtful = self.doubts_faces and proof and proof.emptied is not None
        return self.hull.single_rows() if doubtful else proof

    def _hidden_face(self, point: Iterate, verdict: Verdict) -> Proof | None:
        """Tell a true solution from a boundary target that y has merely come very near."""
        if not point.y.any() or verdict.weights.min() > Hull.LIGHT:
            return None
        if isinstance(point.hessian, np.ndarray):
            spread = np.sqrt(point.hessian.diagonal())
            if (verdict.scale > 1e-4 * spread).all() and (spread > 1e-4 * verdict.scale).all():
                if np.linalg.eigvalsh(point.hessian / spread / spread[:, None])[0] > 1e-9:
                    return None
        elif not self.hull.may_empty(point.y, verdict.weights):
            return None
        proof = self._proof(point)
        # A miss below the tolerance is not called infeasible once the certificate holds.
        return proof if proof and proof.emptied is not None else None

    def _restrict(self, proof: Proof) -> None:
        """Facial reduction: go on without the outcomes that a ray empties."""
        assert proof.emptied is not None
        divergence = self.form.divergence.without(proof.emptied)
        if divergence is None:
            face = self.form.divergence.for_feasibility().without(proof.emptied)
            assert face is not None
            needed = Hull(replace(self.form, divergence=face), sweep.DIAGONAL).single_rows()
            if self.doubts_faces or not needed or needed.emptied is not None:
                raise conflicts.worded(self.form, proof.ray, on_boundary=True)
            return self._doubt_faces()
        self.form = replace(self.form, divergence=divergence)
        self.faces.append(proof.ray)

    def _doubt_faces(self) -> None:
        """Go back to all the outcomes, because rounding hid a tiny share that some row needs.

        A target that was rounded onto the end of its row is given that rounding as room.
        """
        form, pressed = self.stated, Hull(self.stated, sweep.DIAGONAL).pressed * self.stated.exact
        room = 4 * farkas.ROUNDING
        lo = np.where(pressed < 0, form.lo - room * np.abs(form.lo), form.lo)
        hi = np.where(pressed > 0, form.hi + room * np.abs(form.hi), form.hi)
        self.form, self.terms = replace(form, lo=lo, hi=hi), Penalty(form.blocks, lo, hi)
        self.faces, self.doubts_faces = [], True

    def _lifted(self, ray: Array) -> Array | None:
        """Extend a ray that works on a face to all outcomes, by adding the rays that cut it out."""
        for factor in (0.0, *(4.0 ** np.arange(20 if self.faces else 0))):
            total = ray + sum(factor ** (i + 1) * face for i, face in enumerate(self.faces[::-1]))
            if (proof := farkas.check(self.stated, total)) and proof.emptied is None:
                return total
        return None

    def _verdict(self, point: Iterate) -> Verdict:
        return certify(self.stated, point.tilt.weights, point.y, self.tol, self.faces)

    def _solution(self, verdict: Verdict) -> Solution:
        return solution(verdict, "NEWTON", {"iterations": self.steps})

    def _failure(
        self, why: str, kind: type[ConvergenceError] = ConvergenceError
    ) -> ConvergenceError:
        if self.point is None:
            y = np.zeros(self.form.lo.size)
            weights = self.form.divergence.tilt(self.form.matrix, y, sweep.NONE).weights
            verdict = certify(self.stated, weights, y, self.tol, self.faces)
        else:
            verdict = self._verdict(self.point)
        return unverified("NEWTON", verdict, {"status": why, "iterations": self.steps}, kind)
