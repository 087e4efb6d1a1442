"""A fault planted in any solver ends in an error or in the right answer, never in a wrong one."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.special import softmax

import maxent_cvx as mx
from maxent_cvx._linalg.dense import Dense
from maxent_cvx._linalg.sparse import Sparse
from maxent_cvx._model.custom.penalty import CustomPenalty
from maxent_cvx._model.objectives.softmax import Softmax
from maxent_cvx._model.penalty import Penalty
from maxent_cvx.lime import lime_weights
from maxent_cvx.solvers import driver
from maxent_cvx.solvers.conic import route
from maxent_cvx.solvers.conic.formulation import Formulation
from maxent_cvx.solvers.lockstep import batch, shared

FAULTS = ["permuted weights", "ignored prior", "wrong y", "skipped outcomes", "skipped constraint"]
SHAPES = {"small": (40, 4), "blocks": (70_000, 4), "sparse": (8000, 40), "dask": (400, 4)}
each_fault = pytest.mark.parametrize("fault", FAULTS)


@pytest.fixture
def inject(monkeypatch):
    """Route a function through ``faulty(original, ...)``, which must then be reached."""
    counts = []

    def install(owner, name, faulty):
        original, calls = getattr(owner, name), []
        counts.append(calls)

        def counted(*arguments, **named):
            calls.append(name)
            return faulty(original, *arguments, **named)

        monkeypatch.setattr(owner, name, counted)

    yield install
    assert counts
    assert all(counts), "The fault never fired."


@cache
def planted(storage):
    k, m = SHAPES[storage]
    rng = np.random.default_rng(0)
    X = rng.normal(size=(k, m)) * (rng.random((k, m)) < (0.05 if storage == "sparse" else 1))
    prior, y = rng.lognormal(size=k), rng.uniform(0.2, 0.5, m)
    return X, prior, y, softmax(np.log(prior) - X @ y)


def two_blocks(storage):
    X, prior, _, w = planted(storage)
    held = {"sparse": sparse.csr_array, "dask": lambda x: da.from_array(x, (200, -1))}
    first, last = map(held.get(storage, np.asarray), (X[:, :-1], X[:, -1:]))
    b = w @ X
    return mx.Problem(prior).subject_to(
        first=mx.mean(first) == b[:-1], last=mx.mean(last) == b[-1:]
    )


def misread(objective, fault):
    """The objective as a solver with this fault would see it."""
    if fault == "ignored prior":
        return Softmax(objective.k)
    if fault == "skipped outcomes":
        kept = np.arange(objective.k) >= objective.k // 4
        return Softmax(objective.k, np.where(kept, objective.log_q, -np.inf))
    return objective


def without_last_row(form):
    last = np.arange(form.lo.size) == form.lo.size - 1
    return replace(form, lo=np.where(last, -1e3, form.lo), hi=np.where(last, 1e3, form.hi))


def permuted(tilt):
    return replace(tilt, weigh=lambda: tilt.weights[::-1].copy(), _weights=None)


def break_newton(inject, fault):
    def tilt(original, objective, matrix, y, order):
        found = original(misread(objective, fault), matrix, y + 0.1 * (fault == "wrong y"), order)
        return permuted(found) if fault == "permuted weights" else found

    def damped(original, start, _, *rest):
        form = without_last_row(start.form)
        return original(start._replace(form=form), Penalty.of(form), *rest)

    if fault == "skipped constraint":
        inject(driver, "Damped", damped)
    else:
        inject(Softmax, "tilt", tilt)


def assert_right(solution, w, y, accuracy=1e-6):
    assert np.abs(np.asarray(solution.weights) - w).sum() < accuracy
    assert_allclose(solution.y, y, atol=10 * accuracy)


@pytest.mark.parametrize("storage", SHAPES)
def test_without_a_fault_newton_finds_the_planted_answer(storage):
    _, _, y, w = planted(storage)
    assert_right(two_blocks(storage).solve(max_iter=6), w, y)


@each_fault
@pytest.mark.parametrize("storage", SHAPES)
def test_a_fault_in_newtons_method(inject, storage, fault):
    problem = two_blocks(storage)
    break_newton(inject, fault)
    with pytest.raises(mx.ConvergenceError) as caught:
        problem.solve(max_iter=6)
    assert not caught.value.certificate.ok


@pytest.mark.parametrize(("storage", "kind"), [("blocks", Dense), ("sparse", Sparse)])
def test_a_block_of_outcomes_that_every_sweep_skips(monkeypatch, storage, kind):
    problem, spans = two_blocks(storage), kind._spans.fget
    assert isinstance(problem.form.A, kind)

    def all_but_the_last(matrix):
        *whole, last = spans(matrix)
        return [*whole, slice(last.start, last.stop - 500)]

    monkeypatch.setattr(kind, "_spans", property(all_but_the_last))
    monkeypatch.setattr(kind, "_block", kind.to_matrix)
    with pytest.raises(mx.ConvergenceError):
        problem.solve(max_iter=8)


@each_fault
@pytest.mark.parametrize("where", ["lockstep", "newton"])
def test_a_fault_along_a_path(inject, where, fault):
    X, prior, _, w = planted("small")
    b, sigmas = w @ X, np.geomspace(0.5, 2, 12)
    problem = mx.Problem(prior).subject_to(
        first=(mx.mean(X[:, :-1]) == b[:-1]).soft(mx.Squared()), last=mx.mean(X[:, -1]) == b[-1]
    )

    def tilts(original, objective, A, y, *rest):
        return original(misread(objective, fault), A, y + 0.01 * (fault == "wrong y"), *rest)

    def skip_last_row(original, run, state):
        run.form = without_last_row(run.form)
        run.penalty = Penalty.of(run.form)
        return original(run, state)

    if where == "newton":
        break_newton(inject, fault)
        with pytest.raises(mx.ConvergenceError):
            problem.path(sigmas, max_iter=8)
        return
    if fault == "skipped constraint":
        inject(shared._Run, "propose", skip_last_row)
    elif fault == "permuted weights":
        inject(Softmax, "weights", lambda original, *given: original(*given)[:, ::-1])
    else:
        inject(Softmax, "tilts", tilts)

    def stationarity(y, sigma):
        return softmax(np.log(prior) - X @ y) @ X - b - y * [1, 1, 1, 0] / sigma

    for sigma, solution in zip(sigmas, problem.path(sigmas), strict=True):
        y = optimize.root(stationarity, np.zeros(4), (sigma,), tol=1e-12).x
        assert_right(solution, softmax(np.log(prior) - X @ y), y)


def planted_queries():
    rng = np.random.default_rng(1)
    neighbors, y = rng.normal(size=(5, 8, 3)), rng.normal(size=(5, 3))
    w = softmax(-np.matvec(neighbors, y), axis=1)
    return neighbors, np.vecmat(w, neighbors) - y / 2, w


@pytest.mark.parametrize("fault", [f for f in FAULTS if f != "ignored prior"] + ["stray prior"])
def test_a_fault_in_limes_batch(inject, monkeypatch, fault):
    neighbors, points, w = planted_queries()

    def faulty(original, rows, y, logs):
        weights = original(rows, y, logs)
        if fault == "wrong y":
            y *= 1.01
            return softmax(-np.vecmat(y, rows.A), axis=1)
        factors = {"skipped outcomes": np.arange(8) > 1, "stray prior": np.linspace(1, 1.01, 8)}
        weights = weights * factors[fault] if fault in factors else weights[:, ::-1]
        return weights / weights.sum(axis=1, keepdims=True)

    if fault == "skipped constraint":
        kept = np.array([1.0, 1.0, 0.0])
        inject(batch, "_centred", lambda centred, A, b: centred(A * kept[:, None], b * kept))
    else:
        inject(batch, "_weights", faulty)
    monkeypatch.setattr(batch, "_MOST_ROUNDS", 15)
    assert_allclose(lime_weights(neighbors, points, mx.Squared(), 2.0), w, atol=1e-7)


@pytest.mark.parametrize("fault", [f for f in FAULTS if f != "ignored prior"])
def test_a_fault_in_the_queries_that_lime_solves_singly(inject, fault):
    neighbors, points, _ = planted_queries()
    inject(batch, "runs", lambda *_: [])
    break_newton(inject, fault)
    with pytest.raises(mx.ConvergenceError) as caught:
        lime_weights(neighbors, points, mx.Squared(), 2.0)
    assert np.isnan(caught.value.weights).all()


def break_conic(inject, fault):
    def answer(original, model):
        found = original(model)
        if fault == "wrong y":
            return found._replace(y=found.y + 0.1)
        return found._replace(weights=found.weights[::-1])

    def conditioned(original, form, *rest):
        form = without_last_row(form) if fault == "skipped constraint" else form
        return original(replace(form, objective=misread(form.objective, fault)), *rest)

    if fault in ("permuted weights", "wrong y"):
        inject(Formulation, "answer", answer)
    else:
        inject(route, "conditioned", conditioned)


@each_fault
def test_polishing_mends_a_fault_in_a_conic_solver(inject, fault):
    break_conic(inject, fault)
    _, _, y, w = planted("small")
    assert_right(two_blocks("small").solve("CLARABEL"), w, y)


@each_fault
def test_a_fault_in_the_polishing(inject, fault):
    break_newton(inject, fault)
    _, _, y, w = planted("small")
    with suppress(mx.ConvergenceError):
        assert_right(two_blocks("small").solve("CLARABEL"), w, y)


@each_fault
@pytest.mark.parametrize("rules", [{}, {"cap": lambda w: w <= 0.9}], ids=["rows", "function"])
def test_a_fault_in_a_conic_solver_that_is_not_polished(inject, fault, rules):
    break_conic(inject, fault)
    with pytest.raises(mx.ConvergenceError):
        two_blocks("small").subject_to(**rules).solve("CLARABEL", polish=False)


def test_a_function_of_w_that_the_conic_solver_skips(inject):
    inject(route, "conditioned", lambda model, form, *rest: model(replace(form, extras={}), *rest))
    with suppress(mx.ConvergenceError):
        solution = mx.Problem([1, 1, 1, 7]).subject_to(cap=lambda w: w <= 0.4).solve()
        assert_allclose(solution.weights, [0.2, 0.2, 0.2, 0.4], atol=1e-4)


def lying_step(lie):
    def prox(original, penalty, y, low, high, metric):
        if lie == "shifted targets":
            return original(penalty, y, low + 0.05, high + 0.05, metric)
        if lie == "other strength":
            block = penalty.block
            doubled = {"sigma": 2 * block.sigma} if block.sigma else {"radius": 2 * block.radius}
            penalty.block = replace(block, **doubled)
            found = original(penalty, y, low, high, metric)
            penalty.block = block
            return found._replace(sigma=block.sigma or found.sigma)
        found = original(penalty, y, low, high, metric)
        if lie == "failed":
            return found._replace(move=found.move * np.nan, error=np.inf)
        if lie == "no move":
            return found._replace(move=0 * y, error=0.0)
        return found._replace(move=0 * y, residual=-np.clip(0, low, high), error=0.0)

    return prox


@pytest.mark.parametrize(
    "lie", ["failed", "no move", "already optimal", "shifted targets", "other strength"]
)
@pytest.mark.parametrize("mode", ["soft", "within"])
@pytest.mark.parametrize("shape", ["square", "l1"])
def test_a_cone_step_that_fails_or_lies(inject, shape, mode, lie):
    X, prior, y, _ = planted("small")
    y, r = np.full(4, 0.4) if shape == "l1" else y, y / 0.8
    w, function = softmax(np.log(prior) - X @ y), {"l1": cp.norm1, "square": cp.sum_squares}[shape]
    rows, distortion = mx.mean(X) == w @ X - r, mx.Custom(function)
    radius = r.sum() if shape == "l1" else r @ r
    stated = rows.soft(distortion, 0.4) if mode == "soft" else rows.within(distortion, radius)
    problem = mx.Problem(prior).subject_to(m=stated)
    assert_right(problem.solve(), w, y)
    inject(CustomPenalty, "prox", lying_step(lie))
    with suppress(mx.ConvergenceError):
        assert_right(problem.solve(max_iter=10), w, y)


@pytest.mark.parametrize("figure", [1e-3, np.nan])
def test_a_solution_cannot_hold_a_failing_certificate(figure):
    solution = two_blocks("small").solve()
    with pytest.raises(mx.ConvergenceError):
        replace(solution, certificate=replace(solution.certificate, feasibility=figure))
