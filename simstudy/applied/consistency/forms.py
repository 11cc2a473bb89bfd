"""Notice when people were given different sets of items, so that there is no one test."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.readers.parameters import EVERYONE
from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import InputError

_FEWEST_PEOPLE = 20  # with fewer, a design cannot be told from blanks
_MOST_LISTED = 20


class Form(NamedTuple):
    """A set of items, and how many people answered those and no others."""

    items: BoolArray
    n_people: int


def check_forms(sample: Respondents) -> list[str]:
    """Refuse a test that nobody took, and warn of one that many people took only a part of."""
    warnings = []
    for group in np.unique(sample.labels).tolist():
        members = sample.labels == group
        answered, counts = ~np.isnan(sample.item_scores[members]), sample.counts[members]
        if answered.all() or counts.sum() < _FEWEST_PEOPLE or not answered.any():
            continue
        whom = "" if group == EVERYONE else f' in group "{group}"'
        given = answered.any(axis=0)
        patterns, counts = _distinct(answered, counts)
        apart = _kept_apart(patterns, counts)
        if apart.any() or patterns[:, given].mean(axis=1).max() < 2 / 3:
            # The few who answered items of two forms would make those look like one.
            typical = ~((patterns.astype(float) @ apart > 0) & patterns).any(axis=1)
            forms = _forms(patterns[typical], counts[typical]) or _forms(patterns, counts)
            n_whole = counts[patterns[:, given].all(axis=1)].sum()
            who = f"only {n_whole} of {counts.sum():,} people" if n_whole else "nobody"
            raise InputError(_refusal(sample, who + whom, int(given.sum()), forms))
        short = (patterns.sum(axis=1) <= given.sum() - 2) & patterns.any(axis=1)
        short &= counts >= max(_FEWEST_PEOPLE, counts.sum() / 10)
        if short.any():
            forms = list(map(Form, patterns[short], counts[short].tolist()))
            warnings.append(
                f"The results{whom} are for the whole test of {given.sum()} items, but some people "
                f"took a shorter form. {'. '.join(_described(sample, form) for form in forms)}."
            )
    return warnings


def _distinct(answered: BoolArray, counts: IntArray) -> tuple[BoolArray, IntArray]:
    """The patterns of blanks, and how many people have each."""
    packed = np.ascontiguousarray(np.packbits(answered, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, of_row = np.unique(keys, return_index=True, return_inverse=True)
    return answered[first], np.bincount(of_row, counts).astype(int)


def _kept_apart(patterns: BoolArray, counts: IntArray) -> BoolArray:
    """The pairs of items that were answered together far less often than blanks explain."""
    together: FloatArray = (patterns.T * counts.astype(float)) @ patterns
    by_chance = np.outer(together.diagonal(), together.diagonal()) / counts.sum()
    return np.asarray((by_chance >= 5) & (together <= by_chance / 10))


def _forms(patterns: BoolArray, counts: IntArray) -> list[Form]:
    """The fullest patterns, each with the people whose answers lie within it."""
    forms: list[Form] = []
    order = np.lexsort([-counts, -patterns.sum(axis=1)])
    patterns, counts = patterns[order], counts[order]
    while len(patterns) and len(forms) <= _MOST_LISTED:
        within = ~patterns[:, ~patterns[0]].any(axis=1)
        forms.append(Form(patterns[0], int(counts[within].sum())))
        patterns, counts = patterns[~within], counts[~within]
    return sorted(forms, key=lambda form: np.flatnonzero(form.items).tolist())


def _described(sample: Respondents, form: Form) -> str:
    """With the option that chooses its items. A range there runs over the file's columns."""
    names, columns = sample.responses.items, sample.responses.sheet.names
    runs: list[list[str]] = []
    neighbours = set(pairwise(columns))
    for name in np.array(names)[form.items].tolist():
        if runs and (runs[-1][-1], name) in neighbours:
            runs[-1].append(name)
        else:
            runs.append([name])
    chosen = ",".join(f"{run[0]}:{run[-1]}" if len(run) > 2 else ",".join(run) for run in runs)
    return f"{form.n_people:,} people, {form.items.sum()} items: --items {chosen}"


def _refusal(sample: Respondents, who: str, n_items: int, forms: list[Form]) -> str:
    start = (
        f"{sample.responses.source}: {who} took a test of all {n_items} items, and a cut "
        "belongs to the test that people took."
    )
    if len(forms) > _MOST_LISTED:
        start += f" There are over {_MOST_LISTED} forms, such as:"
        forms = forms[:3]
    else:
        start += f" There are {len(forms)} forms:"
    lines = [f"  Form {n}: {_described(sample, form)}" for n, form in enumerate(forms, start=1)]
    remedy = (
        "Analyse one form, with its --items and its own cut. To calibrate on all the data first, "
        "run simstudy fit, and then give its items.csv as --parameters beside those --items."
    )
    return "\n".join([start, *lines, remedy])
