"""Paths over sigma: every point is the solution, however it was reached."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax

import maxent_cvx as mx
from maxent_cvx.solvers import driver

WISH = (mx.mean([0, 1]) == 0.1).soft(mx.Norm(1))
COIN = mx.Problem().subject_to(wish=WISH)
COV = np.eye(4) + 0.3
DISTORTIONS = [
    mx.Norm(1),
    mx.Norm(2, [1, 2, 3, 0.5]),
    mx.Norm(3),
    mx.Norm(np.inf),
    mx.Squared(),
    mx.Squared(COV),
    mx.Huber(0.05),
]


def planted(k, seed=0):
    rng = np.random.default_rng(seed)
    A, q = rng.normal(size=(4, k)) + rng.exponential(size=(4, k)), rng.uniform(0.5, 2, k)
    return A, A @ softmax(np.log(q) - [0.8, -0.3, 0.5, 0.1] @ A), q


def assert_matches_single_solves(build, sigmas, block=None, stride=4):
    path = build(1.0).path(sigmas, block)
    for sigma, point in list(zip(sigmas, path, strict=True))[::stride]:
        alone = build(sigma).solve()
        assert build(sigma).verify(point.weights, point.y, tol=1e-8).ok
        assert point.status == alone.status
        assert np.abs(point.weights - alone.weights).sum() < 1e-7
        assert point.objective == pytest.approx(alone.objective, abs=1e-8)
    return path


def test_the_coin_follows_its_closed_form_in_the_order_given():
    sigmas = np.random.default_rng(0).permutation(np.r_[np.linspace(0.1, 4, 30), 1.0, 1.0])
    path, heads = COIN.path(sigmas), np.maximum(expit(-sigmas), 0.1)
    entropy = heads * np.log(2 * heads) + (1 - heads) * np.log(2 - 2 * heads)
    np.testing.assert_array_equal(path.sigmas, sigmas)
    np.testing.assert_allclose([point.weights[1] for point in path], heads, atol=1e-9)
    np.testing.assert_allclose(path.distortion, heads - 0.1, rtol=1e-7)
    np.testing.assert_allclose(path.dual_norm, np.minimum(sigmas, np.log(9)), rtol=1e-8)
    np.testing.assert_allclose(path.relative_entropy, entropy, atol=1e-9)
    np.testing.assert_allclose(path.effective_size, 1 / (heads**2 + (1 - heads) ** 2))
    assert (path.block, path.threshold) == ("wish", pytest.approx(np.log(9)))


def test_a_path_is_a_sequence_that_tabulates_and_pickles():
    path = COIN.path(sigma for sigma in (3, 1, 2))
    assert len(path) == 3
    assert path[-1] is list(path)[2]
    assert path[::-2].sigmas.tolist() == [2, 3]
    assert path.summary()["sigma"] == [3, 1, 2]
    assert "Path of 'wish' under Norm(1)" in repr(path)
    assert path[0].summary()["kind"] == ["Norm(1), sigma 3"]
    assert pickle.loads(pickle.dumps(path)).distortion.tolist() == path.distortion.tolist()
    assert COIN.path(2).sigmas.tolist() == [2]
    assert COIN.constraints["wish"].sigma == 1


@pytest.mark.parametrize("sense", ["==", ["<=", ">=", "==", ">="]])
@pytest.mark.parametrize("distortion", DISTORTIONS, ids=repr)
def test_each_point_is_the_single_solve(distortion, sense):
    A, b, q = planted(60)
    assert_matches_single_solves(
        lambda sigma: mx.Problem.from_arrays(A, b, q, sense, distortion, sigma),
        np.geomspace(0.01, 50, 25),
    )


@pytest.mark.parametrize(
    "base",
    [
        lambda q: mx.Problem(q * (np.arange(q.size) > 5)),
        lambda q: mx.Problem(q, ratio_bounds=(0.2, 4)),
        lambda q: mx.Problem(q).subject_to(never=mx.probability(np.arange(q.size) < 9) == 0),
        mx.ReverseProblem,
    ],
    ids=["zeros", "bounds", "boundary", "reversed"],
)
def test_other_blocks_keep_their_own_terms(base):
    A, b, q = planted(80, seed=1)

    def build(sigma):
        return base(q).subject_to(
            hard=mx.mean(A[0]) <= b[0] + 0.5,
            noisy=(mx.mean(A[1]) == b[1]).soft(mx.Squared(), 3),
            varied=(mx.mean(A[2:].T) == b[2:]).soft(mx.Norm(2), sigma),
        )

    assert_matches_single_solves(build, np.geomspace(0.01, 5, 17), "varied")


@pytest.mark.parametrize("stored", [np.float32, sparse.csc_array])
def test_large_problems_need_few_single_solves(stored, monkeypatch):
    A, b, _ = planted(100_000)
    calls, solve = [], driver.solve
    monkeypatch.setattr(driver, "solve", lambda *given: calls.append(1) or solve(*given))
    rows = stored(A)
    assert_matches_single_solves(
        lambda sigma: mx.Problem.from_arrays(rows, b, None, "==", mx.Norm(2), sigma),
        np.geomspace(0.01, 3, 50),
        stride=20,
    )
    assert len(calls) < 12


def test_redundant_hard_rows_keep_small_multipliers_along_a_large_path():
    A, b, _ = planted(20_000)
    shares = mx.mean(np.eye(3)[np.arange(20_000) % 3]) == [0.5, 0.3, 0.2]
    problem = mx.Problem().subject_to(shares=shares, varied=(mx.mean(A.T) == b).soft())
    path = problem.path(np.linspace(0.02, 0.9, 30))
    assert max(np.abs(point.multipliers["shares"]).max() for point in path) < 1


def test_an_infeasible_target_is_followed_to_the_edge_of_the_hull():
    sigmas = np.geomspace(1e-6, 1e6, 40)
    path = COIN.replace(wish=(mx.mean([0, 1]) == -1).soft(mx.Norm(2))).path(sigmas)
    logs = [point.log_weights[1] for point in path]
    np.testing.assert_allclose(logs, -np.logaddexp(0, sigmas), rtol=1e-9)
    assert path.threshold == np.inf


def test_a_custom_distortion_has_a_path_and_if_it_is_a_norm_a_threshold():
    path = COIN.replace(wish=WISH.soft(mx.Custom(cp.norm1))).path([0.5, 1, 3])
    np.testing.assert_allclose(path.distortion, [expit(-0.5) - 0.1, expit(-1) - 0.1, 0], atol=1e-7)
    assert path.threshold == pytest.approx(np.log(9))
    assert np.isnan(COIN.replace(wish=WISH.soft(mx.Custom(cp.sum_squares))).path([1]).threshold)


def test_tolerances_and_other_solvers_can_be_followed():
    near = COIN.replace(wish=WISH.within(mx.Norm(1), 0.3))
    path = near.path([1, 2], solver="CLARABEL")
    assert [point.solver for point in path] == ["CLARABEL"] * 2
    np.testing.assert_allclose(path.distortion, expit([-1, -2]) - 0.1, atol=1e-8)


@pytest.mark.parametrize("sigmas", [[], [1, 0], [-1], [1, np.nan], [np.inf], [[1, 2]]])
def test_bad_sigmas_are_refused(sigmas):
    with pytest.raises(ValueError, match="sigmas"):
        COIN.path(sigmas)


def test_a_failure_names_its_sigma():
    with pytest.raises(mx.ConvergenceError, match="had reached sigma = 3"):
        COIN.path([1, 3], max_iter=1)


def test_a_hard_block_has_no_path_and_a_clash_is_still_proved():
    with pytest.raises(ValueError, match=r"'wish' is hard.*\.soft"):
        COIN.replace(wish=WISH.hard()).path([1])
    with pytest.raises(mx.InfeasibleError, match="far"):
        COIN.subject_to(far=mx.mean([0, 1]) == 2).path([1, 2])
