"""What should make a reader doubt a consistency analysis. These stand above its results."""

import numpy as np
import pandas as pd

from simstudy.applied.calibration.report import fit_warnings
from simstudy.applied.calibration.tables import where
from simstudy.applied.consistency.model import ConsistencyModel
from simstudy.applied.consistency.observed import whose
from simstudy.irt.dependence import local_dependence
from simstudy.report.numbers import percent

_FEWEST_FOR_A_RATE = 50


def model_warnings(
    model: ConsistencyModel, fit: pd.DataFrame | None, marginal: pd.DataFrame
) -> list[str]:
    """The warnings that the model gives ground for, the gravest first."""
    warnings = [model.dif.weak_link] if model.dif else []
    if fit is not None:
        warnings += [
            _testlet_warning(model, marginal),
            *fit_warnings(fit[fit["model"] != "configural"]),
        ]
    if len({group.items.names for group in model.groups.values()}) > 1:
        warnings.append(
            "The groups took different items. Each group's summed score is over its own items, so "
            "the cut does not mean the same for all. To compare like with like, use --items."
        )
    return [warning for warning in warnings if warning]


def _testlet_warning(model: ConsistencyModel, marginal: pd.DataFrame) -> str:
    dependence = local_dependence(model.calibrations[model.best])
    if not dependence.matters:
        return ""
    row = where(marginal, dif=model.best, estimator="analytic", weighting="population").iloc[0]
    # Results change in proportion to the standard error of measurement.
    lower = max(1 - (1 - row["consistency"]) * dependence.error_ratio**0.5, 0)
    among = f" in group {row['group']}" if len(model.groups) > 1 else ""
    return (
        f"{dependence.warning} Consistency{among} is then nearer {percent(lower)} than the "
        f"{percent(row['consistency'])} below. If what they share lasts, it is a little higher "
        "instead. Only a retest can tell: see --retest."
    )


def rate_warnings(observed: pd.DataFrame) -> list[str]:
    """Where the model's positive rate is further from the observed one than chance explains."""
    model, n = observed["model_positive_rate"], observed["n"]
    gap, se = (observed["positive_rate"] - model).abs(), np.sqrt(model * (1 - model) / n)
    # The interval allows for people whose class is not known.
    excluded = ~model.between(observed["positive_rate_low"], observed["positive_rate_high"])
    doubtful = (n >= _FEWEST_FOR_A_RATE) & excluded & (gap > 3 * se) & (gap > 0.02)
    return [
        f"The model has {percent(row.model_positive_rate)} of people"
        f"{whose(row.group)} at or above the cut, but "
        f"{percent(row.positive_rate)} are. Its distribution of the trait does not describe these "
        "people, so its consistency may not either. Calibrate on them, with --latent flexible."
        for row in observed[doubtful].itertuples()
    ]
