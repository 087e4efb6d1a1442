"""Seeded problems whose solutions are planted, and a residual that does not use the package.

>>> case = planted(1000, 6, seed=0, tilt="strong", inequalities=True)
>>> case.residual(case.weights) < 1e-12 < case.residual(case.prior)
True
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

ROW_KINDS = ("normal", "skewed", "correlated", "rare")
# The standard deviation of log(w / q) under the prior.
TILTS = {"weak": 0.3, "strong": 1.5}


@dataclass(frozen=True)
class Case:
    """The rows ``A w (sense) b``, met nearest to the prior by ``weights ∝ prior exp(-A'y)``."""

    A: Any
    b: np.ndarray
    sense: Any
    prior: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def residual(self, w: Any) -> float:
        """The worse of `residual` and the l1 distance to the planted weights."""
        distance = np.abs(np.ravel(w) - self.weights).sum()
        return float(np.maximum(residual(self.A, self.b, w, self.sense), distance))


def residual(A: Any, b: Any, w: Any, sense: Any = "==") -> float:
    """The largest miss of a row in its standard deviations over the outcomes, or of sum(w) = 1."""
    w, sense = np.ravel(w), np.asarray(sense)
    miss = A @ w - b * w.sum()
    miss = np.where((sense == "<=") & (miss < 0) | (sense == ">=") & (miss > 0), 0, miss)
    return float(np.maximum(np.abs(miss / spread(A)).max(), abs(w.sum() - 1)))


def spread(A: Any) -> np.ndarray:
    """Each row's standard deviation, or one if it is constant."""
    if sparse.issparse(A):
        variance = np.ravel(A.power(2).mean(axis=1)) - np.ravel(A.mean(axis=1)) ** 2
    else:
        variance = np.array([row.var(dtype=np.float64) for row in A])
    return np.sqrt(np.where(variance > 0, variance, 1))


def dense_rows(k: int, m: int, seed: int, rows: str = "mixed", order: str = "C") -> np.ndarray:
    """An (m, k) matrix of one of `ROW_KINDS`, or of each in turn, in "C" or "F" order."""
    if rows not in ("mixed", *ROW_KINDS):
        raise ValueError(f"rows must be 'mixed' or one of {ROW_KINDS}, not {rows!r}.")
    rng = np.random.default_rng(seed)
    A, factor = np.empty((m, k)), rng.standard_normal(k)
    for i, row in enumerate(A):
        kind = ROW_KINDS[i % len(ROW_KINDS)] if rows == "mixed" else rows
        rng.standard_normal(out=row)
        if kind == "skewed":
            np.exp(0.7 * row + 0.3 * factor, out=row)
        elif kind == "correlated":
            row[:] = 0.3 * row + 0.95 * factor
        elif kind == "rare":
            count = min(max(int(k * 10 ** rng.uniform(-3, -1.5)), 10), k // 2)
            row[:] = 0
            row[rng.choice(k, count, replace=False)] = 1
    return np.asarray(A, order=order)


def sparse_rows(k: int, m: int, seed: int, entries: int = 8) -> sparse.csr_array:
    """Survey-like rows: each outcome is in one category of each of ``entries`` variables.

    Categories differ a hundredfold in size. Every other variable holds skewed amounts, and the
    rest hold indicators, which add up to one and so are redundant.
    """
    rng = np.random.default_rng(seed)
    categories = np.empty((k, entries), dtype=np.int32)
    values = np.ones((k, entries))
    for variable in range(entries):
        first, last = m * variable // entries, m * (variable + 1) // entries
        shares = 10 ** rng.uniform(0, 2, last - first)
        categories[:, variable] = first + rng.choice(last - first, k, p=shares / shares.sum())
        if variable % 2:
            values[:, variable] = rng.lognormal(0, 0.7, k)
    starts = np.arange(k + 1, dtype=np.int32) * entries
    return sparse.csc_array((values.ravel(), categories.ravel(), starts), shape=(m, k)).tocsr()


def area_rows(areas: int, households: int, seed: int) -> sparse.csc_array:
    """Small-area microdata: the same households are weighted again in every area.

    Each area has 78 targets: people in 18 age bands, 30 income bands' households and their
    income, which is nearly collinear with them. 436 areas of 10,551 make the national shape.
    """
    rng = np.random.default_rng(seed)
    income, everyone = rng.lognormal(10.8, 0.9, households), np.arange(households)
    band = np.argsort(np.argsort(income)) * 30 // households
    home = np.repeat(everyone, 1 + rng.poisson(1.5, households))
    age = np.clip(band[home] // 3 + rng.integers(-3, 12, home.size), 0, 17)
    values = np.r_[np.ones(home.size + households), income]
    places = np.r_[age, 18 + band, 48 + band], np.r_[home, everyone, everyone]
    one = sparse.csc_array((values, np.array(places, dtype=np.int32)), shape=(78, households))
    return sparse.block_diag([one] * areas, format="csc")


def calibration_rows(k: int, areas: int, seed: int) -> sparse.csr_array:
    """Each outcome lies in one area, which has four margins and two totals: up to 19 rows.

    The margins of an area add up to the same share, so they are redundant. Two national totals
    come last, and tie all the areas together.
    """
    rng = np.random.default_rng(seed)
    area, wealth = rng.integers(areas, size=k), rng.standard_normal(k)
    places, first = [], 0
    for levels in (2, 4, 5, 6):
        cuts = np.linspace(-2, 2, levels + 1)[1:-1]
        places.append(first + area * levels + np.digitize(rng.normal(0.6 * wealth), cuts))
        first += areas * levels
    income, people = rng.lognormal(0.7 * wealth, 0.5), rng.geometric(0.4, k)
    places += [first + area, first + areas + area]
    places += [np.full(k, first + 2 * areas + i) for i in range(2)]
    values = np.r_[np.ones(4 * k), income, people, income * (wealth > 1), people * (wealth < 0)]
    rows = sparse.csr_array((values, (np.concatenate(places), np.tile(np.arange(k), 8))))
    rows.eliminate_zeros()
    return rows[np.diff(rows.indptr) > 0]


def plant(
    A: Any, seed: int, *, tilt: str = "weak", inequalities: bool = False, uniform: bool = False
) -> Case:
    """Choose multipliers for any dense or sparse rows, and the targets that they meet.

    With ``inequalities`` a third of the rows are equalities, a third bind, and a third are slack.
    """
    rng = np.random.default_rng([seed, 1])
    (m, k), deviation = A.shape, spread(A)
    prior = np.ones(k) if uniform else rng.lognormal(0, 0.5, k)
    prior /= prior.sum()
    role = np.arange(m) % 3 if inequalities else np.zeros(m)
    # Long tails are tilted down: tilting them up would put all the weight on one outcome.
    y = np.where(role == 2, 0, rng.standard_normal(m))
    highest = np.ravel(A.max(axis=1).toarray() if sparse.issparse(A) else A.max(axis=1))
    y = np.where(highest > np.maximum(6 * deviation, 1), np.abs(y), y)
    # The cap keeps a rare row from taking all the weight, or losing all of its own.
    y = np.clip(y * TILTS[tilt] / (y @ A).std(), -3, 3)
    exponent = -y @ A
    weights = prior * np.exp(exponent - exponent.max())
    weights /= weights.sum()
    upper = np.where(role == 2, rng.random(m) < 0.5, y > 0)
    b = A @ weights + (role == 2) * np.where(upper, 0.2, -0.2) * deviation
    senses = np.where(role == 0, "==", np.where(upper, "<=", ">=")).tolist()
    return Case(A, b, senses if inequalities else "==", prior, y, weights)


def planted(
    k: int, m: int, seed: int, *, rows: str = "mixed", order: str = "C", **settings: Any
) -> Case:
    """`plant` a solution on `dense_rows`."""
    return plant(dense_rows(k, m, seed, rows, order), seed, **settings)
