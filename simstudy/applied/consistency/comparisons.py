"""What a reader can hold the main estimate against: other estimators, and the model's fit."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simstudy.applied.calibration.item_fit import ItemChecks
from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.calibration.tables import fit_frame
from simstudy.applied.consistency.model import ACCOUNTED, IGNORED, ConsistencyModel
from simstudy.applied.consistency.observed import FEWEST_COMPLETE, whose
from simstudy.arrays import FloatArray
from simstudy.consistency import livingston_lewis, nonparametric
from simstudy.consistency.indices import Indices
from simstudy.consistency.observed import are_typical
from simstudy.errors import InputError
from simstudy.irt.calibration import ConvergenceError

ESTIMATORS = {
    "analytic": "Analytic",
    "simulation": "Simulation",
    "rule": "Your rule",
    "rudner": "Rudner",
    "livingston_lewis": "Livingston-Lewis",
    "nonparametric": "Nonparametric",
}
_MOST_CONFIGURAL_PARAMETERS = 2000  # C2's matrix grows with their square

_Job = tuple[tuple[str, str, str, str], Callable[[], Indices]]
"""A row's group, treatment of DIF, estimator and weighting, and the way to its indices."""


def other_estimators(
    model: ConsistencyModel, cuts: FloatArray, sample: Respondents | None, eap: FloatArray | None
) -> tuple[list[dict[str, Any]], list[str]]:
    """Rows for the table of marginal indices, and a note on those that the data cannot give."""
    jobs: list[_Job] = [
        ((name, dif, "rudner", "population"), partial(groups[name].rudner_indices, cuts))
        for name in model.groups
        for dif, groups in model.populations.items()
    ]
    if sample is not None and eap is not None:
        for name in model.groups:
            jobs += _on_the_sample(model, name, cuts, sample, eap)
    rows, left_out = [], defaultdict(list)
    for (name, dif, estimator, weighting), compute in jobs:
        labels = {"group": name, "dif": dif, "estimator": estimator, "weighting": weighting}
        try:
            rows.append(labels | compute()._asdict())
        except InputError as reason:
            left_out[name, str(reason)].append(ESTIMATORS[estimator])
    notes = [
        f"There is no {' or '.join(dict.fromkeys(names))} estimate{whose(group)}. {reason}"
        for (group, reason), names in left_out.items()
    ]
    return rows, notes


def _on_the_sample(
    model: ConsistencyModel, name: str, cuts: FloatArray, sample: Respondents, eap: FloatArray
) -> Iterator[_Job]:
    items, members = model.groups[name].items, sample.labels == name
    answers = sample.answers(name, items)
    took = ~np.isnan(answers).all(axis=1)
    if not took.any():
        return
    answers, theta, counts = answers[took], eap[members][took], sample.counts[members][took]
    # As in the paper, both treatments of DIF get the same abilities.
    for dif, groups in model.populations.items():
        over_sample = partial(groups[name].sample_indices, cuts, theta, counts)
        yield (name, dif, "analytic", "sample"), over_sample

    def complete() -> FloatArray:
        is_complete = ~np.isnan(answers).any(axis=1)
        if counts @ is_complete < FEWEST_COMPLETE:
            raise InputError(f"Under {FEWEST_COMPLETE} people answered every item.")
        if not are_typical(theta, is_complete, counts):
            raise InputError("The people who answered every item are unlike the rest.")
        return answers

    ends = np.sum([model.scales[item][[0, -1]] for item in items.names], axis=0)
    yield (
        (name, model.best, "livingston_lewis", "sample"),
        lambda: livingston_lewis(complete(), cuts, (ends[0], ends[1]), counts),
    )
    yield (
        (name, model.best, "nonparametric", "sample"),
        lambda: nonparametric(complete(), cuts, counts),
    )


def models_frame(model: ConsistencyModel) -> tuple[pd.DataFrame | None, list[str]]:
    """The fit of each model, with the one in use last; and notes."""
    fits = model.calibrations
    if not fits:
        return None, ["With no calibration here, there are no intervals."]
    if len(fits) == 1:
        return fit_frame({"fitted": fits[IGNORED]})
    frame, notes = fit_frame({"invariant": fits[IGNORED], "partial": fits[ACCOUNTED]})
    if len(model.groups) * fits[IGNORED].n_parameters > _MOST_CONFIGURAL_PARAMETERS:
        return frame, [*notes, "There are too many groups and items for a configural model."]
    try:
        configural, _ = fit_frame({"configural": fits[ACCOUNTED].configural()})
    except ConvergenceError:
        return frame, [*notes, "The configural model did not converge, and is left out."]
    return pd.concat([configural, frame], ignore_index=True), notes


def item_checks(model: ConsistencyModel, sample: Respondents | None) -> ItemChecks | None:
    if model.calibration is not None:
        return ItemChecks.of_calibration(model.calibration)
    return None if sample is None else ItemChecks.of_bank(sample, model.groups)
