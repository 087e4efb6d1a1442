"""The variance of an estimated total under a stratified design with any number of stages."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from .._base.inputs import Array, Mask, positive_number
from ..tabular.categories import Categories, Codes, listing
from ..tabular.frames import Frame, is_name
from .cells import Positions, crossed
from .entries import level_text

# A longer list holds a value for each row, not a column for each stage.
_MOST_STAGES = 8
# Design weights that were rounded or slightly adjusted may exceed 1 / probability by this factor.
_WEIGHT_ROUNDING = 1.05
# Up to this sampling fraction, a later stage that is left out costs at most 5% of a standard error.
_SMALL_FRACTION = 0.1
# How often a sound design may be refused because its clusters happened to be small.
_FALSE_REFUSALS = 1e-4


@dataclass(frozen=True, eq=False)
class Stage:
    """One stage of sampling, whose strata lie within the units of the stage before.

    Attributes
    ----------
    sampled : ndarray
        The fraction of each stratum's units that were drawn; zero if with replacement.
    reached : ndarray
        The product of the earlier stages' fractions for each stratum.
    """

    unit_of_row: Positions
    stratum_of_unit: Positions
    sampled: Array
    reached: Array

    @property
    def probabilities(self) -> Array:
        """Each unit's chance of being drawn, over this stage and the earlier ones."""
        return np.asarray((self.reached * self.sampled)[self.stratum_of_unit])

    def variance(self, terms: Array) -> float:
        """Its part of the variance of ``sum(terms)``: the spread of units' sums in each stratum."""
        stratum = self.stratum_of_unit
        sums, counts = np.bincount(self.unit_of_row, terms), np.bincount(stratum)
        deviations = sums - (np.bincount(stratum, sums) / counts)[stratum]
        factors = self.reached * (1 - self.sampled) * counts / np.maximum(counts - 1, 1)
        return float(factors @ np.bincount(stratum, deviations**2))


@dataclass(frozen=True, eq=False)
class Design:
    """The stages of sampling, first to last."""

    stages: tuple[Stage, ...]

    @classmethod
    def read(cls, frame: Frame, strata: Any, cluster: Any, fpc: Any) -> Design:
        """Check the columns that describe the stages. Each is one column, or a list by stage."""
        given = [_by_stage(frame, columns) for columns in (strata, cluster, fpc)]
        if (count := max(map(len, given))) > len(given[1]) + 1:
            raise ValueError(
                f"strata or fpc lists {count} stages, but cluster lists {len(given[1])}. Give the "
                "units of every stage, except a last one that samples the rows."
            )
        stages: list[Stage] = []
        labels: list[Categories] = []
        for columns in list(zip_longest(*given)) or [(None, None, None)]:
            stages.append(_stage(frame, stages, labels, *columns))
        return cls(tuple(stages))

    def variance(self, terms: Array) -> float:
        """The variance of ``sum(terms)``."""
        return sum(stage.variance(terms) for stage in self.stages)

    def units_and_strata(self, rows: Mask) -> tuple[int, int] | None:
        """How many of each hold these rows, at the first stage that sampled among them."""
        for stage in self.stages:
            units = np.zeros(len(stage.stratum_of_unit), dtype=bool)
            strata = np.zeros(len(stage.sampled), dtype=bool)
            units[stage.unit_of_row[rows]] = True
            strata[stage.stratum_of_unit[units]] = True
            if (stage.sampled[strata] < 1).any():
                return int(units.sum()), int(strata.sum())
        return None

    def check_complete(self, design_weights: Array | None, population: float) -> None:
        """Refuse a design whose last units the weights show to have been sampled in their turn.

        An fpc takes away a share of the variance, and only the later stages give their part back.
        """
        last = self.stages[-1]
        if not last.sampled.any():
            return
        probabilities = last.probabilities[last.unit_of_row]
        large = probabilities.max() > _SMALL_FRACTION
        # Single rows hide a stage only if each was the one drawn from its unit, and that matters
        # only where the fpc takes much away.
        clustered = len(last.stratum_of_unit) < len(probabilities)
        if not (probabilities.any() if clustered else large and len(self.stages) == 1):
            return
        # A stratum sampled with replacement loses nothing to a missing stage.
        implied = np.divide(1, probabilities, where=probabilities > 0, out=probabilities * 0)
        if design_weights is not None:
            stratum = last.stratum_of_unit[last.unit_of_row]
            found, expected = np.bincount(stratum, design_weights), np.bincount(stratum, implied)
            if (excess := (found > _WEIGHT_ROUNDING * expected) & (expected > 0)).any():
                ratio = found[excess.argmax()] / expected[excess.argmax()]
                raise _missing_stage("The base weights", ratio)
            if found.sum() * _WEIGHT_ROUNDING >= expected.sum():
                return
        # Base weights that are absent, or scaled down, leave the population as the only evidence.
        if large and probabilities.all():
            from scipy.special import stdtrit

            units, strata = self.units_and_strata(probabilities > 0) or (2, 1)
            sampling_error = stdtrit(max(units - strata, 1), 1 - _FALSE_REFUSALS) * math.sqrt(
                self.variance(implied)
            )
            if population > _WEIGHT_ROUNDING * implied.sum() + sampling_error:
                raise _missing_stage("The raked weights", population / implied.sum())


def _missing_stage(weights: str, ratio: float) -> ValueError:
    return ValueError(
        f"{weights} are {ratio:.3g} times those that cluster and fpc imply, so a stage of sampling "
        "is missing and the standard error would be too small. Give every stage, as in "
        "cluster=['psu', 'ssu'], fpc=['N1', 'N2']; or leave out fpc, which errs on the safe side. "
        "If the clusters were observed whole, end fpc with a fraction of 1: fpc=['N1', 1]."
    )


def _by_stage(frame: Frame, given: Any) -> list[Any]:
    """Tell a list of stages from one column, which may itself be a list of values."""
    if given is None:
        return []
    if not isinstance(given, list | tuple) or len(given) > _MOST_STAGES:
        return [given]
    if not all(map(is_name, given)):
        return list(given)
    if isinstance(given, tuple) and given in frame.columns:
        return [given]
    # Labels of clusters may happen to be names of columns, but stages never repeat a name.
    is_vector = len(frame) == len(given) > len(set(given) & set(frame.columns))
    return [list(given)] if is_vector else list(given)


def _stage(
    frame: Frame,
    earlier: list[Stage],
    labels: list[Categories],
    strata: Any,
    cluster: Any,
    fpc: Any,
) -> Stage:
    """``labels`` holds the strata and clusters read so far, and gains this stage's."""
    n = len(frame)
    keys: list[tuple[Codes, int]] = [(s.unit_of_row, len(s.stratum_of_unit)) for s in earlier[-1:]]
    if strata is not None:
        labels.append(frame.categorical(strata, "strata"))
        keys.append((labels[-1].codes, len(labels[-1].levels)))
    layers, path = crossed(keys, n), tuple(labels)
    unit_of_row, stratum_of_unit = np.arange(n), layers.of_row
    if cluster is not None:
        labels.append(frame.categorical(cluster, "cluster"))
        units = crossed(
            [(layers.of_row, len(layers)), (labels[-1].codes, len(labels[-1].levels))], n
        )
        unit_of_row, stratum_of_unit = units.of_row, layers.of_row[units.example]
    counts = np.bincount(stratum_of_unit)

    def place(wrong: Mask) -> str:
        if not path:
            return "the sample"
        names = listing(
            layers.example[wrong].tolist(),
            lambda row: level_text(tuple(part.levels[part.codes[row]] for part in path)),
        )
        return f"cluster {names}, at stage {len(earlier) + 1}" if earlier else f"stratum {names}"

    reached, sampled = np.ones(len(counts)), np.zeros(len(counts))
    if earlier:
        reached = earlier[-1].probabilities[earlier[-1].unit_of_row[layers.example]]
    if fpc is not None:
        sampled = _fractions(frame, fpc, layers.of_row, counts, place)
    if (lonely := (counts == 1) & (sampled < 1) & (reached > 0)).any():
        remedy = "Leave out fpc" if earlier else "Merge it with a similar stratum"
        raise ValueError(
            f"There is only one sampling unit in {place(lonely)}, so no variance can be "
            f"estimated. {remedy}, or mark a unit taken with certainty by an fpc of 1."
        )
    return Stage(unit_of_row, stratum_of_unit, sampled, reached)


def _fractions(
    frame: Frame, fpc: Any, stratum_of_row: Positions, counts: Array, place: Callable[[Mask], str]
) -> Array:
    """The fraction of each stratum that was sampled, given it or the number in the population."""
    if isinstance(fpc, numbers.Real) and fpc not in frame.columns:
        fpc = np.full(len(frame), positive_number(fpc, "fpc"))
    what, values = frame.describe(fpc, "fpc"), frame.numeric(fpc, "fpc")
    figures = np.zeros(len(counts))
    figures[stratum_of_row] = values
    if (varies := np.bincount(stratum_of_row, values != figures[stratum_of_row]) > 0).any():
        raise ValueError(
            f"{what} varies within {place(varies)}. It must be one figure for each stratum, or at "
            "a later stage for each cluster, so check strata= and cluster=."
        )
    sizes = figures.max() > 1
    if (small := figures < (counts if sizes else 0)).any():
        raise ValueError(
            f"{what} is {figures[small][0]:g} in {place(small)}, where {counts[small][0]} "
            "units were sampled. Give the number of units in the population, or the "
            "fraction sampled; with clusters, pass cluster= too."
        )
    return counts / figures if sizes else figures
