"""Dask arrays are swept where they live, and their weights come back lazily."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import maxent_cvx as mx
from tests.support import data

CASE = data.planted(6000, 6, 0, tilt="strong")
solvable = mx.Problem.from_arrays


def lazy(array, chunks=(-1, 2000)):
    return da.from_array(array, chunks=chunks)


@pytest.mark.parametrize("chunks", [(-1, -1), (-1, 500), (4, 2500), (-1, (0, 1, 5999, 0))])
def test_any_chunks_give_lazy_weights(chunks):
    solution = solvable(lazy(CASE.A, chunks), CASE.b, CASE.prior).solve()
    assert isinstance(solution.weights, da.Array)
    assert isinstance(solution.log_weights, da.Array)
    assert CASE.residual(solution.weights.compute()) < 1e-8
    np.testing.assert_allclose(solution.log_weights.compute(), np.log(CASE.weights), atol=1e-7)
    np.testing.assert_allclose(solution.y, CASE.y, atol=1e-8)


def test_the_summary_and_verify_work_on_lazy_weights():
    problem = solvable(lazy(CASE.A), CASE.b, lazy(CASE.prior, 1000))
    solution = problem.solve()
    assert f"effective size {1 / (CASE.weights @ CASE.weights):.6g}" in repr(solution)
    assert problem.verify(solution.weights, solution.y).ok
    assert not problem.verify(CASE.prior).ok


def test_numpy_and_dask_blocks_mix():
    case = data.planted(6000, 3, 1, inequalities=True, uniform=True)
    moments = [mx.mean(lazy(case.A[0], 700)), mx.mean(case.A[1]), mx.mean(lazy(case.A[2], 2500))]
    constraints = [
        {"==": moment == b, "<=": moment <= b, ">=": moment >= b}[sense]
        for moment, b, sense in zip(moments, case.b, case.sense, strict=True)
    ]
    assert case.residual(mx.Problem().subject_to(*constraints).solve().weights.compute()) < 1e-8


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("k", [3000, 140_000])
def test_narrow_chunks_are_summed_in_float64(dtype, k):
    A = (20 * data.dense_rows(k, 4, 2, "normal")).astype(dtype)
    case = data.plant(A.astype(float), 2)
    solution = solvable(lazy(A, (-1, k // 2)), case.b, case.prior).solve()
    assert case.residual(solution.weights.compute()) < 1e-8


def test_soft_rows_bounds_and_the_other_solvers():
    A, length = lazy(CASE.A), np.linalg.norm(CASE.y)
    soft = solvable(A, CASE.b - 0.1 * CASE.y / length, CASE.prior, "==", mx.Norm(2), length)
    assert CASE.residual(soft.solve().weights.compute()) < 1e-8
    assert CASE.residual(soft.solve(hessian="matrix-free").weights.compute()) < 1e-7
    ratio = np.clip(CASE.weights / CASE.prior, 0.2, 3)
    ratio /= ratio @ CASE.prior
    weights = ratio * CASE.prior
    bounded = solvable(A, CASE.A @ weights, CASE.prior, ratio_bounds=(ratio.min(), ratio.max()))
    assert np.abs(bounded.solve().weights - weights).sum() < 1e-7
    die = solvable(lazy(np.arange(1, 7), 2), 4.5).solve("CLARABEL")
    assert die.y == pytest.approx([-0.3710489380810])


def test_boundary_and_infeasible_targets():
    pips = mx.mean(lazy(np.arange(1, 7), 3))
    solution = mx.Problem().subject_to(pips == 6).solve()
    assert solution.status == "boundary"
    assert solution.weights.compute().tolist() == [0, 0, 0, 0, 0, 1]
    with pytest.raises(mx.InfeasibleError, match=r"attainable range is \[1, 6\]"):
        mx.Problem().subject_to(pips == 7).solve()


def test_nearly_collinear_rows():
    x = np.linspace(0, 1, 400)
    case = data.plant(x ** np.arange(1, 11)[:, None], 3, tilt="strong")
    solution = solvable(lazy(case.A), case.b, case.prior).solve()
    assert case.residual(solution.weights.compute()) < 1e-6


def test_bad_chunks_are_refused():
    A = CASE.A.copy()
    A[3, 4321] = np.nan
    with pytest.raises(ValueError, match=r"row 3.*4321"):
        solvable(lazy(A), CASE.b)
    values = lazy(CASE.A[0], 1000)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        mx.mean(values[values > 0])
    with pytest.raises(TypeError, match="masked"):
        mx.mean(da.ma.masked_greater(values, 1))


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_cluster_reads_the_chunks_on_its_workers(client):
    here = os.getpid()

    def elsewhere(chunk):
        assert os.getpid() != here
        return chunk

    A = lazy(CASE.A, (-1, 600)).map_blocks(elsewhere, meta=CASE.A[:0, :0])
    with dask.config.set(scheduler=client):
        assert CASE.residual(solvable(A, CASE.b, CASE.prior).solve().weights.compute()) < 1e-8


def test_a_solve_outlives_a_worker_that_dies_in_a_sweep(client, tmp_path):
    fuse = tmp_path / "fuse"

    def die_once(chunk, block_id):
        if block_id == (0, 5) and fuse.exists():
            fuse.unlink()
            os._exit(1)
        return chunk

    # A client in the configuration would be pickled when the worker restarts, and that fails.
    with client.as_current():
        held = client.persist(lazy(CASE.A, (-1, 600)).map_blocks(np.copy))
        A = held.map_blocks(die_once, meta=CASE.A[:0, :0])
        problem = solvable(A, CASE.b, CASE.prior)
        before = set(client.nthreads())
        fuse.touch()
        weights = problem.solve().weights.compute()
    assert before - set(client.nthreads())
    assert CASE.residual(weights) < 1e-8
