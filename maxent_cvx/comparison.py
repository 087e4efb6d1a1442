"""Run several solvers on one problem, and judge each one's own answer."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from ._base.inputs import positive_number
from ._base.tables import Summarised, Table
from ._base.watch import Watch
from ._results.solution import Solution
from ._verify.certificate import UNPOLISHED_TOL, Certificate
from .errors import ConvergenceError, InfeasibleError
from .problem import BaseProblem, Problem
from .solvers.routing import CONIC_SOLVERS

SOLVERS = (*CONIC_SOLVERS, "NEWTON")
_FIGURES = tuple(f.name for f in fields(Certificate) if f.name not in ("tol", "form"))


@dataclass(frozen=True, eq=False)
class SolverRun:
    """One solver's row in a `Comparison`. Whatever it did not reach is None.

    Attributes
    ----------
    status : str
        "optimal" or "boundary" for a verified answer, "infeasible" with a proof, "unverified" for
        an answer that the checks reject, "failed" for none, "refused" or "not installed".
    reported : str
        The solver's own status, which nothing relies on.
    build_time, solve_time : float
        Seconds to state and compile the model, and then in the solver. Newton's method has no
        model, and its time includes the certificate.
    certificate : Certificate
        The checks on the solver's own weights and multipliers, with no polishing.
    distance : float
        The l1 distance from those weights to the ones that Newton's method finds.
    message : str
        Why there is no solution.
    """

    solver: str
    status: str
    reported: str | None = None
    build_time: float | None = None
    solve_time: float | None = None
    iterations: int | None = None
    certificate: Certificate | None = None
    distance: float | None = None
    solution: Solution | None = None
    message: str = ""

    @property
    def ok(self) -> bool:
        """Whether it gave a verified answer."""
        return self.solution is not None


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """The result of `compare_solvers`. Iterate over its runs, or index them by solver name."""

    runs: tuple[SolverRun, ...]
    tol: float

    def __getitem__(self, solver: str) -> SolverRun:
        for run in self.runs:
            if run.solver == str(solver).upper():
                return run
        raise KeyError(f"{solver!r} is not among {[run.solver for run in self.runs]}.")

    def __contains__(self, solver: object) -> bool:
        return any(run.solver == str(solver).upper() for run in self.runs)

    def __iter__(self) -> Iterator[SolverRun]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    def summary(self) -> Table:
        """One row for each solver. A check that is zero for all of them is left out."""
        checked = [run.certificate for run in self.runs if run.certificate is not None]
        always = ("exponential_form", "feasibility", "gap")
        shown = [f for f in _FIGURES if f in always or any(getattr(c, f) for c in checked)]
        rows = tuple(
            (
                *(run.solver, run.status, run.reported),
                *(_rounded(seconds, 3) for seconds in (run.build_time, run.solve_time)),
                run.iterations,
                *(_rounded(getattr(run.certificate, name, None), 2) for name in shown),
                _rounded(run.distance, 2),
            )
            for run in self.runs
        )
        columns = ("solver", "status", "reported", "build_time", "solve_time", "iterations")
        blamed: dict[str, list[str]] = {}
        for run in self.runs:
            if run.message:
                blamed.setdefault(run.message, []).append(run.solver)
        notes = tuple(
            message if message.startswith(names[0]) else f"{', '.join(names)}: {message}"
            for message, names in blamed.items()
        )
        title = f"Each solver's own answer, judged at {self.tol:g}. Times are in seconds."
        return Table(title, (*columns, *shown, "distance"), rows, notes)

    def to_dict(self) -> dict[str, list[Any]]:
        """The table's columns, ready for a data frame."""
        return self.summary().to_dict()


def compare_solvers(
    problem: BaseProblem,
    solvers: str | Sequence[str] = SOLVERS,
    *,
    tol: float = UNPOLISHED_TOL,
    options: Mapping[str, Mapping[str, Any]] | None = None,
) -> Comparison:
    """Solve with each solver, unpolished, and tabulate the outcomes. A failure is a row.

    Parameters
    ----------
    solvers : sequence of {"CLARABEL", "ECOS", "SCS", "NEWTON"}
    tol : float
        The bound on the CVXPY solvers' certificates. Newton's method keeps its own default.
    options : mapping, optional
        Each solver's options by its name, such as ``{"SCS": {"max_iters": 100}}``.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> die = mx.Problem().subject_to(pips=mx.mean([1, 2, 3, 4, 5, 6]) == 4.5)
    >>> comparison = mx.compare_solvers(die, options={"SCS": {"max_iters": 5}})
    >>> comparison["CLARABEL"].status, comparison["SCS"].ok
    ('optimal', False)
    >>> comparison["NEWTON"].certificate.gap < 1e-9
    True
    """
    if not isinstance(problem, BaseProblem):
        raise TypeError(
            f"compare_solvers needs a Problem or a ReverseProblem, not a {type(problem).__name__}. "
            "A fit from a front end has one as its .problem."
        )
    names = [str(name).upper() for name in ([solvers] if isinstance(solvers, str) else solvers)]
    settings = {str(name).upper(): dict(given) for name, given in (options or {}).items()}
    if unknown := {*names, *settings} - {*SOLVERS}:
        raise ValueError(f"The solvers are {SOLVERS}, which leaves out {sorted(unknown)}.")
    tol = positive_number(tol, "tol")
    # A malformed problem is the caller's error and not a solver's, so it is raised here.
    _ = problem.form
    runs = (_run(problem, name, tol, settings.get(name, {})) for name in dict.fromkeys(names))
    return Comparison(tuple(runs), tol)


def _run(problem: BaseProblem, solver: str, tol: float, options: dict[str, Any]) -> SolverRun:
    from .solvers.conic import route

    if solver != "NEWTON" and not route.installed(solver):
        return SolverRun(solver, "not installed", message=f"Install the {solver.lower()} package.")
    _warm_up(solver)
    details: dict[str, Any] = {}
    started, solution, certificate, message = time.perf_counter(), None, None, ""
    try:
        if solver == "NEWTON":
            solution = problem.solve(solver, **options)
        else:
            with Watch(options.pop("time_limit", None)):
                answer, details = route.raw_answer(problem.form, solver, False, options)
                solution = route.concluded(problem.form, solver, answer, details, tol, False)
        status, certificate = solution.status.value, solution.certificate
        details |= solution.details
    except InfeasibleError as error:
        status, message = "infeasible", str(error)
    except ConvergenceError as error:
        certificate, message, details = error.certificate, str(error), details | error.details
        status = "failed" if certificate is None else "unverified"
    except (ValueError, TypeError) as error:
        return SolverRun(solver, "refused", message=str(error))
    return SolverRun(
        solver,
        status,
        # A solver's error has its text in brackets, and that is in the message.
        details.get("status", status).partition(" (")[0],
        details.get("build_time", 0.0),
        details.get("solve_time", time.perf_counter() - started),
        details.get("iterations"),
        certificate,
        details.get("distance"),
        solution,
        message,
    )


@cache
def _warm_up(solver: str) -> None:
    """Load what the solver needs, so that the first one to run is not charged for it."""
    Problem.from_arrays([0, 1], 0.75).solve(solver)


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else float(f"{value:.{digits}g}")
