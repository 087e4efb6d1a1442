"""Restate a CVXPY expression so that each of its cones holds numbers near one.

CVXPY states ``x**2 <= t`` as a cone on ``(1 + t, 1 - t, 2 x)``, which loses every digit once x is
near 1e8 or 1e-8. A homogeneous atom can take its argument in any unit, and give the factor back.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms import MatrixFrac, Pnorm, QuadForm
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.power import Power

from ..._base.inputs import Array
from ..cones import substituted
from ..distortions import Distortion

# Homogeneous of degree one in all their arguments together.
_DEGREE_ONE = (
    cp.abs, cp.maximum, cp.minimum, cp.rel_entr, cp.kl_div, cp.norm1, cp.norm_inf, Pnorm, cp.max,
    cp.min, cp.sum_largest, cp.sigma_max, cp.normNuc, cp.lambda_max,
)  # fmt: skip


def standardised(distortion: Distortion, u: cp.Variable, unit: Array) -> tuple[Any, float]:
    """``D(unit * u) / size`` and that size, for a variable ``u`` of order one."""
    probes = np.ones(u.size), -np.ones(u.size), np.zeros(u.size)
    with np.errstate(all="ignore"):
        expression = cp.sum(distortion.expression(cp.multiply(unit, u)))
        expression, (*ends, origin) = _rescaled(expression, u, probes)
        size = _size([end - origin for end in ends] if np.isfinite(origin) else ends)
    return expression / size, size


def _rescaled(node: Any, u: cp.Variable, probes: Sequence[Array]) -> tuple[Any, list[Any]]:
    """An equal expression, and its values at the probes."""
    if node is u:
        return u, list(probes)
    if node.is_constant():
        return node, [node.value] * len(probes)
    if not isinstance(node, Atom):
        return node, [substituted(node, u, cp.Constant(probe)).value for probe in probes]
    args, values = zip(*(_rescaled(arg, u, probes) for arg in node.args), strict=True)
    own = [node.numeric(list(at)) for at in zip(*values, strict=True)]
    return _in_own_units(node, list(args), values), own


def _in_own_units(atom: Any, args: list[Any], values: Sequence[list[Any]]) -> Any:
    """The atom of some arguments, which have these values at the probes."""
    if isinstance(atom, _DEGREE_ONE):
        unit = _size([value for each in values for value in each])
        return unit * atom.copy([arg / unit for arg in args])
    huber = type(cp.huber(0.0))
    if not isinstance(atom, Power | cp.quad_over_lin | QuadForm | MatrixFrac | huber):
        return atom.copy(args)
    unit = _size(values[0])
    first, rest = args[0] / unit, args[1:]
    if isinstance(atom, Power):
        return unit ** float(atom.p.value) * atom.copy([first])
    if isinstance(atom, huber):
        return unit**2 * cp.huber(first, atom.M.value / unit)
    if isinstance(atom, cp.quad_over_lin):
        divisor = _size(values[1])
        return unit**2 / divisor * atom.copy([first, rest[0] / divisor])
    return unit**2 * atom.copy([first, *rest])


def _size(values: Sequence[Any]) -> float:
    sizes = np.abs(np.concatenate([np.ravel(value) for value in values]))
    return float(sizes[np.isfinite(sizes)].max(initial=0)) or 1.0
