"""Standard errors after raking, against textbook formulas, derivatives and the jackknife."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import maxent_cvx as mx

SHARES = {"sex": {"f": 0.55, "m": 0.45}, "band": {0: 0.3, 1: 0.3, 2: 0.4}}


def survey(n, seed=0):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(
        {
            "sex": rng.choice(["f", "m"], n),
            "band": rng.integers(3, size=n),
            "x": rng.normal(10, 2, n),
            "base": rng.uniform(5, 15, n),
            "stratum": np.arange(n) % 2,
            "school": rng.integers(20, size=n),
        }
    )
    return df.assign(y=df["x"] + 3 * df["band"] + df["school"] / 9 + rng.normal(size=n))


def test_a_stratified_sample_raked_to_its_strata_has_the_textbook_variance():
    df, sizes = survey(60), pd.Series({0: 100, 1: 400})
    fit = mx.rake(df, {"stratum": sizes})
    groups = df.groupby("stratum")["y"]
    se = np.sqrt((sizes**2 * (1 - 30 / sizes) * groups.var() / 30).sum())
    for fpc in (df["stratum"].map(sizes), 30 / df["stratum"].map(sizes)):
        total = fit.total("y", strata="stratum", fpc=fpc)
        assert (total.value, total.se) == pytest.approx((sizes @ groups.mean(), se))
        assert fit.mean("y", strata="stratum", fpc=fpc).se == pytest.approx(se / 500)
        assert total.degrees_of_freedom == 58


def test_clusters_use_the_residuals_of_a_regression_on_the_targets():
    df = survey(400)
    fit = mx.rake(df, SHARES, means={"x": 10.2}, base_weights="base", population=5000)
    columns = pd.get_dummies(df[["band", "sex", "x"]], columns=["band", "sex"], dtype=float)
    residuals = sm.WLS(df["y"], columns.drop(columns="sex_f"), df["base"]).fit().resid
    # The same label in another stratum is another cluster.
    sums = (fit.weights * residuals).groupby([df["stratum"], df["school"]]).sum()
    se = np.sqrt((1 - 20 / 250) * 20 * sums.groupby("stratum").var().sum())
    assert fit.total("y", "stratum", "school", 250).se == pytest.approx(se)
    assert fit.total("x").se < 1e-8 * fit.total("x").value


# Targets that the base weights meet already, or nearly so, make the linearisation exact.
def own_shares(df, *keys):
    sums = df.groupby(list(keys))["base"].sum()
    return sums / (sums.groupby(keys[0]).sum() if len(keys) > 1 else sums.sum())


@pytest.mark.parametrize("estimate", ["total", "mean", "subgroup"])
@pytest.mark.parametrize(
    "case",
    ["known", "estimated", "total", "by", "by known", "by margin", "ridge", "slack", "two steps"],
)
def test_the_standard_error_is_that_of_the_derivative_in_the_base_weights(case, estimate):
    df = survey(24)
    size, shares = df["base"].sum(), {"band": own_shares(df, "band")}
    by_sex = {"band": own_shares(df, "sex", "band")}
    total = {"x": df["base"] @ df["x"]}
    settings = {
        "known": {"margins": shares, "population": size},
        "estimated": {"margins": shares, "means": {"x": total["x"] / size}},
        "total": {"margins": shares, "totals": total},
        "by": {"margins": by_sex, "by": "sex", "totals": total, "overall": ["x"]},
        "by known": {"margins": by_sex, "by": "sex", "population": size},
        "by margin": {"margins": by_sex | {"sex": own_shares(df, "sex")}, "by": "sex"},
        "ridge": {
            "margins": shares,
            "means": {"x": total["x"] / size},
            "soft": {"band": (mx.Squared(np.eye(3) + 0.3), 4), "x": (mx.Huber(1), 2)},
        },
        "slack": {"margins": shares, "within": {"band": 0.1}, "population": size},
        "two steps": {
            "means": {"x": total["x"] / size},
            "base_weights": mx.rake(df, shares, base_weights="base", population=size),
        },
    }[case]
    fit = mx.rake(df, **{"base_weights": "base"} | settings)

    inside = (df["x"] > 9.5) | (estimate != "subgroup")
    found = (fit.total if estimate == "total" else fit.mean)("y", where=inside)

    def value(base):
        w = fit.recalibrate(base).weights
        return w @ (df["y"] * inside) / (1 if estimate == "total" else w @ inside)

    slopes = [(value(df["base"] * (1 + 1e-4 * row)) - found.value) / 1e-4 for row in np.eye(24)]
    assert found.se == pytest.approx(np.sqrt(24 * np.var(slopes, ddof=1)), rel=1e-3)


def test_recalibrated_replicates_meet_the_targets_and_agree_with_the_linearisation():
    df = survey(2000).set_axis(np.arange(2000)[::-1])
    settings = {"margins": SHARES, "population": 20_000, "ratio_bounds": (0.75, 1.4)}
    fit = mx.rake(df, base_weights="base", **settings)
    jackknife = pd.DataFrame(
        {f"r{i}": df["base"] * (df["school"] != i) * 20 / 19 for i in range(20)}
    )
    raked = fit.replicate_weights(jackknife)
    assert raked.index.equals(df.index)
    assert_allclose(raked[df["sex"] == "f"].sum(), 11_000)
    cold = mx.rake(df, base_weights=jackknife["r3"], **settings)
    assert_allclose(raked["r3"], cold.weights, rtol=1e-7)
    assert fit.recalibrate(jackknife["r3"]).solution.iterations < cold.solution.iterations
    total = fit.total("y", cluster="school")
    spread = np.sqrt(19 / 20 * ((df["y"] @ raked - total.value) ** 2).sum())
    assert total.se == pytest.approx(spread, rel=0.05)


def test_replicates_may_be_names_or_an_array_and_a_failure_names_its_replicate():
    df = pl.DataFrame({"g": list("aab"), "r1": [0, 1, 1], "r2": [1, 3, 1], "r3": [1, 1, 0]})
    fit = mx.rake(df, {"g": {"a": 8, "b": 2}})
    for replicates in (["r1", "r2"], df["r1", "r2"], df["r1", "r2"].to_numpy()):
        assert_allclose(fit.replicate_weights(replicates), [[0, 2], [8, 6], [2, 2]])
    with pytest.raises(ValueError, match=r"Replicate 'r3'.*'b', but no rows"):
        fit.replicate_weights(["r1", "r3"])
    with pytest.raises(ValueError, match="3 rows and a column for each"):
        fit.replicate_weights(np.ones((2, 3)))


def test_replicates_that_may_be_factors_need_to_say_so():
    df = survey(60).assign(base=lambda df: df["base"] / 10)
    fit = mx.rake(df, SHARES, base_weights="base")
    factors = np.random.default_rng(0).exponential(size=(60, 3))
    whole = factors * df[["base"]].to_numpy()
    expected = np.transpose([mx.rake(df, SHARES, base_weights=w).weights for w in whole.T])
    assert_allclose(fit.replicate_weights(factors, factors=True), expected, rtol=1e-7)
    assert_allclose(fit.replicate_weights(whole, factors=False), expected, rtol=1e-7)
    assert_allclose(fit.replicate_weights(50 * whole), 50 * expected, rtol=1e-7)
    for unclear in (factors, whole, factors > 0.7):
        with pytest.raises(ValueError, match="factors=True"):
            fit.replicate_weights(unclear)


def test_factors_need_no_word_when_equal_base_weights_make_no_difference():
    data, margins = {"g": list("aab"), "pw": [20] * 3}, {"g": {"a": 0.8, "b": 0.2}}
    factors = [[0, 1], [2, 3], [1, 1]]
    known = mx.rake(data, margins, base_weights="pw", population=10)
    assert_allclose(known.replicate_weights(factors), [[0, 2], [8, 6], [2, 2]])
    with pytest.raises(ValueError, match="factors=True"):
        mx.rake(data, margins, base_weights="pw").replicate_weights(factors)


def test_replicates_of_a_second_raking_repeat_the_first():
    df, factors = survey(60), np.random.default_rng(0).exponential(size=(60, 1))

    def twice(base):
        return mx.rake(df, means={"x": 10.4}, base_weights=mx.rake(df, SHARES, base_weights=base))

    found = twice("base").replicate_weights(factors, factors=True)
    assert_allclose(found.iloc[:, 0], twice(df["base"] * factors[:, 0]).weights, rtol=1e-7)


def test_clusters_taken_with_certainty_are_strata_for_the_next_stage():
    df = survey(60).assign(base=10)
    fit = mx.rake(df, SHARES, base_weights="base")
    nested, flat = fit.mean("y", cluster="stratum", fpc=[2, 300]), fit.mean("y", "stratum", fpc=300)
    assert (nested.se, nested.degrees_of_freedom) == pytest.approx((flat.se, 58))


@pytest.mark.parametrize(
    ("weighting", "witness"),
    [
        ({"base_weights": [10] * 60}, "base"),
        ({"population": 600}, "raked"),
        ({"base_weights": [0.1] * 60, "population": 600}, "raked"),
    ],
)
@pytest.mark.parametrize("design", [{"cluster": "stratum", "fpc": 2}, {"fpc": 60}])
def test_weights_that_show_a_missing_stage_are_refused(weighting, witness, design):
    with pytest.raises(ValueError, match=f"The {witness} weights are 10 times"):
        mx.rake(survey(60), SHARES, **weighting).mean("y", **design)


def test_a_short_list_of_labels_is_not_a_list_of_stages():
    fit = mx.rake({"a": [1, 2, 4, 8], "b": list("uvuv")}, {"b": {"u": 2, "v": 2}})
    assert fit.mean("a", cluster=list("aabb")).se == fit.mean("a", cluster=[0, 0, 1, 1]).se


def test_the_mean_of_one_cluster_has_no_standard_error():
    df = survey(100)
    found = mx.rake(df, SHARES).mean("y", cluster="school", where=df["school"] == 3)
    assert np.isnan([found.se, *found.interval()]).all()
    assert "one sampling unit" in found.summary()


def test_an_interval_reaches_to_the_estimate_that_meets_a_relaxed_target():
    data = {"g": list("aabb"), "y": [9, 11, -1, 1]}
    found = mx.rake(data, {"g": {"a": 0.9, "b": 0.1}}, within={"g": 0.2}).mean("y")
    assert (found.value, found.shift) == pytest.approx((7, 2))
    low, high = found.interval()
    assert high - 9 == pytest.approx(7 - low)


def test_a_subgroup_may_leave_out_missing_outcomes():
    df = survey(40).assign(z=lambda df: df["y"].where(df["band"] > 0))
    fit = mx.rake(df, SHARES)
    with pytest.raises(ValueError, match=r"'z' has \d+ missing"):
        fit.mean("z")
    kept = df["z"].notna()
    assert fit.mean("z", where=kept).value == pytest.approx(
        np.average(df["y"][kept], weights=fit.weights[kept])
    )


@pytest.mark.parametrize(
    ("design", "words"),
    [
        ({"fpc": "base"}, "'base' varies within the sample"),
        ({"fpc": 10}, "10 in the sample, where 40 units were sampled"),
        ({"fpc": [-0.5] * 40}, "-0.5 in the sample"),
        ({"strata": [0] * 39 + [7]}, "only one sampling unit in stratum 7"),
        ({"cluster": [1] * 39 + [None]}, "cluster has 1 missing"),
        ({"cluster": "band", "fpc": [9, 5]}, "5 in cluster 0, 1, 2, at stage 2"),
        ({"cluster": "band", "fpc": [9, "base"]}, "'base' varies within cluster 0"),
        ({"cluster": [[0] * 39 + [1]], "fpc": [9, 50]}, "one sampling unit in cluster 1, at stage"),
        ({"cluster": "band", "fpc": [9, 50, 50]}, "lists 3 stages, but cluster lists 1"),
        ({"where": "band"}, "true or false"),
        ({"where": [False] * 40}, "no row"),
    ],
)
def test_malformed_designs(design, words):
    with pytest.raises(ValueError, match=words):
        mx.rake(survey(40), SHARES).mean("y", **design)
