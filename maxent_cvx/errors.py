"""The ways in which a well-formed problem can fail to give an answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray


class InfeasibleError(Exception):
    """No distribution meets the hard constraints.

    Attributes
    ----------
    ray : ndarray of shape (m,)
        The proof, signed like ``y``: ``ray @ (A @ w - b) > 0`` for every allowed ``w``. It is
        None where a front end found the fault by other means.
    constraints : tuple of str
        Names that clash. Drop any one of them and the rest of this set can be met.
    rows : tuple of (str, int)
        The rows that the ray uses, as (constraint name, position within it).
    attainable : tuple of float or None
        Where one row is at fault, the least and greatest value that it can take.
    """

    def __init__(
        self,
        message: str,
        ray: NDArray[Any] | None = None,
        constraints: tuple[str, ...] = (),
        rows: tuple[tuple[str, int], ...] = (),
        attainable: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(message)
        self.ray = ray
        self.constraints = constraints
        self.rows = rows
        self.attainable = attainable


class ConvergenceError(Exception):
    """The solver stopped without an answer that the certificate accepts.

    Attributes
    ----------
    weights, y : ndarray or None
        The last iterate, if the solver gave one. It is not verified.
    certificate : Certificate or None
        The checks on that iterate.
    details : mapping
        What the solver reported: ``status``, ``iterations`` and, through CVXPY, its times.
    """

    def __init__(
        self,
        message: str,
        weights: NDArray[Any] | None = None,
        y: NDArray[Any] | None = None,
        certificate: Any = None,
        details: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(message)
        self.weights = weights
        self.y = y
        self.certificate = certificate
        self.details = dict(details or {})


class NoThresholdError(ValueError):
    """A block may have an exact threshold, but it cannot be computed."""

    def __str__(self) -> str:
        return f"The exact threshold cannot be computed: {self.args[0]}"


class OutOfTime(ConvergenceError):
    """The time limit has passed. That says nothing about the problem."""
