"""Peers that several areas share, each with the scaling that a practised user would give it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from entropy_pooling import ep
from threadpoolctl import ThreadpoolController

_BLAS = ThreadpoolController()
# Up to this many entries, NumPy's and SciPy's BLAS threads only get in each other's way.
_ONE_THREAD = 2_000_000


def entropy_pooling(
    A: np.ndarray, b: np.ndarray, sense: Any, prior: np.ndarray | None
) -> dict[str, Callable[[], Any]]:
    """Its optimisers need centred rows of unit spread, and making them is part of its time."""
    k, senses = A.shape[1], np.broadcast_to(sense, b.shape)
    q = (np.full(k, 1 / k) if prior is None else prior)[:, None]
    order = np.argsort(senses != "==", kind="stable")
    A, b, sign = A[order], b[order], np.where(senses[order] == ">=", -1.0, 1.0)
    equalities = 1 + np.count_nonzero(senses == "==")

    def call(method: str) -> Any:
        rows = np.empty((len(A) + 1, k))
        rows[0], centre = 1, A.mean(axis=1)
        centred = np.subtract(A, centre[:, None], out=rows[1:])
        factor = sign / np.sqrt(np.vecdot(centred, centred) / k)
        centred *= factor[:, None]
        targets = np.append(1, (b - centre) * factor)[:, None]
        bounds = (rows[equalities:], targets[equalities:]) if equalities < len(rows) else ()
        with _BLAS.limit(limits=1 if A.size <= _ONE_THREAD else None):
            return ep(q, rows[:equalities], targets[:equalities], *bounds, method=method)

    return {f"entropy-pooling {method}": partial(call, method) for method in ("TNC", "L-BFGS-B")}


def plain_newton(A: np.ndarray, b: np.ndarray, prior: np.ndarray | None) -> np.ndarray:
    """Newton's method on standardised rows, with step halving, to 1e-9. It checks nothing else."""
    Z = A - b[:, None]
    Z /= np.sqrt(np.vecdot(Z, Z) / Z.shape[1])[:, None]
    w = np.full(Z.shape[1], 1 / Z.shape[1]) if prior is None else prior / prior.sum()
    for _ in range(100):
        if np.abs(miss := Z @ w).max() < 1e-9:
            break
        rooted = Z * np.sqrt(w)
        change = -np.linalg.solve(rooted @ rooted.T - np.outer(miss, miss), miss) @ Z
        while not (mass := (trial := w * np.exp(change)).sum()) <= 1 + 1e-14:
            change /= 2
        w = trial / mass
    return w
