"""Views on scenarios (entropy pooling): more statements for the same builder."""

from .blending import Blend, blend
from .dispersion import correlation, variance, volatility
from .order import ranking
from .statistic import Statistic, StatisticView
from .tails import cvar, quantile

__all__ = [
    "Blend",
    "Statistic",
    "StatisticView",
    "blend",
    "correlation",
    "cvar",
    "quantile",
    "ranking",
    "variance",
    "volatility",
]
