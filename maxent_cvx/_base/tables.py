"""Small tables that read well as text and in a notebook."""

from __future__ import annotations

import html
import numbers
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

_MOST_ROWS_SHOWN = 60
# No colours are set, so that tables follow the notebook's light or dark theme.
_TABLE_STYLE = "margin:0.4em 0;font-variant-numeric:tabular-nums"
_CELL_STYLE = "padding:0.15em 0.7em;white-space:pre"


@dataclass(frozen=True, repr=False)
class Table:
    """A titled table. ``table["column"]`` gives its values; ``pd.DataFrame(table)`` works.

    Examples
    --------
    >>> import maxent_cvx as mx
    >>> table = mx.Table("Shares", ("level", "share"), (("a", 0.25), ("b", 0.75)))
    >>> table
    Shares
    level  share
    a       0.25
    b       0.75
    >>> table["share"]
    [0.25, 0.75]
    """

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[Any, ...], ...]
    notes: tuple[str, ...] = ()

    def __getitem__(self, column: str) -> list[Any]:
        if column not in self.columns:
            raise KeyError(f"There is no column {column!r}; the columns are {self.columns}.")
        position = self.columns.index(column)
        return [row[position] for row in self.rows]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, row, strict=True)) for row in self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def to_dict(self) -> dict[str, list[Any]]:
        """Every column in full, however many rows are shown."""
        return {column: self[column] for column in self.columns}

    def __repr__(self) -> str:
        lines = self._lines() if self.rows else []
        widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
        sides = self._text_columns()
        body = ["  ".join(map(_padded, line, widths, sides)).rstrip() for line in lines]
        return "\n".join([self.title, *body, *self._footnotes()])

    def _repr_html_(self) -> str:
        sides = ["left" if text else "right" for text in self._text_columns()]

        def line(tag: str, cells: Sequence[str]) -> str:
            joined = "".join(
                f'<{tag} style="text-align:{side};{_CELL_STYLE}">{_escaped(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{joined}</tr>"

        head, *rows = self._lines()
        body = "".join(line("td", cells) for cells in rows)
        table = (
            f'<table style="{_TABLE_STYLE}"><thead>{line("th", head)}</thead>'
            f"<tbody>{body}</tbody></table>"
        )
        notes = "".join(f"<div>{_escaped(note)}</div>" for note in self._footnotes())
        # These classes stop MathJax from reading dollar signs in labels.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
            f"<strong>{_escaped(self.title)}</strong>{table if self.rows else ''}{notes}</div>"
        )

    def _lines(self) -> list[tuple[str, ...]]:
        return [
            tuple(map(_formatted, row)) for row in (self.columns, *self.rows[:_MOST_ROWS_SHOWN])
        ]

    def _text_columns(self) -> list[bool]:
        shown = self.rows[:_MOST_ROWS_SHOWN]
        return [any(isinstance(row[i], str) for row in shown) for i in range(len(self.columns))]

    def _footnotes(self) -> tuple[str, ...]:
        hidden = len(self.rows) - _MOST_ROWS_SHOWN
        more = (f"... and {hidden} more rows; to_dict() gives them all.",) if hidden > 0 else ()
        return more + self.notes


class Summarised:
    """Show an object, as text and in notebooks, through its ``summary()``."""

    def summary(self) -> Table:
        """The object as a table."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def number_text(value: float) -> str:
    """Six significant digits, but a population count in full."""
    value = float(value)
    return f"{value:.0f}" if 999_999.5 <= abs(value) < 1e12 else f"{value + 0.0:.6g}"


def one_line(text: str) -> str:
    """Spell out line breaks and other control characters, which would wreck a layout."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") else letter
        for letter in text
    )


def _formatted(cell: Any) -> str:
    if cell is None:
        return ""
    if isinstance(cell, numbers.Real) and not isinstance(cell, numbers.Integral):
        return number_text(float(cell))
    return one_line(str(cell))


def _width(text: str) -> int:
    """The columns taken in a terminal: two for a Chinese character and none for an accent."""
    return sum(
        1 + (unicodedata.east_asian_width(letter) in "WF")
        for letter in text
        if not unicodedata.combining(letter)
    )


def _padded(text: str, width: int, left: bool) -> str:
    padding = " " * (width - _width(text))
    return text + padding if left else padding + text


def _escaped(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")
