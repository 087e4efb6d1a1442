"""Projection onto the unit ball of any p-norm, in a diagonal metric.

Vectors run along the last axis, so that a batch of problems is projected at once.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._base.inputs import EPS, Array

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
    peak = np.maximum.reduce(size, axis=-1)
    if math.isinf(p):
        return peak
    return peak * np.add.reduce((size / (peak + _TINY)[..., None]) ** p, axis=-1) ** (1 / p)


def project(point: Array, metric: Array, p: float) -> tuple[Array, Array, Array]:
    """Minimise ``sum(metric * (x - point)**2)`` over ``||x||_p <= 1``.

    Returns x, and the Jacobian in the coordinates ``sqrt(metric) * x``, which is
    ``diag(slope) - outer(bend, bend)``.
    """
    size = np.abs(point)
    length = norm(size, p)
    outside = length > 1
    if _all(~outside):
        return point, np.ones_like(point), np.zeros_like(point)
    if math.isinf(p):
        return np.clip(point, -1, 1), (size <= 1) * 1.0, np.zeros_like(point)
    if not _all(outside):
        x, slope, bend = point.copy(), np.ones_like(point), np.zeros_like(point)
        metric = np.broadcast_to(metric, point.shape)[outside]
        x[outside], slope[outside], bend[outside] = project(point[outside], metric, p)
        return x, slope, bend
    if p == 1:
        x, slope, normal = _onto_diamond(size, metric)
    else:
        x, slope, normal = _onto_curved(size, metric, p, length)
    normal = normal / np.sqrt(metric)
    bend = slope * normal
    bend /= (np.sqrt(np.vecdot(bend, normal)) + _TINY)[..., None]
    return np.copysign(x, point), slope, np.copysign(bend, point)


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
    x -= (x.sum(axis=-1, keepdims=True) - 1) * (give / give.sum(axis=-1, keepdims=True))
    return np.maximum(x, 0), alive * 1.0, alive * 1.0


def _onto_curved(size: Array, metric: Array, p: float, length: Any) -> tuple[Array, Array, Array]:
    """Find the price at which ``x + price / metric * x**(p - 1) = size`` has norm 1.

    Newton's method runs on ``||x||**(1 - p)``, which is nearly linear in the price at both ends.
    """
    power, dual = p - 1, dual_exponent(p)
    below, above = norm(metric * np.maximum(size - 1, 0), dual), norm(metric * size, dual)
    # Exact if the metric is uniform and p = 2, or if the point is far out.
    price = above * (1 - 1 / length)
    price = _pick(price > below, price, below)
    if p != 2:
        log_size, log_metric = np.log(size + _TINY), np.log(metric)
        log_x = log_size - np.log(length)[..., None]
    for _ in range(100):
        if p == 2:
            slope = metric / (metric + price[..., None])
            x = normal = size * slope
            length = np.sqrt(np.vecdot(x, x))
        else:
            log_pull = np.log(price + _TINY)[..., None] - log_metric
            log_x, slope = _shrunk(log_size, log_pull, power, log_x)
            x = np.exp(log_x)
            length = norm(x, p)
            normal = (x / length[..., None]) ** power * length[..., None]
        # The rate at which x falls as the price rises, and the change in price that gives norm 1.
        fall = slope * normal / metric
        rate = np.vecdot(fall, normal) / length**2 + _TINY
        log_length = np.log(length)
        growth = -power * log_length
        guess = price - np.expm1(_pick(growth < 700, growth, 700.0)) * length / (power * rate)
        margin = 1e-8 * min(power, 1) * price
        near = (abs(guess - price) <= margin) | (above - below <= margin)
        if _all(near | (abs(log_length) <= 4 * EPS)):
            break
        below, above = _pick(length > 1, price, below), _pick(length > 1, above, price)
        middle = _pick(below > 1e-6 * above, below, 1e-6 * above) ** 0.5 * above**0.5
        price = _pick((guess >= below) & (guess <= above), guess, middle)
    return np.maximum(x - fall * (log_length / rate)[..., None], 0) * (size > 0), slope, normal


def _shrunk(log_size: Array, log_pull: Array, power: float, log_x: Array) -> tuple[Array, Array]:
    """Solve ``x + pull * x**power = size`` from a guess, and give dx / dsize.

    In logarithms the left side is convex, so Newton's method converges from anywhere.
    """
    log_x = np.minimum(log_x, (log_size - log_pull) / power)
    for _ in range(60):
        total = np.logaddexp(log_x, log_pull + power * log_x)
        share = np.exp(log_x - total)
        growth = power + (1 - power) * share
        move = (total - log_size) / growth
        log_x = log_x - move
        if np.maximum.reduce(np.abs(move), axis=None) * max(power, 1) <= 1e-8:
            break
    return log_x, share / growth


# One problem's figures are scalars, on which Python is twenty times quicker than NumPy.
def _pick(condition: Any, yes: Any, no: Any) -> Any:
    return np.where(condition, yes, no) if condition.ndim else yes if condition else no


def _all(condition: Any) -> Any:
    return condition.all() if condition.ndim else condition
