"""How many draws at each ability does the simulation estimator of consistency need?

Gonzalez, Georgeson, Pelham & Fouladi (2021) ask for an empirical SD of about .025.
"""

import numpy as np

import simstudy
from simstudy import measures
from simstudy.consistency import analytic_classes, conditional_consistency, simulated_classes
from simstudy.irt import Items

study = simstudy.Study("draws", batch_size=500)
THETA = np.linspace(-2, 2, 41)


@study.step
def items(n_items, thresholds):
    return Items.from_loadings(np.linspace(0.3, 0.7, n_items), thresholds)


@study.step
def hardest(items, cut):
    """The ability at which conditional consistency varies most, by the delta method."""
    positive = analytic_classes(items, THETA, cut)[:, -1]
    return THETA[[np.argmax((2 * positive - 1) ** 2 * positive * (1 - positive))]]


@study.method
def simulation(rng, batch_size, items, hardest, cut, n_draws):
    classes = simulated_classes(rng, items, hardest, cut, n_draws, batch_size)
    return {"consistency": conditional_consistency(classes)[:, 0]}


study.measure("empirical_sd", measures.empirical_sd("consistency"))
