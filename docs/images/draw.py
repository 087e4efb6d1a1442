"""Draw the images of the README and the plots page: ``python docs/images/draw.py``."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from causaldata import cps_mixtape, nsw_mixtape
from pandas import concat

import maxent_cvx as mx
from maxent_cvx import plots

PIPS = np.arange(1, 7)


def overview(axes):
    die = mx.Problem().subject_to(pips=mx.mean(PIPS) == 4.5).solve()
    plots.prior_and_solution(die, ax=axes[0]).set_title("A die that averages 4.5")
    plots.exponential_form(die, ax=axes[1]).set_title("Its exponential form")
    plots.dual_function(die, ax=axes[2]).set_title("No duality gap")


def geometry(axes):
    points = np.random.default_rng(0).normal(size=(200, 2))
    soft = mx.Problem().subject_to(x=(mx.mean(points) == [0.9, 0.5]).soft(mx.Norm(2), sigma=0.6))
    impossible = mx.Problem().subject_to(pips=mx.mean(PIPS) == 4.5, squares=mx.mean(PIPS**2) == 17)
    plots.dual_function(soft, ax=axes[0]).set_title("dual_function")
    plots.moment_hull(impossible, ax=axes[1]).set_title("moment_hull")


def paths(axes):
    wish = (mx.mean(PIPS) == 4.5).soft(mx.Norm(1))
    path = mx.Problem().subject_to(pips=wish).path(np.geomspace(0.02, 2, 30))
    plots.sigma_path(path, ax=axes[0]).set_title("sigma_path")
    plots.trade_off(path, ax=axes[1]).set_title("trade_off")


def fits(axes):
    trial = nsw_mixtape.load_pandas().data
    people = concat([trial[trial.treat == 1], cps_mixtape.load_pandas().data])
    covariates = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]
    fit = mx.entropy_balance(people, "treat", covariates)
    plots.balance(fit, ax=axes[0]).set_title("balance")
    plots.weight_histogram(fit, ax=axes[1]).set_title("weight_histogram")
    moments = mx.mean(lambda x: x) == 3, mx.mean(np.log) == 0.9
    gamma = mx.ContinuousProblem((0, np.inf)).subject_to(*moments).solve()
    plots.density(gamma, ax=axes[2]).set_title("density")


if __name__ == "__main__":
    for draw, panels in ((overview, 3), (geometry, 2), (paths, 2), (fits, 3)):
        figure, axes = plt.subplots(
            1, panels, figsize=(3 + 2.5 * panels, 3.1), layout="constrained"
        )
        draw(axes)
        figure.savefig(Path(__file__).with_name(f"{draw.__name__}.png"), dpi=90)
