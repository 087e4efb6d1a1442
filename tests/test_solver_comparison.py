"""compare_solvers: one row for each solver, whatever happens to it."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import maxent_cvx as mx
from tests.support.handwritten import SOLVERS

PIPS = mx.mean(np.arange(1, 7))
DIE = mx.Problem().subject_to(pips=PIPS == 4.5)


def test_each_row_holds_that_solvers_own_answer():
    comparison = mx.compare_solvers(DIE)
    assert comparison.to_dict()["solver"] == ["CLARABEL", "ECOS", "SCS", "NEWTON"]
    for name in *SOLVERS, "NEWTON":
        run = comparison[name.lower()]
        assert (run.ok, run.status, run.solution.solver) == (True, "optimal", name)
        assert run.solution.y == pytest.approx([-0.3710489380810], abs=1e-5)
        assert min(run.iterations, run.solve_time) > 0
        # Only weights that were rebuilt from y have the exponential form to rounding.
        assert (run.certificate.exponential_form > 1e-14) == (name != "NEWTON")
        assert name in comparison
        assert name in comparison._repr_html_()
    assert repr(pickle.loads(pickle.dumps(comparison))) == repr(comparison)
    with pytest.raises(KeyError, match="CLARABEL"):
        comparison["MOSEK"]


def test_failures_are_rows(monkeypatch):
    monkeypatch.setattr(cp, "installed_solvers", lambda: ["CLARABEL", "SCS"])
    options = {"clarabel": {"max_iter": 2}, "SCS": {"wrong": 1}, "NEWTON": {"max_iter": 1}}
    comparison = mx.compare_solvers(DIE, options=options)
    statuses = [run.status for run in comparison]
    assert statuses == ["unverified", "not installed", "refused", "unverified"]
    assert comparison["CLARABEL"].iterations == 2
    assert not comparison["CLARABEL"].certificate.ok
    assert "Install the ecos package" in repr(comparison)


@pytest.mark.parametrize(("target", "status"), [(6, "boundary"), (7, "infeasible")])
def test_edges_are_rows(target, status):
    comparison = mx.compare_solvers(DIE.replace(pips=PIPS == target), [*SOLVERS, "NEWTON"])
    assert {run.status for run in comparison} == {status}


def test_a_solvers_own_claim_stands_beside_the_verdict():
    (run,) = mx.compare_solvers(
        DIE.replace(pips=PIPS == 6 + 1e-6), "SCS", options={"SCS": {"eps": 1e-4}}
    )
    assert (run.reported, run.status) == ("optimal", "infeasible")


def test_problems_that_one_route_cannot_take():
    smooth = mx.compare_solvers(DIE.subject_to(smooth=lambda w: cp.tv(w) <= 0.28))
    assert (smooth["CLARABEL"].ok, smooth["NEWTON"].status) == (True, "refused")
    large = mx.compare_solvers(mx.Problem.from_arrays(np.arange(200_001) % 2, 0.75))
    assert (large["CLARABEL"].status, large["NEWTON"].ok) == ("refused", True)


def test_the_callers_mistakes_are_raised():
    with pytest.raises(TypeError, match="Solution"):
        mx.compare_solvers(DIE.solve())
    with pytest.raises(ValueError, match="MOSEK"):
        mx.compare_solvers(DIE, options={"MOSEK": {}})
    with pytest.raises(ValueError, match="not convex"):
        mx.compare_solvers(DIE.subject_to(rough=lambda w: cp.tv(w) >= 1))
