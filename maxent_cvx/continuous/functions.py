"""The user's support, features and prior, checked and given one calling convention.

Points are arrays of shape (d, n) throughout this package.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.inputs import Array, as_floats, as_real, frozen

MOST_DIMENSIONS = 3
# A normal's median, and one standard deviation each side.
_QUANTILES = np.array([0.16, 0.5, 0.84])
# Their count is unlike any dimension or likely number of features, so shapes are not mistaken.
_TRIAL_FRACTIONS = np.random.default_rng(0).uniform(0.1, 0.9, (MOST_DIMENSIONS, 211))


def checked_box(support: Any) -> Array:
    """The support as one row (lower, upper) for each axis."""
    ends = np.array(support, dtype=object)
    if ends.ndim not in (1, 2) or ends.shape[-1] != 2 or not ends.size:
        raise ValueError(
            f"support must be a pair (lower, upper), or one pair for each axis, not {support!r}."
        )
    ends = np.where(np.equal(ends, np.array(None)), [-np.inf, np.inf], ends)
    box = np.array(as_real(ends, "support"), dtype=np.float64, ndmin=2)
    if len(box) > MOST_DIMENSIONS:
        raise ValueError(
            f"support has {len(box)} axes, and quadrature is limited to {MOST_DIMENSIONS}. "
            "Draw a sample from the prior and weight it with mx.Problem."
        )
    if not (box[:, 0] < box[:, 1]).all():
        raise ValueError(f"support must have lower < upper on each axis, but is {box.tolist()}.")
    return np.asarray(frozen(box))


def checked_points(points: Any, box: Array) -> Array:
    """The user's points, one in each column. As in SciPy's quad, those outside are not used."""
    d = len(box)
    x = as_floats([] if points is None else points, "points")
    if x.size and (x.ndim > 2 or (x.shape[-1:] != (d,) and (d > 1 or x.ndim == 2))):
        wanted = "a list of numbers" if d == 1 else f"a list of points with {d} coordinates each"
        raise ValueError(f"points must be {wanted}, but has shape {x.shape}.")
    x = x.reshape(-1, d).T
    return np.asarray(frozen(x[:, ((x >= box[:, :1]) & (x <= box[:, 1:])).all(axis=0)]))


def trial_points(box: Array) -> Array:
    """Unremarkable points inside the box."""
    fraction = _TRIAL_FRACTIONS[: len(box)]
    low, high = box.T
    start = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 1, 0.0))
    return start[:, None] + fraction * np.where(np.isfinite(high - low), high - low, 1.0)[:, None]


@dataclass(frozen=True)
class Function:
    """A user's function, which gives ``size`` values at each point.

    ``layout`` says what it takes: one argument for each axis, or one array with the axes in
    its columns or in its rows.
    """

    function: Callable[..., Any]
    layout: str
    size: int = 1
    scalar: bool = True

    def __call__(self, x: Array) -> Any:
        """The values, with the points along the last axis."""
        x = frozen(x.view())
        arguments = x if self.layout == "arguments" else [x.T if self.layout == "columns" else x]
        result = self.function(*arguments)
        if isinstance(result, list | tuple):
            return np.array(np.broadcast_arrays(*result, x[0])[:-1])
        values = np.asarray(result)
        return values if values.ndim == 2 and len(values) != x.shape[1] else values.T


def checked_function(function: Callable[..., Any], box: Array, what: str) -> Function:
    """Find out how to call a function, by trying it."""
    x, failures = trial_points(box), []
    for layout in _layouts(function, len(box)):
        try:
            with np.errstate(all="ignore"):
                values = Function(function, layout)(x)
        except (TypeError, ValueError, IndexError) as error:
            failures.append(error)
            continue
        as_real(values, f"The value of {what}")
        if not values.ndim or (values.ndim < 3 and values.shape[-1] == x.shape[1]):
            return Function(function, layout, max(values.size // x.shape[1], 1), values.ndim < 2)
        failures.append(ValueError(f"{x.shape[1]} points gave shape {values.T.shape}"))
    signature = ", ".join("xyz"[: len(box)])
    raise TypeError(
        f"Calling {what} as f({signature}) on arrays failed: {failures[0]}. It must give one "
        "value, or one row, per point. Use NumPy's functions and np.where, or np.vectorize."
    ) from failures[0]


def _layouts(function: Callable[..., Any], dimensions: int) -> tuple[str, ...]:
    if dimensions == 1:
        return ("arguments",)
    with suppress(ValueError):
        parameters = inspect.signature(function).parameters.values()
        # A second parameter with a default, as in `lambda x, k=k`, is not an axis.
        if sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters) == 1:
            return ("columns", "rows")
    return ("arguments", "columns", "rows")


@dataclass(frozen=True)
class Prior:
    """The logarithm of the prior's density, up to a constant. With no function it is flat.

    ``marginals`` are the SciPy distributions, one for each axis, whose product it is. An
    ``arbitrary`` prior is not one of SciPy's laws, and so may have narrow parts.
    """

    function: Function | None = None
    in_logs: bool = True
    marginals: tuple[Any, ...] = ()
    arbitrary: bool = False

    @property
    def flat(self) -> bool:
        return self.function is None and not self.marginals

    def __call__(self, x: Array) -> Any:
        if self.function is None:
            return sum(law.logpdf(axis) for law, axis in zip(self.marginals, x, strict=False))
        values = self.function(x)
        if self.in_logs:
            return values
        if (values < 0).any():
            raise ValueError(
                f"The prior is {np.nanmin(values):g} somewhere on the support. Give a density, "
                "which is never negative, or give its logarithm as log_prior."
            )
        return np.log(values, dtype=np.float64)

    def modes(self, axis: int) -> Array:
        """The middle of each part of a SciPy mixture, however narrow."""
        parts = getattr(self.marginals[axis], "components", ()) if self.marginals else ()
        return np.array([part.median() for part in parts])

    def quantiles(self, axis: int) -> Array | None:
        """The median and the points about one standard deviation each side, if known."""
        if not self.marginals:
            return None
        law = self.marginals[axis]
        return np.asarray((law.ppf if hasattr(law, "ppf") else law.icdf)(_QUANTILES))


def checked_prior(prior: Any, log_prior: Any, support: Any) -> tuple[Prior, Array]:
    """The prior, and the part of the support that it allows."""
    if prior is not None and log_prior is not None:
        raise ValueError("Give prior or log_prior, not both.")
    laws = tuple(prior) if isinstance(prior, list | tuple) else (prior,)
    if laws and all(hasattr(law, "support") for law in laws):
        return Prior(marginals=laws), _shared_box(laws, support)
    whole = [(-np.inf, np.inf)] * getattr(prior, "dim", 1)
    box = checked_box(whole if support is None else support)
    if prior is None and log_prior is None:
        return Prior(), box
    function = getattr(prior, "logpdf", prior) if log_prior is None else log_prior
    if not callable(function):
        raise TypeError(
            f"The prior must be a function of x or a scipy.stats distribution, not "
            f"{type(function).__name__}. For values at given outcomes, use mx.Problem."
        )
    checked = checked_function(function, box, "the prior")
    if checked.size > 1:
        raise ValueError(f"The prior gives {checked.size} values at each point; it must give one.")
    return Prior(checked, in_logs=function is not prior, arbitrary=not hasattr(prior, "dim")), box


def _shared_box(laws: tuple[Any, ...], support: Any) -> Array:
    for law in laws:
        kinds = [kind.__name__ for kind in type(law).__mro__]
        if not hasattr(law, "logpdf") or "DiscreteDistribution" in kinds:
            raise TypeError("The prior is a discrete distribution. Give its pmf to mx.Problem.")
        if not np.less(*law.support()).all() or np.ndim(law.support()[0]):
            raise ValueError(
                f"The prior has the support {law.support()}: its parameters must be valid, and "
                "single numbers. For a box, give a list of one distribution for each axis."
            )
    own = checked_box([law.support() for law in laws])
    box = own if support is None else checked_box(support)
    if len(box) != len(own):
        raise ValueError(
            f"support has {len(box)} axes, but the prior has {len(own)}. Give a list of one "
            "distribution for each axis, or a multivariate one."
        )
    low, high = np.maximum(box[:, 0], own[:, 0]), np.minimum(box[:, 1], own[:, 1])
    if (low >= high).any():
        raise ValueError(f"The prior lives on {own.tolist()}, outside the support {box.tolist()}.")
    return checked_box(np.column_stack([low, high]))


def as_pairs(box: Array) -> Any:
    """A box as users write it: one pair, or a pair for each axis."""
    pairs = tuple(map(tuple, box.tolist()))
    return pairs[0] if len(pairs) == 1 else pairs
