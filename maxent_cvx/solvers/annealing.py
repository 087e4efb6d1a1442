"""Reach a large sigma through smaller ones.

When soft targets lie outside the hull and sigma is large, the dual is nearly piecewise linear
and Newton's method crawls. But y then grows almost linearly in sigma, so each of a few easy
problems predicts the next.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import islice

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._model.form import Form
from .._model.penalty import Penalty
from .newton import Curvature, iterates

_STEPS_A_STAGE = 15
_MOST_STAGES = 60
# Scores that span less than this leave the weights well spread, so sigma is not the trouble.
_EASY_RANGE = 30.0


def annealed(form: Form, y: Array, kind: Curvature) -> tuple[Array | None, int]:
    """Multipliers near the solution, if any, and the steps spent. Newton's method is slow at y."""
    span = float(np.ptp(form.matrix.scores(y * ~form.hard)))
    if not span > 3 * _EASY_RANGE:
        return None, 0
    share, growth, spent = _EASY_RANGE / span, 4.0, 0
    reached, known, slope = 0.0, np.zeros_like(y), np.zeros_like(y)
    for _ in range(_MOST_STAGES):
        deadline.check()
        if growth < 1.1 or share < 1e-18:
            break
        found, steps = _stage(form, share, known + (share - reached) * slope, kind)
        spent += steps
        if found is None and not reached:
            share /= 100
            continue
        if found is None:
            growth **= 0.5
        elif share == 1:
            return found, spent
        else:
            slope, known, reached = (found - known) / (share - reached), found, share
            growth = min(growth ** (1.5 if steps <= 4 else 1), 100)
        share = min(reached * growth, 1.0)
    return None, spent


def _stage(form: Form, share: float, start: Array, kind: Curvature) -> tuple[Array | None, int]:
    """Solve roughly with a share of every sigma, and count the steps."""
    blocks = tuple(replace(b, sigma=b.sigma * share) if b.sigma else b for b in form.blocks)
    terms = Penalty(blocks, form.lo, form.hi)
    points = iterates(replace(form, blocks=blocks), terms, terms.nearest_allowed(start), kind)
    for steps, point in enumerate(islice(points, _STEPS_A_STAGE)):
        if point.decrement < 1e-3:
            return point.y + point.direction, steps
    return None, _STEPS_A_STAGE
