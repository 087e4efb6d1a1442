"""A last search for mass that two rules both passed over, such as a narrow or distant peak."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..inputs import Array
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


def _on_line(
    integrand: Integrand, region: Region, density: Tilted, rule: Rule, tol: float
) -> Array:
    """The edges of a far denser rule, wherever it disagrees with one of this rule's panels."""

    def by_panel(one: Rule) -> tuple[Array, Array, Array]:
        logs, features = density.evaluate(one.table)
        terms = np.vstack([np.ones_like(logs), features]) * np.exp(logs + one.log_weights)
        panels = np.searchsorted(rule.edges, one.t[0])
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
