"""Why a problem has no density, or why none could be verified."""

from __future__ import annotations

import numpy as np

from .._base.inputs import Array, frozen
from .._model.blocks import target_text
from .._verify.certificate import Certificate
from ..errors import ConvergenceError, InfeasibleError
from .integrand import Integrand, Tilted, usable
from .quadrature import Rule
from .tails import Rays, Tails

_REMEDY = "Bound the support, use a prior with lighter tails, or bound a faster-growing feature."
_POINTS = "ContinuousProblem(..., points=[...])"
_MOST_ROWS_NAMED = 8
# Heuristic: a value lost short of this x is the function's fault, not that of floating point.
_MODERATE_X = 1e30


class NoMinimiserError(ConvergenceError, ValueError):
    """Densities can come ever nearer the least relative entropy, but none attains it.

    Attributes
    ----------
    constraints : tuple of str
        The constraints that only mass escaping to an end of the support could meet.
    """

    def __init__(self, message: str, constraints: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.constraints = constraints


def out_of_range(
    integrand: Integrand, ray: Array, attainable: tuple[float, float]
) -> InfeasibleError:
    """One row whose target lies beyond every value of its feature."""
    low, high = attainable
    reason = f"cannot be met: the attainable range is [{low:.12g}, {high:.12g}]."
    return _infeasible(
        integrand, ray, f"Constraint {_targets(integrand, ray)} {reason}", attainable
    )


def conflicting(integrand: Integrand, ray: Array, least: float) -> InfeasibleError:
    """Rows that cannot be met together."""
    terms = " ".join(f"{ray[i]:+.6g}·{integrand.name(i)}" for i in np.flatnonzero(ray).tolist())
    return _infeasible(
        integrand,
        ray,
        f"These cannot all be met: {_targets(integrand, ray)}. Proof: the combination {terms} of "
        f"the features is at least {least:.6g} everywhere on the support, and the targets ask for "
        "less.",
    )


def only_atoms(integrand: Integrand, ray: Array, x: Array) -> InfeasibleError:
    """Targets that some distribution meets, but no density."""
    return _infeasible(
        integrand,
        ray,
        f"No density meets {_targets(integrand, ray)}: the targets are on the edge of what is "
        f"possible, where only point masses (one near x = {point_text(x)}) meet them. For a "
        "discrete law, use mx.Problem.",
    )


def _infeasible(
    integrand: Integrand, ray: Array, reason: str, attainable: tuple[float, float] | None = None
) -> InfeasibleError:
    rows = np.flatnonzero(ray)
    return InfeasibleError(
        f"{reason} Change a target, or soften it with .soft(...). If a feature has a very narrow "
        f"event or peak, give its place as {_POINTS}.",
        frozen(ray),
        integrand.owners(rows),
        integrand.places(rows),
        attainable,
    )


def _targets(integrand: Integrand, ray: Array) -> str:
    rows, (low, high) = np.flatnonzero(ray).tolist(), integrand.bounds
    named = [
        f"{integrand.name(row)} {target_text(low[row], high[row], digits=12)}"
        + " (within its tolerance)" * (not integrand.exact[row])
        for row in rows[:_MOST_ROWS_NAMED]
    ]
    return ", ".join(named) + f" and {len(rows) - len(named)} more rows" * (len(rows) > len(named))


def unseen(integrand: Integrand, row: int, value: float) -> ConvergenceError:
    """A feature that has to vary, and never did."""
    return ConvergenceError(
        f"The feature of {integrand.name(row)} was {value:g} wherever it was sampled, which does "
        "not meet its target. If it has a narrow event or peak, give a point inside it, or its "
        f"ends, as {_POINTS}. If it is constant on the support, remove the constraint."
    )


def unlocated() -> ConvergenceError:
    """Mass that the search sees, and the rule keeps losing."""
    return ConvergenceError(
        "A denser search found mass that the quadrature could not keep in sight, such as a thin "
        f"ridge or many narrow peaks. Give points in it as {_POINTS}, or choose coordinates in "
        "which it lies along an axis."
    )


def unattained(
    integrand: Integrand, rows: list[int], towards: str, moment: float | None
) -> NoMinimiserError:
    """Rows whose multipliers are held back by integrability. The first is then missed."""
    name, *others = map(integrand.name, rows[:_MOST_ROWS_NAMED])
    company = f", with {', '.join(others)}," * bool(others)
    reached = "no finite mean" if moment is None else f"the mean {moment:.6g}"
    return NoMinimiserError(
        f"No minimiser exists. The feature of {name}{company} outgrows the log prior and the other "
        f"features as {towards}, so the multiplier that it needs would make q·exp(−yᵀf) "
        f"non-integrable. The best density that can be integrated gives it {reached}. "
        "Ever less mass, ever farther out, makes up the difference at a cost that tends to zero, "
        f"so the infimum is not attained. {_REMEDY}",
        integrand.owners(sorted(rows)),
    )


def spreading(rays: Rays, end: int) -> NoMinimiserError:
    """An improper prior with no constraint that could rein it in."""
    return NoMinimiserError(
        "No minimiser exists. Nothing stops the density from spreading as "
        f"{rays.towards(end // rays.shape[1])}, so its entropy is unbounded and q·exp(−yᵀf) is "
        "not integrable. Bound the support, give a proper prior, or bound from above a feature "
        "that grows both ways, such as x**2."
    )


def underflowed(x: Array) -> ConvergenceError:
    """A prior, given as a density, that reads zero where the answer needs it."""
    return ConvergenceError(
        f"The targets need mass beyond x = {point_text(x)}, where the prior underflows to zero. "
        "Give its logarithm as log_prior."
    )


def mass_at_end(effect: float) -> ConvergenceError:
    """Mass nearer an end than floating point can follow the features."""
    return ConvergenceError(
        "Some mass lies within rounding of an end of the support, where the features cannot be "
        f"evaluated, and leaves the moments uncertain by {effect:.0e}. Shift x to put that end at "
        "zero, or pass a larger tol."
    )


def on_edge() -> ConvergenceError:
    """Refinement that finds neither a density nor a Farkas ray."""
    return ConvergenceError(
        "Refining the quadrature gave neither a verified density nor a proof that there is none. "
        "The targets may be at the very edge of what is possible: soften them."
    )


def escaping(integrand: Integrand, rays: Rays, tails: Tails, density: Tilted) -> Exception:
    """The error for a density that does not die away however far the window grows."""
    end = int(tails.open_ends[0]) if tails.open_ends.size else tails.worst
    ray, place = divmod(end, rays.shape[1])
    towards, x = rays.towards(ray), rays.frame.to_x(rays.t[:, end : end + 1])
    beyond = rays.table[:, end + (place + 1 < rays.shape[1])]
    if beyond[-1] != -np.inf and not usable(beyond[:, None])[0] and np.abs(x).max() < _MODERATE_X:
        return undefined(integrand, beyond, rays.frame.to_x(rays.t[:, end + 1, None])[:, 0])
    if beyond[-1] == -np.inf and not integrand.prior.in_logs and np.abs(x).max() < _MODERATE_X:
        return underflowed(x[:, 0])
    rows = np.flatnonzero(density.y) if density.y.any() else np.arange(integrand.m)
    return NoMinimiserError(
        f"No minimiser exists within the range of floating point. However far out the support is "
        f"cut as {towards}, the moments rest on a little mass at the cut: their integrals do not "
        f"converge, so the infimum is not attained. {_REMEDY}",
        integrand.owners(rows),
    )


def check_defined(integrand: Integrand, table: Array, x: Array) -> None:
    """Refuse a function that is NaN where the prior is not zero, or a prior never positive."""
    missing = np.isnan(table).any(axis=0) & (table[-1] != -np.inf)
    if missing.any():
        raise undefined(integrand, table[:, missing.argmax()], x[:, missing.argmax()])
    if not (table[-1] > -np.inf).any():
        raise ValueError(
            "The prior is zero at every point tried. If it underflows, give its logarithm as "
            "log_prior, or a support that fits it."
        )
    if not usable(table).any():
        raise undefined(integrand, table[:, table[-1].argmax()], x[:, table[-1].argmax()])


def undefined(integrand: Integrand, values: Array, x: Array) -> ValueError:
    """The error for a column of the table that holds NaN, or a value too large to use."""
    if np.isnan(values).any():
        row, fault = np.isnan(values).argmax(), "NaN"
        remedy = "Define it on the whole support"
    else:
        row, fault, remedy = np.abs(values).argmax(), "infinite, or above 1e140,", "Rescale it"
    return ValueError(
        f"The function of {integrand.name(int(row))} is {fault} at x = {point_text(x)}. {remedy}, "
        "or narrow the support."
    )


def point_text(x: Array) -> str:
    """A point's coordinates, for a message."""
    return ", ".join(f"{value:.6g}" for value in x)


def unverified(certificate: Certificate, density: Tilted, rule: Rule) -> ConvergenceError:
    """The error for a density that refinement could not bring to pass on the finer rule."""
    if density.noise > certificate.tol:
        cause = (
            f"Rounding in the features alone moves the density by {density.noise:.0e}. Centre "
            "them, as in (x - mean)**2, and check that the targets are not those of a point mass."
        )
    elif not rule.complete:
        cause = (
            "The rule reached its size limit, as it can if a feature oscillates fast or jumps "
            "along a curve, or there is a narrow peak. Pass a larger tol, smooth the feature, or "
            f"give the peak's place as {_POINTS}."
        )
    else:
        cause = "A function may be noisy, or singular inside the support. Pass a larger tol."
    return ConvergenceError(
        f"The density could not be verified to {certificate.tol:g} on a finer rule, where the "
        f"certificate's largest figure is {certificate.worst:.0e}. {cause}",
        y=density.y,
        certificate=certificate,
    )
