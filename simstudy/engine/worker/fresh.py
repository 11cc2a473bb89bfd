"""Make the user's own process compute what a new one would."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from simstudy.design import foreign
from simstudy.design.fingerprint.reach import Reach, is_installed, is_numerics
from simstudy.design.program import Program

# The fingerprint that each of the user's Numba functions had when it was last compiled here.
_compiled_as: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


@contextmanager
def as_a_new_process(program: Program) -> Iterator[None]:
    """Drop what older code or constants left in caches, as they do in a notebook.

    Afterwards, forget the user's modules that a function imported as it ran, so that the next run
    reads their files again.
    """
    survey = program.survey()
    for function in survey.caches:
        function.cache_clear()
    for function in filter(can_recompile, survey.compiled):
        # Numba freezes the globals that a function reads, in memory and in its cache on disk.
        if _compiled_as.get(function) != (fingerprint := Reach().fingerprint(function)):
            function.recompile()
            _compiled_as[function] = fingerprint
    before = set(sys.modules)
    try:
        yield
    finally:
        foreign.close_all()
        for name in sys.modules.keys() - before:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
            if file.endswith(".py") and not is_installed(name) and not is_numerics(name):
                del sys.modules[name]


def can_recompile(function: Any) -> bool:
    return hasattr(function, "recompile")
