"""State entropy balancing as a `Problem`, and word its failure in the user's columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base import deadline
from .._base.inputs import Array, frozen
from .._base.threads import serial_blas
from .._model.constraints import Constraint
from ..errors import InfeasibleError
from ..problem import Problem
from ..tabular.categories import listing
from ..tabular.frames import Frame, is_name
from .features import Features, column_names, expanded
from .fit import BalanceFit
from .groups import NAMES, TREATED, Groups
from .targets import Targets, checked_tolerances
from .values import Values, centred, distributions, padded


def entropy_balance(
    data: Any,
    treatment: Any,
    covariates: Any,
    estimand: str = "ATT",
    *,
    treated: Any = None,
    categorical: Any = (),
    moments: Any = 1,
    interactions: Any = False,
    base_weights: Any = None,
    tolerance: Any = None,
    solver: str = "auto",
    tol: float | None = None,
    time_limit: float | None = None,
) -> BalanceFit:
    """Find the weights nearest the base weights that balance the covariates between two groups.

    Parameters
    ----------
    data : pandas, polars or Arrow frame, or dict of columns
    treatment : column name or vector
        With two values: 0 and 1, booleans, or labels of which ``treated`` names one.
    covariates : list of column names
        Numbers and booleans are balanced in their means, text and categoricals in each level.
    estimand : {"ATT", "ATC", "ATE"}
        Reweight the controls to the treated, the treated to the controls, or both to all rows.
    treated : optional
        The label of the treated rows.
    categorical : list of column names
        Covariates whose numbers are labels.
    moments : int, or dict or Series of int by covariate
        The highest power of the numeric covariates to balance.
    interactions : bool or list of pairs of names
        Products to balance. True means every pair.
    base_weights : column name or vector, optional
        Sampling weights. They set the targets and are the prior.
    tolerance : float, or dict or Series of float by covariate, optional
        The largest standardised difference to allow. The default is exact balance.
    solver : str
        As in `Problem.solve`.
    tol : float, optional
        As in `Problem.solve`.
    time_limit : float, optional
        Seconds after which to give up, for the whole call.

    Raises
    ------
    InfeasibleError
        If the groups overlap too little. Its ``constraints`` are the covariates at fault.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> data = {"treat": [1, 1, 0, 0, 0], "sex": list("fmfmm"), "pay": [9, 7, 6, 5, 3]}
    >>> fit = mx.entropy_balance(data, treatment="treat", covariates=["sex"])
    >>> fit.weights.round(6)
    array([1. , 1. , 1. , 0.5, 0.5])
    >>> round(fit.effect("pay").value, 6)
    3.0
    """
    names = column_names(covariates, "covariates")
    if not names:
        raise ValueError("covariates is empty. List the columns to balance.")
    if is_name(treatment) and treatment in names:
        raise ValueError(
            f"The treatment {treatment!r} cannot be balanced. Take it out of covariates."
        )
    tolerances = checked_tolerances(tolerance, names)
    seconds = deadline.checked_seconds(time_limit)
    with deadline.limit(seconds), serial_blas():
        frame = Frame(data, treatment, base_weights)
        groups = Groups.read(frame, treatment, treated, estimand, base_weights)
        features = expanded(frame, groups, names, categorical, moments, interactions)
        targets = Targets.of(features, groups, tolerances)
        problem = _problem(features, groups, targets)
        try:
            solution = problem.solve(solver, tol=tol)
        except InfeasibleError as error:
            raise _reworded(error, features, groups, targets) from None
    return BalanceFit(problem, solution, frame, groups, features, targets)


def _problem(features: Features, groups: Groups, targets: Targets) -> Problem:
    """One block for each reweighted group, named for it, over the rows of those groups."""
    used = targets.used
    labels = tuple(term.name for term, kept in zip(features.terms, used, strict=True) if kept)
    value, slack = targets.value[used], targets.slack[used]

    def rows_of(group: int) -> Values:
        values = features.values[:, groups.spans[group]]
        return values if used.all() else values[used]

    def block(rows: Values, centre: Array) -> Constraint:
        return Constraint(frozen(rows), centre - slack, centre + slack, False, labels)

    if len(groups.reweighted) == 1:
        (group,) = groups.reweighted
        problem = Problem(groups.shares[groups.spans[group]])
        return problem.subject_to(**{NAMES[group]: block(rows_of(group), value)} if labels else {})

    # With half of the mass held in each group, one problem is the two separate ones.
    blocks = {}
    for group in groups.reweighted if labels else ():
        deadline.check()
        rows, rest = centred(rows_of(group), value)
        rows *= 2
        blocks[NAMES[group]] = block(padded(rows, groups.spans[group], groups.order.size), rest)
    is_treated = np.zeros((1, groups.order.size))
    is_treated[:, groups.spans[TREATED]] = 1
    half = Constraint(is_treated, np.array(0.5), np.array(0.5))
    return Problem(groups.shares).subject_to(**blocks, treated_share=half)


def _reworded(
    error: InfeasibleError, features: Features, groups: Groups, targets: Targets
) -> InfeasibleError:
    """Name the terms that are out of reach alone, or else those in the solver's Farkas ray."""
    faults, blamed = [], []
    for group in groups.reweighted:
        span = groups.spans[group]
        name, parts = NAMES[group], distributions(features.values[:, span], groups.shares[span])
        seen = (row[shares > 0] for rows, shares in parts for row in rows)
        for term, values, target, slack in zip(
            features.terms, seen, targets.value, targets.slack, strict=True
        ):
            least, most = values.min(), values.max()
            if target + slack < least or target - slack > most:
                blamed.append(term)
                fault = (
                    f"{term.name!r} is {100 * target:.3g}% of {groups.population_name} but "
                    f"{'every' if least else 'no'} {name} row"
                    if term.indicator
                    else f"{term.name!r} has mean {target:.6g} in {groups.population_name} but "
                    f"only spans [{least:.6g}, {most:.6g}] in the {name} rows"
                )
                faults.append((bool(term.indicator and least), fault))
    if faults:
        reason = listing([fault for _, fault in sorted(faults, key=lambda pair: pair[0])], str)
    else:
        places = np.flatnonzero(targets.used)
        rows = [(name, i) for name, i in error.rows if name in NAMES]
        blamed = [features.terms[places[i]] for _, i in rows]
        reason = (
            f"no weights on the {' and '.join(dict.fromkeys(name for name, _ in rows))} rows "
            f"match {groups.population_name} in {listing([term.name for term in blamed])} at once"
        )
    return InfeasibleError(
        f"The groups cannot be balanced: {reason}. Keep only rows where the groups overlap, merge "
        "rare levels, balance fewer terms, or raise tolerance.",
        error.ray,
        tuple(dict.fromkeys(str(name) for term in blamed for name in term.covariates)),
        error.rows,
        error.attainable,
    )
