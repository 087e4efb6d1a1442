"""Answers from textbooks, closed forms and other programs."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import maxent_cvx as mx
from maxent_cvx import demo

FACES = np.arange(1, 7)
SOLVERS = ["NEWTON", "CLARABEL", "SCS"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("prior", [None, [1e9] * 6, [1e-300] * 6, [1e308] * 6])
def test_jaynes_die(solver, prior):
    die = mx.Problem(prior).subject_to(pips=mx.mean(FACES) == 4.5).solve(solver)
    assert_allclose(
        die.weights, [0.054353, 0.078772, 0.11416, 0.165447, 0.239774, 0.347494], atol=1e-6
    )
    assert die.multipliers["pips"] == pytest.approx(-0.3710489380810, abs=1e-9)
    assert die.status == "optimal"


def test_cover_and_thomas_die():
    die = mx.Problem().subject_to(pips=mx.mean(FACES) >= 4).solve()
    assert_allclose(die.weights, [0.1031, 0.1227, 0.1461, 0.1740, 0.2072, 0.2468], atol=1e-4)
    assert die.relative_entropy / math.log(2) == pytest.approx(0.0624, abs=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("sense", "y"), [("==", -math.log(3)), (">=", -math.log(3)), ("<=", 0)])
def test_every_solver_has_the_same_signs(solver, sense, y):
    solution = mx.Problem.from_arrays([[0, 1]], [0.75], sense=sense).solve(solver)
    assert solution.y[0] == pytest.approx(y, abs=1e-8)


@pytest.mark.parametrize(
    ("sense", "b", "y"), [("<=", 0.1, 1), ("<=", 0.9, 0), ("==", 0.1, 1), ("==", 0.9, -1)]
)
def test_soft_coin(sense, b, y):
    coin = mx.Problem.from_arrays([[0, 1]], [b], None, sense, mx.Norm(1), 1.0).solve()
    assert coin.weights[1] == pytest.approx(1 / (1 + math.exp(y)))


def test_log_weights_survive_underflow():
    coin = mx.Problem.from_arrays([[0, 1]], [0], distortion=mx.Norm(1), sigma=1000).solve()
    assert coin.log_weights[1] == pytest.approx(-1000)


def test_shifting_a_normal_by_thirty_deviations():
    x = np.linspace(-10, 45, 5501)
    shifted = mx.Problem(log_prior=-(x**2) / 2).subject_to(m=mx.mean(x) == 30).solve()
    assert shifted.y[0] == pytest.approx(-30)
    assert shifted.relative_entropy == pytest.approx(450)


@pytest.mark.parametrize(
    ("columns", "effect", "entropy"), [(8, 1270.73, 2.935381), (12, 1345.93, 3.500196)]
)
def test_lalonde_agrees_with_ebal(columns, effect, entropy):
    treated, controls = demo.lalonde()
    X, target = (demo.features(frame).iloc[:, :columns] for frame in (controls, treated))
    solution = mx.Problem().subject_to(balance=mx.mean(X) == target.mean()).solve()
    found = treated["re78"].astype(float).mean() - solution.weights @ controls["re78"]
    assert found == pytest.approx(effect, abs=0.01)
    assert solution.relative_entropy == pytest.approx(entropy, abs=1e-6)


def test_the_demo_prints_the_effect(capsys):
    demo.main()
    printed = capsys.readouterr().out
    assert "Certificate holds" in printed
    assert "1345.93" in printed
