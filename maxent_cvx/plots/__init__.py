"""Pictures of problems and their answers. Each takes an optional ``ax`` and returns the Axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "maxent_cvx.plots needs matplotlib: pip install 'maxent_cvx[plot]'.", name="matplotlib"
    ) from error

from .densities import density
from .dual import dual_function
from .fits import balance, weight_histogram
from .hull import moment_hull
from .paths import sigma_path, trade_off
from .tilts import exponential_form, prior_and_solution

__all__ = [
    "balance",
    "density",
    "dual_function",
    "exponential_form",
    "moment_hull",
    "prior_and_solution",
    "sigma_path",
    "trade_off",
    "weight_histogram",
]
