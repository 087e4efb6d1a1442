"""Whatever carries labels is matched by them, or refused."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import maxent_cvx as mx
from maxent_cvx.lime import LIMERegressor, lime_weights

NAMES = ["a", "b", "c"]
# A cycle, so that a permutation mistaken for its inverse shows.
CYCLE = ["b", "c", "a"]
X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=NAMES)
TARGET = pd.Series([0.3, -0.2, 0.1], NAMES)
SCALES = pd.Series([0.05, 1.0, 20.0], NAMES)
COV = pd.DataFrame([[0.1, 0.2, 0.0], [0.2, 1.0, 0.5], [0.0, 0.5, 9.0]], NAMES, NAMES)
DAYS = pd.date_range("2024-03-01", periods=60)


def solve(prior=None, **constraints):
    return mx.Problem(prior).subject_to(**constraints).solve()


def labelled_vectors(series):
    cycled = series[CYCLE]
    row = {name: [value] for name, value in cycled.items()}
    frames = pd.DataFrame(row), pl.DataFrame(row), pa.table(row), cycled.to_frame("value")
    return [cycled, cycled.to_dict(), next(frames[0].itertuples(index=False)), *frames]


@pytest.mark.parametrize("target", labelled_vectors(TARGET))
def test_targets_follow_their_labels(target):
    assert_allclose(solve(m=mx.mean(X) == target).weights @ X, TARGET, atol=1e-8)


@pytest.mark.parametrize("scales", labelled_vectors(SCALES))
@pytest.mark.parametrize("make", [mx.Squared, lambda weights: mx.Norm(2, weights)])
@pytest.mark.parametrize("relaxed", [mx.Constraint.soft, mx.Constraint.within])
def test_a_distortion_follows_its_labels(scales, make, relaxed):
    rows = mx.mean(X) == TARGET
    expected = solve(m=relaxed(rows, make(SCALES.tolist()), 0.05))
    assert_allclose(solve(m=relaxed(rows, make(scales), 0.05)).weights, expected.weights)


@pytest.mark.parametrize(
    "cov",
    [
        COV.loc[CYCLE, CYCLE],
        COV.loc[CYCLE, ["c", "b", "a"]],
        COV.loc[CYCLE, ["c", "b", "a"]].to_dict(),
        COV.loc[CYCLE, CYCLE].reset_index(drop=True),
        COV.loc[CYCLE, CYCLE].set_axis(range(3), axis=1),
        pl.from_pandas(COV.loc[CYCLE, CYCLE]),
    ],
)
def test_a_covariance_follows_its_labels_on_both_axes(cov):
    solution = solve(m=(mx.mean(X) == TARGET).soft(mx.Squared(cov)))
    assert_allclose(COV.to_numpy() @ solution.y, solution.weights @ X - TARGET, atol=1e-8)


def test_a_labelled_residual_is_matched_too():
    r = TARGET[CYCLE]
    assert mx.Norm(1, SCALES).value(r) == pytest.approx(SCALES @ TARGET.abs())
    assert mx.Norm(1, SCALES).dual_norm(r) == pytest.approx((TARGET / SCALES).abs().max())
    expected = TARGET @ np.linalg.solve(COV, TARGET) / 2
    assert mx.Squared(COV).value(r.to_frame().T) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: mx.mean(X.to_numpy()) == TARGET, "no column names"),
        (lambda: solve(m=(mx.mean(X.to_numpy()) == 0).soft(mx.Squared(COV))), "'m'.*no column"),
        (lambda: solve(m=(mx.mean(X) == 0).soft(mx.Norm(1, SCALES[:2]))), "'m'.*Missing: 'c'"),
        (lambda: mx.mean(X) == TARGET.rename({"c": "d"}), "Missing: 'c'. Unknown: 'd'"),
        (lambda: mx.mean(X) == TARGET.rename({"c": "a"}), "Repeated: 'a'"),
        (lambda: mx.mean(X.set_axis([1, 2, 3], axis=1)) == pd.Series([0, 0, 0]), "Unknown: 0"),
        (lambda: mx.Squared(COV.rename(index={"a": "z"})), "Unknown: 'z'"),
        (lambda: mx.mean(X[["a", "b"]]) - mx.mean(X[["b", "c"]]), "Unknown: 'c'"),
        (lambda: mx.Problem.from_arrays(X.T.to_numpy(), TARGET), "no column names"),
        (lambda: solve(m=mx.mean(X.to_numpy()) == 0).tilt(X), "no column names"),
        (lambda: solve(m=mx.mean(X) == 0, v=mx.mean(X**2) == 1).tilt(X), "both have a column"),
    ],
)
def test_labels_that_cannot_be_matched_are_refused(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_default_labels_are_positions():
    plain = pd.Series(TARGET.to_numpy())
    for values in (X, X.to_numpy(), X.set_axis(DAYS)):
        solution = solve(pd.Series(np.ones(60)), m=mx.mean(values) == plain)
        assert_allclose(solution.weights @ X, TARGET, atol=1e-8)
    assert solution.index.equals(DAYS)


def test_arithmetic_matches_columns_and_keeps_their_labels():
    moment = mx.mean(np.zeros((60, 3))) + mx.mean(X) + (mx.mean(X[CYCLE]) + SCALES)
    solution = solve(m=moment * SCALES[CYCLE] == ((2 * TARGET + SCALES) * SCALES)[CYCLE])
    assert_allclose(solution.weights @ X, TARGET, atol=1e-8)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (DAYS, DAYS.shift(1)),
        (DAYS, DAYS.shift(100)),
        (DAYS, DAYS[::-1]),
        (pd.RangeIndex(60), pd.RangeIndex(1, 61)),
        (pd.Index([0, 1] * 30), pd.Index([1, 0] * 30)),
        (
            pd.MultiIndex.from_product([[0, 1], DAYS[:30]]),
            pd.MultiIndex.from_product([[1, 2], DAYS[:30]]),
        ),
    ],
)
def test_outcomes_with_other_labels_are_refused(ours, theirs):
    x, other = X["a"].set_axis(ours), pd.Series(1 / 60, theirs)
    problem = mx.Problem().subject_to(m=mx.mean(x) == 0)
    data = pd.DataFrame({"t": [0, 1] * 30, "x": x})
    actions = [
        lambda: problem.subject_to(n=mx.mean(other) <= 1),
        lambda: mx.mean(x) + mx.mean(other),
        lambda: mx.mean({"x": x, "other": other}),
        lambda: solve(other, m=mx.mean({"x": x}) == 0),
        lambda: solve(other.to_frame().T, m=mx.mean(x) == 0),
        lambda: mx.Problem(x**2, ratio_bounds=(other, None)),
        lambda: mx.Problem.from_arrays([x, other], 0),
        lambda: mx.Problem.from_arrays([x], 0, other),
        lambda: mx.ReverseProblem.from_arrays(x.to_frame().T, 0, other),
        lambda: problem.verify(other),
        lambda: problem.solve().mean(other),
        lambda: problem.solve().variance({"other": other}),
        lambda: mx.entropy_balance(data, "t", ["x"], base_weights=other),
        lambda: mx.entropy_balance(data, "t", ["x"]).effect(other),
        lambda: LIMERegressor().fit(x.to_frame(), other),
    ]
    for action in actions:
        with pytest.raises(ValueError, match=r"index labels.*Reindex"):
            action()


def test_from_arrays_reads_the_labels_of_a_frame():
    senses = {"c": "==", "a": "<=", "b": "=="}
    found = mx.Problem.from_arrays(X.T, TARGET[CYCLE], None, senses, mx.Squared(SCALES[CYCLE]), 9)
    plain = mx.Problem.from_arrays(
        X.T.to_numpy(), TARGET.tolist(), None, ["<=", "==", "=="], mx.Squared(SCALES.tolist()), 9
    )
    assert_allclose(found.solve().weights, plain.solve().weights)
    assert found.solve().summary()["constraint"][0] == "moments[a]"


def test_multipliers_follow_their_names():
    pair, last = mx.mean(X[["a", "b"]]) == TARGET[:2], mx.mean(X["c"]) == 0.1
    solution = solve(last=last, pair=pair)
    problem = mx.Problem().subject_to(pair=pair, last=last)
    by_row = pd.Series(solution.y, solution.summary()["constraint"])
    for y in (solution, solution.multipliers, by_row):
        assert problem.verify(solution.weights, y).ok
        assert problem.solve(start=y).iterations <= 1
    assert not problem.verify(solution.weights, solution.y).ok
    with pytest.raises(ValueError, match="Unknown: 'other'"):
        problem.verify(solution.weights, by_row.rename({"last": "other"}))
    whole = mx.Problem().subject_to(m=mx.mean(X) == TARGET)
    assert whole.verify(solution.weights, pd.Series(solution.y, ["c", "a", "b"])).ok


def test_the_tilt_matches_new_columns_in_any_container():
    new = X[CYCLE]
    apart = solve(**{name: mx.mean(X[name]) == TARGET[name] for name in NAMES})
    for solution in (apart, solve(m=mx.mean(X) == TARGET)):
        for table in (new, pa.table(new), pl.from_pandas(new), new.to_dict("list")):
            assert_allclose(solution.tilt(table), 60 * solution.weights)
        for outcome in (new.iloc[0], new.iloc[0].to_dict()):
            assert_allclose(solution.tilt(outcome), 60 * solution.weights[:1])


def test_lime_matches_a_distortion_and_queries_to_the_features():
    def predicted(distortion, samples, queries):
        return LIMERegressor(8, 1.0, distortion).fit(samples, X["a"] ** 2).predict(queries)

    queries = X[:5] + 0.3
    expected = predicted(mx.Squared(SCALES.tolist()), X, queries)
    assert_allclose(predicted(mx.Squared(SCALES[CYCLE]), X, queries), expected)
    numbered = [table.set_axis([7, 8, 9], axis=1) for table in (X, queries)]
    found = predicted(mx.Squared(SCALES.tolist()), numbered[0], numbered[1][[8, 9, 7]])
    assert_allclose(found, expected)
    with pytest.raises(ValueError, match="no column names"):
        predicted(mx.Squared(SCALES), X.to_numpy(), queries.to_numpy())


def test_balancing_settings_follow_their_labels():
    data = X.assign(t=np.arange(60) % 3 == 0)
    given = {"tolerance": {"c": 0.2, "a": 0.01}, "moments": {"b": 2, "a": 1}}
    expected = mx.entropy_balance(data, "t", NAMES, **given)
    found = mx.entropy_balance(data, "t", NAMES, **{k: pd.Series(v) for k, v in given.items()})
    assert_allclose(found.weights, expected.weights)


def test_lime_weights_match_points_and_the_distortion_to_the_neighbours():
    expected = lime_weights(X.to_numpy(), TARGET.to_numpy(), mx.Squared(SCALES.tolist()))
    distortion, points = mx.Squared(SCALES[CYCLE]), pd.DataFrame([TARGET[CYCLE]] * 2)
    assert_allclose(lime_weights(X, TARGET[CYCLE], distortion), expected)
    assert_allclose(lime_weights([X, X[CYCLE]], points, distortion), [expected] * 2)
    with pytest.raises(ValueError, match="no column names"):
        lime_weights(X.to_numpy(), TARGET)


def test_plots_refuse_values_of_other_outcomes():
    solution, other = solve(m=mx.mean(X) == 0), X["a"][::-1] ** 2
    with pytest.raises(ValueError, match="another order"):
        mx.plots.prior_and_solution(solution, other)
    with pytest.raises(ValueError, match="another order"):
        mx.plots.exponential_form(solution, weights=other)
