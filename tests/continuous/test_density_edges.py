"""Targets that empty part of the support, and targets that only escaping mass could meet."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.integrate import quad

import maxent_cvx as mx

X = mx.mean(np.positive)
STOCK = stats.lognorm(0.2, scale=100 * np.exp(-0.02))


def calls(*strikes):
    return mx.mean(lambda x: np.maximum(x[:, None] - strikes, 0))


def black_scholes(strikes, volatility):
    d = np.log(100 / np.array(strikes)) / volatility + volatility / 2
    return 100 * stats.norm.cdf(d) - strikes * stats.norm.cdf(d - volatility)


@pytest.mark.parametrize("support", [(0, 7), (0, None)])
@pytest.mark.parametrize("power", [1, 2])
def test_a_worthless_option_ends_the_support(support, power):
    payoff = mx.mean(lambda x: np.maximum(x - 2.5, 0) ** power)
    density = mx.ContinuousProblem(support).subject_to(call=payoff <= 0).solve()
    assert density.status == "boundary"
    assert density.pdf([1, 2.5001]) == pytest.approx([0.4, 0], rel=1e-8, abs=0)
    assert "'call' can be met only with zero density" in density.summary()


@pytest.mark.parametrize("strike", [1, 15])
def test_a_worthless_option_truncates_the_prior(strike):
    density = mx.ContinuousProblem(prior=stats.norm()).subject_to(calls(strike) == 0).solve()
    share = stats.norm.cdf(strike)
    assert density.status == "boundary"
    assert density.pdf([0, strike + 1]) == pytest.approx(
        [stats.norm.pdf(0) / share, 0], abs=0, rel=1e-8
    )
    assert density.relative_entropy == pytest.approx(-np.log(share), abs=1e-9)


@pytest.mark.parametrize("dimensions", [1, 2])
def test_three_prices_in_a_line_leave_nothing_between_the_strikes(dimensions):
    prices = mx.mean(lambda *x: np.maximum(x[0][:, None] - [1, 2, 3], 0)) == [1.1, 0.6, 0.1]
    problem = mx.ContinuousProblem([(0, 4), (0, 1)][:dimensions]).subject_to(prices)
    # Half of the mass lies past 3, in a truncated exponential whose mean is 3.2.
    rate = optimize.brentq(lambda r: 1 / r - 1 / np.expm1(r) - 0.2, 1, 10)
    tail = stats.truncexpon(rate, 3, 1 / rate).pdf([3.1, 3.9]) / 2
    found = problem.solve().pdf([0.5, 1.01, 2.99, 3.1, 3.9], *[0.5] * (dimensions - 1))
    assert found == pytest.approx([0.5, 0, 0, *tail], rel=1e-7, abs=0)


def test_prices_in_a_line_on_an_unbounded_support():
    problem = mx.ContinuousProblem((0, None))
    density = problem.subject_to(X == 100, calls(90, 100, 110) == [14.3, 10.2, 6.1]).solve()
    assert density.status == "boundary"
    assert density.pdf([91, 109, 120]) == pytest.approx(
        [0, 0, 0.41 * stats.expon(110, 6.1 / 0.41).pdf(120)], rel=1e-7, abs=0
    )


def test_a_face_with_a_slanted_edge():
    payoff = mx.mean(lambda x, y: np.maximum(x + y - 1, 0))
    density = mx.ContinuousProblem([(0, 1)] * 2).subject_to(payoff == 0).solve()
    assert density.pdf([0.2, 0.8], [0.2, 0.8]) == pytest.approx([2, 0], rel=1e-8, abs=0)


def test_a_narrow_event_undoes_a_face_of_the_nodes():
    balance = mx.mean(lambda x: 1.0 * (x > 1) - ((x > 0.5) & (x < 0.5001)))
    density = mx.ContinuousProblem((0, 2)).subject_to(balance == 0).solve()
    assert density.status == "optimal"
    assert density.y == pytest.approx([np.log(1e4) / 2])


def test_a_feature_that_underflows_empties_nothing():
    problem = mx.ContinuousProblem(prior=stats.norm()).subject_to(mx.mean(np.exp) == 0)
    with pytest.raises(mx.ConvergenceError, match="edge"):
        problem.solve()


def test_a_face_that_leaves_only_a_point_mass():
    with pytest.raises(mx.InfeasibleError, match="point masses"):
        mx.ContinuousProblem((0, 4)).subject_to(X == 2, calls(2) == 0).solve()


@pytest.mark.parametrize(
    ("prior", "mean", "prices"),
    [
        (STOCK, 100, calls(100) == 8),
        (STOCK, 100, calls(80, 100, 120) == black_scholes([80, 100, 120], 0.3)),
        (STOCK, 100, calls(100).between(9, 10)),
        (STOCK, 100, (calls(100) == 10).soft(mx.Squared(), 1)),
        (stats.pareto(3), 1.6, calls(2) == 0.3),
        (stats.t(4), 0, calls(0) == 0.8),
    ],
)
def test_features_that_outgrow_a_heavy_prior_together(prior, mean, prices):
    problem = mx.ContinuousProblem(prior=prior).subject_to(forward=X == mean, prices=prices)
    with pytest.raises(mx.NoMinimiserError, match="outgrows") as caught:
        problem.solve()
    assert caught.value.constraints == ("forward", "prices")


@pytest.mark.parametrize("y", [(0, 0), (-0.05, 0.05), (-0.05, 0.06)])
def test_planted_multipliers_at_the_edge_of_integrability(y):
    def moment(f):
        def weighted(x):
            return f(x) * STOCK.pdf(x) * np.exp(-y[0] * x - y[1] * max(x - 100, 0))

        return sum(quad(weighted, *ends, epsrel=1e-13)[0] for ends in ((0, 100), (100, 2000)))

    mass, mean, price = map(moment, (lambda x: 1, lambda x: x, lambda x: max(x - 100, 0)))
    problem = mx.ContinuousProblem(prior=STOCK)
    density = problem.subject_to(X == mean / mass, calls(100) == price / mass).solve()
    assert density.y == pytest.approx(y, abs=1e-8)
    assert density.pdf(1e30) == 0


def test_mass_is_not_piled_where_the_prior_underflows():
    problem = mx.ContinuousProblem((0, None), STOCK.pdf)
    with pytest.raises(mx.ConvergenceError, match="log_prior"):
        problem.subject_to(X == 100, calls(90, 110) == black_scholes([90, 110], 0.25)).solve()


@pytest.mark.parametrize(("value", "words"), [(np.inf, "infinite"), (np.nan, "NaN")])
def test_a_gap_in_a_feature_is_not_dropped(value, words):
    gappy = mx.mean(lambda x: np.where(abs(x - 0.51) < 0.002, value, x))
    with pytest.raises(ValueError, match=f"'m' is {words}"):
        mx.ContinuousProblem((0, 1)).subject_to(m=gappy == 0.3).solve()


def test_a_tolerance_that_falls_short_is_infeasible():
    moments = mx.mean(lambda x: [x, x * x]) == [0.5, 0.2]
    problem = mx.ContinuousProblem((0, 1))
    # The nearest moments, those of a point mass, are 0.036 away.
    with pytest.raises(mx.InfeasibleError, match="tolerance"):
        problem.subject_to(moments.within(mx.Squared(), 0.03**2 / 2)).solve()
    density = problem.subject_to(m=moments.within(mx.Norm(2), 0.04)).solve()
    assert np.linalg.norm(density.residuals["m"]) == pytest.approx(0.04)
