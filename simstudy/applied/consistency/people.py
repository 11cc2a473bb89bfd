"""Each person's class, and whether to screen them again."""

import numpy as np
import pandas as pd

from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.calibration.tables import Populations, Scales, scores_frame
from simstudy.arrays import FloatArray
from simstudy.consistency.decisions import certain_class, consistency_by_score, same_class_given
from simstudy.irt.categories import nearest_known


def certain_classes(
    sample: Respondents, groups: Populations, scales: Scales, cuts: FloatArray
) -> FloatArray:
    """Each person's class, or NaN where their blanks could change it."""
    classes = np.full(len(sample.labels), np.nan)
    for name, group in groups.items():
        ends = np.array([scales[item][[0, -1]] for item in group.items.names])
        classes[sample.labels == name] = certain_class(
            sample.answers(name, group.items), ends, cuts
        )
    return classes


def people_frame(
    sample: Respondents, groups: Populations, scales: Scales, cuts: FloatArray, level: float
) -> pd.DataFrame:
    """The table of scores, with a class for everyone whose blanks could not change it."""
    classes = certain_classes(sample, groups, scales, cuts)
    same_class = np.full(len(classes), np.nan)
    for name, group in groups.items():
        answers = sample.answers(name, group.items)
        theirs = classes[sample.labels == name]
        by_score = consistency_by_score(group, cuts)
        same = pd.Series(by_score.same_class, by_score.score).reindex(answers.sum(axis=1))
        # With blanks, or a total that is new to the group, go by the answers themselves.
        others = same.isna().to_numpy() & ~np.isnan(theirs)
        known = nearest_known(group.items, answers[others])
        same[others] = same_class_given(group, cuts, known, theirs[others].astype(int))
        same_class[sample.labels == name] = same
    frame = scores_frame(sample, groups)
    frame["class"] = pd.array(classes, dtype="Int64")
    frame["same_class"] = same_class
    frame["rescreen"] = pd.array(same_class, dtype="Float64") < level
    return frame
