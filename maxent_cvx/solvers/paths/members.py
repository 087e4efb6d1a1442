"""Steps and certificates for one problem at many sigmas."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..._base.inputs import Array
from ..._model.blocks import Block
from ..._model.form import Form
from ..._model.penalty import Penalty
from ..._results.solution import Solution, solution
from ..._verify.verifier import certify
from ..subproblem import Minimiser, minimise_model


def can_batch(form: Form, block: Block) -> bool:
    """Whether every block's step and cost can be taken for many sigmas at once."""
    penalty = Penalty.of(form.with_sigma(block, 1.0))
    return penalty.batches and not (penalty.couplings and form.lo is not form.hi)


def steps(
    form: Form, block: Block, sigmas: Array, hessian: Array, y: Array, moments: Array
) -> Minimiser:
    """Newton's step for each sigma, from its y, given the moments there."""
    together = Penalty.of(form.with_sigma(block, sigmas[:, None]))
    direction, fall, _, solved = minimise_model(together, hessian, y, *form.room(moments))
    solved = np.full(len(y), solved)
    # A batch has no line search for its steps, so the hard ones are taken singly, each from
    # where its neighbour ended, which has nearly the right rows active.
    for i in np.flatnonzero(~solved & np.isfinite(direction).all(axis=1)):
        penalty = Penalty.of(form.with_sigma(block, sigmas[i]))
        lead = y[i - 1] + direction[i - 1] - y[i] if i else 0 * y[i]
        alone = minimise_model(
            penalty, hessian[i], y[i] + lead, *form.room(moments[i] - hessian[i] @ lead)
        )
        direction[i], solved[i] = lead + alone.direction, alone.solved
        fall[i] = hessian[i] @ direction[i]
    return Minimiser(direction, fall, solved=solved)


def certified(
    like: Solution, block: Block, sigmas: Array, weights: Sequence[Array], y: Array, steps: int
) -> Iterator[Solution | None]:
    """The solution at each sigma, or None where its certificate fails.

    The problem, the tolerance and any rays of the boundary are those of ``like``.
    """
    form, tol, rays = like.form, like.verdict.tol, like.verdict.rays
    count = form.A.batch_size if form.objective.batches and can_batch(form, block) else 1
    for start in range(0, sigmas.size, count):
        run = slice(start, start + count)
        forms = [form.with_sigma(block, sigma) for sigma in sigmas[run]]
        if count == 1:
            verdicts = [certify(forms[0], weights[start], y[start], tol, rays)]
        else:
            together = form.with_sigma(block, sigmas[run, None])
            batch = certify(together, np.array(weights[run]), y[run], tol, rays)
            verdicts = [batch.member(i, own) for i, own in enumerate(forms)]
        yield from (
            solution(v, "NEWTON", {"iterations": steps}) if v.ok else None for v in verdicts
        )
