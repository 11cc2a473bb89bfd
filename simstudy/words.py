"""Put several names into a sentence."""

from collections.abc import Iterable


def joined(words: Iterable[str], joint: str = "and") -> str:
    """All the words, as in "a, b and c"."""
    *others, last = list(words) or [""]
    return f"{', '.join(others)} {joint} {last}" if others else last


def first_few(names: Iterable[str], limit: int = 8, separator: str = ", ") -> str:
    """The names up to a limit, as in "a, b and 3 more"."""
    every = list(names)
    rest = f" and {len(every) - limit:,} more" if len(every) > limit else ""
    return separator.join(every[:limit]) + rest
