"""Views give the optimum under any divergence between distributions, and refuse other weights."""

import cvxpy as cp
import numpy as np
import pytest

import maxent_cvx as mx

RNG = np.random.default_rng(0)
LOSS, PRIOR, LEVEL = np.sort(RNG.normal(size=12)), RNG.dirichlet(np.full(12, 5)), 0.75
MEAN = PRIOR @ LOSS
SPREAD = np.sqrt(PRIOR @ (LOSS - MEAN) ** 2)
CVAR = min(c + PRIOR @ np.maximum(LOSS - c, 0) / (1 - LEVEL) for c in LOSS)

DIVERGENCES = pytest.mark.parametrize(
    ("divergence", "formula"),
    [
        (mx.ChiSquared(), lambda w: cp.sum_squares((w - PRIOR) / np.sqrt(PRIOR)) / 2),
        (mx.CressieRead(-0.5), lambda w: 4 * (1 - np.sqrt(PRIOR) @ cp.sqrt(w))),
    ],
    ids=["chi-squared", "Hellinger"],
)


def assert_best(divergence, formula, view, alternatives):
    """The view's solution is the best of these convex models, each a function of w."""
    found = []
    for constraints in alternatives:
        w = cp.Variable(LOSS.size, nonneg=True)
        model = cp.Problem(cp.Minimize(formula(w)), [cp.sum(w) == 1, *constraints(w)])
        found.append((model.solve("CLARABEL"), w.value))
    value, weights = min(found, key=lambda pair: pair[0])
    solution = mx.Problem(PRIOR, divergence=divergence).subject_to(view=view).solve()
    assert value > 1e-3
    assert solution.objective == pytest.approx(value, abs=1e-7)
    assert solution.weights == pytest.approx(weights, abs=1e-4)


@DIVERGENCES
@pytest.mark.parametrize("factor", [0.5, 1.3])
def test_a_volatility_holds_the_mean(divergence, formula, factor):
    def constraints(w):
        return [LOSS @ w == MEAN, (LOSS - MEAN) ** 2 @ w == (factor * SPREAD) ** 2]

    assert_best(divergence, formula, mx.volatility(LOSS) == factor * SPREAD, [constraints])


@DIVERGENCES
@pytest.mark.parametrize("change", [-0.8, -0.3, 0.2])
def test_a_cvar_takes_the_best_of_all_vars(divergence, formula, change):
    target = CVAR + change * SPREAD

    def with_var(c):
        return lambda w: [
            c + np.maximum(LOSS - c, 0) @ w / (1 - LEVEL) == target,
            (c > LOSS) @ w <= LEVEL,
            (c >= LOSS) @ w >= LEVEL,
        ]

    # A VaR is never above its CVaR.
    models = map(with_var, LOSS[target >= LOSS])
    assert_best(divergence, formula, mx.cvar(LOSS, LEVEL) == target, models)


@DIVERGENCES
def test_a_bound_on_a_quantile_takes_the_best_scenario_within_it(divergence, formula):
    def at(c):
        return lambda w: [(c > LOSS) @ w <= LEVEL, (c >= LOSS) @ w >= LEVEL]

    quantile = mx.quantile(LOSS, LEVEL)
    assert_best(divergence, formula, quantile <= LOSS[4:6].mean(), map(at, LOSS[:5]))
    assert_best(divergence, formula, quantile >= LOSS[10:].mean(), map(at, LOSS[11:]))


@pytest.mark.parametrize(
    "statistic", [mx.volatility(LOSS), mx.cvar(LOSS, LEVEL), mx.quantile(LOSS, LEVEL)]
)
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"mass": "free"}, "have a free mass"),
        ({"divergence": mx.ChiSquared(signed=True)}, "may be negative"),
    ],
)
def test_views_need_a_distribution(statistic, settings, words):
    with pytest.raises(ValueError, match=f"'view' is a view on a distribution.*{words}"):
        mx.Problem(PRIOR, **settings).subject_to(view=statistic <= 0.5)
