"""Classification consistency of a screener (Gonzalez, Georgeson, Pelham & Fouladi, 2021)."""

from simstudy.consistency.agreement import (
    TwoTraits,
    agreement_indices,
    trait_correlation,
)
from simstudy.consistency.classical import livingston_lewis, nonparametric
from simstudy.consistency.diagnosis import area_under_curve, diagnostic_indices
from simstudy.consistency.estimators import (
    analytic_classes,
    checked_cuts,
    rudner_classes,
    rule_classes,
    simulated_classes,
)
from simstudy.consistency.indices import conditional_consistency, marginal_indices
from simstudy.consistency.intervals import probability_interval
from simstudy.consistency.population import Population, density_weights

__all__ = [
    "Population",
    "TwoTraits",
    "agreement_indices",
    "analytic_classes",
    "area_under_curve",
    "checked_cuts",
    "conditional_consistency",
    "density_weights",
    "diagnostic_indices",
    "livingston_lewis",
    "marginal_indices",
    "nonparametric",
    "probability_interval",
    "rudner_classes",
    "rule_classes",
    "simulated_classes",
    "trait_correlation",
]
