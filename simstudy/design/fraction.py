"""Regular fractions of a grid of two-level factors.

With 2**m conditions, m factors are crossed in full, and each other one is a product of some of
those. A factor's *column* is a whole number whose bits say which. A *word* is a set of factors
whose product is constant, as their columns cancel; the shortest word's length is the resolution.

The search is our own because pyDOE3's tries every design, which takes most of a minute for 9
factors in 32 conditions, and its quick generator can miss the resolution that it is asked for.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from simstudy.arrays import IntArray
from simstudy.errors import InputError, whole_number

MAX_SIZE, MAX_FACTORS = 4096, 63
_DESIGNS_KEPT = 24
_ROMAN = ("III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII", "XIII")


@dataclass(frozen=True)
class Fraction:
    """Some of a grid's conditions.

    Attributes
    ----------
    positions
        Shape (condition, factor), in the grid's order.
    aliases
        The main effects and two-factor interactions that cannot be told apart, as "a:b = c:d".
    """

    positions: IntArray
    aliases: tuple[str, ...]
    description: str


class _Design(NamedTuple):
    """Columns, with the numbers of their words of length 3, 4 and so on.

    Attributes
    ----------
    products
        Shape (size, column): how many sets of that many of its factors have that column as their
        product. Adding the column turns each such set into a word.
    """

    words: tuple[int, ...]
    columns: tuple[int, ...]
    products: IntArray

    def with_column(self, column: int) -> "_Design":
        products = self.products.copy()
        products[1:] += self.products[:-1, np.arange(products.shape[1]) ^ column]
        words = self.words + self.products[2:, column]
        return _Design(tuple(words.tolist()), (*self.columns, column), products)


def take_fraction(n_levels: Mapping[str, int], size: Any) -> Fraction:
    """`size` conditions, of the highest resolution and then with the fewest short words."""
    size = _checked_size(n_levels, size)
    names = sorted(name for name, count in n_levels.items() if count == 2)
    n_basic = size.bit_length() - 1
    words, found = _search(n_basic, len(names))
    columns = dict(zip(names, found, strict=True))

    # A factor's first level is -1 and its second +1, so a product is + if evenly many are -.
    at_first_level = np.arange(size)[:, None] & [columns.get(name, 0) for name in n_levels]
    positions = (1 - np.bitwise_count(at_first_level) % 2) * [n in columns for n in n_levels]
    description = f"all {size:,} conditions"
    if len(names) > n_basic:
        resolution = next(name for name, count in zip(_ROMAN, words, strict=False) if count)
        generators = [
            f"{name} = {':'.join(n for n in names[:n_basic] if columns[n] & columns[name])}"
            for name in names[n_basic:]
        ]
        description = (
            f"{size:,} of {2 ** len(names):,} conditions, at resolution {resolution}, with "
            + ", ".join(generators)
        )
    return Fraction(np.unique(positions.astype(np.intp), axis=0), _aliases(columns), description)


def _checked_size(n_levels: Mapping[str, int], given: Any) -> int:
    for name, count in n_levels.items():
        if count > 2:
            raise InputError(
                f'A fraction needs factors with two levels, but "{name}" has {count}. Keep two; '
                "or list its levels as cases, which are crossed with the fraction."
            )
    n_factors = sum(count == 2 for count in n_levels.values())
    if not 1 <= n_factors <= MAX_FACTORS:
        raise InputError(
            f"A fraction needs a grid of 1 to {MAX_FACTORS} factors with two levels each, but "
            f"there are {n_factors}."
        )
    sizes = [2**m for m in range(n_factors.bit_length(), n_factors + 1) if 2**m <= MAX_SIZE]
    if isinstance(given, bool) or given not in sizes:
        raise InputError(
            f"fraction is {given!r}, but must be the number of conditions to keep. For {n_factors} "
            f"factors, choose from: {', '.join(map(str, sizes))}."
        )
    return whole_number("fraction", given, 2, MAX_SIZE)


def _aliases(columns: Mapping[str, int]) -> tuple[str, ...]:
    effects = defaultdict(list)
    for name, column in columns.items():
        effects[column].append(name)
    for first, second in combinations(columns, 2):
        effects[columns[first] ^ columns[second]].append(f"{first}:{second}")
    return tuple(" = ".join(alike) for alike in effects.values() if len(alike) > 1)


@cache
def _search(n_basic: int, n_factors: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The words and the columns of the best design that is found."""
    products = np.zeros((n_basic + 1, 2**n_basic), np.int64)
    products[0, 0] = 1
    full = _Design((0,) * (n_basic - 1), (), products)
    for bit in range(n_basic):
        full = full.with_column(1 << bit)
    every = np.arange(1, 2**n_basic)
    # Products of oddly many factors make no word of odd length, and so leave room for more factors.
    odd = every[np.bitwise_count(every) % 2 == 1]
    found = [*_grown(full, every, n_factors), *_grown(full, odd, n_factors)]
    found += _first_that_fit(full, n_factors)
    return min(design[:2] for design in found)


def _grown(start: _Design, columns: IntArray, n_factors: int) -> Sequence[_Design]:
    """Add one factor at a time, and keep the few designs that have the fewest short words."""
    designs = [start]
    for _ in range(n_factors - len(start.columns)):
        ways: dict[tuple[int, ...], tuple[_Design, int]] = {}
        for design in designs:
            free = columns[design.products[1, columns] == 0]
            words = design.products[2:, free].T + design.words
            order = np.lexsort(words.T[::-1])
            differs = np.diff(words[order], axis=0, prepend=-1).any(axis=1)
            for k in order[differs][:_DESIGNS_KEPT]:
                ways.setdefault(tuple(words[k].tolist()), (design, int(free[k])))
        best = [ways[words] for words in sorted(ways)[:_DESIGNS_KEPT]]
        designs = [design.with_column(column) for design, column in best]
    return designs


def _first_that_fit(start: _Design, n_factors: int) -> Iterator[_Design]:
    """For each resolution, take the lowest columns that keep it. This packs some sizes tighter."""
    for resolution in range(5, len(start.columns) + 1):
        design = start
        while len(design.columns) < n_factors:
            fitting = np.flatnonzero(~design.products[: resolution - 1].any(axis=0))
            if not len(fitting):
                return
            design = design.with_column(int(fitting[0]))
        yield design
