"""Closed forms of each divergence, written apart from the package's and valid in long double.

With t = w / q and s = -(zeta + A'y), the optimum has t = clip(ratio(s), bounds).
"""

from __future__ import annotations

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

import maxent_cvx as mx


class Phi:
    """What the closed forms share.

    `ratio` inverts phi', and `rate` is its derivative, 1 / phi'', as a function of t.
    `edge` is what a target means if it needs some t at `lower`: "boundary" if that takes an
    infinite y, "reached" if a finite y does it, and "infeasible" if phi is infinite there.
    """

    lower, upper = 0.0, np.inf

    def weights(self, q, s, low=-np.inf, high=np.inf):
        """The weights for the scores s, held in [low, high]."""
        with np.errstate(all="ignore"):
            return np.where(q > 0, np.clip(q * self.ratio(s), low, high), 0)

    def total(self, w, q):
        return q[q > 0] @ self.value(w[q > 0] / q[q > 0])


@dataclass(frozen=True)
class Power(Phi):
    """Cressie and Read's family. Its members 0 and 1 also have names of their own."""

    p: float
    named: bool = False

    @property
    def edge(self):
        return "reached" if self.p > 0 else "boundary" if self.p > -1 else "infeasible"

    def value(self, t):
        p = self.p
        if p in (0, -1):
            return xlogy(t, t) - t + 1 if p == 0 else t - 1 - np.log(t)
        return (t ** (p + 1) - 1 - (p + 1) * (t - 1)) / (p * (p + 1))

    def ratio(self, s):
        with np.errstate(divide="ignore", over="ignore"):
            return (
                np.maximum(1 + self.p * s, 0) ** (1 / s.dtype.type(self.p)) if self.p else np.exp(s)
            )

    def rate(self, t):
        return np.where(t > 0, np.where(t > 0, t, 1) ** (1 - self.p), 0)

    def expression(self, w, q):
        p = self.p
        if p in (0, -1):
            return cp.sum(cp.kl_div(w, q) if p == 0 else cp.kl_div(q, w))
        powers = q @ cp.power(w / q, p + 1)
        return (powers - q.sum() - (p + 1) * cp.sum(w - q)) / (p * (p + 1))

    def stated(self):
        if self.named:
            return {0: mx.KL, 1: mx.ChiSquared}[self.p]()
        return mx.CressieRead(self.p)

    def __str__(self):
        return {0: "KL", 1: "ChiSquared"}[self.p] if self.named else f"CressieRead({self.p:g})"


@dataclass(frozen=True)
class Signed(Phi):
    """Chi-square on the whole line."""

    lower, edge = -np.inf, None

    def value(self, t):
        return (t - 1) ** 2 / 2

    def ratio(self, s):
        return 1 + s

    def rate(self, t):
        return np.ones_like(t)

    def expression(self, w, q):
        return q @ cp.square(w / q - 1) / 2

    def stated(self):
        return mx.ChiSquared(signed=True)

    def __str__(self):
        return "signed"


@dataclass(frozen=True)
class Logit(Phi):
    """Deville and Särndal's distance."""

    lower: float
    upper: float
    edge = "boundary"

    @property
    def a(self):
        return (self.upper - self.lower) / ((1 - self.lower) * (self.upper - 1))

    def value(self, t):
        L, U = self.lower, self.upper
        above, below = np.maximum(t - L, 0), np.maximum(U - t, 0)
        return (xlogy(above, above / (1 - L)) + xlogy(below, below / (U - 1))) / self.a

    def ratio(self, s):
        L, U = map(s.dtype.type, (self.lower, self.upper))
        with np.errstate(over="ignore"):
            return L + (U - L) / (1 + (U - 1) / (1 - L) * np.exp(-self.a * s))

    def rate(self, t):
        L, U = self.lower, self.upper
        return np.maximum(self.a * (t - L) * (U - t) / (U - L), 0)

    def expression(self, w, q):
        L, U = self.lower, self.upper
        sides = cp.rel_entr(w - L * q, (1 - L) * q) + cp.rel_entr(U * q - w, (U - 1) * q)
        return cp.sum(sides) / self.a

    def stated(self):
        return mx.Logit(self.lower, self.upper)

    def __str__(self):
        return f"Logit({self.lower:g},{self.upper:g})"


@dataclass(frozen=True)
class JensenShannon(Phi):
    """A divergence that the package lacks, so a user has to subclass. It has a pole at log 4."""

    edge = "boundary"

    def value(self, t):
        return 2 * (xlogy(t, t) - xlogy(1 + t, (1 + t) / 2))

    def ratio(self, s):
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / np.maximum(2 * np.exp(-s / 2) - 1, 0)

    def rate(self, t):
        return t * (1 + t) / 2

    def expression(self, w, q):
        middle = (w + q) / 2
        return 2 * cp.sum(cp.rel_entr(w, middle) + cp.rel_entr(q, middle))

    def stated(self):
        from .own_divergence import OwnDivergence

        return OwnDivergence()

    def __str__(self):
        return "subclass"


KL, CHI_SQUARED = Power(0, named=True), Power(1, named=True)


def box(phi, q, low=-np.inf, high=np.inf):
    """The least and greatest weights that phi's domain and the bounds [low, high] allow."""
    positive = np.where(q > 0, q, 1)
    ends = np.maximum(phi.lower * positive, low), np.minimum(phi.upper * positive, high)
    return tuple(np.where(q > 0, end, 0) for end in ends)


def cheapest(scores, low, high, mass=None):
    """The w in a box that minimises scores @ w, with sum(w) = mass if that is given."""
    if mass is None:
        return np.where(scores >= 0, low, high)
    order, w, spare = np.argsort(scores), low.copy(), mass - low.sum()
    w[order] += np.diff(np.minimum(np.cumsum((high - low)[order]), spare), prepend=0)
    return w


def reflected(X, ray):
    """X with its outcomes mirrored to where X @ ray >= 0. Else free mass reaches every target."""
    return X - 2 * np.outer(np.minimum(X @ ray, 0), ray) / (ray @ ray)
