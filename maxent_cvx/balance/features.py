"""Expand covariates into the terms to balance: values, indicators, powers and products."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from .._base import deadline
from .._base.inputs import Array
from .._base.labels import Labelled
from .._linalg.coded import CodedRows
from ..tabular.categories import Categories, listing
from ..tabular.frames import Frame, is_name, reads_as_number
from .groups import Groups
from .values import Values, stacked, stored_terms

# Limits on memory: the terms' covariance takes 32 MB, and their stored values 2 GB.
MOST_TERMS = 2000
MOST_ENTRIES = 250_000_000
# Heuristic: an error points to a covariate with more levels than this.
_MANY_LEVELS = 20


class Term(NamedTuple):
    """One row of the balance table. ``implied`` marks one that others balance if they are exact."""

    name: str
    covariates: tuple[Hashable, ...]
    implied: bool = False
    indicator: bool = False


@dataclass(frozen=True, eq=False)
class Features:
    """The terms, and their values as an (m, n) array over the arranged rows."""

    terms: tuple[Term, ...]
    values: Values


class _Numeric:
    """A numeric covariate. Powers and products are taken about the population's mean."""

    size = 1

    def __init__(self, name: Hashable, values: Array, groups: Groups) -> None:
        self.name, self.values, self.groups = name, values, groups
        self.codes = np.broadcast_to(0, values.shape)

    def term(self, _: int) -> Term:
        return Term(str(self.name), (self.name,))

    def factor(self) -> Any:
        # Raw powers of a year or a timestamp would be collinear to rounding.
        if ((self.values == 0) | (self.values == 1)).all():
            return self.values
        return self.values - self.groups.population_shares @ self.values[self.groups.population]

    @property
    def has_powers(self) -> bool:
        """False for two values, where the mean settles every power."""
        values = self.values
        return bool(((values > values.min()) & (values < values.max())).any())


class _Categorical:
    """A categorical covariate, with one indicator for each level."""

    has_powers = False

    def __init__(self, name: Hashable, found: Categories, groups: Groups) -> None:
        self.name, self.levels, self.size = name, found.levels, len(found.levels)
        self.codes = found.codes[groups.order].astype(np.intp)
        self.values = np.broadcast_to(1.0, self.codes.shape)
        shares = [np.bincount(self.codes[s], groups.shares[s], self.size) for s in groups.spans]
        # The level left to be implied is one that both groups have plenty of.
        self.reference = np.minimum(*shares).argmax()

    def term(self, i: int) -> Term:
        return Term(f"{self.name}={self.levels[i]}", (self.name,), bool(i == self.reference), True)

    def factor(self) -> Any:
        return self.values


def expanded(
    frame: Frame, groups: Groups, names: Sequence[Hashable], categorical: Any, moments: Any,
    interactions: Any,
) -> Features:  # fmt: skip
    """Read the covariates and build every term."""
    declared = among(column_names(categorical, "categorical"), names, "categorical")
    read = {name: _covariate(frame, name, name in declared, groups) for name in names}
    powers = _powers(moments, read)
    pairs = [(read[a], read[b]) for a, b in _pairs(interactions, names)]
    size = sum(x.size + powers[x.name] - 1 for x in read.values())
    size += sum(x.size * y.size for x, y in pairs)
    stored = stored_terms(size, sum(powers.values()) + len(pairs), len(frame))
    if size > MOST_TERMS or stored * len(frame) > MOST_ENTRIES:
        widest = max(read.values(), key=lambda x: x.size)
        hint = f" {widest.name!r} has {widest.size:,} levels." * (widest.size > _MANY_LEVELS)
        raise ValueError(
            f"These covariates make {size:,} terms on {len(frame):,} rows, past the limit of "
            f"{MOST_TERMS:,} terms or {MOST_ENTRIES:,} entries.{hint} Merge levels, or balance "
            "fewer moments and interactions."
        )
    terms: list[Term] = []

    def parts() -> Iterator[CodedRows]:
        for x in read.values():
            deadline.check()
            terms.extend(map(x.term, range(x.size)))
            yield CodedRows(x.codes, x.values, x.size)
            column = centred = x.factor() if powers[x.name] > 1 else x.values
            for power in range(2, powers[x.name] + 1):
                terms.append(Term(f"{x.name}^{power}", (x.name,)))
                yield CodedRows(x.codes, column := column * centred, 1)
        for x, y in pairs:
            deadline.check()
            products, part = _products(x, y)
            terms.extend(products)
            if products:
                yield part

    values = stacked(parts(), (size, len(frame)), as_sparse=stored < size)
    return Features(tuple(terms), values)


def _products(x: Any, y: Any) -> tuple[list[Term], CodedRows]:
    """The products of two covariates' terms, less those that are zero in every row."""
    column, terms = x.factor() * y.factor(), []
    if x.size == y.size == 1:
        codes, occurs = x.codes, np.array([column.any()])
    else:
        codes = x.codes * y.size + y.codes
        occurs = np.bincount(codes[column != 0], minlength=x.size * y.size) > 0
        codes = np.maximum(np.cumsum(occurs) - 1, 0)[codes]
    for i, j in np.argwhere(occurs.reshape(x.size, y.size)):
        a, b = x.term(i), y.term(j)
        kinds = a.implied or b.implied, a.indicator and b.indicator
        terms.append(Term(f"{a.name} * {b.name}", (x.name, y.name), *kinds))
    return terms, CodedRows(codes, column, len(terms))


def column_names(given: Any, what: str) -> list[Hashable]:
    """One column's name, or several, without repeats."""
    names = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
    if not all(map(is_name, names)):
        raise TypeError(f"{what} must list the names of columns. Add derived values to the data.")
    return list(dict.fromkeys(names))


def among(given: Any, names: Sequence[Hashable], what: str) -> Any:
    """Refuse a setting that names something other than a covariate."""
    if unknown := [name for name in given if name not in names]:
        raise ValueError(
            f"{what} names {listing(unknown)}, but the covariates are {listing(names)}. Add it to "
            "them, or correct the name."
        )
    return given


def by_covariate(setting: Any, names: Sequence[Hashable], what: str) -> dict[Hashable, Any]:
    """One value for every covariate, or a dict or Series with values for some."""
    keys, values = Labelled.vector(setting)
    if keys is None:
        return dict.fromkeys(names, setting)
    if len(set(keys)) < len(keys):
        raise ValueError(f"{what} names a covariate twice, in {listing(keys)}. Keep one of each.")
    return dict(zip(among(keys, names, what), values, strict=True))


def _covariate(frame: Frame, name: Hashable, declared: bool, groups: Groups) -> Any:
    deadline.check()
    if not declared and frame.is_numeric(name, "Covariate"):
        return _Numeric(name, frame.numeric(name, "Covariate")[groups.order], groups)
    found = frame.categorical(name, "Covariate")
    if not declared and not frame.is_categorical(name):
        levels = found.levels
        numeric = [x for x in levels if reads_as_number(x)]
        dates = [x for x in levels if hasattr(x, "isoformat") or hasattr(x, "total_seconds")]
        if dates or len(numeric) > len(levels) / 2:
            held = "dates or times" if dates else "numbers stored as text"
            raise TypeError(
                f"Covariate {name!r} holds {held}, such as {(dates or numeric)[-1]!r}. Convert it "
                f"to numbers to balance its mean, or pass categorical=[{name!r}] to balance each "
                "level."
            )
    return _Categorical(name, found, groups)


def _powers(moments: Any, read: Mapping[Hashable, Any]) -> dict[Hashable, int]:
    """The highest power of each covariate."""
    powers = dict.fromkeys(read, 1)
    for name, power in by_covariate(moments, list(read), "moments").items():
        if not isinstance(power, numbers.Integral) or isinstance(power, bool) or int(power) < 1:
            raise ValueError(
                f"moments must be a whole number from 1 up, or a dict of them, not {power!r}."
            )
        if int(power) > 1 and read[name].has_powers:
            powers[name] = int(power)
    return powers


def _pairs(interactions: Any, names: Sequence[Hashable]) -> list[tuple[Any, ...]]:
    if interactions is None or isinstance(interactions, bool | np.bool_):
        return list(combinations(names, 2)) if interactions else []
    pairs = list(interactions)
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2 or pair[0] == pair[1]:
            raise ValueError(
                "interactions must be True, or a list of pairs of different covariates such as "
                f"[('age', 'sex')], but holds {pair!r}. For a square, use moments."
            )
        among(pair, names, "interactions")
    return list({frozenset(pair): tuple(pair) for pair in pairs}.values())
