"""LIME as scikit-learn estimators."""

from __future__ import annotations

import numbers
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from .._base.containers import column_labels, index_of, is_dict
from .._base.inputs import Array, as_floats, as_real
from .._base.labels import label_order, shared_index, table_index
from .._model.distortions import Distortion, checked_distortion
from .._verify.certificate import DEFAULT_TOL
from .weights import Weigher

_EUCLIDEAN = ("euclidean", "l2", "minkowski", "nan_euclidean", "sqeuclidean")


class _LIME(BaseEstimator):
    """The neighbour search and the weights, which both estimators share."""

    def __init__(
        self,
        n_neighbors: int = 20,
        sigma: float = 10.0,
        distortion: Distortion | None = None,
        *,
        metric: Any = "euclidean",
        tol: float = DEFAULT_TOL,
        time_limit: float | None = None,
        progress: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.sigma = sigma
        self.distortion = distortion
        self.metric = metric
        self.tol = tol
        self.time_limit = time_limit
        self.progress = progress

    def neighbor_weights(self, X: Any) -> csr_array:
        """The weight that each query puts on each training sample.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_queries, n_samples_fit)
            Each row sums to one and stores its neighbours, nearest first.
        """
        check_is_fitted(self)
        points = check_array(_numbers(X), dtype=np.float64, estimator=self, input_name="X")
        validate_data(self, points if is_dict(X) else X, reset=False, skip_check_array=True)
        # scikit-learn compares only names that are text.
        if self._labels and (labels := column_labels(X)) and labels != self._labels:
            points = points[:, label_order(labels, self._labels, "X")]
        weigher, n = self._weigher(), len(points)
        nearest = self._search.kneighbors(points - self._origin, weigher.k, return_distance=False)
        weights = weigher.weigh(
            n,
            lambda run: (self._samples[nearest[run]], points[run]),
            self.time_limit,
            self.progress,
        )
        entries = (weights.ravel(), nearest.ravel(), np.arange(n + 1) * weigher.k)
        return csr_array(entries, shape=(n, self.n_samples_fit_))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, or R², of the predictions. Labelled rows must be in the same order."""
        _check_rows(X, y)
        shared_index(table_index(X, "X"), index_of(sample_weight), "sample_weight")
        return float(super().score(X, y, sample_weight))

    def _remember(self, X: Any, y: Any, **checks: Any) -> Any:
        """Index a copy of the samples, and give back the checked targets."""
        if self.metric == "precomputed":
            raise ValueError("LIME interpolates features, so metric cannot be 'precomputed'.")
        _check_rows(X, y)
        self._samples, y = check_X_y(
            _numbers(X), y, dtype=np.float64, order="C", copy=True, estimator=self, **checks
        )
        validate_data(self, self._samples if is_dict(X) else X, y, skip_check_array=True)
        self._labels = column_labels(X)
        self.n_samples_fit_ = len(self._samples)
        self._search = NearestNeighbors(n_neighbors=self._weigher().k, metric=self.metric)
        # scikit-learn expands the square in a Euclidean distance, which cancels far from zero.
        euclidean = isinstance(self.metric, str) and self.metric in _EUCLIDEAN
        self._origin = self._samples[0] if euclidean else 0.0
        self._search.fit(self._samples - self._origin)
        return y

    def _weigher(self) -> Weigher:
        k = check_scalar(self.n_neighbors, "n_neighbors", numbers.Integral, min_val=1)
        k = min(int(k), self.n_samples_fit_)
        distortion = self.distortion
        if distortion is not None:
            distortion = checked_distortion(distortion).for_rows(self._labels, "LIME")
        return Weigher.checked(k, self._samples.shape[1], distortion, self.sigma, self.tol)


def _check_rows(X: Any, y: Any) -> None:
    shared_index(table_index(X, "X"), index_of(y), "y")


def _numbers(X: Any) -> Any:
    """A frame as numbers, since scikit-learn would take a date for one."""
    return X if column_labels(X) is None else as_real(X, "X")


class LIMERegressor(_LIME, MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Average the nearest neighbours' targets with the weights of `lime_weights`.

    Parameters
    ----------
    n_neighbors : int
        How many neighbours to weigh. A smaller training set is used whole.
    sigma : float
        The penalty's weight. Near zero this is k-NN; when it is large the weights
        interpolate linearly. It depends on the features' units, so scale them.
    distortion : Distortion, optional
        Any distortion of the residual in the features. The default is ``Norm(2)``.
    metric : str or callable
        The distance that picks the neighbours, as in ``sklearn.neighbors.NearestNeighbors``.
    tol, time_limit, progress
        As in `lime_weights`, for each call that predicts.

    Examples
    --------
    >>> from maxent_cvx.lime import LIMERegressor
    >>> model = LIMERegressor(n_neighbors=3).fit([[0], [1], [2], [3]], [0, 10, 20, 30])
    >>> model.predict([[0.4], [2.2]]).round(6)
    array([ 4., 22.])
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Store samples of shape (n, m) and targets of shape (n,) or (n, n_outputs)."""
        self._targets = as_floats(self._remember(X, y, multi_output=True, y_numeric=True), "y")
        return self

    def predict(self, X: Any) -> Array:
        """The weighted mean of each query's neighbours' targets."""
        return np.asarray(self.neighbor_weights(X) @ self._targets)


class LIMEClassifier(_LIME, ClassifierMixin, BaseEstimator):
    """Let the nearest neighbours vote with the weights of `lime_weights`.

    The parameters are those of `LIMERegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    Examples
    --------
    >>> from maxent_cvx.lime import LIMEClassifier
    >>> model = LIMEClassifier(n_neighbors=2).fit([[0], [1], [5]], ["low", "high", "high"])
    >>> model.classes_.tolist(), model.predict_proba([[0.25]]).round(6).tolist()
    (['high', 'low'], [[0.25, 0.75]])
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Store samples of shape (n, m) and one label for each."""
        labels = self._remember(X, y)
        if labels.dtype.kind == "f":
            check_classification_targets(labels)
        try:
            self.classes_, codes = np.unique(labels, return_inverse=True)
        except TypeError as error:
            kinds = sorted({type(label).__name__ for label in labels})
            raise TypeError(
                f"The labels cannot be sorted: they are of type {', '.join(kinds)}. Remove the "
                "samples whose label is missing, and give the rest one type, such as str."
            ) from error
        self._votes = csr_array((np.ones(codes.size), codes, np.arange(codes.size + 1)))
        return self

    def predict_proba(self, X: Any) -> Array:
        """The weight on each class, in the order of ``classes_``."""
        votes = (self.neighbor_weights(X) @ self._votes).toarray()
        # Rounding must not take a unanimous vote above one.
        return np.asarray(votes / votes.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Any:
        """The class with the most weight."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]
