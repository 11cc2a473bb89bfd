"""Let a study's functions hand work to Python processes of their own.

`multiprocessing` and its relatives send a function by its module's name. But no process can import
a study's file, a script or a notebook, and a worker has no module of that name either.
"""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from multiprocessing import spawn
from types import FunctionType
from typing import Any

from simstudy.design.fingerprint.reach import STUDY_MODULE
from simstudy.engine.pools.shipping import received_modules, unpack
from simstudy.errors import InputError


@contextmanager
def sharing_the_study(packed: Callable[[], bytes]) -> Iterator[None]:
    """Within this, a process that is spawned loads the packed study, and not the user's script."""
    prepare = spawn.get_preparation_data

    def prepare_with_the_study(name: str) -> dict[str, Any]:
        _name_modules()
        data = prepare(name)
        try:
            study = _Study(packed())
        except InputError:
            if STUDY_MODULE in sys.modules:
                raise
            return data  # A script can still be imported, in Python's usual way.
        data.pop("init_main_from_name", None)
        data.pop("init_main_from_path", None)
        return data | {"simstudy": study}

    spawn.get_preparation_data = prepare_with_the_study
    _have_joblib_send_the_code()
    try:
        yield
    finally:
        spawn.get_preparation_data = prepare


def share_with_forks() -> None:
    """In a worker: name the user's modules when a function first forks."""
    if sys.platform != "win32":
        os.register_at_fork(before=_name_modules)


class _Study:
    """Loads the study into the process that unpickles it."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    def __reduce__(self) -> Any:
        return _load, (self._packed, sys.path)


def _load(packed: bytes, search_path: list[str]) -> None:
    sys.path[:] = search_path
    unpack(packed)
    _name_modules()


@cache
def _name_modules() -> None:
    # No sooner than needed: they hold only what the study reaches, and would hide the whole ones.
    if not received_modules:
        return
    sys.modules.update(received_modules)
    # A function that came as an import or an argument is not yet in the module that defines it.
    gc.unfreeze()
    for each in gc.get_objects():
        if issubclass(type(each), FunctionType | type):
            name = getattr(each, "__module__", None)
            if isinstance(name, str) and name in received_modules:
                vars(received_modules[name]).setdefault(each.__qualname__, each)
    _have_joblib_send_the_code()


def _have_joblib_send_the_code() -> None:
    """Its workers load nothing, but it can send functions whole. Older releases have a copy."""
    modules = [sys.modules[n] for n in (STUDY_MODULE, *received_modules) if n in sys.modules]
    for name in ("cloudpickle", "joblib.externals.cloudpickle"):
        if (pickler := sys.modules.get(name)) is not None:
            for module in modules:
                pickler.register_pickle_by_value(module)
