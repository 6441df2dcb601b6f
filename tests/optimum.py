"""Small grouping problems and their exact optimum, for the tests and the benchmark."""

import itertools

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from owca_plugin.grouping.vq_faces import attraction


def noisy_weights(seed, tracks=12):
    """Three or four people, with so much noise that about a quarter of the signs are wrong."""
    chance = np.random.default_rng(seed)
    people = chance.integers(3 + seed % 2, size=tracks)
    noise = np.triu(chance.normal(0, 0.45, (tracks, tracks)), 1)
    proximities = np.where(people[:, None] == people, 0.7, 1.3) + noise + noise.T
    weights = attraction(proximities.clip(0), sigma=1.0)
    np.fill_diagonal(weights, 0)
    return weights


def least_cost(weights):
    """Eq. 6 as an integer program: a variable for each pair, kept transitive."""
    tracks = range(len(weights))
    pairs = {pair: n for n, pair in enumerate(itertools.combinations(tracks, 2))}
    rows = []
    for triple in itertools.combinations(tracks, 3):
        sides = [pairs[pair] for pair in itertools.combinations(triple, 2)]
        for implied in sides:
            rows.append(np.zeros(len(pairs)))
            rows[-1][sides] = 1
            rows[-1][implied] = -1
    gains = np.array([weights[pair] for pair in pairs])
    best = milp(
        -4 * gains,
        constraints=LinearConstraint(rows, ub=1),
        integrality=1,
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 0},
    )
    return weights.sum() + best.fun
