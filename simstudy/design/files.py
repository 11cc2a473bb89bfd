"""The content of the files that a setting names."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from simstudy.design.digest import file_digest
from simstudy.design.fingerprint import is_installed

_DEEPEST = 5


def file_digests(value: Any, folder: Path, depth: int = 0) -> Iterator[str]:
    """A digest of each file named in a value, in the working folder or in the study's."""
    if isinstance(value, str | Path):
        places = filter(os.path.isfile, {Path(value).absolute(), folder / value})
        yield from sorted(set(map(file_digest, places)))
    elif depth < _DEEPEST:
        for each in _members(value):
            yield from file_digests(each, folder, depth + 1)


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
