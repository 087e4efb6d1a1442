"""Projections onto p-balls, against planted answers and finite differences."""

import numpy as np
import pytest

from maxent_cvx._model.projections import project

POWERS = [1, 1.01, 1.5, 2, 3, 40]


def planted(p, price, spread, seed=0):
    """Points that lie along the normals of chosen points on the sphere, which they project to."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, 6)) * (np.arange(6) > 0)
    x /= np.linalg.norm(x, p, axis=1, keepdims=True)
    metric = np.exp(spread * rng.normal(size=x.shape))
    return x + price / metric * np.sign(x) * np.abs(x) ** (p - 1), metric, x


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize(("price", "spread"), [(1e-9, 1), (1, 0), (1, 3), (1e3, 1)])
def test_planted_projections_are_found_singly_and_in_a_batch(p, price, spread):
    points, metric, expected = planted(p, price, spread)
    # Members that are already inside must stay where they are.
    points[::4] = expected[::4] = expected[::4] / 2
    singly = [project(point, scales, p)[0] for point, scales in zip(points, metric, strict=True)]
    np.testing.assert_allclose(singly, expected, atol=1e-10, rtol=0)
    np.testing.assert_allclose(project(points, metric, p)[0], expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize("p", [*POWERS, np.inf])
def test_the_jacobian_matches_finite_differences(p):
    rng = np.random.default_rng(1)
    point, metric = 1.5 * rng.normal(size=5), np.exp(rng.normal(size=5))
    _, slope, bend = project(point, metric, p)
    nudges = 1e-6 * np.diag(metric**-0.5)
    ahead, behind = (project(point + h, np.tile(metric, (5, 1)), p)[0] for h in (nudges, -nudges))
    expected = (ahead - behind) * np.sqrt(metric) / 2e-6
    np.testing.assert_allclose(np.diag(slope) - np.outer(bend, bend), expected, atol=1e-6)
