"""Problems written as their mathematics, in plain text and in LaTeX.

Only targets and settings are read: nothing is stacked, resolved, called or solved.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._base.formulas import Formula, joined, name, number, relation, vector, words
from .constraints import Constraint, View
from .distortions import Distortion, Huber, Norm, Squared

_MOST_CONSTRAINTS_SHOWN = 12
_MOST_LABELS_SHOWN = 4
_MOST_PENALTIES_ON_A_LINE = 2

_ENTROPY = Formula("sum(w * log(w / q))", r"\sum_j w_j \log \frac{w_j}{q_j}")
_REVERSED = Formula("sum(s * log(s / w))", r"\sum_j s_j \log \frac{s_j}{w_j}")
_FREE_ENTROPY = Formula(
    "sum(w * log(w / q) - w + q)", r"\sum_j \left(w_j \log \frac{w_j}{q_j} - w_j + q_j\right)"
)
_ANY_PHI = Formula("sum(q * phi(w / q))", r"\sum_j q_j \, \varphi(w_j / q_j)")
_TOTAL = Formula("sum(w) = 1", r"\textstyle\sum_j w_j = 1")
_SIGNS = Formula("w >= 0", r"w \ge 0")
_SIMPLEX = Formula("sum(w) = 1, w >= 0", r"\textstyle\sum_j w_j = 1, \quad w \ge 0")


class Line(NamedTuple):
    """A formula, and a remark to set beside it."""

    formula: Formula
    remark: str = ""


class Setting(NamedTuple):
    """What a problem says before it has constraints: its objective and where the unknown lives."""

    objective: Line
    domain: tuple[Line, ...]
    unknown: str = "w"


def problem_text(problem: Any, setting: Setting | None = None) -> str:
    """A problem in plain text, as ``repr`` shows it.

    Given a ``setting``, the problem needs only a mapping ``constraints``.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> mx.Problem().subject_to(pips=mx.mean([1, 2, 3, 4, 5, 6]) == 4.5)
    minimise    sum(w * log(w / q))  (6 outcomes, uniform prior q)
    subject to  E[pips] = 4.5
                sum(w) = 1, w >= 0
    """
    rows = list(_rows(problem.constraints, setting or _discrete_setting(problem)))
    width = max((len(line.formula.text) for _, line in rows if line.remark), default=0)
    return "\n".join(
        f"{lead:12}{formula.text:{width}}  {remark and f'({words(remark).text})'}".rstrip()
        for lead, (formula, remark) in rows
    )


def problem_latex(problem: Any, setting: Setting | None = None) -> str:
    """The same as `problem_text`, in LaTeX that both MathJax and KaTeX read."""
    body = r" \\ ".join(
        rf"& {words(lead).latex} \quad && {formula.latex} && "
        + (rf"\quad {words(f'({remark})').latex}" if remark else "")
        for lead, (formula, remark) in _rows(
            problem.constraints, setting or _discrete_setting(problem)
        )
    )
    return rf"$$\begin{{aligned}} {body} \end{{aligned}}$$"


def density_setting(support: Any, *, flat: bool) -> Setting:
    """The setting of a density p on an interval, or on a box given as one interval per axis."""
    sides = [
        joined(["(" if np.isinf(lo) else "[", number(lo), ", ", number(hi)])
        + (")" if np.isinf(hi) else "]")
        for lo, hi in np.reshape(np.asarray(support, dtype=float), (-1, 2))
    ]
    box = joined(sides, Formula(" x ", r" \times "))
    objective = Formula("integral(p * log(p / q))", r"\int p(x) \log \frac{p(x)}{q(x)} \, dx")
    mass = Formula(
        "integral(p) = 1, p >= 0 on ", r"\textstyle\int p = 1, \quad p \ge 0 \text{ on } "
    )
    return Setting(
        Line(objective, f"{'flat' if flat else 'given'} prior q"), (Line(mass + box),), "p"
    )


def _discrete_setting(problem: Any) -> Setting:
    size = f"{_counted(problem._k, 'outcome')}, " if problem._k else ""
    if hasattr(problem, "_source"):
        source = "uniform" if problem._source is None else "given"
        return Setting(Line(_REVERSED, f"{size}{source} source s"), (Line(_SIMPLEX),))
    fixed, signed = problem._fixed_mass, problem._signed
    bounded = (
        (Formula("w / q", "w_j / q_j"), problem._ratio_bounds),
        (Formula("w", "w_j"), problem._weight_bounds),
    )
    bounds = [
        Line(relation(quantity, lower, upper))
        for quantity, ends in bounded
        if ends is not None
        for lower, upper in [(ends[0] if signed or ends[0].any() else np.array(-np.inf), ends[1])]
        if np.isfinite(lower).any() or np.isfinite(upper).any()
    ]
    remark = f"{size}{'uniform' if problem._log_prior is None else 'given'} prior q"
    objective = Line(_ENTROPY if fixed else _FREE_ENTROPY, remark)
    if not problem.divergence.exponential:
        objective = Line(_ANY_PHI, f"{remark}, phi of {problem.divergence!r}")
    domain = [_SIMPLEX] if fixed and not signed else [_TOTAL] * fixed + [_SIGNS] * (not signed)
    return Setting(objective, (*bounds, *map(Line, domain)))


def _rows(statements: Mapping[str, Any], setting: Setting) -> Iterator[tuple[str, Line]]:
    """Each line, with the words that lead it."""
    shown = dict(islice(statements.items(), _MOST_CONSTRAINTS_SHOWN))
    hidden = len(statements) - len(shown)
    penalty_terms = [_penalty_term(label, one) for label, one in shown.items() if _is_soft(one)]
    if sum(map(_is_soft, statements.values())) > len(penalty_terms):
        penalty_terms.append(Formula("+ ...", r"{} + \cdots"))
    objective, remark = setting.objective
    if len(penalty_terms) <= _MOST_PENALTIES_ON_A_LINE:
        objective, penalty_terms = joined([objective, *penalty_terms], " "), []
    yield "minimise", Line(objective, remark)
    yield from (("", Line(penalty_term)) for penalty_term in penalty_terms)

    lines = [line for label, one in shown.items() for line in _lines(label, one, setting.unknown)]
    if hidden:
        lines.append(Line(Formula("...", r"\cdots"), _counted(hidden, "more constraint")))
    for position, line in enumerate((*lines, *setting.domain)):
        yield "" if position else "subject to", line


def _lines(label: str, statement: Any, unknown: str) -> Iterator[Line]:
    if isinstance(statement, Constraint):
        yield from _moment_lines(label, statement, unknown)
    elif isinstance(statement, View):
        yield _view_line(label, statement)
    else:
        yield Line(name(label) + f"({unknown})", "a CVXPY constraint")
    if getattr(statement, "radius", None) is not None:
        size = _distortion(statement.distortion, _residual(label))
        yield Line(relation(size, np.array(-np.inf), np.array(statement.radius)))


def _view_line(label: str, view: Any) -> Line:
    if not hasattr(view, "statistic"):
        return Line(words(type(view).__name__) + "[" + name(label) + "]", "a view")
    statistic = words(repr(view.statistic)) + "[" + name(label) + "]"
    # The residual is that of the linear rows which the view becomes, not of the statistic.
    remark = "a view" if view.distortion is None else "a view whose rows may miss by r"
    return Line(relation(statistic, view.lo, view.hi), remark)


def _moment_lines(label: str, statement: Constraint, unknown: str) -> Iterator[Line]:
    mean, total = Formula("E[", rf"\mathbb{{E}}_{unknown}["), Formula("total[", r"\mathrm{total}[")
    moment = (total if statement.total else mean) + name(label) + "]"
    if axes := getattr(statement.rows, "axes", ()):
        moment = words(f"marginal({', '.join(map(str, axes))})") + "[" + name(label) + "]"
    if statement.distortion is not None:
        moment = moment + " - " + _residual(label)
    lo, hi = map(np.ravel, np.broadcast_arrays(statement.lo, statement.hi))
    senses = (lo != hi) * (1 + np.isinf(lo) + 2 * np.isinf(hi))
    labels = None if statement.scalar else statement.labels
    for sense in np.unique(senses):
        rows = np.flatnonzero(senses == sense)
        yield Line(relation(moment, lo[rows], hi[rows]), _remark(rows, lo.size, labels))


def _remark(rows: Any, size: int, labels: Sequence[Hashable] | None) -> str:
    """Say which of a block's rows a line stands for."""
    if rows.size == size and not labels:
        return _counted(size, "row") if size > 1 else ""
    listed = [name(labels[i] if labels else i).text for i in rows[:_MOST_LABELS_SHOWN]]
    count = _counted(size, "row") if rows.size == size else f"{rows.size:,} of {size:,} rows"
    return f"{count}: {', '.join(listed + ['...'] * (rows.size > len(listed)))}"


def _is_soft(statement: Any) -> bool:
    return getattr(statement, "sigma", None) is not None


def _residual(label: str) -> Formula:
    written = name(label)
    return Formula(f"r[{written.text}]", f"r_{{{written.latex}}}")


def _penalty_term(label: str, constraint: Any) -> Formula:
    size = _distortion(constraint.distortion, _residual(label))
    return Formula("+ ", "{} + ") + number(constraint.sigma) + Formula(" * ", r" \, ") + size


def _distortion(distortion: Distortion, r: Formula) -> Formula:
    if isinstance(distortion, Norm):
        if distortion.weights is not None:
            r = vector(distortion.weights) + Formula(" * ", r" \odot ") + r
        p = number(distortion.p)
        return Formula(f"norm({r.text}, {p.text})", rf"\lVert {r.latex} \rVert_{{{p.latex}}}")
    if isinstance(distortion, Squared) and distortion.cov.ndim:
        return Formula(
            f"{r.text}' inv(cov) {r.text} / 2", rf"{r.latex}^\top \Sigma^{{-1}} {r.latex} / 2"
        )
    if isinstance(distortion, Squared):
        square = Formula(f"sum({r.text}**2)", rf"\lVert {r.latex} \rVert_2^2")
        return square + " / " + number(2 * float(distortion.cov))
    if isinstance(distortion, Huber):
        delta = number(distortion.delta)
        return Formula(
            f"huber({r.text}, {delta.text})", rf"\mathrm{{huber}}_{{{delta.latex}}}({r.latex})"
        )
    function = getattr(distortion, "function", type(distortion))
    called = str(getattr(function, "__name__", ""))
    return (name(called) if called.isidentifier() else Formula("D", "D")) + "(" + r + ")"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
