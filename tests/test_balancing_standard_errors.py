"""The sandwich standard error is the estimator's derivative, and its intervals cover."""

import numpy as np
import pytest
import statsmodels.api as sm

import maxent_cvx as mx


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


@pytest.mark.parametrize(("estimand", "truth"), [("ATT", 1.5), ("ATC", 0.5), ("ATE", 1.0)])
def test_intervals_cover_the_true_effect(estimand, truth):
    rng, draws = np.random.default_rng(0), 400
    found = [effect(sample(rng, 600), estimand) for _ in range(draws)]
    covered = np.mean([low < truth < high for low, high in (one.interval() for one in found)])
    assert covered == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / draws))
    spread = np.std([one.value for one in found])
    assert np.mean([one.se for one in found]) == pytest.approx(spread, rel=0.1)


@pytest.mark.parametrize("estimand", ["ATT", "ATC", "ATE"])
@pytest.mark.parametrize(("tolerance", "accuracy"), [(None, 1e-4), (0.05, 0.03)])
def test_it_equals_the_infinitesimal_jackknife(estimand, tolerance, accuracy):
    # The sandwich takes a tolerance as fixed, though it is a share of an estimated deviation.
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
