"""Solve for many sigmas, each from what its neighbours found."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..distortions import Norm
from ..form import Block, Form
from ..inputs import Array
from ..multipliers import misses
from ..penalties import with_sigma
from ..solution import Solution
from ..threads import serial_blas
from . import corrector
from .sigma_batch import SigmaBatch, can_batch, certificate
from .watch import Watch

Solve = Callable[[Form, Array | None], Solution]

# Solved points this close, in standard deviations of A'y, can be interpolated between.
_NEAR = 1.0
_MOST_POINTS_EXTRAPOLATED = 7


def follow(form: Form, block: Block, sigmas: Array, solve: Solve, watch: Watch) -> list[Solution]:
    """The solution at each of some rising sigmas."""
    solved: dict[int, Solution] = {}

    def keep(i: int, solution: Solution) -> None:
        solved[i] = solution
        watch.advance()

    def solve_at(i: int, start: Array | None) -> None:
        y = None if start is None else start / form.unit
        keep(i, solve(with_sigma(form, block, sigmas[i]), y))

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
    scale, guesses = earlier[0].row_scales / earlier[0].form.unit, []
    for target, nodes in ((sigma, sigmas), (1 / sigma, 1 / sigmas)):
        table = np.array([one.y for one in earlier])
        # Measuring the nodes from the target keeps the differences in range.
        nodes = (nodes - target) / (nodes[0] - target or 1.0)
        guess, size = table[0], math.inf
        for degree in range(1, len(nodes)):
            with np.errstate(all="ignore"):
                table = np.diff(table, axis=0) / (nodes[degree:] - nodes[:-degree])[:, None]
                term = table[0] * np.prod(-nodes[:degree])
            if not (length := np.abs(term) @ scale) < size:
                break
            guess, size = guess + term, length
        guesses.append((size, guess))
    return min(guesses, key=lambda pair: pair[0])[1]
