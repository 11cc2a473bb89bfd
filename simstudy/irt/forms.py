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
    padded = np.zeros(len(values) + 1, values.dtype)  # NO_ITEM picks the last 0
    padded[:-1] = values
    return np.asarray(padded[lists].sum(axis=1))


@jit
def tally(points: Points, n_scores: int) -> tuple[IntArray, IntArray]:
    """Each person's total, and how many got each of the first `n_scores` scores on each item."""
    n_persons, n_items = points.shape
    totals = np.zeros(n_persons, dtype=np.int32)
    counts = np.zeros((n_scores, n_items), dtype=np.int32)
    # The inner loops run along memory: files are read by person, and simulations drawn by item.
    if points.flags.f_contiguous:
        for item in range(n_items):
            for person in range(n_persons):
                totals[person] += max(points[person, item], np.int8(0))
            for score in range(n_scores):
                count = np.int32(0)
                for person in range(n_persons):
                    count = np.int32(count + (points[person, item] == np.int8(score)))
                counts[score, item] = count
    else:
        for person in range(n_persons):
            total = 0
            for item in range(n_items):
                total += max(points[person, item], 0)
            totals[person] = total
            for score in range(n_scores):
                for item in range(n_items):
                    counts[score, item] += points[person, item] == np.int8(score)
    return totals.astype(np.int64), counts


def group_by(*keys: NDArray[Any]) -> tuple[IntArray, IntArray]:
    """The first member of each group with equal keys, in sorted order, and each member's group."""
    code = keys[0]  # the keys become the digits of one number
    for key in keys[1:]:
        rank = np.unique(key, return_inverse=True)[1] if key.dtype.kind == "f" else key - key.min()
        code = code * (int(rank.max()) + 1) + rank
    if code.dtype.kind == "i" and code.min() >= 0 and (highest := code.max()) < 4 * len(code):
        return _group_by_counting(code.astype(np.intp), int(highest))
    _, first, group = np.unique(code, return_index=True, return_inverse=True)
    return first, group


@jit
def _group_by_counting(code: IntArray, highest: int) -> tuple[IntArray, IntArray]:
    """`group_by` for small whole numbers, which need no sorting."""
    first = np.full(highest + 1, -1)
    for member in range(len(code) - 1, -1, -1):
        first[code[member]] = member
    number, n_groups = np.empty_like(first), 0
    for value in range(highest + 1):
        if first[value] >= 0:
            number[value], first[n_groups] = n_groups, first[value]
            n_groups += 1
    group = np.empty_like(code)
    for member in range(len(code)):
        group[member] = number[code[member]]
    return first[:n_groups], group
