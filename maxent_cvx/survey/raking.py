"""Read a user's frame and targets, and rake."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from .._base import deadline
from .._base.inputs import Array, positive_number
from .._base.threads import fold
from .._model.distortions import Distortion, Norm, checked_distortion
from ..tabular.categories import Categories, encoded, listing
from ..tabular.frames import Frame
from .calibration import Plan, calibrate
from .cells import cells_of
from .conflicts import levels_without_rows
from .entries import Columns, is_table
from .fit import RakeFit, read_base
from .limits import Limits
from .population import settled
from .targets import Sample, Target, Unit, columns_of
from .units import Evidence, declared_units
from .unmatched import UnmatchedLabels

# Heuristic: with fewer rows, starting threads costs about what they save.
_ROWS_WORTH_THREADS = 100_000


def rake(
    df: Any,
    margins: Any = None,
    totals: Any = None,
    means: Any = None,
    base_weights: Any = None,
    population: Any = None,
    ratio_bounds: Any = None,
    *,
    units: Any = None,
    weight_bounds: Any = None,
    by: Any = None,
    overall: Any = None,
    soft: Any = None,
    within: Any = None,
    rescale: bool = False,
    solver: str = "auto",
    tol: float | None = None,
    time_limit: float | None = None,
) -> RakeFit:
    """Find the weights nearest the base weights, in relative entropy, that meet the targets.

    Parameters
    ----------
    df : pandas, polars or Arrow frame, or dict of columns
    margins : dict, optional
        For each column, or tuple of columns to cross, the counts, shares or percentages of its
        levels: a dict, a Series, a crosstab, or a frame of levels and figures.
    totals : dict or Series, optional
        The population's total of each numeric column.
    means : dict or Series, optional
        The population's mean of each numeric column.
    base_weights : name, vector or RakeFit, optional
        Design weights, or an earlier fit of the same rows, whose calibration then counts in the
        standard errors. By default every row starts from the mean weight.
    population : float or table, optional
        What the weights add up to: by default the total of the counts, or else of the base
        weights, or else the number of rows. With ``by``, it may give each group's size. Without
        it, ``totals`` and no margins leave the sum, and each group's, free.
    ratio_bounds : (lower, upper), optional
        Bounds on weight / base weight; without base weights, on weight / the mean weight of the
        row's group. Each end is None, a number, a column's name or a vector.
    units : {"counts", "shares", "percent"} or dict of these by margin, optional
        Needed for a margin that could be read in two ways, such as one that adds up to 100.
    weight_bounds : (lower, upper), optional
        Bounds on the weight itself. Both kinds hold together with the targets.
    by : name or tuple of names, optional
        Makes every target hold within each group. A target is then one table for all groups, or
        ``{group: table}``.
    overall : list, optional
        With ``by``, the targets that describe the whole population all the same.
    soft : dict, optional
        ``{target: sigma}`` or ``{target: (distortion, sigma)}``, to penalise a miss. The
        miss is in shares of the population, or in standard deviations of a numeric column.
    within : dict, optional
        ``{target: tolerance}``: how far each of its figures may be missed, in their own unit.
    rescale : bool
        Whether to treat margins as proportions, whatever they add up to.
    solver : str
        As for `Problem.solve`.
    tol : float, optional
        As for `Problem.solve`.
    time_limit : float, optional
        Seconds for the whole call, and later for each recalibration.

    Raises
    ------
    InfeasibleError
        If no weights meet the targets and bounds. It names the levels that clash.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> data = {"group": ["a", "a", "b", "b"], "design": [1, 3, 1, 1]}
    >>> margins = {"group": {"a": 8, "b": 2}}
    >>> mx.rake(data, margins, base_weights="design").weights.round(6)
    array([2., 6., 1., 1.])
    >>> mx.rake(data, margins, base_weights="design", weight_bounds=(None, 5)).weights.round(6)
    array([3., 5., 1., 1.])
    """
    seconds = deadline.checked_seconds(time_limit)
    with deadline.limit(seconds):
        frame, by = Frame(df, base_weights), columns_of(by)
        tables = {
            Unit.COUNT: _by_column(margins, "margins"),
            Unit.TOTAL: _by_column(totals, "totals"),
            Unit.MEAN: _by_column(means, "means"),
        }
        keys = [key for table in tables.values() for key in table]
        if not keys:
            raise ValueError("There is nothing to rake to. Give margins, totals or means.")
        declared = declared_units(units, list(tables[Unit.COUNT]))
        overall = [overall] if overall in keys else list(overall or ())
        _check_names(overall, keys, "overall")
        base, earlier = read_base(frame, base_weights)
        limits = Limits.read(frame, ratio_bounds=ratio_bounds, weight_bounds=weight_bounds)

        names = [*by, *(name for key in tables[Unit.COUNT] for name in columns_of(key))]
        columns = _coded(frame, tuple(dict.fromkeys(names)))
        deadline.check()
        numeric = {key: frame.numeric(key) for key in (*tables[Unit.TOTAL], *tables[Unit.MEAN])}
        cells = cells_of(columns.values(), len(frame)).split_by(list(numeric.values()))
        sample, cell_base = Sample(columns, cells, by), cells.sums(base)

        evidence, faults = _evidence(sample, population, cell_base)
        stated = _relaxed(_matched(sample, tables, numeric, overall, faults), keys, soft, within)
        if faults:
            faults += levels_without_rows(stated, cell_base, evidence.base)
            raise ValueError("\n".join(faults))
        targets, whole, notes = settled(stated, declared, evidence, rescale=rescale)
        if tables[Unit.TOTAL] and whole.total is None and base is None:
            raise ValueError(
                f"The total of {listing(list(tables[Unit.TOTAL]))} needs the size of the "
                "population that it refers to. Give population, a margin of counts or base_weights."
            )
        plan = Plan(
            frame, cells, evidence.sizes, targets, whole, limits, base is None,
            {"solver": solver, "tol": tol}, seconds, tuple(notes),
        )  # fmt: skip
        return RakeFit(calibrate(plan, base, cell_base, earlier))


def _by_column(given: Any, what: str) -> dict[Hashable, Any]:
    if given is None:
        return {}
    if not hasattr(given, "items"):
        raise TypeError(f"{what} must be a dict keyed by column, not a {type(given).__name__}.")
    if repeated := [key for key, count in Counter(given.keys()).items() if count > 1]:
        raise ValueError(f"{what} lists {listing(repeated)} more than once.")
    return dict(given.items())


def _coded(frame: Frame, names: Columns) -> dict[Hashable, Categories]:
    columns = [frame.column(name) for name in names]
    if len(frame) < _ROWS_WORTH_THREADS or len(names) < 2:
        return dict(zip(names, map(encoded, columns), strict=True))
    coded = fold(lambda column: [encoded(column)], columns, list.__add__)
    return dict(zip(names, coded, strict=True))


def _name(key: Any) -> str:
    return ":".join(map(str, columns_of(key)))


def _evidence(sample: Sample, population: Any, cell_base: Array) -> tuple[Evidence, list[str]]:
    """What is known of the population's size, and words for any groups that do not match."""
    sizes, total, faults = sample.group_sizes(_name(sample.by)), None, []
    if sample.by and is_table(population):
        try:
            sizes = sample.stated_sizes(sizes, population)
        except UnmatchedLabels as error:
            faults.append(str(error))
        total = float(sizes.figures.sum())
    elif population is not None:
        total = positive_number(population, "population")
    return Evidence(sizes, total, sizes.sums(cell_base), len(sample.cells.of_row)), faults


def _matched(
    sample: Sample,
    tables: Mapping[Unit, Any],
    numeric: Mapping[Hashable, Any],
    overall: list[Any],
    faults: list[str],
) -> list[Target]:
    """The targets whose labels match the data. Words for the others are added to ``faults``."""
    targets, taken = [], set()
    for unit, table in tables.items():
        for key, figures in table.items():
            is_margin, name = unit is Unit.COUNT, _name(key)
            sets_sizes = is_margin and columns_of(key) == sample.by
            if name in taken or (name == _name(sample.by) and not sets_sizes):
                name = f"{name} ({unit})"
            taken.add(name)
            try:
                target = sample.target(
                    name,
                    key,
                    figures,
                    unit,
                    what=f"Margin {name!r}" if is_margin else f"The {unit} of {key!r}",
                    per_group=key not in overall and not sets_sizes,
                    values=None if is_margin else numeric[key],
                )
            except UnmatchedLabels as error:
                faults.append(str(error))
            else:
                targets.append(target)
    return targets


def _relaxed(targets: list[Target], keys: list[Hashable], soft: Any, within: Any) -> list[Target]:
    soft, within = _by_column(soft, "soft"), _by_column(within, "within")
    _check_names(soft, keys, "soft")
    _check_names(within, keys, "within")
    if both := [key for key in soft if key in within]:
        raise ValueError(f"{listing(both)} is in both soft and within. Choose one.")
    penalties = {key: _penalty(given, key) for key, given in soft.items()}
    slack = {
        key: positive_number(given, f"within[{key!r}]", allow_zero=True)
        for key, given in within.items()
    }
    return [replace(t, soft=penalties.get(t.key), tolerance=slack.get(t.key)) for t in targets]


def _penalty(given: Any, key: Hashable) -> tuple[Distortion, float]:
    distortion, sigma = given if isinstance(given, tuple | list) else (Norm(2), given)
    return checked_distortion(distortion), positive_number(sigma, f"The sigma of soft[{key!r}]")


def _check_names(names: Any, keys: list[Hashable], what: str) -> None:
    if unknown := [name for name in names if name not in keys]:
        raise ValueError(f"{what} names {listing(unknown)}, but the targets are {listing(keys)}.")
