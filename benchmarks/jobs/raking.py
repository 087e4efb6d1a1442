"""Raking, from a data frame to weights"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import maxent_cvx as mx
from benchmarks.harness import Job

# Levels of each margin: a small poll, and a national survey with a margin for the states.
SCHEMES = {"5 margins": (2, 6, 4, 5, 9), "6 margins": (2, 7, 5, 5, 6, 51)}
TARGETS = {"categorical": 10, "string": 4}


def jobs(quick: bool, seed: int) -> Iterator[Job]:
    rng = np.random.default_rng(seed)
    n = 20_000 if quick else 10**6
    for scheme, sizes in SCHEMES.items():
        sample, shares = _survey(rng, n, sizes)
        for kind, target in TARGETS.items():
            df = sample.astype("str") if kind == "string" else sample
            yield _job(f"{n:,} rows, {scheme}, {kind} columns", df, sample, shares, target)


def _survey(rng: np.random.Generator, n: int, sizes: tuple[int, ...]) -> tuple[Any, Any]:
    """Correlated columns with levels of unequal size, and shares that some weights can meet."""
    common, columns, log_weights = rng.normal(size=n), {}, np.zeros(n)
    for i, size in enumerate(sizes):
        score = 0.6 * common + rng.normal(size=n)
        cuts = np.quantile(score[:10_000], rng.dirichlet(np.full(size, 4.0)).cumsum()[:-1])
        codes = cuts.searchsorted(score)
        labels = [f"{'answer' if i % 2 else 'a'} {level}" for level in range(size)]
        columns[f"question{i}"] = pd.Categorical.from_codes(codes, labels)
        log_weights += rng.normal(scale=0.25, size=size)[codes]
    df = pd.DataFrame(columns)
    return df, {name: _shares(df[name], np.exp(log_weights)).to_dict() for name in df}


def _shares(column: Any, weights: Any) -> Any:
    weights = pd.Series(np.asarray(weights))
    return weights.groupby(column, observed=True).sum() / weights.sum()


def _job(name: str, df: Any, coded: Any, shares: Any, target: float) -> Job:
    def weightipy() -> Any:
        import weightipy as wp

        percentages = {c: {level: 100 * p for level, p in shares[c].items()} for c in shares}
        return wp.weight(df, wp.scheme_from_dict(percentages))

    def leafblower() -> Any:
        from leafblower import harvest

        # Its default cap of 5 would make this another problem.
        return harvest(df, shares, method="raking", max_weight=1e3, attach_weights=False)["weights"]

    def residual(weights: Any) -> float:
        return max((_shares(coded[c], weights) - pd.Series(shares[c])).abs().max() for c in shares)

    peers = {"weightipy": weightipy, "leafblower": leafblower}
    return Job(name, lambda: mx.rake(df, shares).weights, peers, residual, target)
