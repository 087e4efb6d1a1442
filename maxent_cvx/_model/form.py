"""The standard form that every solver and the certificate share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._base.borrowed import Borrowed
from .._base.inputs import Array, Mask
from .._linalg.margins import MarginRows
from .._linalg.operator import Operator
from .._linalg.stacking import rough_sizes, stack
from .blocks import Block, rows_of
from .constraints import Constraint
from .distortions import Huber, Norm, Squared
from .layout import Layout
from .objectives.base import Objective

# Squares of entries outside this range could overflow or vanish.
_SAFE_SIZE = 1e100
# Factors up to two to this power are floats, and so are their inverses.
_LARGEST_EXPONENT = 1000


@dataclass(frozen=True, eq=False)
class Form:
    """Minimise the objective plus the soft blocks' penalties, over ``lo <= A w <= hi``.

    Everything is in the user's units. The rows are ``A`` with its centre added back.

    Attributes
    ----------
    extras : mapping
        The constraints that are functions of w.
    unit : ndarray or None
        The powers of two that `equilibrated` applies, if some row is of extreme size.
    tuned_to : frozenset of str
        The blocks at whose present sigma some views were turned into rows.
    layout : Layout or None
        The table whose cells the outcomes are, if they are.
    """

    A: Operator
    lo: Array
    hi: Array
    blocks: tuple[Block, ...]
    objective: Objective
    extras: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    index: Any = None
    borrowed: tuple[tuple[str, Borrowed], ...] = ()
    unit: Array | None = None
    tuned_to: frozenset[str] = frozenset()
    layout: Layout | None = None

    def equilibrated(self) -> tuple[Form, Array | float]:
        """The same problem with rows that can be squared, and the factor on each row.

        Whoever calls this multiplies the y that it finds by those factors.
        """
        if (unit := self.unit) is None:
            return self, 1.0
        A, lo, hi = self.A.scaled(unit), self.lo * unit, self.hi * unit
        assert A is not None
        return replace(self, A=A, lo=lo, hi=lo if self.lo is self.hi else hi, unit=None), unit

    def unchanged(self) -> Form:
        """This form, once each table that is read in place is found to be as stated."""
        for name, table in self.borrowed:
            table.check(f"constraint {name!r}")
        return self

    @property
    def hard(self) -> Mask:
        """The rows that must be met, exactly or within a tolerance."""
        return rows_of((block for block in self.blocks if block.sigma is None), self.A.m)

    @property
    def exact(self) -> Mask:
        """The rows that must lie in their bounds."""
        return rows_of((block for block in self.blocks if block.distortion is None), self.A.m)

    @property
    def labels(self) -> list[str]:
        """The name of each row."""
        return [block.label(i) for block in self.blocks for i in range(block.size)]

    def room(self, moments: Array) -> tuple[Array, Array]:
        """The bounds less the moments, for moments measured from the centre of A."""
        low = self.lo - self.A.centre - moments
        return low, (low if self.lo is self.hi else self.hi - self.A.centre - moments)

    def centred(self, centre: Array) -> Form:
        """The same problem, with its sums taken about ``centre``."""
        return replace(self, A=self.A.centred(centre))

    def block(self, name: str | None) -> Block:
        """The block of this name or, without one, the only soft block, tolerance or block."""
        names = [block.name for block in self.blocks]
        if name is not None:
            if name not in names:
                raise ValueError(f"No moment constraint is named {name!r}; there are {names}.")
            return self.blocks[names.index(name)]
        soft = [block for block in self.blocks if block.sigma]
        candidates = soft or [block for block in self.blocks if block.distortion] or self.blocks
        if not candidates:
            raise ValueError(
                "The problem has no moment constraint. Add one, with .soft(mx.Norm(p))."
            )
        if len(candidates) > 1:
            listed = [block.name for block in candidates]
            raise ValueError(f"Say which constraint is meant: pass block= one of {listed}.")
        return candidates[0]

    def with_block(self, changed: Block) -> Form:
        """The same rows, with one block's distortion, sigma or radius changed."""
        blocks = tuple(changed if block.name == changed.name else block for block in self.blocks)
        return replace(self, blocks=blocks)

    def with_sigma(self, block: Block, sigma: Any) -> Form:
        """The same rows, with one block soft at this sigma, or at a column of them."""
        sigma = sigma if np.ndim(sigma) else float(sigma)
        return self.with_block(replace(block, sigma=sigma, radius=None))

    def keeping(self, rows: Mask) -> Form:
        """The question of whether these hard rows can be met, with all others left free."""
        blocks = tuple(
            block if rows[block.rows].any() else Block(block.name, block.rows)
            for block in self.blocks
        )
        lo, hi = np.where(rows, self.lo, -np.inf), np.where(rows, self.hi, np.inf)
        objective = self.objective.for_feasibility()
        return replace(self, lo=lo, hi=hi, blocks=blocks, objective=objective, extras={})

    def only(self, rows: Mask) -> tuple[Form, Mask]:
        """`keeping`, without the rows that then play no part, and the rows that it still has."""
        form = self.keeping(rows)
        kept = rows | rows_of((block for block in form.blocks if block.distortion), rows.size)
        places = np.append(0, np.cumsum(kept))
        blocks = tuple(
            replace(block, rows=slice(places[block.rows.start], places[block.rows.stop]), shape=())
            for block in form.blocks
            if kept[block.rows].any()
        )
        lo, hi = form.lo[kept], form.hi[kept]
        hi = lo if (lo == hi).all() else hi
        return Form(form.A.taking(kept), lo, hi, blocks, form.objective), kept

    def by_block(self, values: Array) -> dict[str, Any]:
        """Split a vector over the rows by name, with plain numbers for scalar constraints."""
        return {
            block.name: float(values[block.rows.start])
            if block.scalar
            else values[block.rows].reshape(block.shape or -1)
            for block in self.blocks
        }

    def shaped(self, vector: Any) -> Any:
        """A vector over the outcomes, in the shape of their table if they have one."""
        return vector if self.layout is None else vector.reshape(self.layout.shape)

    def names(self, rows: Mask) -> tuple[str, ...]:
        """The blocks that hold any of these rows."""
        return tuple(block.name for block in self.blocks if rows[block.rows].any())


def standard_form(
    constraints: Mapping[str, Constraint], objective: Objective, **others: Any
) -> Form:
    """Stack checked constraints in the order given. ``others`` are further fields of the form."""
    blocks, start = [], 0
    for name, given in constraints.items():
        rows = slice(start, start := start + given.lo.size)
        if given.radius == 0 and isinstance(given.distortion, Norm | Squared | Huber):
            given = given.hard()
        shape = given.rows.sizes if isinstance(given.rows, MarginRows) else ()
        softness = given.stated, given.sigma, given.radius
        blocks.append(Block(name, rows, given.scalar, given.labels, *softness, shape))
    parts = list(constraints.values())
    A = stack([part.rows for part in parts] or [np.empty((0, objective.k))])
    lo = np.concatenate([part.lo for part in parts] or [np.empty(0)])
    hi = np.concatenate([part.hi for part in parts] or [np.empty(0)])
    # One shared array marks a problem of equalities, which saves work at every step.
    hi = lo if (lo == hi).all() else hi
    borrowed = tuple((name, one) for name, given in constraints.items() for one in given.borrowed)
    form = Form(A, lo, hi, tuple(blocks), objective, borrowed=borrowed, **others)
    unit = _safe_units(form, np.concatenate(list(map(_rough_size, parts)))) if parts else None
    return form if unit is None else replace(form, unit=unit)


def _safe_units(form: Form, size: Array) -> Array | None:
    """Factors for the hard rows of extreme size, if any. Other such rows are refused."""
    if 1 / _SAFE_SIZE < size.min() and size.max() < _SAFE_SIZE:
        return None
    target = np.minimum(np.abs(form.lo), np.abs(form.hi))
    if not _extreme(np.where(size > 0, size, target)).any():
        return None
    size = np.abs(form.A.extremes(None)).max(axis=0)
    scalable = form.exact & (form.A.scaled(np.ones(size.size)) is not None)
    if (refused := _extreme(size) & ~scalable).any():
        row = refused.argmax()
        raise ValueError(
            f"The values of {form.labels[row]!r} have a size of {size[row]:.3g}. Soft, sparse and "
            "Dask rows must lie between 1e-100 and 1e100: state it in other units."
        )
    size = np.where(size > 0, size, target)
    exponent = -np.frexp(size)[1] * (scalable & _extreme(size))
    unit = np.ldexp(1.0, np.clip(exponent, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))
    return unit if exponent.any() else None


def _rough_size(constraint: Constraint) -> Array:
    """The size of each row's entries, from a few of them or from a sweep that has been made."""
    if (size := rough_sizes(rows := constraint.rows)) is not None:
        return size
    known = [one for one in constraint.borrowed if one.rows is rows]
    return np.asarray(np.abs((known[0] if known else Borrowed(rows)).sums[0]))


def _extreme(size: Array) -> Mask:
    return (size > 0) & ((size < 1 / _SAFE_SIZE) | (size > _SAFE_SIZE))
