"""For each kind of cone, equations that hold just when a slack s and its dual z are complementary.

Each function takes several cones of one size, in arrays of shape (n, d). It returns the equations'
residuals, and their Jacobians in s and in z.
"""

from __future__ import annotations

import math

import numpy as np

from ..._base.inputs import TINY, Array, Mask

Equations = tuple[Array, Array, Array]
# An interior-point solver leaves what should vanish at about the root of its tolerance.
_AT_TIP, _ON_EDGE = 1e-6, 1e-5


def zero(s: Array, z: Array) -> Equations:
    """``s = 0``."""
    return s, np.ones_like(s)[..., None], np.zeros_like(s)[..., None]


def nonnegative(s: Array, z: Array) -> Equations:
    """``min(s, z) = 0``."""
    binds = (s <= z)[..., None] * 1.0
    return np.minimum(s, z), binds, 1 - binds


def second_order(s: Array, z: Array) -> Equations:
    """s is the projection of ``s - z`` onto the cone."""
    point, identity = s - z, np.eye(s.shape[1])
    height, radius = point[:, 0], np.linalg.norm(point[:, 1:], axis=1)
    inside, behind = radius <= height, radius <= -height
    radius = np.where(inside | behind, 1.0, radius)
    ray = point / radius[:, None]
    ray[:, 0] = 0
    around = identity - identity[0] * identity[:, :1] - ray[:, None] * ray[..., None]
    ray[:, 0] = 1
    share = (1 + height / radius) / 2
    slope = ray[:, None] * ray[..., None] / 2 + share[:, None, None] * around
    residual = s - (share * radius)[:, None] * ray
    residual[inside], slope[inside] = z[inside], identity
    residual[behind], slope[behind] = s[behind], 0
    return residual, identity - slope, slope


def semidefinite(s: Array, z: Array) -> Equations:
    """The same for symmetric matrices, stored as Clarabel does: by triangle, times √2 off it."""
    d = s.shape[1]
    order = math.isqrt(2 * d)
    rows, columns = np.tril_indices(order)
    basis = np.zeros((d, order, order))
    basis[range(d), rows, columns] = np.where(rows == columns, 1, math.sqrt(0.5))
    basis = np.maximum(basis, basis.mT)
    values, vectors = np.linalg.eigh(np.tensordot(s - z, basis, 1))
    turned = vectors.mT[:, None] @ basis @ vectors[:, None]
    kept, sizes = np.maximum(values, 0), np.abs(values) + TINY
    shares = (kept[:, None] + kept[..., None]) / (sizes[:, None] + sizes[..., None])
    slope = np.einsum("naij,nij,nbij->nab", turned, shares, turned, optimize=True)
    return s - np.einsum("naii,ni->na", turned, kept), np.eye(d) - slope, slope


def exponential(s: Array, z: Array) -> Equations:
    """The cone ``s[1] exp(s[0] / s[1]) <= s[2]``."""
    ratio = s[:, 0] / s[:, 1]
    growth, zeros = np.exp(ratio), np.zeros_like(ratio)
    normal = np.stack([-growth, growth * (ratio - 1), zeros + 1], axis=1)
    tangent = np.stack([zeros + 1, -ratio, zeros], axis=1)
    dual = (z[:, 0] < 0) & (-z[:, 0] * np.exp(z[:, 1] / z[:, 0] - 1) <= z[:, 2])
    return _smooth(s, z, normal, tangent, growth / s[:, 1], dual)


def power(s: Array, z: Array, exponents: Array) -> Equations:
    """The cone ``s[0]**a s[1]**(1 - a) >= |s[2]|``."""
    a, first, second = exponents, s[:, 0], s[:, 1]
    mean = first**a * second ** (1 - a)
    side = np.where(s[:, 2] >= z[:, 2], -1.0, 1.0)
    normal = np.stack([a * mean / first, (1 - a) * mean / second, side], axis=1)
    tangent = np.stack([1 / first, -1 / second, 0 * side], axis=1)
    dual = (z[:, 0] / a) ** a * (z[:, 1] / (1 - a)) ** (1 - a) >= np.abs(z[:, 2])
    residual, in_s, in_z = _smooth(s, z, normal, tangent, a * (1 - a) * mean, dual)
    # Along an edge the surface has no normal, and the cone acts as two signs.
    edge = np.abs(s[:, 2]) < _ON_EDGE**2 * s[:, :2].max(axis=1)
    edge &= np.abs(z[:, 2]) < _ON_EDGE * np.abs(z).max(axis=1)
    binds = ((s <= z) & [True, True, False])[edge]
    residual[edge] = np.where(binds, s[edge], z[edge])
    in_s[edge], in_z[edge] = binds[:, None] * np.eye(3), ~binds[:, None] * np.eye(3)
    return residual, in_s, in_z


def _smooth(
    s: Array, z: Array, normal: Array, tangent: Array, curvature: Array, dual: Mask
) -> Equations:
    """z is a multiple of the surface's normal, and zero inside it. At the tip, it is any
    point of the dual cone, and ``dual`` is whether it is one.

    The normal's last entry is 1 or -1, and its Jacobian is ``-curvature * outer(tangent)``.
    """
    multiple, depth = z[:, 2] * normal[:, 2], np.vecdot(normal, s)
    binds = (depth <= multiple)[:, None]
    residual = z - multiple[:, None] * normal
    in_s = (multiple * curvature)[:, None, None] * tangent[:, None] * tangent[..., None]
    in_z = np.tile(np.eye(3), (len(s), 1, 1))
    in_z[:, :, 2] -= normal * normal[:, 2:]
    residual[:, 2] = np.minimum(depth, multiple)
    in_s[:, 2], in_z[:, 2, 2] = binds * normal, ~binds[:, 0] * normal[:, 2]
    tip = dual & (np.abs(s).max(axis=1) <= _AT_TIP * np.minimum(np.abs(z).max(axis=1), 1))
    residual[tip], in_s[tip], in_z[tip] = s[tip], np.eye(3), 0
    return residual, in_s, in_z
