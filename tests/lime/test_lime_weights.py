"""LIME weights against closed forms, planted answers and a hand-written CVXPY model."""

import subprocess
import sys
import threading
import tracemalloc
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit, softmax

import maxent_cvx as mx
from maxent_cvx.lime import lime_weights
from maxent_cvx.solvers import driver
from maxent_cvx.solvers.lockstep import batch

POWERS = [1, 1.5, 2, 3, np.inf]


def cloud(n, k, m, seed=0):
    """Neighbours, with points that range from well inside their hull to well outside."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, k, m)), rng.normal(size=(n, m)) * np.linspace(0.05, 3, n)[:, None]


def built_ins(m):
    spread = np.linspace(0.5, 2, m)
    return [
        *(mx.Norm(p, weights) for p in POWERS for weights in (None, spread)),
        mx.Huber(0.3),
        mx.Squared(spread),
        mx.Squared(np.diag(spread) + 0.4),
    ]


def by_cvxpy(neighbors, point, distortion, sigma):
    w = cp.Variable(len(neighbors))
    cost = sigma * distortion.expression(w @ neighbors - point) - cp.sum(cp.entr(w))
    cp.Problem(cp.Minimize(cost), [cp.sum(w) == 1]).solve(solver="CLARABEL")
    return w.value


@pytest.fixture
def in_lockstep(monkeypatch):
    """Fail if any query is handed to the single solver, which is far slower."""
    monkeypatch.setattr(driver, "solve", lambda *_, **__: pytest.fail("a query fell out of step"))


@pytest.mark.parametrize("p", POWERS)
def test_two_neighbours_interpolate_until_sigma_stops_them(p):
    points = np.linspace(-1, 2, 31)[:, None]
    weights = lime_weights(np.tile([[0.0], [1.0]], (31, 1, 1)), points, mx.Norm(p), sigma=2)
    np.testing.assert_allclose(weights[:, 1], points[:, 0].clip(expit(-2), expit(2)), atol=1e-9)


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize(("k", "m"), [(25, 4), (5, 12), (10, 10)])
@pytest.mark.parametrize("n", [5, 300])
def test_planted_weights_are_found(n, k, m, p, in_lockstep):
    rng = np.random.default_rng(1)
    neighbors, miss, sigma = rng.normal(size=(n, k, m)), rng.normal(size=(n, m)), 1.5
    unit = miss / np.linalg.norm(miss, p, axis=1, keepdims=True)
    y = sigma * np.sign(unit) * (np.abs(unit) == 1 if p == np.inf else np.abs(unit) ** (p - 1))
    # Every other point is met exactly, with its multipliers inside the dual ball.
    y[::2], miss[::2] = y[::2] / 2, 0
    expected = softmax(-np.matvec(neighbors, y), axis=1)
    points = np.vecmat(expected, neighbors) - miss
    weights = lime_weights(neighbors, points, mx.Norm(p), sigma)
    assert np.abs(weights - expected).sum(axis=1).max() < 1e-7


@pytest.mark.parametrize(("k", "m"), [(15, 3), (4, 9)])
def test_every_built_in_distortion_matches_cvxpy_and_passes_verify(k, m, in_lockstep, monkeypatch):
    neighbors, points = cloud(3, k, m)
    answers = [(one, lime_weights(neighbors, points, one, 3.0)) for one in built_ins(m)]
    monkeypatch.undo()
    for distortion, weights in answers:
        for near, point, w in zip(neighbors, points, weights, strict=True):
            np.testing.assert_allclose(w, by_cvxpy(near, point, distortion, 3.0), atol=2e-4)
            problem = mx.Problem.from_arrays(near.T, point, distortion=distortion, sigma=3.0)
            assert problem.verify(w, tol=1e-8).ok


def test_a_custom_distortion_matches_cvxpy():
    neighbors, points = cloud(4, 12, 3)
    lopsided = mx.Custom(lambda r: cp.sum(cp.maximum(0.9 * r, -0.1 * r)))
    expected = [by_cvxpy(*query, lopsided, 4.0) for query in zip(neighbors, points, strict=True)]
    np.testing.assert_allclose(lime_weights(neighbors, points, lopsided, 4.0), expected, atol=2e-4)


@pytest.mark.parametrize("p", [1, 2])
def test_repeated_neighbours_share_their_weight(p, in_lockstep):
    neighbors, points = cloud(40, 4, 6)
    twice = lime_weights(neighbors.repeat(2, axis=1), points, mx.Norm(p))
    once = lime_weights(neighbors, points, mx.Norm(p))
    np.testing.assert_allclose(twice, once.repeat(2, axis=1) / 2, atol=1e-8)
    for k in (1, 5):
        same = neighbors[:, [0] * k]
        for at in (points, same[:, 0]):
            np.testing.assert_allclose(lime_weights(same, at, mx.Norm(p)), 1 / k, atol=1e-12)


@pytest.mark.parametrize("p", [1, 2])
def test_a_point_at_a_corner_leaves_the_others_their_tiny_weights(p, in_lockstep):
    corners = np.vstack([np.zeros(4), np.eye(4)])
    weights = lime_weights(corners, np.zeros(4), mx.Norm(p), sigma=200)
    # By symmetry each multiplier is sigma over the dual norm of (1, 1, 1, 1).
    np.testing.assert_allclose(np.log(weights[1:]), -200 / 4 ** (1 - 1 / p), rtol=1e-8)


@pytest.mark.parametrize("p", [1, 2])
def test_a_sigma_whose_rounding_blurs_the_weights_is_not_certified(p):
    with pytest.raises(mx.ConvergenceError, match="lower sigma, or pass a larger tol"):
        lime_weights(*cloud(12, 20, 6), mx.Norm(p), 1e9)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(("sigma", "tol"), [(1e6, 1e-9), (1e9, 1e-5)])
def test_a_huge_sigma_finds_the_nearest_point_of_the_hull(p, sigma, tol, in_lockstep):
    neighbors, points = cloud(12, 20, 6)
    weights = lime_weights(neighbors, points, mx.Norm(p), sigma, tol=tol)
    for near, point, found in zip(neighbors, points, weights, strict=True):
        w = cp.Variable(20, nonneg=True)
        nearest = cp.Problem(cp.Minimize(cp.norm(w @ near - point, p)), [cp.sum(w) == 1])
        distance = nearest.solve(solver="CLARABEL")
        assert np.linalg.norm(found @ near - point, p) == pytest.approx(distance, abs=4e-6)


@pytest.mark.parametrize("p", [1, 2])
def test_origin_units_and_constant_features_do_not_matter(p, in_lockstep):
    neighbors, points = (np.round(64 * part) / 64 for part in cloud(30, 12, 3))
    expected = lime_weights(neighbors, points, mx.Norm(p), 5)
    padded = [np.insert(part, 1, 0.3, axis=-1) for part in (neighbors, points)]
    for near, at, sigma in [
        (neighbors + 2.0**40, points + 2.0**40, 5),
        (neighbors * 1e-20, points * 1e-20, 5e20),
        (neighbors * 1e20, points * 1e20, 5e-20),
        (*padded, 5),
    ]:
        np.testing.assert_allclose(lime_weights(near, at, mx.Norm(p), sigma), expected, atol=1e-8)


def test_lone_queries_in_very_mixed_units_stay_in_step(in_lockstep):
    units = np.repeat([1e4, 1, 1e-4], [5, 3, 4])
    neighbors, points = (part * units for part in cloud(12, 6, 12))
    for near, point in zip(neighbors, points / 5, strict=True):
        miss = lime_weights(near, point, sigma=1e3, tol=1e-7) @ near - point
        # The entropy, at most log k, is all that can keep the miss from being the least possible.
        assert miss @ miss - ((near - point) @ miss).min() < 0.01 * np.linalg.norm(miss) + 1e-3


def test_queries_that_fall_out_of_step_are_finished_alone(monkeypatch):
    neighbors, points = cloud(6, 10, 3)
    expected = [by_cvxpy(*query, mx.Norm(1), 5) for query in zip(neighbors, points, strict=True)]
    monkeypatch.setattr(batch, "_MOST_ROUNDS", 1)
    np.testing.assert_allclose(lime_weights(neighbors, points, mx.Norm(1), 5), expected, atol=2e-4)


def test_no_uncertified_weights_are_returned(monkeypatch):
    monkeypatch.setattr(batch, "_MOST_ROUNDS", 1)
    monkeypatch.setattr(driver, "solve", partial(driver.solve, options=driver.Options(max_iter=0)))
    with pytest.raises(mx.ConvergenceError, match="could not certify query 1") as caught:
        lime_weights([[[0], [1]], [[0], [1]]], [[0.5], [0.99]])
    np.testing.assert_allclose(caught.value.weights, [[0.5, 0.5], [np.nan, np.nan]])


@pytest.mark.parametrize("form", [np.int8, np.uint8, np.float32, object, list, np.asfortranarray])
def test_data_as_users_hold_it_gives_the_same_weights(form):
    rng = np.random.default_rng(2)
    clean = [rng.integers(128, size=shape) * 1.0 for shape in ((7, 9, 3), (7, 3))]
    held = [
        x.tolist() if form is list else form(x) if form is np.asfortranarray else x.astype(form)
        for x in clean
    ]
    for array in clean:
        array.setflags(write=False)
    np.testing.assert_allclose(lime_weights(*held), lime_weights(*clean), atol=1e-12)


def test_one_query_and_none():
    assert lime_weights([[0], [1]], [0.25]) == pytest.approx([0.75, 0.25])
    assert lime_weights(np.empty((0, 5, 2)), np.empty((0, 2))).shape == (0, 5)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"neighbors": np.ones((3, 2, 5))}, ValueError, "transposed"),
        ({"points": np.ones((4, 2))}, ValueError, r"\(3, 5, 2\) and points \(4, 2\)"),
        ({"neighbors": np.ones((3, 0, 2))}, ValueError, "at least one neighbour"),
        ({"points": [[0, 0], [0, np.nan], [0, 0]]}, ValueError, r"points\[1\] holds nan"),
        ({"neighbors": np.full((3, 5, 2), np.inf)}, ValueError, r"neighbors\[0\] holds inf"),
        ({"points": [["a", "b"]] * 3}, TypeError, "real numbers"),
        ({"sigma": 0}, ValueError, "sigma must be finite and positive"),
        ({"distortion": "l1"}, TypeError, r"Norm\(p\)"),
        ({"distortion": mx.Norm(2, [1, 2, 3])}, ValueError, "3 weights"),
        ({"distortion": mx.Custom(lambda r: -cp.norm(r))}, ValueError, "not convex"),
        ({"time_limit": -1}, ValueError, "time_limit"),
    ],
)
def test_bad_input_is_named(change, error, words):
    with pytest.raises(error, match=words):
        lime_weights(**{"neighbors": np.ones((3, 5, 2)), "points": np.ones((3, 2)), **change})


def test_memory_beyond_the_answer_does_not_grow_with_the_queries(monkeypatch):
    monkeypatch.setattr(batch, "_BATCH_ENTRIES", 2**16)
    neighbors, points = (part.astype(np.float32) for part in cloud(6000, 30, 10))
    lime_weights(neighbors[:2], points[:2])
    tracemalloc.start()
    weights = lime_weights(neighbors, points, sigma=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - weights.nbytes < neighbors.nbytes * 2


@pytest.mark.parametrize("distortion", [mx.Norm(2), mx.Custom(cp.norm1)], ids=repr)
def test_a_time_limit_stops_the_work(distortion):
    with pytest.raises(mx.ConvergenceError, match="0 of 5 queries, then reached its time_limit"):
        lime_weights(*cloud(5, 10, 3), distortion, time_limit=1e-9)


def test_the_bar_counts_queries(capsys):
    lime_weights(*cloud(37, 10, 3), progress=True)
    assert "37/37" in capsys.readouterr().err


def test_ctrl_c_stops_the_batches_and_closes_the_bar(monkeypatch, capsys):
    solve, started = batch.solve, []

    def interrupted(*arguments):
        started.append(True)
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        return solve(*arguments)

    monkeypatch.setattr(batch, "solve", interrupted)
    monkeypatch.setattr(batch, "_BATCH_ENTRIES", 2**10)
    with pytest.raises(KeyboardInterrupt):
        lime_weights(*cloud(8000, 10, 3), progress=True)
    assert len(started) < 200
    assert capsys.readouterr().err.endswith("\n")


def test_weights_need_neither_scikit_learn_nor_cvxpy():
    script = """
import sys
sys.modules["sklearn"] = sys.modules["cvxpy"] = None
from maxent_cvx.lime import lime_weights
print(lime_weights([[0], [1]], [0.25]).round(6))
from maxent_cvx.lime import LIMEClassifier
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "[0.75 0.25]\n"
    assert "ImportError: LIMEClassifier needs scikit-learn" in run.stderr
    assert "maxent_cvx[lime]" in run.stderr
