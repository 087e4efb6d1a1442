"""Solve for many sigmas, each from what its neighbours found."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..._base import deadline
from ..._base.inputs import Array
from ..._base.watch import Watch
from ..._model.blocks import Block
from ..._model.distortions import Norm
from ..._model.family import Family
from ..._model.form import Form
from ..._results.multipliers import misses
from ..._results.solution import Solution, solution
from ..._verify.verdict import Verdict
from ..._verify.verifier import certify
from ...errors import ConvergenceError
from ..lockstep import shared
from ..routing import Solve

# With no more points than this, warm starts are as fast as a batch.
_FEWEST_TOGETHER = 3
# Past this degree, a polynomial magnifies the error in its points more than it gains.
_MOST_POINTS_EXTRAPOLATED = 7


def follow(form: Form, block: Block, sigmas: Array, solve: Solve, watch: Watch) -> list[Solution]:
    """The solution at each of some rising sigmas."""
    solved: dict[int, Solution] = {}
    family = Family(form, sigmas.size, sigmas=(block, sigmas))

    def keep(i: int, found: Solution) -> None:
        solved[i] = found
        watch.advance()

    def solve_at(i: int, start: Array | None) -> None:
        try:
            keep(i, solve(family[i], start))
        except ConvergenceError as error:
            if start is None or deadline.remaining() < 0:
                error.add_note(f"The path had reached sigma = {sigmas[i]:g}.")
                raise
            # A path must not fail where a single solve would succeed.
            solve_at(i, None)

    last = sigmas.size - 1
    solve_at(last, None)
    if last and solved[last].solver == "NEWTON":
        top = solved[last]
        for verdict in _past_threshold(top.verdict, family, block, sigmas):
            keep(last := last - 1, solution(verdict, "NEWTON", {"iterations": 0}))
        if last > _FEWEST_TOGETHER and shared.suits(family):
            solve_at(0, None)
            left = np.arange(1, last)
            shares = (sigmas[left, None] - sigmas[0]) / (sigmas[last] - sigmas[0])
            y = (1 - shares) * solved[0].y + shares * solved[last].y

            def accept(members: Array, verdict: Verdict, steps: Array) -> None:
                for j in np.flatnonzero(verdict.ok).tolist():
                    own = verdict.member(j, family[i := int(left[members[j]])])
                    keep(i, solution(own, "NEWTON", {"iterations": int(steps[j])}))

            # Whatever fails here is solved below, with safeguards.
            between = Family(form, left.size, sigmas=(block, sigmas[left]))
            shared.solve(between, y, top.verdict.tol, accept, top.verdict)
    for i in range(last):
        if i not in solved:
            known = range(i - 1, max(i - 1 - _MOST_POINTS_EXTRAPOLATED, -1), -1)
            earlier = [solved[j] for j in known]
            solve_at(i, _extrapolated(sigmas[i], sigmas[known], earlier) if i else None)
    return [solved[i] for i in range(sigmas.size)]


def _past_threshold(top: Verdict, family: Family, block: Block, sigmas: Array) -> Iterator[Verdict]:
    """Certify a solution with zero distortion for lower sigmas, from the highest down."""
    norm = block.distortion
    if isinstance(norm, Norm) and not misses(top)[block.rows].any():
        for i in np.flatnonzero(sigmas[:-1] >= norm.dual_norm(top.y[block.rows]))[::-1]:
            if not (verdict := certify(family[i], top.weights, top.y, top.tol, top.rays)).ok:
                return
            yield verdict


def _extrapolated(sigma: float, sigmas: Array, earlier: list[Solution]) -> Array:
    """Extend the y of earlier solutions, nearest first, by a polynomial in sigma or 1 / sigma.

    Terms are added only while they shrink, so a kink in the path lowers the degree.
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
