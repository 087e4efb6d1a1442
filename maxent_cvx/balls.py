"""Projection onto the unit ball of any p-norm, in a diagonal metric.

Vectors run along the last axis, so that a batch of problems is projected at once.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .inputs import EPS, Array

_TINY = 1e-300


def dual_exponent(p: float) -> float:
    """The d with ``1/p + 1/d = 1``."""
    if p == 1:
        return math.inf
    return 1.0 if math.isinf(p) else p / (p - 1)


def norm(x: Array, p: float) -> Any:
    """The p-norm along the last axis, safe from overflow at any p."""
    size = np.abs(x)
    if p == 1:
        return size.sum(axis=-1)
    if p == 2:
        return np.sqrt(np.vecdot(size, size))
    peak = size.max(axis=-1)
    if math.isinf(p):
        return peak
    return peak * ((size / (peak[..., None] + _TINY)) ** p).sum(axis=-1) ** (1 / p)


def project(point: Array, metric: Array, p: float) -> tuple[Array, Array, Array]:
    """Minimise ``sum(metric * (x - point)**2)`` over ``||x||_p <= 1``.

    Returns x, and the Jacobian in the coordinates ``sqrt(metric) * x``, which is
    ``diag(slope) - outer(bend, bend)``.
    """
    size = np.abs(point)
    outside = (norm(size, p) > 1)[..., None]
    if not outside.any():
        return point, np.ones_like(point), np.zeros_like(point)
    if math.isinf(p):
        return np.clip(point, -1, 1), (size <= 1) * 1.0, np.zeros_like(point)
    # Members of a batch that are already inside get a stand-in, whose result is discarded.
    size = np.where(outside, size, 1.0)
    x, slope, normal = _onto_diamond(size, metric) if p == 1 else _onto_curved(size, metric, p)
    bend = slope * normal / np.sqrt(metric)
    bend /= np.sqrt(np.vecdot(bend, normal / np.sqrt(metric)))[..., None] + _TINY
    return (
        np.where(outside, np.copysign(x, point), point),
        np.where(outside, slope, 1.0),
        np.where(outside, np.copysign(bend, point), 0.0),
    )


def _onto_diamond(size: Array, metric: Array) -> tuple[Array, Array, Array]:
    """Solve ``sum(max(size - price / metric, 0)) = 1`` by sorting the break points."""
    breaks = size * metric
    order = np.argsort(-breaks, axis=-1)
    totals, gives = (np.take_along_axis(v, order, -1).cumsum(axis=-1) for v in (size, 1 / metric))
    price = ((totals - 1) / gives).max(axis=-1, keepdims=True)
    alive = breaks >= np.minimum(price, breaks.max(axis=-1, keepdims=True))
    give = alive / metric
    x = alive * size - price * give
    # Far from the ball the subtraction cancels, so put the sum back on 1.
    x -= (x.sum(axis=-1, keepdims=True) - 1) * give / give.sum(axis=-1, keepdims=True)
    return np.maximum(x, 0), alive * 1.0, alive * 1.0


def _onto_curved(size: Array, metric: Array, p: float) -> tuple[Array, Array, Array]:
    """Find the price at which ``x + price / metric * x**(p - 1) = size`` has norm 1.

    Newton's method runs on ``||x||**(1 - p)``, which is nearly linear in the price at both ends.
    """
    power, dual = p - 1, dual_exponent(p)
    below = norm(metric * np.maximum(size - 1, 0), dual)[..., None]
    above = norm(metric * size, dual)[..., None]
    price = below if p == 2 else np.maximum(below, above * (1 - 1 / norm(size, p)[..., None]))
    for _ in range(100):
        if p == 2:
            slope = metric / (metric + price)
            x = normal = size * slope
            length = norm(x, 2)[..., None]
        else:
            x, slope = _shrunk(size, price / metric, power)
            length = norm(x, p)[..., None]
            normal = (x / length) ** power * length
        # The rate at which x falls as the price rises, and the change in price that gives norm 1.
        fall = slope * normal / metric
        rate = np.vecdot(fall, normal)[..., None] / length**2 + _TINY
        log_length = np.log(length)
        guess = price - np.expm1(np.minimum(-power * log_length, 700)) * length / (power * rate)
        near = np.minimum(np.abs(guess - price), above - below) <= 1e-8 * min(power, 1) * price
        if (near | (np.abs(log_length) <= 4 * EPS)).all():
            break
        below = np.where(length > 1, price, below)
        above = np.where(length > 1, above, price)
        middle = np.sqrt(np.maximum(below, 1e-6 * above)) * np.sqrt(above)
        price = np.where((guess >= below) & (guess <= above), guess, middle)
    return np.maximum(x - fall * log_length / rate, 0), slope, normal


def _shrunk(size: Array, pull: Array, power: float) -> tuple[Array, Array]:
    """Solve ``x + pull * x**power = size``, and give dx / dsize.

    In logarithms the left side is convex, so Newton's method descends from any upper bound.
    """
    log_size, log_pull = np.log(size + _TINY), np.log(pull + _TINY)
    log_x = np.minimum(log_size, (log_size - log_pull) / power)
    for _ in range(60):
        total = np.logaddexp(log_x, log_pull + power * log_x)
        share = np.exp(log_x - total)
        growth = share + power * (1 - share)
        excess = total - log_size
        log_x = log_x - excess / growth
        if (excess * max(power, 1) <= 1e-8 * growth).all():
            break
    return np.exp(log_x) * (size > 0), share / growth
