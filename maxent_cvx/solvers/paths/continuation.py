"""Solve for many sigmas, each from what its neighbours found."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

import numpy as np

from ..._base import deadline
from ..._base.inputs import Array
from ..._base.threads import serial_blas
from ..._base.watch import Watch
from ..._model.blocks import Block
from ..._model.distortions import Norm
from ..._model.form import Form
from ..._results.multipliers import misses
from ..._results.solution import Solution
from ...errors import ConvergenceError
from . import corrector
from .members import certified

Solve = Callable[[Form, Array | None], Solution]

# Solved points this close, in standard deviations of A'y, can be interpolated between.
_NEAR = 1.5
# Past this degree, a polynomial magnifies the error in its points more than it gains.
_MOST_POINTS_EXTRAPOLATED = 7


def follow(form: Form, block: Block, sigmas: Array, solve: Solve, watch: Watch) -> list[Solution]:
    """The solution at each of some rising sigmas."""
    solved: dict[int, Solution] = {}

    def keep(i: int, solution: Solution) -> None:
        solved[i] = solution
        watch.advance()

    def solve_at(i: int, start: Array | None) -> None:
        try:
            keep(i, solve(form.with_sigma(block, sigmas[i]), start))
        except ConvergenceError as error:
            if start is None or deadline.remaining() < 0:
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
                    for i, one in corrector.fill(block, sigmas[: last + 1], anchors):
                        keep(i, one)
    for i in range(last):
        if i not in solved:
            known = range(i - 1, max(i - 1 - _MOST_POINTS_EXTRAPOLATED, -1), -1)
            earlier = [solved[j] for j in known]
            solve_at(i, _extrapolated(sigmas[i], sigmas[known], earlier) if i else None)
    return [solved[i] for i in range(sigmas.size)]


def _past_threshold(top: Solution, block: Block, sigmas: Array) -> list[Solution]:
    """Certify a solution with zero distortion for lower sigmas, from the highest down."""
    norm = block.distortion
    if not isinstance(norm, Norm) or misses(top.verdict)[block.rows].any():
        return []
    sigmas = sigmas[sigmas >= norm.dual_norm(top.y[block.rows])][::-1]
    y = np.tile(top.y, (sigmas.size, 1))
    found = certified(top, block, sigmas, [top.weights] * sigmas.size, y, 0)
    return [one for one in takewhile(bool, found) if one]


def _distance(first: Solution, second: Solution) -> float:
    """The root of the relative entropies of two solutions from each other, added."""
    return math.sqrt(abs((first.y - second.y) @ (first.verdict.moments - second.verdict.moments)))


def _extrapolated(sigma: float, sigmas: Array, earlier: list[Solution]) -> Array:
    """Extend the y of earlier solutions, nearest first, by a polynomial in sigma or 1 / sigma.

    Penalty are added only while they shrink, so a kink in the path lowers the degree.
    """
    scale, y = earlier[0].verdict.scale, np.array([one.y for one in earlier])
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
