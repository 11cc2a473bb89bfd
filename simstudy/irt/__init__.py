"""Item response theory: items, score distributions, simulated responses and abilities.

Calibration, model fit and DIF are in the submodules `calibration`, `fit` and `dif`.
"""

from simstudy.irt.abilities import (
    Abilities,
    ability_at_score,
    estimate_abilities,
    information,
    summed_score_eap,
)
from simstudy.irt.items import MISSING, MODELS, Items
from simstudy.irt.quadrature import normal_quadrature
from simstudy.irt.recursion import convolve_items, score_distribution
from simstudy.irt.shape import Shape
from simstudy.irt.simulation import simulate_responses, simulate_scores

__all__ = [
    "MISSING",
    "MODELS",
    "Abilities",
    "Items",
    "Shape",
    "ability_at_score",
    "convolve_items",
    "estimate_abilities",
    "information",
    "normal_quadrature",
    "score_distribution",
    "simulate_responses",
    "simulate_scores",
    "summed_score_eap",
]
