"""Raking meets targets of every kind, against closed forms and iterative proportional fitting."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import anes96

import maxent_cvx as mx

PAIRS = {"g": list("aabb"), "d": [1, 3, 1, 1]}
GRID = {"row": list("aabb"), "column": list("xyxy")}


def fitted(df, margins, base):
    """Iterative proportional fitting, to margins of counts held as Series."""
    weights = np.array(base, dtype=float)
    steps = [
        (m.to_numpy(), m.index.get_indexer(df.set_index(m.index.names).index)) for m in margins
    ]
    for wanted, level in steps * 150:
        weights *= (wanted / np.bincount(level, weights))[level]
    return pd.Series(weights, df.index)


def counts(df, key, weights):
    return pd.Series(weights, df.index).groupby([df[name] for name in np.atleast_1d(key)]).sum()


@pytest.fixture(scope="module")
def voters():
    """The 1996 American National Election Study, with made-up base and population weights."""
    data, rng = anes96.load_pandas().data, np.random.default_rng(1)
    return pd.DataFrame(
        {
            "vote": data["vote"].map({0: "Clinton", 1: "Dole"}),
            "school": data["educ"].clip(3, 6).astype(int),
            "old": data["age"] >= 50,
            "age": data["age"],
            "base": rng.uniform(50, 150, len(data)),
            "truth": rng.uniform(20, 100, len(data)) * (1 + data["TVnews"] / 4 + data["vote"]),
        }
    )


@pytest.mark.parametrize(
    "keys",
    [
        ["vote", "school", "old"],
        [("vote", "old"), "school"],
        [("vote", "old"), ("old", "school"), ("school", "vote"), "vote"],
    ],
)
def test_plain_crossed_and_overlapping_margins_match_proportional_fitting(voters, keys):
    margins = {key: counts(voters, key, voters["truth"]) for key in keys}
    fit = mx.rake(voters, margins, base_weights="base")
    assert_allclose(fit.weights, fitted(voters, margins.values(), voters["base"]), rtol=1e-7)
    assert len(fit.solution.weights) == 16
    assert_allclose(np.bincount(fit.cells, fit.weights) / fit.population, fit.solution.weights)


def test_many_levels_recover_planted_weights():
    rng, sizes = np.random.default_rng(2), (60, 50, 7)
    codes = [rng.integers(size, size=30_000) for size in sizes]
    planted = np.exp(sum(rng.normal(0, 0.4, n)[c] for n, c in zip(sizes, codes, strict=True)))
    df = pd.DataFrame({"a": codes[0] * 1000, "b": codes[1], "c": codes[2].astype(str)})
    margins = {key: counts(df, key, planted) for key in ["a", "b", ("b", "c")]}
    assert_allclose(mx.rake(df, margins).weights, planted, rtol=1e-7)


def test_counts_shares_and_percentages_agree(voters):
    margins = {key: counts(voters, key, voters["truth"]) for key in ("vote", "school", "old")}
    total, expected = voters["truth"].sum(), fitted(voters, margins.values(), np.ones(len(voters)))

    def scaled(*wholes):
        return {k: m * whole / total for (k, m), whole in zip(margins.items(), wholes, strict=True)}

    assert_allclose(mx.rake(voters, scaled(1, total, 100)).weights, expected)
    assert_allclose(mx.rake(voters, scaled(1, 100, 1), population=total).weights, expected)
    assert_allclose(mx.rake(voters, scaled(100, 1, 100)).weights, expected / expected.mean())
    assert_allclose(mx.rake(voters, margins, population=1, rescale=True).weights, expected / total)
    with_base = mx.rake(voters, scaled(1, 1, 1), base_weights="base")
    assert with_base.weights.sum() == pytest.approx(voters["base"].sum())


def test_a_crossed_margin_may_be_held_in_any_table(voters):
    series = counts(voters, ("vote", "school"), voters["truth"])
    long = series.rename("Freq").reset_index()
    cell = series / counts(voters, ("vote", "school"), 1.0)
    expected = cell[list(zip(voters["vote"], voters["school"], strict=True))]
    for table in (
        series.sample(frac=1, random_state=0),
        series.swaplevel(),
        series.to_dict(),
        series.to_frame(),
        series.unstack(),
        series.unstack().T,
        series.unstack().to_dict("index"),
        long[["Freq", "school", "vote"]],
        pl.from_pandas(long),
    ):
        assert_allclose(mx.rake(voters, {("vote", "school"): table}).weights, expected)


def test_totals_and_means_recover_a_planted_tilt(voters):
    planted = voters["base"] * np.exp(0.01 * voters["age"] - 0.3 * voters["old"])
    margins, total = {"old": counts(voters, "old", planted)}, planted @ voters["age"]
    for numeric in (
        {"totals": {"age": total}},
        {"means": pd.Series({"age": total / planted.sum()})},
    ):
        fit = mx.rake(voters, margins, base_weights="base", **numeric)
        assert_allclose(fit.weights, planted, rtol=1e-7)
    alone = mx.rake({"x": np.int8([0, 100])}, totals={"x": 300}, population=4)
    assert_allclose(alone.weights, [1, 3])


def test_one_column_may_have_a_margin_and_a_total():
    fit = mx.rake({"x": [0, 1, 1]}, {"x": {0: 2, 1: 6}}, totals={"x": 6})
    assert_allclose(fit.weights, [2, 3, 3])


def test_frames_as_people_hold_them_give_the_clean_result(voters):
    margins = {key: counts(voters, key, voters["truth"]) for key in ("vote", "school", "old")}
    targets = {"margins": margins, "means": {"age": 47.5, "one": 1}, "base_weights": "base"}
    clean = voters.assign(one=1)
    expected = mx.rake(clean, **targets).weights
    shuffled = clean.sample(frac=1, random_state=0)
    pd.testing.assert_series_equal(mx.rake(shuffled, **targets).weights, expected[shuffled.index])
    repeated = clean.set_axis(np.arange(len(clean)) % 3)
    assert mx.rake(repeated, **targets).weights.index.equals(repeated.index)
    unused = pd.CategoricalDtype(["Perot", "Dole", "Clinton"])
    for data in (
        repeated,
        clean.astype({"vote": unused, "school": "category", "old": object, "age": "int8"}),
        clean.astype({"vote": object, "school": float, "old": int}),
        clean.convert_dtypes(),
        clean.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas(clean),
        pl.from_pandas(clean).cast({"vote": pl.Enum(list(unused.categories))}),
        pa.table(clean),
        clean.to_dict("list"),
    ):
        assert_allclose(mx.rake(data, **targets).weights, expected, rtol=1e-8)
    pd.testing.assert_frame_equal(clean, voters.assign(one=1))


def test_base_weights_are_kept():
    for base in ("d", PAIRS["d"], np.array(PAIRS["d"]) * 1e9):
        assert_allclose(
            mx.rake(PAIRS, {"g": {"a": 8, "b": 2}}, base_weights=base).weights, [2, 6, 1, 1]
        )
    fit = mx.rake(PAIRS, {"g": {"a": 8, "b": 2}}, base_weights=[0, 3, 1, 1], weight_bounds=(1, 9))
    assert_allclose(fit.weights, [0, 8, 1, 1])


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
@pytest.mark.parametrize(
    "bounds",
    [
        {"weight_bounds": (None, 5)},
        {"weight_bounds": ([3, 0, 0, 0], None)},
        {"ratio_bounds": (0, [5, 5 / 3, 5, 5])},
        {"ratio_bounds": (0.5, 4), "weight_bounds": (0, "cap")},
    ],
)
def test_bounds_hold_for_each_row_of_a_cell(bounds, solver):
    data = PAIRS | {"cap": [9, 5, 9, 9]}
    fit = mx.rake(data, {"g": {"a": 8, "b": 2}}, base_weights="d", solver=solver, **bounds)
    assert_allclose(fit.weights, [3, 5, 1, 1], rtol=1e-8)


@pytest.mark.parametrize("kind", ["ratio_bounds", "weight_bounds"])
@pytest.mark.parametrize("base", ["continuous", "few", None])
def test_bounded_weights_recover_a_planted_clipped_tilt(voters, kind, base):
    given = {"continuous": voters["base"], "few": voters["base"].round(-1), None: None}[base]
    start = np.full(len(voters), 100.0) if given is None else given.to_numpy()
    free = start * np.exp(0.3 * (voters["school"] - 4.5) + 0.2 * voters["old"])
    unit = start if kind == "ratio_bounds" else 100
    planted = np.clip(free, 0.7 * unit, 1.6 * unit)
    bounds = (70, 160)
    if kind == "ratio_bounds":
        # With no base weights, ratios are to the mean weight.
        bounds = tuple(np.array([0.7, 1.6]) * (1 if base else 100 / planted.mean()))
    margins = {key: counts(voters, key, planted) for key in ("school", "old")}
    fit = mx.rake(voters, margins, base_weights=given, **{kind: bounds})
    assert_allclose(fit.weights, planted, rtol=1e-7)
    assert f"{(free > planted).sum()} at the upper" in fit.summary()
    if kind == "weight_bounds":
        assert fit.weights.between(70, 160).all()


def test_rare_levels_are_not_merged():
    fit = mx.rake({"g": ["a"] * 98 + ["b", "c"]}, {"g": {"a": 90, "b": 7, "c": 3}})
    assert_allclose(fit.weights, [90 / 98] * 98 + [7, 3])
    tiny = mx.rake({"g": list("aab")}, {"g": {"a": 1e9, "b": 100}})
    assert_allclose(tiny.weights, [5e8, 5e8, 100], rtol=1e-6)


@pytest.mark.parametrize("figure", [0.333, 0.33, 0.334, 33, 100.1 / 3])
def test_rounded_shares_are_rescaled_and_reported(figure):
    fit = mx.rake({"g": list("aabc")}, {"g": dict.fromkeys("abc", figure)}, population=4)
    assert_allclose(fit.weights, [2 / 3, 2 / 3, 4 / 3, 4 / 3])
    assert "rescaled" in fit.summary()
    assert "rescaled" not in mx.rake(PAIRS, {"g": {"a": 0.7, "b": 0.3}}).summary()


@pytest.mark.parametrize("digits", [3, 4, 8])
def test_overlapping_margins_that_were_rounded_are_reconciled(voters, digits):
    keys = [("vote", "old"), ("old", "school"), ("school", "vote"), "school"]
    exact = {key: counts(voters, key, voters["truth"] / voters["truth"].sum()) for key in keys}
    fit = mx.rake(voters, {key: table.round(digits) for key, table in exact.items()}, population=1)
    for key, table in exact.items():
        assert_allclose(counts(voters, key, fit.weights), table, atol=2 * 10.0**-digits)


def test_the_finer_of_two_rounded_margins_gives_way():
    crossed = pd.DataFrame([[0.304, 0.2], [0.2, 0.296]], [*"ab"], [*"xy"])
    fit = mx.rake(GRID, {("row", "column"): crossed, "row": {"a": 0.5, "b": 0.5}}, population=1)
    assert_allclose(fit.weights, np.array([304 / 504, 200 / 504, 200 / 496, 296 / 496]) / 2)
    assert "'row:column' was rescaled to agree with 'row'" in fit.summary()


@pytest.mark.parametrize("by", [None, "wave"])
def test_a_column_far_from_zero_acts_like_the_same_column_near_it(by):
    rng = np.random.default_rng(3)
    df = pd.DataFrame(
        {name: rng.integers(n, size=9000) for name, n in [("g", 40), ("wave", 2), ("x", 500)]}
    )
    df["y"], margins = df["x"] / 100 + rng.normal(size=9000), {"g": dict.fromkeys(range(40), 0.025)}
    near, far = (
        mx.rake(df.assign(x=df["x"] + start), margins, means={"x": 270 + start}, by=by)
        for start in (0, 1.7e9)
    )
    assert_allclose(far.weights, near.weights, rtol=1e-7)
    assert far.total("y").se == pytest.approx(near.total("y").se)


def test_a_target_of_zero_gives_exact_zeros():
    fit = mx.rake({"g": list("abb")}, {"g": {"a": 0, "b": 4, "unseen": 0}})
    assert fit.weights.tolist() == [0, 2, 2]
    assert "1 row(s) with a weight of zero" in fit.summary()


def test_missing_values_may_have_a_target_of_their_own():
    df = pd.DataFrame({"g": ["a", None, np.nan]})
    assert_allclose(mx.rake(df, {"g": {"a": 1, np.nan: 6}}).weights, [1, 3, 3])


def test_rescale_reconciles_counts():
    margins = {"row": {"a": 30, "b": 20}, "column": {"x": 25, "y": 26}}
    assert_allclose(
        mx.rake(GRID, margins, rescale=True).weights, np.outer([30, 20], [25, 26]).ravel() / 51
    )


def test_a_softened_margin_gives_way():
    margins = {"row": {"a": 30, "b": 20}, "column": {"x": 25, "y": 26}}
    # Each column is missed by a half.
    nearest = np.outer([30, 20], [24.5, 25.5]).ravel() / 50
    assert_allclose(mx.rake(GRID, margins, soft={"column": 1e6}).weights, nearest, rtol=1e-6)
    assert_allclose(mx.rake(GRID, margins, within={"column": 0.5}).weights, nearest, rtol=1e-6)
    # Under Norm(1) each multiplier stops at sigma, which sets the odds at exp(2 sigma).
    weak = mx.rake(PAIRS, {"g": {"a": 0.9, "b": 0.1}}, soft={"g": (mx.Norm(1), 0.25)}).weights
    assert weak[0] / weak[2] == pytest.approx(np.exp(0.5))


def test_tolerances_are_in_the_unit_of_the_target():
    for table, tolerance in (({"a": 0.8, "b": 0.2}, 0.05), ({"a": 800, "b": 200}, 50)):
        weights = mx.rake(PAIRS, {"g": table}, within={"g": tolerance}).weights
        assert_allclose(weights / weights.sum(), [0.375, 0.375, 0.125, 0.125])
    fit = mx.rake({"x": [0, 10]}, means={"x": 9}, within={"x": 1})
    assert_allclose(fit.weights, [0.4, 1.6])


def test_a_soft_mean_does_not_depend_on_its_unit():
    for unit in (1, 1e6):
        # The column's standard deviation is its unit, and the multiplier stops at sigma.
        fit = mx.rake({"x": [0, 2 * unit]}, means={"x": 1.9 * unit}, soft={"x": 0.5})
        assert fit.weights[1] / fit.weights[0] == pytest.approx(np.e)


def test_targets_by_group_match_raking_each_group(voters):
    truth = voters["truth"]
    inside = {key: counts(voters, ("old", key), truth) for key in ("vote", "school")}
    expected = fitted(voters, inside.values(), voters["base"])
    sizes = counts(voters, "old", truth)
    shares = {key: (table / sizes).unstack().to_dict("index") for key, table in inside.items()}

    def weights(margins, **more):
        return mx.rake(voters, margins, base_weights="base", by="old", **more).weights

    assert_allclose(weights(inside), expected)
    assert_allclose(weights(shares, population=sizes), expected)
    assert_allclose(weights(shares | {"old": sizes}), expected)
    assert_allclose(
        weights(shares | {"old": sizes / truth.sum()}, population=truth.sum()), expected
    )
    kept = counts(voters, "old", voters["base"]) / sizes
    assert_allclose(weights(shares), expected * voters["old"].map(kept))


def test_one_table_serves_every_group_unless_it_is_overall():
    data = {"wave": [1, 1, 2, 2, 2], "g": list("ababb"), "x": [0, 4, 0, 0, 8]}
    margins = {"g": {"a": 0.25, "b": 0.75}}
    assert_allclose(mx.rake(data, margins, by="wave").weights, [0.5, 1.5, 0.75, 1.125, 1.125])
    each = mx.rake(data, margins, means={"x": {2: 4}}, by="wave")
    assert_allclose(each.weights, [0.5, 1.5, 0.75, 0.75, 1.5])
    whole = mx.rake(data, margins, totals={"x": 22}, by="wave", overall="x", population=5)
    assert_allclose(whole.weights, [0.5, 1.5, 0.75, 0.25, 2])


def test_the_report_gives_each_level_and_the_cost_of_weighting():
    fit = mx.rake(PAIRS, {"g": {"b": 2, "a": 8}}, means={"d": 2}, base_weights="d")
    fit = pickle.loads(pickle.dumps(fit))
    table = fit.summary()
    assert table["level"] == ["b", "a", ""]
    assert table["rows"] == [2, 2, 4]
    assert table["before"] == pytest.approx([2, 4, 2])
    assert table["after"] == pytest.approx([2, 8, 2])
    assert table["target"] == [2, 8, 2]
    assert_allclose(fit.weights, [3, 5, 1, 1])
    assert fit.effective_size == pytest.approx(100 / 36)
    assert fit.design_effect == pytest.approx(1.44)
    assert fit.weight_range == pytest.approx((1, 5))
    assert "<b>" not in mx.rake({"g": ["<b>"]}, {"g": {"<b>": 1}})._repr_html_()


@pytest.mark.parametrize("shared", [True, False])
def test_percentages_in_small_groups_leave_the_groups_their_sizes(shared):
    data = {"state": list("aabbbbbb"), "sex": list("fmfmmmmm")}
    table = {"f": 60, "m": 40}
    fit = mx.rake(
        data, {"sex": table if shared else {"a": table, "b": table}}, by="state", units="percent"
    )
    assert_allclose(fit.weights, [1.2, 0.8, 3.6, 0.48, 0.48, 0.48, 0.48, 0.48])
