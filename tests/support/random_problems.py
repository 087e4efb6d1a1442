"""Seeded problems that mix every divergence, sense and distortion."""

import cvxpy as cp
import numpy as np

import maxent_cvx as mx


def top_two(r):
    return cp.sum_largest(cp.abs(r), min(2, r.size))


def random_distortion(rng, m):
    root = rng.normal(size=(m, m))
    choices = [
        mx.Norm(1),
        mx.Norm(2),
        mx.Norm(np.inf),
        mx.Norm(1.5, rng.uniform(0.5, 2, m)),
        mx.Norm(3),
        mx.Squared(),
        mx.Squared(root @ root.T + np.eye(m)),
        mx.Huber(0.2),
        mx.Custom(top_two),
    ]
    return choices[rng.integers(len(choices))]


def random_constraint(rng, k):
    m = int(rng.integers(1, 4))
    values = [rng.normal, rng.exponential, lambda size: rng.random(size) < 0.3][rng.integers(3)]
    X = values(size=(k, m))
    moment = mx.mean(X)
    b = rng.dirichlet(np.ones(k)) @ X + rng.choice([0, 0.1, 1]) * rng.normal(size=m)
    rows = [moment == b, moment <= b, moment >= b, moment.between(b, b + 0.2)][rng.integers(4)]
    distortion = random_distortion(rng, m)
    sigma, radius = rng.choice([1e-3, 0.3, 3, 100, 1e5]), rng.choice([0.01, 0.1, 1])
    soft = rows.soft(distortion, sigma)
    return [rows, soft, soft, rows.within(distortion, radius)][rng.integers(4)]


def random_problem(seed):
    rng = np.random.default_rng(seed)
    k = int(rng.choice([3, 8, 40]))
    q = rng.dirichlet(np.ones(k))
    q[0] *= rng.random() > 0.3
    starts = [
        mx.Problem(q),
        mx.Problem(),
        mx.Problem(q, ratio_bounds=(0.2, 4)),
        mx.ReverseProblem(q),
    ]
    problem = starts[rng.integers(4)]
    return problem.subject_to(*(random_constraint(rng, k) for _ in range(rng.integers(1, 4))))
