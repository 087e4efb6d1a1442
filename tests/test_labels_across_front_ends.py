"""Labels mean the same in the core, raking, views, tilts and LIME."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import maxent_cvx as mx
from maxent_cvx.lime import LIMERegressor

RNG, N = np.random.default_rng(0), 120
DF = pd.DataFrame(
    {
        "id": [f"r{i}" for i in range(N)],
        "g": RNG.choice(list("cab"), N),
        "p": RNG.integers(0, 2, N),
        "q": RNG.integers(0, 2, N),
        "y": RNG.normal(size=N),
        "w": RNG.uniform(1, 3, N),
    }
)
MARGINS = {"g": {"b": 0.5, "a": 0.2, "c": 0.3}}
R = pd.DataFrame(RNG.normal(size=(N, 3)), columns=list("bac"))
SCALES = pd.Series({"b": 1.0, "a": 4.0, "c": 0.2})
COV = pd.DataFrame(np.diag(SCALES) + 0.1, SCALES.index, SCALES.index)
LABELLED_AND_PLAIN = [
    (mx.Squared(SCALES.sort_index()), mx.Squared(SCALES.to_numpy())),
    (mx.Squared(COV.loc[list("cab"), list("abc")]), mx.Squared(COV.to_numpy())),
    (mx.Norm(1, SCALES.sort_index() / 10), mx.Norm(1, SCALES.to_numpy() / 10)),
]
PAIRS = pd.MultiIndex.from_product([[0, 1], [0, 1]], names=["p", "q"])
SHARES = pd.Series([0.1, 0.2, 0.3, 0.4], PAIRS)


def solve(**constraints):
    return mx.Problem().subject_to(**constraints).solve()


@pytest.mark.parametrize("pair", LABELLED_AND_PLAIN)
def test_a_soft_margin_matches_its_distortion_to_the_levels(pair):
    labelled, plain = (mx.rake(DF, MARGINS, soft={"g": (d, 5)}) for d in pair)
    assert_allclose(labelled.weights, plain.weights)
    assert labelled.mean("y").se == pytest.approx(plain.mean("y").se)


@pytest.mark.parametrize("pair", LABELLED_AND_PLAIN)
@pytest.mark.parametrize(("how", "setting"), [("soft", 2), ("within", 0.01)])
@pytest.mark.parametrize(
    "view", [mx.volatility(R) <= 0.7, mx.volatility(R, "free") >= 1.3, mx.quantile(R, 0.5) <= -0.3]
)
def test_a_soft_view_matches_its_distortion_to_the_columns(pair, how, setting, view):
    labelled, plain = (solve(v=getattr(view, how)(d, setting)) for d in pair)
    assert_allclose(labelled.weights, plain.weights, rtol=1e-6)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_the_search_charges_each_column_its_own_weight(order):
    table, weights = R.to_numpy()[:, order], np.array([10, 1e-9])[order]
    both = solve(v=(mx.volatility(table, "free") >= 1.5).soft(mx.Norm(1, weights), 1))
    alone = solve(v=mx.volatility(R.b, "free") >= 1.5)
    assert both.objective == pytest.approx(alone.objective, abs=1e-7)


def test_a_tolerance_that_fails_only_under_its_labels_is_imposed():
    view = mx.variance(R) == R.var(ddof=0) + pd.Series({"b": 0, "a": 0.2, "c": 0})
    solution = solve(v=view.within(mx.Norm(1, {"a": 4, "b": 0.1, "c": 0.1}), 0.1))
    assert solution.mean(R.a) == pytest.approx(R.a.mean())
    assert 4 * abs(solution.variance(R.a) - R.a.var(ddof=0) - 0.2) <= 0.1 + 1e-8


@pytest.mark.parametrize(
    "table", [dict(R.items()), R.to_dict("list"), R.to_records(index=False), pa.table(R)]
)
def test_views_read_every_container(table):
    targets = pl.DataFrame({"a": [0.8], "b": [1.1], "c": [0.7]})
    assert_allclose(solve(v=mx.volatility(table) == targets).volatility(R), [1.1, 0.8, 0.7])


def test_a_view_on_a_dict_of_series_checks_their_index():
    with pytest.raises(ValueError, match="another order"):
        solve(m=mx.mean(R.a) == 0, v=mx.volatility(dict(R[::-1].items())) == 0.8)


@pytest.mark.parametrize("names", [["q", "p"], ["q", None], [None, "p"]])
def test_the_levels_of_a_multiindex_are_matched_by_name(names):
    swapped = SHARES.swaplevel().sort_index().rename_axis(names)
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(N, 4)), columns=PAIRS)
    solution = pickle.loads(pickle.dumps(solve(m=mx.mean(table) == swapped)))
    assert_allclose(solution.mean(table), SHARES)
    assert_allclose(solve(v=mx.variance(table) == 1 + swapped).variance(table), 1 + SHARES)
    other = table.swaplevel(axis=1).sort_index(axis=1).rename_axis(columns=names)
    assert_allclose(solution.tilt(other), N * solution.weights)
    fits = [
        mx.rake(DF, {("p", "q"): SHARES}, soft={("p", "q"): (mx.Squared(cov), 5)})
        for cov in (swapped, SHARES.to_numpy())
    ]
    assert_allclose(fits[0].weights, fits[1].weights)


def test_outcomes_with_their_levels_swapped_are_refused():
    with pytest.raises(ValueError, match="index levels"):
        mx.Problem(SHARES).subject_to(mx.mean(SHARES.swaplevel().sort_index()) == 0.3)


USES = [
    lambda df, other: mx.rake(df, MARGINS, base_weights=other.w),
    lambda df, other: mx.rake(df, MARGINS).mean(other.y),
    lambda df, other: mx.rake(df, MARGINS).mean("y", cluster=[other.g]),
    lambda df, other: mx.rake(df, MARGINS).mean("y", strata=other.p),
    lambda df, other: mx.rake(df, MARGINS).replicate_weights(other[["w"]], factors=True),
    lambda df, other: mx.entropy_balance(df, "p", ["w"]).effect(other.y),
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("ours", "theirs"), [(0, 1), (1000, 1001), (1000, 5000)])
def test_shifted_and_disjoint_indexes_are_refused(use, ours, theirs):
    with pytest.raises(ValueError, match="other index labels"):
        use(DF.set_axis(DF.index + ours), DF.set_axis(DF.index + theirs))


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("data", [DF, pl.from_pandas(DF)])
def test_an_index_named_after_a_column_must_agree_with_it(use, data):
    use(data, DF.set_index("id"))
    with pytest.raises(ValueError, match="indexed by 'id'"):
        use(data, DF.set_index("id").sort_index())


def test_base_weights_label_rows_that_have_no_labels():
    fit = mx.rake(pl.from_pandas(DF), MARGINS, base_weights=DF.w)
    assert fit.mean(DF.y).value == fit.mean("y").value
    with pytest.raises(ValueError, match="another order"):
        fit.mean(DF.y[::-1])


@pytest.mark.skipif(not hasattr(pl, "Int128"), reason="This polars has no 128-bit integers.")
def test_128_bit_integers_are_numbers_and_exact_labels():
    wide = pl.DataFrame(
        {"n": [1, 2, 3], "k": [2**70, 2**70 + 1, 2**70]}, dict.fromkeys("nk", pl.Int128)
    )
    for values in (wide["n"], wide.select("n")):
        assert solve(m=mx.mean(values) == 2.5).mean([1, 2, 3]) == pytest.approx(2.5)
    fit = mx.rake(wide, {"k": {2**70: 8, 2**70 + 1: 2}}, totals={"n": 22})
    assert_allclose(fit.weights, [3, 2, 5])


def test_a_tilt_takes_the_expression_that_was_constrained():
    solution = solve(m=2 * mx.mean(R.a) + 1 == 1.5)
    assert_allclose(solution.tilt(m=2 * mx.mean(R.a) + 1), N * solution.weights)


def test_a_tilt_does_not_take_a_quantity_for_the_row_of_its_view():
    solution = solve(q=mx.quantile(R.a, 0.5) <= -0.5)
    assert_allclose(solution.tilt(q=mx.mean(R.a <= -0.5)), N * solution.weights)
    with pytest.raises(ValueError, match="is a view"):
        solution.tilt(q=R.a)
    with pytest.raises(ValueError, match="is a view"):
        solve(v=(mx.volatility(R) == 0.8).soft()).tilt(v=R, **{"v.fixed": R.to_numpy()})


@pytest.mark.parametrize("kind", [mx.Problem, mx.ReverseProblem])
def test_a_tilt_refuses_a_category_that_the_fit_never_saw(kind):
    solution = kind().subject_to(mx.mean(np.eye(3)) == [0.2, 0.3, 0.5]).solve()
    assert_allclose(solution.tilt(np.eye(3)), [0.6, 0.9, 1.5])
    with pytest.raises(ValueError, match="does not determine"):
        solution.tilt(np.zeros((1, 3)))


def test_lime_reads_a_dict_by_name_and_scores_only_aligned_targets():
    model = LIMERegressor().fit(dict(R.items()), R.a)
    assert_allclose(model.predict(dict(R[list("abc")].items())), model.predict(R.to_numpy()))
    with pytest.raises(ValueError, match="another order"):
        model.score(R, R.a[::-1])
