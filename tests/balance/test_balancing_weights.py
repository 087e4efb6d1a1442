"""Entropy balancing gives the reference weights, on frames as people hold them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import maxent_cvx as mx
from maxent_cvx import demo

COVARIATES = ["age", "kids", "owner", "region"]


@pytest.fixture(scope="module")
def people():
    rng, n = np.random.default_rng(0), 600
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 90, n),
            "kids": rng.poisson(1.5, n),
            "owner": rng.random(n) < 0.4,
            "region": rng.choice(["north", "south", "west"], n),
            "base": rng.uniform(1, 5, n),
        }
    )
    odds = np.exp((frame.age - 60) / 30 + 0.5 * frame.owner - 0.6 * (frame.region == "west"))
    treat = (rng.random(n) < odds / (1 + odds)).astype(int)
    return frame.assign(treat=treat, pay=frame.age + 3 * treat + rng.normal(size=n))


def balanced(frame, covariates=COVARIATES, **settings):
    return mx.entropy_balance(frame, "treat", covariates, **settings)


def group_means(fit, frame, values):
    """The weighted means in the controls and in the treated."""
    weights, values = np.asarray(fit.weights), np.asarray(values, dtype=float)
    return [np.average(values, axis=0, weights=weights * (frame.treat == g)) for g in (0, 1)]


@pytest.mark.parametrize(
    ("moments", "effect", "entropy"), [(1, 1270.73, 2.935381), (2, 1345.93, 3.500196)]
)
def test_lalonde_matches_ebal(moments, effect, entropy):
    fit = balanced(pd.concat(demo.lalonde()), demo.COVARIATES, moments=moments)
    assert fit.effect("re78").value == pytest.approx(effect, abs=0.01)
    assert fit.solution.relative_entropy == pytest.approx(entropy, abs=1e-6)
    assert len(fit.balance) == 4 + 4 * moments
    if moments == 1:
        assert fit.effective_size["control"] == pytest.approx(417.68, abs=0.01)
        assert fit.effect("re78", small_sample=False).se == pytest.approx(645, abs=0.5)
        assert 645 < fit.effect("re78").se < 661


@pytest.mark.parametrize("estimand", ["ATT", "ATC", "ATE"])
def test_one_categorical_gives_post_stratification(people, estimand):
    members = {"ATT": people.treat, "ATC": 1 - people.treat, "ATE": 1}[estimand]
    wanted = (people.base * members).groupby(people.region).transform("sum")
    held = people.groupby(["region", "treat"]).base.transform("sum")
    fit = balanced(people, "region", estimand=estimand, base_weights="base")
    np.testing.assert_allclose(fit.weights, people.base * wanted / held, rtol=1e-8)
    assert fit.problem.verify(fit.solution.weights).ok


@pytest.mark.parametrize("estimand", ["ATT", "ATC", "ATE"])
def test_powers_and_products_are_balanced(people, estimand):
    fit = balanced(people, estimand=estimand, moments={"age": 3}, interactions=True)
    west = people.region == "west"
    for values in (people.age**3, people.age * people.kids, people.age * west, people.owner & west):
        control, treated = group_means(fit, people, values)
        assert control == pytest.approx(treated, rel=1e-8)
    assert not np.isclose(*group_means(fit, people, people.kids**2), rtol=1e-4)


def test_high_powers_do_not_depend_on_the_origin(people):
    moved = balanced(people.assign(age=people.age + 1.7e9), moments=4)
    np.testing.assert_allclose(moved.weights, balanced(people, moments=4).weights, rtol=1e-5)


def test_the_table_gives_standardised_differences(people):
    groups = people.groupby("treat").age
    difference = groups.mean().diff()[1]
    scales = {"ATT": groups.std()[1], "ATC": groups.std()[0], "ATE": groups.var().mean() ** 0.5}
    for estimand, scale in scales.items():
        table = balanced(people, estimand=estimand).balance
        assert table["before"][0] == pytest.approx(difference / scale)
        assert table["after"] == [0] * 6
    assert table["covariate"][3:] == ["region=north", "region=south", "region=west"]


@pytest.mark.parametrize("estimand", ["ATT", "ATE"])
def test_a_tolerance_is_used_up_but_not_passed(people, estimand):
    fit = balanced(people, estimand=estimand, tolerance=0.05)
    assert np.abs(fit.balance["after"]).max() == pytest.approx(0.05)
    exact = balanced(people, estimand=estimand)
    assert fit.solution.relative_entropy < exact.solution.relative_entropy
    assert "approximate" in fit.effect("pay").summary()
    partly = balanced(people, estimand=estimand, tolerance={"age": 0.1})
    assert partly.balance["after"] == pytest.approx([0.1, 0, 0, 0, 0, 0])


HOLDINGS = {
    "repeated index": lambda f: f.set_axis(np.arange(len(f)) % 7),
    "unused levels": lambda f: f.astype({"region": pd.CategoricalDtype(["x", *set(f.region)])}),
    "narrow integers": lambda f: f.astype({"age": "int8", "kids": "uint8", "treat": bool}),
    "nullable": lambda f: f.convert_dtypes(),
    "arrow dtypes": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda f: f.astype(object),
    "categorical treatment": lambda f: f.astype({"treat": pd.CategoricalDtype([1, 2, 0])}),
    "numbered categories": lambda f: f.assign(region=pd.Categorical(f.region.factorize()[0])),
    "polars": pl.from_pandas,
    "polars categorical": lambda f: pl.from_pandas(f).cast({"region": pl.Categorical}),
    "arrow": pa.Table.from_pandas,
    "lists": lambda f: f.to_dict("list"),
}


@pytest.mark.parametrize("held", HOLDINGS.values(), ids=HOLDINGS)
def test_any_holding_of_the_data_gives_the_same_fit(people, held):
    fit, clean = balanced(held(people), moments=2), balanced(people, moments=2)
    np.testing.assert_allclose(np.asarray(fit.weights), clean.weights, rtol=1e-7)
    assert fit.effect("pay").se == pytest.approx(clean.effect("pay").se)


def test_weights_follow_a_shuffled_index_and_survive_pickling(people):
    shuffled = people.sample(frac=1, random_state=0)
    weights = pickle.loads(pickle.dumps(balanced(shuffled))).weights
    assert weights.index.equals(shuffled.index)
    np.testing.assert_allclose(weights.sort_index(), balanced(people).weights, rtol=1e-7)


def test_labels_and_codes_work_once_declared(people):
    coded = people.assign(
        treat=people.treat.map({1: "drug", 0: "placebo"}), region=people.region.factorize()[0]
    )
    fit = balanced(coded, treated="drug", categorical="region")
    np.testing.assert_allclose(fit.weights, balanced(people).weights, rtol=1e-7)


def test_constant_and_collinear_columns_change_nothing(people):
    wider = people.assign(one=0.1, country="uk", both=people.age + people.kids)
    fit, clean = balanced(wider, [*COVARIATES, "one", "country", "both"]), balanced(people)
    np.testing.assert_allclose(fit.weights, clean.weights, rtol=1e-7)
    assert fit.effect("pay").se == pytest.approx(clean.effect("pay").se)
    assert "y is not unique" in fit.summary()
    assert "not unique" not in clean.summary()
    np.testing.assert_allclose(balanced(wider, "one", estimand="ATE").solution.y, 0, atol=1e-12)


def test_a_level_with_no_treated_rows_gets_no_weight(people):
    frame = people[(people.region != "west") | (people.treat == 0)]
    fit = balanced(frame)
    assert (fit.weights[frame.region == "west"] == 0).all()
    reduced = balanced(frame[frame.region != "west"]).effect("pay")
    assert fit.effect("pay").se == pytest.approx(reduced.se)
    assert "zero weight on" in fit.summary()


@pytest.mark.parametrize(
    ("kept", "columns", "text"),
    [
        ("treat == 1 or region != 'west'", ("region",), "'region=west' is .*% of .* no control"),
        ("treat == 1 or age <= 40", ("age",), r"'age' has mean .* only spans \[18, 40\]"),
    ],
)
def test_a_lack_of_overlap_is_worded_in_columns_and_levels(people, kept, columns, text):
    with pytest.raises(mx.InfeasibleError, match=text) as caught:
        balanced(people.query(kept))
    assert caught.value.constraints == columns


def test_terms_that_clash_only_together_are_named():
    data = {"treat": [1, 0, 0, 0], "a": [0.8, 0, 1, 0], "b": [0.8, 0, 0, 1], "c": [1, 1, 1, 1]}
    with pytest.raises(mx.InfeasibleError, match="'a', 'b' at once") as caught:
        balanced(data, ["c", "a", "b"])
    assert caught.value.constraints == ("a", "b")


@pytest.mark.parametrize(
    ("change", "settings", "error", "text"),
    [
        ({"age": lambda f: f.age.astype(str)}, {}, TypeError, "'age' holds numbers stored as text"),
        ({"age": lambda f: f.age.astype(str).replace("40", "n/a")}, {}, TypeError, "as text"),
        ({"age": lambda f: pd.to_datetime(f.age, unit="D")}, {}, TypeError, "'age' holds dates"),
        ({"age": lambda f: f.age.where(f.age > 20)}, {}, ValueError, "'age' has .* missing"),
        ({"region": lambda f: f.region.where(f.owner)}, {}, ValueError, "'region' has .* missing"),
        ({"treat": lambda f: f.treat + 1}, {}, ValueError, "holds 1 and 2. Say which"),
        ({"treat": lambda f: f.kids}, {}, ValueError, "must have two values"),
        ({"treat": 1}, {}, ValueError, "Both treated and control"),
        ({}, {"treated": "yes"}, ValueError, "no value 'yes'"),
        ({}, {"estimand": "ATO"}, ValueError, "estimand must be"),
        ({}, {"base_weights": "treat"}, ValueError, "zero in every control row"),
        ({}, {"covariates": ["agee"]}, ValueError, "Did you mean 'age'"),
        ({}, {"covariates": ["age", "treat"]}, ValueError, "cannot be balanced"),
        ({}, {"covariates": []}, ValueError, "empty"),
        ({}, {"moments": 0}, ValueError, "moments must be"),
        ({}, {"moments": {"pay": 2}}, ValueError, "moments names 'pay'"),
        ({}, {"interactions": ["age", "kids"]}, ValueError, "list of pairs"),
        ({}, {"tolerance": -0.1}, ValueError, "tolerance must be"),
        (
            {"region": lambda f: "id" + f.index.astype(str)},
            {"interactions": True},
            ValueError,
            "'region' has 600 levels",
        ),
    ],
)
def test_bad_input_is_refused_with_the_cause(people, change, settings, error, text):
    with pytest.raises(error, match=text):
        balanced(people.assign(**change), **settings)


def test_numbers_stored_as_text_in_a_dict_are_not_taken_for_levels():
    data = {"treat": [1, 1, 0, 0, 0], "age": ["20", "30", "20", "30", "40"]}
    with pytest.raises(TypeError, match="'age' holds numbers stored as text"):
        mx.entropy_balance(data, "treat", ["age"])


def test_the_time_limit_covers_the_reading_of_the_data(people, monkeypatch):
    monkeypatch.setattr(mx.Problem, "solve", lambda *_, **__: pytest.fail("The solve began."))
    with pytest.raises(mx.ConvergenceError, match="time_limit"):
        balanced(people, time_limit=1e-9)
