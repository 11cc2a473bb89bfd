"""Item response theory: items, score distributions, simulated responses and abilities.

Calibration, model fit and DIF are in the submodules `calibration`, `fit` and `dif`.
"""

from simstudy.irt.items import MISSING, MODELS, Items
from simstudy.irt.recursion import convolve_items, score_distribution
from simstudy.irt.simulation import simulate_responses, simulate_scores

__all__ = [
    "MISSING",
    "MODELS",
    "Items",
    "convolve_items",
    "score_distribution",
    "simulate_responses",
    "simulate_scores",
]
