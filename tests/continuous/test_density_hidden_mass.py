"""Narrow or distant peaks, in a prior or in a feature, are found without hints."""

import numpy as np
import pytest
from scipy import special, stats

import maxent_cvx as mx

X = mx.mean(np.positive)


@pytest.mark.parametrize("in_logs", [False, True])
@pytest.mark.parametrize(
    ("places", "widths"),
    [
        ([3], [1e-3]),
        ([-300], [0.5]),
        ([1000], [1]),
        ([1e4], [10]),
        ([690, 1.9], [150, 1e-3]),
        ([478.6, -1.3], [0.2, 4e-3]),
    ],
)
def test_a_tilted_mixture_keeps_every_part(places, widths, in_logs):
    places, widths = np.array([0.0, *places]), np.array([1.0, *widths])

    def log_prior(x):
        return special.logsumexp(stats.norm.logpdf(x[:, None], places, widths), axis=1)

    y = 0.5 / np.abs(places).max()
    shares, moved = special.softmax((y * widths) ** 2 / 2 - y * places), places - y * widths**2
    prior = {"log_prior": log_prior} if in_logs else {"prior": lambda x: np.exp(log_prior(x))}
    density = mx.ContinuousProblem(**prior).subject_to(X == shares @ moved).solve()
    expected = stats.norm.cdf(places[:, None], moved, widths) @ shares
    np.testing.assert_allclose(density.cdf(places), expected, atol=1e-7)


def test_a_prior_in_two_pieces():
    problem = mx.ContinuousProblem(prior=lambda x: (abs(x - 0.5) < 0.5) | (abs(x - 50.25) < 0.25))
    y = 0.1
    ends, signs = np.array([0, 1, 50, 50.5]), np.array([1, -1, 1, -1])
    terms = signs * np.exp(-y * ends)
    density = problem.subject_to(X == terms @ (ends + 1 / y) / terms.sum()).solve()
    assert density.y == pytest.approx([y], rel=1e-7)


def test_an_event_with_a_narrow_second_part():
    event = mx.probability(lambda x: (x < 0) | ((x > 2) & (x < 2.01)))
    density = mx.ContinuousProblem(prior=stats.norm()).subject_to(event == 0.7).solve()
    before = 0.5 + stats.norm.cdf(2.01) - stats.norm.cdf(2)
    assert density.cdf(0) == pytest.approx(0.7 * 0.5 / before, abs=1e-8)


def test_a_spike_in_a_feature():
    def spiked(x):
        return x + 50 * np.exp(-(((x - 0.37) / 5e-4) ** 2))

    density = mx.ContinuousProblem((0, 1)).subject_to(mx.mean(spiked) == 0.7).solve()
    x = np.linspace(0, 1, 200_001)
    assert np.trapezoid(density.pdf(x) * spiked(x), x) == pytest.approx(0.7, abs=1e-8)


def test_a_distant_peak_between_the_rays_of_a_box():
    def prior(x, y):
        return np.exp(-(x**2 + y**2) / 2) + np.exp(-((x - 30) ** 2 + (y - 10) ** 2) / 2)

    density = mx.ContinuousProblem([(None, None)] * 2, prior).solve()
    assert density.pdf(30, 10) == pytest.approx(1 / (4 * np.pi), rel=1e-7)


def test_mass_within_rounding_of_a_shifted_end():
    a, b = 0.1, 300
    logs = mx.mean(lambda x: [np.log(x - 5), np.log(7 - x)])
    targets = special.digamma([a, b]) - special.digamma(a + b) + np.log(2)
    density = mx.ContinuousProblem((5, 7)).subject_to(logs == targets).solve()
    np.testing.assert_allclose(density.y, [1 - a, 1 - b], rtol=1e-6)


def test_a_curved_ridge_that_leaves_the_window_between_rays():
    moments = mx.mean(lambda x, y: [x**2, (y - x**2) ** 2]) == [1, 0.1]
    density = mx.ContinuousProblem([(None, None)] * 2).subject_to(moments).solve()
    np.testing.assert_allclose(density.y, [0.5, 5], rtol=1e-6)


def test_a_feature_that_cannot_be_followed_to_a_shifted_end_is_refused():
    logs = mx.mean(lambda x: [np.log(x - 1), np.log(x - 1) ** 2])
    with pytest.raises(mx.ConvergenceError, match="Shift x"):
        mx.ContinuousProblem((1, None)).subject_to(logs == [0, 64]).solve()
