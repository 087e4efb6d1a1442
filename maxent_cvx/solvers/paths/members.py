"""Steps and certificates for one problem at many sigmas."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..._base.inputs import BLOCK_ENTRIES, Array
from ..._model.form import Block, Form
from ..._model.penalty import Penalty
from ..._results.penalties import with_sigma
from ..._results.solution import Solution, solution
from ..._verify.verifier import certify
from ..step import Step, newton_step


def can_batch(form: Form, block: Block) -> bool:
    """Whether every block's step and charge can be taken for many sigmas at once."""
    terms = _terms(with_sigma(form, block, 1.0))
    return terms.batches and not (terms.couplings and form.lo is not form.hi)


def steps(form: Form, block: Block, sigmas: Array, hessian: Array, y: Array, mean: Array) -> Step:
    """Newton's step for each sigma, from its y, given the moments there."""
    together = _terms(with_sigma(form, block, sigmas[:, None]))
    direction, fall, _, settled = newton_step(together, hessian, y, *form.room(mean))
    settled = np.full(len(y), settled)
    # A batch has no line search for its steps, so the hard ones are taken singly, each from
    # where its neighbour ended, which has nearly the right rows active.
    for i in np.flatnonzero(~settled & np.isfinite(direction).all(axis=1)):
        terms = _terms(with_sigma(form, block, sigmas[i]))
        lead = y[i - 1] + direction[i - 1] - y[i] if i else 0 * y[i]
        alone = newton_step(terms, hessian[i], y[i] + lead, *form.room(mean[i] - hessian[i] @ lead))
        direction[i], settled[i] = lead + alone.direction, alone.settled
        fall[i] = hessian[i] @ direction[i]
    return Step(direction, fall, settled=settled)


def certified(
    like: Solution, block: Block, sigmas: Array, weights: Sequence[Array], y: Array, steps: int
) -> Iterator[Solution | None]:
    """The solution at each sigma, or None where its certificate fails.

    The problem, the tolerance and any rays of the boundary are those of ``like``.
    """
    form, tol, matrix = like.stated, like.certificate.tol, like.form.matrix
    shared = matrix.in_one_block and form.divergence.batches and can_batch(form, block)
    count = max(BLOCK_ENTRIES // matrix.entries, 1) if shared else 1
    for start in range(0, sigmas.size, count):
        run = slice(start, start + count)
        forms = [with_sigma(form, block, sigma) for sigma in sigmas[run]]
        if count == 1:
            verdicts = [certify(forms[0], weights[start], y[start], tol, like.rays)]
        else:
            together = with_sigma(form, block, sigmas[run, None])
            batch = certify(together, np.array(weights[run]), y[run], tol, like.rays)
            verdicts = [batch.member(i, own) for i, own in enumerate(forms)]
        yield from (
            solution(v, "NEWTON", {"iterations": steps}) if v.ok else None for v in verdicts
        )


def _terms(form: Form) -> Penalty:
    return Penalty(form.blocks, form.lo, form.hi)
