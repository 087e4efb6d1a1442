"""The standard form that every solver and the certificate share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._base.borrowed import Borrowed
from .._base.inputs import Array, Mask
from .._linalg.operator import Matrix, stack
from .constraints import Constraint
from .distortions import Distortion, Huber, Norm, Squared
from .objectives import Divergence

# Squares of entries outside this range could overflow or vanish.
_SAFE_SIZE = 1e100


@dataclass(frozen=True, eq=False)
class Block:
    """A named run of rows: hard, soft (with sigma) or within a tolerance (with radius)."""

    name: str
    rows: slice
    scalar: bool = False
    labels: tuple[Hashable, ...] | None = None
    distortion: Distortion | None = None
    sigma: float | None = None
    radius: float | None = None

    @property
    def size(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def kind(self) -> str:
        """How strictly it holds, in a few words."""
        if self.distortion is None:
            return "hard"
        if self.sigma:
            return f"{self.distortion!r}, sigma {self.sigma:g}"
        return f"{self.distortion!r} <= {self.radius:g}"

    def label(self, position: int) -> str:
        """The name of one of its rows."""
        if self.scalar:
            return self.name
        return f"{self.name}[{position if self.labels is None else self.labels[position]}]"


def rows_of(blocks: Iterable[Block], m: int) -> Mask:
    """Mark the rows of some blocks, among m in all."""
    chosen = np.zeros(m, dtype=bool)
    for block in blocks:
        chosen[block.rows] = True
    return chosen


def outside(low: Array, high: Array) -> Array:
    """How far each moment must move to meet its bounds, given the bounds less the moments."""
    return low if low is high else np.maximum(low, 0) + np.minimum(high, 0)


@dataclass(frozen=True, eq=False)
class Form:
    """Minimise the divergence plus the soft blocks' charges, over ``lo <= A w <= hi``.

    ``A`` is the matrix with its centre added back. Rows of extreme size are multiplied by
    ``unit``, a power of two, so the user's multipliers are ``unit * y``.
    """

    matrix: Matrix
    lo: Array
    hi: Array
    blocks: tuple[Block, ...]
    divergence: Divergence
    unit: Array | float = 1.0
    extras: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    index: Any = None
    borrowed: tuple[tuple[str, Borrowed], ...] = ()

    def unchanged(self) -> Form:
        """This form, once each table that is read in place is found to be as stated."""
        for name, table in self.borrowed:
            table.check(f"constraint {name!r}")
        return self

    @property
    def hard(self) -> Mask:
        """The rows that must be met, exactly or within a tolerance."""
        return rows_of((block for block in self.blocks if block.sigma is None), self.matrix.m)

    @property
    def exact(self) -> Mask:
        """The rows that must lie in their bounds."""
        return rows_of((block for block in self.blocks if block.distortion is None), self.matrix.m)

    @property
    def labels(self) -> list[str]:
        """The name of each row."""
        return [block.label(i) for block in self.blocks for i in range(block.size)]

    def room(self, mean: Array) -> tuple[Array, Array]:
        """The bounds less the moments, for moments measured from the matrix's centre."""
        centre = self.matrix.centre
        low = self.lo - centre - mean
        return low, (low if self.lo is self.hi else self.hi - centre - mean)

    def centred(self, centre: Array) -> Form:
        """The same problem, with its sums taken about ``centre``."""
        return Form(
            self.matrix.centred(centre), self.lo, self.hi, self.blocks, self.divergence,
            self.unit, self.extras, self.notes, self.index, self.borrowed,
        )  # fmt: skip

    def keeping(self, rows: Mask) -> Form:
        """The question of whether these hard rows can be met, with all others left free."""
        blocks = tuple(
            block if rows[block.rows].any() else Block(block.name, block.rows)
            for block in self.blocks
        )
        lo, hi = np.where(rows, self.lo, -np.inf), np.where(rows, self.hi, np.inf)
        divergence = self.divergence.for_feasibility()
        return replace(self, lo=lo, hi=hi, blocks=blocks, divergence=divergence, extras={})

    def only(self, rows: Mask) -> tuple[Form, Mask]:
        """`keeping`, without the rows that then play no part, and the rows that it still has."""
        form = self.keeping(rows)
        kept = rows | rows_of((block for block in form.blocks if block.distortion), rows.size)
        places = np.append(0, np.cumsum(kept))
        blocks = tuple(
            replace(block, rows=slice(places[block.rows.start], places[block.rows.stop]))
            for block in form.blocks
            if kept[block.rows].any()
        )
        lo, hi = form.lo[kept], form.hi[kept]
        hi = lo if (lo == hi).all() else hi
        return Form(form.matrix.taking(kept), lo, hi, blocks, form.divergence), kept

    def by_block(self, values: Array) -> dict[str, Any]:
        """Split a vector over the rows by name, with plain numbers for scalar constraints."""
        return {
            block.name: float(values[block.rows.start]) if block.scalar else values[block.rows]
            for block in self.blocks
        }

    def names(self, rows: Mask) -> tuple[str, ...]:
        """The blocks that hold any of these rows."""
        return tuple(block.name for block in self.blocks if rows[block.rows].any())


def standard_form(
    constraints: Mapping[str, Constraint],
    divergence: Divergence,
    extras: Mapping[str, Callable[[Any], Any]],
    notes: tuple[str, ...] = (),
    index: Any = None,
) -> Form:
    """Stack checked constraints in the order given."""
    blocks, start = [], 0
    for name, given in constraints.items():
        rows = slice(start, start := start + given.lo.size)
        if given.radius == 0 and isinstance(given.distortion, Norm | Squared | Huber):
            given = given.hard()
        blocks.append(
            Block(name, rows, given.scalar, given.labels, given.stated, given.sigma, given.radius)
        )
    parts = list(constraints.values())
    matrix = stack([part.rows for part in parts] or [np.empty((0, divergence.k))])
    lo = np.concatenate([part.lo for part in parts] or [np.empty(0)])
    hi = np.concatenate([part.hi for part in parts] or [np.empty(0)])
    # One shared array marks a problem of equalities, which saves work at every step.
    hi = lo if (lo == hi).all() else hi
    borrowed = tuple((name, one) for name, given in constraints.items() for one in given.borrowed)
    form = Form(matrix, lo, hi, tuple(blocks), divergence, 1.0, extras, notes, index, borrowed)
    return _in_safe_units(form, parts) if parts else form


def _in_safe_units(form: Form, parts: Sequence[Constraint]) -> Form:
    """Rescale the hard rows of extreme size that are dense and in memory. Refuse other such."""
    matrix = form.matrix
    size = np.concatenate([_rough_size(part) for part in parts])
    if 1 / _SAFE_SIZE < size.min() and size.max() < _SAFE_SIZE:
        return form
    target = np.minimum(np.abs(form.lo), np.abs(form.hi))
    if not _extreme(np.where(size > 0, size, target)).any():
        return form
    size = np.abs(matrix.extremes(None)).max(axis=0)
    scalable = form.exact & (matrix.can_centre and matrix.in_memory)
    if (refused := _extreme(size) & ~scalable).any():
        row = refused.argmax()
        raise ValueError(
            f"The values of {form.labels[row]!r} have a size of {size[row]:.3g}. Soft, sparse and "
            "Dask rows must lie between 1e-100 and 1e100: state it in other units."
        )
    size = np.where(size > 0, size, target)
    if not (extreme := scalable & _extreme(size)).any():
        return form
    unit = np.ldexp(1.0, np.clip(-np.frexp(size)[1] * extreme, -1000, 1000))
    matrix = matrix.transformed(np.diag(unit))
    return replace(form, matrix=matrix, lo=form.lo * unit, hi=form.hi * unit, unit=unit)


def _rough_size(constraint: Constraint) -> Array:
    """The size of each row's entries, from a few of them or from a sweep that has been made."""
    rows = constraint.rows
    if isinstance(rows, np.ndarray):
        return np.asarray(np.abs(rows[:, :: rows.shape[1] // 32 + 1], dtype=float).max(axis=1))
    known = [one for one in constraint.borrowed if one.rows is rows]
    return np.asarray(np.abs((known[0] if known else Borrowed(rows)).sums[0]))


def _extreme(size: Array) -> Mask:
    return (size > 0) & ((size < 1 / _SAFE_SIZE) | (size > _SAFE_SIZE))
