"""The LIME weights of many queries, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import deadline
from .._base.containers import Labels, column_labels
from .._base.inputs import Array, as_floats, as_real, as_table, positive_number
from .._base.labels import Labelled, in_label_order
from .._base.threads import fold
from .._base.watch import Watch
from .._linalg.dense import Dense
from .._model.blocks import Block
from .._model.constraints import fixed
from .._model.distortions import Distortion, FixedDistortion, Norm, checked_distortion
from .._model.form import Form
from .._model.objectives.softmax import Softmax
from .._model.penalty import Penalty
from .._verify.certificate import DEFAULT_TOL
from ..errors import ConvergenceError
from ..solvers import driver
from ..solvers.lockstep import batch

# The neighbours, of shape (n, k, m), and the points, (n, m), of a run of queries.
Gather = Callable[[slice], tuple[Any, Any]]

_OUT_OF_TIME = "reached its time_limit. Raise the limit, or pass fewer queries."


def lime_weights(
    neighbors: Any,
    points: Any,
    distortion: Distortion | None = None,
    sigma: float = 10.0,
    *,
    tol: float = DEFAULT_TOL,
    time_limit: float | None = None,
    progress: bool = False,
) -> Array:
    """Weigh each point's neighbours by minimising ``-H(w) + sigma * D(w @ neighbors - point)``.

    This is (23). Every query's weights pass the certificate, whether or not the point lies in
    its neighbours' hull.

    Parameters
    ----------
    neighbors : array_like of shape (n, k, m), or (k, m) for one query
        The k neighbours of each point. Only a batch at a time is copied.
    points : array_like of shape (n, m), or (m,) for one query
    distortion : Distortion, optional
        Any distortion of the m residuals. The default is ``Norm(2)``.
    sigma : float
        The penalty on each unit of distortion, in nats. Near zero the weights are uniform.
    tol : float
        The bound on every figure of each query's certificate.
    time_limit : float, optional
        Seconds after which to give up.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    ndarray of shape (n, k), or (k,) for one query
        Each row sums to one.

    Raises
    ------
    ConvergenceError
        If time runs out or a query cannot be certified. Its ``weights`` hold the certified
        rows, and NaN in the others.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> from maxent_cvx.lime import lime_weights
    >>> neighbors = [[[0.0], [1.0]], [[0.0], [1.0]]]
    >>> lime_weights(neighbors, [[0.25], [7.0]], mx.Norm(1), sigma=2.0).round(4)
    array([[0.75  , 0.25  ],
           [0.1192, 0.8808]])
    """
    neighbors, points, labels = _by_feature(neighbors, points)
    if distortion is not None:
        distortion = checked_distortion(distortion).for_rows(labels, "LIME")
    near, at = as_real(neighbors, "neighbors"), as_real(points, "points")
    if near.ndim not in (2, 3) or at.shape != near.shape[:-2] + near.shape[-1:]:
        swapped = near.ndim == 3 and at.shape == near.shape[:2]
        raise ValueError(
            f"neighbors has shape {near.shape} and points {at.shape}, but they must be (n, k, m) "
            "and (n, m): n queries, each with k neighbours of m features."
            + " The last two axes of neighbors look transposed."
            * swapped
        )
    if 0 in near.shape[-2:]:
        raise ValueError(
            f"neighbors has shape {near.shape}: give each query at least one neighbour and "
            "one feature."
        )
    answer_shape = near.shape[:-1]
    near, at = (near, at) if near.ndim == 3 else (near[None], at[None])
    weigher = Weigher.checked(near.shape[1], near.shape[2], distortion, sigma, tol)
    _refuse_gaps(near, "neighbors")
    _refuse_gaps(at, "points")
    weights = weigher.weigh(len(at), lambda run: (near[run], at[run]), time_limit, progress)
    return weights.reshape(answer_shape)


def _by_feature(neighbors: Any, points: Any) -> tuple[Any, Any, Labels | None]:
    """The neighbours and the points, with their features in one order, and its labels."""
    if isinstance(neighbors, list | tuple) and neighbors and column_labels(neighbors[0]):
        features = Labelled(column_labels(neighbors[0]), None)
        neighbors = [features.arranged(one, "neighbors") for one in neighbors]
        return neighbors, features.arranged(points, "points"), features.keys
    if (labels := column_labels(neighbors)) is None and column_labels(points):
        # An array of three axes cannot be labelled, so a frame of points names its features.
        return neighbors, points, column_labels(points)
    return neighbors, in_label_order(points, labels, "points"), labels


def _refuse_gaps(values: Any, what: str) -> None:
    # The extremes show any NaN or inf, and need no temporary of the array's size.
    if not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
        for query, entries in enumerate(values):
            as_floats(entries, f"{what}[{query}]")


@dataclass(frozen=True)
class Weigher:
    """The problem (23) for queries with k neighbours of m features."""

    k: int
    m: int
    distortion: FixedDistortion
    sigma: float
    tol: float

    @classmethod
    def checked(cls, k: int, m: int, distortion: Any, sigma: Any, tol: Any) -> Weigher:
        """Take the settings as a user gives them."""
        distortion = Norm(2) if distortion is None else fixed(checked_distortion(distortion), m)
        distortion.check(m, "LIME, with one row for each feature,")
        return cls(k, m, distortion, positive_number(sigma, "sigma"), positive_number(tol, "tol"))

    def weigh(self, n: int, gather: Gather, time_limit: float | None, progress: bool) -> Array:
        """The weights of n queries: in lockstep where that works, then one by one."""
        weights = np.full((n, self.k), np.nan)
        starts: dict[int, Array] = {}
        block = Block("point", slice(0, self.m), distortion=self.distortion, sigma=self.sigma)
        penalty = Penalty([block], targets := np.zeros(self.m), targets)

        def in_lockstep(run: slice) -> None:
            if deadline.remaining() < 0:
                return
            neighbors, points = (np.asarray(part, dtype=np.float64) for part in gather(run))
            found = batch.solve(penalty, neighbors.mT, points, self.tol)
            np.copyto(weights[run], found.weights, where=found.certified[:, None])
            for i in np.flatnonzero(~found.certified & np.isfinite(found.y).all(axis=1)):
                starts[run.start + i] = found.y[i].copy()
            watch.advance(int(found.certified.sum()))

        with Watch(time_limit, progress, total=n, unit="query") as watch:
            if runs := batch.runs(penalty, n, self.k):
                fold(in_lockstep, runs, lambda *_: None)
            for query in np.flatnonzero(np.isnan(weights[:, 0])).tolist():
                if deadline.remaining() < 0:
                    raise _unfinished(weights, _OUT_OF_TIME)
                (neighbors,), (point,) = gather(slice(query, query + 1))
                try:
                    weights[query] = self._alone(penalty, neighbors, point, starts.get(query))
                except ConvergenceError as error:
                    raise _unfinished(weights, _why(query, error)) from error
                watch.advance()
        return weights

    def _alone(self, penalty: Penalty, neighbors: Any, point: Any, start: Array | None) -> Array:
        A, b = Dense([as_table(neighbors.T, "neighbors")]), np.asarray(point, dtype=np.float64)
        form = Form(A, b, b, tuple(penalty.blocks), Softmax(self.k))
        return driver.solve(form, self.tol, start).weights


def _why(query: int, error: ConvergenceError) -> str:
    if deadline.remaining() < 0 or error.certificate is None:
        return _OUT_OF_TIME
    return (
        f"could not certify query {query}, whose worst figure is {error.certificate.worst:.1e}. "
        "Put the features on a common scale near one, lower sigma, or pass a larger tol."
    )


def _unfinished(weights: Array, why: str) -> ConvergenceError:
    done = int(np.count_nonzero(~np.isnan(weights[:, 0])))
    return ConvergenceError(
        f"LIME certified {done} of {len(weights)} queries, then {why}",
        weights,
        details={"status": why, "certified": done},
    )
