"""Features that are constant at the nodes, and so may mark a set that lies between them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._base.inputs import Array
from .integrand import Face, Integrand, usable
from .quadrature import Region
from .sampling import THOROUGH, everywhere
from .tails import Rays


class Findings(NamedTuple):
    """What a search made of the constant features.

    Attributes
    ----------
    points : list of ndarray
        Places, in t, where one differs.
    faces : list of (Face, bool)
        For targets at a feature's extreme, the face and whether any point was seen outside it.
    unseen : list of int
        The rows that never varied, and do not meet their targets.
    """

    points: list[Array]
    faces: list[tuple[Face, bool]]
    unseen: list[int]


def search_constant_rows(
    integrand: Integrand, region: Region, rays: Rays, table: Array
) -> Findings:
    """Look for where the features that are constant in a table differ."""
    values, found = table[:-1, usable(table)], Findings([], [], [])
    rows = np.flatnonzero(np.ptp(values, axis=1) == 0).tolist()
    if not rows:
        return found
    t = everywhere(integrand, region, rays, THOROUGH)
    sampled = integrand.in_frame(region.frame, t)
    allowed = usable(sampled)
    inside = allowed & region.covers(t)
    for row in rows:
        value, (low, high) = values[row, 0], integrand.bounds[:, row]
        steps, unit = sampled[row] - value, np.eye(integrand.m)[row]
        # A target at the feature's extreme empties every set on which it differs, seen or not.
        signs = [
            sign
            for sign, bound in ((1, high), (-1, low))
            if bound == value and integrand.exact[row] and (sign * steps[allowed] >= 0).all()
        ]
        met, differing = low <= value <= high, t[:, allowed & (steps != 0)]
        found.faces.extend((Face.of(s * unit, integrand.bounds), differing.size > 0) for s in signs)
        if not signs and steps[inside].any():
            found.points.append(t[:, np.where(inside, np.abs(steps), 0).argmax(), None])
        elif not met and differing.size:
            found.points.append(differing[:, np.abs(differing).max(axis=0).argmin(), None])
        elif not met and not np.nan_to_num(steps).any():
            found.unseen.append(row)
    return found
