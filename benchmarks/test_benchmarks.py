"""The benchmarks run, and tell right answers from wrong ones."""

import pytest

from benchmarks import lime_accuracy, solvers
from tests.support.hard_cases import hard_cases
from tests.support.judging import judge


def test_the_benchmark_tells_right_from_wrong():
    cases = {case.name: case for case in hard_cases(max_k=6)}
    die, outside = cases["easy/die-4.5"], cases["infeasible/die-1"]
    assert judge(die, "optimal", die.w, 1e-6) == "right"
    assert judge(die, "optimal", die.q, 1e-6) == "wrong"
    assert judge(die, "infeasible", None, 1e-6) == "wrong"
    assert judge(die, "optimal_inaccurate", die.w, 1e-6) == "failed"
    assert judge(outside, "optimal", die.w, 1e-6) == "wrong"


def test_the_quick_benchmark_leaves_the_image_alone(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(solvers, "IMAGE", tmp_path / "image.png")
    monkeypatch.setattr("sys.argv", ["solvers", "--quick"])
    solvers.main()
    assert "| CLARABEL | hand-written |" in capsys.readouterr().out
    assert not solvers.IMAGE.exists()


def test_the_benchmarks_bayes_errors_match_the_closed_form():
    errors = [100 * lime_accuracy.bayes_error(m) for m in (2, 4, 8)]
    assert errors == pytest.approx([26.38, 17.64, 9.00], abs=0.005)


def test_the_accuracy_benchmark_runs(capsys):
    lime_accuracy.main(["--quick"])
    lines = capsys.readouterr().out.splitlines()
    iris = next(line for line in lines if line.startswith("| iris"))
    assert all(float(cell.strip("* ")) < 15 for cell in iris.split("|")[4:7])
