"""The solutions over a range of sigmas."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, overload

import numpy as np

from ..._base.inputs import Array, as_floats, frozen
from ..._base.tables import Summarised, Table
from ..._base.watch import Watch
from ..._model.blocks import Block, outside
from ..._model.distortions import Norm
from ..._model.family import check_size
from ..._model.form import Form
from ..._results.multipliers import misses
from ..._results.solution import Solution
from ...errors import NoThresholdError
from ..routing import Solve
from .continuation import follow
from .threshold import exact_threshold, norm_of


@dataclass(frozen=True, eq=False, repr=False)
class Path(Summarised, Sequence[Solution]):
    """One certified `Solution` for each sigma, in the order given. A slice is a `Path` too.

    Attributes
    ----------
    block : str
        The name of the constraint whose sigma varies.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> low = (mx.mean([0, 1]) <= 0.1).soft(mx.Norm(1))
    >>> path = mx.Problem().subject_to(low=low).path([1, 2, 3])
    >>> path.distortion.round(4), path.dual_norm.round(4), round(path.threshold, 4)
    (array([0.1689, 0.0192, 0.    ]), array([1.    , 2.    , 2.1972]), 2.1972)
    >>> path[-1].weights.round(4)
    array([0.9, 0.1])
    """

    block: str
    _form: Form
    _solutions: tuple[Solution, ...]

    def __len__(self) -> int:
        return len(self._solutions)

    @overload
    def __getitem__(self, index: int) -> Solution: ...
    @overload
    def __getitem__(self, index: slice) -> Path: ...
    def __getitem__(self, index: int | slice) -> Solution | Path:
        if isinstance(index, slice):
            return replace(self, _solutions=self._solutions[index])
        return self._solutions[index]

    @property
    def sigmas(self) -> Array:
        """The block's sigma at each point."""
        return _column([one.form.block(self.block).sigma for one in self])

    @property
    def relative_entropy(self) -> Array:
        """``I(w; q)`` in nats."""
        return _column([one.relative_entropy for one in self])

    @property
    def divergence(self) -> Array:
        """The value of the divergence that was minimised."""
        return _column([one.divergence for one in self])

    @property
    def effective_size(self) -> Array:
        """Kish's effective sample size."""
        return _column([one.effective_size for one in self])

    @cached_property
    def distortion(self) -> Array:
        """The block's ``D(A w - b)``, without sigma. A miss that passes as met counts as zero."""
        rows, distortion = self._block.rows, self._block.distortion
        assert distortion is not None
        values = []
        for one in self:
            low, high = one.verdict.room
            rounding = outside(low, high) + misses(one.verdict)
            values.append(distortion.least((rounding - high)[rows], (rounding - low)[rows]))
        return _column(values)

    @cached_property
    def dual_norm(self) -> Array:
        """The dual norm of the block's y, or its Euclidean norm if the distortion is not a norm."""
        rows, norm = self._block.rows, norm_of(self._block) or Norm(2)
        return _column([norm.dual_norm(one.y[rows]) for one in self])

    @cached_property
    def threshold(self) -> float:
        """`Problem.exact_threshold`, found on first use. NaN where that cannot be computed."""
        try:
            return exact_threshold(self._form.unchanged(), self._block)
        except NoThresholdError:
            return math.nan

    def summary(self) -> Table:
        """Entropy, distortion, dual norm and effective size at each sigma."""
        first = "relative_entropy" if self._form.objective.is_entropy else "divergence"
        columns = (first, "distortion", "dual_norm", "effective_size")
        figures = [getattr(self, name).tolist() for name in ("sigmas", *columns)]
        title = f"Path of {self.block!r} under {self._block.distortion!r}"
        return Table(title, ("sigma", *columns), tuple(zip(*figures, strict=True)))

    @property
    def _block(self) -> Block:
        return self._form.block(self.block)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name in self.__match_args__}


def checked_sigmas(sigmas: Any) -> Array:
    """Take any iterable of positive numbers."""
    given = list(sigmas) if isinstance(sigmas, Iterator | Set) else sigmas
    values = np.atleast_1d(as_floats(given, "sigmas"))
    if values.ndim != 1 or not values.size:
        raise ValueError(f"sigmas must be a vector of one or more numbers, not {values.shape}.")
    if values.min() <= 0:
        raise ValueError(
            f"Each sigma must be positive, but sigmas holds {values.min():g} at position "
            f"{values.argmin()}. np.geomspace gives a suitable range."
        )
    return values


def traced(form: Form, block: Block, sigmas: Array, solve: Solve, watch: Watch) -> Path:
    """Solve each distinct sigma once, from the least up, and restore the order given."""
    if block.distortion is None:
        raise ValueError(
            f"Constraint {block.name!r} is hard, so it has no sigma to vary. Give it a distortion "
            "with .soft(mx.Norm(p))."
        )
    rising, places = np.unique(sigmas, return_inverse=True)
    if form.A.in_memory:
        check_size(form, rising.size, "sigmas")
    solutions = follow(form, block, rising, solve, watch)
    return Path(block.name, form, tuple(solutions[place] for place in places))


def _column(values: list[Any]) -> Array:
    return np.asarray(frozen(np.array(values, dtype=np.float64)))
