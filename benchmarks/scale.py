"""Time and peak memory as k grows tenfold: ``python -m benchmarks.scale [--quick]``."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from scipy import sparse

import maxent_cvx as mx
from tests.support import data

HEADER = (
    "| Input | k | m | Size of A | Time | Peak extra memory | Residual | Growth: time, memory |\n"
    "|---|---:|---:|---:|---:|---:|---:|---|"
)
ACCURACY = 1e-7
AREAS, HOUSEHOLDS = 436, 10_551


class Measure(NamedTuple):
    seconds: float
    peak: int
    residual: float


def measure(case: data.Case, A: Any) -> Measure:
    """Solve from the public call to weights in memory. Tracing is slow, so it has its own run."""

    def solve() -> np.ndarray:
        return np.asarray(mx.Problem.from_arrays(A, case.b, case.prior).solve().weights)

    times: list[float] = []
    while len(times) < 3 and sum(times) < 2:
        started = time.perf_counter()
        solve()
        times.append(time.perf_counter() - started)
    tracemalloc.start()
    weights = solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Measure(min(times), peak, case.residual(weights))


def inputs(k: int, seed: int, folder: str) -> Iterator[tuple[str, data.Case, Any]]:
    """Each way of holding A, with its planted answer."""
    case = data.planted(k, 20, seed, tilt="strong")
    yield "dense", case, case.A
    path = Path(folder, f"{k}.npy")
    np.save(path, case.A)
    yield "memory-mapped", case, np.load(path, mmap_mode="r")
    yield "Dask, on threads", case, da.from_array(case.A, chunks=(-1, 250_000), name=False)
    case = data.plant(data.sparse_rows(k, min(k // 40, 10_000), seed), seed)
    yield "sparse, 8 entries an outcome", case, case.A


def row(name: str, A: Any, now: Measure, before: Measure | None) -> str:
    size = A.data.nbytes + A.indices.nbytes + A.indptr.nbytes if sparse.issparse(A) else A.nbytes
    growth = ""
    if before:
        growth = f"{now.seconds / before.seconds:.1f}x, {now.peak / before.peak:.1f}x"
    return (
        f"| {name} | {A.shape[1]:,} | {A.shape[0]:,} | {size / 1e6:,.0f} MB | {now.seconds:.3g} s "
        f"| {now.peak / 1e6:,.0f} MB | {now.residual:.0e} | {growth} |"
    )


def national(areas: int, seed: int) -> Iterator[tuple[str, data.Case, Any]]:
    """Small-area microdata, whose rows are badly conditioned within each area."""
    case = data.plant(data.area_rows(areas, HOUSEHOLDS, seed), seed, tilt="strong")
    yield "national microdata", case, case.A


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small inputs: check answers only")
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    k, areas, seed = *((4_000, 6) if settings.quick else (400_000, AREAS)), settings.seed
    measures: dict[str, Measure] = {}
    wrong = []
    print(HEADER)
    with tempfile.TemporaryDirectory() as folder:
        series = inputs(k, seed, folder), inputs(10 * k, seed, folder), national(areas, seed)
        for name, case, A in chain(*series):
            now = measure(case, A)
            print(row(name, A, now, measures.get(name)), flush=True)
            measures[name] = now
            wrong += [name] * (not now.residual <= ACCURACY)
    if wrong:
        sys.exit(f"maxent_cvx failed on: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
