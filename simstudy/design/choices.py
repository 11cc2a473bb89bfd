"""The one syntax for choosing levels, as in "n=10,20 method=welch" or "n=10|20, method=welch"."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from simstudy.design.levels import identity, identity_as_typed
from simstudy.design.settings import Label
from simstudy.design.variants import methods_named
from simstudy.errors import InputError, suggest, whole_number
from simstudy.options import MAX_REPLICATIONS

MOST_CHOSEN = 1_000_000
_STRETCH = re.compile(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?")
_BETWEEN_NAMES = re.compile(r"[,\s]+(?=\w+\s*=)")
_BETWEEN_LEVELS = re.compile(r"\s*[,|]\s*")


def parse_choice(
    given: str | Mapping[str, Any], labels: Mapping[str, Iterable[Label]]
) -> dict[str, Any]:
    """The chosen levels by name. "all" restricts nothing, and a mapping is taken as it is.

    Parameters
    ----------
    labels
        The levels that exist, by name. With them, a label such as "a, b" is not cut in two. Text
        that names none of them is returned as it was typed, for the caller to refuse.
    """
    if isinstance(given, Mapping):
        return dict(given)
    if given.strip() == "all":
        return {}
    known = {name: {identity(each): each for each in own} for name, own in labels.items()}

    def names_one_level(part: str) -> bool:
        name, _, text = part.partition("=")
        return _unquoted(text) in known.get(name.strip(), ())

    chosen: dict[str, list[Label]] = {}
    for part in _split(given.strip(), _BETWEEN_NAMES, keep_whole=names_one_level):
        name, _, text = (each.strip() for each in part.partition("="))
        if not name or not (levels := _levels(text, known.get(name, {}))):
            raise InputError(
                f'"{given}" does not choose levels. Write a name, "=" and a value, as in '
                '"n=10,20 model=probit".'
            )
        chosen.setdefault(name, []).extend(levels)
    return chosen


def parse_methods(given: str | Iterable[str], methods: Sequence[str]) -> list[str]:
    """The chosen methods, in the study's order. A text may name several, as in "welch,student"."""
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"methods takes the names of methods, as in {list(methods[:2])}.")
    known = {name: name for name in methods}
    names = methods_named((str(name) for text in texts for name in _levels(text, known)), methods)
    for name in names or [""]:
        if name not in methods:
            raise InputError(f'The study has no method "{name}". {suggest(name, methods)}')
    return [name for name in methods if name in names]


def parse_replications(given: int | str | Iterable[int]) -> list[int]:
    """Their numbers, in order: from a count, from the numbers, or from text such as "3,10-19"."""
    if isinstance(given, str) and re.fullmatch(r"\s*\d{1,18}\s*", given):
        given = int(given)
    if not isinstance(given, Iterable):
        return list(range(whole_number("replications", given, 1, MOST_CHOSEN)))
    if isinstance(given, str):
        parts = [_STRETCH.fullmatch(part) for part in given.strip(", ").split(",")]
        stretches = [range(int(p[1]), int(p[2] or p[1]) + 1) if p else range(0) for p in parts]
        given = chain.from_iterable(stretches) if all(stretches) else ()
    numbers = list(islice(given, MOST_CHOSEN + 1))
    if not 0 < len(numbers) <= MOST_CHOSEN:
        raise InputError(
            f"Choose 1 to {MOST_CHOSEN:,} replications: a count, or numbers from 0, as in 100-199 "
            "or 3,17."
        )
    return sorted({whole_number("A replication", k, 0, MAX_REPLICATIONS) for k in numbers})


def _levels(text: str, known: Mapping[str, Label]) -> list[Label]:
    parts = _split(text, _BETWEEN_LEVELS, keep_whole=lambda part: _unquoted(part) in known)
    words = [_unquoted(part) for part in parts if part]
    return [known.get(word, known.get(identity_as_typed(word), word)) for word in words]


def _unquoted(text: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", text.strip())


def _split(
    text: str, separator: re.Pattern[str], keep_whole: Callable[[str], bool]
) -> Iterator[str]:
    """The text between separators, but for those inside a stretch that is to be kept whole."""
    gaps = [match.span() for match in separator.finditer(text)] + [(len(text), len(text))]
    start = 0
    while gaps:
        whole = [k for k, (end, _) in enumerate(gaps) if keep_whole(text[start:end])]
        last = max(whole, default=0)
        yield text[start : gaps[last][0]]
        start, gaps = gaps[last][1], gaps[last + 1 :]
