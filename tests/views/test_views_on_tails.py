"""Views on VaR and CVaR hold in the posterior, and the search for the VaR is exact."""

import contextlib

import cvxpy as cp
import numpy as np
import pytest

import maxent_cvx as mx


@pytest.fixture(scope="module")
def loss():
    return 0.012 * np.random.default_rng(0).standard_t(4, 3000)


def var(solution, loss, level):
    return np.quantile(loss, level, weights=solution.weights, method="inverted_cdf")


def shortfall(solution, loss, level):
    """The mean of the worst outcomes, taken until their probability is used up."""
    order = np.argsort(-loss)
    taken = np.diff(np.minimum(np.cumsum(solution.weights[order]), 1 - level), prepend=0)
    return taken @ loss[order] / (1 - level)


@pytest.mark.parametrize("level", [0.05, 0.5, 0.95, 0.99])
def test_bounds_on_a_quantile_hold_without_any_allowance(loss, level):
    prior = np.quantile(loss, level)
    raised = mx.Problem().subject_to(q=mx.quantile(loss, level) >= prior + 0.01).solve()
    assert var(raised, loss, level) == loss[loss >= prior + 0.01].min()
    lowered = mx.Problem().subject_to(q=mx.quantile(loss, level) <= prior - 0.01).solve()
    assert var(lowered, loss, level) == loss[loss <= prior - 0.01].max()
    slack = mx.Problem().subject_to(q=mx.quantile(loss, level) <= prior + 0.01).solve()
    assert slack.relative_entropy == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("target", range(1, 7))
def test_a_quantile_can_be_put_on_any_outcome(target):
    pips = np.arange(1, 7)
    solution = mx.Problem().subject_to(q=mx.quantile(pips, 0.5) == target).solve()
    assert var(solution, pips, 0.5) == solution.quantile(pips, 0.5) == target


def test_a_quantile_between_outcomes_splits_the_probability():
    solution = mx.Problem().subject_to(q=mx.quantile([1, 2, 3, 4], 0.9) == 2.5).solve()
    assert solution.weights == pytest.approx([0.45, 0.45, 0.05, 0.05])
    assert "No scenario lies at the quantile" in solution.summary()


@pytest.mark.parametrize("target", [0.0, 0.02, 0.06, 0.09])
def test_the_actual_cvar_equals_its_target(loss, target):
    solution = mx.Problem().subject_to(tail=mx.cvar(loss, level=0.95) == target).solve()
    assert shortfall(solution, loss, 0.95) == pytest.approx(target, abs=1e-9)
    assert "'tail' has the VaR fixed at" in solution.summary()


def test_a_stated_var_holds_with_the_cvar(loss):
    stated = loss[loss > 0.04].min()
    solution = mx.Problem().subject_to(tail=mx.cvar(loss, 0.95, var=stated) == 0.06).solve()
    assert shortfall(solution, loss, 0.95) == pytest.approx(0.06)
    assert var(solution, loss, 0.95) == stated


def test_the_search_respects_a_view_on_the_same_var(loss):
    problem = mx.Problem().subject_to(
        tail=mx.cvar(loss, 0.95) == 0.06, var=mx.quantile(loss, 0.95) == 0.05
    )
    solution = problem.solve()
    assert shortfall(solution, loss, 0.95) == pytest.approx(0.06)
    assert solution.weights[loss < 0.05].sum() == pytest.approx(0.95)


def test_two_levels_of_one_loss_both_hold(loss):
    problem = mx.Problem().subject_to(a=mx.cvar(loss, 0.95) == 0.05, b=mx.cvar(loss, 0.99) <= 0.06)
    solution = problem.solve()
    assert shortfall(solution, loss, 0.95) == pytest.approx(0.05)
    assert shortfall(solution, loss, 0.99) == pytest.approx(0.06)


def test_a_floor_on_cvar_matches_its_convex_form(loss):
    # CVaR >= b says that some part t <= w, of mass 1 - level, has a mean loss of b or more.
    few, w, part = loss[:40], cp.Variable(40), cp.Variable(40, nonneg=True)
    rules = [cp.sum(w) == 1, part <= w, cp.sum(part) == 0.2, few @ part >= 0.2 * 0.025]
    least = cp.Problem(cp.Minimize(cp.sum(cp.rel_entr(w, 1 / 40))), rules).solve("CLARABEL")
    solution = mx.Problem().subject_to(tail=mx.cvar(few, 0.8) >= 0.025).solve()
    assert least > 1e-3
    assert solution.relative_entropy == pytest.approx(least, abs=1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_the_search_finds_the_best_of_all_scenarios(seed):
    rng = np.random.default_rng(seed)
    loss = np.round(3 * rng.standard_t(3, 20), seed % 3) * 10.0 ** rng.integers(-4, 5)
    prior, level = rng.dirichlet(np.ones(20)), rng.choice([0.5, 0.8, 0.95])
    other = loss / loss.std() + rng.normal(size=20)
    problem = mx.Problem(prior, ratio_bounds=(0.2, 4) if seed % 5 == 0 else None)
    problem = problem.subject_to(m=mx.mean(other) == prior @ other + 0.1)
    target = rng.uniform(np.median(loss), loss.max())
    bounds = [(target, target), (-np.inf, target), (target, np.inf)][rng.integers(3)]

    def stated(statistic):
        view = statistic.between(*bounds)
        return view.soft(mx.Norm(1), 0.3 / loss.std()) if seed % 4 == 1 else view

    def cost(**views):
        with contextlib.suppress(mx.InfeasibleError):
            return problem.subject_to(**views).solve().objective
        return np.inf

    best = min(
        cost(
            tail=stated(mx.mean(c + np.maximum(loss - c, 0) / (1 - level))),
            below=mx.probability(loss < c) <= level,
            up_to=mx.probability(loss <= c) >= level,
        )
        for c in np.unique(loss)
    )
    assert cost(tail=stated(mx.cvar(loss, level))) == pytest.approx(best, abs=1e-7)


def test_a_cvar_that_the_prior_meets_changes_nothing(loss):
    solution = mx.Problem().subject_to(tail=mx.cvar(loss) <= 0.1).solve()
    assert solution.weights == pytest.approx(np.full(loss.size, 1 / loss.size))


@pytest.mark.parametrize("target", [-1, 1])
def test_a_cvar_beyond_the_scenarios_gives_their_range(loss, target):
    with pytest.raises(mx.InfeasibleError) as caught:
        mx.Problem().subject_to(tail=mx.cvar(loss) == target).solve()
    assert caught.value.constraints == ("tail",)
    assert caught.value.attainable == pytest.approx((loss.min(), loss.max()))


def test_a_cvar_below_the_mean_names_both_views(loss):
    problem = mx.Problem().subject_to(m=mx.mean(loss) == 0.02, tail=mx.cvar(loss) <= 0.01)
    with pytest.raises(mx.InfeasibleError) as caught:
        problem.solve()
    assert set(caught.value.constraints) == {"m", "tail"}


@pytest.mark.parametrize("level", [0, 1, 95, [0.9, 0.95]])
@pytest.mark.parametrize("statistic", [mx.cvar, mx.quantile])
def test_levels_must_be_one_probability(statistic, level):
    with pytest.raises(ValueError, match="level must be"):
        statistic([1, 2, 3], level)


def test_the_reversed_problem_takes_a_stated_var():
    loss = np.arange(6.0)
    solution = mx.ReverseProblem().subject_to(tail=mx.cvar(loss, 0.5, var=3) == 4.5).solve()
    assert shortfall(solution, loss, 0.5) == pytest.approx(4.5)


@pytest.mark.parametrize("seed", range(10))
def test_a_quantile_between_outcomes_is_reported_as_the_one_below(seed):
    loss = np.random.default_rng(seed).normal(size=500)
    for target in (1.2, 2.0):
        solution = mx.Problem().subject_to(q=mx.quantile(loss, 0.95) == target).solve()
        assert solution.quantile(loss, 0.95) == loss[loss < target].max()


@pytest.mark.parametrize(
    "problem",
    [
        mx.Problem([1, 1, 0, 1]),
        mx.Problem(weight_bounds=(0, [1, 1, 0, 1])),
        mx.Problem().subject_to(none=mx.probability([0, 0, 1, 0]) == 0),
    ],
)
@pytest.mark.parametrize("bounds", [(2, 5), (5, 8)])
def test_a_quantile_range_without_a_possible_scenario_is_infeasible(problem, bounds):
    with pytest.raises(mx.InfeasibleError) as caught:
        problem.subject_to(q=mx.quantile([0, 1, 6, 10], 0.95).between(*bounds)).solve()
    assert "q" in caught.value.constraints


def test_a_quantile_whose_probability_is_exactly_the_level():
    x = np.arange(100.0)
    problem = mx.Problem().subject_to(p=mx.probability(x > 60) == 0.05)
    capped = problem.subject_to(q=mx.quantile(x, 0.95) <= 60).solve()
    assert capped.weights == pytest.approx(np.where(x > 60, 0.05 / 39, 0.95 / 61))
    with pytest.raises(mx.InfeasibleError):
        problem.subject_to(q=mx.quantile(x, 0.95) >= 61).solve()
