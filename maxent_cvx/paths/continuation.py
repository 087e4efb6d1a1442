"""Solve for many sigmas, each from what its neighbours found."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..analysis.multipliers import misses
from ..analysis.penalties import chosen_block, with_block, with_sigma
from ..distortions import Norm
from ..errors import ConvergenceError
from ..form import Block, Form
from ..inputs import Array
from ..solution import Solution
from ..solvers.watch import Watch
from ..terms import Terms
from ..threads import serial_blas
from . import corrector
from .sigma_batch import SigmaBatch, can_batch, certificate

Solve = Callable[[Form, Array | None, Terms | None], Solution]

# Solved points this close, in standard deviations of A'y, can be interpolated between.
_NEAR = 1.5
_MOST_POINTS_EXTRAPOLATED = 7


def follow(form: Form, block: Block, sigmas: Array, solve: Solve, watch: Watch) -> list[Solution]:
    """The solution at each of some rising sigmas."""
    solved: dict[int, Solution] = {}
    terms_for = _sharing_a_cone_step(form, block)

    def keep(i: int, solution: Solution) -> None:
        solved[i] = solution
        watch.advance()

    def solve_at(i: int, start: Array | None) -> None:
        tuned, y = with_sigma(form, block, sigmas[i]), None if start is None else start / form.unit
        try:
            keep(i, solve(tuned, y, terms_for(tuned)))
        except ConvergenceError as error:
            if start is None or watch.remaining < 0:
                error.add_note(f"The path had reached sigma = {sigmas[i]:g}.")
                raise
            # A path must not fail where a single solve would succeed.
            solve_at(i, None)

    last = sigmas.size - 1
    solve_at(last, None)
    if last and solved[last].solver == "NEWTON":
        for solution in _past_threshold(solved[last], block, sigmas[:last]):
            keep(last := last - 1, solution)
        if last > 3 and corrector.can_correct(solved[last].form, block, last):
            solve_at(0, None)
            gaps = [(0, last)]
            for low, high in gaps:
                if high - low > 1 and _distance(solved[low], solved[high]) > _NEAR:
                    middle = (low + high) // 2
                    share = (sigmas[middle] - sigmas[low]) / (sigmas[high] - sigmas[low])
                    solve_at(middle, (1 - share) * solved[low].y + share * solved[high].y)
                    gaps += [(low, middle), (middle, high)]
            anchors = {i: one for i, one in solved.items() if i <= last}
            # Whatever fails here is solved below, with safeguards.
            with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError), serial_blas():
                if len(anchors) <= last:
                    for i, one in corrector.fill(block, sigmas[: last + 1], anchors, watch):
                        keep(i, one)
    for i in range(last):
        if i not in solved:
            known = range(i - 1, max(i - 1 - _MOST_POINTS_EXTRAPOLATED, -1), -1)
            earlier = [solved[j] for j in known]
            solve_at(i, _extrapolated(sigmas[i], sigmas[known], earlier) if i else None)
    return [solved[i] for i in range(sigmas.size)]


def _sharing_a_cone_step(form: Form, block: Block) -> Callable[[Form], Terms | None]:
    """Compile the step of custom distortions once, with the block's sigma as a parameter."""
    soft = with_sigma(form, block, 1.0)
    if not Terms(soft.blocks, form.lo, form.hi).custom:
        return lambda _: None
    import cvxpy as cp

    from ..cones import ConeStep

    sigma = cp.Parameter(nonneg=True)
    blocks = with_block(form, replace(block, sigma=sigma, radius=None)).blocks
    step = ConeStep(blocks, form.lo, form.hi)

    def terms_for(tuned: Form) -> Terms:
        terms = Terms(tuned.blocks, form.lo, form.hi)
        terms.cone_step, sigma.value = step, chosen_block(tuned, block.name).sigma
        return terms

    return terms_for


def _past_threshold(top: Solution, block: Block, sigmas: Array) -> list[Solution]:
    """Certify a solution with zero distortion for lower sigmas, from the highest down."""
    form, tol, norm = top.form, top.certificate.tol, block.distortion
    if not isinstance(norm, Norm) or misses(top)[block.rows].any() or not can_batch(form, block):
        return []
    sigmas = sigmas[sigmas >= norm.dual_norm(top.y[block.rows])][::-1]
    if not sigmas.size:
        return []
    shared = (top.y / form.unit, top.row_means, top.row_scales, np.array(top.relative_entropy))
    with np.errstate(all="ignore"):
        checks = SigmaBatch(form, block, sigmas).judge(*shared, tol)
    found = []
    for sigma, rows in zip(sigmas, checks, strict=True):
        if not (proof := certificate(top.certificate.exponential_form, rows, tol, form)):
            break
        tuned, objective = with_sigma(form, block, sigma), top.relative_entropy + rows.charge
        found.append(
            replace(
                top, form=tuned, certificate=proof, objective=objective, details={"iterations": 0}
            )
        )
    return found


def _distance(first: Solution, second: Solution) -> float:
    """The root of the relative entropies of two solutions from each other, added."""
    centres = first.form.matrix.centre - second.form.matrix.centre
    moved = centres + first.row_means - second.row_means
    return math.sqrt(abs((first.y - second.y) / first.form.unit @ moved))


def _extrapolated(sigma: float, sigmas: Array, earlier: list[Solution]) -> Array:
    """Extend the y of earlier solutions, nearest first, by a polynomial in sigma or 1 / sigma.

    Terms are added only while they shrink, so a kink in the path lowers the degree.
    """
    scale, y = earlier[0].row_scales / earlier[0].form.unit, np.array([one.y for one in earlier])
    # Measuring the nodes from the target keeps their products in range.
    nodes = np.array([sigmas / sigma, sigma / sigmas]) - 1
    with np.errstate(all="ignore"):
        gaps = nodes[:, None] - nodes[..., None] + np.eye(len(y))
        factors = np.cumprod(-nodes, axis=1) / -nodes
        # Row d holds the weights of the points in Newton's term of degree d.
        terms = np.tril(factors[..., None] / np.cumprod(gaps, axis=1)) @ y
        sizes = np.abs(terms) @ scale
    sizes[:, 0] = np.inf
    used = np.cumprod(sizes[:, 1:] < sizes[:, :-1], axis=1).sum(axis=1)
    best = np.argmin(sizes[(0, 1), used])
    return np.asarray(terms[best, : used[best] + 1].sum(axis=0))
