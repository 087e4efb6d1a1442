"""Sparse rows"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.optimize import minimize

import maxent_cvx as mx
from tests.support import data

from ..harness import Job

# Both sides stop once every moment is within this share of its target. L-BFGS-B cannot get
# much nearer, because its line search runs out of digits.
TOL = 1e-5


def jobs(quick: bool, seed: int) -> Iterator[Job]:
    k, m = (20_000, 500) if quick else (1_000_000, 20_000)
    rows = data.sparse_rows(k, m, seed)
    for layout, tilt in (("csc", "weak"), ("csr", "weak"), ("csr", "strong")):
        case = data.plant(rows.asformat(layout), seed, tilt=tilt)
        name = f"{k:,} x {m:,}, 8 entries an outcome, {layout.upper()}, {tilt} tilt"
        # Unscaled, L-BFGS-B needs many hundreds of evaluations for a strong tilt.
        if tilt == "weak":
            yield _job(name, case, "L-BFGS-B", scaled=False, target=2)
        yield _job(f"{name}, peer tuned", case, "preconditioned L-BFGS-B", scaled=True, target=1)


def _job(name: str, case: data.Case, peer: str, *, scaled: bool, target: float) -> Job:
    peers = {peer: partial(_lbfgsb, case, scaled=scaled)}
    return Job(name, partial(_ours, case), peers, partial(_residual, case), target, accuracy=TOL)


def _residual(case: data.Case, w: np.ndarray) -> float:
    return float(np.abs(case.A @ w / case.b - 1).max())


def _ours(case: data.Case) -> np.ndarray:
    # The certificate measures a miss by the mean absolute deviation, at most twice the mean.
    return mx.Problem.from_arrays(case.A, case.b, case.prior).solve(tol=TOL / 2).weights


def _lbfgsb(case: data.Case, *, scaled: bool) -> np.ndarray:
    """Minimise the dual until the residual is met.

    The preconditioner guesses each row's final second moment from its target.
    """
    A, b, log_prior = case.A, case.b, np.log(case.prior)
    unit = np.sqrt(b * (A.power(2) @ case.prior) / (A @ case.prior)) if scaled else 1.0
    last = {}

    def dual(z: np.ndarray) -> tuple[float, np.ndarray]:
        y = z / unit
        exponent = log_prior - y @ A
        peak = exponent.max()
        w = np.exp(exponent - peak)
        mass = w.sum()
        w /= mass
        gradient = b - A @ w
        last.update(w=w, residual=np.abs(gradient / b).max())
        return peak + np.log(mass) + b @ y, gradient / unit

    def stop_when_met(_: np.ndarray) -> None:
        if last["residual"] <= TOL:
            raise StopIteration

    options = {"ftol": 0, "gtol": 0}
    minimize(dual, 0 * b, jac=True, method="L-BFGS-B", callback=stop_when_met, options=options)
    return last["w"]
