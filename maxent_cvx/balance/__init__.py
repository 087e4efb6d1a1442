"""Entropy balancing: weights that give treated and control rows the same covariate moments."""

from .fit import BalanceFit
from .weighting import entropy_balance

__all__ = ["BalanceFit", "entropy_balance"]
