"""Share blocks of work among the cores."""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_WORTH_SHARING = 10_000
# Sweeps are bound by memory, which this many threads saturate.
_MOST_THREADS = 8
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)  # fmt: skip

_lock = threading.Lock()
_holders = 0
_restore: list[int] = []


@cache
def _blas() -> list[Any]:
    """The BLAS libraries that are loaded, with NumPy's first."""
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    # NumPy may share a system library. A solver's private one is often built for one thread.
    return sorted(libraries, key=lambda one: ("numpy" not in one.filepath, "scs" in one.filepath))


def allowed_threads() -> int:
    """As many as NumPy's BLAS may use now, or as the usual variables allow if none is found."""
    with _lock:
        counts = _restore[:1] if _holders else [one.get_num_threads() for one in _blas()[:1]]
    settings = (os.environ.get(name, "").partition(",")[0].strip() for name in _THREAD_VARIABLES)
    counts = counts or [int(setting) for setting in settings if setting.isdigit()]
    return min(filter(None, (*counts, os.cpu_count() or 1, _MOST_THREADS)))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads start on demand, so nested calls never wait. A forked process needs its own."""
    return ThreadPoolExecutor(1024, "maxent_cvx")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread: on cache-sized blocks its threads cost more than they give.

    The setting is global, so the last of any concurrent callers restores it.
    """
    global _holders
    libraries = _blas()
    with _lock:
        if not _holders:
            _restore[:] = [library.get_num_threads() for library in libraries]
            for library in libraries:
                library.set_num_threads(1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                for library, count in zip(libraries, _restore, strict=True):
                    library.set_num_threads(count)


def product(matrix: Any, vector: Any) -> Any:
    """``matrix @ vector``, letting other threads run meanwhile.

    NumPy's ``@`` holds the interpreter lock unless the result has over 500 entries. ``np.dot``
    always lets go, but it copies a strided matrix, so that is cut into a stack of narrow ones.
    """
    m, n = matrix.shape
    if matrix.flags.forc or m * n < _WORTH_SHARING or n <= 500:
        return np.dot(matrix, vector)
    count = 500 // m + 1
    end = n - n % count
    stack = matrix[:, :end].reshape(m, count, -1).swapaxes(0, 1)
    pieces = np.matvec(stack, vector[:end].reshape(count, -1))
    return np.add.reduce(pieces) + matrix[:, end:] @ vector[end:]


def fold(work: Callable[[Any], T], items: Sequence[Any], merge: Callable[[T, T], T]) -> T:
    """Merge ``work(item)`` over the items in order, each thread taking one run of them."""
    if len(items) == 1:
        return work(items[0])
    workers = min(allowed_threads(), len(items))
    stopped = threading.Event()

    def run(worker: int) -> T:
        share = items[len(items) * worker // workers : len(items) * (worker + 1) // workers]
        rest = (work(item) for item in share[1:] if not stopped.is_set())
        return reduce(merge, rest, work(share[0]))

    pool = _pool(os.getpid())
    with serial_blas():
        # The context carries NumPy's error settings into the threads.
        others = [pool.submit(contextvars.copy_context().run, run, i) for i in range(1, workers)]
        try:
            return reduce(merge, (future.result() for future in others), run(0))
        finally:
            # After Ctrl-C the other threads stop at their next block.
            stopped.set()
            wait(others)
