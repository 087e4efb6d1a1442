"""Tables: closed forms, planted solutions, and the same problems with explicit matrices."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import maxent_cvx as mx
from maxent_cvx._linalg import stacking, sweep
from maxent_cvx._linalg.dense import Dense
from maxent_cvx._linalg.margins import MarginRows
from maxent_cvx._linalg.table import Marginals

SHAPE = (4, 5, 3)


@pytest.fixture(autouse=True, params=["dense", "structured"])
def storage(request, monkeypatch):
    """Small tables are held as dense rows, so each test also runs with that turned off."""
    if request.param == "structured":
        monkeypatch.setattr(stacking, "BLOCK_ENTRIES", 0)


def summed(table, *axes):
    return np.einsum(table, range(table.ndim), axes)


def explicit(shape, *axes):
    """The indicators of a marginal, with one row for each cell."""
    cells = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array([summed(cell, *axes).ravel() for cell in cells])


def tables(shape=SHAPE, seed=0):
    """A prior, another table of shares, and a cost."""
    prior, other, cost = np.random.default_rng(seed).uniform(0.5, 2, (3, *shape))
    return prior / prior.sum(), other / other.sum(), cost


def fitted(problem, table, *margins):
    return problem.subject_to(*(mx.marginal(*axes) == summed(table, *axes) for axes in margins))


def transport(n, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    x, y = rng.random((2, n, 2))
    a, b = rng.dirichlet(np.full(n, 5), 2)
    margins = {"a": mx.marginal(0) == a, "b": mx.marginal(1) == b}
    return ((x[:, None] - y - shift) ** 2).sum(axis=2), a, b, margins


def test_one_way_margins_give_independence_and_the_shape():
    a, b = [0.2, 0.8], [0.5, 0.3, 0.2]
    problem = mx.Problem().subject_to(b=mx.marginal(1) == b).subject_to(a=a == mx.marginal(0))
    solution = problem.solve()
    assert_allclose(solution.weights, np.outer(a, b), atol=1e-10)
    assert problem.prior.shape == solution.prior.shape == solution.log_weights.shape == (2, 3)
    assert solution.verdict.weights.shape == (6,)
    assert "marginal(1)[b]" in repr(problem)


def test_overlapping_margins_give_conditional_independence():
    truth = tables()[1]
    solution = fitted(mx.Problem(), truth, (0, 1), (2, 1)).solve()
    expected = np.einsum("ij,jk,j->ijk", truth.sum(2), truth.sum(0), 1 / summed(truth, 1))
    assert_allclose(solution.weights, expected, atol=1e-10)
    for by_name in (solution.multipliers, solution.moments, solution.residuals):
        assert (by_name["c1"].shape, by_name["c2"].shape) == ((4, 5), (3, 5))
    assert_allclose(solution.moments["c2"], truth.sum(0).T, atol=1e-10)
    assert "c2[2, 4]" in solution.form.labels
    assert "redundant" in str(solution.summary())


@pytest.mark.parametrize("mass", ["fixed", "free"])
@pytest.mark.parametrize(
    ("shape", "margins"),
    [
        ((7,), [(0,)]),
        ((6, 1), [(0,), (1,)]),
        ((300, 200), [(1,), (0,)]),
        ((20, 21, 22), [(0, 1), (2, 1), (0, 2)]),
        ((5, 6, 7, 8), [(3, 0, 2), (1,), (1, 3)]),
        ((5, 6, 7, 8), [(0,), (2,)]),
    ],
)
def test_a_planted_table_is_recovered(shape, margins, mass):
    rng = np.random.default_rng(1)
    truth = 100 * (prior := tables(shape)[0])
    for axes in margins:
        sizes = [n if axis in axes else 1 for axis, n in enumerate(shape)]
        truth = truth * rng.lognormal(size=sizes)
    truth /= truth.sum() if mass == "fixed" else 1
    solution = fitted(mx.Problem(prior, mass=mass), truth, *margins).solve()
    assert_allclose(solution.weights, truth, rtol=1e-6)


@pytest.mark.parametrize(("eps", "shift"), [(0.05, 0), (0.002, 0), (0.0005, 0), (0.005, 3)])
def test_transport_has_the_form_of_its_potentials(eps, shift):
    cost, a, b, margins = transport(210, shift=shift)
    solution = mx.Problem(log_prior=-cost / eps).subject_to(**margins).solve()
    w, y = solution.weights, solution.multipliers
    assert solution.status == "optimal"
    assert_allclose([w.sum(1), w.sum(0)], [a, b], rtol=1e-8)
    assert np.ptp(solution.log_weights + cost / eps + y["a"][:, None] + y["b"]) < 1e-8
    assert solution.mean(cost) == pytest.approx((w * cost).sum())


@pytest.mark.parametrize(("width", "eps"), [(0.005, 1e-3), (0.05, 1e-4)])
def test_transport_between_narrow_bells(width, eps):
    x = np.linspace(0, 1, 400)
    a, b = (bell / bell.sum() for bell in np.exp(-((x - [[0.2], [0.7]]) ** 2) / width))
    problem = mx.Problem(log_prior=-((x[:, None] - x) ** 2) / eps)
    w = problem.subject_to(mx.marginal(0) == a, mx.marginal(1) == b).solve().weights
    assert_allclose([w.sum(1), w.sum(0)], [a, b], rtol=1e-8)


def test_a_long_axis_of_equal_terms():
    problem, b = mx.Problem(np.ones((200_000, 3))), np.array([0.1, 0.2, 0.7])
    w = problem.subject_to(mx.marginal(0) == 5e-6, mx.marginal(1) == b).solve().weights
    assert np.abs(w / 5e-6 - b).max() < 1e-9


SENSES = {
    "hard": lambda moment, b: moment == b,
    "below": lambda moment, b: moment <= 1.05 * b,
    "between": lambda moment, b: moment.between(0.97 * b, 1.03 * b),
    "l1": lambda moment, b: (moment == b).soft(mx.Norm(1), 0.1),
    "squared": lambda moment, b: (moment >= b).soft(mx.Squared(), 30),
    "within": lambda moment, b: (moment == b).within(mx.Norm(2), 0.01),
}
SETTINGS = {
    "entropy": {},
    "free": {"mass": "free"},
    "signed": {"divergence": mx.ChiSquared(signed=True)},
    "power": {"divergence": mx.CressieRead(-0.5), "mass": "free"},
    "bounds": {"weight_bounds": (None, tables(seed=5)[2] / 100 + 0.02)},
}


@pytest.mark.parametrize("hessian", ["auto", "matrix-free"])
@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize("sense", SENSES.values(), ids=SENSES)
def test_it_matches_explicit_matrices(sense, settings, hessian):
    prior, other, cost = tables()
    cost += 1000 * ("mass" not in settings)
    moment = mx.total if "mass" in settings else mx.mean
    a, b, c = summed(other, 0), summed(other, 2, 1), (other * cost).sum()
    table = mx.Problem(prior, **settings).subject_to(
        a=mx.marginal(0) == a, c=moment(cost) == c, b=sense(mx.marginal(2, 1), b)
    )
    if "weight_bounds" in settings:
        settings = {"weight_bounds": (None, settings["weight_bounds"][1].ravel())}
    flat = mx.Problem(prior.ravel(), **settings).subject_to(
        a=moment(explicit(SHAPE, 0)) == a,
        c=moment(cost.ravel()) == c,
        b=sense(moment(explicit(SHAPE, 2, 1)), b.ravel()),
    )
    found, expected = table.solve(hessian=hessian), flat.solve()
    assert_allclose(found.weights.ravel(), expected.weights, atol=1e-9)
    assert found.effective_size == pytest.approx(expected.effective_size)
    assert found.relative_entropy == pytest.approx(expected.relative_entropy, nan_ok=True)
    assert flat.verify(found.weights.ravel(), found.y).ok
    assert table.verify(found.weights, found.multipliers).ok
    assert not table.verify(other).ok


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_each_operation_matches_the_dense_one(store):
    rng = np.random.default_rng(2)
    values, margins = rng.normal(size=(2, 60)), [(2, 0), (1,), (0, 1)]
    parts = [MarginRows(SHAPE, axes) for axes in margins]
    rows = [explicit(SHAPE, *axes).T for axes in margins]
    A = Marginals([parts[0], values, *parts[1:]], stacking.stack([store(values)]))
    centre = A.movable * rng.normal(size=A.m)
    A, B = A.centred(centre), Dense([rows[0], values, *rows[1:]]).centred(centre)
    w, y, keep = rng.random(60), rng.normal(size=A.m), np.arange(60) < 5
    for operation in (
        lambda M: M.exponents(w, y),
        lambda M: M.magnitudes(y),
        lambda M: M.extremes(keep),
        lambda M: M.extremes(None),
        lambda M: M.sums(w, sweep.DIAGONAL).second,
        lambda M: M.sums(w, sweep.FULL).second,
        lambda M: M.softmax(w, y, sweep.NONE)[1](),
        lambda M: M.scatter_times(w, y, y**2),
        lambda M: M.scatter_times(w, np.eye(M.m), y),
        lambda M: M.taking(y > 0).matvec(w),
    ):
        assert_allclose(operation(A), operation(B), atol=1e-11)
    assert_allclose(A.sparse_gram(w, 3) @ y, B.sums(w, sweep.FULL).second @ y)
    for about_mean in (True, False):
        ours, theirs = (M.measure(w - 0.2, y, about_mean=about_mean) for M in (A, B))
        assert_allclose(ours.deviation, theirs.deviation)
        assert_allclose(*(one.moments + one.mass * one.centre for one in (ours, theirs)))
        assert_allclose(*(one.scores + y @ one.centre for one in (ours, theirs)))


def test_a_fault_in_the_solvers_sums_is_not_certified(monkeypatch):
    monkeypatch.setattr(stacking, "BLOCK_ENTRIES", 0)
    # The solver now reads the axes in rising order, whichever way they were given.
    monkeypatch.setattr(MarginRows, "_order", [0, 1, 2])
    prior, other, _ = tables((3, 3, 2))
    with pytest.raises(mx.ConvergenceError):
        fitted(mx.Problem(prior), other, (1, 0)).solve()


def test_the_matrix_is_not_built():
    shape = (8,) * 6
    prior, other, _ = tables(shape)
    margins = [(axis,) for axis in range(6)] + [(axis, axis + 1) for axis in range(5)]
    problem = fitted(mx.Problem(prior), other, *margins)
    problem = problem.replace(c1=problem.constraints["c1"].soft(mx.Squared(), 5))
    problem = problem.replace(c7=(mx.marginal(0, 1) == 1 / 64).soft(mx.Squared(), 5))
    problem.solve()
    tracemalloc.start()
    assert problem.replace().solve().iterations
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Sparse rows alone would take 16.5 times the table.
    assert peak < 8 * prior.nbytes


@pytest.mark.parametrize("mass", ["fixed", "free"])
@pytest.mark.parametrize("n", [4, 220])
def test_a_zero_margin_is_a_boundary(n, mass):
    prior, other, _ = tables((n, n))
    other[1] = 0
    other /= other.sum()
    solution = fitted(mx.Problem(prior, mass=mass), other, (0,), (1,)).solve()
    rest = fitted(mx.Problem(np.delete(prior, 1, 0)), np.delete(other, 1, 0), (0,), (1,)).solve()
    assert (solution.status, solution.forced_by) == ("boundary", ("c1",))
    assert not solution.weights[1].any()
    assert np.isneginf(solution.log_weights[1]).all()
    assert_allclose(np.delete(solution.weights, 1, 0), rest.weights, atol=1e-10)


def test_zeros_in_the_seed_can_force_more():
    solution = fitted(mx.Problem(np.tri(4)), np.eye(4) / 4, (0,), (1,)).solve()
    assert solution.status == "boundary"
    assert_allclose(solution.weights, np.eye(4) / 4, atol=1e-10)


@pytest.mark.parametrize("n", [3, 210])
@pytest.mark.parametrize("fault", ["totals", "pattern"])
def test_infeasible_margins_come_with_a_ray(n, fault):
    seed, a, b = tables((n, n))[0] * n, np.ones(n), np.ones(n)
    if fault == "totals":
        b[0] += 1
    else:
        seed[0, 1:], a[0], b[1] = 0, 2, 2
    problem = mx.Problem(seed, mass="free").subject_to(a=mx.marginal(0) == a, b=mx.marginal(1) == b)
    with pytest.raises(mx.InfeasibleError, match="cannot all be met") as caught:
        problem.solve()
    u, v = caught.value.ray.reshape(2, n)
    assert (u[:, None] + v)[seed > 0].min() > -1e-12
    assert u @ a + v @ b < -1e-6


def test_paths_batches_and_cvxpy():
    prior, other, _ = tables()
    a, b = summed(other, 0), summed(other, 2, 1)
    soft = (mx.marginal(2, 1) == b).soft(mx.Norm(2), 2)
    problem = mx.Problem(prior).subject_to(a=mx.marginal(0) == a, b=soft)
    w = problem.solve().weights
    assert_allclose(problem.path(np.linspace(0.1, 2, 12))[-1].weights, w, atol=1e-9)
    assert_allclose(problem.solve("CLARABEL").weights, w, atol=1e-9)
    model = problem.to_cvxpy()
    model.problem.solve(solver="CLARABEL")
    assert_allclose(model.extract().weights, w, atol=1e-9)
    assert_allclose(pickle.loads(pickle.dumps(problem)).solve().weights, w)
    assert problem.subject_to(cap=lambda w: w[0] <= 0.001).solve().weights[0, 0, 0] < 0.0011
    batch = problem.solve_many({"b": [summed(prior, 2, 1), b] * 6}, [other, prior] * 6)
    assert batch.weights.shape == (12, 60)
    assert_allclose(batch[1].weights, w, atol=1e-9)
    with pytest.raises(ValueError, match=r"'b' has shape \(5, 3\).*Transpose"):
        problem.solve_many({"b": [b.T]})


def test_labels_decide_the_order():
    prior, other, cost = (
        pd.DataFrame(one, list("abc"), list("xyz")) for one in tables((3, 3), seed=3)
    )
    level, cap = float((other * cost).to_numpy().sum()), other + 0.01
    turned = np.s_[::-1, [1, 2, 0]]

    def stated(read, shuffle):
        return mx.Problem(read(prior), weight_bounds=(None, read(cap.iloc[shuffle]))).subject_to(
            rows=mx.marginal(0) == read(other.iloc[shuffle].sum(axis=1)),
            cost=mx.mean(read(cost.iloc[shuffle])) == level,
            cells=mx.marginal(1, 0) >= read(other.iloc[shuffle].T * 0.9),
        )

    problem, expected = stated(lambda x: x, turned), stated(np.asarray, np.s_[:, :]).solve()
    solution = problem.solve()
    assert_allclose(solution.weights, expected.weights, atol=1e-9)
    assert solution.mean(cost.iloc[turned]) == pytest.approx(level)
    assert_allclose(solution.quantile(cost, [0.2, 0.7]), expected.quantile(cost.values, [0.2, 0.7]))
    assert problem.verify(
        pd.DataFrame(solution.weights, prior.index, prior.columns).iloc[turned]
    ).ok
    assert_allclose(problem.solve_many(priors=[prior.iloc[turned]])[0].weights, solution.weights)
    # A constraint that is taken from one problem keeps its labels in another.
    moved = mx.Problem(prior.iloc[turned]).subject_to(cells=problem.constraints["cells"])
    assert_allclose(moved.form.lo, 0.9 * other.iloc[turned].T.to_numpy().ravel())
    by_dict = mx.Problem(prior).subject_to(mx.marginal(1) == {"z": 0.5, "x": 0.2, "y": 0.3})
    assert_allclose(by_dict.solve().weights.sum(0), [0.2, 0.3, 0.5])


def test_values_may_come_before_the_marginals_that_give_the_shape():
    _, other, cost = tables((3, 4))
    level = mx.mean(cost) == (other * cost).sum()
    margins = [mx.marginal(axis) == summed(other, axis) for axis in (0, 1)]
    expected = mx.Problem(np.ones((3, 4))).subject_to(level, *margins).solve().weights
    assert_allclose(mx.Problem().subject_to(level, *margins).solve().weights, expected)


@pytest.mark.parametrize("shape", [(2, 1), (1, 2)])
def test_a_single_row_or_column_is_a_vector_without_a_marginal(shape):
    problem = mx.Problem(np.ones(shape)).subject_to(mx.mean([0, 1]) == 0.75)
    assert problem.solve().weights.shape == (2,)
    assert problem.subject_to(mx.marginal(shape.index(1)) == 1).solve().weights.shape == shape


def test_a_reversed_problem_takes_a_table():
    source, other, _ = tables((3, 4))
    weights = fitted(mx.ReverseProblem(source), other, (0,)).solve().weights
    assert_allclose(weights, source * (other.sum(1) / source.sum(1))[:, None], atol=1e-9)


SEED, FRAME = np.ones((2, 3)), pd.DataFrame(np.ones((2, 3)), ["a", "b"])


@pytest.mark.parametrize(
    ("prior", "constraint", "message"),
    [
        (SEED, mx.marginal(0) == [0.2, 0.3, 0.5], r"has shape \(3,\), but needs \(2,\)"),
        (SEED, mx.marginal(1, 0) == SEED / 6, r"needs \(3, 2\).*Transpose"),
        (SEED, mx.marginal(0, 1) == [0.2, 0.2, 0.1], r"has shape \(3,\)"),
        (SEED, mx.marginal(2) == 0.5, "axis 2.*from 0 to 1"),
        (SEED, mx.marginal(1, -1) == 0.5, "repeats an axis"),
        (SEED, mx.marginal(0) == [30, 70], "add up to 100.*mass='free'"),
        (SEED, mx.marginal(0) <= [30, 70], "add up to 100"),
        (SEED, mx.marginal(0) == 1, "add up to 2"),
        (SEED, mx.marginal(0) == [0.5, np.nan], "target nan"),
        (SEED, mx.marginal(0) == pd.Series([0.5, 0.5], ["a", "b"]), "no labels"),
        (FRAME, mx.marginal(0) == pd.Series([0.5, 0.5], ["a", "c"]), "'c' along axis 0"),
        (SEED, mx.mean(SEED.T) == 1, r"has shape \(3, 2\).*Transpose"),
        (SEED, mx.mean(np.ones((1, 2, 3))) == 1, r"has shape \(1, 2, 3\)"),
        (SEED.ravel(), mx.mean(np.ones((1, 2, 3))) == 1, "give a prior of that shape"),
        (SEED, mx.variance(np.arange(6)) <= 1, "is a view"),
        (None, mx.marginal(1) == [0.5, 0.5], "length of axis 0"),
        (None, mx.marginal(-1) == [0.5, 0.5], "from the end"),
    ],
)
def test_mistakes_are_named(prior, constraint, message):
    with pytest.raises(ValueError, match=f"'it'.*{message}"):
        mx.Problem(prior).subject_to(it=constraint).solve()


@pytest.mark.parametrize("axes", [(), ("age",), ((0, 1),), (True,)])
def test_axes_are_whole_numbers(axes):
    with pytest.raises(TypeError, match="numbers of the axes"):
        mx.marginal(*axes)
