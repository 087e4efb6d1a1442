"""Classical laws come back from their moments, at any location and scale, without hints."""

from fractions import Fraction
from math import comb, prod

import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import quad

import maxent_cvx as mx

LINE, HALF = (-np.inf, np.inf), (0, np.inf)
psi = special.digamma


def mean_of_power(k, centre=0.0):
    return mx.mean(lambda x: (x - centre) ** k)


X = mean_of_power(1)
LOG = mx.mean(np.log)


def solved(support, *constraints, **prior):
    return mx.ContinuousProblem(support, **prior).subject_to(*constraints).solve()


def assert_is(density, law):
    x = law.ppf(np.linspace(0.003, 0.997, 40))
    x = x[(x > density.support[0]) & (x < density.support[1])]
    np.testing.assert_allclose(density.pdf(x), law.pdf(x), rtol=1e-6)
    np.testing.assert_allclose(density.cdf(x), law.cdf(x), atol=1e-6)
    np.testing.assert_allclose(law.cdf(density.ppf(law.cdf(x))), law.cdf(x), atol=1e-6)


def steps(masses, edges):
    return stats.rv_histogram((np.array(masses), np.array(edges, float)), density=False)


@pytest.mark.parametrize(
    ("loc", "scale"), [(0, 1), (1e6, 1e-3), (-3e-7, 1e-12), (5, 1e8), (1e15, 1e10), (1e-40, 1e-40)]
)
def test_normal_laplace_and_cauchy_anywhere(loc, scale):
    variance = mean_of_power(2, loc) == scale**2
    assert_is(solved(LINE, X == loc, variance), stats.norm(loc, scale))
    assert_is(solved(LINE, variance), stats.norm(loc, scale))
    assert_is(solved(LINE, mx.mean(lambda x: abs(x - loc)) == scale), stats.laplace(loc, scale))
    spread = mx.mean(lambda x: np.log1p(((x - loc) / scale) ** 2))
    assert_is(solved(LINE, spread == np.log(4)), stats.cauchy(loc, scale))


@pytest.mark.parametrize(("loc", "scale"), [(3, 2), (1e4, 1), (-1e6, 1e3)])
def test_normal_from_raw_moments(loc, scale):
    density = solved(LINE, X == loc, mean_of_power(2) == loc**2 + scale**2)
    assert_is(density, stats.norm(loc, scale))
    assert density.relative_entropy == pytest.approx(-stats.norm(loc, scale).entropy(), abs=1e-7)


@pytest.mark.parametrize(("support", "mean"), [(HALF, 1e-9), (HALF, 1e12), ((0, 1), 1e-9)])
def test_exponential(support, mean):
    density = solved(support, X == mean)
    assert_is(density, stats.expon(0, mean))
    assert density.y == pytest.approx([1 / mean], rel=1e-8)


@pytest.mark.parametrize(("shape", "scale"), [(0.01, 1), (0.1, 1), (0.5, 1e-8), (1e4, 1e5)])
def test_gamma(shape, scale):
    density = solved(HALF, X == shape * scale, LOG == psi(shape) + np.log(scale))
    assert_is(density, stats.gamma(shape, 0, scale))


@pytest.mark.parametrize(("a", "b"), [(2, 5), (0.5, 0.5), (0.1, 0.1), (500, 0.3), (3000, 2000)])
def test_beta_with_mass_nearer_an_end_than_any_float(a, b):
    upper = mx.mean(lambda x: np.log(1 - x)) == psi(b) - psi(a + b)
    density = solved((0, 1), LOG == psi(a) - psi(a + b), upper)
    assert density.y == pytest.approx([1 - a, 1 - b], rel=1e-7)
    assert_is(density, stats.beta(a, b))


@pytest.mark.parametrize(("mu", "sigma"), [(0, 1), (20, 0.01), (-10, 5)])
def test_lognormal(mu, sigma):
    density = solved(HALF, LOG == mu, mx.mean(lambda x: np.log(x) ** 2) == mu**2 + sigma**2)
    assert_is(density, stats.lognorm(sigma, 0, np.exp(mu)))


@pytest.mark.parametrize(("index", "least"), [(3, 1), (0.5, 1e5), (0.1, 1e-3)])
def test_pareto(index, least):
    density = solved((least, None), LOG == np.log(least) + 1 / index)
    assert_is(density, stats.pareto(index, 0, least))


@pytest.mark.parametrize("df", [0.3, 3, 30])
def test_student(df):
    target = psi((df + 1) / 2) - psi(df / 2)
    assert_is(solved(LINE, mx.mean(lambda x: np.log(1 + x * x / df)) == target), stats.t(df))


@pytest.mark.parametrize(("kappa", "loc"), [(2, 0), (1e4, 1)])
def test_von_mises(kappa, loc):
    length = special.i1e(kappa) / special.i0e(kappa)
    cos, sin = mx.mean(np.cos) == length * np.cos(loc), mx.mean(np.sin) == length * np.sin(loc)
    assert_is(solved((-np.pi, np.pi), cos, sin), stats.vonmises(kappa, loc))


def test_truncated_normal_and_gumbel():
    law = stats.truncnorm(-1, 2.5, 3, 2)
    assert_is(solved((1, 8), X == law.mean(), mean_of_power(2) == law.moment(2)), law)
    gumbel = solved(LINE, X == np.euler_gamma, mx.mean(lambda x: np.exp(-x)) == 1)
    assert_is(gumbel, stats.gumbel_r())


@pytest.mark.parametrize("count", [3, 4, 5, 10])
@pytest.mark.parametrize("law", [stats.norm(), stats.norm(2, 3)], ids=["standard", "shifted"])
def test_multipliers_of_zero_at_the_edge_of_integrability(law, count):
    density = solved(LINE, *(mean_of_power(k) == law.moment(k) for k in range(1, count + 1)))
    assert_is(density, law)
    assert density.pdf([-1e20, 1e20]).tolist() == [0, 0]
    assert count % 2 == 0 or density.y[-1] == 0


def test_extra_moments_of_exponential_and_student():
    moments = [mean_of_power(k) == value for k, value in ((1, 1), (2, 2), (3, 6))]
    assert_is(solved(HALF, *moments), stats.expon())
    shape = mx.mean(lambda x: np.log(1 + x * x / 5)) == psi(3) - psi(2.5)
    assert_is(solved(LINE, shape, X == 0, mean_of_power(2) == 5 / 3), stats.t(5))


def beta_moment(k, low, width):
    """E[(low + width * B) ** k] for B ~ Beta(2, 5), exactly."""
    unit = [prod(Fraction(2 + i, 7 + i) for i in range(j)) for j in range(k + 1)]
    return float(sum(comb(k, j) * low ** (k - j) * width**j * unit[j] for j in range(k + 1)))


@pytest.mark.parametrize(
    ("support", "moment"),
    [
        ((0, 1), lambda k: beta_moment(k, 0, 1)),
        ((-20, 80), lambda k: beta_moment(k, -20, 100)),
        (LINE, lambda k: 0.4 * stats.norm(-2, 0.6).moment(k) + 0.6 * stats.norm(1, 0.8).moment(k)),
    ],
)
def test_ten_power_moments(support, moment):
    targets = [moment(k) for k in range(1, 11)]
    density = solved(support, mx.mean(lambda x: x[:, None] ** np.arange(1, 11)) == targets)
    reached = [quad(lambda x, k=k: x**k * density.pdf(x), *support)[0] for k in range(1, 11)]
    np.testing.assert_allclose(reached, targets, rtol=1e-6)


@pytest.mark.parametrize(("skew", "kurtosis"), [(0, 1.001), (0.5, 10), (0.05, 4)])
def test_narrow_modes_and_far_bumps(skew, kurtosis):
    targets = [0, 1, skew, kurtosis]
    density = solved(LINE, *(mean_of_power(k + 1) == b for k, b in enumerate(targets)))
    x, step = np.linspace(-200, 200, 200_001, retstep=True)
    np.testing.assert_allclose(
        x ** np.arange(5)[:, None] @ density.pdf(x) * step, [1, *targets], atol=1e-6
    )


@pytest.mark.parametrize(("low", "high"), [(10 / 3, 7), (3.3, 3.301), (5.0001, 9.999)])
def test_indicators_give_steps(low, high):
    density = solved((0, 10), mx.probability(lambda x: (x > low) & (x < high)) == 0.2)
    rest = 0.8 / (10 - high + low)
    assert_is(density, steps([rest * low, 0.2, rest * (10 - high)], [0, low, high, 10]))


def test_targets_that_empty_a_set_are_boundary():
    sides = mx.probability(lambda x: x < 0.2) == 0.5, mx.probability(lambda x: x > 0.9) == 0.5
    density = solved((0, 1), *sides)
    assert density.status == "boundary"
    assert density.pdf([0.1, 0.5, 0.95]) == pytest.approx([2.5, 0, 5], abs=1e-8)
    assert density.relative_entropy == pytest.approx(np.log(2.5 * 5) / 2)
    tail = solved(LINE, mx.probability(lambda x: x > 1.5) == 1, prior=stats.norm())
    assert_is(tail, stats.truncnorm(1.5, np.inf))


@pytest.mark.parametrize(
    "prior",
    [
        {"prior": stats.norm()},
        {"prior": stats.Normal()},
        {"prior": lambda x: 7 * np.exp(-x * x / 2)},
        {"log_prior": lambda x: -x * x / 2},
    ],
    ids=["frozen", "new style", "callable", "log"],
)
def test_every_kind_of_prior(prior):
    shifted = solved(LINE, X == 20, **prior)
    assert_is(shifted, stats.norm(20))
    assert shifted.relative_entropy == pytest.approx(200, rel=1e-8)
    assert_is(solved(LINE, mean_of_power(2) == 4, **prior), stats.norm(0, 2))
    assert_is(solved(LINE, X <= 1e9, **prior), stats.norm())


def test_priors_that_are_far_singular_truncated_or_improper():
    far = stats.norm(1e6, 1e-3)
    assert_is(solved(None, X >= 0, log_prior=lambda x: -((x - 1e6) ** 2) / 2e-6), far)
    assert_is(solved(None, X == 1, prior=stats.gamma(0.2)), stats.gamma(0.2, 0, 5))
    truncated = solved((1, 2), prior=stats.norm())
    assert_is(truncated, stats.truncnorm(1, 2))
    assert truncated.relative_entropy == pytest.approx(0, abs=1e-9)
    assert_is(solved(HALF, X == 6, prior=lambda x: x * x), stats.gamma(3, 0, 2))


@pytest.mark.parametrize(
    ("constraint", "mean"),
    [
        ((X == 3).soft(mx.Squared(), 2), 2),
        ((X == 3e6).soft(mx.Norm(2), 2), 2),
        ((X == 3).soft(mx.Norm(1), 5), 3),
        ((X == 3).within(mx.Norm(2), 0.5), 2.5),
        (X.between(1, 2), 1),
        (2 * X - 1 >= 0, 0.5),
    ],
)
def test_soft_and_one_sided_constraints(constraint, mean):
    density = solved(LINE, constraint, prior=stats.norm())
    assert_is(density, stats.norm(mean))


@pytest.mark.parametrize(("place", "width"), [(-50, 0.1), (20, 0.05), (700, 1)])
def test_a_narrow_far_mode_of_the_prior_is_found(place, width):
    modes = [stats.Normal(mu=place, sigma=width), stats.Normal(mu=3, sigma=2)]
    prior = stats.Mixture(modes, weights=[0.1, 0.9])
    x = np.array([place, 3.0])
    for given in ({"prior": prior}, {"log_prior": prior.logpdf}):
        np.testing.assert_allclose(solved(None, **given).pdf(x), prior.pdf(x), rtol=1e-6)


def test_a_weak_penalty_sets_the_scale():
    wish = (mean_of_power(2) == 1).soft(mx.Norm(1), sigma=0.5e-12)
    assert_is(solved(LINE, wish), stats.norm(0, 1e6))


@pytest.mark.parametrize("seed", range(12))
def test_planted_jumps_kinks_and_waves(seed):
    rng = np.random.default_rng(seed)
    scale = 10 ** rng.uniform(-8, 8)
    loc, (jump, kink) = rng.choice([30, 1e4]) * scale * rng.normal(), rng.uniform(-1.5, 1.5, 2)
    y = np.append(rng.normal(size=3), rng.uniform(0.2, 1))

    def features(z):
        return np.stack([np.cos(3 * z), z > jump, abs(z - kink), z * z], axis=-1)

    edges = np.sort([*np.linspace(-30, 30, 400), jump, kink])
    nodes, weights = np.polynomial.legendre.leggauss(12)
    z = (edges[:-1, None] + np.outer(np.diff(edges), (nodes + 1) / 2)).ravel()
    masses = np.outer(np.diff(edges), weights).ravel() * np.exp(-features(z) @ y)
    targets = masses @ features(z) / masses.sum()
    density = solved(LINE, mx.mean(lambda x: features((x - loc) / scale)) == targets)
    np.testing.assert_allclose(density.y, y, atol=1e-6)
