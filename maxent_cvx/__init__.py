"""Minimum relative entropy under moment constraints, with a certificate for every answer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._base.tables import Table
from ._model.constraints import Constraint
from ._model.distortions import Custom, Distortion, Huber, Norm, Squared
from ._model.divergences import KL, ChiSquared, CressieRead, Divergence, Logit
from ._model.marginals import Marginal, marginal
from ._model.moments import Moment, mean, probability, total
from ._results.batch import Batch
from ._results.penalties import RowSets
from ._results.sensitivity import Sensitivity
from ._results.solution import Solution, Status
from ._verify.certificate import Certificate
from .errors import ConvergenceError, InfeasibleError
from .problem import Problem, ReverseProblem
from .solvers.paths.path import Path

if TYPE_CHECKING:
    from . import lime as lime
    from . import plots as plots
    from .balance import entropy_balance
    from .comparison import compare_solvers
    from .continuous import ContinuousProblem, NoMinimiserError
    from .survey import rake
    from .views import blend, correlation, cvar, quantile, ranking, variance, volatility

__version__ = "0.1.0"

__all__ = [
    "KL",
    "Batch",
    "Certificate",
    "ChiSquared",
    "Constraint",
    "ContinuousProblem",
    "ConvergenceError",
    "CressieRead",
    "Custom",
    "Distortion",
    "Divergence",
    "Huber",
    "InfeasibleError",
    "Logit",
    "Marginal",
    "Moment",
    "NoMinimiserError",
    "Norm",
    "Path",
    "Problem",
    "ReverseProblem",
    "RowSets",
    "Sensitivity",
    "Solution",
    "Squared",
    "Status",
    "Table",
    "blend",
    "compare_solvers",
    "correlation",
    "cvar",
    "entropy_balance",
    "marginal",
    "mean",
    "probability",
    "quantile",
    "rake",
    "ranking",
    "total",
    "variance",
    "volatility",
]

# Front ends load on first use, so that importing the package stays quick.
_FRONT_ENDS = {
    "balance": ("entropy_balance",),
    "comparison": ("compare_solvers",),
    "continuous": ("ContinuousProblem", "NoMinimiserError"),
    "lime": (),
    "plots": (),
    "survey": ("rake",),
    "views": ("blend", "correlation", "cvar", "quantile", "ranking", "variance", "volatility"),
}


def _front_end(name: str) -> Any:
    for module, names in _FRONT_ENDS.items():
        if name == module:
            return import_module(f".{module}", __name__)
        if name in names:
            return globals().setdefault(name, getattr(import_module(f".{module}", __name__), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# A type checker that saw this hook would accept any name, even a misspelt one.
if not TYPE_CHECKING:
    __getattr__ = _front_end


def __dir__() -> list[str]:
    return __all__
