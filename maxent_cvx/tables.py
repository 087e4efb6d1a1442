"""Small tables that read well as text and in a notebook."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_MOST_ROWS_SHOWN = 60


@dataclass(frozen=True, repr=False)
class Table:
    """A titled table. ``table["column"]`` gives its values; ``to_dict`` feeds a data frame."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[Any, ...], ...]
    notes: tuple[str, ...] = ()

    def __getitem__(self, column: str) -> list[Any]:
        return self.to_dict()[column]

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def to_dict(self) -> dict[str, list[Any]]:
        """Every column in full, however many rows are shown."""
        return {name: [row[i] for row in self.rows] for i, name in enumerate(self.columns)}

    def __repr__(self) -> str:
        lines = [self.columns, *self._cells()] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligns = [str.ljust if text else str.rjust for text in self._text_columns()]
        body = [
            "  ".join(
                align(cell, width) for cell, width, align in zip(line, widths, aligns, strict=True)
            ).rstrip()
            for line in lines
        ]
        return "\n".join([self.title, *body, *self._footnotes()])

    def _repr_html_(self) -> str:
        sides = ["left" if text else "right" for text in self._text_columns()]

        def line(tag: str, cells: Sequence[str]) -> str:
            joined = "".join(
                f'<{tag} style="text-align:{side};padding:0.15em 0.7em">{_escaped(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
            return f"<tr>{joined}</tr>"

        body = "".join(line("td", cells) for cells in self._cells())
        table = f"<table><thead>{line('th', self.columns)}</thead><tbody>{body}</tbody></table>"
        notes = "".join(f"<div>{_escaped(note)}</div>" for note in self._footnotes())
        # These classes stop MathJax from reading dollar signs in labels.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<strong>{_escaped(self.title)}</strong>{table if self.rows else ''}{notes}</div>"
        )

    def _cells(self) -> list[tuple[str, ...]]:
        return [tuple(map(_formatted, row)) for row in self.rows[:_MOST_ROWS_SHOWN]]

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


def _formatted(cell: Any) -> str:
    if cell is None:
        return ""
    if isinstance(cell, float):
        return f"{cell:.0f}" if 1e6 <= abs(cell) < 1e12 else f"{cell + 0.0:.6g}"
    return str(cell)


def _escaped(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")
