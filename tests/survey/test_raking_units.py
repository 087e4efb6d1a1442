"""A margin is read in its declared unit, or in the only one that it can have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import maxent_cvx as mx

PEOPLE = {"sex": list("ffmm") * 100, "home": list("roro") * 100}


def sex(f, m):
    return {"sex": {"f": f, "m": m}}


def home(r, o):
    return {"home": {"r": r, "o": o}}


@pytest.mark.parametrize(
    ("margins", "more", "units", "total"),
    [
        (sex(52, 49), {"population": 101}, ["count"], 101),
        (sex(52, 49) | home(1, 100), {"units": {"home": "counts"}}, ["count", "count"], 101),
        (sex(0.6, 0.4), {}, ["share"], 400),
        (sex(60, 40), {"population": 5000}, ["percent"], 5000),
        (sex(1, 0), {"population": 5000}, ["share"], 5000),
        (sex(60, 40) | home(300, 500), {}, ["percent", "count"], 800),
        (sex(60, 40) | home(0.5, 0.5), {}, ["percent", "share"], 400),
        (sex(60, 40), {"base_weights": [0.25] * 400}, ["count"], 100),
        (sex(45, 65), {}, ["count"], 110),
        (sex(50, 38), {}, ["count"], 88),
        (sex(0.9, 0.7), {}, ["count"], 1.6),
        (sex(1, 0), {"units": "counts"}, ["count"], 1),
        (sex(60, 40), {"units": "counts"}, ["count"], 100),
        (sex(60, 40), {"units": "percent"}, ["percent"], 400),
        (sex(0.6, 0.4), {"units": "counts"}, ["count"], 1),
        (sex(0.5, 0.5) | home(20, 45), {"units": {"home": "counts"}}, ["share", "count"], 65),
        (sex(60, 40) | home(20, 45), {"population": 65}, ["percent", "count"], 65),
        (sex(60, 40) | home(20, 45), {"units": "percent", "rescale": True}, ["percent"] * 2, 400),
        (sex(442, 1773), {"population": 6194, "rescale": True}, ["count"], 6194),
        (sex(4421, 1772), {"population": 6194}, ["count"], 6194),
        (sex(4_421_000, 1_773_000), {"population": 6_194_321}, ["count"], 6_194_321),
    ],
)
def test_readings(margins, more, units, total):
    fit = mx.rake(PEOPLE, margins, **more)
    assert fit.summary()["unit"][::2] == units
    assert fit.weights.sum() == pytest.approx(total)
    women = margins["sex"]["f"] / sum(margins["sex"].values())
    assert fit.mean(np.equal(PEOPLE["sex"], "f")).value == pytest.approx(women)


@pytest.mark.parametrize(
    ("margins", "more", "words"),
    [
        (sex(60, 40), {}, "'sex' adds up to 100, .*counts or percentages.*units="),
        (sex(52, 49), {}, "adds up to 101, .*units="),
        (sex(60.1, 40), {"rescale": True}, "units="),
        (sex(1, 0), {}, "counts or shares.*units="),
        (sex(60, 40) | home(30, 70), {}, "units="),
        (sex(60, 40) | home(55, 10), {}, "'home' adds up to 65, less than the 400 rows.*units="),
        (sex(0.6, 0.4) | home(0.5, 0.4), {}, "'home' adds up to 0.9, less than"),
        (sex(4412, 1773), {"population": 6194}, "6185, but population is 6194.*rescale=True"),
        (sex(3000, 2000), {"population": 5100, "units": "counts"}, "population is 5100"),
        (sex(442, 1773), {"population": 6194, "soft": {"sex": 1}}, "population is 6194"),
        (sex(0.4, 0.5), {"units": "shares"}, "0.9, which is further from 1 .*rescale=True"),
        (sex(0.51, 0.51), {"units": "shares"}, "1.02, which is further from 1 "),
        (sex(0.6, 0.4), {"units": "percent"}, "1, which is further from 100"),
        (sex(6, 4), {"units": "count"}, "units must be .* not 'count'"),
        (sex(6, 4), {"units": {"home": "counts"}}, "units names 'home'"),
    ],
)
def test_refusals(margins, more, words):
    with pytest.raises(ValueError, match=words):
        mx.rake(PEOPLE, margins, **more)


def test_a_zone_of_any_size_is_met_or_asked_about():
    asked = []
    for size in range(1, 130):
        margins = sex(size - size // 3, size // 3)
        assert mx.rake(PEOPLE, margins, units="counts").population == pytest.approx(size)
        try:
            assert mx.rake(PEOPLE, margins).population == pytest.approx(size)
        except ValueError:
            asked.append(size)
    assert asked == [1, 99, 100, 101]


@pytest.mark.parametrize("whole", [1, 100])
@pytest.mark.parametrize(("axis", "column"), [("index", "sex"), ("columns", "home")])
def test_a_crosstab_normalised_by_row_or_column_points_to_by(whole, axis, column):
    known = pd.DataFrame(PEOPLE).iloc[[0, 0, 0, 1, 2, 3, 3, 3, 3]]
    table = whole * pd.crosstab(known["sex"].values, known["home"].values, normalize=axis)
    with pytest.raises(ValueError, match=f"{whole} within each level of '{column}'.*by='{column}'"):
        mx.rake(PEOPLE, {("sex", "home"): table})
    fit = mx.rake(PEOPLE, {("sex", "home"): table}, units="counts")
    assert fit.population == pytest.approx(2 * whole)


ZONES = {"zone": list("aabbcc"), "sex": list("fmfmfm")}


def zones(*figures):
    return {"sex": pd.DataFrame(np.reshape(figures, (3, 2)), [*"abc"], [*"fm"])}


@pytest.mark.parametrize(
    ("figures", "more"),
    [
        ((52, 48, 1, 0, 300, 200), {}),
        ((52, 48, 49, 51, 15, 49), {"units": "counts"}),
        ((52, 48, 49, 51, 15, 49), {"population": 264}),
        ((52, 48, 49, 51, 50, 51), {"population": {"c": 101, "a": 100, "b": 100}}),
        ((52, 48, 49, 51, 50, 50), {"population": 300}),
    ],
)
def test_groups_of_counts_may_add_up_to_1_or_100(figures, more):
    assert_allclose(mx.rake(ZONES, zones(*figures), by="zone", **more).weights, figures)


@pytest.mark.parametrize(
    ("figures", "more", "words"),
    [
        ((52, 48, 49, 51, 15, 49), {}, "64 in group 'c' of 'zone'.*units="),
        ((0.5, 0.5, 0.3, 0.3, 0.1, 0.2), {}, "0.6 in group 'b' of 'zone'.*units="),
        ((52, 48, 49, 51, 15, 49), {"units": "percent"}, "64 in group 'c' of 'zone'.*rescale"),
        ((52, 48, 49, 51, 50, 50), {}, "in each group.*units="),
        ((52, 48, 49, 51, 50, 50), {"population": 300, "base_weights": range(1, 7)}, "units="),
        ((5, 4, 4, 5, 5, 5), {"population": {"a": 9, "b": 12, "c": 10}}, "9 in group 'b' of"),
    ],
)
def test_a_margin_has_one_unit_in_all_groups(figures, more, words):
    with pytest.raises(ValueError, match=words):
        mx.rake(ZONES, zones(*figures), by="zone", **more)
