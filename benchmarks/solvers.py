"""Compare the solvers on the hard cases and over growing k: ``python -m benchmarks.solvers``."""

from __future__ import annotations

import argparse
import contextlib
import io
import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from matplotlib.figure import Figure

import maxent_cvx as mx
from tests.support import data, handwritten
from tests.support.hard_cases import Case, hard_cases
from tests.support.judging import POLISHED, judge, problem_of

from .harness import WRONG

IMAGE = Path(__file__).parents[1] / "docs" / "images" / "solver_profiles.png"
ROUTES = ("hand-written", "polish=False", "default")
COLOURS = {"NEWTON": "black", "CLARABEL": "#0072b2", "ECOS": "#d55e00", "SCS": "#009e73"}


class Outcome(NamedTuple):
    """The verdict is "right", "rescued" (right, but by Newton's work), "wrong" or "failed"."""

    verdict: str
    seconds: float


def by_hand(case: Case, solver: str, scs_seconds: float) -> Outcome:
    soft = case.penalty
    penalty = soft and (lambda r: soft.sigma * cp.norm(r, soft.p))
    started = time.perf_counter()
    status, weights = handwritten.solve(
        solver, case.A, case.b, case.q, case.sense, penalty=penalty, scs_seconds=scs_seconds
    )
    return Outcome(judge(case, status, weights, WRONG), time.perf_counter() - started)


def by_default(case: Case, solver: str, saw_infeasible: bool) -> Outcome:
    started = time.perf_counter()
    try:
        solution = problem_of(case).solve(solver)
        status, weights, own = solution.status, solution.weights, solution.solver == solver
    except mx.InfeasibleError:
        status, weights, own = "infeasible", None, saw_infeasible
    except mx.ConvergenceError:
        status, weights, own = "failed", None, True
    seconds, verdict = time.perf_counter() - started, judge(case, status, weights, POLISHED)
    return Outcome("rescued" if verdict == "right" and not own else verdict, seconds)


def outcomes(cases: Iterable[Case], scs_seconds: float) -> dict[tuple[str, str], list[Outcome]]:
    """Every case's outcome, for each solver and route."""
    found = defaultdict(list)
    for case in cases:
        # SCS prints its complaints whatever it is told.
        with contextlib.redirect_stdout(io.StringIO()):
            for run in mx.compare_solvers(problem_of(case)):
                if run.status == "not installed":
                    continue
                saw_infeasible = str(run.reported).startswith("infeasible")
                if run.solver != "NEWTON":
                    found[run.solver, ROUTES[0]].append(by_hand(case, run.solver, scs_seconds))
                    verdict = judge(case, run.status, run.solution and run.solution.weights, WRONG)
                    if verdict == "right" and case.w is None and not saw_infeasible:
                        verdict = "rescued"
                    seconds = (run.build_time or 0) + (run.solve_time or 0)
                    found[run.solver, ROUTES[1]].append(Outcome(verdict, seconds))
                found[run.solver, ROUTES[2]].append(by_default(case, run.solver, saw_infeasible))
    return dict(found)


def growing(sizes: Iterable[int], seed: int) -> Iterable[Case]:
    for k in sizes:
        case = data.planted(k, 10, seed)
        yield Case(f"k{k}", case.A, case.b, case.prior, ("==",) * 10, w=case.weights)


def print_tables(hard: dict, sized: dict, sizes: list[int]) -> None:
    print("| Solver | Route | Right | Right by Newton's work | No answer | Wrong |")
    print("|---|---|---:|---:|---:|---:|")
    for key, found in hard.items():
        counts = Counter(one.verdict for one in found)
        cells = [*key, *(str(counts[name]) for name in ("right", "rescued", "failed", "wrong"))]
        print(f"| {' | '.join(cells)} |")
    print(f"\n| Solver | Route | {' | '.join(f'k = {k:,}' for k in sizes)} |")
    print("|---|---|" + "---:|" * len(sizes))
    for key, found in sized.items():
        cells = [f"{1e3 * s:.0f} ms" if verdict == "right" else verdict for verdict, s in found]
        print(f"| {' | '.join([*key, *cells])} |")


def figure(hard: dict, sized: dict, sizes: list[int]) -> Figure:
    """Performance profiles on the hard cases, and time against k. Only right answers count."""

    def times(found: list[Outcome]) -> np.ndarray:
        return np.array([s if verdict == "right" else math.inf for verdict, s in found])

    shown = [key for key in hard if key[1] != ROUTES[1]]
    best = np.min([times(hard[key]) for key in shown], axis=0)
    ratios = np.geomspace(1, 3000, 400)
    drawing = Figure(figsize=(10, 4.2), dpi=110, layout="constrained")
    profile, growth = drawing.subplots(1, 2)
    for solver, route in shown:
        style = {"color": COLOURS[solver], "linestyle": "--" if route == ROUTES[0] else "-"}
        solved = (times(hard[solver, route])[:, None] <= ratios * best[:, None]).sum(axis=0)
        label = f"{solver}, {route if route == ROUTES[0] else 'maxent_cvx'}"
        profile.step(ratios, solved, where="post", label=label, **style)
        growth.plot(sizes, times(sized[solver, route]), marker="o", markersize=3, **style)
    profile.set(
        title=f"The {best.size} hard cases", xscale="log", xlim=ratios[[0, -1]],
        xlabel="time allowed, as a multiple of the fastest", ylabel="cases solved right",
    )  # fmt: skip
    growth.set(
        title="Ten well-scaled rows", xscale="log", yscale="log", xlabel="outcomes, k",
        ylabel="seconds to a right answer",
    )  # fmt: skip
    for axes in profile, growth:
        axes.grid(alpha=0.25)
    drawing.legend(loc="outside right center", frameon=False, fontsize=9)
    return drawing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few small cases, and no image")
    parser.add_argument("--seed", type=int, default=0)
    settings = parser.parse_args()
    quick, cases = settings.quick, list(hard_cases(settings.seed))
    sizes = [30, 100] if quick else [100, 300, 1000, 3000, 10_000, 30_000]
    cases = [case for case in cases if case.q.size <= 200][::12] if quick else cases
    hard = outcomes(cases, scs_seconds=0.1 if quick else 2)
    sized = outcomes(growing(sizes, settings.seed), scs_seconds=20)
    print_tables(hard, sized, sizes)
    figure(hard, sized, sizes).savefig(io.BytesIO() if quick else IMAGE)
    for (solver, route), found in (*hard.items(), *sized.items()):
        if route != ROUTES[0] and any(one.verdict == "wrong" for one in found):
            sys.exit(f"{solver} ({route}) returned a wrong answer as verified.")


if __name__ == "__main__":
    main()
