"""A moment matrix held by Dask: each chunk is swept where it lives, and only sums come back."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np

from .._base import deadline
from .._base.inputs import Array, Mask, is_dask
from .._base.threads import serial_blas
from . import audit, sweep
from .dense import Dense
from .operator import Operator

T = TypeVar("T")

# The number of partial results that one task merges: Dask's own default is of this order.
_FAN_IN = 8


class Chunked(Operator):
    """Rows of which some are Dask arrays. Vectors over the outcomes are lazy too.

    Every value on the workers comes from a graph, so Dask can redo whatever a lost one held.
    """

    most_formed_rows = Dense.most_formed_rows
    in_memory = shares_sweeps = False

    def __init__(self, parts: Sequence[Any]) -> None:
        widths = next(part.chunks[1] for part in parts if is_dask(part))
        widths = tuple(filter(None, widths))
        self._rows = da.concatenate([_chunked(part, widths) for part in parts])
        super().__init__(*self._rows.shape)

    def taking(self, rows: Mask) -> Operator:
        return Chunked([self._rows[rows]]).centred(self.centre[rows])

    def to_matrix(self, outcomes: Any = slice(None)) -> Any:
        return self._rows[:, outcomes].compute() - self.centre[:, None]

    def softmax(
        self, log_prior: Array | None, y: Array, order: int
    ) -> tuple[sweep.Sums, Callable[[], Array]]:
        sums = self._reduce(sweep.tilted, sweep.Sums.merge, log_prior, None, y=y, order=order)
        return sums, lambda: np.exp(self.exponents(log_prior, y) - (sums.shift + np.log(sums.mass)))

    def measure(self, w: Array, y: Array, *, about_mean: bool) -> audit.Measures:
        mass, mean, centre = self._centre_of(w, about_mean)
        settings = {"y": y, "centre": centre, "mean": mean}
        moments, deviation = self._reduce(audit.deviations, audit.added, w, None, **settings)
        scores = self.held(self.centred(centre)._vector(lambda block: y @ block))
        return audit.Measures(mass, centre, moments, deviation, scores)

    @property
    def _spans(self) -> list[slice]:
        return [span for (span,) in da.core.slices_from_chunks(self._rows.chunks[1:])]

    def _reduce(
        self, kernel: Callable[..., T], merge: Callable[[T, T], T], *vectors: Any, **settings: Any
    ) -> T:
        deadline.check()
        work = partial(_merged, merge, partial(kernel, **settings), self.centre)
        results = list(self._on_chunks(work, vectors).to_delayed())
        while len(results) > 1:
            results = [
                dask.delayed(partial(_merge_all, merge))(*results[i : i + _FAN_IN])
                for i in range(0, len(results), _FAN_IN)
            ]
        total: T = results[0].compute()
        return total

    def _vector(self, kernel: Callable[..., Array], *vectors: Any, **settings: Any) -> Any:
        return self._on_chunks(partial(_joined, partial(kernel, **settings), self.centre), vectors)

    def held(self, vector: Any) -> Any:
        deadline.check()
        return vector.persist() if is_dask(vector) else vector

    def _on_chunks(self, work: Callable[..., Any], vectors: Sequence[Any]) -> Any:
        """One task for each run of outcomes, given its chunks of rows and of the vectors."""
        arguments = [self._rows, "ij"]
        for vector in vectors:
            lazy = None if vector is None else _chunked(vector, self._rows.chunks[1])
            arguments += [lazy, None if vector is None else "j"]
        name = f"sweep-{uuid.uuid4().hex}"
        return da.blockwise(work, "j", *arguments, name=name, meta=np.empty(0))


def _chunked(array: Any, widths: tuple[int, ...]) -> Any:
    """A Dask array with these chunks of outcomes, which run along the last axis."""
    if is_dask(array):
        return array.rechunk({array.ndim - 1: widths})
    # Dask would copy a NumPy array whole, and hash it.
    name = f"local-{uuid.uuid4().hex}"
    chunks = (*((size,) for size in array.shape[:-1]), widths)
    keys = np.ndindex(*map(len, chunks))
    slices = da.core.slices_from_chunks(chunks)
    graph = {(name, *key): array[place] for key, place in zip(keys, slices, strict=True)}
    return da.Array(graph, name, chunks, meta=np.empty((0,) * array.ndim, array.dtype))


def _results(
    kernel: Callable[..., T], centre: Array, pieces: list[Any], *vectors: Any
) -> Iterator[T]:
    """The kernel on each cache-sized block of one task. Dask supplies the threads."""
    local = Dense(pieces).centred(centre)
    with np.errstate(all="ignore"), serial_blas():
        for span in local._spans:
            yield kernel(local.to_matrix(span), *(v if v is None else v[span] for v in vectors))


def _merged(merge: Callable[[T, T], T], *arguments: Any) -> T:
    return reduce(merge, _results(*arguments))


def _joined(*arguments: Any) -> Array:
    return np.concatenate(list(_results(*arguments)))


def _merge_all(merge: Callable[[T, T], T], *results: T) -> T:
    with np.errstate(all="ignore"):
        return reduce(merge, results)
