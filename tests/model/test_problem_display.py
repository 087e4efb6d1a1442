"""Problems read as their mathematics, whatever they hold."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import maxent_cvx as mx
from maxent_cvx._model import display as display
from maxent_cvx._model.constraints import View

X = mx.mean([0, 1, 2])
PAIR = mx.mean([[0, 1], [1, 0], [2, 2]])


def lines(problem):
    return [" ".join(line[12:].split()) for line in repr(problem).splitlines()]


@pytest.mark.parametrize(
    ("constraint", "text", "latex"),
    [
        (X == 1.5, "E[x] = 1.5", "= 1.5"),
        (X <= 2e-7, "E[x] <= 2e-07", r"\le 2 \cdot 10^{-7}"),
        (X >= -1e20, "E[x] >= -1e+20", r"\ge -10^{20}"),
        (
            X.between(1, 3914069),
            "1 <= E[x] <= 3914069",
            r"1 \le \mathbb{E}_w[\text{x}] \le 3914069",
        ),
        (PAIR == [1, 2], "E[x] = (1, 2) (2 rows)", r"= (1,\, 2)"),
        (PAIR == 1, "E[x] = 1 (2 rows)", r"\text{(2 rows)}"),
    ],
)
def test_hard_rows(constraint, text, latex):
    problem = mx.Problem().subject_to(x=constraint)
    assert lines(problem)[1] == text
    assert latex in problem._repr_latex_()


class Pinball(mx.Distortion):
    def expression(self, r):
        return r[0]


@pytest.mark.parametrize(
    ("distortion", "text"),
    [
        (mx.Norm(np.inf), "norm(r[x], inf)"),
        (mx.Norm(1, weights=[1, 2]), "norm((1, 2) * r[x], 1)"),
        (mx.Squared(4), "sum(r[x]**2) / 8"),
        (mx.Squared([1, 4]), "r[x]' inv(cov) r[x] / 2"),
        (mx.Huber(0.5), "huber(r[x], 0.5)"),
        (mx.Custom(lambda r: r[0]), "D(r[x])"),
        (Pinball(), "Pinball(r[x])"),
    ],
)
def test_a_distortion_is_charged_if_soft_and_bounded_if_within(distortion, text):
    soft = lines(mx.Problem().subject_to(x=(PAIR <= 1).soft(distortion, sigma=3)))
    assert soft[0].startswith(f"sum(w * log(w / q)) + 3 * {text} (")
    assert soft[1] == "E[x] - r[x] <= 1 (2 rows)"
    near = lines(mx.Problem().subject_to(x=(PAIR <= 1).within(distortion, radius=0.25)))
    assert near[0] == "sum(w * log(w / q)) (3 outcomes, uniform prior q)"
    assert near[1:3] == [soft[1], f"{text} <= 0.25"]


def test_mixed_senses_get_a_line_each():
    problem = mx.Problem.from_arrays(np.eye(4), [1, 2, 3, 4], sense=["<=", "==", ">=", "<="])
    assert lines(problem)[1:4] == [
        "E[moments] = 2 (1 of 4 rows: 1)",
        "E[moments] <= (1, 4) (2 of 4 rows: 0, 3)",
        "E[moments] >= 3 (1 of 4 rows: 2)",
    ]


def test_columns_are_named():
    frame = pd.DataFrame({"north": [0, 1], "south": [1, 0]})
    assert "(2 rows: north, south)" in repr(mx.Problem().subject_to(mx.mean(frame) == 0.5))


def test_bounds_show_only_their_closed_ends():
    problem = mx.Problem([1, 3], ratio_bounds=(0.5, None), weight_bounds=(None, [0.4, 0.9]))
    assert lines(problem)[1:3] == ["w / q >= 0.5", "w <= (0.4, 0.9)"]
    assert len(lines(mx.Problem(ratio_bounds=(None, None)))) == 2


def test_reversed_arguments():
    assert lines(mx.ReverseProblem([1, 2]))[0] == "sum(s * log(s / w)) (2 outcomes, given source s)"


def test_nothing_is_called_or_resolved():
    class Later(View):
        @staticmethod
        def resolve(views, problem):
            raise AssertionError("resolved")

    problem = mx.Problem().subject_to(smooth=lambda w: 1 / 0, later=Later())
    assert lines(problem)[1:3] == ["smooth(w) (a CVXPY constraint)", "Later[later] (a view)"]
    assert r"\text{smooth}(w)" in problem._repr_latex_()


def test_views():
    wide = (mx.variance([0, 1, 2]) >= 0.8).soft(mx.Norm(1), sigma=2)
    shown = lines(mx.Problem().subject_to(wide=wide, tail=mx.cvar([0, 1, 2], level=0.5) == 1.8))
    assert "+ 2 * norm(r[wide], 1)" in shown[0]
    assert shown[1] == "variance[wide] >= 0.8 (a view whose rows may miss by r)"
    assert shown[2] == "CVaR at 0.5[tail] = 1.8 (a view)"


def test_huge_problems_stay_short():
    wide = mx.mean(np.ones((2, 5000))) == np.arange(5000)
    many = {f"n{i}": (mx.mean([0, 1, 2]) == i).soft() for i in range(500)}
    problem = mx.Problem().subject_to(**many)
    assert len(lines(problem)) < 30
    assert "+ ..." in lines(problem)
    assert "... (488 more constraints)" in lines(problem)
    assert lines(mx.Problem().subject_to(x=wide))[1] == "E[x] = (0, 1, 2, ..., 4999) (5,000 rows)"


@pytest.mark.parametrize(
    "label", ["a_b", "$5 & $6", "50% #1", r"}\end{aligned}{", "<b>x</b>", "x^2~y", "a--b", "größe"]
)
def test_names_stay_text_in_latex(label):
    latex = mx.Problem().subject_to(**{label: X == 1})._repr_latex_()
    written = re.search(r"\\mathbb\{E\}_w\[(.*)\] = 1 &&", latex)[1]
    # Read it back with only the commands that MathJax and KaTeX treat alike.
    symbols = {
        r"{\backslash}": "\\",
        r"\hat{\ }": "^",
        r"{\sim}": "~",
        r"{\lt}": "<",
        r"{\gt}": ">",
    }
    token = r"\\text\{([^\\{}$_%&#^~<>]+)\}|\\([_%&#${}])|" + "|".join(map(re.escape, symbols))
    assert re.sub(token, "", written) == ""
    assert re.sub(token, lambda m: m[1] or m[2] or symbols[m[0]], written) == label
    assert "--" not in written


def test_a_line_break_in_a_name_is_spelt_out():
    assert lines(mx.Problem().subject_to(**{"a\nb": X == 1}))[1] == r"E[a\nb] = 1"


def test_a_density_shares_the_layout():
    problem = SimpleNamespace(constraints={"m": mx.mean(np.log) == 2})
    setting = display.density_setting([(0, np.inf), (-1, 1)], flat=True)
    text = display.problem_text(problem, setting)
    assert "E[m] = 2" in text
    assert text.endswith("on [0, inf) x [-1, 1]")
    assert r"[0, \infty) \times [-1, 1]" in display.problem_latex(problem, setting)
