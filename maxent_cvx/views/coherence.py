"""Prove that views on CVaR conflict whatever the weights, because CVaR is a coherent risk measure.

It rises with the level, and is monotone, subadditive and positively homogeneous. So if one loss
is at most ``t + sum(c[i] * loss[i])`` in every scenario, with c >= 0, its CVaR is at most
``t + sum(c[i] * cap[i])`` for caps at its level or above. Branch and bound would need a fine grid
of VaRs to show the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from .._base import deadline
from .free_var import FreeVaR
from .row_builder import Interval, Unknown

# A conflict must exceed what a certificate lets a row miss, as a share of each loss's range.
_CLEARANCE = 1e-9


def incoherent(unknowns: Sequence[Unknown]) -> list[Unknown]:
    """A floor on a CVaR and a minimal set of caps that rule it out, or nothing."""
    tails = _hard_tails(unknowns)
    for floor in (tail for tail in tails if tail.builder.lo > -np.inf):
        caps = [
            t for t in tails if t is not floor and t.builder.hi < np.inf and t.level >= floor.level
        ]
        if _ruled_out(floor, caps):
            for cap in caps.copy():
                if _ruled_out(floor, fewer := [other for other in caps if other is not cap]):
                    caps = fewer
            return [floor, *caps]
    return []


def raised_spans(unknowns: Sequence[Unknown], spans: Sequence[Interval]) -> list[Interval]:
    """Raise the least VaR of each capped CVaR, where the same loss has a floor at a lower level.

    Between levels a < b every loss is at most VaR(b), so
    ``(1 - a) CVaR(a) <= (b - a) VaR(b) + (1 - b) CVaR(b)``.
    """
    raised = dict(zip(unknowns, spans, strict=True))
    for floor, cap in permutations(_hard_tails(unknowns), 2):
        if floor.level < cap.level and np.array_equal(floor.loss, cap.loss):
            rest = (1 - floor.level) * floor.builder.lo - (1 - cap.level) * cap.builder.hi
            least = (rest - _CLEARANCE * np.ptp(cap.loss)) / (cap.level - floor.level)
            # If no candidate is left, the search refutes the last one.
            lo, hi = raised[cap]
            raised[cap] = max(lo, float(cap.loss.min(where=cap.loss >= least, initial=hi))), hi
    return list(raised.values())


def _hard_tails(unknowns: Sequence[Unknown]) -> list[FreeVaR]:
    return [u for u in unknowns if isinstance(u, FreeVaR) and u.builder.view.distortion is None]


def _ruled_out(floor: FreeVaR, caps: list[FreeVaR]) -> bool:
    """Look for c by a linear program with constraint generation, and check it on every scenario."""
    if not caps:
        return False
    from scipy.optimize import linprog

    # Each loss is measured from its own target, so c must make shortfall < c @ excess throughout.
    scale = float(np.ptp(floor.loss)) or 1.0
    shortfall = (floor.loss - floor.builder.lo) / scale
    excess = np.array([(cap.loss - cap.builder.hi) / (np.ptp(cap.loss) or 1.0) for cap in caps])
    c, scenarios = np.zeros(len(caps)), []
    while True:
        deadline.check()
        left = shortfall - c @ excess
        if left[worst := int(left.argmax())] < -_CLEARANCE * (1 + c.sum()):
            return True
        if worst in scenarios:
            return False
        scenarios.append(worst)
        rows = -np.column_stack([excess[:, scenarios].T, np.ones(len(scenarios))])
        bounds = [(0, None)] * len(caps) + [(-1, None)]
        found = linprog(np.eye(len(bounds))[-1], rows, -shortfall[scenarios], bounds=bounds)
        if not found.success or found.fun >= 0:
            return False
        c = np.maximum(found.x[:-1], 0)
