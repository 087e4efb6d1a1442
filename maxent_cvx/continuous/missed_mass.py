"""Missed-mass checks: a peak that both rules pass over, and mass that floats cannot hold."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.inputs import Array
from . import failures
from .coordinates import Frame
from .integrand import Integrand, Tilted, has_events, underflowing, usable
from .quadrature import ACCURACY_MARGIN, Region, Rule, adapted_rule
from .sampling import QUICK, cloud
from .tails import NEGLIGIBLE

# How far the search goes in t: 10**5 standard deviations on a line, and about 200 on a box.
_LINE_REACH, _BOX_REACH = 11.1, 4.9
# The search's panels along each axis, in one, two and three dimensions. The second row is for a
# prior given as a function and for events, which is where narrow parts are to be expected.
# Without those, a third axis makes any rule denser than the check's cost more than the solve.
_PANELS, _DENSE_PANELS, _ORDER = (400, 8, 0), (4000, 36, 6), 22
# On a box, a point that the rule lacks is compared with this many of the rule's nodes.
_NEIGHBOURS = 32
# Panels are cut where values are lost, which leaves the nodes on each side this near in t.
_ADJACENT = 1e-6
# Heuristic: where narrow parts are expected, the cloud has this many times the points.
_DENSE_CLOUD = 16
# Heuristic: extrapolation is tested by starting it this many times further from the end.
_TRIAL_STANDOFF = 30
# Heuristic: a floor on the range of neighbouring values, which may all be equal.
_LEAST_RANGE = 1e-3
# Stands for log(0): the exponential of anything below -745 is zero.
_EMPTY_LOG = -1e3


class MissedMass(NamedTuple):
    """Points, in t, around mass that a rule lacks, and the error that this leaves."""

    points: Array
    size: float


def find_missed_mass(
    integrand: Integrand, region: Region, density: Tilted, rule: Rule, tol: float
) -> MissedMass | None:
    """Compare a rule with a far denser one, and on a box with points outside its window."""
    d, expect_narrow = len(region.window), integrand.prior.arbitrary or has_events(rule.table)
    panels = (_DENSE_PANELS if expect_narrow else _PANELS)[d - 1]
    given = region.frame.from_x(integrand.points)
    given = given[:, np.isfinite(given).all(axis=0)]
    if d == 1:
        breakpoints = np.concatenate(
            [rule.edges, given[0], np.linspace(rule.edges[0], rule.edges[-1], panels + 1)]
        )
        wide = region.reaching(
            min(-_LINE_REACH, breakpoints.min() - 1), max(_LINE_REACH, breakpoints.max() + 1)
        )
        wide = replace(wide, breakpoints=breakpoints[None])
        dense = adapted_rule(integrand, wide, density, _ORDER, tol / ACCURACY_MARGIN, panels)
        return _on_line(density, rule, dense, tol)
    t = np.hstack(
        [
            cloud(
                region.reaching(-_BOX_REACH, _BOX_REACH),
                QUICK * (_DENSE_CLOUD if expect_narrow else 1),
            ),
            given,
        ]
    )
    t = t[:, ~region.covers(t)]
    logs = density.evaluate(integrand.in_frame(region.frame, t))[0]
    if logs.max(initial=-np.inf) > np.log(tol):
        return MissedMass(t[:, logs.argmax(), None], float(np.exp(logs.max())))
    if not panels:
        return None
    # Breakpoints add panels too, and with three axes the nodes grow with the cube of their number.
    panels = max(panels - region.breakpoints.shape[1], panels // 2)
    dense = adapted_rule(integrand, region, density, _ORDER, tol / ACCURACY_MARGIN, panels)
    return _on_box(density, rule, dense, tol)


def end_effect(integrand: Integrand, frame: Frame, density: Tilted, rule: Rule) -> float:
    """How much the integrals rest on where features start to be extrapolated towards an end."""
    if not any(axis.warped for axis in frame.axes):
        return 0.0
    moved = rule._replace(table=integrand.in_frame(frame, rule.t, standoff=_TRIAL_STANDOFF))
    return float(np.abs((_terms(density, moved) - _terms(density, rule)).sum(axis=1)).max())


def check_range(
    integrand: Integrand, frame: Frame, density: Tilted, rule: Rule, tol: float
) -> None:
    """Refuse a density whose mass runs up to where a function underflows, overflows or is NaN."""
    heavy = np.abs(_terms(density, rule)).max(axis=0) > tol
    lost = ~usable(rule.table) & (rule.table[-1] != -np.inf)
    if lost.any():
        from scipy.spatial import KDTree

        gaps = KDTree(rule.t[:, heavy].T).query(rule.t[:, lost].T, distance_upper_bound=_ADJACENT)[
            0
        ]
        if gaps.min() < _ADJACENT:
            node = np.flatnonzero(lost)[gaps.argmin()]
            raise failures.undefined(
                integrand, rule.table[:, node], frame.to_x(rule.t[:, node, None])[:, 0]
            )
    if not integrand.prior.flat and (rule.table[-1] == -np.inf).any():
        x = frame.to_x(rule.t[:, heavy])
        if (edge := underflowing(integrand.prior(x))).any():
            raise failures.underflowed(x[:, edge.argmax()])


def _terms(density: Tilted, rule: Rule) -> Array:
    """Each node's share of the mass, and of each standardised moment."""
    logs, features = density.evaluate(rule.table)
    return np.asarray(np.vstack([np.ones_like(logs), features]) * np.exp(logs + rule.log_weights))


def _on_line(density: Tilted, rule: Rule, dense: Rule, tol: float) -> MissedMass | None:
    """The edges of a far denser rule, wherever it disagrees with one of this rule's panels."""

    def by_panel(one: Rule) -> tuple[Array, Array, Array]:
        terms, panels = _terms(density, one), np.searchsorted(rule.edges, one.t[0])
        sums = np.array([np.bincount(panels, row, rule.edges.size + 1) for row in terms])
        return terms, panels, sums

    terms, panels, sums = by_panel(dense)
    errors = np.abs(sums - by_panel(rule)[2]).max(axis=0)
    heavy = (errors > tol)[panels] & (np.abs(terms) > tol / NEGLIGIBLE).any(axis=0)
    after = np.searchsorted(dense.edges, dense.t[0, heavy])
    edges = np.setdiff1d(dense.edges[np.append(after - 1, after)], rule.edges)
    return MissedMass(edges[None], float(errors.max())) if edges.size else None


def _on_box(density: Tilted, rule: Rule, dense: Rule, tol: float) -> MissedMass | None:
    """If a far denser rule disagrees, its node that is least like this rule's nodes nearby."""
    terms = _terms(density, dense)
    error = float(np.abs(terms.sum(axis=1) - _terms(density, rule).sum(axis=1)).max())
    if error <= tol:
        return None
    from scipy.spatial import KDTree

    heavy = np.flatnonzero((np.abs(terms) > error / terms.size).any(axis=0))
    heavy = heavy[:: heavy.size // QUICK * 2 + 1]
    tree = KDTree(rule.t.T, balanced_tree=False)
    nearest = tree.query(dense.t[:, heavy].T, _NEIGHBOURS)[1]
    discrepancy = np.zeros(heavy.size)
    levels = _levels(density, rule.table), _levels(density, dense.table[:, heavy])
    for known, found in zip(*levels, strict=True):
        low, high = known[nearest].min(axis=1), known[nearest].max(axis=1)
        discrepancy += np.abs(found - found.clip(low, high)) / (high - low + _LEAST_RANGE)
    return MissedMass(dense.t[:, heavy[discrepancy.argmax()], None], error)


def _levels(density: Tilted, table: Array) -> Array:
    logs, features = density.evaluate(table)
    return np.vstack([np.maximum(logs, _EMPTY_LOG), features])
