"""The LIME estimators as members of scikit-learn, and their consistency."""

import pickle
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import maxent_cvx as mx
from maxent_cvx.lime import LIMEClassifier, LIMERegressor


@parametrize_with_checks([LIMEClassifier(), LIMERegressor(distortion=mx.Norm(1))])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


def test_a_large_sigma_reproduces_linear_functions_inside_the_hull():
    rng = np.random.default_rng(0)
    X, queries = rng.uniform(-1, 1, (500, 3)), rng.uniform(-0.4, 0.4, (50, 3))
    slopes = rng.normal(size=(3, 2))
    model = LIMERegressor(60, sigma=1e4).fit(X, X @ slopes + 7)
    np.testing.assert_allclose(model.predict(queries), queries @ slopes + 7, atol=1e-8)


def test_a_tiny_sigma_gives_uniform_nearest_neighbours():
    rng = np.random.default_rng(1)
    X, queries, y = rng.normal(size=(80, 3)), rng.normal(size=(20, 3)), rng.integers(3, size=80)
    settings = {"n_neighbors": 7, "metric": "manhattan"}
    for ours, theirs, method in [
        (LIMERegressor, KNeighborsRegressor, "predict"),
        (LIMEClassifier, KNeighborsClassifier, "predict_proba"),
    ]:
        found = getattr(ours(sigma=1e-10, **settings).fit(X, y), method)(queries)
        expected = getattr(theirs(**settings).fit(X, y), method)(queries)
        np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "a"],
        [True, False, False],
        np.array([9, -3, -3], dtype=np.int8),
        pd.Series(["b", "a", "a"], index=[5, 5, 1], dtype=pd.CategoricalDtype(["z", "b", "a"])),
        pl.Series(["b", "a", "a"]),
        np.array([7, 2, 2], dtype=object),
        [date(2020, 5, 1), date(2019, 1, 1), date(2019, 1, 1)],
    ],
    ids=["text", "boolean", "narrow", "categorical", "polars", "objects", "dates"],
)
def test_labels_of_any_type_come_back(labels):
    model = LIMEClassifier(n_neighbors=2).fit([[0], [1], [5]], labels)
    assert model.predict([[0.25], [0.75]]).tolist() == list(labels)[:2]
    np.testing.assert_allclose(model.predict_proba([[0.25]]), [[0.25, 0.75]], atol=1e-9)


def test_a_missing_label_is_named():
    with pytest.raises(TypeError, match="of type NoneType, str"):
        LIMEClassifier().fit([[0], [1]], ["a", None])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_column_name(frame):
    columns = {"a": [0, 1, 0], "b": [False, False, True]}
    model = LIMERegressor().fit(frame(columns), [0, 10, 100])
    assert model.predict(frame({"a": [0.2], "b": [0.3]})) == pytest.approx([32])
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame({"b": [0.3], "a": [0.2]}))


def test_a_fitted_model_keeps_its_own_data_and_pickles():
    X, y = np.array([[0.0], [1.0]]), np.array([0.0, 8.0])
    model = LIMERegressor().fit(X, y)
    X[:], y[:] = 3, 3
    assert pickle.loads(pickle.dumps(model)).predict([[0.25]]) == pytest.approx([2])
    np.testing.assert_allclose(model.neighbor_weights([[0.9]]).toarray(), [[0.1, 0.9]])


def test_a_grid_search_tunes_a_pipeline():
    X = np.random.default_rng(2).uniform(size=(150, 2)) * [1, 1000]
    grid = {
        "limeregressor__sigma": [1e-6, 100],
        "limeregressor__distortion": [mx.Norm(1), mx.Norm(2), mx.Squared()],
    }
    pipeline = make_pipeline(StandardScaler(), LIMERegressor(n_neighbors=100))
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, X @ [1000, 1])
    # With every sample a neighbour, uniform weights predict a constant; LIME fits the plane.
    assert search.best_params_["limeregressor__sigma"] == 100
    assert search.best_score_ > 0.99


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"n_neighbors": 0}, ValueError, "n_neighbors"),
        ({"n_neighbors": 2.5}, TypeError, "n_neighbors"),
        ({"sigma": -1}, ValueError, "sigma"),
        ({"distortion": mx.Norm}, TypeError, "distortion"),
        ({"distortion": mx.Squared([1, 2])}, ValueError, "one row for each feature"),
        ({"metric": "precomputed"}, ValueError, "interpolates features"),
    ],
)
def test_bad_settings_are_refused_by_fit(settings, error, words):
    with pytest.raises(error, match=words):
        LIMERegressor(**settings).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_theorem_5_2_lime_is_consistent(p):
    rng, sigma = np.random.default_rng(52), 3.0

    def truth(X):
        return np.sin(3 * X[:, 0]) + X[:, 1] ** 2

    queries, errors = rng.uniform(-1, 1, (300, 2)), []
    for n in (100, 1000, 10_000):
        X, k = rng.uniform(-1, 1, (n, 2)), round(n**0.5)
        model = LIMERegressor(k, sigma, mx.Norm(p)).fit(X, truth(X) + rng.normal(0, 0.5, n))
        errors.append(np.mean((model.predict(queries) - truth(queries)) ** 2))
        # The proof's key step, in its sharp form: no weight outgrows another, whatever n is.
        weights = model.neighbor_weights(queries)
        logs, near = np.log(weights.data).reshape(-1, k), X[weights.indices].reshape(-1, k, 2)
        apart = np.linalg.norm(near[:, :, None] - near[:, None], p, axis=-1)
        assert (logs[:, :, None] - logs[:, None] <= sigma * apart + 1e-8).all()
    assert errors[0] > 2 * errors[1] > 4 * errors[2]
    # The noise that is left after averaging k = 100 targets evenly is 0.25 / k.
    assert errors[2] < 2 * 0.25 / 100


def test_neighbours_do_not_depend_on_the_origin():
    X = np.random.default_rng(0).integers(0, 1024, (80, 20)) / 256
    near, far = (LIMERegressor(5, 1.0).fit(X + c, X[:, 0]).predict(X + c + 0.5) for c in (0, 1e9))
    np.testing.assert_allclose(far, near, atol=1e-5)
