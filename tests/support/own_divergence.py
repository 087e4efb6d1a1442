"""A divergence as a user would write it, in a module so that it can be pickled."""

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

import maxent_cvx as mx


class OwnDivergence(mx.Divergence):
    """Four times Jensen and Shannon's, which makes phi''(1) = 1."""

    def value(self, t):
        return 2 * (xlogy(t, t) - xlogy(1 + t, (1 + t) / 2))

    def conjugate(self, s):
        with np.errstate(divide="ignore", over="ignore"):
            return -2 * np.log(np.maximum(2 - np.exp(s / 2), 0))

    def ratio(self, s):
        with np.errstate(divide="ignore", over="ignore"):
            return np.exp(s / 2) / np.maximum(2 - np.exp(s / 2), 0)

    def curvature(self, s):
        t = self.ratio(s)
        return t * (1 + t) / 2

    def expression(self, w, q):
        return 2 * cp.sum(cp.kl_div(w, (w + q) / 2) + cp.kl_div(q, (w + q) / 2))
