"""Pack a design with the user's own code, so that workers need no copy of it."""

import functools
import io
import pickle
import sys
import threading
from dataclasses import replace
from typing import Any

import cloudpickle

from simstudy.design.cells import Design
from simstudy.design.fingerprint import is_installed
from simstudy.errors import InputError

_registry_lock = threading.Lock()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # A cached function is pickled by its name, which means nothing without its module.
        if isinstance(value, functools._lru_cache_wrapper):
            function: Any = value.__wrapped__
            if _travels(function.__module__):
                return _cached, (function, value.cache_parameters())
        return super().reducer_override(value)


def pack(design: Design) -> bytes:
    reaches = [*design.reaches.values(), design.settings_reach]
    modules = {name for reach in reaches for name in reach.modules}
    # A module that a function imports when it runs must be there to be found.
    imported = {
        ".".join(name.split(".")[: depth + 1])
        for reach in reaches
        for name in reach.inner_imports
        for depth in range(name.count(".") + 1)
    }
    lean = replace(
        design,
        nodes={
            name: replace(node, step=replace(node.step, when=None, coords={}))
            for name, node in design.nodes.items()
        },
        grid=replace(design.grid, positions=design.grid.positions[:0]),
    )
    buffer = io.BytesIO()
    with _registry_lock:
        new = (
            set(filter(_travels, modules | imported)) - cloudpickle.list_registry_pickle_by_value()
        )
        for name in new:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        try:
            _Pickler(buffer).dump((lean, {n: sys.modules[n] for n in filter(_travels, imported)}))
        except Exception as error:
            raise InputError(
                f"The study cannot be sent to a worker: {error}. Create that object inside the "
                "function that uses it, or run with workers=0."
            ) from error
        finally:
            for name in new:
                cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return buffer.getvalue()


def unpack(packed: bytes) -> Design:
    try:
        loaded: tuple[Design, dict[str, Any]] = pickle.loads(packed)
    except Exception as error:
        raise InputError(
            f"A worker cannot load the study: {error!r}. "
            "Install the same packages for the workers as where the run is started."
        ) from None
    design, modules = loaded
    sys.modules.update(modules)
    return design


def _travels(name: str) -> bool:
    """Whether a module is the user's own Python code."""
    if name not in sys.modules or name.partition(".")[0] == "simstudy":
        return False
    file = vars(sys.modules[name]).get("__file__") or ".py"
    return name == "__main__" or (file.endswith(".py") and not is_installed(name))


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
