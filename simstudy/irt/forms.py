"""People grouped by the items that they took."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from simstudy.arrays import BoolArray, IntArray
from simstudy.irt._kernels.jit import jit
from simstudy.irt.items import MISSING

Points = NDArray[np.int8]
"""Item scores counted from 0, with shape (person, item), and MISSING where not taken."""

ItemLists = NDArray[np.int32]
"""A list of items for each form, with shape (form, longest list), filled out with NO_ITEM."""

NO_ITEM = -1


@dataclass(frozen=True)
class Forms:
    """The distinct sets of items that people took, and the set of each person."""

    items: ItemLists
    of_person: IntArray

    @classmethod
    def find(cls, points: Points) -> Self:
        n_persons, n_items = points.shape
        if points.min() > MISSING:
            return cls(np.arange(n_items, dtype=np.int32)[None], np.zeros(n_persons, dtype=np.intp))
        patterns = np.ascontiguousarray(np.packbits(points > MISSING, axis=1))
        first, of_person = group_by(patterns.view(f"V{patterns.shape[1]}").ravel())
        in_order = np.argsort(first)
        taken = points[first[in_order]] > MISSING
        return cls(listed(np.arange(n_items), taken), np.argsort(in_order)[of_person])

    def __len__(self) -> int:
        return len(self.items)

    @property
    def lengths(self) -> IntArray:
        return np.asarray((self.items != NO_ITEM).sum(axis=1))

    def of(self, people: IntArray) -> Self:
        """The forms of some of the people."""
        used, of_person = np.unique(self.of_person[people], return_inverse=True)
        return type(self)(self.items[used], of_person)

    def holds(self, member: BoolArray) -> BoolArray:
        """Which places in `items` hold an item that `member` marks on its last axis."""
        return np.asarray(member[..., self.items] & (self.items != NO_ITEM))


def listed(values: IntArray, kept: BoolArray) -> NDArray[np.int32]:
    """The values that each row keeps, moved to the front of the row."""
    lengths = kept.sum(axis=-1, keepdims=True)
    lists = np.full((*kept.shape[:-1], lengths.max()), NO_ITEM, dtype=np.int32)
    values = np.broadcast_to(values.astype(np.int32, copy=False), kept.shape)
    lists[np.arange(lists.shape[-1]) < lengths] = values[kept]
    return lists


def sum_over(lists: ItemLists, values: NDArray[Any]) -> NDArray[Any]:
    """The sum of the items' values on each list."""
    padded = np.append(values, 0).astype(values.dtype)
    return np.asarray(padded[lists].sum(axis=1))


@jit
def tally(points: Points, n_scores: int) -> tuple[IntArray, IntArray]:
    """Each person's total, and how many got each of the first `n_scores` scores on each item."""
    n_persons, n_items = points.shape
    totals = np.empty(n_persons, dtype=np.int64)
    counts = np.zeros((n_scores, n_items), dtype=np.int32)
    for person in range(n_persons):
        total = 0
        for item in range(n_items):
            total += max(points[person, item], 0)
        totals[person] = total
        for score in range(n_scores):
            for item in range(n_items):
                counts[score, item] += points[person, item] == np.int8(score)
    return totals, counts


def group_by(*keys: NDArray[Any]) -> tuple[IntArray, IntArray]:
    """The first member of each group with equal keys, in sorted order, and each member's group."""
    code = keys[0]  # the keys become the digits of one number
    for key in keys[1:]:
        rank = np.unique(key, return_inverse=True)[1] if key.dtype.kind == "f" else key - key.min()
        code = code * (int(rank.max()) + 1) + rank
    if code.dtype.kind == "i" and code.min() >= 0 and code.max() < 4 * len(code):
        used = np.bincount(code) > 0  # counting is quicker than sorting
        group = (np.cumsum(used) - 1)[code]
        first = np.full(np.count_nonzero(used), len(code))
        np.minimum.at(first, group, np.arange(len(code)))
        return first, group
    _, first, group = np.unique(code, return_index=True, return_inverse=True)
    return first, group
