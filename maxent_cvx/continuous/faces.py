"""Facial reduction: targets that can be met only with no density on part of the support."""

from __future__ import annotations

import numpy as np

from ..inputs import Array, Mask
from .integrand import Face, Integrand

# Features on a scale of one that agree to this much are taken as equal, as the certificate does.
_LEVEL = 1e-9


def exposing_face(integrand: Integrand, features: Array, weights: Array, kept: Mask) -> Face | None:
    """The face whose ray is level on the kept nodes and higher on the rest, if there is one."""
    from scipy.optimize import nnls

    moments, (low, high) = features @ weights, integrand.bounds
    steps = features - features[:, weights.argmax(), None]
    spread = np.abs(steps) @ weights
    spread = np.where(spread > 0, spread, np.abs(steps).max(axis=1) + 1e-300)
    slack = 1e3 * _LEVEL * spread + 1e-13 * np.abs(moments)
    at_low, at_high = moments - low <= slack, high - moments <= slack
    rows = integrand.exact & (at_low | at_high)
    steps = steps[rows] / spread[rows, None]
    steps /= 1 + np.linalg.norm(steps, axis=0)
    _, values, vectors = np.linalg.svd(np.linalg.qr(steps[:, kept].T, mode="r"))
    normals = vectors[np.count_nonzero(values > _LEVEL) :]
    away = normals @ steps[:, ~kept]
    lengths = np.linalg.norm(away, axis=0)
    away = away[:, lengths > _LEVEL] / lengths[lengths > _LEVEL]
    if not away.size:
        return None
    # The shortest ray that rises by one at each emptied node and has the signs that the bounds
    # allow: Lawson and Hanson's least distance programming.
    signs = normals * (1.0 * at_high - at_low)[rows]
    system = np.block([[away, signs], [np.ones(away.shape[1]), np.zeros(signs.shape[1])]])
    shortest = normals.T @ system[:-1] @ nnls(system, np.eye(len(system))[-1])[0]
    ray = np.zeros(integrand.m)
    ray[rows] = shortest * (np.abs(shortest) > _LEVEL * np.abs(shortest).max()) / spread[rows]
    return Face.of(ray / np.abs(ray).max(), integrand.bounds) if ray.any() else None
