"""Densities nearest a prior under moment constraints: the continuous case of Section VI-A."""

from .density import Density
from .failures import NoMinimiserError
from .problem import ContinuousProblem

__all__ = ["ContinuousProblem", "Density", "NoMinimiserError"]
