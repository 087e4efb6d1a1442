"""Every container gives the answer of the clean pandas frame, or names the column at fault."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import maxent_cvx as mx
from maxent_cvx.lime import LIMERegressor

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "t": RNG.random(200) < 0.4,
        "age": RNG.integers(18, 90, 200).astype(np.int8),
        "grade": pd.Categorical(RNG.choice([1, 2, 5], 200)),
        "y": RNG.normal(size=200),
    }
)


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def chunked(frame):
    """Each chunk has a dictionary of its own."""
    halves = frame[:3].copy(), frame[3:].copy()
    for half in halves:
        for name in half.select_dtypes("category"):
            half[name] = half[name].cat.set_categories(half[name].dropna().unique().tolist())
    return pa.concat_tables(map(arrow, halves))


HOLDERS = [
    lambda frame: frame,
    arrow,
    chunked,
    lambda frame: arrow(frame).to_batches()[0],
    lambda frame: arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
    lambda frame: frame.convert_dtypes(),
    lambda frame: dict(frame.items()),
    lambda frame: {name: column.array for name, column in frame.items()},
    lambda frame: {name: pd.Index(column) for name, column in frame.items()},
    lambda frame: {name: pa.array(column) for name, column in frame.items()},
]


@pytest.mark.parametrize("hold", HOLDERS)
def test_front_ends_agree_with_the_clean_frame(hold):
    def answers(data):
        balanced = mx.entropy_balance(data, "t", ["age", "grade"])
        raked = mx.rake(data, {"grade": {1: 500, 2: 300, 5: 200}})
        figures = balanced.effect("y", cluster="age").se, raked.mean("y").value
        return np.r_[np.asarray(balanced.weights), np.asarray(raked.weights), figures]

    assert_allclose(answers(hold(CLEAN)), answers(CLEAN))


@pytest.mark.parametrize(
    "hold",
    [
        *HOLDERS,
        lambda frame: pl.DataFrame(frame.to_dict("list")),
        lambda frame: frame.to_records(index=False),
    ],
)
def test_tables_of_features_are_read_alike(hold):
    target = {"y": 0.1, "grade": 3, "t": 0.5, "age": 50}
    solution = mx.Problem().subject_to(m=mx.mean(hold(CLEAN)) == target).solve()
    assert_allclose(solution.weights @ CLEAN.to_numpy(float), [0.5, 50, 3, 0.1])
    assert_allclose(solution.mean(hold(CLEAN)), [0.5, 50, 3, 0.1])


@pytest.mark.parametrize("hold", HOLDERS)
def test_a_null_among_coded_values_is_missing(hold):
    frame = CLEAN.copy()
    frame.loc[7, "grade"] = None
    data, uniform = hold(frame), mx.Problem(np.ones(200)).solve()
    actions = [
        lambda: mx.Problem().subject_to(m=mx.mean(data) == 0),
        lambda: mx.Problem().subject_to(m=mx.mean(data["grade"]) == 2),
        lambda: mx.Problem(data["grade"]),
        lambda: uniform.mean(data),
        lambda: mx.entropy_balance(data, "t", ["grade"]),
        lambda: mx.entropy_balance(data, "t", ["age"]).effect("grade"),
    ]
    for action in actions:
        with pytest.raises(ValueError, match=r"nan at position|1 missing"):
            action()


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table, pd.DataFrame, dict])
@pytest.mark.parametrize(
    "moment", [datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1), datetime.timedelta(2)]
)
def test_dates_beside_numbers_are_not_numbers(table, moment):
    data = table({"x": [0.0, 1.0], "when": [moment, moment]})
    for read in (
        mx.mean,
        mx.Problem([1, 1]).solve().mean,
        lambda X: LIMERegressor().fit(X, [0, 1]),
    ):
        with pytest.raises(TypeError, match="column 'when', must hold real numbers"):
            read(data)


@pytest.mark.parametrize(
    "kind", [sparse.csr_matrix, sparse.coo_matrix, sparse.dok_matrix, sparse.csc_array]
)
def test_arithmetic_on_large_sparse_input(kind):
    k = 100_000
    dense = np.zeros((k, 3))
    dense[np.arange(0, k, 50), np.arange(k // 50) % 3] = 1
    x, factors = np.linspace(0, 1e-2, k), [1, 2, 3]
    moment = (mx.mean(kind(dense)) + mx.mean(x)) * factors - mx.mean(kind(dense)) / 2
    combined, planted = (dense + x[:, None]) * factors - dense / 2, np.exp(dense[:, 0])
    planted /= planted.sum()
    solution = mx.Problem().subject_to(m=moment == planted @ combined).solve()
    assert_allclose(solution.weights @ combined, planted @ combined)
    assert_allclose(solution.mean(kind(dense)), solution.weights @ dense)


def test_one_large_sparse_column_adds_to_several():
    several = sparse.random_array((300_000, 2), density=0.01, rng=0, format="csr")
    total = mx.mean(several) + mx.mean(several[:, [0]])
    assert_allclose(total.rows.toarray().T, several.toarray() @ [[2, 1], [0, 1]])


@pytest.mark.parametrize("hold", [HOLDERS[0], HOLDERS[6], HOLDERS[7]])
def test_a_fit_ignores_cells_edited_afterwards(hold):
    frame = CLEAN.copy()
    fit = mx.entropy_balance(hold(frame), "t", ["age"])
    frame.loc[frame["t"], "y"] = 100.0
    frame.loc[frame["t"], "grade"] = 5
    expected = mx.entropy_balance(CLEAN, "t", ["age"])
    for outcome in ("y", "grade"):
        assert fit.effect(outcome).value == pytest.approx(expected.effect(outcome).value)


def test_a_column_keyed_by_row_is_refused():
    with pytest.raises(TypeError, match="Column 't' is a dict"):
        mx.entropy_balance(CLEAN.to_dict(), "t", ["age"])
