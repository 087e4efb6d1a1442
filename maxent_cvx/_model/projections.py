"""Projection onto the unit ball of any p-norm, in a diagonal metric.

Vectors run along the last axis, so that a batch of problems is projected at once.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._base.inputs import EPS, Array

# Keeps a zero from a logarithm or a denominator.
_TINY = 1e-300
# Newton's method stops at a step of this size, since the step itself doubles the digits.
_HALF_THE_DIGITS = 1e-8
# A bound on its steps. Bisection is geometric, and takes a bracket's ends to be at most so unlike.
_MOST_STEPS, _WIDEST_BRACKET = 100, 1e-6
# The exponential of more than this is not a float.
_OVERFLOW = 700.0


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
    ``diag(slope) - outer(rank_one, rank_one)``.
    """
    size = np.abs(point)
    length = norm(size, p)
    outside = length > 1
    if _all(~outside):
        return point, np.ones_like(point), np.zeros_like(point)
    if math.isinf(p):
        return np.clip(point, -1, 1), (size <= 1) * 1.0, np.zeros_like(point)
    if not _all(outside):
        x, slope, rank_one = point.copy(), np.ones_like(point), np.zeros_like(point)
        metric = np.broadcast_to(metric, point.shape)[outside]
        x[outside], slope[outside], rank_one[outside] = project(point[outside], metric, p)
        return x, slope, rank_one
    if p == 1:
        x, slope, normal = _onto_diamond(size, metric)
    else:
        x, slope, normal = _onto_curved(size, metric, p, length)
    normal = normal / np.sqrt(metric)
    rank_one = slope * normal
    rank_one /= (np.sqrt(np.vecdot(rank_one, normal)) + _TINY)[..., None]
    return np.copysign(x, point), slope, np.copysign(rank_one, point)


def _onto_diamond(size: Array, metric: Array) -> tuple[Array, Array, Array]:
    """Solve ``sum(max(size - dual / metric, 0)) = 1`` by sorting the break points."""
    breaks = size * metric
    order = np.argsort(-breaks, axis=-1)
    totals, gives = (np.take_along_axis(v, order, -1).cumsum(axis=-1) for v in (size, 1 / metric))
    dual = ((totals - 1) / gives).max(axis=-1, keepdims=True)
    alive = breaks >= np.minimum(dual, breaks.max(axis=-1, keepdims=True))
    give = alive / metric
    x = alive * size - dual * give
    # Far from the ball the subtraction cancels, so put the sum back on 1.
    x -= (x.sum(axis=-1, keepdims=True) - 1) * (give / give.sum(axis=-1, keepdims=True))
    return np.maximum(x, 0), alive * 1.0, alive * 1.0


def _onto_curved(size: Array, metric: Array, p: float, length: Any) -> tuple[Array, Array, Array]:
    """Find the multiplier, ``dual``, at which ``x + dual / metric * x**(p - 1) = size`` has norm 1.

    Newton's method runs on ``||x||**(1 - p)``, which is nearly linear in it at both ends.
    """
    power, d = p - 1, dual_exponent(p)
    below, above = norm(metric * np.maximum(size - 1, 0), d), norm(metric * size, d)
    # Exact if the metric is uniform and p = 2, or if the point is far out.
    dual = above * (1 - 1 / length)
    dual = _pick(dual > below, dual, below)
    if p != 2:
        log_size, log_metric = np.log(size + _TINY), np.log(metric)
        log_x = log_size - np.log(length)[..., None]
    for _ in range(_MOST_STEPS):
        if p == 2:
            slope = metric / (metric + dual[..., None])
            x = normal = size * slope
            length = np.sqrt(np.vecdot(x, x))
        else:
            log_factor = np.log(dual + _TINY)[..., None] - log_metric
            log_x, slope = _shrunk(log_size, log_factor, power, log_x)
            x = np.exp(log_x)
            length = norm(x, p)
            normal = (x / length[..., None]) ** power * length[..., None]
        # The rate at which x falls as the multiplier rises, and its change that gives norm 1.
        fall = slope * normal / metric
        rate = np.vecdot(fall, normal) / length**2 + _TINY
        log_length = np.log(length)
        growth = -power * log_length
        guess = dual - np.expm1(_pick(growth < _OVERFLOW, growth, _OVERFLOW)) * length / (
            power * rate
        )
        margin = _HALF_THE_DIGITS * min(power, 1) * dual
        near = (abs(guess - dual) <= margin) | (above - below <= margin)
        if _all(near | (abs(log_length) <= 4 * EPS)):
            break
        below, above = _pick(length > 1, dual, below), _pick(length > 1, above, dual)
        middle = (
            _pick(below > _WIDEST_BRACKET * above, below, _WIDEST_BRACKET * above) ** 0.5
            * above**0.5
        )
        dual = _pick((guess >= below) & (guess <= above), guess, middle)
    return np.maximum(x - fall * (log_length / rate)[..., None], 0) * (size > 0), slope, normal


def _shrunk(log_size: Array, log_factor: Array, power: float, log_x: Array) -> tuple[Array, Array]:
    """Solve ``x + factor * x**power = size`` from a guess, and give dx / dsize.

    In logarithms the left side is convex, so Newton's method converges from anywhere.
    """
    log_x = np.minimum(log_x, (log_size - log_factor) / power)
    for _ in range(_MOST_STEPS):
        total = np.logaddexp(log_x, log_factor + power * log_x)
        share = np.exp(log_x - total)
        growth = power + (1 - power) * share
        move = (total - log_size) / growth
        log_x = log_x - move
        if np.maximum.reduce(np.abs(move), axis=None) * max(power, 1) <= _HALF_THE_DIGITS:
            break
    return log_x, share / growth


# One problem's figures are scalars, on which Python is twenty times quicker than NumPy.
def _pick(condition: Any, yes: Any, no: Any) -> Any:
    return np.where(condition, yes, no) if condition.ndim else yes if condition else no


def _all(condition: Any) -> Any:
    return condition.all() if condition.ndim else condition
