"""Seeded simulations: a 95% interval after raking holds the population's figure that often."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import maxent_cvx as mx

DRAWS = 300
# Three binomial standard errors on each side of 95%.
NOMINAL = pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / DRAWS))


class Villages:
    """A population of villages of 40 people, with an outcome that varies by village and person."""

    def __init__(self, count, village_sd):
        self.rng = rng = np.random.default_rng(10)
        self.count, village = count, np.repeat(np.arange(count), 40)
        old, x = rng.integers(2, size=len(village)), rng.normal(size=len(village))
        y = 3 * old + x + rng.normal(0, village_sd, count)[village] + rng.normal(size=len(village))
        self.columns = {"village": village, "old": old, "x": x, "y": y}
        self.margins, self.y = {"old": pd.Series(old).value_counts()}, y

    def draw(self, villages, people):
        """``people`` is the number drawn in a village: one figure, or one for every village."""
        chosen = self.rng.choice(self.count, villages, replace=False)
        takes = np.broadcast_to(people, self.count)[chosen]
        picks = [40 * v + self.rng.permutation(40)[:m] for v, m in zip(chosen, takes, strict=True)]
        rows = np.concatenate(picks)
        weights = np.repeat(self.count / villages * 40 / takes, takes)
        return {name: column[rows] for name, column in self.columns.items()} | {"pw": weights}

    def raked(self, villages, people):
        sample = self.draw(villages, people)
        return sample, mx.rake(sample, self.margins, base_weights="pw")


def coverage(interval, truth, draws=DRAWS):
    low, high = np.array([interval() for _ in range(draws)]).T
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("villages", [26, 30])
def test_two_stages_when_most_or_all_clusters_are_taken(villages):
    world = Villages(30, village_sd=0.3)

    def interval():
        return world.raked(villages, 5)[1].mean("y", cluster="village", fpc=[30, 40]).interval()

    assert coverage(interval, world.y.mean()) == NOMINAL


def test_whole_clusters_are_never_mistaken_for_a_missing_stage():
    world = Villages(40, village_sd=1)

    def interval():
        fit = mx.rake(world.draw(20, 40), world.margins)
        return fit.mean("y", cluster="village", fpc=40).interval()

    assert coverage(interval, world.y.mean()) == NOMINAL


def test_a_jackknife_of_factors_on_unequal_base_weights():
    world, villages, draws = Villages(400, village_sd=0.3), 10, 150
    people = np.where(np.arange(400) % 2, 4, 40)

    def interval():
        sample, fit = world.raked(villages, people)
        kept = sample["village"][:, None] != np.unique(sample["village"])
        replicates = fit.replicate_weights(kept * villages / (villages - 1), factors=True)
        se = np.sqrt((villages - 1) * np.var(sample["y"] @ replicates / len(world.y)))
        return stats.t.interval(0.95, villages - 1, fit.mean("y").value, se)

    assert coverage(interval, world.y.mean(), draws) == pytest.approx(0.95, abs=0.045)


def test_an_earlier_fit_counts_in_the_variance():
    """The first raking removes most of the variance. Without it, every interval would cover."""
    world = Villages(1000, village_sd=0)
    means = {"x": world.columns["x"].mean()}

    def interval():
        sample, first = world.raked(100, 2)
        return mx.rake(sample, means=means, base_weights=first).mean("y").interval()

    assert coverage(interval, world.y.mean()) == NOMINAL


def test_a_subgroup_in_a_few_clusters():
    """With the whole sample's degrees of freedom, these intervals would cover about 82%."""
    world = Villages(2000, village_sd=3)
    truth = world.y[world.columns["village"] % 10 == 0].mean()

    def interval():
        sample, fit = world.raked(40, 3)
        inside = sample["village"] % 10 == 0
        if len(set(sample["village"][inside])) < 2:
            return interval()
        return fit.mean("y", cluster="village", where=inside).interval()

    assert coverage(interval, truth) == NOMINAL


@pytest.mark.parametrize("relaxed", [{"within": {"old": 2000}}, {"soft": {"old": 0.4}}])
def test_a_relaxed_target_that_a_biased_sample_misses(relaxed):
    """The weighted mean keeps much of the bias, so an interval around it alone seldom covers."""
    world = Villages(1000, village_sd=0)

    def interval():
        sample = world.draw(200, 4)
        answered = (sample["old"] == 1) | (world.rng.random(800) < 0.4)
        sample = {name: column[answered] for name, column in sample.items()}
        return mx.rake(sample, world.margins, **relaxed).mean("y").interval()

    assert coverage(interval, world.y.mean(), 100) >= 0.95
