"""Check the keys of a file or a declaration against a dataclass whose fields are made by `key`."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, field, fields
from typing import Any

from simstudy.errors import InputError, suggest

Accepts = Callable[[Any], bool]


def key(expected: str, accepts: Accepts, default: Any = MISSING) -> Any:
    """A field that knows which values it takes, and the words that follow "must be"."""
    metadata = {"expected": expected, "accepts": accepts}
    if isinstance(default, dict | list):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


def check_keys(
    cls: Any, given: Mapping[str, Any], noun: str, convert: Callable[[Any], Any] = lambda v: v
) -> dict[str, Any]:
    """The values, converted, or an error about the first bad one. None means not given.

    Parameters
    ----------
    noun
        What the user calls a key, such as "option".
    """
    known = {each.name: each for each in fields(cls) if each.metadata}
    values = {}
    for name, value in given.items():
        if name not in known:
            raise InputError(f'Unknown {noun} "{name}". {suggest(name, known)}')
        if value is None:
            continue
        values[name] = convert(value)
        if not known[name].metadata["accepts"](values[name]):
            expected = known[name].metadata["expected"]
            raise InputError(f'"{name}" is {value!r}, but must be {expected}.')
    # An unknown key explains a missing one, so this comes last.
    for name, each in known.items():
        if name not in values and each.default is each.default_factory is MISSING:
            expected = each.metadata["expected"]
            raise InputError(f'The {noun} "{name}" is missing. It must be {expected}.')
    return values


def is_text(value: Any) -> bool:
    return isinstance(value, str)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_whole(value: Any, least: int) -> bool:
    return type(value) is int and value >= least


def is_list(value: Any, of: Accepts) -> bool:
    return isinstance(value, list) and all(map(of, value))


def is_table(value: Any, of: Accepts = lambda _: True) -> bool:
    return isinstance(value, dict) and all(map(of, value.values()))
