"""Pack a program with the user's own code, so that workers need no copy of it."""

import functools
import io
import linecache
import marshal
import pickle
import sys
import threading
from collections.abc import Mapping
from dataclasses import replace
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from simstudy.design.fingerprint.contents import NUMPY_GLOBAL, PYTHON_GLOBAL
from simstudy.design.fingerprint.reach import Namespace, is_installed
from simstudy.design.program import Program
from simstudy.errors import InputError

_registry_lock = threading.Lock()
# The user's modules as this process has unpacked them, by name. They hold what the study reaches.
received_modules: dict[str, ModuleType] = {}


class Shipment(NamedTuple):
    """What a Dask worker is sent for a run.

    Attributes
    ----------
    versions
        Of the libraries that it must have.
    """

    packed: bytes
    versions: Mapping[str, str]
    timeout: float | None


class _Parcel(NamedTuple):
    """A program, with all that it needs beside it.

    Attributes
    ----------
    imported
        The modules that functions import when they run, which must be there to be found.
    named
        Globals that are reached by name alone, each with the namespace to put it in.
    sources
        The text of the user's files, for tracebacks.
    """

    program: Program
    imported: dict[str, ModuleType]
    named: list[tuple[Namespace, str, Any]]
    sources: dict[str, str]


class _GlobalsOf(dict[str, Any]):
    """Stands for a module's globals. cloudpickle would give its functions a separate copy."""

    def __init__(self, module: ModuleType) -> None:
        self.blank = _BlankModule(module.__name__)

    def __reduce__(self) -> Any:
        return _with_entries, (self.blank, dict(self))


class _BlankModule:
    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> Any:
        return _new_module, (self.name,)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, modules: list[ModuleType]) -> None:
        super().__init__(file)
        self.globals_ref.update({id(vars(each)): _GlobalsOf(each) for each in modules})

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and id(vars(value)) in self.globals_ref:
            state = {k: v for k, v in vars(value).items() if not _is_import_detail(k)}
            return _same, (self.globals_ref[id(vars(value))].blank,), state
        if value is NUMPY_GLOBAL or value is PYTHON_GLOBAL:  # A copy would not be seeded.
            return _global_generator, (value is NUMPY_GLOBAL,)
        if isinstance(value, CodeType):  # cloudpickle would drop the name of its file.
            return marshal.loads, (marshal.dumps(value),)
        # A cached function is pickled by its name, which means nothing without its module.
        if isinstance(value, functools._lru_cache_wrapper):
            function: Any = value.__wrapped__
            if _travels(function.__module__):
                return _cached, (function, value.cache_parameters())
        return super().reducer_override(value)


class _SetPickler(_Pickler):
    """Sends sets of names sorted, since the order in which a set is filled changes its own."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (set, frozenset) and all(type(each) is str for each in value):
            return id(value), type(value), sorted(value)
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, packed: bytes) -> None:
        super().__init__(io.BytesIO(packed))
        self._sets: dict[tuple[object, ...], Any] = {}

    def persistent_load(self, saved: Any) -> Any:
        identity, kind, members = saved
        return self._sets.setdefault((identity, kind, *members), kind(members))


def pack(program: Program) -> bytes:
    reaches = program.reaches
    imported = {
        ".".join(name.split(".")[: depth + 1])
        for reach in reaches
        for name in reach.inner_imports
        for depth in range(name.count(".") + 1)
    }
    names = set(filter(_travels, imported.union(*(reach.modules for reach in reaches))))
    lean = replace(
        program,
        nodes={
            name: replace(node, step=replace(node.step, when=None, coords={}))
            for name, node in program.nodes.items()
        },
    )
    buffer = io.BytesIO()
    kind = _SetPickler if program.survey().holds_sets else _Pickler
    pickler = kind(buffer, [sys.modules[name] for name in names])
    named = [
        (pickler.globals_ref.setdefault(id(namespace), {}), name, namespace[name])
        for reach in reaches
        for namespace, name in reach.named
    ]
    parcel = _Parcel(lean, {n: sys.modules[n] for n in imported & names}, named, program.sources)
    with _registry_lock:
        new = names - cloudpickle.list_registry_pickle_by_value()
        for name in new:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        try:
            pickler.dump(parcel)
        except Exception as error:
            raise InputError(
                f"The study cannot be sent to a worker: {error}. Create that object inside the "
                "function that uses it, or run with workers=0."
            ) from error
        finally:
            for name in new:
                cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return buffer.getvalue()


def unpack(packed: bytes) -> Program:
    try:
        parcel: _Parcel = _Unpickler(packed).load()
    except Exception as error:
        raise InputError(
            f"A worker cannot load the study: {error!r}. "
            "Install the same packages for the workers as where the run is started."
        ) from None
    sys.modules.update(parcel.imported)
    for namespace, name, value in parcel.named:
        namespace[name] = value
    for file, text in parcel.sources.items():
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    return parcel.program


def _travels(name: str) -> bool:
    """Whether a module is the user's own Python code."""
    if name not in sys.modules or name.partition(".")[0] == "simstudy":
        return False
    file = vars(sys.modules[name]).get("__file__") or ".py"
    return name == "__main__" or (file.endswith(".py") and not is_installed(name))


def _is_import_detail(name: str) -> bool:
    return name in ("__builtins__", "__loader__", "__spec__", "__warningregistry__")


def _new_module(name: str) -> ModuleType:
    received_modules[name] = ModuleType(name)
    return received_modules[name]


def _with_entries(module: ModuleType, entries: Namespace) -> Namespace:
    vars(module).update(entries)
    return vars(module)


def _global_generator(of_numpy: bool) -> object:
    return NUMPY_GLOBAL if of_numpy else PYTHON_GLOBAL


def _same(module: ModuleType) -> ModuleType:
    return module


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
