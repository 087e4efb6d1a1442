"""Linear interpolation with maximum entropy (LIME): the neighbour weights of (23).

`lime_weights` needs only NumPy. The estimators need scikit-learn, and load on first use.
"""

from typing import TYPE_CHECKING, Any

from .weights import lime_weights

if TYPE_CHECKING:
    from .estimators import LIMEClassifier, LIMERegressor

__all__ = ["LIMEClassifier", "LIMERegressor", "lime_weights"]


def _estimator(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from . import estimators
    except ImportError as error:
        raise ImportError(
            f"{name} needs scikit-learn 1.9 or later: pip install 'maxent_cvx[lime]'. "
            "lime_weights works without it."
        ) from error
    return getattr(estimators, name)


# A type checker that saw this hook would accept any name, even a misspelt one.
if not TYPE_CHECKING:
    __getattr__ = _estimator


def __dir__() -> list[str]:
    return __all__
