"""Solve for many sigmas, each from what its neighbours found."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from ..form import Block, Form
from ..inputs import Array
from ..penalties import with_block
from ..solution import Solution

Solve = Callable[[Form, Array | None], Solution]


def follow(form: Form, block: Block, sigmas: Array, solve: Solve) -> Iterator[Solution]:
    """Yield the solution at each of some rising sigmas."""
    y = None
    for sigma in sigmas.tolist():
        solution = solve(with_block(form, replace(block, sigma=sigma, radius=None)), y)
        y = solution.y / form.unit
        yield solution
