"""Proofs that the hard rows cannot be met, or only with some weights at zero.

Newton's method only suggests a ray. Every claim is then checked against all the outcomes, with
an allowance for rounding and no other tolerance.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..distortions import Norm
from ..form import Form
from ..inputs import EPS, Array, Mask
from ..kernels import curvature, sweep

_ROUNDING = 8 * EPS
_LIGHT = 1e-11
# Scores that vary less than this, next to the rows, come from a nearly redundant ray.
_FAINT = 1e-3


@dataclass(frozen=True)
class Proof:
    """A ray, signed like y, and the outcomes that it empties. None means that it is infeasible."""

    ray: Array
    emptied: Mask | None = None


class Hull:
    """The moments that allowed weights can reach, set against the hard rows."""

    def __init__(self, form: Form, order: int) -> None:
        matrix = form.matrix
        self.form = form.centred(np.zeros(matrix.m)) if matrix.centre.any() else form
        self.order, self.hard = order, form.hard

    @cached_property
    def ranges(self) -> tuple[Array, Array]:
        """The least and greatest entry of each row."""
        return self.form.matrix.extremes(self.form.divergence.support)

    @cached_property
    def widths(self) -> Array:
        """The size of each row: its range or, if that is less, how far it is from its bounds."""
        (least, greatest), form = self.ranges, self.form
        beyond = np.maximum(least - form.hi, form.lo - greatest) - _ROUNDING * np.abs(least)
        return np.maximum(greatest - least, beyond)

    @cached_property
    def pressed(self) -> Array:
        """1 where an upper bound is at or below all of its row, -1 for a lower bound, else 0."""
        (least, greatest), form = self.ranges, self.form
        floor = form.hi <= least + _ROUNDING * np.abs(least)
        roof = form.lo >= greatest - _ROUNDING * np.abs(greatest)
        # A constant row at its target presses on nothing.
        return floor * (form.hi < greatest) * 1.0 - roof * (form.lo > least)

    def examine(self, y: Array, direction: Array, weights: Array) -> Proof | None:
        """Look for a proof in single rows, in y, in Newton's step, and in where weight is left."""
        if not self.hard.any():
            return None
        if proof := self._single_rows():
            return proof
        heavy = np.asarray(weights > _LIGHT)
        for ray, face in ((direction, None), (y, None), (y, heavy)):
            if proof := self._sharpened(self._admissible(ray), face):
                return proof
        return None

    def may_empty(self, y: Array, weights: Array) -> bool:
        """A cheap test of whether some part of y bears only on the outcomes of least weight."""
        heavy, support = np.asarray(weights > _LIGHT), self.form.divergence.support
        scores = self.form.matrix.scores(self._levelled(y * self.hard, heavy, [1e-3]))
        light = ~heavy if support is None else support & ~heavy
        return bool(scores.max(where=light, initial=-np.inf) > scores.mean(where=heavy) + 1)

    def check(self, ray: Array) -> Proof | None:
        """What this ray proves, if anything."""
        return self._verdict(ray, self.form.matrix.scores(ray))

    def _single_rows(self) -> Proof | None:
        pressed, (least, greatest) = self.pressed * self.form.exact, self.ranges
        if not pressed.any():
            return None
        spread = np.where(greatest > least, greatest - least, np.abs(least) + (least == 0))
        beyond = np.maximum(least - self.form.hi, self.form.lo - greatest)
        worst = np.argmax(np.where(pressed, beyond / spread, -np.inf))
        if beyond[worst] > 0:
            proof = self.check(pressed * (np.arange(pressed.size) == worst))
            if proof and proof.emptied is None:
                return proof
        return self.check(pressed / spread)

    def _admissible(self, ray: Array) -> Array:
        """Drop entries of the wrong sign, on soft rows, or too small to be more than noise."""
        form = self.form
        ray = np.where(self.hard & np.isfinite(np.where(ray > 0, form.hi, form.lo)), ray, 0.0)
        size = np.abs(ray) * self.widths
        return np.where(size > 1e-13 * size.max(), ray, 0.0)

    def _sharpened(self, ray: Array, face: Mask | None) -> Proof | None:
        """Turn a near proof into an exact one, by making the ray level on the face it touches."""
        form, support = self.form, self.form.divergence.support
        for _ in range(5):
            if face is not None and ray.any():
                ray = self._admissible(self._levelled(ray, face))
            if not ray.any() or not np.isfinite(ray).all():
                return None
            ray = ray / np.abs(ray * self.widths).max()
            scores = form.matrix.scores(ray)
            lowest, threshold = form.divergence.lowest(scores)
            shortfall = self._limit(ray) - lowest
            height = np.abs(scores - threshold)
            height = height if support is None else np.where(support, height, np.nan)
            # Redundant rows leave every score level, and then all of the height is noise.
            if shortfall > max(1e-2 * np.nanmax(height), 1e-5):
                return None
            if proof := self._verdict(ray, scores):
                faint = proof.emptied is not None and np.nanmax(height) < _FAINT
                return self._without_redundancy(ray) if faint else proof
            touching = height <= 100 * abs(shortfall) + 1e-13
            if face is not None and np.array_equal(touching, face):
                return None
            face = touching
        return None

    def _without_redundancy(self, ray: Array) -> Proof | None:
        """Judge a ray less its part along redundant rows, whose rounding can hide a small share."""
        support = self.form.divergence.support
        everywhere = np.ones(self.form.matrix.k, dtype=bool) if support is None else support
        return self.check(self._admissible(ray - self._levelled(ray, everywhere)))

    def _levelled(self, ray: Array, face: Mask, accuracies: Sequence[float] = (1e-8,) * 3) -> Array:
        """Remove the part of the ray whose scores vary over the face."""
        matrix, weights = self.form.matrix, face / max(face.sum(), 1)
        mean = matrix.sums(weights).first
        if matrix.can_centre:
            matrix, mean = matrix.centred(mean), 0 * mean
        scatter = curvature.scatter(matrix, weights, self.order)
        spread = self.widths**2
        size = np.abs(curvature.diagonal(scatter)) + mean * mean + 1e-12 * spread + 1e-280
        used = ray != 0
        # Rows outside the ray are held still by a ridge far above their variance.
        system = curvature.plus(scatter, size * np.where(used, 1e-11, 1e20))
        for accuracy in accuracies:
            scores = matrix.scores(ray)
            slope = matrix.sums(weights * (scores - weights @ scores)).first
            ray = ray - used * curvature.solve(system, used * slope, accuracy)
        return ray

    def _limit(self, ray: Array) -> float:
        """The greatest ``ray @ A w`` that the hard rows allow."""
        form = self.form
        limit = math.fsum(ray * np.where(ray > 0, form.hi, np.where(ray < 0, form.lo, 0)))
        for block in form.blocks:
            if block.radius is not None and isinstance(block.distortion, Norm):
                limit += block.radius * block.distortion.dual_norm(ray[block.rows])
            elif block.radius is not None:
                from ..cones import reach

                limit += reach(block, ray[block.rows])
        return limit

    def _verdict(self, ray: Array, scores: Array) -> Proof | None:
        form, divergence = self.form, self.form.divergence
        bounds = np.where(ray > 0, form.hi, np.where(ray < 0, form.lo, 0))
        noise = np.asarray(form.matrix.vector(sweep.sizes, y=ray)) + np.abs(ray) @ np.abs(bounds)
        noise *= _ROUNDING
        excess = scores - self._limit(ray)
        if not np.isfinite(excess).all():
            return None
        if divergence.lowest(excess - noise)[0] > 0:
            return Proof(ray)
        lowest, threshold = divergence.lowest(excess + noise)
        if lowest < 0:
            return None
        emptied = (excess - threshold > 16 * (noise + lowest)) & divergence.can_vanish()
        return Proof(ray, emptied) if emptied.any() else None
