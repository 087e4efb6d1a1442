"""Events and peaks between the nodes: the search for them, `points`, and the time limit."""

import time
import warnings

import numpy as np
import pytest
from scipy import stats

import maxent_cvx as mx
from maxent_cvx.errors import OutOfTime

NORMAL = mx.ContinuousProblem(prior=stats.norm())


def band(low, width):
    return mx.probability(lambda x: (x > low) & (x < low + width))


def block(centre, half_width):
    return mx.probability(lambda *x: (abs(np.transpose(x) - centre) < half_width).all(axis=1))


def with_peak(centre, width, share, **points):
    """A normal prior with a narrow part, asked for the mean that it already has."""

    def prior(*x):
        parts = stats.norm.pdf(np.transpose(x)), stats.norm.pdf(np.transpose(x), centre, width)
        return (1 - share) * parts[0].prod(axis=1) + share * parts[1].prod(axis=1)

    problem = mx.ContinuousProblem([(None, None)] * len(centre), prior, **points)
    return problem.subject_to(mx.mean(lambda *x: x[0]) == share * centre[0]), prior


@pytest.mark.parametrize(
    ("low", "width", "share"), [(-0.77, 2e-5, 0.2), (30.3, 1e-3, 0.2), (1.5, 5e-5, 1)]
)
def test_a_narrow_event_is_found(low, width, share):
    density = NORMAL.subject_to(band(low, width) == share).solve()
    assert density.cdf(low + width) - density.cdf(low) == pytest.approx(share, abs=1e-7)


@pytest.mark.parametrize(
    "wish",
    [
        band(0.4321, 1e-9) == 0.2,
        (band(0.4321, 1e-9) == 0.2).soft(sigma=100),
        mx.mean(lambda x: np.exp(-(((x - 0.4321) / 1e-11) ** 2))) >= 0.2,
    ],
)
def test_a_feature_that_never_varied_asks_for_points(wish):
    with pytest.raises(mx.ConvergenceError, match=r"'thin' was 0 wherever.*points="):
        NORMAL.subject_to(thin=wish).solve()


def test_constant_features_that_meet_their_targets_are_allowed():
    density = NORMAL.subject_to(mx.mean(np.ones_like) == 1, band(0.4321, 1e-10) == 0).solve()
    assert density.pdf([0, 0.4321 + 5e-11]) == pytest.approx(
        [stats.norm.pdf(0), 0], rel=1e-8, abs=0
    )


def test_a_spike_that_alone_makes_a_target_possible():
    spiked = mx.mean(lambda x: x + 50 * np.exp(-(((x - 0.37) / 1e-6) ** 2)))
    density = mx.ContinuousProblem((0, 1)).subject_to(m=spiked == 3).solve()
    x = 0.37 + np.linspace(-1e-5, 1e-5, 4001)
    excess = np.trapezoid(density.pdf(x) * spiked.rows(x) - density.pdf(x) * x, x)
    assert 2 < excess < 3


@pytest.mark.parametrize("points", [[0.4321, 0.4321 + 1e-7], [0.4321 + 3e-8], (0.4321, 99, -np.pi)])
def test_points_mark_an_event_by_its_ends_or_from_inside(points):
    problem = mx.ContinuousProblem((0, 1), points=points).subject_to(band(0.4321, 1e-7) == 0.2)
    assert problem.solve().pdf([0.1, 0.4321 + 5e-8]) == pytest.approx([0.8, 2e6], rel=1e-5)


@pytest.mark.parametrize(("half_width", "points"), [(2e-3, None), (1e-5, [(0.71, 0.33)])])
def test_a_small_square(half_width, points):
    problem = mx.ContinuousProblem([(0, 1)] * 2, points=points)
    density = problem.subject_to(block([0.71, 0.33], half_width) == 0.1).solve()
    assert density.pdf(0.71, 0.33) == pytest.approx(0.1 / (2 * half_width) ** 2, rel=1e-7)


def test_an_event_on_a_box_with_a_small_second_part():
    event = mx.probability(lambda x, y: (x < 0.3) | ((abs(x - 0.7) < 2e-3) & (abs(y - 0.4) < 2e-3)))
    density = mx.ContinuousProblem([(0, 1)] * 2).subject_to(event == 0.5).solve()
    assert density.pdf(0.1, 0.5) == pytest.approx(0.5 / (0.3 + 4e-3**2), rel=1e-8)


@pytest.mark.parametrize(
    ("centre", "width", "share", "marked"),
    [
        ([0.4, -0.9], 3e-3, 1e-3, False),
        ([-5, 7], 1e-2, 0.3, False),
        ([2.3], 1e-7, 0.3, True),
        ([500, -300], 1e-3, 0.3, True),
    ],
)
def test_a_narrow_peak_of_the_prior_keeps_its_share(centre, width, share, marked):
    problem, prior = with_peak(centre, width, share, points=[centre] if marked else None)
    x = np.transpose([centre, np.zeros(len(centre))])
    assert problem.solve().pdf(*x) == pytest.approx(prior(*x), rel=1e-6)


@pytest.mark.parametrize(
    ("support", "points"), [((0, 1), [[0.1, 0.2]]), ([(0, 1)] * 2, [0.1] * 3), ((0, 1), [np.nan])]
)
def test_bad_points(support, points):
    with pytest.raises(ValueError, match="points"):
        mx.ContinuousProblem(support, points=points)


def test_points_belong_with_the_support():
    with pytest.raises(TypeError, match="ContinuousProblem"):
        NORMAL.solve(points=[0])


@pytest.mark.parametrize("target", [1, -1], ids=["feasible", "infeasible"])
def test_the_time_limit_covers_the_whole_call(monkeypatch, target):
    """Each call of the feature takes a second on a clock of the test's own."""
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def square(x):
        clock[0] += 1
        return x * x

    problem = NORMAL.subject_to(mx.mean(square) == target)
    for seconds in (0.5, 4.5, 8.5):
        start = clock[0]
        with pytest.raises(OutOfTime):
            problem.solve(time_limit=seconds)
        assert clock[0] - start <= seconds + 1


def test_solving_leaves_the_warning_filters_alone():
    seen = []

    def square(x):
        seen.append(warnings.filters)
        return x * x

    NORMAL.subject_to(mx.mean(square) == 2).solve()
    assert all(filters is warnings.filters for filters in seen)


@pytest.mark.parametrize("share", [0.3, 0.7])
@pytest.mark.parametrize("compare", [np.less, np.greater_equal])
def test_an_event_that_ends_at_the_centre_of_the_prior(compare, share):
    density = NORMAL.subject_to(mx.probability(lambda x: compare(x, 0)) == share).solve()
    assert density.y == pytest.approx([np.log((1 - share) / share)])
