"""Check what a Farkas ray proves: that the hard rows cannot be met, or only on a face.

Every claim is held against all the outcomes, with an allowance for rounding and no other.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.inputs import EPS, Array, Mask
from .._model.blocks import binding
from .._model.form import Form

# The relative error of a short dot product, with room to spare.
ROUNDING = 8 * EPS
# Where a weight is unbounded, no margin can absorb the error in a computed ray. There a score of
# this many roundings counts as zero: the claim is for rows that differ from A by 1e-13 at most.
LEVEL = 64
# One row's entry must stand this many times clear of its rounding before its weight is fixed.
_CLEAR = 16
# Any other ray fixes only weights that it confines to this much in all: a tenth of the error that
# counts as wrong in the planted problems.
_UNSEEN_WEIGHT = 1e-7


class Face(NamedTuple):
    """The weights that a ray forces to the lower and the upper end of their domain."""

    low: Mask
    high: Mask


class Proof(NamedTuple):
    """A ray, signed like y, and the face that it exposes. None means that it is infeasible."""

    ray: Array
    face: Face | None = None


def check(form: Form, ray: Array, scores: Array | None = None) -> Proof | None:
    """What a ray proves, if anything. ``scores`` is ``A'ray``, for an A with no centre."""
    if ray[~form.hard].any():
        return None
    objective, scores = form.objective, form.A.rmatvec(ray) if scores is None else scores
    region, noise = objective.region, ROUNDING * form.A.magnitudes(ray)
    bound = limit(form, ray)
    slop = ROUNDING * float(np.abs(ray) @ np.abs(binding(ray, form.lo, form.hi)))
    mass = 1.0 if region.fixed_mass else objective.prior.sum()
    if region.fixed_mass:
        # With a total of one, the bound can be taken from each score, which keeps more digits.
        scores, noise, bound, slop = scores - bound, noise + slop, 0.0, 0.0
    if not np.isfinite(scores + bound).all():
        return None
    level, unseen = LEVEL * noise, 0.0
    if region.signed:
        # The threshold is itself one of the scores, and has its rounding.
        level = level + 2 * noise.max() * region.fixed_mass
        slop -= 2 * float(noise @ np.where(np.isinf(region.lower), 0, np.minimum(region.lower, 0)))
    least, threshold = region.lowest(scores - noise, level)
    if region.signed or not region.fixed_mass:
        # Weights like the prior's, where the scores count as zero, would add this much.
        unseen = level @ (objective.prior * (np.abs(scores - threshold) <= 2 * level))
    if least > bound + slop + unseen:
        return Proof(ray)
    least, threshold = region.lowest(scores + noise, level)
    if not (spare := least - bound + slop) >= 0:
        return None
    # Rounding leaves room for a weight of doubt / height. With one row, there is no sum to round.
    height, doubt = scores - threshold, noise + spare / mass
    margin = doubt * (_CLEAR if np.count_nonzero(ray) == 1 else 1 / _UNSEEN_WEIGHT)
    low, high = height > margin, height < -margin
    fixed = objective.at_ends(low, high)
    return Proof(ray, Face(low & fixed, high & fixed)) if fixed.any() else None


def limit(form: Form, ray: Array) -> float:
    """The greatest ``ray @ A w`` that the hard rows allow."""
    total = math.fsum(ray * binding(ray, form.lo, form.hi))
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
    """The problem with the weights fixed that each ray in turn proves to be so."""
    for ray in rays:
        if (proof := check(form, ray)) and proof.face:
            form = replace(form, objective=form.objective.on_face(*proof.face) or form.objective)
    return form
