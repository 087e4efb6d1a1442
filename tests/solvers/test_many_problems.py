"""`solve_many`, against planted multipliers."""

import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import rel_entr, softmax

import maxent_cvx as mx
from maxent_cvx._base import deadline
from maxent_cvx._model.objectives.softmax import Softmax
from maxent_cvx.solvers import driver
from maxent_cvx.solvers.lockstep import shared


def planted(n=30, k=200, m=3, seed=0, priors=False):
    """Features, priors, and each member's y, weights and moments."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(k, m)) * np.geomspace(1, 1e3, m) + 5e3 * (np.arange(m) == 1)
    q = rng.poisson(1, (n, k)) if priors else rng.lognormal(size=k)
    y = rng.normal(size=(n, m)) * 0.6 / np.sqrt(m) / X.std(axis=0)
    with np.errstate(divide="ignore"):
        w = softmax(np.log(q) - y @ X.T, axis=1)
    return X, q, y, w, w @ X


@pytest.fixture
def singles(monkeypatch):
    calls, solve = [], driver.solve
    monkeypatch.setattr(driver, "solve", lambda *given: calls.append(1) or solve(*given))
    return calls


def assert_weights(batch, w, accuracy=1e-8):
    assert np.abs(batch.weights - w).sum(axis=1).max() < accuracy


@pytest.mark.parametrize("priors", [False, True])
@pytest.mark.parametrize(("n", "k", "m"), [(600, 50, 1), (30, 200, 6), (10, 70_000, 5)])
def test_members_are_solved_together(singles, n, k, m, priors):
    X, q, y, w, B = planted(n, k, m, priors=priors)
    problem = mx.Problem(None if priors else q).subject_to(x=mx.mean(X) == B[0])
    batch = problem.solve_many({"x": B}, q if priors else None)
    assert_weights(batch, w)
    assert_allclose(batch.y * X.std(axis=0), y * X.std(axis=0), atol=1e-7)
    assert len(singles) <= n // 50
    last = batch[-1]
    assert_allclose(last.moments["x"], B[-1], rtol=1e-9)
    assert last.relative_entropy == pytest.approx(rel_entr(w[-1], last.prior).sum())
    assert_allclose(
        last.sensitivity().moments / X.std(axis=0)[:, None] * X.std(axis=0), np.eye(m), atol=1e-6
    )


def test_sparse_redundant_rows_are_solved_together(singles):
    rng = np.random.default_rng(1)
    X = sparse.hstack(
        [sparse.eye_array(m, format="csr")[rng.integers(m, size=9000)] for m in (20, 25)]
    )
    w = softmax(rng.normal(0, 0.3, (8, 45)) @ X.T, axis=1)
    batch = mx.Problem().subject_to(x=mx.mean(X) == w[0] @ X).solve_many({"x": w @ X})
    assert_weights(batch, w)
    assert not singles


@pytest.mark.parametrize("kind", ["upper", "between", "squared", "l1", "l2", "within", "custom"])
def test_every_kind_of_constraint(kind):
    X, q, y, _, _ = planted(8)
    sd = X.std(axis=0)
    X, y = X / sd, np.abs(y) * sd * (np.arange(3) > 0)
    if kind in ("l1", "l2", "within"):
        y = 0.4 * (np.sign(y) if kind == "l1" else y / np.linalg.norm(y, axis=1, keepdims=True))
    w = softmax(np.log(q) - y @ X.T, axis=1)
    B, x = w @ X, mx.mean(X)
    stated, targets = {
        "upper": (x <= B[0], B + (y == 0)),
        "between": (x.between(B[0] - 1, B[0]), {"lower": B - 1, "upper": B + (y == 0)}),
        "squared": ((x == B[0]).soft(mx.Squared(), 2), B - y / 2),
        "l1": ((x == B[0]).soft(mx.Norm(1), 0.4), B - y),
        "l2": ((x == B[0]).soft(mx.Norm(2), 0.4), B - y),
        "within": ((x == B[0]).within(mx.Norm(2), 0.4), B - y),
        "custom": ((x == B[0]).soft(mx.Custom(cp.sum_squares), 1), B - y / 2),
    }[kind]
    assert_weights(mx.Problem(q).subject_to(x=stated).solve_many({"x": targets}), w)


@pytest.mark.parametrize("kind", ["chi-square", "free", "bounded", "reversed"])
def test_other_objectives_take_targets_and_priors(kind):
    X, q, y, _, _ = planted(5, priors=True)
    q = q + 1.0
    X = X - X.mean(axis=0)
    s, shares = y @ X.T / 4, q / q.sum(axis=1, keepdims=True)
    if kind == "free":
        w, problem = q * np.exp(-s), mx.Problem(mass="free")
    elif kind == "chi-square":
        w = shares * (1 - s + np.vecdot(shares, s)[:, None])
        problem = mx.Problem(divergence=mx.ChiSquared(signed=True))
    elif kind == "bounded":
        w, problem = softmax(np.log(q) - s, axis=1), mx.Problem(ratio_bounds=(0.01, 100))
    else:
        w, problem = shares / (2 + s), mx.ReverseProblem()
        w /= w.sum(axis=1, keepdims=True)
    moment = mx.total(X) if kind == "free" else mx.mean(X)
    batch = problem.subject_to(x=moment == 0).solve_many({"x": w @ X}, q)
    assert_allclose(batch.weights, w, rtol=1e-7)


DIE = mx.Problem().subject_to(pips=mx.mean(np.arange(1, 7)) == 3.5)
JAYNES = [0.054353, 0.078772, 0.114160, 0.165447, 0.239774, 0.347494]


def test_one_bad_member_does_not_spoil_the_others():
    batch = DIE.solve_many({"pips": [4.5, 7, 6, 3.5, 4.5]}, errors="keep")
    assert batch.ok.tolist() == [True, False, True, True, True]
    assert_allclose(batch.weights[[0, 4]], [JAYNES] * 2, atol=1e-6)
    assert np.isnan(batch.weights[1]).all()
    assert np.isnan(batch.y[1]).all()
    assert (list(batch.errors), batch.errors[0]) == ([1], None)
    assert batch.errors[1].attainable == (1, 6)
    assert (batch[2].status, batch.weights[2].tolist()) == ("boundary", [0, 0, 0, 0, 0, 1])
    with pytest.raises(mx.InfeasibleError, match="Member 1: Constraint 'pips' = 7"):
        batch[1]
    assert "4 are certified" in repr(batch)
    assert_allclose(pickle.loads(pickle.dumps(batch))[4].weights, JAYNES, atol=1e-6)


def test_by_default_a_failure_is_raised_by_name():
    with pytest.raises(mx.InfeasibleError, match="Member 'b'"):
        DIE.solve_many({"pips": pd.Series([4, 9, 3, 2], list("abcd"))})


def test_redundant_targets_that_disagree_are_infeasible():
    levels = np.eye(2)[[0, 1, 1, 0, 1]]
    shares = [[0.3, 0.7], [0.3, 0.700001], [0.5, 0.5], [0.9, 0.1]]
    problem = mx.Problem().subject_to(s=mx.mean(levels) == shares[0])
    errors = problem.solve_many({"s": shares}, errors="keep").errors
    assert {i: type(error) for i, error in errors.items()} == {1: mx.InfeasibleError}


def test_nearly_dependent_rows_still_give_the_true_weights():
    rng = np.random.default_rng(2)
    z, noise = rng.normal(size=(2, 300))
    w = softmax(rng.normal(0, 0.3, (6, 2)) @ [z, noise], axis=1)
    X = np.c_[z, z + 1e-7 * noise]
    assert_weights(mx.Problem().subject_to(x=mx.mean(X) == 0).solve_many({"x": w @ X}), w, 1e-6)


def test_a_fault_in_the_batch_is_caught_and_mended(monkeypatch, singles):
    X, q, _, w, B = planted(6)
    weights = Softmax.weights
    monkeypatch.setattr(Softmax, "weights", lambda *given: weights(*given)[:, ::-1])
    assert_weights(mx.Problem(q).subject_to(x=mx.mean(X) == B[0]).solve_many({"x": B}), w)
    assert len(singles) == 6


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_targets_are_matched_by_label(frame):
    X, q, _, w, B = planted(5)
    problem = mx.Problem(q).subject_to(x=mx.mean(dict(zip("abc", X.T, strict=True))) == B[0])
    assert_weights(
        problem.solve_many({"x": frame(dict(zip("cab", B.T[[2, 0, 1]], strict=True)))}), w
    )


def test_a_constant_in_the_moment_applies_to_every_target():
    problem = mx.Problem().subject_to(pips=mx.mean(np.arange(6)) + 1 == 3.5)
    assert_allclose(problem.solve_many({"pips": [4.5]}).weights[0], JAYNES, atol=1e-6)


def test_the_callers_tables_are_left_alone():
    X, q, _, _, B = planted(priors=True)
    q = q * 1.0
    before = q.copy(), B.copy()
    mx.Problem().subject_to(x=mx.mean(X) + 1 == B[0]).solve_many({"x": B}, q, errors="keep")
    assert np.array_equal(q, before[0])
    assert np.array_equal(B, before[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give targets, priors or both"),
        ({"targets": {"pip": [1]}}, r"names 'pip'.*\['pips'\]"),
        ({"targets": {"pips": [[3, 4]]}}, "transposed"),
        ({"targets": {"pips": [3, np.nan]}}, "'pips' hold nan in row 1"),
        ({"targets": {"pips": [3, 4]}, "priors": np.ones((3, 6))}, "'pips': 2, 'priors': 3"),
        ({"priors": np.ones((6, 2))}, "transposed"),
        ({"priors": [[1, 1, 1, 1, -1, 1]]}, "-1 in row 0, column 4"),
        ({"priors": np.zeros((1, 6))}, "Row 0 of priors is zero"),
        ({"priors": np.broadcast_to(1, (10**8, 6))}, "limited to 500,000,000 weights"),
        ({"targets": {"pips": [3]}, "errors": "ignore"}, "'raise' or 'keep'"),
        (
            {
                "targets": {"pips": pd.Series([3, 4], ["a", "b"])},
                "priors": pd.DataFrame(np.ones((2, 6)), ["b", "a"]),
            },
            "another order",
        ),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        DIE.solve_many(**arguments)


def test_two_bounds_need_two_tables_and_views_are_refused():
    ranged = DIE.replace(pips=mx.mean(np.arange(6)).between(1, 2))
    with pytest.raises(ValueError, match="'lower'"):
        ranged.solve_many({"pips": [1, 2]})
    with pytest.raises(ValueError, match="above its upper bound"):
        ranged.solve_many({"pips": {"lower": [1, 3], "upper": [2, 2]}})
    with pytest.raises(ValueError, match="'v' is a view"):
        DIE.subject_to(v=mx.variance(np.arange(6)) == 2).solve_many({"pips": [3]})


def test_the_time_limit_keeps_what_is_done(monkeypatch):
    def late(*given):
        solve(*given)
        monkeypatch.setattr(deadline, "remaining", lambda: -1.0)

    solve = shared.solve
    monkeypatch.setattr(shared, "solve", late)
    batch = DIE.solve_many({"pips": [4.5, 6, 3, 2]}, errors="keep", time_limit=100)
    assert batch.ok.tolist() == [True, False, True, True]
    assert "time_limit" in str(batch.errors[1])


def test_the_bar_counts_problems(capsys):
    DIE.solve_many({"pips": [4.5, 6, 3, 2, 5]}, progress=True)
    assert "5/5" in capsys.readouterr().err


def test_memory_is_little_more_than_the_answer():
    X, q, _, w, B = planted(4000, 2000, 8)
    problem = mx.Problem(q).subject_to(x=mx.mean(X) == B[0])
    tracemalloc.start()
    problem.solve_many({"x": B})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.7 * w.nbytes
