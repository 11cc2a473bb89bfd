"""Classification consistency of a screener (Gonzalez, Georgeson, Pelham & Fouladi, 2021)."""

from simstudy.consistency.estimators import (
    analytic_classes,
    checked_cuts,
    rule_classes,
    simulated_classes,
)
from simstudy.consistency.indices import conditional_consistency, marginal_indices
from simstudy.consistency.intervals import probability_interval
from simstudy.consistency.population import Population, density_weights

__all__ = [
    "Population",
    "analytic_classes",
    "checked_cuts",
    "conditional_consistency",
    "density_weights",
    "marginal_indices",
    "probability_interval",
    "rule_classes",
    "simulated_classes",
]
