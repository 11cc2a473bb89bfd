"""Put several names into a sentence."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import pairwise


def joined(words: Iterable[str], joint: str = "and") -> str:
    """All the words, as in "a, b and c"."""
    *others, last = list(words) or [""]
    return f"{', '.join(others)} {joint} {last}" if others else last


def first_few(names: Iterable[str], limit: int = 8, separator: str = ", ") -> str:
    """The names up to a limit, as in "a, b and 3 more"."""
    every = list(names)
    rest = f" and {len(every) - limit:,} more" if len(every) > limit else ""
    return separator.join(every[:limit]) + rest


def as_range(texts: Sequence[str]) -> str | None:
    """As "48 unevenly spaced values from 10 to 452", for numbers that "..." would misrepresent.

    None if they go in equal steps as they stand, or are not all numbers.
    """
    try:
        numbers = [Fraction(text) for text in texts]
    except (ValueError, ZeroDivisionError):
        return None
    if _in_equal_steps(numbers):
        return None
    spacing = "evenly" if _in_equal_steps(sorted(numbers)) else "unevenly"
    low, high = min(texts, key=Fraction), max(texts, key=Fraction)
    return f"{len(texts):,} {spacing} spaced values from {low} to {high}"


def _in_equal_steps(numbers: Sequence[Fraction]) -> bool:
    """To within 1%, since they may have been rounded for print."""
    steps = [after - before for before, after in pairwise(numbers)]
    return all(abs(step - steps[0]) <= abs(steps[0]) / 100 for step in steps)
