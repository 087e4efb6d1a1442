"""Run Newton's method to a certified answer, a proof of infeasibility, or an honest failure.

The loop runs until `Progress` sees something. What is then done about it is decided here.
"""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._base.threads import serial_blas
from .._base.watch import Watch
from .._linalg import sweep
from .._model.form import Form
from .._model.penalty import Penalty
from .._results.solution import Solution, solution
from .._verify.certificate import DEFAULT_TOL
from .._verify.farkas import Proof
from .._verify.verdict import Verdict
from .._verify.verifier import certify
from ..errors import ConvergenceError, OutOfTime
from . import conflicts, starts
from .damped import Curvature, Damped, Start
from .facial import FacialReduction
from .failures import unverified
from .newton import State, iterate
from .progress import Progress
from .proportional import table_start

# A Hessian of this order takes 200 MB, and a second to factor.
MOST_DENSE_ROWS = 5000
# Up to here, a Hessian is formed after all when products with it do not settle the weights.
_MOST_ROWS_RESCUED = 2500
# Measured in products with m dense rows: forming their Hessian costs m times the first figure,
# and the factorisations of one step with bounds or caps cost m * m / k times the second.
_FORMING, _FACTORING = 0.05, 0.2
# Products are tried first past this many rows, if such a step costs this many. Below either
# figure they gained nothing in trials.
_ROWS_WORTH_PRODUCTS, _COST_WORTH_PRODUCTS = 400, 100
# From this many multiplications in a Hessian, BLAS would start threads, which only slow a sweep.
_THREADED_WORK = 200_000
# A trial in the search for a minimal conflict gets this many steps; a proof seldom takes twenty.
_REFUTING_STEPS = 100
# Where rounding stops a factored Hessian's steps from shrinking, they may be this many times tol,
# or half of the 1e-6 that is promised for nearly dependent rows.
_STAGNANT_DECREMENT, _PROMISED_DECREMENT = 500, 5e-7
# Redundant targets may disagree by less than tol, as summed shares do. A ray that is found with a
# residual below this many times tol is not believed until the most exact Hessian agrees.
_SLIGHT_RESIDUAL = 100
# A certificate that fails by this much, where Newton's steps are tiny, points to a rare share.
_FAR_FROM_CERTIFIED = 1e-3


@dataclass(frozen=True)
class Options:
    """The settings of the Newton solver."""

    max_iter: int = 500
    hessian: str = "auto"

    def curvature(self, form: Form, penalty: Penalty) -> Curvature:
        """How the Hessian is held at first."""
        m, needs_dense = form.A.m, penalty.needs_dense_hessian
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
        small = self.hessian == "auto" and m <= form.A.most_formed_rows
        if m > _ROWS_WORTH_PRODUCTS and form.A.in_memory and not (penalty.smooth or penalty.curved):
            small &= _formed_step_cost(form) < _COST_WORTH_PRODUCTS
        return Curvature.FORMED if dense or small else Curvature.APPLIED


def _formed_step_cost(form: Form) -> float:
    """What a step with bounds or caps costs with a formed Hessian, in products without one."""
    return form.A.m * (_FORMING + _FACTORING * form.A.m / form.A.k)


def solve(
    form: Form,
    tol: float = DEFAULT_TOL,
    start: Array | None = None,
    options: Options | None = None,
    watch: Watch | None = None,
) -> Solution:
    """Solve by Newton's method, from the multipliers ``start`` if they are given."""
    scaled, unit = form.equilibrated()
    run = _Run(scaled, tol, options or Options(), watch)

    def refute(part: Form) -> Array | None:
        found = _Run(part, tol, Options(_REFUTING_STEPS)).finish(None)
        return found.ray if isinstance(found, Proof) else None

    def failure(why: str, kind: type[ConvergenceError] = ConvergenceError) -> ConvergenceError:
        details = {"status": why, "iterations": run.steps}
        return unverified("NEWTON", run.verdict().rescaled(form, unit), details, kind)

    # Trial points overflow freely; the line search and the certificate reject what they give.
    threaded = form.A.entries * form.A.m > _THREADED_WORK
    with np.errstate(all="ignore"), serial_blas() if threaded else nullcontext():
        try:
            found = run.finish(None if start is None else start / unit)
        except OutOfTime as late:
            late.y = None if run.state is None else run.state.y * unit
            late.details["iterations"] = run.steps
            try:
                raise failure("reached its time_limit", OutOfTime) from None
            except OutOfTime as error:
                # A large matrix refuses the sweeps that would judge the last iterate.
                raise (late if error.certificate is None else error) from None
        if isinstance(found, Verdict):
            return solution(found.rescaled(form, unit), "NEWTON", {"iterations": run.steps})
        if isinstance(found, str):
            raise failure(found)
        if found.face:
            raise conflicts.worded(form, conflicts.Conflict(found.ray * unit), on_boundary=True)
        conflict = conflicts.minimal(scaled, found.ray, refute)
        raise conflicts.worded(form, conflict._replace(ray=conflict.ray * unit))


class _Run:
    """One solve. It ends in a verdict that holds, a proof, or the reason why it has neither."""

    def __init__(self, form: Form, tol: float, options: Options, watch: Watch | None = None):
        self.tol, self.options, self.watch = tol, options, watch
        self.faces, self.penalty = FacialReduction(form), Penalty.of(form)
        self.curvature = options.curvature(form, self.penalty)
        self.state: State | None = None
        self.steps, self.rare_shares = 0, False

    def finish(self, given: Array | None) -> Verdict | Proof | str:
        form = self.faces.form
        if not form.lo.size:
            return self.verdict()
        found: Start | Verdict | Proof | str = Start(form, np.zeros(form.lo.size))
        if given is not None:
            found = Start(form, self.penalty.nearest_allowed(given))
        elif self.curvature is Curvature.FORMED:
            found = starts.from_sample(form, self.penalty) or found
        while isinstance(found, Start):
            found = self._descend(found)
            if isinstance(found, Proof):
                found = self.faces.reduce(found) or Start(self.faces.form, np.zeros(form.lo.size))
                self.penalty = Penalty.of(self.faces.form)
        return found

    def verdict(self) -> Verdict:
        """The verifier's word on the last iterate, or on the prior if there is none."""
        form = self.faces.form
        y = np.zeros(form.lo.size) if self.state is None else self.state.y
        tilt = form.objective.tilt(form.A, y, sweep.NONE) if self.state is None else self.state.tilt
        return certify(self.faces.stated, tilt.weights, y, self.tol, self.faces.rays)

    def _descend(self, start: Start) -> Start | Verdict | Proof | str:
        """Iterate until there is an outcome, or a better place to start again from."""
        if better := table_start(start, self.faces.hull):
            return better
        rule = Damped(start, self.penalty, self.curvature, self.tol)
        self.state, progress = rule.state, Progress(rule)
        if not self.steps and start.y.any() and starts.worse_than_zero(rule):
            self.steps += 1
            return Start(self.faces.form, 0 * start.y)

        def stop(state: State) -> bool:
            if state.step is None:
                self.steps += 1
                if self.watch:
                    self.watch.advance(residual=rule.last.residual)
                deadline.check()
                return False
            progress.note()
            seen = progress.converged or progress.stagnant or progress.slow or progress.stalled
            return seen or self._outgrown(rule) or self.rare_shares or self._out_of_steps

        while iterate(rule, rule, rule.state, stop):
            if (found := self._respond(rule, progress, start)) is not None:
                return found
            if progress.stalled:
                break
        if rule.state.step is None and not self.steps:
            return "could not take a step"
        return self._proof(rule, last=True) or self._sharper(rule) or "stopped making progress"

    @property
    def _out_of_steps(self) -> bool:
        return self.steps >= self.options.max_iter

    def _outgrown(self, rule: Damped) -> bool:
        """Whether products left the model unsolved, or cost more than a formed Hessian would."""
        form = rule.form
        optional = self.options.hessian == "auto" and form.A.m <= form.A.most_formed_rows
        products = rule.hessian.scatter.products if rule.kind is Curvature.APPLIED else 0
        return not rule.state.step.solved or (optional and products > _formed_step_cost(form))

    def _respond(
        self, rule: Damped, progress: Progress, start: Start
    ) -> Start | Verdict | Proof | str | None:
        """Act on what the loop stopped for. None means that it should carry on."""
        y, tilt, step = rule.state.y, rule.state.tilt, rule.state.step
        if progress.slow and (found := self._proof(rule)):
            return found
        if tilt.defect and (progress.converged or progress.stagnant) and not self._out_of_steps:
            # The proximal point method's outer step. Each centre is worth at least one inner one.
            moved = rule.form.objective.recentred(tilt)
            if moved is not rule.form.objective and (y is not start.y or step.error < tilt.defect):
                self.steps += 1
                return Start(replace(rule.form, objective=moved), y)
        only_rounding = step.error <= max(_STAGNANT_DECREMENT * self.tol, _PROMISED_DECREMENT)
        only_rounding &= self.curvature is Curvature.FACTORED and step.conclusive
        if progress.converged or (progress.stagnant and only_rounding):
            if (verdict := self.verdict()).ok:
                return self.faces.hidden_face(rule, verdict) or verdict
            self.rare_shares |= verdict.figures.max() > _FAR_FROM_CERTIFIED
        if progress.stagnant or (self._outgrown(rule) and self.curvature is Curvature.APPLIED):
            if sharper := self._sharper(rule):
                return sharper
        if self._out_of_steps:
            return f"reached max_iter={self.options.max_iter}"
        if self.rare_shares and (scaled := starts.iterative_scaling(rule, self.faces.hull.ranges)):
            self.steps += 1
            return scaled
        return None

    def _proof(self, rule: Damped, last: bool = False) -> Proof | Start | None:
        """Look for a Farkas ray. If there is none, the slow steps may be due to rare shares."""
        if (proof := self.faces.search(rule)) is None:
            first, self.rare_shares = not self.rare_shares, True
            return starts.saturated(rule, self.faces.hull.at_ends) if first else None
        step = rule.state.step
        if proof.face or step is None or step.residual >= _SLIGHT_RESIDUAL * self.tol:
            return proof
        if self.curvature is Curvature.APPLIED and not last:
            return None
        return self._sharper(rule) or proof

    def _sharper(self, rule: Damped) -> Start | None:
        """Go on with a more exact form of the Hessian, if there is one."""
        if self.curvature is Curvature.APPLIED and rule.form.A.m <= _MOST_ROWS_RESCUED:
            self.curvature = Curvature.FORMED
        elif self.curvature is Curvature.FORMED:
            self.curvature = Curvature.FACTORED
        else:
            return None
        return Start(rule.form, rule.state.y)
