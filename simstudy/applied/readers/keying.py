"""Tell the user about items that run against the others, and about a key that is wrong."""

from collections.abc import Iterable, Sequence

import numpy as np

from simstudy.applied.readers.cells import as_typed, listing
from simstudy.applied.readers.responses import Responses
from simstudy.applied.readers.sheet import SheetColumn
from simstudy.applied.readers.subscale_map import choice
from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.consistency import keying
from simstudy.errors import InputError
from simstudy.irt.forms import Points
from simstudy.irt.items import MISSING, Items

_CLEARLY_REVERSED = -2.33  # z: one unrelated item in a hundred falls below it by chance
_OPPOSITE = -0.3  # a correlation. Tests of different things may well have a weaker one
_ABOUT_HALF = 0.3  # with this share against the rest, either set may be the reversed one
_BROKEN_SHARE = 0.2  # of the items. Fewer are named in a note
_MOST_PEOPLE, _MOST_CELLS = 5000, 4_000_000  # a sample of this size settles the matter
_FEWEST_PEOPLE = 20


def reversed_items(responses: Responses, elsewhere: Sequence[str] = ()) -> tuple[str, list[str]]:
    """A message if some items clearly run against the rest, and notes on doubtful ones.

    `elsewhere` names another test's reversed items, which the advice must keep in --reverse.
    """
    categories = _floats(responses.categories[_sample(responses)])
    z = keying.keying_statistics(categories * _rising(responses))
    doubtful = np.array(responses.items)[(z >= _CLEARLY_REVERSED) & (z < 0)]
    notes = [
        f"No positive relation to the other items: {listing(doubtful)}. Check the wording, "
        "and whether --reverse is needed."
    ]
    message = _how_to_reverse(responses, z, elsewhere) if (z < _CLEARLY_REVERSED).any() else ""
    return message, notes if len(doubtful) else []


def run_opposite_ways(first: Responses, second: Responses) -> bool:
    """Whether the same people's high scores on one test clearly go with low ones on the other."""
    people = _sample(first)
    ours, theirs = (_floats(each.categories[people]) * _rising(each) for each in (first, second))
    correlation, z = keying.between_tests(ours, theirs, first.groups[people])
    return correlation < _OPPOSITE and z < _CLEARLY_REVERSED


def reversing(items: Iterable[str]) -> str:
    """How to have these items reversed, and no others."""
    wanted = ",".join(items)
    return f"use --reverse {as_typed([wanted])}" if wanted else "omit --reverse"


def _how_to_reverse(responses: Responses, z: FloatArray, elsewhere: Sequence[str] = ()) -> str:
    items = np.array(responses.items)
    turned = np.isin(items, list(responses.reversed_from))

    def remedy(wrong_way: BoolArray) -> str:
        return reversing([*elsewhere, *items[wrong_way != turned]])

    against = z < _CLEARLY_REVERSED
    if against.mean() < _ABOUT_HALF:
        advice = remedy(against)
        return (
            f"{responses.source}: high answers to {listing(items[against])} go with low answers to "
            f"the other items, so they seem reverse-keyed. {advice[0].upper()}{advice[1:]}, or "
            "drop them with --items."
        )
    return (
        f"{responses.source}: the items form two sets that run against each other, and the data "
        "cannot tell which is reverse-keyed. Read the items' wording.\n"
        f"If high answers to {listing(items[z >= 0])} mean more of the trait, {remedy(z < 0)}\n"
        f"If high answers to {listing(items[z < 0])} do, {remedy(z >= 0)}"
    )


def refuse_a_broken_test(
    responses: Responses,
    points: Points,
    membership: BoolArray,
    bank: Items | None,
    key_source: str,
    choices: Sequence[SheetColumn | None],
) -> None:
    """Refuse scores that do not form one test: a fifth of it, or half a subscale, runs backwards.

    `choices` has the raw choices of each item that a key scored.
    """
    people = _sample(responses)
    if len(people) < _FEWEST_PEOPLE:
        return
    scores, items = _floats(points[people]), np.array(responses.items)
    if bank is not None:  # it may say that an item's scores fall as ability rises
        own = bank[list(responses.items)]
        scores *= np.sign(own.a) * _rising(responses)

    def too_many(against: BoolArray) -> bool:
        in_subscales = (membership & against).sum(axis=1)
        half_a_subscale = (in_subscales >= np.maximum(3, membership.sum(axis=1) / 2)).any()
        return bool(against.sum() >= max(2, _BROKEN_SHARE * len(items)) or half_a_subscale)

    advice = "Check that the key is for this form, that its rows have not slipped, and that it "
    advice += "codes the choices as the responses do."
    if key_source and too_many(wrong := _beaten_by_consensus(scores, choices, people)):
        raise InputError(
            f"{key_source} makes the test fall apart. People who do well choose another answer "
            f"than the key on {wrong.sum()} of {len(items)} items: {listing(items[wrong], 40)}. "
            f"{advice}"
        )
    z = keying.keying_statistics(scores)
    if not (too_many(against := z < _CLEARLY_REVERSED) and keying.splits_in_two(scores)):
        return
    if not any(choices[at] for at in np.flatnonzero(against).tolist()):
        hint = "If the answers were scored with a key, check that key instead."
        raise InputError(f"{_how_to_reverse(responses, z)}\n{hint}")
    raise InputError(
        f"{key_source} makes the test fall apart. People who do well on "
        f"{listing(items[against], 40)} do badly on the other items, so the keys of one of those "
        f"sets are wrong. {advice}"
    )


def _beaten_by_consensus(
    scores: FloatArray, choices: Sequence[SheetColumn | None], people: IntArray
) -> BoolArray:
    """The wrongly keyed items, if each item's commonest choice makes a clearly better key.

    That finds even a key that is wrong throughout, under which no item runs against the others.
    """
    rival = scores.copy()
    for position, column in enumerate(choices):
        if column is not None and not column.blank.all():
            spellings = np.unique(
                [str(choice(label)) for label in column.labels], return_inverse=True
            )
            codes = column.codes[people]
            answers = spellings[1][codes]
            commonest = np.bincount(answers, weights=~column.blank[codes]).argmax()
            rival[:, position] = answers == commonest
    rival[np.isnan(scores)] = np.nan
    parts = keying.standardised(rival)
    ours, theirs = keying.coherence(keying.standardised(scores)), keying.coherence(parts)
    # The log of this ratio has a standard error of at most 2 / sqrt(people).
    better = (1 - ours) > (1 - theirs) * max(1.25, np.exp(2.5 * 2 / np.sqrt(len(people))))
    return (keying.against_the_rest(scores, parts) < 0) & (better and theirs > 0.3)


def _sample(responses: Responses) -> IntArray:
    """Rows in a fixed random order, each as often as its weight says; or a sample of those."""
    n_rows, n_items = responses.categories.shape
    ends = np.arange(1, n_rows + 1) if responses.weights is None else responses.weights.cumsum()
    size = min(ends[-1], _MOST_PEOPLE, _MOST_CELLS // n_items)
    people = np.random.default_rng(0).choice(ends[-1], size, replace=False)
    return np.searchsorted(ends, people, side="right")


def _floats(points: Points) -> FloatArray:
    return np.where(points == MISSING, np.nan, points)


def _rising(responses: Responses) -> FloatArray:
    """For each item 1, or -1 if a bank lists its categories from the highest score down."""
    return np.array([-1.0 if len(own) and own[0] > own[-1] else 1.0 for own in responses.scores])
