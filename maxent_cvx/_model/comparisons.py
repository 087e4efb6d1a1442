"""Comparison operators for whatever states its bounds with ``between``."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np

Stated = TypeVar("Stated")


class Comparable(ABC, Generic[Stated]):
    """Reads ``==``, ``<=`` and ``>=`` as intervals."""

    # Make NumPy and pandas hand `array == this` to us.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    @abstractmethod
    def between(self, lower: Any, upper: Any) -> Stated:
        """Keep it in ``[lower, upper]``. An infinite end leaves that side open."""

    def __eq__(self, target: object) -> Stated:  # type: ignore[override]
        return self.between(target, target)

    def __le__(self, target: Any) -> Stated:
        return self.between(-np.inf, target)

    def __ge__(self, target: Any) -> Stated:
        return self.between(target, np.inf)
