"""Solve on a rule, look beyond it, and refine until the certificate holds on a finer one."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._results.solution import Solution, Status
from .._verify.certificate import Certificate
from ..errors import ConvergenceError, InfeasibleError
from . import failures
from .discrete import Discrete, log_total
from .facial_reduction import exposing_face
from .farkas import Counterexample, RayChecker
from .integrand import Integrand, Tilted
from .mesh import Mesh
from .missed_mass import MissedMass, check_range, end_effect, find_missed_mass
from .quadrature import ACCURACY_MARGIN, Region, Rule, adapted_rule
from .tails import Tails
from .tilting import LOOSEST_TOL, Tilting

# Heuristic limits on the work before giving up.
_MOST_ROUNDS, _MOST_FAILED_CHECKS, _MOST_FAILED_SOLVES = 60, 5, 3
# Multipliers whose rounding moves the density this much may be running off towards a face.
_RUNAWAY_NOISE = 1e-11
# The check covers this much more of t than the rule that was solved on.
_MARGIN = 0.3
# Heuristic: the accuracy of a rule while the mass is still being located.
_COARSE_ACCURACY = 1e-4
# Heuristic: multipliers whose rounding leaves the density one digit have outgrown floating point.
_HOPELESS_NOISE = 0.1
# Heuristic: a small residual that does not fall threefold has stalled, and the rule gains a digit.
_PROGRESS, _LARGE_RESIDUAL, _TIGHTENING = 3, 1e-3, 10
# Heuristic: missed masses that agree to this share are taken for the same one.
_SAME_SIZE = 1e-3
# Heuristic: a solve that fails after the window has grown this far in t is put down to escape.
_ESCAPING_GROWTH = 8


class Fit(NamedTuple):
    """A density, with its certificate and its integrals on the finer rule.

    ``found`` is the last discrete solution. ``divergence`` is from the prior as it was given.
    """

    integrand: Integrand
    density: Tilted
    found: Solution
    certificate: Certificate
    moments: Array
    divergence: float
    log_prior_total: float
    forced_by: tuple[str, ...]
    region: Region
    edges: Array
    details: dict[str, Any]


def fit(integrand: Integrand, tol: float | None, settings: dict[str, Any]) -> Fit:
    """The verified density. ``settings`` go to the core's solver."""
    # Far from the mass, features overflow freely; such points are marked as unusable.
    with np.errstate(all="ignore"):
        return _Search(integrand, tol, settings).run()


class _Search:
    """The rounds of one solve, and the checks that have failed so far."""

    def __init__(self, integrand: Integrand, tol: float | None, settings: dict[str, Any]) -> None:
        self.mesh = Mesh(integrand)
        self.tilting = Tilting(self.mesh, tol, settings)
        self.accuracy = self.tilting.tol / ACCURACY_MARGIN
        # The tails of the last solution. Once there is one, the problem is known to be feasible.
        self.tails: Tails | None = None
        self.failed_checks = self.failed_solves = 0
        self.least_residual = math.inf
        self.missed_sizes: list[float] = []

    def run(self) -> Fit:
        mesh = self.mesh
        rule = mesh.first_rule(self.tilting.density)
        for turn in range(1, _MOST_ROUNDS + 1):
            nodes = Discrete(mesh.integrand, rule.t, rule.table, rule.log_weights)
            mesh.learn_from(rule)
            if (result := self._advance(nodes)) is not None:
                result.details.update(rounds=turn, nodes=nodes.t.shape[1])
                return result
            accuracy = _COARSE_ACCURACY if mesh.coarse or mesh.growth else self.accuracy
            rule = mesh.rule(self.tilting.density, accuracy)
        raise failures.on_edge()

    def _advance(self, nodes: Discrete) -> Fit | None:
        """One round: the answer, or None after preparing a better rule."""
        tilting = self.tilting
        try:
            found, tails = tilting.solve(nodes)
        except InfeasibleError as error:
            self._check_ray(nodes, np.asarray(error.ray))
            return None
        except ConvergenceError as error:
            deadline.check()
            self._recover(nodes, error)
            return None
        on_edge = found.status is Status.BOUNDARY or tilting.density.noise > _RUNAWAY_NOISE
        if on_edge and self._reduce_to_face(nodes, found.weights):
            return None
        if tilting.density.noise > _HOPELESS_NOISE:
            # Multipliers that outgrow floating point are a Farkas ray, to targets on the edge.
            self.tails = None
            self._check_ray(nodes, tilting.density.y / np.abs(tilting.density.y).max())
            return None
        tilting.start, self.tails = tilting.density.y, tails
        if tails.inside and not self.mesh.coarse and (result := self._check(found, tails)):
            return result
        self.mesh.follow(nodes, found.weights, tails, tilting.density, tilting.bounds, tilting.tol)
        return None

    def _check(self, found: Solution, tails: Tails) -> Fit | None:
        """Verify the density on a wider rule of higher order, adapted to it afresh."""
        mesh, tilting = self.mesh, self.tilting
        integrand, density, tol = (
            mesh.integrand,
            tilting.density,
            tilting.tol_for(tilting.density),
        )
        region = mesh.widened(_MARGIN)
        rule = adapted_rule(integrand, region, density, mesh.check_order, self.accuracy / 2)
        mesh.learn_from(rule)
        nodes = Discrete(integrand, rule.t, rule.table, rule.log_weights)
        certificate = nodes.verify(integrand.bounds, density, tol)
        if certificate.ok and rule.complete and not tails.divergent.any():
            if (missed := find_missed_mass(integrand, region, density, rule, tol)) is not None:
                self._cover(missed)
                return None
            for row in mesh.unseen:
                if np.ptp(nodes.table[row]) == 0:
                    raise failures.unseen(integrand, row, nodes.table[row, 0])
            check_range(integrand, region.frame, density, rule, tol)
            effect = end_effect(integrand, region.frame, density, rule)
            if effect > (tilting.given_tol or LOOSEST_TOL):
                raise failures.mass_at_end(effect)
            certificate = replace(certificate, tol=max(tol, effect))
            return self._fit(nodes, found, certificate, region, rule)
        tilting.refuse_if_unattained(nodes, tails, tol)
        # The margin may hold mass that the rays cannot see: a narrow peak, or a curved ridge.
        mesh.region = replace(mesh.region, window=region.window)
        # A large residual means that the check found a new peak, which the next rule will have.
        # One that falls fast needs only more rounds.
        residual = certificate.worst
        stalled = self.least_residual / _PROGRESS < residual < _LARGE_RESIDUAL
        self.least_residual = min(residual, self.least_residual)
        self.failed_checks += stalled
        if stalled:
            self.accuracy /= _TIGHTENING
        if residual < 2 * tol:
            # The discrete solve may have stopped just inside the tolerance.
            tilting.settings["tol"] /= 2
        if self.failed_checks == _MOST_FAILED_CHECKS or not rule.complete:
            raise failures.unverified(certificate, density, rule)
        return None

    def _fit(
        self, nodes: Discrete, found: Solution, certificate: Certificate, region: Region, rule: Rule
    ) -> Fit:
        mesh, tilting = self.mesh, self.tilting
        density, weights = tilting.density, nodes.weights(tilting.density)
        moments = nodes.table[:-1] @ weights / weights.sum()
        return Fit(
            mesh.integrand,
            density,
            found,
            certificate,
            moments,
            float(-density.y @ (moments - density.centre) - density.zeta),
            log_total(nodes.table[-1] + nodes.log_weights),
            mesh.integrand.owners(np.flatnonzero(mesh.forcing)),
            region,
            rule.edges,
            {"iterations": tilting.iterations, "check_nodes": weights.size},
        )

    def _cover(self, missed: MissedMass) -> None:
        """Put nodes where the search found mass, unless that has stopped making a difference."""
        mesh = self.mesh
        if np.isclose(self.missed_sizes, missed.size, rtol=_SAME_SIZE, atol=0).sum() >= 2:
            raise failures.unlocated()
        if not mesh.on_line and not self.missed_sizes:
            # The new mass may draw the frame so far that it loses sight of the old.
            mesh.include(np.zeros_like(missed.points))
        self.missed_sizes.append(missed.size)
        mesh.include(missed.points)

    def _check_ray(self, nodes: Discrete, ray: Array) -> None:
        """Raise the Farkas ray if it holds everywhere. If not, put nodes where it fails."""
        try:
            counterexample = RayChecker(
                nodes, self.mesh.region, self.mesh.rays, self.tilting.bounds
            ).check_farkas_ray(ray)
        except InfeasibleError as error:
            raise (error if self.tails is None else failures.on_edge()) from None
        self._add_nodes(nodes, counterexample)

    def _reduce_to_face(self, nodes: Discrete, weights: Array) -> bool:
        """Carry zeros that the targets force from the nodes to the whole support, if any do."""
        mesh, tilting = self.mesh, self.tilting
        face = exposing_face(mesh.integrand, nodes.table[:-1], weights)
        if face is None:
            return False
        counterexample = RayChecker(nodes, mesh.region, mesh.rays, tilting.bounds).check_face(face)
        if counterexample is not None:
            self._add_nodes(nodes, counterexample)
        else:
            mesh.restrict(face)
            # Multipliers that had run off along the ray are no guide to the rest.
            tilting.density, tilting.start = nodes.tilted(0 * face.ray, weights), None
        return True

    def _add_nodes(self, nodes: Discrete, counterexample: Counterexample) -> None:
        mesh = self.mesh
        mesh.include(counterexample.points)
        logs = -counterexample.y @ nodes.table[:-1]
        self.tilting.density = nodes.tilted(counterexample.y, np.exp(logs - log_total(logs)))
        mesh.coarse = not mesh.on_line

    def _recover(self, nodes: Discrete, error: ConvergenceError) -> None:
        """Refine around the last iterate of a solve that failed, since the rule may be at fault."""
        mesh, tilting = self.mesh, self.tilting
        if (
            self.tails is not None
            and mesh.growth > _ESCAPING_GROWTH
            and not tilting.restraining_rows()
        ):
            raise failures.escaping(
                mesh.integrand, mesh.rays, self.tails, tilting.density
            ) from None
        if error.weights is not None and self._reduce_to_face(nodes, error.weights):
            return
        self.failed_solves += 1
        if self.failed_solves > _MOST_FAILED_SOLVES or error.y is None or error.weights is None:
            raise error
        tilting.density, tilting.start = nodes.tilted(error.y, error.weights), error.y
        mesh.reframe(nodes, error.weights, mesh.region.window, tilting.density, tilting.tol)
