"""What a reader of a calibration must be told, in sentences."""

import math
from collections import defaultdict

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.irt.calibration.layout import ParameterLayout
from simstudy.irt.calibration.sample import Sample


def runaways(layout: ParameterLayout, values: FloatArray) -> tuple[str, ...]:
    sentences, flat = [], np.flatnonzero(layout.is_flat(values))
    for column in np.flatnonzero(layout.ran_away(values).any(axis=1)).tolist():
        if column in flat:
            sentences.append(
                f"The difficulty of {layout.describe(column)} did not converge: nobody does "
                "better on it than by guessing. Check its key, or leave it out."
            )
        elif column < len(layout.columns):
            sentences.append(
                f"The slope of {layout.describe(column)} did not converge: it grows without "
                f"limit, and is held at {values[column, 0]:.0f}. The item may repeat another, "
                "or the sample may be too small. Leave it out, or use the Rasch model."
            )
        else:
            sentences.append(
                f"The distribution of {layout.describe(column)} did not converge, and is held "
                f"at mean {values[column, 1]:.2g} and SD {math.exp(values[column, 0]):.2g}. "
                "Check that the items measure one trait in one direction, and that there are "
                "enough people whose answers vary."
            )
    return tuple(sentences)


def lost_categories(sample: Sample) -> list[str]:
    losers = defaultdict(list)
    for name, codes, scale in zip(sample.names, sample.codes, sample.scales, strict=True):
        if lost := " or ".join(map(str, np.setdiff1d(scale, codes))):
            losers[lost].append(f'"{name}"')
    return [
        f"Nobody answered {lost} to {'item' if len(names) == 1 else 'items'} {', '.join(names)}, "
        "so there is no threshold for that."
        for lost, names in losers.items()
    ]


def gaps_in_the_data(layout: ParameterLayout) -> list[str]:
    sample = layout.sample
    own = {(column.group, column.item) for column in layout.columns}
    notes = []
    for group, label in enumerate(sample.labels):
        if absent := [sample.names[item] for item in np.flatnonzero(~sample.took[group])]:
            notes.append(
                f'Nobody in group "{label}" answered {", ".join(absent)}, so that group has no '
                f"parameters for {'it' if len(absent) == 1 else 'them'}."
            )
        for item in np.flatnonzero(sample.took[group]).tolist():
            codes = sample.codes[item]
            if unchosen := codes[sample.tallies[group, item, : len(codes)] == 0].tolist():
                outcome = (
                    "That group's own parameters give it no chance."
                    if (group, item) in own
                    else "The other groups' answers supply its threshold."
                )
                notes.append(
                    f'Nobody in group "{label}" answered {" or ".join(map(str, unchosen))} to '
                    f'item "{sample.names[item]}". {outcome}'
                )
    return notes
