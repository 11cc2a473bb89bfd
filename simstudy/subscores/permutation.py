"""The permutation null: what is flagged when subscales are random sets of items."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from simstudy.arrays import BoolArray
from simstudy.irt.forms import NO_ITEM, Forms, ItemLists, listed
from simstudy.subscores.flags import NOT_TAKEN, NS, batches, flags_from, judge
from simstudy.subscores.rules import Rule
from simstudy.subscores.sitting import Sitting


def null_flags(
    rng: np.random.Generator,
    sitting: Sitting,
    membership: BoolArray,
    rule: Rule,
    level: float,
    n_permutations: int,
) -> NDArray[np.int8]:
    """Flags with shape (permutation, subscale, person).

    A permutation shuffles each form's items among its subscales, which keep their sizes and their
    overlaps.
    """
    flags = np.empty((n_permutations, len(membership), len(sitting)), dtype=np.int8)
    for people, block in sitting.blocks():
        held = [block.forms.holds(member) for member in membership]
        flags[:, :, people] = list(_permuted(rng, block, held, rule, level, n_permutations))
    return flags


def null_flags_by_length(
    rng: np.random.Generator,
    sitting: Sitting,
    lengths: Sequence[int],
    rule: Rule,
    level: float,
    n_permutations: int,
) -> NDArray[np.int8]:
    """The same for random sets of each length, which people with fewer items have NOT_TAKEN."""
    flags = np.empty((n_permutations, len(lengths), len(sitting)), dtype=np.int8)
    for people, block in sitting.blocks():
        place, available = np.arange(block.forms.items.shape[1]), block.forms.lengths[:, None]
        held = [(place < length) & (length <= available) for length in lengths]
        flags[:, :, people] = list(_permuted(rng, block, held, rule, level, n_permutations))
    return flags


def count_flags(flags: NDArray[np.int8]) -> NDArray[np.int64]:
    """How many subscales each person has flagged: a sum over the axis before the last."""
    return np.asarray(((flags != NS) & (flags != NOT_TAKEN)).sum(axis=-2))


def _permuted(
    rng: np.random.Generator,
    sitting: Sitting,
    held: Sequence[BoolArray],
    rule: Rule,
    level: float,
    n_permutations: int,
) -> Iterator[NDArray[np.int8]]:
    expectation, forms = rule(sitting), sitting.forms
    each_form = np.arange(len(forms))[:, None]
    # A subscale is a set of places on each form, into which every shuffle puts other items.
    parts = [np.array(held[some]) for some in batches(len(held), sitting)]
    places = [listed(np.arange(forms.items.shape[1]), part) for part in parts]
    taken = np.any(held, axis=2)[:, forms.of_person]
    for _ in range(n_permutations):
        shuffled = _shuffled(rng, forms)
        sets = (np.ascontiguousarray(shuffled[each_form, at]) for at in places)
        tails = [judge(expectation, own, sitting.subscores(own))[1:3] for own in sets]
        p_low, p_high = np.concatenate(tails, axis=1)
        yield flags_from(p_low, p_high, level, taken)


def _shuffled(rng: np.random.Generator, forms: Forms) -> ItemLists:
    """Each form's items in a random order, and then at least one NO_ITEM."""
    keys = rng.random(forms.items.shape)
    keys[forms.items == NO_ITEM] = 1  # so that they sort last
    shuffled = np.take_along_axis(forms.items, keys.argsort(axis=1), axis=1)
    return np.pad(shuffled, ((0, 0), (0, 1)), constant_values=NO_ITEM)
