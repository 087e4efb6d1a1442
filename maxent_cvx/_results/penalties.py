"""Pick a penalised block, and read off what Section IV says about it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._model.form import Block, Form
from .._model.penalty import Penalty
from .multipliers import misses

if TYPE_CHECKING:
    from .solution import Solution


class NoThresholdError(ValueError):
    """The block may have a threshold, but it cannot be computed."""

    def __str__(self) -> str:
        return f"The exact threshold cannot be computed: {self.args[0]}"


class RowSets(NamedTuple):
    """The positions of the rows that are outside their bounds, on one, and strictly inside."""

    violated: NDArray[np.intp]
    tight: NDArray[np.intp]
    slack: NDArray[np.intp]


def chosen_block(form: Form, name: str | None) -> Block:
    """The block of this name or, without one, the only soft block, tolerance or block."""
    names = [block.name for block in form.blocks]
    if name is not None:
        if name not in names:
            raise ValueError(f"No moment constraint is named {name!r}; there are {names}.")
        return form.blocks[names.index(name)]
    soft = [block for block in form.blocks if block.sigma]
    candidates = soft or [block for block in form.blocks if block.distortion] or form.blocks
    if not candidates:
        raise ValueError("The problem has no moment constraint. Add one, with .soft(mx.Norm(p)).")
    if len(candidates) > 1:
        listed = [block.name for block in candidates]
        raise ValueError(f"Say which constraint is meant: pass block= one of {listed}.")
    return candidates[0]


def with_block(form: Form, changed: Block) -> Form:
    """The same rows, with one block's distortion, sigma or radius changed."""
    blocks = tuple(changed if block.name == changed.name else block for block in form.blocks)
    return replace(form, blocks=blocks)


def with_sigma(form: Form, block: Block, sigma: Any) -> Form:
    """The same rows, with one block soft at this sigma, or at a column of them."""
    return with_block(
        form, replace(block, sigma=sigma if np.ndim(sigma) else float(sigma), radius=None)
    )


def row_sets(solution: Solution, name: str | None) -> RowSets:
    """Sort the rows of one block, or all rows, as in Theorem 4.7."""
    rows = slice(None) if name is None else chosen_block(solution.form, name).rows
    violated, active = misses(solution)[rows] != 0, solution.active[rows]
    return RowSets(*map(np.flatnonzero, (violated, active & ~violated, ~active)))


def equivalent_sigmas(solution: Solution) -> dict[str, float]:
    """For each tolerance, the sigma at which a penalty gives the same weights."""
    form, y = solution.form, solution.y / solution.form.unit
    terms = Penalty(form.blocks, form.lo, form.hi)
    sigmas = {b.name: tolerance.sigma(y[b.rows]) for b, tolerance in terms.tolerances.items()}
    if any(block.radius for block in terms.custom):
        with np.errstate(all="ignore"):
            metric = np.where(solution.row_scales > 1e-130, solution.row_scales, 1.0) ** 2
            found = terms.prox(y, *terms.shifted(y, *form.room(solution.row_means)), metric).conic
        sigmas |= {b.name: float(one.sigma) for b, one in found.items() if b.radius}
    return sigmas


def equivalent_sigma(solution: Solution, name: str | None) -> float:
    """One of `equivalent_sigmas`: the one named, or the only one."""
    sigmas = equivalent_sigmas(solution)
    if name is None and len(sigmas) > 1:
        raise ValueError(f"Say which constraint is meant: pass block= one of {list(sigmas)}.")
    block = chosen_block(solution.form, next(iter(sigmas), None) if name is None else name)
    if block.name not in sigmas:
        raise ValueError(
            f"Constraint {block.name!r} is {block.kind}, and only one stated with "
            ".within(distortion, radius) has an equivalent sigma. For a radius of zero, use "
            "exact_threshold()."
        )
    return sigmas[block.name]
