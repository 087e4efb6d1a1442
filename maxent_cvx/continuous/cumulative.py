"""The distribution function of a density on a line, as a piecewise polynomial in t."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.interpolate import PPoly
from scipy.optimize.elementwise import find_root

from .._base.inputs import Array
from .quadrature import lobatto

# Short cells of low degree keep the power basis well conditioned, and the tails accurate.
_CELLS, _ORDER = 16, 9
# The ninth power of a narrower panel's width could underflow; this leaves a wide margin.
_NARROWEST = 1e-20
# A few roundings of t, which is of order one.
_ROOT_TOL = 1e-15


class Cumulative:
    """The integral of a density from the first of some edges, between which it is smooth."""

    def __init__(self, log_density: Callable[[Array], Array], edges: Array) -> None:
        edges = edges[np.diff(edges, prepend=-np.inf) > _NARROWEST]
        places = np.arange((edges.size - 1) * _CELLS + 1) / _CELLS
        self.edges = np.unique(np.interp(places, np.arange(edges.size), edges))
        panel, widths = lobatto(_ORDER), np.diff(self.edges)
        t = panel.spread_over(self.edges[:-1], self.edges[1:])
        values = np.exp(log_density(t.ravel())).reshape(t.shape)
        masses = values @ panel.weights * widths / 2
        powers = np.linalg.solve(np.vander((panel.nodes + 1) / 2), values.T / masses.sum())
        powers /= widths ** np.arange(_ORDER)[::-1, None]
        self.curve = PPoly(powers, self.edges).antiderivative()
        self.levels = np.maximum.accumulate(self.curve(self.edges))

    def __call__(self, t: Array) -> Array:
        probabilities = self.curve(np.clip(t, self.edges[0], self.edges[-1]))
        return np.where(t >= self.edges[-1], 1.0, np.clip(probabilities, 0, 1))

    def inverse(self, probabilities: Array) -> Array:
        """The least t at which the integral reaches each probability."""
        cell = np.clip(np.searchsorted(self.levels, probabilities), 1, self.levels.size - 1)
        bracket = self.edges[cell - 1], self.edges[cell]
        found = find_root(
            lambda t, probability: self.curve(t) - probability,
            bracket,
            args=(probabilities,),
            tolerances={"xatol": _ROOT_TOL},
        )
        # Rounding can put a probability just outside its cell's range.
        return np.where(found.success, found.x, bracket[1])
