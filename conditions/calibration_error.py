"""How far do consistency estimates stray when the item parameters are themselves estimated?

Run it with `simstudy run conditions/calibration_error.toml`.
"""

import numpy as np

import simstudy
from simstudy import measures
from simstudy.consistency import Population
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import calibrate

study = simstudy.Study("calibration_error")


@study.step
def items(n_items, loadings, thresholds):
    return Items.from_loadings(np.linspace(*loadings, n_items), thresholds)


@study.step
def cut(items, cut_theta):
    return np.ceil(items.expected_score(cut_theta))


@study.step
def true_consistency(items, cut):
    return Population(items).indices(cut).consistency


@study.step
def responses(rng, items, n_persons):
    return simulate_responses(rng, items, rng.normal(size=n_persons))


@study.method
def calibrated(responses, cut):
    estimated = calibrate(responses, "grm").items
    return {"estimate": Population(estimated).indices(cut).consistency}


study.measure("bias", measures.bias(truth="true_consistency"))
study.measure("rmse", measures.rmse(truth="true_consistency"))
