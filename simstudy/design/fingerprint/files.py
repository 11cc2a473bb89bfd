"""The files that a setting names."""

import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from simstudy.design.fingerprint.reach import is_installed

_DEEPEST = 5


def named_files(value: Any, folder: Path, depth: int = 0) -> Iterator[set[Path]]:
    """For each text in a value, what it would name in the working folder and in the study's."""
    if isinstance(value, str | Path):
        yield {Path(value).absolute(), folder / value}
    elif depth < _DEEPEST:
        for each in _members(value):
            yield from named_files(each, folder, depth + 1)


def _members(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.values()
    module = type(value).__module__
    if isinstance(value, SimpleNamespace) or module not in sys.modules or not is_installed(module):
        names = getattr(value, "__dict__", None) or getattr(value, "__slots__", ())
        return [getattr(value, name, None) for name in names]
    return ()
