"""A problem keeps the meaning that it had when it was stated."""

import pickle
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax

import maxent_cvx as mx
from maxent_cvx._base.borrowed import DataChanged

SIZED = mx.mean([0, 1, 2, 3]) <= 5
each_start = pytest.mark.parametrize("prior", [np.ones(4), None], ids=["k known", "k unknown"])


def assert_capped(problem, expected):
    assert_allclose(problem.subject_to(sized=SIZED).solve().weights, expected, atol=1e-4)


@each_start
def test_functions_of_w_stated_in_a_loop(prior):
    problem = mx.Problem(prior)
    for i, cap in enumerate([0.1, 0.2]):
        problem = problem.subject_to(**{f"cap{i}": lambda w: w[i] <= cap})  # noqa: B023
    assert_capped(problem, [0.1, 0.2, 0.35, 0.35])


class Caps:
    def __init__(self, caps):
        self.caps = caps

    def __call__(self, w):
        return w <= self.caps


def through_an_attribute(caps):
    settings = SimpleNamespace(caps=caps)
    return lambda w: w <= settings.caps


READERS = {
    "closure": lambda caps: lambda w: w <= caps,
    "default": lambda caps: lambda w, caps=caps: w <= caps,
    "partial": lambda caps: partial(lambda caps, w: w <= caps, caps),
    "attribute": through_an_attribute,
    "object": Caps,
    "method": lambda caps: Caps(caps).__call__,
}


@each_start
@pytest.mark.parametrize("reader", READERS)
def test_an_array_that_a_function_of_w_reads_is_edited_later(reader, prior):
    caps = np.array([0.1, 1, 1, 1])
    problem = mx.Problem(prior).subject_to(caps=READERS[reader](caps))
    caps[0] = 0.22
    assert_capped(problem, [0.1, 0.3, 0.3, 0.3])


@each_start
def test_a_sparse_matrix_that_a_function_of_w_reads_is_edited_later(prior):
    first = sparse.csr_array([[1.0, 0, 0, 0]])
    problem = mx.Problem(prior).subject_to(cap=lambda w: first @ w <= 0.1)
    first.data[:] = 0.5
    assert_capped(problem, [0.1, 0.3, 0.3, 0.3])


def test_a_problem_with_a_lambda_of_w_and_its_solution_pickle():
    problem = mx.Problem(np.ones(4)).subject_to(cap=lambda w: w[0] <= 0.1)
    assert_capped(pickle.loads(pickle.dumps(problem)), [0.1, 0.3, 0.3, 0.3])
    assert_allclose(pickle.loads(pickle.dumps(problem.solve())).weights[0], 0.1, atol=1e-4)


def test_custom_distortions_stated_in_a_loop_and_edited():
    problems, factor = [], np.ones(1)
    for price in (0.5, 1.0, 2.0):
        distortion = mx.Custom(lambda r: price * cp.norm1(cp.multiply(factor, r)))  # noqa: B023
        problems.append(mx.Problem().subject_to(m=(mx.mean([0, 1]) == 0).soft(distortion)))
    factor[0] = 7
    solutions = pickle.loads(pickle.dumps([problem.solve() for problem in problems]))
    assert_allclose([one.weights[1] for one in solutions], expit([-0.5, -1, -2]), atol=1e-7)


def weighted_l1(factor, r):
    return cp.norm1(cp.multiply(factor, r))


def test_a_pickled_custom_distortion_keeps_its_stated_meaning():
    factor = np.ones(1)
    wish = (mx.mean([0, 1]) == 0).soft(mx.Custom(partial(weighted_l1, factor)))
    problem = mx.Problem().subject_to(m=wish)
    factor[0] = 7
    assert pickle.loads(pickle.dumps(problem)).solve().weights[1] == pytest.approx(expit(-1))


def test_the_settings_of_a_built_in_distortion_are_edited_later():
    weights = np.ones(1)
    wish = (mx.mean([0, 1]) == 0).soft(mx.Norm(1, weights))
    weights[0] = 3
    assert mx.Problem().subject_to(m=wish).solve().weights[1] == pytest.approx(expit(-1))


def stored(storage, folder):
    """A table to state, an array through which to edit it, and the table's values."""
    rng = np.random.default_rng(0)
    if storage == "sparse":
        table = sparse.random_array((8000, 40), density=0.05, format="csr", rng=rng)
        return table, table.data, table.toarray()
    X = rng.normal(size=(50 if storage in ("small", "dask") else 70_000, 4))
    table = X.copy()
    if storage == "mapped":
        table = np.memmap(folder / "table", float, "w+", shape=X.shape)
        table[:] = X
    if storage == "dask":
        graph = {("table", i, 0): table[25 * i : 25 * i + 25] for i in range(2)}
        return da.Array(graph, "table", ((25, 25), (4,)), float), table, X
    return table, table, X


def edit(values, how):
    if how == "one entry":
        values.flat[values.size // 3] += 1
    elif how == "swapped":
        values[[3, 40]] = values[[40, 3]]
    else:
        values *= 2


@pytest.mark.parametrize("how", ["one entry", "swapped", "doubled"])
@pytest.mark.parametrize("when", ["before subject_to", "before solve", "after solve"])
@pytest.mark.parametrize("storage", ["small", "dense", "mapped", "sparse", "dask"])
def test_edited_data_gives_the_stated_answer_or_an_error(tmp_path, storage, when, how):
    table, values, X = stored(storage, tmp_path)
    w = softmax(X.sum(axis=1) / 4)
    constraint = mx.mean(table) == w @ X
    if when == "before subject_to":
        edit(values, how)
    problem = mx.Problem().subject_to(m=constraint)
    if when == "after solve":
        assert_allclose(problem.solve().weights, w, rtol=1e-6)
    if when != "before subject_to":
        edit(values, how)
    with suppress(DataChanged):
        assert_allclose(problem.solve().weights, w, rtol=1e-6)


@pytest.mark.parametrize("distance", [1, 1000])
def test_two_opposite_swaps_do_not_cancel(distance):
    X = np.random.default_rng(0).normal(size=(70_000, 4))
    places = np.array([0, distance, 13, 13 + distance]) + 100
    X[places, 0] = 1, 0, 0, 1
    w = softmax(X.sum(axis=1) / 4)
    problem = mx.Problem().subject_to(m=mx.mean(X) == w @ X)
    X[places, 0] = 0, 1, 1, 0
    with suppress(DataChanged):
        assert_allclose(problem.solve().weights, w, rtol=1e-6)


def test_a_solution_does_not_follow_later_edits(tmp_path):
    table, values, X = stored("dense", tmp_path)
    w = softmax(X.sum(axis=1) / 4)
    solution = mx.Problem().subject_to(m=mx.mean(table) == w @ X).solve()
    edit(values, "doubled")
    assert_allclose(solution.moments["m"], w @ X, rtol=1e-6)
    assert_allclose(solution.log_weights, np.log(w), rtol=1e-6)
    with pytest.raises(DataChanged):
        solution.sensitivity().weights  # noqa: B018
