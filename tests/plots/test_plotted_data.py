"""What the plots draw, against closed forms."""

import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import sparse, special, stats

import maxent_cvx as mx
from maxent_cvx import plots

heads = mx.mean([0, 1])
# Two fair coins: the hull is the unit square, and the dual is a sum of one term for each.
SQUARE = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
coins = mx.mean(SQUARE)


@pytest.fixture
def ax():
    return Figure().subplots()


def problem(constraint, **settings):
    return mx.Problem(**settings).subject_to(x=constraint)


def drawn(ax, label):
    """The artist whose legend entry starts with this."""
    entries = zip(*ax.get_legend_handles_labels(), strict=True)
    (artist,) = [artist for artist, text in entries if text.startswith(label)]
    return artist


def heights(ax, label):
    return [bar.get_height() for bar in drawn(ax, label)]


def coin_dual(y, b):
    return -np.log((1 + np.exp(-y)) / 2) - b * y


def contour_points(ax):
    (contours,) = ax.collections
    for level, segments in zip(contours.levels, contours.allsegs, strict=True):
        yield level, np.concatenate(segments)


class TestPriorAndSolution:
    def test_bars(self, ax):
        plots.prior_and_solution(problem(mx.mean([7, 3]) == 4, prior=[3, 1]).solve(), ax=ax)
        assert [text.get_text() for text in ax.get_xticklabels()] == ["3", "7"]
        assert heights(ax, "prior") == pytest.approx([0.25, 0.75])
        assert heights(ax, "solution") == pytest.approx([0.75, 0.25])

    def test_a_shifted_normal_on_a_grid_has_no_comb(self, ax):
        x = np.linspace(-8, 8, 1001)
        plots.prior_and_solution(problem(mx.mean(x) == 1, prior=stats.norm.pdf(x)), ax=ax)
        for label, mean in (("prior", 0), ("solution", 1)):
            values, edges, _ = drawn(ax, label).get_data()
            exact = np.diff(stats.norm.cdf(edges, mean)) / np.diff(edges)
            assert values == pytest.approx(exact, abs=1e-5)

    def test_given_bins(self, ax):
        plots.prior_and_solution(problem(heads == 0.75), bins=[-1, 0.5, 1], ax=ax)
        assert drawn(ax, "solution").get_data().values == pytest.approx([0.25 / 1.5, 0.75 / 0.5])

    @pytest.mark.parametrize("holder", [list, pd.Series, pd.Categorical])
    def test_labels_are_grouped(self, ax, holder):
        plots.prior_and_solution(problem(coins == [0.9, 0.5]), holder(list("bbaa")), ax=ax)
        assert [text.get_text() for text in ax.get_xticklabels()] == ["b", "a"]
        assert heights(ax, "solution") == pytest.approx([0.1, 0.9])

    def test_many_labels_are_pooled(self, ax):
        plots.prior_and_solution(mx.Problem(np.ones(100)), [f"n{i}" for i in range(100)], ax=ax)
        assert ax.get_xticklabels()[-1].get_text() == "77 others"
        assert heights(ax, "prior") == pytest.approx([0.01] * 23 + [0.77])

    def test_the_boundary_keeps_its_prior(self, ax):
        plots.prior_and_solution(problem(heads == 1).solve(), ax=ax)
        assert heights(ax, "prior") == pytest.approx([0.5, 0.5])
        assert heights(ax, "solution") == [0, 1]


class TestExponentialForm:
    @pytest.mark.parametrize("unit", [1, 1e-150])
    def test_the_coin(self, ax, unit):
        plots.exponential_form(problem(mx.mean([0, unit]) == 0.75 * unit), ax=ax)
        expected = np.log([[1, 0.5], [3, 1.5]])
        assert drawn(ax, "outcomes").get_xydata() == pytest.approx(expected)
        assert drawn(ax, "exponential form").get_xydata() == pytest.approx(expected)

    def test_reversed(self, ax):
        plots.exponential_form(mx.ReverseProblem().subject_to(heads == 0.75), ax=ax)
        expected = np.array([[-4 / 3, 2 / 3], [0, 2]])
        assert drawn(ax, "outcomes").get_xydata()[::-1] == pytest.approx(expected)
        assert drawn(ax, "rational form").get_xydata() == pytest.approx(expected)

    def test_zero_weights_are_left_out(self, ax):
        plots.exponential_form(problem(mx.mean([0, 1, 2]) == 0.5, prior=[1, 1, 0]), ax=ax)
        assert drawn(ax, "2 of 3").get_ydata() == pytest.approx([0, 0], abs=1e-9)

    def test_thinning_keeps_the_one_wrong_weight(self, ax):
        k = 50_000
        solution = problem(mx.mean(np.linspace(0, 1, k)) == 0.6).solve()
        weights = solution.weights * np.where(np.arange(k) == 31_415, np.e, 1)
        plots.exponential_form(solution, weights=weights, ax=ax)
        x, height = drawn(ax, "2,00").get_data()
        assert np.ptp(height - x) == pytest.approx(1)


class TestDualFunction:
    @pytest.mark.parametrize(
        ("constraint", "conjugate", "best"),
        [
            (heads == 0.75, lambda y: 0, -np.log(3)),
            (heads <= 0.75, lambda y: 0, 0),
            ((heads == 0.75).soft(mx.Norm(1), 0.5), lambda y: 0, -0.5),
            ((heads == 0.75).within(mx.Norm(2), 0.15), lambda y: 0.15 * abs(y), -np.log(1.5)),
            (heads.between(0.6, 0.9), lambda y: 0.15 * abs(y), -np.log(1.5)),
            ((heads == 0.75).soft(mx.Squared(), 2), lambda y: y**2 / 4, None),
            ((heads == 0.75).soft(mx.Custom(cp.sum_squares), 1), lambda y: y**2 / 4, None),
            ((heads == 0.75).within(mx.Squared(), 0.005), lambda y: 0.1 * abs(y), None),
        ],
    )
    def test_one_row(self, ax, constraint, conjugate, best):
        y, g = drawn(plots.dual_function(problem(constraint), ax=ax), "dual function").get_data()
        assert np.asarray(g) == pytest.approx(coin_dual(y, 0.75) - conjugate(y), abs=1e-7)
        ((y, g),) = drawn(ax, "optimal y").get_xydata()
        assert g == pytest.approx(coin_dual(y, 0.75) - conjugate(y), abs=1e-7)
        assert best is None or y == pytest.approx(best)

    def test_reversed(self, ax):
        plots.dual_function(mx.ReverseProblem().subject_to(heads == 0.75), ax=ax)
        y, g = drawn(ax, "dual function").get_data()
        w = 1 / (1 + y + np.hypot(1, y))
        assert np.asarray(g) == pytest.approx(-np.log(4 * w * (1 - w)) / 2 + y * (w - 0.75))

    def test_reversed_with_a_zero_in_the_source(self, ax):
        plots.dual_function(mx.ReverseProblem([0, 1]).subject_to(heads <= 0.5), ax=ax)
        y, g = drawn(ax, "dual function").get_data()
        w = 1 / np.maximum(y, 1)
        assert np.asarray(g) == pytest.approx(-np.log(w) + y * (w - 0.5), abs=1e-7)

    def test_many_skewed_outcomes(self, ax):
        rng = np.random.default_rng(0)
        x, prior = rng.lognormal(size=20_000), rng.dirichlet(np.ones(20_000))
        plots.dual_function(problem(mx.mean(x) == 1.2, prior=prior), ax=ax)
        y, g = drawn(ax, "dual function").get_data()
        exact = [-special.logsumexp(-one * x, b=prior) - 1.2 * one for one in y]
        assert np.asarray(g) == pytest.approx(exact, abs=2e-3)

    @pytest.mark.parametrize(
        "build",
        [
            lambda q: mx.Problem(q, ratio_bounds=(0.5, 2)),
            lambda q: mx.Problem(q, weight_bounds=(None, 2 / q.size)),
            mx.ReverseProblem,
        ],
    )
    def test_pooled_outcomes_still_show_strong_duality(self, ax, build):
        rng = np.random.default_rng(1)
        x, q = rng.gamma(2, size=10_000), rng.exponential(size=10_000) * (np.arange(10_000) > 50)
        solution = build(q).subject_to(mx.mean(x) == 1.7).solve()
        g = drawn(plots.dual_function(solution, ax=ax), "dual function").get_ydata()
        assert g.max() == pytest.approx(solution.objective, abs=1e-3)

    def test_the_boundary_has_no_best_y(self, ax):
        plots.dual_function(problem(heads == 1).solve(), ax=ax)
        y, g = drawn(ax, "dual function").get_data()
        assert np.asarray(g) == pytest.approx(coin_dual(y, 1))
        assert drawn(ax, "least objective").get_ydata() == pytest.approx([np.log(2)] * 2)
        assert "optimal y" not in ax.get_legend_handles_labels()[1]

    def test_infeasible_shows_the_ray(self, ax):
        plots.dual_function(problem(heads == 2), limits=(-3, 1), ax=ax)
        assert ax.get_xlim() == (-3, 1)
        assert drawn(ax, "ray").get_xdata()[-1] < 0

    @pytest.mark.parametrize("repeats", [1, 50_000])
    def test_contours(self, ax, repeats):
        b = np.array([0.75, 0.4])
        plots.dual_function(problem(mx.mean(np.tile(SQUARE, (repeats, 1))) == b), ax=ax)
        assert drawn(ax, "optimal y").get_xydata()[0] == pytest.approx(np.log([1 / 3, 1.5]))
        for level, points in contour_points(ax):
            assert coin_dual(points, b).sum(axis=1) == pytest.approx(level, abs=1e-3)

    @pytest.mark.parametrize(("p", "dual"), [(1, np.inf), (2, 2), (3, 1.5), (np.inf, 1)])
    def test_the_ball_is_of_the_dual_norm(self, ax, p, dual):
        plots.dual_function(problem((coins == 0.9).soft(mx.Norm(p, [1, 2]), 0.3)), ax=ax)
        outline = drawn(ax, "dual-norm ball").get_xy()
        on_edge = np.vstack([outline, drawn(ax, "optimal y").get_xydata()])
        assert np.linalg.norm(on_edge / [1, 2], dual, axis=1) == pytest.approx(0.3)
        assert outline.min(axis=0) == pytest.approx([-0.3, -0.6])

    def test_inequalities_cut_the_ball(self, ax):
        plots.dual_function(problem((coins >= 0.9).soft(mx.Norm(2), 0.3)), ax=ax)
        outline = drawn(ax, "dual-norm ball").get_xy()
        assert (outline.min(), outline.max()) == pytest.approx((-0.3, 0))


class TestMomentHull:
    def test_hull_target_and_means(self, ax):
        inner = mx.mean(np.vstack([SQUARE, [0.5, 0.5], [9, 9]]))
        plots.moment_hull(problem(inner == [0.75, 0.4], prior=[1, 1, 1, 1, 1, 0]), ax=ax)
        assert set(map(tuple, drawn(ax, "hull").get_xy())) == set(map(tuple, SQUARE))
        for label, point in (("prior", 0.5), ("target", [0.75, 0.4]), ("solution", [0.75, 0.4])):
            assert drawn(ax, label).get_xydata()[0] == pytest.approx(point)

    def test_the_boundary_keeps_its_hull(self, ax):
        plots.moment_hull(problem(coins == [1, 0.5]).solve(), ax=ax)
        assert set(map(tuple, drawn(ax, "hull").get_xy())) == set(map(tuple, SQUARE))

    @pytest.mark.parametrize("units", [(1, 1), (1e6, 1e-6)])
    def test_the_line_separates(self, ax, units):
        corners, target = SQUARE[:3] * units, np.array([0.7, 0.6]) * units
        plots.moment_hull(problem(mx.mean(corners) == target), ax=ax)
        start, end = drawn(ax, "separating line").get_xydata()
        normal = (end - start)[::-1] * [1, -1]
        assert ((corners - start) @ normal * ((target - start) @ normal) < 0).all()

    def test_one_row_and_a_tolerance(self, ax):
        plots.moment_hull(problem((heads == 2).within(mx.Norm(1), 0.5)), ax=ax)
        assert drawn(ax, "tolerance").get_xdata() == pytest.approx([1.5, 2.5])
        assert drawn(ax, "separating line").get_xdata() == pytest.approx([1.25, 1.25])

    def test_an_inequality_is_a_region(self, ax):
        plots.moment_hull(problem(coins >= [0.6, 0.7]), ax=ax)
        region = drawn(ax, "target").get_xy()
        assert region.min(axis=0) == pytest.approx([0.6, 0.7])
        assert (region.max(axis=0) > 1).all()

    def test_bounds_shrink_what_can_be_reached(self, ax):
        # Weights of at least 1/8 leave half of the mass free: the square, halved about its centre.
        plots.moment_hull(problem(coins == [0.95, 0.5], ratio_bounds=(0.5, None)), ax=ax)
        reach = np.abs(drawn(ax, "within bounds").get_xy() - 0.5).max(axis=1)
        assert reach == pytest.approx(0.25)
        assert drawn(ax, "separating line").get_xdata() == pytest.approx([0.85, 0.85])

    def test_rows_in_conflict_come_first_and_no_other_pair_gets_a_line(self, ax):
        rows = np.vstack([SQUARE.T, [0, 1, 1, 0]])
        clash = mx.Problem.from_arrays(rows, [0.5, 0.5, 2])
        assert plots.moment_hull(clash, ax=ax).get_ylabel() == "moments[2]"
        assert drawn(ax, "separating line").get_ydata() == pytest.approx([1.5, 1.5])
        ax.clear()
        assert plots.moment_hull(clash, ["moments[1]", 0], ax=ax).get_xlabel() == "moments[1]"
        assert "separating line" not in ax.get_legend_handles_labels()[1]

    def test_collinear_rows_give_a_segment(self, ax):
        plots.moment_hull(problem(mx.mean([[1, 2], [3, 6], [2, 4]]) == [2, 4]), ax=ax)
        assert set(map(tuple, drawn(ax, "hull").get_xy())) == {(1, 2), (3, 6)}

    def test_many_sparse_outcomes(self, ax):
        values = sparse.csr_array(np.tile(SQUARE, (40_000, 1)))
        plots.moment_hull(problem(mx.mean(values) == 0.6), ax=ax)
        assert set(map(tuple, drawn(ax, "hull").get_xy())) == set(map(tuple, SQUARE))
        assert max(len(line.get_xdata()) for line in ax.lines) < 2100


class TestPaths:
    sigmas = np.array([0.5, 1, 2, 4])
    share = np.minimum(1 / (1 + np.exp(-sigmas)), 0.9)

    @pytest.fixture
    def path(self):
        return problem((heads == 0.9).soft(mx.Norm(1))).path(self.sigmas[[2, 0, 3, 1]])

    def test_sigma_path(self, ax, path):
        plots.sigma_path(path, "dual_norm", ax=ax)
        assert ax.lines[0].get_xdata() == pytest.approx(self.sigmas)
        assert ax.lines[0].get_ydata() == pytest.approx(np.minimum(self.sigmas, np.log(9)))
        assert drawn(ax, "exact").get_xdata() == pytest.approx([np.log(9)] * 2)

    def test_no_threshold_on_the_boundary(self, ax):
        plots.sigma_path(problem((heads == 1).soft(mx.Norm(1))).path([1, 2]), ax=ax)
        (line,) = ax.lines
        assert line.get_ydata() == pytest.approx(1 / (1 + np.exp([1, 2])))

    def test_trade_off(self, ax, path):
        distortion, entropy = plots.trade_off(path, ax=ax).lines[0].get_data()
        assert distortion == pytest.approx(0.9 - self.share)
        assert entropy == pytest.approx(np.log(2) - stats.bernoulli.entropy(self.share))

    @pytest.mark.parametrize("label", ["_hidden", r"$\nonsense$"])
    def test_labels_reach_the_legend_as_text(self, ax, path, label):
        (text,) = plots.trade_off(path, label=label, ax=ax).get_legend().get_texts()
        ax.figure.draw_without_rendering()
        assert text.get_text().lstrip("\u200b").replace(r"\$", "$") == label


class TestFits:
    @pytest.fixture
    def study(self):
        # Controls average 1/4 and the treated 1/2, so the controls' odds must triple.
        return pd.DataFrame({"t": [1, 1, 0, 0, 0, 0], "$x_$": [0, 1, 0, 0, 0, 1]})

    def test_balance(self, ax, study):
        plots.balance(mx.entropy_balance(study, "t", ["$x_$"]), ax=ax)
        ax.figure.draw_without_rendering()
        assert [text.get_text() for text in ax.get_yticklabels()] == [r"\$x_\$"]
        assert drawn(ax, "before").get_xdata() == pytest.approx([0.25 / np.std([0, 1], ddof=1)])
        assert drawn(ax, "after").get_xdata() == pytest.approx([0], abs=1e-8)

    def test_balancing_weights_leave_out_the_group_that_is_not_reweighted(self, ax, study):
        plots.weight_histogram(mx.entropy_balance(study, "t", ["$x_$"]), bins=2, ax=ax)
        counts, edges, _ = drawn(ax, "effective size 3 of 4").get_data()
        assert list(counts) == [3, 1]
        assert edges == pytest.approx([1 / 3, 2 / 3, 1])

    def test_raking_weights(self, ax):
        fit = mx.rake(pd.DataFrame({"g": list("aaab")}), margins={"g": {"a": 6, "b": 4}})
        counts, edges, _ = drawn(plots.weight_histogram(fit, bins=2, ax=ax), "effect").get_data()
        assert list(counts) == [3, 1]
        assert edges == pytest.approx([2, 3, 4])

    def test_only_the_least_balanced_of_many_are_shown(self, ax):
        rows = (("stuck", 0.0, 0.5), *((f"c{i}", -i / 100, 0.0) for i in range(100)))
        plots.balance(mx.Table("", ("covariate", "before", "after"), rows), ax=ax)
        names = [text.get_text() for text in ax.get_yticklabels()]
        assert names == ["stuck", *(f"c{i}" for i in range(71, 100))]

    def test_wide_weights_are_binned_by_their_logarithm(self, ax):
        plots.weight_histogram([0, 1e-4, 2e-4, 0.02, 1], bins=4, ax=ax)
        counts, edges, _ = drawn(ax, "effective size 1.041 of 5; 1 at zero").get_data()
        assert list(counts) == [2, 0, 1, 1]
        assert edges == pytest.approx([1e-4, 1e-3, 1e-2, 0.1, 1])

    def test_equal_weights(self, ax):
        plots.weight_histogram([0.3, 0.1 + 0.2, 0.3], ax=ax)
        assert drawn(ax, "effective size 3 of 3").get_data().values.sum() == 3


class TestDensity:
    def test_an_exponential_starts_at_its_end(self, ax):
        fit = mx.ContinuousProblem((0, np.inf)).subject_to(mx.mean(lambda x: x) == 2).solve()
        x, height = plots.density(fit, ax=ax).lines[0].get_data()
        assert height == pytest.approx(np.exp(-x / 2) / 2)
        assert (x[0], x[-1]) == pytest.approx((0, 2 * np.log(1000)))

    def test_a_heavy_tail_is_cut(self, ax):
        spread = mx.mean(lambda x: np.log1p(x**2)) == np.log(4)
        fit = mx.ContinuousProblem((-np.inf, np.inf)).subject_to(spread).solve()
        x, height = drawn(plots.density(fit, label="Cauchy", ax=ax), "Cauchy").get_data()
        assert height == pytest.approx(stats.cauchy.pdf(x))
        assert x[-1] == pytest.approx(13)

    def test_contours_in_two_dimensions(self, ax):
        means = mx.mean(lambda x, y: x) == 1, mx.mean(lambda x, y: y) == 2
        fit = mx.ContinuousProblem([(0, np.inf)] * 2).subject_to(*means).solve()
        with pytest.raises(ValueError, match="limits"):
            plots.density(fit)
        plots.density(fit, limits=[(0, 4), (0, 8)], ax=ax)
        (bands,) = ax.collections
        for level, path in zip(bands.levels[1:-1], bands.get_paths()[1:], strict=True):
            x, y = path.vertices.T
            assert (np.exp(-x - y / 2) / 2).min() == pytest.approx(level, abs=1e-3)


@pytest.mark.parametrize("plot", ["prior_and_solution", "dual_function", "moment_hull"])
def test_names_are_not_mathtext_and_a_new_figure_is_made(plot):
    ax = getattr(plots, plot)(mx.Problem().subject_to(**{r"$\nonsense$": heads == 0.75}))
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel().endswith(r"\$\nonsense\$")
    pyplot.close(ax.figure)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plots.dual_function(mx.Problem.from_arrays(np.eye(3), 0)), ValueError, "has 3"),
        (lambda: plots.dual_function(problem(lambda w: w >= 0, prior=[1])), ValueError, "of w"),
        (lambda: plots.dual_function(problem(heads == 1), limits=(1, 0)), ValueError, "limits"),
        (lambda: plots.moment_hull(problem(heads == 1), "z"), ValueError, r"\['x'\]"),
        (lambda: plots.moment_hull(mx.Problem([1, 1])), ValueError, "no moments"),
        (lambda: plots.moment_hull(problem(heads == 1), ax=[]), TypeError, "one matplotlib Axes"),
        (lambda: plots.prior_and_solution(problem(heads == 1), [1]), ValueError, "each of 2"),
        (lambda: plots.prior_and_solution(problem(heads == 1), [1, None]), ValueError, "nan"),
        (lambda: plots.exponential_form([0.5, 0.5]), TypeError, "Solution, not a list"),
        (lambda: plots.sigma_path(problem(heads == 1)), TypeError, "problem.path"),
        (lambda: plots.sigma_path(None, "size"), ValueError, "effective_size"),
        (lambda: plots.balance(problem(heads == 1)), TypeError, "entropy_balance"),
        (lambda: plots.density(problem(heads == 1)), TypeError, "ContinuousProblem"),
        (lambda: plots.weight_histogram([1, -1], log=True), ValueError, "no logarithm"),
    ],
)
def test_bad_input_is_refused_before_a_figure_is_opened(call, error, message):
    figures = pyplot.get_fignums()
    with pytest.raises(error, match=message):
        call()
    assert pyplot.get_fignums() == figures


def test_a_missing_matplotlib_names_the_extra():
    code = "import sys; sys.modules['matplotlib'] = None; import maxent_cvx; maxent_cvx.plots"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'maxent_cvx[plot]'" in result.stderr


def test_the_trade_off_draws_the_divergence_that_was_minimised():
    soft = (mx.mean([0, 1]) == 2).soft(mx.Norm(1))
    path = mx.Problem(divergence=mx.ChiSquared(signed=True)).subject_to(m=soft).path([1, 4])
    ax = plots.trade_off(path)
    # The ratios are 1 - sigma / 2 and 1 + sigma / 2.
    assert ax.lines[0].get_ydata() == pytest.approx([1 / 8, 2])
    assert ax.get_ylabel() == "divergence"


def test_a_histogram_draws_negative_weights():
    ax = plots.weight_histogram([-1, 0, 2, 2], bins=2)
    assert ax.patches[0].get_data().values.tolist() == [1, 2]
