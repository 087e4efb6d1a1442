"""Pieces of mathematics that are written in plain text and in LaTeX at once."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .inputs import Array
from .tables import number_text, one_line

_LONGEST_NAME = 40
_MOST_ENTRIES_SHOWN = 6

# Inside \text, KaTeX needs these escaped and MathJax prints the backslash, so they go outside.
_SYMBOLS = {
    **{symbol: f"\\{symbol}" for symbol in "_%&#${}"},
    "\\": r"{\backslash}",
    "^": r"\hat{\ }",
    "~": r"{\sim}",
    "<": r"{\lt}",
    ">": r"{\gt}",
}
# The second branch parts hyphens, which KaTeX would join into a dash.
_BREAKS = re.compile(f"([{re.escape(''.join(_SYMBOLS))}])|(?<=-)(?=-)")
# KaTeX stops at an accent that has not merged with a letter.
_LOOSE_ACCENT = re.compile("[\u0300-\u036f]")


@dataclass(frozen=True)
class Formula:
    """One expression in both notations. Adding a string adds it, as it stands, to both."""

    text: str
    latex: str

    def __add__(self, other: Formula | str) -> Formula:
        return joined([self, other])


def joined(parts: Iterable[Formula | str], separator: Formula | str = "") -> Formula:
    """Several pieces in a row."""
    between, *pieces = (
        Formula(part, part) if isinstance(part, str) else part for part in (separator, *parts)
    )
    return Formula(
        between.text.join(piece.text for piece in pieces),
        between.latex.join(piece.latex for piece in pieces),
    )


def words(text: str) -> Formula:
    """Text that LaTeX shows as it is, whatever it holds."""
    text = one_line(text)
    composed = unicodedata.normalize("NFC", text)
    runs = _BREAKS.split(_LOOSE_ACCENT.sub(lambda accent: ascii(accent[0])[1:-1], composed))
    return Formula(text, "".join(_SYMBOLS.get(run, rf"\text{{{run}}}") for run in runs if run))


def name(label: object) -> Formula:
    """A user's label, cut short if it is very long."""
    text = str(label)
    return words(text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 3]}...")


def number(value: float) -> Formula:
    """A number, as tables show it."""
    text = number_text(value)
    latex = re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", text).replace("inf", r"\infty")
    return Formula(text, re.sub(r"^(-?)1 \\cdot ", r"\1", latex))


def vector(values: Array) -> Formula:
    """Some numbers in brackets, with the middle left out if they are many; one, if all agree."""
    values = np.ravel(values)
    if (values == values[0]).all():
        return number(values[0])
    if values.size <= _MOST_ENTRIES_SHOWN:
        entries = list(map(number, values))
    else:
        entries = [*map(number, values[:3]), Formula("...", r"\ldots"), number(values[-1])]
    return joined(["(", joined(entries, Formula(", ", r",\, ")), ")"])


def relation(quantity: Formula, lo: Array, hi: Array) -> Formula:
    """``lo <= quantity <= hi`` in its shortest form."""
    at_most = Formula(" <= ", r" \le ")
    if np.all(lo == hi):
        return quantity + " = " + vector(lo)
    if np.isinf(lo).all():
        return quantity + at_most + vector(hi)
    if np.isinf(hi).all():
        return quantity + Formula(" >= ", r" \ge ") + vector(lo)
    return vector(lo) + at_most + quantity + at_most + vector(hi)
