"""Conditional subscore reporting (Feinberg & von Davier, 2020).

The numerics behind the bundled study and `simstudy subscores`. A `Sitting` holds who scored what,
a rule says what each subscore should be, and `compare` gives the tails that decide the flags.
"""

from simstudy.subscores.correlations import shifted_correlations, square_root
from simstudy.subscores.example import worked_example
from simstudy.subscores.flags import (
    FLAGS,
    Comparison,
    compare,
    compare_rules,
    flags_from,
    percentages,
)
from simstudy.subscores.patterns import PersonFit, person_fit
from simstudy.subscores.prior import Prior, fit_prior
from simstudy.subscores.rules import Rule, exact_rule, point_rule, posterior_rule
from simstudy.subscores.sitting import Sitting

__all__ = [
    "FLAGS",
    "Comparison",
    "PersonFit",
    "Prior",
    "Rule",
    "Sitting",
    "compare",
    "compare_rules",
    "exact_rule",
    "fit_prior",
    "flags_from",
    "percentages",
    "person_fit",
    "point_rule",
    "posterior_rule",
    "shifted_correlations",
    "square_root",
    "worked_example",
]
