"""A large dense A is read in place, and a route that cannot take a problem says so."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import maxent_cvx as mx
from tests.support import data

solvable = mx.Problem.from_arrays


def with_peak(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def wide():
    """Rows far from zero, which need centring, and whose entries every type below holds."""
    A = np.round(5 * data.dense_rows(400_000, 60, 0, "normal")) + 90
    return data.plant(A, 0, tilt="strong")


@pytest.mark.parametrize(
    ("dtype", "order"), [("float64", "C"), ("float64", "F"), ("float32", "F"), ("int8", "C")]
)
def test_a_dense_matrix_is_neither_copied_nor_summed_in_its_own_type(wide, dtype, order):
    A = np.asarray(wide.A, dtype=dtype, order=order)
    solution, peak = with_peak(lambda: solvable(A, wide.b, wide.prior).solve())
    assert np.abs(solution.weights - wide.weights).sum() < 1e-8
    assert peak < wide.A.nbytes / 3
    assert A.flags.writeable


def test_several_dense_blocks_are_not_stacked_whole(wide):
    X = wide.A.T

    def solve_and_show():
        first, rest = mx.mean(X[:, :25]) == wide.b[:25], mx.mean(X[:, 25:]) == wide.b[25:]
        solution = mx.Problem(wide.prior).subject_to(first, rest).solve()
        return solution, repr(solution)

    (solution, _), peak = with_peak(solve_and_show)
    assert np.abs(solution.weights - wide.weights).sum() < 1e-8
    assert peak < wide.A.nbytes / 3


UNDER_A_CAP = """
import resource, sys
import numpy as np
import maxent_cvx as mx

folder, cap = sys.argv[1], int(sys.argv[2])
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
A = np.load(f"{folder}/A.npy", mmap_mode="r")
try:
    np.array(A)
except MemoryError:
    solution = mx.Problem.from_arrays(A, np.load(f"{folder}/b.npy")).solve()
    np.save(f"{folder}/w.npy", solution.weights)
else:
    sys.exit("The cap leaves room for all of A.")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux caps the heap and not the maps.")
def test_a_mapped_file_larger_than_the_memory_cap_solves(tmp_path, monkeypatch):
    case, repeats = data.planted(20_000, 64, 1, uniform=True), 50
    A = np.lib.format.open_memmap(tmp_path / "A.npy", "w+", shape=(64, 20_000 * repeats))
    A.reshape(64, repeats, -1)[:] = case.A[:, None]
    np.save(tmp_path / "b.npy", case.b)
    # Each BLAS thread reserves buffers that count against the cap.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    cap = str(int(0.75 * A.nbytes))
    try:
        subprocess.run([sys.executable, "-c", UNDER_A_CAP, tmp_path, cap], check=True)
    finally:
        (tmp_path / "A.npy").unlink()
    assert case.residual(np.load(tmp_path / "w.npy").reshape(repeats, -1).sum(axis=0)) < 1e-8


def test_a_conic_route_refuses_too_many_outcomes():
    problem = mx.Problem().subject_to(mx.mean(np.arange(5_000_000)) == 1e6)
    for call in (problem.to_cvxpy, lambda: problem.solve("CLARABEL")):
        with pytest.raises(ValueError, match=r"limited to [\d,]+ outcomes.*NEWTON"):
            call()


def test_a_dense_hessian_refuses_too_many_rows():
    problem = solvable(sparse.eye_array(30_000), 1 / 30_000)
    with pytest.raises(ValueError, match=r"limited to 5,?000 rows.*matrix-free"):
        problem.solve(hessian="dense")


@pytest.mark.parametrize("k", [40_000, 300_000])
def test_adding_in_another_order_is_not_taken_for_an_edit(k):
    """Pickling makes a strided view contiguous, so BLAS takes another kernel."""
    X = np.random.default_rng(0).normal(size=(k, 20))[:, ::2]
    problem = pickle.loads(pickle.dumps(mx.Problem().subject_to(mx.mean(X) == 0.1)))
    np.testing.assert_allclose(problem.solve().weights @ X, 0.1, rtol=1e-7)
