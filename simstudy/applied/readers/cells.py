"""What a cell's text means: a name, a number, or nothing."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from simstudy.errors import InputError, suggest
from simstudy.words import first_few

NameList = str | Iterable[object]

# What R, SAS, Stata, pandas and spreadsheets write where there is no value.
_NO_VALUE = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "#null!"}
# What a spreadsheet shows for a formula that has failed.
FORMULA_ERRORS = frozenset(["#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!"])
_TRUTH = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf")
_PLAIN = re.compile(r"[A-Za-z0-9_.@-]*")
_ESCAPED_FORMULA = re.compile(r"^'(?=[=+\-@])")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")


def tidy(value: object) -> str:
    """A cell as its author sees it: no stray spaces or control codes, and 12 for 12.0."""
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = str(value)
    if text.isascii() and text.isalnum():
        return text
    text = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())
    return _ESCAPED_FORMULA.sub("", text)


def tidy_all(cells: Sequence[Any]) -> tuple[str, ...]:
    """Each cell tidied. A million ids that need nothing are passed at one look."""
    if set(map(type, cells)) == {str} and _PLAIN.fullmatch("".join(cells)):
        return tuple(cells)
    return tuple(map(tidy, cells))


def key(name: object) -> str:
    """The form in which names are compared, so that "Female." and "female" are one."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold().rstrip(".")


def is_blank(text: str) -> bool:
    """Whether a cell says that there is no value."""
    return key(text) in _NO_VALUE


def to_number(text: str) -> float:
    """The number in a cell, with a decimal point or comma; NaN where there is none."""
    plain = key(text).replace("\N{MINUS SIGN}", "-").replace(",", ".")
    return float(plain) if _NUMBER.fullmatch(plain) else _TRUTH.get(plain, math.nan)


def as_list(given: NameList | float) -> list[object]:
    """One value or several, as a list."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def choose(names: Sequence[str], patterns: NameList, lacking: str | None) -> list[str]:
    """Some of `names`: by name, by range ("q1:q9") or by wildcard ("q*"), separated by commas.

    `lacking` starts the message about a pattern that matches nothing. With None, that is allowed.
    """
    positions = {key(name): position for position, name in enumerate(names)}

    def matching(pattern: str) -> list[int]:
        if key(pattern) in positions:
            return [positions[key(pattern)]]
        if "," in pattern:
            return [found for part in pattern.split(",") if tidy(part) for found in matching(part)]
        if ":" in pattern:
            ends = [found for end in pattern.split(":", 1) for found in matching(end)]
            return list(range(min(ends), max(ends) + 1)) if ends else []
        matches = [at for name, at in positions.items() if fnmatchcase(name, key(pattern))]
        if matches or lacking is None:
            return matches
        raise InputError(f'{lacking} "{tidy(pattern)}". {suggest(tidy(pattern), names)}')

    chosen = (at for pattern in as_list(patterns) for at in matching(tidy(pattern)))
    return list(dict.fromkeys(names[at] for at in chosen))


def listing(names: Iterable[object], limit: int = 8) -> str:
    """The first few of some names or numbers, for a message."""
    return first_few(map(tidy, names), limit)


def as_typed(names: Iterable[str]) -> str:
    """Names as the arguments of a flag, in quotes where a shell needs them."""
    return " ".join(name if re.fullmatch(r"[\w.,=-]+", name) else f'"{name}"' for name in names)


def split_codes(codes: NameList | float) -> list[str]:
    """The codes given to --missing or --omit. A comma may part two, or belong to a phrase."""
    texts = [str(code) for code in as_list(codes)]
    phrases = [text for text in texts if "," in text and math.isnan(to_number(text))]
    return [*(part for text in texts for part in text.split(",")), *phrases]
