"""Search for Farkas rays. Newton's iterates only suggest one, and `farkas.check` decides."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .._base.inputs import Array, Mask
from .._linalg import curvature
from .._model.form import Form
from .._verify import farkas
from .._verify.farkas import ROUNDING, Proof

# Scores that vary less than this, next to the rows, come from a nearly redundant ray.
_FAINT = 1e-3


class Hull:
    """The moments that allowed weights can reach, set against the hard rows."""

    # A weight below this may be one that the targets force to zero.
    LIGHT = 1e-11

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
        beyond = np.maximum(least - form.hi, form.lo - greatest) - ROUNDING * np.abs(least)
        return np.maximum(greatest - least, beyond)

    @cached_property
    def pressed(self) -> Array:
        """1 where an upper bound is at or below all of its row, -1 for a lower bound, else 0."""
        (least, greatest), form = self.ranges, self.form
        floor = form.hi <= least + ROUNDING * np.abs(least)
        roof = form.lo >= greatest - ROUNDING * np.abs(greatest)
        # A constant row at its target presses on nothing.
        return floor * (form.hi < greatest) * 1.0 - roof * (form.lo > least)

    def examine(self, y: Array, direction: Array, weights: Array) -> Proof | None:
        """Look for a proof in single rows, in y, in Newton's step, and in where weight is left."""
        if not self.hard.any():
            return None
        if proof := self.single_rows():
            return proof
        heavy = np.asarray(weights > self.LIGHT)
        for ray, face in ((direction, None), (y, None), (y, heavy)):
            if proof := self._sharpened(self._admissible(ray), face):
                return proof
        return None

    def may_empty(self, y: Array, weights: Array) -> bool:
        """A cheap test of whether some part of y bears only on the outcomes of least weight."""
        heavy, support = np.asarray(weights > self.LIGHT), self.form.divergence.support
        scores = self.form.matrix.scores(self._levelled(y * self.hard, heavy, [1e-3]))
        light = ~heavy if support is None else support & ~heavy
        return bool(scores.max(where=light, initial=-np.inf) > scores.mean(where=heavy) + 1)

    def is_redundancy(self, move: Array) -> bool:
        """Whether a move in y is mostly along combinations of rows that are exactly constant."""
        everywhere = self._everywhere
        level, size = self._levelled(move, everywhere), np.maximum(*np.abs(self.ranges))
        whole, spread = np.abs(level * size).max(), self.form.matrix.scores(level)[everywhere].std()
        return bool(whole > np.abs(move * size).max() / 2 and spread <= 1e-12 * whole)

    def single_rows(self) -> Proof | None:
        """What the rows whose targets are at or past their range prove."""
        pressed, (least, greatest) = self.pressed * self.form.exact, self.ranges
        if not pressed.any():
            return None
        spread = np.where(greatest > least, greatest - least, np.abs(least) + (least == 0))
        beyond = np.maximum(least - self.form.hi, self.form.lo - greatest)
        worst = np.argmax(np.where(pressed, beyond / spread, -np.inf))
        if beyond[worst] > 0:
            proof = farkas.check(self.form, pressed * (np.arange(pressed.size) == worst))
            if proof and proof.emptied is None:
                return proof
        return farkas.check(self.form, pressed / spread)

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
            shortfall = farkas.limit(form, ray) - lowest
            height = np.abs(scores - threshold)
            height = height if support is None else np.where(support, height, np.nan)
            # Redundant rows leave every score level, and then all of the height is noise.
            if shortfall > max(1e-2 * np.nanmax(height), 1e-5):
                return None
            if proof := farkas.check(form, ray, scores):
                faint = proof.emptied is not None and np.nanmax(height) < _FAINT
                return self._without_redundancy(ray) if faint else proof
            touching = height <= 100 * abs(shortfall) + 1e-13
            if face is not None and np.array_equal(touching, face):
                return None
            face = touching
        return None

    def _without_redundancy(self, ray: Array) -> Proof | None:
        """Judge a ray less its part along redundant rows, whose rounding can hide a small share."""
        varying = self._admissible(ray - self._levelled(ray, self._everywhere))
        return farkas.check(self.form, varying)

    @property
    def _everywhere(self) -> Mask:
        support = self.form.divergence.support
        return np.ones(self.form.matrix.k, dtype=bool) if support is None else support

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
