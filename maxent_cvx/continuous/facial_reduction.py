"""Facial reduction: targets that can be met only with no density on part of the support."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.inputs import EPS, Array
from .integrand import FACE_ROUNDING, TINY, Face, Integrand

# Features on a scale of one that agree to this much are taken as equal, as the certificate does.
_LEVEL = 1e-9
# Nodes with under this share of the mean weight may be in a thin layer just off the face.
_LIGHT = 1e-3
# Heuristic: the rounds of iteratively reweighted least squares.
_REWEIGHTINGS = 8
# Heuristic: a bound is active within this many spreads, plus this share of its moment.
_ACTIVE, _MOMENT_ROUNDING = 1e3 * _LEVEL, 1e-13


def exposing_face(integrand: Integrand, features: Array, weights: Array) -> Face | None:
    """The face whose score is constant where the weight is and higher elsewhere, if any."""
    from scipy.optimize import nnls

    kept = weights > _LIGHT / weights.size
    moments, (low, high) = features @ weights, integrand.bounds
    steps = features - features[:, weights.argmax(), None]
    spread = np.abs(steps) @ weights
    spread = np.where(spread > 0, spread, np.abs(steps).max(axis=1) + TINY)
    slack = _ACTIVE * spread + _MOMENT_ROUNDING * np.abs(moments)
    at_low, at_high = (np.array([moments - low, high - moments]) <= slack) | (low == high)
    rows = integrand.exact & (at_low | at_high)
    if not rows.any() or kept.all():
        return None
    steps = steps[rows] / spread[rows, None]
    steps /= 1 + np.linalg.norm(steps, axis=0)
    normals = _normals(steps[:, kept])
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
    face = Face.of(ray / np.abs(ray).max(initial=TINY), integrand.bounds)
    outside = face.excess(features, -FACE_ROUNDING) > 0
    holds = face.excess(features, FACE_ROUNDING).min() >= 0
    return face if holds and outside.any() and not outside.all() else None


def _normals(steps: Array) -> Array:
    """An orthonormal basis of the combinations that are zero on these columns.

    Nodes beside a kink lie just off the face, so least absolute deviations finish the fit. They
    miss it by more than rounding, which is why `rowspace` cannot decide this rank.
    """

    def decomposed(columns: Array) -> Any:
        return np.linalg.svd(np.linalg.qr(columns.T, mode="r"))

    _, values, vectors = decomposed(steps)
    rank = np.count_nonzero(values > _LEVEL)
    for _ in range(_REWEIGHTINGS if rank < len(steps) else 0):
        residuals = np.linalg.norm(vectors[rank:] @ steps, axis=0)
        vectors = decomposed(steps / np.sqrt(residuals + EPS))[2]
    return np.asarray(vectors[rank:])
