"""Answers that an item offers, but that nobody in a sample chose.

Such a category has no parameters, so `Items` leaves it out. An item's scale still has it.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from simstudy.arrays import FloatArray, IntArray
from simstudy.irt.items import Items

_SEVERAL = 3  # binary items among longer ones: fewer than this have probably lost a category


def presumed_scales(chosen: Sequence[IntArray]) -> tuple[IntArray, ...]:
    """Each item's scale, given the scores that were chosen: the commonest list that holds them."""
    codings = [tuple(scores.tolist()) for scores in chosen]
    counts = Counter(codings)

    def scale(own: tuple[int, ...]) -> tuple[int, ...]:
        if len(own) == 2 and counts[own] >= _SEVERAL:
            return own
        wider = [other for other in counts if set(own) < set(other)]
        return max([own, *wider], key=counts.__getitem__)

    scales = {own: np.array(scale(own), dtype=int) for own in counts}
    return tuple(scales[own] for own in codings)


def by_place_on_scale(values: FloatArray, items: Items, scales: Sequence[IntArray]) -> FloatArray:
    """Move values laid out (item, category) to their places on the scales, with NaN between."""
    placed = np.full((len(items), max(values.shape[1], *map(len, scales))), np.nan)
    for item, (n, scale) in enumerate(zip(items.n_categories, scales, strict=True)):
        scores = items.scores[item, :n]
        has_gaps = n < len(scale) and (np.diff(scores) > 0).all()
        placed[item, np.searchsorted(scale, scores) if has_gaps else range(n)] = values[item, :n]
    return placed


def steps_on_scale(steps: FloatArray, items: Items, scales: Sequence[IntArray]) -> FloatArray:
    """The same for values laid out like `items.b`. A step belongs to the category it leads to."""
    return by_place_on_scale(np.c_[np.full(len(steps), np.nan), steps], items, scales)[:, 1:]


def nearest_known(items: Items, responses: FloatArray) -> FloatArray:
    """Item scores (person, item), with any that an item lacks changed to the nearest it has."""
    known = responses.copy()
    for answers, scores in zip(known.T, items.scores, strict=True):
        new = ~np.isnan(answers) & ~np.isin(answers, scores)
        answers[new] = scores[np.abs(answers[new, None] - scores).argmin(axis=1)]
    return known
