"""Ctrl-C, time limits, threads, memory and pickles behave as the host program expects."""

import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import maxent_cvx as mx
from maxent_cvx._base import deadline, threads
from maxent_cvx._linalg.operator import Operator
from maxent_cvx.solvers import conflicts, driver
from maxent_cvx.solvers.lockstep import shared

DIE = mx.mean(np.arange(1, 7))

# Each solver is asked for an accuracy that it cannot reach, and prints its iterations.
ENDLESS = """
import signal, sys, numpy as np, maxent_cvx as mx
signal.signal(signal.SIGINT, signal.default_int_handler)
options = {
    "ECOS": dict(max_iters=10**6, abstol=1e-30, reltol=1e-30, feastol=1e-30),
    "SCS": dict(max_iters=10**9, eps_abs=1e-30, eps_rel=1e-30),
}[sys.argv[1]]
X = np.random.default_rng(0).normal(size=(int(sys.argv[2]), 5))
try:
    mx.Problem().subject_to(m=mx.mean(X) == 0.1).solve(sys.argv[1], verbose=True, **options)
except KeyboardInterrupt:
    sys.exit(42)
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize(("solver", "k", "first"), [("ECOS", 5000, "1"), ("SCS", 300, "250|")])
def test_ctrl_c_inside_a_conic_solver_raises_keyboard_interrupt(solver, k, first):
    command = [sys.executable, "-u", "-c", ENDLESS, solver, str(k)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert any(line.split()[:1] == [first] for line in child.stdout)
            child.send_signal(signal.SIGINT)
            child.communicate(timeout=30)
        finally:
            child.kill()
    assert child.returncode == 42


@pytest.fixture
def expire_at(monkeypatch):
    """Move the clock on by a day when a function is entered. Gives the list of its calls."""
    calls = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 86_400 * bool(calls))
    monkeypatch.setattr(deadline, "time", clock)

    def install(owner, name):
        original = getattr(owner, name)

        def late(*arguments, **named):
            calls.append(name)
            return original(*arguments, **named)

        monkeypatch.setattr(owner, name, late)
        return calls

    return install


def assert_runs_out(call, *arguments):
    with pytest.raises(mx.ConvergenceError, match="time_limit"):
        call(*arguments, time_limit=3600)


def test_the_time_limit_reaches_the_verifiers_pass(expire_at):
    X = np.random.default_rng(0).normal(size=(70_000, 4))
    calls = expire_at(Operator, "measure")
    assert_runs_out(mx.Problem().subject_to(m=mx.mean(X) == 0.1).solve)
    assert calls


def test_the_time_limit_ends_the_search_for_a_smaller_proof(expire_at):
    shares = mx.mean(np.eye(30)) >= 0.04
    calls = expire_at(conflicts._DeletionFilter, "refuted")
    with pytest.raises(mx.InfeasibleError, match="time_limit") as caught:
        mx.Problem().subject_to(shares=shares).solve(time_limit=3600)
    ray = caught.value.ray
    assert ray.min() > 0.04 * ray.sum()
    assert len(calls) <= 2


def test_the_time_limit_covers_a_whole_path(expire_at):
    calls = expire_at(shared, "solve")
    problem = mx.Problem().subject_to(m=(DIE == 4.5).soft(mx.Squared()))
    assert_runs_out(problem.path, np.geomspace(0.01, 100, 50))
    assert calls


@pytest.mark.parametrize("kind", ["view", "density", "custom", "function of w"])
def test_the_time_limit_covers_nested_solves(expire_at, kind):
    x = np.random.default_rng(0).normal(size=200)
    problem = {
        "view": lambda: mx.Problem().subject_to(m=mx.cvar(x, 0.9) == 2.0),
        "density": lambda: mx.ContinuousProblem((0, np.inf)).subject_to(m=mx.mean(np.sqrt) == 2),
        "custom": lambda: mx.Problem().subject_to(m=(DIE == 4.5).soft(mx.Custom(cp.norm1))),
        "function of w": lambda: mx.Problem().subject_to(m=DIE == 4.5, cap=lambda w: w <= 0.3),
    }[kind]()
    first_solve = (cp.Problem, "get_problem_data") if kind == "function of w" else (driver, "solve")
    calls = expire_at(*first_solve)
    assert_runs_out(problem.solve)
    assert len(calls) == 1


def test_solves_on_threads_never_touch_the_warning_filters():
    problems = [
        mx.Problem().subject_to(m=DIE == 4.5, cap=lambda w: w <= 0.3),
        mx.Problem().subject_to(m=(DIE == 4.5).soft(mx.Custom(cp.norm1))),
        mx.Problem().subject_to(m=DIE == 4.5),
    ]
    # The first solves import modules, which may add filters of their own.
    expected = [problem.solve().weights for problem in problems]
    filters, before = warnings.filters, list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        running = [pool.submit(problem.solve) for problem in problems * 4]
        while not all(one.done() for one in running):
            assert warnings.filters is filters
            assert filters == before
            time.sleep(1e-4)
    assert warnings.filters is filters
    assert filters == before
    assert_allclose([one.result().weights for one in running], expected * 4, atol=1e-6)


def test_the_thread_count_follows_numpys_blas_at_each_call(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    mx.Problem().subject_to(m=DIE == 4.5).solve("SCS")
    threads._blas.cache_clear()
    X = np.random.default_rng(0).normal(size=(70_000, 4))
    for count in (2, 1, 3):
        with threadpool_limits(count, "blas"):
            before = threadpool_info()
            mx.Problem().subject_to(m=mx.mean(X) == 0.1).solve()
            assert threads.allowed_threads() == count
            assert threadpool_info() == before


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({}, 6),
        ({"OMP_NUM_THREADS": "2"}, 2),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "4"}, 1),
        ({"VECLIB_MAXIMUM_THREADS": "2"}, 2),
        ({"MKL_NUM_THREADS": "many", "OMP_NUM_THREADS": "0"}, 6),
    ],
)
def test_without_a_blas_the_usual_variables_set_the_thread_count(monkeypatch, variables, count):
    monkeypatch.setattr(os, "cpu_count", lambda: 6)
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(threads, "_blas", list)
    assert threads.allowed_threads() == count


def test_a_path_too_large_for_memory_is_refused_before_any_solve(monkeypatch):
    monkeypatch.setattr(driver, "solve", lambda *_: pytest.fail("A solve was started."))
    problem = mx.Problem().subject_to(m=(mx.mean(np.arange(1e6)) == 7).soft())
    with pytest.raises(ValueError, match="sigmas"):
        problem.path(np.geomspace(1, 10, 100_000))


def test_results_by_name_pickle():
    solution = mx.Problem().subject_to(m=mx.mean([0, 1]) == 0.75).solve()
    by_name = solution.moments, solution.multipliers, solution.residuals
    moments, multipliers, residuals = pickle.loads(pickle.dumps(by_name))
    assert moments == pytest.approx({"m": 0.75})
    assert multipliers == pytest.approx({"m": -np.log(3)})
    assert residuals == pytest.approx({"m": 0}, abs=1e-9)
