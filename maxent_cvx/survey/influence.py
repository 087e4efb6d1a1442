"""Each row's first-order contribution to the error of a calibrated total.

Calibration removes the part of a variable that the targets predict, so what varies between
samples is the weighted residual from a regression on them.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsmr

from .._base.inputs import Array, Mask
from .blocks import Stated
from .calibration import Calibration
from .targets import quotient

# A block's active levels, and the square root of its ridge penalty.
_Regressors = tuple[Mask, sparse.sparray]

# Heuristic: a variance found by subtraction is rounding error below this share of the mean square.
_VARIANCE_FLOOR = 1e-14
# Heuristic: far more digits than a standard error needs, and still within LSMR's reach.
_LSMR_TOL = 1e-10
# Heuristic: a hundred times the solver's default tolerance, to tell zero or a cap from near it.
_ACTIVE_TOL = 1e-7


def influence(calibration: Calibration, values: Array) -> tuple[Array, float]:
    """Terms whose sum has the sampling variance of ``weights @ values``, and a shift.

    The shift is how far that total would move if every relaxed target were met exactly.
    """
    plan, weights = calibration.plan, calibration.weights
    base = np.where(weights > 0, calibration.base, 0.0)
    base /= base.sum()
    # The intercept stands for the constraint on the weights' sum, so a free sum has none.
    free = plan.population.free
    masses, mean = plan.cells.sums(base), 0.0 if free else base @ values
    sums = plan.cells.sums(base * (values - mean))
    regressors = [_regressors(calibration, block) for block in calibration.blocks]
    coefficients = _regression(calibration, masses, sums, regressors)
    fitted = _scores(calibration, coefficients)
    intercept = 0.0 if free else mean - masses @ fitted
    terms = weights * (values - intercept - fitted[plan.cells.of_row])
    if not free and (plan.population.total is None or plan.population.shares is None):
        terms += _from_estimated_sizes(calibration, coefficients, intercept)
    shift = _shift_to_targets(calibration, masses, sums)
    if (earlier := calibration.earlier) is None:
        return terms, shift
    # By the chain rule, the estimate varies like a total under the earlier weights.
    terms, earlier_shift = influence(earlier, quotient(terms, earlier.weights))
    return terms, shift + earlier_shift


def _shift_to_targets(calibration: Calibration, masses: Array, sums: Array) -> float:
    """The regression estimator's correction: each target's miss, times its slope."""
    blocks = calibration.blocks
    if all(block.target.exact for block in blocks):
        return 0.0
    counts = [len(block.totals) for block in blocks]
    all_active = [(np.ones(m, dtype=bool), sparse.csr_array((m, m))) for m in counts]
    reached = calibration.plan.cells.sums(calibration.weights)
    return sum(
        float(slopes @ (block.totals - block.shift - block.centred.sums(reached)))
        for block, slopes in zip(
            blocks, _regression(calibration, masses, sums, all_active), strict=True
        )
    )


def _scores(calibration: Calibration, coefficients: list[Array]) -> Array:
    pairs = zip(calibration.blocks, coefficients, strict=True)
    return sum((b.centred.scores(part) for b, part in pairs), np.zeros(len(calibration.cell_base)))


def _regression(
    calibration: Calibration, masses: Array, sums: Array, regressors: list[_Regressors]
) -> list[Array]:
    """Weighted least squares over the cells, without forming the matrix of indicators."""
    targets, root = [block.centred for block in calibration.blocks], np.sqrt(masses)
    active, ridges = zip(*regressors, strict=True)
    ridge = sparse.block_diag(ridges, format="csr")
    ends = np.cumsum([len(target.levels) for target in targets])[:-1]

    # Centring the columns takes out the intercept, if there is one.
    centring = masses * (not calibration.plan.population.free)
    means = np.concatenate([target.sums(centring) for target in targets])
    squares = np.concatenate(
        [t.sums(masses if t.values is None else masses * t.values) for t in targets]
    )
    # Columns of equal length let the iteration converge in about as many steps as there are.
    lengths = np.sqrt(
        np.maximum(squares - means**2, _VARIANCE_FLOOR * squares) + ridge.power(2).sum(axis=0).flat
    )
    scale = np.divide(np.concatenate(active), lengths, out=np.zeros(len(means)), where=lengths > 0)

    def forward(x: Array) -> Array:
        scores = _scores(calibration, np.split(x * scale, ends))
        return np.concatenate([root * (scores - centring @ scores), ridge @ (x * scale)])

    def backward(r: Array) -> Array:
        weighted = root * r[: len(root)]
        weighted -= centring * weighted.sum()
        crossed = np.concatenate([target.sums(weighted) for target in targets])
        return np.asarray(scale * (crossed + ridge.T @ r[len(root) :]))

    wanted = np.zeros(len(root) + len(scale))
    np.divide(sums, root, out=wanted[: len(root)], where=root > 0)
    operator = LinearOperator((len(wanted), len(scale)), forward, backward, dtype=np.float64)
    # Exact arithmetic needs one step for each column. The rest allows for rounding.
    steps = 20 * len(scale) + 100
    x = lsmr(operator, wanted, atol=_LSMR_TOL, btol=_LSMR_TOL, conlim=0, maxiter=steps)[0]
    return np.split(x * scale, ends)


def _regressors(calibration: Calibration, block: Stated) -> _Regressors:
    """The active levels, which enter the regression, and the root of any ridge penalty on them."""
    target, solution = block.target, calibration.solution
    m, y = len(target.levels), np.atleast_1d(solution.multipliers[target.name])
    none = sparse.csr_array((m, m))
    if target.soft is None:
        return (y != 0) | target.exact, none
    # The problem's own distortion has any labelled variances in the order of the levels.
    distortion = calibration.problem.constraints[target.name].distortion
    conjugate = distortion.conjugate(m)
    if conjugate is None or conjugate.quadratic is None:
        return np.abs(np.atleast_1d(solution.residuals[target.name])) <= _ACTIVE_TOL, none
    sigma = target.soft[1]
    quadratic = conjugate.quadratic / sigma / block.scale**2
    ridge = (
        sparse.diags_array(quadratic**0.5)
        if quadratic.ndim == 1
        else np.linalg.cholesky(quadratic).T
    )
    cap = np.inf if conjugate.cap is None else sigma * conjugate.cap
    return np.abs(y) < cap * (1 - _ACTIVE_TOL), sparse.csr_array(ridge)


def _from_estimated_sizes(
    calibration: Calibration, coefficients: list[Array], intercept: float
) -> Array:
    """Shares and means scale with sizes that the base weights gave, which vary by sample too."""
    plan, sizes = calibration.plan, calibration.sizes
    slopes = np.full(len(sizes), intercept, dtype=np.float64)
    for block, part in zip(calibration.blocks, coefficients, strict=True):
        scaling = block.totals * (block.target.whole is not None) - block.shift
        if block.target.group is None:
            slopes += part @ scaling / sizes.sum()
        else:
            slopes += quotient(np.bincount(block.target.group, part * scaling, len(sizes)), sizes)
    average = slopes @ sizes / sizes.sum()
    if plan.population.shares is not None:
        slopes[:] = average
    if plan.population.total is not None:
        slopes -= average
    growth = sizes.sum() / calibration.cell_base.sum()
    return growth * calibration.base * slopes[plan.group_of_cell][plan.cells.of_row]
