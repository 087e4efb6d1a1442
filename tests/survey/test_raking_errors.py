"""Targets that are wrong or out of reach are refused in the user's columns and levels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import maxent_cvx as mx
from maxent_cvx._base import deadline

GRID = {"row": list("aabb"), "column": list("xyxy"), "x": [1, 2, 3, 4]}
EVEN = {"row": {"a": 2, "b": 2}}


@pytest.mark.parametrize("bounds", ["ratio_bounds", "weight_bounds"])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_cap_that_is_too_low_names_the_level_and_the_cap(bounds, order):
    with pytest.raises(mx.InfeasibleError, match=rf"'a' of 'g'.*{bounds}=\(0, 1.5\)") as caught:
        mx.rake({"g": list("abbb")}, {"g": dict.fromkeys(order, 2)}, **{bounds: (None, 1.5)})
    assert caught.value.constraints == ("g",)
    assert caught.value.attainable == (0, 1.5)
    assert caught.value.ray.tolist() == [-(level == "a") for level in order]


def test_bounds_on_another_scale_give_both_sums():
    with pytest.raises(mx.InfeasibleError, match=r"add up to 4000.*base weights add up to 10\."):
        mx.rake(GRID, {"row": {"a": 2000, "b": 2000}}, base_weights="x", ratio_bounds=(0.5, 2))


@pytest.mark.parametrize("total", [50, 100, 330_000_000])
def test_margins_with_different_totals(total):
    more = total + 1
    margins = {"row": {"a": 30, "b": total - 30}, "column": {"x": 25, "y": more - 25}}
    with pytest.raises(
        ValueError, match=rf"'row' adds up to {total} .*'column' to {more}\."
    ) as caught:
        mx.rake(GRID, margins, units="counts")
    assert "rescale=True" in str(caught.value)
    assert "soft=" in str(caught.value)


def test_a_target_level_with_no_rows():
    margins = {"g": {"a": 0.4, "b": 0.4, "c": 0.2}}
    unused = pd.DataFrame({"g": pd.Categorical(list("aab"), list("abc"))})
    for data in ({"g": list("aab")}, unused):
        with pytest.raises(ValueError, match="'g' has a target for 'c', but no rows there"):
            mx.rake(data, margins)
    with pytest.raises(ValueError, match="'c', but no rows with a base weight above zero"):
        mx.rake({"g": list("abc")}, margins, base_weights=[1, 1, 0])


@pytest.mark.parametrize("holder", [dict, pd.DataFrame, pl.DataFrame])
def test_levels_with_no_target_and_missing_values_are_counted(holder):
    data = holder({"g": ["a", "b", "B ", None, None]})
    with pytest.raises(
        ValueError, match=r"'g' has no target for missing .* in 2 rows, 'B ' in 1 row\."
    ):
        mx.rake(data, {"g": {"a": 0.5, "b": 0.5}})


def test_labels_stored_as_text_are_not_guessed():
    with pytest.raises(
        ValueError, match=r"no target for '1' .*targets for 1, 2 match no row.*text"
    ):
        mx.rake({"g": ["1", "2"]}, {"g": {1: 3, 2: 3}})


def test_margins_that_clash_name_a_minimal_set():
    data = {"p": list("aabb"), "q": list("xxyy"), "r": list("uvuv")}
    margins = {"r": {"u": 5, "v": 5}, "p": {"a": 6, "b": 4}, "q": {"x": 5, "y": 5}}
    with pytest.raises(mx.InfeasibleError, match=r"of 'p' = [46], level '.' of 'q' = 5") as caught:
        mx.rake(data, margins)
    assert caught.value.constraints == ("p", "q")


def test_overlapping_margins_that_disagree_name_the_level_and_both_figures():
    margins = {"row": {"a": 52, "b": 48}, ("row", "column"): pd.DataFrame(25, [*"ab"], [*"xy"])}
    with pytest.raises(
        mx.InfeasibleError, match=r"about '.': a count of (52|48) against a count of 50"
    ):
        mx.rake(GRID, margins, units="counts")
    fit = mx.rake(GRID, margins, units="counts", rescale=True)
    assert fit.weights == pytest.approx([26, 26, 24, 24])


def test_a_total_or_mean_out_of_reach_gives_the_range_in_its_own_unit():
    with pytest.raises(mx.InfeasibleError, match=r"50 for the total of 'x'.*\[4, 16\]"):
        mx.rake(GRID, EVEN, totals={"x": 50})
    with pytest.raises(mx.InfeasibleError, match=r"5 for the mean of 'x'.*\[1, 4\]"):
        mx.rake(GRID, EVEN, means={"x": 5})
    with pytest.raises(mx.InfeasibleError, match=r"2030 for the mean of 'x'.*\[2021, 2024\]"):
        mx.rake({"x": [2021, 2024]}, means={"x": 2030})
    with pytest.raises(mx.InfeasibleError, match="In 'a', 'x' runs from 1 to 2, so it cannot"):
        mx.rake(GRID, means={"x": {"a": 3, "b": 3.5}}, by="row")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "nothing to rake"),
        ({"margins": [EVEN]}, "dict keyed by column"),
        ({"margins": {"rwo": {"a": 1}}}, "'rwo' is not in the data"),
        ({"margins": {"row": [2, 2]}}, "no labels"),
        ({"margins": {"row": 4}}, "labelled by 'row'"),
        ({"margins": {"row": {}}}, "empty"),
        ({"margins": {"row": {"a": "40%", "b": 0.6}}}, "for 'a' must hold real numbers"),
        ({"margins": {"row": {"a": np.nan, "b": 2}}}, "for 'a' is nan"),
        ({"margins": {"row": {"a": -1, "b": 5}}}, "-1 for 'a'"),
        ({"margins": {"row": {"a": 0, "b": 0}}}, "all zero"),
        ({"margins": {"row": pd.Series([1, 2, 3], list("aba"))}}, "'a' more than once"),
        ({"margins": {"row": {"a": {"x": 1}}}}, "pass by="),
        ({"margins": {"row": pl.DataFrame({"z": [1], "n": [1]})}}, "needs 'row' and one column"),
        ({"totals": {"x": {"a": 1}}}, "must be one number"),
        ({"totals": {"row": 1}}, "'row' must hold numbers"),
        ({"margins": EVEN, "totals": {"x": 10}, "population": 8}, "population is 8"),
        ({"totals": {"x": 10}}, "needs the size of the population"),
        ({"means": pd.Series([2, 3], ["x", "x"])}, "'x' more than once"),
        ({"margins": EVEN, "time_limit": 0}, "time_limit must be"),
        ({"margins": EVEN, "population": -1}, "population must be finite and positive"),
        ({"margins": EVEN, "ratio_bounds": (3, 1)}, "lower <= upper"),
        ({"margins": EVEN, "ratio_bounds": 3}, "must be a pair"),
        ({"margins": EVEN, "weight_bounds": (0, [1, 2])}, "2 entries"),
        ({"margins": EVEN, "ratio_bounds": (1, 2), "weight_bounds": (0, 0.5)}, "meets both"),
        ({"margins": EVEN, "soft": {"column": 1}}, "soft names 'column'"),
        ({"margins": EVEN, "soft": {"row": 0}}, "sigma of soft"),
        ({"margins": EVEN, "soft": {"row": 1}, "within": {"row": 1}}, "Choose one"),
        ({"margins": EVEN, "by": "column", "overall": ["x"]}, "overall names 'x'"),
        ({"means": {"x": {"z": 2}}, "by": "column"}, "groups in the data are 'x', 'y'"),
        ({"margins": EVEN, "by": [*"uvuv"]}, "'u' is not in the data"),
        ({"margins": EVEN, "by": "column", "population": {"x": 4, "y": 5}}, "in group 'y'"),
        (
            {"margins": EVEN | {"column": {"x": 3, "y": 5}}, "by": "column", "population": 8},
            "'x' of 'column' a size of 3",
        ),
    ],
)
def test_malformed_arguments(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mx.rake(GRID, **arguments)


def test_the_time_limit_covers_reading_the_targets(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(deadline.time, "monotonic", lambda: clock[0])

    class SlowTable(dict):
        def items(self):
            clock[0] += 60
            return super().items()

    margins = {"row": SlowTable(a=2, b=2), "column": SlowTable(x=1, y=3)}
    with pytest.raises(mx.ConvergenceError, match="time_limit"):
        mx.rake(GRID, margins, time_limit=100)
    fit = mx.rake(GRID, margins, time_limit=130)
    clock[0] += 1000
    assert fit.recalibrate([1, 1, 1, 1]).weights == pytest.approx([0.5, 1.5, 0.5, 1.5])
