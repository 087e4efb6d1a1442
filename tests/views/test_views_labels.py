"""Numbers that carry labels are matched to a view's columns by them, or refused."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import maxent_cvx as mx

VALUES = np.random.default_rng(0).normal(size=(200, 2)) + np.array([0, 0.5])
FRAME = pd.DataFrame(VALUES, columns=["a", "b"])
NUMBERED = pd.DataFrame(VALUES, columns=[1, 0])


@pytest.mark.parametrize("table", [FRAME, pl.from_pandas(FRAME), pa.table(FRAME)])
def test_every_kind_of_table_is_matched_by_its_column_names(table):
    solution = mx.Problem().subject_to(v=mx.volatility(table) == {"b": 0.8, "a": 1.2}).solve()
    assert solution.volatility(VALUES) == pytest.approx([1.2, 0.8])


def test_a_correlation_matches_series_that_are_named_by_numbers():
    view = mx.correlation(NUMBERED[1], NUMBERED[0], means=pd.Series({0: 0.6, 1: 0.1})) == 0.3
    assert mx.Problem().subject_to(c=view).solve().mean(VALUES) == pytest.approx([0.1, 0.6])


def test_columns_with_one_name_each_keep_their_own_mean():
    twins = pd.DataFrame(VALUES, columns=["a", "a"])
    solution = mx.Problem().subject_to(v=mx.volatility(twins) == 0.8).solve()
    assert solution.volatility(VALUES) == pytest.approx([0.8, 0.8])
    assert solution.mean(VALUES) == pytest.approx(VALUES.mean(axis=0))


@pytest.mark.parametrize(
    "view",
    [
        lambda: mx.volatility(VALUES) == pd.Series({"b": 1, "a": 2}),
        lambda: mx.volatility(FRAME.a) == pd.Series({"b": 1}),
        lambda: mx.variance(FRAME, mean=pd.Series({"a": 0, "c": 0})),
        lambda: mx.quantile(pd.DataFrame(VALUES, columns=[1, 2]), 0.5) <= pd.Series([0, 1]),
        lambda: mx.cvar(FRAME.a, var=pd.Series({"b": 1})),
        lambda: mx.correlation(*VALUES.T, volatilities=pd.Series({"b": 1, "a": 2})),
    ],
)
def test_labels_that_match_no_column_are_refused(view):
    with pytest.raises(ValueError, match="is labelled"):
        view()


def test_a_series_of_confidences_is_read_by_name():
    problem = mx.Problem().subject_to(a=mx.mean(FRAME.a) == 0.3, b=mx.mean(FRAME.b) == 0)
    confidence = {"b": 0.2, "a": 0.7}
    by_series = mx.blend(problem, pd.Series(confidence))
    assert by_series.weights == pytest.approx(mx.blend(problem, confidence).weights)
    with pytest.raises(TypeError, match="plain list"):
        mx.blend([problem, problem], pd.Series(confidence))
