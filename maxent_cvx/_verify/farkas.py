"""Check what a Farkas ray proves: that the hard rows cannot be met, or only with some zeros.

Every claim is held against all the outcomes, with an allowance for rounding and no other.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._base.inputs import EPS, Array, Mask
from .._linalg import sweep
from .._model.form import Form

# The relative error of a short dot product, with room to spare.
ROUNDING = 8 * EPS
# A ray so faint that it cannot rule out a weight of this size anywhere proves no zeros.
_UNSEEN_WEIGHT = 1e-7


@dataclass(frozen=True)
class Proof:
    """A ray, signed like y, and the outcomes that it empties. None means that it is infeasible."""

    ray: Array
    emptied: Mask | None = None


def check(form: Form, ray: Array, scores: Array | None = None) -> Proof | None:
    """What a ray proves, if anything. ``scores`` is ``A'ray``, for a matrix with no centre."""
    if ray[~form.hard].any():
        return None
    divergence, scores = form.divergence, form.matrix.scores(ray) if scores is None else scores
    noise = np.asarray(form.matrix.vector(sweep.sizes, y=ray))
    noise = ROUNDING * (noise + np.abs(ray) @ np.abs(_pressed_bounds(form, ray)))
    excess = scores - limit(form, ray)
    if not np.isfinite(excess).all():
        return None
    if divergence.lowest(excess - noise)[0] > 0:
        return Proof(ray)
    lowest, threshold = divergence.lowest(excess + noise)
    if lowest < 0:
        return None
    height, doubt = excess - threshold, noise + lowest
    emptied = (height > 16 * doubt) & divergence.can_vanish()
    # Rounding leaves room for a weight of doubt / height. With one row, there is no sum to round.
    clear = np.count_nonzero(ray) == 1 or (emptied & (height * _UNSEEN_WEIGHT > doubt)).any()
    return Proof(ray, emptied) if clear and emptied.any() else None


def limit(form: Form, ray: Array) -> float:
    """The greatest ``ray @ A w`` that the hard rows allow."""
    total = math.fsum(ray * _pressed_bounds(form, ray))
    for block in form.blocks:
        if block.radius is None or block.distortion is None or not ray[block.rows].any():
            continue
        if tolerance := block.distortion.tolerance(block.radius):
            total += tolerance.support(ray[block.rows])
        else:
            from .._model.custom.penalty import support

            total += support(block.distortion, block.radius, ray[block.rows])
    return total


def on_face(form: Form, rays: Sequence[Array]) -> Form:
    """The problem without the outcomes that each ray in turn proves to be empty."""
    for ray in rays:
        proof = check(form, ray)
        if proof is not None and proof.emptied is not None:
            divergence = form.divergence.without(proof.emptied)
            form = replace(form, divergence=divergence or form.divergence)
    return form


def _pressed_bounds(form: Form, ray: Array) -> Array:
    return np.where(ray > 0, form.hi, np.where(ray < 0, form.lo, 0))
