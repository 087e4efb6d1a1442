"""A verified density, in the user's names and units."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.inputs import Array, as_real, frozen
from .._base.tables import Summarised, Table
from .._model.blocks import target_text
from .._results.solution import Status
from .._verify.certificate import DEFAULT_TOL, Certificate
from .failures import NoMinimiserError
from .functions import as_pairs
from .integrand import Integrand
from .refinement import Fit, fit

if TYPE_CHECKING:
    from .cumulative import Cumulative


@dataclass(frozen=True, eq=False, repr=False)
class Density(Summarised):
    """The density ``p(x) ∝ q(x) exp(-y'f(x))``, for which the certificate holds.

    It is the result of `ContinuousProblem.solve`. Its moments, residuals and certificate are
    those on a finer quadrature rule than the one that gave ``y``.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> problem = mx.ContinuousProblem((0, None)).subject_to(m=mx.mean(lambda x: x) == 2)
    >>> density = problem.solve()
    >>> density.cdf([1, 2]).round(6)
    array([0.393469, 0.632121])
    """

    _fit: Fit

    def logpdf(self, *x: Any) -> Any:
        """The log density: minus infinity outside the support.

        On a box, give one array for each axis, or one array whose last axis holds the coordinates.
        """
        box = self._integrand.box
        arrays = [np.asarray(as_real(one, "x"), dtype=np.float64) for one in x]
        if len(arrays) == 1 < len(box) and arrays[0].shape[-1:] == (len(box),):
            arrays = list(np.moveaxis(arrays[0], -1, 0))
        if len(arrays) != len(box):
            raise ValueError(
                f"The density has {len(box)} dimension(s), but got arrays of shapes "
                f"{[one.shape for one in arrays]}. Give one array for each axis."
            )
        points = np.array(np.broadcast_arrays(*arrays))
        shape, points = points.shape[1:], points.reshape(len(box), -1)
        inside = ((points >= box[:, :1]) & (points <= box[:, 1:]) & np.isfinite(points)).all(axis=0)
        logs = np.where(np.isnan(points).any(axis=0), np.nan, -np.inf)
        if inside.any():
            with np.errstate(all="ignore"):
                values = self._fit.density.exponent(self._integrand.at(points[:, inside]))
            # Features overflow, or meet as inf - inf, only where there is no mass.
            logs[inside] = np.where(np.isnan(values), -np.inf, values)
        return logs.reshape(shape)[()]

    def pdf(self, *x: Any) -> Any:
        """The density, at points given as for `logpdf`."""
        return np.exp(self.logpdf(*x))

    def cdf(self, x: Any) -> Any:
        """The probability of a value at most x, in one dimension."""
        cumulative, frame = self._cumulative, self._fit.region.frame
        axis, points = frame.axes[0], np.asarray(as_real(x, "x"), dtype=np.float64)
        with np.errstate(divide="ignore", over="ignore"):
            u = axis.to_u(np.clip(points.ravel(), axis.low, axis.high))
            t = frame.along(np.empty((0, 1)), u)[0]
        return cumulative(t).reshape(points.shape)[()]

    def ppf(self, q: Any) -> Any:
        """The quantiles, in one dimension. As in SciPy, q outside [0, 1] gives NaN."""
        cumulative, frame = self._cumulative, self._fit.region.frame
        axis, probabilities = frame.axes[0], np.asarray(as_real(q, "q"), dtype=np.float64)
        x = np.select([probabilities == 0, probabilities == 1], [axis.low, axis.high], np.nan)
        if (inner := (probabilities > 0) & (probabilities < 1)).any():
            with np.errstate(over="ignore"):
                x[inner] = frame.to_x(cumulative.inverse(probabilities[inner])[None])[0]
        return x[()]

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        """Random draws, in one dimension. ``random_state`` is a seed or a NumPy generator."""
        return self.ppf(np.random.default_rng(random_state).random(size))

    @property
    def support(self) -> Any:
        """The pair (lower, upper), or on a box one pair for each axis."""
        return as_pairs(self._integrand.box)

    @property
    def y(self) -> Array:
        """The multipliers of all rows in order, signed as in `Solution`."""
        return np.asarray(frozen(self._fit.density.y + 0.0))

    @property
    def multipliers(self) -> Mapping[str, Any]:
        """``y`` by constraint name."""
        return self._by_name(self.y)

    @property
    def moments(self) -> Mapping[str, Any]:
        """The achieved means of the features, by constraint name."""
        return self._by_name(self._fit.moments)

    @property
    def residuals(self) -> Mapping[str, Any]:
        """The moments less their targets, by constraint name."""
        return self._by_name(self._residuals())

    @property
    def status(self) -> Status:
        """Whether it is "optimal", or "boundary": zero on a set where the prior is not."""
        return Status.BOUNDARY if self._fit.forced_by else Status.OPTIMAL

    @property
    def solver(self) -> str:
        """The solver that gave ``y``."""
        return self._fit.found.solver

    @cached_property
    def certificate(self) -> Certificate:
        """The checks on the finer rule."""
        return replace(self._fit.certificate, form="p ∝ q·exp(−yᵀf)")

    @property
    def details(self) -> Mapping[str, Any]:
        """The counts of ``rounds``, solver ``iterations``, ``nodes`` and ``check_nodes``."""
        return MappingProxyType(self._fit.details)

    @cached_property
    def relative_entropy(self) -> float:
        """``I(p; q)`` in nats, with q scaled to integrate to one over the support if it can be.

        With a flat prior on an unbounded support, this is minus the differential entropy.
        """
        return self._fit.divergence + _log_mass(self._integrand)

    @property
    def objective(self) -> float:
        """The relative entropy plus the soft constraints' penalties."""
        found = self._fit.found
        return self.relative_entropy + (found.objective - found.relative_entropy)

    def summary(self) -> Table:
        """Each row's target, achieved value and multiplier."""
        found, certificate, notes = self._fit.found, self.certificate, []
        if self._fit.forced_by:
            names = ", ".join(map(repr, self._fit.forced_by))
            notes.append(f"Boundary: {names} can be met only with zero density on some set.")
        if found.y_unique is False:
            notes.append("Some rows are redundant, so y is not unique. The density is.")
        if self._integrand.prior.flat and np.isinf(self._integrand.box).any():
            notes.append("The prior is flat and unbounded, so relative entropy is minus entropy.")
        if DEFAULT_TOL < certificate.tol <= self._fit.density.noise:
            notes.append("Rounding in the features limits the accuracy; centre them to gain more.")
        notes.append(
            f"Certified to {certificate.worst:.0e} (tol {certificate.tol:g}) on a finer rule of "
            f"{self.details['check_nodes']} nodes."
        )
        title = (
            f"{self.status.value.capitalize()} density by {self.solver}: relative entropy "
            f"{self.relative_entropy:.6g}"
        )
        # The last solve may have had some bounds dropped, so only its labels are the user's.
        table, (low, high) = found.summary(), self._integrand.bounds
        moments, residuals = self._fit.moments, self._residuals()
        residuals *= np.abs(residuals) > certificate.tol * self._fit.density.spread
        achieved = np.where(residuals == 0, np.clip(moments, low, high), moments)
        figures = ((column + 0.0).tolist() for column in (achieved, residuals, self.y))
        targets = map(target_text, low, high)
        rows = tuple(zip(table["constraint"], table["kind"], targets, *figures, strict=True))
        return replace(table, title=title, rows=rows, notes=tuple(notes))

    @property
    def _integrand(self) -> Integrand:
        return self._fit.integrand

    def _residuals(self) -> Array:
        moments, (low, high) = self._fit.moments, self._integrand.bounds
        nearest = np.select([np.isinf(low), np.isinf(high)], [high, low], moments.clip(low, high))
        return np.asarray(moments - nearest)

    def _by_name(self, values: Array) -> Mapping[str, Any]:
        integrand, values = self._integrand, frozen(values.copy())
        spans = zip(integrand.constraints, integrand.spans, strict=True)
        return MappingProxyType(
            {
                name: float(values[rows][0]) if f.scalar else values[rows]
                for name, (f, rows) in spans
            }
        )

    @cached_property
    def _cumulative(self) -> Cumulative:
        from .cumulative import Cumulative

        integrand, found = self._integrand, self._fit
        if len(integrand.box) > 1:
            raise ValueError(
                f"cdf, ppf and rvs need one dimension, and this density has {len(integrand.box)}."
            )

        def log_density(t: Array) -> Array:
            return found.density.evaluate(integrand.in_frame(found.region.frame, t[None]))[0]

        with np.errstate(all="ignore"):
            return Cumulative(log_density, found.edges)


def _log_mass(integrand: Integrand) -> float:
    """The log of the prior's integral over the support, or zero if that is infinite."""
    if integrand.prior.flat:
        log_volume = float(np.log(np.diff(integrand.box)).sum())
        return log_volume if math.isfinite(log_volume) else 0.0
    try:
        return fit(replace(integrand, constraints={}, faces=()), None, {}).log_prior_total
    except NoMinimiserError:
        return 0.0
