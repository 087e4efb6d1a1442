"""The blocks' part of the dual function, at many multipliers at once."""

from __future__ import annotations

import numpy as np

from .._base.inputs import Array
from .._model.blocks import Block
from .._model.form import Form
from .._model.penalty import Penalty


def conjugate(form: Form, y: Array) -> Array:
    """``b'y`` plus the distortions' conjugates, for each row of ``y``.

    It stays finite past the limits that signs and dual norms put on y, so that a plot can show
    what those limits cut off.
    """
    low, high = form.room(np.zeros(form.lo.size))
    low, high = np.where(np.isinf(low), high, low), np.where(np.isinf(high), low, high)
    penalty = Penalty.of(form)
    total: Array = penalty.conjugate(y, low, high)
    for block in penalty.custom:
        own, bound = y[:, block.rows], np.where(y > 0, high, low)[:, block.rows]
        distinct, places = np.unique(own, axis=0, return_inverse=True)
        total = total + np.vecdot(own, bound) + _through_cvxpy(block, distinct)[places]
    return total


def _through_cvxpy(block: Block, points: Array) -> Array:
    """The greatest ``y'r`` less the penalty on r, which is infinite for some y."""
    import cvxpy as cp

    assert block.distortion is not None
    r, y = cp.Variable(block.size), cp.Parameter(block.size)
    size = block.distortion.expression(r)
    if block.sigma:
        problem = cp.Problem(cp.Maximize(y @ r - block.sigma * size))
    else:
        problem = cp.Problem(cp.Maximize(y @ r), [size <= block.radius])
    values = np.empty(len(points))
    for i, y.value in enumerate(points):
        values[i] = problem.solve(solver="CLARABEL")
    return values
