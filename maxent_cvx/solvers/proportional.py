"""A start for a table, by proportional fitting for as long as that converges fast."""

from __future__ import annotations

import math

import numpy as np

from .._base.inputs import Array
from .._linalg.fitting import Margin, fit_once
from .._linalg.margins import Joint, MarginRows
from .._linalg.operator import Operator
from .._model.form import Form
from .._model.objectives.base import LOG_LINK
from .._verify.farkas import Proof
from .damped import Start
from .rays import Hull

# Below this relative change Newton's method, which wants a gradient of 1e-14, takes no step.
_CONVERGED = 2e-14
# Measured on transport: Newton's method is quicker once a sweep leaves more than this of the
# change, provided that the change is below the second figure, where its steps are full.
_SLOW, _NEAR = 0.9, 0.1
# Margins that disagree never get near. They have the first figure, about the cost of a Newton
# solve, and one sweep for each nat that the log prior spans: in trials a sweep moved y that far.
_LEAST_SWEEPS, _MOST_SWEEPS = 100, 10_000
# Sweeps over which a rate is measured: over-relaxed changes rise and fall from one to the next.
_WINDOW = 5
# Logarithms. Factors beyond the first are absorbed into the table, and cells below minus the
# second are left out of it, so that a cell times two factors stays clear of slow subnormals.
_ABSORBED, _NEGLIGIBLE = 50.0, 600.0

Margins = list[tuple[slice, MarginRows]]


def table_start(start: Start, hull: Hull) -> Start | Proof | None:
    """For a table, the face that its zero margins force, or else a better start than zero."""
    form = start.form
    if not form.A.margins:
        return None
    if (proof := hull.single_rows()) and proof.face:
        return proof
    if start.y.any() or form.objective.link is not LOG_LINK:
        return None
    y = _fitted(form, form.A)
    return Start(form, y) if y.any() else None


def _fitted(form: Form, A: Operator) -> Array:
    """The multipliers that fit the hard equalities among the marginals."""
    equal, y = form.exact & (form.lo == form.hi), np.zeros(A.m)
    if not (margins := [one for one in A.margins if equal[one[0]].all()]):
        return y
    table = margins[0][1].table
    halves, logs = _halves(margins), form.objective.log_q
    if form.objective.support is not None:
        logs = np.where(form.objective.support, logs, -np.inf)
    axes = [{axis for _, margin in half for axis in margin.axes} for half in halves]
    sides = [[Margin(form.lo[at], y[at], m.totals, m.spread) for at, m in half] for half in halves]
    y += _peaks(A, logs, margins)
    best, absorbed, last, relaxation = np.zeros(A.m), y.copy(), math.inf, 1.0
    span = logs.max() - logs.min(where=logs > -np.inf, initial=np.inf)
    for count in range(int(min(_LEAST_SWEEPS + span, _MOST_SWEEPS))):
        if not count or np.abs(y - absorbed).max() > _ABSORBED:
            absorbed[:], onto = y, Joint(_tilted(A, logs, y), *axes).onto
            factors = [np.ones([n if i in a else 1 for i, n in enumerate(table)]) for a in axes]
        moved = fit_once(sides, factors, onto, relaxation)
        if not np.isfinite(y).all():
            break
        best[:] = y
        if moved <= _CONVERGED:
            break
        if count % _WINDOW == 0:
            rate, last = (moved / last) ** (1 / _WINDOW), moved
            if moved < _NEAR and rate > _SLOW:
                break
            if moved < _NEAR and len(margins) == 2:
                relaxation = _relaxation(rate, relaxation)
    return best


def _relaxation(rate: float, used: float) -> float:
    """Young's best factor for over-relaxing two blocks, given the rate seen with another."""
    if rate <= used - 1:
        return used
    plain_rate = (rate + used - 1) ** 2 / (rate * used**2)
    return 2 / (1 + math.sqrt(1 - plain_rate))


def _peaks(A: Operator, logs: Array, margins: Margins) -> Array:
    """If the prior is too small somewhere, a y that makes the largest cell of each slice one."""
    y, table = np.zeros(A.m), logs.reshape(margins[0][1].table)
    for rows, margin in margins if logs.min() < -_NEGLIGIBLE else ():
        others = tuple(axis for axis in range(table.ndim) if axis not in margin.axes)
        peaks = np.nan_to_num(table.max(axis=others, keepdims=True), neginf=0.0)
        y[rows], table = margin.gather(peaks), table - peaks
    return y


def _tilted(A: Operator, logs: Array, y: Array) -> Array:
    logs = A.exponents(logs, y) if y.any() else logs
    return np.exp(logs, out=np.zeros(A.k), where=logs > -_NEGLIGIBLE).reshape(A.margins[0][1].table)


def _halves(margins: Margins) -> list[Margins]:
    """Cut the marginals, in the order of their axes, where the two sides have fewest cells."""
    margins, table = sorted(margins, key=lambda one: sorted(one[1].axes)), margins[0][1].table

    def cells(half: Margins) -> int:
        axes = {axis for _, margin in half for axis in margin.axes}
        return len(half) * math.prod(table[axis] for axis in axes)

    cuts = ([margins[:cut], margins[cut:]] for cut in range(1, len(margins) + 1))
    return min(cuts, key=lambda halves: sum(map(cells, halves)))
