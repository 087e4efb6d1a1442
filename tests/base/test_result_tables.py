"""Tables as text and as HTML."""

import xml.etree.ElementTree as ET

import numpy as np
import pytest

import maxent_cvx as mx


def table(*rows, notes=()):
    return mx.Table("Title", ("name", "value"), rows, notes)


def test_text_is_left_and_numbers_are_right():
    shown = table(("a", 1.5), ("longer", -1234.56789), ("none", None), notes=("A note.",))
    assert repr(shown).splitlines() == [
        "Title",
        "name       value",
        "a            1.5",
        "longer  -1234.57",
        "none",
        "A note.",
    ]


@pytest.mark.parametrize(
    ("value", "text"),
    [(-0.0, "0"), (3914069.2, "3914069"), (999999.7, "1000000"), (np.float32(1 / 3), "0.333333")],
)
def test_numbers(value, text):
    assert repr(table(("a", value))).split()[-1] == text


def test_wide_letters_and_line_breaks_keep_columns_aligned():
    assert repr(table(("年齢", 1), ("a\nb", 2))).splitlines()[2:] == ["年齢      1", "a\\nb      2"]


def test_labels_stay_text_in_html():
    label = '<i title="x">$a$ & b</i>'
    root = ET.fromstring(mx.Table(label, (label,), ((label,),), (label,))._repr_html_())
    assert "".join(root.itertext()) == 4 * label
    assert root.find(".//i") is None
    assert all(piece == "$" or "$" not in piece for piece in root.itertext())


def test_long_tables_are_cut_for_display_only():
    long = table(*((f"n{i}", i) for i in range(100)))
    assert "40 more rows" in repr(long)
    assert long._repr_html_().count("<tr>") == 61
    assert long["value"] == long.to_dict()["value"] == list(range(100))


def test_a_missing_column_names_the_others():
    with pytest.raises(KeyError, match="'name', 'value'"):
        table()["nmae"]


def test_a_solution_shows_names_targets_and_multipliers():
    solution = mx.Problem().subject_to(heads=mx.mean([0, 1]) >= 0.75).solve()
    cells = [cell.text for cell in ET.fromstring(solution._repr_html_()).iter("td")]
    assert {"heads", ">= 0.75", "0.75", f"{-np.log(3):.6g}"} <= set(cells)


def test_a_table_goes_straight_into_a_data_frame():
    import pandas as pd

    table = mx.Table("Shares", ("level", "share"), (("a", 0.25), ("b", 0.75)))
    assert pd.DataFrame(table).to_dict("list") == {"level": ["a", "b"], "share": [0.25, 0.75]}
