"""A view that already holds changes nothing, and the notes say what was really done."""

import numpy as np
import pytest

import maxent_cvx as mx

RETURNS = np.random.default_rng(2).standard_t(6, (300, 4)) @ (np.eye(4) + 0.3)
A, B, C, D = RETURNS.T
BASES = {
    "correlation": {"c": mx.correlation(A, B) == -0.1},
    "volatility": {"v": mx.volatility(A) <= 1.1, "m": mx.mean(B) == 0.4},
    "tail": {"t": mx.cvar(A, 0.9) == 2.2, "c": mx.correlation(A, C) >= 0.8},
}
# Each gives a statistic, and its value under a solution.
STATISTICS = {
    "mean": lambda s: (mx.mean(D), s.mean(D)),
    "volatility": lambda s: (mx.volatility(D), s.volatility(D)),
    "free variance": lambda s: (mx.variance(D, mean="free"), s.variance(D)),
    "table": lambda s: (mx.volatility(RETURNS), s.volatility(RETURNS)),
    "correlation": lambda s: (mx.correlation(C, D), s.correlation(RETURNS)[2, 3]),
    "quantile": lambda s: (mx.quantile(D, 0.8), s.quantile(D, 0.8)),
    "cvar": lambda s: (mx.cvar(D, 0.9), s.cvar(D, 0.9)),
}


@pytest.mark.parametrize("room", [0, 0.01, 0.15])
@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("base", BASES)
def test_a_view_that_the_answer_meets_leaves_it_alone(base, statistic, room):
    problem = mx.Problem().subject_to(**BASES[base])
    before = problem.solve()
    figure, value = STATISTICS[statistic](before)
    after = problem.subject_to(true=figure.between(value - room, value + room)).solve()
    assert np.abs(after.weights - before.weights).sum() < 1e-6
    assert "true" in after.moments


@pytest.mark.parametrize(
    "view",
    [
        (mx.volatility(D) <= 5).soft(mx.Squared(), 3),
        (mx.correlation(C, D) == 0.9).within(mx.Norm(2), 0.8),
    ],
)
def test_a_soft_view_that_costs_nothing_leaves_the_answer_alone(view):
    problem = mx.Problem().subject_to(**BASES["correlation"])
    after = problem.subject_to(true=view).solve()
    assert after.weights == pytest.approx(problem.solve().weights, rel=1e-7)
    assert "'true' already holds, so nothing unstated is fixed for it." in after.notes


def test_a_column_that_holds_fixes_no_mean():
    alone = mx.Problem().subject_to(v=mx.volatility(B) <= 1.1).solve()
    table = mx.Problem().subject_to(v=mx.volatility(RETURNS[:, :2]) <= [9, 1.1]).solve()
    assert table.weights == pytest.approx(alone.weights, rel=1e-7)
    assert table.moments["v"][:2] == pytest.approx(table.variance(RETURNS[:, :2]))
    assert "'v' already holds for the volatility of 0, so no mean is fixed there." in table.notes


def test_a_view_that_another_breaks_is_imposed():
    cap = 1.01 * B.std()
    problem = mx.Problem().subject_to(a=mx.volatility(A) == 2.8)
    assert problem.solve().volatility(B) > cap
    assert problem.subject_to(b=mx.volatility(B) <= cap).solve().volatility(B) == pytest.approx(cap)


def test_a_view_that_holds_is_no_cause_of_infeasibility():
    # With its mean held at the prior's, the variance of y could not go with the variance of x.
    x, y = np.array([-1.0, 0, 1]), np.array([0.0, 3, 0])
    problem = mx.Problem().subject_to(x=mx.variance(x) == 0.1, y=mx.variance(y) <= 1)
    assert problem.solve().weights == pytest.approx([0.05, 0.9, 0.05])


def test_a_constraint_that_holds_only_to_rounding_does_not_clash_with_a_fixed_mean():
    x, y = (RETURNS - RETURNS.mean(axis=0) + 5e-9).T[:2]
    problem = mx.Problem().subject_to(m=mx.mean(x + y) == 0, c=mx.correlation(x, y) == 0.2)
    assert problem.solve().mean(x + y) == pytest.approx(0, abs=1e-9)


def test_notes_name_what_the_fixed_values_were_taken_under():
    mean, vol = mx.mean(C) == 0.3, mx.volatility(C) == 2.2
    problem = mx.Problem().subject_to(m=mean, v=vol, c=mx.correlation(A, B) == 0.1)
    note = next(note for note in problem.solve().notes if note.startswith("'c'"))
    first = mx.Problem().subject_to(mean).solve()
    assert f"mean of y fixed at {first.mean(B):.6g}, its value given only 'm';" in note
    held = mx.mean(RETURNS[:, :2]) == first.mean(RETURNS[:, :2])
    second = mx.Problem().subject_to(mean, vol, held).solve()
    assert note.endswith(
        f"variance of y fixed at {second.variance(B):.6g}, its value given only 'm' and 'v' and "
        "the fixed moments."
    )


def test_a_blend_gives_each_note_to_its_part():
    bold = mx.Problem().subject_to(v=mx.variance(A, mean=1) == 2)
    assert "In part 1: 'v' has the mean fixed at 1, as stated." in mx.blend(bold, 0.5).summary()


@pytest.mark.parametrize(
    "views",
    [
        {"s": (mx.cvar(A) == 5).soft(mx.Norm(1))},
        {"s": (mx.variance(A, mean="free") == 1).soft(mx.Norm(1))},
        {"s": (mx.mean(A) == 1).soft(mx.Norm(1)), "v": mx.variance(B) == 1},
        {"s": (mx.mean(A) == 1).soft(mx.Norm(1), 1e-3), "v": mx.variance(A) <= 1.01 * A.var()},
    ],
)
def test_a_path_refuses_rows_that_suit_only_one_sigma(views):
    problem = mx.Problem().subject_to(**views)
    with pytest.raises(ValueError, match="depends on the sigma of 's'"):
        problem.path([0.1, 1])
    with pytest.raises(ValueError, match="depends on the sigma of 's'"):
        problem.exact_threshold()


def test_the_path_of_a_view_with_a_held_mean_matches_separate_solves():
    view = mx.variance(A) == 1
    path = mx.Problem().subject_to(v=view.soft(mx.Norm(1))).path([0.01, 0.1])
    for sigma, point in zip(path.sigmas, path, strict=True):
        alone = mx.Problem().subject_to(v=view.soft(mx.Norm(1), sigma)).solve()
        assert point.weights == pytest.approx(alone.weights)
