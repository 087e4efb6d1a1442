"""Search for Farkas rays. Newton's iterates only suggest one, and `farkas.check` decides."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .._base.inputs import TINY, Array, Mask
from .._linalg import curvature, sweep
from .._model.form import Form
from .._verify import farkas
from .._verify.farkas import ROUNDING, Proof

# A share of the mass below this, a hundredth of the default tol, may be one that is forced to zero.
LIGHT = 1e-11
# The rest are in units of the ray's largest term. An entry or a score this small is rounding.
_NOISE = 1e-13
# A candidate is dropped if it misses being a ray by both this share of its scores' range and the
# second figure. Otherwise the outcomes within the third times that miss are taken as its face.
_NEAR_SHARE, _NEAR, _FACE_MARGIN = 1e-2, 1e-5, 100
# Each projection may change the face. In the planted problems it settles within this many.
_MOST_PROJECTIONS = 5
# A projection is a ridge regression, refined twice. The ridge is ten times a formed Hessian's
# least damping, and a ridge of the last size holds a row still.
_RIDGE, _REFINED, _ROUGH, _HELD = 1e-11, (1e-8,) * 3, (1e-3,), 1e20
# Column generation takes under a second up to this many rows, and settles within so many rounds.
_MOST_CONE_ROWS, _MOST_CONE_ROUNDS = 300, 10


class Hull:
    """The moments that allowed weights can reach, set against the hard rows."""

    def __init__(self, form: Form) -> None:
        self.form = form

    @cached_property
    def ranges(self) -> tuple[Array, Array]:
        """The least and greatest entry of each row."""
        return self.form.A.extremes(self.form.objective.support)

    @cached_property
    def _reach(self) -> tuple[Array, Array]:
        """Limits on each moment that hold whatever the bounds on the weights."""
        (least, greatest), region = self.ranges, self.form.objective.region
        if not region.fixed_mass:
            least, greatest = np.where(least < 0, -np.inf, 0), np.where(greatest > 0, np.inf, 0)
        unlimited = region.signed & (least < greatest)
        return np.where(unlimited, -np.inf, least), np.where(unlimited, np.inf, greatest)

    @cached_property
    def _spans(self) -> Array:
        """How far each row's entries lie from each other or, with a free mass, from zero."""
        least, greatest = self.ranges
        return greatest - least if self.form.objective.fixed_mass else np.maximum(-least, greatest)

    @cached_property
    def _beyond(self) -> Array:
        """How far each row's bounds lie outside its reach."""
        return np.fmax(self._reach[0] - self.form.hi, self.form.lo - self._reach[1])

    @cached_property
    def _mass(self) -> float:
        return 1.0 if self.form.objective.fixed_mass else float(self.form.objective.prior.sum())

    @cached_property
    def widths(self) -> Array:
        """The size of each row: its span or, if that is less, how far it is from its bounds."""
        return np.fmax(self._spans, self._beyond / self._mass - ROUNDING * np.abs(self.ranges[0]))

    @cached_property
    def at_ends(self) -> Array:
        """1 where an upper bound is at or below a row's reach, -1 for the reverse, else 0."""
        (least, greatest), form = self._reach, self.form
        floor = form.hi <= least + ROUNDING * np.abs(least)
        roof = form.lo >= greatest - ROUNDING * np.abs(greatest)
        # A constant row at its target forces nothing.
        return floor * (form.hi < greatest) * 1.0 - roof * (form.lo > least)

    def search(self, y: Array, direction: Array, weights: Array, formed: bool) -> Proof | None:
        """Look for a ray in single rows, in Newton's step, in y, and in where weight is left."""
        if not self.form.hard.any():
            return None
        if proof := self.single_rows():
            return proof
        for ray, face in ((direction, None), (y, None), (y, self._heavy(weights))):
            if proof := self._refined(self._admissible(ray), face, formed):
                return proof
        return self._refined(self._in_dual_cone(self._admissible(y)), None, formed)

    def _in_dual_cone(self, ray: Array) -> Array:
        """The nearest ray that scores no unbounded weight below zero, if the mass is free.

        It is the residual of a nonnegative least squares problem, found by column generation.
        """
        from scipy.optimize import nnls

        A, region, used = self.form.A, self.form.objective.region, np.flatnonzero(ray)
        if region.fixed_mass or region.signed or not 0 < used.size <= _MOST_CONE_ROWS:
            return 0 * ray
        if not farkas.limit(self.form, ray) < region.lowest(A.rmatvec(ray), np.inf).value:
            return 0 * ray
        ray, widths, chosen = ray.copy(), self.widths[used] + TINY, np.zeros(0, dtype=np.intp)
        start = ray[used] * widths / np.abs(ray * self.widths).max()
        ray[used] = start / widths
        # A row with one bound keeps its sign.
        signs = np.diag(np.sign(start))[:, np.isinf(self.form.hi - self.form.lo)[used]]
        for _ in range(_MOST_CONE_ROUNDS):
            scores = np.where(np.isinf(region.upper), A.rmatvec(ray), 0)
            scores[chosen] = 0
            if not (wrong := np.flatnonzero(scores < -_NOISE / 100)).size:
                break
            chosen = np.append(chosen, wrong[np.argsort(scores[wrong])[: 2 * used.size]])
            columns = A.to_matrix(chosen).T @ np.eye(A.m)[:, used] / widths
            columns = np.hstack([columns.T, signs])
            ray[used] = (
                start + columns @ nnls(columns, -start, maxiter=10 * columns.size)[0]
            ) / widths
        return self._admissible(ray)

    def may_expose(self, y: Array, weights: Array) -> bool:
        """A cheap test of whether some part of y bears only on the outcomes of least weight."""
        heavy, objective = self._heavy(weights), self.form.objective
        scores = self.form.A.rmatvec(self._projected(y * self.form.hard, heavy, False, _ROUGH))
        scores -= scores.sum(where=heavy) / max(heavy.sum(), 1) * objective.fixed_mass
        return bool(np.abs(scores).max(where=objective.region.movable & ~heavy, initial=0) > 1)

    def single_rows(self) -> Proof | None:
        """What the rows whose targets are at or past their reach prove."""
        if not (ends := self.at_ends * self.form.exact).any():
            return None
        least = self.ranges[0]
        span = np.where(self._spans > 0, self._spans, np.abs(least) + (least == 0))
        worst = np.argmax(np.where(ends, self._beyond / span, -np.inf))
        if self._beyond[worst] > 0:
            proof = farkas.check(self.form, ends * (np.arange(ends.size) == worst))
            if proof and proof.face is None:
                return proof
        return farkas.check(self.form, ends / span)

    def _heavy(self, weights: Array) -> Mask:
        objective = self.form.objective
        return np.asarray(objective.clearance(weights) > LIGHT) & objective.region.movable

    def _admissible(self, ray: Array) -> Array:
        """Drop entries of the wrong sign, on soft rows, or too small to be more than noise."""
        form = self.form
        ray = np.where(form.hard & np.isfinite(np.where(ray > 0, form.hi, form.lo)), ray, 0.0)
        size = np.abs(ray) * self.widths
        return np.where(size > _NOISE * size.max(), ray, 0.0)

    def _refined(self, ray: Array, face: Mask | None, formed: bool) -> Proof | None:
        """Turn a near ray into an exact one, by making its scores level on the face it touches."""
        form, region = self.form, self.form.objective.region
        for _ in range(_MOST_PROJECTIONS):
            if face is not None and ray.any():
                ray = self._admissible(self._projected(ray, face, formed))
            if not ray.any() or not np.isfinite(ray).all():
                return None
            ray = ray / np.abs(ray * self.widths).max()
            scores = form.A.rmatvec(ray)
            lowest, threshold = region.lowest(scores, np.inf)
            shortfall = (farkas.limit(form, ray) - lowest) / self._mass
            height = np.where(region.movable, np.abs(scores - threshold), np.nan)
            # With unbounded weights, a score on the wrong side spoils a ray however good its limit.
            if wrong := height.max(where=np.isinf(region.ends(scores - threshold)), initial=0):
                shortfall = max(shortfall, wrong / _FACE_MARGIN**0.5)
            # Redundant rows leave every score level, and then all of the height is noise.
            if shortfall > max(_NEAR_SHARE * np.nanmax(height, initial=0), _NEAR):
                return None
            if proof := farkas.check(form, ray, scores):
                return proof
            touching = height <= _FACE_MARGIN * abs(shortfall) + _NOISE
            if face is not None and np.array_equal(touching, face):
                return None
            face = touching
        return None

    def _projected(
        self, ray: Array, face: Mask, formed: bool, accuracies: Sequence[float] = _REFINED
    ) -> Array:
        """Remove the part of the ray whose scores are not level over the face."""
        weights, fixed = face / max(face.sum(), 1), self.form.objective.fixed_mass
        A = self.form.A.centred_under(weights) if fixed else self.form.A
        scatter = curvature.scatter(A, weights, sweep.FULL if formed else sweep.DIAGONAL, fixed)
        size = np.abs(curvature.diagonal(scatter)) + A.matvec(weights) ** 2
        size += _RIDGE / 10 * self.widths**2 + TINY
        system = curvature.plus(scatter, size * np.where(used := ray != 0, _RIDGE, _HELD))
        for accuracy in accuracies:
            scores = A.rmatvec(ray)
            slope = A.matvec(weights * (scores - fixed * (weights @ scores)))
            ray = ray - used * curvature.solve(system, used * slope, accuracy)
        return ray
