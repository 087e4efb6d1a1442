"""The variance of an estimated total under a stratified cluster design."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inputs import Array, positive_number
from ..tabular.categories import Categories, listing
from ..tabular.frames import Frame
from .cells import Positions, cells_of


@dataclass(frozen=True, eq=False)
class Design:
    """Each row's sampling unit, each unit's stratum, and the share of each stratum sampled."""

    unit_of_row: Positions
    stratum_of_unit: Positions
    sampled: Array

    @classmethod
    def read(cls, frame: Frame, strata: Any, cluster: Any, fpc: Any) -> Design:
        """Check the columns that describe the first stage of sampling."""
        n = len(frame)
        layers = Categories(np.zeros(n, np.intp), ("all",))
        if strata is not None:
            layers = frame.categorical(strata, "strata")
        unit_of_row, stratum_of_unit = np.arange(n), layers.codes.astype(np.intp)
        if cluster is not None:
            units = cells_of([layers, frame.categorical(cluster, "cluster")], n)
            unit_of_row, stratum_of_unit = units.of_row, stratum_of_unit[units.example]
        counts = np.bincount(stratum_of_unit)

        def place(wrong: Any) -> str:
            names = listing([layers.levels[h] for h in np.flatnonzero(wrong)])
            return "the sample" if strata is None else f"stratum {names}"

        sampled = np.zeros(len(counts))
        if fpc is not None:
            if isinstance(fpc, numbers.Real) and fpc not in frame.columns:
                fpc = np.full(n, positive_number(fpc, "fpc"))
            what, values = frame.describe(fpc, "fpc"), frame.numeric(fpc, "fpc")
            sampled[layers.codes] = values
            if (varies := np.bincount(layers.codes, values != sampled[layers.codes])).any():
                raise ValueError(
                    f"{what} varies within {place(varies)}. It must be one figure for each "
                    "stratum, so check strata=."
                )
            sizes = sampled.max() > 1
            if (small := sampled < (counts if sizes else 0)).any():
                raise ValueError(
                    f"{what} is {sampled[small][0]:g} in {place(small)}, where {counts[small][0]} "
                    "units were sampled. Give the number of units in the population, or the "
                    "fraction sampled; with clusters, pass cluster= too."
                )
            sampled = counts / sampled if sizes else sampled
        if (lonely := (counts == 1) & (sampled < 1)).any():
            raise ValueError(
                f"There is only one sampling unit in {place(lonely)}, so no variance can be "
                "estimated. Merge it with a similar stratum, or mark a unit taken with certainty "
                "by an fpc of 1."
            )
        return cls(unit_of_row, stratum_of_unit, sampled)

    @property
    def degrees_of_freedom(self) -> int:
        """Units less strata."""
        return len(self.stratum_of_unit) - len(self.sampled)

    def variance(self, terms: Array) -> float:
        """The variance of ``sum(terms)``, from the spread of the units' sums in each stratum."""
        stratum = self.stratum_of_unit
        sums, counts = np.bincount(self.unit_of_row, terms), np.bincount(stratum)
        deviations = sums - (np.bincount(stratum, sums) / counts)[stratum]
        factors = (1 - self.sampled) * counts / np.maximum(counts - 1, 1)
        return float(factors @ np.bincount(stratum, deviations**2))
