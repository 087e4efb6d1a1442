"""Densities in two and three dimensions."""

import numpy as np
import pytest
from scipy import special, stats

import maxent_cvx as mx

LINE = (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("mean", "sd", "correlation"),
    [
        ([1, 2], [1, 1.4], [[1, 0.4], [0.4, 1]]),
        ([0, 5], [1, 2], [[1, -0.9999], [-0.9999, 1]]),
        ([1e6, 1e-3], [1e-3, 1e-5], [[1, 0.5], [0.5, 1]]),
        ([100, 0, -3], [1, 20, 0.1], [[1, 0.95, 0.9], [0.95, 1, 0.95], [0.9, 0.95, 1]]),
    ],
)
def test_correlated_normals(mean, sd, correlation):
    i, j = np.triu_indices(len(mean))
    covariance = np.outer(sd, sd) * correlation
    problem = mx.ContinuousProblem([LINE] * len(mean)).subject_to(
        mean=mx.mean(lambda x: x) == mean,
        covariance=mx.mean(lambda x: (x - mean)[:, i] * (x - mean)[:, j]) == covariance[i, j],
    )
    standard = stats.multivariate_normal(cov=correlation)
    x = mean + sd * standard.rvs(30, random_state=0)
    expected = standard.logpdf((x - mean) / sd) - np.log(sd).sum()
    np.testing.assert_allclose(problem.solve().logpdf(x), expected, atol=1e-6)


@pytest.mark.parametrize(
    "first",
    [lambda x, y: x, lambda x: x[..., 0], lambda x: x[0], lambda x, k=0: x[k], lambda *x: x[0]],
)
def test_features_take_the_axes_apart_or_together(first):
    covariance = [[1, 0.5], [0.5, 1]]
    problem = mx.ContinuousProblem(prior=stats.multivariate_normal([0, 0], covariance))
    density = problem.subject_to(m=mx.mean(first) == 1).solve()
    x, y = np.meshgrid([-1.0, 0, 2], [0.3, 1])
    expected = stats.multivariate_normal([1, 0.5], covariance).pdf(np.dstack([x, y]))
    np.testing.assert_allclose(density.pdf(x, y), expected, rtol=1e-7)
    np.testing.assert_allclose(density.pdf(np.dstack([x, y])), expected, rtol=1e-7)
    assert density.relative_entropy == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("event", "area"),
    [
        (lambda x, y: (x > 0.3) & (y > 0.6), 0.28),
        (lambda x, y: x + y > 1.3, 0.245),
        (lambda x, y: (x - 0.9) ** 2 + (y - 0.9) ** 2 < 0.09**2, np.pi * 0.09**2),
    ],
    ids=["corner", "triangle", "disc"],
)
def test_jumps_along_lines_and_curves(event, area):
    density = mx.ContinuousProblem([(0, 1)] * 2).subject_to(mx.probability(event) == 0.5).solve()
    expected = [0.5 / area, 0.5 / (1 - area), 0]
    assert density.pdf([[0.9, 0.9], [0.1, 0.1], [0.5, 2]]) == pytest.approx(expected, rel=1e-7)


def test_a_singular_axis_beside_a_prior_on_the_other():
    problem = mx.ContinuousProblem(prior=[stats.expon(), stats.norm(5, 0.01)]).subject_to(
        mx.mean(lambda x, y: [x, np.log(x)]) == [0.6, special.digamma(0.3) + np.log(2)]
    )
    x = np.array([1e-9, 0.1, 4])
    expected = stats.gamma(0.3, 0, 2).pdf(x) * stats.norm(5, 0.01).pdf(5.01)
    np.testing.assert_allclose(problem.solve().pdf(x, 5.01), expected, rtol=1e-6)


def test_three_half_lines_of_unlike_scales():
    means = np.array([1, 1e-5, 300])
    problem = mx.ContinuousProblem([(0, None)] * 3).subject_to(mx.mean(lambda x: x) == means)
    density = problem.solve()
    np.testing.assert_allclose(density.y, 1 / means, rtol=1e-7)
    with pytest.raises(ValueError, match="one dimension"):
        density.cdf(1)


def test_normal_gamma_whose_product_feature_fades_at_an_end():
    moments = mx.mean(lambda x, t: [t, np.log(t), t * x**2]) == [3, special.digamma(3), 1]
    density = mx.ContinuousProblem([(None, None), (0, None)]).subject_to(moments).solve()
    np.testing.assert_allclose(density.y, [1, -2.5, 0.5], rtol=1e-6)
