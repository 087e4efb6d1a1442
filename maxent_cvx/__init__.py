"""Minimum relative entropy under moment constraints, with a certificate for every answer."""

from .certificate import Certificate
from .constraints import Constraint
from .distortions import Custom, Distortion, Huber, Norm, Squared
from .errors import ConvergenceError, InfeasibleError
from .moments import Moment, mean, probability
from .problem import Problem, ReverseProblem
from .solution import Solution, Status
from .tables import Table

__version__ = "0.1.0"

__all__ = [
    "Certificate",
    "Constraint",
    "ConvergenceError",
    "Custom",
    "Distortion",
    "Huber",
    "InfeasibleError",
    "Moment",
    "Norm",
    "Problem",
    "ReverseProblem",
    "Solution",
    "Squared",
    "Status",
    "Table",
    "mean",
    "probability",
]
