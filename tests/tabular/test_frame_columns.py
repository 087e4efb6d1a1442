"""Columns as people hold them are read as the clean column, or refused with the cause."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from maxent_cvx.tabular.categories import encoded
from maxent_cvx.tabular.estimates import Estimate
from maxent_cvx.tabular.frames import Frame


def holders(values, pandas_types, polars_types):
    return [
        {"x": values},
        {"x": np.array(values)},
        pa.table({"x": values}),
        *(pd.DataFrame({"x": pd.Series(values, dtype=kind)}) for kind in pandas_types),
        *(pl.DataFrame({"x": values}).cast(kind) for kind in polars_types),
    ]


def texts(values):
    unused = ["a", "b", "unused", "z"]
    return holders(
        values,
        [object, "str", "string[python]", pd.ArrowDtype(pa.string()), pd.CategoricalDtype(unused)],
        [pl.String, pl.Categorical, pl.Enum(unused)],
    )


def integers(values):
    return holders(
        values,
        [object, "Int8", "Float32", "int64[pyarrow]", "category", None],
        [pl.Int8, pl.Float32, pl.Decimal(9, 2)],
    )


def booleans(values):
    return holders(values, [object, "boolean", "bool[pyarrow]", None], [pl.Boolean])


@pytest.mark.parametrize(
    ("kinds", "values"),
    [
        (texts, ["z", "a", "z", "b"]),
        (integers, [120, -120, 120, 3]),
        (booleans, [True, False, True, True]),
    ],
)
def test_labels_are_coded_alike_in_every_type(kinds, values):
    for data in kinds(values):
        found = Frame(data).categorical("x")
        assert found.levels == tuple(sorted(set(values)))
        assert [found.levels[code] for code in found.codes] == values
        assert found.counts.tolist() == [values.count(level) for level in found.levels]


@pytest.mark.parametrize(("kinds", "values"), [(integers, [120, -120]), (booleans, [True, False])])
def test_numbers_are_read_alike_in_every_type(kinds, values):
    for data in kinds(values):
        array = Frame(data).numeric("x")
        assert array.dtype == np.float64
        assert array.tolist() == values


@pytest.mark.parametrize(
    ("kinds", "value", "reader"),
    [
        (texts, "a", Frame.categorical),
        (integers, 1, Frame.categorical),
        (integers, 1, Frame.numeric),
        (booleans, True, Frame.categorical),
        (booleans, True, Frame.numeric),
    ],
)
def test_missing_values_are_counted(kinds, value, reader):
    for data in kinds([value, None, value, None]):
        with pytest.raises(ValueError, match=r"'x' has 2 missing value.* (row|index) 1"):
            reader(Frame(data), "x")


def test_equal_labels_in_distinct_objects_share_a_level():
    labels = ["ab", "".join("ab"), "c", None, np.nan] * 10_000
    found = encoded(pd.Series(labels, dtype=object)).tidied()
    assert found.levels == ("ab", "c", None)
    assert found.codes.tolist() == [0, 0, 1, 2, 2] * 10_000


def test_text_and_dates_are_not_numbers():
    day = datetime.date(2020, 1, 1)
    data = {"text": ["1.5", "2"], "word": ["1", "n/a"], "day": [day, day], "n": [Decimal(1)] * 2}
    for frame in map(Frame, (data, pd.DataFrame(data), pl.DataFrame(data))):
        assert [frame.is_numeric(name) for name in data] == [False, False, False, True]
        with pytest.raises(TypeError, match="'text' holds numbers stored as text"):
            frame.numeric("text")
        with pytest.raises(TypeError, match="'word' must hold numbers, but holds 'n/a'"):
            frame.numeric("word")
        with pytest.raises(TypeError, match="'day' must hold numbers"):
            frame.numeric("day")


def test_vectors_must_line_up_with_the_rows():
    data = pd.DataFrame({"weight": [1.0, 2.0, -3.0]}, index=[7, 5, 6])
    frame = Frame(data)
    with pytest.raises(ValueError, match="another order"):
        frame.numeric(data["weight"].sort_index())
    with pytest.raises(ValueError, match="2 entries, but the data have 3 rows"):
        frame.numeric([1, 2])
    with pytest.raises(ValueError, match="Did you mean 'weight'"):
        frame.numeric("wieght")
    with pytest.raises(ValueError, match=r"1 negative value.*at index 6"):
        frame.base_weights("weight")
    with pytest.raises(TypeError, match="collect"):
        Frame(pl.LazyFrame({"x": [1]}))


def test_results_keep_the_index_and_ignore_later_changes():
    data = pd.DataFrame({"x": [3, 1, 2]}, index=["b", "a", "b"])
    frame = pickle.loads(pickle.dumps(Frame(data)))
    live = Frame(data)
    data["x"], data.index = [7, 8, 9], [0, 1, 2]
    expected = pd.Series([3.0, 1.0, 2.0], index=["b", "a", "b"], name="w")
    for one in (frame, live):
        pd.testing.assert_series_equal(one.series(one.numeric("x"), "w"), expected)
    assert isinstance(Frame(pl.DataFrame({"x": [1]})).series(np.ones(1), "w"), pl.Series)


def test_interval_uses_the_degrees_of_freedom():
    # With one degree of freedom t is Cauchy, whose quartiles are -1 and 1.
    assert Estimate(5.0, 2.0, degrees_of_freedom=1).interval(0.5) == pytest.approx((3, 7))
    with pytest.raises(ValueError, match="between 0 and 1"):
        Estimate(5.0, 2.0).interval(95)


def test_a_dict_of_arrays_is_kept_as_it_was():
    data = {"x": np.array([1.0, 2.0])}
    frame = Frame(data)
    data["x"][0] = 9
    assert frame.numeric("x").tolist() == [1, 2]


def test_a_repeated_name_matters_only_if_it_is_used():
    frame = Frame(pd.DataFrame([[1, 2, 3]], columns=["x", "note", "note"]))
    assert frame.numeric("x").tolist() == [1]
    with pytest.raises(ValueError, match="'note' names 2 columns"):
        frame.numeric("note")


def test_an_outcome_added_later_is_told_how_to_pass_it():
    data = pd.DataFrame({"x": [1, 2]})
    frame = Frame(data)
    data["log_x"] = np.log(data["x"])
    with pytest.raises(ValueError, match="added after the fit, pass its values"):
        frame.outcome("log_x", None)


@pytest.mark.parametrize("reader", ["numeric", "categorical"])
def test_masked_entries_are_missing(reader):
    frame = Frame({"x": np.ma.array([1, 2, 2], mask=[False, False, True])})
    with pytest.raises(ValueError, match=r"1 missing value.*row 2"):
        getattr(frame, reader)("x")


def test_a_bare_categorical_holds_labels():
    frame = Frame({"coded": pd.Categorical(["1", "2"]), "text": ["1", "2"]})
    assert frame.is_categorical("coded")
    assert not frame.is_categorical("text")
