"""Totals with no margin and no population leave the weights' sum free: R's `~0 + x`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import maxent_cvx as mx

N = 30
RNG = np.random.default_rng(0)
DF = pd.DataFrame(
    {
        "x": RNG.uniform(1, 5, N),
        "z": RNG.normal(1, 2, N),
        "g": list("abc") * (N // 3),
        "d": RNG.uniform(5, 15, N),
    }
).assign(y=lambda df: 20 + df["x"] - df["z"] + RNG.normal(size=N))
X, Z, Y, D = (DF[name].to_numpy() for name in "xzyd")
A, B, C = (DF["g"].to_numpy() == group for group in "abc")
SMALL = {"g": list("aabb"), "x": [1, 2, 3, 4], "z": [4, 1, 3, 2], "d": [1, 1, 1, 1]}

# The arguments of rake, and the columns and totals of the same calibration.
CASES = {
    "one total": ({"totals": {"x": 1200}}, [X], [1200]),
    "two totals": ({"totals": {"x": 700, "z": 300}}, [X, Z], [700, 300]),
    "total and mean": ({"totals": {"x": 1200}, "means": {"z": 1.5}}, [X, Z - 1.5], [1200, 0]),
    "by": ({"totals": {"x": {"a": 400, "b": 200}}, "by": "g"}, [X * A, X * B], [400, 200]),
    "by, with means": (
        {"totals": {"x": 1200}, "means": {"z": {"b": 1, "c": 1.5}}, "by": "g", "overall": ["x"]},
        [X, (Z - 1) * B, (Z - 1.5) * C],
        [1200, 0, 0],
    ),
}


def rake(data=DF, **arguments):
    return mx.rake(data, **{"base_weights": "d"} | arguments)


def newton(columns, totals, base=D):
    """Deville and Särndal's iteration for the weights base * exp(x'λ), with no intercept."""
    columns, multipliers = np.array(columns), np.zeros(len(totals))
    for _ in range(200):
        weights = base * np.exp(multipliers @ columns)
        step = np.linalg.solve(columns * weights @ columns.T, totals - columns @ weights)
        multipliers += step / max(1, np.abs(step @ columns).max())
    assert_allclose(columns @ weights, totals, atol=1e-9)
    return weights


def residuals(columns, values, base=D):
    design, root = np.transpose(columns), np.sqrt(base)
    return values - design @ np.linalg.lstsq(design * root[:, None], values * root)[0]


def standard_error(terms):
    return np.sqrt(N * np.var(terms, ddof=1))


@pytest.mark.parametrize("factor", [1e-3, 0.5, 3, 1e3])
def test_a_total_multiplies_each_weight_by_a_power_of_one_factor(factor):
    expected = np.array([5, 2 * factor, 3 * factor**2])
    fit = rake({"x": [0, 1, 2], "d": [5, 2, 3]}, totals={"x": expected @ [0, 1, 2]})
    assert_allclose(fit.weights, expected, rtol=1e-7)
    assert fit.population == pytest.approx(expected.sum())
    assert fit.design_effect == pytest.approx(3 * (expected @ expected) / expected.sum() ** 2)


@pytest.mark.parametrize("case", CASES)
def test_weights_and_standard_errors_are_those_of_a_model_with_no_intercept(case):
    arguments, columns, totals = CASES[case]
    fit, w = rake(**arguments), newton(columns, totals)
    assert_allclose(fit.weights, w, rtol=1e-7)
    assert fit.total("y").se == pytest.approx(standard_error(w * residuals(columns, Y)))
    deviations = (Y - w @ Y / w.sum()) / w.sum()
    assert fit.mean("y").se == pytest.approx(standard_error(w * residuals(columns, deviations)))


@pytest.mark.parametrize("case", CASES)
def test_replicates_have_sums_of_their_own(case):
    arguments, columns, totals = CASES[case]
    factors = (np.arange(N)[:, None] % 5 != np.arange(5)) * 5 / 4
    expected = [newton(columns, totals, D * column) for column in factors.T]
    assert_allclose(rake(**arguments).replicate_weights(factors, factors=True).T, expected, 1e-7)


@pytest.mark.parametrize(
    "arguments",
    [
        {"totals": {"x": 1000}, "population": D.sum()},
        {"totals": {"x": 1000}, "margins": {"g": {"a": 0.3, "b": 0.3, "c": 0.4}}},
        {"means": {"x": 3.5}},
    ],
)
def test_a_population_a_margin_or_means_alone_fix_the_sum(arguments):
    assert rake(**arguments).weights.sum() == pytest.approx(D.sum())


@pytest.mark.parametrize("origin", [0, 1e6])
def test_the_total_and_the_mean_of_one_column_imply_the_size(origin):
    fit = rake(DF.assign(x=X + origin), totals={"x": 500 * (origin + 3)}, means={"x": origin + 3})
    w = newton([np.ones(N), X], [500, 1500])
    assert_allclose(fit.weights, w, rtol=1e-7)
    assert fit.total("y").se == pytest.approx(standard_error(w * residuals([np.ones(N), X], Y)))


def test_a_column_far_from_zero_is_not_centred():
    year = 2020 + X
    planted = D * np.exp(year / 4000)
    assert_allclose(rake(DF.assign(x=year), totals={"x": planted @ year}).weights, planted, 1e-7)


def test_the_mean_of_a_constant_column_does_not_fix_the_sum():
    fit = rake(DF.assign(z=2.0), totals={"x": 1200}, means={"z": 2})
    assert_allclose(fit.weights, newton([X], [1200]), rtol=1e-7)


def test_bounds_are_on_the_weights_as_returned():
    ratios = np.clip(np.exp(0.1 * X), 1.2, 1.5)
    fit = rake(totals={"x": D * ratios @ X}, ratio_bounds=(1.2, 1.5))
    assert_allclose(fit.weights, D * ratios, rtol=1e-7)
    capped = np.minimum(D * np.exp(0.1 * X), 15)
    assert_allclose(rake(totals={"x": capped @ X}, weight_bounds=(0, 15)).weights, capped, 1e-7)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_sigma_caps_the_log_factor_for_each_standard_deviation_in_any_unit(unit):
    df, spread = DF.assign(d=D * unit), np.sqrt(np.cov(X, aweights=D, ddof=0))
    fit = rake(df, totals={"x": 5000 * unit}, soft={"x": 0.05})
    assert_allclose(fit.weights, unit * D * np.exp(0.05 * X / spread), rtol=1e-7)
    fit = rake(df, totals={"x": 1200 * unit}, within={"x": 50 * unit})
    assert_allclose(fit.weights, unit * newton([X], [1150]), rtol=1e-7)
    slope = (D * X) @ Y / ((D * X) @ X)
    assert fit.total("y").shift == pytest.approx(50 * unit * slope)


@pytest.mark.parametrize("case", ["ridge", "slack", "free last", "free first"])
def test_the_standard_error_is_that_of_the_derivative_in_the_base_weights(case):
    # Targets that the sample already meets make the linearisation exact.
    totals, means = {"x": D @ X}, {"z": D @ Z / D.sum()}
    arguments = {
        "ridge": {
            "totals": totals,
            "means": means,
            "soft": {"x": (mx.Squared(), 0.2), "z": (mx.Squared(), 2)},
        },
        "slack": {"totals": totals | {"z": D @ Z}, "within": {"z": 30}},
        "free last": {"totals": totals, "base_weights": rake(means=means, population=D.sum())},
        "free first": {"means": means, "base_weights": rake(totals=totals)},
    }[case]
    fit = rake(**arguments)
    slopes = [(fit.recalibrate(D * (1 + 1e-4 * row)).weights - D) @ Y / 1e-4 for row in np.eye(N)]
    assert fit.total("y").se == pytest.approx(standard_error(slopes), rel=1e-3)


def test_the_summary_says_that_the_sums_are_free_and_lists_no_group_sizes():
    fit = rake(SMALL, totals={"x": {"a": 10}}, means={"z": {"b": 2.5}}, by="g")
    assert_allclose(fit.weights, [2, 4, 1, 1])
    assert fit.summary()["after"] == pytest.approx([10, 2.5])
    assert "to a total of 8" in str(fit)
    assert "in each group, is left free. The base weights add up to 4." in str(fit)
    assert "keeps its share" not in str(fit)


def test_a_total_of_zero_may_empty_a_group():
    assert_allclose(rake(SMALL, totals={"x": {"a": 0, "b": 7}}, by="g").weights, [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"totals": {"x": -1}}, r"range is \[0, inf\]\. Change"),
        ({"totals": {"x": 30}, "ratio_bounds": (1.5, 2)}, r"range is \[15, 20\]\. Widen"),
        ({"totals": {"x": 10, "z": 50}}, r"clash: .* = 50\. Change"),
        ({"totals": {"x": 0}}, "only with weights of zero, which leaves no population"),
        ({"totals": {"x": 10}, "means": {"z": 5}}, r"5 for the mean of 'z'.*\[1, 4\]"),
        (
            {"totals": {"x": 10}, "means": {"z": 3.9}, "ratio_bounds": (0.5, 2)},
            r"clash: .*the mean of 'z' = 3.9",
        ),
        (
            {"totals": {"x": {"a": 3}}, "means": {"z": {"b": 3.5}}, "by": "g"},
            r"3.5 for the mean of 'z' in 'b'.*\[2, 3\]",
        ),
        (
            {"totals": {"x": {"a": 3}}, "means": {"x": {"b": 3.9}, "z": {"b": 2.9}}, "by": "g"},
            "only with weights of zero, which leaves the mean of 'x' in 'b'",
        ),
        (
            {"totals": {"x": {"b": 30}}, "by": "g", "ratio_bounds": (0.5, 2)},
            r"range is \[3.5, 14\]\. The group\(s\) of 'g' at fault: 'b'\.",
        ),
    ],
)
def test_impossible_targets_are_refused_without_reference_to_a_size(arguments, words):
    with pytest.raises(mx.InfeasibleError, match=words):
        rake(SMALL, **arguments)


def test_a_tolerance_on_a_mean_needs_a_size():
    with pytest.raises(ValueError, match="within= on the mean of 'z' needs the size"):
        rake(totals={"x": 1200}, means={"z": 1.5}, within={"z": 0.1})
