"""Stating problems: the algebra of moments, data as users hold it, and bad input."""

import pickle
import subprocess
import sys
from decimal import Decimal

import mypy.api
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import maxent_cvx as mx

X = np.array([0.0, 1.0, 2.0, 3.0])
Z = np.array([1.0, 0.0, 0.0, 2.0])
COIN = mx.mean([0, 1])


def weights(constraint, **settings):
    return mx.Problem(**settings).subject_to(c=constraint).solve().weights


@pytest.mark.parametrize(
    "constraint",
    [
        COIN == 0.75,
        0.75 == COIN,
        np.array([0.75]) <= COIN,
        2 * COIN + 1 == 2.5,
        1 - COIN <= 0.25,
        -COIN / 3 <= -0.25,
        COIN + COIN >= 1.5,
        COIN >= 3 * mx.mean([1, 0]),
        COIN.between(0.75, 0.9),
        COIN.between(0.75, np.inf),
        mx.probability([True, False]).between(0.1, 0.25),
        sum([COIN, COIN]) == 1.5,
    ],
)
def test_ways_to_say_three_quarters(constraint):
    assert_allclose(weights(constraint), [0.25, 0.75])


@pytest.mark.parametrize(
    "values",
    [
        [0, 100],
        (Decimal(0), Decimal(100)),
        np.int8([0, 100]),
        np.float16([0, 100]),
        np.array([0, 100], dtype=object),
        pd.Series([0, 100], index=[5, 5], dtype="Int8"),
        pd.Series([0, 100], dtype="int8[pyarrow]"),
        pd.Series([0, 100], dtype="category"),
        pd.DataFrame({"x": [0, 100]}),
        pl.Series([0, 100], dtype=pl.UInt8),
        pl.DataFrame({"x": [0, 100]}),
    ],
)
def test_containers_and_narrow_types_give_the_same_answer(values):
    assert_allclose(weights(mx.mean(values) + mx.mean(values) == 150), [0.25, 0.75])


def test_targets_are_matched_to_columns_by_label():
    frame = pd.DataFrame({"x": X, "z": Z})
    solution = mx.Problem().subject_to(c=mx.mean(frame) == pd.Series({"z": 0.5, "x": 1.2})).solve()
    assert_allclose(solution.weights @ frame, [1.2, 0.5])
    assert solution.summary()["constraint"] == ["c[x]", "c[z]"]


def test_results_are_split_by_name():
    problem = mx.Problem().subject_to(x=mx.mean(X) == 2, z=mx.mean(Z[:, None]) <= 5)
    solution = problem.solve()
    assert isinstance(solution.multipliers["x"], float)
    assert_array_equal(solution.multipliers["z"], [0])
    assert solution.residuals["z"] == pytest.approx(solution.weights @ Z - 5)


def test_no_constraints_gives_the_prior():
    assert_allclose(mx.Problem([1, 0, 3]).solve().weights, [0.25, 0, 0.75])


def test_nothing_is_changed_or_shared():
    x, q = X.copy(), np.array([1.0, 2, 3, 4])
    first = mx.Problem(q)
    second = first.subject_to(c=mx.mean(x) == 1)
    assert not first.constraints
    assert_array_equal(q, [1, 2, 3, 4])
    x[:] = q[:] = 7
    solution = second.solve()
    assert solution.weights @ X == pytest.approx(1)
    with pytest.raises(ValueError, match="read-only"):
        solution.weights[0] = 1
    with pytest.raises(AttributeError):
        solution.status = "boundary"


def test_problems_results_and_errors_can_be_pickled():
    soft = (mx.mean(Z) == 0).soft(mx.Huber(0.5), 2)
    problem = mx.Problem([1, 2, 3, 4], ratio_bounds=(0.1, 5)).subject_to(x=mx.mean(X) >= 2, z=soft)
    solution = problem.solve()
    assert_array_equal(pickle.loads(pickle.dumps(problem)).solve().weights, solution.weights)
    assert repr(solution) == repr(copy := pickle.loads(pickle.dumps(solution)))
    assert repr(pickle.loads(pickle.dumps(solution))) == repr(copy)
    assert not copy.weights.flags.writeable
    with pytest.raises(mx.InfeasibleError) as caught:
        weights(COIN == 2)
    assert pickle.loads(pickle.dumps(caught.value)).attainable == (0, 1)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: 0 <= COIN <= 1, TypeError, "between"),
        (lambda: COIN < 1, TypeError, "<="),
        (lambda: COIN * COIN, TypeError, "not linear"),
        (lambda: weights(COIN), TypeError, "'c'.*compare it"),
        (lambda: weights(mx.mean([0, np.nan]) == 1), ValueError, "'c' holds nan at position 1"),
        (lambda: weights(mx.mean([np.inf, 0]) == 1), ValueError, "'c' holds inf at position 0"),
        (lambda: weights(mx.mean(pd.array([1, None])) == 1), ValueError, "nan at position 1"),
        (lambda: weights(mx.mean(np.ma.array([1, 2], mask=[0, 1])) == 1), ValueError, "nan"),
        (lambda: weights(COIN == np.nan), ValueError, "'c' has the target nan"),
        (lambda: weights(COIN <= np.inf), ValueError, "infinite target"),
        (lambda: weights(COIN.between(1, 0)), ValueError, "Swap"),
        (lambda: weights(COIN == 0.5, prior=[1, 1, 1]), ValueError, "2 outcomes.*has 3"),
        (lambda: weights(mx.mean([X, Z]) == [1, 1]), ValueError, "transposed"),
        (lambda: mx.Problem.from_arrays(np.c_[X, Z], [1, 1]), ValueError, "transposed"),
        (lambda: mx.Problem.from_arrays([X], [1], sense="<"), ValueError, "sense"),
        (lambda: mx.Problem.from_arrays([X], [1], sigma=1), ValueError, "both"),
        (lambda: mx.mean(["1", "2"]), TypeError, "Convert text"),
        (lambda: mx.mean([1j, 2]), TypeError, "real numbers"),
        (lambda: mx.mean([]), ValueError, "shape"),
        (lambda: mx.probability([0, 2]), ValueError, "true or false"),
        (lambda: mx.Problem([1, -2]), ValueError, "-2 at position 1"),
        (lambda: mx.Problem([3, -2, 5]), ValueError, "-2 at position 1"),
        (lambda: mx.Problem([1, np.nan]), ValueError, "nan at position 1"),
        (lambda: mx.Problem([1, np.inf]), ValueError, "inf at position 1"),
        (lambda: mx.Problem([0, 0]), ValueError, "zero everywhere"),
        (lambda: mx.Problem([1], log_prior=[0]), ValueError, "not both"),
        (lambda: (COIN == 1).soft(mx.Norm(1), sigma=0), ValueError, "sigma.*positive"),
        (lambda: (COIN == 1).soft(mx.Norm, sigma=1), TypeError, "distortion must be"),
        (lambda: mx.Problem([1]).solve("MOSEK"), ValueError, "solver must be"),
        (lambda: mx.Problem([1]).solve(eps=1), TypeError, "eps"),
        (
            lambda: mx.Problem().subject_to(c=COIN == 1).subject_to(c=COIN == 1),
            ValueError,
            "already",
        ),
        (
            lambda: weights(mx.mean(pd.Series([0, 1])) == 0.5, prior=pd.Series([1, 2], [1, 0])),
            ValueError,
            "another order",
        ),
    ],
)
def test_bad_input_is_named(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_a_newton_solve_loads_no_heavy_package():
    script = (
        "import sys, maxent_cvx as mx;"
        "mx.Problem().subject_to((mx.mean([0, 1]) == 0.7).soft(mx.Norm(2), 3)).solve().summary();"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "maxent_cvx" in loaded
    assert not loaded & {"cvxpy", "dask", "matplotlib", "narwhals", "pandas", "sklearn", "tqdm"}


def test_a_type_checker_catches_a_misspelt_name(tmp_path):
    program = tmp_path / "program.py"
    names = [*mx.__all__, "plots", "lime", "Probelm"]
    program.write_text("import maxent_cvx as mx\n" + "".join(f"mx.{name}\n" for name in names))
    options = ["--follow-imports=skip", f"--cache-dir={tmp_path}"]
    report = mypy.api.run([*options, mx.__file__, str(program)])[0]
    (complaint,) = (line for line in report.splitlines() if "program.py" in line)
    assert 'no attribute "Probelm"' in complaint
