"""A long solve shows its progress, and stops at its time limit or on Ctrl-C."""

import signal
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import maxent_cvx as mx
from maxent_cvx._linalg import sweep
from maxent_cvx._linalg.operator import Operator
from tests.support import data


def problem_of(case):
    return mx.Problem.from_arrays(case.A, case.b, case.prior, case.sense)


def test_the_bar_counts_steps_only_on_request(capsys):
    problem = problem_of(data.planted(1000, 5, 0, tilt="strong"))
    problem.solve()
    assert capsys.readouterr() == ("", "")
    steps = problem.solve(progress=True).iterations
    shown = capsys.readouterr().err
    assert f"{steps}step" in shown
    assert "residual" in shown


def test_the_time_limit_gives_the_last_iterate_and_no_answer():
    case = data.planted(1000, 5, 0, tilt="strong")
    with pytest.raises(mx.ConvergenceError, match="time_limit") as caught:
        problem_of(case).solve(time_limit=1e-9)
    assert not caught.value.certificate.ok
    assert caught.value.weights.sum() == pytest.approx(1)
    assert case.residual(problem_of(case).solve(start=caught.value.y).weights) < 1e-8


@pytest.mark.parametrize("inequalities", [False, True])
def test_the_time_limit_cuts_a_matrix_free_step_short(monkeypatch, inequalities):
    case = data.planted(2000, 30, 0, rows="correlated", inequalities=inequalities)
    products, product = [], sweep.scatter_times

    def counted(*arguments, **settings):
        products.append(None)
        return product(*arguments, **settings)

    monkeypatch.setattr(sweep, "scatter_times", counted)
    with pytest.raises(mx.ConvergenceError, match="time_limit"):
        problem_of(case).solve(time_limit=1e-9, hessian="matrix-free")
    assert 1 <= len(products) <= 2
    assert case.residual(problem_of(case).solve(hessian="matrix-free").weights) < 1e-7


@pytest.mark.parametrize("limit", [0, -1, np.nan, "10"])
def test_a_bad_time_limit_is_refused(limit):
    with pytest.raises((TypeError, ValueError), match="time_limit"):
        problem_of(data.planted(100, 2, 0)).solve(time_limit=limit)


def test_ctrl_c_in_a_sweep_leaves_everything_as_it_was(monkeypatch, capsys):
    case = data.planted(200_000, 10, 0)
    problem, reduce = problem_of(case), Operator._reduce
    problem.solve(progress=True)
    capsys.readouterr()
    blas, sweeping, late = threadpool_info(), threading.Event(), []

    def interrupted(matrix, kernel, *arguments, **settings):
        def pressed(*blocks, **named):
            late.append(not sweeping.is_set())
            if threading.current_thread() is threading.main_thread():
                signal.raise_signal(signal.SIGINT)
            return kernel(*blocks, **named)

        return reduce(matrix, pressed, *arguments, **settings)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(Operator, "_reduce", interrupted)
        sweeping.set()
        with pytest.raises(KeyboardInterrupt):
            problem.solve(progress=True)
        sweeping.clear()
    signal.signal(signal.SIGINT, handler)
    assert capsys.readouterr().err.endswith("\n")
    assert threadpool_info() == blas
    assert case.residual(problem.solve().weights) < 1e-8
    assert not any(late)
