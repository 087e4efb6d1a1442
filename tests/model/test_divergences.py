"""The contract of a divergence: every feature, with fixed or free mass, with bounds or without."""

import itertools
import pickle
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq, linprog
from scipy.special import kl_div

import maxent_cvx as mx
from tests.support import divergences
from tests.support.divergences import CHI_SQUARED, KL, JensenShannon, Logit, Phi, Power, Signed
from tests.support.own_divergence import OwnDivergence

PHIS = [KL, CHI_SQUARED, Signed(), Logit(0.3, 2.5), JensenShannon()]
PHIS += [Power(p) for p in (-2, -1, -0.5, 0, 1, 2)]
BOUNDS = (0.55, 1.2)

K = 30
RNG = np.random.default_rng(0)
PRIOR = RNG.lognormal(2, 0.4, K) * (np.arange(K) != 4)
Y = np.array([0.55, -0.12, 0.2])
X = np.c_[RNG.exponential(size=K), RNG.normal(size=(K, 2))]
# With free mass nothing offsets the scores, so they must stop short of Neyman's pole at 1/2.
X[:, 0] -= ((X @ Y).min() + 0.35) / Y[0]
OTHER = RNG.normal(size=(K, 2))


@dataclass(frozen=True, eq=False)
class Planted:
    """The weights that the multipliers Y give, with the outcomes in `off` at their floor."""

    phi: Phi
    free: bool
    bounds: tuple | None
    off: np.ndarray | bool = False

    @property
    def q(self):
        return PRIOR if self.free else PRIOR / PRIOR.sum()

    @property
    def box(self):
        return divergences.box(self.phi, self.q, *(end * self.q for end in self.bounds or ()))

    def weights(self, zeta, y):
        return self.phi.weights(self.q, np.where(self.off, -np.inf, -zeta - X @ y), *self.box)

    @cached_property
    def zeta(self):
        def excess(zeta):  # The cap keeps it finite past a pole.
            return min(self.weights(zeta, Y).sum(), 2) - 1

        return 0.0 if self.free else brentq(excess, -20, 20, xtol=1e-16)

    @cached_property
    def w(self):
        return self.weights(self.zeta, Y)

    @property
    def b(self):
        return self.w @ X

    @property
    def mass(self):
        return self.q.sum()

    def moment(self, values):
        return mx.total(values) if self.free else mx.mean(values)

    @property
    def settings(self):
        mass = {"mass": "free"} if self.free else {}
        return {"divergence": self.phi.stated(), "ratio_bounds": self.bounds, **mass}

    def problem(self, **constraints):
        return mx.Problem(PRIOR, **self.settings).subject_to(**constraints)

    def hard(self):
        return self.problem(x=self.moment(X) == self.b)

    def mixed(self, move=(0, 0, 0, 0)):
        """The same answer from an equality, a bound that binds, a soft row and a slack bound."""
        b = np.r_[self.b, self.w @ OTHER[:, 0] + 0.1 * self.mass] + move
        return self.problem(
            equal=self.moment(X[:, 0]) == b[0],
            floor=self.moment(X[:, 1]) >= b[1],
            wish=(self.moment(X[:, 2]) == b[2] - self.mass * Y[2] / 5).soft(
                mx.Squared(self.mass), sigma=5
            ),
            slack=self.moment(OTHER[:, 0]) <= b[3],
        )

    @property
    def charge(self):
        """What the soft row of `mixed` costs."""
        return self.mass * Y[2] ** 2 / 10

    def error(self, w):
        return np.abs(w - self.w).sum() / self.mass

    def __str__(self):
        return f"{self.phi}-{'free' if self.free else 'fixed'}" + "-bounded" * bool(self.bounds)


CASES = [Planted(*settings) for settings in itertools.product(PHIS, [False, True], [None, BOUNDS])]
every_case = pytest.mark.parametrize("case", CASES, ids=str)


def is_unlimited(case):
    return np.isinf(case.box[0]).any()


@every_case
def test_the_planted_answer_solves_a_handwritten_model(case):
    live = PRIOR > 0
    w, q = cp.Variable(live.sum()), case.q[live] / case.mass
    low, high = (end[live] / case.mass for end in case.box)
    rows = X[live].T @ w == case.b / case.mass
    others = [] if case.free else [cp.sum(w) == 1]
    others += [w >= low] if np.isfinite(low).all() else []
    others += [w <= high] if np.isfinite(high).all() else []
    model = cp.Problem(cp.Minimize(case.phi.expression(w, q)), [rows, *others])
    model.solve(solver="CLARABEL")
    assert np.abs(w.value - case.w[live] / case.mass).sum() < 1e-3
    assert_allclose(rows.dual_value, Y, atol=2e-3)
    assert model.value * case.mass == pytest.approx(case.phi.total(case.w, case.q), rel=1e-5)
    # The cases are worth having only if they reach what sets them apart.
    if case.bounds or case.phi.edge == "reached":
        assert (case.w == case.box[0])[live].any()
    assert (case.w == case.box[1])[live].any() == bool(case.bounds)
    assert (case.w < 0).any() == is_unlimited(case)


@pytest.mark.parametrize("phi", PHIS, ids=str)
def test_the_five_methods_match_the_closed_forms(phi):
    divergence, s = phi.stated(), np.linspace(-3.05, 0.45, 15)
    t = phi.ratio(s)
    assert isinstance(divergence, mx.Divergence)
    assert (divergence.lower, divergence.upper) == (phi.lower, phi.upper)
    assert_allclose(divergence.ratio(s), t, atol=1e-14)
    assert_allclose(divergence.value(t), phi.value(t), atol=1e-14)
    assert_allclose(divergence.conjugate(s), s * t - phi.value(t), atol=1e-14)
    slopes = (phi.ratio(s + 1e-7) - phi.ratio(s - 1e-7)) / 2e-7
    assert_allclose(divergence.curvature(s), slopes, rtol=1e-6, atol=1e-8)
    w, q = cp.Variable(s.size), np.linspace(0.5, 2, s.size)
    w.value, expression = q * t, divergence.expression(w, q)
    assert expression.is_convex()
    assert expression.value == pytest.approx(q @ phi.value(t))


@pytest.mark.parametrize("solver", ["NEWTON", "CLARABEL"])
@every_case
def test_each_route_finds_the_planted_answer(case, solver):
    solution = case.mixed().solve(solver)
    assert (solution.status, solution.solver) == ("optimal", solver)
    assert case.error(solution.weights) < 1e-8
    assert not solution.weights[PRIOR == 0].any()
    assert_allclose(solution.y, [*Y, 0], atol=1e-7)
    assert solution.zeta == pytest.approx(case.zeta, abs=1e-7)
    assert_allclose(solution.prior, case.q)
    assert solution.moments["wish"] == pytest.approx(case.b[2], abs=1e-8 * case.mass)
    divergence = case.phi.total(case.w, case.q)
    entropy = np.nan if (case.w < 0).any() else kl_div(case.w, case.q).sum()
    figures = solution.divergence, solution.objective, solution.relative_entropy
    assert_allclose(figures, [divergence, divergence + case.charge, entropy], rtol=1e-6)


@every_case
def test_clarabel_comes_close_without_polish(case):
    solution = case.mixed().solve("CLARABEL", polish=False)
    assert solution.solver == "CLARABEL"
    assert case.error(solution.weights) < 1e-3
    assert_allclose(solution.y, [*Y, 0], atol=5e-3)


@every_case
def test_the_textbook_model_has_the_planted_optimum(case):
    model = case.mixed().to_cvxpy()
    model.problem.solve(solver="CLARABEL")
    # The solver's own figure: CVXPY's is inf if rounding leaves weight where the prior has none.
    value = model.problem.solution.opt_val
    assert value == pytest.approx(case.phi.total(case.w, case.q) + case.charge, rel=1e-4)
    assert case.error(model.w.value) < 2e-3
    assert case.error(model.extract().weights) < 1e-8


@every_case
def test_from_arrays_takes_the_same_settings(case):
    solution = mx.Problem.from_arrays(X.T, case.b, PRIOR, **case.settings).solve()
    assert case.error(solution.weights) < 1e-8


@every_case
def test_verify_accepts_the_answer_and_rejects_a_feasible_neighbour(case):
    problem, (low, high) = case.hard(), case.box
    assert problem.verify(case.w, Y).ok
    assert problem.verify(case.w).ok
    assert not problem.verify(case.w, 1.001 * Y).ok
    inside, rows, move = (low < case.w) & (case.w < high), np.c_[X, np.ones(K)], np.zeros(K)
    move[inside] = np.linalg.svd(rows[inside].T)[2][-1]
    for y in Y, None:
        certificate = problem.verify(case.w + 1e-6 * case.mass * move, y)
        assert certificate.feasibility <= certificate.tol
        assert not certificate.ok


@every_case
def test_verify_rejects_the_answer_of_another_divergence(case):
    # Its ratios lie in the domain of every divergence, so only their form is wrong.
    rival = replace(case, phi=Logit(0.4, 2))
    certificate = case.problem(x=case.moment(X) == rival.b).verify(rival.w)
    assert certificate.feasibility <= certificate.tol
    assert not certificate.ok


@pytest.mark.parametrize("solver", ["NEWTON", "CLARABEL"])
@every_case
def test_a_target_out_of_reach_comes_with_a_farkas_ray(case, solver):
    normal, mass = np.array([0.6, -0.8]), None if case.free else 1
    if is_unlimited(case):
        Z = np.c_[OTHER, OTHER @ normal]
        b = case.w @ Z + [0, 0, 0.05 * case.mass]
    else:
        Z = divergences.reflected(OTHER, normal)
        b = divergences.cheapest(Z @ normal, *case.box, mass) @ Z - 0.05 * case.mass * normal
    with pytest.raises(mx.InfeasibleError) as caught:
        case.problem(far=case.moment(Z) == b).solve(solver)
    assert caught.value.constraints == ("far",)
    ray = caught.value.ray / np.abs(caught.value.ray).max()
    # On an infinite box, rounding in the ray would make the program unbounded.
    ends = np.clip(np.transpose(case.box), -1e4 * case.mass, 1e4 * case.mass)
    total = {} if case.free else {"A_eq": np.ones((1, K)), "b_eq": [1]}
    assert linprog(Z @ ray, bounds=ends, **total).fun > ray @ b


@pytest.mark.parametrize("case", [case for case in CASES if not is_unlimited(case)], ids=str)
def test_a_target_on_the_edge_holds_some_weights_at_their_floor(case):
    off = np.arange(K) % 10 == 1
    case, face = replace(case, off=off), off * np.linspace(1, 2, K)
    problem = case.hard().subject_to(face=case.moment(face) == case.w @ face)
    edge = "reached" if case.bounds else case.phi.edge
    if edge == "infeasible":
        with pytest.raises(mx.InfeasibleError):
            problem.solve()
        return
    solution = problem.solve()
    assert case.error(solution.weights) < 1e-7
    assert solution.divergence == pytest.approx(case.phi.total(case.w, case.q), rel=1e-5)
    if edge == "boundary":
        assert (solution.status, solution.forced_by) == ("boundary", ("face",))
        assert_allclose(solution.weights[off], case.box[0][off], rtol=1e-12)


@every_case
def test_a_path_meets_the_optimality_conditions_and_agrees_with_cold_solves(case):
    def softened(sigma):
        return case.problem(x=(case.moment(X) == case.b).soft(mx.Norm(2), sigma=sigma))

    threshold = np.linalg.norm(Y)
    sigmas = threshold * np.array([0.05, 0.3, 0.6, 0.9, 1.5])
    path = softened(1).path(sigmas)
    for sigma, point in zip(sigmas, path, strict=True):
        w, miss = point.weights, point.weights @ X - case.b
        assert_allclose(w, case.weights(point.zeta, point.y), atol=1e-8 * case.mass)
        assert point.zeta == 0 if case.free else w.sum() == pytest.approx(1)
        y = sigma * miss / np.linalg.norm(miss) if sigma < threshold else Y
        assert_allclose(point.y, y, atol=1e-6)
        assert_allclose(w, softened(sigma).solve().weights, atol=1e-8 * case.mass)
    assert case.error(path[-1].weights) < 1e-8


@pytest.mark.parametrize(("p", "dual"), [(1, np.inf), (2, 2)])
@every_case
def test_the_exact_threshold_is_the_dual_norm_of_the_planted_multipliers(case, p, dual):
    problem = case.problem(x=(case.moment(X) == case.b).soft(mx.Norm(p), sigma=1))
    assert problem.exact_threshold() == pytest.approx(np.linalg.norm(Y, dual), rel=1e-6)


@every_case
def test_sensitivity_matches_finite_differences(case):
    def figures(move):
        solution = case.mixed(move).solve(tol=1e-11)
        moments = solution.weights @ np.c_[X, OTHER[:, 0]]
        return solution.weights, solution.y, moments, solution.objective

    step, slopes = 1e-5 * case.mass, case.mixed().solve().sensitivity()
    ahead, behind = ([figures(move) for move in sign * step * np.eye(4)] for sign in (1, -1))
    for i, name in enumerate(["weights", "y", "moments", "objective"]):
        changes = [one[i] - other[i] for one, other in zip(ahead, behind, strict=True)]
        expected = np.transpose(changes) / (2 * step)
        atol = 1e-4 * np.abs(expected).max()
        assert_allclose(getattr(slopes, name), expected, atol=atol, err_msg=name)


@every_case
def test_tilt_follows_the_closed_form(case):
    # Between two outcomes that have weight, the ratio is finite.
    new = 0.9 * X[PRIOR > 0] + 0.1 * X[PRIOR > 0][::-1]
    ratios = np.clip(case.phi.ratio(-case.zeta - new @ Y), *(case.bounds or (-np.inf, np.inf)))
    assert_allclose(case.hard().solve().tilt(new), ratios, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("sigma", [0.02, 0.1])
@every_case
def test_the_ratio_bound_holds_or_is_refused(case, sigma):
    # A far target along the widest pair of outcomes spreads the ratios as far as they go.
    apart = (X[PRIOR > 0, None] - X[PRIOR > 0]).reshape(-1, 3)
    widest = apart[np.linalg.norm(apart, axis=1).argmax()]
    for target in 1e3 * case.mass * np.array([widest, -widest]):
        wish = (case.moment(X) == target).soft(mx.Norm(2), sigma=sigma)
        solution = case.problem(x=wish).solve()
        ratios = solution.weights[PRIOR > 0] / case.q[PRIOR > 0]
        spread = ratios.max() / ratios.min() if ratios.min() > 0 else np.inf
        try:
            bound = solution.ratio_bound()
        except ValueError:
            bound = None
        if bound is None:
            assert case.phi != KL or case.free
        else:
            assert spread <= bound * (1 + 1e-8)


@every_case
def test_problems_and_solutions_survive_pickling(case):
    problem = pickle.loads(pickle.dumps(case.hard()))
    assert repr(problem) == repr(case.hard())
    solution = pickle.loads(pickle.dumps(problem.solve()))
    assert case.error(solution.weights) < 1e-8
    assert solution.divergence == pytest.approx(case.phi.total(case.w, case.q), rel=1e-6)
    assert_allclose(solution.tilt(X[:4]) * case.q[:4], case.w[:4], atol=1e-8 * case.mass)
    assert "Certified" in repr(solution)


def test_problems_that_differ_read_differently():
    # These two are KL and ChiSquared again, and may read as such.
    cases = [case for case in CASES if case.phi not in (Power(0), Power(1))]
    problems = [case.problem(x=case.moment(X) == 1) for case in cases]
    for show in repr, mx.Problem._repr_latex_:
        texts = set(map(show, problems))
        assert len(texts) == len(cases)
        assert not any(" at 0x" in text for text in texts)


def test_a_divergence_reads_as_the_call_that_makes_it():
    calls = ["KL()", "ChiSquared()", "ChiSquared(signed=True)", "Logit(0.3, 2.5)"]
    made = [mx.KL(), mx.ChiSquared(), mx.ChiSquared(signed=True), mx.Logit(0.3, 2.5)]
    calls += ["CressieRead(-0.5)", "OwnDivergence()"]
    made += [mx.CressieRead(-0.5), OwnDivergence()]
    assert list(map(repr, made)) == calls


@pytest.mark.parametrize("free", [False, True])
def test_signed_chi_square_is_the_regression_estimator_even_outside_the_hull(free):
    case = Planted(Signed(), free, None)
    b = 2 * case.mass * X.max(axis=0)
    Z, totals = (X, b) if free else (np.c_[X, np.ones(K)], np.r_[b, 1])
    greg = case.q * (1 + Z @ np.linalg.solve(Z.T * case.q @ Z, totals - case.q @ Z))
    solution = case.problem(x=case.moment(X) == b).solve()
    assert solution.status == "optimal"
    assert greg.min() < 0
    assert_allclose(solution.weights, greg, atol=1e-8 * case.mass)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize("phi", PHIS, ids=str)
def test_one_total_scales_the_outcomes_that_it_counts(phi, scale):
    q, counted = scale * PRIOR, np.arange(K) < 12
    problem = mx.Problem(q, divergence=phi.stated(), mass="free")
    assert_allclose(problem.prior, q)
    solution = problem.subject_to(n=mx.total(counted) == 1.7 * q[counted].sum()).solve()
    assert_allclose(solution.weights, np.where(counted, 1.7 * q, q), rtol=1e-8)


@pytest.mark.parametrize("growth", [1e-3, 1e3])
def test_the_default_prior_is_ones_when_the_mass_is_free(growth):
    problem = mx.Problem(mass="free").subject_to(n=mx.total([1, 1, 0]) == 2 * growth)
    solution = problem.solve()
    assert_allclose(solution.weights, [growth, growth, 1], rtol=1e-8)
    assert (solution.zeta, solution.y[0]) == (0, pytest.approx(-np.log(growth)))
    assert solution.relative_entropy == pytest.approx(2 * kl_div(growth, 1))


def test_a_log_prior_keeps_its_scale_when_the_mass_is_free():
    problem = mx.Problem(log_prior=np.log([2, 6, 5]), mass="free")
    solution = problem.subject_to(n=mx.total([1, 1, 0]) == 4).solve()
    assert_allclose(solution.weights, [1, 3, 5], rtol=1e-8)


def test_weight_bounds_are_on_the_unnormalised_weights():
    problem = mx.Problem([10, 20, 70], mass="free", weight_bounds=(25, 110))
    solution = problem.subject_to(n=mx.total([1, 1, 1]) == 175).solve()
    assert_allclose(solution.weights, [25, 40, 110], rtol=1e-8)


FIRST, SECOND = [1, 1, 0, 0], [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("constraint", "weights"),
    [
        (lambda: 2 * mx.total(FIRST) + 1 == 13, [3, 3, 1, 1]),
        (lambda: mx.total(FIRST) == 4 * mx.total(SECOND), [4**0.2] * 2 + [4**-0.8] * 2),
        (lambda: mx.total(FIRST).between(6, 8), [3, 3, 1, 1]),
        (lambda: mx.total(FIRST) <= 5, [1, 1, 1, 1]),
        (lambda: (mx.total(FIRST) == 8).within(mx.Norm(2), radius=2), [3, 3, 1, 1]),
        (lambda: (mx.total(FIRST) == 8).soft(mx.Norm(1), sigma=np.log(3)), [3, 3, 1, 1]),
    ],
    ids=["affine", "two totals", "between", "slack", "within", "soft"],
)
def test_totals_have_the_algebra_of_means(constraint, weights):
    solution = mx.Problem(mass="free").subject_to(constraint()).solve()
    assert_allclose(solution.weights, weights, rtol=1e-8)


def test_the_default_divergence_is_relative_entropy():
    default, named = (
        mx.Problem.from_arrays(X.T, X.mean(axis=0), PRIOR, **settings).solve()
        for settings in ({}, {"divergence": mx.KL()})
    )
    assert_array_equal(default.weights, named.weights)
    assert default.divergence == pytest.approx(default.relative_entropy)


@pytest.mark.parametrize(
    ("settings", "moment"),
    [({"mass": "free"}, "mean"), ({"mass": "free"}, "probability"), ({}, "total")],
)
def test_a_moment_that_does_not_suit_the_mass_is_refused_by_name(settings, moment):
    with pytest.raises((TypeError, ValueError), match="voters"):
        mx.Problem(**settings).subject_to(voters=getattr(mx, moment)(FIRST) == 0.5).solve()


@pytest.mark.parametrize("settings", [{}, {"mass": "free"}])
def test_a_mean_and_a_total_do_not_add_up(settings):
    with pytest.raises((TypeError, ValueError), match=r"total|mean"):
        mx.Problem(**settings).subject_to(mx.mean(FIRST) + mx.total(SECOND) == 1).solve()


@pytest.mark.parametrize("mass", ["loose", 2.0])
def test_an_unknown_kind_of_mass_is_refused(mass):
    with pytest.raises((TypeError, ValueError), match="free"):
        mx.Problem(mass=mass)


@pytest.mark.parametrize("limits", [(2, 3), (0.2, 0.8), (1, 2), (0, 1), (3, 0.5), (np.nan, 2)])
def test_the_limits_of_logit_must_surround_one(limits):
    with pytest.raises(ValueError, match="lower"):
        mx.Logit(*limits)


@pytest.mark.parametrize("power", [np.nan, np.inf])
def test_the_power_must_be_finite(power):
    with pytest.raises(ValueError, match="power"):
        mx.CressieRead(power)


@pytest.mark.parametrize("divergence", ["chi-square", mx.Norm(2)], ids=repr)
def test_only_a_divergence_is_taken_as_one(divergence):
    with pytest.raises(TypeError, match=r"[Dd]ivergence"):
        mx.Problem(divergence=divergence)


def test_bounds_that_miss_the_domain_are_refused():
    with pytest.raises(ValueError, match="bounds"):
        mx.Problem.from_arrays(
            FIRST, 7, divergence=mx.Logit(0.5, 2), mass="free", ratio_bounds=(3, 4)
        ).solve()


@pytest.mark.parametrize("method", ["value", "conjugate", "ratio", "curvature", "expression"])
def test_a_subclass_whose_methods_disagree_is_refused(method):
    def too_large(self, *arguments):
        return 1.05 * getattr(OwnDivergence, method)(self, *arguments)

    mistaken = type("Mistaken", (OwnDivergence,), {method: too_large})
    with pytest.raises(ValueError, match="Mistaken"):
        mx.Problem(PRIOR, divergence=mistaken())


def test_a_subclass_must_define_every_method():
    class Partial(mx.Divergence):
        value = OwnDivergence.value

    with pytest.raises(TypeError, match="ratio"):
        mx.Problem(PRIOR, divergence=Partial())


@pytest.mark.parametrize(("power", "threshold"), [(1, 4), (2, 8), (-0.5, np.inf)])
def test_the_threshold_on_the_edge_is_finite_if_the_ratio_reaches_zero(power, threshold):
    # The last ratio is 4 and the one before it 0, so sigma is phi'(4) - phi'(0) = 4**p / p.
    edge = (mx.mean(np.arange(4)) == 3).soft(mx.Norm(1))
    problem = mx.Problem(divergence=mx.CressieRead(power)).subject_to(t=edge)
    assert problem.exact_threshold() == pytest.approx(threshold)


@pytest.mark.parametrize("mass", [1e-8, 1e12])
def test_a_function_of_w_holds_at_any_mass(mass):
    problem = mx.Problem(np.full(3, mass), mass="free").subject_to(f=lambda w: w[2] >= 2 * mass)
    assert problem.solve().weights / mass == pytest.approx([1, 1, 2], rel=1e-4)


def test_a_logit_ratio_at_its_limit_does_not_round_past_it():
    # In floats, 0.6 + (1.7 - 0.6) is above 1.7. The last ratio is at that limit to all digits,
    # which leaves the other two to the total and the mean.
    x = np.array([0, 1, 100])
    problem = mx.Problem(divergence=mx.Logit(0.6, 1.7))
    weights = problem.subject_to(x=mx.mean(x) == (0.68 + 170) / 3).solve().weights
    assert_allclose(3 * weights, [0.62, 0.68, 1.7], rtol=1e-7)
