"""Errors that two rules can share: a peak that both pass over, and mass that no float reaches."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..inputs import Array
from .coordinates import Frame
from .integrand import Integrand, Tilted
from .proofs import cloud
from .quadrature import Region, Rule, adapted_rule

# How far the search goes in t: 10**5 standard deviations on a line, and about 200 on a box.
_LINE_REACH, _BOX_REACH = 11.1, 4.9
# The search has this many panels across the window, and as many again across its reach.
_PANELS, _ORDER = 400, 22


def overlooked(
    integrand: Integrand, region: Region, density: Tilted, rule: Rule, tol: float
) -> Array:
    """Points, in t, around mass that the rule for this region lacks. Usually there are none."""
    if len(region.window) == 1:
        return _on_line(integrand, region, density, rule, tol)
    t = cloud(region.reaching(-_BOX_REACH, _BOX_REACH))
    t = t[:, ((t < region.window[:, :1]) | (t > region.window[:, 1:])).any(axis=0)]
    logs = density.evaluate(integrand.in_frame(region.frame, t))[0]
    heaviest = np.argsort(-logs)[:1]
    return t[:, heaviest[logs[heaviest] > np.log(tol)]]


def end_effect(integrand: Integrand, frame: Frame, density: Tilted, rule: Rule) -> float:
    """How much the integrals rest on where features start to be extrapolated towards an end."""
    if not any(axis.warped for axis in frame.axes):
        return 0.0
    moved = rule._replace(table=integrand.in_frame(frame, rule.t, standoff=30))
    return float(np.abs((_terms(density, moved) - _terms(density, rule)).sum(axis=1)).max())


def _terms(density: Tilted, rule: Rule) -> Array:
    """Each node's share of the mass, and of each standardised moment."""
    logs, features = density.evaluate(rule.table)
    return np.asarray(np.vstack([np.ones_like(logs), features]) * np.exp(logs + rule.log_weights))


def _on_line(
    integrand: Integrand, region: Region, density: Tilted, rule: Rule, tol: float
) -> Array:
    """The edges of a far denser rule, wherever it disagrees with one of this rule's panels."""

    def by_panel(one: Rule) -> tuple[Array, Array, Array]:
        terms, panels = _terms(density, one), np.searchsorted(rule.edges, one.t[0])
        sums = np.array([np.bincount(panels, row, rule.edges.size + 1) for row in terms])
        return terms, panels, sums

    spans = (rule.edges[0], rule.edges[-1]), (-_LINE_REACH, _LINE_REACH)
    marks = np.concatenate([rule.edges, *(np.linspace(a, b, _PANELS) for a, b in spans)])
    wide = replace(region.reaching(-_LINE_REACH, _LINE_REACH), marks=marks[None])
    dense = adapted_rule(integrand, wide, density, _ORDER, tol / 10)
    terms, panels, sums = by_panel(dense)
    agreed = (np.abs(sums - by_panel(rule)[2]) <= tol).all(axis=0)
    if agreed.all():
        return np.empty((1, 0))
    heavy = ~agreed[panels] & (np.abs(terms) > tol / 1e3).any(axis=0)
    after = np.searchsorted(dense.edges, dense.t[0, heavy])
    return np.setdiff1d(dense.edges[np.append(after - 1, after)], rule.edges)[None]
