"""Measures of distance from the prior, each with its map from multipliers to weights."""

from .base import Divergence, Tilt
from .entropy import BoundedEntropy, RelativeEntropy
from .reverse import ReversedEntropy

__all__ = ["BoundedEntropy", "Divergence", "RelativeEntropy", "ReversedEntropy", "Tilt"]
