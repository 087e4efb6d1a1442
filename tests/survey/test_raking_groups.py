"""Raking with `by`: shared tables, bounds, empty groups, and errors that name the group."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import maxent_cvx as mx

WAVES = {"wave": [1, 1, 2, 2, 2, 2], "sex": list("fmfmmm"), "x": [1, 2, 3, 4, 5, 6]}
COUNTS = {"sex": {"f": 300, "m": 600}}


@pytest.mark.parametrize(
    ("population", "sizes"),
    [
        (1800, (900, 900)),
        ({1: 900, 2: 900}, (900, 900)),
        (900, (300, 600)),
        ({2: 450, 1: 450}, (450, 450)),
    ],
)
def test_population_says_whose_counts_one_table_holds(population, sizes):
    weights = mx.rake(WAVES, COUNTS, by="wave", population=population).weights
    assert_allclose(weights, np.repeat(sizes, [2, 4]) * np.array([3, 6, 3, 2, 2, 2]) / 9)


@pytest.mark.parametrize("more", [{}, {"units": "counts"}, {"rescale": True}, {"population": 1000}])
def test_one_table_of_counts_needs_a_population_that_fits_it(more):
    with pytest.raises(ValueError, match=r"'sex' is one table .*population=1800 .*population=900"):
        mx.rake(WAVES, COUNTS, by="wave", **more)


def test_one_total_for_several_groups_is_refused():
    with pytest.raises(ValueError, match=r"total of 'x' is one number.*overall"):
        mx.rake(WAVES, totals={"x": 20}, by="wave", population=12)


def test_bounds_without_base_weights_refer_to_each_groups_mean():
    # In their own waves, the women need 1.2 and 2.4 times the mean weight.
    settings = {"margins": {"sex": {"f": 0.6, "m": 0.4}}, "by": "wave"}
    for population in ({1: 1000, 2: 10}, {1: 10, 2: 1000}):
        fit = mx.rake(WAVES, population=population, ratio_bounds=(0.5, 2.4), **settings)
        assert_allclose(fit.weights[[0, 2]], 0.6 * np.array([*population.values()]))
        assert "1 at the upper" in fit.summary()
        with pytest.raises(mx.InfeasibleError, match=r"\(2, 'f'\) of 'sex'"):
            mx.rake(WAVES, population=population, ratio_bounds=(None, 2.3), **settings)


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"ratio_bounds": (0.5, None)},
        {"base_weights": [2] * 6, "weight_bounds": (1, 30)},
        {"means": {"x": {1: 1.2, 2: 4.5}}},
        {"population": {1: 0, 2: 40, 3: 0}},
    ],
)
def test_an_empty_group_gets_zeros(more):
    table = pd.DataFrame({"f": [0, 10, 0], "m": [0, 30, 0]}, [1, 2, 3])
    fit = mx.rake(WAVES, {"sex": table}, by="wave", **more)
    assert fit.weights[:2].tolist() == [0, 0]
    assert_allclose(fit.weights[2:], 10)
    assert "Group 1 is empty" in fit.summary()
    assert np.isfinite(fit.total("x").interval()).all()


def test_shares_of_zero_need_a_size_of_zero():
    table = {"sex": {1: {"f": 0, "m": 0}, 2: {"f": 0.25, "m": 0.75}}}
    with pytest.raises(ValueError, match="all zero in group 1 of 'wave'"):
        mx.rake(WAVES, table, by="wave")
    fit = mx.rake(WAVES, table, by="wave", population={1: 0, 2: 4})
    assert_allclose(fit.weights, [0, 0, 1, 1, 1, 1])


@pytest.mark.parametrize("size_margin", [False, True])
@pytest.mark.parametrize("cap", [None, 2.5])
def test_only_the_impossible_groups_are_named_with_a_proof(size_margin, cap):
    """Everyone who rents is young, so a town cannot have more renters than young people."""
    towns = [f"town{i}" for i in range(8)]
    kinds = [("young", "rents"), ("young", "owns"), ("old", "owns")]
    df = pd.DataFrame([(t, *kind) for t in towns for kind in kinds], columns=["t", "age", "home"])
    age = pd.DataFrame({"young": 50, "old": 30}, towns)
    home = pd.DataFrame({"rents": 20, "owns": 60}, towns)
    home.loc[["town2", "town5"]] = [55, 25]
    margins = {"age": age, "home": home} | ({"t": age.sum(axis=1)} if size_margin else {})
    with pytest.raises(mx.InfeasibleError, match="of 't' at fault: 'town2', 'town5'") as caught:
        mx.rake(df, margins, by="t", ratio_bounds=(None, cap))
    assert not [t for t in towns if t in str(caught.value) and t not in ("town2", "town5")]

    sizes = [(df["t"] == town, 80) for town in towns]
    rows = [
        ((df["t"] == town) & (df[name] == level), table.loc[town, level])
        for name, table in (("age", age), ("home", home))
        for town in towns
        for level in table
    ]
    A, b = map(np.array, zip(*(rows + sizes if size_margin else sizes + rows), strict=True))
    limits = (0, cap and cap * 80 / 3)
    least = linprog(caught.value.ray @ A, A_eq=np.ones((1, 24)), b_eq=[640], bounds=limits).fun
    assert least > caught.value.ray @ b


def test_a_mean_out_of_a_groups_reach_is_named_with_the_groups_own_range():
    with pytest.raises(mx.InfeasibleError, match=r"In 1, 'x' runs from 1 to 2.*at fault: 1\."):
        mx.rake(WAVES, means={"x": {1: 90, 2: 4}}, by="wave")


def test_the_column_of_by_that_has_missing_values_is_named():
    data = WAVES | {"mode": ["web"] * 5 + [None]}
    with pytest.raises(ValueError, match="'mode' of `by` has missing"):
        mx.rake(data, means={"x": 3}, by=["wave", "mode"])
