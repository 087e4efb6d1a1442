"""Sums of a table over some of its axes, and the indicator rows that they stand for.

A function of only some axes is held with a length of one along the others, so it broadcasts.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._base.inputs import Array
from .coded import CodedRows

# Equal terms let rounding pile up, so a longer sum is taken in runs.
_LONGEST_SUM = 4096


@dataclass(frozen=True)
class MarginRows:
    """One row for each entry of the marginal on ``axes``, in C order with the axes as listed."""

    table: tuple[int, ...]
    axes: tuple[int, ...]

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The shape of the marginal."""
        return tuple(self.table[axis] for axis in self.axes)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return math.prod(self.sizes), math.prod(self.table)

    def spread(self, values: Array) -> Array:
        """One number for each row, ready to broadcast against the table."""
        return values.reshape(self._padded).transpose(self._inverse)

    def gather(self, values: Array) -> Array:
        """The inverse of `spread`."""
        return values.transpose(self._order).ravel()

    def totals(self, table: Array) -> Array:
        """The marginal of a table, as one number for each row."""
        return self.gather(table if table.size == self.shape[0] else summed(table, self.axes))

    def coded(self, outcomes: Any = slice(None)) -> CodedRows:
        """The same rows with their entries written out, for some cells."""
        m = self.shape[0]
        codes = np.broadcast_to(self.spread(np.arange(m)), self.table).flat[outcomes]
        return CodedRows(codes, np.broadcast_to(1.0, codes.size), m)

    @cached_property
    def _order(self) -> list[int]:
        return [*self.axes, *(axis for axis in range(len(self.table)) if axis not in self.axes)]

    @cached_property
    def _inverse(self) -> list[int]:
        return sorted(range(len(self.table)), key=self._order.__getitem__)

    @cached_property
    def _padded(self) -> tuple[int, ...]:
        return self.sizes + (1,) * (len(self.table) - len(self.axes))


class Joint:
    """A table's joint marginal on two sets of axes, as one matrix for each index that they share.

    Under weights, this is the block of ``A diag(w) A'`` that belongs to two marginals.
    """

    def __init__(self, table: Array, first: Collection[int], second: Collection[int]) -> None:
        shared = sorted({*first} & {*second})
        own = [sorted({*axes} - {*shared}) for axes in (first, second)]
        self._sides = [MarginRows(table.shape, (*shared, *axes)) for axes in own]
        sizes = [math.prod(table.shape[axis] for axis in axes) for axes in (shared, *own)]
        both = MarginRows(table.shape, (*shared, *own[0], *own[1]))
        # If one set holds the other the matrices are vectors, and broadcasting is quicker.
        self._nested = not all(own)
        self._joint = summed(table, both.axes)
        if not self._nested:
            self._joint = both.gather(self._joint).reshape(sizes)

    def onto(self, side: int, factor: Array) -> Array:
        """The marginal on one side's axes, of the table times a function of the other side's."""
        if self._nested:
            return summed(self._joint * factor, self._sides[side].axes)
        matrices = self._joint.mT if side else self._joint
        vectors = self._sides[1 - side].gather(factor).reshape(len(matrices), -1, 1)
        return self._sides[side].spread(matrices @ vectors)


def summed(table: Array, kept: Collection[int]) -> Array:
    """Sum over all other axes: one at a time, which keeps each sum short, and longest first."""
    for axis in sorted(range(table.ndim), key=lambda axis: -table.shape[axis]):
        if axis not in kept and (n := table.shape[axis]) > 1:
            if n > _LONGEST_SUM:
                table = np.add.reduceat(table, np.arange(0, n, math.isqrt(n)), axis)
                n = table.shape[axis]
            before, after, ones = table.shape[:axis], table.shape[axis + 1 :], np.ones(n)
            # BLAS is several times faster than np.sum.
            if (width := math.prod(after)) == 1:
                table = table.reshape(-1, n) @ ones
            else:
                table = ones @ table.reshape(-1, n, width)
            table = table.reshape(*before, 1, *after)
    return table
