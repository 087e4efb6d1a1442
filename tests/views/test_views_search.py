"""Searched VaRs and free means are the global optimum, or the search says that it cannot tell."""

import contextlib
import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from statsmodels.emplike.descriptive import DescStat

import maxent_cvx as mx
from maxent_cvx._base import deadline
from maxent_cvx.errors import OutOfTime
from maxent_cvx.views import branch_and_bound

RETURNS = 0.01 * np.random.default_rng(3).standard_t(5, (1500, 3)) @ (np.eye(3) + 0.3)


def cost(problem, **views):
    with contextlib.suppress(mx.InfeasibleError):
        return problem.subject_to(**views).solve().objective
    return np.inf


def random_problem(seed, rng, k):
    prior = rng.dirichlet(np.full(k, 3))
    if seed % 4 == 0:
        return mx.ReverseProblem(prior)
    return mx.Problem(prior, ratio_bounds=(0.2, 4) if seed % 4 == 1 else None)


def random_view(rng, target, unit):
    """A function that compares a moment or a statistic with a target near this one."""
    target += unit * rng.choice([0, 0.2])
    bounds = [(target, target), (-np.inf, target), (target, np.inf)][rng.integers(3)]
    kind = rng.integers(6)

    def stated(statistic):
        view = statistic.between(*bounds)
        if kind == 0:
            return view.soft(mx.Norm(1), 0.7 / unit)
        return view.within(mx.Norm(2), 0.05 * unit) if kind == 1 else view

    return stated


@pytest.mark.parametrize("seed", range(24))
def test_two_cvars_match_the_best_of_all_pairs_of_vars(seed):
    rng = np.random.default_rng(seed)
    losses, levels = np.round(2 * rng.normal(size=(2, 5)), 1), rng.choice([0.5, 0.7, 0.9], 2)
    problem, planted = random_problem(seed, rng, 5), mx.Problem(rng.dirichlet(np.ones(5))).solve()
    tails = [
        (x, level, random_view(rng, planted.cvar(x, level), x.std()))
        for x, level in zip(losses, levels, strict=True)
    ]

    def rows(pair):
        for (x, level, stated), c in zip(tails, pair, strict=True):
            yield stated(mx.mean(c + np.maximum(x - c, 0) / (1 - level)))
            yield mx.probability(x < c) <= level
            yield mx.probability(x <= c) >= level

    best = min(cost(problem.subject_to(*rows(pair))) for pair in itertools.product(*losses))
    a, b = (stated(mx.cvar(x, level)) for x, level, stated in tails)
    assert cost(problem, a=a, b=b) == pytest.approx(best, abs=1e-7)
    assert cost(problem, a=b, b=a) == pytest.approx(best, abs=1e-7)


def test_floors_on_three_cvars_match_their_convex_form():
    losses, w = RETURNS[:40].T, cp.Variable(40)
    rules = [cp.sum(w) == 1]
    for loss in losses:
        part = cp.Variable(40, nonneg=True)
        rules += [part <= w, cp.sum(part) == 0.2, 100 * loss @ part >= 0.2 * 3.2]
    least = cp.Problem(cp.Minimize(cp.sum(cp.rel_entr(w, 1 / 40))), rules).solve("CLARABEL")
    solution = mx.Problem().subject_to(*(mx.cvar(loss, 0.8) >= 0.032 for loss in losses)).solve()
    assert least > 1e-2
    assert solution.objective == pytest.approx(least, abs=1e-6)


def test_three_caps_give_one_answer_in_every_order():
    losses = RETURNS[:200]
    views = [mx.cvar(loss) <= 0.028 for loss in losses.T]
    first, *others = (
        mx.Problem().subject_to(*order).solve() for order in itertools.permutations(views)
    )
    assert first.cvar(losses) == pytest.approx([0.028] * 3)
    for other in others:
        assert other.weights == pytest.approx(first.weights, rel=1e-7)


@pytest.mark.parametrize("target", np.linspace(2.2, 4.8, 9))
def test_the_note_gives_the_var_of_the_posterior(target):
    loss = np.arange(6.0)
    solution = mx.Problem().subject_to(t=mx.cvar(loss, 0.6) == target).solve()
    assert f"the VaR fixed at {solution.quantile(loss, 0.6):g}," in solution.notes[0]


X, Y, Z = RETURNS.T


@pytest.mark.parametrize(
    "clash",
    [
        {"a": mx.cvar(X) == 0.03, "b": mx.cvar(X) == 0.031},
        {"a": mx.cvar(X, 0.9) >= 0.03, "b": mx.cvar(X, 0.99) <= 0.029},
        {"a": mx.cvar(X) <= 0.03, "b": mx.cvar(Y) <= 0.03, "c": mx.cvar(X + 2 * Y) >= 0.091},
        {"a": mx.quantile(X, 0.95) >= 0.03, "b": mx.cvar(X) <= 0.029},
        {"a": mx.mean(X) == 0, "b": mx.variance(X, "free") <= 1e-6, "c": mx.mean(abs(X)) >= 0.002},
    ],
)
def test_a_clash_at_every_value_names_a_minimal_set(clash):
    problem = mx.Problem().subject_to(other=mx.cvar(Z) == 0.04, **clash)
    with pytest.raises(mx.InfeasibleError, match="at any") as caught:
        problem.solve()
    assert set(caught.value.constraints) == set(clash)


def test_cvars_that_nearly_clash_are_solved():
    problem = mx.Problem().subject_to(a=mx.cvar(X, 0.9) >= 0.029, b=mx.cvar(X, 0.95) <= 0.03)
    assert problem.solve().cvar(X, [0.9, 0.95]) == pytest.approx([0.029, 0.03])


@pytest.mark.parametrize("seed", range(12))
def test_a_free_mean_matches_the_best_of_a_grid(seed):
    rng = np.random.default_rng(seed)
    x, problem = rng.standard_t(3, 8), random_problem(seed, rng, 8)
    stated = random_view(rng, x.var() * rng.choice([0.3, 1.4]), x.var())

    def cost_at(c):
        return min(cost(problem, m=mx.mean(x) == c, v=stated(mx.mean((x - c) ** 2))), 1e3)

    grid = np.linspace(x.min(), x.max(), 41)
    near = 1 + np.argmin([cost_at(c) for c in grid[1:-1]])
    best = minimize_scalar(cost_at, bounds=grid[[near - 1, near + 1]], options={"xatol": 1e-8}).fun
    assert min(cost(problem, v=stated(mx.variance(x, mean="free"))), 1e3) == pytest.approx(
        best, abs=1e-6
    )


def test_a_free_mean_leaves_the_local_minimum_next_to_the_prior():
    # The prior's mean lies in the small middle cluster, and the left one is far heavier.
    x, prior = np.array([-10, -9.9, 0, 0.1, 15, 15.1]), np.array([27, 27, 5, 5, 18, 18])
    solution = mx.Problem(prior).subject_to(v=mx.variance(x, mean="free") <= 0.0025).solve()
    assert solution.weights == pytest.approx([0.5, 0.5, 0, 0, 0, 0], abs=1e-3)
    assert solution.objective == pytest.approx(-np.log(0.54), abs=1e-4)


@pytest.mark.parametrize("scale", [0.7, 2.5])
def test_free_means_of_a_table_are_stationary(scale):
    table = RETURNS[:300, :2]
    view = mx.volatility(table, mean="free") == scale * table.std(axis=0)
    solution = mx.Problem().subject_to(v=view).solve()
    assert solution.volatility(table) == pytest.approx(scale * table.std(axis=0))
    assert solution.multipliers["v"][2:] * table.std(axis=0) == pytest.approx([0, 0], abs=1e-7)


def test_two_free_views_on_one_quantity_act_as_one():
    free = mx.volatility(X, mean="free")
    one = mx.Problem().subject_to(free >= 0.03).solve()
    two = mx.Problem().subject_to(free >= 0.03, free <= 0.05).solve()
    assert np.abs(two.weights - one.weights).sum() < 1e-7


@pytest.mark.filterwarnings("ignore:DescStatUV:FutureWarning")
@pytest.mark.parametrize("variance", [0.6, 1.5])
def test_the_reversed_problem_gives_the_likelihood_ratio_of_a_variance(variance):
    x = np.random.default_rng(5).normal(size=60)
    solution = mx.ReverseProblem().subject_to(v=mx.variance(x) == variance).solve()
    assert 120 * solution.relative_entropy == pytest.approx(DescStat(x).test_var(variance)[0])


@pytest.mark.parametrize(
    ("x", "variance", "weights"),
    [
        ([0, 0, 0, 1], 0.09, [0.3, 0.3, 0.3, 0.1]),
        ([0, 1, 6, 10], 25, [0.5, 0, 0, 0.5]),
        ([0, 1, 1, 10], 0, [0, 0.5, 0.5, 0]),
    ],
)
def test_a_variance_that_determines_its_mean(x, variance, weights):
    solution = mx.Problem().subject_to(v=mx.variance(x, mean="free") == variance).solve()
    assert solution.weights == pytest.approx(weights, abs=1e-8)


def test_a_held_mean_that_is_infeasible_points_to_a_free_one():
    x = [0, 1, 10]
    with pytest.raises(mx.InfeasibleError, match='mean="free"'):
        mx.Problem().subject_to(v=mx.variance(x) <= 1).solve()
    free = mx.Problem().subject_to(v=mx.variance(x, mean="free") <= 1).solve()
    assert free.variance(x) == pytest.approx(1)
    with pytest.raises(mx.InfeasibleError, match="at any mean"):
        mx.Problem().subject_to(v=mx.variance(x, mean="free") >= 25.1).solve()


def test_a_reversed_correlation_needs_its_moments_stated():
    with pytest.raises(ValueError, match="means= and volatilities="):
        mx.ReverseProblem().subject_to(c=mx.correlation(X, Y) == 0.3).solve()
    view = mx.correlation(X, Y, means=(0, 0), volatilities=(0.017, 0.017)) == 0.3
    solution = mx.ReverseProblem().subject_to(c=view).solve()
    assert solution.correlation(RETURNS)[0, 1] == pytest.approx(0.3)


def test_an_unfinished_search_is_not_an_answer(monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_MOST_SOLVES", 5)
    problem = mx.Problem().subject_to(a=mx.cvar(X) <= 0.025, b=mx.cvar(Y) <= 0.025)
    with pytest.raises(mx.ConvergenceError, match="State var="):
        problem.solve()


@pytest.mark.parametrize(
    "views",
    [
        {"a": mx.cvar(X[:60], 0.8) <= 0.015, "b": mx.cvar(Y[:60], 0.8) <= 0.015},
        {"v": mx.volatility(X[:60], "free") <= 0.012, "c": mx.correlation(X[:60], Y[:60]) == 0},
        {"q": mx.quantile(X[:60], 0.8) <= 0, "v": mx.volatility(Y[:60]) == 0.02},
        {"m": mx.mean(X[:60]) >= 0.01, "t": mx.cvar(X[:60]) <= 0.005},
    ],
)
def test_running_out_of_time_at_any_point_decides_nothing(monkeypatch, views):
    # The clock ticks once each time that it is read.
    clock = itertools.count()
    monkeypatch.setattr(deadline, "time", type("Clock", (), {"monotonic": clock.__next__}))
    expected = cost(mx.Problem(), **views)
    problem, errors = mx.Problem().subject_to(**views), []
    for limit in np.linspace(1, 0.7 * next(clock), 12):
        with pytest.raises(mx.ConvergenceError) as caught:
            problem.solve(time_limit=limit)
        errors.append(caught.type)
    assert OutOfTime in errors
    assert cost(problem) == expected


@pytest.mark.parametrize("kind", [mx.Problem, mx.ReverseProblem])
@pytest.mark.parametrize(("x", "p"), [([0, 1], 0.0101), ([-6.8, 1.2], 0.02), ([4.8, -3.3], 0.001)])
def test_the_variance_of_two_scenarios_sets_their_weights(kind, x, p):
    view = mx.variance(x, mean="free") == p * (1 - p) * np.ptp(x) ** 2
    assert kind().subject_to(view).solve().weights.min() == pytest.approx(p)


def test_equal_cvars_at_two_levels_put_the_whole_tail_on_one_scenario(monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_MOST_SOLVES", 100)
    top, others = np.sort(X)[-30], len(X) - 30

    def views(target):
        return {"a": mx.cvar(X, 0.9) == target, "b": mx.cvar(X, 0.95) == target}

    least = 0.1 * np.log(0.1 * len(X)) + 0.9 * np.log(0.9 * len(X) / others)
    assert cost(mx.Problem(), **views(top)) == pytest.approx(least)
    assert cost(mx.Problem(), **views(top + 1e-6)) == np.inf
