"""The scores that items offer, where the user declares them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from simstudy.applied.readers.cells import as_list, key, to_number
from simstudy.arrays import IntArray
from simstudy.errors import InputError, suggest
from simstudy.irt.categories import presumed_scales
from simstudy.irt.items import LARGEST_SCORE, MOST_CATEGORIES

CategoryList: TypeAlias = Iterable[float | str] | Mapping[str, Iterable[float]]


@dataclass(frozen=True)
class DeclaredScales:
    """What --categories says: the scores of some items by name, and those of all the rest."""

    usual: IntArray | None = None
    by_item: Mapping[str, IntArray] = field(default_factory=dict)

    @classmethod
    def of(cls, categories: CategoryList | None) -> "DeclaredScales":
        """From scores and texts such as "q1=0,1", or from a mapping of items to their scores."""
        if categories is None:
            return NONE_DECLARED
        if isinstance(categories, Mapping):
            return cls(None, {key(name): _checked(own) for name, own in categories.items()})
        usual, by_item = [], {}
        for entry in as_list(categories):
            name, _, scores = str(entry).rpartition("=")
            if name:
                by_item[key(name)] = _checked(scores.split(","))
            else:
                usual += scores.split(",")
        return cls(_checked(usual) if usual or not by_item else None, by_item)

    def of_item(self, name: str) -> IntArray | None:
        return self.by_item.get(key(name), self.usual)

    def check_names(self, source: str, items: Sequence[str]) -> None:
        if unknown := sorted(self.by_item.keys() - map(key, items)):
            name = unknown[0]
            raise InputError(f'--categories: {source} has no item "{name}". {suggest(name, items)}')

    def scales(self, chosen: Mapping[str, IntArray]) -> dict[str, IntArray]:
        """Each item's scale: as declared, or else presumed from the scores that were chosen."""
        presumed = zip(chosen, presumed_scales(list(chosen.values())), strict=True)
        return {
            name: scale if (declared := self.of_item(name)) is None else declared
            for name, scale in presumed
        }


NONE_DECLARED = DeclaredScales()


def _checked(scores: Iterable[object]) -> IntArray:
    texts = [str(score) for score in scores]
    numbers = np.unique([to_number(text) for text in texts])
    are_scores = (numbers == numbers.round()) & (np.abs(numbers) <= LARGEST_SCORE)
    if not are_scores.all() or not 2 <= len(numbers) <= MOST_CATEGORIES:
        raise InputError(
            f"--categories takes from 2 to {MOST_CATEGORIES} whole scores within "
            f'±{LARGEST_SCORE}, not "{" ".join(texts)}". List all that an item offers, as in '
            "--categories 0 1 2 3, or q1=0,1 for one item. A file goes before the options."
        )
    return numbers.astype(int)
