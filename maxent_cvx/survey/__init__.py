"""Survey raking: weights for a sample that match what is known about its population."""

from .fit import RakeFit
from .raking import rake

__all__ = ["RakeFit", "rake"]
