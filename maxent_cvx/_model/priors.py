"""Check a prior and any bounds on the weights, and build the objective that they define."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from .._base.inputs import Array, as_floats, as_real, frozen
from .._base.threads import fold
from .divergences import Divergence
from .layout import Layout
from .objectives.base import Objective
from .objectives.separable import Exponential, Separable, in_weights
from .objectives.softmax import Softmax

Bounds = tuple[Array, Array]
# Bounds may miss a total of one by this much, as when each is 1 / k in floating point.
_TOTAL_ROUNDING = 1e-13
# Entries whose logarithms one thread takes at a time: 256 kB, which stays in cache.
_SPAN = 2**15
# With a free mass, the solver squares the prior's total.
_LARGEST_LOG_MASS = math.log(1e100)


def masses(values: Any, what: str) -> Array:
    """Check a distribution given as probabilities or counts."""
    array = _vector(as_floats(values, what), what)
    if (least := array.min()) < 0:
        raise ValueError(
            f"{what} holds {least:g} at position {array.argmin()}. Give probabilities or "
            "counts, none of them negative."
        )
    if least == 0 and not array.any():
        raise ValueError(f"{what} is zero everywhere. Give some outcome a positive weight.")
    return array


def normalised_log_prior(prior: Any, log_prior: Any) -> Array | None:
    """The log of the prior, scaled to sum to one, or None if neither is given."""
    if prior is not None and log_prior is not None:
        raise ValueError("Give prior or log_prior, not both.")
    if prior is not None:
        return np.asarray(frozen(_normalised_logs(prior)))
    if log_prior is None:
        return None
    logs = _vector(as_floats(log_prior, "log_prior", allow=-np.inf), "log_prior")
    if (peak := logs.max()) == -np.inf:
        raise ValueError("log_prior is -inf everywhere. Give some outcome a finite value.")
    logs -= peak
    logs -= math.log(np.exp(logs).sum())
    return np.asarray(frozen(logs))


def log_measure(prior: Any, log_prior: Any) -> Array | None:
    """The log of a prior whose total is kept, or None if neither is given."""
    if (shape := normalised_log_prior(prior, log_prior)) is None:
        return None
    with np.errstate(divide="ignore"):
        given = np.log(masses(prior, "The prior")) if log_prior is None else as_real(log_prior, "")
    logs = np.array(given, dtype=np.float64).ravel()
    if abs(log_total := logs.max() - shape.max()) > _LARGEST_LOG_MASS:
        raise ValueError(
            f"The prior adds up to about 1e{log_total / math.log(10):.0f}. With mass='free' its "
            "total must lie between 1e-100 and 1e100: state it in other units."
        )
    return np.asarray(frozen(logs))


def _normalised_logs(prior: Any) -> Array:
    given = _vector(as_real(prior, "The prior"), "The prior")
    logs = np.empty(given.size)

    def take_logs(span: slice) -> float:
        np.log(given[span], out=logs[span], dtype=np.float64)
        # A negative entry shows as NaN among the logarithms.
        return float(given[span].sum(dtype=np.float64) + 0 * np.maximum(logs[span].max(), 0))

    with np.errstate(all="ignore"):
        spans = [slice(start, start + _SPAN) for start in range(0, given.size, _SPAN)]
        total = fold(take_logs, spans, operator.add)
    if 0 < total < math.inf:
        logs -= math.log(total)
    else:
        checked = masses(given, "The prior")
        peak = checked.max()
        logs -= math.log(peak) + math.log((checked / peak).sum())
    return logs


def flat_bounds(bounds: Any, what: str, layout: Layout) -> Any:
    """A pair of bounds, with any end that has the shape of the table as a vector."""
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        return bounds
    return tuple(layout.flat(end, f"An end of {what}") for end in bounds)


def checked_bounds(bounds: Any, what: str, *, signed: bool = False) -> Bounds | None:
    """Check a pair (lower, upper), each None, a number or one number per outcome."""
    if bounds is None:
        return None
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise TypeError(f"{what} must be a pair (lower, upper); use None for an open side.")
    low, high = bounds
    floor = -np.inf if signed else 0.0
    lower = as_floats(floor if low is None else low, f"The lower end of {what}", allow=floor)
    upper = as_floats(np.inf if high is None else high, f"The upper end of {what}", allow=np.inf)
    if max(lower.ndim, upper.ndim) > 1 or (lower.ndim and upper.ndim and lower.size != upper.size):
        raise ValueError(
            f"{what} has ends of shapes {lower.shape} and {upper.shape}. Each must be a number "
            "or hold one number per outcome."
        )
    if (wrong := np.ravel((lower < floor) | (lower > upper))).any():
        first, second = (end.flat[wrong.argmax()] for end in np.broadcast_arrays(lower, upper))
        order = "lower <= upper" if signed else "0 <= lower <= upper"
        raise ValueError(f"{what} must have {order}, but has ({first:g}, {second:g}).")
    return frozen(lower), frozen(upper)


def objective(
    divergence: Divergence,
    k: int,
    log_prior: Array | None,
    ratio_bounds: Bounds | None,
    weight_bounds: Bounds | None,
    *,
    fixed_mass: bool,
) -> Objective:
    """The divergence from the prior, within whichever bounds are given."""
    given = {"ratio_bounds": ratio_bounds, "weight_bounds": weight_bounds}
    stated = {what: bounds for what, bounds in given.items() if bounds is not None}
    if divergence.exponential and fixed_mass and not stated:
        return Softmax(k, log_prior)
    if log_prior is None:
        log_prior = np.full(k, -math.log(k) if fixed_mass else 0.0)
    lower, upper = in_weights((divergence.lower, divergence.upper), log_prior)
    for what, bounds in stated.items():
        if (size := max(end.size for end in bounds)) not in (1, k):
            raise ValueError(f"{what} has {size} entries, but there are {k} outcomes.")
        low, high = in_weights(bounds, log_prior) if what == "ratio_bounds" else bounds
        if what == "weight_bounds" and fixed_mass and divergence.lower >= 0:
            high = np.where(high < 1, high, np.inf)
        lower, upper = np.maximum(lower, low), np.minimum(upper, high)
    limited = divergence.lower > 0 or divergence.upper < math.inf
    names = " and ".join([*stated, *[repr(divergence)] * limited])
    if (crossed := lower > upper + _TOTAL_ROUNDING * np.abs(upper)).any():
        j = crossed.argmax()
        raise ValueError(
            f"{names} put weight {j} at least {lower[j]:g} and at most {upper[j]:g}, with a "
            f"prior of {math.exp(log_prior[j]):g}. Widen the bounds."
        )
    if fixed_mass and (lower.sum() > 1 + _TOTAL_ROUNDING or upper.sum() < 1 - _TOTAL_ROUNDING):
        raise ValueError(
            f"{names} let the weights add up to between {lower.sum():g} and {upper.sum():g}, "
            "but they must add up to 1. Widen the bounds."
        )
    kind = Exponential if divergence.exponential else Separable
    return kind(divergence, log_prior, np.minimum(lower, upper), upper, fixed_mass)


def _vector(array: Array, what: str) -> Array:
    if array.ndim == 2 and 1 in array.shape:
        array = array.reshape(-1)
    if array.ndim != 1 or not array.size:
        raise ValueError(f"{what} needs one number per outcome, but has shape {array.shape}.")
    return array
