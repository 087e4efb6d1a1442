"""The sandwich standard error is the estimator's derivative, and its intervals cover."""

import numpy as np
import pytest
import statsmodels.api as sm

import maxent_cvx as mx
from maxent_cvx.balance.regression import Regression
from maxent_cvx.balance.sandwich import _without_each_cluster

DRAWS = 400
NOMINAL = pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / DRAWS))


def sample(rng, n):
    """Half of the population is treated, with x1 centred at 0.25 there and -0.25 elsewhere."""
    treat = rng.random(n) < 0.5
    x1, x2 = rng.normal(0.5 * treat - 0.25), rng.choice(["a", "b", "c"], n)
    noise = rng.normal(size=n) * (1 + 0.5 * np.abs(x1))
    y = 3 * x1 + 0.5 * x1**2 + 2 * (x2 == "a") + treat * (1 + 2 * x1) + noise
    return {"treat": treat, "x1": x1, "x2": x2, "y": y}


def effect(data, estimand, cluster=None, small_sample=True, **settings):
    fit = mx.entropy_balance(data, "treat", ["x1", "x2"], estimand, **settings)
    return fit.effect("y", cluster=cluster, small_sample=small_sample)


def coverage(effects, truth):
    return np.mean([low < truth < high for low, high in (one.interval() for one in effects)])


@pytest.mark.parametrize("tolerance", [None, 0.1])
@pytest.mark.parametrize(("estimand", "truth"), [("ATT", 1.5), ("ATC", 0.5), ("ATE", 1.0)])
def test_intervals_cover_the_true_effect(estimand, truth, tolerance):
    rng = np.random.default_rng(0)
    found = [effect(sample(rng, 600), estimand, tolerance=tolerance) for _ in range(DRAWS)]
    assert coverage(found, truth) == NOMINAL
    spread = np.std([one.value for one in found])
    assert np.mean([one.se for one in found]) == pytest.approx(spread, rel=0.1)


@pytest.mark.parametrize("estimand", ["ATT", "ATC", "ATE"])
@pytest.mark.parametrize(("tolerance", "accuracy"), [(None, 1e-4), (0.05, 0.03)])
def test_it_equals_the_infinitesimal_jackknife(estimand, tolerance, accuracy):
    # With a tolerance, the sandwich leaves out how the weights move the regression's slopes.
    rng, n, step = np.random.default_rng(1), 60, 1e-5
    data, base = sample(rng, n), rng.uniform(1, 3, n)
    settings = {"tolerance": tolerance, "tol": 1e-12, "small_sample": False}
    centre = effect(data, estimand, base_weights=base, **settings)
    slopes = [
        (effect(data, estimand, base_weights=base * (1 + nudge), **settings).value - centre.value)
        for nudge in step * np.eye(n)
    ]
    assert centre.se == pytest.approx(np.linalg.norm(slopes) / step, rel=accuracy)


def test_clustered_copies_of_rows_add_no_precision():
    data, n = sample(np.random.default_rng(2), 200), 200
    tripled = {name: np.tile(values, 3) for name, values in data.items()}
    clustered = effect(tripled, "ATT", cluster=np.tile(np.arange(n), 3), small_sample=False)
    single = effect(data, "ATT", small_sample=False)
    assert clustered.se == pytest.approx(single.se * np.sqrt(n / (n - 1)))
    assert clustered.degrees_of_freedom == n - 1
    with pytest.raises(ValueError, match="two clusters"):
        effect(data, "ATT", cluster=np.zeros(n))


def test_the_small_sample_correction_is_hc3():
    data = sample(np.random.default_rng(4), 60)
    fit = mx.entropy_balance(data, "treat", ["x1"])
    controls, n = ~data["treat"], data["treat"].sum()
    X = sm.add_constant(data["x1"] - data["x1"][~controls].mean())
    # The weighted mean of the controls is this regression's intercept.
    model = sm.WLS(data["y"][controls], X[controls], fit.weights[controls]).fit(cov_type="HC3")
    y = data["y"][~controls]
    treated = (y - y.mean()) / (n - 1) - model.params[1] * X[~controls, 1] / n
    assert fit.effect("y").se == pytest.approx(np.sqrt(model.bse[0] ** 2 + treated @ treated))


def test_one_treated_row_gives_an_effect_but_no_standard_error():
    data = {"treat": [1, 0, 0, 0], "x": [1, 0, 1, 2], "y": [9, 1, 2, 6]}
    found = mx.entropy_balance(data, "treat", ["x"]).effect("y")
    assert found.value == pytest.approx(6)
    assert np.isnan(found.se)
    assert "100% of the treated weight" in found.summary()


def test_a_missing_outcome_is_refused():
    data = sample(np.random.default_rng(3), 100)
    data["y"][7] = np.nan
    with pytest.raises(ValueError, match="Outcome 'y' has 1 missing"):
        effect(data, "ATT")


def test_the_remaining_imbalance_is_removed_by_weighted_regression():
    data = sample(np.random.default_rng(5), 300)
    fit = mx.entropy_balance(data, "treat", ["x1"], "ATE", tolerance=0.2)
    X = sm.add_constant(data["x1"] - data["x1"].mean())
    control, treated = (
        sm.WLS(data["y"][rows], X[rows], fit.weights[rows]).fit().params[0]
        for rows in (~data["treat"], data["treat"])
    )
    assert fit.effect("y").value == pytest.approx(treated - control)


def test_an_imbalance_that_no_row_can_show_leaves_no_standard_error():
    data = sample(np.random.default_rng(6), 300)
    data["x2"][data["treat"].argmax()] = "d"
    found = effect(data, "ATT", tolerance=0.2)
    assert np.isnan(found.se)
    assert "x2=d" in found.summary()


def test_the_clustered_correction_leaves_out_each_cluster():
    rng, clusters = np.random.default_rng(7), np.repeat(np.arange(8), [9, 2, 5, 5, 1, 8, 1, 1])
    treat, x, y = clusters > 5, rng.normal(size=32), rng.normal(size=32)
    # The treated rows are alike, so all of the variance is the controls'.
    x[treat], y[treat] = 0.0, 0.0
    fit = mx.entropy_balance({"treat": treat, "x": x}, "treat", ["x"], tolerance=0.1)

    def intercept(rows):
        return sm.WLS(y[rows], sm.add_constant(x[rows]), fit.weights[rows]).fit().params[0]

    moves = [intercept(~treat & (clusters != c)) - intercept(~treat) for c in range(6)]
    expected = np.linalg.norm(moves) * np.sqrt(8 / 7)
    assert fit.effect(y, cluster=clusters).se == pytest.approx(expected)


def four_treated_clusters(rng):
    cluster = np.repeat(np.arange(40), 10)
    noise = rng.normal(size=40)[cluster] + rng.normal(size=400)
    return cluster < 4, rng.normal(size=400), noise, cluster


def five_treated_rows(rng):
    return np.arange(200) < 5, rng.normal(size=200), rng.normal(size=200), None


def one_control_at_a_common_level(rng):
    rows = np.arange(400)
    return rows < 200, (rows < 80) | (rows == 200), rng.normal(size=400), None


@pytest.mark.parametrize(
    "design", [four_treated_clusters, five_treated_rows, one_control_at_a_common_level]
)
def test_intervals_cover_when_few_rows_carry_the_weight(design):
    rng, found = np.random.default_rng(0), []
    for _ in range(DRAWS):
        treat, x, noise, cluster = design(rng)
        fit = mx.entropy_balance({"treat": treat, "x": x}, "treat", ["x"])
        found.append(fit.effect(x + 2 * treat + noise, cluster=cluster))
    assert coverage(found, 2) == NOMINAL


def test_one_treated_cluster_gives_no_standard_error():
    data = sample(np.random.default_rng(8), 100)
    assert np.isnan(effect(data, "ATT", cluster=np.where(data["treat"], -1, np.arange(100))).se)


def test_light_and_heavy_clusters_are_held_out_as_by_refitting():
    rng = np.random.default_rng(0)
    values, outcome = rng.normal(size=(2, 3000)), rng.normal(size=3000)
    weights, clusters = rng.dirichlet(np.full(3000, 5)), np.maximum(np.arange(3000) // 6, 50)
    fit = Regression.of(values, outcome, weights, np.ones(2, dtype=bool))
    held_out, _ = _without_each_cluster(fit, weights, clusters)
    design = np.column_stack([np.ones(3000), values.T])
    for cluster in range(50, 500, 25):
        own = clusters == cluster
        roots = np.sqrt(weights * ~own)
        slopes = np.linalg.lstsq(design * roots[:, None], outcome * roots)[0]
        assert held_out[own] == pytest.approx((outcome - design @ slopes)[own], abs=1e-11)


@pytest.mark.parametrize("n", [60, 300])
@pytest.mark.parametrize("seed", range(4))
def test_a_covariate_that_is_a_sum_of_others_but_for_rounding_adds_no_slope(seed, n):
    # The rounding lies near the rank threshold, so only some samples count it as a direction.
    rng = np.random.default_rng(seed)
    treat = rng.random(n) < 0.4
    a, b = rng.normal(np.outer([0.5, 0], treat))
    data = {"treat": treat, "a": a, "b": b, "y": a - 2 * b + treat + rng.normal(size=n)}
    exact, rounded = (
        mx.entropy_balance(data | {"c": c}, "treat", ["a", "b", "c"], tolerance=0.05).effect("y")
        for c in (a + b, (a + b).round(13))
    )
    assert np.isfinite(rounded.se)
    assert (rounded.value, rounded.se) == pytest.approx((exact.value, exact.se))
